"""The arguments of one call of torch code. Their tensors are the graph's inputs, and all else stays as it is."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from jitscope.dialects.aten import tensors
from jitscope.runtimes.signatures import arguments_by_name, fitted_call
from jitscope.runtimes.torch.state import tensors_in


class Arguments:
    """With a `dtype`, the floats are cast to it."""

    def __init__(
        self, function: Callable[..., Any], title: str, inputs: Any, device: Any, dtype: torch.dtype | None = None
    ) -> None:
        self.args, self.kwargs = tensors.to_torch(fitted_call(function, title, inputs))
        self.dtype = dtype
        named = arguments_by_name(function, self.args, self.kwargs)
        self.tensors = {"_".join(path): tensor for path, tensor in tensors_in(named)}
        self.plain = {name: x for name, x in named.items() if isinstance(x, bool | int | float | str)}
        self._devices = [device or tensor.device for tensor in self.tensors.values()]

    def values(self) -> list[Any]:
        given = self.tensors.values()
        return [tensors.to_numpy(x.to(self.dtype) if self.dtype and x.is_floating_point() else x) for x in given]

    def with_values(self, values: Sequence[Any]) -> tuple[Any, Any, list[torch.Tensor]]:
        """A deep copy that holds other tensors, and those. The model may do with them what it likes."""
        fresh = [tensors.to_torch(np.array(x)).to(device) for x, device in zip(values, self._devices, strict=True)]
        args, kwargs = self.args, self.kwargs
        olds = [tensor for _, tensor in tensors_in((args, kwargs))]
        news = dict(zip(map(id, self.tensors.values()), fresh, strict=True))
        if len(news) < len(olds):  # one tensor was given twice, and its places get different values
            args, kwargs = tensors.to_torch(tensors.to_numpy((args, kwargs)))
            news = {id(old): new for (_, old), new in zip(tensors_in((args, kwargs)), fresh, strict=False)}
        return *copy.deepcopy((args, kwargs), news), fresh
