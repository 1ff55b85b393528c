"""The simulated device's streams and events. Each stream runs its kernels in order, on a thread of its own."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitscope.devices.base import Event, Stream
from jitscope.errors import DeviceError

Job = Callable[[], Any]
_LINGER = 0.05
"""Seconds after which an idle stream's thread ends."""


class SimEvent(Event):
    def __init__(self) -> None:
        self.reached = threading.Event()
        self.time = 0.0
        self.error: Exception | None = None

    @property
    def done(self) -> bool:
        return self.reached.is_set()

    def synchronize(self) -> None:
        while not self.reached.wait(0.1):  # in slices, so that an interrupt gets through
            pass
        if self.error is not None:
            raise self.error

    def since(self, earlier: SimEvent) -> float:
        return self.time - earlier.time


class SimStream(Stream):
    def __init__(
        self, name: str, thread: threading.local, next_delay: Callable[[], float], in_use: Callable[[], SimStream]
    ) -> None:
        super().__init__(name)
        self._in_use = in_use
        self._thread = thread  # its `stream` is the device's current one on each thread, or None for the default
        self._next_delay = next_delay
        self.captured: list[Job] | None = None
        self.freed: deque[weakref.ref[np.ndarray]] = deque()
        self._jobs: deque[Job] = deque()  # the first is running
        self._changed = threading.Condition()
        self._worker: threading.Thread | None = None
        self._error: Exception | None = None  # of a kernel, until an event reports it

    def launch(self, kernel: Job) -> None:
        """Queue a kernel, which starts after the device's delay."""
        if self.captured is not None:
            self.captured.append(kernel)
            return
        with self._changed:
            freed = [self.freed.popleft() for _ in range(len(self.freed))]
            self._queue(functools.partial(self._run, kernel, freed, self._next_delay()))

    def _run(self, kernel: Job, freed: list[weakref.ref[np.ndarray]], delay: float) -> None:
        for reference in freed:
            if (memory := reference()) is not None:
                poison(memory)
        if delay:
            time.sleep(delay)
        try:
            with np.errstate(all="ignore"):
                kernel()
        except Exception as error:
            self._error = self._error or error

    def _queue(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            if self._worker is None or not self._worker.is_alive():
                self._worker = threading.Thread(target=self._work, name=f"jitscope-{self.name}", daemon=True)
                self._worker.start()
            self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._jobs, _LINGER):
                    self._worker = None
                    return
            self._jobs[0]()
            self._jobs.popleft()

    def record(self, *, timed: bool = False) -> Event:
        if self.captured is not None:
            raise DeviceError("A captured graph cannot synchronize with the host.")
        event = SimEvent()

        def reach() -> None:
            event.time, event.error, self._error = time.perf_counter(), self._error, None
            event.reached.set()

        with self._changed:
            self._queue(reach) if self._jobs else reach()
        return event

    def begin_capture(self) -> None:
        self.captured = []

    def end_capture(self) -> Job:
        kernels, self.captured = self.captured or [], None

        def replay() -> None:
            for kernel in kernels:
                kernel()

        return lambda: self._in_use().launch(replay)

    def wait(self, event: SimEvent) -> None:
        if not event.done:
            self._queue(event.reached.wait)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        outer, self._thread.stream = getattr(self._thread, "stream", None), self
        try:
            yield
        finally:
            self._thread.stream = outer


def poison(buffer: np.ndarray) -> np.ndarray:
    """Fill an array with what no correct run gives: NaN, or a large whole number."""
    if buffer.flags.writeable:
        kind = buffer.dtype.kind
        buffer[...] = np.iinfo(buffer.dtype).max // 3 if kind in "iu" else np.nan if kind in "fc" else 1
    return buffer
