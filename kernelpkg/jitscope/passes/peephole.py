"""Local simplifications, one sweep of them.

A rule is a function of a node. It gives the values that stand for the node's outputs, or None to leave it. Every
rule keeps dtypes, signed zeros, NaN, and what aliases what, so `x * 0`, `x - x` and `a == a` have no rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitscope.ir import types
from jitscope.ir.attributes import VARIANT
from jitscope.ir.graph import Node, Value
from jitscope.ir.literals import UNDEFINED, is_literal
from jitscope.ir.types import ANY, BOOL, INT, NONE, Tensor
from jitscope.ops.record import Trait, has_trait
from jitscope.passes.context import Context, nodes_in_place

Rule = Callable[[Node, Context], Value | Sequence[Value] | None]
RULES: dict[str, list[Rule]] = {}
SHAPE_RULES: dict[str, list[Rule]] = {}
"""Rules that rest on the sizes of arrays. The shape-free pipelines leave them out."""
COMPARE_SHAPES: list[Rule] = []
"""Those of them that take two sizes with one name for equal."""


def rule(*ops: str, shapes: bool = False, names: bool = False) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        for op in ops:
            (SHAPE_RULES if shapes else RULES).setdefault(op, []).append(function)
        COMPARE_SHAPES.extend([function] if names else [])
        return function

    return add


def try_rules(rules: Sequence[Rule], node: Node, context: Context) -> bool:
    """Apply the first rule that fits. Producers that a rule saw through go with the node if nothing else reads them."""
    for function in rules:
        with context.rule(function.__name__, function) as rewrite:
            found = function(node, context)
            values = [found] if isinstance(found, Value) else found
            if values is None or not context.can_substitute(node, values):
                continue
            producers = [value.node for value in node.inputs if value.node is not None]
            seen_through = [
                each for each in producers if (each.op == node.op or _is_cheap(each)) and context.is_pure(each)
            ]
            context.substitute(node, values, seen_through)
            for made in rewrite.added:
                made.origins = (node.id, *(each.id for each in seen_through if each.block is None))
            return True
    return False


def _is_cheap(node: Node) -> bool:
    """Whether a node only gathers values or reads a shape, so that it may go with its last user."""
    return node.op in ("tuple", "list", "ready") or has_trait(node, Trait.READS_SHAPE)


def peephole(context: Context, *, shapes: bool = True) -> None:
    context.analyse()
    for node in nodes_in_place(context.graph):
        if node.keywords:
            with context.rule("constant_option", constant_option):
                constant_option(node, context)
        if "out" in node.keywords or (node.op in RULES and try_rules(RULES[node.op], node, context)):
            continue
        if shapes and node.op in SHAPE_RULES:
            try_rules(SHAPE_RULES[node.op], node, context)


def constant_option(node: Node, context: Context) -> None:
    """An option that has turned out to be a literal becomes an attribute."""
    named = node.named_inputs
    known = {name: value.constant for name, value in named.items() if value.is_constant and is_literal(value.constant)}
    if known:
        left = {name: value for name, value in named.items() if name not in known}
        context.update(node, inputs=[*node.operands, *left.values()], keywords=tuple(left), attrs=node.attrs | known)
        context.release(named.values())


def producer(value: Value, *ops: str) -> Node | None:
    return value.node if value.node is not None and value.node.op in ops else None


def _is_exactly(value: Value, expected: Any) -> bool:
    return value.is_constant and type(value.constant) is type(expected) and value.constant == expected


def _integer(value: Value) -> int | None:
    return value.constant if value.is_constant and type(value.constant) is int else None


def _is_compared(node: Node) -> bool:
    """Whether `is` could tell this view from the array that it shows."""
    return any(user.op in ("is", "is_not") for user in node.outputs[0].users())


def unobserved(node: Node, context: Context, value: Value) -> Value | None:
    """`value`, if nobody could tell that it stands in for the node's own copy of it."""
    return value if context.aliases.can_share(node.outputs[0], value) else None


# Transposes


def merged_permutation(inner: Any, outer: Any, rank: int | None) -> tuple[int, ...] | None:
    """The one order of axes that equals two in turn, where None reverses. `()` changes nothing; None is unknown."""
    if inner is None and outer is None:
        return ()
    given = [order for order in (inner, outer) if order is not None]
    if not all(isinstance(order, tuple) and all(type(axis) is int for axis in order) for order in given):
        return None
    rank = len(given[0]) if rank is None else rank
    orders = [
        range(rank)[::-1] if order is None else [axis + rank * (axis < 0) for axis in order] for order in (inner, outer)
    ]
    if any(sorted(order) != list(range(rank)) for order in orders):
        return None
    merged = tuple(orders[0][axis] for axis in orders[1])
    return () if merged == tuple(range(rank)) else merged


