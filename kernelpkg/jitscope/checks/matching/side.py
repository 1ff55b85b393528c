"""One model of a check: its session, and what its graph says."""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.analysis.aliases import Aliases
from jitscope.analysis.constancy import constant_nodes, shape_nodes
from jitscope.base.process import paused_gc
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value
from jitscope.numerics.rounding import Format
from jitscope.runtime.arguments import check_seed
from jitscope.runtime.failure import failure
from jitscope.runtimes.registry import open_session
from jitscope.runtimes.session import Options, Run, RunFailed, Session, Tap
from jitscope.runtimes.simple import SimpleSession
from jitscope.runtimes.unrolling import unrolled


class Side:
    """`simple` has the same graph on the simple executor."""

    def __init__(self, session: Session, seed: int = 0) -> None:
        self.session, self.name, self.has_graph, self.seed = session, session.name, session.has_graph, seed
        self.simple = session if isinstance(session, SimpleSession) else SimpleSession(session.graph, seed)
        self.graph: Graph = self.simple.graph
        self.is_simple = self.simple is session

    @classmethod
    def of_graph(cls, graph: Graph, seed: int = 0) -> Side:
        return cls(SimpleSession(graph, seed), seed)

    @functools.cached_property
    def on_simple(self) -> Side:
        return self if self.is_simple else Side(self.simple, self.seed)

    def on(self, inputs: Sequence[Any], *, unrolls: bool = False) -> Side:
        """Itself, unless other inputs take another graph, or it `unrolls` loops on the simple executor."""
        if unrolls and self.is_simple and (graph := unrolled(self.simple, inputs)) is not None:
            return Side.of_graph(graph, self.seed)
        session = self.session.on(inputs)
        return self if session is self.session else Side(session, self.seed)

    def run(self, inputs: Sequence[Any], limit: int | None = None, tap: Tap | None = None) -> Run:
        """Only the simple executor can stop after `limit` ops."""
        if self.is_simple:
            return self.simple.run(inputs, tap, limit)
        run = Run(inputs=list(inputs), steps=len(self.position), dtypes=self._dtypes)
        try:
            run.outputs = self.session.run(inputs, tap).outputs
        except RunFailed as error:
            node = next((x for x in self.graph.nodes() if error.node and x.name == error.node), self.graph.body.end)
            run.error = failure(node, error)
            if node is self.graph.body.end:
                run.error.args = (f"{self.name} cannot run {self.graph.name}: {error}",)
        return run

    @functools.cached_property
    def _dtypes(self) -> dict[np.dtype, Value]:
        made = (value for node in self.graph.nodes() if node.op not in SOURCE_OPS for value in node.outputs)
        values = [*self.graph.inputs, *made]
        return self.simple.weight_dtypes | {x.dtype: x for x in reversed(values) if x.dtype is not None}

    @functools.cached_property
    def precision(self) -> Format | None:
        return self.session.precision()

    @property
    def aliases(self) -> Aliases:
        return self.simple.aliases

    def is_written(self, value: Value) -> bool:
        return self.has_graph and self.aliases.is_written(value)

    @functools.cached_property
    def position(self) -> dict[Node, int]:
        """Of each node at the top level."""
        return {node: at for at, node in enumerate(self.graph.body)}

    def is_gap(self, node: Node) -> bool:
        """Whether it is a constant that stands for work which the graph does not show."""
        return node.op in SOURCE_OPS and node.output.name in self.session.gaps

    @functools.cached_property
    def constant_nodes(self) -> set[Node]:
        return constant_nodes(self._fixed_nodes())

    @functools.cached_property
    def shape_nodes(self) -> set[Node]:
        """Those that follow from constants and the shapes of arrays alone."""
        return shape_nodes(self._fixed_nodes())

    def _fixed_nodes(self) -> Iterator[Node]:
        return (node for node in self.graph.nodes() if self.has_graph and not self.is_gap(node))

    @functools.cached_property
    def _writes(self) -> dict[Any, list[Node]]:
        found: dict[Any, list[Node]] = {}
        for node in self.graph.body:
            for root in self.aliases.writes(node):
                found.setdefault(root, []).append(node)
        return found

    def writers(self, value: Value, reader: Node | None = None) -> list[Node]:
        """The top-level nodes that write to a value after it is made, and before a `reader` if one is given."""
        if not self.is_written(value):
            return []
        place, found = self.position.__getitem__, dict[Node, None]()
        start, end = self.position.get(value.node, -1), self.position.get(reader, len(self.position))  # type: ignore[arg-type]
        for root in self.aliases.reach(value):
            nodes = self._writes.get(root, [])
            between = nodes[bisect.bisect_right(nodes, start, key=place) : bisect.bisect_left(nodes, end, key=place)]
            found.update(dict.fromkeys(between))
        return sorted(found, key=place)


@contextlib.contextmanager
def open_side(source: Any, executor: str | None, options: Options) -> Iterator[Side]:
    check_seed(options.seed)
    with paused_gc():
        session = open_session(source, executor, options)
    with contextlib.closing(session):
        yield Side(session, options.seed)
