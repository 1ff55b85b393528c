"""The simple and the static executor. They share the interpreter, and differ in where results are stored."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from jitscope.analysis.aliases import OUTSIDE
from jitscope.backends.native import machine
from jitscope.base.trees import map_leaves
from jitscope.devices import check_device, get_device, is_device_array
from jitscope.devices.copies import joint_copy
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import Loan, accelerators_in, duplicate, finish, transfer
from jitscope.errors import ArgumentError, CannotRun, how_to_install
from jitscope.ir.graph import Graph, as_graph
from jitscope.ops.futures import Future
from jitscope.runtime.arguments import bind_inputs, check_seed
from jitscope.runtime.leeway import graph_for
from jitscope.runtime.program.instructions import Program
from jitscope.runtime.program.lowering import lower, visible_graph
from jitscope.runtime.static.arena import ArenaStorage
from jitscope.runtime.static.memory import MemoryPlan
from jitscope.runtime.tasks.interpreter import Routine, Storage, Task, call, on_streams
from jitscope.runtime.tasks.interrupts import put_off
from jitscope.runtime.tasks.launchers import DEFAULT_POOL, Launcher, as_launcher, current_pool, run_inline
from jitscope.runtime.tasks.streams import Streams
from jitscope.runtime.tasks.threads import ThreadedRun

EXECUTORS: dict[str, type[Executor]] = {}


class Holdable(Protocol):
    def hold(self) -> None: ...

    def release(self, *, retire: bool) -> None: ...


class Executor:
    """What the executors share. `graph` is what they run: the given one, with calls inlined and transfers added."""

    name: ClassVar[str]
    storage_class: ClassVar[type[Storage]] = Storage

    def __init_subclass__(cls) -> None:
        EXECUTORS.setdefault(cls.name, cls)

    def __init__(self, graph: Any, device: str = "cpu", seed: int | None = None) -> None:
        self.device = check_device(device)
        self.seed = None if seed is None else check_seed(seed)
        self._settings: dict[str, Any] = {"device": device, "seed": seed}  # to make the executor of a variant with
        self._source = as_graph(graph)
        self._variants: dict[Graph, Executor] = {}
        self.graph: Graph = visible_graph(self._source, self.device)
        self._has_tasks = self.name == "parallel" or any(node.op in ("fork", "net.op") for node in self.graph.nodes())
        self._program = lower(self.graph, on_devices=True)
        self._storage = self.storage_class()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Work that a worker gave to its own pool, and then blocked on, might never start.
        run, executor = self._prepare(args, kwargs, run_inline if current_pool() else None)
        with put_off() if self._has_tasks else contextlib.nullcontext():
            pools, failed = executor._hold_pools(), True
            try:
                result, failed = run.run_here(), False
                return result
            finally:
                for pool in pools:
                    pool.release(retire=failed)

    def run_async(
        self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None, launcher: Any = None
    ) -> Future:
        """Start a run and give its future, which can also be awaited. Errors fail the future; none is raised here.

        `launcher` decides where the run and its forks go on. It is a callable that takes one function of no arguments,
        or a `concurrent.futures.Executor` that runs threads.
        """
        try:
            if not isinstance(args, tuple | list):
                raise ArgumentError(f"run_async takes its inputs as a tuple, as in (x,), not as {type(args).__name__}.")
            run, executor = self._prepare(args, kwargs or {}, None if launcher is None else as_launcher(launcher))
        except Exception as error:
            return failed_future(error)
        with put_off():
            for pool in executor._hold_pools():
                run.outcome.add_done_callback(lambda done, pool=pool: pool.release(retire=done.exception() is not None))  # type: ignore[misc]
            run.launch(run.main)
        return run.outcome

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.graph.name} on {self.device}>"

    def observed_program(self) -> Program:
        """A program that stops after each node, for the debugger and the profiler."""
        return lower(self.graph, observed=True, on_devices=True)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """A checked value for each input, wherever it lies."""
        return bind_inputs(self.graph, args, kwargs, on_devices=True)

    def _pools(self) -> Sequence[Holdable]:
        """What a run holds for as long as it lasts."""
        return (DEFAULT_POOL,)

    def _hold_pools(self) -> Sequence[Holdable]:
        pools = self._pools()
        for pool in pools:
            pool.hold()
        return pools

    def _new_run(self, launcher: Launcher | None) -> ThreadedRun:
        return ThreadedRun(self._storage, self.run_seed(), launcher or DEFAULT_POOL)

    def _prepare(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], launcher: Launcher | None
    ) -> tuple[ThreadedRun, Executor]:
        """A run, and the executor that it belongs to: this one, or one for a variant of its graph."""
        try:
            values = self.bind(args, kwargs)
        except ArgumentError:
            if (variant := graph_for(self._source, args, kwargs)) is self._source:
                raise
            if variant not in self._variants:
                self._variants[variant] = type(self)(variant, **self._settings)
            return self._variants[variant]._prepare(args, kwargs, launcher)
        run = self._new_run(launcher)
        self.start(self._program, values, run.main)
        return run, self

    def run_seed(self) -> int:
        """With no seed of its own, a run with random ops takes one from NumPy, so `np.random.seed` can repeat it."""
        if self.seed is not None:
            return int(self.seed)
        return int.from_bytes(np.random.bytes(16)) if self._program.has_random_ops else 0

    def _call(self, program: Program, values: Sequence[Any], task: Task) -> Routine:
        return call(program, values, task)

    def start(self, program: Program, values: Sequence[Any], task: Task) -> None:
        """Make a task the main one of a run of this executor's graph. The debugger and the profiler start here too."""
        loan = None
        for value in values:
            if type(value) is not np.ndarray and any(each.name != self.device for each in accelerators_in(value)):
                if OUTSIDE in program.aliases.written:
                    loan = Loan(values, CPU)
                values = transfer(list(values), CPU) if loan is None else loan.values
                break
        routine = self._call(program, values, task)
        if program.returns_constants:
            routine = _then(routine, _owned)
        if program.devices:
            routine = _then(routine, lambda result: self._delivered(result, program))
            routine = on_streams(routine, task, Streams(program.devices, held=values))
        task.routine = routine if loan is None else _then(routine, lambda result: _settled(result, loan))

    def start_on_copies(self, program: Program, inputs: Sequence[Any], task: Task) -> None:
        """As `start`, but a graph that writes gets copies of its inputs and of what it has captured."""
        captured = [node.attrs["value"] for node in self.graph.nodes() if node.op == "capture"]
        values = joint_copy([*inputs, *captured]) if program.aliases.written else [*inputs, *captured]
        task.run.stand_ins = dict(zip(map(id, captured), values[len(inputs) :], strict=True))
        self.start(program, values[: len(inputs)], task)

    def _delivered(self, result: Any, program: Program) -> Any:
        """A result that lies wholly on the executor's device, and shares nothing with the weights that stay there."""
        if (residents := program.residents) is not None:
            result = map_leaves(result, lambda x: duplicate(x) if is_device_array(x) and residents.holds(x) else x)
        moved = transfer(result, get_device(self.device))
        return moved if moved is result else finish(moved)


