"""What a timed run records: when each node ran, when each task waited, and when each task began and ended."""

from __future__ import annotations

from dataclasses import dataclass, field

from jitscope.base.words import format_seconds
from jitscope.ir.graph import Node


def passes_results_on(node: Node) -> bool:
    """Whether a node's results were made by other ops, which their bytes count for."""
    return bool(node.blocks) or node.op == "wait"


@dataclass(eq=False, repr=False)
class Span:
    """One run of one node. `lane` is its thread or stream, and times are seconds from the start of the run."""

    node: Node
    lane: str
    start: float
    end: float
    task: str
    nbytes: int = 0  # of the results that it made
    awaited: str | None = None  # for a wait, the task whose result it took
    started: str | None = None  # for a fork, the task that it started

    @property
    def duration(self) -> float:
        return self.end - self.start

    def __repr__(self) -> str:
        return f"<Span {self.node.name} on {self.lane}: {format_seconds(self.duration)}>"


@dataclass(eq=False)
class Wait:
    """A time for which a task was suspended. `node` is None where it waited for its chains or its device."""

    task: str
    node: Node | None
    lane: str
    start: float
    end: float = 0.0


@dataclass(eq=False)
class TaskTimes:
    """One task: the main one, a fork (then `fork` is its node), or a chain."""

    path: str
    fork: Node | None
    created: float
    started: float | None = None
    ended: float = 0.0
    spans: list[Span] = field(default_factory=list)

    @property
    def busy(self) -> float:
        return sum(span.duration for span in self.spans)
