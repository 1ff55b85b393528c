"""The fused ops that onnxruntime's optimizer puts into a model, so that such a model runs without onnxruntime."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.onnx import inference
from jitscope.dialects.onnx.ops import layers
from jitscope.dialects.onnx.ops.attention import merge_heads, split_heads
from jitscope.dialects.onnx.ops.common import Array, Ints, defines, first, is_given, like, wide
from jitscope.dialects.onnx.ops.quantized import DynamicQuantizeLinear, centered
from jitscope.ir.graph import Node
from jitscope.ir.types import ARRAY, Shape, Tensor, Type
from jitscope.ops import shapes
from jitscope.ops.nn import activations, norms
from jitscope.ops.nn.layers import attention
from jitscope.ops.record import Trait
from jitscope.ops.shapes import Site

PREFIX = "com.microsoft"
activation = defines("nn", shapes.like_first, prefix=PREFIX)


@activation
def Gelu(x: Array) -> Array:
    """x times the normal distribution function at x."""
    return activations.gelu(x)


@activation
def BiasGelu(x: Array, bias: Array) -> Array:
    """The GELU of x plus a bias."""
    return activations.gelu(x + bias)


@activation
def FastGelu(x: Array, bias: Array = None) -> Array:
    """The GELU of x plus a bias, in its tanh approximation."""
    return activations.gelu(x if bias is None else x + bias, "tanh")


@activation
def QuickGelu(x: Array, *, alpha: float = 1.702) -> Array:
    """x times the sigmoid of alpha x."""
    return activations.silu(x) if alpha == 1 else x * activations.sigmoid(alpha * x)


def _has_known_activation(node: Node) -> bool:
    return node.attrs.get("activation", "") in ("", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid")


def activated(x: Array, name: str, parameters: Any) -> Array:
    if name == "Relu":
        return activations.relu(x)
    if name in ("Sigmoid", "Tanh"):
        return activations.sigmoid(x) if name == "Sigmoid" else np.tanh(x)
    if name == "LeakyRelu":
        return activations.leaky_relu(x, parameters[0])
    if name == "Clip":
        return np.clip(x, parameters[0], parameters[1])
    return np.clip(parameters[0] * x + parameters[1], 0, 1) if name == "HardSigmoid" else x


@defines("linear", layers.convolved, prefix=PREFIX, when=_has_known_activation)
def FusedConv(
    x: Array,
    w: Array,
    b: Array = None,
    z: Array = None,
    *,
    activation: str = "",
    activation_params: Any = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """A convolution, plus another tensor, through an activation."""
    y = layers.Conv(x, w, b, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)
    return activated(y if z is None else y + z, activation, activation_params)


@defines("linear", lambda site: inference.by_schema(site, "onnx::Gemm"), prefix=PREFIX, when=_has_known_activation)
def FusedGemm(
    a: Array,
    b: Array,
    c: Array = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float = 0.5,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    """A Gemm through an activation."""
    slope = activation_alpha if activation_alpha is not None else 0.01 if activation == "LeakyRelu" else 0.2
    y = layers.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return activated(y, activation, (slope, activation_beta))


def _order(rank: int, swap: int, swap_batch: int) -> tuple[int, ...]:
    """The order of an operand's axes. `swap_batch` moves the first axis to just before the last."""
    axes = (*range(1, rank - 1), 0, rank - 1) if swap_batch and rank > 2 else tuple(range(rank))
    return (*axes[:-2], axes[-1], axes[-2]) if swap and rank > 1 else axes


def _product(dtype_from: int) -> shapes.Rule:
    """The shape that MatMul gives for the operands once they are transposed, in the dtype of one input."""

    def operand(site: Site, at: int, side: str) -> Tensor:
        dims = site.shape(at)
        order = _order(len(dims), site.option(f"trans{side}"), site.option(f"transBatch{side}"))
        return Tensor(np.dtype(np.float32), tuple(dims[axis] for axis in order))

    def shape(site: Site) -> Shape:
        plain = Site(site.node, site.meta)
        plain.types = [operand(site, 0, "A"), operand(site, 1, "B")]
        return shapes.shape_of(inference.by_schema(plain, "onnx::MatMul", 2)[0])

    return lambda site: shapes.tensor(inference.dtype_at(site, dtype_from), lambda: shape(site))


@defines("linear", _product(0), prefix=PREFIX)
def FusedMatMul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    """A matrix product with transposed operands, times a number."""
    left, right = a.transpose(_order(a.ndim, transA, transBatchA)), b.transpose(_order(b.ndim, transB, transBatchB))
    product = wide(left) @ wide(right)
    return like(product if alpha == 1 else alpha * product, a)


@defines("linear", _product(2), prefix=PREFIX, traits=Trait.QUANTIZES)
def MatMulIntegerToFloat(
    a: Array, b: Array, a_scale: Array, b_scale: Array, a_zero: Array = None, b_zero: Array = None, bias: Array = None
) -> Array:
    """The product of quantized matrices as floats, plus a bias."""
    product = like(centered(a, a_zero) @ centered(b, b_zero), wide(a_scale)) * (wide(a_scale) * wide(b_scale))
    return like(product if bias is None else product + bias, a_scale)


@defines("linear", _product(0), prefix=PREFIX, traits=Trait.QUANTIZES)
def DynamicQuantizeMatMul(a: Array, b: Array, b_scale: Array, b_zero: Array = None, bias: Array = None) -> Array:
    """The product of a matrix, quantized over its own range, with a quantized one, plus a bias."""
    quantized, scale, zero = DynamicQuantizeLinear(a)
    return MatMulIntegerToFloat(quantized, b, scale, b_scale, zero, b_zero, bias)


