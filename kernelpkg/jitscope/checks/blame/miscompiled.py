"""Finds the op that a compiler has got wrong, among several whose results found no partners.

Both sides' nodes are computed again. The guilty op is the first for which one of the compiler's values can stand, so
that the rest of the uncompiled nodes give the compiled result.
"""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import numpy as np

from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import ReplayFailed, computing, cut
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.ir.graph import Node, Value

_TRIES = 200


def miscompiled(inside: Inside, step: Step, side: int) -> tuple[Node, list[Node]] | None:
    """The uncompiled node, and the nodes of the compiled `side` that stand for it."""
    splice, plain = inside.splice, 1 - side
    if step.pair.form.layout is not None:
        return None
    wrong, most = step.pair.entries[side].load(), min(3 * step.format.floors[0], step.error / 3)
    with contextlib.suppress(ReplayFailed):
        own, theirs = _inner_values(inside, step, plain), _inner_values(inside, step, side)
        if worst(deviations(wrong, theirs.pop(step.pair.values[side], None))) > most:  # only the kernels have the fault
            kept = ((value, inside.values[side].only(value)) for value in theirs)
            theirs = {value: np.asarray(item) for value, item in kept if item is not None}
        own.pop(step.pair.values[plain], None)
        options = ((x, y) for x in own for y in theirs if own[x].shape == theirs[y].shape)
        for value, other in itertools.islice(options, _TRIES):
            result = _result_with(inside, step, plain, value, theirs[other])
            if value.node is not None and worst(deviations(wrong, result)) <= most:
                piece = cut(splice.sides[side], other, set(step.pieces[side].operands).__contains__)
                return value.node, computing(piece.nodes)
    return None


def _inner_values(inside: Inside, step: Step, side: int) -> dict[Value, np.ndarray]:
    found = {}

    def note(value: Value, item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            found[value] = np.array(item)
        return item

    inside.splice.replays[side].compute(step.pieces[side], inside.splice.own(side), after=note)
    return found


def _result_with(inside: Inside, step: Step, side: int, value: Value, item: np.ndarray) -> Any:
    """What a side's piece gives with another array for one of its values, or None if it does not run so."""
    with contextlib.suppress(ReplayFailed):
        return inside.splice.replays[side].compute(
            step.pieces[side], inside.splice.own(side), after=lambda each, own: item.copy() if each is value else own
        )
    return None
