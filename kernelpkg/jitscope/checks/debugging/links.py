"""Hands the pairs of a comparison, and the steps that it blames, to the debugger."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jitscope.checks.blame.locate import Blame, blame
from jitscope.checks.debugging.writes import Suspects, Write, suspects_of
from jitscope.checks.matching.forms import Form
from jitscope.checks.matching.values import Entry
from jitscope.checks.verdict.blocks import Blocks, inner_values
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.judge import Comparison
from jitscope.checks.verdict.steps import Step
from jitscope.ir.graph import Value
from jitscope.numerics.tolerance import Tolerance
from jitscope.runtimes.simple import step_limit
from jitscope.stepping.strides import Keys, Link, Pairing, keys_of

_HEALED = 100  # a fault is gone if an edit has made its error smaller by this factor
_WORSE = 10  # any other pair has parted if an edit has made its error larger by this factor
_NEVER = math.nan  # an alarm that no error reaches, not even inf
_AS_IT_IS = (lambda item: item), (lambda item, replaced: item)  # how a link in no other form is read and written


class _Placed(NamedTuple):
    """A link, and the place of each of its values in the order of its run."""

    orders: tuple[float, float]
    link: Link
    is_worth_a_stop: bool


def pairing_of(comparison: Comparison) -> Pairing:
    """Both sides must have a graph."""
    inside = comparison.inside
    faults: list[Blame] = []
    if not comparison.ok:
        first = blame(comparison)  # which may add steps to `inside`
        faults = [first, *first.repeats, *first.later]
    blamed = {each.step for each in faults}
    faulty = [step for step in inside.steps if step in blamed or (faults and step in inside.faults)]
    blocks = Blocks(inside, inside.steps)
    blocks.judge(faulty)
    suspects = {step: suspects_of(blocks, step) for step in faulty}
    writes = dict.fromkeys(write for each in suspects.values() for write in each.writes)
    placed = [*_in_blocks(blocks, suspects), *filter(None, (_of_write(blocks, each) for each in writes))]
    for step in inside.steps:
        if (form := _form_of(inside, step)) is not None:
            own = _of_step(inside, step, form, step in blamed)
            if step in suspects:
                link = _past_blocks(blocks, step, own.link)
                own = own._replace(link=_past_writes(blocks, step, suspects[step].writes, link))
            placed.append(own)
    placed = sorted({(x.link.keys, x.link.at_end): x for x in placed}.values(), key=lambda x: x.orders)
    links = [each.link for each in placed]
    if faults and faults[0].step is None and comparison.mismatch is not None:  # no step is to blame, so the result is
        result = next((x for x in inside.steps if x.result == comparison.mismatch.result.name), None)
        names = result and (result.pair.old.name, result.pair.new.name)
        links = [replace(x, is_fault=True, alarm=0.0) if x.is_result and x.names == names else x for x in links]
    stops = _stops([each._replace(link=link) for each, link in zip(placed, links, strict=True)])
    links = [replace(link, is_stop=link in stops) for link in links]
    if faults and faults[0].share is None:  # a share is that of one among many roundings
        links = _with_unhealed_results(inside, links)
    if comparison.before.failed or comparison.after.failed:
        links += _of_outputs(comparison)
    limit = step_limit(max(comparison.before.steps, comparison.after.steps))
    return Pairing(links, comparison.ok and not comparison.sides.ports.lost, limit)


def _with_unhealed_results(inside: Inside, links: Sequence[Link]) -> list[Link]:
    """A result is a difference if edits have removed all faults, and yet have left it about as wrong as it was."""
    errors = {(step.pair.old.name, step.pair.new.name): step.error for step in inside.steps if step.result is not None}
    judged = frozenset(link.keys for link in links if link.is_fault or link.adds_error)
    return [
        replace(link, is_fault=True, alarm=min(errors[link.names], 1.0) / _WORSE, inner=judged)
        if link.is_result and link.keys not in judged and errors[link.names] > _WORSE * link.rounding
        else link
        for link in links
    ]


def _of_outputs(comparison: Comparison) -> Iterator[Link]:
    """The results of runs that have failed, which an edit may yet let them reach."""
    sides = comparison.sides
    rounding = sides.tolerance(comparison.before, comparison.after).relative(np.dtype(float))
    for i, j in sides.ports.outputs.items():
        names = sides.a.graph.outputs[i].name, sides.b.graph.outputs[j].name
        yield Link(names, *_AS_IT_IS, rounding, _NEVER, is_result=True, at_end=True)


def _rounding(step: Step) -> float:
    return Tolerance(epsilon=step.format.eps).relative(np.dtype(float))


def _alarm(rounding: float, error: float) -> float:
    """For a pair that is no fault, given its error in the comparison."""
    return max(rounding, _WORSE * error) if math.isfinite(error) else _NEVER


def _form_of(inside: Inside, step: Step) -> Form | None:
    """How to read a step's second value. A result that the comparison has cut to the shared rows needs that cut."""
    pair, made = step.pair, inside.values[1].entry(step.pair.new)
    if not step.at_end or made is None or made.shape == pair.entries[1].shape:
        return pair.form
    return next((x.pair.form for x in inside.steps if x.pair.values == pair.values and not x.at_end), None)


