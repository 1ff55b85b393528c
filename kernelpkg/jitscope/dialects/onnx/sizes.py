"""What is known of the small integer tensors in which a model does arithmetic on shapes.

Exporters build the target of a `Reshape` from `Shape`, `Gather` and `Concat`. Following those back gives sizes by
number or by name, so that shapes stay known through a model with dynamic dimensions.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitscope.ir.graph import Node, Value
from jitscope.ir.types import Dim, Tensor

MAX_ITEMS = 32
_MAX_DEPTH = 24
_DTYPES = ("int64", "int32", "bool")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "onnx::Add": operator.add,
    "onnx::Sub": operator.sub,
    "onnx::Mul": operator.mul,
    "onnx::Div": operator.floordiv,
}
_SAME_ITEMS = ("onnx::Identity", "onnx::Squeeze", "onnx::Unsqueeze", "onnx::Reshape")
Items = tuple[Dim, ...]


def items_of(value: Value) -> Items | None:
    """The elements of a short integer vector or of a scalar; None if not even their number is known."""
    return _Follower().items(value, _MAX_DEPTH)


def numbers(items: Items | None) -> Any:
    """The items if all are numbers, and else None."""
    return items if items is not None and all(isinstance(item, int) for item in items) else None


def _count(value: Value) -> int | None:
    kind = value.type
    if not isinstance(kind, Tensor) or kind.dtype is None or kind.dtype.name not in _DTYPES or kind.shape is None:
        return None
    count = kind.shape[0] if kind.shape else 1
    return count if len(kind.shape) <= 1 and isinstance(count, int) and count <= MAX_ITEMS else None


def _combine(op: str, a: Dim, b: Dim) -> Dim:
    if op == "onnx::Equal":
        if isinstance(a, int) and isinstance(b, int):
            return int(a == b)
        return 0 if a is not None and b is not None and -1 in (a, b) else None  # a named size is never negative
    if isinstance(a, int) and isinstance(b, int):
        if op == "onnx::Div" and (a < 0 or b <= 0):
            return None
        return result if abs(result := _ARITHMETIC[op](a, b)) < 1 << 31 else None
    return a if b == (1 if op in ("onnx::Mul", "onnx::Div") else 0) else None


class _Follower:
    def __init__(self) -> None:
        self.seen: dict[Value, Items] = {}

    def items(self, value: Value, depth: int) -> Items | None:
        if (count := _count(value)) is None:
            return None
        if value not in self.seen:
            found: Items | None = None
            if value.is_constant and isinstance(value.constant, np.ndarray | np.generic):
                found = tuple(map(int, value.constant.reshape(-1)))
            elif value.node is not None and depth:
                found = self.follow(value.node, count, depth - 1)
            self.seen[value] = found if found is not None and len(found) == count else (None,) * count
        return self.seen[value]

    def follow(self, node: Node, count: int, depth: int) -> Items | None:
        op = node.op
        if op == "onnx::Shape" and isinstance(kind := node.inputs[0].type, Tensor) and kind.shape is not None:
            return kind.shape[node.attrs.get("start", 0) : node.attrs.get("end")]
        if op == "onnx::ConstantOfShape" and isinstance(fill := node.attrs.get("value"), np.ndarray):
            return (int(fill.reshape(-1)[0]),) * count
        if op in _SAME_ITEMS or (op == "onnx::Cast" and node.attrs.get("to") == 7):
            return self.items(node.inputs[0], depth)
        if op not in (*_ARITHMETIC, "onnx::Concat", "onnx::Gather", "onnx::Slice", "onnx::Equal", "onnx::Where"):
            return None
        parts: list[Any] = [self.items(value, depth) for value in node.inputs]
        if None in parts:
            return None
        if op == "onnx::Concat":
            return tuple(item for part in parts for item in part)
        if op == "onnx::Gather":
            return numbers(parts[1]) and tuple(parts[0][at] for at in parts[1])
        if op == "onnx::Slice":
            plain = len(parts) >= 3 and all(map(numbers, parts[1:])) and parts[4:] in ([], [(1,)])
            return parts[0][parts[1][0] : parts[2][0]] if plain else None
        rows = zip(*(part * count if len(part) == 1 else part for part in parts), strict=True)
        if op == "onnx::Where":
            return tuple(None if not isinstance(test, int) else x if test else y for test, x, y in rows)
        return tuple(_combine(op, a, b) for a, b in rows)
