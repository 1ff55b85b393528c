"""Cuts a graph into chains, which are what the parallel executor schedules.

A chain is a sequence of nodes that one worker runs in order, with no scheduling between them. With the default
strategy a chain ends where the graph fans out or joins, where the device changes, or at an asynchronous op. So
`exp(sin(x)) + cos(x)` has three: `sin, exp` and `cos`, which can run side by side, and then `add`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from jitscope.analysis.assignment import DeviceAssignment
from jitscope.analysis.dependencies import Dependencies
from jitscope.base.process import paused_gc
from jitscope.base.words import plural
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.graph import Graph, Node, as_graph
from jitscope.ops.record import find

STRATEGIES = ("maximal", "caffe2", "groups", "single")
Asynchronous = Collection[str] | Callable[[Node], bool]


class DeviceOption(NamedTuple):
    """A device, with the NUMA node and the host that an op of a net may also name, as in Caffe2."""

    device: str
    numa_node: int | None = None
    host: str | None = None

    def __str__(self) -> str:
        numa = "" if self.numa_node is None else f", NUMA node {self.numa_node}"
        return f"{self.device}{numa}{f' of {self.host}' if self.host else ''}"


def device_option_of(node: Node, device: str = "cpu") -> DeviceOption:
    """The device option of a node that runs on a device. Only an op of a net can say more, or otherwise."""
    if node.op != "net.op":
        return DeviceOption(device)
    return DeviceOption(node.attrs.get("device", device), node.attrs.get("numa_node"), node.attrs.get("host"))


@dataclass(eq=False, repr=False)
class Chain(Sequence[Node]):
    """A sequence of nodes. `number` is its position among the chains, and `parents` those of the chains it follows."""

    number: int
    nodes: list[Node]
    device_options: tuple[DeviceOption, ...]  # in the order of first use; only a chain of "groups" can have several
    parents: tuple[int, ...] = ()

    @property
    def device_option(self) -> DeviceOption:
        """That of the first op, whose pool runs the chain."""
        return self.device_options[0]

    @overload
    def __getitem__(self, at: int) -> Node: ...
    @overload
    def __getitem__(self, at: slice) -> list[Node]: ...
    def __getitem__(self, at: int | slice) -> Node | list[Node]:
        return self.nodes[at]

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        names = [node.name for node in self.nodes]
        return f"<Chain {self.number}: {' → '.join(names if len(names) < 7 else [*names[:3], '…', *names[-2:]])}>"


class Chains(Sequence[Chain]):
    """The chains of a graph, each after those that it depends on. `jit.chains` makes them."""

    def __init__(self, graph: Graph, strategy: str, asynchronous: Asynchronous = (), device: str = "cpu") -> None:
        if strategy not in STRATEGIES:
            raise ArgumentError(
                f"There is no strategy {strategy!r}. Choose one of: {', '.join(map(repr, STRATEGIES))}."
            )
        self.graph = graph
        self.strategy = strategy
        self.asynchronous = asynchronous
        self.dependencies = Dependencies(graph)
        self._nodes = nodes = self.dependencies.nodes
        self._index = {node: at for at, node in enumerate(nodes)}
        self.device = device = graph.meta.get("device", device)
        devices = DeviceAssignment(graph, device).nodes if any(node.op == "to" for node in graph.nodes()) else {}
        self._device_options = [device_option_of(node, devices.get(node, device)) for node in nodes]
        said = _predicate(asynchronous, nodes)
        self._async = [node.attrs.get("asynchronous") is True or bool(said(node)) for node in nodes]
        self._parents = self.dependencies.reduced()
        self._children: list[list[int]] = [[] for _ in nodes]
        for child, parents in enumerate(self._parents):
            for parent in parents:
                self._children[parent].append(child)
        members = self._groups() if strategy == "groups" else self._runs()
        self._chains = [
            Chain(at, [nodes[each] for each in run], tuple(dict.fromkeys(self._device_options[each] for each in run)))
            for at, run in enumerate(members)
        ]
        self._chain_of = {node: chain for chain in self._chains for node in chain.nodes}
        for chain, run in zip(self._chains, members, strict=True):
            before = {
                self._chain_of[nodes[parent]].number for each in run for parent in self.dependencies.parents[each]
            }
            chain.parents = tuple(sorted(before - {chain.number}))

    @overload
    def __getitem__(self, at: int) -> Chain: ...
    @overload
    def __getitem__(self, at: slice) -> list[Chain]: ...
    def __getitem__(self, at: int | slice) -> Chain | list[Chain]:
        return self._chains[at]

    def __iter__(self) -> Iterator[Chain]:
        return iter(self._chains)

    def __len__(self) -> int:
        return len(self._chains)

    def __repr__(self) -> str:
        longest = sum(map(len, self.critical_path()))
        counts = f"{plural(len(self), 'chain')} of {len(self._nodes)} ops"
        return f"<Chains of {self.graph.name} ({self.strategy}): {counts}, {longest} on the critical path>"

    def chain_of(self, node: Node | str) -> Chain:
        """The chain that holds a node, or the branch, loop or fork that the node stands in."""
        found = self.graph.node(node) if isinstance(node, str) else node
        while found.parent is not None:
            found = found.parent
        if found not in self._chain_of:
            raise ArgumentError(f"{found.name!r} is in no chain: it is a constant, or a node of another graph.")
        return self._chain_of[found]

    def critical_path(self, cost: Callable[[Node], float] = lambda node: 1) -> list[Chain]:
        """The costliest run of dependent chains, which no number of workers can shorten. Each op costs 1 by default."""
        totals: list[float] = []
        for chain in self._chains:
            totals.append(sum(map(cost, chain.nodes)) + max((totals[parent] for parent in chain.parents), default=0))
        path: list[Chain] = []
        candidates: Sequence[int] = range(len(totals))
        while candidates:
            path.append(self._chains[max(candidates, key=totals.__getitem__)])
            candidates = path[-1].parents
        return path[::-1]

    def why_ends(self, chain: Chain | int | Node | str) -> str:
        """Why a chain, the chain of a number, or the chain of a node, ends where it does."""
        chain = self[chain] if isinstance(chain, int) else chain
        last = self._index[(chain if isinstance(chain, Chain) else self.chain_of(chain))[-1]]
        if self.strategy != "groups":
            reason = self._obstacle(last)
        elif self._async[last]:
            reason = "it is asynchronous, and so a group of its own"
        elif self._nodes[last] is self._chains[-1][-1]:
            reason = "no op is left"
        elif all(
            self._async[self._index[each[0]]] for each in self._chains[self.chain_of(self._nodes[last]).number + 1 :]
        ):
            reason = "only asynchronous ops are left, and each is a group of its own"
        else:
            reason = "no other synchronous op is ready until an asynchronous one has run"
        return f"The chain ends at {self._nodes[last].name}: {reason}."

    def _names(self, indices: Sequence[int]) -> str:
        names = [self._nodes[at].name for at in indices[:3]]
        return ", ".join(names) + (f" and {len(indices) - 3} more" if len(indices) > 3 else "")

    def _obstacle(self, at: int) -> str | None:
        """Why no node can follow this one in its chain, or None if its only child does."""
        children = self._children[at]
        if self.strategy == "single":
            return "this strategy gives each op a chain of its own"
        if len(children) != 1:
            return (
                f"{len(children)} ops follow it and can run side by side ({self._names(children)})"
                if children
                else "no op depends on it"
            )
        (child,) = children
        name = self._nodes[child].name
        if len(self._parents[child]) > 1:
            others = [each for each in self._parents[child] if each != at]
            return f"the next op, {name}, also waits for {self._names(others)}"
        if self.strategy == "caffe2" and len(self._children[child]) > 1:
            return f"the next op, {name}, fans out, and Caffe2 lets such an op stand alone"
        if self._device_options[at] != self._device_options[child]:
            return f"it runs on {self._device_options[at]} and the next op, {name}, on {self._device_options[child]}"
        if self._async[at] and not self._nodes[child].attrs.get("supports_async_scheduling"):
            return f"it is asynchronous, and the next op, {name}, cannot be scheduled before it has finished"
        return None

    def _runs(self) -> list[list[int]]:
        runs: list[list[int]] = []
        continued: dict[int, list[int]] = {}
        for at in range(len(self._nodes)):
            run = continued.pop(at, None)
            if run is None:
                runs.append(run := [])
            run.append(at)
            if self._obstacle(at) is None:
                continued[self._children[at][0]] = run
        return runs

    def _groups(self) -> list[list[int]]:
        """All the synchronous ops that can run make one group; then each asynchronous op that can run makes its own."""
        waiting = list(map(len, self._parents))
        queues: tuple[deque[int], deque[int]] = (deque(), deque())
        for at in range(len(waiting)):
            if not waiting[at]:
                queues[self._async[at]].append(at)

        def drain(queue: deque[int]) -> Iterator[int]:
            while queue:
                yield (at := queue.popleft())
                for child in self._children[at]:
                    waiting[child] -= 1
                    if not waiting[child]:
                        queues[self._async[child]].append(child)

        groups: list[list[int]] = []
        while any(queues):
            groups += [list(drain(queues[0]))] if queues[0] else []
            groups += [[at] for at in drain(queues[1])]
        return groups


def _predicate(asynchronous: Asynchronous, nodes: Sequence[Node]) -> Callable[[Node], bool]:
    if callable(asynchronous):
        return asynchronous
    words = {asynchronous} if isinstance(asynchronous, str) else set(asynchronous)
    known = {word for node in nodes for word in (node.op, node.name)} if words else set()
    for word in words - known:
        if not isinstance(word, str) or find(word) is None:
            raise ArgumentError(
                f"{word!r} is neither an op nor a top-level node of the graph.{suggest(str(word), known)}"
            )
    return lambda node: node.op in words or node.name in words


@paused_gc()
def chains(graph: Any, strategy: str = "maximal", *, asynchronous: Asynchronous = ()) -> Chains:
    """The chains of a graph, each a sequence of nodes. Constants are in none; a branch, loop, call or fork is one node.

    `strategy` is "maximal", "caffe2", "groups" or "single". `asynchronous` names the ops or nodes that finish later
    than they return, or is a function of a node that says so.

    >>> found = jit.chains(jit.script(lambda x: np.exp(np.sin(x)) + np.cos(x)))
    >>> [[node.op for node in chain] for chain in found]
    [['sin', 'exp'], ['cos'], ['add']]
    """
    return Chains(as_graph(graph), strategy, asynchronous)
