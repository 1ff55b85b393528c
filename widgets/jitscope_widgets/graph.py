"""The view of one graph."""

from __future__ import annotations

from collections import Counter

from jitscope.draw import text
from jitscope.draw.flatten import flatten, is_large
from jitscope.draw.fold import fold
from jitscope.draw.parts import Outline
from jitscope.ir.graph import Graph
from jitscope_widgets import inspector
from jitscope_widgets.canvas import CanvasView
from jitscope_widgets.panels import Span, strong
from jitscope_widgets.view import Page


class GraphView(CanvasView):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        super().__init__(is_large(graph))
        self._headline = self._summarize()
        self._overview = inspector.overview(graph)
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        return fold(flatten(self.graph, tidy=tidy))

    def _summarize(self) -> list[Span]:
        graph, nodes = self.graph, list(self.graph.nodes())
        ends = f"{text.plural(len(graph.inputs), 'input')} to {text.plural(len(graph.outputs), 'output')}"
        sentence: list[Span] = [strong(text.clip(graph.name, 60)), f" takes {ends} with {inspector.sizes(nodes)}"]
        ops = Counter(node.op for node in nodes)
        nouns = {"fork": "fork", "loop": "loop", "if": "conditional"}
        if control := [text.plural(ops[op], noun) for op, noun in nouns.items() if ops[op]]:
            sentence.append(f" ({', '.join(control)})")
        repeats = [part for part in self.viewpoint.outline.parts if part.kind == "repeat"]
        if repeats and (most := max(repeats, key=lambda part: part.count)).count * 2 > len(nodes):
            sentence += [". Most are in ", strong(most.label), f", one block {most.note}"]
        return [*sentence, "."]

    def page(self) -> Page:
        return Page(
            self._headline,
            controls=self.canvas_controls(),
            keys=self.canvas_keys(),
            legend=[*self.family_legend(), *self.fold_legend()],
            right=self.inspect(self.selected[0]) if self.selected else self._overview,
        )
