"""The sections with which a precision view repairs: the curve, and the goal with its result. See static/plots.js."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence

from jitscope.base.words import plural
from jitscope.checks.precision.report import Precision
from jitscope.checks.precision.sites import Site
from jitscope.checks.report.wording import format_error
from jitscope.errors import ArgumentError, Error
from jitscope.numerics.gates import Gates, are_named_scores
from jitscope_widgets.frame import menus, panels
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong

_GATE = re.compile(r"(?:(?:max_|min_)?(error|top-?1|kl)\s*[=<>≤≥:]*\s*)?([\d.]+(?:e[-+]?\d+)?)(%?)", re.IGNORECASE)
_GATES = {"": "max_error", "error": "max_error", "top1": "min_top1", "kl": "max_kl"}
_ROOM = 70  # pixels that the picture gives up for the section
_EXAMPLE = "0.01, or min_top1=0.99, or max_kl=0.02"


def read_goal(typed: str) -> Gates:
    """The gates in a typed line. A number alone is an error.

    >>> print(read_goal("0.05, top-1 ≥ 99%"))
    max_error=0.05, min_top1=0.99
    """
    bounds = {}
    try:
        for name, number, percent in _GATE.findall(typed):
            bounds[_GATES[name.lower().replace("-", "")]] = float(number) / (100 if percent else 1)
    except ValueError:
        bounds = {}
    if not bounds or _GATE.sub("", typed).strip(", "):
        raise ArgumentError(f"A goal is such as {_EXAMPLE}, and not {typed.strip()!r}.")
    return Gates(**bounds)


def curve_section(report: Precision, back: Sequence[Site] | None) -> Data:
    curve = report.curve
    most = max((point.error for point in curve if point.error < math.inf), default=0) or 1
    points = [
        {
            "height": round(min(error / most, 1), 3),
            "figures": [str(count), format_error(error), f"{narrow:.0%}"],
            "name": f"Put back {plural(count, 'site')}",
            "action": action("put_back", count=count),
            "chosen": back is not None and list(back) == report.sites[:count],
        }
        for count, error, narrow in curve
    ]
    return {"type": "curve", "points": points, "rows": ["sites put back", "error", "weights still narrow"]}


def repair_section(report: Precision, back: Sequence[Site] | None, goal: Gates | None) -> Data:
    """The field for a goal, and once sites are put back, what was measured and the two ways to take it along."""
    section: Data = {"type": "repair", "field": menus.field("Goal", action("goal"), _EXAMPLE), "exported": None}
    section |= {"goal": "" if goal is None else str(goal), "room": _ROOM}
    if back is None:
        return section | {"result": [muted("Type a goal and press Enter, or click a point of the curve.")]}
    result = _result(report, back, goal)
    try:
        names = json.dumps(report.names(back), ensure_ascii=False) if back else None
    except Error as error:
        names = None
        result.append(muted(f" {error}"))
    is_torch = any(region.module is not None for site in report.sites for region in site.regions)
    download = None if is_torch else action("save_repair")
    return section | {"result": panels.spans(result), "names": names, "download": download}


def _result(report: Precision, back: Sequence[Site], goal: Gates | None) -> list[Span]:
    outcome = report.outcome(back)
    figures = [f"the error is {format_error(outcome.error)}"]
    asks_for_rows = goal is not None and (goal.min_top1 is not None or goal.max_kl is not None)
    for name in [each for each in outcome.scores if asks_for_rows or are_named_scores(each)][:1]:
        if (found := outcome.metrics[name]).rows:
            figures += [f"top-1 of {name} agrees on {found.agreeing_rows}", f"KL is {found.kl:.2g}"]
    spans: list[Span] = [
        f"With {len(back):,} of {plural(len(report.sites), 'site')} put back, ",
        strong(", ".join(figures)),
        f", as {report.runner} runs it. {report.narrow(back):.0%} of the narrow weights stay.",
    ]
    if outcome.damage:
        spans.append(panels.span(f" But {outcome.damage}.", "failed"))
    return spans
