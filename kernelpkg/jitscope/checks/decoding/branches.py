"""Optimum's merged decoder is one `If` around two models. A step is looked into in the one that it takes."""

from __future__ import annotations

from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph


def with_branch(graph: Graph, flag: int, is_set: bool) -> Graph | None:
    """A copy in which each top-level `if` on the input at position `flag` has given way to a branch, if it has any."""
    if not any(user.op == "if" and user.parent is None for user in graph.inputs[flag].users()):
        return None
    graph = clone(graph)
    for node in [user for user in graph.inputs[flag].users() if user.op == "if" and user.parent is None]:
        block = node.blocks[0 if is_set else 1]
        for inner in list(block):
            inner.unlink()
            inner.link(node)
        for old, new in zip(node.outputs, list(block.outputs), strict=True):
            if new.node is not None and old in graph.outputs and new not in graph.outputs:
                old.name, new.name = new.name, old.name
            for user in list(old.users()):
                user.set_inputs([new if value is old else value for value in user.inputs])
        node.unlink()
    return graph
