"""The streams of one task.

A task leases a stream on each device of its run, and they are current whenever it goes on. Three rules order the work,
and none of them stops a whole device:

- A task's streams first wait for events that were recorded where it was started: at its fork, or at the call.
- A task drains before it ends: it is suspended until an event on each of its streams is done. Only then is its future
  done and its arena free, so whoever follows it needs no further wait.
- A task holds its arguments and the results of its waits until it has drained. They were allocated on other streams,
  which would hand their memory out again the moment that it was freed.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from jitscope.devices.base import Accelerator, Event, Stream
from jitscope.devices.polling import completion


class Streams:
    """`after` holds the events to wait for. By default they are recorded now, on the current streams."""

    def __init__(
        self, devices: Iterable[Accelerator], after: Mapping[Accelerator, Event] | None = None, held: Iterable[Any] = ()
    ) -> None:
        self.after = {device: device.current_stream().record() for device in devices} if after is None else after
        self.leased: dict[Accelerator, Stream] = {}
        self.held = list(held)

    def open(self) -> None:
        for device, event in self.after.items():
            if device not in self.leased:
                self.leased[device] = stream = device.lease()
                stream.wait(event)

    def close(self) -> None:
        while self.leased:
            device, stream = self.leased.popitem()
            device.release(stream)
        self.held.clear()

    def current(self) -> contextlib.ExitStack:
        """Make the streams current until the end of a `with`."""
        stack = contextlib.ExitStack()
        for stream in self.leased.values():
            stack.enter_context(stream.current())
        return stack

    def synchronize(self) -> None:
        for stream in list(self.leased.values()):  # the task may end meanwhile
            stream.synchronize()

    def drain(self, only: Collection[Accelerator] | None = None) -> Iterator[concurrent.futures.Future[None]]:
        """Gives a future to be suspended on, unless all that was queued has run. Then raises if a kernel has failed."""
        devices = [device for device in self.leased if only is None or device in only]
        events = [self.leased[device].record() for device in devices]
        deadline = time.perf_counter() + max((device.patience for device in devices), default=0)
        while not all(event.done for event in events):
            if time.perf_counter() >= deadline:
                yield completion(events)
                break
        for event in events:
            event.synchronize()
