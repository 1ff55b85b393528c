"""Compares the values inside two graphs, and follows a differing result back to the change at which it began.

The two runs go in step, and a value is held only until its partner has been computed.
"""

from __future__ import annotations

import collections
import concurrent.futures
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitscope.checks.comparison import Comparison, GraphPair
from jitscope.checks.running import Execution, Runner
from jitscope.checks.tolerance import Difference, difference
from jitscope.devices.copies import size_of, snapshot
from jitscope.diffing.changes import Change
from jitscope.ir.graph import SOURCE_OPS, Node, Value

_JUMP = 10  # an operand with this many times less error than a result did not cause that error


@dataclass(eq=False)
class ValuePair:
    """Two values that should be equal. `difference` is of the first time they are not, or else of the worst time."""

    values: tuple[Value, Value]
    difference: Difference | None = None
    moment: int = 0  # when that was, counted in comparisons
    positions: tuple[int, int] = (0, 0)  # and in the ops of each run
    waiting: tuple[collections.deque[Any], ...] = field(
        default_factory=lambda: (collections.deque(), collections.deque())
    )

    @property
    def error(self) -> float:
        return self.difference.error if self.difference else 0.0

    @property
    def has_parted(self) -> bool:
        return self.difference is not None and self.difference.count > 0


@dataclass
class Cause:
    """`trail` runs from the values that first part to those of the result."""

    change: Change | None
    trail: list[ValuePair]


