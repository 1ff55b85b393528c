"""Runs a graph as it is, on copies, in a fixed order and under one seed, and gives all that a caller could see."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from jitscope.analysis.aliases import OUTSIDE, Aliases
from jitscope.devices.copies import joint_copy, snapshot
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import transfer
from jitscope.errors import CannotRun, Error
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value, as_graph
from jitscope.ops.record import Kernel, record
from jitscope.runtime.arguments import check_seed
from jitscope.runtime.failure import ExecutionError
from jitscope.runtime.program.instructions import Instruction, Program
from jitscope.runtime.program.lowering import lower, visible_graph
from jitscope.runtime.tasks.interpreter import Entered, Ran, Storage, call
from jitscope.runtimes.session import Run, Session, Tap
from jitscope.stepping.run import Order, SteppedRun

Wrap = Callable[[Instruction, Kernel], Kernel]
Watch = Callable[[Node | None, Sequence[Value], Sequence[Any]], None]
"""Hears of each node that has run, or with None of each block that is entered, with the values that this defines."""


def step_limit(steps: int) -> int:
    """The number of ops at which a run counts as endless, given that of a run which it should resemble."""
    return 50_000 + 20 * steps


class SimpleSession(Session):
    """A graph on the simple executor, where each op can be watched. `graph` has its calls inlined."""

    name = "the simple executor"
    is_foreign = False

    def __init__(self, source: Any, seed: int = 0) -> None:
        self.graph: Graph = visible_graph(as_graph(source))
        self.seed = check_seed(seed)
        self.captures = {id(node.attrs["value"]): node for node in self.graph.nodes() if node.op == "capture"}
        self.has_forks = any(node.op == "fork" for node in self.graph.nodes())
        self.weight_dtypes = {
            value.constant.dtype: value
            for node in reversed(list(self.graph.nodes()))
            if node.op in SOURCE_OPS
            for value in node.outputs
            if value.uses and isinstance(value.constant, np.ndarray) and value.constant.size > 1
        }

    @functools.cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.graph)

    @property
    def writes_inputs(self) -> bool:
        return OUTSIDE in self.aliases.written

    @functools.cached_property
    def program(self) -> Program:
        return lower(self.graph, observed=True)

    def run(self, inputs: Sequence[Any], tap: Tap | None = None, limit: int | None = None, **options: Any) -> Run:
        """It stops after `limit` ops. The other `options` are those of a `SimpleRun`."""

        def watch(node: Node | None, values: Sequence[Value], items: Sequence[Any]) -> None:
            assert tap is not None
            for value, item in zip(values, items, strict=True):
                if value.name in tap.wanted:
                    tap.hear(value.name, item)

        execution = SimpleRun(self, inputs, watch=tap and watch, **options)
        run = execution.finish(limit)
        vars(execution).clear()  # it refers to itself, so its arrays would stay until a collection of garbage
        return run

    def position_after(self, inputs: Sequence[Any], node: Node, turn: int = 0) -> int:
        """The position of a debugger that has just run a node, or failed at it. `turn` counts its earlier runs."""
        execution = SimpleRun(self, inputs)
        while len(execution.run.steps) < step_limit(1_000_000) and execution.step():
            if execution.run.steps[-1].node is node and (turn := turn - 1) < 0:
                return len(execution.run.steps)
        return 0

    def values_at(self, inputs: Sequence[Any], wanted: Collection[Value], position: int | None = None) -> list[Any]:
        """Rerun, and return `wanted` as they were just before op `position` (default: at the end)."""
        seen: dict[tuple[str, Value], Any] = {}
        latest = {value: value.constant for value in wanted if value.node and value.node.op in SOURCE_OPS}

        def watch(node: Node | None, values: Sequence[Value], items: Sequence[Any]) -> None:
            if position is None or node is None or execution.run.position < position:
                for value, item in zip(values, items, strict=True):
                    if value in wanted:
                        is_last = execution.run.position == position
                        seen[execution.task, value] = latest[value] = snapshot(item) if is_last else item

        execution = SimpleRun(self, inputs, watch=watch)
        if position is None:
            execution.finish()
            return [latest.get(value) for value in wanted]
        execution.advance(position - 1)
        before = {id(item): snapshot(item) for item in seen.values()}  # the op itself may write to them
        execution.advance(position)
        items = (seen.get((execution.run.steps[-1].task, value), latest.get(value)) for value in wanted)
        return [before.get(id(item), item) for item in items]


class SimpleRun:
    """One run, which can be taken an op at a time. It prints nothing and warns of nothing."""

    def __init__(
        self,
        session: SimpleSession,
        inputs: Sequence[Any],
        *,
        order: Order | None = None,
        watch: Watch | None = None,
        on_event: Callable[[Entered | Ran], None] = lambda event: None,
        wrap: Wrap | None = None,
        in_place: bool = False,
    ) -> None:
        """It works on copies of the inputs that the graph writes to, unless it is to run `in_place`."""
        self.session, self._watch, self._on_event, self._wrap = session, watch, on_event, wrap
        owned = [*inputs, *(node.attrs["value"] for node in session.captures.values())]
        owned = joint_copy(transfer(owned, CPU)) if session.writes_inputs and not in_place else owned
        captures = dict(zip(session.captures, owned[len(inputs) :], strict=True))
        self.outcome = outcome = Run(inputs=owned[: len(inputs)], captures=captures)
        with np.errstate(
            all="ignore", over="call", under="call", divide="call", call=lambda kind, _: outcome.flags.add(kind)
        ):
            self.run = SteppedRun(Storage(self._kernel), session.seed, order or Order(), self._hear)
        self.run.stand_ins = captures
        self.run.main.routine = call(session.program, outcome.inputs, self.run.main)

    @property
    def task(self) -> str:
        """The path of the task that is running."""
        return self.run.current.path

    def _kernel(self, instruction: Instruction, kernel: Kernel) -> Kernel:
        if instruction.lowered.op == "print":
            return lambda *items: self.outcome.printed.append(snapshot(items))
        if len(instruction.args) == 1 and record(instruction.lowered).family == "elementwise":
            kernel = functools.partial(self._flagging, kernel)
        return kernel if self._wrap is None else self._wrap(instruction, kernel)

    def _flagging(self, kernel: Kernel, operand: Any) -> Any:
        """Flag the infinities that a function makes. On some CPUs, NumPy's float16 `exp` and `log` raise no flags."""
        result = kernel(operand)
        are_halves = all(isinstance(each, np.ndarray) and each.dtype == np.float16 for each in (operand, result))
        if are_halves and operand.shape == result.shape and (is_infinite := np.isinf(result)).any():
            sizes = np.abs(operand[is_infinite])
            is_pole = (sizes == 0) | (sizes == 1)
            if is_pole.any():
                self.outcome.flags.add("divide by zero")
            if (np.isfinite(sizes) & ~is_pole).any():
                self.outcome.flags.add("overflow")
        return result

    def _hear(self, run: SteppedRun, event: Entered | Ran) -> None:
        self._on_event(event)
        node = None if isinstance(event, Entered) else event.instruction.node
        values, items = event.defined
        for value, item in zip(values, items, strict=True):
            if isinstance(item, np.ndarray | np.generic):
                self.outcome.dtypes.setdefault(item.dtype, value)
        if self._watch is not None:
            self._watch(node, values, items)

    def step(self) -> bool:
        """Run one more op. Gives False at the end."""
        self._begin()
        return self.run.step()

    def _begin(self) -> None:
        if not self.run.logs:
            self.run.begin()

    def advance(self, position: int | None) -> None:
        self._begin()
        while (position is None or len(self.run.steps) < position) and self.step():
            pass

    def finish(self, limit: int | None = None) -> Run:
        """Run to the end, or to `limit` ops. Raises if the fault is ours: an op or a weight that is not at hand."""
        self.advance(limit)
        outcome, count = self.outcome, len(self.session.graph.outputs)
        outcome.steps, outcome.cut_off = len(self.run.steps), not self.run.finished
        outcome.dtypes = self.session.weight_dtypes | outcome.dtypes
        if not outcome.cut_off:
            try:
                result = self.run.outcome()
            except ExecutionError as error:
                if isinstance(error.__cause__, CannotRun) or type(error.__cause__) is Error:
                    raise
                outcome.error = error
            else:
                outcome.outputs = [result] if count == 1 else list(result)
        return outcome


def as_arguments(graph: Graph, values: Iterable[Any], *, by_name: bool) -> tuple[Any, ...] | dict[str, Any]:
    """A value for each input of a graph, in the form in which users pass inputs."""
    named = dict(zip((value.name for value in graph.inputs), values, strict=True))
    gathered = {star: named.pop(name) for name, star in graph.stars.items()}
    if gathered.get("*"):
        count = next(at for at, value in enumerate(graph.inputs) if graph.stars.get(value.name) == "*")
        return (*list(named.values())[:count], *gathered["*"])
    return named | gathered.get("**", {}) if by_name or gathered else tuple(named.values())
