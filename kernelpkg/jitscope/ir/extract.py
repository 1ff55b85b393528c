"""Cutting a part out of a graph, as a graph of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from jitscope.ir.builder import copy_node
from jitscope.ir.graph import Graph, Names, Node, Value, free_values


def upstream(
    results: Sequence[Value], is_stop: Callable[[Value], bool] = lambda value: False
) -> tuple[list[Node], list[Value]]:
    """The nodes that compute some values, producers first, and the stops and block inputs that they start from."""
    nodes: dict[Node, None] = {}
    boundary: dict[Value, None] = {}
    entered: set[Node] = set()
    pending: list[Value | Node] = [*reversed(results)]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            nodes[item] = None
        elif item.node is None or is_stop(item):
            boundary[item] = None
        elif item.node not in entered:
            entered.add(item.node)
            pending += [item.node, *free_values(item.node)[::-1]]
    return list(nodes), list(boundary)


def subgraph(
    graph: Graph, nodes: Iterable[Node], inputs: Iterable[Value], feeds: Mapping[Value, Value], outputs: Sequence[Value]
) -> Graph:
    """A graph with copies of some `nodes`, in the order given, which keep their ids, and their names if they can.

    `inputs` are new values, and `feeds` says which of them stands for each value that the nodes read from outside.
    """
    part = Graph(graph.name)
    part.meta = graph.meta.copy()
    part.meta.pop("notices", None)
    part.meta.pop("flaws", None)
    part.inputs.extend(inputs)
    mapping = dict(feeds)
    for node in nodes:
        copy_node(node, mapping).link(part.body.end)
        mapping.update((value, feeds[value]) for value in node.outputs if value in feeds)
    part.body.end.set_inputs(mapping[value] for value in outputs)
    part.node_names = Names(node.name for node in part.nodes())
    for value in part.values():
        value.name = part.value_names.claim(value.name)
    return part


def between(graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value], more: Collection[Node] = ()) -> Graph:
    """The nodes that compute some top-level values from others, and `more`. Further inputs that they need stay."""
    nodes, boundary = upstream(
        [*outputs, *(value for node in more for value in free_values(node))], set(inputs).__contains__
    )
    wanted = {*boundary}
    feeds = {x: Value(x.name, x.type) for x in (*inputs, *(x for x in graph.inputs if x in wanted))}
    kept = {*nodes, *more}
    part = subgraph(graph, (node for node in graph.body if node in kept), feeds.values(), feeds, outputs)
    part.defaults = {name: default for name, default in graph.defaults.items() if name in {x.name for x in feeds}}
    part.header = graph.header
    return part
