"""Finds which arrays of two runs look alike, from a few elements of each."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jitscope.numerics.error import CLAMPED

_ELEMENTS = 768
_BLOCKS = (4, 8, 16)  # the channels in one block of onnxruntime's NCHWc layout, by the width of the CPU's vectors
_MOST_AXES = 5


@functools.lru_cache(maxsize=256)
def _places(size: int) -> np.ndarray:
    return np.arange(size) if size <= _ELEMENTS else np.sort(np.random.default_rng(0).integers(0, size, _ELEMENTS))


def sketch(array: np.ndarray) -> np.ndarray:
    """Some elements of an array, at the same places for all arrays of its size.

    Their roots are taken, so that a few huge ones do not decide. NaN, infinities and the fill of a mask become 0.
    """
    places = _places(array.size)
    picked = (array.reshape(-1)[places] if array.flags.c_contiguous else array.flat[places]).astype(np.float64)
    picked[~((picked > -CLAMPED) & (picked < math.inf))] = 0
    return np.copysign(np.sqrt(np.abs(picked)), picked)


def distances(left: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> np.ndarray:
    """The distance of each sketch on the left from each on the right, as a share of their spread.

    It is 0 for equal ones, about 1.4 for unrelated ones, and inf for one whose elements are all the same.

    >>> distances([sketch(np.arange(9.0))], [sketch(np.arange(9.0)), sketch(np.ones(9))]).round(3).tolist()
    [[0.0, inf]]
    """
    x, y = np.array(left), np.array(right)
    squares = (x * x).sum(axis=1)[:, None] + (y * y).sum(axis=1)
    apart = squares - 2 * (x @ y.T)
    apart[apart < 1e-14 * squares] = 0
    spreads = [np.where(np.ptp(each, axis=1) > 0, each.std(axis=1), 0) for each in (x, y)]
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.sqrt(apart / x.shape[1] / np.outer(*spreads)), nan=np.inf, posinf=np.inf)


class Layout(NamedTuple):
    """A way to bring an array into `shape`: its axes are put in `order`, or its channels taken out of blocks.

    With a `window`, one of two arrays is that part of the other. If the wanted one is the larger, `rest` gives it.
    """

    shape: tuple[int, ...]
    order: tuple[int, ...] = ()
    block: int = 0
    window: tuple[tuple[int, int], ...] = ()  # a start and a stop on each axis
    rest: Callable[[], np.ndarray] | None = None

    def apply(self, array: np.ndarray) -> np.ndarray:
        if self.window:
            part = tuple(slice(*ends) for ends in self.window)
            if self.rest is None:
                return array[part]
            whole = self.rest().astype(array.dtype)
            whole[part] = array
            return whole
        if self.block:
            count, channels, *rest = array.shape
            blocks = array.reshape(count, channels // self.block, *rest, self.block)
            return np.moveaxis(blocks, -1, 2).reshape(array.shape)[:, : self.shape[1]]
        return (array.transpose(self.order) if self.order else array).reshape(self.shape)


def layouts(wanted: tuple[int, ...], given: tuple[int, ...]) -> Iterator[Layout]:
    """The ways in which an array of the `given` shape may hold one of the `wanted` shape, in another order."""
    long, ones = ([axis for axis, size in enumerate(given) if (size > 1) == is_long] for is_long in (True, False))
    sizes = [size for size in wanted if size > 1]
    if sorted(sizes) == sorted(given[axis] for axis in long) and len(long) <= _MOST_AXES:
        for order in itertools.permutations(long):
            if [given[axis] for axis in order] == sizes and list(order) != long:
                yield Layout(wanted, (*order, *ones))
    if len(wanted) == len(given) == 4 and (wanted[0], *wanted[2:]) == (given[0], *given[2:]):
        fitting = (block for block in _BLOCKS if given[1] == -(-wanted[1] // block) * block)
        yield from (Layout(wanted, block=block) for block in fitting)
