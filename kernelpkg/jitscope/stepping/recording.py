"""Records what a stepped run computed, so that the debugger can show any value as it was at any position.

A value gets a `Version` when it is made, and another after each write that may reach it. To see a value at a position
is to find its latest version up to there:

    position 1   a = x + 1    a version of a, which is a copy because a is written later
    position 2   v = a.T      a version of v
    position 3   v *= 2       new versions of a and of v

The versions' data is kept under a budget of bytes, and what was used longest ago is dropped first. Dropped data is
found again by a replay: one more run, with the same inputs, seed and order of tasks. Ops that act on the world, such
as `print`, run only the first time, and a replay is handed the results that they gave then.
"""

from __future__ import annotations

import bisect
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from jitscope.analysis.aliases import Aliases, runs_unknown_code
from jitscope.devices import device_of, is_device_array
from jitscope.devices.copies import joint_copy, size_of, snapshot, write_back
from jitscope.devices.transfers import duplicate
from jitscope.ir.graph import Value
from jitscope.ops.futures import Future, then
from jitscope.ops.record import Alias, Effect, Kernel, record
from jitscope.runtime.executors import Executor
from jitscope.runtime.program.instructions import Instruction
from jitscope.runtime.static.arena import ArenaStorage
from jitscope.runtime.tasks.interpreter import Entered, Ran
from jitscope.stepping.run import Order, SteppedRun

DEFAULT_BUDGET = 256_000_000


class Version(NamedTuple):
    """A value as it was from one position on, in the task `frame`."""

    position: int
    frame: str
    value: Value


class _Watcher:
    """Reports each new version of a value in one run: when it is made, and after each write that may reach it."""

    def __init__(self, recording: Recording, report: Callable[[Version, Any], None]) -> None:
        self.aliases = recording.aliases
        self.reuses_memory = isinstance(recording.storage, ArenaStorage)
        self.report = report
        self.changing: dict[tuple[str, Value], Any] = {}
        self.frames: dict[str, Entered] = {}

    def __call__(self, run: SteppedRun, event: Entered | Ran) -> None:
        frame = run.logs[run.current.path].frame.path
        if isinstance(event, Entered):
            self.frames.setdefault(frame, event)
            self.note(run.position, frame, event.block.inputs, event.inputs)
            return
        node = event.instruction.node
        writes = set() if node.blocks or not self.aliases.written else self.aliases.writes(node)
        for (owner, value), data in self.changing.items() if writes else ():
            if not writes.isdisjoint(self.aliases.reach(value)):
                self.report(Version(run.position, owner, value), snapshot(data))
        self.note(run.position, frame, node.outputs, event.outputs)

    def slot(self, frame: str, value: Value) -> tuple[list[Any], int] | None:
        """Where a task holds a value, if it will read it again."""
        entered = self.frames[frame]
        assert entered.program is not None and entered.slots is not None
        slot = entered.program.slot_of.get(value.name)
        return None if slot is None or entered.slots[slot] is None else (entered.slots, slot)

    def apply(self, version: Version, data: Any) -> None:
        """Give a value other content from now on."""
        slots, slot = self.slot(version.frame, version.value) or ([None], 0)
        slots[slot] = snapshot(data)
        self.note(version.position, version.frame, [version.value], [slots[slot]])

    def note(self, position: int, frame: str, values: Sequence[Value], items: Sequence[Any]) -> None:
        for value, data in zip(values, items, strict=True):
            if self.reuses_memory and self.changing and device_of(data) and self.aliases.roots(value) == {value}:
                self.changing = {key: old for key, old in self.changing.items() if not _overlaps(old, data)}
            if written := self.aliases.is_written(value):
                self.changing[frame, value] = data
            kept = snapshot(data) if written else snapshot(data, _out_of_arena) if self.reuses_memory else data
            self.report(Version(position, frame, value), kept)


def _overlaps(old: Any, new: Any) -> bool:
    return device_of(old) is device_of(new) and np.may_share_memory(old, new)


