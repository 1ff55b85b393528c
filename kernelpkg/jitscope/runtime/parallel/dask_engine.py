"""The engine "dask": each unit of a graph is a task of a `dask.distributed` cluster.

Units and weights are submitted as tasks too, once. The scheduler then knows how to make every value again, which is
what lets a run outlive a worker. Values stay on the workers until a result, or a local unit, needs them.
"""

from __future__ import annotations

import copy
import functools
import operator
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from jitscope.errors import ArgumentError, Error, how_to_install
from jitscope.ir.graph import SOURCE_OPS, Graph, Value
from jitscope.ir.literals import literal_key
from jitscope.ir.types import AbsentArray
from jitscope.ops.futures import then
from jitscope.ops.record import record
from jitscope.runtime.executors import SimpleExecutor
from jitscope.runtime.failure import ExecutionError, failure
from jitscope.runtime.parallel.engines import Setup
from jitscope.runtime.parallel.units import Unit, cut
from jitscope.runtime.program.instructions import Program
from jitscope.runtime.tasks.interpreter import Routine, Task, Waiting


class _Box:
    """Keeps Dask from looking into a value, where it would take a tuple for a task or a string for a key."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __sizeof__(self) -> int:
        return getattr(self.content, "nbytes", 64)


class _Code:
    """A unit's graph, lowered once in each process that runs it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __reduce__(self) -> Any:
        return _Code, (self.graph,)

    @functools.cached_property
    def executor(self) -> SimpleExecutor:
        return SimpleExecutor(self.graph)


class _NodeFailed(Exception):
    """An op's error on its way back from a worker: the node's name, those of its forks, and the original exception."""


def _itself(value: Any) -> Any:
    return value


def _run_unit(
    code: _Code, seed: int, errors: dict[str, Any], inputs: list[_Box], after: Any, *, local: bool = False
) -> Any:
    values = [box.content for box in inputs]
    if not local and not all(record(node).ordered for node in code.graph.nodes()):
        values = copy.deepcopy(values)  # a net's op may write to a blob, which Dask may need to give out again
    executor = copy.copy(code.executor)
    executor.seed = seed
    try:
        with np.errstate(**errors):
            result = executor(*values)
    except ExecutionError as error:
        raise _NodeFailed(error.node.name, [fork.name for fork in error.forks], error.__cause__) from None
    return _Box(result) if len(code.graph.outputs) == 1 else list(map(_Box, result))


class DaskEngine:
    def __init__(self, setup: Setup) -> None:
        try:
            import distributed
        except ImportError:
            raise Error(f'engine="dask" needs Dask. {how_to_install("dask")}') from None
        try:
            self.client = setup.client or distributed.get_client()
        except ValueError:
            raise ArgumentError('engine="dask" needs a cluster. Pass client=distributed.Client(...).') from None
        if not isinstance(self.client, distributed.Client):
            raise ArgumentError(f"`client` must be a distributed.Client, not {type(self.client).__name__}.")
        self.setup = setup
        self.graph = setup.chains.graph
        self.units = cut(setup.chains)
        self.codes = [_Code(unit.graph) for unit in self.units]
        self._sent: dict[Hashable, tuple[Hashable, Any]] = {}
        self._lock = threading.Lock()

    def submit_task(self, function: Callable[..., Any], *args: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "Sending large graph"
            )  # its advice, to scatter, would not outlive a worker
            return self.client.submit(function, *args, pure=False)

    def send_once(self, key: Hashable, value: Any, state: Hashable = None) -> Any:
        """The cluster's copy of something that serves every run, for as long as its `state` stays the same."""
        with self._lock:
            if key not in self._sent or self._sent[key][0] != state or self._sent[key][1].status == "cancelled":
                self._sent[key] = state, self.submit_task(_itself, value)
            return self._sent[key][1]

    def call(self, program: Program, args: Sequence[Any], task: Task) -> Routine:
        if program.observed:
            raise ArgumentError('A run on Dask cannot be stepped. The engine "futures" runs the same chains.')
        if self.client.status != "running":
            raise Error(f"The Dask client is {self.client.status}. Make the executor again with one that is running.")
        here = {value: _Box(arg) for value, arg in zip(self.graph.inputs, args, strict=True)}
        for node in (node for node in self.graph.body if node.op in SOURCE_OPS):
            if isinstance(node.attrs["value"], AbsentArray):
                raise failure(node, Error(node.attrs["value"].reason))
            here[node.output] = _Box(node.attrs["value"])
        run = _Run(self, here, task.run.seed)
        try:
            yield from run.all_units()
            yield from run.fetch(self.graph.outputs)
        except _NodeFailed as error:
            name, forks, cause = error.args
            raise failure(self._node(name), cause, list(map(self._node, forks))) from cause
        except BaseException:
            self.client.cancel([end for end in run.ends if not isinstance(end, bool)])
            raise
        results = [here[value].content for value in self.graph.outputs]
        return results[0] if len(results) == 1 else tuple(results)

    def _node(self, name: str) -> Any:
        nodes = {
            node.name: node for graph in (*(unit.graph for unit in self.units), self.graph) for node in graph.nodes()
        }
        return nodes[name]

    def send(self, value: Value, box: _Box) -> Any:
        if value.is_constant:
            return self.send_once(("constant", id(box.content)), box)
        if (
            value.node is not None and value.node.op == "capture"
        ):  # a reference, so it is sent again when it has changed
            return self.send_once(("capture", id(box.content)), box, literal_key(box.content))
        return self.submit_task(_itself, box)


