"""Finds which of a graph's top-level nodes must run before which, and why.

A node follows those whose results it reads. It also follows an earlier node if one of the two writes storage that the
other uses, or if both have visible effects, such as printing.
"""

from __future__ import annotations

from collections.abc import Hashable

from jitscope.analysis.aliases import OUTSIDE, Aliases, acts_on_the_world
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, free_values
from jitscope.ops.record import record

_WORLD = "the world"
"""What prints and errors write to, so that they keep their order."""


class Hazards:
    """Finds the earlier steps that each step must follow, given the names that it reads and writes."""

    def __init__(self) -> None:
        self._writer: dict[Hashable, int] = {}
        self._readers: dict[Hashable, list[int]] = {}

    def add(self, step: int, reads: set[Hashable], writes: set[Hashable]) -> dict[int, str]:
        found = {self._writer[name]: "read after write" for name in reads if name in self._writer}
        for name in writes:
            for reader in self._readers.pop(name, ()):
                found.setdefault(reader, "the order of effects" if name is _WORLD else "write after read")
            if name in self._writer:
                found.setdefault(self._writer[name], "the order of effects" if name is _WORLD else "write after write")
            self._writer[name] = step
        for name in reads - writes:
            self._readers.setdefault(name, []).append(step)
        return found


class Dependencies:
    """`parents[i]` maps each node that node `i` must follow to the reason. Constants are no steps, and take no part.

    A branch, a loop, a call or a fork is one node here. What a fork reads and writes counts at the fork and again
    at each wait for it, because it happens somewhere in between.
    """

    def __init__(self, graph: Graph) -> None:
        self.nodes = [node for node in graph.body if node.op not in SOURCE_OPS]
        self.parents: list[dict[int, str]] = []
        self._aliases = Aliases(graph)
        self._forks = [node for node in graph.nodes() if node.op == "fork"]
        self._accesses: dict[Node, tuple[set[Hashable], set[Hashable]]] = {}
        index = {node: at for at, node in enumerate(self.nodes)}
        named = {node.name: at for node, at in index.items()}
        hazards = Hazards()
        for at, node in enumerate(self.nodes):
            if record(node).ordered:
                parents = hazards.add(at, *self._accessed(node))
            else:
                parents = {named[name]: why for name, why in node.attrs.get("after", ()) if named.get(name, at) < at}
            parents.update((index[value.node], "data") for value in free_values(node) if value.node in index)
            self.parents.append(dict(sorted(parents.items())))

    def _accessed(self, node: Node) -> tuple[set[Hashable], set[Hashable]]:
        reads, writes = self._own(node)
        for wait in (inner for inner in node.subtree() if inner.op == "wait"):
            makers = (root.node for root in self._aliases.roots(wait.inputs[0]))
            for fork in [maker for maker in makers if maker and maker.op in ("fork", "call")] or self._forks:
                if fork not in self._accesses:
                    self._accesses[fork] = self._own(fork)
                reads |= self._accesses[fork][0]
                writes |= self._accesses[fork][1]
        return reads, writes

    def _own(self, node: Node) -> tuple[set[Hashable], set[Hashable]]:
        aliases = self._aliases
        writes: set[Hashable] = {*aliases.writes(node)} if aliases.written else set()
        reads: set[Hashable] = {*(aliases.reads(node) & aliases.written)} if aliases.written else set()
        if acts_on_the_world(node):
            writes.add(_WORLD)
        elif OUTSIDE in writes or node.op == "loop":  # neither may start if an assertion before it fails
            reads.add(_WORLD)
        return reads, writes

    def reduced(self) -> list[list[int]]:
        """The parents of each node, less those that it reaches through another: the exact transitive reduction."""
        last_child = {parent: child for child, parents in enumerate(self.parents) for parent in parents}
        # Only a node that is not the latest parent of some child can be redundant, so only those need a bit.
        bits = {
            parent: at for at, parent in enumerate(sorted({p for parents in self.parents for p in [*parents][:-1]}))
        }
        ancestors: dict[int, int] = {}
        found = []
        for child, parents in enumerate(self.parents):
            kept, reached = [], 0
            for parent in reversed(parents):
                if parent not in bits or not reached >> bits[parent] & 1:
                    kept.append(parent)
                    reached |= ancestors[parent]
                if last_child[parent] == child:
                    del ancestors[parent]
            if child in last_child:
                ancestors[child] = reached | 1 << bits[child] if child in bits else reached
            found.append(kept[::-1])
        return found
