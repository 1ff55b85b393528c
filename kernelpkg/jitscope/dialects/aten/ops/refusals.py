"""What torch refuses and NumPy would compute all the same. The decompositions call these, and so raise torch's error.

A check of dtypes is folded away wherever the graph knows those.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.aten.ops.common import Array, Ints, is_whole, working
from jitscope.ops import shapes
from jitscope.ops.numpy.bounds import first_outside
from jitscope.ops.record import Alias, Op, Trait, plain_function, register
from jitscope.ops.samples import Sample, ints


class BadIndex(IndexError, RuntimeError):
    """An index is out of range. torch raises one or the other of these classes, depending on the op."""


def _in_range(index: Array, size: int) -> Array:
    if (outside := first_outside(index, 0, size)) is not None:
        raise BadIndex(f"index {outside} is out of range: it must be from 0 to {size - 1}")
    return index


def _in_range_formula(index: Array, size: int) -> Array:
    """Moves a negative index past the end, where the op that takes it fails."""
    return np.where(index < 0, size, index)


in_range = plain_function(
    register(
        Op(
            "torch::in_range",
            "nn",
            "The indices as they are. It fails if one is negative, or is not below the size.",
            "index, size",
            _in_range,
            shapes.like_first,
            Alias.VIEW,
            decomposition=_in_range_formula,
            samples=[Sample(ints(2, 3), 9)],
        )
    )
)


def checked_index(index: Array, size: int) -> Array:
    """Indices for an op that takes only int32 and int64, and counts none from the end."""
    if index.dtype != np.int64 and index.dtype != np.int32:
        raise RuntimeError(f"the indices must be int32 or int64, and are {index.dtype}")
    return in_range(index, size)


def require_same_dtype(x: Array, other: Array) -> None:
    """`other` may be None."""
    if other is not None and x.dtype != other.dtype:
        raise RuntimeError(f"the tensors must have the same dtype, and have {x.dtype} and {other.dtype}")


def require_norm_dtype(x: Array, parameter: Array) -> None:
    """A norm's weight or statistic has the dtype of its input, or is float32 beside half precision."""
    if parameter is not None and parameter.dtype != working(x.dtype):
        require_same_dtype(x, parameter)


def _sized(x: Array, shape: Ints, axis: int) -> Array:
    if x.shape[axis:][: len(shape)] != tuple(shape):
        raise RuntimeError(f"the input must have the sizes {tuple(shape)} from axis {axis} on, and is {x.shape}")
    return x


sized = plain_function(
    register(
        Op(
            "torch::sized",
            "shape",
            "The tensor as it is. It fails unless its sizes from an axis on begin with those of a shape.",
            "x, shape, axis",
            _sized,
            shapes.like_first,
            Alias.VIEW,
            decomposition=_sized,
            traits=Trait.CHECKS_SHAPE,
            samples=[Sample(ints(2, 3), (3,), -1)],
        )
    )
)
"""This is an op, and not an `if` in each decomposition, because a branch would cut a compiled stretch in two."""


def with_channels(x: Array, vector: Array) -> Array:
    """x, which must have a channel for each element of `vector`, unless that is None."""
    return x if vector is None else sized(x, vector.shape, 1)


def require_divisor(divisor: Array, dtype: Any) -> None:
    """NumPy gives 0 for an integer that is divided by zero."""
    if is_whole(dtype) and np.any(divisor == 0):
        raise RuntimeError("ZeroDivisionError: an integer is divided by zero")
