"""The memory plan, which gives each intermediate result of a task an offset in the task's arena.

Two results may share bytes if they are never needed at the same time. `assign_offsets` does the packing.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.words import format_bytes
from jitscope.devices import device_of
from jitscope.devices.base import Device
from jitscope.ir.graph import Graph, Node

ALIGNMENT = 64


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...]
    device: str = "cpu"

    @property
    def is_dense(self) -> bool:
        """Whether it is an array of numbers that fills its memory, in some order of axes."""
        reach = self.dtype.itemsize
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size != 1 and stride != reach:
                return False
            reach *= size
        return bool(self.shape) and reach > 0 and self.dtype.kind in "biufc"


def signature(value: Any) -> Hashable:
    """All about an operand that the shape, dtype and strides of a result depend on, or None if that is not known."""
    kind: Any = type(value)
    if kind is np.ndarray:
        return value.shape, value.dtype, value.strides
    if isinstance(value, np.generic):
        return (value.dtype,)
    if value is None or kind in (int, float, bool, complex):
        return (kind,)
    device = None if isinstance(value, np.ndarray) else device_of(value)
    return device and (value.shape, value.dtype, value.strides, device.name)


def layout_in(known: Any) -> Layout | None:
    """The layout in a signature, if that is an array's."""
    return Layout(*known) if known is not None and len(known) > 1 else None


def fresh(device: Device, layout: Layout) -> Any:
    """A new array with a dense layout."""
    array = device.empty(layout.shape, layout.dtype)
    if array.strides == layout.strides:
        return array
    order = sorted(range(array.ndim), key=lambda axis: -layout.strides[axis])
    return array.reshape([layout.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


@dataclass(eq=False)
class ArenaBlock:
    """One result in the arena. It is in use from position `start` to position `end`, both included."""

    node: Node
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...]
    start: int
    end: int
    offset: int = 0
    size: int = field(init=False)  # in bytes, rounded up to the alignment

    def __post_init__(self) -> None:
        self.size = -(-int(np.prod(self.shape)) * self.dtype.itemsize // ALIGNMENT) * ALIGNMENT


def assign_offsets(blocks: Sequence[ArenaBlock]) -> int:
    """Give each block an offset that no block in use at the same time covers, and return the arena's size.

    The largest go first, each into the tightest gap that holds it, which comes close to the peak of live bytes.
    """
    neighbours: dict[ArenaBlock, list[ArenaBlock]] = {block: [] for block in blocks}
    live: list[ArenaBlock] = []
    for block in sorted(blocks, key=lambda block: block.start):
        live = [other for other in live if other.end >= block.start]
        for other in live:
            later, earlier = (other, block) if other.size < block.size else (block, other)
            neighbours[later].append(earlier)
        live.append(block)
    for block in sorted(blocks, key=lambda block: (-block.size, block.start)):
        top, gaps = 0, []
        for other in sorted(neighbours[block], key=lambda other: other.offset):
            if other.offset - top >= block.size:
                gaps.append((other.offset - top, top))
            top = max(top, other.offset + other.size)
        block.offset = min(gaps)[1] if gaps else top
    return max((block.offset + block.size for block in blocks), default=0)


class CompiledKernel(NamedTuple):
    """Nodes that became one kernel, with the LLVM IR of each function that it calls."""

    nodes: list[Node]
    sources: list[str]


@dataclass(eq=False)
class ArenaPlan:
    """The arena of one task on one device. The task is the main one, or with `fork` the body of that fork."""

    fork: Node | None
    blocks: list[ArenaBlock]
    device: str = "cpu"
    arena_bytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.arena_bytes = assign_offsets(self.blocks)

    @property
    def unplanned_bytes(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def peak_bytes(self) -> int:
        """The most bytes in use at one time, which no plan can go below."""
        changes = sorted(
            pair for block in self.blocks for pair in ((block.start, block.size), (block.end + 1, -block.size))
        )
        return int(np.cumsum([0, *(change for _, change in changes)]).max())


@dataclass(eq=False, repr=False)
class MemoryPlan:
    """Where a static executor keeps its intermediate results: an arena for each task and device.

    >>> static = jit.StaticExecutor(jit.script(lambda x: np.exp(np.sin(np.cos(np.tanh(x))))))
    >>> _ = static(np.ones(16, np.float32))
    >>> static.memory_plan.arena_bytes, static.memory_plan.unplanned_bytes
    (128, 192)
    """

    graph: Graph
    arenas: list[ArenaPlan]
    kernels: list[CompiledKernel] = field(default_factory=list)  # a plan is compiled on its second run

    @property
    def arena_bytes(self) -> int:
        return sum(arena.arena_bytes for arena in self.arenas)

    @property
    def unplanned_bytes(self) -> int:
        """What the same values would take with no reuse."""
        return sum(arena.unplanned_bytes for arena in self.arenas)

    @property
    def peak_bytes(self) -> int:
        """The most bytes that are live at once in each arena, added up."""
        return sum(arena.peak_bytes for arena in self.arenas)

    def __repr__(self) -> str:
        count = sum(len(arena.blocks) for arena in self.arenas)
        sizes = f"{format_bytes(self.arena_bytes)}, {format_bytes(self.unplanned_bytes)} without reuse"
        return f"<MemoryPlan: {count} values in {sizes}>"
