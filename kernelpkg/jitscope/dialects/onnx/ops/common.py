"""What ONNX's ops share: their form of `define`, which takes a decomposition, and helpers for writing one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jitscope.dialects.onnx.delegate import delegate
from jitscope.dialects.onnx.inference import by_schema
from jitscope.dialects.onnx.protos import DTYPES, default_attributes, find_schema, opset_of, readable_attributes
from jitscope.ir.graph import Node
from jitscope.ir.types import NONE
from jitscope.ops import shapes
from jitscope.ops.define import F, as_decomposition, define

Array = Any
Ints = Any
"""Integers, as an attribute's tuple or as an input's vector."""

NEWEST_OPSET = 29
"""The decompositions follow the standard up to here. An op that has changed since is delegated."""
HALVES = (DTYPES[10], DTYPES[16])


def defines(
    family: str,
    infer: shapes.Rule | None = by_schema,
    *,
    prefix: str = "onnx",
    when: Callable[[Node], bool] | None = None,
    **more: Any,
) -> Callable[[F], F]:
    """The docstring is the op's help. A node for which `when` is false is delegated."""

    def decorate(function: F) -> F:
        name = f"{prefix}::{function.__name__}"
        newest = find_schema(name)
        has_changed = newest is not None and newest.since_version > NEWEST_OPSET

        def applies(node: Node, meta: Mapping[str, Any]) -> bool:
            schema = find_schema(name, opset_of(name, meta)) if has_changed else None
            return (schema is None or schema.since_version <= NEWEST_OPSET) and (when is None or when(node))

        fields: dict[str, Any] = {"infer": infer, "delegate": delegate, "defaults": default_attributes}
        fields["readable"] = readable_attributes
        return define(family, name, **fields | as_decomposition(function, applies) | more)(function)

    return decorate


def is_given(node: Node, position: int) -> bool:
    return position < len(node.inputs) and node.inputs[position].type != NONE


def wide(x: Array) -> Array:
    """Half precision is computed in float32, which is also many times faster in NumPy."""
    return x.astype(np.float32) if x.dtype in HALVES else x


def like(result: Array, x: Array) -> Array:
    """ONNX keeps the dtype where NumPy promotes."""
    return result if result.dtype == x.dtype else result.astype(x.dtype)


def first(results: tuple[Array, ...], num_outputs: int) -> Any:
    """As many results as the node has outputs."""
    return results[0] if num_outputs == 1 else results[:num_outputs]


def along(x: Array, axis: int, part: Any) -> Array:
    """x, indexed on one axis."""
    return x[(slice(None),) * (axis % x.ndim) + (part,)]


def on_axis(vector: Array, axis: int, rank: int) -> Array:
    """A vector, shaped so that it broadcasts along one axis."""
    return np.reshape(vector, (-1,) + (1,) * (rank - 1 - axis % rank))