@rule("transpose")
def merge_transposes(node: Node, context: Context) -> Value | None:
    """Two transposes are one, or none."""
    inner = producer(node.inputs[0], "transpose")
    if inner is None or inner.keywords or node.keywords or _is_compared(node):
        return None
    source = inner.inputs[0]
    if VARIANT in inner.attrs and not isinstance(source.type, Tensor):
        return None  # np.transpose makes an array of a list
    axes = merged_permutation(inner.attrs.get("axes"), node.attrs.get("axes"), None)
    return None if axes is None else context.builder(node).op("transpose", source, axes=axes) if axes else source


# Conditions


@rule("is", "is_not")
def decide_is_none(node: Node, context: Context) -> Value | None:
    """`x is None` is known when the type of `x` is."""
    first, second = (value.type for value in node.inputs)
    if NONE not in (first, second) or ANY in (first, second):
        return None
    return context.constant(node, (first == second) == (node.op == "is"))


@rule("if")
def needless_branch(node: Node, context: Context) -> list[Value] | None:
    """`c and True` and `c or False` are `c` for a bool, and a choice between a value and itself is that value."""
    condition, (then, otherwise) = node.inputs[0], node.blocks
    if not all(inner.op == "constant" for block in node.blocks for inner in block) or condition.type != BOOL:
        return None
    values = []
    for first, second in zip(then.outputs, otherwise.outputs, strict=True):
        if (first is condition or _is_exactly(first, True)) and (second is condition or _is_exactly(second, False)):
            values.append(condition)
        elif first is second:
            values.append(first)
        else:
            return None
    return values


@rule("defined")
def surely_defined(node: Node, context: Context) -> Value | None:
    """A variable needs no check once it no longer comes out of a branch or a loop."""
    (value,) = node.inputs
    unsure = value.node is None or value.node.blocks or (value.is_constant and value.constant is UNDEFINED)
    return None if unsure else value


@rule("result")
def result_of_ready(node: Node, context: Context) -> Value | None:
    """The result of a future that was made from a value is that value."""
    ready = producer(node.inputs[0], "ready")
    return ready.inputs[0] if ready else None


# Arithmetic


def _is_neutral(op: str, constant: Any, dtype: np.dtype) -> bool:
    """Whether `x <op> constant` is `x`, bit for bit, for every `x` of this dtype."""
    if not isinstance(constant, int | float | np.ndarray | np.generic) or dtype.kind not in "iuf":
        return False
    array = np.asarray(constant)
    if array.dtype.kind not in "biuf" or not array.size:
        return False
    if op not in ("add", "subtract"):
        return bool((array == 1).all())
    if array.any():
        return False
    return dtype.kind != "f" or bool((np.signbit(array) == (op == "add")).all())  # -0.0 + 0.0 is 0.0


def without_neutral(node: Node, context: Context, op: str) -> Value | None:
    """The other operand, where one is the neutral element of `op` and changes neither dtype nor shape."""
    if len(node.inputs) != 2 or node.attrs.keys() - {VARIANT}:
        return None
    result = node.outputs[0]
    for value, other in (node.inputs, node.inputs[::-1])[: 2 if op in ("add", "multiply") else 1]:
        if not other.is_constant:
            continue
        if value.type == INT and VARIANT not in node.attrs and op != "divide":
            if _integer(other) == (op not in ("add", "subtract")):
                return value
        elif value.dtype is not None and types.same_dtype(value.dtype, result.dtype):
            sizes = other.shape or ()
            fits = not sizes or (value.shape is not None and len(sizes) <= len(value.shape))
            fits = fits and all(
                size in (1, own) for size, own in zip(sizes[::-1], (value.shape or ())[::-1], strict=False)
            )
            has_axes = bool(value.shape) or "::" in node.op  # NumPy makes a scalar of an array with none
            if fits and has_axes and _is_neutral(op, other.constant, value.dtype):
                return unobserved(node, context, value)
    return None


@rule("add", "subtract", "multiply", "divide")
def drop_neutral_operand(node: Node, context: Context) -> Value | None:
    """`x + 0`, `x - 0`, `x * 1` and `x / 1` are `x`, where the dtype is known to allow it and no copy is missed."""
    return without_neutral(node, context, node.op)


@rule("floor_divide")
def floor_divide_by_one(node: Node, context: Context) -> Value | None:
    """`n // 1` is `n` for a Python integer."""
    return node.inputs[0] if node.inputs[0].type == INT and not node.attrs and _integer(node.inputs[1]) == 1 else None


