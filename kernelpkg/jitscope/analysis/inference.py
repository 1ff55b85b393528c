"""Shape and dtype inference: runs each op's rule in order, and finds a fixed point for loops."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from jitscope.errors import ArgumentError
from jitscope.ir import types
from jitscope.ir.builder import clone
from jitscope.ir.graph import Block, Graph, Node, Value, split_inputs
from jitscope.ir.literals import UNDEFINED, is_literal
from jitscope.ir.text.parser import read_type
from jitscope.ir.types import ANY, Tensor, Type, join, refine
from jitscope.ops.record import record
from jitscope.ops.shapes import Site, Undecided, arithmetic, elementwise, matmul

Memo = dict[Node, list[Any]]
_BY_TYPES_ALONE = (arithmetic, elementwise, matmul)


def infer_types(graph: Graph, memo: Memo | None = None) -> dict[Value, Type]:
    """Add what can be inferred to the type of each value, in place. Gives the former type of those that changed.

    With the `memo` of an earlier call, a node's rule runs again only if the node or the types around it have changed.
    """
    inference = _Inference(graph, memo)
    inference.block(graph.body)
    return {value: old for value, old in inference.declared.items() if value.type != old}


def with_input_types(graph: Graph, inputs: Any) -> Graph:
    """A copy of a graph for inputs like these, with the types that follow from them.

    Each input is an example, or the text of an array type such as "f32[N,4]", where a name stands for any size.
    """
    typed = clone(graph)
    args, kwargs = split_inputs(inputs)
    by_name = {value.name: value for value in typed.inputs}
    for at, value in enumerate(typed.inputs):
        if typed.stars.get(value.name) == "*":
            args = (*args[:at], args[at:])
    if len(args) > len(by_name) or not kwargs.keys() <= by_name.keys():
        raise ArgumentError(f"These inputs do not fit {graph.name}, whose inputs are ({', '.join(by_name)}).")
    for value, given in (*zip(typed.inputs, args, strict=False), *((by_name[name], kwargs[name]) for name in kwargs)):
        value.type = read_type(given) if isinstance(given, str) and "[" in given else types.type_of(given)
    infer_types(typed)
    return typed


def rule_types(node: Node, graph: Graph) -> Sequence[Type]:
    """What the op's own rule says of a node's outputs."""
    rule = record(node).infer
    if "out" in node.keywords:
        out = node.named_inputs["out"].type
        return [out if isinstance(out, Tensor) else ANY] * len(node.outputs)
    try:
        found = rule(Site(node, graph.meta)) if rule and node.outputs else ANY
    except (Undecided, TypeError, ValueError, IndexError):  # a node that will fail when it runs has no types
        found = ANY
    found = found if isinstance(found, Sequence) else [found]
    return found if len(found) == len(node.outputs) else [ANY] * len(node.outputs)


def _either(*values: Value) -> Type:
    """The type of whichever of these a run takes. A variable with no value yet is never read, so it has no say."""
    kinds = [value.type for value in values if not (value.is_constant and value.constant is UNDEFINED)]
    return join(kinds[0], kinds[-1]) if kinds else ANY


def _item_type(items: Type) -> Type:
    if items in (types.Scalar("range"), types.NONE, types.INT):
        return types.INT
    if isinstance(items, Tensor) and items.shape and items.dtype is not None and items.dtype.kind != "O":
        return Tensor(items.dtype, items.shape[1:])
    if isinstance(items, types.Tuple) and len(set(items.items)) == 1:
        return items.items[0]
    return ANY


def _state(node: Node) -> list[Any]:
    return [node.attrs, *node.inputs, *[value.type for value in (*node.inputs, *node.outputs)]]


def _steers_nothing(node: Node, kinds: Sequence[Type]) -> bool:
    """Whether the options are literals, and the operands floats of two or more axes, whose content no rule reads."""
    for kind in kinds:
        if type(kind) is not Tensor or kind.dtype is None or kind.dtype.kind != "f" or len(kind.shape or ()) < 2:
            return False
    return bool(kinds) and all(map(is_literal, node.attrs.values()))


class _Inference:
    def __init__(self, graph: Graph, memo: Memo | None) -> None:
        self.graph = graph
        self.memo = memo
        self.alike: dict[tuple[Any, ...], Sequence[Type]] = {}
        self.declared: dict[Value, Type] = {}

    def assign(self, values: Sequence[Value], kinds: Sequence[Type]) -> None:
        for value, kind in zip(values, kinds, strict=True):
            declared = self.declared.setdefault(value, value.type)
            kind = kind if declared is ANY else refine(declared, kind)
            if kind is not value.type and kind != value.type:  # an equal type stays the same object, for the memo
                value.type = kind

    def block(self, block: Block) -> None:
        for node in block:
            if self.memo is None:
                self.assign(node.outputs, self.node(node))
                continue
            seen = self.memo.get(node)
            if seen is None or len(seen) != len(state := _state(node)) or not all(map(operator.is_, seen, state)):
                self.assign(node.outputs, self.node(node))
                if not node.blocks:
                    self.memo[node] = _state(node)

    def node(self, node: Node) -> Sequence[Type]:
        if node.op == "loop":
            return self.loop(node)
        if node.op == "fork":
            self.assign(node.blocks[0].inputs, [value.type for value in node.inputs])
        for block in node.blocks:
            self.block(block)
        if node.op == "fork":
            return [types.Future(node.blocks[0].outputs[0].type)]
        if node.op == "if":
            return list(map(_either, node.blocks[0].outputs, node.blocks[1].outputs))
        if node.op == "call":
            return [value.type for value in node.attrs["callee"].outputs]
        kinds = [value.type for value in node.inputs]
        is_plain = not node.attrs and record(node).infer in _BY_TYPES_ALONE
        if node.keywords or node.blocks or not (is_plain or _steers_nothing(node, kinds)):
            return rule_types(node, self.graph)
        key = node.op, len(node.outputs), *kinds, *map(repr, node.attrs.items())
        return self.alike.get(key) or self.alike.setdefault(key, rule_types(node, self.graph))

    def loop(self, node: Node) -> Sequence[Type]:
        """Start from the types that enter the loop, and widen them until the body gives nothing new."""
        (body,) = node.blocks
        carried = [value.type for value in node.inputs[2:]]
        for attempt in range(100):
            self.assign(body.inputs, [_item_type(node.inputs[0].type), *carried])
            self.block(body)
            widened = [join(old, result.type) for old, result in zip(carried, body.outputs[1:], strict=True)]
            if widened == carried:
                break
            carried = widened if attempt < 8 else [ANY] * len(carried)
        return carried
