"""Elementwise ops and activations, with their in-place forms."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.aten.ops.common import (
    Array,
    defines,
    is_whole,
    like,
    operand,
    per_channel,
    result_type,
    store,
    updates,
    wide,
)
from jitscope.dialects.aten.ops.refusals import require_divisor, require_same_dtype, with_channels
from jitscope.ops.nn import activations
from jitscope.ops.record import SPELLINGS, Alias, Kernel, Trait

_IN_PLACE = {"__and__": "__iand__", "__or__": "__ior__", "__xor__": "__ixor__"}
_IN_PLACE |= {"__lshift__": "__ilshift__", "__rshift__": "__irshift__"}
_NEVER_IN_PLACE = ("log_sigmoid", "maximum", "minimum", "fmax", "fmin")


def _register(names: str, function: Kernel, meaning: Kernel, in_place: Kernel | None, **more: Any) -> None:
    summary = SPELLINGS[function][0].help if function in SPELLINGS else function.__doc__ or ""
    defines(
        "nn" if getattr(function, "__module__", "") == activations.__name__ else "elementwise",
        names,
        help=summary,
        **more,
    )(meaning)
    if in_place is not None and names not in _NEVER_IN_PLACE:
        changed = " ".join(_IN_PLACE.get(name, f"{name}_") for name in names.split())
        updates(changed, help=f"In place: {summary[:1].lower()}{summary[1:]}")(in_place)


def _unary(names: str, function: Kernel, at_least: Any) -> None:
    """`at_least` is a number of the lowest kind that the op computes in."""

    def unary(x: Array) -> Array:
        dtype = result_type(x, at_least)
        return np.asarray(function(operand(x, dtype)), dtype)

    def in_place(x: Array) -> Array:
        return store(x, unary(x))

    _register(names, function, unary, in_place)


def _binary(names: str, function: Kernel, at_least: Any = False, gives: Any = None, **more: Any) -> None:
    def binary(x: Any, other: Any) -> Array:
        dtype = result_type(x, other, at_least)
        if function is np.remainder or function is np.fmod or function is np.floor_divide:
            require_divisor(other, dtype)
        return np.asarray(function(operand(x, dtype), operand(other, dtype)), dtype if gives is None else gives)

    def in_place(x: Array, other: Any) -> Array:
        return store(x, binary(x, other))

    _register(names, function, binary, in_place, **more)


def _comparison(names: str, function: Kernel) -> None:
    def compare(x: Any, other: Any) -> Array:
        dtype = result_type(x, other)
        if is_whole(dtype):
            return np.asarray(function(x, other))
        return np.asarray(function(np.asarray(x, dtype), np.asarray(other, dtype)))

    _register(names, function, compare, None)


def _test(names: str, function: Kernel) -> None:
    def test(x: Array) -> Array:
        return np.asarray(function(wide(x)))

    _register(names, function, test, None)


def _rsqrt(x: Array) -> Array:
    """One over the square root."""
    return 1 / np.sqrt(x)


def _frac(x: Array) -> Array:
    """What lies after the point."""
    return x - np.trunc(x)


def _sign(x: Array) -> Array:
    """-1, 0 or 1, and 0 for NaN."""
    return (x > 0).astype(np.int8) - (x < 0)


for _names, _function in {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "reciprocal")},
    **{f"a{name} arc{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(activations, name) for name in ("erf", "sigmoid", "silu", "mish", "selu", "log_sigmoid")},
    **{name: getattr(activations, name) for name in ("hardsigmoid", "hardswish")},
    "rsqrt": _rsqrt,
    "frac": _frac,
}.items():
    _unary(_names, _function, 1.0)
for _names, _function in {
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc")},
    "neg negative": np.negative,
    "bitwise_not": np.invert,
    "sign": _sign,
    "relu": activations.relu,
    "relu6": activations.relu6,
}.items():
    _unary(_names, _function, False)
_unary("square", np.square, 1)

for _names, _function in {
    **{name: getattr(np, name) for name in ("maximum", "minimum", "fmax", "fmin", "remainder", "fmod", "floor_divide")},
    **{f"bitwise_{name} __{name}__": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "bitwise_left_shift __lshift__": np.left_shift,
    "bitwise_right_shift __rshift__": np.right_shift,
}.items():
    _binary(_names, _function)
_binary("mul multiply", np.multiply, alias=Alias.COPY)  # a list times a number holds the list's items
for _names, _function in {"true_divide": np.divide, "atan2 arctan2": np.arctan2, "hypot": np.hypot}.items():
    _binary(_names, _function, 1.0)
for _name in ("logical_and", "logical_or", "logical_xor"):
    _binary(_name, getattr(np, _name), gives=np.bool_)
for _short, _name in {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}.items():
    _comparison(_short, getattr(np, _name))
_comparison("gt greater", np.greater)
_comparison("ge greater_equal", np.greater_equal)
for _name in ("isnan", "isinf", "isfinite", "logical_not", "signbit"):
    _test(_name, getattr(np, _name))


@defines("elementwise", "abs absolute")
def absolute(x: Array) -> Array:
    """The distance from zero."""
    return np.asarray(np.abs(x))


@defines("elementwise", "round")
def rounded(x: Array, *, decimals: int = 0) -> Array:
    """Rounded to a number of decimals, ties to even."""
    return np.array(x) if is_whole(x.dtype) else like(np.round(wide(x), decimals), x)


@defines("elementwise", alias=Alias.COPY)  # the sum of two lists holds their items
def add(x: Any, other: Any, *, alpha: Any = 1) -> Array:
    """The first plus alpha times the second."""
    dtype = result_type(x, other)
    term = operand(other, dtype)
    return np.asarray(np.add(operand(x, dtype), term if alpha == 1 else term * alpha), dtype)


@defines("elementwise", "sub subtract")
def sub(x: Any, other: Any, *, alpha: Any = 1) -> Array:
    """The first less alpha times the second."""
    dtype = result_type(x, other)
    term = operand(other, dtype)
    return np.asarray(np.subtract(operand(x, dtype), term if alpha == 1 else term * alpha), dtype)


@defines("elementwise", traits=Trait.SUBTRACTS_REVERSED)
def rsub(x: Any, other: Any, *, alpha: Any = 1) -> Array:
    """The second less alpha times the first."""
    return sub(other, x, alpha=alpha)


@defines("elementwise", "div divide")
def div(x: Any, other: Any, *, rounding_mode: str | None = None) -> Array:
    """The true quotient, or one that is rounded down or toward zero."""
    dtype = result_type(x, other, 1.0 if rounding_mode is None else False)
    a, b = operand(x, dtype), operand(other, dtype)
    require_divisor(other, dtype)
    if rounding_mode is None:
        quotient = np.divide(a, b)
    elif rounding_mode == "floor":
        quotient = np.floor_divide(a, b)
    else:
        quotient = np.floor_divide(a - np.fmod(a, b), b) if is_whole(dtype) else np.trunc(a / b)
    return np.asarray(quotient, dtype)


@defines("elementwise", "pow")
def power(x: Any, exponent: Any, *, overload: str = "") -> Array:
    """The first to the power of the second."""
    dtype = result_type(x, exponent)
    base = operand(x, dtype)
    if overload == "Tensor_Scalar" and exponent in (2, 3):  # NumPy's general power is many times slower
        return np.asarray(base * base if exponent == 2 else base * base * base, dtype)
    return np.asarray(np.power(base, operand(exponent, dtype)), dtype)


@defines("elementwise")
def addcmul(x: Array, a: Array, b: Array, *, value: Any = 1) -> Array:
    """x + value a b."""
    dtype = result_type(x, a, b)
    return np.asarray(operand(x, dtype) + value * operand(a, dtype) * operand(b, dtype), dtype)


@defines("elementwise")
def lerp(x: Array, end: Array, weight: Any) -> Array:
    """The point a share of the way from the first to the second."""
    require_same_dtype(x, end)
    start = wide(x)
    return like(start + weight * (wide(end) - start), x)


@defines("elementwise", when=lambda node: len(node.inputs) == 3, traits=Trait.SELECTS)
def where(condition: Array, x: Any, other: Any) -> Array:
    """The first where the condition holds, and the second elsewhere."""
    dtype = result_type(x, other)
    return np.where(condition, np.asarray(x, dtype), np.asarray(other, dtype))


@defines("elementwise", traits=Trait.SELECTS)
def masked_fill(x: Array, mask: Array, value: Any) -> Array:
    """A copy with a value where the mask is true."""
    return np.where(mask, like(value, x), x)


@defines("elementwise", "clamp clip", traits=Trait.LIMITS)
def clamp(x: Array, min: Any = None, max: Any = None) -> Array:
    """The value, held between two bounds."""
    dtype = result_type(x, min, max)
    result = operand(x, dtype)
    if min is not None:
        result = np.maximum(result, operand(min, dtype))
    if max is not None:
        result = np.minimum(result, operand(max, dtype))
    return np.asarray(result, dtype)


@defines("elementwise", traits=Trait.LIMITS)
def clamp_min(x: Array, min: Any) -> Array:
    """The value, held above a bound."""
    return clamp(x, min)


@defines("elementwise", traits=Trait.LIMITS)
def clamp_max(x: Array, max: Any) -> Array:
    """The value, held below a bound."""
    return clamp(x, None, max)


@defines("nn")
def hardtanh(x: Array, *, min_val: Any = -1, max_val: Any = 1) -> Array:
    """x, held between two numbers."""
    return like(np.clip(wide(x), min_val, max_val), x)


@defines("nn")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    """x times the normal distribution function at x."""
    return like(activations.gelu(wide(x), approximate), x)


@defines("nn")
def leaky_relu(x: Array, *, negative_slope: float = 0.01) -> Array:
    """x where it is positive, and else x times a small slope."""
    return like(activations.leaky_relu(wide(x), negative_slope), x)


@defines("nn")
def elu(x: Array, *, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    """x where it is positive, and else alpha (exp(x) - 1), with scales for the result and the exponent."""
    value = wide(x)
    result = activations.elu(value if input_scale == 1 else np.where(value > 0, value, value * input_scale), alpha)
    return like(result if scale == 1 else result * scale, x)


@defines("nn")
def prelu(x: Array, weight: Array) -> Array:
    """A leaky ReLU with a slope for each channel."""
    require_same_dtype(x, weight)
    if x.ndim > 1 and weight.size > 1:
        x = with_channels(x, weight.reshape(-1))
    return like(activations.prelu(wide(x), per_channel(wide(weight), x) if x.ndim else wide(weight).reshape(())), x)


@defines("nn")
def softplus(x: Array, *, beta: float = 1, threshold: float = 20) -> Array:
    """log(1 + exp(beta x)) / beta, and x itself above a threshold."""
    scaled = wide(x) * beta
    return like(np.where(scaled > threshold, wide(x), activations.softplus(scaled) / beta), x)


@defines("nn")
def glu(x: Array, *, dim: int = -1) -> Array:
    """The first half of an axis, gated by the sigmoid of the second half."""
    return like(activations.glu(wide(x), dim), x)


@updates()
def add_(x: Array, other: Any, *, alpha: Any = 1) -> Array:
    """Adds alpha times the second in place."""
    return store(x, add(x, other, alpha=alpha))


@updates()
def sub_(x: Array, other: Any, *, alpha: Any = 1) -> Array:
    """Subtracts alpha times the second in place."""
    return store(x, sub(x, other, alpha=alpha))


@updates()
def div_(x: Array, other: Any, *, rounding_mode: str | None = None) -> Array:
    """Divides in place."""
    return store(x, div(x, other, rounding_mode=rounding_mode))


@updates()
def pow_(x: Array, exponent: Any) -> Array:
    """Raises to a power in place."""
    return store(x, power(x, exponent))


@updates()
def masked_fill_(x: Array, mask: Array, value: Any) -> Array:
    """Writes a value where the mask is true."""
    return store(x, masked_fill(x, mask, value))


@updates("clamp_ clip_")
def clamp_(x: Array, min: Any = None, max: Any = None) -> Array:
    """Holds the values between two bounds in place."""
    return store(x, clamp(x, min, max))


@updates()
def hardtanh_(x: Array, *, min_val: Any = -1, max_val: Any = 1) -> Array:
    """Holds the values between two numbers in place."""
    return store(x, hardtanh(x, min_val=min_val, max_val=max_val))


@updates()
def leaky_relu_(x: Array, *, negative_slope: float = 0.01) -> Array:
    """The leaky ReLU in place."""
    return store(x, leaky_relu(x, negative_slope=negative_slope))


@updates()
def elu_(x: Array, *, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    """The ELU in place."""
    return store(x, elu(x, alpha=alpha, scale=scale, input_scale=input_scale))
