"""Forms of a graph in which its steps can be followed."""

from __future__ import annotations

from jitscope.checks.matching.side import Side
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph


def unpacked(side: Side) -> Side:
    """A scripted function that returns a tuple, with an output for each item. Any other side stays as it is."""
    outputs = side.graph.outputs
    if not side.is_simple or len(outputs) != 1 or outputs[0].node is None or outputs[0].node.op != "tuple":
        return side
    graph = clone(side.graph)
    node = graph.outputs[0].node
    assert node is not None
    graph.body.end.set_inputs(node.inputs)
    if not node.output.uses:
        node.unlink()
    return Side.of_graph(graph, side.seed)


def with_branch(graph: Graph, flag: int, is_set: bool) -> Graph | None:
    """A copy in which each top-level `if` on the input at position `flag` has given way to a branch, if it has any.

    Optimum's merged decoder is one `If` around two models, and values inside a branch are not matched.
    """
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
