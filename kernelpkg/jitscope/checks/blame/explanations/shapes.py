"""Describes a difference as it was measured, for where no explanation fits."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.base.words import format_number, plural
from jitscope.numerics.error import as_doubles, norm, odd_elements
from jitscope.numerics.tolerance import has_numbers

_LEFT = 0.25  # of the difference; a description must account for all the rest
_MOST_ELEMENTS = 1 << 24


def describe(old: Any, new: Any) -> str:
    """How the second side's numbers are, as in "are 1.03 times as large". Empty if nothing simple can be said."""
    if not has_numbers(old) or not has_numbers(new) or np.shape(old) != np.shape(new):
        return ""
    if not 1 < np.size(old) <= _MOST_ELEMENTS or "c" in np.asarray(old).dtype.kind + np.asarray(new).dtype.kind:
        return ""
    x, y = as_doubles(old), as_doubles(new)
    with np.errstate(all="ignore"):
        if (odd := odd_elements(x, y)).any():
            return f"differ by a NaN or an infinity in {plural(int(odd.sum()), 'element')}"
        x, y = (np.where(np.isfinite(x), each, 0) for each in (x, y))
        most = _LEFT * norm(y - x)
        factor, offset = float(np.sum(x * y) / np.sum(x * x)), float(np.mean(y - x))
        if not y.any():
            return "are all zero"
        if norm(y - factor * x) < min(most, _LEFT * norm(y)):
            return f"are {format_number(factor, 3)} times as large"
        if norm(y - x - offset) < most:
            return f"are {format_number(abs(offset), 3)} {'larger' if offset > 0 else 'smaller'}"
        return _shifted(x, y, most) or _confined(np.square(y - x))


def _shifted(x: np.ndarray, y: np.ndarray, most: float) -> str:
    for axis in (each for each in range(x.ndim) if x.shape[each] > 2):
        mine, theirs = np.moveaxis(x, axis, 0), np.moveaxis(y, axis, 0)
        for word, apart in (("on", theirs[1:] - mine[:-1]), ("back", theirs[:-1] - mine[1:])):
            if norm(apart) < most / 4:
                return f"stand one position {word} along axis {axis}"
    return ""


def _confined(squares: np.ndarray) -> str:
    """Where nearly all of the difference lies in a small part of the array."""
    rest = squares.sum() * _LEFT**2 / 10
    spares_middle = squares.ndim >= 3 and min(squares.shape[-2:]) > 3 and squares[..., 1:-1, 1:-1].sum() < rest
    if spares_middle and squares[..., [0, -1], 1:-1].any() and squares[..., 1:-1, [0, -1]].any():
        return "differ only at the border"
    found = []
    for axis in (each for each in range(squares.ndim) if squares.shape[each] > 1):
        sums = np.moveaxis(squares, axis, 0).reshape(squares.shape[axis], -1).sum(axis=1)
        places = np.flatnonzero(sums > rest / len(sums))
        if 0 < len(places) <= len(sums) * 0.75:
            found.append((len(places) / len(sums), axis, places))
    if not found:
        return ""
    _, axis, places = min(found, key=lambda each: each[0])
    noun = "channel" if axis == squares.ndim - 1 or (axis == 1 and squares.ndim == 4) else "row"
    if len(places) == 1:
        return f"differ only in {noun} {places[0]} of axis {axis}"
    if places[-1] - places[0] + 1 == len(places):
        end = ", where padding would stand" if noun == "row" and places[-1] == squares.shape[axis] - 1 else ""
        return f"differ only in {noun}s {places[0]} to {places[-1]} of axis {axis}{end}"
    return f"differ only in {len(places)} {noun}s of axis {axis}" if 4 * len(places) <= squares.shape[axis] else ""
