"""The one table from core ops to ONNX, with its elementwise ops.

An entry takes the emitter and then the op's own operands and options, and must give NumPy's dtype and values. An op
with no entry, or with an option that its entry lacks, is written through its decomposition. `numbers`,
`reductions`, `shapes`, `products` and `layers` add the other entries.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from jitscope.base.dtypes import float_info, is_float
from jitscope.exporters.onnx import integers
from jitscope.exporters.onnx.arrays import (
    BOOL,
    FLOAT64,
    INT64,
    Array,
    Emitter,
    NoForm,
    example,
    promoted,
    weak,
)

F = TypeVar("F", bound=Callable[..., Any])
TABLE: dict[str, Callable[..., Any]] = {}


def writes(*names: str) -> Callable[[F], F]:
    def register(entry: F) -> F:
        TABLE.update(dict.fromkeys(names, entry))
        return entry

    return register


def call(e: Emitter, name: str, *operands: Any, **options: Any) -> Any:
    """Another entry. Arithmetic on plain numbers is done at once."""
    if name in _UFUNCS and all(isinstance(each, int | float) for each in operands):
        return getattr(np, name)(*operands).item()
    return TABLE[name](e, *operands, **options)


def where(e: Emitter, condition: Any, x: Any, y: Any) -> Array:
    x, y = (e.array(each) if isinstance(each, tuple | list) else each for each in (x, y))
    dtype = promoted(x, y)
    x, y = (np.where(True, each, np.zeros((), dtype)) if type(each) is int else each for each in (x, y))  # may wrap
    condition, x, y = e.array(condition, BOOL), e.array(x, dtype), e.array(y, dtype)
    if dtype == BOOL:  # for which onnxruntime has no kernel
        return e.op("Or", e.op("And", condition, x), e.op("And", e.op("Not", condition), y))
    return e.op("Where", condition, x, y)


def _is_rounded_up(e: Emitter, rest: Array, y: Array) -> Array:
    """Whether a division by `y` that rounded towards 0, and left `rest`, was of a negative quotient."""
    return e.op("Less", e.op("Mul", e.op("Sign", rest), e.op("Sign", y)), y.like(0))


def _remainder(e: Emitter, x: Array, y: Array) -> Array:
    rest = e.op("Mod", x, y, fmod=1)
    rest = e.op("Where", _is_rounded_up(e, rest, y), e.op("Add", rest, y), rest)
    return e.op("Mul", e.op("Abs", rest), e.op("Sign", y))  # a zero has the sign of y too


def _floor_divide(e: Emitter, x: Array, y: Array) -> Array:
    """The plain quotient stands in for a division by 0, and gives a zero its sign."""
    rest, plain, zero = e.op("Mod", x, y, fmod=1), e.op("Div", x, y), x.like(0)
    near = e.op("Sub", e.op("Div", e.op("Sub", x, rest), y), e.array(_is_rounded_up(e, rest, y), x.dtype))
    whole = e.op("Floor", near)
    whole = e.op("Add", whole, e.array(e.op("Greater", e.op("Sub", near, whole), x.like(0.5)), x.dtype))
    size = e.op("Abs", e.op("Where", e.op("Equal", y, zero), plain, whole))
    return e.op("Mul", size, e.op("Sign", e.op("Add", plain, e.op("Reciprocal", plain))))


def _power(e: Emitter, x: Array, y: Array) -> Array:
    """NumPy takes a square root for the one exponent 0.5, which differs at -inf."""
    return e.op("Sqrt", x) if y.value is None and not y.ndim and y.constant == 0.5 else e.op("Pow", x, y)


def _log1p(e: Emitter, x: Array) -> Array:
    """The quotient makes up for the digits that are lost in 1 + x."""
    total = e.op("Add", x, one := x.like(1))
    scaled = e.op("Mul", e.op("Log", total), e.op("Div", x, e.op("Sub", total, one)))
    return e.op("Where", e.op("Or", e.op("Equal", total, one), e.op("Equal", x, x.like(np.inf))), x, scaled)


def _expm1(e: Emitter, x: Array) -> Array:
    half = e.op("Tanh", e.op("Mul", x, x.like(0.5)))
    near = e.op("Div", e.op("Add", half, half), e.op("Sub", x.like(1), half))
    return e.op("Where", e.op("Less", e.op("Abs", x), x.like(0.5)), near, e.op("Sub", e.op("Exp", x), x.like(1)))


def _logaddexp(e: Emitter, x: Array, y: Array) -> Array:
    gap = e.op("Where", e.op("Equal", x, y), x.like(0), e.op("Abs", e.op("Sub", x, y)))
    return e.op("Add", e.op("Max", x, y), _log1p(e, e.op("Exp", e.op("Neg", gap))))


def _hypot(e: Emitter, x: Array, y: Array) -> Array:
    """Without the squares, which would overflow."""
    large, small = (e.op(op, e.op("Abs", x), e.op("Abs", y)) for op in ("Max", "Min"))
    ratio = e.op("Where", e.op("Equal", large, small), x.like(1), e.op("Div", small, large))
    result = e.op("Mul", large, e.op("Sqrt", e.op("Add", e.op("Mul", ratio, ratio), x.like(1))))
    return e.op("Where", e.op("Or", _is_infinite(e, x), _is_infinite(e, y)), x.like(np.inf), result)


def _plain(op: str, on_bools: str = "", **attrs: Any) -> Callable[..., Array]:
    def entry(e: Emitter, *xs: Array) -> Array:
        if xs[0].dtype == BOOL and on_bools:
            return e.op(on_bools, *xs)
        return e.op(op, *xs, **attrs)

    return entry


def _ordering(op: str) -> Callable[..., Array]:
    return lambda e, *xs: e.op(op, *(e.array(x, INT64) if x.dtype == BOOL else x for x in xs))


def _logical(op: str) -> Callable[..., Array]:
    return lambda e, *xs: e.op(op, *(e.array(x, BOOL) for x in xs))


def _on_floats(entry: Callable[..., Array], otherwise: Callable[..., Array] = lambda e, x: x) -> Callable[..., Array]:
    return lambda e, *xs: (entry if is_float(xs[0].dtype) else otherwise)(e, *xs)


def _times(factor: float, op: str = "Identity") -> Callable[..., Array]:
    return lambda e, x: e.op("Mul", e.op(op, x), x.like(factor))


def _is_infinite(e: Emitter, x: Array) -> Array:
    return e.op("Equal", e.op("Abs", x), x.like(np.inf))


def _never(e: Emitter, x: Array) -> Array:
    return e.op("Not", e.op("Equal", x, x))


_SAME = {name: name.title() for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")}
_SAME |= {f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_SAME |= {"subtract": "Sub", "divide": "Div", "float_power": "Pow", "negative": "Neg", "fabs": "Abs"}
_SAME |= {"positive": "Identity", "conjugate": "Identity", "equal": "Equal"}
_UFUNCS: dict[str, Callable[..., Array]] = {
    **{name: _plain(op) for name, op in _SAME.items()},
    **{f"bitwise_{op.lower()}": _plain(f"Bitwise{op}", op) for op in ("And", "Or", "Xor")},
    **{f"logical_{op.lower()}": _logical(op) for op in ("And", "Or", "Xor", "Not")},
    **{op.lower().replace("or", "_"): _ordering(op) for op in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")},
    **{name: _on_floats(_plain(op)) for name, op in (("floor", "Floor"), ("ceil", "Ceil"), ("rint", "Round"))},
    **dict.fromkeys(("deg2rad", "radians"), _times(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _times(180 / math.pi)),
    "add": _plain("Add", "Or"),
    "multiply": _plain("Mul", "And"),
    "maximum": _plain("Max", "Or"),
    "minimum": _plain("Min", "And"),
    "absolute": _plain("Abs", "Identity"),
    "invert": _plain("BitwiseNot", "Not"),
    "fmod": _on_floats(_plain("Mod", fmod=1), integers.fmod),
    "remainder": _on_floats(_remainder, integers.remainder),
    "floor_divide": _on_floats(_floor_divide, integers.floor_divide),
    "power": _on_floats(_power, integers.power),
    "sign": _on_floats(lambda e, x: e.op("Where", _never(e, x), x, e.op("Sign", x)), _plain("Sign")),
    "log1p": _log1p,
    "expm1": _expm1,
    "logaddexp": _logaddexp,
    "log2": _times(1 / math.log(2), "Log"),
    "log10": _times(1 / math.log(10), "Log"),
    "exp2": lambda e, x: e.op("Pow", x.like(2), x),
    "square": lambda e, x: e.op("Mul", x, x),
    "reciprocal": lambda e, x: e.op("Div", x.like(1), x),
    "hypot": _hypot,
    "not_equal": lambda e, x, y: e.op("Not", e.op("Equal", x, y)),
    "trunc": _on_floats(lambda e, x: e.op("Mul", e.op("Sign", x), e.op("Floor", e.op("Abs", x)))),
    "isnan": _never,
    "isinf": _on_floats(_is_infinite, _never),
    "isfinite": _on_floats(lambda e, x: e.op("Less", e.op("Abs", x), x.like(np.inf)), lambda e, x: e.op("Equal", x, x)),
    "fmax": lambda e, x, y: where(e, e.op("Or", e.op("Greater", x, y), _never(e, y)), x, y),
    "fmin": lambda e, x, y: where(e, e.op("Or", e.op("Less", x, y), _never(e, y)), x, y),
}


_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_IN_FLOAT32 = ("floor_divide", "log1p", "expm1", "logaddexp", "hypot", "log2", "log10")
"""Entries of several steps, which would lose too much if each step were rounded to a narrower float."""


def _with_python_int(e: Emitter, name: str, operands: Sequence[Any], dtype: np.dtype) -> Array | None:
    """A comparison of integers of a `dtype` with a Python int that may lie outside it. None if there is no such int."""
    for number, other in (operands, operands[::-1]):
        if type(number) is int and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            x = e.array(other)
            is_true = getattr(np, name)(*(each if each is number else np.zeros((), dtype) for each in operands))
            return e.op("Equal", x, x) if is_true else _never(e, x)
        if isinstance(number, Array) and number.weak and dtype.itemsize < 8:
            return _UFUNCS[name](e, *(e.array(x, INT64) for x in operands))
    return None


def _ufunc(name: str, e: Emitter, *operands: Any, dtype: Any = None, casting: Any = None, order: Any = None) -> Array:
    """NumPy itself says in which dtypes it would compute. Python's numbers among themselves give a Python number."""
    examples = [example(e.array(x) if isinstance(x, tuple | list) else x) for x in operands]
    is_weak = all(type(each) in (bool, int, float) for each in examples)
    as_numbers = is_weak and name in ("add", "subtract", "multiply", "negative")
    kinds = [
        (int if as_numbers else BOOL) if type(x) is bool else type(x) if type(x) in (int, float) else x.dtype
        for x in examples
    ]
    if is_weak:
        kinds = [np.dtype(each) for each in kinds]
    signature = {} if dtype is None else {"signature": (*[None] * len(kinds), np.dtype(dtype)), "casting": "unsafe"}
    *dtypes, _ = getattr(np, name).resolve_dtypes((*kinds, None), **signature)
    if len(set(dtypes)) > 1 or dtypes[0].kind in "cOUS":
        raise NoForm(f"ONNX does not compute it in {' and '.join(map(str, dict.fromkeys(dtypes)))}")
    common, result = dtypes[0], None
    if name in _COMPARISONS and common.kind in "iu":
        result = _with_python_int(e, name, operands, common)
    if result is None:
        arrays = [e.array(x, common) for x in operands]
        if name in _IN_FLOAT32 and is_float(common) and common.itemsize < 4:
            result = e.array(_UFUNCS[name](e, *(e.array(x, np.dtype(np.float32)) for x in arrays)), common)
        else:
            result = _UFUNCS[name](e, *arrays)
    if all(is_small(e, x) for x in operands) and name != "power" and result.dtype == INT64:
        e.small.add(result.value)
    return weak(result) if is_weak else result


