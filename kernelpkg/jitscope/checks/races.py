"""`jit.check_schedules`: whether the order in which forks run can change a graph's results.

A run notes each access to storage that the alias analysis says may be written. Two accesses are suspects if they
touch the same memory, one writes, and no fork or wait puts them in order. Each suspect pair is then run both ways
round, with all else alike, so a race is shown by two real runs and does not have to be hit by chance.
"""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import functools
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jitscope.analysis.aliases import alias_of
from jitscope.base.progress import Progress, silent
from jitscope.base.trees import walk
from jitscope.base.words import plural
from jitscope.checks.finding import Finding, Stop
from jitscope.checks.report import wording
from jitscope.checks.report.reproducer import Case
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Node, Value, as_graph
from jitscope.numerics.tolerance import EXACT, Difference, difference
from jitscope.ops.record import Alias, Kernel
from jitscope.runtime.leeway import fitting
from jitscope.runtime.program.instructions import Instruction
from jitscope.runtime.tasks.interpreter import Task
from jitscope.runtimes.session import Run
from jitscope.runtimes.simple import SimpleRun, SimpleSession, as_arguments, step_limit
from jitscope.stepping.run import Order, SteppedRun

_RANDOM_ORDERS = 4


def check_schedules(
    graph: Any, inputs: Any, *, tries: int = 200, seed: int = 0, progress: Progress | None = None
) -> Finding:
    """Whether forks race on shared storage. If so, `.race` holds the two nodes, and `.schedule` changes the result.

    At most `tries` pairs of ops are run both ways round. `seed` is for random ops.

    >>> def fill(x):
    ...     x[0] = 1
    >>> @jit.script
    ... def racy(x):
    ...     future = jit.fork(fill, x)
    ...     total = x.sum()
    ...     jit.wait(future)
    ...     return total
    >>> [node.op for node in jit.check_schedules(racy, (np.zeros(2),)).race]
    ['setitem', 'sum']
    """
    if not isinstance(tries, int) or tries < 1:
        raise ArgumentError(f"tries is a whole number from 1 up, not {tries!r}.")
    session = SimpleSession(fitting(as_graph(graph, inputs), inputs), seed)
    values = session.bind(inputs)
    search = _Search(session, values, tries, progress or silent)
    race = search.find()
    arguments = as_arguments(session.graph, values, by_name=isinstance(inputs, Mapping))
    finding = Finding(
        "check_schedules",
        "agree" if race is None else "differ",
        "No schedule changes the result.",
        "",
        session.graph,
        arguments,
    )
    finding.seed, finding.tried, finding.stops = seed, search.tried, {"": Stop(session.graph, arguments)}
    if race is None:
        if search.usual.outcome.error is not None:
            raise search.usual.outcome.error
        finding.explanation, finding.remarks = search.acquittal()
        return finding
    run, pair = race
    change = search.change(search.usual.outcome, run.outcome)
    finding.headline, finding.schedule = "Forks race.", tuple(run.execution.run.picks)
    finding.differences = [change] if isinstance(change, Difference) else []
    effect = f"turns {wording.turning(change)}" if isinstance(change, Difference) else change
    finding.explanation = f"Another order of the tasks {effect}."
    if pair is not None:
        first, second = sorted(pair, key=run.position)
        finding.node, finding.race = second.node, (first.node, second.node)
        finding.stops = {"": Stop(session.graph, arguments, run.position(second))}
        finding.explanation = f"No wait stands between {first} and {second}, and running them in that order {effect}."
    finding.make_case = functools.partial(Case.of_graph, session.graph, values, finding.schedule)
    return finding


class _Access(NamedTuple):
    """The op `number` of a task, from 0, touches some storage. `clock` counts each task's ops that must precede it."""

    task: str
    number: int
    node: Node
    writes: bool
    clock: dict[str, int]

    def follows(self, other: _Access) -> bool:
        return self.task == other.task or self.clock.get(other.task, 0) > other.number

    def may_race(self, other: _Access) -> bool:
        return (self.writes or other.writes) and not self.follows(other) and not other.follows(self)

    def __str__(self) -> str:
        verb = "write" if self.writes else "read"
        return f"the {verb} by {wording.named(self.node)}{wording.place(self.node)} in the task {self.task}"


class _Newest(Order):
    """Each fork runs as soon as it is made."""

    def choose(self, run: SteppedRun) -> Task:
        return max(run.ready, key=run.ready.__getitem__)


class _Aimed(Order):
    """Holds two tasks back, each just ahead of one of its ops, for as long as others can go on. Then these two go.

    It follows the `script` of the run in which the ops were seen up to the earlier of them, so that it gets there too.
    """

    def __init__(self, script: Sequence[str], first: _Access, second: _Access) -> None:
        super().__init__(script)
        self.held = [first, second]
        self.counts: collections.Counter[str] = collections.Counter()
        self.seen, self.released = 0, False

    def choose(self, run: SteppedRun) -> Task:
        self.counts.update(step.task for step in run.steps[self.seen :])
        self.seen = len(run.steps)
        poised = [each.task for each in self.held if each.task in run.logs and self.counts[each.task] == each.number]
        if not poised:
            return super().choose(run)
        self.script = ()
        free = [task for task in run.ready if task.path not in poised]
        self.released = self.released or len(poised) == 2 or not free
        chosen = [task for path in poised for task in run.ready if task.path == path] if self.released else []
        return chosen[0] if chosen else min(free, key=run.ready.__getitem__)


