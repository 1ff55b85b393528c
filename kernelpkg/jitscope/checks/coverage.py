"""Finds the changes that no trial has exercised, about which an agreement says nothing.

A change is exercised when its result could reach an output in some trial. That fails in three ways: its node stands in
a branch that never ran, a `where` always chose the other operand, or it is a row of a table that was never picked.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.analysis.aliases import effect
from jitscope.analysis.constancy import constant_nodes, shape_nodes
from jitscope.checks.graph_pair import GraphPair, step_limit
from jitscope.checks.recording import is_source
from jitscope.checks.running import Runner
from jitscope.checks.tolerance import error_of, has_numbers
from jitscope.diffing.changes import Change
from jitscope.errors import CannotRun
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ops.record import Effect, Trait, has_trait, record
from jitscope.passes.registry import plain_kernel


class Reach:
    """What some runs of one graph have reached. `hear` is the `Watch` of a run."""

    def __init__(self, runner: Runner, rows: Mapping[Value, np.ndarray]) -> None:
        self.runner, self._rows = runner, rows
        self.ran: set[Node] = set()
        self.chosen: set[tuple[Node, bool]] = set()  # each selection, with a truth that its condition has had
        self.picked: set[tuple[Value, int]] = set()  # each table, with a changed row that was read
        self._held: dict[Value, Any] = {}

    def add(self, other: Reach) -> None:
        self.ran |= other.ran
        self.chosen |= other.chosen
        self.picked |= other.picked

    def estimate(self, inputs: Sequence[Any], pair: GraphPair) -> None:
        """Another runtime cannot be watched. Where a change could be missed at all, the graph runs here as well."""
        nodes = list(self.runner.graph.nodes())
        selects = not pair.ports.is_export and any(map(_condition, nodes))
        if pair.diff.changes and (self._rows or selects or any(node.blocks for node in nodes)):
            with contextlib.suppress(CannotRun):
                self.runner.own.run(inputs, step_limit(len(nodes)), watch=self.hear)
                return
        self.ran.update(nodes)

    def hear(self, node: Node | None, values: Sequence[Value], items: Sequence[Any]) -> None:
        if node is not None:
            self.ran.add(node)
            if (condition := _condition(node)) is not None and has_numbers(flags := self._operand(condition)):
                self.chosen.update((node, truth) for truth in (True, False) if (np.asarray(flags, bool) == truth).any())
            for table in self._rows.keys() & node.inputs if self._rows else ():
                self.picked.update((table, row) for row in self._rows_read(node, table))
        for value, item in zip(values, items, strict=True):
            if getattr(item, "dtype", np.dtype(int)).kind in "biu":  # conditions and indices
                self._held[value] = item

    def _operand(self, value: Value) -> Any:
        return value.constant if is_source(value) else self._held.get(value)

    def _rows_read(self, node: Node, table: Value) -> list[int]:
        """An op that only picks is given each row's number in place of the row. Any other is taken to read them all."""
        rows, shape = self._rows[table], table.constant.shape
        indices = [self._operand(x) for at, x in enumerate(node.inputs) if record(node).takes_indices(node, at)]
        if record(node).family == "shape":
            axis = next(axis for axis, size in enumerate(shape) if size > 1)
            numbers = np.broadcast_to(
                np.arange(shape[axis], dtype=np.int32).reshape(-1, *[1] * (len(shape) - axis - 1)), shape
            )
            with contextlib.suppress(Exception):  # an operand that is not at hand
                operands = (numbers if value is table else self._operand(value) for value in node.inputs)
                return rows[np.isin(rows, plain_kernel(node, self.runner.graph.meta)(*operands))].tolist()
        if indices := [each for each in indices if has_numbers(each)]:
            return rows[np.isin(rows, np.concatenate([np.ravel(each) for each in indices]))].tolist()
        return rows.tolist()

    def missed(self) -> tuple[set[Node], list[Value]]:
        """The nodes that could reach an output and have not, and the conditions that stood in their way."""
        graph = self.runner.graph
        is_open = any(value.shape is None or not all(isinstance(x, int) for x in value.shape) for value in graph.inputs)
        settled = (constant_nodes if is_open else shape_nodes)(graph.nodes())  # a condition that no input can turn
        missed = self._live(settled, everything=True) - self._live(settled, everything=False)
        guards = [node.parent for node in missed if node.parent is not None and node.parent.op == "if"]
        conditions = [node.inputs[0] for node in guards]
        chosen = (node for node in self.ran if not {(node, True), (node, False)} <= self.chosen)
        conditions += [
            each for node in chosen if (each := _condition(node)) and any(x.node in missed for x in node.inputs)
        ]
        return missed, sorted(set(conditions), key=lambda value: value.name)

    def _live(self, settled: set[Node], *, everything: bool) -> set[Node]:
        """The nodes that lead to an output or an effect: along the ways that were taken, or along all."""
        graph, aliases = self.runner.graph, self.runner.aliases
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
            if node in self.ran or (everything and not is_settled) or (node.op in SOURCE_OPS and self._block_ran(node)):
                live.add(node)
                condition = _condition(node)
                spurned = (
                    [] if condition is None or (everything and condition.node not in settled) else self._spurned(node)
                )
                pending += [value.node for slot, value in enumerate(node.inputs) if slot not in spurned]
                pending += [value.node for block in node.blocks for value in block.outputs]
        return live

    def _block_ran(self, constant: Node) -> bool:
        working = [node for node in constant.block or () if node.op not in SOURCE_OPS] if constant.parent else []
        return not working or working[0] in self.ran

    def _spurned(self, node: Node) -> list[int]:
        """The operands that a selection has never chosen. `where(c, x, y)` and `masked_fill(y, c, x)` both occur."""
        slots = {True: 1, False: 2} if node.inputs[0] is _condition(node) else {True: 2, False: 0}
        seen = [truth for truth in slots if (node, truth) in self.chosen]
        return [slot for truth, slot in slots.items() if truth not in seen] if seen else []