def _out_of_arena(array: Any) -> Any:
    if is_device_array(array):
        return duplicate(array)
    in_arena = isinstance(array.base, np.ndarray) and array.base.dtype == np.uint8
    return (
        array.copy(order="K")
        if in_arena or (array.base is not None and not isinstance(array.base, np.ndarray))
        else array
    )


class Recording:
    """A stepped run of an executor's graph. `run` is the one that has gone furthest."""

    def __init__(self, executor: Executor, inputs: Sequence[Any], order: Order, budget: int = DEFAULT_BUDGET) -> None:
        self.executor = executor
        self.graph = executor.graph
        self.aliases = Aliases(self.graph)
        self.budget = budget
        self.program = executor.observed_program()
        self.storage = executor.storage_class(self._acting_once)
        self.seed = executor.run_seed()
        self._captures = [node for node in self.graph.nodes() if node.op == "capture"]
        self._pristine = joint_copy([*inputs, *(node.attrs["value"] for node in self._captures)])
        self._versions: dict[Value, list[Version]] = {}
        self._kept: OrderedDict[Version, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._acts: dict[tuple[str, Instruction, int], tuple[Any, Any, Exception | None]] = {}
        self._act_counts: dict[SteppedRun, Counter[tuple[str, Instruction]]] = {}
        self._edits: dict[Version, Any] = {}
        self._rehearsing = False
        self._replay: SteppedRun | None = None
        self._sought: dict[Version, Any] = {}
        if isinstance(self.storage, ArenaStorage):
            self._rehearse()
        self.run = self._start(order, self._first_seen)

    @property
    def inputs(self) -> list[Any]:
        """The inputs as they were given. The caller must not change them."""
        return self._pristine[: len(self.graph.inputs)]

    @property
    def kept_bytes(self) -> int:
        return self._bytes

    def _start(self, order: Order, report: Callable[[Version, Any], None]) -> SteppedRun:
        watcher = _Watcher(self, report)
        run = self._active = SteppedRun(self.storage, self.seed, order, watcher)
        values = joint_copy(self._pristine) if self.aliases.written else self._pristine
        inputs, captured = values[: len(self.graph.inputs)], values[len(self.graph.inputs) :]
        run.stand_ins = {id(node.attrs["value"]): twin for node, twin in zip(self._captures, captured, strict=True)}
        watcher.note(0, run.main.path, [node.output for node in self._captures], captured)
        self._act_counts[run] = Counter()
        self.executor.start(self.program, inputs, run.main)
        run.after_op = self._apply_edits
        run.begin()
        self._apply_edits(run)
        return run

    def _rehearse(self) -> None:
        """Let the static executor measure, unseen, so that the run that is stepped uses its arena.

        A graph with unknown code or a `while` loop is stepped through its measuring run instead.
        """
        for node in self.graph.nodes():
            endless = node.op == "loop" and node.inputs[0].is_constant and node.inputs[0].constant is None
            if endless or runs_unknown_code(node):
                return
        self._rehearsing = True
        with np.errstate(all="ignore"):
            run = self._start(Order(), lambda version, data: None)
            run.watch = lambda run, event: None
            while run.step():
                pass
        self._rehearsing = False
        del self._act_counts[run]

    def step(self) -> bool:
        return self._step(self.run)

    def _step(self, run: SteppedRun) -> bool:
        self._active = run
        return run.step()

    def _apply_edits(self, run: SteppedRun) -> None:
        for version, data in self._edits.items():
            if version.position == len(run.steps):
                cast(_Watcher, run.watch).apply(version, data)

    def branch(self, position: int, next_task: str | None = None) -> None:
        """Forget all after a position, so that the run can go on from there in another way."""
        run, self._replay = self.run, None
        if position < len(run.steps) or run.finished:
            self._run_again(position)
        if next_task:
            self.run.order.script = [*self.run.picks, next_task]

    def _run_again(self, position: int) -> None:
        old = self.run
        picks = old.picks[: old.picks_at[position]]
        self._edits = {version: data for version, data in self._edits.items() if version.position <= position}
        self._versions, self._kept, self._bytes, self._act_counts = {}, OrderedDict(), 0, {}
        self.run = old.main.context.copy().run(self._start, Order(picks, old.order.seed), self._first_seen)
        while len(self.run.steps) < position and self.step():
            pass
        counts = self._act_counts[self.run]
        self._acts = {key: act for key, act in self._acts.items() if key[2] <= counts[key[:2]]}

    def edit(self, version: Version, data: Any) -> bool:
        """Let a value hold `data` from the version's position on. Gives False if the run will not read it again."""
        self.branch(version.position)
        watcher = cast(_Watcher, self.run.watch)
        ended = self.run.logs[version.frame].ended
        if ended not in (None, version.position) or watcher.slot(version.frame, version.value) is None:
            return False
        self._edits[version] = data
        if ended is None:
            watcher.apply(version, data)
        else:  # its task has just handed the old value on
            self._run_again(version.position)
        return True

    def _acting_once(self, instruction: Instruction, kernel: Kernel) -> Kernel:
        op = record(instruction.lowered)
        if op.effect is not Effect.VISIBLE or op.name in ("raise", "expect"):
            return kernel

        def act(*args: Any) -> Any:
            if self._rehearsing:
                return None
            counts, site = self._act_counts[self._active], (self._active.current.path, instruction)
            counts[site] += 1
            key = (*site, counts[site])
            if key not in self._acts:
                try:
                    result = kernel(*args)
                except Exception as error:
                    self._acts[key] = None, None, error
                    raise
                kept = then(result, snapshot) if isinstance(result, Future) else snapshot(result)
                self._acts[key] = kept, snapshot(args) if op.alias is Alias.UNKNOWN else None, None
                return result
            result, after, raised = self._acts[key]
            if raised is not None:
                raise raised
            if after is not None:
                write_back(args, after)
            return then(result, snapshot) if isinstance(result, Future) else snapshot(result)

        return act

    def _first_seen(self, version: Version, data: Any) -> None:
        versions = self._versions.setdefault(version.value, [])
        if not versions or versions[-1] != version:
            versions.append(version)
        self._keep(version, data)

    def _keep(self, version: Version, data: Any) -> None:
        if version in self._sought:
            self._sought[version] = data
        size = size_of(data) if version.position or self.aliases.written else 0  # the inputs are held in any case
        self._bytes += size - self._kept.pop(version, (None, 0))[1]
        self._kept[version] = data, size
        while self._bytes > self.budget:
            self._bytes -= self._kept.popitem(last=False)[1][1]

    def version(self, value: Value, position: int, frame: str) -> Version | None:
        """The latest version of a value up to a position: the one of the task `frame` if it has one."""
        versions = self._versions.get(value, [])
        count = bisect.bisect_right(versions, position, key=lambda version: version.position)
        own = (versions[at] for at in reversed(range(count)) if versions[at].frame == frame)
        return next(own, versions[count - 1] if count else None)

    def fetch(self, version: Version) -> Any:
        """What a version held. The caller must not change it."""
        if version in self._kept:
            self._kept.move_to_end(version)
            return self._kept[version][0]
        self._sought = {version: None}
        try:
            replay, self._replay = self._replay, None  # one that is interrupted is not used again
            if replay is None or len(replay.steps) >= version.position:
                self._act_counts = {self.run: self._act_counts[self.run]}
                with np.errstate(all="ignore"):  # it has warned once already
                    replay = self._start_like_first()
            while len(replay.steps) < version.position and self._step(replay):
                pass
            self._replay = replay
            return self._sought[version]
        finally:
            self._sought = {}

    def _start_like_first(self) -> SteppedRun:
        raising = {
            kind: "raise" for kind, mode in self.run.main.context.copy().run(np.geterr).items() if mode == "raise"
        }
        with np.errstate(**raising):  # type: ignore[arg-type]
            return self._start(Order(self.run.picks), self._keep)
