"""A run that goes one op at a time on the calling thread, in an order that can be chosen and repeated."""

from __future__ import annotations

import math
import queue
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitscope.errors import ArgumentError
from jitscope.ir.graph import Node
from jitscope.runtime.failure import ExecutionError
from jitscope.runtime.tasks.interpreter import Entered, Ran, Run, Storage, Task, Waiting

TURNS = 1000
"""How often one value of a loop is kept for a comparison, and held against its partner in two runs in step."""


class Step(NamedTuple):
    """One op of a run. `task` is the path of the task that ran it, and `turns` the turn of each loop around it."""

    node: Node
    task: str
    turns: tuple[int, ...]
    error: ExecutionError | None = None
    awaited: str | None = None  # for a wait, the task whose result it took


@dataclass(eq=False)
class TaskLog:
    """The life of one task, in positions. What happens between two ops counts at the later one."""

    path: str
    fork: Node | None
    parent: TaskLog | None
    created: int
    started: int | None = None
    ended: int | None = None
    error: BaseException | None = None
    waits: list[Suspension] = field(default_factory=list)

    @property
    def frame(self) -> TaskLog:
        """The task whose values this one works on: itself, or for a chain the task that it is a part of."""
        return self if self.fork or self.parent is None else self.parent.frame

    def suspension(self, position: int) -> Suspension | None:
        """The wait that the task stands at, at a position."""
        found = next((wait for wait in reversed(self.waits) if wait.start <= position), None)
        return found if found is not None and (found.end is None or position < found.end) else None

    def state(self, position: int) -> str:
        if self.ended is not None and self.ended <= position:
            return "done" if self.error is None else "failed"
        if self.started is None or position < self.started:
            return "pending"
        return "running" if self.suspension(position) is None else "suspended"

    def is_ready(self, position: int) -> bool:
        """Whether the task could run the next op."""
        state, wait = self.state(position), self.suspension(position)
        if state == "suspended":
            return wait is not None and wait.target is not None and wait.target.state(position) == "done"
        return self.created <= position and state in ("pending", "running")


@dataclass
class Suspension:
    node: Node | None
    target: TaskLog | None
    start: int
    end: int | None = None


class Order:
    """Chooses the task that goes next: those in `script` first, then by `wishes`, and then by a seed.

    A script must fit the run. Wishes are the picks of a run that an edit may since have changed, so they are followed
    as far as they fit. With no seed, a task goes on for as long as it can, and then the oldest ready one takes over.
    """

    def __init__(
        self, script: Sequence[str] = (), seed: int | None = None, wishes: Sequence[str] | None = None
    ) -> None:
        self.script = script
        self.seed = seed
        self.rng = None if seed is None else random.Random(seed)
        self._pick_counts: Counter[str] = Counter()
        self.wish(script if wishes is None else wishes)

    def wish(self, picks: Sequence[str]) -> None:
        """Let the `n`th pick of each task come, among the tasks that are ready, where it does in `picks`."""
        self.wishes = picks
        self._ranks: dict[str, list[int]] = {}
        for rank, path in enumerate(picks):
            self._ranks.setdefault(path, []).append(rank)

    def choose(self, run: SteppedRun) -> Task:
        """It draws for a scripted pick too, so that a run which is made again goes on as the first would have."""
        drawn = None if self.rng is None else self.rng.choice(sorted(run.ready, key=run.ready.__getitem__))
        ranks, on_behalf = self._next_ranks(run)
        if len(run.picks) < len(self.script):
            task = run.named(self.script[len(run.picks)])
        elif ranks and (wished := [task for task in run.ready if task.path in ranks]):
            task = min(wished, key=lambda task: ranks[task.path])
        else:
            task = drawn or self._usual(run)
        if task.path not in on_behalf:
            self._pick_counts[task.path] += 1
        return task

    def _next_ranks(self, run: SteppedRun) -> tuple[dict[str, int], set[str]]:
        """The place of each task's next pick among the wishes, and the tasks that have it from one yet to be forked."""
        counts, on_behalf = self._pick_counts, set()
        ranks = {path: each[counts[path]] for path, each in self._ranks.items() if counts[path] < len(each)}
        for path, rank in list(ranks.items()):
            parent = path.rpartition("/")[0]
            if path not in run.logs and rank < ranks.get(parent, math.inf):
                ranks[parent] = rank
                on_behalf.add(parent)
        return ranks, on_behalf

    @staticmethod
    def _usual(run: SteppedRun) -> Task:
        return run.current if run.current in run.ready else min(run.ready, key=run.ready.__getitem__)


