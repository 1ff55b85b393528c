"""The view of a profile: why the run took as long as it did, its timeline, and its costs painted on the graph."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from jitscope.base.words import format_bytes, format_seconds, plural
from jitscope.draw.figures.shading import Shading
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, svg, text
from jitscope.ir.graph import Node
from jitscope.profiling.profile import Profile
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView, Tour
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Dial, Page
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.inspector.kernels import Kernels
from jitscope_widgets.inspector.timeline import Timeline

_RUNS, _SECONDS, _BYTES, _CRITICAL = range(4)  # the columns of a cost
_PAINTS = {"time": (_SECONDS, format_seconds), "memory": (_BYTES, format_bytes)}
_RANKED = 10


class ProfileView(CanvasView):
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.paint = "time"
        self._headline = _explanation(profile)
        self._costs, self._kernels = _costs(profile), Kernels(profile.kernels)
        super().__init__(is_large(profile.graph))
        self.bring_into_sight([self.viewpoint.shown_as(part) for part in self._shadings[self.paint].ranked[:1]])
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        root = flatten(self.profile.graph, tidy=tidy)
        for part in root.walk():
            if part.kind == "op" and part.node in self._costs:
                cost = sum(self._costs[each.node] for each in part.walk() if each.node in self._costs)
                part.rows = (*part.rows, *filter(None, [_summary(np.asarray(cost)), self._kernels.label(part.node)]))
        outline = fold(root)
        self._shadings = {
            paint: Shading(outline, {node: cost[column] for node, cost in self._costs.items()}, written)
            for paint, (column, written) in _PAINTS.items()
        }
        self._timeline = Timeline(self.profile, outline)
        return outline

    def _cost(self, part: Part) -> np.ndarray:
        """That of a part and all inside it."""
        inside = (each.node for each in self.viewpoint.outline.inside(part))
        return sum((self._costs[node] for node in inside if node in self._costs), np.zeros(4))

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return self._shadings[self.paint].marks(shown, self.viewpoint.opened)

    def still(self) -> str:
        return svg.stacked(self._timeline.picture(), super().still())

    def dials(self) -> list[Dial]:
        return [Dial("shadings", "paint", "by", list(_PAINTS), self.paint)]

    def tour(self) -> Tour:
        return Tour(dict(enumerate(self._shadings[self.paint].ranked)), "rank")

    def embeds(self) -> list[str]:
        return ["the time and the size of the results of each op"]

    def do_paint(self, by: str) -> None:
        self.paint = by

    def do_rank(self, by: int) -> None:
        """Move the selection through the ops, from the costliest down."""
        if ranked := self._shadings[self.paint].ranked:
            here = next((ranked.index(part) for part in self.selected[:1] if part in ranked), -1)
            self.do_go(ranked[min(max(here + by, 0), len(ranked) - 1)].id)

    def do_save_trace(self) -> None:
        self.offer(f"{self.profile.graph.name}.trace.json", json.dumps(self.profile.trace()).encode())

    def page(self) -> Page:
        hints = {"time": "Shade each node by its time", "memory": "Shade each node by the size of its results"}
        return Page(
            self._headline,
            controls=[
                *(
                    panels.button(paint.title(), action("paint", by=paint), hint=hint, pressed=paint == self.paint)
                    for paint, hint in hints.items()
                ),
                self._timeline.control(self.selected),
                *self.canvas_controls(),
                panels.button("Save trace", action("save_trace"), hint="Chrome trace JSON, which Perfetto opens"),
            ],
            keys=[
                panels.key("ArrowRight", action("rank", by=1), "select the next costliest op"),
                panels.key("ArrowLeft", action("rank", by=-1), "select the op that costs more"),
                *self.canvas_keys(),
            ],
            legend=[
                panels.legend("■", f"stronger: more {self.paint}", style.HEAT),
                panels.legend("━", "critical path"),
                *([panels.legend("‖", "suspended", style.AMBER)] if self.profile.waits else []),
                *([panels.legend("↘", "fork, or result")] if self.profile.arrows else []),
                *self.fold_legend(),
            ],
            right=self._of_part(self.selected[0]) if self.selected else self._overview(),
            bottom=[self._timeline.section],
        )

    def _overview(self) -> list[Data | None]:
        column, written = _PAINTS[self.paint]
        rows = (
            [
                panels.span(written(self._costs[part.node][column]), "figure"),
                inspector.link_to(part, text.titled(part.name, part.label)),
            ]
            for part in self._shadings[self.paint].ranked[:_RANKED]
            if part.node is not None
        )
        counts = f"{plural(len(self.profile.spans), 'op')} in {plural(len(self.profile.tasks), 'task')}"
        return [
            panels.title(strong(self.profile.graph.name), muted(f" · {counts}")),
            panels.line(muted("Click a bar or a node to inspect it.")),
            panels.table(f"Most {self.paint}", rows),
        ]

    def _of_part(self, part: Part) -> list[Data | None]:
        title, *rest = self.inspect(part)
        runs, seconds, size, critical = self._cost(part)
        if not runs:
            return [title, panels.line(muted("It did not run.")) if part.count else None, *rest]
        rows = [
            ("time", f"{format_seconds(seconds)}, {self._shadings['time'].share(part)} of all ops' time"),
            ("ops run", f"{runs:,.0f}, {format_seconds(seconds / runs)} each" if runs > 1 else ""),
            ("results", f"{format_bytes(size)}, {self._shadings['memory'].share(part)} of all" if size else ""),
            ("critical path", f"{format_seconds(critical)} lies on it" if critical else "not on it"),
        ]
        figures = panels.table("", ([muted(name), words] for name, words in rows if words))
        members = self._kernels.members(part.node, self.viewpoint.outline)
        return [title, figures, *members, *rest, *self._kernels.code(part.node)]


def _explanation(profile: Profile) -> list[Span]:
    """The figures of `explain` in one paragraph, and each cause on a line of its own."""
    first, *rest = profile.explain().split("\n")
    figures = [line for line in rest if line.startswith(("Overlap", "Speed-up"))]
    devices = sorted({lane.partition(" ")[0] for lane in profile.lanes if ":" in lane})
    used = [f"It used {', '.join(map(text.device_label, devices))}."] if devices else []
    causes = (panels.span(line, "apart") for line in rest if line not in figures)
    return [strong(first), " ".join(["", *used, *figures]), *causes]


def _costs(profile: Profile) -> dict[Node, np.ndarray]:
    """The columns of each node that ran."""
    runs, size, critical = Counter[Node](), Counter[Node](), dict[Node, float]()
    for span in profile.spans:
        runs[span.node] += 1
        size[span.node] += span.nbytes
    for span in profile.critical_path:
        critical[span.node] = critical.get(span.node, 0) + span.duration
    return {
        node: np.array([runs[node], seconds, size[node], critical.get(node, 0)])
        for node, seconds in profile.seconds_by_node().items()
    }


def _summary(cost: np.ndarray) -> str:
    return format_seconds(cost[_SECONDS]) + (f" · {format_bytes(cost[_BYTES])}" if cost[_BYTES] else "")
