"""Adds the gradients of parameters and inputs to what a call gives. No `.grad` is touched."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

import torch

from jitscope.errors import ArgumentError
from jitscope.numerics.rounding import Format
from jitscope.runtimes.torch.recorder import current_listener, unheard


def gradients(outputs: Sequence[torch.Tensor], leaves: Mapping[str, torch.Tensor], seed: int) -> list[torch.Tensor]:
    """The gradient of each leaf, for a seeded gradient of each output. One that no output depends on is zero."""
    if not leaves:
        raise ArgumentError("There are no gradients: no input holds floats, and no parameter requires a gradient.")
    live = {at: output for at, output in enumerate(outputs) if output.requires_grad}
    if not live:
        raise ArgumentError("There are no gradients: no output requires one. Is it computed under torch.no_grad()?")
    with unheard():
        seeded = [_seeded(output, seed + at) for at, output in live.items()]
        always = torch.tensor(True)
    ends, listener = list(live.values()), current_listener()
    with contextlib.nullcontext() if listener is None else listener.flow.following(ends):
        # In the graph each then follows from its output. Otherwise the first backward ops would count as constants.
        with torch.no_grad():
            given = [torch.where(always, gradient, output) for gradient, output in zip(seeded, ends, strict=True)]
        made = torch.autograd.grad(ends, list(leaves.values()), given, materialize_grads=True)
    if listener is not None:
        listener.flow.note_ends(dict(zip(ends, given, strict=True)), dict(zip(leaves.values(), made, strict=True)))
    return [each.to_dense() if each.is_sparse else each for each in made]


def _seeded(output: torch.Tensor, seed: int) -> torch.Tensor:
    """1 for a scalar. Others hold only numbers that every float dtype has, so a narrower copy gets the same."""
    if output.numel() == 1:
        return torch.ones_like(output)
    numbers = torch.randn(output.shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)
    return (numbers * 32).round().div(32).to(output.device, output.dtype)


def vanishing(named: Mapping[str, torch.Tensor], format: Format) -> frozenset[str]:
    """The gradients of biases that are only rounding beside that of their module's weight.

    Their terms cancel, as they do ahead of a softmax or a batch norm, so no two runtimes agree on a digit.
    """
    sizes = {name: float(x.double().square().mean().sqrt()) for name, x in named.items() if x.is_floating_point()}
    modules = {name: name.removesuffix(".grad").rpartition(".")[0] for name in sizes if name.endswith(".bias.grad")}
    limit = format.eps * (2 if format.is_narrow else 100)
    return frozenset(name for name, x in modules.items() if sizes[name] < limit * sizes.get(f"{x}.weight.grad", 0.0))
