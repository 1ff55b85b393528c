"""Finds the changes that no trial has exercised, about which an agreement says nothing.

A change is exercised when its result could reach an output in some trial. That fails in five ways: its node stands in
a branch that never ran, it only ever got empty arrays or multiplied zeros, a `where` always chose the other operand, it
is a part of a weight that was never used, or it is a weight that an eager model never read.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from jitscope.analysis.aliases import effect
from jitscope.checks.matching.side import Side
from jitscope.checks.matching.sides import Sides
from jitscope.checks.matching.values import RunValues
from jitscope.checks.verdict.judge import Comparison
from jitscope.diffing.changes import Change
from jitscope.errors import CannotRun
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.numerics.rounding import is_converted
from jitscope.numerics.tolerance import has_numbers
from jitscope.ops.record import Effect, Trait, has_trait, record
from jitscope.runtime.failure import ExecutionError
from jitscope.runtimes.simple import step_limit


class Coverage:
    """`rows` are the weights of which only some rows have changed. Those count as exercised once they make an error."""

    def __init__(self, sides: Sides, rows: Mapping[Value, np.ndarray]) -> None:
        self._sides, self._unused = sides, {value.name for value in rows}
        self._changes = [] if sides.diff is None else [each for each in sides.diff.changes if not each.quiet]
        self._reaches = [Reach(sides[at], is_alike=not sides.ports.are_unlike) for at in (0, 1)]
        self._unread = _changed_unread_weights(sides)
        self._missed: list[Change] | None = None

    def observe(self, comparison: Comparison) -> None:
        """Count a trial on which the sides agree. That costs further runs only while some change is still missed."""
        if self._missed == [] or not self._changes:
            return
        is_same = comparison.is_looked_into and comparison.sides is self._sides
        for at, reach in enumerate(self._reaches):
            side, inputs = reach.side, self._sides.inputs(comparison.trial)[at]
            if not reach.can_miss or (self._missed is not None and not reach.missed()[0]):
                continue
            if side.is_simple or not any(node.blocks for node in side.graph.body):
                reach.add(comparison.inside.values[at] if is_same else RunValues(side, inputs))
            else:  # another runtime does not show the values inside its branches
                try:
                    reach.add(RunValues(side.on_simple, inputs, step_limit(len(side.position))))
                except (CannotRun, ExecutionError):
                    reach.can_miss = False
        if self._unused and comparison.trial.origin != "edge":
            with contextlib.suppress(CannotRun):
                pieces = (piece for step in comparison.inside.steps if step.stands_out for piece in step.pieces)
                self._unused -= {value.name for piece in pieces for node in piece.nodes for value in node.outputs}
        self._missed = self._unexercised()

    def conditions(self) -> list[Value]:
        """Those that have kept a change from being reached."""
        return [value for reach in self._reaches if reach.can_miss for value in reach.missed()[1]]

    def missed(self) -> list[Change]:
        return [*(self._unexercised() if self._missed is None else self._missed), *self._unread]

    def _unexercised(self) -> list[Change]:
        missed = {node for reach in self._reaches if reach.can_miss for node in reach.missed()[0]}
        shapes = self._sides.b.shape_nodes if missed else set()

        def is_for_other_shapes(node: Node) -> bool:
            """A decomposition has branches for ranks and sizes that its node never meets."""
            guard = node.parent
            return guard is not None and (
                (guard.op == "if" and guard.inputs[0].node in shapes) or is_for_other_shapes(guard)
            )

        def is_missed(change: Change) -> bool:
            nodes = [x for x in change.before if not _only_raises(x)] + change.after  # no trial has such inputs
            if change.kind == "decomposed" and change.rules:
                nodes = [node for node in nodes if not is_for_other_shapes(node) and not _only_raises(node)]
            sources = [node for node in nodes if node.op in SOURCE_OPS]
            if any(node.output.name in self._unused for node in sources):
                return True
            working = [node for node in nodes if node.op not in SOURCE_OPS]
            if missed.isdisjoint(working or nodes) or (working and all(has_trait(x, Trait.CAST) for x in working)):
                return False
            return not (len(sources) == len(nodes) == 2 and is_converted(*(node.attrs["value"] for node in sources)))

        return list(filter(is_missed, self._changes))


def _changed_unread_weights(sides: Sides) -> list[Change]:
    """A change for each weight of one name that neither model read on the first inputs, and that differs."""
    old, new = sides.a.session.unread_weights(), sides.b.session.unread_weights()
    names = [name for name in old if name in new and not is_converted(old[name], new[name])]
    return [Change("modified", [], [], f"weight {name}", ("no run has read it",)) for name in names]


def _only_raises(node: Node) -> bool:
    """Whether it stands in a branch that refuses bad operands."""
    return node.parent is not None and any(each.op == "raise" for each in node.block or ())


def _multiplies_zeros(product: Node, values: RunValues) -> bool:
    """Whether its first matrix is all zeros. A bias may stand before that, as in `addmm`."""
    item = next((x for value in product.inputs if getattr(x := values.only(value), "ndim", 0) > 1), None)
    return isinstance(item, np.ndarray) and item.size > 0 and not item.flat[0] and not item.any()


class Reach:
    """What some runs of one graph have reached. Unless the graphs are alike, only its branches count."""

    def __init__(self, side: Side, *, is_alike: bool) -> None:
        self.side, self._is_alike = side, is_alike
        self._ran: set[Node] = set()
        self._chosen: set[tuple[Node, bool]] = set()  # each selection, with a truth that its condition has had
        self.can_miss = side.has_graph and (is_alike or any(node.blocks for node in side.graph.body))

    def add(self, values: RunValues) -> None:
        for node in self.side.graph.nodes():
            entries = [entry for value in node.outputs for entry in values.entries(value)]
            if node.op in SOURCE_OPS or (node.parent is not None and not values.has_run(node)):
                continue
            if self._is_alike and entries and all(each.shape is not None and not each.size for each in entries):
                continue
            if self._is_alike and record(node).family == "linear" and _multiplies_zeros(node, values):
                continue
            self._ran.add(node)
            if (condition := self._condition(node)) is not None:
                flags = [np.asarray(x, bool) for each in values.entries(condition) if has_numbers(x := each.load())]
                self._chosen.update((node, x) for x in (True, False) if not flags or any((y == x).any() for y in flags))

    def missed(self) -> tuple[set[Node], list[Value]]:
        """The nodes that could reach an output and have not, and the conditions that stood in their way."""
        side = self.side
        is_open = any(x.shape is None or not all(isinstance(size, int) for size in x.shape) for x in side.graph.inputs)
        settled = side.constant_nodes if is_open else side.shape_nodes  # a condition that no input can turn
        missed = self._live(settled, everything=True) - self._live(settled, everything=False)
        guards = [node.parent for node in missed if node.parent is not None and node.parent.op == "if"]
        conditions = [node.inputs[0] for node in guards]
        chosen = (node for node in self._ran if not {(node, True), (node, False)} <= self._chosen)
        conditions += [
            each for node in chosen if (each := self._condition(node)) and any(x.node in missed for x in node.inputs)
        ]
        return missed, sorted(set(conditions), key=lambda value: value.name)

    def _live(self, settled: set[Node], *, everything: bool) -> set[Node]:
        """The nodes that lead to an output or an effect: along the ways that were taken, or along all."""
        graph, aliases = self.side.graph, self.side.aliases
        acting = [
            node
            for node in graph.nodes()
            if effect(node) is Effect.VISIBLE or (aliases.written and aliases.writes(node))
        ]
        pending: list[Node | None] = [*acting, *(value.node for value in graph.outputs)]
        live: set[Node] = set()
        for node in pending:
            if node is None or node in live:
                continue
            is_settled = node.parent is not None and node.parent.op == "if" and node.parent.inputs[0].node in settled
            is_settled = is_settled or (node.parent is None and node in settled and node.op not in SOURCE_OPS)
            if (
                node in self._ran
                or (everything and not is_settled)
                or (node.op in SOURCE_OPS and self._block_ran(node))
            ):
                live.add(node)
                condition = self._condition(node)
                is_free = condition is None or (everything and condition.node not in settled)
                spurned = [] if is_free else self._spurned(node)
                pending += [value.node for slot, value in enumerate(node.inputs) if slot not in spurned]
                pending += [value.node for block in node.blocks for value in block.outputs]
        return live

    def _block_ran(self, constant: Node) -> bool:
        working = [node for node in constant.block or () if node.op not in SOURCE_OPS] if constant.parent else []
        return not working or working[0] in self._ran

    def _spurned(self, node: Node) -> list[int]:
        """The operands that a selection has never chosen. `where(c, x, y)` and `masked_fill(y, c, x)` both occur."""
        slots = {True: 1, False: 2} if node.inputs[0] is self._condition(node) else {True: 2, False: 0}
        seen = [truth for truth in slots if (node, truth) in self._chosen]
        return [slot for truth, slot in slots.items() if truth not in seen] if seen else []

    def _condition(self, node: Node) -> Value | None:
        if not self._is_alike or not has_trait(node, Trait.SELECTS):
            return None
        names = [record(node).operand_name(node, slot) for slot in range(len(node.inputs))]
        return next((x for x, name in zip(node.inputs, names, strict=True) if name in ("condition", "mask")), None)
