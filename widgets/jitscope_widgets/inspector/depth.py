"""The section that plots errors along a graph's depth. static/depth.js draws it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from jitscope.checks.finding import DepthPoint
from jitscope.checks.report import wording
from jitscope.draw.render import text
from jitscope.ir.graph import Node
from jitscope_widgets.frame.panels import Data

_COLUMNS = 240
_DECADES = 8  # at most. A smaller error stands at the bottom


class DepthPlot:
    """One column for each point, or for each run of points if there are many: it then shows the largest errors."""

    def __init__(self, points: Sequence[DepthPoint]) -> None:
        width = -(-len(points) // _COLUMNS) or 1
        self._runs = [points[start : start + width] for start in range(0, len(points), width)]
        measured = [error for point in points for error in (point.accumulated, point.local)]
        errors = [error for error in measured if error and error < math.inf]
        self._top = min(3, math.ceil(math.log10(max(errors, default=1.0))))
        self._bottom = min(self._top - 2, max(self._top - _DECADES, math.floor(math.log10(min(errors, default=0.01)))))
        self.is_empty = len(points) < 3 or not any(point.accumulated for point in points)

    def _height(self, error: float) -> float:
        """From 0 to 1. Only an error of 0 has no height at all."""
        if not error:
            return 0
        return round(min(max((math.log10(error) - self._bottom) / (self._top - self._bottom), 0.03), 1), 3)

    def section(
        self, go_to: Callable[[Node], Data | None], guilty: Sequence[Node], selected: Sequence[Node | None]
    ) -> Data:
        def column(run: Sequence[DepthPoint]) -> Data:
            worst = max(run, key=lambda point: (point.node in guilty, point.stands_out, point.local or 0))
            accumulated = max(point.accumulated for point in run)
            local = "not measured" if worst.local is None else wording.format_error(worst.local)
            return {
                "local": self._height(worst.local or 0),
                "accumulated": self._height(accumulated),
                "guilty": worst.node in guilty,
                "hint": text.printable(
                    f"{wording.named(worst.node)}: local {local}, accumulated {wording.format_error(accumulated)}"
                ),
                "action": go_to(worst.node),
            }

        step = -(-(self._top - self._bottom) // 3)
        return {
            "type": "depth",
            "columns": list(map(column, self._runs)),
            "ticks": [
                [self._height(10.0**power), f"1e{power}" if power else "1"]
                for power in range(self._top, self._bottom, -step)
            ],
            "current": next((at for at, run in enumerate(self._runs) if any(x.node in selected for x in run)), None),
        }
