"""exp, log, tanh and erf on vectors of float32, to a few units in the last place, and the formulas' language."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.backends.formulas import FORMULAS, render
from jitscope.backends.native.vectors import BOOL, FLOAT32, INT32, Function, Vector
from jitscope.ops.nn.activations import ERF_FIT

_INTRINSICS = ("sqrt", "floor", "ceil", "trunc", "rint", "fabs", "copysign")
_LN2_HIGH = 0.693359375  # so few bits that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to a whole number, which is then in the sum's low bits
_ROUNDER_BITS = int(np.float32(_ROUNDER).view(np.int32))


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    return functools.reduce(lambda sum_, c: sum_.times_plus(x, c), coefficients[-2::-1], x.like(coefficients[-1]))


def _reduced(x: Vector) -> tuple[Vector, Vector]:
    """n and m for which exp(x) is 2ⁿ (1 + m)."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    rest = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    series = _polynomial(rest, [1 / math.factorial(k) for k in range(2, 8)])
    return shifted.bits(INT32) - _ROUNDER_BITS, (rest * rest).times_plus(series, rest)


def _two_to(n: Vector) -> Vector:
    return (n + 127).binary("<<", 23).bits(FLOAT32)


def _at_most(x: Vector, limit: float) -> Vector:
    return x.where(x > limit, limit)  # NaN stays


def exp(x: Vector) -> Vector:
    """The power of two is applied in halves, so that subnormal results and overflow come out by themselves."""
    vanishes = x < -104  # these are kept out of the arithmetic, which some processors do slowly on underflow
    n, m = _reduced(_at_most(x, 89).where(vanishes, 0))
    half = n.binary(">>", 1)
    return ((m + 1) * _two_to(half) * _two_to(n - half)).where(vanishes, 0)


def tanh(x: Vector) -> Vector:
    size = _at_most(x.intrinsic("fabs"), 10)
    n, m = _reduced(size + size)
    scale = _two_to(n)
    expm1 = scale.times_plus(m, scale - 1)
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x)


def erf(x: Vector) -> Vector:
    size = _at_most(x.intrinsic("fabs"), 4.5)
    return tanh(size * _polynomial(size * size, ERF_FIT)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    is_subnormal = x < float(np.finfo(np.float32).tiny)
    bits = x.where(is_subnormal, x * 2.0**24).bits(INT32)
    n = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))).binary(">>", 23)
    mantissa = (bits - n.binary("<<", 23)).bits(FLOAT32)  # from √½ to √2
    power, ratio = n.where(is_subnormal, n - 24).astype(FLOAT32), (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / k for k in range(1, 11, 2)])
    result = power.times_plus(_LN2_HIGH, power.times_plus(_LN2_LOW, series))
    result = x.where(x < math.inf, result)
    return result.where(x.binary("==", 0), -math.inf).where(x < 0, math.nan)


_OF_FLOAT32 = {function.__name__: function for function in (exp, log, tanh, erf)}


class Vectors(NamedTuple):
    """The language of `formulas.render`, for sources of one dtype."""

    function: Function
    dtype: np.dtype

    def literal(self, number: float) -> Vector:
        return self.function.constant(number, self.dtype)

    def apply(self, name: str, *operands: Any) -> Vector:
        first, *others = operands
        match name:
            case "?":
                return others[1].where(first.astype(BOOL), others[0])
            case "T":
                return first.astype(self.dtype)
            case "negative":
                return first.new(f"fneg {first}") if self.dtype.kind == "f" else self.literal(0) - first
            case "!":
                return first.astype(BOOL).binary("^", 1)
            case "~":
                return first.binary("^", -1)
            case "&&" | "||":
                return first.astype(BOOL).binary(name[0], others[0].astype(BOOL))
        if name in _INTRINSICS:
            return first.intrinsic(name, *others)
        if name in _OF_FLOAT32 and self.dtype == FLOAT32:
            return _OF_FLOAT32[name](first)
        if name.isidentifier():
            raise NotImplementedError(name)
        return first.binary(name, others[0])


def evaluate(op: str, sources: Sequence[Vector]) -> Vector:
    dtype = sources[-1].dtype
    return render(FORMULAS[dtype.kind][op], dtype.kind, sources, Vectors(sources[0].function, dtype))


@functools.cache
def has_formula(op: str, dtype: np.dtype) -> bool:
    """Whether an op can be compiled for sources of a dtype. NumPy's own sin, pow and float64 exp stay in use."""
    try:
        evaluate(op, [Function(1).constant(0, dtype)] * 3)
    except (KeyError, NotImplementedError):
        return False
    return True
