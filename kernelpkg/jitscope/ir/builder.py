"""Making nodes, and copying them within and between graphs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitscope.base.process import paused_gc
from jitscope.base.trees import map_leaves
from jitscope.ir.attributes import RANDOM_KEY, VARIANT
from jitscope.ir.graph import Block, Graph, Names, Node, Source, Value
from jitscope.ir.literals import is_literal
from jitscope.ir.types import ANY, Type, type_of


def frozen(value: Any) -> Any:
    """A constant's value, with its arrays as read-only views."""
    return map_leaves(value, _read_only)


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.flags.writeable:
        value = value.view()
        value.flags.writeable = False
    return value


def stem(name: str) -> str:
    """A name without the number that made it unique."""
    return re.sub(r"(?<=.)\.\d+$", "", name) if "." in name else name


class Builder:
    """Adds nodes to a graph ahead of the node `before`, stamped with the current scope, source and origins."""

    def __init__(self, graph: Graph, before: Node | None = None) -> None:
        self.graph = graph
        self.before = before or graph.body.end
        self.scope = ""
        self.source: Source | None = None
        self.origins: tuple[int, ...] = ()

    def place(self, node: Node) -> None:
        node.link(self.before)

    def value(self, name: str, type: Type = ANY) -> Value:
        """A value with a unique name, for a block's input."""
        return Value(self.graph.value_names.claim(name), type)

    def add_input(self, name: str, type: Type = ANY) -> Value:
        value = self.value(name, type)
        self.graph.inputs.append(value)
        return value

    def node(
        self,
        op: str,
        inputs: Iterable[Value] = (),
        attrs: dict[str, Any] | None = None,
        *,
        outputs: int | Sequence[str] = 1,
        keywords: Sequence[str] = (),
        blocks: Sequence[Block] = (),
        name: str | None = None,
    ) -> Node:
        """Add a node. `outputs` is their number or their names; the node is named after the first by default."""
        short = op.rpartition("::")[2]
        node = Node(op, "", inputs, attrs)
        for wanted in [short] * outputs if isinstance(outputs, int) else outputs:
            node.outputs.append(Value(self.graph.value_names.claim(wanted), ANY, node))
        node.name = self.graph.node_names.claim(name or (node.outputs[0].name if node.outputs else short))
        node.keywords, node.blocks = tuple(keywords), tuple(blocks)
        node.scope, node.source, node.origins = self.scope, self.source, self.origins
        for block in blocks:
            block.owner = node
        self.place(node)
        return node

    def op(self, op: str, /, *inputs: Value, **attrs: Any) -> Value:
        """Add a node with one output, and give that output."""
        return self.node(op, inputs, attrs).outputs[0]

    def constant(self, value: Any, name: str = "c") -> Value:
        output = self.node("constant", (), {"value": frozen(value)}, outputs=[name]).outputs[0]
        output.type = type_of(value)
        return output

    def copy(self, value: Value) -> Value:
        """Add a shallow copy of a value of any type, as `copy.copy` makes one."""
        return self.node("copy", [value], {VARIANT: "python"}).output

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Add nodes at the end of `block` for the length of a `with`."""
        outer, self.before = self.before, block.end
        try:
            yield block
        finally:
            self.before = outer

    def splice(
        self,
        block: Block,
        args: Sequence[Value],
        random_key: tuple[int, ...] = (),
        literals: dict[Value, Value] | None = None,
    ) -> list[Value]:
        """Add a copy of a block's nodes, with `args` for its inputs, and give its results.

        The copies are new nodes with new names, under the current scope. `random_key` goes in front of
        each random op's own, so that two copies of one body draw different numbers. `literals` remembers the copies of
        the block's literal constants, which later copies then share.
        """
        node_names, value_names = self.graph.node_names, self.graph.value_names

        def adopt(old: Node, new: Node) -> None:
            for value in (*new.outputs, *(value for inner in new.blocks for value in inner.inputs)):
                value.name = value_names.claim(stem(value.name))
            follows_output = old.outputs and old.name == old.outputs[0].name
            new.name = node_names.claim(new.outputs[0].name if follows_output else stem(old.name))
            new.scope = "/".join(part for part in (self.scope, old.scope) if part)
            new.source, new.origins = old.source or self.source, self.origins
            if random_key and RANDOM_KEY in old.attrs:
                new.attrs = {**old.attrs, RANDOM_KEY: random_key + old.attrs[RANDOM_KEY]}

        mapping = dict(zip(block.inputs, args, strict=True))
        for node in block:
            if literals is None or node.op != "constant" or not is_literal(node.attrs["value"]):
                self.place(copy_node(node, mapping, adopt))
            elif node.output in literals:
                mapping[node.output] = literals[node.output]
            else:
                self.place(copy_node(node, mapping, adopt))
                literals[node.output] = mapping[node.output]
        return [mapping.get(value, value) for value in block.outputs]


def keep_identity(old: Node, new: Node) -> None:
    new.id = old.id


def copy_node(node: Node, mapping: dict[Value, Value], adopt: Callable[[Node, Node], None] = keep_identity) -> Node:
    """An unlinked copy of a node and all inside it. `mapping` gives the inputs and learns the outputs."""
    new = _copy_shell(node, mapping, adopt)
    if not node.blocks:
        return new
    pending = list(zip(node.blocks, new.blocks, strict=True))
    for old_block, new_block in pending:
        for inner in old_block:
            twin = _copy_shell(inner, mapping, adopt)
            twin.link(new_block.end)
            pending.extend(zip(inner.blocks, twin.blocks, strict=True))
        new_block.end.set_inputs(mapping.get(value, value) for value in old_block.outputs)
    return new


def _copy_shell(node: Node, mapping: dict[Value, Value], adopt: Callable[[Node, Node], None]) -> Node:
    new = Node(node.op, node.name, [mapping.get(value, value) for value in node.inputs], node.attrs)
    new.keywords, new.scope, new.source, new.origins = node.keywords, node.scope, node.source, node.origins
    for value in node.outputs:
        mapping[value] = twin = Value(value.name, value.type, new)
        new.outputs.append(twin)
    if node.blocks:
        new.blocks = tuple(_empty_twin(block, mapping) for block in node.blocks)
        for block in new.blocks:
            block.owner = new
    adopt(node, new)
    return new


def _empty_twin(block: Block, mapping: dict[Value, Value]) -> Block:
    twin = Block(Value(value.name, value.type) for value in block.inputs)
    mapping.update(zip(block.inputs, twin.inputs, strict=True))
    return twin


@paused_gc()
def clone(graph: Graph) -> Graph:
    """A copy with the same ids and names, and no history. Weights and callees are shared."""
    new = Graph(graph.name)
    new.defaults, new.stars, new.meta = dict(graph.defaults), dict(graph.stars), graph.meta.copy()
    new.header, new.guards, new.adapter, new.leeway = graph.header, graph.guards, graph.adapter, graph.leeway
    new.node_names, new.value_names = Names(graph.node_names.taken), Names(graph.value_names.taken)
    mapping: dict[Value, Value] = {}
    new.body = _empty_twin(graph.body, mapping)
    end = new.body.end
    for node in graph.body:
        copy_node(node, mapping).link(end)
    end.set_inputs(mapping.get(value, value) for value in graph.outputs)
    return new
