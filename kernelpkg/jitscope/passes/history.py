"""The record of what a pipeline did to a graph."""

from __future__ import annotations

import operator
import threading
from collections import Counter

from jitscope.errors import ArgumentError
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph, Node
from jitscope.ir.rewriter import Rewrite


class History:
    """The rewrites that led to a graph, in order, and the graph as it was after any number of them.

    It holds one private graph and moves it through the log of edits, so it costs no copy for each rewrite.

    >>> history = jit.optimize(jit.script(lambda x: x.T.T * (2 + 3))).history
    >>> [rewrite.rule for rewrite in history.rewrites]
    ['merge_transposes', 'fold_constants']
    >>> [node.op for node in history.at(1).nodes()]
    ['constant', 'constant', 'add', 'multiply']
    """

    def __init__(self, graph: Graph, rewrites: list[Rewrite]) -> None:
        self.rewrites = rewrites
        self._log = tuple(rewrites)
        self._graph = graph
        self._position = len(rewrites)
        self._lock = threading.Lock()

    def _seek(self, position: int) -> None:
        while self._position > position:
            self._position -= 1
            self._log[self._position].undo()
        while self._position < position:
            self._log[self._position].redo()
            self._position += 1

    def at(self, k: int) -> Graph:
        """The graph after the first `k` rewrites. A negative `k` counts from the end, so -1 is the result."""
        count = len(self._log)
        if not hasattr(k, "__index__") or not -count - 1 <= k <= count:
            raise ArgumentError(f"This history has {count} rewrites, so k must be from 0 to {count}, not {k!r}.")
        with self._lock:
            self._seek(operator.index(k) % (count + 1))
            return clone(self._graph)

    def origin(self, node: Node | str) -> list[Rewrite]:
        """The rewrites that made or changed a node, or those that it was made from, in order. None for an original."""
        if isinstance(node, str):
            node = self.at(-1).node(node)
        wanted, found = {node.id}, []
        for rewrite in reversed(self._log):
            touched = [each for each in (*rewrite.added, *rewrite.changed) if each.id in wanted]
            if touched:
                found.append(rewrite)
                wanted.update(origin for each in touched for origin in each.origins)
        return found[::-1]

    def __repr__(self) -> str:
        counts = ", ".join(f"{name} {count}" for name, count in Counter(each.pass_name for each in self._log).items())
        return f"<History: {len(self._log)} rewrite{'s' * (len(self._log) != 1)}{f' ({counts})' if counts else ''}>"
