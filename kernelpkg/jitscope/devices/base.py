"""The interface that each device implements.

A `Device` holds arrays. An `Accelerator` is a device that runs its kernels later than the host launches them, so it
also has `Stream`s and `Event`s. Transfers, the order of streams and arenas are written once, over this interface.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Array = Any
"""A NumPy array, or an array on a device, which NumPy's functions dispatch to."""

_DTYPE_CODES = "?bhilqBHILQefdFD"
MAX_STREAMS = 16
"""Streams that one device lends out. Further tasks share them."""


def is_device_dtype(dtype: np.dtype) -> bool:
    """Whether CuPy has a dtype. It lacks text, dates, objects, records, long doubles, float8, int4 and their like."""
    return dtype.name == "bfloat16" or (dtype.char in _DTYPE_CODES and dtype.type.__module__ == "numpy")


class Device(ABC):
    """A place where arrays lie and kernels run."""

    simulated = False

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<Device {self.name} (simulated)>" if self.simulated else f"<Device {self.name}>"

    def select(self) -> None:  # noqa: B027
        """Let this thread's next kernels run here."""

    def chosen(self) -> AbstractContextManager[Any]:
        """As `select`, for the length of a `with`. Outside a run, the user's own choice must come back."""
        return nullcontext()

    @abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether a value is an array that lies here."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """A new row-major array."""

    @abstractmethod
    def view(
        self, memory: Array, offset: int, shape: tuple[int, ...], dtype: np.dtype, strides: Sequence[int]
    ) -> Array:
        """An array over a part of a vector of bytes."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """Where an array's first element lies."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> Array:
        """A host array, here. The caller may change the original at once."""

    @abstractmethod
    def download(self, array: Array) -> np.ndarray:
        """An array on the host, as it is after all that the current stream holds."""


class Event(ABC):
    """A point in a stream."""

    @property
    @abstractmethod
    def done(self) -> bool:
        """Whether all that was queued ahead of it has run."""

    @abstractmethod
    def synchronize(self) -> None:
        """Block until it is done. Raises if a kernel ahead of it has failed."""

    @abstractmethod
    def since(self, earlier: Any) -> float:
        """The seconds from an earlier event to this one. Both are timed, done and of one device."""


class Stream(ABC):
    """A queue of kernels, which run in order and later than they are launched."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<Stream {self.name}>"

    @abstractmethod
    def record(self, *, timed: bool = False) -> Event:
        """An event after all that has been queued."""

    @abstractmethod
    def wait(self, event: Any) -> None:
        """Hold later kernels back until an event is done. The host goes on."""

    @abstractmethod
    def current(self) -> AbstractContextManager[Any]:
        """Send this thread's kernels for the device here, for the length of a `with`."""

    @abstractmethod
    def begin_capture(self) -> None:
        """Record later kernels, and run none."""

    @abstractmethod
    def end_capture(self) -> Callable[[], None]:
        """A function that queues the recorded kernels as one graph, on whichever stream is current then."""

    def synchronize(self) -> None:
        self.record().synchronize()


@dataclass
class _Capture:
    stream: Stream
    beside: Stream  # for work that is done once, while `stream` records
    steps: list[Callable[[], Any]] = field(default_factory=list)
    kept: list[Any] = field(default_factory=list)  # memory that the steps use
    bad_index: Array | None = None  # a flag on the device, which the steps set if an index is out of range


class Accelerator(Device):
    """A device that runs behind the host, on streams."""

    patience = 0.0  # seconds for which polling an event in place is cheaper than suspending a task

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._tenants: dict[Stream, int] = {}
        self._capturing = threading.local()
        self._lock = threading.RLock()  # an abandoned task gives its stream back from the garbage collector

    @abstractmethod
    def new_stream(self, name: str) -> Stream: ...

    @abstractmethod
    def current_stream(self) -> Stream:
        """The stream that this thread's kernels go to."""

    @abstractmethod
    def send(self, array: np.ndarray) -> Array:
        """`upload`, outside a capture."""

    @abstractmethod
    def normalize_rows(self, op: str, x: Array, weight: Array, bias: Array, eps: float, out: Array) -> None:
        """One kernel for softmax, log_softmax, layer_norm or rms_norm over each row of a matrix.

        All arrays are row-major, and all float32 or all float64. `weight` and `bias` may be None.
        """

    def private_memory(self) -> AbstractContextManager[Any]:
        """A context in which arrays take memory that nothing outside it will get, for as long as its value lives."""
        return nullcontext()

    @property
    def _capture(self) -> _Capture | None:
        return getattr(self._capturing, "capture", None)

    def upload(self, array: np.ndarray) -> Array:
        if (capture := self._capture) is None:
            return self.send(array)
        with capture.beside.current():  # nothing can be downloaded in a capture, so the host's values are fixed
            capture.kept.append(sent := self.send(array))
            capture.beside.synchronize()
        return sent.copy(order="K")

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """Record the kernels that `work` launches. Raises if it downloads or synchronizes.

        Gives a function that queues them all on the current stream, at the same addresses, and what `work` gave.
        If the kernels take indices, that function waits for them, and raises IndexError if one was out of range.
        """
        capture = _Capture(self.new_stream(f"{self.name} capture"), self.new_stream(f"{self.name} upload"))
        with capture.stream.current(), self.private_memory() as memory:
            capture.kept.append(memory)
            capture.stream.begin_capture()
            self._capturing.capture = capture
            try:
                result = work()
            finally:
                self._capturing.capture = None
                try:
                    capture.steps.append(capture.stream.end_capture())
                finally:
                    capture.stream.synchronize()

        def launch() -> None:
            self.select()
            for step in capture.steps:
                step()
            if capture.bad_index is not None and self.download(capture.bad_index):
                raise IndexError("an index is out of bounds")

        return launch, result

    def finds_bad_index(self, flag: Array) -> bool:
        """Read a flag that a check of indices has computed. A capture cannot, so it leaves that to each launch."""
        if (capture := self._capture) is None:
            return bool(self.download(flag))
        capture.bad_index = flag if capture.bad_index is None else capture.bad_index | flag
        return False

    def between_graphs(self, call: Callable[..., Array], *, takes_out: bool = False) -> Array:
        """Make a call that cuBLAS serves. CuPy refuses those in a capture, so one graph ends here and another begins.

        The call is then made once, on whatever its operands hold, to get an array for its result.
        """
        if (capture := self._capture) is None:
            return call()
        capture.steps.append(capture.stream.end_capture())
        self._capturing.capture = None
        try:
            result = call()
        finally:
            self._capturing.capture = capture
            capture.stream.begin_capture()
        capture.steps.append((lambda: call(out=result)) if takes_out else lambda: np.copyto(result, call()))
        return result

    def lease(self) -> Stream:
        """A stream that no task is using, or the least used one once there are `MAX_STREAMS`."""
        with self._lock:
            stream = min(self._tenants, key=self._tenants.__getitem__, default=None)
            if stream is None or (self._tenants[stream] and len(self._tenants) < MAX_STREAMS):
                stream = self.new_stream(f"{self.name} stream {len(self._tenants)}")
            self._tenants[stream] = self._tenants.get(stream, 0) + 1
            return stream

    def release(self, stream: Stream) -> None:
        with self._lock:
            self._tenants[stream] -= 1
