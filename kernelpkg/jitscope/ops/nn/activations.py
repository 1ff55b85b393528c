"""Activation functions, and the softmax family."""

from __future__ import annotations

import math

import numpy as np

from jitscope.ir.types import Shape, Type
from jitscope.ops import shapes
from jitscope.ops.nn.common import composite, core, floats_shaped, formula_has_range, like_input, pointwise
from jitscope.ops.nn.storage import (
    Array,
    as_array,
    buffer,
    deliver,
    float_dtype,
    map_tiles,
    normalize_on_device,
    sum_over,
    widened,
)
from jitscope.ops.numpy.arrays import peak
from jitscope.ops.record import Trait
from jitscope.ops.samples import Sample, floats, ints
from jitscope.ops.shapes import Site

Axes = int | tuple[int, ...] | None
_M = floats(2, 3, low=-5, high=5)
_CASES = Sample(_M), Sample(floats(4, dtype="float64")), Sample(ints(3, low=-3))

ERF_FIT = (1.1283792, 0.102769054, -1.918308e-4, -6.197847e-4, 8.763733e-5, -5.6684758e-6, 1.4185223e-7)
"""A minimax fit of P in erf(x) = tanh(x P(x²)) on [0, 4]. In float32 the relative error is below 3e-7."""


def _erf_into(x: Array, into: Array) -> None:
    if x.dtype != np.float32:
        from scipy import special

        special.erf(x, out=into)
        return
    x = np.clip(x, -4.5, 4.5)
    square = x * x
    np.multiply(square, ERF_FIT[-1], out=into)
    for coefficient in ERF_FIT[-2:0:-1]:
        into += coefficient
        into *= square
    into += ERF_FIT[0]
    into *= x
    np.tanh(into, out=into)


@core("x; *, out", pointwise, *_CASES, family="elementwise", traits=Trait.POINTWISE)
def erf(x: Array, *, out: Array | None = None) -> Array:
    """The error function.

    >>> jit.nn.erf(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.8427])
    """
    return map_tiles(_erf_into, x, out)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _sigmoid_into(x: Array, into: Array) -> None:
    np.negative(x, out=into)
    with np.errstate(over="ignore"):  # inf leads to 0, which is right
        np.exp(into, out=into)
    into += 1
    np.divide(1, into, out=into)


@composite("x; *, out", pointwise, *_CASES, formula=_sigmoid, traits=Trait.POINTWISE)
def sigmoid(x: Array, *, out: Array | None = None) -> Array:
    """The logistic function, 1 / (1 + exp(-x)).

    >>> jit.nn.sigmoid(np.array([0.0, -1000.0]))
    array([0.5, 0. ])
    """
    return map_tiles(_sigmoid_into, x, out)


def _silu(x: Array) -> Array:
    return x * sigmoid(x)


def _silu_into(x: Array, into: Array) -> None:
    _sigmoid_into(x, into)
    into *= x


@composite("x; *, out", pointwise, *_CASES, formula=_silu, traits=Trait.POINTWISE)
def silu(x: Array, *, out: Array | None = None) -> Array:
    """x times its sigmoid, also called swish.

    >>> jit.nn.silu(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.7311])
    """
    return map_tiles(_silu_into, x, out)


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    if approximate != "none":
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def _gelu_into(x: Array, into: Array) -> None:
    _erf_into(x * math.sqrt(0.5), into)
    into *= 0.5
    into += 0.5
    into *= x


@composite(
    "x; approximate, *, out", pointwise, *_CASES, Sample(_M, approximate="tanh"), formula=_gelu, traits=Trait.POINTWISE
)
def gelu(x: Array, approximate: str = "none", *, out: Array | None = None) -> Array:
    """x times the normal distribution function at x, exactly or with `approximate="tanh"`.

    >>> jit.nn.gelu(np.array([-1.0, 1.0])).round(4)
    array([-0.1587,  0.8413])
    """
    if approximate == "none":
        return map_tiles(_gelu_into, x, out)
    return map_tiles(lambda tile, into: np.copyto(into, _gelu(tile, approximate)), x, out)


def _relu(x: Array) -> Array:
    return np.maximum(x, 0)


