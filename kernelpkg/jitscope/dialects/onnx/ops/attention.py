"""Attention and rotary position embeddings."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitscope.dialects.onnx.ops.common import Array, defines, first, like, wide
from jitscope.ops import shapes
from jitscope.ops.nn.activations import softmax


def split_heads(x: Array, heads: int) -> Array:
    """From (batch, positions, heads × features) to (batch, heads, positions, features)."""
    return x.reshape((x.shape[0], x.shape[1], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))


def merge_heads(x: Array) -> Array:
    return x.transpose((0, 2, 1, 3)).reshape((x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def for_each_query_head(x: Array, heads: int) -> Array:
    return x if x.shape[1] == heads else np.repeat(x, heads // x.shape[1], axis=1)


def as_bias(mask: Array, scores: Array) -> Array:
    """What a mask adds to the scores. It hides the keys past its end."""
    bias = like(np.where(mask, 0, -np.inf) if mask.dtype == np.bool_ else mask, scores)
    if bias.shape[-1] < scores.shape[-1]:
        widths = ((0, 0),) * (bias.ndim - 1) + ((0, scores.shape[-1] - bias.shape[-1]),)
        return np.pad(bias, widths, constant_values=-np.inf)
    return bias


@defines("nn")
def Attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    nonpad_kv_seqlen: Array = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    num_outputs: int = 1,
) -> Any:
    """Scaled dot-product attention with grouped heads and a cache. A query that may see no key gives zeros."""
    query, key, value = q, k, v
    if q.ndim == 3:
        query, key, value = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    offset: Any = 0
    if past_key is not None:
        key, value = np.concatenate((past_key, key), 2), np.concatenate((past_value, value), 2)
        offset = past_key.shape[2]
    elif nonpad_kv_seqlen is not None:
        offset = nonpad_kv_seqlen.reshape((-1, 1, 1, 1)) - query.shape[2]
    factor = 1 / math.sqrt(query.shape[3]) if scale is None else scale
    products = (wide(query) * factor) @ np.swapaxes(for_each_query_head(wide(key), query.shape[1]), 2, 3)
    capped = softcap * np.tanh(products / softcap) if softcap > 0 else products

    scores = capped if attn_mask is None else capped + as_bias(attn_mask, capped)
    places = np.arange(key.shape[2])
    ahead = places - (np.arange(query.shape[2])[:, None] + offset)
    if is_causal or right_window_size >= 0:
        scores = np.where(ahead <= (0 if is_causal else right_window_size), scores, -np.inf)
    if left_window_size >= 0:
        scores = np.where(ahead >= -left_window_size, scores, -np.inf)
    if nonpad_kv_seqlen is not None:
        scores = np.where(places < nonpad_kv_seqlen.reshape((-1, 1, 1, 1)), scores, -np.inf)
    if attn_mask is None and nonpad_kv_seqlen is None and left_window_size < 0:
        weights = softmax(scores)
    else:
        blind = np.max(scores, axis=-1, keepdims=True, initial=-np.inf) == -np.inf
        weights = np.where(blind, 0, softmax(np.where(blind, 0, scores)))

    result = weights @ for_each_query_head(wide(value), query.shape[1])
    result = like(merge_heads(result) if q.ndim == 3 else result, q)
    if num_outputs == 1:
        return result
    stage = (products, capped, scores, weights)[qk_matmul_output_mode]
    return first((result, key.copy(), value.copy(), like(stage, q)), num_outputs)


@defines("nn", shapes.like_first)
def RotaryEmbedding(
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    """Pairs of features, turned by an angle that depends on the position."""
    heads = split_heads(x, num_heads) if x.ndim == 3 else x
    size = rotary_embedding_dim or heads.shape[3]
    cos = (cos_cache if position_ids is None else np.take(cos_cache, position_ids, 0))[:, None, :, : size // 2]
    sin = (sin_cache if position_ids is None else np.take(sin_cache, position_ids, 0))[:, None, :, : size // 2]
    if interleaved:
        a, b = heads[..., 0:size:2], heads[..., 1:size:2]
        turned = np.stack((a * cos - b * sin, a * sin + b * cos), -1).reshape((*heads.shape[:3], size))
    else:
        a, b = heads[..., : size // 2], heads[..., size // 2 : size]
        turned = np.concatenate((a * cos - b * sin, a * sin + b * cos), -1)
    result = np.concatenate((turned, heads[..., size:]), -1) if rotary_embedding_dim else turned
    return merge_heads(result) if x.ndim == 3 else result
