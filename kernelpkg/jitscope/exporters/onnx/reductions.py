"""The table's entries for reductions, running sums and sorting.

ONNX leaves open where a NaN ranks, and what the mean of nothing is, so the entries spell both out.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.exporters.onnx import integers
from jitscope.exporters.onnx.arrays import BOOL, INT32, INT64, Array, Emitter, NoForm, static
from jitscope.exporters.onnx.table import TABLE, call, floats, where, writes


def axes_of(x: Array, axis: Any) -> list[int]:
    axis = static(axis)
    return list(range(x.ndim)) if axis is None else [int(each) % max(x.ndim, 1) for each in np.ravel(axis)]


def along(e: Emitter, a: Any, axis: Any) -> tuple[Array, int]:
    """An array and one of its axes. With no axis NumPy takes it flat."""
    x = e.array(a)
    return (e.reshape(x, [-1]), 0) if axis is None else (x, int(static(axis)) % x.ndim)


def _reduced(e: Emitter, op: str, x: Array, axis: Any, keepdims: Any) -> Array:
    axes = axes_of(x, axis)
    return e.op(op, x, e.ints(axes), keepdims=int(keepdims)) if axes and x.ndim else x


def _is_empty(e: Emitter, x: Array, axis: Any) -> Any:
    """Whether a reduction is over no elements: a bool, or an array if that depends on open sizes."""
    sizes = [e.size(x, at) for at in axes_of(x, axis)] if x.ndim else []
    if any(size == 0 for size in sizes if isinstance(size, int)):
        return True
    return call(e, "equal", call(e, "math.prod", [size for size in sizes if not isinstance(size, int)]), 0)


def _truth(op: str, e: Emitter, a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """`any` is the greatest of some truth values, and `all` the least."""
    return call(e, "greater", _reduced(e, op, e.array(e.array(a, BOOL), INT32), axis, keepdims), 0)


TABLE.update(any=functools.partial(_truth, "ReduceMax"), all=functools.partial(_truth, "ReduceMin"))


def _accumulated(
    name: str, e: Emitter, a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, initial: Any = None
) -> Array:
    op, join, on_bools, on_integers = _ACCUMULATIONS[name]
    given = e.array(a)
    x = e.array(given, getattr(np, name)(np.ones(1, given.dtype), dtype=dtype).dtype)
    if x.dtype == BOOL:
        result = call(e, on_bools, x, axis, keepdims)
    elif is_float(x.dtype):
        result = _reduced(e, op, x, axis, keepdims)
    elif name == "sum" and given.dtype == BOOL:  # a count is exact even in float64
        result = e.array(_reduced(e, op, e.array(x, INT64), axis, keepdims), x.dtype)
    else:
        result, axes = e.array(x, INT64), sorted(axes_of(x, axis)) if x.ndim else []
        for at in reversed(axes):
            result = on_integers(e, result, at)
        result = e.array(e.unsqueeze(result, axes if keepdims else ()), x.dtype)
    return result if initial is None else call(e, join, result, e.array(initial, x.dtype))


_ACCUMULATIONS = {
    "sum": ("ReduceSum", "add", "any", integers.total),
    "prod": ("ReduceProd", "multiply", "all", integers.product),
}
TABLE.update((name, functools.partial(_accumulated, name)) for name in _ACCUMULATIONS)


@writes("mean")
def _mean(e: Emitter, a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
    x = floats(e, a) if dtype is None else e.array(a, np.dtype(dtype))
    if not is_float(x.dtype):
        raise NoForm(f"ONNX has no exact mean in {x.dtype}")
    result, is_empty = _reduced(e, "ReduceMean", x, axis, keepdims), _is_empty(e, x, axis)
    return result if is_empty is False else where(e, is_empty, x.like(math.nan), result)


def _extreme(name: str, e: Emitter, a: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Array:
    x = e.array(a)
    op = f"Reduce{name.title()}"
    result = _truth(op, e, x, axis, keepdims) if x.dtype == BOOL else _reduced(e, op, x, axis, keepdims)
    if is_float(x.dtype):
        result = where(e, call(e, "any", call(e, "isnan", x), axis, keepdims), x.like(math.nan), result)
    if initial is None:
        return e.checked(result, _is_empty(e, x, axis), f"the {name} of no elements")
    return call(e, f"{name}imum", result, e.array(initial, x.dtype))


TABLE.update(max=functools.partial(_extreme, "max"), min=functools.partial(_extreme, "min"))


@writes("peak")
def _peak(e: Emitter, a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """The `max` by which a formula shifts an array. A NaN gets to the result through the array itself."""
    return _reduced(e, "ReduceMax", e.array(a), axis, keepdims)


def _position(op: str, e: Emitter, a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """The first NaN counts as both the greatest and the least."""
    x, at = along(e, a, axis)
    found = e.op(op, e.array(x, INT32) if x.dtype == BOOL else x, axis=at, keepdims=int(keepdims))
    if is_float(x.dtype):
        is_nan = call(e, "isnan", x)
        found = where(e, call(e, "any", is_nan, at, keepdims), _position("ArgMax", e, is_nan, at, keepdims), found)
    found = e.checked(found, _is_empty(e, x, at), f"the {op.lower()} of no elements")
    return e.reshape(found, [1] * e.array(a).ndim) if keepdims and axis is None else found


TABLE.update(argmax=functools.partial(_position, "ArgMax"), argmin=functools.partial(_position, "ArgMin"))


@writes("cumsum")
def _cumsum(e: Emitter, a: Any, axis: Any = None, dtype: Any = None) -> Array:
    x, at = along(e, a, axis)
    x = e.array(x, np.cumsum(np.ones(1, x.dtype), dtype=dtype).dtype)
    return e.array(e.op("CumSum", x if is_float(x.dtype) else e.array(x, INT64), np.int64(at)), x.dtype)


@writes("count_nonzero")
def _count_nonzero(e: Emitter, a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return call(e, "sum", e.array(a, BOOL), axis=axis, keepdims=keepdims)


@writes("linalg.norm")
def _norm(e: Emitter, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = floats(e, x)
    if ord not in (None, "fro") and (len(axes_of(x, axis)) != 1 or ord not in (1, 2, math.inf)):
        raise NoForm(f"ONNX has no norm of the order {ord} over these axes")
    if ord == math.inf:
        return call(e, "max", e.op("Abs", x), axis, keepdims, initial=0)
    return _reduced(e, "ReduceL1" if ord == 1 else "ReduceL2", e.op("Abs", x), axis, keepdims)


@writes("argsort")
def _argsort(e: Emitter, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Array:
    """`TopK` keeps the order of equal elements. So a second one can move each NaN to the end, behind the infinities."""
    x, at = along(e, a, axis)

    def order_of(keys: Array) -> Array:
        return e.typed(e.several("TopK", 2, keys, e.ints(e.size(x, at)), axis=at, largest=0)[1], INT64, x.dims)

    if not is_float(x.dtype):
        return order_of(e.array(x, INT32) if x.dtype == BOOL else x)
    is_nan = call(e, "isnan", x)
    order = order_of(where(e, is_nan, x.like(math.inf), x))
    nans_last = order_of(e.op("GatherElements", e.array(is_nan, INT32), order, axis=at))
    return e.op("GatherElements", order, nans_last, axis=at)


@writes("sort")
def _sort(e: Emitter, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Array:
    x, at = along(e, a, axis)
    return e.op("GatherElements", x, _argsort(e, x, at), axis=at)


@writes("nonzero")
def nonzero(e: Emitter, a: Any) -> tuple[Array, ...]:
    x = e.array(a, BOOL)
    found = e.typed(e.op("NonZero", x), INT64, (x.ndim, None))
    return tuple(e.op("Gather", found, np.int64(axis)) for axis in range(x.ndim))
