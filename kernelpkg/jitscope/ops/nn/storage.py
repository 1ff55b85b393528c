"""Dtypes and buffers for kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any
"""A NumPy array, or an array of another library that NumPy's functions dispatch to."""

TILE = 1 << 15
"""Elements to a tile. A few float32 tiles fit the second-level cache together."""


def as_array(x: Any) -> Array:
    return x if hasattr(x, "__array_function__") else np.asarray(x)


def float_dtype(*operands: Any) -> np.dtype:
    """What the operands promote to, with float64 for integers. Operands that are None do not count."""
    return np.result_type(*(getattr(x, "dtype", x) for x in operands if x is not None), 1.0)


def widened(x: Array, dtype: np.dtype) -> Array:
    """`x` in the dtype in which a result of `dtype` is computed: that one, but at least float32."""
    return x.astype(np.promote_types(dtype, np.float32), copy=False)


def buffer(out: Array | None, shape: tuple[int, ...], like: Array, *read_later: Array | None) -> Array:
    """A row-major array of `like`'s dtype to compute in: `out` if that can serve, and else a new one."""
    fits = out is not None and out.dtype == like.dtype and out.shape == shape and out.flags.c_contiguous
    if fits and not any(isinstance(x, type(out)) and np.may_share_memory(out, x) for x in read_later):
        return out
    return np.empty_like(like, shape=shape, order="C")


def deliver(result: Array, dtype: np.dtype, out: Array | None) -> Array:
    """The result in its final dtype, and in `out` if there is one."""
    if out is None:
        return result.astype(dtype, copy=False)
    if result is not out:
        np.copyto(out, result, casting="unsafe" if out.dtype == dtype else "same_kind")
    return out


def map_tiles(body: Callable[[Array, Array], object], x: Any, out: Array | None) -> Array:
    """An elementwise function of floats, where `body(tile, into)` makes many passes over a tile that stays cached."""
    x = as_array(x)
    dtype = float_dtype(x)
    wide = widened(x, dtype)
    result = buffer(out, x.shape, wide, wide)
    source, target = wide.reshape(-1), result.reshape(-1)
    step = TILE if isinstance(source, np.ndarray) else max(source.size, 1)
    for start in range(0, source.size, step):
        body(source[start : start + step], target[start : start + step])
    return deliver(result, dtype, out)


def sum_over(x: Array, axis: int | tuple[int, ...] | None) -> Array:
    """A sum with `keepdims`. Short rows go through BLAS, which takes a fifth of the time of `np.sum` on them."""
    if axis in (-1, x.ndim - 1, (x.ndim - 1,)) and x.ndim > 1 and x.shape[-1] <= 4096:
        return np.matmul(x, np.ones_like(x, shape=(x.shape[-1], 1)))
    return np.sum(x, axis=axis, keepdims=True)
