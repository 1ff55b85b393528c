"""Products, convolution, pooling, attention and losses, each on the `jit.nn` kernel of its kind."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitscope.dialects.aten.ops.common import Array, Ints, defines, like, result_type, wide, working
from jitscope.dialects.aten.ops.random import dropout
from jitscope.dialects.aten.ops.reductions import safe_softmax
from jitscope.dialects.aten.ops.refusals import in_range, require_same_dtype
from jitscope.ir.graph import Node
from jitscope.ops.nn import convolution, layers, losses, pooling
from jitscope.ops.record import Effect

_REDUCTIONS = ("none", "mean", "sum")


@defines("linear", "matmul mm bmm mv dot linalg_matmul")
def matmul(x: Array, other: Array) -> Array:
    """The matrix product, over any leading batch axes."""
    require_same_dtype(x, other)
    return like(np.matmul(wide(x), wide(other)), x)


def met_by(x: Array, weight: Array) -> Array:
    """A layer's input has the dtype of its weight, which is known even where a saved script says nothing of inputs."""
    require_same_dtype(x, weight)
    return np.asarray(x, working(weight.dtype))


@defines("linear")
def linear(x: Array, weight: Array, bias: Array = None) -> Array:
    """x times the transposed weight, plus a bias."""
    require_same_dtype(weight, bias)
    return like(layers.linear(met_by(x, weight), wide(weight), wide(bias)), weight)


@defines("linear", "addmm baddbmm addmv")
def addmm(x: Array, a: Array, b: Array, *, beta: Any = 1, alpha: Any = 1) -> Array:
    """beta x + alpha (a @ b). With a beta of 0, x is not read."""
    require_same_dtype(a, b)
    require_same_dtype(a, x)
    product = np.matmul(wide(a), wide(b))
    if alpha != 1:
        product = product * alpha
    return like(product if beta == 0 else product + (wide(x) if beta == 1 else wide(x) * beta), a)


@defines("linear")
def outer(x: Array, other: Array) -> Array:
    """The product of every pair."""
    return np.asarray(np.outer(x, other), result_type(x, other))


@defines("linear")
def einsum(*, equation: str, tensors: Any, path: Ints = None) -> Array:
    """A sum of products in Einstein's notation."""
    first = tensors[0]
    if len(tensors) == 2:
        return np.asarray(
            np.einsum(equation, wide(first), wide(tensors[1]), optimize=True), result_type(first, tensors[1])
        )
    return np.array(np.einsum(equation, *[wide(x) for x in tensors], optimize=True), result_type(*tensors))


def batched(x: Array, rank: int) -> Array:
    """An image of `rank` spatial axes, with a batch axis, which torch lets one leave out."""
    return x[None] if x.ndim == rank + 1 else x


def unbatched(result: Array, x: Array, rank: int) -> Array:
    return result[0] if x.ndim == rank + 1 else result


@defines("linear", "conv1d conv2d conv3d convolution _convolution _convolution_mode")
def conv(
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    stride: Ints = 1,
    padding: Any = 0,
    dilation: Ints = 1,
    transposed: bool = False,
    output_padding: Ints = 0,
    groups: int = 1,
) -> Array:
    """The cross-correlation of an image with filters, or its transpose."""
    image, filters = batched(met_by(x, weight), weight.ndim - 2), wide(weight)
    if transposed:
        result = convolution.conv_transpose(
            image, filters, wide(bias), stride, padding, output_padding, dilation, groups
        )
    else:
        result = convolution.conv(image, filters, wide(bias), stride, padding, dilation, groups)
    return like(unbatched(result, x, weight.ndim - 2), weight)


