"""The view of one graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

from jitscope.base.words import plural
from jitscope.draw.layout.scene import Mark, Scene
from jitscope.draw.layout.viewpoint import Viewpoint
from jitscope.draw.outline.composites import body_of
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope.importers.support import support_of
from jitscope.ir.graph import Graph, Node
from jitscope.passes.registry import decomposition_for
from jitscope.profiling.costs import costs
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Dial, Page
from jitscope_widgets.inspector import definitions
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.inspector.submodels import Submodels
from jitscope_widgets.views.costs import CostsView

_SUPPORT = {
    "composite": (Mark("composite", "▸"), "composite: click the mark to open", style.BLUE),
    "delegated": (Mark("delegated", "↗"), "delegated: another library runs it, on the host", style.AMBER),
    "opaque": (Mark("opaque", "?"), "opaque: nothing here can run it", style.RED),
}


class GraphView(CanvasView):
    """A composite op opens in place. What it decomposes into is named as in a call, `op/node`."""

    double_click = "open"

    def __init__(self, graph: Graph, *, offers_costs: bool = False) -> None:
        self.graph, self._offers_costs = graph, offers_costs
        self._outlines: dict[bool, Outline] = {}
        self._bodies: dict[str, Graph] = {}  # of the composites that are open, by their parts' names
        self._support: dict[Node, str] = {}
        self._submodels = Submodels(self._graph_of)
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

    def twin(self) -> Self:
        twin = super().twin()
        if self._bodies:
            with twin.changing():
                twin._bodies, twin._outlines = dict(self._bodies), {}
                twin.refold()
                twin.select([])
                twin.bring_into_sight([])
        return twin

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

    # Other actions.

    def do_save_onnx(self, id: int) -> None:
        box = self.viewpoint.outline.parts[id]
        self.offer(f"{box.label}.onnx", self._submodels.content(box))

    def _costs_controls(self) -> list[Data]:
        if not self._offers_costs:
            return []
        hint = "Show parameters, multiply-accumulates and bytes, below this view"
        return [panels.button("Costs", action("costs"), hint=hint, pressed=self.guest is not None)]

    def do_costs(self) -> None:
        if self.guest is not None:
            self._close_costs()
        else:
            self.report("Counting")
            self.guest = CostsView(costs(self.graph))
            self._guest = self.guest.model_id

    def _close_costs(self) -> None:
        if isinstance(self.guest, CostsView):
            self._guest = ""
            self.guest.close()
            self.guest = None

    def close(self) -> None:
        self._close_costs()
        super().close()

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
            controls=[*self.folding_controls(), *self.canvas_controls(), *self._costs_controls()],
            keys=[
                *self.canvas_keys("open the selected box or composite op, or close the one around the selection"),
                panels.key("ArrowLeft", action("sibling", by=-1), "as ["),
                panels.key("ArrowRight", action("sibling", by=1), "as ]"),
            ],
            legend=[*self.family_legend(), *support, *self.order_legend(), *self.fold_legend()],
            right=self._inspector(self.selected[0]) if self.selected else self._overview,
        )

    def _inspector(self, part: Part) -> list[Data | None]:
        offer = None if self.comm is None else self._submodels.offer(part)  # a view that is being exported has no comm
        sections = definitions.ahead_of_tables(self.inspect(part), self.trace_links(), offer)
        if (node := part.node) is None:
            return sections
        support, history = self._support_of(part), self.graph.history and self.graph.history.whole
        remarks: list[Data | None] = []
        if support in ("delegated", "opaque"):
            mark, meaning, _ = _SUPPORT[support]
            advice = f" jit.register_decomposition({node.op!r}, fn) gives it a meaning." if support == "opaque" else ""
            remarks.append(panels.line(panels.strong(f"{mark.glyph} "), f"{meaning.capitalize()}.{advice}"))
        elif (decomposition := decomposition_for(node, self._graph_of(part).meta)) is not None:
            is_open = part.name in self._bodies
            switch = ("▾ Close it", "shut") if is_open else ("▸ Open it in place", "open")
            remarks += [
                panels.line(panels.span(switch[0], on_click=action(switch[1], id=part.id))),
                panels.line(muted("Here it needs no op that is drawn.")) if is_open and not part.children else None,
            ]
            sections.append(definitions.function_source("Decomposition", decomposition.function))
        origin = definitions.origin(history, node) if history is not None and not part.calls else None
        kernel = definitions.kernel(self.graph.history.kernels.get(node.name)) if self.graph.history else None
        return [*definitions.ahead_of_tables(sections, *remarks, origin), kernel]
