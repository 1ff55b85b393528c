"""The view of a comparison with `generate=`: a strip of its steps above the view of one of them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitscope.checks.finding import DecodedStep, Finding
from jitscope.checks.report.wording import format_error
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, action
from jitscope_widgets.frame.view import Page, View
from jitscope_widgets.views.comparison import ComparisonView, Errors, OneSidedView

_DECADES = 9  # the most that the strip spans; a smaller figure lies at its foot
_NUMBERED = 16  # about so many steps show their number


def view_of_steps(finding: Finding) -> View:
    return OneSidedStepsView(finding) if finding.diff is None else StepsView(finding)


class _SameWidget(View):
    """Lets a view be set up again for another object, and stay the widget that it is."""

    def __init__(self) -> None:
        if not hasattr(self, "_busy"):
            super().__init__()


class _Strip(Errors):
    """A base ahead of the view that draws one step. `whole` is the finding of all steps."""

    def __init__(self, finding: Finding) -> None:
        self.whole = finding
        super().__init__(finding)  # type: ignore[arg-type]

    def do_step(self, step: int) -> None:
        if step != self.finding.shown_step:
            self.report(f"Decoding up to step {step}")
            finding, sightings = self.whole.at_step(step), self._sightings
            names = [part.name for part in self.selected]
            self._close_debugger()
            super().__init__(finding)  # type: ignore[arg-type]
            if finding.node is None:  # the same place, as it is at this step
                outline = self.viewpoint.outline
                self.select([outline.named[name] for name in names if name in outline.named])
                self.bring_into_sight(self.selected or outline.root.children)
            self._sightings += sightings + 1

    def embeds(self) -> list[str]:
        return [*super().embeds(), "the tokens that each side chooses"]

    def page(self) -> Page:
        page, shown = super().page(), self.finding.shown_step or 0
        page.top = [_section(self.whole.steps, shown, self.whole.step), *page.top]
        for key, step, words in ((",", shown - 1, "previous"), (".", shown + 1, "next")):
            if 0 <= step < len(self.whole.steps):
                page.keys = [*page.keys, panels.key(key, action("step", step=step), f"open the {words} step")]
        return page


class StepsView(_Strip, ComparisonView, _SameWidget):
    pass


class OneSidedStepsView(_Strip, OneSidedView, _SameWidget):
    pass


def _section(steps: Sequence[DecodedStep], shown: int, guilty: int | None) -> Data:
    """Errors and KL share one scale of decades."""
    errors, divergences = ([x for x in each if 0 < x < math.inf] for each in zip(*(x[:2] for x in steps), strict=True))
    top = math.ceil(math.log10(max([*errors, *divergences], default=1)))
    foot = max(top - _DECADES, math.floor(math.log10(min([*errors, *divergences], default=1))) - 1)

    def height(figure: float) -> float | None:
        if math.isnan(figure):
            return None
        return round(min(1, max(0, (math.log10(figure) - foot) / (top - foot))), 3) if figure else 0

    every = math.ceil(len(steps) / _NUMBERED)
    columns = [
        {
            "error": height(each.error),
            "kl": height(each.kl),
            "guilty": at == guilty,
            "parts": each.tokens[0] != each.tokens[1],
            "number": "" if at % every else str(at),
            "hint": _hint(at, each),
            "action": action("step", step=at),
        }
        for at, each in enumerate(steps)
    ]
    ticks = [(height(10.0**power), f"{10.0**power:g}") for power in range(top, foot - 1, -math.ceil((top - foot) / 2))]
    return {"type": "steps", "columns": columns, "ticks": ticks if errors else [], "current": shown}


def _hint(at: int, step: DecodedStep) -> str:
    parts = [f"error {format_error(step.error)}"]
    if not math.isnan(step.kl):
        parts.append(f"KL {format_error(step.kl)}")
    if step.cache_error:
        parts.append(f"error of the cache {format_error(step.cache_error)}")
    if other := next(((mine, theirs) for mine, theirs in zip(*step.tokens, strict=True) if mine != theirs), None):
        parts.append(f"token {other[0]} against {other[1]}")
    return f"Step {at}: {', '.join(parts)}"
