"""`jit.extract`: the part of a graph between named values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jitscope.analysis.aliases import Aliases
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.extract import between, upstream
from jitscope.ir.graph import Graph, Node, Value, as_graph, free_values


def extract(graph: Any, inputs: Iterable[str] | str | None = None, outputs: Iterable[str] | str | None = None) -> Graph:
    """The graph between some values, which are given by name. The defaults are the graph's own inputs and outputs.

    >>> graph = jit.parse("graph f(%x) { %a = sin(%x) %b = tanh(%a) %c = exp(%b) return %c }")
    >>> [node.op for node in jit.extract(graph, ["a"], ["b"]).nodes()]
    ['tanh']
    """
    graph = as_graph(graph, strict=False)
    top = {value.name: value for value in (*graph.inputs, *(value for node in graph.body for value in node.outputs))}

    def named(names: Iterable[str] | str) -> list[Value]:
        for name in (names := list(dict.fromkeys([names] if isinstance(names, str) else names))):
            if name not in top:
                is_inner = any(value.name == name for value in graph.values())
                why = " It lies inside a branch, a loop or a fork." if is_inner else suggest(str(name), top)
                raise ArgumentError(f"{graph.name} has no value {name!r} to cut at.{why}")
        return [top[name] for name in names]

    starts, ends = [] if inputs is None else named(inputs), graph.outputs if outputs is None else named(outputs)
    if not ends:
        raise ArgumentError("Name at least one output.")
    part = between(graph, starts, ends, _writers(graph, starts, ends))
    if inputs is not None and (needed := [value.name for value in part.inputs[len(starts) :]]):
        raise ArgumentError(f"These outputs also depend on {', '.join(map(repr, needed))}. Add that to `inputs`.")
    return part


def _writers(graph: Graph, starts: list[Value], ends: list[Value]) -> set[Node]:
    """The nodes that write to what the part reads or gives. They have no result that leads to it."""
    aliases = Aliases(graph)
    if not aliases.written:
        return set()
    places = {node: at for at, node in enumerate(graph.body)}
    last = len(places) if any(x in graph.outputs for x in ends) else max(places.get(x.node, 0) for x in ends)  # type: ignore[arg-type]
    found: set[Node] = set()
    while True:
        nodes, boundary = upstream([*ends, *(x for node in found for x in free_values(node))], set(starts).__contains__)
        made = [*boundary, *(value for node in nodes for value in node.outputs)]
        born = {root: places.get(x.node, -1) for x in made[::-1] for root in aliases.reach(x)}  # type: ignore[arg-type]
        more = {x for x, at in places.items() if any(born.get(root, last) < at <= last for root in aliases.writes(x))}
        if more <= found:
            return found
        found |= more
