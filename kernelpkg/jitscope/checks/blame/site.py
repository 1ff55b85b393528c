"""One guilty step, on which explanations are tried.

An explanation alters the first side's nodes to do what it takes the second side to do. It holds if they then give the
second side's result, up to rounding.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from jitscope.checks.blame.suspects import working_nodes
from jitscope.checks.causes import Cause
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import Piece, Replay, ReplayFailed, computing, cut
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.devices.copies import snapshot
from jitscope.diffing.modules import module_name
from jitscope.ir.builder import copy_node
from jitscope.ir.graph import SOURCE_OPS, Node, Value, free_values
from jitscope.numerics.rounding import format_of
from jitscope.numerics.tolerance import error_of
from jitscope.ops.record import Kernel, kernel_of
from jitscope.passes.registry import decomposition_for, plain_kernel

Alteration = Mapping[Node, Callable[..., Any]]
"""For some nodes of the first side, what computes each in place of its kernel. It gets that and the operands."""


class Candidate(NamedTuple):
    """With `is_seen`, the second side's graph shows the cause. Otherwise it is a guess, which another may rival."""

    cause: Cause
    alteration: Alteration
    is_seen: bool = False
    is_vague: bool = False  # it counts only if no other guess fits


class Altered(Replay):
    def __init__(self, replay: Replay, alteration: Alteration) -> None:
        vars(self).update(vars(replay))
        self._alteration = alteration

    def compute(self, piece: Piece, given: Callable[[Value], Any], *hooks: Any, **more: Any) -> Any:
        """A piece with no nodes, which only passes a value on, is altered as that value's own node is."""
        result = super().compute(piece, given, *hooks, **more)
        if not piece.nodes and (node := piece.end.node) is not None and node in self._alteration:
            return self._alteration[node](lambda: result)
        return result

    def kernel(self, node: Node) -> Any:
        kernel = super().kernel(node)
        if node not in self._alteration:
            return kernel
        return functools.partial(self._alteration[node], kernel if callable(kernel) else lambda *x: self.plain(node, x))

    def use_own_kernel(self, node: Node) -> None:
        """A runtime's native code may crash where a flag or a size does not fit the operands. Ours only raises."""
        meta = self.side.graph.meta
        has_own = kernel_of(node) is not None or decomposition_for(node, meta) is not None
        self._kernels = {node: plain_kernel(node, meta) if has_own else _refuse}

    def plain(self, node: Node, operands: Any) -> Any:
        results = Altered(self, {}).apply(node, operands)
        return results[0] if len(node.outputs) == 1 else results


def _refuse(*operands: Any) -> Any:
    raise ReplayFailed("Only its own runtime can run the node.")


