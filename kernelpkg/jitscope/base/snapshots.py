"""Private copies of weight files, so that a loaded graph does not depend on what happens to its file.

Mapping the user's file would be cheaper. But the weights would then change when the file is copied over, the process
would die of SIGBUS when it is truncated, and Windows could not delete it.
"""

from __future__ import annotations

import contextlib
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

NO_ROOM = "Neither the memory nor the temp folder has room for a copy. Set TMPDIR to a folder that has."
"""What to tell the user when `snapshot` raises MemoryError."""
_CHUNK_BYTES = 1 << 20
_SPARE_DISK_BYTES = 1 << 30
"""The space that a copy must leave free in the temp folder."""


class Sealed:
    """The owner of memory that nothing can write to. It is the base of the arrays over that memory."""

    def __init__(self, data: np.ndarray) -> None:
        self._data = data
        self.__array_interface__ = data.__array_interface__ | {"data": (data.ctypes.data, True)}


def snapshot(opener: Callable[[], IO[bytes]], size: int, *, on_disk: bool, writeable: bool = False) -> np.ndarray:
    """The first `size` bytes of the stream that `opener` gives, as a uint8 array. Raises EOFError if there are fewer.

    With `on_disk`, the copy is a mapped file with no name in the temp folder, so a page takes memory only once it is
    used. Where that folder has no room, the copy is in memory all the same.
    """
    data = None
    if on_disk:
        with contextlib.suppress(OSError), opener() as stream:  # a fault of the stream comes again in the second try
            data = _copy_to_disk(stream, size, writeable)
    if data is None:
        data, filled = np.empty(size, np.uint8), 0
        with opener() as stream:
            for chunk in _chunks(stream, size):
                data[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
                filled += len(chunk)
    return data if writeable else np.asarray(Sealed(data))


def _copy_to_disk(stream: IO[bytes], size: int, writeable: bool) -> np.ndarray | None:
    if not size or shutil.disk_usage(tempfile.gettempdir()).free < size + _SPARE_DISK_BYTES:
        return None
    with tempfile.TemporaryFile() as copy:
        copy.writelines(_chunks(stream, size))
        copy.flush()
        access = mmap.ACCESS_COPY if writeable else mmap.ACCESS_READ
        return np.frombuffer(mmap.mmap(copy.fileno(), size, access=access), np.uint8)


def _chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        chunk = stream.read(min(size, _CHUNK_BYTES))
        if not chunk:
            raise EOFError("its weights are cut off")
        size -= len(chunk)
        yield chunk
