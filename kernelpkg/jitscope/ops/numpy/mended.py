"""Kernels for device arrays that give NumPy's result where CuPy's own function gives another, or raises."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from jitscope.devices import device_of, is_device_array
from jitscope.devices.base import Accelerator, Array
from jitscope.ops.record import Kernel

POWER_TAKES_ROOTS = bool(np.signbit(np.power(np.full(2, -0.0), 0.5)[0]))
"""Whether `np.power(x, 0.5)` is a square root, as `x ** 0.5` is. In NumPy 2.1 it is not."""


def _into(result: Array, out: Any, casting: Any = "same_kind") -> Array:
    if out is None:
        return result
    np.copyto(out, result, casting=casting)
    return out


def _kind(*operands: Any) -> np.dtype:
    return np.result_type(*(getattr(x, "dtype", x) for x in operands))


def _is_bfloat16(value: Any) -> bool:
    return getattr(value, "dtype", None) is not None and value.dtype.name == "bfloat16"


def by_way_of_float32(host: Kernel, kernel: Kernel) -> Kernel:
    """CuPy promotes bfloat16 by rules of its own. NumPy, on one element of each operand, tells the right dtype."""

    def mended(*args: Any, out: Any = None, **options: Any) -> Any:
        if not any(map(_is_bfloat16, args)):
            return kernel(*args, **options, **({} if out is None else {"out": out}))
        dtype = host(*(np.ones((1,) * x.ndim, x.dtype) if is_device_array(x) else x for x in args), **options).dtype
        result = kernel(*(x.astype(np.float32) if _is_bfloat16(x) else x for x in args), **options)
        return _into(result.astype(dtype, copy=False), out)

    return mended


def _matmul(x: Array, y: Array, out: Any = None, **options: Any) -> Array:
    """All but the call of cuBLAS itself is done ahead of it, where a capture can record it."""
    device = device_of(x)
    assert isinstance(device, Accelerator)
    if x.ndim > 2 and y.ndim == 2 and x.shape[-1] == len(y) and not options:
        shape, rows = (*x.shape[:-1], y.shape[1]), math.prod(x.shape[:-1])
        fits = out is not None and out.shape == shape and out.flags.c_contiguous
        product = _matmul(x.reshape(rows, len(y)), y, out.reshape(rows, shape[-1]) if fits else None)
        return out if fits else _into(product.reshape(shape), out)
    x, y = (a if a.flags.c_contiguous or (a.ndim == 2 and a.flags.f_contiguous) else a.copy() for a in (x, y))
    call = functools.partial(np.matmul, x, y, **options)
    return device.between_graphs(call if out is None else functools.partial(call, out=out), takes_out=True)


matmul = by_way_of_float32(np.matmul, _matmul)


def through_cublas(kernel: Kernel) -> Kernel:
    def call(*args: Any, **options: Any) -> Any:
        device = next(filter(None, map(device_of, args)))
        assert isinstance(device, Accelerator)
        return device.between_graphs(functools.partial(kernel, *args, **options))

    return call


def _divmod(x: Any, y: Any, dtype: np.dtype) -> tuple[Array, Array]:
    """NumPy's way, which starts from the exact `fmod`. CuPy rounds the quotient first, so `1.0 // 0.1` is 10."""
    wide = np.promote_types(dtype, np.float32)
    x, y = (a.astype(dtype, copy=False) if is_device_array(a) else dtype.type(a) for a in (x, y))
    x, y = x.astype(wide), y.astype(wide)
    rest = np.fmod(x, y)
    crosses = (rest != 0) & ((rest < 0) != (y < 0))
    quotient = np.rint((x - rest) / y - crosses)
    quotient = np.where((rest != rest) & (y == 0), x / y, quotient)
    rest = np.where(rest == 0, np.copysign(rest, y), np.where(crosses, rest + y, rest))
    return np.where(quotient == 0, np.copysign(quotient, x / y), quotient).astype(dtype), rest.astype(dtype)


def _dividing(ufunc: np.ufunc, part: Any) -> Kernel:
    def kernel(x: Any, y: Any, out: Any = None, **options: Any) -> Any:
        dtype = np.dtype(options.get("dtype") or _kind(x, y))
        if dtype.kind != "f" and dtype.name != "bfloat16":
            return ufunc(x, y, **options, **({} if out is None else {"out": out}))
        return _into(_divmod(x, y, dtype)[part], out, options.get("casting", "same_kind"))

    return kernel


def _power(x: Any, y: Any, out: Any = None, **options: Any) -> Array:
    """NumPy takes a square root for the number 0.5, which differs at -0.0 and -inf."""
    options |= {} if out is None else {"out": out}
    if not is_device_array(y) and y == 0.5 and (dtype := _kind(x, y)).kind == "f":
        return np.sqrt(x.astype(dtype, copy=False), **options)
    return np.power(x, y, **options)


def power_operator(x: Any, y: Any, **options: Any) -> Array:
    """`x ** 2` is a square, whose dtype for booleans depends on the version of NumPy."""
    if type(y) is int and y == 2:
        return np.square(x.astype((np.ones(1, x.dtype) ** 2).dtype, copy=False), **options)
    return _power(x, y, **options)


def _logical(ufunc: np.ufunc) -> Kernel:
    def truth(x: Any) -> Any:
        return bool(x) if not is_device_array(x) else x != 0 if x.dtype.kind == "c" else x

    return lambda *args, **options: ufunc(*map(truth, args), **options)


def _clip(a: Array, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # a Python integer beyond the dtype's range bounds nothing
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    if low is None and high is None:
        return _into(a.copy(order="K"), out)
    if _kind(*(x for x in (a, low, high) if x is not None)).kind == "c":
        a = a if low is None else np.maximum(a, low)
        return _into(a if high is None else np.minimum(a, high), out)
    return a.clip(low, high, out=out)


KERNELS: dict[str, Kernel] = {
    "matmul": matmul,
    "clip": _clip,
    "power": _power,
    "floor_divide": _dividing(np.floor_divide, 0),
    "remainder": _dividing(np.remainder, 1),
    **dict.fromkeys(("np.divmod", "py.divmod"), _dividing(np.divmod, slice(None))),
    "sinc": lambda x: np.sinc(x if x.dtype.kind not in "biu" else x.astype(np.float64)),
    **{f"logical_{name}": _logical(getattr(np, f"logical_{name}")) for name in ("and", "or", "xor", "not")},
    **{
        name: by_way_of_float32(getattr(np, name), getattr(np, name))
        for name in ("where", "round", "radians", "degrees", "float_power")
    },
}
