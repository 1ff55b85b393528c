"""Runners whose results come from another executor than the simple one, and the choice among all runners."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.base.words import plural
from jitscope.checks.running import Outcome, Runner
from jitscope.devices.copies import joint_copy, snapshot
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import transfer
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.graph import SOURCE_OPS, Graph, as_graph
from jitscope.outside import choose
from jitscope.outside.dump import Dump, is_dump
from jitscope.outside.runtime import RunFailed, Runtime
from jitscope.runtime.executors import EXECUTORS, executor_class
from jitscope.runtime.failure import ExecutionError, failure
from jitscope.runtime.leeway import fitting
from jitscope.runtime.tasks.interpreter import Entered, Ran
from jitscope.stepping.run import Order, SteppedRun


class OwnExecutor(Runtime):
    """One of jitscope's executors, on a device."""

    def __init__(self, graph: Graph, executor: str, device: str, seed: int) -> None:
        self.graph, self._seed = graph, seed
        self.name = f"the {executor} executor{'' if device == 'cpu' else f' on {device}'}"
        self._executor = executor_class(executor)(graph, device=device, seed=seed)
        self.is_foreign = self.flushes_subnormals = device != "cpu"

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The static executor only measures in its first run with some shapes, so it runs twice."""
        try:
            with np.errstate(all="ignore"):
                for _ in range(2 if self._executor.name == "static" else 1):
                    result = transfer(self._executor(*joint_copy(inputs)), CPU)
        except ExecutionError as error:
            raise RunFailed(f"{type(error.__cause__).__name__}: {error.__cause__}", error.node.name) from error
        return [result] if len(self.graph.outputs) == 1 else list(result)

    def values(self, inputs: Sequence[Any], names: Sequence[str]) -> Mapping[str, Any] | None:
        executor, wanted, found = self._executor, set(names), dict[str, Any]()

        def hear(run: SteppedRun, event: Entered | Ran) -> None:
            if isinstance(event, Ran):
                made = zip(event.instruction.node.outputs, event.outputs, strict=True)
                found.update((x.name, transfer(snapshot(item), CPU)) for x, item in made if x.name in wanted)

        program, storage = executor.observed_program(), executor.storage_class()
        with np.errstate(all="ignore"):
            for _ in range(2 if executor.name == "static" else 1):
                run = SteppedRun(storage, self._seed, Order(), hear)
                executor.start(program, joint_copy(inputs), run.main)
                run.begin()
                while run.step():
                    pass
        return found


class RuntimeRunner(Runner):
    """A graph whose results a `Runtime` gives. Only replays and moved roundings run on the simple executor."""

    runtime: Runtime

    def __init__(self, runtime: Runtime, seed: int = 0) -> None:
        super().__init__(runtime.graph, seed)
        self.runtime, self.name = runtime, runtime.name

    @functools.cached_property
    def own(self) -> Runner:
        return Runner(self.graph, self.seed)

    @property
    def shows_writes(self) -> bool:
        return False

    def bind(self, inputs: Any) -> list[Any]:
        return self.runtime.bind(inputs) if self.runtime.takes_any_size else super().bind(inputs)

    def on(self, inputs: Sequence[Any]) -> Runner:
        runtime = self.runtime.on(inputs)
        return self if runtime is self.runtime else RuntimeRunner(runtime, self.seed)

    @functools.cached_property
    def _blank(self) -> Outcome:
        """What the graph alone says of a run."""
        nodes = [node for node in self.graph.nodes() if node.op not in SOURCE_OPS]
        values = [*self.graph.inputs, *(value for node in nodes for value in node.outputs)]
        named = {value.name: value for value in self.graph.values()}
        dtypes = {dtype: named[name] for dtype, name in self.runtime.dtypes().items()} | self.weight_dtypes
        dtypes |= {value.dtype: value for value in reversed(values) if value.dtype is not None}
        return Outcome(steps=len(nodes), dtypes=dtypes)

    def run(self, inputs: Sequence[Any], limit: int | None = None, **options: Any) -> Outcome:
        outcome = Outcome(inputs=list(inputs), steps=self._blank.steps, dtypes=self._blank.dtypes)
        try:
            outcome.outputs = self.runtime.run(inputs)
        except RunFailed as error:
            node = next((x for x in self.graph.nodes() if error.node and x.name == error.node), self.graph.body.end)
            outcome.error = failure(node, error)
            if node is self.graph.body.end:
                outcome.error.args = (f"{self.name} cannot run {self.graph.name}: {error}",)
        return outcome


def both(option: Any, name: str) -> tuple[Any, Any]:
    """An option that is one for both graphs, or a pair."""
    if not isinstance(option, tuple | list):
        return option, option
    if len(option) != 2:
        raise ArgumentError(f"`{name}` is one name or a pair of names, not {plural(len(option), 'name')}.")
    return option[0], option[1]


@contextlib.contextmanager
def open_runner(
    source: Any, inputs: Any, executor: Any, device: Any, seed: int, *, optimizes: bool = True
) -> Iterator[Runner]:
    executor, names = executor or choose.default_executor(source), (*EXECUTORS, *choose.NAMES)
    if executor not in names:
        hint = suggest(str(executor), names) or f" Choose one of: {', '.join(map(repr, names))}."
        raise ArgumentError(f"There is no executor {executor!r}.{hint}")
    if executor in choose.NAMES:
        with contextlib.closing(
            choose.open_runtime(executor, source, inputs, device, seed, optimizes=optimizes)
        ) as runtime:
            if executor == "onnxruntime":
                runtime.graph = fitting(runtime.graph, inputs)
            yield RuntimeRunner(runtime, seed)
    elif executor == "simple" and device in (None, "cpu"):
        yield Runner(fitting(as_graph(source, inputs), inputs), seed)
    else:
        graph = Runner(fitting(as_graph(source, inputs), inputs)).graph
        yield RuntimeRunner(OwnExecutor(graph, executor, device or "cpu", seed), seed)


@contextlib.contextmanager
def open_runners(a: Any, b: Any, inputs: Any, executor: Any, device: Any, seed: int) -> Iterator[tuple[Runner, Runner]]:
    executors, devices = both(executor, "executor"), both(device, "device")
    if is_dump(a):
        raise ArgumentError("A dict or an .npz file holds no graph. A dump of values goes second, after its model.")
    with contextlib.ExitStack() as stack:

        def opened(source: Any, side: int) -> Runner:
            return stack.enter_context(open_runner(source, inputs, executors[side], devices[side], seed))

        if not is_dump(b):
            second = opened(b, 1) if executors[1] == "onnxruntime" else None  # its process starts meanwhile
            first = opened(a, 0)
            yield first, second or opened(b, 1)
            return
        if inputs is None:
            raise ArgumentError("A dump holds the values for one set of inputs. Give those as `inputs`.")
        dump = Dump(b, (first := opened(a, 0)).graph)
        yield first if dump.reference is first.graph else Runner(dump.reference, seed), RuntimeRunner(dump, seed)
