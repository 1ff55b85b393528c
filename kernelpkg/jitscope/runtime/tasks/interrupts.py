"""Keeps Ctrl-C out of the scheduler.

Python raises KeyboardInterrupt between any two bytecodes. Inside a thread pool or a future, that can leave a lock held
for ever. So while a run has other threads, the signal's handler is put off if it finds the main thread in the
scheduler, until `deliver` is called at a safe place. In an op it is not put off, so a long op can still be interrupted.
"""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

_PACKAGE, _SCHEDULER = str(Path(__file__).parents[2]), str(Path(__file__).parents[1])
_PATIENCE = 2.0
"""Seconds after which a second Ctrl-C is not put off, in case a user's launcher blocks."""


class _State(threading.local):
    handler: Any = None  # the one that ours stands in for
    pending_since: float | None = None


_state = _State()


def _is_in_scheduler(frame: FrameType | None) -> bool:
    while frame is not None and not frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_SCHEDULER) and frame.f_code.co_name != "execute"


def _handle(number: int, frame: FrameType | None) -> None:
    _state.pending_since = since = _state.pending_since or time.monotonic()
    if not _is_in_scheduler(frame) or time.monotonic() - since > _PATIENCE:
        deliver(frame)


def deliver(frame: FrameType | None = None) -> None:
    """Handle a Ctrl-C that was put off on this thread, if there is one."""
    if _state.pending_since is not None:
        _state.pending_since = None
        _state.handler(signal.SIGINT, frame)


@contextlib.contextmanager
def put_off() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT) if threading.current_thread() is threading.main_thread() else None
    if not callable(handler) or handler is _handle:
        yield
        return
    _state.handler = handler
    try:
        signal.signal(signal.SIGINT, _handle)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()
