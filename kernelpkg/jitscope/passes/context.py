"""What the passes of one pipeline share: the rewriter, and analyses that are redone only when the graph has changed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from jitscope.analysis.aliases import Aliases, effect
from jitscope.analysis.inference import Memo, infer_types
from jitscope.ir.graph import Graph, Node, Value
from jitscope.ir.rewriter import Rewriter
from jitscope.ir.types import ANY
from jitscope.ops.record import Effect


class Context(Rewriter):
    """A rewriter with analyses. An `embedded` graph will be spliced into others, which may write to its results."""

    def __init__(self, graph: Graph, *, embedded: bool = False) -> None:
        super().__init__(graph)
        self.embedded = embedded
        self.has_named_outputs = graph.conventions.named_outputs
        self._typed_at = -1
        self._inferred: Memo = {}
        self._aliases: Aliases | None = None

    def analyse(self) -> None:
        """Bring the types up to date, and drop a stale alias analysis. A pass calls this before it begins."""
        if self._typed_at != len(self.log):
            self.note_types(infer_types(self.graph, self._inferred))
            self._typed_at, self._aliases = len(self.log), None

    @property
    def aliases(self) -> Aliases:
        """The alias analysis, made when it is first asked for."""
        if self._aliases is None:
            self._aliases = Aliases(self.graph)
        return self._aliases

    def is_pure(self, node: Node) -> bool:
        return effect(node) is Effect.NONE and not self.aliases.writes(node)

    def forget_types(self, value: Value) -> None:
        """Drop the type of a value, and of all that is computed from it, for inference to find again."""
        pending = [value]
        for each in pending:
            if each.type != ANY:
                self.update(each, type=ANY)
                for user in each.users():
                    owner = user.parent if user.op == "return" else user
                    if owner is not None:
                        pending += [*owner.outputs, *(inner for block in owner.blocks for inner in block.inputs)]

    def constant(self, at: Node, value: Any) -> Value:
        return self.builder(at).constant(value)

    def _is_named_output(self, value: Value) -> bool:
        """Whether this is an output of an imported model, which its users know by name."""
        return self.has_named_outputs and any(user is self.graph.body.end for user, _ in value.uses)

    def can_substitute(self, node: Node, values: Sequence[Value]) -> bool:
        """Whether each of these values is free to take the name of the output that it would stand for."""
        return not any(
            self._is_named_output(old) and (new.node is None or self._is_named_output(new) or values.count(new) > 1)
            for old, new in zip(node.outputs, values, strict=True)
        )

    def substitute(self, node: Node, values: Sequence[Value], also: Iterable[Node] = ()) -> None:
        """Let `values` stand for a node. Constants, and pure nodes of `also`, go with it if it was their last user."""
        named = [(new, old.name) for old, new in zip(node.outputs, values, strict=True) if self._is_named_output(old)]
        for old, new in zip(node.outputs, values, strict=True):
            if self._aliases is not None:
                self._aliases.share(old, new)
        self.replace(node, values)
        for value, name in named:
            if value.name != name:
                self.update(value, name=name)
        self.release(node.inputs, also)

    def release(self, values: Iterable[Value], also: Iterable[Node] = ()) -> None:
        """Erase the constants, and the nodes of `also`, that lead only to these values and are no longer used."""
        also = set(also)
        pending = list(values)
        for value in pending:
            node = value.node
            if node is None or node.block is None or any(output.uses for output in node.outputs):
                continue
            if value.is_constant or node in also:
                self.erase(node)
                pending.extend(node.inputs)


def nodes_in_place(graph: Graph) -> Iterable[Node]:
    """The nodes that a graph has now, in order, less those that are gone by the time their turn comes."""
    for node in list(graph.nodes()):
        outer: Node | None = node
        while outer is not None and outer.block is not None:
            outer = outer.parent
        if outer is None:
            yield node
