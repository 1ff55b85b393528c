"""The views of a comparison: its errors painted on the diff, or on the one graph that there is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from jitscope.checks.finding import Finding
from jitscope.checks.report.wording import format_error, short
from jitscope.diffing.changes import Change
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.merge import ADDED, MODIFIED, REMOVED, Merged
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style
from jitscope.ir.graph import SOURCE_OPS, Node
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data, muted, strong
from jitscope_widgets.frame.view import Page
from jitscope_widgets.inspector.contrast import Contrast
from jitscope_widgets.inspector.depth import DepthPlot
from jitscope_widgets.inspector.modules import module_section
from jitscope_widgets.views.diff import DiffView
from jitscope_widgets.views.evidence import Evidence

_PARTED = Mark("parted", "≠")
_GUILTY = Mark("failed", "✕")
_FEW_GUILTY = 16  # boxes, which can be in sight together
_ROUNDING = 1e-3  # a smaller error is painted only if the first difference is about as small


class Errors(Evidence, CanvasView):
    """What both views show of a comparison's errors: marks on the boxes, a plot, and a line for each node."""

    finding: Finding

    def read(self, finding: Finding) -> None:
        """A subclass calls this before it draws."""
        self.finding = finding
        least = min((each.error for each in finding.differences if each.error), default=math.inf)
        self._threshold: float | None = None
        if finding.verdict == "differ":
            self._threshold = min(max(_ROUNDING, finding.tolerance), 10.0 ** math.floor(math.log10(min(least, 1))))
        self._plot = DepthPlot(finding.depth)
        first, second = finding.executors
        self._contrast = Contrast(finding.differences, (first, second) if first != second else ("first", "second"))
        self._tables: dict[Outline, Data | None] = {}

    def part_of(self, node: Node) -> Part | None:
        return self.viewpoint.outline.of_node.get(((), node))

    def _go_to(self, node: Node) -> Data | None:
        part = self.part_of(node)
        return None if part is None else panels.action("go", id=part.id)

    def do_contrast(self, **changes: Any) -> None:
        """Look at another of the values that differ, or at another slice or element of it."""
        self._contrast.look(**changes)

    def with_errors(self, page: Page) -> Page:
        """The page with the table by module, the two values, and the plot."""
        if (outline := self.viewpoint.outline) not in self._tables:
            self._tables[outline] = module_section(self.finding.depth, outline, self.part_of)
        page.left = [self._tables[outline], *page.left]
        page.bottom = [self._contrast.section(), None if self._plot.is_empty else self._plot_section()]
        return page

    def _plot_section(self) -> Data:
        finding = self.finding
        guilty = [*finding.before, *finding.after, *filter(None, [finding.node])] if finding.is_narrowed else []
        if guilty and not any(point.node in guilty for point in finding.depth):  # a weight has no column
            guilty = [user for node in guilty for value in node.outputs for user in value.users()]
        return self._plot.section(self._go_to, guilty, [part.node for part in self.selected])

    def show_fault(self) -> None:
        """Bring both sides of the guilty place into sight, or of a large one, the node that the headline names."""
        finding = self.finding
        named = None if finding.node is None else self.part_of(finding.node)
        sides = [self._drawn_parts(nodes) for nodes in (finding.before, finding.after)]
        if sum(map(len, sides)) > _FEW_GUILTY:
            sides = [parts[-1:] for parts in sides if named not in parts]
        self.bring_into_sight(list(dict.fromkeys(filter(None, [named, *itertools.chain(*sides)]))))

    def _drawn_parts(self, nodes: Sequence[Node]) -> list[Part]:
        parts = list(filter(None, map(self.part_of, nodes)))
        return [part for part in parts if part.kind != "attached"] or parts

    def embeds(self) -> list[str]:
        return [*super().embeds(), "the error of each matched value"]

    def paint(self, outline: Outline, marks: dict[Part, Mark]) -> None:
        """A node whose result has parted says by how much, and a folded box gives the most in it.

        A backward op names its forward op.
        """
        worst: dict[Part, float] = {}
        for part in outline.parts:
            if part.node in self.finding.backward and part.kind == "op":
                origin = self.finding.backward[part.node]
                part.row_states = ("", *part.row_states) if part.row_states else part.row_states
                part.rows = (f"↩ backward{f' of {short(origin)}' if origin else ''}", *part.rows)
            error = self.finding.errors.get(part.node, 0.0) if part.node is not None else 0.0
            if self._threshold is not None and error >= self._threshold:
                for each in (part, *part.ancestors()):
                    worst[each] = max(worst.get(each, 0.0), error)
        for part, error in worst.items():
            mark, words = marks.get(part, Mark("")), f"{_PARTED.glyph} {self._size(error)}"
            if not part.children:
                part.row_states = (*(part.row_states or [""] * len(part.rows)), _PARTED.state)
                part.rows = (*part.rows, words)
            part.badge = " · ".join(filter(None, (mark.badge, words)))
            is_own = mark.state in (ADDED.state, REMOVED.state, _GUILTY.state)
            is_own |= mark.state == MODIFIED.state and not part.children
            marks[part] = (mark if is_own else _PARTED)._replace(badge=part.badge)

    def _size(self, error: float) -> str:
        if not math.isinf(error):
            return f"error {error:.2g}"
        return "shape or dtype" if any(each.in_form for each in self.finding.differences) else "NaN or inf"

    def error_legend(self) -> list[Data]:
        if self._threshold is None:
            return []
        meaning = f"error of {self._threshold:g} or more"
        return [panels.legend(_PARTED.glyph, meaning, style.STATE_HUES[_PARTED.state])]

    def error_line(self, node: Node) -> Data:
        error = self.finding.errors.get(node)
        if error is None:
            return panels.line(muted("Its result has no partner to be compared with."))
        is_off = self._threshold is not None and error >= self._threshold
        words = f"The sides differ here: {self._size(error)}." if error else "The sides are equal here."
        if error and (local := self.finding.local_errors.get(node)) is not None:
            words += f" On the same operands it is {format_error(local)}."
        return panels.line(panels.span(words, "failed" if is_off else "done"))


