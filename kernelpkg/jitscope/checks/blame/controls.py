"""Tells a fault of a runtime from one of a model, by computing the same in another way."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jitscope.checks.causes import Kernel
from jitscope.checks.verdict.judge import Comparison
from jitscope.checks.verdict.replay import ReplayFailed
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.errors import CannotRun
from jitscope.ir.graph import Node
from jitscope.numerics.tolerance import error_of
from jitscope.runtimes.session import Control, RunFailed

_GONE = 0.25  # a difference that shrinks below this share of itself has gone


def runtime_at_fault(comparison: Comparison, step: Step) -> int | None:
    """The side, as the comparison counts them, whose nodes at a step agree with the other's on other kernels.

    A compiled side's graph may be wrong already, so that is also at fault if its code is right uncompiled.
    """
    inside = comparison.inside
    splice, limit = inside.splice, min(_GONE * (step.local or 0), 1.0)
    for at in (1, 0):
        side = splice.sides[at]
        if side.session.is_compiled:
            if any(_error_if_mended(comparison, at ^ inside.flipped, x) is not None for x in side.session.controls()):
                return at ^ inside.flipped
        elif side.is_simple or side.session.is_eager or not side.has_graph or inside.values[at].is_stand_in:
            continue
        with contextlib.suppress(ReplayFailed):
            if at:
                first = splice.expected(step)[0]
                second = step.pair.form.read(splice.replays[1].compute(step.pieces[1], splice.own(1)))
            else:
                first, second = splice.replays[0].compute(step.pieces[0], splice.given_for(step)), step.pair.read()
            if worst(deviations(first, second)) < limit:
                return at ^ inside.flipped
    return None


def kernel_cause(comparison: Comparison, at: int, nodes: Sequence[Node] = ()) -> Kernel:
    """That one side's runtime makes the difference at some nodes, with a setting that avoids it if one does."""
    side, other = comparison.sides[at], (comparison.before, comparison.after)[1 - at]
    cause = mending_control(comparison, at, nodes) or Kernel(
        runtime=side.name, flushes="underflow" in other.flags and side.session.flushes_subnormals
    )
    kernels = (side.session.generated.get(node.name) for node in reversed(nodes))
    return replace(cause, generated=next(filter(None, kernels), None))


def mending_control(comparison: Comparison, at: int, nodes: Sequence[Node] = ()) -> Kernel | None:
    """The first control that makes the difference go, or the first of its finer ones that does so too, and so on."""
    side, found = comparison.sides[at], None
    pending = list(side.session.controls_at(nodes))
    while pending:
        control = pending.pop(0)
        if (error := _error_if_mended(comparison, at, control)) is not None:
            setting, culprit, pending = control.setting, control.culprit, list(control.finer())
            found = Kernel(runtime=side.name, setting=setting, culprit=culprit, error=error, is_confirmed=True)
    return found


def _error_if_mended(comparison: Comparison, at: int, control: Control) -> float | None:
    try:
        error = _error_with(comparison, at, control.run(comparison.sides.inputs(comparison.trial)[at]))
    except RunFailed:
        return None
    return error if error < min(_GONE * comparison.error, 1.0) else None


def error_on_simple(comparison: Comparison, at: int) -> float:
    """The error with one side on the simple executor, or NaN if that cannot run it."""
    try:
        run = comparison.sides[at].on_simple.run(comparison.sides.inputs(comparison.trial)[at])
    except CannotRun:
        return math.nan
    return math.nan if run.failed else _error_with(comparison, at, run.outputs)


def _error_with(comparison: Comparison, at: int, outputs: list[Any]) -> float:
    other = (comparison.before, comparison.after)[1 - at]
    if other.failed:
        return math.nan
    mine, theirs = (other.outputs, outputs) if at else (outputs, other.outputs)
    return max((error_of(mine[i], theirs[j]) for i, j in comparison.sides.ports.outputs.items()), default=math.nan)
