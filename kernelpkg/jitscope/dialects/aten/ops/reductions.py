"""Reductions, running sums, sorting and softmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.aten.ops.common import Array, Ints, at, defines, is_whole, like, operand, result_type, wide
from jitscope.ops.nn import activations


def axes(x: Array, dim: Ints) -> Any:
    """NumPy's `axis`. To torch an empty list means every axis, and a tensor of no axes has an axis 0."""
    if dim is None or x.ndim == 0:
        return None
    return dim if isinstance(dim, int) else tuple(dim) if len(dim) else None


def summed_dtype(x: Array, dtype: Any) -> Any:
    return dtype if dtype is not None else np.dtype(np.int64) if is_whole(x.dtype) else x.dtype


@defines("reduction", "sum")
def total(x: Array, *, dim: Ints = None, keepdim: bool = False, dtype: Any = None) -> Array:
    """The sum over axes."""
    dtype = summed_dtype(x, dtype)
    return np.asarray(np.sum(operand(x, dtype), axis=axes(x, dim), keepdims=keepdim), dtype)


@defines("reduction")
def prod(x: Array, *, dim: int | None = None, keepdim: bool = False, dtype: Any = None) -> Array:
    """The product over an axis, or over all."""
    dtype = summed_dtype(x, dtype)
    return np.asarray(np.prod(operand(x, dtype), axis=axes(x, dim), keepdims=keepdim), dtype)


@defines("reduction")
def mean(x: Array, *, dim: Ints = None, keepdim: bool = False, dtype: Any = None) -> Array:
    """The mean over axes."""
    dtype = x.dtype if dtype is None else dtype
    return np.asarray(np.mean(operand(x, dtype), axis=axes(x, dim), keepdims=keepdim), dtype)


def _is_real(node: Any) -> bool:
    return node.inputs[0].dtype is None or node.inputs[0].dtype.kind != "c"


@defines("reduction", when=_is_real)
def var(x: Array, *, dim: Ints = None, unbiased: bool = True, correction: Any = None, keepdim: bool = False) -> Array:
    """The variance over axes."""
    ddof = int(unbiased) if correction is None else correction
    return like(np.var(wide(x), axis=axes(x, dim), ddof=ddof, keepdims=keepdim), x)


@defines("reduction", when=_is_real)
def std(x: Array, *, dim: Ints = None, unbiased: bool = True, correction: Any = None, keepdim: bool = False) -> Array:
    """The standard deviation over axes."""
    return like(np.sqrt(var(wide(x), dim=dim, unbiased=unbiased, correction=correction, keepdim=keepdim)), x)


@defines("reduction")
def amax(x: Array, *, dim: Ints = (), keepdim: bool = False) -> Array:
    """The greatest over axes."""
    return like(np.max(wide(x), axis=axes(x, dim), keepdims=keepdim), x)


@defines("reduction")
def amin(x: Array, *, dim: Ints = (), keepdim: bool = False) -> Array:
    """The least over axes."""
    return like(np.min(wide(x), axis=axes(x, dim), keepdims=keepdim), x)


@defines("reduction")
def argmax(x: Array, *, dim: int | None = None, keepdim: bool = False) -> Array:
    """The first index of the greatest."""
    return np.asarray(np.argmax(wide(x), axis=axes(x, dim), keepdims=keepdim), np.int64)


@defines("reduction")
def argmin(x: Array, *, dim: int | None = None, keepdim: bool = False) -> Array:
    """The first index of the least."""
    return np.asarray(np.argmin(wide(x), axis=axes(x, dim), keepdims=keepdim), np.int64)


def extreme(pick: Any, reduce: Any, find: Any, x: Array, other: Array, dim: int | None, keepdim: bool) -> Any:
    if other is not None:
        dtype = result_type(x, other)
        return np.asarray(pick(operand(x, dtype), operand(other, dtype)), dtype)
    values = reduce(x, dim=dim, keepdim=keepdim)
    return values if dim is None else (values, find(x, dim=dim, keepdim=keepdim))


@defines("reduction", "max")
def greatest(x: Array, other: Array = None, *, dim: int | None = None, keepdim: bool = False) -> Any:
    """The greatest of all, the greater of two, or the greatest along an axis with its index."""
    return extreme(np.maximum, amax, argmax, x, other, dim, keepdim)


@defines("reduction", "min")
def least(x: Array, other: Array = None, *, dim: int | None = None, keepdim: bool = False) -> Any:
    """The least of all, the lesser of two, or the least along an axis with its index."""
    return extreme(np.minimum, amin, argmin, x, other, dim, keepdim)


def truth(reduce: Any, x: Array, dim: Ints, keepdim: bool) -> Array:
    """Here an empty list means no axis, and uint8 stays uint8."""
    axis = () if dim is not None and not isinstance(dim, int) and not len(dim) else axes(x, dim)
    return np.asarray(reduce(wide(x), axis=axis, keepdims=keepdim), np.uint8 if x.dtype == np.uint8 else np.bool_)


