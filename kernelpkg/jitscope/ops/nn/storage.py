"""Dtypes and buffers for kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitscope.devices import device_of, is_device_array
from jitscope.devices.base import Accelerator
from jitscope.ops.numpy import mended
from jitscope.ops.record import OPS, SPELLINGS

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
    if axis in (-1, x.ndim - 1, (x.ndim - 1,)) and x.ndim > 1 and x.shape[-1] <= 4096 and is_host(x):
        return np.matmul(x, np.ones_like(x, shape=(x.shape[-1], 1)))
    return np.sum(x, axis=axis, keepdims=True)


def is_host(x: Array) -> bool:
    return not is_device_array(x)


def matmul(x: Array, y: Array, out: Array | None = None) -> Array:
    """`x @ y`, in a way that a device can capture around."""
    if is_device_array(x) and is_device_array(y):
        return mended.matmul(x, y, out=out)
    return x @ y if out is None else np.matmul(x, y, out=out)


def normalize_on_device(
    op: str, x: Array, axis: Any, out: Array | None, weight: Any = None, bias: Any = None, eps: float = 0.0
) -> Array | None:
    """The result of a device's one kernel for softmax or a norm, or None unless it is over a device's last axes."""
    device = device_of(x)
    if not isinstance(device, Accelerator) or not x.size or not x.ndim:
        return None
    axes = sorted(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim))
    dtype, row = float_dtype(x, weight, bias), x.shape[x.ndim - len(axes) :]
    vectors = [each for each in (weight, bias) if each is not None]
    is_last = axes == list(range(x.ndim - len(axes), x.ndim))
    if not is_last or dtype.kind == "c" or not all(device.owns(each) and each.shape == row for each in vectors):
        return None
    wide = np.promote_types(dtype, np.float32)
    x, width = x.astype(wide, order="C", copy=False), math.prod(row)
    weight, bias = (None if a is None else a.astype(wide, order="C", copy=False).reshape(-1) for a in (weight, bias))
    result = device.empty(x.shape, wide) if out is None else buffer(out, x.shape, x, x, weight, bias)
    device.normalize_rows(op, x.reshape(-1, width), weight, bias, float(eps), result.reshape(-1, width))
    return deliver(result, dtype, out)


SPELLINGS[matmul] = OPS["matmul"], {}  # a kernel that is its own decomposition shows it as `@`
