"""What a graph uses an input for, which decides the values that are valid for it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from jitscope.base.dtypes import is_float
from jitscope.ir.graph import Node, Value
from jitscope.ir.types import Dim
from jitscope.ops.record import Trait, has_trait, record

_MASK = re.compile("mask(?!ed|ing)", re.IGNORECASE)


class Role(NamedTuple):
    """An `index` lies below each of its `bounds`, a `size` is small, and a `mask` holds ones and then zeros.

    `weights` are floats that are named as a mask and only computed with. They begin as one, and then take any value.
    """

    kind: Literal["data", "index", "size", "mask", "weights"]
    bounds: tuple[Dim, ...] = ()


def role_of(value: Value) -> Role:
    named_mask = bool(_MASK.search(value.name))
    if value.dtype is not None and is_float(value.dtype):
        is_tested = named_mask and any(_takes_as_mask(user, slot) for user, slot, _ in _uses(value))
        return Role("mask" if is_tested else "weights" if named_mask else "data")
    bounds: list[Dim] = []
    is_size, is_mask = False, named_mask
    for user, slot, converted in _uses(value):
        op = record(user)
        if converted:
            is_mask = is_mask or user.inputs[slot].dtype == bool or _is_complement(user)
        elif op.takes_indices(user, slot) and value.dtype != bool:
            bounds.append(_bound(user, op.operand_name(user, slot)))
        elif op.takes_sizes(user, slot):
            is_size = True
    return Role("index", tuple(bounds)) if bounds else Role("mask" if is_mask else "size" if is_size else "data")


def _takes_as_mask(user: Node, slot: int) -> bool:
    """Whether an op reads floats as yes and no, so that other numbers would be no valid input."""
    gives_flags = any(value.dtype is not None and value.dtype.kind in "biu" for value in user.outputs)
    is_named = record(user).operand_name(user, slot) in ("mask", "condition")
    return is_named or _is_complement(user) or (gives_flags and not record(user).reads_shape)


def _uses(start: Value) -> Iterator[tuple[Node, int, bool]]:
    """The reads of a value and of its rearranged forms, each with whether it is no longer an integer there."""
    pending, seen = [(start, False)], {start}
    for value, converted in pending:
        for user, slot in value.uses:
            yield user, slot, converted
            moves = record(user).family == "shape" and not record(user).reads_shape
            if user.op == "fork":
                following = [user.blocks[0].inputs[slot]]
            elif user.op == "tuple" or (slot == 0 and (moves or has_trait(user, Trait.CAST))):
                following = user.outputs
            else:
                continue
            for result in following:
                if result not in seen:
                    seen.add(result)
                    cast_away = (
                        has_trait(user, Trait.CAST) and result.dtype is not None and result.dtype.kind not in "iu"
                    )
                    pending.append((result, converted or cast_away))


def _is_complement(node: Node) -> bool:
    """Whether a node is `1 - x`."""
    if not has_trait(node, Trait.SUBTRACTS | Trait.SUBTRACTS_REVERSED):
        return False
    one = node.inputs[has_trait(node, Trait.SUBTRACTS_REVERSED)]
    return one.is_constant and getattr(one.constant, "size", 1) == 1 and bool(one.constant == 1)


def _bound(user: Node, operand: str) -> Dim:
    """The size of the axis that an op's indices pick from, or of the shortest that they may pick from."""
    names = [record(user).operand_name(user, slot) for slot in range(len(user.inputs))]
    if "depth" in names and (depth := user.inputs[names.index("depth")]).is_constant:
        return int(depth.constant.item())
    table = next((value for value, name in zip(user.inputs, names, strict=True) if name != operand), None)
    if table is None or not table.shape:
        return None
    index = user.inputs[names.index(operand)].node
    if has_trait(user, Trait.INDEXES_SEVERAL_AXES) or (index is not None and index.op == "tuple"):
        sizes = [size for size in table.shape if isinstance(size, int)]
        return min(sizes) if len(sizes) == len(table.shape) else None
    axis = user.attrs.get("axis", user.attrs.get("dim", -1 if operand in ("target", "labels") else 0))
    return table.shape[axis] if isinstance(axis, int) and -len(table.shape) <= axis < len(table.shape) else None