def _condition(node: Node) -> Value | None:
    if not has_trait(node, Trait.SELECTS):
        return None
    names = [record(node).operand_name(node, slot) for slot in range(len(node.inputs))]
    return next((value for value, name in zip(node.inputs, names, strict=True) if name in ("condition", "mask")), None)


def unexercised(changes: Sequence[Change], reaches: Sequence[Reach], rows: Mapping[Value, np.ndarray]) -> list[Change]:
    missed = set().union(*(reach.missed()[0] for reach in reaches))
    picked = set().union(*(reach.picked for reach in reaches))

    shapes = shape_nodes(reaches[-1].runner.graph.nodes()) if missed else set()

    def is_for_other_shapes(node: Node) -> bool:
        """A decomposition has branches for ranks and sizes that its node never meets."""
        guard = node.parent
        return guard is not None and (
            (guard.op == "if" and guard.inputs[0].node in shapes) or is_for_other_shapes(guard)
        )

    def is_missed(change: Change) -> bool:
        nodes = change.before + change.after
        if change.kind == "decomposed" and change.rules:
            nodes = [node for node in nodes if not is_for_other_shapes(node)]
        sources = [node for node in nodes if node.op in SOURCE_OPS]
        if len(sources) == len(nodes) == 2 and error_of(*(node.attrs["value"] for node in sources)) == 0:
            return False  # the same numbers in another dtype
        tables = [node.output for node in sources if node.output in rows]
        unread = [
            row for row in (rows[tables[0]].tolist() if tables else ()) if all((x, row) not in picked for x in tables)
        ]
        return bool(unread) or not missed.isdisjoint([node for node in nodes if node.op not in SOURCE_OPS] or nodes)

    return [change for change in changes if not change.quiet and is_missed(change)]