@composite("x; *, out", shapes.elementwise, *_CASES, formula=_relu, traits=Trait.POINTWISE)
def relu(x: Array, *, out: Array | None = None) -> Array:
    """x where it is positive, and else 0.

    >>> jit.nn.relu(np.array([-1, 2]))
    array([0, 2])
    """
    if getattr(x, "dtype", None) == np.float32:
        return np.clip(x, 0, np.inf, out=out)  # twice as fast as `maximum` with a scalar
    return np.maximum(x, 0, out=out)


@composite("x", shapes.elementwise, *_CASES)
def relu6(x: Array) -> Array:
    """x, held between 0 and 6.

    >>> jit.nn.relu6(np.array([-1, 2, 9]))
    array([0, 2, 6])
    """
    return np.clip(x, 0, 6)


def _by_formula(*options: str) -> shapes.Rule:
    """An elementwise op whose dtype is whatever its formula gives with these options."""

    def rule(site: Site) -> Type:
        return shapes.tensor(site.dtype(*options), lambda: shapes.broadcast(*map(shapes.shape_of, site.types)))

    return rule


@composite("x; negative_slope", _by_formula("negative_slope"), *_CASES, Sample(_M, negative_slope=0.2))
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    """x where it is positive, and else x times a small slope.

    >>> jit.nn.leaky_relu(np.array([-1.0, 2.0]))
    array([-0.01,  2.  ])
    """
    return np.where(x < 0, x * negative_slope, x)


@composite("x, slope", shapes.elementwise, Sample(_M, floats(3)))
def prelu(x: Array, slope: Array) -> Array:
    """A leaky ReLU whose slopes are an array that broadcasts against x.

    >>> jit.nn.prelu(np.array([-1.0, -1.0]), np.array([0.1, 0.2]))
    array([-0.1, -0.2])
    """
    return np.where(x < 0, x * slope, x)


@composite("x; alpha", _by_formula("alpha"), *_CASES, Sample(_M, alpha=0.5))
def elu(x: Array, alpha: float = 1.0) -> Array:
    """x where it is positive, and else alpha (exp(x) - 1).

    >>> jit.nn.elu(np.array([-1.0, 2.0])).round(4)
    array([-0.6321,  2.    ])
    """
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


@composite("x", shapes.elementwise, *_CASES)
def selu(x: Array) -> Array:
    """The ELU, scaled so that it keeps a mean of 0 and a variance of 1.

    >>> jit.nn.selu(np.array([1.0])).round(4)
    array([1.0507])
    """
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@composite("x; alpha", _by_formula("alpha"), *_CASES, Sample(_M, alpha=0.5))
def celu(x: Array, alpha: float = 1.0) -> Array:
    """An ELU whose slope is continuous at 0 for every alpha.

    >>> jit.nn.celu(np.array([-1.0, 2.0]), alpha=2.0).round(4)
    array([-0.7869,  2.    ])
    """
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0) / alpha))


