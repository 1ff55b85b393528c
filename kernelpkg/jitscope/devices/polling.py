"""Turns a device's event into a future, so that a task can wait for the device without holding a worker.

One thread polls all the events that are pending, and ends when there are none.
"""

from __future__ import annotations

import concurrent.futures
import threading
import time
from collections.abc import Sequence

from jitscope.devices.base import Event

_FIRST_PAUSE, _LONGEST_PAUSE = 50e-6, 1e-3
_lock = threading.Lock()
_pending: dict[concurrent.futures.Future[None], Sequence[Event]] = {}
_poller: threading.Thread | None = None


def completion(events: Sequence[Event]) -> concurrent.futures.Future[None]:
    """A future that is done when all these events are. Their errors are for `Event.synchronize` to raise."""
    global _poller
    future: concurrent.futures.Future[None] = concurrent.futures.Future()
    with _lock:
        _pending[future] = events
        # A launcher may go on with a task right on the polling thread, which then polls no more until that returns.
        if _poller is None or not _poller.is_alive() or _poller is threading.current_thread():
            _poller = threading.Thread(target=_poll, name="jitscope-events", daemon=True)
            _poller.start()
    return future


def _have_ended(events: Sequence[Event]) -> bool:
    try:
        return all(event.done for event in events)
    except Exception:
        return True


def _poll() -> None:
    global _poller
    pause = _FIRST_PAUSE
    while _poller is threading.current_thread():
        with _lock:
            if not _pending:
                _poller = None
                return
            ended = next((future for future, events in _pending.items() if _have_ended(events)), None)
            if ended is not None:
                del _pending[ended]
        if ended is None:
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
        else:
            ended.set_result(None)
            pause = _FIRST_PAUSE
