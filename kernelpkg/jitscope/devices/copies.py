"""Copies of the values that a run works on."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jitscope.base.trees import CONTAINERS, children, leaves, map_leaves, rebuild, walk
from jitscope.devices import device_of, is_device_array
from jitscope.devices.transfers import duplicate, finish


def arrays_in(value: Any) -> Iterator[Any]:
    """The arrays and numbers in a value, through tuples, lists and dicts."""
    return (each for each in leaves(value) if isinstance(each, np.generic | int | float | complex) or device_of(each))


def size_of(value: Any) -> int:
    """About how many bytes a value takes."""
    return sum(64 + (each.nbytes if device_of(each) else 0) for each in walk(value))


def snapshot(value: Any, of_array: Callable[[Any], Any] = duplicate) -> Any:
    """A value as it is now, which later writes cannot reach. Each array stays on its device."""

    def copy_of(leaf: Any) -> Any:
        if device_of(leaf):
            return of_array(leaf)
        return copy.deepcopy(leaf) if isinstance(leaf, np.random.Generator | np.random.RandomState | set) else leaf

    return map_leaves(value, copy_of, fresh=True)


def joint_copy(values: Sequence[Any]) -> list[Any]:
    """Copies that overlap each other just as the originals do, with the same strides."""
    arrays = {id(array): array for array in arrays_in(values) if type(array) is np.ndarray}
    plain = sorted((each for each in arrays.values() if each.size and not each.dtype.hasobject), key=byte_bounds)
    memo: dict[int, Any] = {id(each): each for each in leaves(values) if callable(each)}
    plain.reverse()
    while plain:
        group = [plain.pop()]
        low, high = byte_bounds(group[0])
        while plain and byte_bounds(plain[-1])[0] < high:
            group.append(plain.pop())
            high = max(high, byte_bounds(group[-1])[1])
        memory = np.empty(high - low, np.uint8)
        for array in group:
            memo[id(array)] = twin = np.ndarray(
                array.shape, array.dtype, memory, array.ctypes.data - low, array.strides
            )
            twin[...] = array
            twin.flags.writeable = array.flags.writeable

    def copy_of(value: Any) -> Any:
        try:
            return copy.deepcopy(value, memo)
        except TypeError:  # a future, say, or a module among an object's attributes
            memo.pop(id(value), None)
            if isinstance(value, CONTAINERS):
                memo[id(value)] = rebuild(value, map(copy_of, children(value)))
            return memo.get(id(value), value)

    copies = list(map(copy_of, values))
    memo.clear()  # `copy_of` refers to itself, so the arrays would stay until a collection of garbage
    return finish(copies)


def write_back(target: Any, saved: Any) -> None:
    """Give the arrays, lists and dicts in a value what they held in a snapshot."""
    if isinstance(target, np.ndarray) and target.flags.writeable:
        target[...] = saved
    elif is_device_array(target):
        np.copyto(target, saved)
    elif isinstance(target, list) and len(target) != len(saved):
        target[:] = snapshot(saved)
    elif isinstance(target, dict) and target.keys() != saved.keys():
        target.clear()
        target.update(snapshot(saved))
    elif isinstance(target, CONTAINERS):
        for item, was in zip(children(target), children(saved), strict=True):
            write_back(item, was)


def has_nonfinite(value: Any) -> bool:
    """Whether a value holds a NaN or an infinity."""
    arrays = (each if device_of(each) else np.asarray(each) for each in arrays_in(value) if not isinstance(each, int))
    return any(
        array.dtype.kind in "fcV" and array.dtype.names is None and not np.isfinite(array).all() for array in arrays
    )
