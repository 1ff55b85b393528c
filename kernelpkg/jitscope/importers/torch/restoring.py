"""Puts a module back as it was, after export or tracing has run its `forward`."""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

Undo = Callable[[], Any]


@contextlib.contextmanager
def restored(*roots: Any) -> Iterator[None]:
    """On leaving, the attributes, containers and tensors under `roots`, and torch's generators, are as they were."""
    undos, seen, waiting = list[Undo](), dict[int, Any](), list(roots)
    while waiting:
        if id(item := waiting.pop()) not in seen:
            seen[id(item)] = item
            waiting += _parts(item)
            if (undo := _undo_for(item)) is not None:
                undos.append(undo)
    cards = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(list(cards)):
            yield
    finally:
        for undo in undos:
            undo()


def _parts(item: Any) -> list[Any]:
    """What an object holds. Those of Python's and torch's own classes, such as loggers, are not the module's."""
    parts: list[Any] = []
    if isinstance(item, dict):
        parts += item.values()
    elif isinstance(item, list | tuple | set | deque):
        parts += item
    package = type(item).__module__.partition(".")[0]
    is_users = package != "torch" and package not in sys.stdlib_module_names and not isinstance(item, type)
    if (is_users or isinstance(item, torch.nn.Module | SimpleNamespace)) and hasattr(item, "__dict__"):
        parts.append(vars(item))
    return parts


def _undo_for(item: Any) -> Undo | None:
    if isinstance(item, dict | list | set | deque):
        return _undo_for_container(item)
    if isinstance(item, torch.Generator):
        state = item.get_state()
        return lambda: item.set_state(state)
    if isinstance(item, np.ndarray) and item.flags.writeable and not isinstance(item, np.memmap):
        old = item.copy()
        return lambda: np.copyto(item, old)
    # Export runs on stand-ins for parameters, and a trace on a copy of the module.
    if type(item) is torch.Tensor and item.layout == torch.strided and not (item.is_meta or item.is_nested):
        return _undo_for_tensor(item)
    return None


def _undo_for_container(container: Any) -> Undo:
    def flat() -> list[Any]:
        return [*container, *container.values()] if isinstance(container, dict) else list(container)

    old, items = flat(), dict(container) if isinstance(container, dict) else list(container)

    def undo() -> None:
        if list(map(id, flat())) != list(map(id, old)):
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(items)

    return undo


def _undo_for_tensor(tensor: torch.Tensor) -> Undo:
    view = tensor.data
    content = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    old = content.clone()

    def undo() -> None:
        if not torch.equal(content, old):
            content.copy_(old)
        if (tensor.data_ptr(), tensor.shape, tensor.stride()) != (view.data_ptr(), view.shape, view.stride()):
            tensor.data = view

    return undo
