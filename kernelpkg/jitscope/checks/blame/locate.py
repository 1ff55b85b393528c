"""Blames the first step that stands out, and names the cause."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, field, replace

import numpy as np

from jitscope.checks import causes
from jitscope.checks.blame import controls, gradients, shares
from jitscope.checks.blame.explanations import explain, is_random
from jitscope.checks.blame.sharpening import sharpen
from jitscope.checks.blame.site import Alteration, Site, error_with
from jitscope.checks.blame.suspects import Suspects, real_changes, suspects, working_nodes
from jitscope.checks.causes import Cause
from jitscope.checks.matching.values import is_source
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.judge import Comparison, kernel_check
from jitscope.checks.verdict.ranges import range_fault
from jitscope.checks.verdict.replay import ReplayFailed, computing
from jitscope.checks.verdict.steps import Step
from jitscope.checks.verdict.wrong_pairs import takes_rival
from jitscope.ir.graph import Node, free_values
from jitscope.numerics import ranges
from jitscope.numerics.rounding import coarsest
from jitscope.ops.record import Effect, Trait, has_trait, record

_MOST, _SOME = 0.35, 0.2  # shares of the error: from which a quantizer is the cause, and from which a gross one is
_LITTLE = 0.05  # a share below which a step is not worth naming
_GROSS = 0.3  # a local error that no quantizer's rounding gives
_LISTED, _EXPLAINED = 8, 2  # of the later faults, so many are placed, and so many get a cause of any kind
_NOBODY = Suspects(([], []), (None, None), ("", ""), is_few=False)


@dataclass
class Blame:
    """`place` counts the sides as the comparison does. It is only the likeliest unless it `is_narrowed`."""

    cause: Cause
    place: Suspects = _NOBODY
    step: Step | None = None
    is_narrowed: bool = False
    share: float | None = None  # of the error, where that was measured
    repeats: list[Blame] = field(default_factory=list)  # later faults with the same cause
    later: list[Blame] = field(default_factory=list)  # the others
    unlisted: int = 0  # how many more steps stand out
    undone: float | None = None  # the error of the results with the cause undone, here and in its repeats
    alteration: Alteration | None = None


def blame(comparison: Comparison) -> Blame:
    """Where and why a comparison that is not ok fails."""
    if comparison.after.refusal:
        changes = comparison.sides.diff.changes if comparison.sides.diff else []
        change = next((each for each in changes if each.title == "graph inputs"), None)
        return Blame(
            causes.Unknown(),
            _NOBODY._replace(change=change, is_change=change is not None),
            is_narrowed=change is not None,
        )
    inside = comparison.inside
    if any(comparison.sides[at].session.is_stale for at in (0, 1)):
        return Blame(causes.Unknown())
    for at in (each for each in (1, 0) if not inside.is_faithful[each]):
        if (cause := controls.mending_control(comparison, at)) is not None:
            return Blame(cause)
    sharpen(inside)
    if comparison.before.failed or comparison.after.failed:
        return _of_failure(comparison)
    result = comparison.mismatch and next(
        (x for x in inside.steps if x.result == comparison.mismatch.result.name), None
    )
    faults = inside.faults if result or not comparison.mismatch else [x for x in inside.steps if x.stands_out]
    if result is not None:
        upstream = {result, *inside.ancestors(result)}
        leading = [step for step in faults if step in upstream] or faults
        if any(step.is_quantized and step.local for step in upstream) and not (leading and not leading[0].is_quantized):
            return _of_quantized(comparison, leading, result)
        faults = faults[faults.index(leading[0]) :] if leading else []
    return _of_faults(comparison, faults) if faults else _of_no_fault(comparison, result)


def _of_faults(comparison: Comparison, faults: list[Step]) -> Blame:
    inside = comparison.inside
    if inside.matching.windows.starts:  # shifted rotary positions do no harm, so any other fault leads
        faults = [x for x in faults if x.pair.old.node not in inside.values[0].side.shape_nodes] or faults
    first = _at_step(comparison, faults[0])
    others = [step for step in faults[1:] if not step.is_quantized and step.local is not None]
    doubtful = 0 if faults[0].local is None else _add_later(comparison, first, faults[0], others)
    if first.alteration is not None and not _is_on_one_branch(inside, faults[0]):
        alteration = {node: how for each in (first, *first.repeats) for node, how in (each.alteration or {}).items()}
        with contextlib.suppress(ReplayFailed):
            first.undone = error_with(inside, alteration)
    format = coarsest(comparison.sides.formats(comparison.before, comparison.after))
    if first.undone is not None and format is not None:
        if not format.is_narrow and first.undone <= format.floors[0]:
            first.later, first.unlisted = [], 0  # they stood out only through partners that the fault had made unlike
        elif first.undone > format.cap:
            first.unlisted += doubtful
    return first


def _add_later(comparison: Comparison, first: Blame, start: Step, others: list[Step]) -> int:
    """Give the first fault its repeats and its later ones. Returns how many more may only come of wrong pairs."""
    inside, doubtful = comparison.inside, 0
    blamed = [(first, _own_nodes(inside, start))]
    for step in others:
        nodes = _own_nodes(inside, step)
        if any(_is_same_fault(inside, *each, step, nodes) for each in blamed):
            continue
        is_sure = all(inside.is_borne_out(x) for x in (step, *step.operands) if x.is_off)
        if len(first.later) >= _LISTED:
            first.unlisted += is_sure
            continue
        found = _at_step(comparison, step, first.cause, tries_all=len(first.later) < _EXPLAINED)
        blamed.append((found, nodes))
        if found.cause == first.cause and found.alteration:
            listed = [each.place.modules for each in (first, *first.repeats)]
            if any(found.place.modules) and found.place.modules in listed:  # a module that runs several times
                first.alteration = {**(first.alteration or {}), **found.alteration}
            else:
                first.repeats.append(found)
        elif is_sure or found.cause.is_confirmed:
            first.later.append(found)
        else:
            doubtful += 1
    return doubtful


def _is_same_fault(inside: Inside, earlier: Blame, blamed: set[Node], step: Step, nodes: set[Node]) -> bool:
    """One fault shows in each step that reads its unmatched result. If it has a cause, that must explain the step."""
    is_backward = earlier.step is not None and gradients.in_backward(inside, earlier.step)
    if blamed.isdisjoint(nodes) and not (is_backward and gradients.is_same_fault(inside, earlier.place, step)):
        return False
    if earlier.alteration is None or earlier.step is None or earlier.step.source is not None:
        return True
    try:
        return Site(inside, step).misfit(earlier.alteration) < math.inf
    except ReplayFailed:
        return True


def _is_on_one_branch(inside: Inside, step: Step) -> bool:
    """Whether only some readers of a value get it through an added op. Altering the value would reach them all."""
    return step.source is not None and len(inside.followers[step.source]) > 1


def _own_nodes(inside: Inside, step: Step) -> set[Node]:
    """The nodes of both sides that compute numbers at a step, and at none that fits."""
    found = set()
    for side, piece in enumerate(step.pieces):
        nodes = working_nodes(inside, piece, side)[0]
        found |= {x for x in nodes if x not in inside.sound_nodes and not inside.matching.roots[side].moves_only(x)}
    return found


def _at_step(comparison: Comparison, step: Step, like: Cause | None = None, *, tries_all: bool = True) -> Blame:
    """A later fault is tried for a cause `like` that of the first, and if it `tries_all`, then for any other."""
    inside, alteration = comparison.inside, None
    cause: Cause
    if (found := range_fault(inside, step)) is not None:
        kind = causes.Overflow if found.kind == "overflow" else causes.Underflow
        cause, place = kind(format=found.format, reach=found.reach, side=found.side), suspects(inside, step)
        nodes, shown = list(place.nodes), list(place.shown)
        nodes[found.side] = [found.node]
        shown[found.side] = next(iter(computing([found.node])), shown[found.side])
        place = place._replace(nodes=(nodes[0], nodes[1]), shown=(shown[0], shown[1]), is_few=True)
    elif (
        like is None and not is_random(inside, step) and (at := controls.runtime_at_fault(comparison, step)) is not None
    ):
        cause, place = controls.of_runtime(comparison, step, at)
    elif gradients.in_backward(inside, step):
        cause, place, alteration = gradients.blame_gradient(inside, step, like)
    else:
        cause, alteration = explain(inside, step, like)
        if like is not None and alteration is None and tries_all:
            cause, alteration = explain(inside, step)
        if like is None and alteration is None and takes_rival(inside, step, lambda: bool(explain(inside, step)[1])):
            cause, alteration = explain(inside, step)
        if step.is_quantized and not cause.is_confirmed:
            cause = _quantizer(inside, step)
        place = suspects(inside, step, _altered_nodes(inside, step, alteration or {}))
        if place.is_inner and not cause.is_confirmed and not _draws_or_quantizes(place):
            cause = causes.Unknown()
        if cause.kind == "unknown" and inside.matching.windows.starts and not inside.sides.ports.are_unlike:
            cause = causes.Surroundings(only_sizes=step.pair.old.node in inside.values[0].side.shape_nodes)
        elif cause.kind == "unknown" and _has_same_nodes(inside, step):
            at = int(not comparison.sides.b.is_simple)
            cause = cause if comparison.sides[at].is_simple or like else controls.kernel_cause(comparison, at)
    is_seen = all(x.local is not None or not x.stands_out for x in inside.ancestors(step))
    is_narrowed = place.is_few and is_seen and (step.local is not None or _is_next_to_agreement(inside, step))
    if inside.flipped:
        cause, place = cause.swapped(), place.swapped()
    return Blame(cause, place, step, is_narrowed, alteration=alteration)


def _draws_or_quantizes(place: Suspects) -> bool:
    nodes = filter(None, (*place.nodes[0], *place.nodes[1], *place.shown))
    return any(record(node).effect is Effect.RANDOM or has_trait(node, Trait.QUANTIZES) for node in nodes)


def _altered_nodes(inside: Inside, step: Step, alteration: Alteration) -> list[Node]:
    """One that only passes a value on, as a tuple of weights or a cast does, stands for any node that reads it."""
    nodes, roots, found = step.pieces[0].nodes, inside.matching.roots[0], []
    for node in (each for each in nodes if each in alteration):
        while record(node).family == "python" or (node.outputs and node.outputs[0] in roots):
            if (reader := next((x for x in node.outputs[0].users() if x in nodes), None)) is None:
                break
            node = reader
        else:
            found.append(node)
    return list(dict.fromkeys(found))


def _is_next_to_agreement(inside: Inside, step: Step) -> bool:
    """Whether a step that was not replayed is known to read values that agree, and nothing else."""
    sessions = [each.side.session for each in inside.values]
    if sessions[0].has_graph or not any(each.names_outputs for each in sessions):
        return not (
            step.result is not None
            and len(inside.steps) <= len(sessions[0].graph.inputs) + len(sessions[0].graph.outputs)
        )
    return False


def _has_same_nodes(inside: Inside, step: Step) -> bool:
    """Whether both sides do the same at a step, on operands that are partners."""
    read = {inside.splice.by_new[x] for x in step.pieces[1].operands if x in inside.splice.by_new}
    if read != set(step.operands):
        return False
    nodes = [each for piece in step.pieces for node in piece.nodes for each in node.subtree()]
    return inside.sides.diff is not None and not inside.sides.ports.are_unlike and not real_changes(inside, nodes)


def _of_quantized(comparison: Comparison, faults: list[Step], result: Step) -> Blame:
    """Every quantizer adds some error, so the shares decide which is the cause."""
    inside = comparison.inside
    found = shares.costliest(inside, result, faults[: shares.MEASURED])
    for step in faults:
        is_gross = (step.local or 0) > _GROSS and inside.computes(step)
        if not step.is_quantized or is_gross or found.get(step, 0) > _SOME:
            return replace(_of_faults(comparison, faults[faults.index(step) :]), share=found.get(step))
    step = max(found, key=found.__getitem__)
    blamed = _at_step(comparison, step) if step.is_quantized else _of_rounding(comparison, step)
    return replace(
        blamed,
        share=found[step],
        is_narrowed=blamed.is_narrowed and (found[step] > _MOST or blamed.cause.kind == "kernel"),
    )


def _quantizer(inside: Inside, step: Step) -> Cause:
    nodes = [[node for node in piece.nodes if has_trait(node, Trait.QUANTIZES)] for piece in step.pieces]
    side = int(bool(nodes[1]) or not nodes[0])
    sizes = (x for node in nodes[side][::-1] for x in node.inputs[1:] if is_source(x) and np.size(x.constant) == 1)
    scales = [(x.name, float(x.constant.item())) for x in sizes if np.asarray(x.constant).dtype.kind == "f"]
    scale = scales[0] if len(set(scales)) == 1 else None
    with contextlib.suppress(ReplayFailed):
        exact, held = ranges.finite(inside.splice.expected(step)[0]), ranges.finite(step.pair.read())
        if side and exact.size and held.size and ranges.is_clipped(exact, held.min(), held.max(), step.local or 0):
            spans = [(float(each.min()), float(each.max())) for each in (exact, held)]
            return causes.Clipping(scale=scale, exact=spans[0], held=spans[1])
    return causes.Quantization(scale=scale, is_gross=step.stands_out and inside.computes(step), side=side)


def _of_no_fault(comparison: Comparison, result: Step | None) -> Blame:
    """The results differ, and no step stands out."""
    inside, mismatch = comparison.inside, comparison.mismatch
    if result is None or mismatch is None:
        return _of_only_change(comparison)
    if mismatch.spread is None:
        place = suspects(inside, result)
        return Blame(causes.Unknown(), place.swapped() if inside.flipped else place, result, place.is_few)
    at = int(inside.flipped)
    if (check := kernel_check(comparison, at)) is not None and not check.ok:
        found, diff = blame(check), comparison.sides.diff
        nodes, node = found.place.nodes[1], found.place.shown[1]
        partners = diff.nodes if diff is not None and not at else {}
        place = found.place._replace(
            nodes=(nodes, [partners[x] for x in nodes if x in partners]),
            shown=(node, partners.get(node)),  # type: ignore[arg-type]
        )
        cause = found.cause.swapped() if isinstance(found.cause, causes.Overflow) and not at else found.cause
        return Blame(cause, place.swapped() if at else place, is_narrowed=found.is_narrowed)
    for at in (each for each in (1, 0) if not inside.is_faithful[each]):
        return Blame(controls.kernel_cause(comparison, at))
    if not inside.explains(mismatch.result):
        place = suspects(inside, result)
        return Blame(causes.Unknown(), place.swapped() if inside.flipped else place)
    # A replay draws other numbers again, so the allowance for rounding takes in any error at such a step.
    if drawn := next((x for x in inside.steps if (x.local or 0) > x.format.cap and is_random(inside, x)), None):
        return replace(_of_rounding(comparison, drawn), cause=causes.Randomness())
    for at in (each for each in (1, 0) if comparison.sides[each].session.flushes_subnormals):
        flushed = next((x for x in inside.steps if (x.local or 0) > x.format.cap), None)
        if flushed is not None and (cause := controls.kernel_cause(comparison, at)).flushes:
            return replace(_of_rounding(comparison, flushed), cause=cause)
    found_shares = shares.costliest(inside, result)
    if not found_shares:
        return _of_rounding(comparison, result)
    step = max(found_shares, key=found_shares.__getitem__)
    if found_shares[step] < _LITTLE and not range_fault(inside, step):
        return replace(_of_rounding(comparison, step), place=_NOBODY, step=None, is_narrowed=False)
    blamed = _at_step(comparison, step) if range_fault(inside, step) else _of_rounding(comparison, step)
    return replace(blamed, share=found_shares[step], is_narrowed=blamed.is_narrowed and found_shares[step] > 2 * _MOST)


def _of_rounding(comparison: Comparison, step: Step) -> Blame:
    inside = comparison.inside
    place, format = suspects(inside, step), coarsest(comparison.sides.formats(comparison.before, comparison.after))
    cause = causes.Rounding(format=format or step.format)
    return Blame(cause, place.swapped() if inside.flipped else place, step, place.is_few and step.local is not None)


def _of_only_change(comparison: Comparison, nodes: list[Node] | None = None) -> Blame:
    """With no values to go by: the first change among some nodes, or else the only one that the diff has."""
    diff = comparison.sides.diff
    loud = [] if diff is None else [each for each in diff.changes if not each.quiet]
    found = real_changes(comparison.inside, nodes or []) or (loud if len(loud) == 1 else [])
    if not found or comparison.sides.ports.are_unlike:
        return Blame(causes.Unknown())
    sides = found[0].before, found[0].after
    shown = [next(reversed(computing(each)), None) for each in sides]
    return Blame(
        causes.Unknown(), Suspects(sides, (shown[0], shown[1]), ("", ""), found[0], is_change=True), is_narrowed=True
    )


def _of_failure(comparison: Comparison) -> Blame:
    """One side fails or does not end. A fault on the way to the node that fails comes first."""
    inside, at = comparison.inside, int(comparison.after.failed)
    side, run = comparison.sides[at], (comparison.before, comparison.after)[at]
    if run.error is None or run.error.node.op == "return":
        loops = [
            x for each in (0, 1) for node in comparison.sides[each].graph.body if node.blocks for x in node.subtree()
        ]
        return _of_only_change(comparison, loops if run.error is None else None)
    node = top = run.error.node
    while top.parent is not None:
        top = top.parent
    own = at ^ inside.flipped
    matched = inside.splice.by_new if own else inside.splice.stand_ins
    pieces = [inside.splice.piece(own, value, matched, at_end=True) for value in free_values(top)]
    read = {matched[value] for piece in pieces for value in piece.operands if value in matched}
    upstream = read.union(*map(inside.ancestors, read))
    if faults := [step for step in inside.steps if step.stands_out and step in upstream]:
        return _at_step(comparison, faults[0])
    found = _of_only_change(comparison, [node, *top.subtree(), *(x for piece in pieces for x in piece.nodes[::-1])])
    nodes, shown, modules = list(found.place.nodes), list(found.place.shown), ["", ""]
    if node in nodes[at] or not any(nodes) or shown[at] is None:
        nodes[at], shown[at] = nodes[at] or [node], node
    modules[at] = ".".join(filter(None, shown[at].scope.split("/")))  # type: ignore[union-attr]
    place = Suspects(
        (nodes[0], nodes[1]),
        (shown[0], shown[1]),
        (modules[0], modules[1]),
        found.place.change,
        is_change=found.place.is_change,
    )
    is_runtime = found.place.change is None and not side.is_simple and not side.session.is_eager
    is_kernel = is_runtime and not inside.values[own].run.failed
    return Blame(controls.kernel_cause(comparison, at) if is_kernel else causes.Unknown(), place, is_narrowed=True)
