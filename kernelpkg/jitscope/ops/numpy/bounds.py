"""Checks the indices that a device kernel is given. CuPy wraps one that is out of range round, where NumPy raises."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jitscope.devices import device_of, is_device_array
from jitscope.devices.base import Accelerator, Array
from jitscope.ir.graph import Node
from jitscope.ops.record import Kernel, bind


class Indexed(NamedTuple):
    """Indices, and the axis that they pick from."""

    indices: Any
    axis: int
    size: int


def _subscript(x: Array, index: Any, value: Any = None) -> Iterator[Indexed]:
    parts = index if isinstance(index, tuple) else (index,)
    if not any(map(is_device_array, parts)):
        return  # CuPy checks plain numbers itself
    spanned = sum(map(_axes_of, parts))
    if spanned > x.ndim:
        return  # and the number of indices
    axis = 0
    for part in parts:
        if _are_integers(part):
            yield Indexed(part, axis, x.shape[axis])
        axis += x.ndim - spanned if part is Ellipsis else _axes_of(part)


def _axes_of(part: Any) -> int:
    """How many axes one part of a subscript picks from."""
    if part is None or part is Ellipsis or isinstance(part, bool):
        return 0
    return part.ndim if hasattr(part, "dtype") and part.dtype.kind == "b" else 1


def _are_integers(indices: Any) -> bool:
    return type(indices) is int or (hasattr(indices, "dtype") and indices.dtype.kind in "iu")


def _along(a: Array, indices: Any, axis: int | None) -> Iterator[Indexed]:
    if axis is None or not a.ndim:
        yield Indexed(indices, 0, a.size)
    else:
        yield Indexed(indices, normalize_axis_index(axis, a.ndim), a.shape[axis])


def _classes(
    scores: Array, target: Array, weight: Any = None, *, ignore_index: int = -100, **_: Any
) -> Iterator[Indexed]:
    return _along(scores, np.where(target != ignore_index, target, 0), min(1, scores.ndim - 1))


_INDEXED: dict[str, Callable[..., Iterator[Indexed]]] = {
    "getitem": _subscript,
    "setitem": _subscript,
    "take": lambda a, indices, axis=None, **_: _along(a, indices, axis),
    "take_along_axis": lambda arr, indices, axis=-1: _along(arr, indices, axis),
    "put": lambda a, ind, v, mode="raise": _along(a, ind if mode == "raise" else None, None),
    "put_along_axis": lambda arr, indices, values, axis: _along(arr, indices, axis),
    "embedding": lambda indices, weight: _along(weight, indices, 0),
    "nll_loss": _classes,
    "cross_entropy": _classes,
}
"""For each op that indexes on a device, a function of its arguments that finds its indices."""


def with_bounds_check(node: Node, kernel: Kernel) -> Kernel:
    """A node's device kernel, made to check its indices first if it takes any."""
    if node.op not in _INDEXED:
        return kernel
    find = bind(_INDEXED[node.op], node, {})

    def checked(*args: Any, **extra: Any) -> Any:
        for each in find(*args, **extra):
            if (index := first_outside(each.indices, -each.size, each.size)) is not None:
                raise IndexError(f"index {index} is out of bounds for axis {each.axis} with size {each.size}")
        return kernel(*args, **extra)

    return checked


def first_outside(indices: Any, start: int, stop: int) -> int | None:
    """The first index that is not in `range(start, stop)`, on the host or a device. A capture checks at each launch."""
    if not _are_integers(indices):
        return None
    device = device_of(indices)
    if isinstance(device, Accelerator):
        wide = indices.astype(np.int64, copy=False)
        if not wide.size or not device.finds_bad_index(((wide < start) | (wide >= stop)).any()):
            return None
        indices = device.download(wide)
    flat = np.ravel(indices)
    outside = flat[(flat < start) | (flat >= stop)]
    return int(outside[0]) if outside.size else None
