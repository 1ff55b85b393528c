"""`fork`, `wait` and `to` as plain Python, which is the reference for what they mean in a graph."""

from __future__ import annotations

import concurrent.futures
import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any

from jitscope.devices import check_device
from jitscope.errors import ArgumentError
from jitscope.ops.futures import ready
from jitscope.ops.record import SPELLINGS
from jitscope.ops.transfers import TO

tracing: contextvars.ContextVar[Any] = contextvars.ContextVar("tracing", default=None)
"""The trace that is recording in this context, if any."""


def fork(fn: Callable[..., Any], /, *args: Any, device: str | None = None, **kwargs: Any) -> Any:
    """Start `fn(*args, **kwargs)` as a task, and give a future of its result.

    With a `device` the task runs there, and its arguments go over. Outside `script` the function runs at once on its
    arguments as they are, and its errors are raised at once. The caller's `np.errstate` holds in the task too.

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


def to(x: Any, device: str) -> Any:
    """An array on a device: itself if it lies there, and else a copy. Ops on it then run on that device.

    `x` is a NumPy, CuPy or DLPack array, or a tuple, list or dict of them. Numbers stay as they are.

    >>> doubled = jit.to(np.arange(3), "sim:0") * 2
    >>> jit.to(doubled, "cpu")
    array([0, 2, 4])
    """
    if (trace := tracing.get()) is not None:  # a trace computes on the host, so it can name a device that is absent
        return trace.apply(dataclasses.replace(TO, kernel=lambda x, device: x), {}, [x], {"device": device})
    assert TO.kernel is not None
    return TO.kernel(x, device)


SPELLINGS[to] = TO, {}
