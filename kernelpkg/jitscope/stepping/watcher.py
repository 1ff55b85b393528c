"""Watches one stepped run, and says when a value is made, written to or given up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jitscope.analysis.aliases import Aliases, Root
from jitscope.base.trees import CONTAINERS, walk
from jitscope.devices import device_of, is_device_array
from jitscope.devices.copies import snapshot
from jitscope.devices.transfers import duplicate
from jitscope.ir.graph import Graph, Node, Value
from jitscope.runtime.tasks.interpreter import Entered, Ran
from jitscope.stepping.edits import Edit, overwrite
from jitscope.stepping.run import SteppedRun

UNKEPT = object()
"""Stands for the data of a version that is copied only when somebody asks for it."""
_CHEAP_BYTES = 1 << 16


class Version(NamedTuple):
    """A value as it was from one position on, in the task `frame`."""

    position: int
    frame: str
    value: Value
    on_entry: bool = False  # as it entered its block, before the op at this position wrote to it

    @property
    def holder(self) -> tuple[str, Value]:
        return self.frame, self.value


class Facts(Protocol):
    """What a watcher needs to know of a recording."""

    graph: Graph
    aliases: Aliases
    edits: list[Edit]
    reuses_memory: bool

    def changing_roots(self, value: Value) -> Sequence[Root]: ...
    def written_by(self, node: Node) -> set[Root]: ...
    def seeks(self, version: Version) -> bool: ...


class Watcher:
    """Hands each new version to `report`. `changing` has the live data of all values that a write may reach."""

    def __init__(self, facts: Facts, report: Callable[[Version, Any], None]) -> None:
        self.facts, self.report = facts, report
        self.changing: dict[tuple[str, Value], Any] = {}
        self.births: dict[tuple[str, Value], list[int]] = {}  # the positions at which each was made
        self.writes: dict[Root, list[int]] = {}  # the positions at which each was written
        self.overwritten: dict[tuple[str, Value], list[int]] = {}  # those at which the arena reused a value's bytes
        self.shared_with: dict[Edit, list[tuple[str, Value]]] = {}  # the values that an edit wrote through to
        self._blocks: dict[tuple[str, Value], Any] = {}  # the values that own bytes of an arena, of those followed
        self._views: dict[Root, set[tuple[str, Value]]] = {}
        self._frames: dict[str, Entered] = {}
        self._entered: dict[Version, Any] = {}  # the changing values since the last op, with their data then

    @functools.cached_property
    def _followed(self) -> set[Root]:
        """All that a changing value may hold. The result of an `if` may be a written input, or a block of an arena."""
        facts = self.facts
        return set().union(*(facts.aliases.reach(x) for x in facts.graph.values() if facts.changing_roots(x)))

    def __call__(self, run: SteppedRun, event: Entered | Ran) -> None:
        frame, position = run.logs[run.current.path].frame.path, run.position
        if isinstance(event, Entered):
            self._frames.setdefault(frame, event)
            self.note(position, frame, event.block.inputs, event.inputs)
            for edit in self.facts.edits:
                if (
                    edit.on_entry
                    and (edit.position, edit.frame) == (position, frame)
                    and edit.value in event.block.inputs
                ):
                    self._apply(edit)
            for version in (Version(position, frame, value, on_entry=True) for value in event.block.inputs):
                if version.holder in self.changing:
                    self._entered[version] = self._copy(version)
            return
        node, entered, self._entered = event.instruction.node, self._entered, {}
        if roots := self.facts.written_by(node):
            for root in roots:
                self.writes.setdefault(root, []).append(position)
            holders = {(frame, value) for value in node.inputs}
            for version, data in entered.items():
                if version.position == position:
                    self.report(version, data)
                    holders.add(version.holder)
            for version in (Version(position, *holder) for holder in holders if holder in self.changing):
                self.report(version, self._copy(version))
        self.note(position, frame, node.outputs, event.outputs)

    def _copy(self, version: Version) -> Any:
        data = self.changing[version.holder]
        is_cheap = device_of(data) and data.nbytes <= _CHEAP_BYTES
        return snapshot(data) if is_cheap or self.facts.seeks(version) else UNKEPT

    def after_op(self, run: SteppedRun) -> None:
        for edit in self.facts.edits:
            if edit.position == len(run.steps) and not edit.on_entry:
                self._apply(edit)

    def _apply(self, edit: Edit) -> None:
        """Write through to all that shares the value's memory, or else give its task a new one."""
        held = self.changing.get((edit.frame, edit.value))
        if edit.writes_through and overwrite(held, edit.content):
            sharing = [key for key, data in self.changing.items() if any(_overlaps(x, held) for x in walk(data))]
            for key in sharing:
                self.report(Version(edit.position, *key), snapshot(self.changing[key]))
            self.shared_with[edit] = sharing
            return
        entered = self._frames[edit.frame]
        assert entered.program is not None and entered.slots is not None
        if (slot := entered.program.slot_of.get(edit.name)) is not None:
            entered.slots[slot] = snapshot(edit.content)
            self.note(edit.position, edit.frame, [edit.value], [entered.slots[slot]])
            self.births[edit.frame, edit.value].pop()

    def note(self, position: int, frame: str, values: Sequence[Value], items: Sequence[Any]) -> None:
        facts = self.facts
        for value, data in zip(values, items, strict=True):
            self.births.setdefault((frame, value), []).append(position)
            is_new_block = facts.reuses_memory and _is_in_arena(data) and facts.aliases.roots(value) == {value}
            if is_new_block:
                self._give_up(position, data)
                self._blocks.update({(frame, value): data} if value in self._followed else {})
            if facts.changing_roots(value):
                self.changing[frame, value] = data
                if facts.reuses_memory:
                    for root in facts.aliases.reach(value):
                        self._views.setdefault(root, set()).add((frame, value))
                is_cheap = not isinstance(data, CONTAINERS) and getattr(data, "nbytes", 0) <= _CHEAP_BYTES
                kept = snapshot(data) if is_cheap else UNKEPT
            else:
                kept = snapshot(data, _out_of_arena) if facts.reuses_memory else data
            self.report(Version(position, frame, value), kept)

    def _give_up(self, position: int, new: Any) -> None:
        """Stop following the values whose bytes in the arena a new result has taken."""
        for owner in [key for key, block in self._blocks.items() if _overlaps(block, new)]:
            block, views = self._blocks.pop(owner), self._views.get(owner[1], set())
            for key in [key for key in views if any(_overlaps(x, block) for x in walk(self.changing.get(key)))]:
                self.overwritten.setdefault(key, []).append(position)
                del self.changing[key]
                views.discard(key)


def _overlaps(old: Any, new: Any) -> bool:
    device = device_of(old)
    return old is new or (device is not None and device is device_of(new) and np.may_share_memory(old, new))


def _is_in_arena(array: Any) -> bool:
    if not isinstance(array, np.ndarray):
        return is_device_array(array)
    return array.base is not None and (not isinstance(array.base, np.ndarray) or array.base.dtype == np.uint8)


def _out_of_arena(array: Any) -> Any:
    return duplicate(array) if _is_in_arena(array) else array
