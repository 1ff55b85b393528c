"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from jitscope.dialects.onnx import inference
from jitscope.dialects.onnx.ops.common import Array, defines, like, wide
from jitscope.dialects.onnx.protos import DTYPES, dtype_of
from jitscope.ir.graph import Node
from jitscope.ir.types import Tensor
from jitscope.ops import shapes
from jitscope.ops.nn import activations as nn
from jitscope.ops.record import Trait

unary = defines("elementwise", shapes.like_first)
activation = defines("nn", shapes.like_first)
arithmetic = defines("elementwise", inference.arithmetic)
predicate = defines("elementwise", inference.comparison)


@arithmetic
def Add(a: Array, b: Array) -> Array:
    """The sum."""
    return a + b


@defines("elementwise", inference.arithmetic, traits=Trait.SUBTRACTS)
def Sub(a: Array, b: Array) -> Array:
    """The difference."""
    return a - b


@arithmetic
def Mul(a: Array, b: Array) -> Array:
    """The product."""
    return a * b


@arithmetic
def BitwiseAnd(a: Array, b: Array) -> Array:
    """The bits set in both."""
    return a & b


@arithmetic
def BitwiseOr(a: Array, b: Array) -> Array:
    """The bits set in either."""
    return a | b


@arithmetic
def BitwiseXor(a: Array, b: Array) -> Array:
    """The bits set in just one."""
    return a ^ b


@predicate
def Equal(a: Array, b: Array) -> Array:
    """Whether they are equal."""
    return a == b


@predicate
def Less(a: Array, b: Array) -> Array:
    """Whether the first is less."""
    return a < b


@predicate
def LessOrEqual(a: Array, b: Array) -> Array:
    """Whether the first is less or equal."""
    return a <= b


@predicate
def Greater(a: Array, b: Array) -> Array:
    """Whether the first is greater."""
    return a > b


@predicate
def GreaterOrEqual(a: Array, b: Array) -> Array:
    """Whether the first is greater or equal."""
    return a >= b


@predicate
def And(a: Array, b: Array) -> Array:
    """Whether both are true."""
    return a & b


@predicate
def Or(a: Array, b: Array) -> Array:
    """Whether either is true."""
    return a | b


@predicate
def Xor(a: Array, b: Array) -> Array:
    """Whether just one is true."""
    return a ^ b


@predicate
def IsNaN(x: Array) -> Array:
    """Whether it is NaN."""
    return np.isnan(x)


@unary
def Not(x: Array) -> Array:
    """Whether it is false."""
    return ~x


@unary
def BitwiseNot(x: Array) -> Array:
    """Every bit turned."""
    return ~x


@unary
def Neg(x: Array) -> Array:
    """The value with its sign turned."""
    return -x


@unary
def Abs(x: Array) -> Array:
    """The distance from zero."""
    return np.abs(x)


@unary
def Sign(x: Array) -> Array:
    """-1, 0 or 1."""
    return np.sign(x)


@unary
def Reciprocal(x: Array) -> Array:
    """One over the value."""
    return np.reciprocal(x)


@unary
def Floor(x: Array) -> Array:
    """Rounded down."""
    return np.floor(x)


@unary
def Ceil(x: Array) -> Array:
    """Rounded up."""
    return np.ceil(x)


@unary
def Round(x: Array) -> Array:
    """Rounded to the nearest whole number, ties to even."""
    return np.rint(x)


@unary
def Sqrt(x: Array) -> Array:
    """The square root."""
    return np.sqrt(x)


@unary
def Exp(x: Array) -> Array:
    """e to the power of the value."""
    return np.exp(x)


@unary
def Expm1(x: Array) -> Array:
    """exp(x) - 1, exact near zero."""
    return np.expm1(x)


@unary
def Log(x: Array) -> Array:
    """The natural logarithm."""
    return np.log(x)


@unary
def Log1p(x: Array) -> Array:
    """log(1 + x), exact near zero."""
    return np.log1p(x)


@unary
def Erf(x: Array) -> Array:
    """The error function."""
    return like(nn.erf(x), x)


@unary
def Sin(x: Array) -> Array:
    """The sine."""
    return np.sin(x)


