"""The error of one array against another: ‖a − b‖ / ‖a‖, in float64, whatever their dtypes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitscope.base.dtypes import float_info, is_float

_LEAST_FILL = 10  # a mask's fill is at least 2 ** this
_GAP = 5  # and no other element lies in so many binades below it
_CLAMPED = 9_900.0  # converters write ±10,000, or more, for a constant that a narrow dtype cannot hold


def as_doubles(array: Any) -> np.ndarray:
    array = np.asarray(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def norm(array: np.ndarray) -> float:
    """The Euclidean norm of doubles, also where their squares would overflow or underflow."""
    flat = array.reshape(-1)
    with np.errstate(all="ignore"):
        squares = float(np.vdot(flat, flat).real)
        if 1e-280 < squares < math.inf or not flat.size:
            return math.sqrt(squares)
        largest = float(np.abs(flat).max())
        return largest * math.sqrt(np.vdot(flat / largest, flat / largest).real) if 0 < largest < math.inf else largest


def odd_elements(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Where one array has a NaN or an infinity, and the other has something else."""
    return ~(np.isfinite(x) & np.isfinite(y)) & (x != y) & ~(np.isnan(x) & np.isnan(y))


def relative_error(old: Any, new: Any) -> float:
    """The error of `new` against `old`, which has the same shape.

    A NaN or an infinity on one side only makes it inf. One that both sides have in the same place is left out.

    >>> round(relative_error(np.array([3.0, 4.0, np.inf]), np.array([3, 4.5, np.inf], np.float16)), 9)
    0.1
    """
    x, y = as_doubles(old), as_doubles(new)
    with np.errstate(all="ignore"):
        distance, size = norm(np.asarray(x - y)), norm(x)
        if not math.isfinite(distance + size):
            if odd_elements(x, y).any():
                return math.inf
            finite = np.isfinite(x)
            x, y = x[finite] / (shrink := 4 * math.sqrt(x.size)), y[finite] / shrink
            distance, size = norm(x - y), norm(x)
    return distance / size if size else math.inf if distance else 0.0


def fill_bound(sizes: np.ndarray) -> float:
    """The size from which an array's elements are the fill of a mask, such as -1e9, or inf if it has none.

    A fill is large, and a wide gap parts it from all the other elements.

    >>> fill_bound(np.array([0.5, 2.0, 1e9, 1e9])) < 1e9 < fill_bound(np.array([500.0, 2000.0, 9000.0]))
    True
    """
    if not np.max(sizes, initial=0, where=np.isfinite(sizes)) >= 2**_LEAST_FILL:
        return math.inf
    exponents = np.frexp(sizes[np.isfinite(sizes) & (sizes > 0)])[1]
    binades = np.flatnonzero(np.bincount(exponents - exponents.min())) + exponents.min()
    starts = binades[1:][(np.diff(binades) > _GAP) & (binades[1:] > _LEAST_FILL)]
    return math.ldexp(1, int(starts[0]) - 1) if starts.size else math.inf


def error_beside_fills(old: Any, new: Any) -> float:
    """The error, or if it is larger, that of the elements which a mask leaves. A fill of -1e9 would hide any."""
    error = relative_error(old, new)
    if not 0 < error < math.inf or not is_float(np.asarray(old).dtype):
        return error
    x = as_doubles(old)
    if x.dtype.kind != "c" and max(-x.min(), x.max()) < 2**_LEAST_FILL:
        return error
    sizes = np.abs(x)
    kept = sizes < fill_bound(sizes)
    return max(error, relative_error(x[kept], np.asarray(new)[kept]))


def with_clamps_undone(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`new`, with the elements of `old` where a narrower dtype holds a large number in place of one beyond its range.

    A mask of -3e38 in float32 and of -65504 in float16 mean the same.
    """
    if (
        old.dtype == new.dtype
        or not (is_float(old.dtype) and is_float(new.dtype))
        or "c" in old.dtype.kind + new.dtype.kind
    ):
        return new
    with np.errstate(all="ignore"):
        beyond = np.abs(old) > float(float_info(new.dtype).max)
        if not beyond.any():
            return new
        clamped = beyond & np.isfinite(new) & (np.sign(old) * as_doubles(new) >= _CLAMPED)
    return np.where(clamped, old, new.astype(old.dtype))