class _Watched:
    """One run, with its accesses. Of those by one node of a task to one place, it keeps the first and the last."""

    def __init__(self, session: SimpleSession, inputs: Sequence[Any], order: Order, limit: int | None) -> None:
        self._aliases = session.program.aliases
        self._awaited = {node.inputs[0] for node in session.graph.nodes() if node.op == "wait"}
        self._futures: dict[tuple[str, Value], Any] = {}
        self._tasks: dict[concurrent.futures.Future[Any], str] = {}
        self._clocks: dict[str, dict[str, int]] = {"main": {}}
        self._counts: collections.Counter[str] = collections.Counter()
        self._places: dict[Hashable, tuple[Any, dict[Hashable, list[_Access]]]] = {}
        self.execution = SimpleRun(session, inputs, order=order, watch=self._hear, wrap=self._wrap)
        self.outcome = self.execution.finish(limit)

    def position(self, access: _Access) -> int:
        own = [at for at, step in enumerate(self.execution.run.steps, 1) if step.task == access.task]
        return own[min(access.number, len(own) - 1)] if own else 0

    def _hear(self, node: Node | None, values: Sequence[Value], items: Sequence[Any]) -> None:
        task = self.execution.task
        self._futures.update(
            ((task, value), x) for value, x in zip(values, items, strict=True) if value in self._awaited
        )
        self._counts[task] += node is not None
        if node is not None and node.op == "fork":
            child = next(reversed(self.execution.run.logs))
            self._clocks[child] = self._clocks[task] | {task: self._counts[task]}
            self._tasks.update(dict.fromkeys(items, child))
        elif node is not None and node.op == "wait":
            ended = self._tasks.get(self._futures.get((task, node.inputs[0])))  # type: ignore[arg-type]
            if ended is not None:
                known, learnt = self._clocks[task], self._clocks[ended] | {ended: self._counts[ended]}
                self._clocks[task] = known | {path: max(count, known.get(path, 0)) for path, count in learnt.items()}

    def _wrap(self, instruction: Instruction, kernel: Kernel) -> Kernel:
        node, alias = instruction.lowered, alias_of(instruction.lowered)
        shared = [slot for slot, value in enumerate(node.inputs) if self._aliases.is_written(value)]
        if not shared or alias is Alias.CONTAINER:
            return kernel
        targets = set(shared) if alias is Alias.UNKNOWN else {0} if alias in (Alias.UPDATE, Alias.WRITE) else set()
        if "out" in node.keywords:
            targets.add(len(node.operands) + node.keywords.index("out"))

        # These go no deeper into a list than the list itself, unless they are to write to what it holds.
        shallow = alias in (Alias.ITEM, Alias.WRITE, Alias.METADATA) and "out" not in node.keywords

        def run(*args: Any) -> Any:
            result = None
            try:
                result = kernel(*args)
                return result
            finally:
                for slot in shared:
                    value = _indexed(*args[:2]) if slot == 0 and node.op in ("getitem", "setitem") else args[slot]
                    for storage in _storages(value, deep=slot > 0 or not shallow):
                        only_looks = isinstance(storage, np.ndarray) and (
                            alias is Alias.METADATA or (isinstance(result, np.ndarray) and _overlap(storage, result))
                        )
                        if targets or not only_looks:
                            self._note(storage, instruction.node, slot in targets)

        return run

    def _note(self, storage: Any, node: Node, writes: bool) -> None:
        task = self.execution.task
        is_array = isinstance(storage, np.ndarray)
        place = (storage.ctypes.data, storage.shape, storage.strides, storage.itemsize) if is_array else id(storage)
        accesses = self._places.setdefault(place, (storage, {}))[1].setdefault((task, node, writes), [])
        accesses[1:] = [_Access(task, self._counts[task], node, writes, self._clocks[task])]

    def suspects(self) -> list[tuple[_Access, _Access]]:
        """The pairs of accesses that may race. Each pair of nodes comes once before any comes again."""
        found: dict[frozenset[Node], dict[frozenset[tuple[str, int]], tuple[_Access, _Access]]] = {}
        near: list[tuple[int, Any, list[_Access]]] = []  # the places so far that reach beyond this one's start
        for storage, groups in sorted(self._places.values(), key=lambda place: _bounds(place[0])):
            (low, high), accesses = _bounds(storage), [access for group in groups.values() for access in group]
            near = [*(place for place in near if place[0] > low), (high, storage, accesses)]
            for _, other, others in near:
                pairs = [(x, y) for x in others for y in accesses if x.may_race(y)]
                if pairs and _overlap(storage, other):
                    for x, y in pairs:
                        found.setdefault(frozenset((x.node, y.node)), {})[frozenset((x[:2], y[:2]))] = x, y
        turns = itertools.zip_longest(*(pairs.values() for pairs in found.values()))
        return [pair for turn in turns for pair in turn if pair is not None]


