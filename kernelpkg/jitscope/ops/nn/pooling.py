"""Pooling in any number of dimensions. A box is pooled one axis at a time, which takes the fewest passes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.ir.types import Shape, Tensor, Type
from jitscope.ops import shapes
from jitscope.ops.nn import windows
from jitscope.ops.nn.common import core, floats_shaped
from jitscope.ops.nn.storage import Array, deliver, float_dtype, widened
from jitscope.ops.nn.windows import Padding, Sizes, Sweep
from jitscope.ops.samples import Sample, floats, ints
from jitscope.ops.shapes import Site

_WINDOW = "x; kernel_size, stride, padding, dilation, ceil_mode"
_CASES = (
    Sample(floats(2, 3, 6, 6), kernel_size=2),
    Sample(floats(1, 2, 7, 6), kernel_size=3, stride=2, padding=1, ceil_mode=True),
    Sample(ints(1, 2, 9), kernel_size=2, stride=1, dilation=2, padding="same"),
)


def _pooled_shape(site: Site) -> Shape:
    x, kernel = site.shape(0), site.option("kernel_size")
    options = site.option("padding", 0), site.option("dilation", 1), site.option("ceil_mode", False)
    return (*x[:2], *windows.swept_shape(x[2:], kernel, site.option("stride") or kernel, *options))


def _max_pool_type(site: Site) -> Type:
    x = site.types[0]
    return shapes.tensor(x.dtype if isinstance(x, Tensor) else None, lambda: _pooled_shape(site))


def _fold(combine: Any, x: Array, axes: Sequence[Sweep]) -> Array:
    """A new array with `combine` folded over each window of a padded array."""
    for at, axis in enumerate(axes, start=2):
        first, *rest = (x[(*(slice(None),) * at, axis.tap(offset))] for offset in range(axis.kernel))
        x = combine(first, rest[0]) if rest else first.copy()
        for tap in rest[1:]:
            combine(x, tap, out=x)
    return x


def _lowest(dtype: np.dtype) -> Any:
    return np.iinfo(dtype).min if dtype.kind in "iu" else False if dtype.kind == "b" else -np.inf


@core(_WINDOW, _max_pool_type, *_CASES)
def max_pool(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """The greatest value in each window of (batch, channels, *sizes). The stride is the window's size by default.

    >>> jit.nn.max_pool(np.array([[[1, 5, 3, 2]]]), 2)
    array([[[5, 3]]])
    """
    axes = windows.sweeps(x.shape[2:], kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    return _fold(np.maximum, windows.padded(x, axes, _lowest(x.dtype)), axes)


@core(_WINDOW, lambda site: shapes.tensor(np.dtype(np.int64), lambda: _pooled_shape(site)), *_CASES)
def max_pool_indices(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """Where `max_pool` finds each value first, as a flat index into its channel.

    >>> jit.nn.max_pool_indices(np.array([[[1, 5, 3, 2]]]), 2)
    array([[[1, 2]]])
    """
    axes = windows.sweeps(x.shape[2:], kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    places = np.arange(math.prod(x.shape[2:]), dtype=np.int64, like=x).reshape(1, 1, *x.shape[2:])
    places, x = windows.padded(places, axes, -1), windows.padded(x, axes, _lowest(x.dtype))
    greatest = _fold(np.maximum, x, axes)
    result = np.full_like(greatest, -1, dtype=np.int64)
    for _, index in windows.taps(axes):
        found = (x[index] == greatest) | (x[index] != x[index])
        np.copyto(result, places[index], where=found & (result < 0))
    return result


@core(
    f"{_WINDOW}, count_include_pad",
    floats_shaped(_pooled_shape),
    *_CASES,
    Sample(floats(1, 2, 5, 5), kernel_size=3, padding=1, count_include_pad=False),
)
def avg_pool(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window of (batch, channels, *sizes). The stride is the window's size by default.

    >>> jit.nn.avg_pool(np.array([[[1.0, 5.0, 3.0, 2.0]]]), 2)
    array([[[3. , 2.5]]])
    """
    dtype = float_dtype(x)
    axes = windows.sweeps(x.shape[2:], kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    sums = _fold(np.add, windows.padded(widened(x, dtype), axes, 0), axes)
    if count_include_pad:
        axes = [axis._replace(size=axis.before + axis.size + axis.after, before=0, after=0) for axis in axes]
    counted = np.ones_like(sums, shape=(1, 1, *(axis.size for axis in axes)))
    sums /= _fold(np.add, windows.padded(counted, axes, 0), axes)
    return deliver(sums, dtype, None)


def _adaptive_shape(site: Site) -> Shape:
    x = site.shape(0)
    return (*x[:2], *windows.positive(site.option("output_size"), len(x) - 2, "output_size"))


@core(
    "x; output_size",
    floats_shaped(_adaptive_shape),
    Sample(floats(2, 3, 4, 4), output_size=1),
    Sample(floats(1, 2, 7, 5), output_size=(3, 2)),
)
def adaptive_avg_pool(x: Array, output_size: Sizes) -> Array:
    """The means of windows that are chosen to give a result of (batch, channels, *output_size).

    >>> jit.nn.adaptive_avg_pool(np.array([[[1.0, 2.0, 6.0]]]), 2)
    array([[[1.5, 4. ]]])
    """
    dtype = float_dtype(x)
    counts = windows.positive(output_size, x.ndim - 2, "output_size")
    if not counts:
        raise ValueError("the input needs a batch axis, a channel axis and at least one more")
    x = widened(x, dtype)
    for at, count in enumerate(counts, start=2):
        size = x.shape[at]
        spans = (slice(each * size // count, -(-(each + 1) * size // count)) for each in range(count))
        x = np.stack([np.mean(x[(*(slice(None),) * at, span)], axis=at) for span in spans], axis=at)
    return deliver(x, dtype, None)
