"""One of the two graphs in a diff, with what the matcher needs to know of it, none of which depends on names."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from jitscope.analysis.constancy import constant_nodes, shape_nodes
from jitscope.diffing.contents import Contents
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value, callees
from jitscope.ir.literals import INLINE_ELEMENTS

DEPTH = 3
"""How many steps around a node its `Fingerprint` tells apart."""


class Fingerprint(NamedTuple):
    """Hashes of a node and its surroundings."""

    own: int  # the op, attributes and constant operands
    past: tuple[int, ...]  # the producers up to 1, 2, ... `DEPTH` steps away, and then all ancestors
    future: tuple[int, ...]  # the same for users


class Sides:
    """Gives each graph its `Side`, all numbered by one table of contents."""

    def __init__(self) -> None:
        self.contents = Contents()
        self._sides: dict[Graph, Side] = {}
        self._hashes: dict[Graph, int] = {}

    def __getitem__(self, graph: Graph) -> Side:
        if graph not in self._sides:
            self._sides[graph] = Side(graph, self)
        return self._sides[graph]

    def hash_of(self, graph: Graph) -> int:
        """A hash of what a callee computes."""
        if graph not in self._hashes:
            for each in (*callees(graph), graph):
                if each not in self._hashes:
                    self._hashes[each] = sum(map(hash, self[each].fingerprints.values()))
        return self._hashes[graph]


class Side:
    """`nodes` are those that compute. Constants and captures, the `sources`, count as operands of their users."""

    def __init__(self, graph: Graph, sides: Sides) -> None:
        self.graph = graph
        self.contents = sides.contents
        self._sides = sides
        self.position = {node: index for index, node in enumerate(graph.nodes())}
        self.nodes = [node for node in self.position if node.op not in SOURCE_OPS]
        self.sources = [node for node in self.position if node.op in SOURCE_OPS]
        self.content = {node.outputs[0]: self.contents.of_source(node) for node in self.sources}
        self._labels: dict[Node, int] = {}

    def label(self, node: Node) -> int:
        """A number for a node's op, attributes and keywords."""
        label = self._labels.get(node)
        if label is None:
            attributes = frozenset(self.contents.attributes(node, self.graph.meta).items()) if node.attrs else None
            key = node.op, attributes, frozenset(node.keywords), len(node.outputs)
            label = self._labels[node] = self.contents.intern(key)
        return label

    @functools.cached_property
    def weights(self) -> set[Value]:
        """The sources that are large enough to identify their user."""
        return {value for value in self.content if getattr(value.constant, "size", 0) > INLINE_ELEMENTS}

    @functools.cached_property
    def static(self) -> set[Node]:
        """The nodes whose results follow from constants alone."""
        return constant_nodes(self.position)

    @functools.cached_property
    def shape_arithmetic(self) -> set[Node]:
        """The nodes whose results follow from constants and the shapes of arrays alone."""
        return shape_nodes(self.position)

    @functools.cached_property
    def fingerprints(self) -> dict[Node, Fingerprint]:
        nodes = self.nodes
        index = {node: at for at, node in enumerate(nodes)}
        own = [self._own_hash(node) for node in nodes]
        edges: list[tuple[int, int, int]] = []  # producer, user and a hash of the two ports, ordered by user
        arguments, results = [0] * len(nodes), [0] * len(nodes)
        for block in (self.graph.body, *(block for node in nodes for block in node.blocks)):
            for port, value in enumerate(block.inputs):
                for user, slot in value.uses:
                    if user in index:
                        arguments[index[user]] += hash((port, slot)) >> 24
            for slot, value in enumerate(block.outputs):
                if value.node in index:
                    results[index[value.node]] += hash((slot,)) >> 24
        for at, node in enumerate(nodes):
            for slot, value in enumerate(node.inputs):
                if value.node in index:
                    edges.append((index[value.node], at, hash((value.node.outputs.index(value), slot))))
        past = _surroundings(own, arguments, edges)
        future = _surroundings(own, results, [(user, producer, ports) for producer, user, ports in reversed(edges)])
        return dict(zip(nodes, map(Fingerprint, own, past, future), strict=True))

    def _own_hash(self, node: Node) -> int:
        inside = 0
        if node.op == "call":
            inside = self._sides.hash_of(node.attrs["callee"])
        elif node.blocks:
            inside = sum(self._operand_hash(inner) for inner in node.subtree() if inner.op not in SOURCE_OPS)
        return hash((self._operand_hash(node), inside))

    def _operand_hash(self, node: Node) -> int:
        return hash((self.label(node), *[self.content.get(value, 0) for value in node.inputs]))


def _surroundings(own: list[int], ends: list[int], edges: list[tuple[int, int, int]]) -> list[tuple[int, ...]]:
    """For each node, hashes of what reaches it along `edges` in 1 to `DEPTH` steps, and in any number of steps.

    An edge into a node comes before the edges out of it. `ends` hashes each node's ties to inputs or results.
    """
    source, target, ports = np.array(edges, np.int64).reshape(-1, 3).T
    labels, start = np.array(own, np.int64), np.array(ends, np.int64)
    levels, level = [], np.zeros_like(start)
    for _ in range(DEPTH):
        sent = (labels + level)[source] ^ ports
        for factor in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D):
            sent = (sent ^ (sent >> 29)) * factor
        level = start.copy()
        np.add.at(level, target, sent)
        levels.append(level.tolist())
    whole = list(ends)
    for giver, taker, port in edges:
        whole[taker] += hash((own[giver], whole[giver], port))
    return list(zip(*levels, whole, strict=True))
