"""Cuts a piece out of a graph, and computes it on other operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.analysis.aliases import alias_of
from jitscope.checks.matching.side import Side
from jitscope.devices.copies import joint_copy
from jitscope.errors import Error
from jitscope.ir.extract import subgraph
from jitscope.ir.graph import SOURCE_OPS, Node, Value, free_values
from jitscope.ops.record import Alias, Effect, Kernel, Trait, has_trait, record
from jitscope.passes.registry import plain_kernel
from jitscope.runtime.program.instructions import Instruction
from jitscope.runtimes.simple import SimpleSession

Wrap = Callable[[Node, Kernel], Kernel]
"""Gives the kernel with which a node is to be computed, given its own."""
_VIEWS = (Alias.VIEW, Alias.ITEM, Alias.ANY_VIEW)


class ReplayFailed(Error):
    """A node does not run on the operands that it was given."""


class Piece(NamedTuple):
    """The top-level `nodes`, in order and with their constants, that compute the `end` from some `operands`."""

    end: Value
    nodes: list[Node]
    operands: list[Value]
    writes: bool = False  # some of its values are written to, so its nodes run on copies, and none may be skipped


def cut(side: Side, end: Value, is_operand: Callable[[Value], bool], *, at_end: bool = False) -> Piece:
    """The piece that gives a value as it is made, or `at_end`, as the run leaves it.

    A view of storage that is still to be written to is never an operand, since it must see those writes.
    """
    nodes: set[Node] = set()
    operands: dict[Value, None] = {}
    pending: list[Node] = []
    writes = False

    def enter(node: Node) -> None:
        if node not in nodes:
            nodes.add(node)
            pending.append(node)

    def read(value: Value, reader: Node | None) -> None:
        nonlocal writes
        is_live_view = False
        if side.is_written(value):
            writes = True
            is_live_view = value.node is not None and alias_of(value.node) in _VIEWS and bool(side.writers(value))
            for writer in side.writers(value, reader):
                enter(writer)
        if value.node is None or (is_operand(value) and not is_live_view):
            operands[value] = None
        else:
            enter(value.node)

    if at_end or end.node is None:
        read(end, None)
    else:
        enter(end.node)
    while pending:
        node = pending.pop()
        for value in free_values(node):
            read(value, node)
    return Piece(end, sorted(nodes, key=side.position.__getitem__), list(operands), writes)


def written_views(node: Node) -> list[Value]:
    """The operand that a node writes to, what that is a view of, and so on. It is empty if the node writes to none."""
    if "out" in node.keywords:
        views = [node.named_inputs["out"]]
    elif node.inputs and alias_of(node) in (Alias.WRITE, Alias.UPDATE):
        views = [node.inputs[0]]
    else:
        return []
    while (maker := views[-1].node) is not None and maker.inputs and alias_of(maker) in _VIEWS:
        views.append(maker.inputs[0])
    return views


class Replay:
    """Computes nodes of one side with that side's own kernels, or else with ours.

    `limit` bounds the ops inside any one loop, which other operands could make endless.
    """

    def __init__(self, side: Side, limit: int) -> None:
        self.side, self._limit = side, limit
        self._kernels: dict[Node, Kernel | SimpleSession] = {}

    def compute(
        self,
        piece: Piece,
        given: Callable[[Value], Any],
        wrap: Wrap | None = None,
        after: Callable[[Value, Any], Any] | None = None,
    ) -> Any:
        """The end of a piece. `given` gives its operands and constants. `after` gives what stands for each result."""
        starts = [*piece.operands, *(node.output for node in piece.nodes if node.op in SOURCE_OPS)]
        known: dict[Value, Any] = {}
        if piece.writes:
            written = [value for value in starts if self.side.is_written(value)]
            known.update(zip(written, map(_writable, joint_copy(list(map(given, written)))), strict=True))
        last = {value: node for node in piece.nodes for value in free_values(node)}
        fixed = set() if piece.writes else set(piece.operands)  # a node with several results may give one of them
        for node in piece.nodes:
            if node.op not in SOURCE_OPS:
                reads = free_values(node)
                known.update((value, given(value)) for value in reads if value not in known)
                for value, item in zip(node.outputs, self.apply(node, [known[x] for x in reads], wrap), strict=False):
                    if value not in fixed or value is piece.end:
                        known[value] = item if after is None else after(value, item)
                for value in reads:
                    if last[value] is node and value is not piece.end:
                        known.pop(value, None)
        return known[piece.end] if piece.end in known else given(piece.end)

    def apply(self, node: Node, operands: Sequence[Any], wrap: Wrap | None = None) -> list[Any]:
        """The results of one top-level node, given its `free_values`."""
        try:
            with np.errstate(all="ignore"):
                if isinstance(kernel := self.kernel(node), SimpleSession):
                    return self._interpret(kernel, dict(zip(free_values(node), operands, strict=True)), wrap)
                result = (kernel if wrap is None else wrap(node, kernel))(*operands)
            return list(result) if len(node.outputs) > 1 else [result]
        except Exception as error:
            raise ReplayFailed(f"The {node.op} node {node.name!r} failed on other operands: {error}") from error

    def kernel(self, node: Node) -> Kernel | SimpleSession:
        """Control flow, random ops and prints need the interpreter, so each is a graph of its own."""
        if node not in self._kernels:
            graph = self.side.graph
            if (own := self.side.session.kernel(node)) is not None:
                self._kernels[node] = own
            elif record(node).effect is Effect.NONE and not node.blocks and not has_trait(node, Trait.TRANSFER):
                self._kernels[node] = plain_kernel(node, graph.meta)
            else:
                feeds = {value: Value(value.name, value.type) for value in free_values(node)}
                alone = subgraph(graph, [node], feeds.values(), feeds, node.outputs)
                self._kernels[node] = SimpleSession(alone, self.side.seed)
        return self._kernels[node]

    def _interpret(self, alone: SimpleSession, operands: Mapping[Value, Any], wrap: Wrap | None) -> list[Any]:
        def inner(instruction: Instruction, kernel: Kernel) -> Kernel:
            return kernel if wrap is None else wrap(instruction.lowered, kernel)

        run = alone.run(list(operands.values()), limit=self._limit, in_place=True, wrap=inner)
        if run.failed:
            raise ReplayFailed(str(run.error or "It does not end."))
        return run.outputs


def _writable(item: Any) -> Any:
    return item.copy() if isinstance(item, np.ndarray) and not item.flags.writeable else item


def computing(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.op not in SOURCE_OPS]
