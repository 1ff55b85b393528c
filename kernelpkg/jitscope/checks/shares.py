"""Searches for the step of an alignment that makes the largest share of the error in a result.

With none of its steps replaced, the first graph gives its own result, and with all of them the second graph's. Call
the squared distance that is left after k steps `left(k)`, which falls from 1 to 0. A step's share is by how much it
falls there, so the shares add up to 1. A large local error that is damped or masked on the way has a small share.

Each `left(k)` costs a replay, so the search keeps splitting the stretch of steps in which most of the fall lies. It
splits by turns around the largest local error, which is usually the answer, and in the middle, which bounds the work.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from jitscope.checks.align import Alignment
from jitscope.checks.graph_pair import Result
from jitscope.checks.measure import as_doubles, norm, odd_elements
from jitscope.checks.replay import ReplayFailed
from jitscope.checks.tolerance import Tolerance, gap, has_numbers, paired_leaves
from jitscope.checks.value_pairs import ValuePair

_REPLAYS = 24  # after these, the search stays in the stretch that it has reached


def largest_share(alignment: Alignment, result: Result, leaf: str) -> tuple[ValuePair, float] | None:
    """The step with the largest share of the error in one array of a result, or None if it lies in none of them."""
    old, new = _leaf(result, result.before, leaf)
    steps = [step for step in alignment.steps if step.local != 0]
    if result.old not in alignment.runners[0].graph.outputs or not steps:
        return None
    if not has_numbers(old) or not has_numbers(new) or np.shape(old) != np.shape(new):
        return None
    distance = _Distance(old, new, alignment.graphs.tolerance(alignment.comparison))
    left = {0: 1.0, len(steps) + 1: 0.0}  # the last place stands for all that is no step

    def replay(count: int) -> None:
        if count not in left:
            assert result.old is not None
            replaced = alignment.steps[: alignment.steps.index(steps[count - 1]) + 1]
            try:
                left[count] = distance(_leaf(result, alignment.result_with(replaced, result.old), leaf)[0])
            except ReplayFailed:
                left[count] = math.inf

    low, high = 0, len(steps) + 1
    for turn in itertools.count():
        places = sorted(left)
        least = dict(zip(places, itertools.accumulate(map(left.__getitem__, places), min), strict=True))
        stretches = [(a, b) for a, b in itertools.pairwise(places) if len(left) < _REPLAYS or low <= a < high]
        start, end = max(stretches, key=lambda stretch: least[stretch[0]] - least[stretch[1]])
        if end - start == 1:
            return (steps[start], least[start] - least[end]) if start < len(steps) else None
        low, high = start, end
        if turn % 2:
            replay((low + high) // 2)
        else:
            at = max(range(low, min(high, len(steps))), key=lambda at: steps[at].local or 0)
            replay(at)
            replay(at + 1)
    raise AssertionError


def _leaf(result: Result, item: Any, name: str) -> tuple[Any, Any]:
    """One array of what stands for the first graph's result, and the same array of the second graph's."""
    found = (items for path, *items in paired_leaves(result.name, item, result.after) if path == name)
    old, new = next(found, (None, None))
    return old, new


class _Distance:
    """How much of the first graph's distance from the second graph's result is left, in the elements that differ."""

    def __init__(self, old: Any, new: Any, tolerance: Tolerance) -> None:
        self._shape = np.shape(old)
        with np.errstate(all="ignore"):
            spread = gap(old, np.asarray(new).astype(np.asarray(old).dtype), tolerance)
        self._where = spread.beyond if spread is not None and spread.beyond.any() else np.ones(self._shape, bool)
        x, self._target = as_doubles(old)[self._where], as_doubles(new)[self._where]
        self._counts = bool(odd_elements(x, self._target).any())  # a NaN has no distance, so they are counted
        self._whole = self._measure(x)

    def _measure(self, x: np.ndarray) -> float:
        odd = odd_elements(x, self._target)
        if self._counts:
            return math.sqrt(np.count_nonzero(odd))
        finite = np.isfinite(x)
        return math.inf if odd.any() else norm(x[finite] / 4 - self._target[finite] / 4)

    def __call__(self, item: Any) -> float:
        if not has_numbers(item) or np.shape(item) != self._shape or not self._whole:
            return math.inf
        return min(self._measure(as_doubles(item)[self._where]) / self._whole, 1e100) ** 2
