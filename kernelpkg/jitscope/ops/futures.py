"""The future that a fork gives."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Generator
from typing import Any


class Future(concurrent.futures.Future[Any]):
    """A `concurrent.futures.Future` that also has `.wait()` and can be awaited."""

    def wait(self) -> Any:
        return self.result()

    def __reduce__(self) -> Any:
        return ready, (self.result(timeout=0),)

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


def ready(result: Any) -> Future:
    future = Future()
    future.set_result(result)
    return future


def then(source: Any, convert: Callable[[Any], Any] = lambda result: result) -> Future:
    """A future of `convert(result)`, for anything with `add_done_callback` and `result`."""
    future = Future()

    def finish(done: Any) -> None:
        try:
            result = convert(done.result())
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    source.add_done_callback(finish)
    return future
