"""Graphs and results as pictures, files, and objects of other libraries.

`figure_of` and `to_networkx` dispatch on the type of their argument. A new kind of result registers with both, and
then has `to_graphviz` and every file format too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jitscope.analysis.chains import Chains
from jitscope.diffing.diff import Diff
from jitscope.draw.figures import arena, registry
from jitscope.draw.figures.chains import Bands, ordered_parts
from jitscope.draw.figures.rewrites import sketch
from jitscope.draw.layout import positions as layout
from jitscope.draw.layout.scene import Mark, Scene, compose
from jitscope.draw.layout.viewpoint import Viewpoint
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.merge import Merged
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import dot, svg
from jitscope.ir.graph import Graph, Node, Value, as_graph
from jitscope.ir.rewriter import Rewrite
from jitscope.passes.history import History
from jitscope.runtime.decompositions import Decompositions
from jitscope.runtime.static.memory import MemoryPlan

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
    graph = as_graph(obj, strict=False)
    root = flatten(graph, tidy=not whole and is_large(graph))
    return Figure(Outline(root) if whole else fold(root), {})


@figure_of.register
def _(diff: Diff, whole: bool = False) -> Figure:
    merged = Merged(diff, tidy=not whole and (is_large(diff.before) or is_large(diff.after)))
    return Figure(merged.outline, merged.marks)


@figure_of.register
def _(history: History, whole: bool = False) -> Figure:
    return figure_of(Diff(history.at(0), history.at(-1)), whole)


@figure_of.register
def _(rewrite: Rewrite, whole: bool = False) -> Figure:
    return Figure(*sketch(rewrite))


@figure_of.register
def _(chains: Chains, whole: bool = False) -> Figure:
    bands = Bands(chains)
    if whole:
        return Figure(*bands.boxed())
    outline = fold(ordered_parts(chains, tidy=is_large(chains.graph)))
    return Figure(bands.banded(outline), bands.marks(outline.parts))


@figure_of.register
def _(known: Decompositions, whole: bool = False) -> Figure:
    if whole:
        return Figure(Outline(registry.family_tree(known, known, whole=True), across=True), {})
    return Figure(registry.poster(known), {})


def to_graphviz(obj: Any) -> graphviz.Digraph:
    """A graph, a diff, chains or the decomposition registry, unfolded, as a `graphviz.Digraph`.

    Constants are rows in their users, and each chain is a cluster.

    >>> "tanh" in jit.to_graphviz(jit.parse("graph f(%x) { %y = tanh(%x) return %y }")).source
    True
    """
    if isinstance(obj, MemoryPlan):
        return dot.drawing(*picture_of(obj))
    outline, marks = figure_of(obj, whole=True)
    return dot.drawing(compose(outline, set(outline.parts), stubs=False), marks)


def picture_of(obj: Any) -> tuple[Scene, Mapping[Part, Mark]]:
    """An object's picture for a file: whole if it is small, and else folded to its repeated blocks."""
    if isinstance(obj, MemoryPlan):
        return arena.poster(obj), {}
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

    Chains give the graph of the chains, over their numbers, each with `nodes` (names), `device` and `critical`. The
    decomposition registry gives an edge from each op to those that its decomposition uses, and says which are `core`.

    >>> graph = jit.parse("graph f(%x) { %y = tanh(%x) %z = exp(%y) return %z }")
    >>> list(jit.to_networkx(graph).edges)
    [('y', 'z')]
    """
    import networkx

    graph = as_graph(obj, strict=False)
    inputs, outputs = ([value.name for value in values] for values in (graph.inputs, graph.outputs))
    result = networkx.DiGraph(name=graph.name, inputs=inputs, outputs=outputs)
    result.add_nodes_from((node.name, _attributes(node)) for node in graph.nodes())
    for (source, target), values in _flows(graph).items():
        result.add_edge(source.name, target.name, values=values)
    for node in (node for node in graph.nodes() if node.op == "net.op"):
        for other, why in node.attrs.get("after", ()):
            if other in result:
                result.add_edge(other, node.name, values=[], after=why)
    return result


@to_networkx.register
def _(chains: Chains) -> Any:
    import networkx

    result = networkx.DiGraph(name=chains.graph.name, strategy=chains.strategy)
    path = set(chains.critical_path())
    for chain in chains:
        names = [node.name for node in chain]
        devices = ", ".join(dict.fromkeys(option.device for option in chain.device_options))
        result.add_node(chain.number, nodes=names, device=devices, critical=chain in path)
        result.add_edges_from((parent, chain.number) for parent in chain.parents)
    return result


@to_networkx.register
def _(known: Decompositions) -> Any:
    import networkx

    result = networkx.DiGraph(name="decompositions")
    parts = registry.family_tree(known, known, whole=True).children
    result.add_nodes_from((part.name, {"family": part.family, "core": part.name not in known}) for part in parts)
    result.add_edges_from((link.source.name, part.name) for part in parts for link in part.links)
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
