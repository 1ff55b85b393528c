"""Ops that make tensors, tell their shapes, or rearrange their elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitscope.dialects.onnx import inference
from jitscope.dialects.onnx.ops.common import Array, Ints, along, defines, like, wide
from jitscope.dialects.onnx.protos import DTYPES
from jitscope.ir.types import type_of
from jitscope.ops.record import Alias, Op, Trait, register

view = defines("shape", alias=Alias.VIEW)
copy = defines("shape")

register(
    Op(
        "onnx::Constant",
        "creation",
        "A tensor that never changes.",
        "; value",
        infer=lambda site: type_of(site.option("value")),
    )
)


@defines("creation", inference.filled)
def ConstantOfShape(shape: Array, *, value: Array = None) -> Array:
    """A tensor of a given shape, with one value."""
    if value is None:
        return np.zeros(tuple(shape), np.float32)
    return np.full(tuple(shape), np.ravel(value)[0], value.dtype)


@defines("creation", inference.counted)
def Range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    """Numbers a step apart."""
    if start.dtype.kind == "i":
        return np.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)
    origin, step = np.ravel(wide(start)), np.ravel(wide(delta))
    count = math.ceil((np.ravel(wide(limit)) - origin).item() / step.item())
    return like(origin + np.arange(count, dtype=step.dtype) * step, start)


@defines("creation")
def EyeLike(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    """Ones on a diagonal, in the shape of a matrix."""
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else DTYPES[dtype])


@defines("shape", lambda site: site.types[0], alias=Alias.VIEW, traits=Trait.CAST)
def Identity(x: Any) -> Any:
    """The input as it is."""
    return x


@defines("shape", traits=Trait.READS_SHAPE)
def Shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    """The size of each axis."""
    return np.array(x.shape if start == 0 and end is None else x.shape[start:end], np.int64)


@defines("shape", traits=Trait.READS_SHAPE)
def Size(x: Array) -> Array:
    """The number of elements."""
    return np.array(x.size, np.int64)


@defines("shape", inference.reshaped, alias=Alias.VIEW)
def Reshape(x: Array, shape: Ints, *, allowzero: int = 0) -> Array:
    """The same elements in another shape. A size of 0 keeps the input's, and -1 takes what is left."""
    sizes = tuple(shape)
    if not allowzero and 0 in sizes:
        sizes = tuple(np.where(np.equal(sizes, 0), (x.shape + sizes)[: len(sizes)], sizes))
    return x.reshape(sizes)


@view
def Flatten(x: Array, *, axis: int = 1) -> Array:
    """A matrix: the axes before `axis` become its rows, and the others its columns."""
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@view
def Squeeze(x: Array, axes: Ints = None) -> Array:
    """The tensor without axes of size one."""
    return np.squeeze(x, None if axes is None or np.size(axes) == 0 else tuple(np.ravel(axes)))


@view
def Unsqueeze(x: Array, axes: Ints) -> Array:
    """The tensor with new axes of size one."""
    return np.expand_dims(x, tuple(np.ravel(axes)))


@view
def Transpose(x: Array, *, perm: Ints = None) -> Array:
    """The tensor with its axes in another order, by default reversed."""
    return x.transpose(perm)


@defines("shape", inference.expanded, alias=Alias.VIEW)
def Expand(x: Array, shape: Array) -> Array:
    """The tensor, broadcast against a shape."""
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))


@copy
def Concat(*xs: Array, axis: int = 1) -> Array:
    """Tensors joined along an axis."""
    return np.concatenate(xs, axis)


@defines("shape", inference.parted, alias=Alias.VIEW)
def Split(x: Array, split: Ints = None, *, axis: int = 0, num_outputs: int) -> Any:
    """The tensor, cut along an axis into parts of given sizes, or of one size and a smaller last one."""
    if split is None or len(split) == 0:
        cuts = np.arange(1, num_outputs) * -(-x.shape[axis] // num_outputs)
    elif np.sum(split) == x.shape[axis] and len(split) == num_outputs:
        cuts = np.cumsum(split)[:-1]
    else:
        raise ValueError(f"an axis of {x.shape[axis]} does not split into {num_outputs} parts of sizes {split}")
    parts = np.split(x, tuple(cuts), axis)
    return parts[0] if num_outputs == 1 else tuple(parts)


@copy
def Tile(x: Array, repeats: Array) -> Array:
    """The tensor, repeated as a whole."""
    return np.tile(x, tuple(repeats))


def cropped(x: Array, widths: Array) -> Array:
    if np.any(widths < 0):
        for axis, cut in enumerate(np.maximum(-widths, 0)):
            x = along(x, axis, slice(cut[0], x.shape[axis] - cut[1]))
    return x


@copy
def Pad(
    x: Array, pads: Ints, constant_value: Array = None, axes: Ints = None, *, mode: str = "constant", value: float = 0
) -> Array:
    """The tensor with a border. A negative width cuts elements off."""
    given = np.reshape(pads, (2, -1)).T.astype(np.int64)
    if axes is None:
        widths = given
    else:
        widths = np.zeros((x.ndim, 2), np.int64)
        widths[axes] = given
    if x.ndim == 0:
        return x.copy()
    if mode != "constant":
        return np.pad(cropped(x, widths), np.maximum(widths, 0), mode)  # type: ignore[call-overload]
    fill = value if constant_value is None or constant_value.size == 0 else np.ravel(constant_value)[0]
    return cropped(np.pad(x, np.maximum(widths, 0), constant_values=fill), widths)


@copy
def Trilu(x: Array, k: Array = None, *, upper: int = 1) -> Array:
    """The upper or lower triangle of each matrix, with zeros elsewhere."""
    diagonal = 0 if k is None else k.item()
    return np.triu(x, diagonal) if upper else np.tril(x, diagonal)


@view
def DepthToSpace(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    """Channels, moved into square blocks of the image."""
    batch, channels, height, width = x.shape
    depth = channels // (blocksize * blocksize)
    if mode == "DCR":
        blocks = x.reshape((batch, blocksize, blocksize, depth, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((batch, depth, blocksize, blocksize, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((batch, depth, height * blocksize, width * blocksize))


@view
def SpaceToDepth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    """Square blocks of the image, moved into channels."""
    batch, channels, height, width = x.shape
    blocks = x.reshape((batch, channels, height // blocksize, blocksize, width // blocksize, blocksize))
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape((batch, channels * blocksize * blocksize, height // blocksize, width // blocksize))
