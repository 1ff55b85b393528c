"""NVIDIA GPUs, through CuPy. This is the only module that imports it, and it does so on first use."""

from __future__ import annotations

import contextlib
import importlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.devices.base import Accelerator, Array, Event, Stream
from jitscope.errors import DeviceError

_WITHOUT = 'Without a GPU, use "cpu", or "sim:0" for a simulated device.'


def load_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        raise DeviceError(
            f'The device "cuda" needs CuPy, which {"is not installed" if absent else "does not load"}. Install the '
            'build for the CUDA version that nvidia-smi shows: pip install "cupy-cuda12x[ctk]" or '
            f'"cupy-cuda13x[ctk]". {_WITHOUT}'
        ) from error


def card_count() -> int:
    """How many GPUs there are. Raises DeviceError if there are none."""
    cupy = load_cupy()
    try:
        count, reason = cupy.cuda.runtime.getDeviceCount(), "no device"
    except RuntimeError as error:
        count, reason = 0, str(error)
    if not count:
        raise DeviceError(
            f'The device "cuda" cannot be used: CuPy {cupy.__version__} finds no GPU ({reason}). Install an NVIDIA '
            f"driver that is new enough for this build of CuPy, and check it with nvidia-smi. {_WITHOUT}"
        )
    return count


class CudaEvent(Event):
    def __init__(self, cupy: Any, event: Any) -> None:
        self.cupy, self.event = cupy, event

    @property
    def done(self) -> bool:
        return self.event.done

    def synchronize(self) -> None:
        self.event.synchronize()

    def since(self, earlier: CudaEvent) -> float:
        return self.cupy.cuda.get_elapsed_time(earlier.event, self.event) / 1000


class CudaStream(Stream):
    def __init__(self, device: Cuda, name: str, stream: Any) -> None:
        super().__init__(name)
        self.device, self.stream = device, stream

    def record(self, *, timed: bool = False) -> Event:
        cupy = self.device.cupy
        with self.device.chosen():
            return CudaEvent(cupy, self.stream.record(cupy.cuda.Event(disable_timing=not timed)))

    def wait(self, event: CudaEvent) -> None:
        with self.device.chosen():
            self.stream.wait_event(event.event)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with self.device.chosen(), self.stream:
            try:
                yield
            finally:
                self.device.select()  # CuPy restores the stream of whichever card is selected


class Cuda(Accelerator):
    """One card."""

    patience = 500e-6

    def __init__(self, index: int) -> None:
        super().__init__(f"cuda:{index}")
        if index >= (count := card_count()):
            present = ", ".join(f'"cuda:{at}"' for at in range(count))
            raise DeviceError(f'There is no device "{self.name}". This machine has {present}.')
        self.index = index
        self.cupy = load_cupy()
        self._thread = threading.local()

    @property
    def description(self) -> str:
        facts = self.cupy.cuda.runtime.getDeviceProperties(self.index)
        return (
            f"{facts['name'].decode()}, {facts['totalGlobalMem'] / 2**30:.0f} GiB, sm_{facts['major']}{facts['minor']}"
        )

    def chosen(self) -> Any:
        """A context in which this card is selected."""
        return self.cupy.cuda.Device(self.index)

    def select(self) -> None:
        self.cupy.cuda.runtime.setDevice(self.index)

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.cupy.ndarray) and value.data.device_id == self.index

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        with self.chosen():
            return self.cupy.empty(shape, dtype)

    def view(
        self, memory: Array, offset: int, shape: tuple[int, ...], dtype: np.dtype, strides: Sequence[int]
    ) -> Array:
        return self.cupy.ndarray(shape, dtype, memory.data + offset, tuple(strides))

    def address(self, array: Array) -> int:
        return array.data.ptr

    def upload(self, array: np.ndarray) -> Array:
        self._refuse_in_capture()
        with self.chosen():
            return self.cupy.asarray(array, blocking=True)

    def download(self, array: Array) -> np.ndarray:
        self._refuse_in_capture()
        with self.chosen():
            return array.get(order="A")

    def _refuse_in_capture(self) -> None:
        if getattr(self._thread, "capturing", False):
            raise DeviceError("A CUDA graph cannot hold a transfer.")

    def new_stream(self, name: str) -> CudaStream:
        with self.chosen():
            return CudaStream(self, name, self.cupy.cuda.Stream(non_blocking=True))

    def current_stream(self) -> Stream:
        return CudaStream(self, f"{self.name} current stream", self.cupy.cuda.get_current_stream(self.index))

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        # The graph uses its kernels' temporary arrays on every launch, so they come from a pool that lives as long.
        pool, private = self.cupy.cuda.MemoryPool(), self.new_stream(f"{self.name} capture")
        with private.current(), self.cupy.cuda.using_allocator(pool.malloc):
            private.stream.begin_capture()
            self._thread.capturing = True
            try:
                result = work()
            finally:
                self._thread.capturing = False
                graph = private.stream.end_capture()

        def launch(kept: Any = (pool, private)) -> None:
            self.select()
            graph.launch()

        return launch, result
