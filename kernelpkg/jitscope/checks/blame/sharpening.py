"""Narrows a step down where a fault has left the values inside it with no likeness to each other.

Two such values are partners if putting the second side's in place of the first's makes what follows fit again.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jitscope.checks.blame.explanations import explain
from jitscope.checks.blame.gradients import in_backward
from jitscope.checks.blame.suspects import is_data
from jitscope.checks.matching.forms import Form, quantization_of
from jitscope.checks.matching.pairs import Basis, Pair
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import ReplayFailed, computing, cut
from jitscope.checks.verdict.splice import replacement
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.checks.verdict.wrong_pairs import drop_circular
from jitscope.diffing.modules import module_name
from jitscope.ir.graph import Node, Value, free_values
from jitscope.numerics.rounding import deviation, format_of
from jitscope.numerics.sketches import Layout, distances, layouts, sketch

_FIRST = 20  # values of each side's piece that are tried
_UNLIKELY = 8  # and then so many of its operands, and of the values that a step which fits is computed from
_TRIES = 48
_EXPLAINED = 3  # pairs on which explanations are tried
_FAULTS = 6
_AHEAD = 24  # nodes that are computed from a pair that is tried
_CLOSE = 0.1  # the distance of two sketches up to which the arrays are compared


def sharpen(inside: Inside) -> None:
    """Add to the first few faults the earliest step inside each that holds all of it, or one fault of several."""
    _add_steps(inside)
    if drop_circular(inside):  # a step that was added can show an earlier pair to be wrong
        inside.find_faults()
        _add_steps(inside)


def _add_steps(inside: Inside) -> None:
    tried: set[Step] = set()
    while len(tried) < _FAULTS and (step := next((x for x in inside.faults if x not in tried), None)):
        tried.add(step)
        if step.local is not None and step.source is None and not inside.values[1].side.session.names_outputs:
            any(map(inside.insert, _inner_faults(inside, step)))


def _inner_faults(inside: Inside, step: Step) -> Iterator[Step]:
    if in_backward(inside, step):  # all gradients that have a partner are paired
        return
    values, local = [_values(inside, step, side) for side in (0, 1)], step.local or 0
    roots, alike = inside.matching.roots[1], []
    modules = set(filter(None, map(module_name, computing(step.pieces[0].nodes))))
    is_compiled = any(each.side.session.is_compiled for each in inside.values)
    ops = {node.op for node in step.pieces[0].nodes} if is_compiled else set()
    # A pair can fit by chance, so it must not cost the first fault its cause.
    is_short_first = step is inside.faults[0] and len(computing(step.pieces[0].nodes)) <= _AHEAD
    is_explained = functools.cache(lambda: _has_cause(inside, step))
    for pair in itertools.islice(_pairs(inside, step, values), _TRIES):
        inner = Step(pair, source=inside.splice.stand_ins.get(pair.old))
        is_last = inner.source is not None and roots[pair.new] is roots[step.pair.new]
        if is_last and (inside.computes(step) or pair.entries[0].shape != pair.entries[1].shape):
            continue  # the second side does no more after it, so it stands for the first side's op
        # Where both sides work in its module or have its op, it may be half of an op that a norm would not notice.
        node = pair.new.node if inner.source is not None else None
        needs_cause = node is not None and inside.computes(step) and (module_name(node) in modules or node.op in ops)
        inner.compare()
        with contextlib.suppress(ReplayFailed):
            if np.isfinite(inner.error) and _mends(inside, step, inner, values[1]):
                inner = _with_bias(inside, step, inner, values)
                inside.splice.measure(inner)
                is_off = inner.stands_out or (inner.is_quantized and (inner.local or 0) > local / 2)
                if is_off and (not (needs_cause or (is_short_first and is_explained())) or _has_cause(inside, inner)):
                    yield inner
            elif inner.source is None and _are_one_op(pair):
                alike.append(inner)
    # Between two faults in a row, no pair makes what follows fit. A cause that is confirmed bears it out instead.
    for inner in alike[:_EXPLAINED]:
        inside.splice.measure(inner)
        if inner.stands_out and not inner.is_quantized and _has_cause(inside, inner) and not is_explained():
            yield inner


def _has_cause(inside: Inside, step: Step) -> bool:
    return explain(inside, step)[0].is_confirmed


def _are_one_op(pair: Pair) -> bool:
    """Whether both values are made by the same op in the same module."""
    old, new = pair.old.node, pair.new.node
    return old is not None and new is not None and old.op == new.op and module_name(old) == module_name(new)


def _with_bias(inside: Inside, step: Step, inner: Step, values: list[list[Value]]) -> Step:
    """A softmax does not see the bias of the keys, so their bare product mends it too. The sum is the partner then."""
    for side in (0, 1):
        ends, entries = list(inner.pair.values), list(inner.pair.entries)
        user, *others = ends[side].users() or [inside.values[side].side.graph.body.end]
        if others or len(user.outputs) != 1 or user.output not in values[side] or user.output is step.pair.values[side]:
            continue
        if not any(each.is_constant for each in user.inputs):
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
    piece, values, roots = step.pieces[side], inside.values[side], inside.matching.roots[side]
    nodes = inside.leading_to(step) if side else computing(piece.nodes)
    found = [value for node in nodes for value in node.outputs] + ([] if side else piece.operands)
    is_static = piece.end.node in values.side.shape_nodes
    return [
        value
        for value in found
        if (entry := values.entry(value)) is not None and entry.size > 1
        if value in piece.operands
        or not values.side.writers(value)
        or not (value.node and roots.moves_only(value.node))
        if format_of(entry.dtype) or (side and quantization_of(value, values))
        if is_static or value.node not in values.side.shape_nodes
    ]


class _Option(NamedTuple):
    """A value that may get a partner. `origins` are the first side's matched arrays that it is computed from."""

    value: Value
    origins: frozenset[Value]
    only_moves: bool  # it holds the numbers of an operand
    place: int  # among all options
    turn: int  # among those with the same origins


