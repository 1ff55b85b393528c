"""Edits of a stepped run: what a new value must be like, and whether anything will read it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.devices import device_of
from jitscope.devices.copies import snapshot
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import finish, transfer
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Node, Value
from jitscope.ir.types import type_of
from jitscope.stepping.run import SteppedRun, TaskLog


@dataclass(frozen=True, eq=False)
class Edit:
    """From `position` on, the value `name` holds `new` in place of `old`."""

    name: str
    position: int
    old: Any
    new: Any
    value: Value = field(repr=False)
    frame: str = field(repr=False)
    content: Any = field(repr=False)  # the run's own copy of `new`
    on_entry: bool = field(default=False, repr=False)  # as its block is entered, ahead of the op that leads there


def fitted(name: str, old: Any, value: Any, at: Any) -> Any:
    """`old` with `value` at an index, in its own dtype and on its own device. A number that would change is refused."""
    device, old, value = device_of(old), transfer(old, CPU), transfer(value, CPU)
    if isinstance(old, np.ndarray | np.generic):
        new, index = np.array(old), at if isinstance(at, tuple) else (at,)
        try:
            chosen = np.empty_like(new[index])
            np.copyto(chosen, _converted(np.asarray(value), new.dtype))
            new[index] = chosen
        except (TypeError, ValueError, OverflowError, IndexError) as error:
            raise ArgumentError(f"%{name} is {type_of(old)}, and the new value does not fit: {error}") from None
        return new[()] if device is None else finish(device.upload(new))
    if not (isinstance(at, tuple) and not at):
        raise ArgumentError(f"%{name} is {type_of(old)}, and only an array takes an index.")
    if (type(old) is float and type(value) is int) or (type(old) is bool and type(value) is int and value in (0, 1)):
        return type(old)(value)
    if type_of(value) != type_of(old):
        raise ArgumentError(f"%{name} is {type_of(old)}, and the new value is {type_of(value)}.")
    return snapshot(value)


def _converted(given: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats may be rounded. Nothing may wrap, overflow or lose its fraction."""
    if dtype.kind in "OUSTMm":
        return given
    if given.dtype.kind in "USTMm" or (given.dtype.kind == "c" and dtype.kind != "c"):
        raise TypeError(f"it is {given.dtype}.")
    with np.errstate(all="ignore"):
        made = given.astype(dtype)
        is_lost = np.isfinite(given.astype(complex)) & ~np.isfinite(made) if is_float(dtype) else made != given
    if is_lost.any() or (given.dtype.kind == "O" and None in given):
        raise ValueError(f"{dtype} cannot hold {given[is_lost].flat[0] if is_lost.any() else None}.")
    return made


def overwrite(held: Any, new: Any) -> bool:
    """Give an array, a list or a dict new content in place. Gives False for anything that cannot be written to."""
    if isinstance(held, list):
        held[:] = snapshot(new)
    elif isinstance(held, dict):
        held.clear()
        held.update(snapshot(new))
    elif device_of(held) and (not isinstance(held, np.ndarray) or held.flags.writeable):
        np.copyto(held, new)
        finish(held)
    else:
        return False
    return True


class Readers:
    """Tells from the steps of a run so far which ops have yet to read a value."""

    def __init__(self, run: SteppedRun) -> None:
        self.run = run
        self.latest = {(run.logs[step.task].frame.path, step.node): at for at, step in enumerate(run.steps, 1)}
        self.forks: dict[tuple[str, Node], list[TaskLog]] = {}
        for log in run.logs.values():
            if log.fork is not None and log.parent is not None:
                self.forks.setdefault((log.parent.frame.path, log.fork), []).append(log)

    def awaits(self, value: Value, frame: str, made: int, *, shared: bool) -> bool:
        """Whether a value that was made at a position may be read again. If `shared`, the forks that took it count."""
        log = self.run.logs[frame]
        for user, slot in value.uses:
            if user.op == "return" and user.parent is log.fork:
                if log.fork is None or log.ended in (None, len(self.run.steps)):
                    return True
                assert log.parent is not None
                if shared and self.awaits(log.fork.output, log.parent.frame.path, log.created, shared=True):
                    return True
            elif (log.ended is None and not self._has_passed(user, value, frame, made)) or (
                shared
                and any(
                    each.started is None and user.blocks[0].inputs[slot].uses
                    for each in self._forks_of(user, frame, made)
                )
            ):
                return True
        return False

    def taker(self, value: Value, frame: str, made: int) -> Node | None:
        """A fork that has taken a value, and has not ended."""
        forks = (log for user in value.users() for log in self._forks_of(user, frame, made))
        return next((log.fork for log in forks if log.ended is None), None)

    def _forks_of(self, node: Node, frame: str, made: int) -> list[TaskLog]:
        return [log for log in self.forks.get((frame, node), ()) if log.created >= made]

    def _has_passed(self, user: Node, value: Value, frame: str, made: int) -> bool:
        """A user has passed once it or a branch around it has run. In a loop, that holds only once the loop ends."""
        node: Node | None = user
        has_passed = False
        while (node is not None and node.op != "fork") or node is user:
            assert node is not None and node.block is not None
            has_run = self.latest.get((frame, node), -1) >= made
            has_passed = has_run if node.op == "loop" and node is not user else has_passed or has_run
            if value in node.block.inputs or (value.node is not None and value.node.block is node.block):
                break
            node = node.parent
        return has_passed
