"""The one table from core ops to ONNX, with its elementwise ops and reductions.

An entry takes the emitter and then the op's own operands and options, and must give NumPy's dtype and values. An op
with no entry, or with an option that its entry lacks, is written through its decomposition. `shapes` and `layers`
add the other entries.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jitscope.base.dtypes import float_info, is_float
from jitscope.exporters.onnx.arrays import (
    BOOL,
    INT64,
    Array,
    Emitter,
    NoForm,
    Range,
    example,
    is_static,
    promoted,
    static,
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


def _like(x: Array, number: float) -> np.ndarray:
    return np.asarray(number).astype(x.dtype)


def where(e: Emitter, condition: Any, x: Any, y: Any) -> Array:
    x, y = (e.array(each) if isinstance(each, tuple | list) else each for each in (x, y))
    dtype = promoted(x, y)
    condition, x, y = e.array(condition, BOOL), e.array(x, dtype), e.array(y, dtype)
    if dtype == BOOL:  # for which onnxruntime has no kernel
        return e.op("Or", e.op("And", condition, x), e.op("And", e.op("Not", condition), y))
    return e.op("Where", condition, x, y)


def _remainder(e: Emitter, x: Array, y: Array) -> Array:
    if not is_float(x.dtype):
        return e.op("Mod", x, y)
    rest, zero = e.op("Mod", x, y, fmod=1), _like(x, 0)
    has_other_sign = e.op("Less", e.op("Mul", e.op("Sign", rest), e.op("Sign", y)), zero)
    return e.op("Where", has_other_sign, e.op("Add", rest, y), rest)


def _floor_divide(e: Emitter, x: Array, y: Array) -> Array:
    exact = e.op("Div", e.op("Sub", x, _remainder(e, x, y)), y)
    return e.op("Round", exact) if is_float(x.dtype) else exact


def _log1p(e: Emitter, x: Array) -> Array:
    """The quotient makes up for the digits that are lost in 1 + x."""
    total = e.op("Add", x, one := _like(x, 1))
    scaled = e.op("Mul", e.op("Log", total), e.op("Div", x, e.op("Sub", total, one)))
    return e.op("Where", e.op("Or", e.op("Equal", total, one), e.op("Equal", x, _like(x, np.inf))), x, scaled)


def _expm1(e: Emitter, x: Array) -> Array:
    half = e.op("Tanh", e.op("Mul", x, _like(x, 0.5)))
    near = e.op("Div", e.op("Add", half, half), e.op("Sub", _like(x, 1), half))
    return e.op("Where", e.op("Less", e.op("Abs", x), _like(x, 0.5)), near, e.op("Sub", e.op("Exp", x), _like(x, 1)))


def _logaddexp(e: Emitter, x: Array, y: Array) -> Array:
    gap = e.op("Where", e.op("Equal", x, y), _like(x, 0), e.op("Abs", e.op("Sub", x, y)))
    return e.op("Add", e.op("Max", x, y), _log1p(e, e.op("Exp", e.op("Neg", gap))))


def _hypot(e: Emitter, x: Array, y: Array) -> Array:
    """Without the squares, which would overflow."""
    large, small = (e.op(op, e.op("Abs", x), e.op("Abs", y)) for op in ("Max", "Min"))
    ratio = e.op("Where", e.op("Equal", large, small), _like(x, 1), e.op("Div", small, large))
    return e.op("Mul", large, e.op("Sqrt", e.op("Add", e.op("Mul", ratio, ratio), _like(x, 1))))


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
    return lambda e, x: (entry if is_float(x.dtype) else otherwise)(e, x)


def _times(factor: float, op: str = "Identity") -> Callable[..., Array]:
    return lambda e, x: e.op("Mul", e.op(op, x), _like(x, factor))


def _is_infinite(e: Emitter, x: Array) -> Array:
    return e.op("Equal", e.op("Abs", x), _like(x, np.inf))


def _never(e: Emitter, x: Array) -> Array:
    return e.op("Not", e.op("Equal", x, x))


_SAME = {name: name.title() for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sign")}
_SAME |= {f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_SAME |= {"subtract": "Sub", "divide": "Div", "power": "Pow", "float_power": "Pow", "negative": "Neg", "fabs": "Abs"}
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
    "fmod": _plain("Mod", fmod=1),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "log1p": _log1p,
    "expm1": _expm1,
    "logaddexp": _logaddexp,
    "log2": _times(1 / math.log(2), "Log"),
    "log10": _times(1 / math.log(10), "Log"),
    "exp2": lambda e, x: e.op("Pow", _like(x, 2), x),
    "square": lambda e, x: e.op("Mul", x, x),
    "reciprocal": lambda e, x: e.op("Div", _like(x, 1), x),
    "hypot": _hypot,
    "not_equal": lambda e, x, y: e.op("Not", e.op("Equal", x, y)),
    "trunc": _on_floats(lambda e, x: e.op("Mul", e.op("Sign", x), e.op("Floor", e.op("Abs", x)))),
    "isnan": _never,
    "isinf": _on_floats(_is_infinite, _never),
    "isfinite": _on_floats(
        lambda e, x: e.op("Less", e.op("Abs", x), _like(x, np.inf)), lambda e, x: e.op("Equal", x, x)
    ),
    "fmax": lambda e, x, y: where(e, e.op("Or", e.op("Greater", x, y), _never(e, y)), x, y),
    "fmin": lambda e, x, y: where(e, e.op("Or", e.op("Less", x, y), _never(e, y)), x, y),
}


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
    result = _UFUNCS[name](e, *(e.array(x, dtypes[0]) for x in operands))
    return weak(result) if is_weak else result


TABLE.update((name, functools.partial(_ufunc, name)) for name in _UFUNCS)
writes("where")(where)


def floats(e: Emitter, x: Any) -> Array:
    x = e.array(x)
    return x if is_float(x.dtype) else e.array(x, np.dtype(np.float64))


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
    x = where(e, _isposinf(e, x), most if posinf is None else posinf, x)
    return where(e, _never(e, x), nan, where(e, _isneginf(e, x), -most if neginf is None else neginf, x))


@writes("clip")
def _clip(e: Emitter, a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Array:
    for name, *bounds in (("maximum", a_min, min), ("minimum", a_max, max)):
        for bound in (each for each in bounds if each is not None):
            a = call(e, name, a, bound)
    return e.array(a)


@writes("round")
def _round(e: Emitter, a: Array, decimals: int = 0) -> Array:
    if not is_float(a.dtype) and decimals >= 0:
        return a
    scaled = call(e, "multiply", a, 10.0**decimals) if decimals else a
    return e.array(call(e, "divide", e.op("Round", scaled), 10.0**decimals) if decimals else e.op("Round", a), a.dtype)


@writes("astype")
def _astype(e: Emitter, x: Any, dtype: Any, order: Any = None, casting: Any = None, copy: bool = True) -> Array:
    return e.array(x, np.dtype(dtype))


# Reductions


def axes_of(x: Array, axis: Any) -> list[int]:
    axis = static(axis)
    return list(range(x.ndim)) if axis is None else [int(each) % max(x.ndim, 1) for each in np.ravel(axis)]


def reduced(e: Emitter, op: str, x: Array, axis: Any, keepdims: Any) -> Array:
    axes = axes_of(x, axis)
    return e.op(op, x, e.ints(axes), keepdims=int(keepdims)) if axes and x.ndim else x


def _reduction(
    name: str, e: Emitter, a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, initial: Any = None
) -> Array:
    x = e.array(a)
    result_dtype = np.dtype(dtype) if dtype is not None else getattr(np, name)(np.ones(1, x.dtype)).dtype
    op, join = _REDUCTIONS[name]
    if result_dtype == BOOL:
        result = reduced(e, op, e.array(e.array(x, BOOL), np.dtype(np.int32)), axis, keepdims)
        return call(e, "greater", result, 0)
    result = reduced(e, op, e.array(x, result_dtype), axis, keepdims)
    return result if initial is None else call(e, join, result, e.array(initial, result_dtype))


_REDUCTIONS = {
    "sum": ("ReduceSum", "add"),
    "prod": ("ReduceProd", "multiply"),
    "max": ("ReduceMax", "maximum"),
    "min": ("ReduceMin", "minimum"),
    "mean": ("ReduceMean", ""),
    "any": ("ReduceMax", ""),
    "all": ("ReduceMin", ""),
}
TABLE.update((name, functools.partial(_reduction, name)) for name in _REDUCTIONS)


def along(e: Emitter, a: Any, axis: Any) -> tuple[Array, int]:
    """An array and one of its axes. With no axis NumPy takes it flat."""
    x = e.array(a)
    return (e.reshape(x, [-1]), 0) if axis is None else (x, int(static(axis)) % x.ndim)


def _position(op: str, e: Emitter, a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    x, at = along(e, a, axis)
    found = e.op(op, e.array(x, np.dtype(np.int32)) if x.dtype == BOOL else x, axis=at, keepdims=int(keepdims))
    return e.reshape(found, [1] * e.array(a).ndim) if keepdims and axis is None else found


TABLE.update(argmax=functools.partial(_position, "ArgMax"), argmin=functools.partial(_position, "ArgMin"))


@writes("cumsum")
def _cumsum(e: Emitter, a: Any, axis: Any = None, dtype: Any = None) -> Array:
    x, at = along(e, a, axis)
    return e.op("CumSum", e.array(x, np.cumsum(np.ones(1, x.dtype), dtype=dtype).dtype), np.int64(at))


@writes("count_nonzero")
def _count_nonzero(e: Emitter, a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return call(e, "sum", e.array(a, BOOL), axis=axis, keepdims=keepdims)


@writes("linalg.norm")
def _norm(e: Emitter, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = floats(e, x)
    if ord not in (None, "fro") and (len(axes_of(x, axis)) != 1 or ord not in (1, 2, math.inf)):
        raise NoForm(f"ONNX has no norm of the order {ord} over these axes")
    return reduced(e, {1: "ReduceL1", math.inf: "ReduceMax"}.get(ord, "ReduceL2"), e.op("Abs", x), axis, keepdims)


def _sorted(part: int, e: Emitter, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Array:
    x, at = along(e, a, axis)
    found = e.several("TopK", 2, x, e.ints(e.size(x, at)), axis=at, largest=0)[part]
    return e.typed(found, INT64 if part else x.dtype, x.dims)


TABLE.update(sort=functools.partial(_sorted, 0), argsort=functools.partial(_sorted, 1))


@writes("nonzero")
def nonzero(e: Emitter, a: Any) -> tuple[Array, ...]:
    x = e.array(a, BOOL)
    found = e.typed(e.op("NonZero", x), INT64, (x.ndim, None))
    return tuple(e.op("Gather", found, np.int64(axis)) for axis in range(x.ndim))


# Python's own operations on numbers that the run computes


def _number(e: Emitter, x: Any, dtype: Any = None) -> Array:
    x = e.array(x)
    x = e.reshape(x, []) if x.value is not None and x.value.shape != () else x
    return weak(e.array(x, np.dtype(dtype or {"b": bool, "i": np.int64, "u": np.int64}.get(x.dtype.kind, np.float64))))


TABLE.update({f"py.{kind.__name__}": functools.partial(_number, dtype=kind) for kind in (bool, int, float)})
TABLE.update({"method.item": lambda e, x: _number(e, x), "not": lambda e, x: weak(e.op("Not", _number(e, x, bool)))})
for _name in ("sqrt", "exp", "log", "sin", "cos", "tanh", "log2", "log10", "fabs", "isnan", "isinf"):
    TABLE[f"math.{_name}"] = lambda e, x, *, _name=_name: call(e, _name, _number(e, x, float))
for _name in ("floor", "ceil", "trunc"):
    TABLE[f"math.{_name}"] = lambda e, x, *, _name=_name: _number(e, call(e, _name, _number(e, x)), int)


def items_of(e: Emitter, items: Any) -> list[Any]:
    """The items of a sequence, or the rows of an array of a known length."""
    if not isinstance(items, Array):
        return list(items)
    if not isinstance(count := items.dims[0], int):
        raise NoForm("it takes apart an array whose length is known only when the model runs")
    return [e.op("Gather", items, np.int64(at)) for at in range(count)]


def _folding(name: str, e: Emitter, items: Any, start: Any = None) -> Any:
    values = items_of(e, items)
    values = (
        [_number(e, x, bool) if not is_static(x) else bool(static(x)) for x in values] if "logical" in name else values
    )
    return functools.reduce(functools.partial(call, e, name), [*([] if start is None else [start]), *values])


@writes("py.sum")
def _sum(e: Emitter, items: Any, start: Any = 0) -> Any:
    return _folding("add", e, items, start)


@writes("math.prod")
def _product(e: Emitter, items: Any, start: Any = 1) -> Any:
    return _folding("multiply", e, items, start)


@writes("in")
def _is_in(e: Emitter, item: Any, items: Any) -> Any:
    return _folding("logical_or", e, [call(e, "equal", item, each) for each in items_of(e, items)], False)


@writes("method.tolist")
def _tolist(e: Emitter, x: Array) -> Any:
    return [_tolist(e, row) for row in items_of(e, x)] if x.ndim else _number(e, x)


TABLE["py.any"] = functools.partial(_folding, "logical_or", start=False)
TABLE["py.all"] = functools.partial(_folding, "logical_and", start=True)
TABLE["py.max"] = lambda e, *items: _folding("maximum", e, items if items[1:] else items[0])
TABLE["py.min"] = lambda e, *items: _folding("minimum", e, items if items[1:] else items[0])
TABLE["py.divmod"] = lambda e, a, b: (call(e, "floor_divide", a, b), call(e, "remainder", a, b))
TABLE["range"] = lambda e, a, b=None, c=1: Range(0, a, 1) if b is None else Range(a, b, c)


# TorchScript's names for the same
_SCRIPTED = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "floordiv": "floor_divide"}
_SCRIPTED |= {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_SCRIPTED |= {"remainder": "remainder", "neg": "negative", "pow": "power", "sqrt": "math.sqrt", "__not__": "not"}
_SCRIPTED |= {"__and__": "bitwise_and", "__or__": "bitwise_or", "item": "method.item", "len": "len"}
_SCRIPTED |= {"Bool": "py.bool", "Int": "py.int", "Float": "py.float", "floor": "math.floor", "ceil": "math.ceil"}
SCRIPTED = {f"aten::{name}": core for name, core in _SCRIPTED.items()} | {"prim::min": "py.min", "prim::max": "py.max"}
