"""A graph that is shaded by the user's own figures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jitscope.base.words import a_kind, format_number, plural
from jitscope.draw.figures.shading import Shading
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.graph import Graph, Node
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data, muted, strong
from jitscope_widgets.frame.view import Page
from jitscope_widgets.inspector import nodes as inspector


class OverlayView(CanvasView):
    """Nothing says that such figures add up, so a box shows the greatest in it."""

    def __init__(self, graph: Graph, overlay: Mapping[str, float]) -> None:
        self.graph, self.figures = graph, _figures(graph, overlay)
        super().__init__(is_large(graph))
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        root = flatten(self.graph, tidy=tidy)
        for part in root.walk():
            if part.kind == "op" and part.node in self.figures:
                part.rows = (*part.rows, format_number(self.figures[part.node]))
        self._shading = Shading(outline := fold(root), self.figures, format_number, add=False)
        return outline

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return self._shading.marks(shown, self.viewpoint.opened)

    def embeds(self) -> list[str]:
        return ["the figures of the overlay"]

    def page(self) -> Page:
        return Page(
            [
                strong(text.clip(self.graph.name, 60)),
                f", shaded by your figures for {plural(len(self.figures), 'node')}.",
            ],
            controls=[*self.folding_controls(), *self.canvas_controls()],
            keys=self.canvas_keys(),
            legend=[
                panels.legend("■", "stronger: further from 0", style.HEAT),
                panels.legend("", "faded: no figure"),
                *self.fold_legend(),
            ],
            right=self._inspector(self.selected[0]) if self.selected else [self._ranking()],
        )

    def _ranking(self) -> Data | None:
        rows = (
            [
                panels.span(format_number(self.figures[x.node]), "figure"),
                inspector.link_to(x, text.titled(x.name, x.label)),
            ]
            for x in self._shading.ranked
            if x.node is not None
        )
        return panels.table("Greatest figures", rows)

    def _inspector(self, part: Part) -> list[Data | None]:
        title, *rest = self.inspect(part)
        name = "figure" if part.count == 1 else "greatest figure"
        rows = [[muted(name), repr(self._shading.of(part))]] if self._shading.has(part) else []
        return [title, panels.table("", rows), *rest]


def _figures(graph: Graph, overlay: Any) -> dict[Node, float]:
    if not isinstance(overlay, Mapping):
        raise ArgumentError(f"An overlay is a dict of node names to numbers, not {a_kind(overlay)}.")
    nodes, found = {node.name: node for node in graph.nodes()}, {}
    for key, figure in overlay.items():
        if (name := key.name if isinstance(key, Node) else key) not in nodes:
            raise ArgumentError(
                f"The overlay names {name!r}, which is no node of {graph.name}.{suggest(str(name), nodes)}"
            )
        try:
            found[nodes[name]] = figure.__float__()
        except (AttributeError, TypeError, ValueError, OverflowError):
            raise ArgumentError(f"The overlay's figure for {name!r} is not a number: {figure!r:.60}.") from None
    return found
