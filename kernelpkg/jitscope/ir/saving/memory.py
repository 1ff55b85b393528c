"""Lays arrays out in one stretch of bytes, so that they come back with their strides and with what they share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import byte_bounds

ALIGNMENT = 64
_WIDEST_ITEM = 16


@dataclass
class Extent:
    """Where an array lies: `offset` is that of its first element, from the start of the data."""

    array: np.ndarray
    offset: int
    strides: tuple[int, ...]


@dataclass
class _Region:
    start: int
    size: int
    extents: list[Extent]


def _overlapping(arrays: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """Groups of arrays whose memory interleaves or overlaps, in the order in which they were given."""
    groups: list[list[int]] = []
    reach = 0
    for (low, high), at in sorted((byte_bounds(array), at) for at, array in enumerate(arrays)):
        if low >= reach:
            groups.append([])
        groups[-1].append(at)
        reach = max(reach, high)
    return [[arrays[at] for at in sorted(group)] for group in sorted(groups, key=min)]


def _tight_strides(array: np.ndarray) -> tuple[int, ...]:
    """Strides with each wide gap cut to one item. NumPy picks its loops by order, sign and gaps, not by their width."""
    strides = list(array.strides)
    old = new = array.itemsize
    moving = (axis for axis in range(array.ndim) if array.shape[axis] > 1 and strides[axis])
    for axis in sorted(moving, key=lambda axis: abs(strides[axis])):
        step = abs(strides[axis])
        if step < old:
            return array.strides
        tight = min(step, new if step == old else new + array.itemsize)
        strides[axis] = tight if strides[axis] > 0 else -tight
        old, new = step * array.shape[axis], tight * array.shape[axis]
    return tuple(strides)


def _region(group: list[np.ndarray], start: int) -> _Region:
    if len(group) == 1:
        (array,) = group
        strides = _tight_strides(array)
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
        first = start - sum(reach for reach in reaches if reach < 0)
        return _Region(start, sum(map(abs, reaches)) + array.itemsize, [Extent(array, first, strides)])
    low = min(byte_bounds(array)[0] for array in group) // _WIDEST_ITEM * _WIDEST_ITEM
    extents = [Extent(array, start + array.ctypes.data - low, array.strides) for array in group]
    return _Region(start, max(byte_bounds(array)[1] for array in group) - low, extents)


class Layout:
    """A place for each array, by its id. Arrays that share memory share bytes."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.extents = {id(array): Extent(array, 0, array.strides) for array in arrays if not array.nbytes}
        self.regions: list[_Region] = []
        self.size = 0
        for group in _overlapping([array for array in arrays if array.nbytes]):
            region = _region(group, self.size + -self.size % ALIGNMENT)
            self.regions.append(region)
            self.extents.update((id(extent.array), extent) for extent in region.extents)
            self.size = region.start + region.size

    def chunks(self) -> Iterator[bytes | memoryview]:
        """The data. Gaps are zeros, so that nothing which the graph cannot see gets into the file."""
        written = 0
        for region in self.regions:
            yield bytes(region.start - written)
            first = region.extents[0].array
            if len(region.extents) == 1 and first.flags.forc:
                yield first.ravel(order="K").view(np.uint8).data
            else:
                content = np.zeros(region.size, np.uint8)
                for extent in region.extents:
                    array = extent.array
                    np.ndarray(array.shape, array.dtype, content, extent.offset - region.start, extent.strides)[...] = (
                        array
                    )
                yield content.data
            written = region.start + region.size


def view(data: np.ndarray, dtype: np.dtype, shape: Sequence[int], offset: int, strides: Sequence[int]) -> np.ndarray:
    """The array at a place in the data. Raises ValueError if it does not lie within it."""
    if dtype.hasobject or len(shape) != len(strides) or min(shape, default=0) < 0:
        raise ValueError(f"an array of {dtype} cannot have the shape {shape} and the strides {strides} in the data")
    if 0 in shape or not dtype.itemsize:
        return np.empty(shape, dtype)
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    low, high = (offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    if low < 0 or high + dtype.itemsize > len(data):
        raise ValueError(f"an array lies at the bytes {low} to {high + dtype.itemsize}, and the data has {len(data)}")
    return np.ndarray(shape, dtype, data, offset, strides)
