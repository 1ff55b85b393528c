"""A simulated asynchronous device: NumPy, on a thread for each stream.

It is there to show and to test what is hard about a GPU, and it is slower than the host. Mistakes of order come out as
wrong numbers: a result holds poison until its kernel has run, and memory is poisoned again as soon as the stream that
allocated it could hand it out anew, which is the rule of CuPy's memory pool.
"""

from __future__ import annotations

import functools
import random
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.devices import sim_cupy
from jitscope.devices.base import Accelerator, Array
from jitscope.devices.cpu import CPU
from jitscope.devices.sim_array import SimArray
from jitscope.devices.sim_stream import SimStream, poison

_jitter = random.Random()


class Sim(Accelerator):
    """`delay` is the seconds that each kernel waits before it runs, or a pair between which that is chosen at random.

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
        sim_cupy.check_dtype(np.dtype(dtype))
        return SimArray.allocate(self, poison(np.empty(shape, dtype)))

    def view(
        self, memory: Array, offset: int, shape: tuple[int, ...], dtype: np.dtype, strides: Sequence[int]
    ) -> Array:
        return SimArray(self, CPU.view(memory.buffer, offset, shape, dtype, strides), memory.allocation)

    def address(self, array: Array) -> int:
        return CPU.address(array.buffer)

    def send(self, array: np.ndarray) -> Array:
        stream = self.current_stream()
        sim_cupy.check_dtype(array.dtype)
        staged = np.array(array, subok=False)
        result = SimArray.allocate(self, poison(np.empty_like(staged)))
        stream.launch(functools.partial(np.copyto, result.buffer, staged))
        return result

    def download(self, array: Array) -> np.ndarray:
        self.current_stream().synchronize()
        return array.buffer.copy(order="K")

    def new_stream(self, name: str) -> SimStream:
        return SimStream(name, self.thread, self.next_delay, self.current_stream)

    def current_stream(self) -> SimStream:
        return getattr(self.thread, "stream", None) or self._default

    def normalize_rows(self, op: str, x: Array, weight: Array, bias: Array, eps: float, out: Array) -> None:
        rows, scale, shift, result = (None if each is None else each.buffer for each in (x, weight, bias, out))
        self.current_stream().launch(functools.partial(sim_cupy.normalize_rows, op, rows, scale, shift, eps, result))
