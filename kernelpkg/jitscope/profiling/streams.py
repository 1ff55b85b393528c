"""Times on devices. The host only queues a kernel, so its span is taken from events on either side of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitscope.devices.base import Device, Event
from jitscope.profiling.spans import Span
from jitscope.runtime.tasks.interpreter import Task


class StreamClock:
    """Moves the spans of device ops to their streams' lanes, and to the times at which the device ran them."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.origins: dict[Device, tuple[Event, float]] = {}  # an event, and the host's time when it was done
        self.pending: list[tuple[Span, Device, Event, Event]] = []

    def marks(self, task: Task) -> dict[Any, Event]:
        """An event on each of a task's streams."""
        if task.streams is None:
            return {}
        task.streams.open()
        leased = task.streams.leased
        for device in leased.keys() - self.origins.keys():
            origin = device.new_stream(f"{device.name} clock").record(timed=True)
            origin.synchronize()
            self.origins.setdefault(device, (origin, self.now()))
        return {device: stream.record(timed=True) for device, stream in leased.items()}

    def note(self, span: Span, device: Any, task: Task, before: dict[Any, Event]) -> None:
        if device in before and task.streams is not None:
            stream = task.streams.leased[device]
            span.lane = f"{stream.name} (simulated)" if device.simulated else stream.name
            self.pending.append((span, device, before[device], stream.record(timed=True)))

    def settle(self) -> None:
        """Call this when the run has ended."""
        for span, device, *events in self.pending:
            events[-1].synchronize()
            origin, offset = self.origins[device]
            span.start, span.end = (offset + event.since(origin) for event in events)