@unary
def Cos(x: Array) -> Array:
    """The cosine."""
    return np.cos(x)


@unary
def Tan(x: Array) -> Array:
    """The tangent."""
    return np.tan(x)


@unary
def Sinh(x: Array) -> Array:
    """The hyperbolic sine."""
    return np.sinh(x)


@unary
def Cosh(x: Array) -> Array:
    """The hyperbolic cosine."""
    return np.cosh(x)


@unary
def Tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(x)


@unary
def Asin(x: Array) -> Array:
    """The inverse sine."""
    return np.arcsin(x)


@unary
def Acos(x: Array) -> Array:
    """The inverse cosine."""
    return np.arccos(x)


@unary
def Atan(x: Array) -> Array:
    """The inverse tangent."""
    return np.arctan(x)


@unary
def Asinh(x: Array) -> Array:
    """The inverse hyperbolic sine."""
    return np.arcsinh(x)


@unary
def Acosh(x: Array) -> Array:
    """The inverse hyperbolic cosine."""
    return np.arccosh(x)


@unary
def Atanh(x: Array) -> Array:
    """The inverse hyperbolic tangent."""
    return np.arctanh(x)


@activation
def Relu(x: Array) -> Array:
    """x where it is positive, and else 0."""
    return nn.relu(x)


@activation
def Sigmoid(x: Array) -> Array:
    """The logistic function."""
    return nn.sigmoid(x)


@activation
def Gelu(x: Array, *, approximate: str = "none") -> Array:
    """x times the normal distribution function at x."""
    return like(nn.gelu(x, approximate), x)


@activation
def LeakyRelu(x: Array, *, alpha: float = 0.01) -> Array:
    """x where it is positive, and else alpha x."""
    return nn.leaky_relu(x, alpha)


@activation
def Elu(x: Array, *, alpha: float = 1.0) -> Array:
    """x where it is positive, and else alpha (exp(x) - 1)."""
    return nn.elu(x, alpha)


@activation
def Celu(x: Array, *, alpha: float = 1.0) -> Array:
    """An ELU whose slope is continuous at 0."""
    return nn.celu(x, alpha)


@activation
def Selu(x: Array, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Array:
    """A scaled ELU."""
    return gamma * nn.elu(x, alpha)


@activation
def Softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return nn.softplus(x)


@activation
def Softsign(x: Array) -> Array:
    """x / (1 + |x|)."""
    return nn.softsign(x)


@activation
def Mish(x: Array) -> Array:
    """x times the tanh of its softplus."""
    return nn.mish(x)


@activation
def Swish(x: Array, *, alpha: float = 1.0) -> Array:
    """x times the sigmoid of alpha x."""
    return nn.silu(x) if alpha == 1 else x * nn.sigmoid(alpha * x)


@activation
def HardSigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    """A straight ramp from 0 to 1."""
    return like(np.clip(alpha * x + beta, 0, 1), x)


@activation
def HardSwish(x: Array) -> Array:
    """x times its hard sigmoid."""
    return like(nn.hardswish(x), x)


@activation
def ThresholdedRelu(x: Array, *, alpha: float = 1.0) -> Array:
    """x where it is above alpha, and else 0."""
    return np.where(x > alpha, x, 0)


@activation
def Shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    """0 near zero, and elsewhere x moved toward zero."""
    return like(np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)), x)


@activation
def PRelu(x: Array, slope: Array) -> Array:
    """x where it is positive, and else x times a slope."""
    return nn.prelu(x, slope)


@arithmetic
def Div(a: Array, b: Array) -> Array:
    """The quotient. That of integers is rounded toward zero."""
    if a.dtype.kind in "iu":
        return (a - np.fmod(a, b)) // b
    return a / b


@arithmetic
def Mod(a: Array, b: Array, *, fmod: int = 0) -> Array:
    """The remainder, with the sign of the divisor, or with `fmod` that of the dividend."""
    return np.fmod(a, b) if fmod else a % b


