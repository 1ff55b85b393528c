"""Verifies a graph: its structure must be sound, and each node must fit the signature of its op."""

from __future__ import annotations

from jitscope.base.process import paused_gc
from jitscope.errors import suggest
from jitscope.ir.attributes import RANDOM_KEY, VARIANT
from jitscope.ir.graph import Graph, callees
from jitscope.ir.text.parser import read_text
from jitscope.ir.verify import reject, verify_structure
from jitscope.ops.record import OPS


def verify(graph: Graph) -> None:
    """Raise InvalidGraph, naming the node, if a graph is malformed. An op of a foreign domain may be unknown."""
    verify_structure(graph)
    for node in (node for each in (graph, *callees(graph)) for node in each.nodes() if "::" not in node.op):
        op = OPS.get(node.op)
        if op is None:
            reject(node, f"has the unknown op {node.op!r}.{suggest(node.op, OPS)} In")
        least, most = op.arity
        if not least <= len(node.operands) <= most:
            reject(node, f"has {len(node.operands)} inputs, and {op.name} takes ({', '.join(op.operands)})")
        if VARIANT in node.attrs and node.attrs[VARIANT] not in tuple(op.variants):
            reject(node, f"asks for the unknown variant {node.attrs[VARIANT]!r}")
        known = {*op.options, *(name.rstrip("?") for name in op.operands), VARIANT, RANDOM_KEY}
        for name in (*node.attrs, *node.keywords):
            if name not in known and "**" not in known:
                reject(node, f"has the option {name!r}, which {op.name} does not take")


@paused_gc()
def parse(text: str) -> Graph:
    """The graph that a text describes: the inverse of `str(graph)`.

    >>> graph = jit.parse("graph double(%x) { %y = add(%x, %x) return %y }")
    >>> jit.SimpleExecutor(graph)(21)
    42
    """
    graph = read_text(text)
    verify(graph)
    return graph