class Alignment:
    """The matched values of two graphs, compared on the inputs of one comparison."""

    def __init__(self, pair: GraphPair, comparison: Comparison) -> None:
        self.pair, self.comparison, self.diff = pair, comparison, pair.diff
        self.sides = pair.a, pair.b
        self.matches = [ValuePair(pair) for pair in dict.fromkeys(self._pairs())]
        self._of: dict[tuple[int, Value], list[ValuePair]] = {}
        for match in self.matches:
            for side, value in enumerate(match.values):
                self._of.setdefault((side, value), []).append(match)
        self._tolerance = pair.tolerance(comparison.trial)
        self._moment, self._held = 0, [0, 0]
        self._compare_all()

    def _pairs(self) -> Iterator[tuple[Value, Value]]:
        diff, ports = self.diff, self.pair.ports
        a, b = diff.before, diff.after
        yield from ((a.inputs[i], b.inputs[j]) for i, j in ports.inputs.items())
        inputs = {*a.inputs, *b.inputs}
        for old, new in diff.values.items():
            if old not in inputs and new not in inputs and not self._is_inner(old) and not self._is_inner(new):
                yield old, new
        for mine, theirs in diff.nodes.items():
            if diff.change_of(mine) is None:
                for left, right in (
                    (mine, theirs),
                    *((x.end, y.end) for x, y in zip(mine.blocks, theirs.blocks, strict=False)),
                ):
                    if left.keywords == right.keywords:
                        yield from zip(left.inputs, right.inputs, strict=False)
        yield from ((a.outputs[i], b.outputs[j]) for i, j in ports.outputs.items())

    def _is_inner(self, value: Value) -> bool:
        """Whether a value never leaves its change, so that its partner need not mean the same."""
        change = value.node and self.diff.change_of(value.node)
        return change is not None and all(self.diff.change_of(user) is change for user in value.users())

    # Comparing

    def _compare_all(self) -> None:
        for match in self.matches:
            old, new = match.values
            if _is_source(old) and _is_source(new) and any(self.diff.change_of(x.node) for x in (old, new) if x.node):
                self._compare(match, (0, old.constant), (0, new.constant))
        values = self.comparison.trial.values
        inputs = values, self.pair.ports.second_inputs(values)
        self._executions = [
            Execution(runner, inputs[side], watch=functools.partial(self._hear, side))
            for side, runner in enumerate(self.sides)
        ]
        left = [self.comparison.before.steps + 1, self.comparison.after.steps + 1]
        while any(left):
            side = int(not left[0] or (left[1] > 0 and self._held[1] < self._held[0]))
            left[side] = left[side] - 1 if self._executions[side].step() else 0
        del self._executions
        for match in self.matches:
            match.waiting = ()

    def _hear(self, side: int, node: Node | None, values: Sequence[Value], items: Sequence[Any]) -> None:
        position = self._executions[side].run.position
        for value, item in zip(values, items, strict=True):
            for match in () if isinstance(item, concurrent.futures.Future) else self._of.get((side, value), ()):
                partner, waiting = match.values[1 - side], match.waiting[1 - side]
                if _is_source(partner):
                    other = 0, partner.constant
                elif waiting:
                    other = waiting.popleft()
                    self._held[1 - side] -= size_of(other[1])
                else:
                    kept = snapshot(item) if self.sides[side].aliases.is_written(value) else item
                    match.waiting[side].append((position, kept))
                    self._held[side] += size_of(kept)
                    continue
                self._compare(match, *((other, (position, item)) if side else ((position, item), other)))

    def _compare(self, match: ValuePair, old: tuple[int, Any], new: tuple[int, Any]) -> None:
        if not match.has_parted:
            self._moment += 1
            found = difference(match.values[0].name, old[1], new[1], self._tolerance)
            if match.difference is None or found.count or found.error > match.error:
                match.difference, match.moment, match.positions = found, self._moment, (old[0], new[0])

    @property
    def counts(self) -> tuple[int, int]:
        """How many of the second graph's computed values were compared, and how many it has."""
        computed = {value for node in self.diff.after.nodes() if node.op not in SOURCE_OPS for value in node.outputs}
        return len(computed.intersection(match.values[1] for match in self.matches if match.difference)), len(computed)

    def errors(self) -> dict[Node, float]:
        """For each node of either graph whose results were compared, the largest relative error in them."""
        found: dict[Node, float] = {}
        for match in self.matches:
            for side, value in enumerate(match.values):
                if value.node is not None and match.difference is not None and not self._is_stand_in(match, side):
                    found[value.node] = max(found.get(value.node, 0.0), match.error)
        return found

    def _is_stand_in(self, match: ValuePair, side: int) -> bool:
        """Whether a value has a partner of its own, and is in this match only because a node came or went."""
        others = (other for other in self._of[side, match.values[side]] if other is not match)
        return any(self.diff.values.get(other.values[0]) is other.values[1] for other in others)

    # Following a difference back

    def blame(self) -> Cause:
        comparison = self.comparison
        ends: list[list[Value]] = [[], []]
        failing = [outcome.error.node if outcome.error else None for outcome in (comparison.before, comparison.after)]
        if comparison.result is not None:
            ends = [[value] if value else [] for value in (comparison.result.old, comparison.result.new)]
        if not any(ends):
            for side, runner in enumerate(self.sides):
                culprits = [node for node in runner.graph.nodes() if node is failing[side] or self._may_tell(node)]
                ends[side] = [value for node in culprits for value in _read_by(node)]
        nodes, matches = self._behind(ends, None)
        nodes[:0] = filter(None, failing)
        trail = self._trail(matches)
        if trail:
            nodes = self._behind([[value] for value in trail[0].values], trail[0])[0]
        change = self._first_change(nodes)
        if change is None:  # the difference was there before, too small to notice
            change, earlier = self._faint_cause(self._causes(trail[0]) if trail else matches)
            trail[:0] = earlier
        return Cause(change or next((each for each in self.diff.changes if not each.quiet), None), trail)

    def _may_tell(self, node: Node) -> bool:
        """Whether a node shows a fault that is neither a differing value nor an error."""
        before, after = self.comparison.before, self.comparison.after
        return node.op == "loop" if before.cut_off or after.cut_off else node.op == "print" and not after.failed

    def _trail(self, ends: list[ValuePair]) -> list[ValuePair]:
        """Of all the ways back from some values along values that differ, the one that leads furthest."""
        after: dict[ValuePair, ValuePair | None] = dict.fromkeys(
            _telling([match for match in ends if match.has_parted])
        )
        pending, roots = list(after), []
        for match in pending:
            causes = [each for each in self._causes(match) if each.has_parted or 0 < match.error < _JUMP * each.error]
            roots += [] if causes else [match]
            for cause in _telling(causes):
                if cause not in after:
                    after[cause] = match
                    pending.append(cause)
        trail = [min(roots, key=lambda match: match.moment)] if roots else []
        while trail and (following := after[trail[-1]]) is not None:
            trail.append(following)
        return trail

    def _faint_cause(self, starts: list[ValuePair]) -> tuple[Change | None, list[ValuePair]]:
        trail: list[ValuePair] = []
        while (match := max(starts, key=lambda each: each.error, default=None)) is not None and match.error:
            trail.insert(0, match)
            if change := self._first_change(self._behind([[value] for value in match.values], match)[0]):
                return change, trail
            starts = self._causes(match)
        return None, []

    def _causes(self, match: ValuePair) -> list[ValuePair]:
        found = self._behind([[value] for value in match.values], match)[1]
        return [each for each in found if each.moment < match.moment]

    def _first_change(self, nodes: Iterable[Node]) -> Change | None:
        changes = [change for node in nodes if (change := self.diff.change_of(node)) is not None]
        return next((change for change in changes if not change.quiet), changes[0] if changes else None)

    def _behind(self, starts: list[list[Value]], origin: ValuePair | None) -> tuple[list[Node], list[ValuePair]]:
        """The nearest compared values that some values come from, and the nodes in between, the nearest first."""
        nodes: dict[Node, None] = {}
        matches: dict[ValuePair, None] = {}
        for side, values in enumerate(starts):
            pending, seen = list(values), set(values)
            for value in pending:
                found = [each for each in self._of.get((side, value), ()) if each is not origin and each.difference]
                found = [each for each in found if origin is None or each.moment < origin.moment]
                matches.update(dict.fromkeys(found))
                makers = self._writers(self.sides[side], value) + ([] if found else self._makers(side, value))
                nodes.update(dict.fromkeys(makers))
                for source in (source for node in makers for source in _read_by(node) if source not in seen):
                    seen.add(source)
                    pending.append(source)
        return list(nodes), list(matches)

    def _makers(self, side: int, value: Value) -> list[Node]:
        node = value.node or self._owners[side].get(value)
        return [node] if node else []

    @functools.cached_property
    def _owners(self) -> list[dict[Value, Node]]:
        """The node that each input of a block belongs to."""
        graphs = (list(runner.graph.nodes()) for runner in self.sides)
        return [{value: node for node in nodes for block in node.blocks for value in block.inputs} for nodes in graphs]

    def _writers(self, runner: Runner, value: Value) -> list[Node]:
        if not runner.aliases.is_written(value):
            return []
        reach = runner.aliases.reach(value)
        return [node for node, roots in self._writes[runner] if not roots.isdisjoint(reach)]

    @functools.cached_property
    def _writes(self) -> dict[Runner, list[tuple[Node, set[Value]]]]:
        return {
            side: [
                (node, roots) for node in side.graph.nodes() if not node.blocks and (roots := side.aliases.writes(node))
            ]
            for side in self.sides
        }


def _is_source(value: Value) -> bool:
    return value.node is not None and value.node.op in SOURCE_OPS


def _read_by(node: Node) -> list[Value]:
    return [*node.inputs, *(value for block in node.blocks for value in block.outputs)]


def _telling(matches: list[ValuePair]) -> list[ValuePair]:
    """Those that differ in computed numbers, if any do. A shape or a constant can be spelt anew, and mean the same."""

    def rank(match: ValuePair) -> int:
        assert match.difference is not None
        is_shape = all(value.dtype == "int64" and len(value.shape or ()) == 1 for value in match.values)
        return 2 if match.difference.in_form else int(is_shape or any(map(_is_source, match.values)))

    best = min(map(rank, matches), default=0)
    return [match for match in matches if rank(match) == best]
