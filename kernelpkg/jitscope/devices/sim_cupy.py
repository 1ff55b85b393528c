"""What CuPy refuses, and where its numbers differ from NumPy's. The simulator does the same, so tests see both."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitscope.devices.base import is_device_dtype

_THROUGH_CUBLAS = {"matmul", "dot", "inner", "vdot", "tensordot", "einsum"}
_THROUGH_THRUST = {"sort", "argsort", "sort_in_place", "lexsort"}
_TINY = np.finfo(np.float32).tiny


def check_dtype(dtype: np.dtype) -> None:
    if not is_device_dtype(dtype):
        raise ValueError(f"Unsupported dtype {dtype}")


def check_call(name: str, args: Sequence[Any], *, capturing: bool) -> None:
    if capturing and name in _THROUGH_CUBLAS | _THROUGH_THRUST:
        raise NotImplementedError(f"{name} cannot be called during a capture")
    dtypes = [each.dtype for each in args if hasattr(each, "strides")]
    if (name.startswith("logical_") or name == "clip") and any(dtype.kind == "c" for dtype in dtypes):
        raise TypeError(f"{name} takes no complex numbers")
    if name == "clip" and dtypes[0].kind in "iu":
        np.array([each for each in args[1:3] if type(each) is int], dtypes[0])  # raises OverflowError


def flushed(value: Any) -> Any:
    """CuPy compiles every kernel to read and write float32's subnormal numbers as zero."""
    if getattr(value, "dtype", None) != np.float32 or not (small := (abs(value) < _TINY) & (value != 0)).any():
        return value
    return np.where(small, value * 0, value)


def flushing(function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = function(*map(flushed, args), **kwargs)
        if (zeroed := flushed(result)) is not result and isinstance(result, np.ndarray):
            result[...] = zeroed
            return result
        return zeroed

    return kernel


def _floor_divide(x: Any, y: Any, **options: Any) -> Any:
    if np.result_type(x, y).kind != "f":
        return np.floor_divide(x, y, **options)
    return np.floor(np.divide(x, y), **options)


def _remainder(x: Any, y: Any, **options: Any) -> Any:
    if np.result_type(x, y).kind != "f":
        return np.remainder(x, y, **options)
    return np.subtract(x, _floor_divide(x, y) * y, **options)


def _power(x: Any, y: Any, **options: Any) -> Any:
    """With none of NumPy's short ways for a number as the exponent."""
    is_plain = np.ndim(y) == 0 and np.result_type(x, y).kind == "f"
    return np.power(x, np.full(np.shape(x), y, np.result_type(x, y)) if is_plain else y, **options)


def _matmul(x: Any, y: Any, **options: Any) -> Any:
    result = np.matmul(x, y, **options)
    return result.astype(x.dtype) if x.dtype.name == y.dtype.name == "bfloat16" and not options else result


def _where(*args: Any) -> Any:
    result = np.where(*args)
    return result.astype(np.float32) if len(args) == 3 and result.dtype.name == "bfloat16" else result


_OTHERWISE = {"floor_divide": _floor_divide, "remainder": _remainder, "power": _power, "matmul": _matmul}


@functools.cache
def ufunc_kernel(ufunc: np.ufunc) -> Callable[..., Any]:
    kernel: Any = _OTHERWISE.get(ufunc.__name__, ufunc)
    return kernel if ufunc.signature else flushing(kernel)


def kernel_for(function: Any) -> Callable[..., Any]:
    """What stands for CuPy's version of a NumPy function."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc) and function.__name__ == "__call__":
        return ufunc_kernel(owner)
    return _where if function is np.where else function


def normalize_rows(op: str, x: Any, weight: Any, bias: Any, eps: float, out: Any) -> None:
    if op.endswith("softmax"):
        shifted = x - x.max(1, keepdims=True)
        peaks = (shifted == 0).astype(x.dtype)
        rest = (np.exp(shifted) - peaks).sum(1, keepdims=True) + (peaks.sum(1, keepdims=True) - 1)
        out[...] = flushed(np.exp(shifted) / (rest + 1) if op == "softmax" else shifted - np.log1p(rest))
        return
    centered = x - x.mean(1, keepdims=True) if op == "layer_norm" else x
    normal = centered / np.sqrt(np.square(centered).mean(1, keepdims=True) + eps)
    out[...] = normal * (1 if weight is None else weight) + (0 if bias is None else bias)
