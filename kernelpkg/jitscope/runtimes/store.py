"""Keeps the arrays of a run: in memory up to a budget, and the rest in a temporary file."""

from __future__ import annotations

import functools
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from jitscope.base.files import writing_temp_files
from jitscope.base.process import release_freed_memory

MEMORY = 192 << 20
DISK = 32 << 30
"""The bytes that one run may keep in each. It also leaves two thirds of the free disk space alone."""
_FAR = 8
_SMALL = 4096  # bytes; such an array stays in memory

Load = Callable[[], np.ndarray]


class Store:
    """Its file has no name, and goes when the last of its arrays is dropped."""

    def __init__(self, expected: int = 0) -> None:
        """If the `expected` bytes are far more than the memory holds, keeping a few there would save no time."""
        self._memory = MEMORY if expected <= _FAR * MEMORY else MEMORY // _FAR
        self._in_memory = self._on_disk = 0
        self._lock = threading.Lock()

    def has_room(self, array: np.ndarray) -> bool:
        """Whether it would stay in memory."""
        return array.nbytes <= _SMALL or array.dtype.hasobject or self._in_memory + array.nbytes <= self._memory

    def put(self, array: np.ndarray, *, copy: bool) -> Load | None:
        """A function that gives the array again, or None if there is no room. `copy` if it may yet be written to."""
        if self.has_room(array):
            self._in_memory += array.nbytes
            kept = array.copy(order="K") if copy else array
            return lambda: kept
        if self._on_disk + array.nbytes > self._room:
            return None
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))  # so that strides stay
        dense, start = np.ascontiguousarray(array.transpose(order)), self._on_disk
        with self._lock, writing_temp_files():
            self._file.seek(start)
            self._file.write(dense.reshape(-1).view(np.uint8).data)
        self._on_disk += array.nbytes
        if self._on_disk // MEMORY > start // MEMORY:
            release_freed_memory()
        return functools.partial(self._read, start, dense.shape, dense.dtype, np.argsort(order))

    def _read(self, start: int, shape: tuple[int, ...], dtype: np.dtype, order: np.ndarray) -> np.ndarray:
        array = np.empty(shape, dtype)
        with self._lock, writing_temp_files():
            self._file.seek(start)
            self._file.readinto(array.reshape(-1).view(np.uint8).data)  # type: ignore[attr-defined]
        return array.transpose(order)

    @functools.cached_property
    def _room(self) -> int:
        with writing_temp_files():
            return min(DISK, shutil.disk_usage(tempfile.gettempdir()).free // 3)

    @functools.cached_property
    def _file(self) -> BinaryIO:
        file = tempfile.TemporaryFile(prefix="jitscope-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
