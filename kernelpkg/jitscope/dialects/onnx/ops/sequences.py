"""Sequences, which are lists that no op changes, and optionals, which are a value or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.onnx.ops.common import Array, defines
from jitscope.ir.types import ANY, ARRAY, List, Tensor, Type
from jitscope.ops.record import Alias
from jitscope.ops.shapes import Site, gives

builds = defines("python", gives(List()), alias=Alias.CONTAINER)
edits = defines("python", gives(List()), alias=Alias.ANY_VIEW)


@builds
def SequenceEmpty(*, dtype: int = 1) -> list[Array]:
    """A sequence of no tensors."""
    return []


@builds
def SequenceConstruct(*xs: Array) -> list[Array]:
    """A sequence of tensors."""
    return list(xs)


@edits
def SequenceInsert(sequence: list[Array], x: Array, position: Array = None) -> list[Array]:
    """A sequence with one more tensor, by default at the end."""
    at = len(sequence) if position is None else position.item()
    if abs(at) > len(sequence):
        raise IndexError(f"the position {at} is outside a sequence of {len(sequence)}")
    return [*sequence[:at], x, *sequence[at:]]


@edits
def SequenceErase(sequence: list[Array], position: Array = None) -> list[Array]:
    """A sequence without one of its tensors, by default the last."""
    rest = list(sequence)
    del rest[-1 if position is None else position.item()]
    return rest


@defines("python", gives(ARRAY), alias=Alias.ITEM)
def SequenceAt(sequence: list[Array], position: Array) -> Array:
    """One tensor of a sequence."""
    return sequence[position.item()]


@defines("python", gives(Tensor(np.dtype(np.int64), ())))
def SequenceLength(sequence: list[Array]) -> Array:
    """The number of tensors in a sequence."""
    return np.array(len(sequence), np.int64)


@defines("shape", gives(List()), alias=Alias.CONTAINER)
def SplitToSequence(x: Array, split: Array = None, *, axis: int = 0, keepdims: int = 1) -> list[Array]:
    """The tensor, cut along an axis into parts of given sizes, by default 1."""
    if split is None and not keepdims:
        return list(np.moveaxis(x, axis, 0))
    if split is not None and split.ndim == 1:
        return np.split(x, np.cumsum(split)[:-1], axis)
    size = 1 if split is None else split.item()
    return np.split(x, np.arange(size, x.shape[axis], size), axis) if x.shape[axis] else []


@defines("shape", gives(ARRAY))
def ConcatFromSequence(sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    """The tensors of a sequence, joined along an axis or a new one."""
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@defines("python", gives(ANY), alias=Alias.VIEW)
def Optional(x: Any = None, *, type: str = "") -> Any:
    """An optional that holds the input, or nothing."""
    return x


@defines("python", gives(Tensor(np.dtype(np.bool_), ())))
def OptionalHasElement(x: Any = None) -> Array:
    """Whether an optional holds something."""
    return np.array(x is not None)


@defines("python", lambda site: site.types[0] if isinstance(site.types[0], Tensor | List) else ANY, alias=Alias.VIEW)
def OptionalGetElement(x: Any) -> Any:
    """What an optional holds."""
    if x is None:
        raise ValueError("the optional holds nothing")
    return x


# Two ops that loops are built with


def _stacked(site: Site) -> Type:
    shape, axis = site.option("step_shape"), site.option("axis", 0)
    if shape is None:
        return Tensor(site.option("dtype"))
    axis %= len(shape) + 1
    return Tensor(site.option("dtype"), (*shape[:axis], None, *shape[axis:]))


@defines("shape", _stacked, prefix="jitscope")
def StackSteps(
    steps: list[Array], *, axis: int = 0, reverse: int = 0, dtype: Any = None, step_shape: Any = None
) -> Array:
    """What a loop gathered, joined along a new axis. `dtype` and `step_shape` describe a step if there was none."""
    if len(steps) == 0:
        shape = (0, *[size or 0 for size in step_shape or ()])
        return np.moveaxis(np.zeros(shape, np.float32 if dtype is None else dtype), 0, axis)
    return np.stack(steps[::-1] if reverse else steps, axis)


@defines("python", gives(ARRAY), prefix="jitscope", alias=Alias.ITEM)
def ItemOrSelf(x: Any, position: int) -> Array:
    """One tensor of a sequence, or a tensor as it is."""
    return x[position] if isinstance(x, list) else x
