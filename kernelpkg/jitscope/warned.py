"""Catching warnings safely among threads."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def caught_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Collect warnings instead of showing them.

    Python's filters belong to the whole process, and two `catch_warnings` blocks that overlap can leave one's filters
    in place for good. So only one thread at a time is in here.
    """
    with _lock, warnings.catch_warnings(record=True, action="always") as caught:
        yield caught
