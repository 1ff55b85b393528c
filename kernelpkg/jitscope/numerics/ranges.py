"""Tells whether an array suffers from the range of a narrow float or of a quantizer."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.base.dtypes import widened
from jitscope.numerics.error import relative_error
from jitscope.numerics.rounding import Format

_MOST = 0.6  # the share of an error that a cause must account for


def finite(array: Any) -> np.ndarray:
    data = widened(np.ravel(array))
    return data[np.isfinite(data)]


def overflow(array: Any, format: Format) -> float | None:
    """The size of the largest finite element, if the format cannot hold it."""
    reach = float(np.abs(finite(array)).max(initial=0))
    return reach if reach > format.most else None


def underflow(array: Any, format: Format, error: float) -> float | None:
    """The size of the largest element that loses digits in the format, if those losses account for an error."""
    data = finite(array).astype(np.float64)
    small, step = (np.abs(data) < format.tiny) & (data != 0), format.tiny * format.eps
    lost = relative_error(data, np.where(small, np.rint(data / step) * step, data)) if small.any() else 0.0
    return float(np.abs(data[small]).max()) if lost > max(_MOST * min(error, 1) / 2, 2 * format.eps) else None


def is_clipped(array: Any, low: float, high: float, error: float) -> bool:
    """Whether cutting an array off at two limits accounts for an error."""
    data = finite(array)
    return low < high and relative_error(data, np.clip(data, low, high)) > _MOST * error > 0


def outlier(array: np.ndarray) -> tuple[float, int]:
    """How many times the median channel the largest is, and its index, along the last axis or the first two."""
    found = [(0.0, 0)]
    if array.ndim > 1:
        for axis in {0, 1, array.ndim - 1}:
            sizes = np.abs(array).max(axis=tuple(x for x in range(array.ndim) if x != axis)).astype(np.float64)
            if np.count_nonzero(sizes) >= 4 and np.isfinite(sizes).all():
                found.append((float(sizes.max() / np.median(sizes[sizes > 0])), int(sizes.argmax())))
    return max(found)
