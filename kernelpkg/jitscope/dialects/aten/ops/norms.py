"""Normalization layers. The `native_` forms also give their statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.aten.ops.common import Array, Ints, defines, like, store, updates, wide
from jitscope.dialects.aten.ops.refusals import require_norm_dtype, sized, with_channels
from jitscope.ops.nn import norms

TRACK = "torch::track"
TRACKING = {
    "aten::batch_norm": "training",
    "aten::native_batch_norm": "training",
    "aten::instance_norm": "use_input_stats",
}
"""Given this flag, these write their running statistics, though no schema says so. The importer adds `TRACK` nodes."""


def last_axes(shape: Ints) -> tuple[int, ...]:
    return tuple(range(-len(shape), 0))


def batch_axes(x: Array) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def parameter(vector: Array, x: Array) -> Array:
    """A weight, bias or statistic for x, checked and in the dtype to compute in. It may be None."""
    require_norm_dtype(x, vector)
    return wide(vector)


@defines("nn")
def layer_norm(
    x: Array, *, normalized_shape: Ints, weight: Array = None, bias: Array = None, eps: float = 1e-5
) -> Array:
    """x with a mean of 0 and a variance of 1 over its last axes, then scaled and shifted."""
    x = sized(x, normalized_shape, -len(normalized_shape))
    scale, shift = parameter(weight, x), parameter(bias, x)
    return like(norms.layer_norm(wide(x), scale, shift, last_axes(normalized_shape), eps), x)


@defines("nn")
def native_layer_norm(x: Array, *, normalized_shape: Ints, eps: float, weight: Array = None, bias: Array = None) -> Any:
    """Layer normalization, with the mean and one over the standard deviation."""
    axes, value = last_axes(normalized_shape), wide(x)
    mean, var = np.mean(value, axis=axes, keepdims=True), np.var(value, axis=axes, keepdims=True)
    result = layer_norm(x, normalized_shape=normalized_shape, weight=weight, bias=bias, eps=eps)
    return result, like(mean, x), like(1 / np.sqrt(var + eps), x)


@defines("nn")
def rms_norm(x: Array, *, normalized_shape: Ints, weight: Array = None, eps: float | None = None) -> Array:
    """x over its root mean square on its last axes, then scaled."""
    x = sized(x, normalized_shape, -len(normalized_shape))
    value = wide(x)
    tiny = 2.0**-52 if value.dtype == np.float64 else 2.0**-23
    return like(norms.rms_norm(value, wide(weight), last_axes(normalized_shape), tiny if eps is None else eps), x)


@defines("nn")
def group_norm(x: Array, *, num_groups: int, weight: Array = None, bias: Array = None, eps: float = 1e-5) -> Array:
    """Each sample, normalized over each group of its channels, then scaled and shifted."""
    x = with_channels(x, weight)
    return like(norms.group_norm(wide(x), parameter(weight, x), parameter(bias, x), num_groups, eps), x)


@defines("nn")
def native_group_norm(
    x: Array, weight: Array = None, bias: Array = None, *, N: int, C: int, HxW: int, group: int, eps: float
) -> Any:
    """Group normalization, with the mean and one over the standard deviation."""
    groups = np.reshape(wide(x), (N, group, C // group * HxW))
    result = group_norm(x, num_groups=group, weight=weight, bias=bias, eps=eps)
    return result, like(np.mean(groups, axis=2), x), like(1 / np.sqrt(np.var(groups, axis=2) + eps), x)


@defines("nn")
def native_batch_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    running_mean: Array = None,
    running_var: Array = None,
    *,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """Batch normalization, and in training the batch's mean and one over its standard deviation."""
    x = with_channels(x, weight if running_mean is None else running_mean)
    value, scale, shift = wide(x), parameter(weight, x), parameter(bias, x)
    if training:
        mean, var = np.mean(value, axis=batch_axes(x)), np.var(value, axis=batch_axes(x))
        result = norms.batch_norm(value, mean, var, scale, shift, eps)
        return like(result, x), like(mean, x), like(1 / np.sqrt(var + eps), x)
    result = norms.batch_norm(value, parameter(running_mean, x), parameter(running_var, x), scale, shift, eps)
    return like(result, x), np.zeros(0, x.dtype), np.zeros(0, x.dtype)


@defines("nn")
def batch_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    running_mean: Array = None,
    running_var: Array = None,
    *,
    training: bool,
    momentum: float,
    eps: float,
) -> Array:
    """Each channel, normalized by its running statistics or in training by the batch's, then scaled and shifted."""
    return native_batch_norm(x, weight, bias, running_mean, running_var, training=training, momentum=0.0, eps=eps)[0]


@defines("nn", "_native_batch_norm_legit")
def without_statistics(
    x: Array, weight: Array = None, bias: Array = None, *, training: bool, momentum: float, eps: float
) -> Any:
    """Batch normalization that keeps no running statistics."""
    return native_batch_norm(x, weight, bias, training=training, momentum=momentum, eps=eps)


@defines("nn", "_native_batch_norm_legit_no_training")
def without_training(
    x: Array, weight: Array, bias: Array, running_mean: Array, running_var: Array, *, momentum: float, eps: float
) -> Any:
    """Batch normalization by the running statistics."""
    return native_batch_norm(x, weight, bias, running_mean, running_var, training=False, momentum=momentum, eps=eps)


@defines("nn")
def instance_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    running_mean: Array = None,
    running_var: Array = None,
    *,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Array:
    """Each channel of each sample, normalized over its positions, then scaled and shifted."""
    if use_input_stats:
        x = with_channels(x, weight)
        return like(norms.instance_norm(wide(x), parameter(weight, x), parameter(bias, x), eps), x)
    return batch_norm(x, weight, bias, running_mean, running_var, training=False, momentum=momentum, eps=eps)


@updates(TRACK)
def track(
    running: Array, x: Array, *, statistic: str, momentum: float, per_sample: bool, enabled: bool = True
) -> Array:
    """Moves a norm's running mean or variance toward that of a batch."""
    if not enabled or running is None:
        return running
    axes = batch_axes(x)[1:] if per_sample else batch_axes(x)
    found = np.mean(wide(x), axis=axes) if statistic == "mean" else np.var(wide(x), axis=axes, ddof=1)
    return store(running, (1 - momentum) * wide(running) + momentum * (np.mean(found, axis=0) if per_sample else found))