@defines("linear", "conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Array:
    """The transpose of a convolution."""
    return conv(
        x,
        weight,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        transposed=True,
        output_padding=output_padding,
        groups=groups,
    )


def _pools(rank: int) -> None:
    @defines("nn", f"max_pool{rank}d")
    def max_pool(
        x: Array,
        *,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> Array:
        """The greatest value in each window."""
        result = pooling.max_pool(batched(wide(x), rank), kernel_size, stride or None, padding, dilation, ceil_mode)
        return like(unbatched(result, x, rank), x)

    @defines("nn", f"max_pool{rank}d_with_indices")
    def max_pool_with_indices(
        x: Array,
        *,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> tuple[Array, Array]:
        """The greatest value in each window, and where in its channel that is."""
        image = batched(wide(x), rank)
        values = pooling.max_pool(image, kernel_size, stride or None, padding, dilation, ceil_mode)
        indices = pooling.max_pool_indices(image, kernel_size, stride or None, padding, dilation, ceil_mode)
        return like(unbatched(values, x, rank), x), unbatched(indices, x, rank)

    @defines("nn", f"avg_pool{rank}d")
    def avg_pool(
        x: Array,
        *,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Array:
        """The mean of each window."""
        image = batched(wide(x), rank)
        result = pooling.avg_pool(image, kernel_size, stride or None, padding, 1, ceil_mode, count_include_pad)
        return like(unbatched(result, x, rank), x)

    @defines("nn", f"adaptive_avg_pool{rank}d" + (f" _adaptive_avg_pool{rank}d" if rank > 1 else ""))
    def adaptive_avg_pool(x: Array, *, output_size: Ints) -> Array:
        """The means of windows that are chosen to give a result of a size."""
        return like(unbatched(pooling.adaptive_avg_pool(batched(wide(x), rank), output_size), x, rank), x)


for _rank in (1, 2, 3):
    _pools(_rank)


@defines("nn", effect=Effect.RANDOM)
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """Attention over the last two axes. A query that may see no key gives zeros."""
    require_same_dtype(query, key)
    require_same_dtype(query, value)
    if attn_mask is not None and attn_mask.dtype != np.bool_ and attn_mask.dtype != np.float32:
        require_same_dtype(query, attn_mask)
    q, k, v, mask = wide(query), wide(key), wide(value), wide(attn_mask)
    if enable_gqa:
        k, v = np.repeat(k, q.shape[-3] // k.shape[-3], axis=-3), np.repeat(v, q.shape[-3] // v.shape[-3], axis=-3)
    if dropout_p:
        return like(dropout(attention_weights(q, k, mask, is_causal, scale), p=dropout_p, train=True) @ v, query)
    if mask is None:
        return like(layers.attention(q, k, v, None, is_causal, scale), query)
    if mask.dtype == np.bool_:
        sees = np.any(mask, axis=-1, keepdims=True)
        mask = mask | ~sees
    else:
        sees = np.any(mask != -np.inf, axis=-1, keepdims=True)
        mask = np.where(sees, mask, 0.0)
    return like(layers.attention(q, k, v, mask, is_causal, scale) * sees, query)


def attention_weights(query: Array, key: Array, mask: Array, is_causal: bool, scale: float | None) -> Array:
    scores = query @ np.swapaxes(key, -1, -2) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == np.bool_ else scores + mask
    if is_causal:
        scores = np.where(np.tri(scores.shape[-2], scores.shape[-1], dtype=np.bool_), scores, -np.inf)
    return safe_softmax(scores, dim=-1)


@defines("nn")
def mse_loss(x: Array, target: Array, *, reduction: int = 1) -> Array:
    """The squared error."""
    return np.asarray(losses.mse_loss(wide(x), wide(target), _REDUCTIONS[reduction]), result_type(x, target))


def _has_classes(node: Node) -> bool:
    """Targets that are probabilities have another formula."""
    dtype = node.inputs[1].dtype
    return dtype is not None and dtype.kind in "iu" and bool(node.inputs[1].shape)


@defines("nn", when=_has_classes)
def cross_entropy_loss(
    x: Array, target: Array, weight: Array = None, *, reduction: int = 1, ignore_index: int = -100
) -> Array:
    """The negative log-likelihood of the softmax of the logits."""
    require_same_dtype(x, weight)
    counted = target != ignore_index
    classes = np.where(counted, in_range(np.where(counted, target, 0), x.shape[min(1, x.ndim - 1)]), target)
    return like(losses.cross_entropy(wide(x), classes, wide(weight), _REDUCTIONS[reduction], ignore_index), x)
