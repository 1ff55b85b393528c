"""A launcher decides on which thread a task runs. This module has the default one, and its thread pools."""

from __future__ import annotations

import concurrent.futures
import os
import threading
from collections.abc import Callable, Collection
from typing import Any

from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError

Launcher = Callable[[Callable[[], None]], Any]
_thread = threading.local()


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def as_launcher(launcher: Any) -> Launcher:
    if isinstance(launcher, concurrent.futures.Executor):
        if type(launcher).__name__ == "ProcessPoolExecutor":
            raise ArgumentError("A launcher must run its work in this process. Use a ThreadPoolExecutor.")
        return launcher.submit
    if not callable(launcher):
        raise ArgumentError(
            "A launcher is a callable that takes a function of no arguments, or a concurrent.futures.Executor. "
            f"This is {a_kind(launcher)}."
        )
    return launcher


def run_inline(work: Callable[[], None]) -> None:
    work()


def current_pool() -> Pool | None:
    """The pool whose worker this thread is."""
    return getattr(_thread, "pool", None)


class Pool:
    """Worker threads, started on first use. Runs hold it while they last, and one that fails ends its threads."""

    def __init__(self, workers: int, name: str = "cpu", cores: Collection[int] = ()) -> None:
        self.cores = cores  # those that its threads keep to, if any
        self.workers = workers
        self.name = name
        self._lock = threading.Lock()
        self._threads: concurrent.futures.ThreadPoolExecutor | None = None
        self._started: list[threading.Thread] = []
        self._holders = 0
        self._process = os.getpid()

    def hold(self) -> None:
        with self._lock:
            if self._process != os.getpid():  # threads do not survive os.fork
                self._process, self._threads, self._started, self._holders = os.getpid(), None, [], 0
            self._holders += 1

    def release(self, *, retire: bool) -> None:
        with self._lock:
            self._holders -= 1
            threads = self._threads if retire and not self._holders else None
            if threads is None:
                return
            started, self._threads, self._started = self._started, None, []
        threads.shutdown(wait=current_pool() is None)
        if current_pool() is None:
            for thread in started:  # an interrupt in `submit` hides a thread from it
                thread.join()

    def _enter(self, started: list[threading.Thread]) -> None:
        _thread.pool = self
        started.append(threading.current_thread())
        if self.cores:
            os.sched_setaffinity(0, self.cores)

    def close(self) -> None:
        """Let idle threads end. Later work starts new ones."""
        with self._lock:
            threads, self._threads = self._threads, None
        if threads is not None:
            threads.shutdown(wait=False)

    def __call__(self, work: Callable[[], None]) -> Any:
        with self._lock:
            if self._threads is None:
                self._threads = concurrent.futures.ThreadPoolExecutor(
                    self.workers, f"jitscope-{self.name}", initializer=self._enter, initargs=(self._started,)
                )
            return self._threads.submit(work)


DEFAULT_POOL = Pool(core_count())
