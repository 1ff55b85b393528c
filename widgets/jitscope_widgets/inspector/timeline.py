"""The section that shows a profile over time. It is sent once, in packed columns, and static/timeline.js zooms it."""

from __future__ import annotations

import base64
import bisect
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

from jitscope.base.words import format_seconds
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope.ops.record import record
from jitscope.profiling.profile import Profile
from jitscope_widgets.frame.panels import Data, action

_STILL_WIDTH = 900


def _packed(items: Iterable[Any], dtype: str) -> str:
    return base64.b64encode(np.fromiter(items, dtype).tobytes()).decode()


class Timeline:
    def __init__(self, profile: Profile, outline: Outline) -> None:
        spans, lanes = profile.spans, {lane: at for at, lane in enumerate(profile.lanes)}
        part_of = {node: outline.of_node[(), node] for node in {span.node for span in spans}}
        nodes = {node: at for at, node in enumerate(sorted(part_of, key=lambda node: part_of[node].id))}
        places, critical = {span: at for at, span in enumerate(spans)}, set(profile.critical_path)
        names = {task.path: task.fork.name if task.fork else task.path for task in profile.tasks}
        self._profile = profile
        self._ids = [part_of[node].id for node in nodes]
        self.section: Data = {
            "type": "timeline",
            "duration": profile.duration,
            "lanes": list(lanes),
            "nodes": [
                [
                    text.printable(text.op_label(node)),
                    text.printable(node.name),
                    style.FAMILY_HUES[record(node).family],
                    action("go", id=part_of[node].id),
                ]
                for node in nodes
            ],
            "starts": _packed((span.start for span in spans), "<f8"),
            "lengths": _packed((span.duration for span in spans), "<f4"),
            "laneOf": _packed((lanes[span.lane] for span in spans), "<u4"),
            "nodeOf": _packed((nodes[span.node] for span in spans), "<u4"),
            "critical": _packed((span in critical for span in spans), "u1"),
            "arrows": _packed((places[span] for pair in profile.arrows for span in pair), "<u4"),
            "waits": [
                [lanes[wait.lane], wait.start, wait.end, text.printable(f"‖ {names[wait.task]} waits")]
                for wait in profile.waits
            ],
        }

    def picture(self) -> str:
        """The timeline as a still SVG. Bars that start on the same pixel of a lane are drawn once."""
        profile, lanes = self._profile, {lane: 24 * at + 22 for at, lane in enumerate(self._profile.lanes)}
        left = round(max((text.width(lane, 11) for lane in lanes), default=0)) + 16
        scale, height = (_STILL_WIDTH - left - 8) / profile.duration, 24 * len(lanes) + 28
        pieces = [f'<text x="8" y="{y + 14}">{escape(lane)}</text>' for lane, y in lanes.items()]
        pieces.append(f'<text x="{left}" y="14">0</text>')
        pieces.append(
            f'<text x="{_STILL_WIDTH - 8}" y="14" text-anchor="end">{format_seconds(profile.duration)}</text>'
        )
        longest = sorted(profile.spans, key=lambda span: span.duration)
        for (y, x), span in {(lanes[each.lane], round(left + each.start * scale)): each for each in longest}.items():
            hue, width = style.FAMILY_HUES[record(span.node).family], max(1, span.duration * scale)
            paint = f'fill="{style.tint(hue, 0.28)}" stroke="{hue}"'
            pieces.append(f'<rect x="{x}" y="{y}" width="{width:.1f}" height="20" {paint}/>')
            if text.width(label := text.printable(text.op_label(span.node)), 11) < width - 6:
                pieces.append(f'<text x="{x + 4}" y="{y + 14}">{escape(label)}</text>')
        font = 'font-size="11" font-family="system-ui, Helvetica, sans-serif"'
        return f'<svg width="{_STILL_WIDTH}" height="{height}" aria-label="Timeline" {font}>{"".join(pieces)}</svg>'

    def control(self, selected: Sequence[Part]) -> Data:
        """The toolbar's switch for the critical path. It brings the selection too, as ranges of the nodes."""
        ranges = [[bisect.bisect_left(self._ids, end) for end in (part.id, part.stop)] for part in selected]
        return {"type": "timeline", "selected": ranges}
