"""Views, joins, padding and casts. What is a view in torch is one here, so a write through it reaches its base."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitscope.dialects.aten import inference
from jitscope.dialects.aten.ops.common import Array, Ints, at, defines, joinable, like, same, views
from jitscope.ir.attributes import OVERLOAD
from jitscope.ops.record import Alias, Trait

IN_PLACE_VIEWS = frozenset(f"aten::{name}_" for name in ("squeeze", "unsqueeze", "transpose", "t", "detach"))
"""These change how their operand looks and not its elements, so the importer lets the result stand for it."""


@views("alias detach detach_ lift_fresh resolve_conj resolve_neg prim::data")
def alias(x: Array) -> Array:
    """The same tensor."""
    return same(x)


@views("view _unsafe_view", infer=inference.reshaped)
def view(x: Array, *, size: Ints) -> Array:
    """The same elements in another shape."""
    return np.reshape(x, size)


@views(infer=inference.reshaped)
def reshape(x: Array, *, shape: Ints) -> Array:
    """The same elements in another shape; a view where the strides allow one."""
    return np.reshape(x, shape)


@views("view_as reshape_as")
def view_as(x: Array, other: Array) -> Array:
    """The same elements in the shape of another tensor."""
    return np.reshape(x, other.shape)


@views(infer=inference.flattened)
def flatten(x: Array, *, start_dim: int = 0, end_dim: int = -1) -> Array:
    """A run of axes as one."""
    after = () if end_dim == -1 else x.shape[end_dim + 1 :]
    merged = math.prod(x.shape[start_dim : None if end_dim == -1 else end_dim + 1])
    return np.reshape(x, (*x.shape[:start_dim], merged, *after))


@views(infer=inference.unflattened)
def unflatten(x: Array, *, dim: int, sizes: Ints) -> Array:
    """One axis as several."""
    return np.reshape(x, x.shape[:dim] + tuple(sizes) + (() if dim == -1 else x.shape[dim + 1 :]))


@views("squeeze squeeze_")
def squeeze(x: Array, *, dim: Ints = None) -> Array:
    """Without axes of size one. A named axis of another size stays."""
    if dim is None or x.ndim == 0:
        return np.squeeze(x)
    if isinstance(dim, int) or len(dim) == 1:
        axis = dim if isinstance(dim, int) else dim[0]
        return np.squeeze(x, axis) if x.shape[axis] == 1 else x
    return np.squeeze(x, tuple([axis for axis in dim if x.shape[axis] == 1]))


@views("unsqueeze unsqueeze_")
def unsqueeze(x: Array, *, dim: int) -> Array:
    """With a new axis of size one."""
    return x[at(dim, None)]


@views()
def permute(x: Array, *, dims: Ints) -> Array:
    """With its axes in another order."""
    return x.transpose(tuple(dims))


@views("transpose transpose_ swapdims")
def transpose(x: Array, *, dim0: int, dim1: int) -> Array:
    """With two axes swapped."""
    return np.swapaxes(x, dim0, dim1) if x.ndim else x


@views("t t_ numpy_T")
def reversed_axes(x: Array) -> Array:
    """With its axes reversed."""
    return x.T


@views("mT")
def matrix_transpose(x: Array) -> Array:
    """With the last two axes swapped."""
    return np.swapaxes(x, -1, -2)


@views("movedim moveaxis")
def movedim(x: Array, *, source: Ints, destination: Ints) -> Array:
    """With axes moved."""
    return np.moveaxis(x, source, destination)


@views("expand broadcast_to", infer=inference.expanded)
def expand(x: Array, *, size: Ints) -> Array:
    """Repeated along axes of size one, without a copy. A size of -1 stays as it is."""
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, np.abs(np.asarray(size, np.int64))))


@views()
def expand_as(x: Array, other: Array) -> Array:
    """Repeated to the shape of another tensor, without a copy."""
    return np.broadcast_to(x, other.shape)


@defines("shape", alias=Alias.ANY_VIEW)
def broadcast_tensors(tensors: Any) -> list[Array]:
    """Each repeated to the shape of all, without a copy."""
    shape = np.broadcast_shapes(*[x.shape for x in tensors])
    return [x if x.shape == shape else np.broadcast_to(x, shape) for x in tensors]


@views("slice", infer=inference.sliced, traits=Trait.LIMITS)
def sliced(x: Array, *, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Array:
    """A range of one axis."""
    return x[at(dim, slice(start, end, step))]


@views(infer=inference.sliced, traits=Trait.LIMITS)
def narrow(x: Array, *, dim: int, start: Any, length: int) -> Array:
    """A number of positions of one axis."""
    part = x[at(dim, slice(int(start), None))][at(dim, slice(length))]
    if part.shape[dim] != length:
        raise IndexError(f"{length} positions from {start} do not fit an axis of {x.shape[dim]}")
    return part


@views()
def select(x: Array, *, dim: int, index: int) -> Array:
    """One position of one axis."""
    return x[at(dim, index)]


@views()
def diagonal(x: Array, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    """A diagonal, as the last axis."""
    rest = np.moveaxis(x, (dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    count = min(rest.shape[-2:])
    return np.einsum("...ii->...i", rest[..., :count, :count])  # np.diagonal would be read-only


@views("split_with_sizes unsafe_split_with_sizes", infer=inference.parts)
def split_with_sizes(x: Array, *, split_sizes: Ints, dim: int = 0) -> list[Array]:
    """Parts of given sizes along an axis."""
    if sum(split_sizes) != x.shape[dim]:
        raise ValueError(f"the sizes {split_sizes} do not add up to {x.shape[dim]}")
    return np.split(x, np.cumsum(split_sizes)[:-1], axis=dim)


@views("split unsafe_split", infer=inference.parts)
def split(x: Array, *, split_size: Ints, dim: int = 0) -> list[Array]:
    """Parts of one size along an axis. The last may be shorter."""
    if not isinstance(split_size, int):
        return split_with_sizes(x, split_sizes=split_size, dim=dim)
    return np.split(x, range(split_size, x.shape[dim], max(split_size, 1)), axis=dim)


@views("chunk unsafe_chunk prim::ConstantChunk", infer=inference.parts)
def chunk(x: Array, *, chunks: int, dim: int = 0) -> list[Array]:
    """At most a number of parts along an axis."""
    size = -(-x.shape[dim] // chunks)
    return np.split(x, range(size, x.shape[dim], size) if size else chunks, axis=dim)


@views(infer=inference.parts)
def unbind(x: Array, *, dim: int = 0) -> list[Array]:
    """Each position of an axis."""
    return [x[at(dim, index)] for index in range(x.shape[dim])]


@views()
def contiguous(x: Array, *, memory_format: str = "contiguous_format") -> Array:
    """In row-major order, copied if need be."""
    return np.asarray(x, order="C") if memory_format == "contiguous_format" else x


@defines("creation", "clone lift_fresh_copy")
def clone(x: Array, *, memory_format: str | None = None) -> Array:
    """A copy."""
    return np.array(x, order="C" if memory_format == "contiguous_format" else "K")


@defines("elementwise", "_to_copy", traits=Trait.CAST)
def to_copy(x: Array, *, dtype: Any = None) -> Array:
    """A copy in another dtype."""
    return np.array(x, x.dtype if dtype is None else dtype)


@defines("elementwise", "to type_as cpu cuda", alias=Alias.VIEW, traits=Trait.CAST)
def to(x: Array, other: Array = None, *, dtype: Any = None, copy: bool = False) -> Array:
    """In another dtype, or in that of another tensor, copied if need be."""
    dtype = other.dtype if other is not None else x.dtype if dtype is None else dtype
    return np.array(x, dtype) if copy else np.asarray(x, dtype)


@defines("shape", "cat concat concatenate")
def cat(tensors: Any, *, dim: int = 0) -> Array:
    """Tensors joined along an axis. An empty vector may stand beside tensors of any rank."""
    return np.concatenate(joinable(tensors), axis=dim)


@defines("shape")
def stack(tensors: Any, *, dim: int = 0) -> Array:
    """Tensors joined along a new axis."""
    return np.stack(joinable(tensors), axis=dim)


@defines("shape", infer=inference.shaped(lambda site: (None,) * len(inference.sizes(site, "repeats"))))
def repeat(x: Array, *, repeats: Ints) -> Array:
    """The tensor repeated as a whole."""
    return np.tile(x, tuple(repeats))


@defines("shape", when=lambda node: node.attrs.get(OVERLOAD) != "Tensor")
def repeat_interleave(x: Array, repeats: Any, *, dim: int | None = None, output_size: int | None = None) -> Array:
    """Each element repeated."""
    return like(np.repeat(x, repeats, axis=dim), x)


@defines("shape")
def flip(x: Array, *, dims: Ints) -> Array:
    """A copy with axes reversed."""
    return np.array(np.flip(x, tuple(dims)) if x.ndim else x)


@defines("shape")
def roll(x: Array, *, shifts: Ints, dims: Ints = ()) -> Array:
    """A copy, shifted round."""
    return np.roll(x, tuple(shifts), tuple(dims)) if len(dims) else np.roll(x, shifts[0])


@defines("shape", infer=inference.same_rank)
def tril(x: Array, *, diagonal: int = 0) -> Array:
    """A copy with zeros above a diagonal."""
    return like(np.tril(x, diagonal), x)


@defines("shape", infer=inference.same_rank)
def triu(x: Array, *, diagonal: int = 0) -> Array:
    """A copy with zeros below a diagonal."""
    return like(np.triu(x, diagonal), x)


@defines("shape", infer=inference.same_rank)
def diff(x: Array, *, n: int = 1, dim: int = -1, prepend: Array = None, append: Array = None) -> Array:
    """Differences of neighbours."""
    whole = x if prepend is None else cat((prepend, x), dim=dim)
    whole = whole if append is None else cat((whole, append), dim=dim)
    return like(np.diff(whole, n, dim), whole) if n else np.array(x)


def widths(rank: int, pad: Ints) -> Array:
    """A row (before, after) for each axis. torch lists them from the last axis back."""
    return np.concatenate(
        (np.zeros((rank - len(pad) // 2, 2), np.int64), np.asarray(pad, np.int64).reshape(-1, 2)[::-1])
    )


def cropped(x: Array, border: Array) -> Array:
    """x without what negative widths cut off."""
    if np.all(border >= 0):
        return x
    cuts = np.maximum(-border, 0)
    return x[tuple([slice(cuts[axis, 0], x.shape[axis] - cuts[axis, 1]) for axis in range(x.ndim)])]


@defines("shape", "pad constant_pad_nd", infer=inference.same_rank)
def padded(x: Array, *, pad: Ints, mode: Any = "constant", value: Any = 0) -> Array:
    """A copy with a border: constant, reflected, replicated or circular. A negative width crops."""
    border = widths(x.ndim, pad)
    grown = np.maximum(border, 0)
    if mode == "constant":
        return like(cropped(np.pad(x, grown, constant_values=like(value or 0, x)), border), x)
    if mode == "reflect" and np.any(grown >= np.maximum(np.array(x.shape), 1)[:, None]):
        raise RuntimeError(f"a mirrored border must be narrower than its axis, and {pad} is not for {x.shape}")
    if mode == "circular":
        return like(np.pad(cropped(x, border), grown, "wrap"), x)
    return like(cropped(np.pad(x, grown, "edge" if mode == "replicate" else mode), border), x)


@defines("shape", "reflection_pad1d reflection_pad2d reflection_pad3d", infer=inference.same_rank)
def reflection_pad(x: Array, *, padding: Ints) -> Array:
    """A copy with a mirrored border."""
    return padded(x, pad=padding, mode="reflect")


@defines("shape", "replication_pad1d replication_pad2d replication_pad3d", infer=inference.same_rank)
def replication_pad(x: Array, *, padding: Ints) -> Array:
    """A copy whose border repeats the edge."""
    return padded(x, pad=padding, mode="replicate")


@defines("shape", infer=inference.same_rank)
def pixel_shuffle(x: Array, *, upscale_factor: int) -> Array:
    """Channels, spread over blocks of pixels."""
    channels, height, width = x.shape[-3] // upscale_factor**2, x.shape[-2], x.shape[-1]
    blocks = np.reshape(x, (-1, channels, upscale_factor, upscale_factor, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.copy().reshape((*x.shape[:-3], channels, height * upscale_factor, width * upscale_factor))
