"""Slices, gathers and scatters."""

from __future__ import annotations

import functools
import math

import numpy as np

from jitscope.dialects.onnx import inference
from jitscope.dialects.onnx.inference import window
from jitscope.dialects.onnx.ops.common import Array, Ints, along, defines, like, on_axis
from jitscope.ops import shapes
from jitscope.ops.record import Alias, Trait

gather = defines("shape")
scatter = defines("shape", shapes.like_first)


def slice_one(x: Array, starts: Ints, ends: Ints, axes: Ints, steps: Ints, at: int) -> Array:
    axis = at if axes is None else int(axes[at])
    step = 1 if steps is None else int(steps[at])
    return along(x, axis, window(int(starts[at]), int(ends[at]), step, x.shape[axis]))


@defines("shape", inference.sliced, alias=Alias.VIEW, traits=Trait.LIMITS)
def Slice(x: Array, starts: Ints, ends: Ints, axes: Ints = None, steps: Ints = None) -> Array:
    """A range of each of some axes."""
    if len(starts) == 1:
        return slice_one(x, starts, ends, axes, steps, 0)
    for at in range(len(starts)):
        x = slice_one(x, starts, ends, axes, steps, at)
    return x


@gather
def Gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    """Slices, picked by index along an axis."""
    picked = np.take(x, indices, axis)
    return np.asarray(picked, x.dtype) if x.dtype.kind == "O" else picked


def element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    """An index that takes `indices` on one axis, and each element's own position on the others."""
    index = [on_axis(np.arange(size), at, indices.ndim) for at, size in enumerate(indices.shape)]
    index[axis] = indices
    return tuple(index)


@gather
def GatherElements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    """Elements, picked by index along an axis."""
    return x[element_index(indices, axis)]


def flat_rows(shape: tuple[int, ...], indices: Array) -> Array:
    """Each index along the last axis of `indices` as one number, counting through axes of this shape."""
    sizes = np.array(shape, np.int64)
    if np.any((indices < -sizes) | (indices >= sizes)):
        raise IndexError(f"an index is out of bounds for axes of sizes {shape}")
    strides = np.array([math.prod(shape[at + 1 :]) for at in range(len(shape))], np.int64)
    return np.sum(indices % sizes * strides, axis=-1)


@defines("shape", traits=Trait.INDEXES_SEVERAL_AXES)
def GatherND(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    """Slices, picked by an index on each of the leading axes after those of the batch."""
    depth = batch_dims + indices.shape[-1]
    rows = flat_rows(x.shape[batch_dims:depth], indices)
    if batch_dims:
        batch = x.shape[:batch_dims]
        samples = np.arange(math.prod(batch)).reshape(batch + (1,) * (indices.ndim - 1 - batch_dims))
        rows = rows + samples * math.prod(x.shape[batch_dims:depth])
    return np.take(x.reshape((math.prod(x.shape[:depth]), *x.shape[depth:])), rows, 0)


def scatter_rows(table: Array, rows: Array, updates: Array, reduction: str) -> None:
    """Write each update into its row, or combine it with what is there. A row may be named many times."""
    if reduction == "none":
        table[rows] = updates
        return
    order = np.argsort(rows, kind="stable")
    repeats = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    turns = order[np.argsort(repeats, kind="stable")]
    for turn in np.split(turns, np.cumsum(np.bincount(repeats))[:-1]):  # no row is named twice in one turn
        old, new = table[rows[turn]], updates[turn]
        if reduction == "add":
            table[rows[turn]] = old + new
        elif reduction == "mul":
            table[rows[turn]] = old * new
        else:
            table[rows[turn]] = np.maximum(old, new) if reduction == "max" else np.minimum(old, new)


_REDUCTIONS = ("none", "add", "mul", "max", "min")
combining = functools.partial(
    defines, "shape", shapes.like_first, when=lambda node: node.attrs.get("reduction", "none") in _REDUCTIONS
)


@combining(traits=Trait.INDEXES_SEVERAL_AXES)
def ScatterND(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    """A copy, with slices written at an index on each of the leading axes."""
    depth = indices.shape[-1]
    table = np.array(x, order="C").reshape((math.prod(x.shape[:depth]), *x.shape[depth:]))
    rows = np.ravel(flat_rows(x.shape[:depth], indices))
    scatter_rows(table, rows, np.reshape(updates, (len(rows), *x.shape[depth:])), reduction)
    return table.reshape(x.shape)


@combining()
def ScatterElements(x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none") -> Array:
    """A copy, with elements written by index along an axis."""
    table = x.flatten()
    rows = np.arange(x.size).reshape(x.shape)[element_index(indices, axis)]
    scatter_rows(table, np.ravel(rows), np.ravel(updates), reduction)
    return table.reshape(x.shape)


@scatter
def Scatter(x: Array, indices: Array, updates: Array, *, axis: int = 0) -> Array:
    """The older name of ScatterElements."""
    return ScatterElements(x, indices, updates, axis=axis)


@gather
def Compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    """The slices for which a condition holds."""
    return np.compress(condition, x, axis)


@defines("reduction", inference.without_sizes)
def NonZero(x: Array) -> Array:
    """The indices of the elements that are not zero, a row for each axis."""
    return np.argwhere(np.atleast_1d(x)).T.astype(np.int64, order="C")


@gather
def OneHot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    """A new axis that holds one value at each index, and another everywhere else."""
    count = int(depth.item())
    places = np.expand_dims(indices.astype(np.int64), axis)
    hits = np.where(places < 0, places + count, places) == on_axis(np.arange(count), axis, places.ndim)
    return like(np.where(hits, values[1], values[0]), values)
