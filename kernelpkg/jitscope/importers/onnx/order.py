"""Puts the nodes of an ONNX graph in an order in which they can run."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence

from onnx import GraphProto, NodeProto

from jitscope.dialects.onnx.protos import subgraphs
from jitscope.errors import LoadError


def label(node: NodeProto) -> str:
    return repr(node.name or next(iter(node.output), "") or node.op_type)


def defined_names(graph: GraphProto) -> set[str]:
    names = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    names.update(tensor.values.name for tensor in graph.sparse_initializer)
    return names.union(name for node in graph.node for name in node.output)


def _reads(node: NodeProto) -> set[str]:
    """The names that a node reads, through its inputs or from inside its subgraphs."""
    names = set(node.input)
    for graph in subgraphs(node):
        inner = {value.name for value in graph.output}.union(*map(_reads, graph.node))
        names |= inner - defined_names(graph)
    return names - {""}


def in_order(nodes: Sequence[NodeProto], is_defined: Callable[[str], bool]) -> list[NodeProto] | None:
    """The nodes, sorted with as few moves as can be; None if they need no sorting."""
    producers: dict[str, int] = {}
    waits: list[set[int]] = []
    early: list[tuple[int, str]] = []
    for at, node in enumerate(nodes):
        reads = _reads(node)
        waits.append({producers[name] for name in reads if name in producers})
        early.extend((at, name) for name in reads if name not in producers and not is_defined(name))
        producers.update(dict.fromkeys(node.output, at))
    early = [(at, name) for at, name in early if name in producers]
    if not early:
        return None
    for at, name in early:
        waits[at].add(producers[name])
    readers: list[list[int]] = [[] for _ in nodes]
    for at, needed in enumerate(waits):
        for producer in needed:
            readers[producer].append(at)
    ready, order = [at for at, needed in enumerate(waits) if not needed], []
    while ready:
        at = heapq.heappop(ready)
        order.append(nodes[at])
        for reader in readers[at]:
            waits[reader].remove(at)
            if not waits[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        cycle = [label(nodes[at]) for at in _cycle(waits)]
        shown = cycle if len(cycle) <= 12 else [*cycle[:10], f"{len(cycle) - 10} more"]
        raise LoadError(f"its nodes form a cycle: {' → '.join([*shown, cycle[0]])}.")
    return order


def _cycle(waits: Sequence[set[int]]) -> list[int]:
    """A cycle among the nodes that still wait, in the direction of the data."""
    at = next(at for at, needed in enumerate(waits) if needed)
    path: dict[int, None] = {}
    while at not in path:
        path[at] = None
        at = min(waits[at])
    steps = list(path)
    return [at, *reversed(steps[steps.index(at) + 1 :])]
