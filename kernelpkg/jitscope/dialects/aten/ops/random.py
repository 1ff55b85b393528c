"""Random ops. They follow the executor's seed, as every draw in a graph does, and not torch's generator."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.aten import inference
from jitscope.dialects.aten.ops.common import Array, Ints, defines, like, store, updates, wide
from jitscope.dialects.aten.ops.creation import chosen
from jitscope.ops import shapes
from jitscope.ops.record import Alias, Effect, Op, register
from jitscope.ops.samples import Sample


def uniform(size: Ints, dtype: Any) -> Array:
    """Numbers from 0 up to 1, on a grid that the dtype holds exactly, so that none is rounded up to 1."""
    steps = 1 << (53 if dtype == np.float64 else 24 if dtype == np.float32 else 8)
    return np.asarray(np.floor(np.random.random(tuple(size)) * steps) / steps, dtype)


@defines("random", effect=Effect.RANDOM, infer=inference.created)
def rand(*, size: Ints, dtype: Any = None) -> Array:
    """Uniform numbers from 0 to 1."""
    return uniform(size, chosen(dtype, np.float32))


@defines("random", effect=Effect.RANDOM, infer=inference.created)
def randn(*, size: Ints, dtype: Any = None) -> Array:
    """Standard normal numbers."""
    return np.asarray(np.random.standard_normal(tuple(size)), chosen(dtype, np.float32))


@defines("random", effect=Effect.RANDOM, infer=inference.created)
def randint(*, high: int, size: Ints, low: int = 0, dtype: Any = None) -> Array:
    """Uniform whole numbers."""
    return np.asarray(np.random.randint(low, high, tuple(size), np.int64), chosen(dtype, np.int64))


@defines("random", effect=Effect.RANDOM, infer=inference.same_rank)
def rand_like(x: Array, *, dtype: Any = None) -> Array:
    """Uniform numbers from 0 to 1, in the shape of a tensor."""
    return uniform(x.shape, chosen(dtype, x.dtype))


@defines("random", effect=Effect.RANDOM, infer=inference.same_rank)
def randn_like(x: Array, *, dtype: Any = None) -> Array:
    """Standard normal numbers, in the shape of a tensor."""
    return randn(size=x.shape, dtype=chosen(dtype, x.dtype))


@defines("random", effect=Effect.RANDOM, infer=shapes.like_first)
def bernoulli(x: Array, p: Any = None) -> Array:
    """1 with a probability, by default that which each element gives, and else 0."""
    return like(np.random.random(x.shape) < (wide(x) if p is None else p), x)


def thinned(x: Array, kept: Array, p: float) -> Array:
    return like(wide(x) * kept * (0.0 if p == 1 else 1 / (1 - p)), x)


@defines("nn", effect=Effect.RANDOM, alias=Alias.VIEW, infer=shapes.like_first)
def dropout(x: Array, *, p: float, train: bool) -> Array:
    """The input as it is; in training, with a share of its elements zeroed and the rest scaled up."""
    return thinned(x, np.random.random(x.shape) >= p, p) if train and p else x


@defines("nn", effect=Effect.RANDOM, alias=Alias.VIEW, infer=shapes.like_first)
def feature_dropout(x: Array, *, p: float, train: bool) -> Array:
    """The input as it is; in training, with a share of its channels zeroed and the rest scaled up."""
    return thinned(x, np.random.random(x.shape[:2] + (1,) * (x.ndim - 2)) >= p, p) if train and p else x


@updates(effect=Effect.RANDOM)
def dropout_(x: Array, *, p: float, train: bool) -> Array:
    """Dropout in place."""
    return store(x, dropout(x, p=p, train=train)) if train else x


@defines("nn", effect=Effect.RANDOM)
def native_dropout(x: Array, *, p: float, train: bool | None = None) -> tuple[Array, Array]:
    """Dropout, and the mask of what it kept."""
    share = p if train is None or train else 0.0
    kept = np.asarray(np.random.random(x.shape) >= share)
    return thinned(x, kept, share), kept


# Inductor draws seeds, and makes its numbers from them.


@defines("random", "prims::inductor_seed prims::inductor_seeds", effect=Effect.RANDOM)
def inductor_seeds(*, count: int | None = None) -> Array:
    """Fresh seeds."""
    return np.asarray(np.random.randint(0, 2**63 - 1, () if count is None else (count,), np.int64))


def _from_seed(size: Ints, seed: Array, mode: str, align_dtype: Any = None) -> Array:
    generator = np.random.default_rng(abs(int(seed)))
    return np.asarray((generator.random if mode == "rand" else generator.standard_normal)(tuple(size), np.float32))


def _integers_from_seed(low: int, high: int, size: Ints, seed: Array) -> Array:
    return np.asarray(np.random.default_rng(abs(int(seed))).integers(low, high, tuple(size)))


register(
    Op(
        "prims::inductor_random",
        "random",
        "The uniform or normal numbers that follow from a seed.",
        "size, seed, mode",
        _from_seed,
        samples=[Sample((2, 3), 7, "rand")],
    )
)
register(
    Op(
        "prims::inductor_randint",
        "random",
        "The whole numbers that follow from a seed.",
        "low, high, size, seed",
        _integers_from_seed,
        samples=[Sample(0, 9, (2, 3), 7)],
    )
)
