"""Edits of a stepped run: what a new value must be like, and whether anything will read it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.devices import device_of
from jitscope.devices.copies import snapshot
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import finish, transfer
from jitscope.errors import ArgumentError
from jitscope.ir.graph import SOURCE_OPS, Block, Node, Value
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
    writes_through: bool = field(default=False, repr=False)  # to all that shares the value's memory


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
    value = _in_kinds_of(old, value)
    if type_of(value) != type_of(old):
        raise ArgumentError(f"%{name} is {type_of(old)}, and the new value is {type_of(value)}.")
    return snapshot(value)


def _in_kinds_of(old: Any, new: Any) -> Any:
    """`new`, with each number in the kind that `old` has in its place, if that kind can hold it."""
    if type(old) in (tuple, list) and type(new) is type(old) and len(new) == len(old):
        return type(old)(map(_in_kinds_of, old, new))
    if isinstance(old, np.number) and type(new) in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            return _converted(np.asarray(new), old.dtype)[()]
    number = new.item() if isinstance(new, np.number) else new
    if type(number) is int and (type(old) is float or (type(old) is bool and number in (0, 1))):
        return type(old)(number)
    return number if type(number) is type(old) else new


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
    """Tells from the steps of a run so far which ops have yet to read a value.

    `held(value, frame, since)` gives what a value holds now, or None if it has not been made since that position.
    """

    def __init__(self, run: SteppedRun, held: Callable[[Value, str, int], Any]) -> None:
        self.run, self.held = run, held
        self.latest = {(run.logs[step.task].frame.path, step.node): at for at, step in enumerate(run.steps, 1)}
        self.latest_inside: dict[tuple[str, Node], tuple[int, Block]] = {}  # of each branch and loop, with the block
        for (frame, node), at in sorted(self.latest.items(), key=lambda item: item[1]):
            for block in _blocks_around(node):
                if block.owner is None or block.owner.op == "fork":
                    break
                self.latest_inside[frame, block.owner] = at, block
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
        """Whether a user will not read a value again, in this turn of the loops around it or in a later one."""
        home = _home_of(value, user)
        if home is not None and home.owner is not None and self._has_left(home.owner, value, frame, made):
            return True
        path, since = [user], made  # from the value's block down to the user
        while path[0].block is not home and path[0].parent is not None:
            path.insert(0, path[0].parent)
        for node, inner in itertools.pairwise(path):
            if self.latest.get((frame, node), -1) >= since and node.op != "fork":
                return True
            at, block = self.latest_inside.get((frame, node), (-1, None))
            if at < since or (node.op == "loop" and not self._is_last_turn(node, frame, at)):
                return False
            if block is not inner.block:  # the other branch was taken
                return True
            if node.op == "loop":
                since = max(since, self._start_of_turn(node, frame, at))
        if self.latest.get((frame, user), -1) >= since:
            return True
        at, _ = self.latest_inside.get((frame, user), (-1, None))
        is_iterated = user.op == "loop" and user.inputs[0] is value  # each turn takes an item from it
        return at >= since and (not is_iterated or self._is_last_turn(user, frame, at))

    def _has_left(self, owner: Node, value: Value, frame: str, made: int) -> bool:
        """Whether the branch, or the turn of a loop, in which a value was made has ended."""
        if owner.op == "fork":
            return False
        if self.latest.get((frame, owner), -1) >= made:
            return True
        if owner.op != "loop" or value.node is None:
            return False
        return self._start_of_turn(owner, frame, self.latest_inside[frame, owner][0]) > made

    def _start_of_turn(self, loop: Node, frame: str, at: int) -> int:
        """The position to which the first op of a turn led, given that of any op in the turn."""
        steps, depth, inside = self.run.steps, len(loop.loops) + 1, set(loop.subtree()) - {loop}
        turn = steps[at - 1].turns[:depth]
        for earlier in range(at - 1, 0, -1):
            step = steps[earlier - 1]
            if step.node in inside and self.run.logs[step.task].frame.path == frame:
                if step.turns[:depth] != turn:
                    break
                at = earlier
        return at

    def _is_last_turn(self, loop: Node, frame: str, at: int) -> bool:
        """Whether the turn of the op at a position is known to be the last: no item is left, or it has said to stop."""
        items = self.held(loop.inputs[0], frame, 0)
        is_counted = isinstance(items, range | tuple) or device_of(items) is not None
        if is_counted and self.run.steps[at - 1].turns[len(loop.loops)] + 1 == len(items):
            return True
        go = self.held(loop.blocks[0].outputs[0], frame, self._start_of_turn(loop, frame, at))
        return go is not None and not go


def _blocks_around(node: Node | None) -> Iterator[Block]:
    while node is not None and node.block is not None:
        yield node.block
        node = node.parent


def _home_of(value: Value, user: Node) -> Block | None:
    """The block in which a value is made. A captured object has none, since it is there for the whole run."""
    if value.node is None:
        return next(block for block in _blocks_around(user) if value in block.inputs)
    return None if value.node.op in SOURCE_OPS else value.node.block
