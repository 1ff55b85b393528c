"""`jit.profile`: a timeline of one real run."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jitscope.analysis.aliases import runs_unknown_code
from jitscope.analysis.chains import Chains
from jitscope.backends.native import machine
from jitscope.base.files import write_file
from jitscope.base.words import format_seconds, plural
from jitscope.errors import ArgumentError, Error
from jitscope.ir.graph import Graph, Node, as_graph, split_inputs
from jitscope.ops.record import Kernel, record
from jitscope.profiling.explain import causes, covered
from jitscope.profiling.spans import Span, TaskTimes, Wait
from jitscope.profiling.timing import TimedRun
from jitscope.runtime.executors import EXECUTORS, Executor, Holdable, executor_class
from jitscope.runtime.leeway import fitting
from jitscope.runtime.parallel.pools import BlasShare
from jitscope.runtime.program.instructions import Instruction
from jitscope.runtime.program.lowering import lower
from jitscope.runtime.static.arena import ArenaStorage
from jitscope.runtime.static.memory import CompiledKernel
from jitscope.runtime.tasks.interrupts import put_off
from jitscope.runtime.tasks.launchers import Launcher, Pool, as_launcher, core_count, run_inline
from jitscope.runtime.tasks.threads import ThreadedRun
from jitscope.runtimes.registry import default_executor, open_session
from jitscope.runtimes.session import Options

_HEAVY = 20  # the share of a product or a layer in a fused kernel's time, against 1 for any other node
_MORE_RUNS = 4
_LONG_RUN = 1.0  # seconds, beyond which half as many are made


class Profile:
    """The times of one real run, in seconds from its start. `jit.profile` makes one.

    `spans` has an entry for each run of each node, `waits` for each suspension, and `tasks` for the main task, each
    fork and each chain. `serial` is how long the same run takes on one thread, or None if it could not be repeated.
    """

    def __init__(self, graph: Graph, executor: str, device: str, tasks: Iterable[TaskTimes]) -> None:
        self.graph, self.executor, self.device = graph, executor, device
        self.chains: Chains | None = None
        self.workers: int | None = None
        self.serial: float | None = None
        self.kernels: list[CompiledKernel] = []  # those that the static executor compiles when nothing times its ops
        self.compiled_duration: float | None = None  # of a run with them
        self.runs = 1  # of which this is the most typical
        self.tasks: list[TaskTimes] = list(tasks)
        self.waits: list[Wait] = []
        self.spans: list[Span] = sorted(
            (span for task in self.tasks for span in task.spans), key=lambda span: span.start
        )
        self.duration = _duration(self.tasks)

    @property
    def lanes(self) -> list[str]:
        return sorted(
            {each.lane for each in self.spans} | {each.lane for each in self.waits},
            key=lambda lane: (lane != "caller", lane[:3], len(lane), lane),
        )

    @property
    def overlap(self) -> float:
        """The share of the run during which two or more ops were running."""
        return covered(self.spans, 2) / self.duration

    @property
    def speedup(self) -> float:
        """How many times faster the run was than on one thread. It is below 1 if ops slow each other."""
        return (self.serial or sum(span.duration for span in self.spans)) / self.duration

    @property
    def has_independent_chains(self) -> bool:
        return self.chains is not None and any(chain.number - 1 not in chain.parents for chain in self.chains[1:])

    @functools.cached_property
    def arrows(self) -> list[tuple[Span, Span]]:
        """What links the tasks: a fork to its task's first op, that task's last op to a wait, a chain to the next."""
        spans = {task.path: task.spans for task in self.tasks}
        found = [(span, spans[span.started][0]) for span in self.spans if span.started and spans[span.started]]
        found += [(spans[span.awaited][-1], span) for span in self.spans if span.awaited and spans[span.awaited]]
        for chain in self.chains or ():
            for parent in chain.parents:
                before, after = (spans.get(f"main/chain{number}") for number in (parent, chain.number))
                found += [(before[-1], after[0])] if before and after else []
        return found

    @functools.cached_property
    def critical_path(self) -> list[Span]:
        """The longest run of ops of which each had to follow the one before."""
        before: dict[Span, list[Span]] = {span: [] for span in self.spans}
        for task in self.tasks:
            for earlier, later in zip(task.spans, task.spans[1:], strict=False):
                before[later].append(earlier)
        for earlier, later in self.arrows:
            before[later].append(earlier)
        totals: dict[Span, float] = {}
        for span in self.spans:  # whatever an op follows began before it
            totals[span] = span.duration + max((totals.get(each, 0) for each in before[span]), default=0)
        path: list[Span] = []
        candidates = self.spans
        while candidates:
            path.append(max(candidates, key=totals.__getitem__))
            candidates = before[path[-1]]
        return path[::-1]

    def seconds_by_node(self) -> dict[Node, float]:
        """The total time of each node, longest first."""
        totals: dict[Node, float] = {}
        for span in self.spans:
            totals[span.node] = totals.get(span.node, 0) + span.duration
        return dict(sorted(totals.items(), key=lambda pair: -pair[1]))

    def explain(self) -> str:
        """How long the run took, how much of it overlapped, what that gained, and what held it back."""
        is_outside, took = self.executor not in EXECUTORS, format_seconds(self.duration)
        typical = f", and is the most typical of {self.runs}" if self.runs > 1 else ""
        lines = [
            f"The kernels took {took} in {self.executor}."
            if is_outside
            else f"The run took {took} on the {self.executor} executor{typical}."
        ]
        if len(self.tasks) > 1:
            basis = (
                f"the {format_seconds(self.serial)} that one thread takes" if self.serial else "its ops' times added up"
            )
            lines.append(f"Overlap: two or more ops were running for {self.overlap:.0%} of it.")
            is_noise = self.speedup > 1.1 and self.overlap < 0.05
            doubt = ", which can only be noise" if is_noise else ""
            lines.append(f"Speed-up: {self.speedup:.2f}× over {basis}{doubt}.")
        found = [] if is_outside else causes(self)
        if self.executor == "onnxruntime":
            found.append("A fused kernel's time is shared among its nodes by estimate.")
        if not found and not is_outside and self.speedup < 1.1:
            found = ["The tasks did overlap, but slowed each other: they share the cores, BLAS's threads or memory."]
        elif not found and not is_outside:
            found = ["The tasks ran side by side."]
        if self.compiled_duration is not None:
            found.append(
                f"These times are op by op. With its {plural(len(self.kernels), 'compiled kernel')}, "
                f"the executor takes {format_seconds(self.compiled_duration)}."
            )
        by_op: Counter[str] = Counter()
        for node, seconds in self.seconds_by_node().items():
            by_op[node.op] += seconds  # type: ignore[assignment]
        top = ", ".join(f"{op} {seconds / by_op.total():.0%}" for op, seconds in by_op.most_common(3))
        return "\n".join([*lines, *found, *([f"Most time goes to: {top}."] if top else [])])

    def trace(self) -> dict[str, Any]:
        """The run in Chrome's trace format."""
        lanes = {lane: at for at, lane in enumerate(self.lanes, 1)}

        def event(phase: str, name: str, lane: str, at: float, **more: Any) -> dict[str, Any]:
            return {"ph": phase, "name": name, "pid": 1, "tid": lanes[lane], "ts": at * 1e6, **more}

        events = [event("M", "thread_name", lane, 0, args={"name": lane}) for lane in lanes]
        for span in self.spans:
            about = {"op": span.node.op, "task": span.task, "scope": span.node.scope, "bytes": span.nbytes}
            events.append(
                event("X", span.node.name, span.lane, span.start, dur=span.duration * 1e6, cat=span.node.op, args=about)
            )
        for number, wait in enumerate(self.waits):
            name = f"{wait.task} waits" + (f" at {wait.node.name}" if wait.node else "")
            events += [
                event(phase, name, wait.lane, at, cat="wait", id=number)
                for phase, at in (("b", wait.start), ("e", wait.end))
            ]
        for number, pair in enumerate(self.arrows, len(self.waits)):
            ends = zip("sf", pair, strict=True)
            events += [
                event(phase, "flow", span.lane, span.start, cat="flow", id=number, bp="e") for phase, span in ends
            ]
        return {"traceEvents": events, "displayTimeUnit": "ms"}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run as Chrome trace JSON, which Perfetto opens."""
        try:
            write_file(path, json.dumps(self.trace()).encode())
        except OSError as error:
            raise Error(f"{os.fspath(path)} cannot be written: {error.strerror}.") from error

    def __repr__(self) -> str:
        return f"<Profile of {self.graph.name}: {len(self.spans)} ops in {format_seconds(self.duration)}>"


def _duration(tasks: Iterable[TaskTimes]) -> float:
    return max(1e-9, *(task.ended for task in tasks))


class _Runner:
    """Runs an executor's observed program, each time on its own copies of whatever the graph writes to."""

    def __init__(self, executor: Executor, inputs: Sequence[Any]) -> None:
        self.executor = executor
        self.inputs = inputs
        self.program = executor.observed_program()
        self.storage = executor.storage_class(self._quiet_in_rehearsal)
        self.seed = executor.run_seed()
        self.rehearsing = False
        self.repeatable = not any(map(runs_unknown_code, executor.graph.nodes()))

    def _quiet_in_rehearsal(self, instruction: Instruction, kernel: Kernel) -> Kernel:
        if instruction.lowered.op != "print":
            return kernel
        return lambda *args: None if self.rehearsing else kernel(*args)

    def run(self, launcher: Launcher, *, rehearsal: bool) -> TimedRun:
        self.rehearsing = rehearsal
        with np.errstate(**({"all": "ignore"} if rehearsal else {})):  # type: ignore[arg-type]
            run = TimedRun(self.storage, self.seed, launcher)
        self.executor.start_on_copies(self.program, self.inputs, run.main)
        with put_off():
            run.run_here()
        return run

    def compiled(self) -> tuple[list[CompiledKernel], float | None]:
        """The kernels that the static executor makes when nothing observes it, and the time of a run with them."""
        storage, times = ArenaStorage(self._quiet_in_rehearsal), []
        storage.compile, self.rehearsing = None, True
        for turn in range(4):
            if turn == 2 and not storage.kernels():
                return [], None
            with np.errstate(all="ignore"):
                run = ThreadedRun(storage, self.seed, run_inline)
            self.executor.start_on_copies(lower(self.executor.graph), self.inputs, run.main)
            start = time.perf_counter()
            with put_off():
                run.run_here()
            times.append(time.perf_counter() - start)
        return storage.kernels(), min(times[2:])


