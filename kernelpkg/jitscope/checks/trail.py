"""Follows a difference back along the values that differ, to the first whose own operands agree.

This finds the cause where no replay can: inside a loop or a fork, behind a write, or ahead of an op that fails.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

from jitscope.checks.align import Alignment
from jitscope.checks.graph_pair import Result
from jitscope.checks.recording import is_source
from jitscope.checks.running import Runner
from jitscope.checks.value_pairs import ValuePair
from jitscope.diffing.changes import Change
from jitscope.ir.graph import Node, Value

_JUMP = 10  # an operand with this many times less error than a result did not cause that error


class Trail:
    def __init__(self, alignment: Alignment, result: Result | None) -> None:
        self._result = result
        self._alignment, self._diff, self._runners = alignment, alignment.diff, alignment.runners
        self._of: dict[tuple[int, Value], list[ValuePair]] = {}
        for pair in alignment.pairs:
            for side, value in enumerate(pair.values):
                self._of.setdefault((side, value), []).append(pair)

    def follow(self, start: ValuePair | None = None) -> tuple[Change | None, list[ValuePair]]:
        """The guilty change, and the pairs from the first that differs to `start`, by default the faulty result."""
        comparison = self._alignment.comparison
        failing = [outcome.error.node if outcome.error else None for outcome in (comparison.before, comparison.after)]
        ends: list[list[Value]] = [[], []]
        if self._result is not None:
            ends = [[value] if value else [] for value in (self._result.old, self._result.new)]
        if not any(ends):
            for side, runner in enumerate(self._runners):
                culprits = [node for node in runner.graph.nodes() if node is failing[side] or self._may_tell(node)]
                ends[side] = [value for node in culprits for value in _read_by(node)]
        nodes, pairs = self._behind(ends, None) if start is None else ([], [start])
        nodes[:0] = filter(None, failing)
        trail = self._trail(pairs)
        if trail:
            nodes = self._behind([[value] for value in trail[0].values], trail[0])[0]
        change = self._first_change(nodes)
        if change is None:  # the difference was there before, too small to notice
            change, earlier = self._faint_cause(self._causes(trail[0]) if trail else pairs)
            trail[:0] = earlier
        return change, trail

    def _may_tell(self, node: Node) -> bool:
        """Whether a node shows a fault that is neither a differing value nor an error."""
        before, after = self._alignment.comparison.before, self._alignment.comparison.after
        return node.op == "loop" if before.cut_off or after.cut_off else node.op == "print" and not after.failed

    def _trail(self, ends: list[ValuePair]) -> list[ValuePair]:
        """Of all the ways back from some values along values that differ, the one that leads furthest."""
        after: dict[ValuePair, ValuePair | None] = dict.fromkeys(_telling([pair for pair in ends if pair.has_parted]))
        pending, roots = list(after), []
        for pair in pending:
            causes = [each for each in self._causes(pair) if each.has_parted or 0 < pair.error < _JUMP * each.error]
            roots += [] if causes else [pair]
            for cause in _telling(causes):
                if cause not in after:
                    after[cause] = pair
                    pending.append(cause)
        trail = [min(roots, key=lambda pair: pair.moment)] if roots else []
        while trail and (following := after[trail[-1]]) is not None:
            trail.append(following)
        return trail

    def _faint_cause(self, starts: list[ValuePair]) -> tuple[Change | None, list[ValuePair]]:
        trail: list[ValuePair] = []
        while (pair := max(starts, key=lambda each: each.error, default=None)) is not None and pair.error:
            trail.insert(0, pair)
            if change := self._first_change(self._behind([[value] for value in pair.values], pair)[0]):
                return change, trail
            starts = self._causes(pair)
        return None, []

    def _causes(self, pair: ValuePair) -> list[ValuePair]:
        return self._behind([[value] for value in pair.values], pair)[1]

    def _first_change(self, nodes: Iterable[Node]) -> Change | None:
        changes = [change for node in nodes if (change := self._diff.change_of(node)) is not None]
        return next((change for change in changes if not change.quiet), changes[0] if changes else None)

    def _behind(self, starts: list[list[Value]], origin: ValuePair | None) -> tuple[list[Node], list[ValuePair]]:
        """The nearest compared values that some values come from, and the nodes in between, the nearest first."""
        nodes: dict[Node, None] = {}
        pairs: dict[ValuePair, None] = {}
        for side, values in enumerate(starts):
            pending, seen = list(values), set(values)
            for value in pending:
                found = [
                    each for each in self._of.get((side, value), ()) if origin is None or each.moment < origin.moment
                ]
                pairs.update(dict.fromkeys(found))
                makers = self._writers(self._runners[side], value) + ([] if found else self._makers(side, value))
                nodes.update(dict.fromkeys(makers))
                for source in (source for node in makers for source in _read_by(node) if source not in seen):
                    seen.add(source)
                    pending.append(source)
        return list(nodes), list(pairs)

    def _makers(self, side: int, value: Value) -> list[Node]:
        node = value.node or self._owners[side].get(value)
        return [node] if node else []

    @functools.cached_property
    def _owners(self) -> list[dict[Value, Node]]:
        """The node that each input of a block belongs to."""
        graphs = (list(runner.graph.nodes()) for runner in self._runners)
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
            for side in self._runners
        }


def _read_by(node: Node) -> list[Value]:
    return [*node.inputs, *(value for block in node.blocks for value in block.outputs)]


def _telling(pairs: list[ValuePair]) -> list[ValuePair]:
    """Those that differ in computed numbers, if any do. A shape or a constant can be spelt anew, and mean the same."""

    def rank(pair: ValuePair) -> int:
        is_shape = all(value.dtype == "int64" and len(value.shape or ()) == 1 for value in pair.values)
        return 2 if pair.difference.in_form else int(is_shape or any(map(is_source, pair.values)))

    best = min(map(rank, pairs), default=0)
    return [pair for pair in pairs if rank(pair) == best]
