"""Finds the decomposition to draw inside the box of a composite op when the user opens it."""

from __future__ import annotations

from jitscope.analysis.inference import infer_types
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph, Node
from jitscope.passes.decompose import specialize
from jitscope.passes.registry import decomposition_for


def body_of(node: Node, graph: Graph) -> Graph | None:
    """What a node of a graph decomposes into, one level down, with the types that follow from the node's inputs."""
    decomposition = decomposition_for(node, graph.meta)
    if decomposition is None:
        return None
    body = clone(specialize(decomposition, node, graph.meta))
    body.meta = graph.meta
    for inner, outer in zip(body.inputs, node.inputs, strict=True):
        inner.name, inner.type = outer.name, outer.type
    for each in body.nodes():
        each.scope = ""
    infer_types(body)
    return body
