"""Guards settings that all threads of a process share: the cycle collector, the filters of warnings, and BLAS."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

_lock = threading.Lock()
_depth = 0
_was_enabled = False


@contextmanager
def paused_gc() -> Iterator[None]:
    """A `with` block, or a decorator, inside which the collector is paused. It may nest and span threads.

    Use it around work that makes many nodes. A graph is all cycles and no garbage, so each collection walks it for
    nothing, and the cost of the collections grows faster than the graph does.
    """
    global _depth, _was_enabled
    with _lock:
        if not _depth:
            _was_enabled = gc.isenabled()
            gc.disable()
        _depth += 1
    try:
        yield
    finally:
        with _lock:
            _depth -= 1
            if not _depth and _was_enabled:
                gc.enable()


_warnings_lock = threading.RLock()


@contextmanager
def caught_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Collect warnings instead of showing them.

    Python's filters belong to the whole process, and two `catch_warnings` blocks that overlap can leave one's filters
    in place for good. So only one thread at a time is in here.
    """
    with _warnings_lock, warnings.catch_warnings(record=True, action="always") as caught:
        yield caught


@functools.cache
def _numpys_blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def quiet_blas(wanted: bool = True) -> AbstractContextManager[Any]:
    """Keeps BLAS to one thread. Its idle threads spin, which slows another library's threads on few cores."""
    return _numpys_blas().limit(limits=1) if wanted else nullcontext()


def release_freed_memory() -> None:
    """Have glibc give back what was freed. Small objects between large arrays keep it from doing so by itself."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)) is not None:
        trim(0)
