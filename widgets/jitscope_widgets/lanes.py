"""The lanes of a stepped run: which task ran each of the ops around the position, and who waited for whom."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from jitscope.debug.debugger import Debugger
from jitscope.debug.stepping import TaskLog
from jitscope.draw import style, text
from jitscope.ops.record import record
from jitscope_widgets.panels import Data, action

_OPS = 12
_AHEAD = 2  # ops of room to the right of the cursor
_LANES = 6


def task_names(tasks: list[TaskLog]) -> dict[str, str]:
    """A name for each task's path: that of its fork, numbered if the fork ran more than once."""
    totals, seen = Counter(task.fork for task in tasks), Counter[object]()
    names = {}
    for task in tasks:
        seen[task.fork] += 1
        number = f" #{seen[task.fork]}" if totals[task.fork] > 1 else ""
        names[task.path] = task.path if task.fork is None else task.fork.name + number
    return names


def lanes(debugger: Debugger, devices: Mapping[str, str], forks: int, length: int) -> Data:
    """The section. Op `k` takes the time from `k` to `k + 1`; `forks` and `length` say how much room to keep."""
    position, span = debugger.position, min(_OPS, max(length, 6))
    start = max(0, min(position + _AHEAD, length) - span)
    steps = debugger.steps[start : start + span]
    tasks = debugger.tasks
    names = task_names(tasks)
    known = [task for task in tasks if task.created <= start + len(steps)]
    nearness = {step.task: abs(start + at + 1 - position) for at, step in enumerate(steps)}
    nearness[tasks[0].path] = -1
    chosen = sorted(known, key=lambda task: (nearness.get(task.path, span), -task.created))[:_LANES]
    lane_of = {task.path: lane for lane, task in enumerate(sorted(chosen, key=lambda task: task.created))}

    def bar(lane: int, begin: int, end: int, label: str, hint: str, hue: str, state: str) -> Data:
        times = {"start": max(begin - start, 0), "end": min(end - start, span)}
        words = {"label": text.printable(label), "hint": text.printable(hint)}
        return {"lane": lane, **times, **words, "hue": hue, "state": state, "action": action("seek", value=end)}

    bars = []
    for at, step in enumerate(steps, start):
        if step.task in lane_of:
            label, hue = text.op_label(step.node), style.FAMILY_HUES[record(step.node).family]
            state = "current" if at + 1 == position else "done" if at < position else "later"
            hint = f"Go to op {at + 1:,}: {label} {step.node.name}"
            bars.append(bar(lane_of[step.task], at, at + 1, label, hint, style.RED if step.error else hue, state))
    for task in chosen:
        for wait in task.waits:
            end = min(position, position if wait.end is None else wait.end - 1)
            if max(wait.start - 1, start) < end:
                label = f"‖ waits for {names[wait.target.path]}" if wait.target else "‖ waits"
                bars.append(bar(lane_of[task.path], wait.start - 1, end, label, label, style.AMBER, "suspended"))
    labels = [names[path] + (f" · {devices[path]}" if path in devices else "") for path in lane_of]
    labels += [""] * (min(_LANES, 1 + forks) - len(labels))
    ties = [
        {"lane": lane, "time": time - start, "corner": corner, "end": end - start}
        for lane, time, corner, end in _ties(debugger, chosen, lane_of, start)
    ]
    return {"type": "lanes", "lanes": labels, "bars": bars, "ties": ties, "cursor": position - start, "length": span}


def _ties(
    debugger: Debugger, tasks: list[TaskLog], lane_of: Mapping[str, int], start: int
) -> Iterator[tuple[int, float, int, float]]:
    """From each fork to its task's first op, and from each wait back to the last op of what it waited for."""
    position = debugger.position
    for task in tasks:
        if task.parent is not None and task.parent.path in lane_of and task.created <= position:
            end = position if task.started is None else min(position, task.started - 1)
            yield lane_of[task.parent.path], task.created - 0.5, lane_of[task.path], end
    for at, step in enumerate(debugger.steps[start:position], start):
        if step.node.op == "wait" and step.task in lane_of and (fork := step.node.inputs[0].node) is not None:
            awaited = [task for task in tasks if task.fork is fork and task.created <= at]
            if awaited and (ended := awaited[-1].ended) is not None:
                yield lane_of[step.task], at + 0.5, lane_of[awaited[-1].path], ended
