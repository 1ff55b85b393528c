"""Writes a scene as DOT, in two forms: bare boxes for Graphviz to lay out, and a labelled drawing for users."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from jitscope.draw.layout.scene import Box, Edge, Mark, Scene
from jitscope.draw.outline.parts import Part
from jitscope.draw.render import style, text

if TYPE_CHECKING:
    import graphviz

Attributes = dict[str, str]
_BRACKET_ROOM = 56
HUDDLE = "cluster_huddle"
"""Starts the name of an unseen subgraph, which keeps the boxes of a bracket together."""
_EXACT_EDGES = 150  # beyond this, Graphviz's search for straight edges is cut short


def skeleton(scene: Scene) -> str:
    """DOT that holds only sizes. Like structures give the same text, and no name can upset Graphviz."""
    huddles = {box: f"{HUDDLE}{at}" for at, bracket in enumerate(scene.brackets) for box in bracket.many}
    pointed = {box for bracket in scene.brackets for box in bracket.few}

    def space(width: float, height: float) -> str:
        size = f'width="{width:.0f}" height="{height:.0f}"'
        return f'<<table fixedsize="true" border="0" {size}><tr><td></td></tr></table>>'

    def box_attributes(box: Box) -> Attributes:
        if box.shape == "frame":
            return {"label": space(box.width - 16, box.height - 12), "margin": "11"}
        size = {
            "width": f"{(box.width + _BRACKET_ROOM * (box in pointed)) / 72:.4f}",
            "height": f"{box.height / 72:.4f}",
        }
        return {**size, "group": huddles[box]} if box in huddles else size

    def edge_attributes(edge: Edge) -> Attributes:
        around = edge.target.parent
        enters = around and around.part.kind in ("control", "op", "repeat") and not around.part.holds(edge.source.part)
        framed = "frame" in (edge.source.shape, edge.target.shape) or (enters and edge.source.shape != "stub")
        room = {"minlen": "2"} if framed else {}  # a frame's border and header use up one gap between ranks
        return {"weight": "1" if edge.source.shape == "stub" else "3", **room}

    graph = _digraph(scene, box_attributes, edge_attributes, huddles)
    graph.graph_attr.update(nodesep="0.14" if scene.tight or scene.across else "0.42")
    graph.graph_attr.update(ranksep="0.25" if scene.tight else "0.5" if scene.across else "0.35")
    if len(scene.edges) > _EXACT_EDGES:
        graph.graph_attr.update(nslimit="20")
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowsize="0.55")
    return str(graph.source)


def drawing(scene: Scene, marks: Mapping[Part, Mark]) -> graphviz.Digraph:
    """A scene with its labels and colours. A drawn node's tooltip is its name."""

    def box_attributes(box: Box) -> Attributes:
        mark = marks.get(box.part, Mark(""))
        badge = "" if mark.badge in box.rows else mark.badge
        lines = [f"{mark.glyph} {box.label}".strip(), *box.rows, badge or box.note]
        hue = style.STATE_HUES.get(mark.state) or style.FAMILY_HUES.get(box.part.family, style.GREY)
        share = 0.18 if box.shape == "op" and mark.state != "later" else 0.05
        if mark.state.startswith("heat"):
            hue, share = style.HEAT, style.HEAT_SHARES[int(mark.state.removeprefix("heat"))]
        return {
            "label": _literally([line for line in lines if line]),
            "tooltip": _literally([text.printable(text.clip_start(box.part.name, 1000))]),
            "color": hue,
            "fillcolor": style.tint(hue, share),
            "style": "rounded,filled,dashed" if mark.state == "removed" else "rounded,filled",
            **(_pin(box, scene) if scene.pinned else {}),
        }

    def edge_attributes(edge: Edge) -> Attributes:
        return {
            **({"label": _literally([f" {edge.label}"])} if edge.label else {}),
            **({"style": "dashed"} if edge.style in ("future", "removed") else {}),
            **({"style": "dotted"} if edge.style == "after" else {}),
            **({"color": "black", "penwidth": "2"} if edge.heavy else {}),
            **({"color": style.STATE_HUES[edge.style]} if edge.style in style.STATE_HUES else {}),
        }

    graph = _digraph(scene, box_attributes, edge_attributes)
    graph.graph_attr.update(fontname="Helvetica", fontsize="11", labeljust="l", ranksep="0.3")
    graph.node_attr.update(fontname="Helvetica", fontsize="11", shape="box", height="0.35")
    graph.edge_attr.update(fontname="Helvetica", fontsize="9", color=style.GREY, arrowsize="0.6")
    if scene.pinned:
        graph.graph_attr.update(layout="nop", pad="0.15")
    return graph


def _pin(box: Box, scene: Scene) -> Attributes:
    """What holds a box at its place and size."""
    centre = f"{box.x + box.width / 2:.1f},{scene.height - box.y - box.height / 2:.1f}"
    size = {"width": f"{box.width / 72:.4f}", "height": f"{box.height / 72:.4f}", "fixedsize": "shape"}
    look = {"shape": "none", "style": ""} if box.shape == "caption" else {"style": "filled"}
    return {"pos": centre, **size, **look}


def _literally(lines: list[str]) -> str:
    """A label in which backslashes, entities and angle brackets mean themselves."""
    import graphviz

    return graphviz.nohtml("\\n".join(line.replace("\\", "\\\\").replace("&", "&amp;") for line in lines))


def _digraph(
    scene: Scene,
    box_attributes: Callable[[Box], Attributes],
    edge_attributes: Callable[[Edge], Attributes],
    huddles: Mapping[Box, str] | None = None,
) -> graphviz.Digraph:
    """Box number i is the node `ni` or the subgraph `clusteri`, and edge number i has the id `ei`."""
    import graphviz

    names = {box: f"{'cluster' if box.shape == 'frame' else 'n'}{at}" for at, box in enumerate(scene.boxes)}
    members: dict[Box | None, list[Box]] = defaultdict(list)
    for box in scene.boxes:
        members[box.parent].append(box)

    def fill(graph: graphviz.Digraph, frame: Box | None) -> graphviz.Digraph:
        for box in members[frame]:
            if box.shape == "frame":
                graph.subgraph(fill(graphviz.Digraph(names[box], graph_attr=box_attributes(box)), box))
            elif huddles and box in huddles:
                name = f"{huddles[box]}_{names[frame] if frame else ''}"
                with graph.subgraph(name=name, graph_attr={"label": "", "margin": "0"}) as huddle:
                    huddle.node(names[box], **box_attributes(box))
            else:
                graph.node(names[box], **box_attributes(box))
        return graph

    def end(box: Box, place: int) -> str:
        """Graphviz ties an edge of a cluster to a node inside it."""
        while box.shape == "frame":
            box = [inner for inner in members[box] if inner.shape != "stub"][place]
        return names[box]

    graph = fill(graphviz.Digraph(graph_attr={"compound": "true"}), None)
    if scene.across:
        graph.graph_attr.update(rankdir="LR")
    for at, edge in enumerate(scene.edges):
        attributes = edge_attributes(edge)
        if edge.source.shape == "frame":
            attributes["ltail"] = names[edge.source]
        if edge.target.shape == "frame":
            attributes["lhead"] = names[edge.target]
        graph.edge(end(edge.source, -1), end(edge.target, 0), id=f"e{at}", **attributes)
    return graph
