"""A simulated asynchronous device: NumPy, on a thread for each stream.

It is there to show and to test what is hard about a GPU, and it is slower than the host. Mistakes of order come out as
wrong numbers: a result holds poison until its kernel has run, and memory is poisoned again as soon as the stream that
allocated it could hand it out anew, which is the rule of CuPy's memory pool.
"""

from __future__ import annotations

import contextlib
import functools
import random
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.devices import cuda_source
from jitscope.devices.base import Accelerator, Array, Event, Launch, Stream
from jitscope.devices.cpu import CPU, Tiled
from jitscope.devices.groups import Group, Step
from jitscope.devices.sim_array import SimArray, poison
from jitscope.errors import DeviceError

Job = Callable[[], Any]
_LINGER = 0.05
"""Seconds after which an idle stream's thread ends."""
_jitter = random.Random()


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
    def __init__(self, device: Sim, name: str) -> None:
        super().__init__(name)
        self.device = device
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
            self._queue(functools.partial(self._run, kernel, freed, self.device.next_delay()))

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

    def wait(self, event: SimEvent) -> None:
        if not event.done:
            self._queue(event.reached.wait)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        outer, self.device.thread.stream = self.device.current_stream(), self
        try:
            yield
        finally:
            self.device.thread.stream = outer


class Sim(Accelerator):
    """`delay` is the seconds that each kernel waits before it runs, or a pair between which that is drawn at random.

    >>> from jitscope.devices import get_device
    >>> get_device("sim:7").delay = (0, 0.002)
    >>> jit.to(np.arange(3), "sim:7") * 2
    array([0, 2, 4], device='sim:7')
    """

    simulated = True

    def __init__(self, index: int) -> None:
        super().__init__(f"sim:{index}")
        self.delay: float | tuple[float, float] = 0.0
        self.thread = threading.local()
        self._default = self.new_stream(f"{self.name} default stream")

    def next_delay(self) -> float:
        return max(0.0, _jitter.uniform(*self.delay) if isinstance(self.delay, tuple | list) else self.delay)

    def owns(self, value: Any) -> bool:
        return type(value) is SimArray and value.device is self

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return SimArray.allocate(self, poison(np.empty(shape, dtype)))

    def view(
        self, memory: Array, offset: int, shape: tuple[int, ...], dtype: np.dtype, strides: Sequence[int]
    ) -> Array:
        return SimArray(self, CPU.view(memory.buffer, offset, shape, dtype, strides), memory.allocation)

    def address(self, array: Array) -> int:
        return CPU.address(array.buffer)

    def upload(self, array: np.ndarray) -> Array:
        stream = self.current_stream()
        if stream.captured is not None:
            raise DeviceError("A captured graph cannot hold a transfer.")
        staged = np.array(array, subok=False)
        result = SimArray.allocate(self, poison(np.empty_like(staged)))
        stream.launch(functools.partial(np.copyto, result.buffer, staged))
        return result

    def download(self, array: Array) -> np.ndarray:
        self.current_stream().synchronize()
        return array.buffer.copy(order="K")

    def new_stream(self, name: str) -> SimStream:
        return SimStream(self, name)

    def current_stream(self) -> SimStream:
        return getattr(self.thread, "stream", self._default)

    def can_fuse(self, step: Step, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
        return cuda_source.supports(step)

    def fuse(self, group: Group) -> Launch:
        tiled, source = Tiled(group), cuda_source.generate(group)

        def launch(operands: Sequence[Any], results: Sequence[Array]) -> None:
            source.arguments(operands, results)  # a number that does not fit fails at the launch, as on a card
            buffers = [[each.buffer if self.owns(each) else each for each in side] for side in (operands, results)]
            self.current_stream().launch(functools.partial(tiled, *buffers))

        return launch

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        private = self.new_stream(f"{self.name} capture")
        kernels: list[Job] = []
        private.captured = kernels
        with private.current():
            result = work()

        def replay() -> None:
            for kernel in kernels:
                kernel()

        return lambda: self.current_stream().launch(replay), result
