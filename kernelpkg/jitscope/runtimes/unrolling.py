"""The straight graph of one run, in which each turn of a loop has nodes of its own.

A port that loops over its layers then has a value for each value of a model that spells its layers out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.ir.builder import Builder, copy_node
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value
from jitscope.ir.types import type_of
from jitscope.ops.record import Effect, record
from jitscope.runtime.tasks.interpreter import Entered, Ran
from jitscope.runtimes.simple import SimpleRun, SimpleSession

_MOST = 200_000  # ops


def unrolled(session: SimpleSession, inputs: Sequence[Any]) -> Graph | None:
    """None if the graph has no loop or has forks, or if the run fails or is too long."""
    if session.has_forks or not any(node.op == "loop" for node in session.graph.nodes()):
        return None
    unroller = _Unroller(session)
    if SimpleRun(session, inputs, on_event=unroller.hear).finish(_MOST).failed:
        return None
    unroller.graph.body.end.set_inputs(map(unroller.value, session.graph.outputs))
    return unroller.graph


class _Unroller:
    def __init__(self, session: SimpleSession) -> None:
        self.graph, self._aliases = Graph(session.graph.name), session.aliases
        self.graph.meta, self.graph.stars = session.graph.meta.copy(), dict(session.graph.stars)
        self._builder = Builder(self.graph)
        self._values = {x: self._builder.add_input(x.name, x.type) for x in session.graph.inputs}
        self._fixed: dict[Value, Any] = {}  # what follows from constants alone, such as a weight in a dict
        self._constants: dict[int, tuple[Any, Value]] = {}
        self._turns: dict[Node, int] = {}  # of the loops that are running
        self._tested = {node.inputs[0] for node in session.graph.nodes() if node.op == "if"}
        self._items: dict[Value, Any] = {}  # the latest of each value that an `if` tests

    def value(self, old: Value) -> Value:
        if old in self._values:
            return self._values[old]
        item = self._item(old)
        if id(item) not in self._constants:
            if old in self._fixed or old.is_constant or not self._aliases.is_written(old):
                made = self._builder.constant(item, old.name)
            else:
                made = self._builder.node("capture", (), {"value": item}, outputs=[old.name]).output
            self._constants[id(item)] = item, made
        return self._constants[id(item)][1]

    def _item(self, value: Value) -> Any:
        if value in self._fixed:
            return self._fixed[value]
        return value.constant

    def _is_fixed(self, value: Value) -> bool:
        is_source = value.node is not None and value.node.op in SOURCE_OPS
        return value in self._fixed or (is_source and not self._aliases.is_written(value))

    def _fix(self, value: Value, item: Any) -> None:
        self._values.pop(value, None)
        self._fixed[value] = item

    def _bind(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        held = [(self._item(x), None) if self._is_fixed(x) else (None, self.value(x)) for x in sources]
        for target, (item, made) in zip(targets, held, strict=True):
            if made is None:
                self._fix(target, item)
            else:
                self._fixed.pop(target, None)
                self._values[target] = made

    def hear(self, event: Entered | Ran) -> None:
        if isinstance(event, Entered):
            self._note(event.block.inputs, event.inputs)
            if (loop := event.block.owner) is not None:
                self._bind(event.block.inputs[1:], event.block.outputs[1:] if loop in self._turns else loop.inputs[2:])
                self._take_item(loop, event.inputs[0])
            return
        node = event.instruction.node
        self._note(node.outputs, event.outputs)
        if node.op == "if":
            test = node.inputs[0]
            is_true = self._items[test] if test in self._items else self._item(test)
            self._bind(node.outputs, node.blocks[0 if is_true else 1].outputs)
        elif node.blocks:
            self._bind(node.outputs, node.blocks[0].outputs[1:] if self._turns.pop(node, 0) else node.inputs[2:])
        elif all(map(self._is_fixed, node.inputs)) and self._folds(node):
            for value, item in zip(node.outputs, event.outputs, strict=True):
                self._fix(value, item)
        else:
            self._copy(node, event.outputs)

    def _note(self, values: Sequence[Value], items: Sequence[Any]) -> None:
        self._items.update(pair for pair in zip(values, items, strict=True) if pair[0] in self._tested)

    def _take_item(self, loop: Node, item: Any) -> None:
        """An array that a loop takes from data is picked by its turn. Any other item is fixed for this run."""
        target, turn = loop.blocks[0].inputs[0], self._turns.get(loop, 0)
        self._turns[loop] = turn + 1
        if self._is_fixed(loop.inputs[0]) or not isinstance(item, np.ndarray):
            self._fix(target, item)
        else:
            self._fixed.pop(target, None)
            self._values[target] = self._builder.op("getitem", self.value(loop.inputs[0]), self._builder.constant(turn))

    def _folds(self, node: Node) -> bool:
        """Arithmetic stays, since a fault may lie in it."""
        op = record(node)
        is_lookup = op.family in ("python", "shape") or all(type(self._item(x)) in (int, str) for x in node.inputs)
        return is_lookup and op.effect is Effect.NONE and not any(map(self._aliases.is_written, node.outputs))

    def _copy(self, node: Node, items: Sequence[Any]) -> None:
        made = copy_node(node, {value: self.value(value) for value in node.inputs})
        made.name = self.graph.node_names.claim(node.name)
        self._builder.place(made)
        for old, new, item in zip(node.outputs, made.outputs, items, strict=True):
            new.name, new.type = self.graph.value_names.claim(old.name), type_of(item)
            self._fixed.pop(old, None)
            self._values[old] = new
