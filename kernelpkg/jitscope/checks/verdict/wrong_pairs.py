"""Tells wrong pairs from faults, since both stand out.

A wrong pair gives itself away in what follows. After a fault, the second side's value makes the next steps fit, and a
wrong partner makes them worse. Such a pair gets a better partner, or is dropped.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection

from jitscope.checks.matching.matchers import ALIKE
from jitscope.checks.matching.pairs import Basis, Pair
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import computing
from jitscope.checks.verdict.steps import Step
from jitscope.numerics.sketches import distances

_LATER = 6  # of the steps that stand out, so many are asked whether they undo the first
_RIVALS = 3


def mend_pairs(inside: Inside) -> None:
    settled: set[Step] = set()
    while len(settled) <= _LATER and (step := next((x for x in inside.steps if x.is_off and x not in settled), None)):
        if takes_rival(inside, step):
            continue
        is_wrong = _is_circular(inside, step) or inside.is_borne_out(step) is False
        if not _drop(inside, [step] if is_wrong else _undone(inside, step)):
            settled.add(step)


def drop_circular(inside: Inside) -> bool:
    """Whether any pair had to go."""
    count = len(inside.steps)
    for _ in range(_LATER):
        off = [step for step in inside.steps if step.is_off]
        behind = {x for step in off[:1] if inside.is_borne_out(step) for x in inside.ancestors(step) if x.error}
        suspects = (step for step in inside.steps if step.is_off or step in behind)
        if not _drop(inside, list(itertools.islice((x for x in suspects if _is_circular(inside, x)), 1))):
            break
    return len(inside.steps) < count


def takes_rival(inside: Inside, step: Step, decides: Callable[[], bool] | None = None) -> bool:
    """Give a step an earlier partner with which fewer are off. After a fault, `x - mean` can be closer than `x`.

    Where as many are off with it, it is taken if `decides` says so, which by default is if the step itself fits then.
    """
    own, near = step.pair, [step, *inside.followers[step]]
    if own.basis not in (Basis.NUMBERS, Basis.HINT) or step.result is not None or step.is_quantized:
        return False
    if (own.basis is Basis.HINT and decides is None) or not (rivals := _rivals(inside, step)):
        return False
    count = sum(x.is_off for x in near)
    for pair in (*rivals, own):
        step.pair = pair
        step.compare()
        inside.measure_again(near)
        left = sum(x.is_off for x in near)
        if left < count or (left == count and pair is not own and (decides() if decides else not step.is_off)):
            return True
    return False


def _rivals(inside: Inside, step: Step) -> list[Pair]:
    """The values on the second side's way to a step that have the form of its partner, the latest first."""
    own, found = step.pair, []
    if own.form.quantization is not None or (own.form.layout and (own.form.layout.order or own.form.layout.block)):
        return []
    for value in (x for node in computing(step.pieces[1].nodes)[::-1] for x in node.outputs if x is not own.new):
        entry = inside.values[1].entry(value)
        is_alike = entry is not None and (entry.shape, entry.dtype) == (own.entries[1].shape, own.entries[1].dtype)
        if entry and is_alike and distances([own.entries[1].sketch], [entry.sketch])[0, 0] <= 2 * ALIKE:
            found.append(own._replace(new=value, entries=(own.entries[0], entry)))
    return found[:_RIVALS]


def _is_circular(inside: Inside, step: Step) -> bool:
    """Whether the partner is computed from what the first side computes from this value, as a later layer's is."""
    if step.pair.basis in (Basis.PORT, Basis.NAME) or step.result is not None:
        return False
    read = {inside.splice.by_new.get(value) for value in step.pieces[1].operands}.difference(step.operands, [None])
    return bool(read) and not read.isdisjoint(inside.descendants(inside.followers[step]))


def _undone(inside: Inside, first: Step) -> list[Step]:
    """The steps from one that is off to a later one that makes up for it, as when a factor crosses a product."""
    if first.result is not None or first.pair.basis is Basis.PORT:
        return []
    steps, splice = inside.steps, inside.splice
    level, after = 3 * inside.prior(first) + first.format.floors[0], inside.descendants([first])
    later = [step for step in steps if step in after and step is not first and step.is_off]
    if inside.matching.gradients:  # a gradient also takes in the errors of the forward, which need not be small
        level = math.inf
    for step in (each for each in later[:_LATER] if each.error < max(each.local or 0, level)):
        tainted = inside.descendants(x for x in steps[: steps.index(step)] if x.is_off)
        between = [x for x in inside.ancestors(step) if x in tainted and x.pair.basis is not Basis.PORT]
        trial = Step(step.pair, step.result, step.at_end, step.source, step.error)
        splice.use([each for each in steps if each not in between])
        splice.measure(trial)
        splice.use(steps)
        if trial.local is not None and not trial.is_off and trial.local < (step.local or 0) / 2:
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
    news = {step.pair.new for step in gone}
    inside.measure_again(
        [
            step
            for step in inside.steps
            if not gone.isdisjoint(step.operands)
            or not news.isdisjoint(step.pieces[1].operands)
            or _has_lost_source(step)
        ]
    )
    return True


def _has_lost_source(step: Step) -> bool:
    return step.pair.basis is Basis.COPY and step.source is None and not step.pieces[0].nodes
