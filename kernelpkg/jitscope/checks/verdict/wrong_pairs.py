"""Tells wrong pairs from faults, since both stand out.

A wrong pair gives itself away in what follows. After a fault, the second side's value makes the next steps fit, and a
wrong partner makes them worse. Such a pair gets a better partner, or is dropped.
"""

from __future__ import annotations

from collections.abc import Collection

from jitscope.checks.matching.matchers import ALIKE
from jitscope.checks.matching.pairs import Basis, Pair
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import computing
from jitscope.checks.verdict.steps import Step
from jitscope.numerics.sketches import distances

_LATER = 6  # of the steps that stand out, so many are asked whether they undo the first
_RIVALS = 3
_GROSS = 0.2  # a local error that no quantizer's rounding gives


def mend_pairs(inside: Inside) -> None:
    settled: set[Step] = set()
    while len(settled) <= _LATER and (step := next((x for x in inside.steps if _is_off(x) and x not in settled), None)):
        if _takes_rival(inside, step):
            continue
        is_wrong = _is_circular(inside, step) or _is_contradicted(inside, step)
        if not _drop(inside, [step] if is_wrong else _undone(inside, step)):
            settled.add(step)


def _is_off(step: Step) -> bool:
    return step.stands_out or (step.is_quantized and (step.local or 0) > _GROSS)


def _takes_rival(inside: Inside, step: Step) -> bool:
    """Give a step an earlier partner with which fewer are off. After a fault, `x - mean` can be closer than `x`."""
    own, near = step.pair, [step, *inside.followers[step]]
    if own.basis is not Basis.NUMBERS or step.result is not None or step.is_quantized:
        return False
    if not (rivals := _rivals(inside, step)):
        return False
    count = sum(map(_is_off, near))
    for pair in (*rivals, own):
        step.pair = pair
        step.compare()
        inside.measure_again(near)
        if sum(map(_is_off, near)) < count:
            return True
    return False


def _rivals(inside: Inside, step: Step) -> list[Pair]:
    """The values on the second side's way to a step that look like its first value too, the latest first."""
    own, found = step.pair, []
    if own.form.quantization is not None or (own.form.layout and (own.form.layout.order or own.form.layout.block)):
        return []
    for value in (x for node in computing(step.pieces[1].nodes)[::-1] for x in node.outputs if x is not own.new):
        entry = inside.values[1].entry(value)
        is_alike = entry is not None and (entry.shape, entry.dtype) == (own.entries[1].shape, own.entries[1].dtype)
        if entry and is_alike and distances([own.entries[0].sketch], [entry.sketch])[0, 0] <= 1.5 * ALIKE:
            found.append(own._replace(new=value, entries=(own.entries[0], entry)))
    return found[:_RIVALS]


def _is_circular(inside: Inside, step: Step) -> bool:
    """Whether the partner is computed from what the first side computes from this value, as a later layer's is."""
    if step.pair.basis in (Basis.PORT, Basis.NAME) or step.result is not None:
        return False
    read = {inside.splice.by_new.get(value) for value in step.pieces[1].operands}.difference(step.operands, [None])
    return bool(read) and not read.isdisjoint(inside.descendants(inside.followers[step]))


def _is_contradicted(inside: Inside, step: Step) -> bool:
    """Whether all that is next computed from a step is off too, so that nothing speaks for its pair."""
    if step.pair.basis in (Basis.PORT, Basis.NAME) or step.result is not None:
        return False
    pending, is_doubted = list(inside.followers[step]), False
    for each in pending:
        if _is_off(each):
            is_doubted = True
        elif each.result is not None or (inside.computes(each) and each.local is not None):
            return False
        else:
            pending += inside.followers[each]
    return is_doubted


def _undone(inside: Inside, first: Step) -> list[Step]:
    """The steps from one that is off to a later one that makes up for it, as when a factor crosses a product."""
    if first.result is not None or first.pair.basis is Basis.PORT:
        return []
    steps, splice = inside.steps, inside.splice
    level, after = 3 * inside.prior(first) + first.format.floors[0], inside.descendants([first])
    later = [step for step in steps if step in after and step is not first and _is_off(step)]
    for step in (each for each in later[:_LATER] if each.error < max(each.local or 0, level)):
        tainted = inside.descendants(x for x in steps[: steps.index(step)] if _is_off(x))
        between = [x for x in inside.ancestors(step) if x in tainted and x.pair.basis is not Basis.PORT]
        trial = Step(step.pair, step.result, step.at_end, step.source, step.error)
        splice.use([each for each in steps if each not in between])
        splice.measure(trial)
        splice.use(steps)
        if trial.local is not None and not _is_off(trial) and trial.local < (step.local or 0) / 2:
            return [each for each in between if each.result is None]
    return []


def _drop(inside: Inside, steps: Collection[Step]) -> bool:
    """Take some steps out, with their copies, and measure again what was computed from them."""
    if not (gone := set(steps)):
        return False
    for step in inside.steps:
        if step.source in gone and step.result is None:
            gone.add(step)
        elif step.source in gone:
            step.source = None
    inside.steps = [step for step in inside.steps if step not in gone]
    inside.measure_again([x for x in inside.steps if not gone.isdisjoint(x.operands) or _has_lost_source(x)])
    return True


def _has_lost_source(step: Step) -> bool:
    return step.pair.basis is Basis.COPY and step.source is None and not step.pieces[0].nodes
