"""Reductions, running sums, the softmax family and losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.onnx.ops.common import Array, Ints, along, defines, like, on_axis, wide
from jitscope.ops import shapes
from jitscope.ops.nn import activations, losses

reduction = defines("reduction")


def axes_of(axes: Ints, noop_with_empty_axes: int) -> Any:
    if axes is None or np.size(axes) == 0:
        return () if noop_with_empty_axes else None
    return tuple(np.ravel(axes))


def extreme(dtype: np.dtype, greatest: bool) -> Any:
    """The greatest or least value of a dtype, which is what reducing nothing gives."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if greatest else np.iinfo(dtype).min
    if dtype.kind == "b":
        return greatest
    return np.inf if greatest else -np.inf


@reduction
def ReduceSum(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """The sum over axes."""
    return like(np.sum(wide(x), axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims)), x)


@reduction
def ReduceMean(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """The mean over axes."""
    return like(np.mean(wide(x), axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims)), x)


@reduction
def ReduceProd(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """The product over axes."""
    return like(np.prod(wide(x), axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims)), x)


@reduction
def ReduceMax(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """The greatest over axes."""
    return np.max(x, axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims), initial=extreme(x.dtype, False))


@reduction
def ReduceMin(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """The least over axes."""
    return np.min(x, axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims), initial=extreme(x.dtype, True))


@reduction
def ReduceL1(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """The sum of the absolute values over axes."""
    return like(np.sum(np.abs(wide(x)), axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims)), x)


@reduction
def ReduceL2(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """The root of the sum of squares over axes."""
    return like(
        np.sqrt(np.sum(np.square(wide(x)), axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims))), x
    )


@reduction
def ReduceSumSquare(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """The sum of squares over axes."""
    return like(np.sum(np.square(wide(x)), axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims)), x)


@reduction
def ReduceLogSum(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """The logarithm of the sum over axes."""
    return like(np.log(np.sum(wide(x), axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims))), x)


@reduction
def ReduceLogSumExp(x: Array, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    """log(sum(exp(x))) over axes."""
    return like(activations.logsumexp(x, axis=axes_of(axes, noop_with_empty_axes), keepdims=bool(keepdims)), x)


@reduction
def ArgMax(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
    """The index of the greatest along an axis."""
    if select_last_index:
        return x.shape[axis] - 1 - np.argmax(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return np.argmax(x, axis, keepdims=bool(keepdims))


@reduction
def ArgMin(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
    """The index of the least along an axis."""
    if select_last_index:
        return x.shape[axis] - 1 - np.argmin(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return np.argmin(x, axis, keepdims=bool(keepdims))


def running(accumulate: Any, start: int, x: Array, axis: int, exclusive: int, reverse: int) -> Array:
    source = np.flip(x, axis) if reverse else x
    if exclusive:
        lead = np.full_like(along(source, axis, slice(1)), start)
        source = np.concatenate((lead, along(source, axis, slice(-1))), axis)
    result = like(accumulate(wide(source), axis), x)
    return np.flip(result, axis) if reverse else result


@defines("reduction", shapes.like_first)
def CumSum(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    """Running sums along an axis."""
    return running(np.cumsum, 0, x, axis.item(), exclusive, reverse)


@defines("reduction", shapes.like_first)
def CumProd(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    """Running products along an axis."""
    return running(np.cumprod, 1, x, axis.item(), exclusive, reverse)


@reduction
def TopK(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    """The k greatest or least along an axis, and their indices. Of equal values the earlier comes first."""
    count = np.ravel(k)[0]
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, and the axis has {x.shape[axis]} elements")
    if largest:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(wide(x), axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(wide(x), axis, kind="stable")
    indices = along(order, axis, slice(count)).astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices


def softmax_axes(x: Array, axis: int | None, opset: int) -> Any:
    """Before opset 13, these ops took all the axes from `axis` on as one."""
    if opset >= 13:
        return -1 if axis is None else axis
    return tuple(range((1 if axis is None else axis) % x.ndim, x.ndim))


@defines("nn", shapes.like_first)
def Softmax(x: Array, *, axis: int | None = None, opset: int = 13) -> Array:
    """exp(x), scaled to sum to 1 over an axis."""
    return activations.softmax(x, softmax_axes(x, axis, opset))


@defines("nn", shapes.like_first)
def LogSoftmax(x: Array, *, axis: int | None = None, opset: int = 13) -> Array:
    """The logarithm of the softmax."""
    return activations.log_softmax(x, softmax_axes(x, axis, opset))


@defines("nn", shapes.like_first)
def Hardmax(x: Array, *, axis: int | None = None, opset: int = 13) -> Array:
    """1 at the first greatest value along an axis, and 0 elsewhere."""
    at = np.ravel(softmax_axes(x, axis, opset))[0]
    rows = x if opset >= 13 else np.reshape(x, (*x.shape[:at], -1))
    hits = np.argmax(rows, at, keepdims=True) == on_axis(np.arange(rows.shape[at]), at, rows.ndim)
    return np.reshape(hits, x.shape).astype(x.dtype)


NO_CLASS = -(1 << 31)


@defines("nn")
def NegativeLogLikelihoodLoss(
    x: Array, target: Array, weight: Array = None, *, ignore_index: int = NO_CLASS, reduction: str = "mean"
) -> Array:
    """Minus the log-probability of each target class."""
    return like(losses.nll_loss(wide(x), target, weight, reduction, ignore_index), x)


@defines("nn")
def SoftmaxCrossEntropyLoss(
    scores: Array,
    labels: Array,
    weights: Array = None,
    *,
    ignore_index: int = NO_CLASS,
    reduction: str = "mean",
    num_outputs: int = 1,
) -> Any:
    """The negative log-likelihood of the softmax of the scores, and that softmax's logarithm."""
    log_probability = activations.log_softmax(wide(scores), 1)
    loss = like(losses.nll_loss(log_probability, labels, weights, reduction, ignore_index), scores)
    return loss if num_outputs == 1 else (loss, like(log_probability, scores))
