"""Convolution and its transpose in any number of dimensions, as matrix products over unfolded windows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.ir.types import Shape
from jitscope.ops.nn import windows
from jitscope.ops.nn.common import core, floats_shaped
from jitscope.ops.nn.storage import Array, buffer, deliver, float_dtype, matmul, widened
from jitscope.ops.nn.windows import Padding, Sizes, Sweep
from jitscope.ops.samples import Sample, floats
from jitscope.ops.shapes import Site

_UNFOLDED_ELEMENTS = 1 << 21
"""How much is unfolded at a time, so that the memory needed does not grow with the batch or the image."""


def _check(x: Array, weight: Array, groups: int, *, transposed: bool) -> None:
    if x.ndim < 3 or x.ndim != weight.ndim:
        raise ValueError(f"an input of shape {x.shape} and a weight of shape {weight.shape} need one rank of 3 or more")
    if groups < 1 or len(weight) % groups:
        raise ValueError(f"a weight of shape {weight.shape} does not divide into {groups} groups")
    channels = len(weight) if transposed else weight.shape[1] * groups
    if x.shape[1] != channels:
        raise ValueError(f"the input of shape {x.shape} should have {channels} channels for the weight {weight.shape}")


def _with_bias(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias.reshape(-1, *(1,) * (result.ndim - 2))
    return result


def _bands(batch: int, rows: int, row_elements: int) -> Iterator[tuple[slice, int, int]]:
    """Pieces of the output that unfold within the budget: some samples, and a range of the first spatial axis."""
    step = max(1, _UNFOLDED_ELEMENTS // max(1, row_elements))
    samples = max(1, step // rows)
    for first in range(0, batch, samples):
        for start in range(0, rows, step):
            yield slice(first, first + samples), start, min(start + step, rows)


def _unfold(x: Array, axes: Sequence[Sweep]) -> Array:
    """The windows of a padded input, as (batch, channels, *kernel, *positions)."""
    if all(axis.kernel == 1 for axis in axes):
        return x[next(windows.taps(axes))[1]]
    shape = (*x.shape[:2], *(axis.kernel for axis in axes), *(axis.positions for axis in axes))
    columns = np.empty_like(x, shape=shape, order="C")
    for offsets, index in windows.taps(axes):
        columns[(slice(None), slice(None), *offsets)] = x[index]
    return columns


def _conv_shape(site: Site) -> Shape:
    x, weight = site.shape(0), site.shape(1)
    options = site.option("stride", 1), site.option("padding", 0), site.option("dilation", 1)
    return (x[0], weight[0], *windows.swept_shape(x[2:], weight[2:], *options))


@core(
    "x, weight, bias?; stride, padding, dilation, groups, *, out",
    floats_shaped(_conv_shape),
    Sample(floats(2, 4, 5, 6), floats(6, 2, 3, 3), floats(6), padding=1, groups=2),
    Sample(floats(1, 2, 9), floats(3, 2, 2), stride=2, dilation=2, padding="same"),
    Sample(floats(1, 2, 3, 3, 3), floats(2, 2, 1, 1, 1)),
    family="linear",
)
def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    out: Array | None = None,
) -> Array:
    """The cross-correlation of (batch, channels, *sizes) with filters (outputs, channels / groups, *kernel).

    `padding` is a number, a number or a pair (before, after) for each axis, "valid", "same" or "same_lower".

    >>> jit.nn.conv(np.array([[[1.0, 2.0, 4.0]]]), np.array([[[-1.0, 1.0]]]))
    array([[[1., 2.]]])
    """
    _check(x, weight, groups, transposed=False)
    dtype = float_dtype(x, weight, bias)
    axes = windows.sweeps(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    x = windows.padded(widened(x, dtype), axes, 0)
    depth, each = math.prod(weight.shape[1:]), len(weight) // groups
    filters = widened(weight, dtype).reshape(groups, each, depth)
    rows, width = axes[0].positions, math.prod(axis.positions for axis in axes[1:])
    result = buffer(out, (len(x), len(weight), *(axis.positions for axis in axes)), x, x, weight, bias)
    flat = result.reshape(len(x), groups, each, rows * width)
    for samples, start, stop in _bands(len(x), rows, groups * depth * width):
        band = [axes[0]._replace(positions=stop - start), *axes[1:]]
        columns = _unfold(x[samples, :, start * axes[0].stride :], band)
        columns = columns.reshape(len(columns), groups, depth, (stop - start) * width)
        matmul(filters, columns, flat[samples, :, :, start * width : stop * width])
    return deliver(_with_bias(result, bias), dtype, out)


def _transposed_sweeps(
    sizes: Any, kernel: Any, stride: Sizes, padding: Padding, output_padding: Sizes, dilation: Sizes
) -> list[Sweep]:
    """The sweeps of the convolution that this is the transpose of: each `size` is a size of the result."""
    rank = len(sizes)
    columns = (
        windows.positive(stride, rank, "stride"),
        windows.positive(dilation, rank, "dilation"),
        windows.per_axis(padding, rank, "padding"),
        windows.per_axis(output_padding, rank, "output_padding"),
    )
    axes = []
    for positions, width, step, gap, pad, extra in zip(sizes, kernel, *columns, strict=True):
        full = (positions - 1) * step + (width - 1) * gap + 1 + extra
        before, after = windows.margins(pad, max(0, full - positions * step))
        if full - before - after < 1:
            raise ValueError(f"a padding of {before + after} leaves nothing of an axis of {full}")
        axes.append(Sweep(full - before - after, width, step, gap, before, after, positions))
    return axes


def _conv_transpose_shape(site: Site) -> Shape:
    x, weight = site.shape(0), site.shape(1)
    channels = weight[1] * site.option("groups", 1) if isinstance(weight[1], int) else None
    if not all(isinstance(size, int) for size in x[2:] + weight[2:]):
        return (x[0], channels, *(None for _ in x[2:]))
    defaults = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1}
    axes = _transposed_sweeps(x[2:], weight[2:], *(site.option(*each) for each in defaults.items()))
    return (x[0], channels, *(axis.size for axis in axes))


@core(
    "x, weight, bias?; stride, padding, output_padding, dilation, groups",
    floats_shaped(_conv_transpose_shape),
    Sample(floats(2, 4, 3, 3), floats(4, 3, 3, 3), floats(6), stride=2, padding=1, output_padding=1, groups=2),
    Sample(floats(1, 2, 4), floats(2, 3, 2), dilation=2),
    family="linear",
)
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The transpose of `conv`, with filters (channels, outputs / groups, *kernel). Padding crops the result.

    >>> jit.nn.conv_transpose(np.array([[[1.0, 2.0]]]), np.array([[[1.0, 10.0]]]), stride=2)
    array([[[ 1., 10.,  2., 20.]]])
    """
    _check(x, weight, groups, transposed=True)
    dtype = float_dtype(x, weight, bias)
    x = widened(x, dtype)
    axes = _transposed_sweeps(x.shape[2:], weight.shape[2:], stride, padding, output_padding, dilation)
    each, channels = len(weight) // groups, weight.shape[1] * groups
    filters = widened(weight, dtype).reshape(groups, each, math.prod(weight.shape[1:])).swapaxes(1, 2)
    leads = [max(0, -axis.before) for axis in axes]  # negative padding adds zeros
    sizes = [lead + max(axis.reach, axis.before + axis.size) for lead, axis in zip(leads, axes, strict=True)]
    canvas: Array = np.zeros_like(x, shape=(len(x), channels, *sizes), order="C")
    reached = canvas[(..., *(slice(lead, None) for lead in leads))]
    for sample, target in zip(x, reached, strict=True):
        columns = matmul(filters, sample.reshape(groups, each, math.prod(x.shape[2:])))
        columns = columns.reshape(channels, *weight.shape[2:], *x.shape[2:])
        for offsets, index in windows.taps(axes):
            target[index] += columns[(slice(None), *offsets)]
    kept = (slice(max(0, axis.before), max(0, axis.before) + axis.size) for axis in axes)
    return deliver(_with_bias(canvas[(..., *kept)].astype(x.dtype, order="C", copy=False), bias), dtype, None)
