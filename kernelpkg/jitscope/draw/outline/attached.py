"""Decides which nodes are attached: shown as a row inside the box of their user, with no box of their own.

A model has about as many constants as ops, and boxes for them would hide its structure. So `x * 2` is one box, with a
row for the 2. A `tidy` picture also attaches arithmetic on shapes, and short computations on constants alone, such as
the transpose of a weight. This module also writes the text of the rows.
"""

from __future__ import annotations

import enum
import math
import textwrap
from collections.abc import Collection

from jitscope.draw.render import text
from jitscope.ir.attributes import OVERLOAD, RANDOM_KEY, VARIANT
from jitscope.ir.builder import stem
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ir.types import Tensor
from jitscope.ops.record import Alias, Effect, readable_attributes, record

MAX_ROWS = 4
ROW_LENGTH = 30
_PREPARATION_DEPTH = 4  # a longer computation on constants is the user's program, not the making of a weight
_PAIR = ("({}, ·)", "(·, {})")
_UNSHOWN_ATTRS = (VARIANT, RANDOM_KEY, "callee", "device", OVERLOAD)


class Reason(enum.Enum):
    """Why a node is attached."""

    CONSTANT = "a constant"
    PREPARED = "computed from constants alone"
    SHAPE = "shape arithmetic"


def why_attached(node: Node, inputs: list[tuple[Reason, int] | None], tidy: bool) -> tuple[Reason, int] | None:
    """Why a node needs no box of its own, and how many attached ops lead to it, given the same of its inputs."""
    used = any(value.uses for value in node.outputs)
    if node.op in SOURCE_OPS:
        return (Reason.CONSTANT, 0) if used or tidy else None
    if not tidy or not used or node.blocks or node.op == "call" or "out" in node.keywords:
        return None
    op = record(node)
    reads_shape = op.reads_shape
    if not reads_shape and None in inputs:
        return None
    if op.effect is not Effect.NONE or op.alias in (Alias.WRITE, Alias.UNKNOWN) or _is_result(node):
        return None
    known = [reason for reason in inputs if reason is not None]
    if reads_shape or any(reason is Reason.SHAPE for reason, _ in known):
        small = reads_shape or not any(map(_is_data, (*node.inputs, *node.outputs)))
        return (Reason.SHAPE, 0) if small else None
    depth = 1 + max((depth for _, depth in known), default=0)
    return (Reason.PREPARED, depth) if depth <= _PREPARATION_DEPTH and not _is_overwritten(node) else None


def _is_result(node: Node) -> bool:
    return any(user.op == "return" for value in node.outputs for user, _ in value.uses)


def _is_overwritten(node: Node) -> bool:
    return any(at == 0 and record(user).alias is Alias.WRITE for value in node.outputs for user, at in value.uses)


def _is_data(value: Value) -> bool:
    """Whether a value is known to be more than a few sizes."""
    kind = value.type
    if not isinstance(kind, Tensor) or kind.shape is None:
        return False
    return len(kind.shape) > 1 or math.prod(dim for dim in kind.shape if isinstance(dim, int)) > 16


def row(value: Value, reason: Reason, role: str = "") -> str:
    """The row that stands for an attached value. `role` is the name of the parameter that it fills."""
    assert value.node is not None
    if reason is Reason.SHAPE:
        return f"{role if role.isidentifier() else 'shape'} (from sizes)"
    if reason is Reason.CONSTANT and not text.is_bulky(held := value.node.attrs["value"]):
        role = value.name if value.node.op == "capture" else role
        form = role if role in _PAIR else f"{role} = {{}}" if role.isidentifier() else "{}"
        return text.clip(form.format(text.literal(held)), ROW_LENGTH)
    kind = text.literal(value.node.attrs["value"]) if reason is Reason.CONSTANT else text.type_label(value)
    return weight_row(value.name, kind)


def weight_row(name: str, kind: str) -> str:
    for separator in ("/", "::"):
        name = name.rpartition(separator)[2] or name
    if (last := name.rpartition(".")[2]).isidentifier():
        name = last
    return f"{text.clip_start(name, max(8, ROW_LENGTH - len(kind) - 1))} {kind}".strip()


def roles(node: Node) -> list[str]:
    """The name of the parameter that each input fills, where the op's record has one."""
    names = [name.rstrip("?") for name in record(node).operands if not name.startswith("*")]
    count = len(node.operands)
    return [*names[:count], *[""] * (count - len(names)), *node.keywords]


def row_roles(node: Node) -> list[str]:
    """As `roles`, but two operands with names such as `x1` and `x2` are told apart by their places."""
    names = roles(node)
    return list(_PAIR) if len(names) == 2 and all(len(name) <= 2 for name in names) else names


def attribute_rows(node: Node) -> list[str]:
    """A node's attributes, if they fit on one row. The inspector has them all."""
    if node.op == "invalid":
        return textwrap.wrap(str(node.attrs.get("problem")), ROW_LENGTH, max_lines=3, placeholder="…")
    if node.op == "to" and (device := node.attrs.get("device")):
        return [text.device_label(device)]
    if not node.attrs or len(node.attrs) > 4:
        return []
    shown = ", ".join(f"{k}={text.literal(v)}" for k, v in readable_attributes(node).items() if k not in _UNSHOWN_ATTRS)
    return [shown] if 0 < len(shown) <= ROW_LENGTH else []


def blob_rows(node: Node, names: Collection[str]) -> list[str]:
    """What an op of a net reads and writes, and where and how it runs. The value `tmp.1` is the blob `tmp` again."""
    blobs = ([stem(v.name) if stem(v.name) in names else v.name for v in side] for side in (node.inputs, node.outputs))
    reads, writes = (text.clip(", ".join(side), 18) for side in blobs)
    device = text.device_label(node.attrs.get("device") or "")
    manner = " · ".join(filter(None, (device, node.attrs.get("asynchronous") and "async")))
    return [f"{reads} → {writes}".strip(), *([manner] if manner else [])]


def limited(rows: list[str]) -> tuple[str, ...]:
    return tuple(rows) if len(rows) <= MAX_ROWS else (*rows[: MAX_ROWS - 1], f"and {len(rows) - MAX_ROWS + 1} more")
