"""Finds the forks that started only after a wait, and whether they could have started before it.

A fork must stay behind a wait if the wait's result reaches its operands or decides whether it runs. It must also stay
if it may use memory that the awaited work writes, or write memory that this uses. The same holds for each op between
the two that must itself stay behind the wait. The alias analysis says what may be shared.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from jitscope.analysis.aliases import Aliases, Root, runs_unknown_code
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value, free_values
from jitscope.profiling.spans import Span, TaskTimes

Need = Literal["result", "memory", "effects"]


class LateFork(NamedTuple):
    """`need` says what keeps the fork behind the wait, and is None if nothing does."""

    wait: Node
    fork: Node
    need: Need | None


class _Use(NamedTuple):
    """The storage that some work reads and writes, and whether it has effects whose order shows."""

    reads: frozenset[Root] = frozenset()
    writes: frozenset[Root] = frozenset()
    has_effects: bool = False

    def joined(self, other: _Use) -> _Use:
        return _Use(self.reads | other.reads, self.writes | other.writes, self.has_effects or other.has_effects)

    def conflict(self, other: _Use) -> Need | None:
        if self.writes & (other.reads | other.writes) or self.reads & other.writes:
            return "memory"
        return "effects" if self.has_effects and other.has_effects else None


def late_forks(graph: Graph, tasks: Sequence[TaskTimes]) -> Iterator[LateFork]:
    """Each fork that started when waits had left none of its task's other forks running."""
    judge, seen = _Judge(graph, tasks), set()
    for task in tasks:
        for between, fork in _gaps(task):
            if (key := (*dict.fromkeys(span.node for span in between), fork)) not in seen:
                seen.add(key)
                yield judge.verdict(between, fork)


def _gaps(task: TaskTimes) -> Iterator[tuple[list[Span], Node]]:
    """Each late fork of a task, with what the task ran since the fork before it."""
    running: set[str | None] = set()
    between: list[Span] | None = None
    for span in task.spans:
        if span.started is not None:
            if between is not None and not running:
                yield between, span.node
            running.add(span.started)
            between = []
        elif between is not None:
            running.discard(span.awaited)
            between.append(span)


class _Judge:
    def __init__(self, graph: Graph, tasks: Sequence[TaskTimes]) -> None:
        self._graph, self._tasks = graph, {task.path: task for task in tasks}
        self._uses: dict[Node, _Use] = {}

    @functools.cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self._graph)

    def verdict(self, between: list[Span], fork: Node) -> LateFork:
        waits = {span.node: at for at, span in reversed(list(enumerate(between))) if span.awaited is not None}
        for wait, at in waits.items():
            if need := self._need(wait, between[at:], fork):
                return LateFork(wait, fork, need)
        return LateFork(next(iter(waits)), fork, None)

    def _need(self, wait: Node, spans: list[Span], fork: Node) -> Need | None:
        behind = _fed(wait, set())
        if fork in behind:
            return "result"
        held, need = self._awaited(span for span in spans if span.node is wait), None
        for span in spans:
            use = self._use(span.node)
            if span.awaited is not None:
                use = use.joined(self._awaited([span]))
            if span.node not in behind and (conflict := use.conflict(held)):
                need = need or conflict
                _fed(span.node, behind)
            if span.node in behind:
                held = held.joined(use)
        return need if fork in behind else self._shared_use(fork).conflict(held)

    def _use(self, node: Node) -> _Use:
        if node not in self._uses:
            aliases = self._aliases
            has_effects = any(inner.op == "print" or runs_unknown_code(inner) for inner in _ops(node))
            reads = frozenset(aliases.reads(node) & aliases.written)
            self._uses[node] = _Use(reads, frozenset(aliases.writes(node)), has_effects)
        return self._uses[node]

    def _shared_use(self, fork: Node) -> _Use:
        """A fork's use, less the storage that each of its runs makes for itself."""
        reads, writes, has_effects = self._use(fork)
        own = {value for node in fork.subtree() if node.op not in SOURCE_OPS for value in node.outputs}
        own.difference_update(*map(self._aliases.reach, free_values(fork)))
        return _Use(reads - own, writes - own, has_effects)

    def _awaited(self, waits: Iterable[Span]) -> _Use:
        """The use of the tasks that some waits waited for, and of those that these waited for in turn."""
        use, pending = _Use(), [span.awaited for span in waits if span.awaited is not None]
        seen = set(pending)
        for path in pending:
            task = self._tasks[path]
            if task.fork is not None:
                use = use.joined(self._use(task.fork))
            pending += (further := {span.awaited for span in task.spans if span.awaited is not None} - seen)
            seen |= further
        return use


def _ops(node: Node) -> Iterator[Node]:
    return (inner for inner in node.subtree() if not inner.blocks and inner.op != "return")


def _fed(source: Node, reached: set[Node]) -> set[Node]:
    """Add a node to `reached`, with all whose operands its results can reach, or whose running they can decide."""
    reached.add(source)
    pending: list[Value] = [*source.outputs]
    seen = set(pending)
    for value in pending:
        for user, position in value.uses:
            owner = user.parent if user.op == "return" else None
            if owner is None:
                is_condition = position < {"if": 1, "loop": 2}.get(user.op, 0)
                nodes = user.subtree() if is_condition else [user]
                following = [each for block in user.blocks for each in block.inputs]
            elif owner.op == "loop" and not position:  # whether there is another turn
                nodes, following = owner.subtree(), []
            else:
                carried = owner.blocks[0].inputs[position : position + 1] if owner.op == "loop" else []
                nodes, following = [], [*carried, *owner.outputs]
            for node in nodes:
                reached.add(node)
                following += node.outputs
            pending += [each for each in following if each not in seen]
            seen.update(following)
    return reached
