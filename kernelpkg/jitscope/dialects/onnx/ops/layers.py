"""Products, convolution, pooling and normalization."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitscope.dialects.onnx import inference
from jitscope.dialects.onnx.ops.common import Array, Ints, defines, first, like, wide
from jitscope.ir.graph import Node
from jitscope.ir.types import Shape, Tensor, Type
from jitscope.ops import shapes
from jitscope.ops.nn import convolution, layers, norms, pooling, windows
from jitscope.ops.shapes import Site

layer = defines("nn")
same_shape = defines("nn", shapes.like_first)


@defines("linear")
def MatMul(a: Array, b: Array) -> Array:
    """The matrix product, over any leading batch axes."""
    return like(wide(a) @ wide(b), a)


@defines("linear")
def Gemm(
    a: Array, b: Array, c: Array = None, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> Array:
    """alpha (a @ b) + beta c, where either matrix may be transposed."""
    x = wide(np.swapaxes(a, -1, -2) if transA and a.ndim > 1 else a)
    bias = None if c is None or beta == 0 else wide(c) if beta == 1 else beta * wide(c)
    if transB and alpha == 1:
        return like(layers.linear(x, wide(b), bias), a)
    product = x @ wide(b.T if transB else b)
    if alpha != 1:
        product = alpha * product
    return like(product if bias is None else product + bias, a)


@defines("linear", inference.without_sizes)
def Einsum(x: Array, y: Array = None, *others: Array, equation: str) -> Array:
    """A sum of products in Einstein's notation."""
    if y is None:
        return np.einsum(equation, wide(x)).astype(x.dtype)
    if len(others) == 0:
        return like(np.einsum(equation, wide(x), wide(y), optimize=True), x)
    return like(np.einsum(equation, wide(x), wide(y), *[wide(other) for other in others], optimize=True), x)


