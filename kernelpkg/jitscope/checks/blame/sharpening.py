"""Narrows a step down where a fault has left the values inside it with no likeness to each other.

Two such values are partners if putting the second side's in place of the first's makes what follows fit again.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitscope.checks.matching.forms import Form, quantization_of
from jitscope.checks.matching.pairs import Basis, Pair
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import ReplayFailed, computing, cut
from jitscope.checks.verdict.splice import replacement
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.diffing.modules import module_name
from jitscope.ir.graph import SOURCE_OPS, Node, Value, free_values
from jitscope.numerics.rounding import deviation, format_of
from jitscope.numerics.sketches import Layout, distances, layouts, sketch

_FIRST = 16  # values of each side's piece that are tried
_TRIES = 48
_FAULTS = 4
_AHEAD = 24  # nodes that are computed from a pair that is tried
_CLOSE = 0.1  # the distance of two sketches up to which the arrays are compared


def sharpen(inside: Inside) -> None:
    """Add to the first few faults the earliest step inside each that holds all of it."""
    tried: set[Step] = set()
    while len(tried) < _FAULTS and (step := next((x for x in inside.faults if x not in tried), None)):
        tried.add(step)
        if (inner := _inner_fault(inside, step)) is not None:
            inside.insert(inner)


def _inner_fault(inside: Inside, step: Step) -> Step | None:
    if step.local is None or step.source is not None or inside.values[1].side.session.names_outputs:
        return None
    values = [_values(inside, step, side) for side in (0, 1)]
    modules = set(filter(None, map(module_name, computing(step.pieces[0].nodes))))
    for pair in itertools.islice(_pairs(inside, step, values), _TRIES):
        inner = Step(pair, source=inside.splice.stand_ins.get(pair.old))
        if inner.source is not None and pair.new.node is not None and module_name(pair.new.node) in modules:
            continue  # both sides work in that module, so this is no op that only the second has
        inner.compare()
        with contextlib.suppress(ReplayFailed):
            if np.isfinite(inner.error) and _mends(inside, step, inner, values[1]):
                inner = _with_bias(inside, step, inner, values)
                inside.splice.measure(inner)
                if inner.stands_out or (inner.is_quantized and (inner.local or 0) > step.local / 2):
                    return inner
    return None


def _with_bias(inside: Inside, step: Step, inner: Step, values: list[list[Value]]) -> Step:
    """A softmax does not see the bias of the keys, so their bare product mends it too. The sum is the partner then."""
    for side in (0, 1):
        ends, entries = list(inner.pair.values), list(inner.pair.entries)
        user, *others = ends[side].users() or [inside.values[side].side.graph.body.end]
        if others or len(user.outputs) != 1 or user.output not in values[side] or user.output is step.pair.values[side]:
            continue
        ends[side], entry = user.output, inside.values[side].entries(user.output)[0]
        if entry.shape == entries[side].shape and not inside.matching.roots[side].moves_only(user):
            entries[side] = entry
            later = Step(inner.pair._replace(old=ends[0], new=ends[1], entries=(entries[0], entries[1])))
            later.compare()
            if _mends(inside, step, later, values[1]):
                return later
    return inner


def _values(inside: Inside, step: Step, side: int) -> list[Value]:
    """The real arrays that a piece computes from data, in order. The first side's may also be its operands."""
    piece, values = step.pieces[side], inside.values[side]
    made = [value for node in piece.nodes if node.op not in SOURCE_OPS for value in node.outputs]
    found = [*made[: _FIRST - 4], *([] if side else piece.operands), *made[_FIRST - 4 :]] if not side else made
    is_static = piece.end.node in values.side.shape_nodes
    return [
        value
        for value in found
        if (entry := values.entry(value)) is not None and entry.size > 1 and not values.side.is_written(value)
        if format_of(entry.dtype) or (side and quantization_of(value, values))
        if is_static or value.node not in values.side.shape_nodes
    ]


def _pairs(inside: Inside, step: Step, values: list[list[Value]]) -> Iterator[Pair]:
    olds, news = (
        [x for x in each if x is not end][:_FIRST] for each, end in zip(values, step.pair.values, strict=True)
    )
    known = [each.pair.form.layout for each in (step, *step.operands) if each.pair.form.layout]
    for i, j in sorted(itertools.product(range(len(olds)), range(len(news))), key=lambda at: (max(at), sum(at))):
        mine, theirs = inside.values[0].entries(olds[i])[0], inside.values[1].entries(news[j])[0]
        assert mine.shape is not None and theirs.shape is not None
        options: list[Layout | None] = [
            x for x in layouts(mine.shape, theirs.shape) if any(x[1:] == y[1:] for y in known)
        ]
        if mine.size == theirs.size:
            options.append(None if mine.shape == theirs.shape else Layout(mine.shape))
        for layout in options:
            form = Form(layout, quantization_of(news[j], inside.values[1]))
            yield Pair(olds[i], news[j], (mine, theirs), Basis.NUMBERS, form)


def _mends(inside: Inside, step: Step, inner: Step, theirs: list[Value]) -> bool:
    """Whether the step's result fits with the inner pair in place. In a long step, whether a value on the way does."""
    splice, old = inside.splice, inner.pair.old
    reached, ahead = {old}, list[Node]()
    for node in step.pieces[0].nodes:
        if not reached.isdisjoint(free_values(node)) and len(ahead) < _AHEAD:
            reached.update(node.outputs)
            ahead.append(node)
    if not ahead:
        return False
    end = step.pair.old if step.pair.old in reached else ahead[-1].outputs[0]
    starts, operands = {*step.pieces[0].operands, old}, splice.given_for(step)
    later = [value for value in theirs[theirs.index(inner.pair.new) + 1 :] if value is not step.pair.new][: 4 * _AHEAD]
    most, fits = 3 * step.format.floors[0], []

    def check(value: Value, item: Any) -> Any:
        is_computed = value.node is not None and not inside.matching.roots[0].moves_only(value.node)
        if value in reached and is_computed and isinstance(item, np.ndarray) and format_of(item.dtype):
            entries = [x for each in later if (x := inside.values[1].entries(each)[0]).size == item.size > 1]
            own = inside.values[0].entry(value)
            if entries and own is not None:
                apart = distances([sketch(item), own.sketch], [each.sketch for each in entries])
                for at in np.flatnonzero((apart[0] < _CLOSE) & (3 * apart[0] < apart[1])):
                    fits.append(deviation(item, entries[at].load().reshape(item.shape)).error <= most)
        return item

    piece = cut(splice.sides[0], end, starts.__contains__)
    result = splice.replays[0].compute(piece, lambda x: replacement(inner) if x is old else operands(x), after=check)
    if any(fits) or end is not step.pair.old:
        return any(fits)
    error = worst(deviations(result, step.pair.read()))
    return error < (step.local or 0) / 3 and (error <= most or step.is_quantized)
