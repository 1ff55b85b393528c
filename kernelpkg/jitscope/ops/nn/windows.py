"""The geometry of a window that slides over the axes after batch and channels."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.ir.types import Dim, Shape
from jitscope.ops.nn.storage import Array

Sizes = int | Sequence[int]
"""One number for every axis, or one for each."""
Padding = int | str | Sequence[int | Sequence[int]]
"""The same, or a pair (before, after) for each axis, or "valid", or "same" or "same_lower". Those two give
ceil(size / stride) positions, and put an odd element after or before."""


class Sweep(NamedTuple):
    """How a window moves along one axis of `size` elements, and in how many positions it stops."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int

    @property
    def reach(self) -> int:
        """The length of the padded axis that the windows cover."""
        return (self.positions - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def tap(self, offset: int) -> slice:
        """The elements of the padded axis that one element of the window meets."""
        start = offset * self.dilation
        return slice(start, start + (self.positions - 1) * self.stride + 1, self.stride)


def per_axis(value: Any, rank: int, name: str) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list | np.ndarray) else [value]
    if len(values) not in (1, rank):
        raise ValueError(f"{name} has {len(values)} entries, and the input has {rank} axes after batch and channels")
    return values * rank if len(values) == 1 else values


def positive(value: Sizes, rank: int, name: str) -> list[int]:
    values = list(map(operator.index, per_axis(value, rank, name)))
    if any(each < 1 for each in values):
        raise ValueError(f"{name} must be positive, not {value}")
    return values


def margins(padding: Any, excess: int) -> tuple[int, int]:
    """The padding before and after one axis. `excess` is the total that "same" needs."""
    if not isinstance(padding, str):
        before, after = per_axis(padding, 2, "a pair of paddings")
        return operator.index(before), operator.index(after)
    if padding not in ("valid", "same", "same_lower"):
        raise ValueError(f"padding must be numbers, 'valid', 'same' or 'same_lower', not {padding!r}")
    half = (excess + (padding == "same_lower")) // 2
    return (0, 0) if padding == "valid" else (half, excess - half)


def _sweep(size: int, kernel: int, stride: int, dilation: int, padding: Any, ceil_mode: bool) -> Sweep:
    span = (kernel - 1) * dilation + 1
    before, after = margins(padding, max(0, (-(-size // stride) - 1) * stride + span - size))
    if before < 0 or after < 0:
        raise ValueError(f"padding cannot be negative, and is {padding}")
    positions = (before + size + after - span + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode and (positions - 1) * stride >= before + size:
        positions -= 1  # no window starts in the padding at the end
    if positions < 1:
        raise ValueError(f"a window of {span} does not fit an axis of {size} with a padding of {before + after}")
    return Sweep(size, kernel, stride, dilation, before, after, positions)


def _settings(rank: int, kernel: Any, stride: Sizes, padding: Padding, dilation: Sizes) -> Iterator[Any]:
    if rank < 1:
        raise ValueError("the input needs a batch axis, a channel axis and at least one more")
    named = {"the kernel size": kernel, "stride": stride, "dilation": dilation}
    columns = [positive(value, rank, name) for name, value in named.items()]
    return zip(*columns, per_axis(padding, rank, "padding"), strict=True)


def sweeps(
    sizes: Sequence[int], kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, ceil_mode: bool = False
) -> list[Sweep]:
    settings = _settings(len(sizes), kernel, stride, padding, dilation)
    return [_sweep(size, *each, ceil_mode=ceil_mode) for size, each in zip(sizes, settings, strict=True)]  # type: ignore[misc]


def swept_shape(
    sizes: Shape, kernel: Any, stride: Sizes, padding: Padding, dilation: Sizes, ceil_mode: bool = False
) -> Shape:
    """The positions of `sweeps`, for sizes that may be unknown."""

    def positions(size: Dim, width: int, step: int, gap: int, pad: Any) -> Dim:
        if isinstance(size, int):
            return _sweep(size, width, step, gap, pad, ceil_mode).positions
        excess = (width - 1) * gap
        return size if step == 1 and not ceil_mode and sum(margins(pad, excess)) == excess else None

    if isinstance(kernel, tuple) and any(width is None or isinstance(width, str) for width in kernel):
        return (None,) * len(sizes)
    settings = _settings(len(sizes), kernel, stride, padding, dilation)
    return tuple(positions(size, *each) for size, each in zip(sizes, settings, strict=True))


def padded(x: Array, axes: Sequence[Sweep], fill: Any) -> Array:
    """x with as much of a border as the windows reach. It is x itself where they need none."""
    if all(axis.before == 0 and axis.reach <= axis.size for axis in axes):
        return x
    sizes = [max(axis.reach, axis.before + axis.size) for axis in axes]
    result: Array = np.full_like(x, fill, shape=(*x.shape[:2], *sizes), order="C")
    result[(..., *(slice(axis.before, axis.before + axis.size) for axis in axes))] = x
    return result


def taps(axes: Sequence[Sweep]) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...]]]:
    """Each element of the window: its offsets, and the index of all that it meets in the padded array."""
    for offsets in itertools.product(*(range(axis.kernel) for axis in axes)):
        yield offsets, (..., *(axis.tap(offset) for axis, offset in zip(axes, offsets, strict=True)))