def profile(
    graph: Any,
    inputs: Any = (),
    executor: str | None = None,
    device: str = "cpu",
    *,
    workers: int | None = None,
    launcher: Any = None,
) -> Profile:
    """The timeline of a real run, on `workers` threads (by default one for each core) or through a `launcher`.

    It is the most typical of several runs, after some that warm up and time one thread. A graph that holds a user's
    own callables is run only once. The caller's arrays are not changed. With the executor "onnxruntime",
    "openvino" or "torch", the times are that runtime's own.

    >>> found = jit.profile(jit.script(lambda x: np.tanh(x @ x)), (np.eye(8),))
    >>> [(span.node.op, span.lane) for span in found.spans]
    [('matmul', 'caller'), ('tanh', 'caller')]
    """
    if workers is not None and (not isinstance(workers, int) or workers < 1 or launcher is not None):
        raise ArgumentError(f"Give either a launcher, or a whole number of workers from 1 up (not {workers!r}).")
    executor = default_executor(graph) if executor is None else executor
    if executor not in EXECUTORS:
        if workers is not None or launcher is not None:
            raise ArgumentError(f"{executor} runs on threads of its own, so it takes no workers and no launcher.")
        return _outside_profile(graph, inputs, executor, device)
    made = executor_class(executor)(fitting(as_graph(graph, inputs), inputs), device=device, seed=0)
    runner = _Runner(made, made.bind(*split_inputs(inputs)))
    pool, serial = Pool(workers or core_count(), "profile"), None
    held: list[Holdable] = [pool, *([BlasShare(pool.workers)] if made.name == "parallel" else [])]
    for each in held:
        each.hold()
    try:
        if runner.repeatable and len(runner.run(run_inline, rehearsal=True).tasks) > 1:
            serial = min(_duration(runner.run(run_inline, rehearsal=True).tasks.values()) for _ in range(2))
        if runner.repeatable and launcher is None and (serial or made.name == "static"):
            runner.run(pool, rehearsal=True)  # starts the threads, and gives each task an arena
        runs = [runner.run(pool if launcher is None else as_launcher(launcher), rehearsal=False)]
        if runner.repeatable and launcher is None:
            more = _MORE_RUNS if _duration(runs[0].tasks.values()) < _LONG_RUN else _MORE_RUNS // 2
            runs += [runner.run(pool, rehearsal=True) for _ in range(more)]
    finally:
        for each in held:
            each.release(retire=True)
    run = runs[_most_typical([[x.duration for task in _by_path(each) for x in task.spans] for each in runs])]
    found = Profile(made.graph, made.name, made.device, run.tasks.values())
    found.runs = len(runs)
    if made.name == "static" and runner.repeatable and not runner.program.devices and machine.is_installed():
        found.kernels, found.compiled_duration = runner.compiled()
    found.chains, found.waits, found.serial = getattr(made, "chains", None), run.waits, serial
    found.workers = pool.workers if launcher is None else getattr(launcher, "_max_workers", None)
    return found


