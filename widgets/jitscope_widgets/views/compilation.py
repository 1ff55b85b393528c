"""The view of `jit.torch_compile`: its graphs and breaks in order, above the passes of the chosen graph."""

from __future__ import annotations

import bisect
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Self

from jitscope.checks.finding import Finding
from jitscope.draw.layout.viewpoint import Viewpoint
from jitscope.ir.graph import Graph
from jitscope.outside.compilers.compilation import Break, Compilation
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Dial, Page, View
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.views.history import HistoryView, opening, verdict_words


def view_of_compilation(compilation: Compilation) -> View:
    return CompilationView(compilation) if compilation.graphs else NoGraphView(compilation)


def _explain(found: Break) -> list[Data | None]:
    details = panels.code("Dynamo says", ((line, "") for line in found.details.splitlines()))
    title = panels.title(panels.span("✂ Graph break", "suspended"))
    details |= {"wrap": True, "exported": None}  # it quotes the user's whole stack
    return [title, panels.line(found.reason), inspector.source(found.source), details]


class CompilationView(HistoryView):
    """`chosen` is the number of a graph or a break among the `steps`. A break shows with the graph that it ends.

    The positions of all steps are also numbered in one row, as places, so that a file can turn them with one dial.
    """

    def __init__(self, compilation: Compilation) -> None:
        self.compilation, self.steps = compilation, [*compilation.sequence, *compilation.joint_graphs]
        self.findings: dict[int, Finding] = {}  # of the graphs that were checked, by their numbers
        self.chosen = self._shown = self.steps.index(compilation.graphs[0])
        counts = (len(step.history.whole.rewrites) + 1 if isinstance(step, Graph) else 1 for step in self.steps)
        self._firsts = list(itertools.accumulate(counts, initial=0))  # the first place of each step, and the end
        super().__init__(compilation.graphs[0].history)

    def twin(self) -> Self:
        twin = type(self)(self.compilation)
        twin.findings, twin.finding = dict(self.findings), self.findings.get(twin.chosen)
        return twin

    def dials(self) -> list[Dial]:
        first, firsts = self._firsts[self._shown], self._firsts
        place = first + self.position if self.chosen == self._shown else firsts[self.chosen]
        shortcuts: dict[str, Callable[..., int]] = {
            "seek": lambda value: first + value,
            "move": lambda by: first + self._moved(by),
            "choose": self._opening,
        }
        ends = {*map(self._opening, range(len(self.steps))), *firsts, *(each - 1 for each in firsts)}
        return [Dial("positions", "visit", "value", range(firsts[-1]), place, shortcuts, headings=None, landmarks=ends)]

    def embeds(self) -> list[str]:
        held = super().embeds()
        if any(not finding.ok for finding in self.findings.values()):
            held += ["the first elements that differ", "the ranges of the guilty op's operands"]
        return list(dict.fromkeys(held))

    def slider(self) -> Data:
        return super().slider() | {"action": action("visit"), "first": self._firsts[self._shown]}

    def _opening(self, at: int) -> int:
        """The place at which a step opens."""
        step = self.steps[at]
        return self._firsts[at] + (opening(step.history, self.findings.get(at)) if isinstance(step, Graph) else 0)

    def do_choose(self, at: int) -> None:
        self.select([])
        self.do_visit(self._opening(at))

    def do_visit(self, value: int) -> None:
        at = bisect.bisect(self._firsts, value) - 1
        graphs = {number: step for number, step in enumerate(self.steps) if isinstance(step, Graph)}
        shown = max((number for number in graphs if number <= at), default=min(graphs))
        if shown != self._shown:
            self.select([])
            self._close_debugger()
            self._shown = shown
            self.large = self.tidy = self._read(graphs[shown].history, self.findings.get(shown))
            self.refold()
            self.viewpoint = Viewpoint(self.viewpoint.outline)
        self.do_seek(value - self._firsts[at])
        self.chosen = at
        if not self.position:
            self.bring_into_sight(self.viewpoint.outline.root.children[:1])

    def do_seek(self, value: int) -> None:
        self.chosen = self._shown
        super().do_seek(value)

    def do_check(self) -> None:
        super().do_check()
        self.findings[self._shown] = self.finding

    def _steps(self) -> Iterator[Data]:
        for at, step in enumerate(self.steps):
            words: list[Span]
            if isinstance(step, Graph):
                failed = [panels.span(" ✕ failed", "failed")] if step.history.failure else []
                verdict: list[Span] = [" ", verdict_words(self.findings[at])] if at in self.findings else []
                words = [strong(step.name), muted(f" {inspector.sizes(list(step.nodes()))}"), *failed, *verdict]
            else:
                where = step.source and f" {os.path.basename(step.source.file)}, line {step.source.line}: "
                line: list[Span] = [muted(where), step.source.text] if where and step.source else []
                words = [panels.span(f"✂ {step.reason.partition(': ')[0]}", "suspended"), *line]
            yield panels.entry(
                words, action("choose", at=at), current=at == self.chosen, depth=int(isinstance(step, Break))
            )

    def page(self) -> Page:
        page = super().page()
        if not self.position and self.finding is None and self.history.failure is None:
            page.headline = [strong(self.compilation.name), f" compiles to {self.compilation.counts}. ", *page.headline]
        page.top = [panels.listing("Graphs and breaks", self._steps())]
        if isinstance(step := self.steps[self.chosen], Break) and not self.selected:
            page.right = _explain(step)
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
