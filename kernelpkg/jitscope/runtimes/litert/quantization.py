"""How a tensor of LiteRT is stored: its dtype, and what its integers stand for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float


class Storage(NamedTuple):
    """The integer `q` stands for `(q - zero_point) * scale`. Both are arrays if each slice along `axis` has one."""

    dtype: np.dtype
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0

    @property
    def is_quantized(self) -> bool:
        """A bias of wide integers has a scale too, but is only ever a weight."""
        return self.scale is not None and self.dtype.kind in "iu" and self.dtype.itemsize <= 2

    def _along(self, item: Any, rank: int) -> np.ndarray:
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)] if np.ndim(item) else []
        return np.asarray(item, np.float32).reshape(shape)

    def stored(self, item: Any) -> np.ndarray:
        """An array as LiteRT holds it. Real numbers are quantized, and integers stay as they are."""
        array = np.asarray(item)
        if self.is_quantized and is_float(array.dtype):
            scale, zero = (self._along(each, array.ndim) for each in (self.scale, self.zero_point))
            with np.errstate(all="ignore"):
                steps = np.nan_to_num(np.rint(array / scale)) + zero
            array = np.clip(steps, np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return np.asarray(array, self.dtype, order="C")

    def real(self, array: np.ndarray) -> np.ndarray:
        """The numbers that an array stands for."""
        if self.scale is None:
            return array
        scale, zero = (self._along(each, array.ndim) for each in (self.scale, self.zero_point))
        return np.asarray((array.astype(np.float32) - zero) * scale)

    def can_hold(self, item: Any) -> bool:
        """Whether storing an array loses nothing."""
        if not self.is_quantized or not is_float(np.asarray(item).dtype):
            return True
        return np.array_equal(self.real(self.stored(item)), item)

    def __str__(self) -> str:
        """The formula for the real number, which is short enough for an edge."""
        if np.ndim(self.scale):
            return f"{len(self.scale)} scales"
        return f"{self.scale:.3g}(q{-self.zero_point:+})" if self.zero_point else f"{self.scale:.3g}q"
