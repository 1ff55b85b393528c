"""A progress bar under the cell that runs a long check."""

from __future__ import annotations

import contextlib
import html
import time
from collections.abc import Iterator

from IPython.display import DisplayHandle

from jitscope.base.progress import Progress

PATIENCE = 0.5
"""Seconds before the bar shows, and between its updates."""


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """A callback for progress. Its bar shows once the work has proved long, and goes when that ends."""
    handle, is_shown, due = DisplayHandle(), False, time.monotonic() + PATIENCE

    def report(what: str, done: int, total: int) -> None:
        nonlocal is_shown, due
        if time.monotonic() >= due:
            words = f"{what}{f' ({min(done + 1, total):,} of {total:,})' if total > 1 else ''}."
            bar = f'<progress value="{done}" max="{total}"></progress>' if total > 1 else "<progress></progress>"
            markup = f'<div class="jitscope-progress">{bar} {html.escape(words)} Interrupt the kernel to stop.</div>'
            (handle.update if is_shown else handle.display)({"text/html": markup, "text/plain": words}, raw=True)
            is_shown, due = True, time.monotonic() + PATIENCE

    try:
        yield report
    finally:
        if is_shown:
            handle.update({"text/html": "", "text/plain": ""}, raw=True)