def _options(inside: Inside, step: Step, side: int, values: list[Value], sizes: set[int]) -> list[_Option]:
    """The first few values that have one of some sizes. Of those that only differ in shape, one is enough."""
    piece, roots, run = step.pieces[side], inside.matching.roots[side], inside.values[side]
    matched = inside.splice.by_new if side else inside.splice.stand_ins
    origins = {
        value: frozenset([inside.matching.roots[0][matched[value].pair.old]])
        for value in piece.operands
        if value in matched and is_data(inside, matched[value].pair.old, 0)
    }
    for node in piece.nodes:
        read = frozenset().union(*(origins.get(value, ()) for value in free_values(node)))
        origins.update((value, read) for value in node.outputs if value not in piece.operands)
    found: dict[tuple[Value, bytes], _Option] = {}
    values = [value for value in values if value is not piece.end and run.entries(value)[0].size in sizes]
    sound = inside.sound_nodes if run.side.has_graph else set()
    unlikely = [value for value in values if value in piece.operands or value.node in sound]
    turns, given = collections.Counter[frozenset[Value]](), {roots[value] for value in piece.operands}
    for group, most in (([x for x in values if x not in unlikely], _FIRST), (unlikely, _FIRST + _UNLIKELY)):
        for value in itertools.takewhile(lambda _, most=most: len(found) < most, group):  # type: ignore[misc]
            own, key = origins.get(value, frozenset()), (roots[value], run.entries(value)[0].sketch.tobytes())
            if key not in found or value in piece.operands:
                found[key] = _Option(value, own, roots[value] in given, len(found), turns[own])
                turns[own] += 1
    return list(found.values())


def _pairs(inside: Inside, step: Step, values: list[list[Value]]) -> Iterator[Pair]:
    """The likeliest first: those that come early, or early among the values that are computed from the same."""
    sizes = [{inside.values[side].entries(x)[0].size for x in values[side]} for side in (0, 1)]
    known = [each.pair.form.layout for each in (step, *step.operands) if each.pair.form.layout]
    shared = sizes[0] | sizes[1] if any(each.block for each in known) else sizes[0] & sizes[1]
    olds, news = (_options(inside, step, side, values[side], shared) for side in (0, 1))

    def rank(options: tuple[_Option, _Option]) -> tuple[int, int]:
        old, new = options
        is_akin = old.origins == new.origins
        return max(old.turn, new.turn) if is_akin else max(old.place, new.place) + 1, old.place + new.place

    for old, new in sorted(itertools.product(olds, news), key=rank):
        if inside.values[1].side.has_graph and not _may_pair(old, new):
            continue
        mine, theirs = inside.values[0].entries(old.value)[0], inside.values[1].entries(new.value)[0]
        assert mine.shape is not None and theirs.shape is not None
        options: list[Layout | None] = [
            x for x in layouts(mine.shape, theirs.shape) if any(x[1:] == y[1:] for y in known)
        ]
        if mine.size == theirs.size:
            options.append(None if mine.shape == theirs.shape else Layout(mine.shape))
        for layout in options:
            form = Form(layout, quantization_of(new.value, inside.values[1]))
            yield Pair(old.value, new.value, (mine, theirs), Basis.NUMBERS, form)


def _may_pair(old: _Option, new: _Option) -> bool:
    """A matched array gets another partner only if that is made from its own. Else the fault is in what reads it."""
    return all(not one.only_moves or bool(one.origins & other.origins) for one, other in ((old, new), (new, old)))


def _mends(inside: Inside, step: Step, inner: Step, theirs: list[Value]) -> bool:
    """Whether the step's result fits with the inner pair in place. In a long step, whether a value on the way does."""
    splice, old = inside.splice, inner.pair.old
    reached, ahead = {old}, list[Node]()
    for node in step.pieces[0].nodes:
        if node.outputs and not reached.isdisjoint(free_values(node)) and len(ahead) < _AHEAD:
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
            if entries and own is not None and own.size == item.size:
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
