"""Tells a fault of a runtime from one of a model, by computing the same in another way."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jitscope.checks.blame.miscompiled import miscompiled
from jitscope.checks.blame.suspects import Suspects, common_module, suspects
from jitscope.checks.causes import Kernel
from jitscope.checks.verdict.judge import Comparison
from jitscope.checks.verdict.replay import ReplayFailed, computing
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.errors import CannotRun
from jitscope.ir.graph import Node
from jitscope.numerics.tolerance import error_of
from jitscope.runtimes.session import Control, RunFailed

_GONE = 0.25  # a difference that shrinks below this share of itself has gone
_GONE_IF_NARROW = 0.5  # there the rounding that remains is not far below a fault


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


def of_runtime(comparison: Comparison, step: Step, at: int) -> tuple[Kernel, Suspects]:
    """The cause and the place of a runtime's fault at a step. A setting for a few nodes that helps singles them out."""
    inside = comparison.inside
    place, own = suspects(inside, step), at ^ inside.flipped
    nodes = list(dict.fromkeys([*place.nodes[own][::-1], *computing(step.pieces[own].nodes)[::-1]]))
    found = _finest(comparison, at, nodes)
    if found is not None and found[0].nodes and own:
        guilty = list(found[0].nodes)[::-1]
        origins = {(node.scope, node.source) for node in guilty}
        if partners := [x for x in computing(step.pieces[0].nodes) if (x.scope, x.source) in origins]:
            place = suspects(inside, step, [x for x in partners if x.op == guilty[0].op] or partners)
            place = place._replace(
                nodes=(place.nodes[0], guilty), shown=(place.shown[0], guilty[-1]), modules=(place.modules[0],) * 2
            )
    elif comparison.sides[at].session.is_compiled and (rewritten := miscompiled(inside, step, own)) is not None:
        node, guilty = rewritten
        place = Suspects(([node], guilty), (node, guilty[-1]), (common_module([node]),) * 2)
        place = place if own else place.swapped()
    kernels = (comparison.sides[at].session.generated.get(node.name) for node in place.nodes[own][::-1])
    return replace(_cause(comparison, at, found), generated=next(filter(None, kernels), None)), place


def kernel_cause(comparison: Comparison, at: int) -> Kernel:
    """That one side's runtime makes the difference, with a setting that avoids it if the runtime has one."""
    return _cause(comparison, at, _finest(comparison, at, ()))


def mending_control(comparison: Comparison, at: int) -> Kernel | None:
    found = _finest(comparison, at, ())
    return found and _cause(comparison, at, found)


def _cause(comparison: Comparison, at: int, found: tuple[Control, float] | None) -> Kernel:
    side, other = comparison.sides[at], (comparison.before, comparison.after)[1 - at]
    if found is None:
        return Kernel(runtime=side.name, flushes="underflow" in other.flags and side.session.flushes_subnormals)
    control, error = found
    return Kernel(runtime=side.name, setting=control.setting, culprit=control.culprit, error=error, is_confirmed=True)


def _finest(comparison: Comparison, at: int, nodes: Sequence[Node]) -> tuple[Control, float] | None:
    """The first control that makes the difference go, or the first of its finer ones that does, and so on down."""
    found, pending = None, list(comparison.sides[at].session.controls_at(nodes))
    while pending:
        control = pending.pop(0)
        if (error := _error_if_mended(comparison, at, control)) is not None:
            found, pending = (control, error), list(control.finer())
    return found


def _error_if_mended(comparison: Comparison, at: int, control: Control) -> float | None:
    try:
        error = _error_with(comparison, at, control.run(comparison.sides.inputs(comparison.trial)[at]))
    except RunFailed:
        return None
    is_narrow = all(x and x.is_narrow for x in comparison.sides.formats(comparison.before, comparison.after))
    return error if error < min((_GONE_IF_NARROW if is_narrow else _GONE) * comparison.error, 1.0) else None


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
