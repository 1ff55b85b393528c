"""A threaded run that notes when each node, task and wait began and ended."""

from __future__ import annotations

import threading
import time
from typing import Any

from jitscope.devices.copies import arrays_in
from jitscope.profiling.spans import Span, TaskTimes, Wait, passes_results_on
from jitscope.profiling.streams import StreamClock
from jitscope.runtime.tasks.interpreter import Ran, Storage, Task, Waiting
from jitscope.runtime.tasks.launchers import Launcher
from jitscope.runtime.tasks.threads import ThreadedRun


class TimedRun(ThreadedRun):
    def __init__(self, storage: Storage, seed: int, launcher: Launcher) -> None:
        super().__init__(storage, seed, launcher)
        self.origin = time.perf_counter()
        self.tasks = {self.main.path: TaskTimes(self.main.path, None, 0.0)}
        self.waits: list[Wait] = []
        self._suspended: dict[Task, Wait] = {}
        self._paths: dict[Any, str] = {}
        self._lanes = {threading.get_ident(): "caller"}
        self._takeovers: dict[str, float] = {}  # when another task first ran inside the op at hand on each lane
        self._naming = threading.Lock()
        self._clock = StreamClock(self.now)

    def now(self) -> float:
        return time.perf_counter() - self.origin

    def lane(self) -> str:
        with self._naming:
            return self._lanes.setdefault(threading.get_ident(), f"worker {len(self._lanes)}")

    def spawn(self, task: Task) -> None:
        self.tasks[task.path] = TaskTimes(task.path, task.fork, self.now())
        self._paths[task.future] = task.path
        super().spawn(task)

    def resume(self, task: Task) -> Waiting:
        """An inline launcher runs a fork inside the op that starts it. That op's span ends where the fork begins."""
        times, lane, start = self.tasks[task.path], self.lane(), self.now()
        times.started = start if times.started is None else times.started
        began = self._takeovers.get(lane, start)
        if (wait := self._suspended.pop(task, None)) is not None:
            wait.end = start
        while True:
            before = self._clock.marks(task)
            self._takeovers.pop(lane, None)
            try:
                event = task.context.run(next, task.routine)
            finally:
                end = self._takeovers.pop(lane, None) or self.now()
                self._takeovers[lane] = began
            if isinstance(event, Waiting):
                self._suspended[task] = wait = Wait(task.path, event.node, lane, end)
                self.waits.append(wait)
                return event
            if isinstance(event, Ran):
                node = event.instruction.node
                made = () if passes_results_on(node) else arrays_in(event.outputs)
                nbytes = sum(getattr(array, "nbytes", 0) for array in made)
                times.spans.append(span := Span(node, lane, start, end, task.path, nbytes))
                self._clock.note(span, event.instruction.device, task, before)
                if span.node.op == "fork":
                    span.started = self._paths[event.outputs[0]]
                elif span.node.op == "wait":
                    span.awaited = self._paths.get(task.awaited)
            del event  # or it would keep an array that the program has freed
            start = self.now()

    def run_here(self) -> Any:
        result = super().run_here()
        self._clock.settle()
        return result

    def end(self, task: Task, result: Any, error: BaseException | None) -> None:
        self.tasks[task.path].ended = self.now()
        super().end(task, result, error)
