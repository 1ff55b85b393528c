"""Which nodes give the same result for all inputs, or for all inputs of the same shapes."""

from __future__ import annotations

from collections.abc import Iterable

from jitscope.analysis.aliases import alias_of
from jitscope.ir.graph import SOURCE_OPS, Node
from jitscope.ops.record import Alias, Effect, record


def constant_nodes(nodes: Iterable[Node]) -> set[Node]:
    """Of a graph's nodes in order, the constants and those that follow from constants alone."""
    return _closure(nodes, shapes=False)


def shape_nodes(nodes: Iterable[Node]) -> set[Node]:
    """The same, with those that follow from constants and the shapes of arrays alone."""
    return _closure(nodes, shapes=True)


def _closure(nodes: Iterable[Node], *, shapes: bool) -> set[Node]:
    found: set[Node] = set()
    for node in nodes:
        if node.op in SOURCE_OPS:
            found.update([node] if node.op != "capture" else ())
        elif shapes and record(node).reads_shape:
            found.add(node)
        elif all(value.node in found for value in node.inputs) and not node.blocks and node.op != "call":
            writes = alias_of(node) in (Alias.UPDATE, Alias.WRITE, Alias.UNKNOWN)
            if record(node).effect is Effect.NONE and not writes:
                found.add(node)
    return found
