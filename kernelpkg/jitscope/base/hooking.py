"""Replaces a private function of another library for a while."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from jitscope.errors import CannotRun


def private(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise CannotRun(f"jitscope looks inside through {owner.__name__}.{name}, and this version has none.")
    return getattr(owner, name)


@contextlib.contextmanager
def hooked(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Calls from this thread go to `around(original, ...)` for the length of a `with`."""
    original, thread = private(owner, name), threading.get_ident()

    def hook(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs) if threading.get_ident() == thread else original(*args, **kwargs)

    setattr(owner, name, hook)
    try:
        yield
    finally:
        setattr(owner, name, original)
