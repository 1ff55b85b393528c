"""The table's entries for products, and for the layers that ONNX has an op for."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.exporters.onnx.arrays import Array, Emitter, NoForm, promoted, static
from jitscope.exporters.onnx.table import TABLE, axes_of, call, floats, reduced, writes
from jitscope.ir.types import Tensor
from jitscope.ops.nn import windows


class Decompose(Exception):
    """The entry does not cover this node, and the op's decomposition does."""


def _common(e: Emitter, *items: Any, dtype: Any = None) -> list[Array]:
    arrays = [e.array(each) for each in items if each is not None]
    return [e.array(each, promoted(*arrays) if dtype is None else np.dtype(dtype)) for each in arrays]


@writes("matmul")
def _matmul(e: Emitter, a: Any, b: Any, dtype: Any = None) -> Array:
    return e.op("MatMul", *_common(e, a, b, dtype=dtype))


@writes("einsum")
def _einsum(e: Emitter, equation: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Array:
    if not isinstance(equation, str):
        raise NoForm("ONNX needs its subscripts as text")
    arrays = _common(e, *operands, dtype=dtype)
    rank = np.einsum(equation, *(np.ones((1,) * each.ndim) for each in arrays)).ndim
    return e.typed(e.op("Einsum", *arrays, equation=equation.replace(" ", "")), arrays[0].dtype, rank)


@writes("tensordot")
def _tensordot(e: Emitter, a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = _common(e, a, b)
    mine, theirs = (range(x.ndim - axes, x.ndim), range(axes)) if isinstance(axes, int) else static(axes)
    left, right = list(string.ascii_lowercase[: x.ndim]), list(string.ascii_lowercase[x.ndim : x.ndim + y.ndim])
    for at, other in zip(np.ravel(mine), np.ravel(theirs), strict=True):
        right[other] = left[at]
    kept = (letter for letter in (*left, *right) if (letter in left) != (letter in right))
    return _einsum(e, f"{''.join(left)},{''.join(right)}->{''.join(kept)}", x, y)


@writes("dot")
def _dot(e: Emitter, a: Any, b: Any) -> Array:
    x, y = _common(e, a, b)
    if not x.ndim or not y.ndim:
        return call(e, "multiply", x, y)
    return _matmul(e, x, y) if y.ndim <= 2 else _tensordot(e, x, y, (-1, -2))


TABLE["outer"] = lambda e, a, b: call(e, "multiply", e.reshape(e.array(a), [-1, 1]), e.reshape(e.array(b), [-1]))
TABLE["inner"] = lambda e, a, b: _tensordot(e, a, b, (-1, -1))
TABLE["relu"] = lambda e, x: e.op("Relu", x)
TABLE["sigmoid"] = lambda e, x: e.op("Sigmoid", floats(e, x))


@writes("linear")
def _linear(e: Emitter, x: Array, weight: Array, bias: Any = None) -> Array:
    turned = (
        Array(constant=weight.constant.T, name=weight.name) if weight.value is None else call(e, "transpose", weight)
    )
    product = _matmul(e, x, turned)
    return product if bias is None else call(e, "add", product, bias)


def _softmax(op: str, e: Emitter, x: Any, axis: Any = -1) -> Array:
    if not isinstance(axis, int):
        raise Decompose
    return e.op(op, floats(e, x), axis=axis)


TABLE.update(softmax=functools.partial(_softmax, "Softmax"), log_softmax=functools.partial(_softmax, "LogSoftmax"))


@writes("layer_norm")
def _layer_norm(e: Emitter, x: Array, weight: Any = None, bias: Any = None, axis: Any = -1, eps: Any = 1e-5) -> Array:
    axes, given = sorted(axes_of(x, axis)), [each for each in (weight, bias) if each is not None]
    fits = all(isinstance(each, Array) and (each.dtype, each.dims) == (x.dtype, x.dims[axes[0] :]) for each in given)
    if (
        weight is None
        or not fits
        or axes != list(range(axes[0], x.ndim))
        or x.dtype.kind != "f"
        or x.dtype.itemsize > 4
    ):
        raise Decompose
    return e.op("LayerNormalization", x, *given, axis=axes[0] - x.ndim, epsilon=float(static(eps)))


@writes("batch_norm")
def _batch_norm(
    e: Emitter, x: Array, mean: Any, var: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Array:
    given = (weight, bias, mean, var)
    if not all(isinstance(each, Array) and each.dtype == x.dtype and each.ndim == 1 for each in given):
        raise Decompose
    return e.op("BatchNormalization", x, *given, epsilon=float(static(eps)))


def _window(e: Emitter, x: Array, kernel: Sequence[int], stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    rank = len(kernel)
    strides, gaps = (
        windows.positive(static(stride), rank, "stride"),
        windows.positive(static(dilation), rank, "dilation"),
    )
    attrs: dict[str, Any] = {"strides": strides, "dilations": gaps}
    if padding in ("same", "same_lower") and set(gaps) != {1}:  # onnxruntime has no dilated "same"
        sizes = [1 if step == 1 else static(e.size(x, at)) for at, step in enumerate(strides, 2)]
        axes = zip(sizes, kernel, strides, gaps, strict=True)
        padding = [windows.margins(padding, max(0, gap * (k - 1) - (size - 1) % step)) for size, k, step, gap in axes]
    if isinstance(padding, str):
        return attrs | {"auto_pad": {"valid": "VALID", "same": "SAME_UPPER", "same_lower": "SAME_LOWER"}[padding]}
    margins = [windows.margins(each, 0) for each in windows.per_axis(static(padding), rank, "padding")]
    return attrs | {"pads": [each[side] for side in (0, 1) for each in margins]}


@writes("conv")
def _conv(
    e: Emitter,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    arrays = [floats(e, each) for each in _common(e, x, weight, bias)]
    attrs = _window(e, arrays[0], e.shape(arrays[1])[2:], stride, padding, dilation)
    return e.op("Conv", *arrays, group=int(groups), **attrs)


@writes("conv_transpose")
def _conv_transpose(
    e: Emitter,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    arrays = [floats(e, each) for each in _common(e, x, weight, bias)]
    rank = arrays[0].ndim - 2
    extra = [int(each) for each in windows.per_axis(static(output_padding), rank, "output_padding")]
    if padding in ("same", "same_lower") and np.max(static(dilation)) > 1:
        raise NoForm(f"ONNX has no dilated padding {padding!r} for it")
    attrs = _window(e, arrays[0], e.shape(arrays[1])[2:], stride, padding, dilation)
    if min(attrs.get("pads", [0])) < 0:
        raise NoForm("ONNX has no negative padding")
    return e.op("ConvTranspose", *arrays, group=int(groups), output_padding=extra, **attrs)


def _pool(
    op: str,
    e: Emitter,
    x: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    if op == "MaxPool" and not is_float(x.dtype):
        return e.array(_pool(op, e, floats(e, x), kernel_size, stride, padding, dilation, ceil_mode), x.dtype)
    kernel = windows.positive(static(kernel_size), x.ndim - 2, "kernel_size")
    attrs = _window(e, x, kernel, stride or kernel, padding, dilation)
    if op == "AveragePool":
        if set(attrs.pop("dilations")) != {1}:
            raise NoForm("ONNX's opset 18 has no dilated average")
        x, attrs["count_include_pad"] = floats(e, x), int(count_include_pad)
    if not ceil_mode:
        return e.op(op, x, kernel_shape=kernel, **attrs)
    made = e.op(op, x, kernel_shape=kernel, ceil_mode=1, **attrs)
    starts = zip(made.dims[2:], attrs["strides"], x.dims[2:], attrs.get("pads", [0] * len(kernel)), strict=False)
    if any(isinstance(count, int) and (count - 1) * step >= size + pad for count, step, size, pad in starts):
        assert made.value is not None  # onnx counts a last window that starts in the padding, and runtimes do not
        made.value.type = Tensor(x.dtype, (*x.dims[:2], *[None] * len(kernel)))
    return made


TABLE.update(max_pool=functools.partial(_pool, "MaxPool"), avg_pool=functools.partial(_pool, "AveragePool"))


@writes("adaptive_avg_pool")
def _adaptive_avg_pool(e: Emitter, x: Array, output_size: Any) -> Array:
    x = floats(e, x)
    for axis, count in enumerate(windows.positive(static(output_size), x.ndim - 2, "output_size"), 2):
        if count == 1:
            x = reduced(e, "ReduceMean", x, axis, True)
            continue
        size = static(e.size(x, axis))
        spans = (slice(at * size // count, -(-(at + 1) * size // count)) for at in range(count))
        parts = (call(e, "getitem", x, (*[slice(None)] * axis, span)) for span in spans)
        x = e.op("Concat", *(reduced(e, "ReduceMean", part, axis, True) for part in parts), axis=axis)
    return x
