"""How long work reports its progress."""

from __future__ import annotations

from collections.abc import Callable

Progress = Callable[[str, int, int], object]
"""Hears what is being done, how many parts of that are done, and how many there are. It may raise, to stop the work."""


def silent(what: str, done: int, total: int) -> None:
    """The progress callback that does nothing."""