def _of_step(inside: Inside, step: Step, form: Form, is_fault: bool) -> _Placed:
    pair, rounding = step.pair, _rounding(step)
    alarm = min(step.error, step.local or math.inf, 1.0) / _HEALED if is_fault else _alarm(rounding, step.error)
    link = Link(
        (pair.old.name, pair.new.name),
        form.read,
        functools.partial(_in_form, form),
        rounding,
        alarm,
        is_fault,
        is_result=step.result is not None,
        at_end=step.at_end,
    )
    is_size = pair.old.node in inside.values[0].side.shape_nodes
    return _Placed(_orders(pair.entries), link, not is_size and all(_orders(pair.entries)))


def _orders(entries: Sequence[Entry]) -> tuple[int, int]:
    """An input or a constant has 0."""
    return entries[0].order, entries[1].order


def _in_blocks(blocks: Blocks, faulty: Mapping[Step, Suspects]) -> Iterator[_Placed]:
    """Only in a `faulty` step can an op be a difference. In any other, what it adds has no effect."""
    values = blocks.inside.values
    judged: dict[Value, Suspects | None] = {}  # with the writes to suspect, unless a fault was seen
    for step, suspects in faulty.items():
        inner = inner_values(step)
        judged |= dict.fromkeys(inner, suspects if blocks.faults.keys().isdisjoint(inner) else None)
    for old, new in blocks.pairs.items():
        mine, theirs, errors = values[0].entries(old), values[1].entries(new), list(blocks.errors(old, new))
        alarm = _alarm(blocks.rounding, max(errors) if len(mine) == len(theirs) else math.inf)
        link = Link((old.name, new.name), *_AS_IT_IS, blocks.rounding, alarm, count=len(mine))
        if old in blocks.faults:
            link = replace(link, is_fault=True, alarm=min(errors[blocks.faults[old]], 1.0) / _HEALED)
        if old in judged:
            link = _of_reader(blocks, link, old, new, judged[old]) or _checked(blocks, link, old, new)
        orders = _orders((mine[0], theirs[0]))
        yield _Placed(orders, link, old.node not in values[0].side.shape_nodes and all(orders))


def _past_blocks(blocks: Blocks, step: Step, link: Link) -> Link:
    """The link of a faulty step. If a fault was seen within it, only the nodes after the last inner pair count."""
    inner = inner_values(step)
    if blocks.faults.keys().isdisjoint(inner) or step.at_end:
        return replace(link, inner=_keys(blocks, inner))
    return _checked(blocks, replace(link, is_fault=False, alarm=_alarm(link.rounding, step.error)), *step.pair.values)


def _checked(blocks: Blocks, link: Link, old: Value, new: Value) -> Link:
    if (check := blocks.check(old, new)) is None:
        return link
    made = [value for node in check.nodes(0) if node is not old.node for value in node.outputs]
    return replace(link, adds_error=check, inner=_keys(blocks, made))


