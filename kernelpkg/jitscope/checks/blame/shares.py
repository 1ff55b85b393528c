"""Measures how much of the error in a result one step makes, for where many steps make some."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jitscope.base.dtypes import widened
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import ReplayFailed, cut
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.ir.graph import Value, free_values
from jitscope.numerics.rounding import format_of

MEASURED = 6
"""How many steps are measured. Each costs a run of the rest of the first side."""


def costliest(inside: Inside, result: Step, also: Iterable[Step] = ()) -> dict[Step, float]:
    """The shares of the steps with the largest local errors, of where the error jumps most, and of some others."""
    steps = [step for step in (*inside.ancestors(result), result) if step.local]
    count = MEASURED if any(step.is_quantized for step in steps) else 2
    chosen = {*sorted(steps, key=lambda step: (-step.typical, inside.steps.index(step)))[:count], *also}
    # A small error can be blown up by what follows, as that of an angle is by a sine.
    jumps = (step for step in (*inside.ancestors(result), result) if math.isfinite(step.error))
    near = [max(jumps, key=lambda step: (step.error - inside.prior(step), step.distance), default=result)]
    for step in near:
        if not step.local:
            near += [each for each in step.operands if each.error and each not in near]
    chosen.update([step for step in near if step.local][:2])
    return {step: share(inside, step, result) for step in inside.steps if step in chosen}


def share(inside: Inside, step: Step, result: Step) -> float:
    """By how much the squared error of a result falls if the first side makes one step's local error too."""
    splice, values, old = inside.splice, inside.values[0], step.pair.old
    if not 0 < result.error < math.inf or format_of(step.pair.entries[0].dtype) is None:
        return 0.0
    reached = {old}
    for node in values.side.graph.body:
        if not reached.isdisjoint(free_values(node)):
            reached.update(node.outputs)
    try:
        own = step.pair.entries[0].load()
        with np.errstate(all="ignore"):
            change = widened(step.pair.read()) - widened(splice.expected(step)[0])
            moved = (widened(own) + np.nan_to_num(change)).astype(own.dtype)

        def is_operand(value: Value) -> bool:
            return value is old or (value not in reached and values.entry(value) is not None)

        def given(value: Value) -> Any:
            return moved if value is old else splice.own(0)(value)

        found = splice.replays[0].compute(cut(values.side, result.pair.old, is_operand, at_end=True), given)
    except ReplayFailed:
        return 0.0
    left = (
        worst(deviations(found, result.pair.read()))
        * _size(found)
        / (result.error * _size(result.pair.entries[0].load()))
    )
    return 1 - left**2 if math.isfinite(left) else 0.0


def _size(item: Any) -> float:
    found = deviations(item, item)
    return max((math.sqrt(each.sizes[0]) * each.scale for each in found), default=0.0) or 1.0