@defines("reduction", "any")
def any_true(x: Array, *, dim: Ints = None, keepdim: bool = False) -> Array:
    """Whether any is true over axes."""
    return truth(np.any, x, dim, keepdim)


@defines("reduction", "all")
def all_true(x: Array, *, dim: Ints = None, keepdim: bool = False) -> Array:
    """Whether all are true over axes."""
    return truth(np.all, x, dim, keepdim)


@defines("reduction")
def logsumexp(x: Array, *, dim: Ints, keepdim: bool = False) -> Array:
    """log(sum(exp(x))) over axes, without overflow."""
    dtype = result_type(x, 1.0)
    return np.asarray(activations.logsumexp(operand(x, dtype), axes(x, dim), keepdim), dtype)


@defines("reduction")
def linalg_vector_norm(x: Array, *, ord: Any = 2, dim: Ints = None, keepdim: bool = False, dtype: Any = None) -> Array:
    """The p-norm over axes."""
    size, axis = np.abs(x if dtype is None else np.asarray(x, dtype)), axes(x, dim)
    if ord == np.inf or ord == -np.inf:
        return amax(size, dim=axis, keepdim=keepdim) if ord > 0 else amin(size, dim=axis, keepdim=keepdim)
    if ord == 0:
        return like(np.sum(size != 0, axis=axis, keepdims=keepdim), size)
    return like(np.sum(wide(size) ** ord, axis=axis, keepdims=keepdim) ** (1 / ord), size)


@defines("reduction")
def norm(x: Array, *, p: Any = 2, dim: Ints = None, keepdim: bool = False, dtype: Any = None) -> Array:
    """The p-norm over axes."""
    return linalg_vector_norm(x, ord=2 if p is None else p, dim=dim, keepdim=keepdim, dtype=dtype)


def running(accumulate: Any, x: Array, dim: int, dtype: Any) -> Array:
    dtype = summed_dtype(x, dtype)
    values = operand(x, dtype)
    return np.asarray(accumulate(values, axis=dim), dtype) if x.ndim else np.array(values, dtype)


@defines("reduction")
def cumsum(x: Array, *, dim: int, dtype: Any = None) -> Array:
    """Running sums along an axis."""
    return running(np.cumsum, x, dim, dtype)


@defines("reduction")
def cumprod(x: Array, *, dim: int, dtype: Any = None) -> Array:
    """Running products along an axis."""
    return running(np.cumprod, x, dim, dtype)


@defines("reduction")
def argsort(x: Array, *, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Array:
    """The indices that would sort an axis. Equal values keep their order, and NaN is the greatest."""
    if x.ndim == 0:
        return np.zeros((), np.int64)
    if not descending:
        return np.asarray(np.argsort(wide(x), axis=dim, kind="stable"), np.int64)
    backward = np.argsort(np.flip(wide(x), dim), axis=dim, kind="stable")
    return np.asarray(x.shape[dim] - 1 - np.flip(backward, dim), np.int64)


@defines("reduction")
def sort(x: Array, *, dim: int = -1, descending: bool = False, stable: bool | None = None) -> tuple[Array, Array]:
    """The values sorted along an axis, and their indices."""
    order = argsort(x, dim=dim, descending=descending)
    return np.take_along_axis(x, order, axis=dim) if x.ndim else np.array(x), order


@defines("reduction")
def topk(x: Array, *, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Array, Array]:
    """The k greatest or least along an axis, and their indices."""
    if x.ndim == 0:
        return sort(x)
    if k > x.shape[dim]:
        raise IndexError(f"k is {k}, and the axis has {x.shape[dim]} elements")
    order = argsort(x, dim=dim, descending=largest)[at(dim, slice(k))].copy()
    return np.take_along_axis(x, order, axis=dim), order


def over_axis(function: Any, x: Array, dim: int, dtype: Any) -> Array:
    given = x if dtype is None else np.asarray(x, dtype)
    return like(function(wide(given), dim) if x.ndim else function(wide(given).reshape(1)).reshape(()), given)


@defines("nn", "softmax _softmax special_softmax")
def softmax(x: Array, *, dim: int, dtype: Any = None, half_to_float: bool = False) -> Array:
    """exp(x), scaled to sum to 1 over an axis."""
    return over_axis(activations.softmax, x, dim, np.dtype(np.float32) if half_to_float else dtype)


@defines("nn", "log_softmax _log_softmax special_log_softmax")
def log_softmax(x: Array, *, dim: int, dtype: Any = None, half_to_float: bool = False) -> Array:
    """The logarithm of the softmax."""
    return over_axis(activations.log_softmax, x, dim, np.dtype(np.float32) if half_to_float else dtype)


@defines("nn", "_safe_softmax")
def safe_softmax(x: Array, *, dim: int, dtype: Any = None) -> Array:
    """The softmax, with zeros for a row that is all -inf."""
    seen = np.any(x != -np.inf, axis=dim, keepdims=True)
    result = softmax(np.where(seen, x, like(0, x)), dim=dim, dtype=dtype)
    return like(result * seen, result)
