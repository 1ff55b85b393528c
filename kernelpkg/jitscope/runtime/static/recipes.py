"""How the ops that are more than one formula become steps of compiled kernels.

A recipe takes the kernels, the array for its result, and the op's arguments, with a `Strided` for each array. It raises
`Declined` before it adds a step if it does not cover them.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitscope.backends.native.functions import has_formula
from jitscope.backends.native.kernels import Kernels, Product, Strided
from jitscope.ops.nn import windows

_LONGEST_ROW = 1 << 16
"""A longer row, with the scratch rows beside it, does not stay cached between the walks of a kernel."""
_DEEPEST = 1 << 20
"""A product is summed in blocks, whose sums are added one by one. A deeper one has too many of those to be exact."""
_MOST_STRIPS = 4096
_MOST_TAPS = 49
_THREADED_PRODUCT = 1 << 24
_SETTINGS = {
    *("axis", "keepdims", "eps", "alpha", "beta", "scale", "is_causal"),
    *("kernel_size", "stride", "padding", "dilation", "ceil_mode", "groups"),
}
RECIPES: dict[str, Callable[..., Any]] = {}


class Declined(Exception):
    """NumPy is to run this op."""


def _require(condition: Any) -> None:
    if not condition:
        raise Declined


def _recipe(function: Callable[..., Any]) -> Callable[..., Any]:
    """Its arrays must all have the result's dtype, float32 or float64, but for a mask."""
    signature = inspect.signature(function)

    def checked(kernels: Kernels, into: Strided, *args: Any, **options: Any) -> Any:
        try:
            given = signature.bind(kernels, into, *args, **options).arguments
        except TypeError:
            raise Declined from None
        arrays = {name: each for name, each in given.items() if isinstance(each, Strided)}
        _require(isinstance(args[0], Strided) and into.dtype.char in "fd" and arrays.keys().isdisjoint(_SETTINGS))
        _require(all(x.dtype == into.dtype or (name, x.dtype) == ("mask", bool) for name, x in arrays.items()))
        return function(kernels, into, *args, **options)

    RECIPES[function.__name__[1:]] = checked
    return function


def _over_last_axis(x: Strided, axis: Any) -> None:
    rank = len(x.shape)
    _require(rank and axis is not None and normalize_axis_tuple(axis, rank) == (rank - 1,))
    _require(1 < x.shape[-1] <= _LONGEST_ROW and x.strides[-1] == x.dtype.itemsize)


def _affine(k: Kernels, into: Strided, x: Strided, weight: Any, bias: Any) -> Strided:
    x = x if weight is None else k.step("multiply", x, weight)
    return k.step("positive", x, into=into) if bias is None else k.step("add", x, bias, into=into)


def _reduction(name: str, k: Kernels, into: Strided, x: Strided, axis: Any = None, keepdims: bool = False) -> None:
    _over_last_axis(x, axis)
    into = into if keepdims else into._replace(shape=(*into.shape, 1), strides=(*into.strides, 0))
    if name == "mean":
        k.step("divide", k.step("sum", x), x.shape[-1], into=into)
    else:
        k.step(name, x, into=into)


for _name in ("sum", "mean", "max"):
    _named: Any = functools.partial(_reduction, _name)
    _named.__name__ = f"_{_name}"
    _recipe(_named)


@_recipe
def _power(k: Kernels, into: Strided, x: Strided, exponent: Any) -> None:
    exponent = exponent.buffer.fixed if isinstance(exponent, Strided) and not exponent.shape else exponent
    _require(exponent is not None and not isinstance(exponent, Strided) and exponent in (2, 3))
    k.step("multiply", x if exponent == 2 else k.step("square", x), x, into=into)


@_recipe
def _gelu(k: Kernels, into: Strided, x: Strided, approximate: str = "none") -> None:
    _require(approximate == "tanh" and has_formula("tanh", x.dtype))
    cubic = k.step("add", x, k.step("multiply", k.step("multiply", k.step("multiply", x, 0.044715), x), x))
    gate = k.step("add", k.step("tanh", k.step("multiply", cubic, math.sqrt(2 / math.pi))), 1)
    k.step("multiply", k.step("multiply", x, 0.5), gate, into=into)


@_recipe
def _softmax(k: Kernels, into: Strided | None, x: Strided, axis: Any = -1) -> Strided:
    _over_last_axis(x, axis)
    _require(has_formula("exp", x.dtype))
    weights = k.step("exp", k.step("subtract", x, k.step("max", x)))
    return k.step("multiply", weights, k.step("reciprocal", k.step("sum", weights)), into=into)