@defines("nn", layers.scaled, when=lambda node: len(node.outputs) == 1)
def SimplifiedLayerNormalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    """onnxruntime's name for RMSNormalization."""
    return layers.RMSNormalization(x, scale, axis=axis, epsilon=epsilon)


def _skip_types(site: Site) -> list[Type]:
    same = shapes.like_first(site)
    return [same, ARRAY, ARRAY, same][: len(site.node.outputs)]


def with_statistics(result: Array, total: Array, mean: Array, epsilon: float, num_outputs: int) -> Any:
    """The outputs of a skip normalization: its result, the mean, one over the spread, and the sum that it took."""
    spread = np.sqrt(np.mean(np.square(total - mean), axis=-1, keepdims=True) + epsilon)
    return first((result, mean, (1 / spread).astype(np.float32), like(total, result)), num_outputs)


@defines("nn", _skip_types, prefix=PREFIX)
def SkipLayerNormalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array = None,
    bias: Array = None,
    *,
    epsilon: float = 1e-12,
    num_outputs: int = 1,
) -> Any:
    """The layer normalization of x plus a residual and a bias."""
    total = wide(x) + skip if bias is None else wide(x) + skip + bias
    result = like(norms.layer_norm(total, gamma, beta, eps=epsilon), x)
    if num_outputs == 1:
        return result
    mean = np.mean(total, axis=-1, keepdims=True).astype(np.float32)
    return with_statistics(result, total, mean, epsilon, num_outputs)


@defines("nn", _skip_types, prefix=PREFIX)
def SkipSimplifiedLayerNormalization(
    x: Array, skip: Array, gamma: Array, bias: Array = None, *, epsilon: float = 1e-12, num_outputs: int = 1
) -> Any:
    """The RMS normalization of x plus a residual and a bias."""
    total = wide(x) + skip if bias is None else wide(x) + skip + bias
    result = like(norms.rms_norm(total, gamma, eps=epsilon), x)
    if num_outputs == 1:
        return result
    return with_statistics(result, total, np.zeros((*total.shape[:-1], 1), np.float32), epsilon, num_outputs)


def _embedded(site: Site) -> list[Tensor]:
    states = shapes.tensor(inference.dtype_at(site, 2), lambda: (*site.shape(0), site.shape(2)[1]))
    return [states, shapes.tensor(np.dtype(np.int32), lambda: site.shape(0)[:1]), states][: len(site.node.outputs)]


@defines("nn", _embedded, prefix=PREFIX)
def EmbedLayerNormalization(
    input_ids: Array,
    segment_ids: Array,
    words: Array,
    positions: Array,
    segments: Array,
    gamma: Array,
    beta: Array,
    mask: Array = None,
    position_ids: Array = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
    num_outputs: int = 2,
) -> Any:
    """BERT's normalized sum of embeddings, the number of tokens in each row, and the sum itself."""
    places = np.arange(input_ids.shape[1]) if position_ids is None else position_ids
    total = wide(np.take(words, input_ids, 0)) + np.take(positions, places, 0)
    if segment_ids is not None:
        total = total + np.take(segments, segment_ids, 0)
    lengths = np.zeros(len(input_ids), np.int32) if mask is None else np.sum(mask == 1, axis=1, dtype=np.int32)
    result = like(norms.layer_norm(total, gamma, beta, eps=epsilon), words)
    return first((result, lengths, like(total, words)), num_outputs)


def _is_encoder_attention(node: Node) -> bool:
    """No cache, no rotation and no causal mask, and a padding mask that is a row of flags or a length for each row."""
    if len(node.outputs) > 1 or node.attrs.get("do_rotary") or node.attrs.get("unidirectional") or is_given(node, 4):
        return False
    if not is_given(node, 3):
        return True
    mask = node.inputs[3]
    lengths = mask.node is not None and mask.node.op == f"{PREFIX}::EmbedLayerNormalization"
    return lengths or (isinstance(mask.type, Tensor) and len(mask.type.shape or ()) == 2)


def _attended(site: Site) -> list[Tensor]:
    def shape() -> Any:
        total, sizes = site.shape(1)[1], site.option("qkv_hidden_sizes")
        return (*site.shape(0)[:2], sizes[2] if sizes else total // 3 if isinstance(total, int) else None)

    dtype = inference.dtype_at(site, 0)
    return [shapes.tensor(dtype, shape), Tensor(dtype)][: len(site.node.outputs)]


@defines("nn", _attended, prefix=PREFIX, when=_is_encoder_attention)
def Attention(
    x: Array,
    weights: Array,
    bias: Array = None,
    mask: Array = None,
    past: Array = None,
    attention_bias: Array = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Ints = None,
    scale: float | None = None,
    unidirectional: int = 0,
) -> Array:
    """Multi-head self-attention, with its projections to queries, keys and values."""
    projected = wide(x) @ wide(weights)
    if bias is not None:
        projected = projected + bias
    size = qkv_hidden_sizes[0] if qkv_hidden_sizes else weights.shape[1] // 3  # of a query, and so of a key
    q, k, v = projected[..., :size], projected[..., size : 2 * size], projected[..., 2 * size :]
    added = attention_bias
    if mask is not None:
        seen = mask > 0 if mask.ndim == 2 else np.arange(x.shape[1]) < mask[:, None]
        hidden = like(np.where(seen, 0, mask_filter_value), projected)[:, None, None, :]
        added = hidden if added is None else added + hidden
    heads = attention(
        split_heads(q, num_heads), split_heads(k, num_heads), split_heads(v, num_heads), added, scale=scale or None
    )
    return like(merge_heads(heads), x)
