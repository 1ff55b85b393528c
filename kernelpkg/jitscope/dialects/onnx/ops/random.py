"""Random ops. They follow the executor's seed, as every draw in a graph does, and not their `seed` attribute."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.onnx.ops.common import Array, Ints, defines, first, like
from jitscope.dialects.onnx.protos import DTYPES
from jitscope.ops.record import Alias, Effect

drawn = defines("random", effect=Effect.RANDOM)


@drawn
def RandomNormal(*, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: Any = None) -> Array:
    """Normal numbers."""
    return np.asarray(np.random.normal(mean, scale, shape), DTYPES[dtype])


@drawn
def RandomNormalLike(x: Array, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: Any = None) -> Array:
    """Normal numbers, in the shape of a tensor."""
    return np.random.normal(mean, scale, x.shape).astype(DTYPES[dtype] if dtype else x.dtype)


@drawn
def RandomUniform(*, shape: Ints, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: Any = None) -> Array:
    """Uniform numbers in a range."""
    return np.asarray(np.random.uniform(low, high, shape), DTYPES[dtype])


@drawn
def RandomUniformLike(x: Array, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: Any = None) -> Array:
    """Uniform numbers in a range, in the shape of a tensor."""
    return np.random.uniform(low, high, x.shape).astype(DTYPES[dtype] if dtype else x.dtype)


@drawn
def Bernoulli(x: Array, *, dtype: int = 0, seed: Any = None) -> Array:
    """1 with the probability that each element gives, and else 0."""
    return (np.random.random(x.shape) < x).astype(DTYPES[dtype] if dtype else x.dtype)


@drawn
def Multinomial(x: Array, *, dtype: int = 6, sample_size: int = 1, seed: Any = None) -> Array:
    """Classes, drawn for each row of unnormalized log-probabilities."""
    noise = np.random.gumbel(size=(x.shape[0], sample_size, x.shape[1]))
    return np.argmax(x[:, None] + noise, axis=2).astype(DTYPES[dtype])


@defines("nn", effect=Effect.RANDOM, alias=Alias.VIEW)
def Dropout(
    x: Array,
    ratio: Any = None,
    training_mode: Array = None,
    *,
    is_test: int = 1,
    seed: Any = None,
    opset: int = 13,
    num_outputs: int = 1,
) -> Any:
    """The input as it is; in training, with a share of its elements zeroed and the rest scaled up. Also the mask."""
    if training_mode is None or not training_mode:
        return x if num_outputs == 1 else (x, np.ones(x.shape, np.bool_ if opset >= 10 else x.dtype))
    share = 0.5 if ratio is None else float(ratio.item())
    kept = np.random.random(x.shape) >= share
    return first((like(x * kept / (1 - share), x), kept), num_outputs)