def is_small(e: Emitter, number: Any) -> bool:
    """Whether an integer is a modest constant, or follows from those and from sizes."""
    return number.value in e.small if isinstance(number, Array) else isinstance(number, int) and abs(number) < 1 << 16


TABLE.update((name, functools.partial(_ufunc, name)) for name in _UFUNCS)
writes("where")(where)


def floats(e: Emitter, x: Any) -> Array:
    x = e.array(x)
    return x if is_float(x.dtype) else e.array(x, FLOAT64)


@writes("erf")
def _erf(e: Emitter, x: Any) -> Array:
    return e.op("Erf", floats(e, x))


@writes("isneginf")
def _isneginf(e: Emitter, x: Any) -> Array:
    return call(e, "equal", floats(e, x), -math.inf)


@writes("isposinf")
def _isposinf(e: Emitter, x: Any) -> Array:
    return call(e, "equal", floats(e, x), math.inf)


@writes("nan_to_num")
def _nan_to_num(e: Emitter, x: Array, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    if not is_float(x.dtype):
        return x
    most = float(float_info(x.dtype).max)
    result = where(e, _isposinf(e, x), e.array(most if posinf is None else posinf, x.dtype), x)
    result = where(e, _isneginf(e, x), e.array(-most if neginf is None else neginf, x.dtype), result)
    return where(e, _never(e, x), e.array(nan, x.dtype), result)


@writes("clip")
def _clip(e: Emitter, a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Array:
    """A Python int that lies beyond the end of an integer dtype bounds nothing on that side."""
    x = e.array(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if x.dtype.kind in "iu":
        low = _within(e, low, "maximum", np.iinfo(x.dtype).min)
        high = _within(e, high, "minimum", np.iinfo(x.dtype).max)
    given = [e.array(each) if isinstance(each, tuple | list) else each for each in (x, low, high) if each is not None]
    x = e.array(x, promoted(*given))
    x = x if low is None else call(e, "maximum", x, low)
    return x if high is None else call(e, "minimum", x, high)


def _within(e: Emitter, bound: Any, name: str, end: int) -> Any:
    """The "maximum" or "minimum" of a Python int and the end of a dtype. Any other bound stays as it is."""
    if type(bound) is int:
        return max(bound, end) if name == "maximum" else min(bound, end)
    return call(e, name, bound, min(end, np.iinfo(INT64).max)) if type(example(bound)) is int else bound


@writes("round")
def _round(e: Emitter, a: Array, decimals: int = 0) -> Array:
    if a.dtype == BOOL:
        return e.array(a, np.round(np.ones(1, BOOL), decimals).dtype)
    if not is_float(a.dtype) and decimals >= 0:
        return a
    if not decimals:
        return e.op("Round", a)
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    scale = 10.0 ** abs(decimals)
    return e.array(call(e, back, e.op("Round", call(e, there, a, scale)), scale), a.dtype)


@writes("astype")
def _astype(e: Emitter, x: Any, dtype: Any, order: Any = None, casting: Any = None, copy: bool = True) -> Array:
    return e.array(x, np.dtype(dtype))