class _Run:
    """One run: which values are `here`, and which are `there` on the cluster."""

    def __init__(self, engine: DaskEngine, here: dict[Value, _Box], seed: int) -> None:
        self.engine = engine
        self.here = here
        self.there: dict[Value, Any] = {}
        self.seed = seed
        self.ends: list[Any] = []  # for each unit, a small future of its end, or whether it succeeded if it ran here
        self.errors: list[Exception] = []

    def all_units(self) -> Routine:
        """Submit or run each unit. After a failure its descendants are skipped, and the others finish."""
        units = self.engine.units
        for number, unit in enumerate(units):
            if any(self.ends[parent] is False for parent in unit.after):
                self.ends.append(False)
                self.tell("skipped", unit)
            elif unit.local:
                self.ends.append((yield from self.run_here(number, unit)))
            else:
                self.ends.append(self.submit(number, unit))
        outcomes: list[bool] = []
        for unit, end in zip(units, self.ends, strict=True):
            outcomes.append(end if isinstance(end, bool) else (yield from self.succeeds(end)))
            if not isinstance(end, bool):
                began = all(outcomes[parent] for parent in unit.after)
                self.tell("finished" if outcomes[-1] else "failed" if began else "skipped", unit)
        if self.errors:
            raise self.errors[0]

    def tell(self, kind: str, unit: Unit) -> None:
        for chain in unit.chains:
            self.engine.setup.tell(kind, chain)

    def submit(self, number: int, unit: Unit) -> Any:
        engine = self.engine
        for value in unit.inputs:
            if value not in self.there:
                self.there[value] = engine.send(value, self.here[value])
        inputs = [self.there[value] for value in unit.inputs]
        after = [self.ends[parent] for parent in unit.after]
        code = engine.send_once(number, engine.codes[number])
        result = engine.submit_task(_run_unit, code, self.seed, np.geterr(), inputs, after)
        for at, value in enumerate(unit.outputs):
            self.there[value] = result if len(unit.outputs) == 1 else engine.submit_task(operator.getitem, result, at)
        return engine.submit_task(bool, result)

    def run_here(self, number: int, unit: Unit) -> Routine:
        for end in (self.ends[parent] for parent in unit.after):
            if not isinstance(end, bool) and not (yield from self.succeeds(end)):
                self.tell("skipped", unit)
                return False
        yield from self.fetch(unit.inputs)
        self.tell("started", unit)
        try:
            inputs = [self.here[value] for value in unit.inputs]
            result = _run_unit(self.engine.codes[number], self.seed, {}, inputs, None, local=True)
        except _NodeFailed as error:
            self.errors.append(error)
            self.tell("failed", unit)
            return False
        self.here.update(zip(unit.outputs, [result] if len(unit.outputs) == 1 else result, strict=True))
        self.tell("finished", unit)
        return True

    def succeeds(self, end: Any) -> Routine:
        try:
            yield from _result(end)
        except _NodeFailed as error:
            self.errors.append(error)
            return False
        return True

    def fetch(self, values: Sequence[Value]) -> Routine:
        for value in values:
            if value not in self.here:
                self.here[value] = _writable((yield from _result(self.there[value])))


def _result(remote: Any) -> Routine:
    future = then(remote)
    if not future.done():
        yield Waiting(future, None)
    try:
        return future.result()
    except _NodeFailed:
        raise
    except Exception as error:
        raise Error(f"The Dask cluster could not finish the run: {error!r}") from error


def _writable(box: _Box) -> _Box:
    return _Box(copy.deepcopy(box.content))  # it may lie in a network buffer, or with threaded workers be theirs