def _indexed(value: Any, index: Any) -> Any:
    """A view of just the elements that an index reaches, where there is such a view, and else all of the value."""
    items = index if isinstance(index, tuple) else (index,)
    if type(value) is np.ndarray and all(isinstance(item, int | np.integer | slice | EllipsisType) for item in items):
        with contextlib.suppress(IndexError, TypeError, ValueError):
            view = value[items if any(item is ... for item in items) else (*items, ...)]
            return view if np.may_share_memory(view, value) else value
    return value


def _bounds(storage: Any) -> tuple[int, int]:
    return byte_bounds(storage) if isinstance(storage, np.ndarray) else (id(storage), id(storage) + 1)


def _storages(value: Any, deep: bool) -> Iterator[Any]:
    """The objects in a value that can be written to."""
    immutable = tuple | str | bytes | int | float | complex | np.generic | slice | range | None
    return (each for each in (walk(value) if deep else [value]) if not isinstance(each, immutable))


def _overlap(one: Any, other: Any) -> bool:
    if not isinstance(one, np.ndarray) or not isinstance(other, np.ndarray):
        return one is other
    try:
        return bool(np.shares_memory(one, other, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class _Search:
    def __init__(self, session: SimpleSession, inputs: Sequence[Any], tries: int, progress: Progress) -> None:
        self.session, self.inputs, self.tries, self.progress = session, inputs, tries, progress
        self.usual = _Watched(session, inputs, Order(), None)
        self.tried = ["the usual order"]
        self.harmless: dict[frozenset[tuple[str, int]], tuple[_Access, _Access]] = {}
        self.untried: set[frozenset[tuple[str, int]]] = set()

    def _run(self, order: Order, label: str) -> _Watched:
        self.tried.append(label)
        return _Watched(self.session, self.inputs, order, step_limit(self.usual.outcome.steps))

    def _surveys(self) -> Iterator[_Watched]:
        """Runs in which to look for suspects. Where a race steers a branch, another order shows other accesses."""
        yield self.usual
        if self.session.has_forks and self.session.program.aliases.written:
            yield self._run(_Newest(), "each fork at once")
            for seed in range(_RANDOM_ORDERS):
                yield self._run(Order(seed=seed), f"the random order {seed}")

    def find(self) -> tuple[_Watched, tuple[_Access, _Access] | None] | None:
        """A run whose result is not the usual one, with the accesses that decide it if they could be singled out."""
        unexplained = None
        for survey in self._surveys():
            suspects = survey.suspects()
            for done, pair in enumerate(suspects):
                self.progress("Trying both orders of two ops", done, len(suspects))
                key = frozenset(access[:2] for access in pair)
                if key in self.harmless:
                    continue
                if len(self.harmless) >= self.tries:
                    self.untried.add(key)
                    continue
                script = survey.execution.run.picks
                runs = [
                    self._run(_Aimed(script, x, y), f"{x.node.name} ahead of {y.node.name}")
                    for x, y in (pair, pair[::-1])
                ]
                if self.change(runs[0].outcome, runs[1].outcome):
                    return next(run for run in runs if self.change(self.usual.outcome, run.outcome)), pair
                self.harmless[key] = pair
            if unexplained is None and self.change(self.usual.outcome, survey.outcome):
                unexplained = survey
        return None if unexplained is None else (unexplained, None)

    def change(self, usual: Run, other: Run) -> Difference | str | None:
        """How two runs differ for the caller: in a value, or else in words."""
        if usual.failed or other.failed:
            if usual.failed == other.failed and (usual.error and usual.error.node) is (
                other.error and other.error.node
            ):
                return None
            if other.failed:
                return f"gives a run that {wording.failing(other)}"
            return f"gives a result where the usual order {wording.failing(usual)}"
        graph = self.session.graph
        results = [
            *(("result" if len(graph.outputs) == 1 else f"output {at}") for at in range(len(graph.outputs))),
            *(f"input {value.name}" for value in graph.inputs),
            *(f"captured {node.name}" for node in self.session.captures.values()),
        ]
        old, new = ([*each.outputs, *each.inputs, *each.captures.values()] for each in (usual, other))
        found = (difference(*items, EXACT) for items in zip(results, old, new, strict=True))
        return next((each for each in found if each.count), None)

    def acquittal(self) -> tuple[str, list[str]]:
        """Why no race was found, and remarks."""
        if not self.session.has_forks:
            return "The graph has no forks.", []
        if not self.session.program.aliases.written:
            return "Nothing in the graph writes in place.", []
        orders = plural(len(self.tried), "order")
        if not self.harmless:
            return f"In {orders}, forks and waits put every write in order with the other uses of its storage.", []
        pairs = {(x.node, y.node): (x, y) for x, y in self.harmless.values()}
        remarks = [f"No wait stands between {x} and {y}." for x, y in pairs.values()]
        rest = f", and {len(self.untried):,} more were not tried" if self.untried else ""
        count = plural(len(self.harmless), "pair")
        return f"For {count} of ops that share an array in no fixed order, both orders give the same{rest}.", remarks
