"""Graphs and diffs as pictures, files, and objects of other libraries.

`figure_of` and `to_networkx` dispatch on the type of their argument. A new kind of result registers with both, and
then has `to_graphviz` and every file format too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jitscope.debug.diff import Diff
from jitscope.draw import dot, layout, svg
from jitscope.draw.flatten import flatten, is_large
from jitscope.draw.fold import fold
from jitscope.draw.merge import Merged
from jitscope.draw.parts import Outline, Part
from jitscope.draw.scene import Mark, Scene, compose
from jitscope.draw.viewpoint import Viewpoint
from jitscope.ir.graph import Graph, Node, Value, as_graph

if TYPE_CHECKING:
    import graphviz
    import networkx

_FILE_OPS = 100  # a file cannot be unfolded, and has more room than a cell


class Figure(NamedTuple):
    """All that can be drawn of an object."""

    outline: Outline
    marks: Mapping[Part, Mark]


@functools.singledispatch
def figure_of(obj: Any, whole: bool = False) -> Figure:
    """The figure of an object. Unless it is `whole`, a large one has its shape arithmetic hidden."""
    graph = as_graph(obj)
    root = flatten(graph, tidy=not whole and is_large(graph))
    return Figure(Outline(root) if whole else fold(root), {})


@figure_of.register
def _(diff: Diff, whole: bool = False) -> Figure:
    merged = Merged(diff, tidy=not whole and (is_large(diff.before) or is_large(diff.after)))
    return Figure(merged.outline, merged.marks)


def to_graphviz(obj: Any) -> graphviz.Digraph:
    """A graph or a diff, unfolded, as a `graphviz.Digraph`. Constants are rows in their users.

    >>> "tanh" in jit.to_graphviz(jit.parse("graph f(%x) { %y = tanh(%x) return %y }")).source
    True
    """
    outline, marks = figure_of(obj, whole=True)
    return dot.drawing(compose(outline, set(outline.parts), stubs=False), marks)


def picture_of(obj: Any) -> tuple[Scene, Mapping[Part, Mark]]:
    """An object's picture for a file: whole if it is small, and else folded to its repeated blocks."""
    outline, marks = figure_of(obj)
    return Viewpoint(outline, whole=_FILE_OPS).scene(), marks


def _png(scene: Scene, marks: Mapping[Part, Mark]) -> bytes:
    drawing = dot.drawing(scene, marks)
    drawing.graph_attr.update(dpi="144", size="100,100")
    return layout.render(drawing.source, "png")


FORMATS: dict[str, Callable[[Scene, Mapping[Part, Mark]], bytes]] = {
    ".svg": lambda scene, marks: svg.draw(scene, marks).encode(),
    ".png": _png,
    ".dot": lambda scene, marks: dot.drawing(scene, marks).source.encode(),
}
"""The content of a file of each suffix, from a scene and its marks."""


@functools.singledispatch
def to_networkx(obj: Any) -> networkx.DiGraph:
    """A graph or a diff as a `networkx.DiGraph` over the names of its nodes.

    A node has the attributes `op`, `scope` and `node`, and an edge has `values`, the names of what flows along it.
    The results of a block flow to the node that owns it. Of a diff, nodes and edges also have a `status`.

    >>> graph = jit.parse("graph f(%x) { %y = tanh(%x) %z = exp(%y) return %z }")
    >>> list(jit.to_networkx(graph).edges)
    [('y', 'z')]
    """
    import networkx

    graph = as_graph(obj)
    inputs, outputs = ([value.name for value in values] for values in (graph.inputs, graph.outputs))
    result = networkx.DiGraph(name=graph.name, inputs=inputs, outputs=outputs)
    result.add_nodes_from((node.name, _attributes(node)) for node in graph.nodes())
    for (source, target), values in _flows(graph).items():
        result.add_edge(source.name, target.name, values=values)
    return result


@to_networkx.register
def _(diff: Diff) -> Any:
    result = to_networkx(diff.after)
    kept = set(diff.nodes.values())
    for node in diff.after.nodes():
        status = "added" if node not in kept else "same" if diff.change_of(node) is None else "modified"
        result.nodes[node.name]["status"] = status
    for _source, _target, attributes in result.edges(data=True):
        attributes["status"] = "added"
    names = {}
    for node in diff.before.nodes():
        names[node] = name = diff.nodes.get(node, node).name
        if node not in diff.nodes:
            while name in result:
                names[node] = name = f"{name} (before)"
            result.add_node(name, **_attributes(node), status="removed")
    for (source, target), values in _flows(diff.before).items():
        if result.has_edge(names[source], names[target]):
            result.edges[names[source], names[target]]["status"] = "same"
        else:
            result.add_edge(names[source], names[target], values=values, status="removed")
    return result


def _attributes(node: Node) -> dict[str, Any]:
    return {"op": node.op, "scope": node.scope, "node": node}


def _flows(graph: Graph) -> dict[tuple[Node, Node], list[str]]:
    """The names of the values that go from each node to each other."""
    passed: dict[Value, Value] = {}  # a block's input -> the outer value that it starts as

    def reads(node: Node) -> Iterator[Value]:
        yield from node.inputs
        for block in node.blocks:
            outer = [node.inputs[0], *node.inputs[2:]] if node.op == "loop" else node.inputs
            passed.update((inner, passed.get(value, value)) for inner, value in zip(block.inputs, outer, strict=False))
            yield from block.outputs

    flows: dict[tuple[Node, Node], dict[str, None]] = {}
    for node in graph.nodes():
        for read in reads(node):
            value = passed.get(read, read)
            if value.node is not None:
                flows.setdefault((value.node, node), {})[value.name] = None
    return {pair: list(names) for pair, names in flows.items()}
