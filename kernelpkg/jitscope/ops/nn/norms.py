"""Normalization layers. Channels are on axis 1, and kernels take statistics in at least float32."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitscope.ops.nn.common import composite, formula_has_range, like_input, pointwise
from jitscope.ops.nn.storage import (
    Array,
    as_array,
    buffer,
    deliver,
    float_dtype,
    is_host,
    normalize_on_device,
    sum_over,
    widened,
)
from jitscope.ops.samples import Sample, floats

Axes = int | tuple[int, ...]
_IMAGES, _CHANNELS = floats(2, 4, 3, 3), floats(4)


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    if weight is not None:
        x = x * weight
    if bias is not None:
        x = x + bias
    return x


def _per_channel(vector: Array | None, x: Array) -> Any:
    """A vector, shaped so that it broadcasts along axis 1 of x."""
    return None if vector is None else np.reshape(vector, (-1,) + (1,) * (x.ndim - 2))


def _standardize(
    x: Array, weight: Array | None, bias: Array | None, axis: Axes, eps: float, out: Array | None, *, center: bool
) -> Array:
    """The kernel of layer and RMS normalization."""
    x = as_array(x)
    done = normalize_on_device("layer_norm" if center else "rms_norm", x, axis, out, weight, bias, eps)
    if done is not None:
        return done
    dtype = float_dtype(x, weight, bias)
    wide = widened(x, dtype)
    axes = normalize_axis_tuple(axis, x.ndim)
    count = math.prod(x.shape[at] for at in axes) or 1
    result = buffer(out, x.shape, wide, weight, bias)
    if center:
        wide = np.subtract(wide, sum_over(wide, axes) / count, out=result)
    if axes == (x.ndim - 1,) and x.ndim > 1 and count <= 4096 and is_host(x):
        squares = np.einsum("...i,...i->...", wide, wide)[..., None]
    else:
        squares = np.sum(np.square(wide), axis=axes, keepdims=True)
    np.multiply(wide, 1 / np.sqrt(squares / count + float(eps)), out=result)
    if weight is not None:
        result *= weight
    if bias is not None:
        result += bias
    return deliver(result, dtype, out)


def _layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, axis: Axes = -1, eps: float = 1e-5
) -> Array:
    centered = x - np.mean(x, axis=axis, keepdims=True)
    variance = np.mean(centered * centered, axis=axis, keepdims=True)
    return _affine(centered / np.sqrt(variance + eps), weight, bias)


@composite(
    "x, weight?, bias?; axis, eps, *, out",
    like_input,
    Sample(floats(2, 4), _CHANNELS, _CHANNELS),
    Sample(floats(2, 3, 4, dtype="float64"), axis=(1, 2), eps=0.1),
    Sample(floats(2, 4), None, _CHANNELS),
    formula=_layer_norm,
    decomposes=formula_has_range,
)
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    axis: Axes = -1,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
) -> Array:
    """x with a mean of 0 and a variance of 1 over the given axes, then scaled and shifted.

    >>> jit.nn.layer_norm(np.array([[1.0, 3.0]]), eps=0)
    array([[-1.,  1.]])
    """
    return _standardize(x, weight, bias, axis, eps, out, center=True)


def _rms_norm(x: Array, weight: Array | None = None, axis: Axes = -1, eps: float = 1e-6) -> Array:
    mean_square = np.mean(np.square(x), axis=axis, keepdims=True)
    return _affine(x / np.sqrt(mean_square + eps), weight, None)


@composite(
    "x, weight?; axis, eps, *, out",
    like_input,
    Sample(floats(2, 4), _CHANNELS),
    Sample(floats(2, 3, 4), axis=(1, 2)),
    formula=_rms_norm,
    decomposes=formula_has_range,
)
def rms_norm(
    x: Array, weight: Array | None = None, axis: Axes = -1, eps: float = 1e-6, *, out: Array | None = None
) -> Array:
    """x over its root mean square on the given axes, then scaled.

    >>> jit.nn.rms_norm(np.array([[3.0, -3.0]]), eps=0)
    array([[ 1., -1.]])
    """
    return _standardize(x, weight, None, axis, eps, out, center=False)


def _batch_norm(
    x: Array, mean: Array, var: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Array:
    normal = (x - _per_channel(mean, x)) / np.sqrt(_per_channel(var, x) + eps)
    return _affine(normal, _per_channel(weight, x), _per_channel(bias, x))


@composite(
    "x, mean, var, weight?, bias?; eps, *, out",
    like_input,
    Sample(_IMAGES, _CHANNELS, floats(4, low=0.1), _CHANNELS, _CHANNELS),
    Sample(floats(3, 4), _CHANNELS, floats(4, low=0.1), eps=0.1),
    formula=_batch_norm,
)
def batch_norm(
    x: Array,
    mean: Array,
    var: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
) -> Array:
    """Each channel, normalized by a given mean and variance, then scaled and shifted.

    >>> jit.nn.batch_norm(np.array([[3.0, 8.0]]), np.array([1.0, 2.0]), np.array([4.0, 9.0]), eps=0)
    array([[1., 2.]])
    """
    dtype = float_dtype(x, mean, var, weight, bias)
    wide = widened(x, dtype)
    scale = _affine(1 / np.sqrt(widened(var, dtype) + float(eps)), weight, None)
    result = np.subtract(wide, _per_channel(mean, x), out=buffer(out, x.shape, wide, bias))
    result *= _per_channel(scale, x)
    if bias is not None:
        result += _per_channel(bias, x)
    return deliver(result, dtype, out)


@composite(
    "x, weight?, bias?; num_groups, eps",
    like_input,
    Sample(_IMAGES, _CHANNELS, _CHANNELS, num_groups=2),
    Sample(floats(2, 4, 3)),
)
def group_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, num_groups: int = 1, eps: float = 1e-5
) -> Array:
    """Each sample, normalized over each group of its channels, then scaled and shifted by channel.

    >>> jit.nn.group_norm(np.array([[1.0, 3.0, 10.0, 30.0]]), num_groups=2, eps=0)
    array([[-1.,  1., -1.,  1.]])
    """
    if x.shape[1] % num_groups != 0:
        raise ValueError(f"{x.shape[1]} channels do not divide into {num_groups} groups")
    groups = np.reshape(x, (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    normal = np.reshape(layer_norm(groups, eps=eps), x.shape)
    return _affine(normal, _per_channel(weight, x), _per_channel(bias, x))


@composite("x, weight?, bias?; eps", like_input, Sample(_IMAGES, _CHANNELS, _CHANNELS), Sample(floats(2, 4, 3)))
def instance_norm(x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5) -> Array:
    """Each channel of each sample, normalized over its positions, then scaled and shifted.

    >>> jit.nn.instance_norm(np.array([[[1.0, 3.0], [10.0, 30.0]]]), eps=0).tolist()
    [[[-1.0, 1.0], [-1.0, 1.0]]]
    """
    normal = layer_norm(x, axis=tuple(range(2, x.ndim)), eps=eps)
    return _affine(normal, _per_channel(weight, x), _per_channel(bias, x))


@composite("x; p, axis, eps", pointwise, Sample(floats(2, 4)), Sample(floats(2, 4), p=1, axis=0))
def normalize(x: Array, p: float = 2, axis: int = -1, eps: float = 1e-12) -> Array:
    """x over its p-norm along an axis, or over `eps` where that is greater.

    >>> jit.nn.normalize(np.array([3.0, 4.0]))
    array([0.6, 0.8])
    """
    return x / np.maximum(np.linalg.norm(x, ord=p, axis=axis, keepdims=True), eps)
