"""The table's entries for Python's own operations on numbers that the run computes.

A Python int is an int64 in the file. Where Python would raise, or would need more bits, the run fails.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.exporters.onnx.arrays import (
    BOOL,
    FLOAT64,
    INT64,
    Array,
    Emitter,
    NoForm,
    Range,
    example,
    is_static,
    static,
    weak,
)
from jitscope.exporters.onnx.table import TABLE, call, is_small, where, writes

_TOO_LARGE = "a Python integer does not fit 64 bits"


def is_number(item: Any) -> bool:
    """Whether something is a Python number, known ahead or not."""
    return type(example(item)) in (bool, int, float)


def operate(e: Emitter, name: str, operands: Sequence[Any]) -> Any:
    """An operator as Python has it, where that is not quite NumPy's function of the same name."""
    if name not in OPERATORS or all(isinstance(x, int | float) for x in operands):
        return call(e, name, *operands)
    if not all(map(is_number, operands)):
        is_square = name == "power" and type(operands[1]) is int and operands[1] == 2
        return call(e, "square", operands[0]) if is_square else call(e, name, *operands)
    operands = [_number(e, x, int) if type(example(x)) is bool else x for x in operands]
    if name == "power" and is_static(operands[1]) and static(operands[1]) < 0:
        operands = [_number(e, x, float) for x in operands]
    result = call(e, name, *operands)
    if name in ("divide", "floor_divide", "remainder"):
        return e.checked(result, call(e, "equal", operands[1], 0), "division by zero")
    if result.dtype != INT64:
        return _in_domain(e, result, operands) if name == "power" else result
    if result.value in e.small:
        return result
    rough = call(e, name, *(_number(e, x, float) for x in operands))
    gap = call(e, "absolute", call(e, "subtract", rough, result))
    return e.checked(result, call(e, "greater", gap, 2.0**62), _TOO_LARGE)


OPERATORS = ("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power")
"""Those in which Python differs."""


def _in_domain(e: Emitter, result: Array, operands: Sequence[Any]) -> Array:
    """Python raises where NumPy makes a NaN of numbers, or an infinity of finite ones."""
    from_nan = _folding("logical_or", e, [call(e, "isnan", x) for x in operands])
    from_finite = _folding("logical_and", e, [call(e, "isfinite", x) for x in operands])
    is_new_nan = call(e, "logical_and", call(e, "isnan", result), call(e, "logical_not", from_nan))
    is_new_infinity = call(e, "logical_and", call(e, "isinf", result), from_finite)
    return e.checked(result, call(e, "logical_or", is_new_nan, is_new_infinity), "math domain or range error")


def _number(e: Emitter, x: Any, dtype: Any = None) -> Array:
    x = e.array(x)
    x = e.reshape(x, []) if x.value is not None and x.value.shape != () else x
    dtype = np.dtype(dtype or {"b": BOOL, "i": INT64, "u": INT64}.get(x.dtype.kind, FLOAT64))
    made = e.array(x, dtype)
    if dtype == INT64 and x.dtype == np.uint64:
        made = e.checked(made, e.op("Less", made, made.like(0)), _TOO_LARGE)
    elif dtype == INT64 and not np.can_cast(x.dtype, INT64):
        fits = call(e, "less", e.op("Abs", e.array(x, FLOAT64)), 2.0**63)
        made = e.checked(made, e.op("Not", fits), "a float cannot be converted to an integer of 64 bits")
    return weak(made)


def _math(name: str, e: Emitter, x: Any) -> Array:
    return _in_domain(e, call(e, name, x := _number(e, x, float)), [x])


TABLE.update({f"py.{kind.__name__}": functools.partial(_number, dtype=kind) for kind in (bool, int, float)})
TABLE.update({"method.item": lambda e, x: _number(e, x), "not": lambda e, x: weak(e.op("Not", _number(e, x, bool)))})
for _name in ("sqrt", "exp", "log", "sin", "cos", "log2", "log10"):
    TABLE[f"math.{_name}"] = functools.partial(_math, _name)
for _name in ("tanh", "fabs", "isnan", "isinf"):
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
    values = values if start is None else [start, *values]
    return functools.reduce(lambda *pair: operate(e, name, pair), values)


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


def _extreme(beats: str, e: Emitter, *items: Any) -> Any:
    """Python keeps the first until a later one `beats` it, so only a NaN in the first place wins."""
    best, *rest = items if items[1:] else items_of(e, items[0])
    for item in rest:
        picked = where(e, call(e, beats, item, best), item, best)
        if is_small(e, item) and is_small(e, best):
            e.small.add(picked.value)
        best = weak(picked) if is_number(item) and is_number(best) else picked
    return best


TABLE["py.any"] = functools.partial(_folding, "logical_or", start=False)
TABLE["py.all"] = functools.partial(_folding, "logical_and", start=True)
TABLE["py.max"] = functools.partial(_extreme, "greater")
TABLE["py.min"] = functools.partial(_extreme, "less")
TABLE["py.divmod"] = lambda e, a, b: (operate(e, "floor_divide", (a, b)), operate(e, "remainder", (a, b)))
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
