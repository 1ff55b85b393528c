"""The interface between the static executor and the back ends.

The executor describes consecutive elementwise ops as a `FusionGroup`, with all shapes, strides and dtypes known. A
`Backend` makes one kernel of it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.devices.base import Array


class Operand(NamedTuple):
    """An array that a group reads or writes. With no `shape` it is a number, which is given at each launch."""

    dtype: np.dtype | None = None
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] = ()


class FusedOp(NamedTuple):
    """One step of a group. `sources` count through the operands, and then on through the results of the steps."""

    op: str
    function: Any  # of host arrays, into `out=`; None in a group for the native back end
    sources: tuple[int, ...]
    reads_as: tuple[np.dtype, ...]  # the dtype in which it takes each source
    dtype: np.dtype


class FusionGroup(NamedTuple):
    """Ops whose results all have one shape. `results` holds those that are stored, by the number of the step."""

    shape: tuple[int, ...]
    operands: tuple[Operand, ...]
    steps: tuple[FusedOp, ...]
    results: dict[int, Operand]


Launch = Callable[[Sequence[Any], Sequence[Array]], None]
"""A fused kernel: it takes a group's operands, and the arrays to write its results into."""


class Backend(ABC):
    """Makes kernels for one device."""

    @abstractmethod
    def can_fuse(self, step: FusedOp, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
        """Whether an elementwise op with a result of this layout should be a part of a fused kernel."""

    def run_lengths(self, shape: tuple[int, ...]) -> range:
        """How many ops one kernel should have. Its parameters must fit 4 KiB, and a long one is slow to compile."""
        return range(2, 65)

    @abstractmethod
    def fuse(self, group: FusionGroup) -> Launch:
        """One kernel for a group. It serves one task at a time."""


def merged_axes(shape: tuple[int, ...], arrays: list[Operand]) -> list[tuple[int, list[int]]]:
    """The axes to count through, each with every array's step in elements. Those that can be are merged into one."""
    axes: list[tuple[int, list[int]]] = []
    for back in range(len(shape), 0, -1):
        steps = [
            each.strides[-back] // each.dtype.itemsize
            if each.shape and each.dtype and len(each.shape) >= back and each.shape[-back] > 1
            else 0
            for each in arrays
        ]
        if shape[-back] > 1:
            axes.append((shape[-back], steps))
    axes.sort(key=lambda axis: -axis[1][-1])  # the last array is walked in the order of its memory
    merged = axes[:1]
    for size, steps in axes[1:]:
        if merged[-1][1] == [step * size for step in steps]:
            merged[-1] = merged[-1][0] * size, steps
        else:
            merged.append((size, steps))
    return merged
