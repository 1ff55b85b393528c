"""Keeps the user's inputs, models and generators as they are while one of torch's compilers runs the user's code."""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from jitscope.dialects.aten import tensors
from jitscope.importers.torch.restoring import restored
from jitscope.ir.graph import split_inputs
from jitscope.runtimes.torch.state import tensors_in


def copied_inputs(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """`inputs` as the arguments of a call, with copies of their tensors and of objects such as a cache."""
    given = tensors.to_torch(split_inputs(inputs))
    memo: dict[int, Any] = {id(x): x.detach().clone().requires_grad_(x.requires_grad) for _, x in tensors_in(given)}

    def copied(item: Any) -> Any:
        if isinstance(item, torch.nn.Module):
            return item
        try:
            return copy.deepcopy(item, memo)
        except TypeError:  # it holds a lock or a file
            return item

    return tree_map(copied, given)


@contextlib.contextmanager
def untouched(*roots: Any) -> Iterator[None]:
    """Put back all that `roots` hold after the block, and the random state of torch, NumPy and Python."""
    modules = [each for each in roots if isinstance(each, torch.nn.Module)]
    # A real run can write to parameters, as an embedding with `max_norm` does.
    weights = [x.data for module in modules for x in module.parameters()]
    with contextlib.ExitStack() as stack, restored(*roots, *weights):
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        stack.callback(random.setstate, random.getstate())
        yield
