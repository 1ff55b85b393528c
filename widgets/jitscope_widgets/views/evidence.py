"""What every view of a finding has: its sentence, its evidence, and the ways to go on from it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jitscope.base.words import plural, tell_apart
from jitscope.checks.report.sentences import unchecked_change
from jitscope.draw.render import text
from jitscope.numerics.tolerance import Difference
from jitscope.stepping.debugger import Debugger
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Page
from jitscope_widgets.inspector import definitions
from jitscope_widgets.views.debugger.host import DebuggerHost

_ROWS = 4
_LISTED_TRIALS = 12
_TONES = {"agree": "good", "differ": "bad", "unknown": "unknown"}


def details(lines: str) -> list[Data]:
    """Spans that put each of some lines under a headline."""
    return [{**panels.span("", "detail"), "text": f"\n{text.printable(line)}"} for line in lines.split("\n") if line]


class Evidence(DebuggerHost):
    """A base for a view that has a `finding`, or may come to have one, ahead of the view that draws it."""

    finding: Any

    def with_verdict(self, page: Page) -> Page:
        page.headline = [strong(self.finding.headline), *details(self.finding.explanation)]
        page.tone = "" if self.finding.ok and self.finding.unchecked else _TONES[self.finding.verdict]
        return page

    def embeds(self) -> list[str]:
        if self.finding is None:
            return super().embeds()
        found = ["the first elements that differ"] if self.finding.differences else []
        found += ["the ranges of the guilty op's operands"] if self.finding.operands else []
        return [*super().embeds(), *found]

    def evidence(self) -> list[Data | None]:
        finding = self.finding
        sides = ("usual", "this order") if finding.kind == "check_schedules" else ("before", "after")
        first = {each.name: each for each in finding.differences}
        headings = zip(("First difference", "In the result"), first.values(), strict=False)
        differences = [list(_difference(heading, each, sides)) for heading, each in headings]
        buttons = []
        if finding.stops:
            buttons.append(self.debug_button())
        if finding.make_case:
            buttons.append(panels.button("Save smallest case", action("save_case")))
        return [
            *(differences[0] if differences else ()),
            panels.table("Operands", ([str(each)] for each in finding.operands)),
            {"type": "buttons", "buttons": buttons, "exported": None} if buttons else None,
            definitions.kernel(getattr(finding.cause, "generated", None)),
            *self._checked(),
            *(section for each in differences[1:] for section in each),
        ]

    def _checked(self) -> Iterator[Data]:
        finding = self.finding
        noun = "schedule" if finding.kind == "check_schedules" else "input set"
        if finding.matched[1]:
            matched, values = finding.matched
            words = f"{matched:,} of {plural(values, 'value')} compared, on {plural(len(finding.tried), noun)}"
        else:
            words = plural(len(finding.tried), noun) if finding.tried else "One run, on the given inputs"
        kinds = list(dict.fromkeys(finding.tried))
        listed = "; ".join(kinds[:_LISTED_TRIALS]) + ("; …" if len(kinds) > _LISTED_TRIALS else "")
        found = f" Found with {finding.tried[-1]}." if finding.matched[1] and finding.differences else ""
        yield {**panels.line(f"{words}.{found}"), "heading": "Checked"}
        if len(kinds) > 1:
            yield panels.line(muted(f"Tried: {listed}."))
        unchecked = ([unchecked_change(change)] for change in finding.unchecked)
        yield from filter(None, [panels.table("Not exercised", unchecked, _LISTED_TRIALS)])
        remarks = [remark for remark in finding.remarks if remark not in finding.explanation]
        yield from map(panels.line, remarks[:_LISTED_TRIALS])

    def debug_controls(self, obstacle: str) -> list[Data]:
        return []  # the evidence has the button

    def debugger_here(self) -> Debugger:
        return self.finding.debug("both" if len(self.finding.stops) == 2 else None)

    def do_save_case(self) -> None:
        self.report("Shrinking the case")
        with tempfile.TemporaryDirectory() as folder:
            self.offer("case.zip", self.finding.save(Path(folder) / "case.zip").read_bytes())


def _difference(heading: str, difference: Difference, sides: tuple[str, str]) -> Iterator[Data | None]:
    rows: list[list[Span]] = [[muted("at"), *map(muted, sides)]]
    for row in difference.rows[:_ROWS]:
        before, after = (each.replace("-", "−", row.at is not None) for each in tell_apart(row.before, row.after))
        rows.append([str(list(row.at)) if row.at else "", before, panels.span(after, "failed")])
    extent = f": {difference.count:,} of {plural(difference.size, 'element')}" if difference.size > 1 else ""
    yield {**panels.line(text.clip_start(difference.name, 70), muted(extent)), "heading": heading}
    table = panels.table("", rows)
    yield table and {**table, "figures": not difference.in_form}
