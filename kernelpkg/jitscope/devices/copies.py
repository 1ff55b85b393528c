"""Copies of the values that a run works on."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jitscope.base.trees import leaves
from jitscope.devices import device_of, is_device_array
from jitscope.devices.transfers import duplicate, finish


def arrays_in(value: Any) -> Iterator[Any]:
    """The arrays and numbers in a value, through tuples, lists and dicts."""
    return (each for each in leaves(value) if isinstance(each, np.generic | int | float | complex) or device_of(each))


def size_of(value: Any) -> int:
    """About how many bytes a value takes."""
    if isinstance(value, tuple | list | dict):
        return 64 + sum(map(size_of, value.values() if isinstance(value, dict) else value))
    return 64 + (value.nbytes if device_of(value) else 0)


def snapshot(value: Any, of_array: Callable[[Any], Any] = duplicate) -> Any:
    """A value as it is now, which later writes cannot reach. Each array stays on its device."""
    if device_of(value):
        return of_array(value)
    if isinstance(value, dict):
        return {key: snapshot(item, of_array) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [snapshot(item, of_array) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return copy.deepcopy(value) if isinstance(value, np.random.Generator | np.random.RandomState | set) else value


def joint_copy(values: Sequence[Any]) -> list[Any]:
    """Copies that overlap each other just as the originals do, with the same strides."""
    arrays = {id(array): array for array in arrays_in(values) if type(array) is np.ndarray}
    plain = sorted((each for each in arrays.values() if each.size and not each.dtype.hasobject), key=byte_bounds)
    memo: dict[int, Any] = {}
    while plain:
        group = [plain.pop(0)]
        low, high = byte_bounds(group[0])
        while plain and byte_bounds(plain[0])[0] < high:
            group.append(plain.pop(0))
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
        except TypeError:  # a future, say
            return value

    return finish(list(map(copy_of, values)))


def write_back(target: Any, saved: Any) -> None:
    """Give the arrays and lists in a value what they held in a snapshot."""
    if isinstance(target, np.ndarray) and target.flags.writeable:
        target[...] = saved
    elif is_device_array(target):
        np.copyto(target, saved)
    elif isinstance(target, list) and len(target) != len(saved):
        target[:] = snapshot(saved)
    elif isinstance(target, tuple | list):
        for item, was in zip(target, saved, strict=True):
            write_back(item, was)


def has_nonfinite(value: Any) -> bool:
    """Whether a value holds a NaN or an infinity."""
    arrays = (each if device_of(each) else np.asarray(each) for each in arrays_in(value) if not isinstance(each, int))
    return any(
        array.dtype.kind in "fcV" and array.dtype.names is None and not np.isfinite(array).all() for array in arrays
    )
