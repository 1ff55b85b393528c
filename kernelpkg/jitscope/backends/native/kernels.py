"""Gathers steps into kernels. A step joins the open kernel if it has its shape, so its sources stay in registers.

Nothing here has an address yet: a `Strided` array lies in a `Buffer`, whose memory is found when the kernels run.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jitscope.backends.group import Operand
from jitscope.backends.native.loops import REDUCTIONS

_MOST_STEPS = 48
"""LLVM's time grows faster than a kernel's length. With three sources each, these also fit `MOST_ARGUMENTS`."""


@dataclass(eq=False)
class Buffer:
    """Memory. With a `fixed` array it is that array's, and never changes."""

    fixed: np.ndarray | None = None
    size: int = 0  # in bytes, if the kernels are to find room for it themselves
    border: Any = None  # a value that it is filled with once, and keeps wherever no kernel writes
    is_read: bool = False  # from memory, so that the kernel which makes it must store it


class Strided(NamedTuple):
    buffer: Buffer
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def temporary(cls, shape: Sequence[int], dtype: np.dtype) -> Strided:
        strides = tuple(math.prod(shape[at + 1 :]) * dtype.itemsize for at in range(len(shape)))
        return cls(Buffer(size=math.prod(shape) * dtype.itemsize), dtype, tuple(shape), strides)

    @classmethod
    def of(cls, array: np.ndarray) -> Strided:
        return cls(Buffer(array), array.dtype, array.shape, array.strides)

    @property
    def operand(self) -> Operand:
        return Operand(self.dtype, self.shape, self.strides)

    def broadcast(self, shape: tuple[int, ...]) -> Strided:
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(own)), *own))

    def transposed(self) -> Strided:
        """With its last two axes swapped."""
        return self._replace(
            shape=(*self.shape[:-2], *self.shape[:-3:-1]), strides=(*self.strides[:-2], *self.strides[:-3:-1])
        )


class Product(NamedTuple):
    """For each index of `batch`, a matrix product. Offsets and strides are in bytes.

    Element (i, k) of the left side lies at `rows[i] + depths[k]`. The result's rows are its `row_axes` taken as
    one, and each axis of the batch is a result's axis with the steps to take along it.
    """

    left: Strided
    rows: np.ndarray
    depths: np.ndarray
    right: Strided  # of the shape (*batch, depth, columns)
    left_strides: tuple[int, ...]  # along the batch
    batch_axes: tuple[tuple[int, int], ...]
    row_axes: tuple[int, ...]
    column_axis: int

    def as_matrices(self, array: Strided, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        """The strides of an array along the batch, the rows and the columns, unless its rows are unevenly spaced."""
        strides = array.broadcast(shape).strides
        axes = [axis for axis in self.row_axes if shape[axis] > 1]
        if any(strides[outer] != strides[inner] * shape[inner] for outer, inner in itertools.pairwise(axes)):
            return None
        batch = (strides[axis] * steps for axis, steps in self.batch_axes)
        return (*batch, strides[axes[-1]] if axes else 0, strides[self.column_axis])


class Step(NamedTuple):
    op: str
    sources: tuple[Strided, ...]
    reads_as: tuple[np.dtype, ...]
    result: Strided


@dataclass(eq=False)
class Kernel:
    """Steps of one shape. With a `product`, the first step's source stands for that, and the rest are its epilogue."""

    shape: tuple[int, ...]
    product: Product | None = None
    steps: list[Step] = field(default_factory=list)
    owners: dict[Any, None] = field(default_factory=dict)  # what the steps were added for
    made: dict[Buffer, Strided] = field(default_factory=dict)
    read: dict[Buffer, None] = field(default_factory=dict)

    def takes(self, step: Step) -> bool:
        shape = step.sources[0].shape if step.op in REDUCTIONS else step.result.shape
        is_for_a_row = shape == (*self.shape[:-1], 1) and any(each.op in REDUCTIONS for each in self.steps)
        fits = shape == self.shape or (is_for_a_row and step.op not in REDUCTIONS)
        if not fits or len(self.steps) >= _MOST_STEPS or step.result.buffer in self.read:
            return False
        if any(self.made.get(source.buffer, source) != source for source in step.sources):
            return False  # another view of what this kernel makes needs all of it first
        if self.product is None:
            return True
        arrays = (*step.sources, step.result)
        return step.op not in REDUCTIONS and all(self.product.as_matrices(each, shape) for each in arrays)


class Kernels:
    """`owner` is noted in each kernel that gets a step."""

    def __init__(self) -> None:
        self.all: list[Kernel] = []
        self.owner: Any = None
        self._borders: dict[Any, Strided] = {}

    def step(self, op: str, *sources: Any, into: Strided | None = None, reads_as: Sequence[np.dtype] = ()) -> Strided:
        """By default, a step works in the dtype of its first source. A Python number is a constant."""
        reads_as = reads_as or [next(x.dtype for x in sources if isinstance(x, Strided))] * len(sources)
        with np.errstate(over="ignore"):
            arrays = tuple(
                x if isinstance(x, Strided) else Strided.of(np.array(dtype.type(x)))
                for x, dtype in zip(sources, reads_as, strict=True)
            )
        whole = np.broadcast_shapes(*(each.shape for each in arrays))
        into = into or Strided.temporary((*whole[:-1], 1) if op in REDUCTIONS else whole, reads_as[-1])
        step = Step(op, arrays, tuple(reads_as), into)
        if not self.all or not self.all[-1].takes(step):
            self.all.append(Kernel(whole if op in REDUCTIONS else into.shape))
        return self._add(step)

    def _add(self, step: Step, reads: Sequence[Strided] | None = None) -> Strided:
        kernel = self.all[-1]
        for source in step.sources if reads is None else reads:
            if source.buffer not in kernel.made:
                source.buffer.is_read, kernel.read[source.buffer] = True, None
        kernel.steps.append(step)
        kernel.made[step.result.buffer], kernel.owners[self.owner] = step.result, None
        return step.result

    def product(self, product: Product, shape: tuple[int, ...], into: Strided | None = None) -> Strided:
        self.all.append(Kernel(shape, product))
        dtype = product.right.dtype
        result = into if into and product.as_matrices(into, shape) else Strided.temporary(shape, dtype)
        self._add(
            Step("positive", (Strided(Buffer(), dtype, (), ()),), (dtype,), result), (product.left, product.right)
        )
        return result if into in (None, result) else self.step("positive", result, into=into)

    def padded(self, x: Strided, before: Sequence[int], shape: tuple[int, ...], border: float) -> Strided:
        """A copy of an array within a larger one. Copies that are alike share their memory, and so its border."""
        key = x.dtype, x.shape, tuple(before), shape, border
        if key not in self._borders:
            self._borders[key] = Strided.temporary(shape, x.dtype)
            self._borders[key].buffer.border = x.dtype.type(border)
        whole = self._borders[key]
        self.step("positive", x, into=whole._replace(shape=x.shape, offset=int(np.dot(before, whole.strides))))
        return whole
