"""Finds, among some arrays of one run, the one that an array of another run looks most like."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.forms import Layout, layouts
from jitscope.checks.measure import as_doubles, error_beside_fills
from jitscope.checks.recording import RunValues
from jitscope.ir.graph import Node, Value
from jitscope.ops.record import record

NEARBY = 64  # how many values are looked at for a partner
_SAMPLE = 1024  # elements of each
_LEAST_SIZE = 4
_SAME_THING = 0.7  # the correlation from which two arrays are taken for the same thing, with an error in it
Candidates = list[tuple[Value, np.ndarray]]


def is_real(item: Any) -> TypeGuard[np.ndarray]:
    return isinstance(item, np.ndarray) and is_float(item.dtype) and item.dtype.kind != "c" and item.size >= _LEAST_SIZE


def is_shuffled(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two arrays hold the same numbers in another order, padding of zeros aside."""
    return not np.array_equal(one, other) and np.array_equal(np.sort(one[one != 0]), np.sort(other[other != 0]))


def downstream(start: Value) -> Iterator[Value]:
    """A value, and the nearest top-level values that are computed from its elements."""
    found = {start: None}
    pending = [start]
    for value in pending:
        yield value
        for user in value.users():
            for result in user.outputs if user.parent is None and not record(user).reads_shape else ():
                if result not in found and len(found) < NEARBY:
                    found[result] = None
                    pending.append(result)


def thinned(array: np.ndarray) -> np.ndarray:
    return as_doubles(array.flat[:: array.size // _SAMPLE | 1])


class Likeness:
    """Keeps the few elements of each value of the first graph by which it is compared."""

    def __init__(self) -> None:
        self._thinned: dict[Value, np.ndarray] = {}

    def closest(
        self, theirs: np.ndarray, candidates: Candidates, *, plain: bool = False
    ) -> tuple[Value, Layout, float] | None:
        """The candidate and the layout with the least error, and that error, among those that look alike."""
        arranged: dict[Layout, np.ndarray] = {}
        best, least = None, math.inf
        for old, mine in candidates:
            for layout in itertools.islice(layouts(mine.shape, theirs.shape), 1 if plain else None):
                if old not in self._thinned:
                    self._thinned[old] = thinned(mine)
                if layout not in arranged:
                    arranged[layout] = thinned(layout.apply(theirs))
                x, y = self._thinned[old], arranged[layout]
                with np.errstate(all="ignore"):
                    if (x - y) @ (x - y) > 4 * least**2 * (x @ x):  # a quick way out; fills only lower this ratio
                        continue
                if (error := error_beside_fills(x, y)) < 0.999 * least and _correlation(x, y) >= _SAME_THING:
                    best, least = (old, layout, error), error
        return best


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    """It is 0 for an array of one value, which looks like any other such."""
    finite = np.isfinite(x) & np.isfinite(y)
    with np.errstate(all="ignore"):
        x, y = (
            (each - each.mean() for each in (np.arcsinh(x[finite]), np.arcsinh(y[finite]))) if finite.any() else (x, y)
        )
        return float(np.nan_to_num(x @ y / math.sqrt((x @ x) * (y @ y)) if x.any() and y.any() else 0))


def passes_on(node: Node, values: RunValues) -> bool:
    """Whether a node gave back just what it was given, as a dropout does that is switched off."""
    given, made = (values.only(each[0]) if each else None for each in (node.inputs, node.outputs))
    if not is_real(given) or not is_real(made) or (given.shape, given.dtype) != (made.shape, made.dtype):
        return False
    return bool(given.flat[-1] == made.flat[-1]) and np.array_equal(given, made)
