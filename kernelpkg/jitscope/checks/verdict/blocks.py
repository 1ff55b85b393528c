"""Looks into the steps that have loops, branches or forks, which the verdict takes as wholes.

The diff of two like graphs suggests partners, which are partners in each turn. It goes by names too, so the numbers
decide, as in wrong_pairs.py: a pair that adds an error stays only if what follows bears that out.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from jitscope.checks.matching.values import is_source
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.local_check import LocalCheck, Partner, cut_in_block
from jitscope.checks.verdict.replay import Replay, ReplayFailed, computing
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.devices.copies import snapshot
from jitscope.ir.graph import Block, Node, Value
from jitscope.numerics.rounding import FLOAT64, coarsest
from jitscope.numerics.tolerance import Tolerance
from jitscope.runtimes.simple import step_limit

_JUMP = 10  # by this factor an error must pass that of the step's operands, to count with no replay
_LATER = 12  # so many pairs are asked whether they undo an earlier one


class Blocks:
    """The pairs within some steps. `judge` fills `pairs` and `faults`, in the order of the first graph."""

    def __init__(self, inside: Inside, steps: Sequence[Step]) -> None:
        self.inside = inside
        self.pairs: dict[Value, Value] = {}
        self.faults: dict[Value, int] = {}  # how often each had been made before it was seen to add an error
        self._matched: set[Value] = set(inside.splice.by_new)
        self._candidates: dict[Value, Value] = {}
        self._partners: dict[Value, Value] = {}
        diff, steps = inside.sides.diff, [step for step in steps if inner_values(step) or step.pieces[0].writes]
        if diff is None or inside.sides.ports.are_unlike or not steps:
            return
        self._diff, self._partners = diff, dict(diff.values)
        self._format = coarsest(step.format for step in steps) or FLOAT64
        self.rounding = Tolerance(epsilon=self._format.eps).relative(np.dtype(float))
        first, second = (Replay(each.side.on_simple, step_limit(each.run.steps)) for each in inside.values)
        self._replays = first, second
        wanted = {value for step in steps for value in inner_values(step)}.difference(inside.splice.stand_ins)
        self._candidates = self._likeliest([x for x in _in_order(inside.sides.a.graph.body) if x in wanted])

    def judge(self, faulty: Sequence[Step], *, only_first: bool = False) -> None:
        """Only a `faulty` step can have faults. With `only_first`, values that are made after one are left out."""
        steps = {value: step for step in faulty for value in inner_values(step)}
        entries, latest = self.inside.values[0].entries, math.inf
        for old, new in list(self._candidates.items()):
            if only_first and entries(old)[0].order > latest:
                continue
            step = steps.get(old)
            if (turn := self._first_fault(old, step)) is not None:
                if step is None or not self._is_fault(old, turn):
                    del self._candidates[old]
                    continue
                self.faults[old], latest = turn, min(latest, entries(old)[turn].order)
            self.pairs[old] = new
            self._matched.add(new)

    # Candidates

    def suggested(self, old: Value) -> Value | None:
        """The likely partner of any value, which no numbers have borne out."""
        return self._partners.get(old)

    def _likeliest(self, olds: Sequence[Value]) -> dict[Value, Value]:
        """The closest of the diff's partner, those that stand in a value's place at its readers, and its namesake."""
        found: dict[Value, Value] = {}
        named = {value.name: value for value in self.inside.sides.b.graph.values()}
        for old in reversed(olds):
            options = filter(
                None, dict.fromkeys([self._partners.get(old), *self._in_place_of(old), named.get(old.name)])
            )
            if fitting := [new for new in options if not is_source(new) and self._are_made_alike(old, new)]:
                best = min(fitting, key=lambda new: sum(self.errors(old, new))) if fitting[1:] else fitting[0]
                found[old] = self._partners[old] = best
            elif self.inside.values[0].entries(old):  # a future has none
                self._partners.pop(old, None)
        return dict(reversed(found.items()))

    def _in_place_of(self, old: Value) -> Iterator[Value]:
        for user, slot in old.uses:
            other = self._twin(user)
            if other is not None and (other.op, len(other.inputs)) == (user.op, len(user.inputs)):
                yield other.inputs[slot]

    def _twin(self, node: Node) -> Node | None:
        """The second side's node for one of the first."""
        if node.op == "return" and node.parent is not None and node.block is not None:
            owner = self._twin(node.parent)
            is_alike = owner is not None and len(owner.blocks) == len(node.parent.blocks)
            return owner.blocks[node.parent.blocks.index(node.block)].end if owner and is_alike else None
        partner = self._partners.get(node.outputs[0]) if node.outputs else None
        return self._diff.nodes.get(node) if partner is None else partner.node

    def _are_made_alike(self, old: Value, new: Value) -> bool:
        are_made = self.inside.values[0].entries(old) and self.inside.values[1].entries(new)
        return bool(are_made and old.node and new.node and self.loops_are_alike(old.node, new.node))

    def loops_are_alike(self, old: Node, new: Node) -> bool:
        """Whether those around two nodes have one length. One that was peeled or unrolled counts its turns anew."""
        lengths = []
        for values, node in zip(self.inside.values, (old, new), strict=True):
            items = (entry.load() for loop in node.loops for entry in values.entries(loop.inputs[0])[:1])
            lengths.append([len(each) if isinstance(each, Sized) else None for each in items])
        return lengths[0] == lengths[1]

    def errors(self, old: Value, new: Value) -> Iterator[float]:
        """The accumulated ones, each time that both were made."""
        entries = zip(self.inside.values[0].entries(old), self.inside.values[1].entries(new), strict=False)
        return (worst(deviations(mine.load(), theirs.load())) for mine, theirs in entries)

    # Judging them

    def check(
        self, old: Value | Node, new: Value | Node, also: Mapping[Value, Value] | None = None
    ) -> LocalCheck | None:
        """From the pairs so far, and `also` from some others. None if an operand of the first side has no partner."""
        entries, stand_ins = self.inside.values[1].entries, self.inside.splice.stand_ins
        also = also or {}
        taken, order = set(also.values()), self.inside.values[1].order(new)

        def partner(value: Value) -> Partner | None:
            is_given = value.node is None or value.node.op == "capture"
            if value in stand_ins and value not in also:
                found: Partner = stand_ins[value].pair.new, stand_ins[value].pair.form.read
            elif (other := also.get(value) or (self._partners if is_given else self.pairs).get(value)) is not None:
                found = other, lambda item: item
            else:
                return None
            return found if any(x.order < order for x in entries(found[0])[:1]) else None

        first = cut_in_block(old, lambda value: partner(value) is not None)
        pieces = first, cut_in_block(new, lambda value: value in self._matched or value in taken)
        given = {value: found for value in pieces[0].operands if (found := partner(value)) is not None}
        if any(value not in given and value not in self.inside.sides.a.graph.inputs for value in pieces[0].operands):
            return None
        return LocalCheck(self._replays, pieces, given, self._format)

    def _adds_error(self, old: Value, turn: int, also: Mapping[Value, Value] | None = None) -> bool | None:
        values = self.inside.values
        new = self._candidates[old] if old in self._candidates else self.inside.splice.stand_ins[old].pair.new
        made = [entry for at, x in enumerate((old, new)) for entry in values[at].entries(x)[turn : turn + 1]]
        if len(made) < 2 or (check := self.check(old, new, also)) is None:
            return None

        def operands(side: int, value: Value) -> Any:
            entries = values[side].entries(value)
            if not (count := bisect.bisect_left(entries, made[side].order, key=lambda entry: entry.order)):
                raise ReplayFailed(f"The value {value.name!r} was not kept.")
            item = entries[count - 1].load()
            return snapshot(item) if values[side].side.is_written(value) else item

        return check((made[0].load(), made[1].load()), operands)

    def _first_fault(self, old: Value, faulty: Step | None) -> int | None:
        """It is sought where the error first passes each level. Beyond the last, a changed node needs no replay."""
        levels = [self._format.floors[0]]
        if faulty is not None:
            levels.append(max(_JUMP * self.inside.prior(faulty), self.rounding))
        errors, passed = enumerate(self.errors(old, self._candidates[old])), -math.inf
        for level in levels:
            if passed > level or (found := next(((at, x) for at, x in errors if x > level), None)) is None:
                continue
            turn, passed = found
            adds_error = self._adds_error(old, turn)
            if adds_error or (adds_error is None and passed > levels[-1] and not self._is_unchanged(old.node)):
                return turn
        return None

    def _is_wired_alike(self, node: Node | None) -> bool:
        twin = node and self._twin(node)
        if node is None or twin is None or len(node.inputs) != len(twin.inputs):
            return False
        operands = zip(node.inputs, twin.inputs, strict=True)
        return all(self._partners.get(x) is y or (is_source(x) and is_source(y)) for x, y in operands)

    def _is_unchanged(self, node: Node | None) -> bool:
        makers = [node, *(x.node for x in node.inputs if is_source(x))] if node else []
        return self._is_wired_alike(node) and not any(map(self._diff.change_of, filter(None, makers)))

    def _followers(self, start: Value) -> list[Value | None]:
        """The nearest pairs that are computed from a value. None stands for a write, a next turn or a result."""
        found: dict[Value | None, None] = {}
        pending = [start]
        for value in pending:
            for user in value.users():
                owner = user.parent if user.op == "return" else user
                if owner is None or not owner.outputs or (owner is not user and owner.op == "loop"):
                    found[None] = None
                    continue
                for each in owner.outputs:
                    if each in self._candidates or each in self.inside.splice.stand_ins:
                        found[each] = None
                    elif each not in pending:
                        pending.append(each)
        return list(found)

    def _turn_after(self, old: Value, turn: int, follower: Value) -> int:
        entries = self.inside.values[0].entries
        return bisect.bisect(entries(follower), entries(old)[turn].order, key=lambda entry: entry.order)

    def _later_fits(self, old: Value, turn: int, also: Mapping[Value, Value]) -> Iterator[bool]:
        """For each way on from a pair, whether it leads to one that fits. Those between do not stand in."""
        pending = self._followers(old)
        for at, each in enumerate(pending):
            if each is None or at >= _LATER:
                yield False
            elif self._adds_error(each, self._turn_after(old, turn, each), also) is False:
                yield True
            elif each in self.inside.splice.stand_ins:
                yield False
            else:
                pending += [x for x in self._followers(each) if x not in pending]

    def _is_fault(self, old: Value, first: int) -> bool:
        """Not if all that follows fits without the pair, as when a sign has moved. Nor if nothing fits with it.

        One turn may mask a fault, as a state of zeros does, so a middle one and the last are asked too.
        """
        new = self._candidates[old]
        turns = [at for at, error in enumerate(self.errors(old, new)) if at >= first and error > self._format.floors[0]]
        asked = dict.fromkeys((first, turns[len(turns) // 2], turns[-1]))
        turn = next((each for each in asked if not all(self._later_fits(old, each, {}))), None)
        if turn is None:
            return False
        is_read_alike = None in self._followers(old) or any(map(self._is_wired_alike, old.users()))
        return is_read_alike or any(self._later_fits(old, turn, {old: new}))


def inner_values(step: Step) -> list[Value]:
    """Those that the first side computes on the way to a step, if that has any block."""
    tops = step.pieces[0].nodes
    nodes = (inner for top in tops for inner in top.subtree()) if any(top.blocks for top in tops) else ()
    return [value for node in computing(nodes) for value in node.outputs]


def _in_order(block: Block) -> Iterator[Value]:
    """The results of a node come after the values in its blocks."""
    for node in block:
        for inner in node.blocks:
            yield from _in_order(inner)
        yield from node.outputs
