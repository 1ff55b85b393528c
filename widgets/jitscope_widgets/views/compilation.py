"""The view of `jit.torch_compile`: its graphs and breaks in order, above the passes of the chosen graph."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Self

from jitscope.draw.layout.viewpoint import Viewpoint
from jitscope.ir.graph import Graph
from jitscope.outside.compilers.compilation import Break, Compilation
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Page, View
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.views.history import HistoryView


def view_of_compilation(compilation: Compilation) -> View:
    return CompilationView(compilation) if compilation.graphs else NoGraphView(compilation)


def _explain(found: Break) -> list[Data | None]:
    details = panels.code("Dynamo says", ((line, "") for line in found.details.splitlines()))
    title = panels.title(panels.span("✂ Graph break", "suspended"))
    details |= {"wrap": True, "exported": None}  # it quotes the user's whole stack
    return [title, panels.line(found.reason), inspector.source(found.source), details]


class CompilationView(HistoryView):
    def __init__(self, compilation: Compilation, chosen: int | None = None) -> None:
        self.compilation, self.steps = compilation, [*compilation.sequence, *compilation.joint_graphs]
        self.chosen = self.steps.index(compilation.graphs[0]) if chosen is None else chosen
        self._break: Break | None = None  # the one that the inspector explains
        graph = self.steps[self.chosen]
        assert isinstance(graph, Graph)
        super().__init__(graph.history)

    def twin(self) -> Self:
        return type(self)(self.compilation, self.chosen)

    def do_choose(self, at: int) -> None:
        self.select([])
        if isinstance(step := self.steps[at], Break):
            self._break = step
            return
        self._close_debugger()
        self.chosen, self._break = at, None
        self.large = self.tidy = self._read(step.history, None)
        self.refold()
        self.viewpoint = Viewpoint(self.viewpoint.outline)
        self.bring_into_sight(list(self.frame.touched) or self.viewpoint.outline.root.children[:1])

    def do_seek(self, value: int) -> None:
        self._break = None
        super().do_seek(value)

    def _steps(self) -> Iterator[Data]:
        for at, step in enumerate(self.steps):
            words: list[Span]
            if isinstance(step, Graph):
                failed = [panels.span(" ✕ failed", "failed")] if step.history.failure else []
                words = [strong(step.name), muted(f" {inspector.sizes(list(step.nodes()))}"), *failed]
            else:
                where = step.source and f" {os.path.basename(step.source.file)}, line {step.source.line}: "
                line: list[Span] = [muted(where), step.source.text] if where and step.source else []
                words = [panels.span(f"✂ {step.reason.partition(': ')[0]}", "suspended"), *line]
            yield panels.entry(
                words, action("choose", at=at), current=at == self.chosen, depth=isinstance(step, Break) * 1
            )

    def page(self) -> Page:
        page = super().page()
        if not self.position and self.finding is None and self.history.failure is None:
            page.headline = [strong(self.compilation.name), f" compiles to {self.compilation.counts}. ", *page.headline]
        page.top = [panels.listing("Graphs and breaks", self._steps())]
        if self._break is not None and not self.selected:
            page.right = _explain(self._break)
        return page


class NoGraphView(View):
    def __init__(self, compilation: Compilation) -> None:
        self.compilation = compilation
        super().__init__()
        self.publish()

    def page(self) -> Page:
        sections = [section for each in self.compilation.breaks for section in _explain(each)]
        return Page(
            ["Dynamo captured no graph of ", strong(self.compilation.name), ", so it all runs in Python."],
            right=sections or [panels.line("It computes nothing on tensors that Dynamo follows.")],
        )
