"""The section that shows a profile over time. It is sent once, in packed columns, and static/timeline.js zooms it."""

from __future__ import annotations

import base64
import bisect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope.ops.record import record
from jitscope.profiling.profile import Profile
from jitscope_widgets.frame.panels import Data, action


def _packed(items: Iterable[Any], dtype: str) -> str:
    return base64.b64encode(np.fromiter(items, dtype).tobytes()).decode()


class Timeline:
    def __init__(self, profile: Profile, outline: Outline) -> None:
        spans, lanes = profile.spans, {lane: at for at, lane in enumerate(profile.lanes)}
        part_of = {node: outline.of_node[(), node] for node in {span.node for span in spans}}
        nodes = {node: at for at, node in enumerate(sorted(part_of, key=lambda node: part_of[node].id))}
        places, critical = {span: at for at, span in enumerate(spans)}, set(profile.critical_path)
        names = {task.path: task.fork.name if task.fork else task.path for task in profile.tasks}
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

    def control(self, selected: Sequence[Part]) -> Data:
        """The toolbar's switch for the critical path. It brings the selection too, as ranges of the nodes."""
        ranges = [[bisect.bisect_left(self._ids, end) for end in (part.id, part.stop)] for part in selected]
        return {"type": "timeline", "selected": ranges}
