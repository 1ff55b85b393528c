"""Library functions that take functions, in plain Python. The compiler expands these in their place."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np


def _map(function: Any, *columns: Any) -> Any:
    return [function(*row) for row in zip(*columns, strict=False)]


def _map_one(function: Any, items: Any) -> Any:
    return [function(item) for item in items]


def _filter(function: Any, items: Any) -> Any:
    return [item for item in items if (item if function is None else function(item))]


def _reduce(function: Any, items: Any, *initial: Any) -> Any:
    rest = [*initial, *items]
    if not rest:
        raise TypeError("reduce() of empty iterable with no initial value")
    total = rest[0]
    for item in rest[1:]:
        total = function(total, item)
    return total


def _sorted(items: Any, *, key: Any, reverse: Any = False) -> Any:
    items = list(items)
    sign = -1 if reverse else 1  # equal keys keep their order, in either direction
    pairs = sorted([(key(items[at]), sign * at) for at in range(len(items))], reverse=reverse)
    return [items[sign * at] for _, at in pairs]


def sort(items: Any, *, key: Any, reverse: Any = False) -> None:
    items[:] = _sorted(items, key=key, reverse=reverse)


def _min(*args: Any, key: Any) -> Any:
    items = list(args[0] if len(args) == 1 else args)
    keys = [key(item) for item in items]
    return items[keys.index(min(keys))]


def _max(*args: Any, key: Any) -> Any:
    items = list(args[0] if len(args) == 1 else args)
    keys = [key(item) for item in items]
    return items[keys.index(max(keys))]


def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(arr, axis, -1)
    results = [np.asarray(func1d(rows[index], *args, **kwargs)) for index in np.ndindex(rows.shape[:-1])]
    first, outer = results[0], rows.ndim - 1
    stacked = np.stack(results).astype(first.dtype).reshape(rows.shape[:-1] + first.shape)
    start = axis % rows.ndim
    return np.moveaxis(stacked, tuple(range(outer, stacked.ndim)), tuple(range(start, start + first.ndim)))


def _fromfunction(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*np.indices(shape, dtype=dtype))


def stand_in(function: Any, count: int, keywords: Any) -> Any:
    """The function here that stands for a call with so many arguments and these keywords, if there is one."""
    if "key" in keywords:
        return {sorted: _sorted, min: _min, max: _max}.get(function)
    if function is map:
        return _map_one if count == 2 else _map
    others = {
        filter: _filter,
        functools.reduce: _reduce,
        np.apply_along_axis: _apply_along_axis,
        np.fromfunction: _fromfunction,
    }
    return others.get(function)
