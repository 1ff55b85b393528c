"""A history from the graphs that another compiler had between its passes. Each change of their diffs is a rewrite."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from jitscope.diffing.changes import Change
from jitscope.diffing.diff import Diff
from jitscope.ir.builder import clone, copy_node
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value, free_values
from jitscope.ir.rewriter import Rewrite
from jitscope.passes.history import History


class Snapshot:
    """A pass that is known only by its name and its result, `after`, which belongs to the snapshot from now on.

    Its nodes take the ids of their partners, which keeps the layout still, and share the weights that are unchanged.
    """

    is_stepwise = False

    def __init__(self, name: str, before: Graph, after: Graph) -> None:
        self.name = name
        self.diff = diff = Diff(before, after)
        self._olds = {new: old for old, new in diff.values.items()}
        kept = {new: old for old, new in diff.nodes.items()}
        for old, new in diff.nodes.items():
            new.id, new.scope, new.source = old.id, new.scope or old.scope, new.source or old.source
            if old.op in SOURCE_OPS and diff.change_of(old) is None and isinstance(old.attrs["value"], np.ndarray):
                new.attrs = old.attrs
        loud = [[change] for change in diff.changes if not change.quiet]
        self._steps: list[list[Change]] = [*(group.changes for group in diff.groups if group.quiet), *loud]
        self.rewrites = [_rewrite(name, changes, diff, kept) for changes in self._steps]

    def at(self, count: int) -> Graph:
        if count in (0, len(self.rewrites)):
            return clone(self.diff.after if count == len(self.rewrites) else self.diff.before)
        return self._between({change for changes in self._steps[:count] for change in changes}) or self.at(0)

    def _between(self, applied: set[Change]) -> Graph | None:
        """What the outputs need, with the applied changes from the second graph. None if that goes in a circle."""
        diff, graph = self.diff, Graph(self.diff.before.name)
        graph.meta = diff.after.meta.copy()
        made: dict[Value, Value] = {}

        def is_applied(value: Value) -> bool:
            return value.node is not None and any(diff.change_of(node) in applied for node in value.node.subtree())

        def current(value: Value) -> Value:
            old, new = self._olds.get(value, value), diff.values.get(value, value)
            return new if is_applied(old) or is_applied(new) else old

        def operands(node: Node) -> list[Value]:
            """A node that has not changed may read another value, once a change has removed or added one."""
            twin = diff.after.body.end if node is diff.before.body.end else diff.nodes.get(node)
            if twin is None or node.blocks or diff.change_of(node) is not None or len(twin.inputs) != len(node.inputs):
                return list(map(current, free_values(node)))
            pairs = zip(node.inputs, twin.inputs, strict=True)
            return [current(new if is_applied(old) or is_applied(new) else old) for old, new in pairs]

        def adopt(old: Node, new: Node) -> None:
            new.id, new.name = old.id, graph.node_names.claim(old.name)
            for value in (*new.outputs, *(value for block in new.blocks for value in block.inputs)):
                value.name = graph.value_names.claim(value.name)

        for value in (*diff.before.inputs, *(each for each in diff.after.inputs if each not in self._olds)):
            graph.inputs.append(made.setdefault(value, Value(graph.value_names.claim(value.name), value.type)))
        outputs, entered = operands(diff.before.body.end), set()
        pending = outputs[::-1]
        while pending:
            if pending[-1] in made or (node := pending[-1].node) is None:
                pending.pop()
            elif not (missing := [each for each in operands(node) if each not in made]):
                mapping = dict(zip(free_values(node), map(made.__getitem__, operands(node)), strict=True))
                (copy := copy_node(node, mapping, adopt)).link(graph.body.end)
                made.update(zip(node.outputs, copy.outputs, strict=True))
            elif node in entered:
                return None
            else:
                entered.add(node)
                pending += missing[::-1]
        graph.body.end.set_inputs(made[value] for value in outputs)
        return graph


def _rewrite(name: str, changes: Sequence[Change], diff: Diff, kept: dict[Node, Node]) -> Rewrite:
    rewrite = Rewrite(changes[0].title, name)
    for change in changes:
        removed, added = [x for x in change.before if x not in diff.nodes], [x for x in change.after if x not in kept]
        for node in added:
            node.origins = tuple(old.id for old in removed)
            near = [*removed[::-1], *(x.node for x in node.inputs if x.node and x.node.op not in SOURCE_OPS)]
            node.scope = node.scope or next((old.scope for old in near if old.scope), "")
            node.source = node.source or next((old.source for old in near if old.source), None)
        rewrite.removed += removed
        rewrite.added += added
        rewrite.changed += [node for node in change.after if node in kept]
    return rewrite


def history_of(first: Graph, passes: Iterable[tuple[str, Graph]]) -> History:
    """Idle passes are left out. The history still ends with the very last graph, whose names may be others."""
    stages: list[Snapshot] = []
    start = latest = clone(first)
    name, last = "", clone(first)
    for following, graph in passes:
        if (stage := Snapshot(following, latest, last := clone(graph))).rewrites:
            stages.append(stage)
            name, start, latest = following, latest, last
    return History(stages if last is latest else [*stages[:-1], Snapshot(name, start, last)])
