"""The host. Its kernels are NumPy's and have run when they return, so it has no streams."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.devices.base import Array, Device


class Host(Device):
    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return np.empty(shape, dtype)

    def view(
        self, memory: Array, offset: int, shape: tuple[int, ...], dtype: np.dtype, strides: Sequence[int]
    ) -> Array:
        return np.ndarray(shape, dtype, memory, offset, strides)

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def upload(self, array: np.ndarray) -> Array:
        return array

    def download(self, array: Array) -> np.ndarray:
        return array


CPU = Host("cpu")
