"""What must be known of an ONNX graph before its first node is converted.

Each read of a protobuf's field makes new Python objects, so all of this is gathered in one pass.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from onnx import GraphProto, NodeProto

from jitscope.dialects.onnx.protos import subgraphs


class Survey:
    """The names in a list of nodes. Those inside its subgraphs, at any depth, are kept apart."""

    def __init__(self, nodes: Iterable[NodeProto]) -> None:
        self.node_names: set[str] = set()
        self.outputs: set[str] = set()
        self.inner_node_names: set[str] = set()
        self.inner_values: set[str] = set()
        self.has_subgraphs = False
        self.early: set[str] = set()  # read by a node, and defined by none ahead of it
        for node in nodes:
            reads = self._reads(node) if node.attribute else node.input[:]
            if not self.outputs.issuperset(reads):
                self.early.update(name for name in reads if name and name not in self.outputs)
            self.outputs.update(node.output[:])
            self.node_names.add(node.name)

    def _reads(self, node: NodeProto) -> list[str]:
        """The names that a node reads, through its inputs or from inside its subgraphs."""
        names = node.input[:]
        for graph in subgraphs(node):
            inner = Survey(graph.node)
            defined = inner.outputs | given_names(graph)
            names += inner.early.union(value.name for value in graph.output) - defined
            self.inner_values |= defined | inner.inner_values
            self.inner_node_names |= inner.node_names | inner.inner_node_names
            self.has_subgraphs = True
        return names

    def is_sorted(self, is_defined: Callable[[str], bool]) -> bool:
        """Whether the nodes can run in the order that they have, where some names are defined already."""
        return all(map(is_defined, self.early & self.outputs))


def given_names(graph: GraphProto) -> set[str]:
    """The names that a graph defines ahead of its nodes."""
    names = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    return names.union(tensor.values.name for tensor in graph.sparse_initializer)
