"""`fork` and `wait` as plain Python, which is the reference for what they mean in a graph."""

from __future__ import annotations

import concurrent.futures
import contextvars
from collections.abc import Callable
from typing import Any

from jitscope.devices import check_device
from jitscope.errors import ArgumentError
from jitscope.ops.futures import ready

tracing: contextvars.ContextVar[Any] = contextvars.ContextVar("tracing", default=None)
"""The trace that is recording in this context, if any."""


def fork(fn: Callable[..., Any], /, *args: Any, device: str | None = None, **kwargs: Any) -> Any:
    """Start `fn(*args, **kwargs)` as a task, and give a future of its result.

    Outside `script` the function runs at once, and its errors are raised at once.

    >>> future = jit.fork(np.add, 1, 2)
    >>> int(jit.wait(future))
    3
    """
    if not callable(fn):
        raise ArgumentError(f"jit.fork needs a function to run, and got {type(fn).__name__}.")
    if (trace := tracing.get()) is not None:
        return trace.fork(fn, args, kwargs, device)
    if device is not None:
        check_device(device)
    return ready(fn(*args, **kwargs))


def wait(future: Any) -> Any:
    """The result of a future. In a graph, the task is suspended until there is one and holds no worker meanwhile.

    >>> jit.wait(jit.fork(abs, -2))
    2
    """
    if hasattr(type(future), "__jit_op__"):
        return future.wait()
    if not isinstance(future, concurrent.futures.Future):
        raise ArgumentError(f"jit.wait needs a future from jit.fork, and got {type(future).__name__}.")
    return future.result()
