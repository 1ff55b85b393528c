"""Puts the nodes of an ONNX graph in an order in which they can run."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence

from onnx import NodeProto

from jitscope.errors import LoadError
from jitscope.importers.onnx.survey import Survey


def label(node: NodeProto) -> str:
    return repr(node.name or next(iter(node.output), "") or node.op_type)


def in_order(nodes: Sequence[NodeProto], is_defined: Callable[[str], bool]) -> list[NodeProto]:
    """The nodes, sorted with as few moves as can be."""
    producers: dict[str, int] = {}
    waits: list[set[int]] = []
    early: list[tuple[int, str]] = []
    for at, node in enumerate(nodes):
        reads = Survey([node]).early
        waits.append({producers[name] for name in reads if name in producers})
        early.extend((at, name) for name in reads if name not in producers and not is_defined(name))
        producers.update(dict.fromkeys(node.output, at))
    for at, name in early:
        if name in producers:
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
