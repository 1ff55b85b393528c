"""A position in a recording, and what the run was like there: its latest op, its values, its stack and its tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jitscope.analysis.chains import Chains
from jitscope.devices.copies import snapshot
from jitscope.devices.registry import full_name
from jitscope.errors import ArgumentError, Error, suggest
from jitscope.ir.graph import Graph, Node, Value
from jitscope.runtime.failure import ExecutionError
from jitscope.runtime.static.arena import ArenaStorage
from jitscope.runtime.static.memory import MemoryPlan
from jitscope.stepping.recording import Recording
from jitscope.stepping.run import Step, TaskLog
from jitscope.stepping.stack import Frame, stack_of
from jitscope.stepping.watcher import Version


@dataclass(frozen=True)
class FutureState:
    """A future at one position. `state` is pending, running, suspended, done or failed."""

    name: str
    node: Node  # its fork
    task: str
    device: str
    state: str
    waiters: tuple[str, ...]  # the tasks that are suspended on it

    def __repr__(self) -> str:
        return f"<Future {self.name} on {self.device}: {self.state}>"


class Cursor:
    """The part of a debugger that only reads.

    `graph` is the graph that runs, with calls inlined and transfers added. `position` counts the ops that have run.
    """

    def _begin(self, recording: Recording) -> None:
        self.graph: Graph = recording.graph
        self.executor: str = recording.executor.name
        self.device: str = recording.executor.device
        self._open: Recording | None = recording
        self._position = 0
        self._values = {value.name: value for value in self.graph.values()}

    @property
    def closed(self) -> bool:
        return self._open is None

    @property
    def _recording(self) -> Recording:
        if self._open is None:
            raise Error("This debugger is closed. Call jit.debug for a new one.")
        return self._open

    @property
    def position(self) -> int:
        return self._position

    @property
    def steps(self) -> Sequence[Step]:
        """The ops that have been run so far, which may go beyond the position. Op `k` leads to position `k + 1`."""
        return self._recording.run.steps

    @property
    def tasks(self) -> list[TaskLog]:
        """The tasks that have been started so far, the main one first."""
        return list(self._recording.run.logs.values())

    @property
    def schedule(self) -> tuple[str, ...]:
        """The order in which tasks have been chosen so far. `jit.debug` takes it, to run the same way again."""
        return tuple(self._recording.run.picks)

    @property
    def _step(self) -> Step | None:
        return self.steps[self._position - 1] if self._position else None

    @property
    def node(self) -> Node | None:
        """The op that ran last, or that has just failed."""
        return self._step.node if self._step else None

    @property
    def error(self) -> ExecutionError | None:
        """The error of `node`, if it failed."""
        return self._step.error if self._step else None

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The results of `node`."""
        step = self._step
        return (
            tuple(self._read(value, self._position) for value in step.node.outputs) if step and not step.error else ()
        )

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The inputs of `node`, as they were before it ran."""
        return tuple(self._read(value, self._position, before=True) for value in self.node.inputs) if self.node else ()

    def value(self, name: str) -> Any:
        """A copy of a value as it was at this position. A name assigned twice in the source is `x`, then `x.1`."""
        return self._read(self._value_named(name), self._position)

    def value_at(self, name: str, position: int, *, before: bool = False) -> Any:
        """A copy of a value as it was at any position that the run has reached, or `before` the op that led there."""
        return self._read(self._value_named(name), position, before=before)

    def _value_named(self, name: str) -> Value:
        """A node's name stands for its first result."""
        bare = name.removeprefix("%") if isinstance(name, str) else None
        value = self._values.get(name, self._values.get(bare)) if bare is not None else None
        value = value or next(
            (node.outputs[0] for node in self.graph.nodes() if node.name == bare and node.outputs), None
        )
        if value is None:
            outputs = self.node.outputs if self.node else []
            own = (each.name for each in outputs if each.name.endswith(str(bare)))
            hint = next((f" Did you mean {each!r}?" for each in own), "") or suggest(str(name), self._values)
            raise ArgumentError(f"{self.graph.name} has no value named {name!r}.{hint}")
        return value

    def has_value(self, name: str) -> bool:
        """Whether a value has been computed by this position."""
        value = self._values.get(name)
        return value is not None and (value.is_constant or self.version(value) is not None)

    def version(self, value: Value) -> Version | None:
        """What stands for a value's content at this position. It is equal wherever the value is sure to be the same."""
        return self._recording.version(value, self._position, self._frame(self._position).path)

    def _read(self, value: Value, position: int, *, before: bool = False) -> Any:
        if value.is_constant:
            return value.constant
        find = self._recording.version_before if before else self._recording.version
        if (version := find(value, position, self._frame(position).path)) is None:
            raise ArgumentError(f"%{value.name} has not been computed at position {position}. Step further.")
        return snapshot(self._fetch(version))

    def _fetch(self, version: Version) -> Any:
        return self._recording.fetch(version)

    def _frame(self, position: int) -> TaskLog:
        """The main task or the fork that a position is in."""
        return self._recording.run.logs[self.steps[position - 1].task if position else "main"].frame

    @property
    def stack(self) -> list[Frame]:
        """The forks, calls or modules, branches and loops around `node`, outermost first."""
        return stack_of(self._step.node, self._step.turns) if self._step else []

    @property
    def ready(self) -> list[str]:
        """The paths of the tasks that could run the next op."""
        return [] if self.done else [log.path for log in self.tasks if log.is_ready(self._position)]

    @property
    def chains(self) -> Chains | None:
        """The parallel executor's chains. Chain `k` is the task "main/chain{k}"."""
        return getattr(self._recording.executor, "chains", None)

    @property
    def futures(self) -> list[FutureState]:
        """The futures that have been forked by this position."""
        at = self._position + self.done  # the end of a run may come after its last op
        waiters: dict[str, list[str]] = {}
        for log in self.tasks:
            if log.state(at) == "suspended" and (wait := log.suspension(at)) and wait.target:
                waiters.setdefault(wait.target.path, []).append(log.path)
        return [
            FutureState(
                log.fork.name,
                log.fork,
                log.path,
                self._device_of(log),
                log.state(at),
                tuple(waiters.get(log.path, ())),
            )
            for log in self.tasks
            if log.fork is not None and log.created <= at
        ]

    def _device_of(self, log: TaskLog | None) -> str:
        while log is not None and not (log.fork and log.fork.attrs.get("device")):
            log = log.parent
        return full_name(log.fork.attrs["device"]) if log and log.fork else self.device

    @property
    def memory_plan(self) -> MemoryPlan | None:
        """The plan of the static executor's arena."""
        storage = self._recording.run.storage
        return MemoryPlan(self.graph, storage.layouts()) if isinstance(storage, ArenaStorage) else None

    @property
    def done(self) -> bool:
        return self.ends_at(self._position)

    def ends_at(self, position: int) -> bool:
        """Whether the run has ended, and with so many ops."""
        return self._recording.run.finished and position == len(self._recording.run.steps)

    @property
    def result(self) -> Any:
        """What a call would give, or the error that it would raise."""
        if not self.done and self.error is not None:
            raise self.error
        if not self.done:
            raise Error(f"The run has no result yet: it stands at position {self._position}. Call resume() first.")
        return snapshot(self._recording.run.outcome())
