"""Pairs the values inside the loops, branches and forks of two like graphs, which a comparison judges as a whole.

The diff says which values are partners, and they are partners in each turn. Whether an op adds an error is measured
while the runs are stepped, as a comparison measures it at the top level: by the first side's nodes on the second
side's operands.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitscope.checks.verdict import allowance
from jitscope.checks.verdict.allowance import Replayable
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import Piece, Replay, ReplayFailed, computing
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Node, Value, free_values
from jitscope.numerics.rounding import Format
from jitscope.ops.record import Effect, record
from jitscope.runtimes.simple import step_limit
from jitscope.stepping.strides import Operands

_Partner = tuple[Value, Callable[[Any], Any]]
"""A value of the second side, and what reads it in the form of the first's."""


@dataclass(frozen=True)
class LocalCheck:
    """Replays the nodes that lead to one pair. It holds no value of the comparison."""

    replays: tuple[Replay, Replay]
    pieces: tuple[Piece, Piece]
    stand_ins: Mapping[Value, _Partner]  # for the operands of the first piece
    format: Format

    def __call__(self, values: tuple[Any, Any], operands: Operands) -> bool | None:
        """Whether the second side adds more than rounding. None if a replay does not give what its run gave."""

        def own(side: int, value: Value) -> Any:
            return operands(side, value.name)

        def spliced(value: Value) -> Any:
            if value not in self.stand_ins:
                return own(0, value)
            partner, read = self.stand_ins[value]
            item, dtype = read(own(1, partner)), getattr(own(0, value), "dtype", None)
            return item.astype(dtype) if dtype is not None and isinstance(item, np.ndarray | np.generic) else item

        runs = [Replayable(self.replays[at], self.pieces[at], functools.partial(own, at)) for at in (0, 1)]
        first = runs[0]._replace(given=spliced)
        try:
            for (replay, piece, given, _), made in zip(runs, values, strict=True):
                if worst(deviations(replay.compute(piece, given), made)) > self.format.floors[0]:
                    return None
            expected = first.replay.compute(first.piece, spliced)
        except (ReplayFailed, ArgumentError):  # the second is for an operand that a run has not made
            return None
        found = deviations(expected, values[1])
        return not allowance.is_rounding(
            expected, values[1], found, self.format, (first, runs[1]), rounds_operands=False, each_element=False
        )


class Blocks:
    """The inner pairs of one comparison."""

    def __init__(self, inside: Inside) -> None:
        self.inside = inside
        diff = inside.sides.diff
        self._partners = {} if diff is None or inside.sides.ports.are_unlike else diff.values
        first, second = (Replay(each.side.on_simple, step_limit(each.run.steps)) for each in inside.values)
        self._replays = first, second

    def pairs(self, step: Step, guilty: Node | None) -> dict[Value, Value]:
        """Those within a step that has blocks. `guilty` is the node of the first side that the comparison blames."""
        tops = step.pieces[0].nodes
        if not any(node.blocks for node in tops):
            return {}
        made = (value for node in computing(x for top in tops for x in top.subtree()) for value in node.outputs)
        return {
            old: new
            for old in made
            if (new := self._partners.get(old)) is not None and self._turn_alike(old, new)
            if old is not step.pair.old and (step.stands_out or old.node not in tops)
            if self._is_borne_out(old, new, old.node is guilty, step.format)
        }

    def _is_borne_out(self, old: Value, new: Value, is_guilty: bool, format: Format) -> bool:
        """The diff may go by names alone. So one op must make both or read both, or their numbers must agree."""
        diff, values = self.inside.sides.diff, self.inside.values
        mine, theirs = values[0].entries(old), values[1].entries(new)
        assert diff is not None and old.node is not None and new.node is not None
        operands = [self._partners.get(x) for x in old.node.inputs]
        if (old.node.op, operands) == (new.node.op, list(new.node.inputs)) or (
            is_guilty and mine[0].shape == theirs[0].shape
        ):
            return True
        readers = {(diff.nodes.get(node), op) for node, op in _readers(old)}
        if not readers.isdisjoint(_readers(new)):
            return True
        return all(
            worst(deviations(x.load(), y.load())) <= format.floors[0] for x, y in zip(mine, theirs, strict=False)
        )

    def _turn_alike(self, old: Value, new: Value) -> bool:
        """Whether both were made, in loops of one length. One that was peeled or unrolled counts its turns anew."""
        lengths = []
        for values, value in zip(self.inside.values, (old, new), strict=True):
            if not values.entries(value):
                return False
            items = (entry.load() for loop in _loops(value.node) for entry in values.entries(loop.inputs[0])[:1])
            lengths.append([len(each) if isinstance(each, Sized) else None for each in items])
        return lengths[0] == lengths[1]

    def check(self, old: Value, pairs: Mapping[Value, Value], format: Format) -> LocalCheck | None:
        """For one of a step's `pairs`. None if its nodes act on the world, or have pairs in blocks of their own."""
        entries, new = self.inside.values[1].entries, pairs[old]

        def partner(value: Value) -> _Partner | None:
            if (step := self.inside.splice.stand_ins.get(value)) is not None:
                found = step.pair.new, step.pair.form.read
            elif value in pairs or (value in self._partners and (value.node is None or value.node.op == "capture")):
                found = self._partners[value], lambda item: item
            else:
                return None
            return found if any(x.order < entries(new)[0].order for x in entries(found[0])[:1]) else None

        matched = {*pairs.values(), *self.inside.splice.by_new}
        pieces = _cut(old, lambda value: partner(value) is not None), _cut(new, matched.__contains__)
        stand_ins = {value: found for value in pieces[0].operands if (found := partner(value)) is not None}
        if any(x not in stand_ins and x not in self.inside.sides.a.graph.inputs for x in pieces[0].operands):
            return None
        if any(x in pairs for node in pieces[0].nodes for inner in node.subtree()[1:] for x in inner.outputs):
            return None
        if any(record(x).effect is Effect.VISIBLE for each in pieces for node in each.nodes for x in node.subtree()):
            return None
        return LocalCheck(self._replays, pieces, stand_ins, format)


def _readers(value: Value) -> list[tuple[Node, str]]:
    """Each with its op. The end of a block counts as the node that has the block."""
    return [(x.parent if x.op == "return" and x.parent else x, x.op) for x in value.users()]


def _loops(node: Node | None) -> Iterable[Node]:
    while node is not None and (node := node.parent) is not None:
        if node.op == "loop":
            yield node


def _cut(end: Value, is_operand: Callable[[Value], bool]) -> Piece:
    """Unlike at the top level, it leaves out writes, since its operands are read as the last node finds them."""
    nodes: dict[Node, None] = {}
    operands: dict[Value, None] = {}
    pending = [end.node] if end.node else []
    while pending:
        reads = free_values(pending[-1])
        operands.update((value, None) for value in reads if value.node is None or is_operand(value))
        if missing := [x.node for x in reads if x not in operands and x.node is not None and x.node not in nodes]:
            pending += missing
        else:
            nodes[pending.pop()] = None
    return Piece(end, list(nodes), list(operands))
