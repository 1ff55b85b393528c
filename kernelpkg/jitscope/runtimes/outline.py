"""A stand-in graph for a side that has only values: one node for each, which nothing can run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jitscope.ir.builder import Builder
from jitscope.ir.graph import Graph, Source
from jitscope.ir.types import Type

OUTLINED = "recorded::"
"""The prefix of its ops."""


class Outlined(NamedTuple):
    """One value. With no `operands` given, it is taken to come from the value before it."""

    name: str
    type: Type
    scope: str = ""
    operands: Sequence[str] | None = None
    source: Source | None = None
    op: str = "value"  # what made it


def outline(title: str, inputs: Mapping[str, Type], values: Iterable[Outlined], outputs: Iterable[str]) -> Graph:
    graph = Graph(title)
    graph.meta["format"] = "values"
    build = Builder(graph)
    known = {name: build.add_input(name, kind) for name, kind in inputs.items()}
    last = list(known)
    for each in values:
        build.scope, build.source = each.scope, each.source
        operands = [known[name] for name in (last if each.operands is None else each.operands) if name in known]
        known[each.name] = build.node(OUTLINED + each.op, operands, outputs=[each.name]).output
        known[each.name].type, last = each.type, [each.name]
    graph.body.end.set_inputs(known[name] for name in outputs)
    return graph