class SteppedRun(Run):
    """`watch` hears of each block that is entered and each node that has run, before anything else can happen."""

    observed = stepped = True

    def __init__(
        self, storage: Storage, seed: int, order: Order, watch: Callable[[SteppedRun, Entered | Ran], None]
    ) -> None:
        super().__init__(storage, seed)
        self.order = order
        self.watch = watch
        self.after_op: Callable[[SteppedRun], None] = lambda run: None  # while the op's task still has its values
        self.steps: list[Step] = []
        self.picks: list[str] = []
        self.picks_at = [0]  # how many had been made at each position
        self.logs: dict[str, TaskLog] = {}
        self.ready: dict[Task, int] = {}  # with each one's age
        self.position = 0  # at which what happens now counts
        self.main = self.current = Task(self)
        self._open: dict[str, tuple[Task, int]] = {}
        self._by_future: dict[Any, TaskLog] = {}
        self._woken: queue.SimpleQueue[tuple[Task, Any]] = queue.SimpleQueue()
        self._unattended: list[Task] = []  # tasks that can go on without running an op
        self._reported: set[int] = set()

    @property
    def finished(self) -> bool:
        return not self._open

    def begin(self) -> None:
        """Stop before the first op, with the inputs in place."""
        self.spawn(self.main)
        self.logs[self.main.path].started = 0
        event = self.main.context.run(next, self.main.routine)
        assert isinstance(event, Entered)
        self.watch(self, event)
        self._settle()

    def spawn(self, task: Task) -> None:
        log = TaskLog(task.path, task.fork, self.logs[task.parent.path] if task.parent else None, self.position)
        self._open[task.path] = task, len(self.logs)
        self.logs[task.path] = self._by_future[task.future] = log
        self._make_ready(task, silent=task.last is None)

    def _make_ready(self, task: Task, *, silent: bool) -> None:
        if silent:
            self._unattended.append(task)
        else:
            self.ready[task] = self._open[task.path][1]

    def named(self, path: str) -> Task:
        """The ready task with this path."""
        task = self._open[path][0] if path in self._open else None
        while task is not None and task not in self.ready and self._waits_outside(path):
            self._settle(block=True)
        if task not in self.ready:
            ready = ", ".join(repr(each.path) for each in self.ready)
            raise ArgumentError(
                f"The schedule does not fit this run: at position {len(self.steps)} it asks for the task "
                f"{path!r}, and those ready are {ready}."
            )
        assert task is not None
        return task

    def _waits_outside(self, path: str) -> bool:
        wait = self.logs[path].suspension(self.position)
        return wait is not None and wait.target is None

    def step(self) -> bool:
        """Run one more op. Gives False if the run ends with none."""
        count = len(self.steps)
        self.position = count + 1
        while self._open and len(self.steps) == count:
            if self.ready:
                task = self.order.choose(self)
                self.picks.append(task.path)
                self._advance(task)
            self._settle(block=not self.ready and not self._unattended)
        self.picks_at[count + 1 :] = [len(self.picks)]
        return len(self.steps) > count

    def _settle(self, *, block: bool = False) -> None:
        """Wake the tasks whose futures are done, and let those that have no op to run go on."""
        while self._open:
            if self._unattended:
                self._advance(self._unattended.pop(0))
            elif block or not self._woken.empty():
                task, future = self._woken.get()
                wait = self.logs[task.path].waits[-1]
                doomed = wait.target is not None and future.exception() is not None
                self._make_ready(task, silent=doomed or task.last is None)
            else:
                return
            block = False

    def _advance(self, task: Task) -> None:
        """Run a task for one op, or until it waits or ends."""
        self.current, log = task, self.logs[task.path]
        log.started = self.position if log.started is None else log.started
        if log.waits and log.waits[-1].end is None:
            log.waits[-1].end = self.position
        try:
            while True:
                event = task.context.run(next, task.routine)
                if isinstance(event, Waiting):
                    self._suspend(task, event)
                    return
                self.watch(self, event)
                if isinstance(event, Ran):
                    node = event.instruction.node
                    awaited = self._by_future.get(task.awaited) if node.op == "wait" else None
                    self.steps.append(Step(node, task.path, task.iterations, None, awaited.path if awaited else None))
                    self.after_op(self)
                    if event.instruction is not task.last:
                        return
        except StopIteration as stop:
            self._end(task, stop.value, None)
        except ExecutionError as error:
            if id(error) not in self._reported:  # where it began, and not at each wait that passes it on
                self._reported.add(id(error))
                self.steps.append(Step(error.node, task.path, task.iterations, error))
            self._end(task, None, error)

    def _suspend(self, task: Task, event: Waiting) -> None:
        self.ready.pop(task, None)
        self.logs[task.path].waits.append(Suspension(event.node, self._by_future.get(event.future), self.position))
        event.future.add_done_callback(lambda future: self._woken.put((task, future)))

    def _end(self, task: Task, result: Any, error: BaseException | None) -> None:
        log = self.logs[task.path]
        log.ended, log.error = self.position, error
        self.ready.pop(task, None)
        del self._open[task.path]
        if error is None:
            task.future.set_result(result)
        else:
            task.future.set_exception(error)

    def outcome(self) -> Any:
        """The result of a finished run, or its error: the main task's, or else the first."""
        error = self.main.future.exception() or next((step.error for step in self.steps if step.error), None)
        if error is not None:
            raise error
        return self.main.future.result()