def padding_of(pads: Ints, auto_pad: str) -> Any:
    """ONNX lists the padding before every axis, and then that after every axis."""
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        return "same" if auto_pad == "SAME_UPPER" else "same_lower"
    if not pads or auto_pad == "VALID":
        return 0
    if len(pads) <= 4:
        return (pads,) if len(pads) == 2 else (pads[::2], pads[1::2])
    return tuple([pads[axis :: len(pads) // 2] for axis in range(len(pads) // 2)])


def _swept(site: Site, channels: Any, kernel: Any) -> Shape:
    x, padding = site.shape(0), padding_of(site.option("pads"), site.option("auto_pad"))
    options = site.option("strides") or 1, padding, site.option("dilations") or 1, bool(site.option("ceil_mode"))
    return (x[0], channels, *windows.swept_shape(x[2:], kernel, *options))


def convolved(site: Site) -> Type:
    def shape() -> Shape:
        return _swept(site, site.shape(1)[0], site.option("kernel_shape") or site.shape(1)[2:])

    return shapes.tensor(inference.dtype_at(site, 0), shape)


def _pooled(site: Site) -> list[Tensor]:
    kind = shapes.tensor(
        inference.dtype_at(site, 0), lambda: _swept(site, site.shape(0)[1], site.option("kernel_shape"))
    )
    return [kind, Tensor(np.dtype(np.int64), kind.shape)][: len(site.node.outputs)]


@defines("linear", convolved)
def Conv(
    x: Array,
    w: Array,
    b: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """The cross-correlation of an input with filters."""
    return convolution.conv(x, w, b, strides or 1, padding_of(pads, auto_pad), dilations or 1, group)


def _transposed(site: Site) -> list[Type]:
    plain = "output_shape" not in site.node.attrs and not site.option("auto_pad", "").startswith("SAME")
    return inference.by_schema(site) if plain else inference.without_sizes(site)


@defines("linear", _transposed)
def ConvTranspose(
    x: Array,
    w: Array,
    b: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """The transpose of a convolution."""
    padding = padding_of(pads, auto_pad)
    if output_shape:
        reach = (np.array(x.shape[2:]) - 1) * (strides or 1) + (np.array(w.shape[2:]) - 1) * (dilations or 1) + 1
        excess = reach + (output_padding or 0) - output_shape[2 - x.ndim :]
        before = np.maximum(excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2, 0)
        padding = np.stack((before, excess - before), 1)
    return convolution.conv_transpose(x, w, b, strides or 1, padding, output_padding or 0, dilations or 1, group)


@defines("nn", _pooled)
def MaxPool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    num_outputs: int = 1,
) -> Any:
    """The greatest value in each window, and its flat index."""
    padding = padding_of(pads, auto_pad)
    result = pooling.max_pool(x, kernel_shape, strides or 1, padding, dilations or 1, bool(ceil_mode))
    if num_outputs == 1:
        return result
    indices = pooling.max_pool_indices(x, kernel_shape, strides or 1, padding, dilations or 1, bool(ceil_mode))
    area = math.prod(x.shape[2:])
    if storage_order:
        indices = np.take(np.arange(area).reshape(x.shape[:1:-1]).T, indices)
    return result, indices + area * np.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2] + (1,) * (x.ndim - 2))


@defines("nn", _pooled)
def AveragePool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """The mean of each window."""
    padding = padding_of(pads, auto_pad)
    return pooling.avg_pool(
        x, kernel_shape, strides or 1, padding, dilations or 1, bool(ceil_mode), bool(count_include_pad)
    )


@layer
def GlobalAveragePool(x: Array) -> Array:
    """The mean of each channel."""
    return like(np.mean(wide(x), axis=tuple(range(2, x.ndim)), keepdims=True), x)


@layer
def GlobalMaxPool(x: Array) -> Array:
    """The greatest value of each channel."""
    return np.max(x, axis=tuple(range(2, x.ndim)), keepdims=True)


def _is_spatial_and_standard(node: Node) -> bool:
    """Before opset 14, training had five outputs, and before opset 9 statistics could be for each position."""
    return node.attrs.get("spatial", 1) == 1 and (len(node.outputs) == 1 or node.attrs.get("training_mode") == 1)


@defines("nn", when=_is_spatial_and_standard)
def BatchNormalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 1,
    training_mode: int = 0,
    num_outputs: int = 1,
) -> Any:
    """Each channel, normalized by given statistics, or in training by those of the batch."""
    if not training_mode:
        return like(norms.batch_norm(x, wide(mean), wide(var), wide(scale), wide(bias), epsilon), x)
    axes = (0, *range(2, x.ndim))
    batch_mean, batch_var = np.mean(wide(x), axis=axes), np.var(wide(x), axis=axes)
    result = like(norms.batch_norm(x, batch_mean, batch_var, scale, bias, epsilon), x)
    running_mean = like(momentum * mean + (1 - momentum) * batch_mean, mean)
    return first((result, running_mean, like(momentum * var + (1 - momentum) * batch_var, var)), num_outputs)


@same_shape
def InstanceNormalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    """Each channel of each sample, normalized over its positions."""
    return like(norms.instance_norm(x, scale, bias, epsilon), x)


@same_shape
def GroupNormalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int = 21
) -> Array:
    """Each sample, normalized over each group of its channels."""
    if opset < 21:  # the scale and the bias were then for each group
        scale, bias = np.repeat(scale, x.shape[1] // len(scale)), np.repeat(bias, x.shape[1] // len(bias))
    return like(norms.group_norm(x, scale, bias, num_groups, epsilon), x)


def axes_from(axis: int, x: Array) -> tuple[int, ...]:
    return tuple(range(axis % x.ndim, x.ndim))


def normalized(site: Site) -> list[Type]:
    """onnxruntime puts layer normalization into models of opsets that do not have it, so onnx is not asked."""
    return [shapes.like_first(site), *[Tensor()] * (len(site.node.outputs) - 1)]


@defines("nn", normalized, when=lambda node: len(node.outputs) == 1 or node.attrs.get("stash_type", 1) == 1)
def LayerNormalization(
    x: Array,
    scale: Array,
    bias: Array = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    num_outputs: int = 1,
) -> Any:
    """x, normalized over the axes from `axis` on; also the mean, and one over the standard deviation."""
    axes = axes_from(axis, x)
    result = like(norms.layer_norm(x, scale, bias, axes, epsilon), x)
    if num_outputs == 1:
        return result
    single = x.astype(np.float32)
    spread = np.sqrt(np.var(single, axis=axes, keepdims=True) + epsilon)
    return first((result, np.mean(single, axis=axes, keepdims=True), 1 / spread), num_outputs)


def scaled(site: Site) -> Type:
    return shapes.tensor(inference.dtype_at(site, 1), lambda: site.shape(0))


@defines("nn", scaled)
def RMSNormalization(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Array:
    """x over its root mean square on the axes from `axis` on, then scaled."""
    return like(norms.rms_norm(wide(x), wide(scale), axes_from(axis, x), epsilon), scale)


@same_shape
def LpNormalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    """x over its p-norm along an axis, and 0 where that is 0."""
    norm = np.linalg.norm(wide(x), ord=p, axis=axis, keepdims=True)
    return like(x / np.where(norm == 0, 1, norm), x)


@same_shape
def LRN(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Array:
    """Each element, damped by the squares at its position in the channels nearby."""
    squares = np.square(wide(x)).reshape((x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    nearby = pooling.avg_pool(squares, (size, 1), 1, "same").reshape(x.shape)
    return like(x / (bias + alpha * nearby) ** beta, x)
