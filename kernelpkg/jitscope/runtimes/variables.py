"""Watches the arrays that a user's Python functions assign and return, line by line.

That looks inside code which no tracer can follow, such as `table[ids]` or a call of a compiled library.
"""

from __future__ import annotations

import contextlib
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from jitscope.base.trees import leaves

Hear = Callable[[str, np.ndarray, FrameType, int], None]
"""Gets a variable's name, its new array, its frame and the line that gave it. What a function returns has its name."""

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))
_LINES = 200_000  # after these the run goes on unwatched
_PROBES = 16  # elements by which a write in place is noticed


@contextlib.contextmanager
def watching(hear: Hear, own_file: str = "") -> Iterator[None]:
    """Watch all code outside installed packages, and that beside `own_file` wherever it lies."""
    own, lines = str(Path(own_file).parent) if own_file else None, iter(range(_LINES))

    def enter(frame: FrameType, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if (file.startswith(_LIBRARIES) and not (own and file.startswith(own))) or file.startswith("<frozen"):
            return None
        watcher = _Watcher(hear, lines)
        watcher.look(frame, frame.f_back or frame)  # an argument was computed on the caller's line
        return watcher

    previous = sys.gettrace()
    sys.settrace(enter)
    try:
        yield
    finally:
        sys.settrace(previous)


class _Watcher:
    """Of one call."""

    def __init__(self, hear: Hear, lines: Iterator[int]) -> None:
        self._hear, self._lines, self._line = hear, lines, 0
        self._seen: dict[str, tuple[int, bytes]] = {}

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if next(self._lines, None) is None:
            return None
        self.look(frame)
        if event == "return":
            for item in leaves(argument):
                if isinstance(item, np.ndarray):
                    self._hear(frame.f_code.co_name.strip("<>"), item, frame, frame.f_lineno)
        self._line = frame.f_lineno
        return self

    def look(self, frame: FrameType, caller: FrameType | None = None) -> None:
        for name, item in list(frame.f_locals.items()):
            if isinstance(item, np.ndarray) and self._seen.get(name) != (mark := fingerprint(item)):
                self._seen[name] = mark
                self._hear(name, item, caller or frame, caller.f_lineno if caller else self._line)


def fingerprint(array: np.ndarray) -> tuple[int, bytes]:
    return id(array), array.flat[:: array.size // _PROBES | 1].tobytes()