@defines("elementwise", inference.power)
def Pow(a: Array, b: Array) -> Array:
    """The first to the power of the second, in the dtype of the first."""
    if b.size == 1 and b.ndim <= a.ndim:  # np.power takes a hundred times as long on negative numbers
        if b.item() == 2:
            return a * a
        if b.item() == 3:
            return a * a * a
    if a.dtype.kind not in "iu":
        return like(np.power(wide(a), b if b.dtype.kind in "iu" else like(b, wide(a))), a)
    if b.dtype.kind in "iu":
        return like(np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b).astype(np.int64))), a)
    return like(np.power(a, wide(b)), a)


@arithmetic
def BitShift(a: Array, b: Array, *, direction: str) -> Array:
    """The bits moved up or down."""
    return a << b if direction == "LEFT" else a >> b


@arithmetic
def Sum(x: Array, y: Array = None, *others: Array) -> Array:
    """The sum of any number of tensors."""
    total = x.copy() if y is None else x + y
    for other in others:
        total = total + other
    return total


@arithmetic
def Mean(x: Array, y: Array = None, *others: Array) -> Array:
    """The mean of any number of tensors."""
    return x.copy() if y is None else Sum(x, y, *others) / (2 + len(others))


@defines("elementwise", inference.arithmetic, traits=Trait.LIMITS)
def Max(x: Array, y: Array = None, *others: Array) -> Array:
    """The greatest of any number of tensors."""
    result = x.copy() if y is None else np.maximum(x, y)
    for other in others:
        result = np.maximum(result, other)
    return result


@defines("elementwise", inference.arithmetic, traits=Trait.LIMITS)
def Min(x: Array, y: Array = None, *others: Array) -> Array:
    """The least of any number of tensors."""
    result = x.copy() if y is None else np.minimum(x, y)
    for other in others:
        result = np.minimum(result, other)
    return result


@defines("elementwise", shapes.like_first, traits=Trait.LIMITS)
def Clip(x: Array, min: Array = None, max: Array = None) -> Array:
    """The value, held between two bounds."""
    if min is None and max is None:
        return x.copy()
    return like(np.clip(x, min, max), x)


@predicate
def IsInf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    """Whether it is infinite."""
    if detect_negative and detect_positive:
        return np.isinf(x)
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


@defines("elementwise", inference.selection, traits=Trait.SELECTS)
def Where(condition: Array, x: Array, y: Array) -> Array:
    """x where the condition holds, and y elsewhere."""
    return np.where(condition, x, y)


STRING = DTYPES[8]
NARROW = DTYPES[16:]
"""The dtypes that NumPy has from ml_dtypes. Not every pair of them has a cast, so they go through float32."""
FLOAT8 = DTYPES[17:21]
FLOAT8_LIMITS = tuple(float(ml_dtypes.finfo(dtype).max) for dtype in FLOAT8)


def convert(x: Array, dtype: np.dtype, saturate: int) -> Array:
    if x.dtype in NARROW:
        x = x.astype(np.float32)
    if dtype == STRING:
        return np.asarray(x).astype(str).astype(STRING)
    if x.dtype == STRING:
        x = x.astype(np.int64 if dtype.kind in "iu" else np.float64)
    if saturate and dtype in FLOAT8:
        limit = FLOAT8_LIMITS[FLOAT8.index(dtype)]
        x = np.clip(x.astype(np.float64), -limit, limit)
    return x.astype(dtype)


def _rounds_to_nearest(node: Node) -> bool:
    """A cast to float8e8m0, which has only an exponent, rounds by rules of its own."""
    kind, code = node.inputs[-1].type, node.attrs.get("to")
    if node.op == "onnx::CastLike":
        return not isinstance(kind, Tensor) or "e8m0" not in str(kind.dtype)
    return isinstance(code, int) and dtype_of(code) is not None and "e8m0" not in str(dtype_of(code))


@defines("elementwise", when=_rounds_to_nearest, traits=Trait.CAST)
def Cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """The values in another dtype."""
    return convert(x, DTYPES[to], saturate)


@defines("elementwise", when=_rounds_to_nearest, traits=Trait.CAST)
def CastLike(x: Array, target: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    """The values in the dtype of another tensor."""
    return convert(x, target.dtype, saturate)