def _then(routine: Routine, convert: Callable[[Any], Any]) -> Routine:
    return convert((yield from routine))


def _settled(result: Any, loan: Loan) -> Any:
    loan.settle()
    finish([original for original, _, _ in loan.arrays])
    return result


def _owned(result: Any) -> Any:
    """A result with its own copy of each constant, which the caller may then change."""
    return map_leaves(result, lambda x: x.copy(order="K") if isinstance(x, np.ndarray) and not x.flags.writeable else x)


def failed_future(error: BaseException) -> Future:
    future = Future()
    future.set_exception(error)
    return future


class SimpleExecutor(Executor):
    """Runs a graph as it is, node by node, with a fresh array for each result. It gives NumPy's own bits.

    >>> jit.SimpleExecutor(jit.script(lambda x, y: x * y + 1))(np.arange(3), y=2)
    array([1, 3, 5])
    """

    name = "simple"


class StaticExecutor(Executor):
    """Runs a graph in a planned arena. The first run with new shapes or dtypes measures, and later ones reuse memory.

    Results never live in the arena, and any number of threads may call one executor. Where llvmlite is installed,
    the second run compiles what gains by it. `compile=False` never does, and `True` compiles all that it can.

    >>> static = jit.StaticExecutor(jit.script(lambda x: np.exp(-x * x) + 1))
    >>> static(np.zeros(2))
    array([2., 2.])
    """

    name = "static"
    storage_class = ArenaStorage

    def __init__(self, graph: Any, device: str = "cpu", seed: int | None = None, compile: bool | None = None) -> None:
        if compile not in (None, True, False):
            raise ArgumentError(f"`compile` is None, True or False, not {compile!r}.")
        if compile and not machine.is_installed():
            raise CannotRun(f"compile=True needs llvmlite. {how_to_install('compile')}")
        super().__init__(graph, device, seed)
        self._settings["compile"] = compile
        assert isinstance(self._storage, ArenaStorage)
        self._storage.compile = machine.is_installed() and compile

    @property
    def memory_plan(self) -> MemoryPlan | None:
        """The plan of the latest run, or None before the first."""
        assert isinstance(self._storage, ArenaStorage)
        if not (layouts := self._storage.layouts()):
            warnings.warn("There is no memory plan before the first run. Call the executor first.", stacklevel=2)
        return MemoryPlan(self.graph, layouts, self._storage.kernels()) if layouts else None


def executor_class(name: Any) -> Callable[..., Executor]:
    if not isinstance(name, str) or name not in EXECUTORS:
        raise ArgumentError(f"There is no executor {name!r}. Choose one of: {', '.join(map(repr, EXECUTORS))}.")
    return EXECUTORS[name]
