"""The views of findings: the error painted on a diff, or the guilty nodes marked on a graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from jitscope.checks.finding import Finding
from jitscope.checks.report.wording import format_error
from jitscope.diffing.changes import Change
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.merge import ADDED, MODIFIED, REMOVED, Merged
from jitscope.draw.outline.parts import Part
from jitscope.draw.render import style, text
from jitscope.ir.graph import Node
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, muted, strong
from jitscope_widgets.frame.view import Page, View
from jitscope_widgets.inspector.depth import DepthPlot
from jitscope_widgets.views.diff import DiffView
from jitscope_widgets.views.evidence import Evidence
from jitscope_widgets.views.graph import GraphView
from jitscope_widgets.views.history import HistoryView

_PARTED = Mark("parted", "≠")
_ROUNDING = 1e-3  # a smaller error is painted only if the first difference is about as small


def view_of_finding(finding: Finding) -> View:
    if finding.last_history is not None:
        return RewritesView(finding.last_history, finding)
    return ComparisonView(finding) if finding.diff is not None else FaultView(finding)


class ComparisonView(Evidence, DiffView):
    def __init__(self, finding: Finding) -> None:
        assert finding.diff is not None
        self.finding = finding
        least = min((each.error for each in finding.differences if each.error), default=math.inf)
        self._threshold = (
            None
            if finding.ok
            else min(max(_ROUNDING, finding.tolerance), 10.0 ** math.floor(math.log10(min(least, 1))))
        )
        self._plot = DepthPlot(finding.depth)
        tags = dict.fromkeys(finding.unchecked, panels.span(" ? not exercised", "suspended"))
        if finding.change is not None:
            words = " ✕ changes results" if finding.is_narrowed else " ✕ likeliest"
            tags = {finding.change: panels.span(words, "failed"), **tags}
        super().__init__(finding.diff, tags)
        if finding.node is not None and (finding.change is None or finding.after != finding.change.after):
            with self.changing():
                self.select(list(filter(None, [self._part_of(finding.node)])))
                self.bring_into_sight(self.selected)

    def _part_of(self, node: Node) -> Part | None:
        assert self.finding.diff is not None
        parts = self.viewpoint.outline.of_node
        return parts.get(((), node)) or parts.get(((), self.finding.diff.nodes.get(node, node)))

    def page(self) -> Page:
        page = self.with_verdict(super().page())
        if not self._plot.is_empty and self.mode != "Text":
            guilty = [*self.finding.after, *filter(None, [self.finding.node])] if self.finding.is_narrowed else []
            if guilty and not any(point.node in guilty for point in self.finding.depth):  # a weight has no column
                guilty = [user for node in guilty for value in node.outputs for user in value.users()]
            page.bottom = [self._plot.section(self._go_to, guilty, [part.node for part in self.selected])]
        return page

    def _go_to(self, node: Node) -> Data | None:
        part = self._part_of(node)
        return None if part is None else panels.action("go", id=part.id)

    def embeds(self) -> list[str]:
        return [*super().embeds(), "the error of each matched value"]

    def merge(self, tidy: bool) -> Merged:
        """A node whose result has parted says by how much, and a folded box gives the most in it."""
        merged = super().merge(tidy)
        worst: dict[Part, float] = {}
        for part in merged.outline.parts:
            error = self.finding.errors.get(part.node, 0.0) if part.node is not None else 0.0
            if self._threshold is not None and error >= self._threshold:
                for each in (part, *part.ancestors()):
                    worst[each] = max(worst.get(each, 0.0), error)
        for part, error in worst.items():
            mark, words = merged.marks.get(part, Mark("")), f"{_PARTED.glyph} {self._size(error)}"
            if not part.children:
                part.row_states = (*(part.row_states or [""] * len(part.rows)), _PARTED.state)
                part.rows = (*part.rows, words)
            part.badge = " · ".join(filter(None, (mark.badge, words)))
            is_own = mark.state in (ADDED.state, REMOVED.state) or (mark.state == MODIFIED.state and not part.children)
            merged.marks[part] = (mark if is_own else _PARTED)._replace(badge=part.badge)
        return merged

    def _size(self, error: float) -> str:
        if not math.isinf(error):
            return f"error {error:.2g}"
        return "shape or dtype" if any(each.in_form for each in self.finding.differences) else "NaN or inf"

    def legend(self) -> list[Data]:
        if self._threshold is None or self.mode == "Text":
            return super().legend()
        meaning = f"error of {self._threshold:g} or more"
        return [panels.legend(_PARTED.glyph, meaning, style.STATE_HUES[_PARTED.state]), *super().legend()]

    def remarks(self, change: Change | None) -> list[Data | None]:
        if change in self.finding.unchecked:
            return [
                panels.line(
                    panels.span("No trial exercised this change, so the verdict does not cover it.", "suspended")
                ),
                *self.evidence(),
            ]
        is_cause = change is self.finding.change or any(part.node is self.finding.node for part in self.selected)
        return self.evidence() if change is None or is_cause else []

    def inspect(self, part: Part) -> list[Data | None]:
        title, *rest = super().inspect(part)
        if part.node is None or part.kind == "attached":
            return [title, *rest]
        error = self.finding.errors.get(part.node)
        if error is None:
            verdict = muted("Its result has no partner to be compared with.")
        else:
            is_off = self._threshold is not None and error >= self._threshold
            words = f"The graphs differ here: {self._size(error)}." if error else "The graphs are equal here."
            if error and (local := self.finding.local_errors.get(part.node)) is not None:
                words += f" On the same operands it is {format_error(local)}."
            verdict = panels.span(words, "failed" if is_off else "done")
        is_cause = part.node is self.finding.node and self.current is None
        return [title, panels.line(verdict), *(self.evidence() if is_cause else ()), *rest]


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
