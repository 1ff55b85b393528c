"""Chooses the view of a finding, and has those that mark a guilty rewrite, or guilty nodes on one graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jitscope.checks.finding import Finding
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.parts import Part
from jitscope.draw.render import style, text
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, muted, strong
from jitscope_widgets.frame.view import Page, View
from jitscope_widgets.views.comparison import ComparisonView, OneSidedView
from jitscope_widgets.views.evidence import Evidence
from jitscope_widgets.views.graph import GraphView
from jitscope_widgets.views.history import HistoryView
from jitscope_widgets.views.steps import view_of_steps


def view_of_finding(finding: Finding) -> View:
    if finding.last_history is not None:
        return RewritesView(finding.last_history, finding)
    if finding.steps:
        return view_of_steps(finding)
    if finding.diff is not None:
        return ComparisonView(finding)
    return OneSidedView(finding) if len(finding.executors) == 2 else FaultView(finding)


class RewritesView(HistoryView):
    """The history, with the verdict on its slider."""

    finding: Finding

    def _is_at_verdict(self) -> bool:
        return self.position == (self._guilty() or 0)

    def page(self) -> Page:
        return self.with_verdict(super().page()) if self._is_at_verdict() else super().page()

    def verdict(self) -> list[Data | None]:
        return self.evidence() if self._is_at_verdict() else []


class FaultView(Evidence, GraphView):
    """The node at which a NaN began, or the two that race."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding
        self._guilty = list(finding.race or filter(None, [finding.node]))
        self._meaning = "race" if finding.race else "began here"
        super().__init__(finding.graph)
        with self.changing():
            if self.tidy and any(part.kind == "attached" for part in self._guilty_parts()):
                self.do_untidy()
            self.select(self._guilty_parts())
            self.bring_into_sight(self.selected)

    def _guilty_parts(self) -> list[Part]:
        parts = self.viewpoint.outline.of_node
        return [parts[(), node] for node in self._guilty if ((), node) in parts]

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        """Only a guilty node is marked, or else the folded box that hides it."""
        mark = Mark("failed", "✕", f"✕ {self._meaning}")
        return {self.viewpoint.shown_as(part): mark for part in self._guilty_parts()}

    def page(self) -> Page:
        page, guilty = self.with_verdict(super().page()), self._guilty_parts()
        if guilty:
            page.legend = [panels.legend("✕", self._meaning, style.RED), *page.legend]
        if not self.selected or self.selected[0] in guilty:
            links = (
                [
                    panels.span(part.label, "strong", panels.action("go", id=part.id)),
                    muted(text.clip_start(part.name, 40)),
                ]
                for part in guilty
            )
            heading = "In the order that changes the result" if self.finding.race else "Where it began"
            lead = panels.table(heading, links) or panels.title(strong(self.finding.headline))
            page.right = [lead, *self.evidence(), *page.right]
        return page
