"""The tasks of a run at one position, gathered once for all the pieces of a page."""

from __future__ import annotations

import dataclasses
from collections import Counter

from jitscope.draw.render.text import device_label
from jitscope.stepping.cursor import FutureState
from jitscope.stepping.debugger import Debugger
from jitscope.stepping.run import TaskLog
from jitscope_widgets.frame.panels import Data, action


class Moment:
    def __init__(self, debugger: Debugger, side: int = 0) -> None:
        """`side` is 1 for the second of two runs in step."""
        self.debugger, self.side = debugger, side
        self.position = debugger.position
        self.step = debugger.steps[self.position - 1] if self.position else None
        self.tasks = {task.path: task for task in debugger.tasks}
        self.futures = {future.task: future for future in shown_futures(debugger)}
        self.ready = dict.fromkeys(debugger.ready)
        self.names = _names(list(self.tasks.values()))
        self.failure = next(filter(None, (task.error for task in self.tasks.values())), None)
        self._at = self.position + debugger.done  # the end of a run may come after its last op

    def state(self, task: TaskLog) -> str:
        if task.path in self.futures:
            return self.futures[task.path].state
        return task.state(self._at) if task.created <= self._at else ""

    def device(self, path: str) -> str:
        return device_label(self.futures[path].device if path in self.futures else self.debugger.device)

    def offer(self, path: str) -> Data | None:
        """The action "run next" for a task, if it is ready and so is another."""
        return action("run_next", task=path, side=self.side) if path in self.ready and len(self.ready) > 1 else None


def shown_futures(debugger: Debugger) -> list[FutureState]:
    """A fork of one op starts and ends in one step. It shows as running while that op is the one at hand."""
    at = debugger.position
    if "fork_end" in debugger.breakpoints:  # whoever stops at a fork's end expects to see it done
        return debugger.futures
    brief = {task.path for task in debugger.tasks if task.created < at == task.started and not debugger.done}
    return [
        dataclasses.replace(future, state="running") if future.task in brief and future.state == "done" else future
        for future in debugger.futures
    ]


def _names(tasks: list[TaskLog]) -> dict[str, str]:
    """A name for each task's path. A fork's is that of its node, numbered if the node ran more than once."""
    totals, seen = Counter(task.fork for task in tasks), Counter[object]()
    names = {}
    for task in tasks:
        seen[task.fork] += 1
        number = f" #{seen[task.fork]}" if totals[task.fork] > 1 else ""
        names[task.path] = task.fork.name + number if task.fork else task.path.replace("main/chain", "chain ")
    return names
