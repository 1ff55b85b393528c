"""Records what a stepped run computed, so that the debugger can show any value as it was at any position.

A value gets a `Version` when it is made, and another after each write that may reach it. To see a value at a position
is to find its latest version up to there:

    position 1   a = x + 1    a version of a, which is a copy because a is written later
    position 2   v = a.T      a version of v
    position 3   v *= 2       new versions of a and of v

A write may reach any number of views, so only its position is noted. What a view held then is copied when somebody
asks for it.

The versions' data is kept under a budget of bytes, and what was used longest ago is dropped first. Dropped data is
found again by a replay: one more run, with the same inputs, seed and order of tasks. Ops that act on the world, such
as `print`, run only the first time, and a replay is handed the results that they gave then.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import math
import re
import threading
import time
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from jitscope.analysis.aliases import OUTSIDE, Aliases, Root, runs_unknown_code
from jitscope.devices.copies import joint_copy, size_of, snapshot, write_back
from jitscope.errors import ArgumentError
from jitscope.ir.graph import FUNCTION, Node, Value
from jitscope.ops.futures import Future, then
from jitscope.ops.record import Alias, Effect, Kernel, Trait, record
from jitscope.runtime.executors import Executor
from jitscope.runtime.program.instructions import Instruction, Program
from jitscope.runtime.static.arena import ArenaStorage
from jitscope.runtime.tasks.interpreter import Storage
from jitscope.stepping.edits import Edit, Readers
from jitscope.stepping.run import Order, SteppedRun
from jitscope.stepping.watcher import UNKEPT, Version, Watcher

DEFAULT_BUDGET = 256_000_000
EARLIER_BUDGET = 32_000_000
"""The bytes that all earlier recordings keep between them when a new one begins."""
Act = tuple[str, Instruction, int]
"""One run of an op that acts on the world: its task, its instruction, and how often that has run in the task."""
_recordings: weakref.WeakKeyDictionary[Recording, None] = weakref.WeakKeyDictionary()


class Recording:
    """A stepped run of an executor's graph. `run` is the one that has gone furthest."""

    def __init__(self, executor: Executor, inputs: Sequence[Any], order: Order, budget: int = DEFAULT_BUDGET) -> None:
        self.executor = executor
        self.graph = executor.graph
        self.aliases = Aliases(self.graph)
        self.budget = budget
        self.program = executor.observed_program()
        self._storage = executor.storage_class(self._acting_once)
        self.seed = executor.run_seed()
        self._captures = [node for node in self.graph.nodes() if node.op == "capture"]
        self._pristine = joint_copy([*inputs, *(node.attrs["value"] for node in self._captures)])
        self._versions: dict[Value, list[Version]] = {}
        self._kept: OrderedDict[Version, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._acts: dict[Act, tuple[Any, Any, Exception | None]] = {}
        self._act_counts: dict[SteppedRun, Counter[tuple[str, Instruction]]] = {}
        self.edits: list[Edit] = []
        self.reuses_memory = isinstance(self._storage, ArenaStorage)
        self._written = self.aliases.written  # by the graph or by an edit
        self._changing_roots: dict[Value, list[Root]] = {}
        self._rehearsing = False
        self._replay: SteppedRun | None = None
        self._sought: dict[Version, Any] = {}
        self.lock = threading.RLock()  # a view may look ahead on one thread while a cell moves the run on another
        self.scout: Recording | None = None  # a copy that runs ahead; preview.py makes it
        began = time.perf_counter()
        self.run = self._start(order, self._first_seen)
        self.seconds = time.perf_counter() - began  # that `run` has taken

    def make_room(self) -> None:
        """Let earlier recordings drop what a replay can find again. A cell that is run anew leaves one each time."""
        room = EARLIER_BUDGET
        for earlier in reversed(list(_recordings)):
            with earlier.lock:
                earlier._trim(room)
                earlier._replay, earlier.scout, room = None, None, room - earlier._bytes
        _recordings[self] = None

    @property
    def inputs(self) -> list[Any]:
        """The inputs as they were given. The caller must not change them."""
        return self._pristine[: len(self.graph.inputs)]

    @property
    def kept_bytes(self) -> int:
        return self._bytes

    def _storage_for_run(self) -> Storage:
        """Each static run gets its own. A replay then reuses memory just where the first run did, and none of that."""
        if not self.reuses_memory:
            return self._storage
        storage = self.executor.storage_class(self._acting_once)
        if self._can_rehearse and not any(map(_is_while_loop, self.graph.nodes())):
            self._rehearse(storage, Order())  # it measures, so that the run that is stepped uses an arena
        return storage

    def _start(
        self, order: Order, report: Callable[[Version, Any], None], storage: Storage | None = None
    ) -> SteppedRun:
        watcher = Watcher(self, report)
        run = self._active = SteppedRun(storage or self._storage_for_run(), self.seed, order, watcher)
        values = joint_copy(self._pristine) if self._written else self._pristine
        inputs, captured = values[: len(self.graph.inputs)], values[len(self.graph.inputs) :]
        run.stand_ins = {id(node.attrs["value"]): twin for node, twin in zip(self._captures, captured, strict=True)}
        watcher.note(0, run.main.path, [node.output for node in self._captures], captured)
        self._act_counts[run] = Counter()
        self.executor.start(self.program, inputs, run.main)
        run.after_op = watcher.after_op
        run.begin()
        watcher.after_op(run)
        return run

    @property
    def _can_rehearse(self) -> bool:
        return not any(map(runs_unknown_code, self.graph.nodes()))

    def _rehearse(self, storage: Storage, order: Order, picks: float = math.inf) -> None:
        """Run unseen, to the end or until so many tasks have been picked."""
        self._rehearsing = True
        try:
            with np.errstate(all="ignore"):
                run = self._start(order, lambda version, data: None, storage)
                run.watch, run.after_op = lambda run, event: None, lambda run: None
                while len(run.picks) < picks and run.step():
                    pass
        finally:
            self._rehearsing = False
            del self._act_counts[self._active]

    def check_order(self) -> None:
        """Refuse a script that does not fit. With a user's callables in the graph, only its names can be checked."""
        script = self.run.order.script
        if self._can_rehearse and script:
            self._rehearse(self._storage, Order(script), len(script))
        for pick in script:
            if not re.fullmatch(r"main(/(chain)?\d+)*", pick):
                raise ArgumentError(f"The schedule does not fit this run: there is no task {pick!r}.")

    def changing_roots(self, value: Value) -> Sequence[Root]:
        """The storage that a value reaches and that may be written."""
        if self._written and value not in self._changing_roots:
            self._changing_roots[value] = list(self._written.intersection(self.aliases.reach(value)))
        return self._changing_roots.get(value, ())

    def written_by(self, node: Node) -> set[Root]:
        return set() if node.blocks or not self.aliases.written else self.aliases.writes(node)

    def _writes_through(self, value: Value) -> bool:
        """Whether an edit of a value reaches its views. In a model that writes nothing, a view is just a saving."""
        has_views = self.graph.conventions is FUNCTION or self.aliases.is_written(value)
        return has_views and all(root is OUTSIDE or root.name in self._editable for root in self.aliases.roots(value))

    @functools.cached_property
    def _editable(self) -> set[str]:
        """The names of the values that do not follow from constants alone. All runs may share the others."""
        programs: list[Program] = [self.program]
        for program in programs:
            programs += [each.program for each in program.body.walk() if each.program is not None]
        return {name for program in programs for name in program.slot_of}

    def step(self) -> bool:
        with self.lock:
            began = time.perf_counter()
            has_run = self._step(self.run)
            self.seconds += time.perf_counter() - began
        return has_run

    def _step(self, run: SteppedRun) -> bool:
        self._active = run
        return run.step()

    def branch(self, position: int, next_task: str) -> None:
        """Forget all after a position, so that the run can go on from there with another task."""
        with self.lock:
            self._replay = self.scout = None
            if position < len(self.run.steps) or self.run.finished:
                self._run_again(position)
            order = self.run.order
            order.script = [*self.run.picks, next_task]
            order.wish(order.script)

    def _run_again(self, position: int, edits: list[Edit] | None = None) -> None:
        """Record anew up to a position. What it replaces stays as it was, so that `_or_not_at_all` can put it back."""
        old = self.run
        self.edits = [edit for edit in self.edits if edit.position <= position] if edits is None else edits
        through = (edit.value for edit in self.edits if edit.writes_through)
        self._written = self.aliases.written.union(*map(self.aliases.roots, through))
        self._versions, self._kept, self._bytes, self._act_counts = {}, OrderedDict(), 0, {}
        self._changing_roots, self._replay, self._acts = {}, None, dict(self._acts)
        order = Order(old.picks[: old.picks_at[position]], old.order.seed, old.order.wishes)
        began, self.scout = time.perf_counter(), None
        self.run = old.main.context.copy().run(self._start, order, self._first_seen)
        self.seconds = time.perf_counter() - began
        while len(self.run.steps) < position and self.step():
            pass
        counts = self._act_counts[self.run]
        self._acts = {key: act for key, act in self._acts.items() if key[2] <= counts[key[:2]]}

    @contextlib.contextmanager
    def _or_not_at_all(self) -> Iterator[None]:
        with self.lock:
            before = dict(vars(self))
            try:
                yield
            except BaseException:
                vars(self).update(before)
                raise

    def edit(self, value: Value, frame: str, position: int, old: Any, new: Any, *, alone: bool = False) -> None:
        """Let a value hold `new` from a position on. An op that has just failed there is tried again.

        If it is to change `alone`, what it is a view of stays as it is, unless the graph writes to that.
        """
        through = self._writes_through(value) and (not alone or self.aliases.is_written(value))
        refusal = f"%{value.name} cannot be edited here:"
        made = self._birth(value, position, frame)
        if made is None or not (value.name in self._editable or through):
            raise ArgumentError(f"{refusal} it is a constant, or follows from constants alone.")
        retries = position > 0 and self.run.steps[position - 1].error is not None
        start, script = position - retries, self.run.picks[: self.run.picks_at[position]]
        on_entry = made.position > start
        edit = Edit(
            value.name, position if on_entry else start, old, new, value, made.frame, snapshot(new), on_entry, through
        )
        with self._or_not_at_all():
            self._run_again(start, [*(each for each in self.edits if each.position - each.on_entry <= start), edit])
            if not on_entry:
                readers, sharing = Readers(self.run, self._held), self._watcher(self.run).shared_with.get(edit)
                if sharing is None and (fork := readers.taker(value, made.frame, made.position)) is not None:
                    raise ArgumentError(f"{refusal} the fork {fork.name!r} has taken it. Go back to before that fork.")
                holders = filter(None, (self._birth(each, start, owner) for owner, each in sharing or [made.holder]))
                if not any(readers.awaits(x.value, x.frame, x.position, shared=sharing is not None) for x in holders):
                    raise ArgumentError(f"{refusal} nothing reads it from now on.")
            if retries:
                self.run.order.script = script
                self.step()

    def undo_edit(self) -> None:
        """Take back the last edit, and forget all that came after it."""
        *kept, last = self.edits
        with self._or_not_at_all():
            self._run_again(last.position - last.on_entry, kept)

    def _held(self, value: Value, frame: str, since: int) -> Any:
        """What a value holds as the run stands, or None if it has not been made since a position."""
        if value.is_constant:
            return value.constant
        version = self.version(value, len(self.run.steps), frame)
        return self.fetch(version) if version and version.frame == frame and version.position >= since else None

    def version_before(self, value: Value, position: int, frame: str) -> Version | None:
        """The version that the op which led to a position found."""
        version = self.version(value, position, frame)
        if version is None or version.position != position or not position:
            return version
        if value.node is None and (made := self._birth(value, position, frame)) and made.position == position:
            step = self.run.steps[position - 1]
            is_written = step.error is None and not self.written_by(step.node).isdisjoint(self.changing_roots(value))
            return version._replace(on_entry=is_written)
        earlier = self.version(value, position - 1, frame)
        return version if earlier is None or earlier.frame != version.frame else earlier

    def _birth(self, value: Value, position: int, frame: str) -> Version | None:
        """The version with which a value was last made, up to a position."""
        if (latest := self.version(value, position, frame)) is None:
            return None
        made = self._watcher(self.run).births[latest.frame, value]
        return latest._replace(position=made[bisect.bisect_right(made, position) - 1])

    @staticmethod
    def _watcher(run: SteppedRun) -> Watcher:
        return cast(Watcher, run.watch)

    def _acting_once(self, instruction: Instruction, kernel: Kernel) -> Kernel:
        op = record(instruction.lowered)
        if op.effect is not Effect.VISIBLE or Trait.REPEATABLE in op.traits:
            return kernel

        def act(*args: Any) -> Any:
            if self._rehearsing:
                return None
            counts, site = self._act_counts[self._active], (self._active.current.path, instruction)
            counts[site] += 1
            key = (*site, counts[site])
            return self._act(key, kernel, args)

        return act

    def _act(self, key: Act, kernel: Kernel, args: tuple[Any, ...]) -> Any:
        """Run an op that acts on the world, or hand out what it gave if it has run before."""
        if key not in self._acts:
            try:
                result = kernel(*args)
            except Exception as error:
                self._acts[key] = None, None, error
                raise
            kept = then(result, snapshot) if isinstance(result, Future) else snapshot(result)
            self._acts[key] = kept, snapshot(args) if record(key[1].lowered).alias is Alias.UNKNOWN else None, None
            return result
        result, after, raised = self._acts[key]
        if raised is not None:
            raise raised
        if after is not None:
            write_back(args, after)
        return then(result, snapshot) if isinstance(result, Future) else snapshot(result)

    def _first_seen(self, version: Version, data: Any) -> None:
        versions = self._versions.setdefault(version.value, [])
        if not version.on_entry and (not versions or versions[-1] != version):
            versions.append(version)
        self._keep(version, data)

    def seeks(self, version: Version) -> bool:
        return version in self._sought

    def _keep(self, version: Version, data: Any) -> None:
        if version in self._sought:
            self._sought[version] = data
        self._bytes -= self._kept.pop(version, (None, 0))[1]
        if data is not UNKEPT:
            size = size_of(data) if version.position or self._written else 0  # the inputs are held in any case
            self._kept[version], self._bytes = (data, size), self._bytes + size
            self._trim(self.budget)

    def _trim(self, budget: float) -> None:
        while self._bytes > budget:
            self._bytes -= self._kept.popitem(last=False)[1][1]

    def version(self, value: Value, position: int, frame: str) -> Version | None:
        """The latest version of a value up to a position: the one of the task `frame` if it has one."""
        versions = self._versions.get(value, [])
        count = bisect.bisect_right(versions, position, key=lambda version: version.position)
        own = (versions[at] for at in reversed(range(count)) if versions[at].frame == frame)
        if (latest := next(own, versions[count - 1] if count else None)) is None:
            return None
        watcher = self._watcher(self.run)
        ends = watcher.overwritten.get(latest.holder, [])
        position = min([position, *(end - 1 for end in ends[bisect.bisect_right(ends, latest.position) :][:1])])
        writes = (watcher.writes.get(root, []) for root in self.changing_roots(value))
        last = max((each[at - 1] for each in writes if (at := bisect.bisect_right(each, position))), default=0)
        return latest._replace(position=max(latest.position, last))

    def fetch(self, version: Version) -> Any:
        """What a version held. The caller must not change it."""
        with self.lock:
            data = self.at_hand(version)
            return self._found_again(version) if data is UNKEPT else data

    def at_hand(self, version: Version) -> Any:
        """What a version held, or UNKEPT if only a replay can tell."""
        if version in self._kept:
            self._kept.move_to_end(version)
            return self._kept[version][0]
        live = self._watcher(self.run).changing
        if version.holder in live and version == self.version(version.value, len(self.run.steps) + 1, version.frame):
            return live[version.holder]
        return UNKEPT

    def _found_again(self, version: Version) -> Any:
        self._sought = {version: UNKEPT}
        try:
            replay, self._replay = self._replay, None  # one that is interrupted is not used again
            is_live = replay is not None and version.holder in self._watcher(replay).changing
            if replay is None or len(replay.steps) >= version.position + (-1 if version.on_entry else is_live):
                self._act_counts = {self.run: self._act_counts[self.run]}
                replay = self._start_like_first(Order(self.run.picks, wishes=()), self._keep)
            while len(replay.steps) < version.position and self._step(replay):
                pass
            self._replay = replay
            if self._sought[version] is UNKEPT:
                self._keep(version, snapshot(self._watcher(replay).changing[version.holder]))
            return self._sought[version]
        finally:
            self._sought = {}

    def _start_like_first(self, order: Order, report: Callable[[Version, Any], None]) -> SteppedRun:
        """Start a run in which NumPy raises where it does in the first, and does not warn a second time."""
        modes = self.run.main.context.copy().run(np.geterr)
        quiet: dict[str, Any] = {kind: "raise" if mode == "raise" else "ignore" for kind, mode in modes.items()}
        with np.errstate(**quiet):
            return self._start(order, report)


def _is_while_loop(node: Node) -> bool:
    return node.op == "loop" and node.inputs[0].is_constant and node.inputs[0].constant is None
