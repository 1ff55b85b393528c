"""The host's back end, which runs a group with NumPy's own kernels.

On large arrays it takes one tile at a time through all the ops, so that intermediate results stay in the cache. On
small arrays it calls the kernels one after another, which saves the interpreter's work between them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.backends.group import Backend, FusedOp, FusionGroup, Launch
from jitscope.devices.base import Array

TILE_BYTES = 1 << 18
"""A few tiles of this size fit the second-level cache together."""
LARGE_BYTES = 1 << 23
"""Smaller arrays stay in the last-level cache from one op to the next, and tiles would only add calls."""
SMALL_ELEMENTS = 1024
"""Up to this size, calling an op costs about as much as its arithmetic."""


def _tiles(shape: tuple[int, ...], elements: int) -> Iterator[tuple[tuple[Any, ...], tuple[int, ...]]]:
    """Blocks of at most so many elements that cover a shape in row-major order: the index and shape of each."""
    axis = next(at for at in range(len(shape)) if math.prod(shape[at + 1 :]) <= elements)
    rows = elements // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], rows):
            yield (*outer, slice(start, start + rows)), (min(rows, shape[axis] - start), *shape[axis + 1 :])


class Tiled:
    """Takes each tile through all the steps while it is cached, so only operands and results pass through memory."""

    def __init__(self, group: FusionGroup) -> None:
        self.group = group
        self.arrays = [at for at, operand in enumerate(group.operands) if operand.shape]
        laid_out = [*(group.operands[at] for at in self.arrays), *group.results.values()]
        self.flat = all(each.shape == group.shape and _is_row_major(*each) for each in laid_out)
        widest = max(dtype.itemsize for step in group.steps for dtype in (step.dtype, *step.reads_as))
        elements = min(TILE_BYTES // widest, math.prod(group.shape))
        scratch = _scratch(group, elements * widest)
        blank: dict[tuple[int, ...], list[Any]] = {}  # for each shape of tile, the steps' scratch arrays
        self.tiles = []
        for index, shape in _tiles((math.prod(group.shape),) if self.flat else group.shape, elements):
            if shape not in blank:
                pairs = zip(group.steps, scratch, strict=True)
                blank[shape] = [None if own is None else np.ndarray(shape, step.dtype, own) for step, own in pairs]
            self.tiles.append((index, blank[shape]))

    def __call__(self, operands: Sequence[Any], results: Sequence[Array]) -> None:
        group, first = self.group, len(operands)
        whole = [(at, operands[at]) for at in self.arrays]
        whole += [(first + at, result) for at, result in zip(group.results, results, strict=True)]
        if self.flat:
            whole = [(at, array.reshape(-1)) for at, array in whole]
        else:
            whole = [(at, each if at >= first else np.broadcast_to(each, group.shape)) for at, each in whole]
        steps = [(step.function, step.sources, first + at) for at, step in enumerate(group.steps)]
        for index, scratch in self.tiles:
            values = [*operands, *scratch]
            for at, array in whole:
                values[at] = array[index]
            for function, sources, out in steps:
                function(*[values[source] for source in sources], out=values[out])


def _unrolled(group: FusionGroup) -> Launch:
    """Straight code for ufuncs on small arrays, where going from one op to the next costs as much as the op."""
    first, widest = len(group.operands), max(step.dtype.itemsize for step in group.steps)
    scope: dict[str, Any] = {}
    lines = [f"{''.join(f'v{at}, ' for at in range(first))} = operands"]
    lines.append(f"{''.join(f'v{first + at}, ' for at in group.results)} = results")
    for at, (step, own) in enumerate(zip(group.steps, _scratch(group, math.prod(group.shape) * widest), strict=True)):
        scope[f"f{at}"] = step.function
        if own is not None:
            scope[f"v{first + at}"] = np.ndarray(group.shape, step.dtype, own)
        out = "out=" if step.function in (np.maximum, np.minimum) else ""  # NumPy warns of a third argument there
        lines.append(f"f{at}({''.join(f'v{source}, ' for source in step.sources)}{out}v{first + at})")
    exec("\n    ".join(["def launch(operands, results):", *lines]), scope)
    return scope["launch"]


def _scratch(group: FusionGroup, size: int) -> list[np.ndarray | None]:
    """A buffer for each step that is not stored. One is used again once its last reader has run."""
    first = len(group.operands)
    last_reader = {source: at for at, step in enumerate(group.steps) for source in step.sources}
    buffers: list[np.ndarray | None] = []
    free: list[np.ndarray] = []
    for at, step in enumerate(group.steps):
        buffers.append(None if at in group.results else free.pop() if free else aligned(size))
        for source in set(step.sources):
            if source >= first and last_reader[source] == at and (own := buffers[source - first]) is not None:
                free.append(own)
    return buffers


def aligned(size: int) -> np.ndarray:
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :]


def _is_row_major(dtype: Any, shape: Any, strides: tuple[int, ...]) -> bool:
    return all(
        size == 1 or stride == math.prod(shape[at + 1 :]) * dtype.itemsize
        for at, (size, stride) in enumerate(zip(shape, strides, strict=True))
    )


class HostBackend(Backend):
    def can_fuse(self, step: FusedOp, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
        widest = max(dtype.itemsize for dtype in (step.dtype, *step.reads_as))
        moving = [stride for stride, size in zip(strides, shape, strict=True) if size > 1]
        small = math.prod(shape) <= SMALL_ELEMENTS and isinstance(step.function, np.ufunc)
        return (small or math.prod(shape) * widest >= LARGE_BYTES) and moving == sorted(moving, reverse=True)

    def fuse(self, group: FusionGroup) -> Launch:
        return _unrolled(group) if math.prod(group.shape) <= SMALL_ELEMENTS else Tiled(group)

    def run_lengths(self, shape: tuple[int, ...]) -> range:
        return range(16, 513) if math.prod(shape) <= SMALL_ELEMENTS else super().run_lengths(shape)
