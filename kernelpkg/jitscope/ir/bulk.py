"""Keeping Python's cycle collector out of work that makes many nodes.

A graph is all cycles and no garbage, so each collection walks it for nothing, and their cost grows faster than the
graph does.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_depth = 0
_was_enabled = False


@contextmanager
def bulk() -> Iterator[None]:
    """A `with` block, or a decorator, inside which the collector is paused. It may nest and span threads."""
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
