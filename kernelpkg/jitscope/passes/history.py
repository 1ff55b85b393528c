"""The record of how a graph came to be.

A history is a list of stages. A stage is an edit log, from our own passes, or a `diffing.snapshots.Snapshot`, for
a compiler of which only the result can be seen.
Each stage is a sequence of rewrites, and can give the graph after any number of them.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from jitscope.base.words import plural
from jitscope.errors import ArgumentError
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph, Node
from jitscope.ir.rewriter import Rewrite


class Kernel(NamedTuple):
    """The generated code that some nodes became."""

    name: str
    code: str


class Stage(Protocol):
    """A part of a history. The graph that it ends with is the one that the next begins with."""

    is_stepwise: bool  # each graph on the way was real. If not, those between its ends are only for drawing

    @property
    def rewrites(self) -> Sequence[Rewrite]: ...

    def at(self, count: int) -> Graph:
        """A copy of the graph after the first `count` of this stage's rewrites."""


class EditLog:
    """Rewrites that can be undone. It moves one private graph through them, so no rewrite costs a copy."""

    is_stepwise = True

    def __init__(self, graph: Graph, rewrites: Iterable[Rewrite]) -> None:
        """`graph` is as the last rewrite left it, and belongs to the log from now on."""
        self.rewrites = tuple(rewrites)
        self._graph = graph
        self._position = len(self.rewrites)
        self._lock = threading.Lock()

    def at(self, count: int) -> Graph:
        with self._lock:
            while self._position > count:
                self._position -= 1
                self.rewrites[self._position].undo()
            while self._position < count:
                self.rewrites[self._position].redo()
                self._position += 1
            return clone(self._graph)


class History:
    """The rewrites of the call that made a graph, in order, and the graph as it was after any number of them.

    `earlier` is the history of the graph that this call was given, if that had one.

    >>> history = jit.optimize(jit.script(lambda x: x.T.T * (2 + 3))).history
    >>> [rewrite.rule for rewrite in history.rewrites]
    ['merge_transposes', 'fold_constants']
    >>> [node.op for node in history.at(1).nodes()]
    ['constant', 'constant', 'add', 'multiply']
    """

    def __init__(self, stages: Iterable[Stage], earlier: History | None = None) -> None:
        self.stages = tuple(stages)
        self.earlier = earlier
        self.executor: str | None = None  # where its graphs are meant to run, if not on the simple executor
        self.device: Any = None  # on what that executor is meant to run them, such as onnxruntime's providers
        self.failure: tuple[str, str] | None = None  # the pass that ended it early, and its error
        # Given a pass and a test of the compiler's result: a setting that switches it off and passes the test.
        self.without: Callable[[str, Callable[[Graph], bool]], str | None] | None = None
        self.portable: Callable[[], Graph] | None = None  # makes its result for any CPU, if that suits only this one
        self.first_stage = "original"
        self.inputs: dict[str, Any] | None = None  # those it was compiled for. It may not hold for other sizes
        self.kernels: dict[str, Kernel] = {}  # by the names of the last graph's nodes
        self.rewrites = [rewrite for stage in self.stages for rewrite in stage.rewrites]
        self._starts = [0, *itertools.accumulate(len(stage.rewrites) for stage in self.stages)]

    def calls(self) -> list[History]:
        """The history of each call that led here, the first one first and this one last."""
        found = [self]
        while found[-1].earlier is not None:
            found.append(found[-1].earlier)
        return found[::-1]

    @functools.cached_property
    def whole(self) -> History:
        """One history with the stages of all those calls."""
        return self if self.earlier is None else History(stage for call in self.calls() for stage in call.stages)

    def at(self, k: int) -> Graph:
        """The graph after the first `k` rewrites. A negative `k` counts from the end, so -1 is the result."""
        count = self._starts[-1]
        if not hasattr(k, "__index__") or not -count - 1 <= k <= count:
            raise ArgumentError(f"This history has {count} rewrites, so k must be from 0 to {count}, not {k!r}.")
        position = operator.index(k) % (count + 1)
        stage = min(bisect.bisect_right(self._starts, position), len(self.stages)) - 1
        return self.stages[stage].at(position - self._starts[stage])

    @functools.cached_property
    def checkpoints(self) -> list[int]:
        """The positions whose graphs really were, and so can be run."""
        spans = zip(self.stages, self._starts, self._starts[1:], strict=False)
        found = (range(start, end + 1) if stage.is_stepwise else (start, end) for stage, start, end in spans)
        return sorted({0, *itertools.chain.from_iterable(found)})

    def __str__(self) -> str:
        runs = itertools.groupby(self.rewrites, lambda rewrite: rewrite.pass_name)
        lines = [f"{name} × {sum(1 for _ in run):,}" for name, run in runs]
        return "\n".join(
            [repr(self), *lines, *([f"{self.failure[0]} failed: {self.failure[1]}"] if self.failure else [])]
        )

    def origin(self, node: Node | str) -> list[Rewrite]:
        """The rewrites that made or changed a node, or those that it was made from, in order. None for an original."""
        if isinstance(node, str):
            node = self.at(-1).node(node)
        wanted, found = {node.id}, []
        for rewrite in reversed(self.rewrites):
            touched = [each for each in (*rewrite.added, *rewrite.changed) if each.id in wanted]
            if touched:
                found.append(rewrite)
                wanted.update(origin for each in touched for origin in each.origins)
        return found[::-1]

    def __repr__(self) -> str:
        passes = Counter(rewrite.pass_name for rewrite in self.rewrites)
        counts = f" ({', '.join(f'{name} {count}' for name, count in passes.items())})" if passes else ""
        before = f", after {plural(len(self.calls()) - 1, 'earlier call')}" if self.earlier else ""
        return f"<History: {plural(len(self.rewrites), 'rewrite')}{counts}{before}>"


def portable(graph: Graph) -> Graph:
    """The graph to write to a file: itself, unless a compiler has laid it out for this CPU without being asked to."""
    if graph.history is None:
        return graph
    if any(call.portable for call in graph.history.calls()[:-1]):
        raise ArgumentError(
            f"{graph.name} was made from a graph that onnxruntime laid out for this CPU alone. Optimize with "
            'graph_optimization_level="ORT_ENABLE_EXTENDED" for any CPU, or with "ORT_ENABLE_ALL" for this one.'
        )
    return graph.history.portable() if graph.history.portable else graph