def _scaled(k: Kernels, x: Strided, eps: float) -> Strided:
    mean_square = k.step("divide", k.step("sum", k.step("square", x)), x.shape[-1])
    return k.step("multiply", x, k.step("reciprocal", k.step("sqrt", k.step("add", mean_square, eps))))


@_recipe
def _layer_norm(
    k: Kernels, into: Strided, x: Strided, weight: Any = None, bias: Any = None, axis: Any = -1, eps: float = 1e-5
) -> None:
    _over_last_axis(x, axis)
    centered = k.step("subtract", x, k.step("divide", k.step("sum", x), x.shape[-1]))
    _affine(k, into, _scaled(k, centered, eps), weight, bias)


@_recipe
def _rms_norm(k: Kernels, into: Strided, x: Strided, weight: Any = None, axis: Any = -1, eps: float = 1e-6) -> None:
    _over_last_axis(x, axis)
    _affine(k, into, _scaled(k, x, eps), weight, None)


def _per_channel(vector: Any, shape: tuple[int, ...]) -> Any:
    if vector is None:
        return None
    _require(isinstance(vector, Strided) and vector.shape == shape[1:2])
    return vector._replace(shape=shape, strides=(0, *vector.strides, *[0] * (len(shape) - 2)))


@_recipe
def _batch_norm(
    k: Kernels, into: Strided, x: Strided, mean: Any, var: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> None:
    mean, var, weight, bias = (_per_channel(each, x.shape) for each in (mean, var, weight, bias))
    scale = k.step("reciprocal", k.step("sqrt", k.step("add", var, eps)))
    scale = scale if weight is None else k.step("multiply", scale, weight)
    _affine(k, into, k.step("subtract", x, mean), scale, bias)


# Products


def _offsets(shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    """Of each element, in row-major order."""
    axes = (np.arange(size, dtype=np.int64) * stride for size, stride in zip(shape, strides, strict=True))
    return functools.reduce(np.add.outer, axes, np.zeros((), np.int64)).reshape(-1)


@functools.cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _pays(batch: int, rows: int, depth: int, columns: int) -> None:
    """A compiled product takes one thread, so a large one is left to a BLAS that has four or more."""
    _require(0 < depth <= _DEEPEST and batch * -(-rows // 192) * -(-columns // 64) <= _MOST_STRIPS)
    is_large = rows * depth * columns >= _THREADED_PRODUCT
    _require(not is_large or max((each["num_threads"] for each in _blas().info()), default=1) < 4)


def _matrices(x: Strided, y: Any) -> tuple[Product, tuple[int, ...]]:
    _require(isinstance(y, Strided) and len(x.shape) >= 2 and len(y.shape) >= 2)
    shape = (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    _require(shape[-1] > 1)  # one column would use one lane of each vector
    rank = len(shape)
    batch = shape[: rank - 2] if len(y.shape) > 2 else ()
    x, y, split = x.broadcast((*shape[:-1], x.shape[-1])), y.broadcast((*batch, *y.shape[-2:])), len(batch)
    _pays(math.prod(batch), math.prod(shape[split:-1]), *y.shape[-2:])
    rows, depths = _offsets(x.shape[split:-1], x.strides[split:-1]), _offsets(x.shape[-1:], x.strides[-1:])
    axes = tuple((at, 1) for at in range(split)), tuple(range(split, rank - 1)), rank - 1
    return Product(x, rows, depths, y, x.strides[:split], *axes), shape


@_recipe
def _matmul(k: Kernels, into: Strided | None, x: Strided, y: Strided) -> Strided:
    return k.product(*_matrices(x, y), into)


@_recipe
def _linear(k: Kernels, into: Strided, x: Strided, weight: Strided, bias: Any = None) -> None:
    _require(isinstance(weight, Strided) and len(weight.shape) == 2)
    _affine(k, into, _matmul(k, None, x, weight.transposed()), None, bias)


@_recipe
def _addmm(k: Kernels, into: Strided, c: Strided, a: Strided, b: Strided, beta: Any = 1, alpha: Any = 1) -> None:
    _require(beta == alpha == 1 and isinstance(a, Strided))
    k.step("add", _matmul(k, None, a, b), c, into=into)


@_recipe
def _attention(
    k: Kernels,
    into: Strided,
    query: Strided,
    key: Strided,
    value: Strided,
    mask: Any = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> None:
    _require(all(isinstance(each, Strided) and each.dtype == into.dtype for each in (query, key, value)))
    _require(has_formula("exp", into.dtype) and len(key.shape) >= 2 and (mask is None or isinstance(mask, Strided)))
    shape = _matrices(query, key.transposed())[1]
    weights = Strided.temporary(np.broadcast_shapes(shape, mask.shape if mask else ()), into.dtype)
    _over_last_axis(weights, -1)
    _matrices(weights, value)
    scaled = k.step("multiply", query, 1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    scores = _matmul(k, None, scaled, key.transposed())
    for each in filter(None, [mask, Strided.of(np.tri(shape[-2], shape[-1], dtype=bool)) if is_causal else None]):
        if each.dtype == bool:
            scores = k.step("where", each, scores, -math.inf, reads_as=(each.dtype, into.dtype, into.dtype))
        else:
            scores = k.step("add", scores, each)
    _matmul(k, into, _softmax(k, None, scores), value)


# Windows


def _padded(k: Kernels, x: Strided, axes: Sequence[windows.Sweep], border: float) -> Strided:
    if all(axis.before == 0 and axis.reach <= axis.size for axis in axes):
        return x
    sizes = (max(axis.reach, axis.before + axis.size) for axis in axes)
    return k.padded(x, (0, 0, *(axis.before for axis in axes)), (*x.shape[:2], *sizes), border)


def _window_strides(x: Strided, axes: Sequence[windows.Sweep]) -> tuple[list[int], list[int]]:
    """From one window to the next, and within one."""
    pairs = list(zip(x.strides[2:], axes, strict=True))
    return [stride * axis.stride for stride, axis in pairs], [stride * axis.dilation for stride, axis in pairs]


def _taps(x: Strided, axes: Sequence[windows.Sweep], shape: tuple[int, ...]) -> list[Strided]:
    """For each element of the window, all that it meets."""
    between, within = _window_strides(x, axes)
    offsets = _offsets([axis.kernel for axis in axes], within).tolist()
    return [x._replace(shape=shape, strides=(*x.strides[:2], *between), offset=x.offset + at) for at in offsets]


@_recipe
def _max_pool(
    k: Kernels,
    into: Strided,
    x: Strided,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> None:
    axes = windows.sweeps(x.shape[2:], kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    _require(math.prod(axis.kernel for axis in axes) <= _MOST_TAPS)
    taps = _taps(_padded(k, x, axes, -math.inf), axes, into.shape)
    k.step("positive", functools.reduce(functools.partial(k.step, "maximum"), taps), into=into)


@_recipe
def _conv(
    k: Kernels,
    into: Strided,
    x: Strided,
    weight: Strided,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> None:
    """The windows are the rows of a product's left side, where they lie. A depthwise one is a sum over the window."""
    _require(isinstance(weight, Strided))
    axes = windows.sweeps(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    shape, bias, each = into.shape, _per_channel(bias, into.shape), weight.shape[0] // groups
    inner, depth = _offsets(weight.shape[1:], weight.strides[1:]), math.prod(weight.shape[1:])
    if each == weight.shape[1] == 1 and depth <= _MOST_TAPS:
        factors = _per_channel(weight._replace(shape=weight.shape[:1], strides=weight.strides[:1]), shape)
        total = None
        for tap, at in zip(_taps(_padded(k, x, axes, 0), axes, shape), inner.tolist(), strict=True):
            term = k.step("multiply", tap, factors._replace(offset=weight.offset + at))
            total = k.step("add", total, term) if total else term
        assert total is not None
        _affine(k, into, total, None, bias)
        return
    apart = {*np.diff(inner).tolist()} or {0}
    _require(len(apart) == 1)
    _pays(shape[0] * groups, math.prod(shape[2:]), depth, each)
    x = _padded(k, x, axes, 0)
    between, within = _window_strides(x, axes)
    right = weight._replace(
        shape=(shape[0], groups, depth, each), strides=(0, each * weight.strides[0], apart.pop(), weight.strides[0])
    )
    tables = _offsets(shape[2:], between), _offsets(weight.shape[1:], [x.strides[1], *within])
    along = x.strides[0], x.strides[1] * weight.shape[1]
    product = Product(x, *tables, right, along, ((0, 1), (1, each)), tuple(range(2, len(shape))), 1)
    _affine(k, into, k.product(product, shape), None, bias)
