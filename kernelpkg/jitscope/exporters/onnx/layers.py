"""The table's entries for the layers that ONNX has an op for."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.exporters.onnx.arrays import BOOL, Array, Emitter, NoForm, static
from jitscope.exporters.onnx.products import in_one_dtype
from jitscope.exporters.onnx.reductions import axes_of
from jitscope.exporters.onnx.table import TABLE, call, floats, where, writes
from jitscope.ops.nn import windows


class Decompose(Exception):
    """The entry does not cover this node, and the op's decomposition does."""


TABLE["relu"] = lambda e, x: e.op("Relu", x)
TABLE["sigmoid"] = lambda e, x: e.op("Sigmoid", floats(e, x))


@writes("linear")
def _linear(e: Emitter, x: Array, weight: Array, bias: Any = None) -> Array:
    turned = (
        Array(constant=weight.constant.T, name=weight.name) if weight.value is None else call(e, "transpose", weight)
    )
    product = call(e, "matmul", x, turned)
    return product if bias is None else call(e, "add", product, bias)


def _softmax(op: str, e: Emitter, x: Any, axis: Any = -1) -> Array:
    x = floats(e, x)
    if not isinstance(axis, int) or (op == "LogSoftmax" and x.dtype == np.float64):  # there onnxruntime hides a NaN
        raise Decompose
    return e.op(op, x, axis=axis)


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
    skips = any(isinstance(k, int) and step > k for step, k in zip(strides, kernel, strict=True))
    if padding in ("same", "same_lower") and (skips or set(gaps) != {1}):  # onnxruntime's "same" is for neither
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
    arrays = [floats(e, each) for each in in_one_dtype(e, x, weight, bias)]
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
    arrays = [floats(e, each) for each in in_one_dtype(e, x, weight, bias)]
    rank = arrays[0].ndim - 2
    extra = [int(each) for each in windows.per_axis(static(output_padding), rank, "output_padding")]
    attrs = _window(e, arrays[0], e.shape(arrays[1])[2:], stride, padding, dilation)
    if padding in ("same", "same_lower") and "pads" in attrs:
        raise NoForm(f"ONNX has no padding {padding!r} for it with a dilation, or a stride above the kernel's size")
    if min(attrs.get("pads", [0])) < 0:
        raise NoForm("ONNX has no negative padding")
    return e.op("ConvTranspose", *arrays, group=int(groups), output_padding=extra, **attrs)


def _pool_window(
    e: Emitter, x: Array, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[dict[str, Any], list[int]]:
    """The attributes of a pool, and the padding that was asked for.

    Runtimes and onnx's checker count the windows of `ceil_mode` differently, so it becomes padding at the end.
    """
    kernel = windows.positive(static(kernel_size), x.ndim - 2, "kernel_size")
    attrs = _window(e, x, kernel, stride or kernel, 0 if padding == "valid" else padding, dilation)
    asked = list(attrs.get("pads", ()))
    if min(asked, default=0) < 0:
        raise NoForm("ONNX has no negative padding")
    if ceil_mode and padding not in ("same", "same_lower"):
        for at, (k, step, gap) in enumerate(
            zip(kernel, attrs["strides"], attrs["dilations"], strict=True), len(kernel)
        ):
            attrs["pads"][at] = min(asked[at] + step - 1, max(gap * (k - 1), asked[at] - 1))
    return attrs | {"kernel_shape": kernel}, asked


def _fitting(e: Emitter, x: Array, attrs: dict[str, Any]) -> Array:
    """The input of a pool, checked to hold one window. onnxruntime would pool a part of one."""
    rank, pads = x.ndim - 2, attrs.get("pads", ())
    for at in range(len(pads) // 2):
        least = attrs["dilations"][at] * (attrs["kernel_shape"][at] - 1) + 1 - pads[at] - pads[at + rank]
        if least > 1:
            x = e.checked(x, call(e, "less", e.size(x, at + 2), least), "the window does not fit the input")
    return x


def _padded(e: Emitter, x: Array, pads: Sequence[int], fill: Any) -> Array:
    rank = x.ndim - 2
    return call(e, "pad", x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)


@writes("max_pool")
def _max_pool(
    e: Emitter,
    x: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Array:
    attrs, _ = _pool_window(e, x, kernel_size, stride, padding, dilation, ceil_mode)
    x = _fitting(e, x, attrs)

    def pooled(values: Array) -> Array:
        pads = attrs.get("pads", ())
        if any(pad >= k for pad, k in zip(pads, attrs["kernel_shape"] * 2, strict=False)):  # onnxruntime refuses those
            return e.op("MaxPool", _padded(e, values, pads, -math.inf), **attrs | {"pads": None})
        return e.op("MaxPool", values, **attrs)

    if not is_float(x.dtype):
        wide = floats(e, x)
        is_rounded = call(e, "greater_equal", e.op("Abs", wide), 2.0**53) if x.dtype.itemsize == 8 else False
        wide = e.checked(wide, is_rounded, "max_pool of an integer that a float64 cannot hold")
        return e.array(call(e, "maximum", pooled(wide), 0 if x.dtype == BOOL else np.iinfo(x.dtype).min), x.dtype)
    # A runtime may skip a NaN, and may start from the least finite number. So a second pool finds the highest rank in
    # each window: 0 for -inf, 2 for NaN, and 1 for the others.
    ranks = [e.array(each, x.dtype) for each in (call(e, "not_equal", x, -math.inf), call(e, "isnan", x))]
    rank = pooled(e.op("Add", *ranks))
    result = where(e, call(e, "less", rank, 1), -math.inf, pooled(x))
    return where(e, call(e, "greater", rank, 1), math.nan, result)


@writes("avg_pool")
def _avg_pool(
    e: Emitter,
    x: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    x = floats(e, x)
    attrs, asked = _pool_window(e, x, kernel_size, stride, padding, dilation, ceil_mode)
    x = _fitting(e, x, attrs)
    if set(attrs.pop("dilations")) != {1}:
        raise NoForm("ONNX's opset 18 has no dilated average")
    if count_include_pad and attrs.get("pads", []) != asked:  # what `ceil_mode` has added does not count
        counted = list(map(min, asked, attrs["pads"]))
        x = _padded(e, x, counted, 0) if any(counted) else x
        attrs["pads"], count_include_pad = list(map(operator.sub, attrs["pads"], counted)), False
    return e.op("AveragePool", x, count_include_pad=int(count_include_pad), **attrs)


@writes("adaptive_avg_pool")
def _adaptive_avg_pool(e: Emitter, x: Array, output_size: Any) -> Array:
    x = floats(e, x)
    for axis, count in enumerate(windows.positive(static(output_size), x.ndim - 2, "output_size"), 2):
        if count == 1:
            x = call(e, "mean", x, axis, keepdims=True)
            continue
        size = static(e.size(x, axis))
        spans = (slice(at * size // count, -(-(at + 1) * size // count)) for at in range(count))
        parts = (call(e, "getitem", x, (*[slice(None)] * axis, span)) for span in spans)
        x = e.op("Concat", *(call(e, "mean", part, axis, keepdims=True) for part in parts), axis=axis)
    return x
