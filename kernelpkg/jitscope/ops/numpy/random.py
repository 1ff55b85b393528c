"""Random ops.

Each draw has a generator of its own, keyed by the run's seed, the node's `draw` attribute and the iterations of the
loops around it. So a draw depends on no other draw: not on the schedule, the executor, or what a pass removed.
The executors pass that generator to the kernel as `rng`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.ir.types import ANY, ARRAY, NONE, Tensor, Type
from jitscope.ops import shapes
from jitscope.ops.record import Alias, Effect, Op, register
from jitscope.ops.samples import Sample, floats


def generator(seed: int, draw: tuple[int, ...], iterations: tuple[int, ...]) -> np.random.Generator:
    """The generator of one draw."""
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(len(draw), *draw, *iterations))))


def _legacy(name: str) -> Any:
    """The function `np.random.<name>`, on a given generator."""

    def kernel(*args: Any, rng: np.random.Generator, **kwargs: Any) -> Any:
        return getattr(np.random.RandomState(rng.bit_generator), name)(*args, **kwargs)

    return kernel


def _sized(dtype: type | None) -> shapes.Rule:
    def rule(site: shapes.Site) -> Type:
        if site.node.op in ("random.rand", "random.randn"):
            size = tuple(site.constant(at) for at in range(len(site.types))) or None
        else:
            size = site.option("size")
        if size is None or "dtype" in site.node.attrs or "dtype" in site.node.keywords:
            return ANY  # without a size, the result is a Python number
        return Tensor(np.dtype(dtype), tuple(map(int, np.atleast_1d(size)))) if dtype else ARRAY

    return rule


for _name, _signature, _help, _dtype, _case in [
    ("rand", "*sizes", "Uniform numbers from 0 to 1.", float, Sample(2, 3)),
    ("randn", "*sizes", "Standard normal numbers.", float, Sample(2, 3)),
    ("random", "; size", "Uniform numbers from 0 to 1.", float, Sample(size=3)),
    ("random_sample", "; size", "Uniform numbers from 0 to 1.", float, Sample(size=3)),
    ("standard_normal", "; size", "Standard normal numbers.", float, Sample(size=(2, 3))),
    ("normal", "; loc, scale, size", "Normal numbers.", float, Sample(scale=2, size=3)),
    ("uniform", "; low, high, size", "Uniform numbers in a range.", float, Sample(low=-1, size=3)),
    ("randint", "; low, high, size, dtype", "Uniform whole numbers.", np.long, Sample(low=5, size=3)),
    ("exponential", "; scale, size", "Exponential numbers.", float, Sample(size=3)),
    ("lognormal", "; mean, sigma, size", "Log-normal numbers.", float, Sample(size=3)),
    ("laplace", "; loc, scale, size", "Laplace numbers.", float, Sample(size=3)),
    ("gumbel", "; loc, scale, size", "Gumbel numbers.", float, Sample(size=3)),
    ("gamma", "; shape, scale, size", "Gamma numbers.", float, Sample(shape=2, size=3)),
    ("beta", "; a, b, size", "Beta numbers.", float, Sample(a=1, b=2, size=3)),
    ("binomial", "; n, p, size", "Binomial counts.", np.long, Sample(n=4, p=0.5, size=3)),
    ("poisson", "; lam, size", "Poisson counts.", np.long, Sample(size=3)),
]:
    register(
        Op(
            f"random.{_name}",
            "random",
            _help,
            _signature,
            _legacy(_name),
            _sized(_dtype),
            effect=Effect.RANDOM,
            samples=[_case],
        ),
        getattr(np.random, _name),
    )

for _name, _signature, _help, _rule, _alias in [
    ("choice", "a; size, replace, p", "Items picked at random.", None, Alias.ITEM),
    ("permutation", "x", "A shuffled copy, or a shuffled range.", shapes.gives(ARRAY), Alias.FRESH),
    ("shuffle", "x", "Shuffles the first axis in place.", shapes.gives(NONE), Alias.WRITE),
]:
    register(
        Op(
            f"random.{_name}",
            "random",
            _help,
            _signature,
            _legacy(_name),
            _rule,
            _alias,
            Effect.RANDOM,
            samples=[Sample(floats(4))],
        ),
        getattr(np.random, _name),
    )


def _default_rng(seed: Any = None, *, rng: np.random.Generator) -> np.random.Generator:
    return rng if seed is None else np.random.default_rng(seed)


def _random_state(seed: Any = None, *, rng: np.random.Generator) -> np.random.RandomState:
    return np.random.RandomState(rng.bit_generator if seed is None else seed)


register(
    Op("random.RandomState", "random", "The older kind of generator.", "seed?", _random_state, effect=Effect.RANDOM),
    np.random.RandomState,
)
register(
    Op(
        "random.default_rng",
        "random",
        "A generator. With a seed it gives NumPy's own numbers, and without one it follows the executor's seed.",
        "seed?",
        _default_rng,
        alias=Alias.VIEW,
        effect=Effect.RANDOM,
    ),
    np.random.default_rng,
)