@composite("x", shapes.elementwise, *_CASES)
def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow.

    >>> jit.nn.softplus(np.array([0.0, 1000.0])).round(4).tolist()
    [0.6931, 1000.0]
    """
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@composite("x", shapes.elementwise, *_CASES)
def log_sigmoid(x: Array) -> Array:
    """The logarithm of the sigmoid, without underflow.

    >>> jit.nn.log_sigmoid(np.array([-1000.0]))
    array([-1000.])
    """
    return -softplus(-x)


@composite("x", shapes.elementwise, *_CASES)
def softsign(x: Array) -> Array:
    """x / (1 + |x|).

    >>> jit.nn.softsign(np.array([-1.0, 3.0]))
    array([-0.5 ,  0.75])
    """
    return x / (1 + np.abs(x))


@composite("x", shapes.elementwise, *_CASES)
def mish(x: Array) -> Array:
    """x times the tanh of its softplus.

    >>> jit.nn.mish(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.8651])
    """
    return x * np.tanh(softplus(x))


@composite("x", shapes.elementwise, *_CASES)
def hardsigmoid(x: Array) -> Array:
    """A straight ramp from 0 at -3 to 1 at 3.

    >>> jit.nn.hardsigmoid(np.array([-4.0, 0.0, 4.0]))
    array([0. , 0.5, 1. ])
    """
    return relu6(x + 3) / 6


@composite("x", shapes.elementwise, *_CASES)
def hardswish(x: Array) -> Array:
    """x times its hard sigmoid.

    >>> jit.nn.hardswish(np.array([1.5, 4.0]))
    array([1.125, 4.   ])
    """
    return x * hardsigmoid(x)


def _halved(site: Site) -> Shape:
    dims, axis = list(site.shape(0)), site.option("axis", -1)
    size = dims[axis]
    dims[axis] = size // 2 if isinstance(size, int) else None
    return tuple(dims)


@composite("x; axis", floats_shaped(_halved), Sample(floats(2, 4)), Sample(floats(2, 3), axis=0))
def glu(x: Array, axis: int = -1) -> Array:
    """The first half of an axis, gated by the sigmoid of the second half.

    >>> jit.nn.glu(np.array([4.0, 0.0]))
    array([2.])
    """
    value, gate = np.split(x, 2, axis=axis)
    return value * sigmoid(gate)


_OVER_AXES = Sample(_M), Sample(floats(2, 3, 4, dtype="float64"), axis=1), Sample(ints(2, 3), axis=(0, 1))


def _softmax(x: Array, axis: Axes = -1) -> Array:
    weights = np.exp(x - peak(x, axis=axis, keepdims=True))
    return weights / np.sum(weights, axis=axis, keepdims=True)


def _shifted(x: Array, axis: Axes, out: Array | None) -> Array:
    """x less its greatest value over the axes, in a buffer that the caller may overwrite."""
    wide = widened(x, float_dtype(x))
    result = buffer(out, x.shape, wide)
    return np.subtract(wide, np.max(wide, axis=axis, keepdims=True), out=result) if x.size else result


@composite("x; axis, *, out", like_input, *_OVER_AXES, formula=_softmax)
def softmax(x: Array, axis: Axes = -1, *, out: Array | None = None) -> Array:
    """exp(x), scaled to sum to 1 over an axis.

    >>> jit.nn.softmax(np.array([1000.0, 1000.0]))
    array([0.5, 0.5])
    """
    x = as_array(x)
    if (result := normalize_on_device("softmax", x, axis, out)) is not None:
        return result
    weights = _shifted(x, axis, out)
    np.exp(weights, out=weights)
    weights /= sum_over(weights, axis)
    return deliver(weights, float_dtype(x), out)


def _log_softmax(x: Array, axis: Axes = -1) -> Array:
    shifted = x - peak(x, axis=axis, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))


@composite("x; axis, *, out", like_input, *_OVER_AXES, formula=_log_softmax)
def log_softmax(x: Array, axis: Axes = -1, *, out: Array | None = None) -> Array:
    """The logarithm of the softmax, without underflow.

    >>> jit.nn.log_softmax(np.array([0.0, -1000.0]))
    array([    0., -1000.])
    """
    x = as_array(x)
    if (result := normalize_on_device("log_softmax", x, axis, out)) is not None:
        return result
    shifted = _shifted(x, axis, out)
    if x.size:
        # The greatest value adds exactly 1 to the sum. Leaving it out keeps the digits of a probability near 1.
        peaks = (shifted == 0).astype(shifted.dtype)
        shifted -= np.log1p(sum_over(np.exp(shifted) - peaks, axis) + (sum_over(peaks, axis) - 1))
    return deliver(shifted, float_dtype(x), out)


def _logsumexp(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    most = peak(x, axis=axis, keepdims=True)
    shift = np.where(np.isfinite(most), most, 0)
    result = np.log(np.sum(np.exp(x - shift), axis=axis, keepdims=True)) + shift
    return result if keepdims else np.squeeze(result, axis=axis)


@composite(
    "x; axis, keepdims",
    shapes.reduction,
    *_OVER_AXES,
    Sample(_M, axis=0, keepdims=True),
    formula=_logsumexp,
    decomposes=formula_has_range,
    family="reduction",
)
def logsumexp(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) over axes, without overflow.

    >>> jit.nn.logsumexp(np.array([[1000.0, -np.inf]]), axis=1)
    array([1000.])
    """
    x = as_array(x)
    dtype = float_dtype(x)
    wide = widened(x, dtype)
    with np.errstate(divide="ignore"):  # a sum of nothing, or of exp(-inf) alone, leads to -inf, which is right
        result = _logsumexp(wide, axis, keepdims) if x.size else np.log(np.sum(wide, axis=axis, keepdims=keepdims))
    return deliver(result, dtype, None)