def _by_path(run: TimedRun) -> list[TaskTimes]:
    return [run.tasks[path] for path in sorted(run.tasks)]


def _most_typical(runs: list[list[float]]) -> int:
    """Of several runs' times for each op, the run that lies nearest to the medians. A preempted op rules a run out."""
    if len(set(map(len, runs))) > 1:  # a race took them different ways
        runs = [[sum(each)] for each in runs]
    return int(np.abs(np.array(runs) - np.median(runs, axis=0)).sum(axis=1).argmin())


def _outside_profile(source: Any, inputs: Any, executor: str, device: str) -> Profile:
    """The kernels end to end. A fused kernel's time is shared among the nodes that it came from."""
    with contextlib.closing(
        open_session(source, executor, Options(inputs, None if device == "cpu" else device))
    ) as session:
        graph, task = session.graph, TaskTimes("main", None, 0.0, 0.0)
        nodes = {node.name: node for node in graph.nodes()}
        for names, seconds, nbytes in session.timings(session.bind(inputs)):
            weights = [_HEAVY if record(nodes[name]).family in ("linear", "nn") else 1 for name in names]
            start, task.ended = task.ended, task.ended + seconds
            for name, weight in zip(names, weights, strict=True):
                end = start + seconds * weight / sum(weights)
                task.spans.append(Span(nodes[name], "caller", start, end, "main", nbytes * (name == names[-1])))
                start = end
    return Profile(graph, executor, device, [task])
