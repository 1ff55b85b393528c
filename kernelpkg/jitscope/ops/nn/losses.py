"""Loss functions, with PyTorch's meaning. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import numpy as np

from jitscope.ir.types import Shape, Type
from jitscope.ops import shapes
from jitscope.ops.nn.activations import log_softmax, softplus
from jitscope.ops.nn.common import broadcast_shape, composite, floating, operand_types
from jitscope.ops.nn.storage import Array
from jitscope.ops.samples import Sample, floats, ints
from jitscope.ops.shapes import Site

_M, _PROBABILITIES = floats(2, 3), floats(2, 3, low=0.05, high=0.95)


def _reduce(losses: Array, reduction: str) -> Array:
    if reduction == "mean":
        return np.mean(losses)
    if reduction == "sum":
        return np.sum(losses)
    if reduction != "none":
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return losses


def _loss_type(site: Site) -> Type:
    def shape() -> Shape:
        return broadcast_shape(site) if site.option("reduction") == "none" else ()

    return shapes.tensor(site.dtype("reduction", "delta"), shape)


def _cases(prediction: object, target: object) -> list[Sample]:
    return [Sample(prediction, target), *(Sample(prediction, target, reduction=how) for how in ("sum", "none"))]


@composite("prediction, target; reduction", _loss_type, *_cases(_M, _M))
def mse_loss(prediction: Array, target: Array, reduction: str = "mean") -> Array:
    """The squared error.

    >>> float(jit.nn.mse_loss(np.array([1.0, 3.0]), np.zeros(2)))
    5.0
    """
    return _reduce(np.square(prediction - target), reduction)


@composite("prediction, target; reduction", _loss_type, *_cases(_M, _M))
def l1_loss(prediction: Array, target: Array, reduction: str = "mean") -> Array:
    """The absolute error.

    >>> float(jit.nn.l1_loss(np.array([1.0, -3.0]), np.zeros(2)))
    2.0
    """
    return _reduce(np.abs(prediction - target), reduction)


@composite("prediction, target; reduction, delta", _loss_type, *_cases(_M, _M), Sample(_M, _M, delta=0.5))
def huber_loss(prediction: Array, target: Array, reduction: str = "mean", delta: float = 1.0) -> Array:
    """Half the squared error up to `delta`, and a straight line beyond it.

    >>> jit.nn.huber_loss(np.array([0.5, 3.0]), np.zeros(2), reduction="none")
    array([0.125, 2.5  ])
    """
    error = np.abs(prediction - target)
    near = np.minimum(error, delta)
    return _reduce(near * (error - 0.5 * near), reduction)


@composite("probability, target; reduction", _loss_type, *_cases(_PROBABILITIES, _PROBABILITIES))
def binary_cross_entropy(probability: Array, target: Array, reduction: str = "mean") -> Array:
    """The cross-entropy of probabilities against targets from 0 to 1. Logarithms stop at -100.

    >>> jit.nn.binary_cross_entropy(np.array([0.5]), np.array([1.0]), reduction="none").round(4)
    array([0.6931])
    """
    log_yes = np.maximum(np.log(probability), -100)
    log_no = np.maximum(np.log1p(-probability), -100)
    return _reduce(-(target * log_yes + (1 - target) * log_no), reduction)


@composite("logits, target; reduction", _loss_type, *_cases(_M, _PROBABILITIES))
def binary_cross_entropy_with_logits(logits: Array, target: Array, reduction: str = "mean") -> Array:
    """The binary cross-entropy of the sigmoid of the logits, without overflow.

    >>> float(jit.nn.binary_cross_entropy_with_logits(np.array([1000.0]), np.array([0.0])))
    1000.0
    """
    return _reduce(softplus(logits) - logits * target, reduction)


@composite("log_probability, target; reduction", _loss_type, *_cases(_M, _PROBABILITIES))
def kl_div(log_probability: Array, target: Array, reduction: str = "mean") -> Array:
    """The terms of the Kullback-Leibler divergence of a prediction, given in logarithms, from a target.

    >>> float(jit.nn.kl_div(np.log([0.5, 0.5]), np.array([1.0, 0.0]), reduction="sum").round(4))
    0.6931
    """
    log_target = np.log(np.where(target == 0, 1, target))
    return _reduce(target * (log_target - log_probability), reduction)


def _class_loss_type(site: Site) -> Type:
    scores, _, weight = operand_types(site)
    return shapes.tensor(floating(scores, weight), lambda: site.shape(1) if site.option("reduction") == "none" else ())


_CLASS_CASES = (
    *_cases(floats(3, 5), ints(3)),
    Sample(floats(2, 5, 3), ints(2, 3), floats(5, low=0.5), ignore_index=2),
)


@composite("log_probability, target, weight?; reduction, ignore_index", _class_loss_type, *_CLASS_CASES)
def nll_loss(
    log_probability: Array,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Array:
    """Minus the log-probability of each target class. Classes are on axis 1, and the mean is weighted.

    >>> float(jit.nn.nll_loss(np.array([[-1.0, -2.0]]), np.array([1])))
    2.0
    """
    counted = target != ignore_index
    classes = np.where(counted, target, 0)
    axis = min(1, log_probability.ndim - 1)
    picked = np.squeeze(np.take_along_axis(log_probability, np.expand_dims(classes, axis), axis=axis), axis=axis)
    weights = counted if weight is None else counted * np.take(weight, classes)
    losses = np.where(counted, -picked, 0.0) * weights
    if reduction == "mean":
        return np.sum(losses) / np.sum(weights).astype(losses.dtype)
    return _reduce(losses, reduction)


@composite("logits, target, weight?; reduction, ignore_index", _class_loss_type, *_CLASS_CASES)
def cross_entropy(
    logits: Array, target: Array, weight: Array | None = None, reduction: str = "mean", ignore_index: int = -100
) -> Array:
    """The negative log-likelihood of the softmax of the logits. Classes are on axis 1, and targets are indices.

    >>> float(jit.nn.cross_entropy(np.zeros((1, 2)), np.array([1])).round(4))
    0.6931
    """
    log_probability = log_softmax(logits, axis=min(1, logits.ndim - 1))
    return nll_loss(log_probability, target, weight, reduction=reduction, ignore_index=ignore_index)
