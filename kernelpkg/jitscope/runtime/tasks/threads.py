"""An ordinary run, as opposed to a stepped one: each task that is ready is handed to a launcher, to go on there."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable
from typing import Any

from jitscope.errors import Error
from jitscope.ops.futures import Future
from jitscope.runtime.failure import failure
from jitscope.runtime.tasks.interpreter import Cancelled, Run, Storage, Task, Waiting
from jitscope.runtime.tasks.interrupts import deliver
from jitscope.runtime.tasks.launchers import Launcher


class ThreadedRun(Run):
    """`outcome` is done when every task has ended. It fails with the main task's error, or else the first other."""

    def __init__(self, storage: Storage, seed: int, launcher: Launcher) -> None:
        super().__init__(storage, seed)
        self.launcher = launcher
        self.outcome = Future()
        self.outcome.set_running_or_notify_cancel()
        self.main = Task(self)
        self._lock = threading.Lock()
        self._open = 1
        self._error: BaseException | None = None

    def spawn(self, task: Task) -> None:
        with self._lock:
            self._open += 1
        self.launch(task)

    def launcher_for(self, task: Task) -> Launcher:
        return self.launcher

    def launch(self, task: Task) -> None:
        """Hand a task to the launcher. If the launcher refuses or drops it, the task fails."""
        claim = [task]

        def go() -> None:
            if claim and claim.pop() and (waiting := self.advance(task)) is not None:
                waiting.future.add_done_callback(lambda _: self.launch(task))

        def work() -> None:
            if _thread.handing_over is None:
                go()
            else:
                _thread.handing_over.append(go)

        def drop(cause: BaseException) -> None:
            if claim and claim.pop():
                error = Error(f"the launcher did not run the task ({cause!r})")
                error.__cause__ = cause
                self.end(task, None, failure(task.fork, error, task.forks()[1:]) if task.fork else error)

        def drop_if_failed(ticket: concurrent.futures.Future[Any]) -> None:
            if (cause := concurrent.futures.CancelledError() if ticket.cancelled() else ticket.exception()) is not None:
                drop(cause)

        try:
            ticket = self.launcher_for(task)(work)
        except BaseException as error:
            drop(error)
            if not isinstance(error, Exception):
                raise
        else:
            if isinstance(ticket, concurrent.futures.Future):
                ticket.add_done_callback(drop_if_failed)

    def resume(self, task: Task) -> Waiting:
        """Run a task until it waits. Raises StopIteration at its end."""
        while not isinstance(event := task.context.run(next, task.routine), Waiting):
            pass
        return event

    def advance(self, task: Task) -> Waiting | None:
        """Run a task until it ends, or until it waits for a future."""
        try:
            if self.cancelled:
                raise Cancelled
            return self.resume(task)
        except StopIteration as stop:
            self.end(task, stop.value, None)
        except BaseException as error:
            self.cancelled = self.cancelled or not isinstance(error, Exception)
            self.end(task, None, error)
        return None

    def end(self, task: Task, result: Any, error: BaseException | None) -> None:
        task.routine.close()
        with self._lock:
            if error is not None and (self._error is None or _outranks(error, self._error, task is self.main)):
                self._error = error
        _hand_over(task.future, result, error)
        with self._lock:
            self._open -= 1
            if self._open:
                return
        if self._error is None:
            self.outcome.set_result(self.main.future.result())
        else:
            self.outcome.set_exception(self._error)

    def run_here(self) -> Any:
        """Run the main task on the calling thread, where an interrupt can reach it, and wait for all the others."""
        outer, _thread.draining = _thread.draining, None  # a user's op may call an executor, which must not queue there
        try:
            while (waiting := self.advance(self.main)) is not None:
                _block_on(waiting.future)
            _block_on(self.outcome)
        except BaseException as interrupt:
            self.cancelled = True
            if not self.main.future.done():
                self.end(self.main, None, interrupt)
            concurrent.futures.wait([self.outcome], timeout=_GRACE)
            raise
        finally:
            _thread.draining = outer
        return self.outcome.result()


class _ThreadState(threading.local):
    handing_over: list[Callable[[], None]] | None = None
    draining: list[Callable[[], None]] | None = None


_thread = _ThreadState()


def _hand_over(future: Future, result: Any, error: BaseException | None) -> None:
    """Complete a task's future. Tasks that this starts on the same thread run in a loop, not on a growing stack."""
    outermost = _thread.draining is None
    _thread.handing_over = pending = [] if _thread.draining is None else _thread.draining
    try:
        future.set_result(result) if error is None else future.set_exception(error)
    finally:
        _thread.handing_over = None
    if outermost:
        _thread.draining = pending
        try:
            while pending:
                pending.pop()()
        finally:
            _thread.draining = None


_GRACE = 30.0
"""Seconds that an interrupted run gives its tasks to finish the op at hand."""


def _outranks(error: BaseException, earlier: BaseException, is_main: bool) -> bool:
    return (
        not isinstance(error, Cancelled)
        and isinstance(earlier, Exception)
        and (is_main or not isinstance(error, Exception))
    )


def _block_on(future: concurrent.futures.Future[Any]) -> None:
    while not future.done():  # in slices, since not every platform lets an interrupt end a wait on a lock
        deliver()
        concurrent.futures.wait([future], timeout=0.05)
