"""The lanes of a stepped run: which task ran each of the ops around the position, and who waited for whom."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from jitscope.draw.render import style, text
from jitscope.ops.record import record
from jitscope_widgets.frame.panels import Data
from jitscope_widgets.views.debugger.moment import Moment
from jitscope_widgets.views.debugger.progress import GLYPHS

_OPS = 10
_AHEAD = 2  # ops of room to the right of the cursor
_IN_SIGHT = 6  # the others are scrolled to
_LANES = 500  # beyond this, only the tasks nearest to the one that ran last have a lane


def lanes(moment: Moment, expected: int, length: int) -> Data:
    """The section. Op `k` takes the time from `k` to `k + 1`. Room is kept for `expected` tasks and `length` ops."""
    position, span = moment.position, min(_OPS, max(length, 6))
    start = max(0, min(position + _AHEAD, length) - span)
    steps = moment.debugger.steps[start : start + span]
    current = moment.step.task if moment.step else "main"
    paths = [path for path, task in moment.tasks.items() if task.created <= start + len(steps)]
    first = max(0, min(paths.index(current) - _LANES // 2, len(paths) - _LANES))
    near = {"main", *paths[first : first + _LANES], *(step.task for step in steps)}
    lane_of = {path: lane for lane, path in enumerate(path for path in paths if path in near)}

    def bar(path: str, begin: int, end: int, label: str, hint: str, hue: str, state: str) -> Data:
        times = {"start": max(begin - start, 0), "end": min(end - start, span)}
        words = {"label": text.printable(label), "hint": text.printable(hint)}
        return {"lane": lane_of[path], **times, **words, "hue": hue, "state": state, "position": end}

    bars = []
    for at, step in enumerate(steps, start):
        label, hue = text.op_label(step.node), style.RED if step.error else style.FAMILY_HUES[record(step.node).family]
        state = "current" if at + 1 == position else "done" if at < position else "later"
        bars.append(bar(step.task, at, at + 1, label, f"Go to op {at + 1:,}: {label} {step.node.name}", hue, state))
    for path in lane_of:
        for wait in moment.tasks[path].waits:
            end = min(position, position if wait.end is None else wait.end - 1)
            if max(wait.start - 1, start) < end:
                whom = moment.names[wait.target.path] if wait.target else "" if wait.node else "its chains"
                label = f"‖ waits for {whom}" if whom else "‖ waits"
                bars.append(bar(path, wait.start - 1, end, label, label, style.AMBER, "suspended"))
    ties = [
        {"lane": lane, "time": time - start, "corner": corner, "end": end - start}
        for lane, time, corner, end in _ties(moment, lane_of, start)
        if end > start
    ]
    return {
        "type": "lanes",
        "lanes": [_heading(moment, path) for path in lane_of],
        "inSight": min(_IN_SIGHT, max(expected, len(lane_of))),
        "current": lane_of[current],
        "bars": bars,
        "ties": ties,
        "cursor": position - start,
        "length": span,
    }


def _heading(moment: Moment, path: str) -> Data:
    state = moment.state(moment.tasks[path])
    name = moment.names[path] + (f" · {moment.device(path)}" if path in moment.futures else "")
    return {"name": text.printable(name), "state": state, "glyph": GLYPHS.get(state, ""), "offer": moment.offer(path)}


def _ties(moment: Moment, lane_of: Mapping[str, int], start: int) -> Iterator[tuple[int, float, int, float]]:
    """From each fork in sight to its task's first op, and from each wait back to the last op of what it waited for."""
    position = moment.position
    for path, lane in lane_of.items():
        task = moment.tasks[path]
        if task.fork and task.parent and task.parent.path in lane_of and task.created <= position:
            end = position if task.started is None else min(position, task.started - 1)
            yield lane_of[task.parent.path], task.created - 0.5, lane, end
    for at, step in enumerate(moment.debugger.steps[start:position], start):
        if step.awaited and step.awaited in lane_of and (ended := moment.tasks[step.awaited].ended) is not None:
            yield lane_of[step.task], at + 0.5, lane_of[step.awaited], max(ended, start + 0.01)