class Site:
    """`expected` is what the first side's `piece` gives on the second side's operands, and `actual` what that gave."""

    def __init__(self, inside: Inside, step: Step) -> None:
        self.inside, self.step, self.piece = inside, step, step.pieces[0]
        self.splice, self.sees_second = inside.splice, inside.values[1].side.has_graph
        self.given = functools.cache(self.splice.given_for(step))
        self.expected, self.actual = self.splice.expected(step)[0], step.pair.read()
        self.nodes = working_nodes(inside, self.piece, 0)[0]
        self.arithmetic = [
            x for x in self.nodes if x.inputs and x.outputs and not inside.matching.roots[0].moves_only(x)
        ]

    def result(self, alteration: Alteration) -> Any:
        """Raises `ReplayFailed` if the piece does not run so."""
        return Altered(self.splice.replays[0], alteration).compute(self.piece, self.given)

    def misfit(self, alteration: Alteration) -> float:
        """The local error that is left with an alteration, or inf if that is more than rounding."""
        step = self.step
        try:
            found = deviations(result := self.result(alteration), self.actual)
        except ReplayFailed:
            return math.inf
        if not (error := worst(found)) < (step.local or 0) / 3:
            return math.inf
        if step.is_quantized:
            return error if error < 0.05 else math.inf
        replay = Altered(self.splice.replays[0], alteration)
        fits = error <= step.format.cap and self.splice.is_rounding(step, result, self.actual, found, replay)
        return error if fits else math.inf

    # What the sides hold

    @functools.cached_property
    def inner(self) -> dict[Value, Any]:
        """Every value of the first side's piece, on the second side's operands."""
        found = {value: self.given(value) for value in self.piece.operands}
        found.update((node.output, node.attrs["value"]) for node in self.piece.nodes if node.op in SOURCE_OPS)

        def note(value: Value, item: Any) -> Any:
            found[value] = item
            return item

        self.splice.replays[0].compute(self.piece, self.given, after=note)
        return found

    @functools.cached_property
    def data(self) -> list[Value]:
        """The operands that are arrays of floats, and depend on the inputs."""
        static = self.splice.sides[0].shape_nodes
        return [x for x in self.piece.operands if is_real(self.given(x)) and x.node not in static]

    def constants(self, side: int) -> list[Value]:
        """Those of a side's piece."""
        return [node.output for node in self.step.pieces[side].nodes if node.op in SOURCE_OPS]

    def theirs(self) -> Iterator[tuple[Value, Any]]:
        """Each value of the second side's piece that is at hand."""
        piece, values = self.step.pieces[1], self.inside.values[1]
        for value in (*piece.operands, *(value for node in piece.nodes for value in node.outputs)):
            if (item := values.only(value)) is not None:
                yield value, item

    def label(self, value: Value) -> str:
        """What a sentence calls a value of the first side."""
        root = self.inside.matching.roots[0][value]
        if root.node is None or root.node.op in SOURCE_OPS or not (module := module_name(root.node)):
            return repr(root.name)
        here = module_name(self.nodes[-1]).split(".") if self.nodes else []
        words = module.split(".")
        shared = next(
            (at for at, (x, y) in enumerate(zip(words, here, strict=False)) if x != y), min(len(words), len(here))
        )
        if shared == len(words):
            return repr(root.name)
        return f"the result of {'.'.join(words[max(0, shared - words[shared].isdigit()) :])}"

    # Alterations

    def replacing(self, changes: Mapping[Value, Callable[[Any], Any]]) -> Alteration:
        """The piece's nodes read, in place of some values, what a function makes of each."""

        def altered(node: Node) -> Callable[..., Any]:
            reads = free_values(node)
            return lambda kernel, *operands: kernel(
                *(
                    changes[value](item) if value in changes else item
                    for value, item in zip(reads, operands, strict=True)
                )
            )

        return {
            node: altered(node)
            for node in computing(self.piece.nodes)
            if not changes.keys().isdisjoint(free_values(node))
        }

    def finishing(self, change: Callable[[Any], Any], inner: Alteration | None = None) -> Alteration:
        """The piece's result goes through a function, after any other alterations."""
        node, inner = self.piece.end.node, dict(inner or {})
        if node is None or len(node.outputs) != 1 or node.op in SOURCE_OPS or node.blocks:
            return {}
        if self.piece.nodes and node not in self.piece.nodes:
            return {}
        first = inner.get(node, lambda kernel, *operands: kernel(*operands))
        return inner | {node: lambda kernel, *operands: change(first(kernel, *operands))}

    def with_attributes(self, node: Node, attrs: Mapping[str, Any]) -> Alteration:
        return {node: self.kernel_like(node, 0, attrs)}

    def kernel_like(self, node: Node, side: int, attrs: Mapping[str, Any] | None = None) -> Callable[..., Any]:
        """What computes a node of either side, with some attributes changed. It ignores the kernel that it is given."""
        twin = copy_node(node, {value: value for value in free_values(node)})
        twin.attrs = {**node.attrs, **(attrs or {})}
        replay = Altered(self.splice.replays[side], {})
        if not all(isinstance(each, float) for each in (attrs or {}).values()):
            replay.use_own_kernel(twin)

        def compute(kernel: Kernel, *operands: Any) -> Any:
            return replay.plain(twin, snapshot(operands))  # a batch norm that is made to train writes to its weights

        return compute


def is_real(item: Any) -> TypeGuard[np.ndarray]:
    return (
        isinstance(item, np.ndarray) and format_of(item.dtype) is not None and item.size > 1 and item.dtype.kind != "c"
    )


def like(new: Any, old: Any) -> Any:
    """`new` in the dtype of `old`."""
    return np.asarray(new).astype(old.dtype, copy=False) if hasattr(old, "dtype") else type(old)(new)


def error_with(inside: Inside, alteration: Alteration) -> float:
    """The largest error of the results, if the first side runs with an alteration."""
    values, splice = inside.values[0], inside.splice
    reached: set[Value] = set()
    for node in values.side.graph.body:
        if node in alteration or not reached.isdisjoint(free_values(node)):
            reached.update(node.outputs)
    results = [step for step in inside.steps if step.result is not None]
    ends = {step.pair.old: step for step in results}
    if not results:
        raise ReplayFailed("No result is compared.")

    def is_operand(value: Value) -> bool:
        return value not in reached and values.entry(value) is not None and not values.side.is_written(value)

    pieces = [cut(values.side, end, is_operand, at_end=True) for end in ends]
    nodes = sorted({node for piece in pieces for node in piece.nodes}, key=values.side.position.__getitem__)
    operands = list({value: None for piece in pieces for value in piece.operands})
    found: dict[Value, Any] = {}

    def note(value: Value, item: Any) -> Any:
        if value in ends:
            found[value] = item
        return item

    whole = Piece(pieces[0].end, nodes, operands, any(piece.writes for piece in pieces))
    found[whole.end] = Altered(splice.replays[0], alteration).compute(whole, splice.own(0), after=note)
    return max(
        error_of(found[end] if end in found else step.pair.entries[0].load(), step.pair.read())
        for end, step in ends.items()
    )
