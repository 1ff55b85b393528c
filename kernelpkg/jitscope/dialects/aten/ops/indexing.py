"""Reading and writing by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.aten import inference
from jitscope.dialects.aten.ops.common import Array, assign, at, defines, like, same, updates
from jitscope.dialects.aten.ops.refusals import checked_index, require_same_dtype
from jitscope.ir.graph import Node
from jitscope.ir.types import NONE, Shape, Tensor, Tuple
from jitscope.ops import shapes
from jitscope.ops.nn import layers
from jitscope.ops.record import Alias


def or_all(index: Array) -> Any:
    """One part of NumPy's index. torch takes uint8 for a mask."""
    if index is None:
        return slice(None)
    return index != 0 if index.dtype == np.uint8 else index


def advanced(indices: Any) -> tuple[Any, ...]:
    """NumPy's index. The usual lengths are spelled out, which leaves no loop in the specialized graph."""
    if len(indices) == 1:
        return (or_all(indices[0]),)
    if len(indices) == 2:
        return or_all(indices[0]), or_all(indices[1])
    return tuple([or_all(index) for index in indices])


def positions(index: Array, dim: int) -> tuple[Any, ...]:
    """For each element of `index`, its own position with that on one axis replaced by its value."""
    grid = list(np.indices(index.shape))
    grid[dim] = index
    return tuple(grid)


def _indexed_shape(site: shapes.Site) -> Shape:
    had, indices = site.shape(0), site.types[1].items if isinstance(site.types[1], Tuple) else ()
    used = {axis: kind for axis, kind in enumerate(indices) if kind != NONE}
    if not used or not all(
        isinstance(x, Tensor) and x.dtype is not None and x.dtype.kind == "i" for x in used.values()
    ):
        raise shapes.Undecided
    rest = [size for axis, size in enumerate(had) if axis not in used]
    place = min(used) if max(used) - min(used) == len(used) - 1 else 0
    return (*rest[:place], *shapes.broadcast(*map(shapes.shape_of, used.values())), *rest[place:])


def _overwrites(node: Node) -> bool:
    return not node.attrs.get("accumulate") and "accumulate" not in node.keywords


@defines("shape", "index _unsafe_index", infer=inference.shaped(_indexed_shape))
def indexed(x: Array, indices: Any) -> Array:
    """Elements picked by a tensor of indices, or a mask, for each of some axes."""
    return like(x[advanced(indices)], x)


@updates(when=_overwrites)
def index_put_(x: Array, indices: Any, values: Array, *, accumulate: bool = False) -> Array:
    """Writes values at indices or under a mask."""
    require_same_dtype(x, values)
    x[advanced(indices)] = values
    return same(x)


@defines("shape", when=_overwrites)
def index_put(x: Array, indices: Any, values: Array, *, accumulate: bool = False) -> Array:
    """A copy with values at indices or under a mask."""
    return index_put_(np.array(x), indices, values)


@defines("shape", infer=inference.sliced)
def index_select(x: Array, *, dim: int, index: Array) -> Array:
    """Slices of an axis, picked by index."""
    if not x.ndim:
        return np.array(x)
    return like(np.take(x, np.reshape(checked_index(index, x.shape[dim]), -1), axis=dim), x)


@defines("shape", infer=inference.shaped(lambda site: shapes.shape_of(site.node.named_inputs["index"].type)))
def gather(x: Array, *, dim: int, index: Array) -> Array:
    """Elements picked by index along an axis."""
    source = np.atleast_1d(x)
    picks = np.atleast_1d(checked_index(index, source.shape[dim]))
    return like(source[positions(picks, dim)].reshape(index.shape), x)


@updates()
def scatter_(x: Array, *, dim: int, index: Array, src: Array = None, value: Any = None) -> Array:
    """Writes elements by index along an axis."""
    require_same_dtype(x, src)
    index = np.atleast_1d(checked_index(index, np.atleast_1d(x).shape[dim]))
    given = value if src is None else np.atleast_1d(src)[tuple([slice(size) for size in index.shape])]
    np.atleast_1d(x)[positions(index, dim)] = given
    return same(x)


@defines("shape")
def scatter(x: Array, *, dim: int, index: Array, src: Array = None, value: Any = None) -> Array:
    """A copy with elements written by index along an axis."""
    return scatter_(np.array(x), dim=dim, index=index, src=src, value=value)


@defines("shape")
def slice_scatter(
    x: Array, src: Array, *, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    """A copy with a range of one axis replaced."""
    result = np.array(x)
    result[at(dim, slice(start, end, step))] = src
    return result


@defines("shape")
def select_scatter(x: Array, src: Array, *, dim: int, index: int) -> Array:
    """A copy with one position of one axis replaced."""
    result = np.array(x)
    result[at(dim, index)] = src
    return result


@updates("copy_ fill_")
def overwrite(x: Array, value: Any) -> Array:
    """Writes a tensor or a number over every element."""
    return assign(x, value)


@defines("creation", "copy fill", alias=Alias.COPY)  # a copy of a list holds its items
def filled(x: Array, value: Any) -> Array:
    """The second, in the shape and the dtype of the first."""
    return assign(np.zeros_like(x), value)


@updates()
def zero_(x: Array) -> Array:
    """Writes zero over every element."""
    return assign(x, 0)


@defines("shape")
def nonzero(x: Array) -> Array:
    """The indices of the true elements, a row for each."""
    return np.asarray(np.argwhere(x), np.int64)


@defines("shape", infer=inference.vector)
def masked_select(x: Array, mask: Array) -> Array:
    """The elements under a mask."""
    values, chosen = np.broadcast_arrays(x, mask)
    return like(values[chosen], x)


@defines("nn")
def embedding(weight: Array, indices: Array, *, padding_idx: int = -1) -> Array:
    """The rows of a table, picked by index."""
    return layers.embedding(checked_index(indices, weight.shape[0]), weight)