def _keys(blocks: Blocks, olds: Sequence[Value]) -> frozenset[Keys]:
    return frozenset(keys_of("value", old.name, blocks.pairs[old].name) for old in olds if old in blocks.pairs)


def _of_write(blocks: Blocks, write: Write) -> _Placed | None:
    (old, new), (mine, theirs), values = write.arrays, write.nodes, blocks.inside.values
    if (check := blocks.check(mine, theirs, {old: new})) is None:
        return None
    count = max(len(values[0].entries(value)) for value in mine.inputs)
    link = Link((old.name, new.name), *_AS_IT_IS, blocks.rounding, _NEVER, count=count, adds_error=check)
    orders = values[0].order(mine), values[1].order(theirs)
    return _Placed(orders, replace(link, writers=(mine.name, theirs.name)), is_worth_a_stop=True)


def _write_keys(writes: Sequence[Write]) -> frozenset[Keys]:
    return frozenset(keys_of("write", *(node.name for node in write.nodes)) for write in writes)


def _of_reader(blocks: Blocks, link: Link, old: Value, new: Value, suspects: Suspects | None) -> Link | None:
    """A pair that reads an array whose writes have no pairs. It answers for them, so that array is not spliced."""
    if suspects is None or not suspects.unpaired or (check := blocks.check(old, new, suspects.unpaired)) is None:
        return None
    if suspects.unpaired.keys().isdisjoint(check.stand_ins):
        return None
    stand_ins = {value: partner for value, partner in check.stand_ins.items() if value not in suspects.unpaired}
    return replace(link, adds_error=replace(check, stand_ins=stand_ins), inner=_write_keys(suspects.writes))


def _past_writes(blocks: Blocks, step: Step, writes: Sequence[Write], link: Link) -> Link:
    """The link of a faulty step. Once a write to its operands has differed, only its own nodes count."""
    if not writes:
        return link
    keys, arrays = _write_keys(writes), dict(write.arrays for write in writes)
    check = None if step.at_end or step.pair.old.node is None else blocks.check(*step.pair.values, arrays)
    if check is None or not set(check.nodes(0)).isdisjoint(write.nodes[0] for write in writes):
        return replace(link, inner=link.inner | keys)
    return link if link.adds_error else replace(link, adds_error=check, fed_by=keys)


def _stops(placed: Sequence[_Placed]) -> set[Link]:
    """The faults, and as many other links as both runs make in the same order. So neither run has to go back."""
    faults = [each for each in placed if each.link.is_fault and not each.link.at_end]

    def passes_a_fault(each: _Placed) -> bool:
        """Whether a stop would take one run beyond a fault that the other has yet to reach."""
        return any((each.orders[0] <= x.orders[0]) != (each.orders[1] <= x.orders[1]) for x in faults)

    ends: list[float] = []  # for each length, the lowest order in the second run at which a sequence of it ends
    sequences: list[tuple[Any, ...]] = []  # those sequences, each as its last link and the sequence before that
    for each in placed:
        if each.is_worth_a_stop and not each.link.at_end and not passes_a_fault(each):
            length = bisect.bisect_left(ends, each.orders[1])
            ends[length : length + 1] = [each.orders[1]]
            sequences[length : length + 1] = [(each.link, sequences[length - 1] if length else ())]
    stops, sequence = {each.link for each in faults}, sequences[-1] if sequences else ()
    while sequence:
        link, sequence = sequence
        stops.add(link)
    return stops


def _in_form(form: Form, item: Any, replaced: Any) -> Any:
    """The first side's value in the form of the second's that it replaces: the reverse of `form.read`."""
    if form.quantization is not None:
        with np.errstate(all="ignore"):
            item = np.rint(item / form.quantization.scale) + form.quantization.zero_point
        if replaced.dtype.kind in "iu":
            item = np.clip(item, np.iinfo(replaced.dtype).min, np.iinfo(replaced.dtype).max)
    if form.layout is None:
        return item
    if form.layout.rest is not None:  # the second side has only a part of it
        return item[tuple(slice(*ends) for ends in form.layout.window)]
    made = np.array(replaced, item.dtype)
    made.flat[form.layout.apply(np.arange(made.size).reshape(made.shape))] = item
    return made
