"""A threaded run that notes when each node, task and wait began and ended."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from jitscope.debug.copies import arrays_in
from jitscope.debug.profiling.streams import StreamClock
from jitscope.ir.graph import Node
from jitscope.runtime.core import Ran, Storage, Task, Waiting
from jitscope.runtime.launchers import Launcher
from jitscope.runtime.threads import ThreadedRun


@dataclass(eq=False, repr=False)
class Span:
    """One run of one node. `lane` is its thread or stream, and times are seconds from the start of the run."""

    node: Node
    lane: str
    start: float
    end: float
    task: str
    nbytes: int = 0  # of its results
    awaited: str | None = None  # for a wait, the task whose result it took
    started: str | None = None  # for a fork, the task that it started

    @property
    def duration(self) -> float:
        return self.end - self.start

    def __repr__(self) -> str:
        return f"<Span {self.node.name} on {self.lane}: {format_seconds(self.duration)}>"


@dataclass(eq=False)
class Wait:
    """A time for which a task was suspended. `node` is None where it waited for its chains or its device."""

    task: str
    node: Node | None
    lane: str
    start: float
    end: float = 0.0


@dataclass(eq=False)
class TaskTimes:
    """One task: the main one, a fork (then `fork` is its node), or a chain."""

    path: str
    fork: Node | None
    created: float
    started: float | None = None
    ended: float = 0.0
    spans: list[Span] = field(default_factory=list)

    @property
    def busy(self) -> float:
        return sum(span.duration for span in self.spans)


def format_seconds(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


class TimedRun(ThreadedRun):
    def __init__(self, storage: Storage, seed: int, launcher: Launcher) -> None:
        super().__init__(storage, seed, launcher)
        self.origin = time.perf_counter()
        self.tasks = {self.main.path: TaskTimes(self.main.path, None, 0.0)}
        self.waits: list[Wait] = []
        self._suspended: dict[Task, Wait] = {}
        self._paths: dict[Any, str] = {}
        self._lanes = {threading.get_ident(): "caller"}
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
        times, lane, start = self.tasks[task.path], self.lane(), self.now()
        times.started = start if times.started is None else times.started
        if (wait := self._suspended.pop(task, None)) is not None:
            wait.end = start
        while True:
            before = self._clock.marks(task)
            event = task.context.run(next, task.routine)
            end = self.now()
            if isinstance(event, Waiting):
                self._suspended[task] = wait = Wait(task.path, event.node, lane, end)
                self.waits.append(wait)
                return event
            if isinstance(event, Ran):
                nbytes = sum(getattr(array, "nbytes", 0) for array in arrays_in(event.outputs))
                times.spans.append(span := Span(event.instruction.node, lane, start, end, task.path, nbytes))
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
