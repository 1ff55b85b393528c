"""jitscope's executors as runtimes."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.analysis.aliases import OUTSIDE, Aliases
from jitscope.devices.copies import joint_copy, snapshot, write_back
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import transfer
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph, as_graph
from jitscope.runtime.executors import executor_class
from jitscope.runtime.failure import ExecutionError
from jitscope.runtime.leeway import fitting
from jitscope.runtime.program.lowering import visible_graph
from jitscope.runtime.tasks.interpreter import Entered, Ran
from jitscope.runtimes.registry import Runtime
from jitscope.runtimes.session import Options, Run, RunFailed, Session, Tap
from jitscope.runtimes.simple import SimpleSession
from jitscope.stepping.run import Order, SteppedRun


class ExecutorSession(Session):
    """Any of them but the simple one on the CPU."""

    def __init__(self, graph: Graph, executor: str, device: str, seed: int) -> None:
        self.graph, self._seed = graph, seed
        self.name = f"the {executor} executor{'' if device == 'cpu' else f' on {device}'}"
        graph, self._captured = _with_own_captures(graph)
        self._executor = executor_class(executor)(graph, device=device, seed=seed)
        self.is_foreign = self.flushes_subnormals = device != "cpu"
        self._runs = 2 if executor == "static" else 1  # its first run with some shapes only measures

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        try:
            with np.errstate(all="ignore"):
                for _ in range(self._runs):
                    result = self._executor(*self._fresh(inputs)) if tap is None else self._stepped(inputs, None)
                result = transfer(result if tap is None else self._stepped(inputs, tap), CPU)
        except ExecutionError as error:
            raise RunFailed(f"{type(error.__cause__).__name__}: {error.__cause__}", error.node.name) from error
        return Run([result] if len(self.graph.outputs) == 1 else list(result))

    def _fresh(self, inputs: Sequence[Any]) -> list[Any]:
        """Copies of the inputs. The copies of captured arrays get the user's numbers again."""
        for twin, original in self._captured:
            write_back(twin, original)
        return joint_copy(inputs)

    def _stepped(self, inputs: Sequence[Any], tap: Tap | None) -> Any:
        def hear(run: SteppedRun, event: Entered | Ran) -> None:
            for value, item in zip(*event.defined, strict=True):
                if tap is not None and value.name in tap.wanted:
                    tap.hear(value.name, transfer(snapshot(item), CPU))

        run = SteppedRun(self._storage, self._seed, Order(), hear)
        self._executor.start(self._program, self._fresh(inputs), run.main)
        run.begin()
        while run.step():
            pass
        return snapshot(run.outcome())

    @functools.cached_property
    def _program(self) -> Any:
        return self._executor.observed_program()

    @functools.cached_property
    def _storage(self) -> Any:
        return self._executor.storage_class()


def executor_named(name: str) -> tuple[str, str] | None:
    """The executor and the device of the session that has a `name`. None if it is another runtime's."""
    found = re.fullmatch(r"the (\w+) executor(?: on (\S+))?", name)
    return found and (found[1], found[2] or "cpu")


def _with_own_captures(graph: Graph) -> tuple[Graph, list[tuple[Any, Any]]]:
    """A graph that writes to copies of what it captures, and each copy with its original."""
    if OUTSIDE not in Aliases(graph).written:
        return graph, []
    graph = clone(graph)
    nodes = [node for node in graph.nodes() if node.op == "capture"]
    originals = [node.attrs["value"] for node in nodes]
    twins = joint_copy(originals)
    for node, twin in zip(nodes, twins, strict=True):
        node.attrs = {**node.attrs, "value": twin}
    return graph, list(zip(twins, originals, strict=True))


def _open(executor: str, source: Any, options: Options) -> Session:
    graph = fitting(as_graph(source, options.inputs), options.inputs)
    if executor == "simple" and options.device in (None, "cpu"):
        return SimpleSession(graph, options.seed)
    return ExecutorSession(visible_graph(graph), executor, options.device or "cpu", options.seed)


SIMPLE, STATIC, PARALLEL = (Runtime(functools.partial(_open, name)) for name in ("simple", "static", "parallel"))
