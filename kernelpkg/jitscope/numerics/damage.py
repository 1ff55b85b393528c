"""Finds a channel or a part of an output that is destroyed, which a figure for the whole output would hide.

A detector's boxes reach 1,000 and its scores 1. With all scores at 0, the error of the two together is 0.0025.

A slice is *lost* if most of its elements are wrong and it no longer follows the reference. Any noise loses a slice
that happens to be near zero. So lost slices are destroyed only if their error stands out from that of the others, or if
they are numbers of another scale altogether.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.base.words import format_number
from jitscope.numerics.error import CLAMPED, as_doubles
from jitscope.numerics.tolerance import has_numbers

_MOSTLY = 0.6  # of a slice's elements are off by half their size; of unrelated numbers, about 0.8 are
_STANDS_OUT = 10  # times the error of the other slices
_APART = 8  # times smaller than every other slice
_SURE = 8  # elements, from which a slice shows whether it follows the reference
_NOISE = 1e-6  # of the whole output's size: a slice below this is the rounding of a zero
_UNLIKELY = 0.01  # a probability below this may become 0


def damage(old: Any, new: Any, *, has_rows: bool = False) -> str | None:
    """What is destroyed in `new`, as the rest of a sentence about it, or None.

    If it `has_rows` whose agreement is counted apart, a row that is merely wrong is no damage.

    >>> boxes = np.array([[900.0, 400.0, 0.7, 0.1], [300.0, 650.0, 0.2, 0.9]])
    >>> damage(boxes, 4 * np.round(boxes / 4))
    'has only 0 in [:, 2:4], where the reference goes from 0.1 to 0.9'
    """
    if not has_numbers(old) or np.shape(old) != np.shape(new) or np.size(old) < 2 or not has_numbers(new):
        return None
    x, y = (np.abs(each) if each.dtype.kind == "c" else each for each in map(as_doubles, (old, new)))
    counts = np.isfinite(x) & np.isfinite(y) & ((x > -CLAMPED) | (y > -CLAMPED))
    x, y = np.where(counts, x, 0), np.where(counts, y, 0)
    if np.array_equal(x, y):
        return None
    if np.ptp(y) == 0 and np.ptp(x) > np.abs(x).max() / 4 and x.size >= 4:
        return _words(x, y, "")
    if not is_float(np.asarray(old).dtype):
        return None
    scale = np.abs(x).max() or 1.0
    floor = _UNLIKELY if x.min() >= 0 and _UNLIKELY * 10 <= scale <= 1 + _NOISE else _NOISE
    first, second = x / scale, y / scale
    for axis in (each for each in reversed(range(x.ndim)) if x.shape[each] > 1):
        are_rows = axis < x.ndim - 1 and (has_rows or axis == 0)
        mine, theirs = (np.moveaxis(each, axis, 0).reshape(x.shape[axis], -1) for each in (first, second))
        if (places := _destroyed(mine, theirs, floor, only_constant=are_rows)).size:
            where = f" in [{':, ' * axis}{_spelled(places)}]"
            return _words(x.take(places, axis), y.take(places, axis), where)
    if (run := _blank_run(first.reshape(-1), second.reshape(-1), floor)) is not None:
        start = [int(each) for each in np.unravel_index(run.start, x.shape)]
        return _words(x.flat[run], y.flat[run], f" in {run.stop - run.start:,} elements from {start} on")
    return None


def _rms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1])


def _destroyed(x: np.ndarray, y: np.ndarray, floor: float, *, only_constant: bool) -> np.ndarray:
    """The numbers of the destroyed slices, given a matrix of them for each side."""
    width, sizes, errors = x.shape[1], _rms(x), _rms(x - y)
    is_live = np.abs(x).max(axis=1) > floor
    doubted = np.flatnonzero(is_live & (errors > sizes / 4))
    mine, theirs = x[doubted], y[doubted]
    is_lost = (np.ptp(theirs, axis=1) == 0) & ((theirs[:, 0] == 0) | (np.ptp(mine, axis=1) > sizes[doubted] / 2))
    if width >= _SURE and not only_constant:
        is_lost |= _are_unrelated(mine, theirs)
    lost = doubted[is_lost]
    is_sound = is_live.copy()
    is_sound[lost] = False
    if not lost.size or not is_sound.any():
        return lost if width >= _SURE and not np.ptp(y[lost], axis=1).any() else lost[:0]
    usual = np.sqrt(np.mean(errors[is_sound] ** 2))
    if sizes[lost].max() * _APART < sizes[is_sound].min() and np.count_nonzero(x[lost]) >= 3:
        return lost
    return lost[errors[lost] > _STANDS_OUT * usual]


def _are_unrelated(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each slice, whether most elements are wrong, and no offset or mild factor would put them right."""
    is_wrong = np.abs(x - y) > np.abs(x) / 2
    is_mostly_wrong = is_wrong.sum(axis=1) >= np.maximum(_MOSTLY * np.count_nonzero(x, axis=1), _SURE / 2)
    mine, theirs = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    follows = np.mean(mine * theirs, axis=1) > 0.7 * _rms(mine) * _rms(theirs)
    return is_mostly_wrong & (~follows | (_rms(y) < _rms(x) / 10))


def _blank_run(x: np.ndarray, y: np.ndarray, floor: float) -> slice | None:
    """The longest stretch that holds one number in place of others, if its error stands out."""
    edges = np.concatenate([[0], np.flatnonzero(y[1:] != y[:-1]) + 1, [y.size]])
    lengths, squares = np.diff(edges), np.add.reduceat((x - y) ** 2, edges[:-1])
    is_wrong = np.add.reduceat(np.abs(x - y) > np.maximum(np.abs(x) / 2, floor), edges[:-1], dtype=np.int64)
    is_blank = (lengths >= _SURE) & (is_wrong >= _MOSTLY * lengths)
    if not is_blank.any() or is_blank.all():
        return None
    usual = squares[~is_blank].sum() / lengths[~is_blank].sum()
    is_blank &= squares / lengths > _STANDS_OUT**2 * usual
    at = int(np.argmax(lengths * is_blank))
    return slice(int(edges[at]), int(edges[at + 1])) if is_blank[at] else None


def _spelled(places: np.ndarray) -> str:
    if places.size == 1:
        return str(places[0])
    if places[-1] - places[0] == places.size - 1:
        return f"{places[0]}:{places[-1] + 1}"
    return f"[{', '.join(map(str, places[:4]))}{', …' if places.size > 4 else ''}]"


def _words(x: np.ndarray, y: np.ndarray, where: str) -> str:
    low, high = (format_number(float(each), 3) for each in (x.min(), x.max()))
    held = f"only {format_number(float(y.flat[0]) + 0.0, 3)}" if np.ptp(y) == 0 else "unrelated numbers"
    return f"has {held}{where}, where the reference {f'goes from {low} to' if low != high else 'has'} {high}"
