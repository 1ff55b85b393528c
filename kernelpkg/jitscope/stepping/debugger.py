"""The debugger, which runs a real executor one op at a time and records the run.

Its state is a position: the number of ops that have run. Going back changes only the position, and values are then
looked up in the recording.
"""

from __future__ import annotations

import copy
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from jitscope.devices.copies import has_nonfinite
from jitscope.errors import ArgumentError, Error
from jitscope.ir.graph import SOURCE_OPS, Node, as_graph, split_inputs
from jitscope.ops.record import OPS
from jitscope.runtime.executors import executor_class
from jitscope.runtime.leeway import fitting
from jitscope.stepping import breakpoints
from jitscope.stepping.breakpoints import Breakpoint, breakpoint_at, words_for
from jitscope.stepping.cursor import Cursor, FutureState
from jitscope.stepping.edits import Edit, fitted
from jitscope.stepping.recording import DEFAULT_BUDGET, Recording
from jitscope.stepping.run import Order, TaskLog
from jitscope.stepping.stack import Frame, stack_of

_Move = Iterator[None]
"""A move of many ops. It yields between two of them, where it can be paused."""


class Debugger(Cursor):
    """Steps forward and back through a run. `jit.debug` makes one.

    A `Cursor` says what the run is like at its position, and this class moves it and changes the run.
    A move that is given `seconds` pauses after that long, and after one op at the least; `go_on` takes it up again.
    """

    def __init__(self, recording: Recording) -> None:
        self.breakpoints: list[Breakpoint] = []
        self._listeners: list[Callable[[], None]] = []
        self._begin(recording)

    def _begin(self, recording: Recording) -> None:
        super()._begin(recording)
        self._paused: _Move | None = None

    # Moving

    def step(self) -> None:
        """Run one op."""
        self.seek(self._position + 1)

    def back(self) -> None:
        """Go back by one op."""
        self.seek(max(0, self._position - 1))

    def seek(self, position: int) -> None:
        """Go to a position, or to the end if the run has fewer ops."""
        if not isinstance(position, int | np.integer) or position < 0:
            raise ArgumentError(f"A position is a whole number from 0 up, not {position!r}.")
        self._position = min(int(position), len(self.steps))
        self._go(self._until(lambda: self._position >= position, at_least_one=False))

    def resume(self, *, seconds: float | None = None) -> None:
        """Go on to a breakpoint, an error or the end."""
        self._go(self._until(self._should_stop), seconds)

    def resume_back(self, *, seconds: float | None = None) -> None:
        """Go back to a breakpoint, an error or the start."""

        def move() -> _Move:
            while self._position:
                self._position -= 1
                if self._should_stop():
                    return
                yield

        self._go(move(), seconds)

    def play(self, speed: float = 4, *, seconds: float | None = None) -> None:
        """Resume at `speed` ops a second, and let the views show each of them."""
        if not isinstance(speed, int | float) or not speed > 0:
            raise ArgumentError(f"A speed is a number of ops a second above 0, not {speed!r}.")

        def move() -> _Move:
            for _ in self._until(self._should_stop):
                if self.is_within_step:
                    continue
                due = time.monotonic() + 1 / speed
                self._changed()
                yield
                time.sleep(max(0, due - time.monotonic()))

        self._go(move(), seconds)

    def run_to(self, node: Node | str, *, seconds: float | None = None) -> None:
        """Go on until a node has run, or to an error or the end. For one that has had its last run, go back to that.

        Breakpoints do not count.
        """
        name = node.name if isinstance(node, Node) else node
        is_marked = isinstance(name, str) and name.startswith("%") and name[1:] in OPS
        target = self.graph.node(name[1:] if is_marked else name)
        if target.op in SOURCE_OPS:
            raise ArgumentError(f"{target.name!r} is a constant, which never runs.")
        last = next((at for at in range(self._position, 0, -1) if self.steps[at - 1].node is target), 0)
        is_repeated = any(frame.kind == "loop" for frame in stack_of(target, ()))

        def move() -> _Move:
            if is_repeated or not last:
                yield from self._until(lambda: self.node is target or self.error is not None)
            if last and self.node is not target and (self.done or not is_repeated):
                self._position = last
            elif self.node is not target and self.error is None:
                warnings.warn(f"The run ended without running {target.name!r}.", stacklevel=1)

        self._go(move(), seconds)

    def over(self, *, seconds: float | None = None) -> None:
        """Run the next op of the task at hand, and if that begins a call, module, branch or loop, all of it."""
        before, task = self.stack, self._frame(self._position)

        def move() -> _Move:
            yield from self._until(lambda: self._frame(self._position) is task or self._has_left(task))
            entered = [frame for frame in self.stack if frame not in before and frame.kind != "fork"]
            if entered and self._frame(self._position) is task and not self._should_stop():
                yield from self._finish(entered[0], task)

        self._go(move(), seconds)

    def out(self, *, seconds: float | None = None) -> None:
        """Run to the end of the innermost call, module, branch, loop or fork that has ops left."""
        task = self._frame(self._position)
        unfinished = [frame for frame in self.stack if frame.last is not self.node]
        self._go(self._finish(unfinished[-1], task) if unfinished else self._until(self._should_stop), seconds)

    @property
    def is_within_step(self) -> bool:
        """Whether it stands between the ops of one step. Only two runs in step have steps of several ops."""
        return False

    @property
    def paused(self) -> bool:
        """Whether the latest move ran out of its `seconds`."""
        return self._paused is not None

    def go_on(self, *, seconds: float | None = None) -> None:
        """Take up the move that is paused, if there is one."""
        self._go(self._paused or iter(()), seconds)

    def _finish(self, frame: Frame, task: TaskLog) -> _Move:
        def there() -> bool:
            own = self.node is frame.last and task.path.startswith(self._frame(self._position).path)
            return own or self._should_stop()

        return self._until(there, at_least_one=self.node is not frame.last)

    def _has_left(self, task: TaskLog) -> bool:
        return task.state(self._position) in ("done", "failed") or self._should_stop()

    # Changing the run

    def restart(self, executor: str | None = None, schedule: int | Sequence[str] | None = None) -> None:
        """Begin again with the same inputs, random numbers and breakpoints, on any executor and by any schedule."""
        self._begin(self._new_recording(executor, schedule))
        self._changed()

    def _new_recording(self, executor: str | None, schedule: int | Sequence[str] | None) -> Recording:
        old = self._recording
        runner = executor_class(executor or self.executor)(self.graph, device=self.device, seed=old.seed)
        new = Recording(runner, old.inputs, _order(schedule), old.budget)
        new.check_order()
        new.make_room()
        return new

    def run_next(self, task: str | FutureState) -> None:
        """Let one of the `ready` tasks go next: give its path or its future. What was recorded beyond is dropped."""
        path = task.task if isinstance(task, FutureState) else task
        path = next((future.task for future in self.futures if future.name == path and future.task in self.ready), path)
        if path not in self.ready:
            raise ArgumentError(
                f"The task {path!r} cannot go next. Those that are ready: {', '.join(self.ready) or 'none'}."
            )
        self._recording.branch(self._position, path)
        self.step()

    def edit(self, name: str, value: Any, *, at: Any = ()) -> None:
        """Replace a value here, or its elements `at` an index. Its shape and dtype stay, and its views change with it.

        An op that has just failed is tried again. An edit that is refused changes nothing.
        """
        self._edit(name, value, at, self._position)
        self._changed()

    def _edit(self, name: str, value: Any, at: Any, position: int, *, alone: bool = False) -> None:
        """Make an edit at a position, and go there."""
        old, target = self.value_at(name, position), self._value_named(name)
        new = fitted(target.name, old, value, at)
        self._recording.edit(target, self._frame(position).path, position, old, new, alone=alone)
        self._position, self._paused = min(position, len(self.steps)), None

    @property
    def edits(self) -> list[Edit]:
        """The edits in force, oldest first. Each has a `name`, a `position`, and its `old` and `new` value."""
        return list(self._recording.edits)

    def undo_edit(self) -> None:
        """Take back the last edit, and run to this position again without it."""
        if not self._recording.edits:
            raise Error("There is no edit to take back.")
        position, was_done = self._position, self.done and self.error is None
        self._recording.undo_edit()
        self._position = min(position, len(self.steps))
        self._go(self._until(lambda: self._position >= position and not was_done, at_least_one=False))

    def close(self) -> None:
        """Free the recording. The debugger cannot be used afterwards."""
        self._open = self._paused = None
        self._changed()
        self._listeners.clear()

    def _until(self, stop: Callable[[], bool], *, at_least_one: bool = True) -> _Move:
        if at_least_one or not stop():
            while self._position < len(self.steps) or self._run_one_more():
                self._position += 1
                if stop() or self.done:
                    return
                yield

    def reach(self, position: int) -> bool:
        """Record the run up to a position, and stay in place. Gives False if the run ends before it."""
        while len(self.steps) < position:
            if self.ends_at(len(self.steps)) or not self._run_one_more():
                return False
        return True

    def _run_one_more(self) -> bool:
        return self._recording.step()

    def _go(self, move: _Move, seconds: float | None = None) -> None:
        if not isinstance(seconds, int | float | None):
            raise ArgumentError(f"`seconds` is a number, not {seconds!r}.")
        deadline, self._paused = time.monotonic() + (math.inf if seconds is None else seconds), None
        try:
            self._paused = next((move for _ in move if time.monotonic() >= deadline), None)
        finally:
            self._changed()

    def _should_stop(self) -> bool:
        node = self.node
        if node is None or self.error is not None:
            return True
        named = [each for each in self.breakpoints if isinstance(each, str)]
        if any(word in named for word in words_for(node)):
            return True
        if "nonfinite" in named and has_nonfinite(self.outputs):
            return True
        task = self._frame(self._position)
        if task.fork and any(
            word in named and at == self._position
            for word, at in (("fork_start", task.started), ("fork_end", task.ended))
        ):
            return True
        return any(each(node, self.outputs) for each in self.breakpoints if callable(each))

    def break_on(self, what: Breakpoint | Node) -> None:
        """Make `resume` stop after an op, after the node of a name, or where `what(node, outputs)` holds.

        "nonfinite" stops at a NaN or inf, "fork_start" after a fork's first op, and "fork_end" after its last.
        """
        for each in breakpoints.meanings(breakpoint_at(what) if isinstance(what, Node) else what, self.graph):
            breakpoints.check(each, self.graph)
            if each not in self.breakpoints:
                self.breakpoints.append(each)
        self._changed()

    def clear_breakpoints(self, what: Breakpoint | None = None) -> None:
        """Remove one breakpoint, or all."""
        gone = self.breakpoints if what is None else [what, *breakpoints.meanings(what, self.graph)]
        self.breakpoints[:] = [each for each in self.breakpoints if each not in gone]
        self._changed()

    # For views

    def __copy__(self) -> Self:
        """A second position in the same recording, with no breakpoints and no listeners."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), breakpoints=[], _listeners=[], _paused=None)
        return twin

    def at(self, position: int) -> Self:
        """Such a copy at another position."""
        twin = copy.copy(self)
        twin.seek(position)
        return twin

    def subscribe(self, listener: Callable[[], None]) -> Callable[[], None]:
        """Have `listener` called after each move. Gives a function that ends the subscription."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener) if listener in self._listeners else None

    def _changed(self) -> None:
        for listener in list(self._listeners):
            listener()

    def __repr__(self) -> str:
        if self.closed:
            return f"<Debugger of {self.graph.name}: closed>"
        where = "before the first op" if self.node is None else f"after {self.node.op} {self.node.name!r}"
        state = ", failed" if self.error else ", done" if self.done else ""
        return f"<Debugger of {self.graph.name} ({self.executor}): position {self._position}, {where}{state}>"


def _order(schedule: int | Sequence[str] | None) -> Order:
    if schedule is None or isinstance(schedule, int | np.integer):
        return Order(seed=None if schedule is None else int(schedule))
    if isinstance(schedule, tuple | list) and all(isinstance(pick, str) for pick in schedule):
        return Order(tuple(schedule))
    raise ArgumentError(f"A schedule is a seed or an earlier debugger's .schedule, not {schedule!r}.")


def debug(
    graph: Any,
    inputs: Any = (),
    executor: str = "simple",
    device: str = "cpu",
    schedule: int | Sequence[str] | None = None,
    *,
    seed: int | None = 0,
    budget: int = DEFAULT_BUDGET,
) -> Debugger:
    """A debugger on one run, stopped before the first op. `jit.debug` says what the arguments mean."""
    order = _order(schedule)
    if not isinstance(budget, int | float) or budget < 0:
        raise ArgumentError(f"The budget is a number of bytes, not {budget!r}.")
    runner = executor_class(executor)(fitting(as_graph(graph, inputs), inputs), device=device, seed=seed)
    recording = Recording(runner, runner.bind(*split_inputs(inputs)), order, budget)
    recording.make_room()
    return Debugger(recording)
