"""The second side computes another function of the same operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitscope.base.dtypes import widened
from jitscope.checks.blame.site import Alteration, Candidate, Site, is_real, like
from jitscope.checks.causes import Clipping, Function
from jitscope.ir.graph import Node, Value
from jitscope.numerics.error import as_doubles, relative_error

_SAMPLE = 4096


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _gelu(x: np.ndarray) -> np.ndarray:
    from scipy.special import erf

    return 0.5 * x * (1 + erf(x * 0.5**0.5))


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "nothing": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU6": lambda x: np.clip(x, 0, 6),
    "squared ReLU": lambda x: np.maximum(x, 0) ** 2,
    "exact GELU": _gelu,
    "tanh GELU": lambda x: 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))),
    "quick GELU": lambda x: x * _sigmoid(1.702 * x),
    "SiLU": lambda x: x * _sigmoid(x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "hard swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "leaky ReLU": lambda x: np.where(x > 0, x, 0.01 * x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "sigmoid": _sigmoid,
    "hard sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "tanh": np.tanh,
}


def other_activation(site: Site) -> Iterator[Candidate]:
    """A stretch of nodes that gives a known function of one value is made to give each other one."""
    sources = [
        x
        for x in (*site.data, *(x for node in site.arithmetic[:8] for x in node.inputs[:1]))
        if is_real(site.inner.get(x))
    ]
    for source in dict.fromkeys(sources):
        ends = [
            node
            for node in site.arithmetic
            if getattr(site.inner[node.outputs[0]], "size", 0) == site.inner[source].size
        ]
        for node in reversed(ends[-12:]):
            own = _closest(site.inner[source], site.inner[node.outputs[0]], site)
            if own and own[0] != "nothing":
                is_last = site.inside.matching.roots[0][site.piece.end] is node.outputs[0]
                seen = _closest(site.inner[source], site.actual, site)[:1] if is_last else []
                for name in (each for each in seen or ACTIVATIONS if each != own[0]):
                    yield Candidate(Function(both=(own[0], name)), _applying(site, source, node, name), bool(seen))
                return
    for name in _closest(site.expected, site.actual, site)[:1]:
        alteration = site.finishing(lambda x, name=name: like(ACTIVATIONS[name](widened(x)), x))  # type: ignore[misc]
        yield Candidate(Function(both=("nothing", name)), alteration, is_seen=True)


def _closest(source: Any, result: Any, site: Site) -> list[str]:
    """The functions that give a result from a source, up to a few roundings, the closest first."""
    if not is_real(source) or not is_real(result) or result.size != source.size:
        return []
    x, y = (as_doubles(each.flat[:: each.size // _SAMPLE | 1]) for each in (source, result))
    errors = {name: relative_error(y, function(x)) for name, function in ACTIVATIONS.items()}
    return sorted((name for name in errors if errors[name] < 2 * site.step.format.floors[0]), key=errors.__getitem__)


def _applying(site: Site, source: Value, last: Node, name: str) -> Alteration:
    """The nodes from `source` to `last` give a function of that value."""
    held: list[np.ndarray] = []

    def hold(item: np.ndarray) -> np.ndarray:
        held[:] = [item.copy()]
        return item

    inner = dict(site.replacing({source: hold}))
    first = inner.get(last, lambda kernel, *operands: kernel(*operands))

    def finish(kernel: Any, *operands: Any) -> Any:
        result = first(kernel, *operands)
        made = like(ACTIVATIONS[name](widened(held[0])), result).reshape(result.shape)
        if any(result is each for each in operands):  # it works in place
            result[...] = made
            return result
        return made

    return {node: how for node, how in inner.items() if node in site.arithmetic or len(inner) == 1} | {last: finish}


def clamped(site: Site) -> Iterator[Candidate]:
    """The second side cuts its result off at its own least and largest number."""
    if not is_real(site.expected) or not is_real(site.actual) or site.step.is_quantized:
        return
    exact, held = ((float(widened(each).min()), float(widened(each).max())) for each in (site.expected, site.actual))
    if exact[0] < held[0] < held[1] or held[0] < held[1] < exact[1]:
        alteration = site.finishing(lambda item: like(np.clip(widened(item), *held), item))
        yield Candidate(Clipping(exact=exact, held=held), alteration)


def other_variance(site: Site) -> Iterator[Candidate]:
    """A variance is divided by n on one side and by n - 1 on the other, or a norm leaves the mean in."""
    for node in site.arithmetic:
        op, source = node.op.rpartition("::")[2].lower().replace("_", ""), site.inner.get(node.inputs[0])
        if not is_real(source) or source.shape[-1] < 2:
            continue
        if "layernorm" in op and "skip" not in op and "simplified" not in op and len(node.outputs) == 1:
            count = source.shape[-1]
            both = ("a biased variance", "an unbiased variance")
            yield Candidate(
                Function(both=both), {node: functools.partial(_rescaled, ((count - 1) / count) ** 0.5)}, True
            )
            yield Candidate(Function(both=("a layer norm", "an RMS norm")), {node: _without_mean}, is_seen=True)
        is_variance = op in ("var", "std") or (op in ("mean", "reducemean") and source.min() >= 0)
        if is_variance and (count := source.size // max(1, np.size(site.inner[node.outputs[0]]))) > 1:
            ratio = (count / (count - 1)) ** (0.5 if op == "std" else 1)
            for factor, both in ((ratio, ("a biased", "an unbiased")), (1 / ratio, ("an unbiased", "a biased"))):
                cause = Function(both=(f"{both[0]} variance", f"{both[1]} variance"))
                yield Candidate(cause, {node: functools.partial(_times, factor)}, is_seen=True)


def _times(factor: float, kernel: Any, *operands: Any) -> Any:
    return like(widened(np.asarray(result := kernel(*operands))) * factor, result)


def _bias(kernel: Any, operands: Any) -> np.ndarray:
    """What a norm gives for a row of zeros."""
    return widened(kernel(np.zeros_like(operands[0]), *operands[1:]))


def _rescaled(factor: float, kernel: Any, *operands: Any) -> Any:
    bias, result = _bias(kernel, operands), kernel(*operands)
    return like((widened(result) - bias) * factor + bias, result)


def _without_mean(kernel: Any, *operands: Any) -> Any:
    """The norm's own weight is read off its result for a row whose mean is 0 and whose variance is 1."""
    x, bias = widened(operands[0]), _bias(kernel, operands)
    probe = np.resize(np.array([100, -100], np.float32), x.shape[-1])
    probe -= probe.mean()
    result = kernel(like(np.broadcast_to(probe, x.shape), operands[0]).copy(), *operands[1:])
    weight = (widened(result) - bias) / (probe / probe.std())
    return like(x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * weight + bias, result)