def _offset(node: Node | None) -> tuple[Value, int] | None:
    if node is None or node.attrs or node.keywords:
        return None
    for value, other in (node.inputs, node.inputs[::-1])[: 2 if node.op == "add" else 1]:
        if value.type == INT and (amount := _integer(other)) is not None:
            return value, amount if node.op == "add" else -amount
    return None


@rule("add", "subtract")
def merge_integer_offsets(node: Node, context: Context) -> Value | None:
    """`n + 1 + 2` is `n + 3` for a Python integer."""
    outer = _offset(node)
    inner = _offset(producer(outer[0], "add", "subtract")) if outer else None
    if outer is None or inner is None:
        return None
    total = context.builder(node).op("add", inner[0], context.constant(node, inner[1] + outer[1]))
    total.type = INT
    return total


@rule("astype", "asarray")
def drop_same_cast(node: Node, context: Context) -> Value | None:
    """A cast to the dtype that an array already has."""
    value = node.inputs[0]
    if value.dtype is None or not types.same_dtype(value.dtype, node.outputs[0].dtype):
        return None
    if node.keywords or node.attrs.keys() - {"dtype", "copy"}:
        return None
    if node.op == "asarray":
        return value if value.shape else None  # it makes an array of a NumPy scalar
    return value if node.attrs.get("copy") is False else unobserved(node, context, value)


# Tuples and lists


def _items(value: Value, context: Context) -> list[Value] | None:
    made = producer(value, "tuple", "list")
    return None if made is None or (made.op == "list" and context.aliases.is_changed(value)) else made.inputs


@rule("len")
def length_of_literal(node: Node, context: Context) -> Value | None:
    """The length of a tuple, or of a list that never changes."""
    kind = node.inputs[0].type
    items = kind.items if isinstance(kind, types.Tuple) else _items(node.inputs[0], context)
    return None if items is None else context.constant(node, len(items))


@rule("getitem")
def item_of_literal(node: Node, context: Context) -> Value | None:
    """A constant index, in range, into a tuple or a list that never changes."""
    items, index = _items(node.inputs[0], context), node.inputs[1]
    if items is None or not index.is_constant:
        return None
    if isinstance(index.constant, slice) and producer(node.inputs[0], "tuple"):
        parts = (index.constant.start, index.constant.stop, index.constant.step)
        sound = all(part is None or type(part) is int for part in parts) and parts[2] != 0
        return context.builder(node).op("tuple", *items[index.constant]) if sound else None
    at = _integer(index)
    return items[at] if at is not None and -len(items) <= at < len(items) else None


@rule("unpack")
def unpack_literal(node: Node, context: Context) -> list[Value] | None:
    """Unpacking a tuple, or a list that never changes, gives the values that it was made from."""
    items = _items(node.inputs[0], context)
    return list(items) if items is not None and len(items) == len(node.outputs) and not node.attrs else None


# Shapes and dtypes


def is_fixed(shape: types.Shape | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


def same_shape(a: Value, b: Value) -> bool:
    return a.shape is not None and a.shape == b.shape and None not in a.shape


@rule("dtype")
def known_dtype(node: Node, context: Context) -> Value | None:
    """The dtype of an array is in its type."""
    dtype = node.inputs[0].dtype
    return None if dtype is None else context.constant(node, dtype)


@rule("shape", "ndim", "size", "len", shapes=True)
def known_shape(node: Node, context: Context) -> Value | None:
    """The shape, rank, size or length of an array is in its type."""
    shape: Any = node.inputs[0].shape
    if shape is None or node.attrs or node.keywords:
        return None
    if node.op == "ndim":
        return context.constant(node, len(shape))
    if node.op == "len":
        return context.constant(node, shape[0]) if shape and is_fixed(shape[:1]) else None
    if not is_fixed(shape):
        return None
    return context.constant(node, shape if node.op == "shape" else int(np.prod(shape, dtype=np.int64)))


@rule("getitem", shapes=True)
def known_size(node: Node, context: Context) -> Value | None:
    """One size of an array is known, though others may not be."""
    made, at = producer(node.inputs[0], "shape"), _integer(node.inputs[1])
    shape = made.inputs[0].shape if made else None
    if shape is None or at is None or not -len(shape) <= at < len(shape) or not isinstance(shape[at], int):
        return None
    return context.constant(node, shape[at])


@rule("reshape", "broadcast_to", shapes=True, names=True)
def drop_same_reshape(node: Node, context: Context) -> Value | None:
    """A reshape or a broadcast to the shape that an array already has."""
    value = node.inputs[0]
    if not value.shape or not same_shape(value, node.outputs[0]) or node.attrs or node.keywords or _is_compared(node):
        return None
    return value if node.op == "reshape" else unobserved(node, context, value)  # a broadcast is read-only
