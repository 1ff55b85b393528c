"""Linear quantization. Integer products are taken in float64, which is exact for them and has BLAS."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from jitscope.dialects.onnx.ops.common import Array, Ints, along, defines, on_axis
from jitscope.dialects.onnx.ops.elementwise import convert
from jitscope.dialects.onnx.ops.layers import padding_of
from jitscope.dialects.onnx.protos import DTYPES
from jitscope.ops.nn.convolution import conv
from jitscope.ops.record import Trait

INTEGERS = tuple(dtype for dtype in DTYPES[1:] if "int" in str(dtype))
RANGES = tuple((int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)) for dtype in INTEGERS)


def spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point, for the tensor, for each slice or for each block, in a shape that broadcasts."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return along(np.repeat(parameter, block_size, axis), axis, slice(x.shape[axis]))
    return on_axis(parameter, axis, x.ndim)


def saturated(steps: Array, zero_point: Array, dtype: np.dtype) -> Array:
    low, high = RANGES[INTEGERS.index(dtype)]
    return np.clip(np.rint(steps) + zero_point, low, high).astype(dtype)


@defines("elementwise", traits=Trait.QUANTIZES)
def QuantizeLinear(
    x: Array,
    scale: Array,
    zero_point: Array = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    """x over a scale, rounded, plus a zero point, in a narrow dtype."""
    dtype = DTYPES[output_dtype or 2] if zero_point is None else zero_point.dtype
    divisor = spread(scale, x, axis, block_size).astype(np.float32)
    steps = x.astype(np.float32, copy=False) / divisor
    if precision or scale.dtype.itemsize == 2:
        steps = steps.astype(DTYPES[precision] if precision else scale.dtype).astype(np.float32)
    zero = 0 if zero_point is None else spread(zero_point, x, axis, block_size).astype(np.float32)
    return saturated(steps, zero, dtype) if dtype in INTEGERS else convert(steps + zero, dtype, saturate)


@defines("elementwise", traits=Trait.QUANTIZES)
def DequantizeLinear(
    x: Array, scale: Array, zero_point: Array = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Array:
    """x less a zero point, times a scale."""
    steps = x.astype(np.float32)
    if zero_point is not None:
        steps = steps - spread(zero_point, x, axis, block_size).astype(np.float32)
    result = steps * spread(scale, x, axis, block_size).astype(np.float32)
    return result.astype(DTYPES[output_dtype] if output_dtype else scale.dtype, copy=False)


@defines("elementwise", traits=Trait.QUANTIZES)
def DynamicQuantizeLinear(x: Array) -> tuple[Array, Array, Array]:
    """x as uint8 over its own range, with the scale and the zero point."""
    low, high = np.min(x, initial=0), np.max(x, initial=0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero_point = np.clip(np.rint(-low / scale), 0, 255)
    return saturated(x / scale, zero_point, DTYPES[2]), scale, zero_point.astype(np.uint8)


def centered(x: Array, zero_point: Array) -> Array:
    return x.astype(np.float64) if zero_point is None else x.astype(np.float64) - zero_point.astype(np.float64)


def by_row(parameter: Array) -> Any:
    """A vector that goes with the left operand of a product has an entry for each row."""
    return parameter[:, None] if parameter is not None and parameter.ndim == 1 and parameter.size > 1 else parameter


@defines("linear", traits=Trait.QUANTIZES)
def MatMulInteger(a: Array, b: Array, a_zero_point: Array = None, b_zero_point: Array = None) -> Array:
    """The matrix product of integers less their zero points, in int32."""
    return (centered(a, by_row(a_zero_point)) @ centered(b, b_zero_point)).astype(np.int32)


def requantized(sums: Array, scale: Array, zero_point: Array) -> Array:
    steps, zero = sums.astype(np.float32) * scale, zero_point.astype(np.float32)
    if zero_point.dtype in INTEGERS:
        return saturated(steps, zero, zero_point.dtype)
    return convert(steps + zero, zero_point.dtype, 1)


@defines("linear", traits=Trait.QUANTIZES)
def QLinearMatMul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, y_scale: Array, y_zero: Array
) -> Array:
    """The quantized product of quantized matrices."""
    scale = by_row(a_scale).astype(np.float32) * b_scale.astype(np.float32) / y_scale.astype(np.float32)
    return requantized(centered(a, by_row(a_zero)) @ centered(b, b_zero), scale, y_zero)


@defines("linear", traits=Trait.QUANTIZES)
def ConvInteger(
    x: Array,
    w: Array,
    x_zero_point: Array = None,
    w_zero_point: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """The convolution of integers less their zero points, in int32."""
    filters = centered(w, None if w_zero_point is None else on_axis(w_zero_point, 0, w.ndim))
    sums = conv(
        centered(x, x_zero_point), filters, None, strides or 1, padding_of(pads, auto_pad), dilations or 1, group
    )
    return sums.astype(np.int32)


@defines("linear", traits=Trait.QUANTIZES)
def QLinearConv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    b: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """The quantized convolution of quantized tensors."""
    sums = ConvInteger(
        x, w, x_zero, w_zero, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    if b is not None:
        sums = sums + on_axis(b, 1, x.ndim)
    return requantized(sums, on_axis(x_scale * w_scale / y_scale, 1, x.ndim), y_zero)
