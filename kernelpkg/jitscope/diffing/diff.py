"""`jit.diff`: what changed between two graphs. docs/reference/diff.md describes it."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator
from typing import Any

from jitscope.base.process import paused_gc
from jitscope.base.words import plural
from jitscope.diffing.changes import Change, Group, find_changes, group_changes
from jitscope.diffing.details import telling_elements
from jitscope.diffing.matching import match
from jitscope.diffing.modules import ModuleMatch, is_export_pair
from jitscope.diffing.pairing import Pairing
from jitscope.diffing.provenance import Provenance
from jitscope.diffing.side import Sides
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value, as_graph, callees
from jitscope.ir.text.printer import format_node
from jitscope.ir.types import Tensor, type_of


@paused_gc()
def diff(a: Any, b: Any) -> Diff:
    """What changed from the graph or scripted function `a` to `b`. Names and the order of nodes do not count.

    >>> a = jit.parse("graph f(%x) { %y = tanh(%x) return %y }")
    >>> b = jit.parse("graph f(%x) { %y = tanh(%x) %z = negative(%y) return %z }")
    >>> jit.diff(a, b).changes
    [<Change added: negative>]
    """
    return Diff(as_graph(a, strict=False), as_graph(b, strict=False))


class Diff:
    """The difference between the graphs `before` and `after`.

    `changes` runs from the inputs to the outputs, and then through the callees. `groups` holds the same changes, like
    with like. `nodes` maps each unchanged or modified node of `before` to its partner in `after`. `values` does that
    for values, and also holds the results of each region and of what took its place.

    >>> graph = jit.parse("graph f(%x) { %y = tanh(%x) return %y }")
    >>> jit.diff(graph, graph).summary
    'The graphs are the same, apart from names and order.'
    """

    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.nodes: dict[Node, Node] = {}
        self.values: dict[Value, Value] = {}
        self.changes: list[Change] = []
        if is_export_pair(before, after):
            modules = ModuleMatch(before, after)
            self.values, self.changes = modules.values, modules.changes
        else:
            self._match_nodes()
        self.groups: list[Group] = group_changes(self.changes)
        self._change_of = {node: change for change in self.changes for node in change.before + change.after}

    def _match_nodes(self) -> None:
        before, after = self.before, self.after
        provenance = Provenance(before, after)
        pairings = _pair_graphs(before, after, provenance)
        rank = {graph: at for at, graph in enumerate((*callees(before), before))} if len(pairings) > 1 else {before: 0}
        found: dict[tuple[Graph, Graph], list[Change]] = {}
        for graphs in sorted(pairings, key=lambda graphs: rank[graphs[0]]):
            if changes := find_changes(pairings[graphs], provenance, found):
                found[graphs] = changes
        for graphs, pairs in pairings.items():
            self.nodes.update((old, new) for old, new in pairs.nodes.items() if old in pairs.a.position)
            self.values.update(pairs.values)
            for change in found.get(graphs, ()):
                change.callee = None if graphs == (before, after) else graphs
                self.changes.append(change)

    def change_of(self, node: Node) -> Change | None:
        """The change that a node of either graph stands in, or None if it is unchanged."""
        return self._change_of.get(node)

    @functools.cached_property
    def op_counts(self) -> dict[str, tuple[int, int]]:
        """How many nodes of each op there are before and after, with the largest change first."""
        old, new = (collections.Counter(node.op for node in graph.nodes()) for graph in (self.before, self.after))
        ops = sorted(old | new, key=lambda op: (-abs(old[op] - new[op]), op))
        return {op: (old[op], new[op]) for op in ops}

    @property
    def node_counts(self) -> tuple[int, int]:
        """How many nodes there are before and after, constants included."""
        return sum(old for old, _ in self.op_counts.values()), sum(new for _, new in self.op_counts.values())

    @functools.cached_property
    def parameter_bytes(self) -> tuple[int, int]:
        """The bytes of the constant and captured arrays, before and after."""
        return _parameter_bytes(self.before), _parameter_bytes(self.after)

    @property
    def summary(self) -> str:
        """One sentence that says what changed."""
        if not self.changes:
            return "The graphs are the same, apart from names and order." + self._broken()
        loud = [group for group in self.groups if not group.quiet]
        counts: collections.Counter[str] = collections.Counter()
        for group in loud:
            counts[group.kind] += len(group.changes)
        if len(loud) == 1:
            parts = [f"{plural(counts.total(), 'change')}: {loud[0].kind} {loud[0].title}"]
        else:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
            parts = [f"{plural(counts.total(), 'change')}: {kinds}"] if loud else []
        if quiet := [group.title.split()[0] for group in self.groups if group.quiet]:
            parts.append(f"{'also' if loud else 'Only'} {' and '.join(quiet)} constants")
        old, new = self.node_counts
        return (
            "; ".join([*parts, f"{old:,} → {plural(new, 'node')}" if old != new else plural(new, "node")])
            + "."
            + self._broken()
        )

    def _broken(self) -> str:
        sides = zip(("first", "second"), self.op_counts.get("invalid", (0, 0)), strict=True)
        return "".join(
            f" The {side} has {plural(count, 'bad place')}, so it cannot run." for side, count in sides if count
        )

    def text(self, quiet: bool = False) -> str:
        """The diff as text, group by group. The nodes of quiet groups are listed only with `quiet=True`."""
        lines = [self.summary]
        old, new = self.parameter_bytes
        if old != new:
            lines.append(f"Parameters: {old:,} → {new:,} bytes.")
        for group in self.groups:
            times = f" × {len(group.changes):,}" if len(group.changes) > 1 else ""
            lines += ["", f"{group.title if group.quiet else f'{group.kind}: {group.title}'}{times}"]
            if quiet or not group.quiet:
                lines.extend(line for change in group.changes for line in _change_lines(change))
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<Diff {self.before.name} → {self.after.name}: {self.summary.removesuffix('.')}>"


def _pair_graphs(before: Graph, after: Graph, provenance: Provenance) -> dict[tuple[Graph, Graph], Pairing]:
    """The pairing of two graphs, and of the callees of all paired calls."""
    sides = Sides()
    pairings: dict[tuple[Graph, Graph], Pairing] = {}
    pending = [(before, after)]
    for a, b in pending:
        if (a, b) not in pairings:
            pairings[a, b] = pairs = match(sides[a], sides[b], provenance)
            for old, new in pairs.nodes.items():
                if old.op == "call" and old.attrs["callee"] is not new.attrs["callee"]:
                    pending.append((old.attrs["callee"], new.attrs["callee"]))
    return pairings


def _parameter_bytes(graph: Graph) -> int:
    nodes = (node for each in (graph, *callees(graph)) for node in each.nodes() if node.op in SOURCE_OPS)
    held = {id(node.attrs["value"]): node.attrs["value"] for node in nodes}
    arrays = (value for value in held.values() if isinstance(type_of(value), Tensor))
    return sum(array.dtype.itemsize * math.prod(array.shape) for array in arrays)


def _change_lines(change: Change) -> Iterator[str]:
    nodes = change.before or change.after
    where = [nodes[-1].name] if nodes else []
    if change.callee:
        where.append(f"in {change.callee[0].name}")
    if change.rules:
        where.append(f"by {', '.join(change.rules)}")
    if where:
        yield f"@ {' '.join(where)}"
    old, new = ([format_node(node) for node in side] for side in (change.before, change.after))
    notes = telling_elements(change.before, change.after) if old == new else {}
    for sign, side, lines in (("-", change.before, old), ("+", change.after, new)):
        yield from (f"{sign} {line}{notes.get(node, '')}" for node, line in zip(side, lines, strict=True))
    yield from (f"  {text}" for text in change.details)
