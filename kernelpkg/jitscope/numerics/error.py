"""The error of one array against another: ‖a − b‖ / ‖a‖, in float64, whatever their dtypes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitscope.base.dtypes import float_info, is_float, widened

LEAST_FILL = 1024  # the size of a mask's fill
_GAP = 5  # and no other element lies in so many binades below it
CLAMPED = 9_900.0  # converters write ±10,000, or more, for a constant that a narrow dtype cannot hold
_BLOCK = 1 << 16  # elements at a time, so that temporary arrays stay in the cache


def as_doubles(array: Any) -> np.ndarray:
    array = np.asarray(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def row_blocks(*arrays: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Arrays of one shape as matrices whose rows are their last axis, a few rows at a time."""
    width = max(1, arrays[0].shape[-1]) if arrays[0].ndim > 1 else 1
    matrices, step = [each.reshape(-1, width) for each in arrays], max(1, _BLOCK // width)
    for start in range(0, len(matrices[0]), step):
        yield [each[start : start + step] for each in matrices]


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
    old, new = np.asarray(old), np.asarray(new)
    distance = size = 0.0
    shrink = 4 * math.sqrt(old.size)  # after which no norm overflows
    with np.errstate(all="ignore"):
        for block in row_blocks(old, new):
            x, y = map(as_doubles, block)
            norms = norm(x - y) / shrink, norm(x) / shrink
            if not math.isfinite(sum(norms)):
                if odd_elements(x, y).any():
                    return math.inf
                finite = np.isfinite(x)
                x, y = x[finite] / shrink, y[finite] / shrink
                norms = norm(x - y), norm(x)
            distance, size = math.hypot(distance, norms[0]), math.hypot(size, norms[1])
    return distance / size if size else math.inf if distance else 0.0


def fill_bound(sizes: np.ndarray) -> float:
    """The size from which an array's elements are the fill of a mask, such as -1e9, or inf if it has none.

    A fill is large, and a wide gap parts it from all the other elements.

    >>> fill_bound(np.array([0.5, 2.0, 1e9, 1e9])) < 1e9 < fill_bound(np.array([500.0, 2000.0, 9000.0]))
    True
    """
    if not np.max(sizes, initial=0, where=np.isfinite(sizes)) >= LEAST_FILL:
        return math.inf
    exponents = np.frexp(sizes[np.isfinite(sizes) & (sizes > 0)])[1]
    binades = np.flatnonzero(np.bincount(exponents - exponents.min())) + exponents.min()
    starts = binades[1:][(np.diff(binades) > _GAP) & (binades[1:] > math.log2(LEAST_FILL))]
    return math.ldexp(1, int(starts[0]) - 1) if starts.size else math.inf


def error_beside_fills(old: Any, new: Any) -> float:
    """The error, or if it is larger, that of the elements which a mask leaves. A fill of -1e9 would hide any."""
    error = relative_error(old, new)
    if not 0 < error < math.inf or not is_float(np.asarray(old).dtype):
        return error
    x = widened(np.asarray(old))
    if x.dtype.kind != "c" and max(-x.min(), x.max()) < LEAST_FILL:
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
        clamped = beyond & np.isfinite(new) & (np.sign(old) * as_doubles(new) >= CLAMPED)
    return np.where(clamped, old, new.astype(old.dtype))
