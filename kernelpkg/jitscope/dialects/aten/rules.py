"""Peephole rules for torch's nodes, which stay `aten::` nodes.

A node of a pasted graph has all its arguments as operands. Each rule asks for the attributes or the number of inputs
that it relies on, and so leaves those alone.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from jitscope.ir.attributes import OVERLOAD, RANDOM_KEY
from jitscope.ir.graph import Node, Value
from jitscope.ir.types import INT, NONE, Tensor, Tuple, is_number, same_dtype
from jitscope.ops.record import record
from jitscope.ops.shapes import Undecided, stand_in
from jitscope.passes.context import Context
from jitscope.passes.peephole import (
    is_fixed,
    merged_permutation,
    producer,
    rule,
    same_shape,
    unobserved,
    without_neutral,
)

_ARITHMETIC = {"aten::add": "add", "aten::sub": "subtract", "aten::mul": "multiply", "aten::div": "divide"}
_TRANSPOSES = ("aten::t", "aten::transpose", "aten::permute")
_RESHAPES = ("aten::view", "aten::reshape", "aten::_unsafe_view")
_FIRST_OUTPUT_ALONE = {
    "aten::native_layer_norm": "aten::layer_norm",
    **{f"aten::max_pool{rank}d_with_indices": f"aten::max_pool{rank}d" for rank in "123"},
}


def _options(node: Node) -> set[str]:
    return {*node.attrs, *node.keywords} - {OVERLOAD, RANDOM_KEY}


@rule("aten::alias", "aten::detach", "aten::detach_", "aten::lift_fresh", "aten::resolve_conj", "aten::resolve_neg")
def drop_aten_identity(node: Node, context: Context) -> Value:
    """These give the tensor that they are given."""
    return node.inputs[0]


@rule("aten::clone", "aten::contiguous")
def drop_unseen_copy(node: Node, context: Context) -> Value | None:
    """A copy that nobody can tell from its source. Where anything is written, layout decides what a reshape shares."""
    return None if len(node.inputs) != 1 or context.aliases.written else unobserved(node, context, node.inputs[0])


@rule("aten::dropout", "aten::dropout_", "aten::feature_dropout")
def drop_aten_dropout(node: Node, context: Context) -> Value | None:
    """Dropout changes nothing unless it is told to train."""
    return node.inputs[0] if node.attrs.get("train") is False or node.attrs.get("p") == 0 else None


@rule("aten::to", "aten::type_as", "aten::_to_copy")
def drop_same_aten_cast(node: Node, context: Context) -> Value | None:
    """A cast to the dtype that a tensor already has."""
    value = node.inputs[0]
    if value.dtype is None or not same_dtype(value.dtype, node.output.dtype) or len(node.inputs) > 2:
        return None
    if not _options(node) <= {"dtype", "copy"}:
        return None
    return unobserved(node, context, value) if node.op == "aten::_to_copy" or "copy" in _options(node) else value


@rule(*_ARITHMETIC)
def drop_neutral_aten_operand(node: Node, context: Context) -> Value | None:
    """Adding an integer zero, subtracting zero, and multiplying or dividing by one."""
    if _options(node) or not isinstance(node.output.type, Tensor):
        return None
    plain = Node(node.op, node.name, node.inputs)
    plain.outputs = node.outputs
    return without_neutral(plain, context, _ARITHMETIC[node.op])


def _order(node: Node, rank: int | None) -> tuple[int, ...] | None:
    """The order of axes that a transpose gives."""
    if len(node.inputs) != 1 or node.op == "aten::permute":
        return node.attrs.get("dims")
    if not rank:
        return None
    order = list(range(rank))
    first, second = (0, -1) if node.op == "aten::t" else (node.attrs.get("dim0"), node.attrs.get("dim1"))
    if not all(type(axis) is int and -rank <= axis < rank for axis in (first, second)):
        return None
    order[first], order[second] = order[second], order[first]  # type: ignore[index]
    return tuple(order)


@rule(*_TRANSPOSES)
def merge_aten_transposes(node: Node, context: Context) -> Value | None:
    """Two transposes are one, or none."""
    value, inner = node.inputs[0], producer(node.inputs[0], *_TRANSPOSES)
    rank = None if value.shape is None else len(value.shape)
    order = _order(node, rank)
    if order is not None and order == tuple(range(len(order))):
        return value
    if inner is None:
        return None
    if node.op != "aten::permute" and (inner.op, inner.attrs, len(inner.inputs), len(node.inputs)) == (
        node.op,
        node.attrs,
        1,
        1,
    ):
        return inner.inputs[0]  # whatever the rank
    first = _order(inner, rank)
    merged = None if first is None or order is None else merged_permutation(first, order, None)
    if merged is None:
        return None
    return context.builder(node).op("aten::permute", inner.inputs[0], dims=merged) if merged else inner.inputs[0]


@rule(*_RESHAPES, "aten::expand", "aten::flatten", "aten::view_as", "aten::reshape_as", "aten::expand_as", shapes=True)
def drop_same_aten_reshape(node: Node, context: Context) -> Value | None:
    """A reshape or an expansion to the shape that a tensor already has."""
    value = node.inputs[0]
    return (
        value
        if same_shape(value, node.output)
        and same_dtype(value.dtype, node.output.dtype)
        and "dtype" not in _options(node)
        else None
    )


@rule("aten::slice")
def drop_whole_slice(node: Node, context: Context) -> Value | None:
    """`x[:]` is all of x."""
    is_whole = len(node.inputs) == 1 and _options(node) <= {"dim", "start"} and node.attrs.get("start", 0) == 0
    return node.inputs[0] if is_whole and isinstance(node.inputs[0].type, Tensor) else None


@rule(*_FIRST_OUTPUT_ALONE)
def drop_unread_statistics(node: Node, context: Context) -> list[Value] | None:
    """Where only the first result is read, the op that gives that alone does less work."""
    if len(node.operands) != 1 or any(value.uses for value in node.outputs[1:]):
        return None
    made = context.builder(node).node(_FIRST_OUTPUT_ALONE[node.op], node.inputs, node.attrs, keywords=node.keywords)
    context.update(node, outputs=node.outputs[:1])
    return made.outputs


# Sizes


@rule("aten::size", "aten::sym_size", "aten::dim", "aten::numel", "aten::sym_numel", shapes=True)
def known_aten_size(node: Node, context: Context) -> Sequence[Value] | None:
    """The sizes and the rank of a tensor are in its type."""
    shape: Any = node.inputs[0].shape
    if shape is None or len(node.inputs) != 1:
        return None
    sizes: list[Any]
    if node.op == "aten::dim":
        sizes = [len(shape)]
    elif node.op.endswith("numel"):
        sizes = [math.prod(shape) if is_fixed(shape) else None]
    elif "dim" in node.attrs:
        sizes = [shape[node.attrs["dim"]] if -len(shape) <= node.attrs["dim"] < len(shape) else None]
    elif len(node.outputs) == 1:
        items = [context.constant(node, size) for size in shape] if is_fixed(shape) else None
        return None if items is None else [context.builder(node).op("list", *items)]
    else:
        sizes = list(shape)
    is_known = len(sizes) == len(node.outputs) and is_fixed(tuple(sizes))
    return [context.constant(node, size) for size in sizes] if is_known else None


@rule("aten::Int", "aten::ScalarImplicit")
def number_from_its_tensor(node: Node, context: Context) -> Value | None:
    """A trace wraps each size in a tensor, and unwraps it where it is used."""
    wrapped = producer(node.inputs[0], "prim::NumToTensor")
    if wrapped is None or not wrapped.inputs or context.aliases.is_written(wrapped.output):
        return None
    return wrapped.inputs[0] if wrapped.inputs[0].type == INT else None


# What torch's decompositions are left with once dtypes are known


def _examples(value: Value) -> list[Any]:
    """An operand of each kind that promotion could tell apart, and that this value may be."""
    kind = value.type
    if isinstance(kind, Tensor) and kind.shape is None:
        return [stand_in(Tensor(kind.dtype, shape)) for shape in ((), (1,))]
    return [None] if kind == NONE else [stand_in(kind)] if isinstance(kind, Tensor) or is_number(kind) else []


@rule("torch::result_type")
def known_result_type(node: Node, context: Context) -> Value | None:
    """Promotion depends on dtypes and ranks alone."""
    kernel = record(node).kernel
    try:
        found = {kernel(*operands) for operands in itertools.product(*map(_examples, node.inputs))} if kernel else set()
    except Undecided:
        return None
    return context.constant(node, found.pop()) if len(found) == 1 else None


@rule("torch::joinable")
def already_joinable(node: Node, context: Context) -> Value | None:
    """Tensors of one dtype and one rank are joined as they are."""
    kinds = node.inputs[0].type.items if isinstance(node.inputs[0].type, Tuple) else ()
    forms = {
        (x.dtype, len(x.shape)) if isinstance(x, Tensor) and x.dtype is not None and x.shape is not None else None
        for x in kinds
    }
    return node.inputs[0] if len(forms) == 1 and None not in forms else None
