"""NVIDIA GPUs, through CuPy. This is the only module that imports it, and it does so on first use."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.devices import cuda_rows
from jitscope.devices.base import Accelerator, Array, Event, Stream
from jitscope.errors import DeviceError, how_to_install

_NOT_READY = 600
_WITHOUT = 'Without a GPU, use "cpu", or "sim:0" for a simulated device.'


def load_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        raise DeviceError(
            f'The device "cuda" needs CuPy, which {"is not installed" if absent else "does not load"}. Install the '
            f"extra for the CUDA version that nvidia-smi shows, cuda12 or cuda13. {how_to_install('cuda12')} {_WITHOUT}"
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


def check_libraries(cupy: Any) -> None:
    """A driver is not enough: CuPy needs NVRTC for every kernel and cuBLAS for products, and looks for them late."""
    from cuda import pathfinder

    for library in ("nvrtc", "cublas"):
        try:
            pathfinder.load_nvidia_dynamic_lib(library)
        except pathfinder.DynamicLibNotFoundError as error:
            major = cupy.cuda.runtime.runtimeGetVersion() // 1000
            raise DeviceError(
                f'The device "cuda" has a driver, but the CUDA library {library} is missing. Install the CUDA '
                f'toolkit, or run `uv pip install "cupy-cuda{major}x[ctk]"` in the clone (in an environment of your '
                f"own, leave out `uv`). {_WITHOUT}"
            ) from error


class CudaEvent(Event):
    def __init__(self, cupy: Any, event: Any) -> None:
        self.cupy, self.event = cupy, event

    @property
    def done(self) -> bool:
        return self.cupy.cuda.runtime.eventQuery(self.event.ptr) != _NOT_READY  # CuPy's `done` is False after a fault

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

    def begin_capture(self) -> None:
        self.stream.begin_capture()

    def end_capture(self) -> Callable[[], None]:
        return self.stream.end_capture().launch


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
        self._row_kernels: dict[tuple[str, np.dtype], Any] = {}
        check_libraries(self.cupy)

    @property
    def description(self) -> str:
        facts = self.cupy.cuda.runtime.getDeviceProperties(self.index)
        return (
            f"{facts['name'].decode()}, {facts['totalGlobalMem'] / 2**30:.0f} GiB, sm_{facts['major']}{facts['minor']}"
        )

    def chosen(self) -> Any:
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

    def send(self, array: np.ndarray) -> Array:
        with self.chosen():
            return self.cupy.asarray(array, blocking=True)

    def download(self, array: Array) -> np.ndarray:
        if self._capture is not None:
            raise DeviceError("A CUDA graph cannot hold a download.")
        with self.chosen():
            return array.get(order="A")

    def new_stream(self, name: str) -> CudaStream:
        with self.chosen():
            return CudaStream(self, name, self.cupy.cuda.Stream(non_blocking=True))

    def current_stream(self) -> Stream:
        return CudaStream(self, f"{self.name} current stream", self.cupy.cuda.get_current_stream(self.index))

    @contextlib.contextmanager
    def private_memory(self) -> Iterator[Any]:
        pool = self.cupy.cuda.MemoryPool()
        with self.cupy.cuda.using_allocator(pool.malloc):
            yield pool

    def normalize_rows(self, op: str, x: Array, weight: Array, bias: Array, eps: float, out: Array) -> None:
        if (op, x.dtype) not in self._row_kernels:
            self._row_kernels[op, x.dtype] = self.cupy.RawKernel(cuda_rows.source(op, x.dtype), cuda_rows.NAME)
        rows, width = x.shape
        vectors = [np.uint64(0) if each is None else each for each in (weight, bias)]
        arguments = x, *vectors, out, np.int64(rows), np.int64(width), x.dtype.type(eps)
        self._row_kernels[op, x.dtype](*cuda_rows.grid(rows, width), arguments)
