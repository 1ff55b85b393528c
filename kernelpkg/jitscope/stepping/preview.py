"""Shows a debugger at positions that it has yet to reach, with no effect on it or on anything else.

The user's run is never moved for this. A second run, the scout, goes ahead of it with the same inputs, seed, order and
edits. The scout prints nothing and gives no warning, and it stops short of a user's callable until the real run has
called that.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any, Self, cast

import numpy as np

from jitscope.base.trees import leaves
from jitscope.devices import is_device_array
from jitscope.ir.literals import is_literal
from jitscope.ops.record import Kernel
from jitscope.stepping.debugger import Debugger
from jitscope.stepping.paired import PairedDebugger
from jitscope.stepping.recording import EARLIER_BUDGET, Act, Recording
from jitscope.stepping.run import Order, Step, TaskLog
from jitscope.stepping.watcher import UNKEPT, Version

LONGEST_RERUN = 3.0
"""The seconds of the real run that are worth running again, to catch up with it or to find a value that was dropped."""
SLOW_OP, SLOW_TOTAL = 0.25, 2.0
"""Nothing is answered while the scout runs an op, so it gives up once slow ops have taken so many seconds in all.

One slow op is no reason to, since the first of its kind may have had to load a library.
"""
BURST = 0.02
"""The seconds for which the scout runs at a time."""


class Unforeseeable(Exception):
    """A preview cannot go there, or cannot tell what a value holds."""


class NotYet(Unforeseeable):
    """The scout is on its way. Ask again."""


class _Halt(BaseException):
    """Ends the scout's run. The interpreter would take an Exception for the failure of an op."""


class _Scout(Recording):
    """A recording that repeats another one, and then goes further."""

    def __init__(self, real: Recording) -> None:
        vars(self).update(vars(real))
        self.real, self.scout, self.lock = real, None, threading.RLock()
        self.budget = min(real.budget, EARLIER_BUDGET)
        self._storage = self.executor.storage_class(self._acting_once)
        self._versions, self._kept, self._bytes, self._act_counts = {}, OrderedDict(), 0, {}
        self._changing_roots, self._replay, self._sought = {}, None, {}
        self.is_halted, self.slow_seconds = False, 0.0
        began, order = time.perf_counter(), real.run.order
        script = max(list(real.run.picks), order.script, key=len)
        self.run = self._start_like_first(Order(script, order.seed, order.wishes), self._first_seen)
        self.seconds = time.perf_counter() - began

    def reach(self, position: int) -> bool:
        """Run to a position. Gives False if the run ends before it."""
        deadline = time.perf_counter() + BURST
        while len(self.run.steps) < position and not self.run.finished:
            if self.is_halted or self.slow_seconds > SLOW_TOTAL:
                raise Unforeseeable
            before, self.is_halted = self.seconds, True  # so it stays if the step is cut short, as by an interrupt
            try:
                self.step()
            except _Halt:
                raise Unforeseeable from None
            self.is_halted = False
            if self.seconds - before > SLOW_OP:
                self.slow_seconds += self.seconds - before
            if time.perf_counter() > deadline and len(self.run.steps) < position:
                raise NotYet
        return len(self.run.steps) >= position

    def _act(self, key: Act, kernel: Kernel, args: tuple[Any, ...]) -> Any:
        if key in self._acts and _is_plain(self._acts[key][0]):
            return super()._act(key, kernel, args)
        if key[1].lowered.op == "print":
            return None
        raise _Halt

    def at_hand(self, version: Version) -> Any:
        data = super().at_hand(version)
        if data is UNKEPT and version.position <= len(self.real.run.steps):
            return self.real.at_hand(version)
        return data


def _is_plain(value: Any) -> bool:
    """Whether a value is data that a second run can use with no effect on the first, which an iterator is not."""
    return all(
        is_literal(leaf) or is_device_array(leaf) or (type(leaf) is np.ndarray and not leaf.dtype.hasobject)
        for leaf in leaves(value)
    )


def _scout_of(real: Recording) -> _Scout:
    scout = cast(_Scout | None, real.scout)
    if scout is not None and scout.is_halted and len(scout.run.steps) < len(real.run.steps):
        scout = real.scout = None  # the real run has passed what halted it
    if real.seconds - (scout.seconds if scout else 0) > LONGEST_RERUN:
        real.scout = None
        raise Unforeseeable
    if scout is None:
        if not _is_plain(real._pristine):
            raise Unforeseeable
        scout = real.scout = _Scout(real)
    return scout


class Preview(Debugger):
    """A debugger as it would be after some moves. A move that cannot be foreseen raises `Unforeseeable`."""

    def __init__(self, debugger: Debugger) -> None:
        vars(self).update(vars(debugger), breakpoints=list(debugger.breakpoints), _listeners=[], _paused=None)
        self._real, self._steps = debugger._recording, debugger.steps

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin.breakpoints = self.breakpoints
        return twin

    @property
    def steps(self) -> Sequence[Step]:
        """The ops that the real run would have recorded by now. The scout may have run more."""
        return self._steps

    @property
    def tasks(self) -> list[TaskLog]:
        known = len(self._steps)
        if known == len(self._recording.run.steps):
            return super().tasks
        return [
            dataclasses.replace(log, ended=None, error=None) if log.ended is not None and log.ended > known else log
            for log in super().tasks
            if log.created <= known
        ]

    def _run_one_more(self) -> bool:
        if self.done:
            return False
        scout, position = _scout_of(self._real), len(self._steps) + 1
        if not scout.reach(position):
            raise Unforeseeable  # the run ends between two ops, so no position stands for that
        self._open, self._steps = scout, scout.run.steps[:position]
        return True

    def _fetch(self, version: Version) -> Any:
        """A replay is as free of effects as the scout, if it is of plain data."""
        real = self._real
        if self._recording.at_hand(version) is UNKEPT:
            given = [real._pristine, [result for result, _, _ in real._acts.values()]]
            if self._recording.seconds > LONGEST_RERUN or not _is_plain(given):
                raise Unforeseeable
        return super()._fetch(version)


class _PairedPreview(PairedDebugger, Preview):
    """A preview of one of two runs in step. The strides that it finds are those that the real runs will take."""

    def __init__(self, debugger: PairedDebugger) -> None:
        Preview.__init__(self, debugger)


class _ThisThread:
    """Stands for the pattern of a warning filter, and matches all that is warned of on the thread that made it."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def match(self, _message: str) -> bool:
        return threading.get_ident() == self.thread


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """`warnings.catch_warnings` would also silence a cell on another thread, and make old warnings show again."""
    filters, mute = cast(list[Any], warnings.filters), ("ignore", _ThisThread(), Warning, None, 0)
    filters.insert(0, mute)
    try:
        yield
    finally:
        for each in (filters, cast(list[Any], warnings.filters)):
            with contextlib.suppress(ValueError):
                each.remove(mute)


@contextlib.contextmanager
def preview(debugger: Debugger) -> Iterator[Preview]:
    """A preview that starts where a debugger stands. It and its copies are for use inside the `with`."""
    locks = [debugger._recording.lock]
    if isinstance(debugger, PairedDebugger):
        locks = [debugger.strides.lock, *locks, debugger.other._recording.lock]
    with contextlib.ExitStack() as held:
        for lock in locks:
            if not lock.acquire(blocking=False):  # another thread is moving the run
                raise Unforeseeable
            held.callback(lock.release)
        with _without_warnings():
            if isinstance(debugger, PairedDebugger):
                yield _PairedPreview(debugger).joined(_PairedPreview(debugger.other))
            else:
                yield Preview(debugger)
