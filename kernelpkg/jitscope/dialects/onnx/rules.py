"""Peephole rules for ONNX nodes, which stay ONNX nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.ir.graph import Node, Value
from jitscope.ir.types import same_dtype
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

_ARITHMETIC = {"onnx::Add": "add", "onnx::Sub": "subtract", "onnx::Mul": "multiply", "onnx::Div": "divide"}


def _passed_on(node: Node, context: Context) -> Value | None:
    """The first input, for a node that is known to give it unchanged."""
    value = node.inputs[0]
    already_shared = context.aliases.roots(value) <= context.aliases.roots(node.outputs[0])
    return value if already_shared else unobserved(node, context, value)


@rule("onnx::Identity")
def drop_identity(node: Node, context: Context) -> Value | None:
    """Identity changes nothing."""
    return _passed_on(node, context)


@rule("onnx::Dropout")
def drop_inference_dropout(node: Node, context: Context) -> Value | None:
    """Dropout changes nothing unless it is told to train, or its mask is read."""
    modes = node.inputs[2:]
    if not all(mode.is_constant and (mode.constant is None or np.array_equal(mode.constant, False)) for mode in modes):
        return None
    value = None if any(mask.uses for mask in node.outputs[1:]) else _passed_on(node, context)
    if value is None or not context.can_substitute(node, [value, *node.outputs[1:]]):
        return None
    context.update(node, outputs=node.outputs[:1])
    return value


@rule("onnx::Cast", "onnx::CastLike")
def drop_same_onnx_cast(node: Node, context: Context) -> Value | None:
    """A cast to the dtype that a tensor already has."""
    dtype = node.inputs[0].dtype
    plain = dtype is not None and dtype.kind in "biuf" and not dtype.name.startswith("float8")  # float8 casts saturate
    return _passed_on(node, context) if plain and same_dtype(dtype, node.outputs[0].dtype) else None


@rule(*_ARITHMETIC)
def drop_neutral_onnx_operand(node: Node, context: Context) -> Value | None:
    """Adding an integer zero, subtracting zero, and multiplying or dividing by one."""
    return without_neutral(node, context, _ARITHMETIC[node.op])


@rule("onnx::Transpose")
def merge_onnx_transposes(node: Node, context: Context) -> Value | None:
    """Two transposes are one, or none."""
    order = node.attrs.get("perm")
    if order is not None and tuple(order) == tuple(range(len(order))):
        return _passed_on(node, context)
    inner = producer(node.inputs[0], "onnx::Transpose")
    merged = merged_permutation(inner.attrs.get("perm"), order, None) if inner else None
    if inner is None or merged is None:
        return None
    return context.builder(node).op("onnx::Transpose", inner.inputs[0], perm=merged) if merged else inner.inputs[0]


@rule("onnx::Reshape", "onnx::Expand", "onnx::Flatten", shapes=True, names=True)
def drop_same_onnx_reshape(node: Node, context: Context) -> Value | None:
    """A reshape or an expansion to the shape that a tensor already has."""
    return _passed_on(node, context) if same_shape(node.inputs[0], node.outputs[0]) else None


def _sizes(node: Node | None) -> Any:
    """What a Shape node gives, as far as it is known."""
    shape = node.inputs[0].shape if node else None
    return None if node is None or shape is None else shape[node.attrs.get("start", 0) : node.attrs.get("end")]


@rule("onnx::Shape", "onnx::Size", shapes=True)
def known_onnx_shape(node: Node, context: Context) -> Value | None:
    """The shape of a tensor is in its type."""
    sizes = _sizes(node)
    if not is_fixed(sizes):
        return None
    shape = np.array(sizes, np.int64)
    return context.constant(node, shape if node.op == "onnx::Shape" else np.asarray(shape.prod()))


@rule("onnx::Gather", shapes=True)
def known_onnx_size(node: Node, context: Context) -> Value | None:
    """Some sizes of a tensor are known, though others may not be."""
    sizes, indices = _sizes(producer(node.inputs[0], "onnx::Shape")), node.inputs[1]
    if sizes is None or not indices.is_constant or not isinstance(indices.constant, np.ndarray):
        return None
    wanted = indices.constant.ravel().tolist()
    if not all(-len(sizes) <= at < len(sizes) and isinstance(sizes[at], int) for at in wanted):
        return None
    return context.constant(node, np.array([sizes[at] for at in wanted], np.int64).reshape(indices.constant.shape))
