"""New tensors. The default floating dtype is float32, and `empty` gives zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.aten import inference
from jitscope.dialects.aten.ops.common import Array, Ints, defines, result_type


def chosen(dtype: Any, default: Any) -> Any:
    return np.dtype(default) if dtype is None else dtype


@defines("creation", infer=inference.created)
def full(*, size: Ints, fill_value: Any, dtype: Any = None) -> Array:
    """A tensor of one value."""
    return np.full(size, fill_value, result_type(fill_value) if dtype is None else dtype)


@defines("creation")
def full_like(x: Array, *, fill_value: Any, dtype: Any = None) -> Array:
    """A tensor of one value, like another."""
    return np.full_like(x, fill_value, chosen(dtype, x.dtype))


@defines("creation", infer=inference.created)
def new_full(x: Array, *, size: Ints, fill_value: Any, dtype: Any = None) -> Array:
    """A tensor of one value, in the dtype of another."""
    return np.full(size, fill_value, chosen(dtype, x.dtype))


def _filled(name: str, fill: int) -> None:
    def sized(*, size: Ints, dtype: Any = None) -> Array:
        return np.full(size, fill, chosen(dtype, np.float32))

    def alike(x: Array, *, dtype: Any = None) -> Array:
        return full_like(x, fill_value=fill, dtype=dtype)

    def new(x: Array, *, size: Ints, dtype: Any = None) -> Array:
        return new_full(x, size=size, fill_value=fill, dtype=dtype)

    what = f"A tensor of {'ones' if fill else 'zeros'}"
    defines("creation", name, help=f"{what}.", infer=inference.created)(sized)
    defines("creation", f"{name}_like", help=f"{what}, like another.")(alike)
    defines("creation", f"new_{name}", help=f"{what}, in the dtype of another.", infer=inference.created)(new)


for _name, _fill in {"zeros": 0, "ones": 1, "empty": 0}.items():
    _filled(_name, _fill)


@defines("creation")
def scalar_tensor(*, s: Any, dtype: Any = None) -> Array:
    """A number as a tensor of no axes."""
    return np.full((), s, chosen(dtype, np.float32))


@defines("creation")
def tensor(*, data: Any = None, t: Any = None, dtype: Any = None) -> Array:
    """A tensor of a number, or of nested lists of them."""
    values = np.array(t if data is None else data)
    return np.asarray(values, result_type(values.dtype.type(0).item()) if dtype is None else dtype)


@defines("creation", infer=inference.vector)
def arange(*, end: Any, start: Any = 0, step: Any = 1, dtype: Any = None) -> Array:
    """Numbers a step apart."""
    return np.asarray(np.arange(start, end, step), result_type(start, end, step) if dtype is None else dtype)


@defines("creation", infer=inference.vector)
def linspace(*, start: Any, end: Any, steps: int, dtype: Any = None) -> Array:
    """Evenly spaced numbers."""
    return np.asarray(np.linspace(start, end, steps), chosen(dtype, np.float32))


@defines("creation")
def eye(*, n: int, m: int | None = None, dtype: Any = None) -> Array:
    """Ones on the diagonal."""
    return np.eye(n, m, dtype=chosen(dtype, np.float32))
