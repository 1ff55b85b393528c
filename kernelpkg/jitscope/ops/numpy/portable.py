"""What the op table needs beyond NumPy's dispatch to run on a device's arrays, which offer only what CuPy's do."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jitscope.devices import device_of, is_device_array
from jitscope.devices.base import Array, is_device_dtype
from jitscope.ir.attributes import VARIANT
from jitscope.ir.graph import Node
from jitscope.ops.numpy import mended
from jitscope.ops.numpy.bounds import with_bounds_check
from jitscope.ops.numpy.elementwise import OPERATORS
from jitscope.ops.record import OPS, Kernel, bind, record

_LACKING: dict[str, set[str]] = {
    "astype": {"casting"},
    "linalg.matrix_rank": {"hermitian"},
    "linalg.pinv": {"hermitian"},
    "linalg.svd": {"hermitian"},
    "take": {"mode"},
    "einsum": {"out"},
}
_LACKING_IN_REDUCTIONS = {"where", "initial", "correction"}
_LACKING_IN_UFUNCS = {"where", "order"}


def host_options(name: str) -> set[str]:
    """The options of an op that CuPy has no match for. A node that is given one runs on the host."""
    op = OPS[name]
    is_ufunc = isinstance(op.variants.get("numpy", op.kernel), np.ufunc)
    general = _LACKING_IN_UFUNCS if is_ufunc else _LACKING_IN_REDUCTIONS if op.family == "reduction" else set()
    return general | _LACKING.get(name, set())


def has_host_option(node: Node) -> bool:
    if lacks_dtype(node.attrs.get("dtype")):
        return True
    return record(node).name in OPS and not host_options(node.op).isdisjoint((*node.attrs, *node.keywords))


def uses_fft_plan(node: Node) -> bool:
    """Whether CuPy may run a node through a cuFFT plan. Its cache frees plans, so no CUDA graph may hold one."""
    return node.op.startswith("fft.") or node.op in ("convolve", "correlate")


def lacks_dtype(option: Any) -> bool:
    """Whether an option names a dtype that only the host has."""
    try:
        return isinstance(option, np.dtype | type | str) and not is_device_dtype(np.dtype(option))
    except TypeError:
        return False


def as_element(item: Any) -> Any:
    """An item of an array. Where NumPy gives a number, CuPy gives a view that later writes would reach."""
    return item.copy() if is_device_array(item) and not item.ndim else item


def _array(x: Array, dtype: Any = None, *, copy: Any = True, order: Any = None, ndmin: int = 0) -> Array:
    result = x.astype(x.dtype if dtype is None else dtype, order=order or "K", copy=bool(copy))
    return result.reshape((1,) * (ndmin - x.ndim) + x.shape) if ndmin > x.ndim else result


def _asarray(a: Array, dtype: Any = None, order: Any = None) -> Array:
    return _array(a, dtype, copy=False, order=order)


def _count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.sum(a.astype(bool, copy=False), axis=axis, dtype=np.intp, keepdims=keepdims)


def _vecdot(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"vectors of {x1.shape[-1]} and {x2.shape[-1]} elements have no dot product")
    products = x1.conj() * x2
    return np.sum(products, axis=-1, dtype=products.dtype)


def _insert(arr: Array, obj: Any, values: Any, axis: int | None = None) -> Array:
    """NumPy inserts the elements' numbers, and the device gathers by them."""
    device = device_of(arr)
    assert device is not None
    if not device.owns(values):
        values = device.upload(np.array(values, arr.dtype))
    axis = None if axis is None else normalize_axis_index(axis, arr.ndim)
    numbers = np.arange(arr.size + values.size)
    order = np.insert(numbers[: arr.size].reshape(arr.shape), obj, numbers[arr.size :].reshape(values.shape), axis)
    return np.take(np.concatenate([arr.ravel(), values.astype(arr.dtype).ravel()]), device.upload(order))


def _cholesky(a: Array, *, upper: bool = False) -> Array:
    return np.linalg.cholesky(a.swapaxes(-1, -2).conj()).swapaxes(-1, -2).conj() if upper else np.linalg.cholesky(a)


def _multiply_in_place(x: Array, y: Array) -> Array:
    product = mended.matmul(x, y)
    if product.shape != x.shape:
        raise ValueError(f"a product of shape {product.shape} does not fit into an array of shape {x.shape}")
    np.copyto(x, product)
    return x


def _updating(name: str, in_place: Any) -> Kernel:
    """On a device a NumPy scalar is an array with no axes, so such an array is replaced and not changed."""
    replace: Any = mended.KERNELS.get(name, OPS[name].kernel)
    if name in mended.KERNELS and name != "matmul":
        return lambda x, y: replace(x, y, out=x) if np.ndim(x) else replace(x, y)
    return lambda x, y: in_place(x, y) if np.ndim(x) else replace(x, y)


KERNELS: dict[str, Kernel] = {
    "array": _array,
    "asarray": _asarray,
    "scalar": _asarray,
    "ascontiguousarray": lambda a, dtype=None: _array(a, dtype, copy=False, order="C", ndmin=1),
    "convert": lambda kind, x: _asarray(x, np.dtype(kind)),
    **mended.KERNELS,
    "count_nonzero": _count_nonzero,
    "vecdot": mended.by_way_of_float32(np.vecdot, _vecdot),
    "insert": _insert,
    "unstack": lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)),
    "linalg.cholesky": _cholesky,
    "take_along_axis": lambda arr, indices, axis=-1: np.take_along_axis(arr, indices, axis),
    # CuPy's sorts are all stable.
    "sort": lambda a, axis=-1, kind=None, *, stable=None: np.sort(a, axis),
    "argsort": lambda a, axis=-1, kind=None, *, stable=None: np.argsort(a, axis),
    "put": lambda a, ind, v, mode="raise": np.put(a, ind, v, mode),
    "method.conjugate": operator.methodcaller("conj"),
    **{
        f"i{name}": _updating(name, _multiply_in_place if name == "matmul" else OPS[f"i{name}"].kernel)
        for name in OPERATORS
    },
}
"""Kernels for device arrays, where NumPy's function does not dispatch or CuPy's is missing or takes other options."""


def kernel_for(node: Node, meta: Mapping[str, Any], plain: Kernel) -> Kernel:
    """A node's kernel for device arrays, given the one for the host."""
    if node.op == "power" and VARIANT not in node.attrs:
        return mended.power_operator
    if node.op == "power" and not mended.POWER_TAKES_ROOTS:
        return plain
    if node.op in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"):
        return bind(getattr(np, node.op), node, meta)  # the operator makes a host array of a NumPy scalar on its left
    if node.op in ("leaky_relu", "prelu", "elu", "selu", "celu"):  # they call `where`
        return mended.by_way_of_float32(plain, plain)
    if node.op in ("dot", "inner", "vdot", "tensordot") or (node.op == "einsum" and len(node.operands) > 2):
        return mended.through_cublas(plain)
    return with_bounds_check(node, bind(KERNELS[node.op], node, meta) if node.op in KERNELS else plain)