class ComparisonView(Errors, DiffView):
    def __init__(self, finding: Finding) -> None:
        assert finding.diff is not None
        self.read(finding)
        tags = dict.fromkeys(finding.unchecked, panels.span(" ? not exercised", "suspended"))
        if finding.change is not None:
            words = " ✕ changes results" if finding.is_narrowed else " ✕ likeliest"
            tags = {finding.change: panels.span(words, "failed"), **tags}
        super().__init__(finding.diff, tags)
        if finding.node is not None:
            with self.changing():
                is_whole = finding.change is not None and finding.after == finding.change.after
                if not is_whole or len(self._drawn_parts([*finding.before, *finding.after])) > _FEW_GUILTY:
                    self.select(list(filter(None, [self.part_of(finding.node)])))
                self.show_fault()

    def part_of(self, node: Node) -> Part | None:
        return super().part_of(node) or super().part_of(self.diff.nodes.get(node, node))

    def page(self) -> Page:
        page = self.with_verdict(super().page())
        return page if self.mode == "Text" else self.with_errors(page)

    def merge(self, tidy: bool) -> Merged:
        merged = super().merge(tidy)
        self.paint(merged.outline, merged.marks)
        return merged

    def legend(self) -> list[Data]:
        return super().legend() if self.mode == "Text" else [*self.error_legend(), *super().legend()]

    def remarks(self, change: Change | None) -> list[Data | None]:
        if change in self.finding.unchecked:
            words = "No trial exercised this change, so the verdict does not cover it."
            return [panels.line(panels.span(words, "suspended")), *self.evidence()]
        is_cause = change is self.finding.change or any(part.node is self.finding.node for part in self.selected)
        return self.evidence() if change is None or is_cause else []

    def inspect(self, part: Part) -> list[Data | None]:
        title, *rest = super().inspect(part)
        if part.node is None:
            return [title, *rest]
        is_cause = part.node is self.finding.node and self.current is None
        error = None if part.kind == "attached" else self.error_line(part.node)
        return [title, error, *(self.evidence() if is_cause else ()), *rest]


class OneSidedView(Errors):
    """A comparison in which a side has only values, as a plain function, a dump or a trace has."""

    def __init__(self, finding: Finding) -> None:
        self.read(finding)
        nodes = [*filter(None, [finding.node]), *finding.before, *finding.after]
        self._guilty = list(dict.fromkeys(nodes))
        self._meaning = "the sides part here" if finding.is_narrowed else "likeliest place"
        super().__init__(is_large(finding.graph))
        with self.changing():
            computing = [part for part in self._guilty_parts() if part.node and part.node.op not in SOURCE_OPS]
            if self.tidy and computing and all(part.kind == "attached" for part in computing):
                self.do_untidy()
            self.select(self._guilty_parts()[:1])
            self.show_fault()

    def _guilty_parts(self) -> list[Part]:
        return list(filter(None, map(self.part_of, self._guilty)))

    def outline(self, tidy: bool) -> Outline:
        outline = fold(flatten(self.finding.graph, tidy=tidy))
        guilty = filter(None, (outline.of_node.get(((), node)) for node in self._guilty))
        self._painted = dict.fromkeys(guilty, _GUILTY)
        self.paint(outline, self._painted)
        return outline

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        """A folded box stands for the guilty nodes that it hides."""
        boxes = map(self.viewpoint.shown_as, self._guilty_parts())
        return self._painted | {box: _GUILTY._replace(badge=box.badge) for box in boxes}

    def page(self) -> Page:
        guilty = self._guilty_parts()
        right: list[Data | None] = [panels.title(strong(" against ".join(self.finding.executors))), *self.evidence()]
        for part in self.selected[:1]:
            title, *rest = self.inspect(part)
            error = self.error_line(part.node) if part.node and part.kind != "attached" else None
            right = [title, error, *(self.evidence() if part in guilty else ()), *rest]
        marked = [panels.legend(_GUILTY.glyph, self._meaning, style.RED)] if guilty else []
        page = Page(
            [],
            controls=[*self.folding_controls(), *self.canvas_controls()],
            keys=self.canvas_keys(),
            legend=[*marked, *self.error_legend(), *self.family_legend(), *self.fold_legend()],
            right=right,
        )
        return self.with_errors(self.with_verdict(page))
