"""The view of one graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from jitscope.analysis.constancy import constant_nodes
from jitscope.base.words import plural
from jitscope.draw.layout.scene import Mark, Scene
from jitscope.draw.layout.viewpoint import Viewpoint
from jitscope.draw.outline.composites import body_of
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope.importers.support import support_of
from jitscope.ir.extract import between
from jitscope.ir.graph import Graph, Node, free_values
from jitscope.passes.registry import decomposition_for
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Dial, Page
from jitscope_widgets.inspector import definitions
from jitscope_widgets.inspector import nodes as inspector

_SUPPORT = {
    "composite": (Mark("composite", "▸"), "composite: click the mark to open", style.BLUE),
    "delegated": (Mark("delegated", "↗"), "delegated: another library runs it, on the host", style.AMBER),
    "opaque": (Mark("opaque", "?"), "opaque: nothing here can run it", style.RED),
}


class GraphView(CanvasView):
    """A composite op opens in place. What it decomposes into is named as in a call, `op/node`."""

    double_click = "open"

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._outlines: dict[bool, Outline] = {}
        self._bodies: dict[str, Graph] = {}  # of the composites that are open, by their parts' names
        self._support: dict[Node, str] = {}
        self._notices = [str(notice) for notice in graph.meta.get("notices", ())]
        super().__init__(is_large(graph))
        self.reveal_invalid()
        self._headline = self._summarize()
        self._overview = [*inspector.overview(graph)]
        self._overview.insert(3, panels.table("Notices", ([notice] for notice in self._notices)))
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        if tidy not in self._outlines:
            self._outlines[tidy] = fold(flatten(self.graph, tidy=tidy, bodies=self._bodies)).dressed(self._notify)
        return self._outlines[tidy]

    def _notify(self, scene: Scene, viewpoint: Viewpoint) -> None:
        more = f"(and {plural(len(self._notices) - 1, 'more notice')})" if len(self._notices) > 1 else ""
        scene.notice = " ".join(filter(None, (scene.notice, *(text.clip(n, 300) for n in self._notices[:1]), more)))

    def _graph_of(self, part: Part) -> Graph:
        """The graph whose opsets hold for a part's node."""
        return next((call.attrs["callee"] for call in reversed(part.calls) if call.op == "call"), self.graph)

    def _support_of(self, part: Part) -> str:
        if (node := part.node) is None:
            return ""
        if node not in self._support:
            graph = self._graph_of(part)
            self._support[node] = "composite" if decomposition_for(node, graph.meta) else support_of(node, graph)
        return self._support[node]

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        marks = {}
        for part in shown:
            if part.kind == "op" and part.children:
                marks[part] = Mark("opened", badge="decomposed")
            elif part.kind == "op" and (support := self._support_of(part)) in _SUPPORT:
                marks[part] = _SUPPORT[support][0]
        return marks

    # Opening composites.

    def do_open(self, id: int) -> None:
        part = self.viewpoint.outline.parts[id]
        if part.node is None or part.children or (body := body_of(part.node, self._graph_of(part))) is None:
            return
        self.tidy &= part.kind != "attached"
        self._reopen(part, {**self._bodies, part.name: body})

    def do_shut(self, id: int) -> None:
        outline = self.viewpoint.outline
        inside = {part.name for part in outline.inside(outline.parts[id])}
        self._reopen(outline.parts[id], {name: body for name, body in self._bodies.items() if name not in inside})

    def _reopen(self, composite: Part, bodies: dict[str, Graph]) -> None:
        self._bodies, self._outlines = bodies, {}
        self.refold()
        part = self.viewpoint.outline.named[composite.name]
        self.select([part])
        if part.children:
            self.viewpoint.open(part)
        self.bring_into_sight([part])

    def do_toggle(self, id: int | None = None) -> None:
        part = self.viewpoint.outline.parts[id] if id is not None else next(iter(self.selected), None)
        if part is None or self.viewpoint.shown_as(part) is not part:
            super().do_toggle(id)
        elif part.name in self._bodies and (part in self.viewpoint.opened or not part.children):
            self.do_shut(part.id)
        elif not part.children and self._support_of(part) == "composite":
            self.do_open(part.id)
        elif not part.children and part.parent is not None and part.parent.name in self._bodies:
            self.do_shut(part.parent.id)
        else:
            super().do_toggle(id)

    def _nodes_in(self, box: Part) -> set[Node]:
        """The top-level nodes that compute in a box."""
        nodes = (part.node for part in box.walk() if part.node is not None and not part.calls)
        return {node for node in nodes if node.block is self.graph.body and node.inputs}

    def do_save_onnx(self, id: int) -> None:
        """What the box takes from outside becomes an input, unless it follows from constants."""
        from jitscope.exporters.onnx.model import to_onnx

        nodes, static = self._nodes_in(box := self.viewpoint.outline.parts[id]), constant_nodes(self.graph.nodes())
        ordered = [node for node in self.graph.body if node in nodes]
        inputs = dict.fromkeys(
            x for node in ordered for x in free_values(node) if x.node not in nodes and x.node not in static
        )
        outputs = [x for node in ordered for x in node.outputs if not nodes.issuperset(x.users())]
        model = to_onnx(between(self.graph, list(inputs), outputs, ordered))
        self.offer(f"{box.label}.onnx", model.SerializeToString())

    # The page.

    def _summarize(self) -> list[Span]:
        graph, nodes = self.graph, list(self.graph.nodes())
        ends = f"{plural(len(graph.inputs), 'input')} to {plural(len(graph.outputs), 'output')}"
        sentence: list[Span] = [strong(text.clip(graph.name, 60)), f" takes {ends} with {inspector.sizes(nodes)}"]
        ops = Counter(node.op for node in nodes)
        nouns = {"fork": "fork", "loop": "loop", "if": "conditional"}
        if control := [plural(ops[op], noun) for op, noun in nouns.items() if ops[op]]:
            sentence.append(f" ({', '.join(control)})")
        repeats = [part for part in self.viewpoint.outline.parts if part.kind == "repeat"]
        if repeats and (most := max(repeats, key=lambda part: part.count)).count * 2 > len(nodes):
            sentence += [". Most nodes are in ", strong(most.label), f", one block {most.note}"]
        broken = [" ", panels.span(f"It has {plural(ops['invalid'], 'bad place')}, so it cannot run.", "failed")]
        return [*sentence, ".", *(broken if ops["invalid"] else ())]

    def dials(self) -> list[Dial]:
        return [Dial("levels of detail", "untidy", "", [True, False], self.tidy)] if self.large else []

    def page(self) -> Page:
        states = {mark.state for mark in self.__jit_picture__()[1].values()}
        support = [panels.legend(mark.glyph, *rest) for state, (mark, *rest) in _SUPPORT.items() if state in states]
        return Page(
            self._headline,
            controls=[*self.folding_controls(), *self.canvas_controls()],
            keys=[
                *self.canvas_keys("open the selected box or composite op, or close the one around the selection"),
                panels.key("ArrowLeft", action("sibling", by=-1), "as ["),
                panels.key("ArrowRight", action("sibling", by=1), "as ]"),
            ],
            legend=[*self.family_legend(), *support, *self.order_legend(), *self.fold_legend()],
            right=self._inspector(self.selected[0]) if self.selected else self._overview,
        )

    def _inspector(self, part: Part) -> list[Data | None]:
        sections = definitions.ahead_of_tables(self.inspect(part), self.trace_links())
        if (node := part.node) is None:
            save = panels.button(
                "Save as ONNX", action("save_onnx", id=part.id), hint="This box, as a model of its own"
            )
            offer = {"type": "buttons", "buttons": [save], "exported": None} if self._nodes_in(part) else None
            return definitions.ahead_of_tables(sections, offer)
        support, history = self._support_of(part), self.graph.history and self.graph.history.whole
        remarks: list[Data | None] = []
        if support in ("delegated", "opaque"):
            mark, meaning, _ = _SUPPORT[support]
            advice = f" jit.register_decomposition({node.op!r}, fn) gives it a meaning." * (support == "opaque")
            remarks.append(panels.line(panels.strong(f"{mark.glyph} "), f"{meaning.capitalize()}.{advice}"))
        elif (decomposition := decomposition_for(node, self._graph_of(part).meta)) is not None:
            is_open = part.name in self._bodies
            switch = ("▾ Close it", "shut") if is_open else ("▸ Open it in place", "open")
            remarks += [
                panels.line(panels.span(switch[0], on_click=action(switch[1], id=part.id))),
                panels.line(muted("Here it needs no op that is drawn.")) if is_open and not part.children else None,
                definitions.function_source("Decomposition", decomposition.function),
            ]
        origin = definitions.origin(history, node) if history is not None and not part.calls else None
        kernel = definitions.kernel(self.graph.history.kernels.get(node.name)) if self.graph.history else None
        return definitions.ahead_of_tables(sections, *remarks, kernel, origin)
