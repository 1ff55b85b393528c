"""The future that a fork gives."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Generator
from typing import Any


class Future(concurrent.futures.Future[Any]):
    """A `concurrent.futures.Future` that also has `.wait()` and can be awaited."""

    def wait(self) -> Any:
        return self.result()

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


def ready(result: Any) -> Future:
    future = Future()
    future.set_result(result)
    return future
