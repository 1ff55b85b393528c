"""Leaves a user's modules and tensors as they were, whatever a run does to them."""

from __future__ import annotations

import contextlib
import copy
import operator
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import torch

from jitscope.base.trees import children

_SMALL = 1 << 20  # bytes of a buffer that is saved before every run, whether or not it was ever written to
_PLAIN = (bool, int, float, str, type(None), torch.nn.Module, type, ModuleType, FunctionType)
_NOT_OWN = ("_parameters", "_buffers", "_modules", "dynamo_ctx")
_NO_DISPATCH = torch.Tensor.__torch_dispatch__


def tensors_in(
    item: Any, path: tuple[str, ...] = (), _seen: frozenset[int] = frozenset()
) -> Iterator[tuple[tuple[str, ...], torch.Tensor]]:
    """Each tensor in containers and in plain objects, such as a cache of keys and values, with the way to it.

    A subclass that only wraps other tensors counts as those.
    """
    if is_wrapper(item):
        for name, part in _parts(item).items():
            yield from tensors_in(part, (*path, name), _seen)
    elif isinstance(item, torch.Tensor):
        yield path, item
    elif id(item) not in _seen and not isinstance(item, _PLAIN):
        parts: Any = enumerate(item) if isinstance(item, tuple | list) else None
        parts = parts or (item if isinstance(item, Mapping) else getattr(item, "__dict__", {})).items()
        for key, part in parts:
            if not isinstance(part, _PLAIN):
                yield from tensors_in(part, (*path, str(key)), _seen | {id(item)})


def is_wrapper(item: Any) -> bool:
    """Whether it is a tensor whose class computes its operators from other tensors, as a quantized weight does."""
    is_subclass = isinstance(item, torch.Tensor) and type(item).__torch_dispatch__ is not _NO_DISPATCH
    return is_subclass and bool(_parts(item))


def _parts(tensor: Any) -> dict[str, torch.Tensor]:
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else vars(tensor)
    return {name: part for name in names if isinstance(part := getattr(tensor, name), torch.Tensor)}


def plain_path(path: str) -> str:
    """A path of modules without the wrappers that `torch.compile` has put into it."""
    return ".".join(word for word in path.split(".") if word != "_orig_mod")


def own_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its parameters and buffers, and the tensors in its other attributes, by name."""
    held = dict(module.named_parameters()) | dict(module.named_buffers())
    found = {".".join(path): tensor for path, tensor in tensors_in(held)}
    seen: set[int] = set()  # all layers of a model may share one configuration
    for name, each in module.named_modules():
        for key, item in vars(each).items():
            if key not in _NOT_OWN and id(item) not in seen:
                seen.add(id(item))
                found.update((".".join(filter(None, (name, *path))), x) for path, x in tensors_in(item, (key,)))
    return {plain_path(name): tensor for name, tensor in found.items()}


def storage_key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


class State:
    """The user's `modules` that a call runs, by the name that their submodules' paths begin with, and their `tensors`.

    Only a recorded run can see a write coming. What it has seen written is saved ahead of every later run.
    """

    def __init__(self) -> None:
        self.modules: dict[str, torch.nn.Module] = {}
        self.paths: dict[torch.nn.Module, str] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.storages: set[int] = set()  # of all tensors that are known to be the user's
        self._containers: list[tuple[Any, Any]] = []
        self._volatile: dict[int, torch.Tensor] = {}
        self._saved: dict[int, tuple[Any, Any]] = {}

    def adopt(self, module: torch.nn.Module, name: str) -> None:
        self.modules[name] = module
        for path, each in module.named_modules(prefix=name):
            self.paths.setdefault(each, plain_path(path))
            self._containers += [
                (x, copy.copy(x) if x else ()) for x in (vars(each), *vars(each).values()) if isinstance(x, dict | list)
            ]
        for path, tensor in own_tensors(module).items():
            self.tensors[f"{name}.{path}" if name else path] = tensor
            self.storages.add(storage_key(tensor))
            # A norm's kernel updates its running statistics although its schema does not say so.
            if not isinstance(tensor, torch.nn.Parameter) and tensor.layout == torch.strided and tensor.nbytes < _SMALL:
                self.save(tensor)

    def rename(self, module: torch.nn.Module, name: str) -> None:
        """Give the only module another name."""
        self.modules, self.paths, self.tensors, self._containers = {}, {}, {}, []
        self.adopt(module, name)

    def is_saved(self, tensor: torch.Tensor) -> bool:
        """Whether its content will be put back when the run ends."""
        return storage_key(tensor) in self._saved

    def save(self, tensor: torch.Tensor) -> None:
        """Keep what a tensor holds now, until the run ends."""
        if (key := storage_key(tensor)) not in self._saved:
            self._volatile[key] = tensor
            self._saved[key] = tensor.untyped_storage(), tensor.untyped_storage().clone()

    @contextlib.contextmanager
    def restored(self, seed: int) -> Iterator[None]:
        """Seeds torch's generator. Puts that back afterwards, with tensors, attributes, their items, and so hooks."""
        cards = {x.device for x in self.tensors.values() if x.is_cuda}
        for tensor in list(self._volatile.values()):
            self.save(tensor)
        try:
            with torch.random.fork_rng(list(cards)):
                torch.manual_seed(seed) if cards else torch.default_generator.manual_seed(seed)
                yield
        finally:
            while self._saved:
                storage, old = self._saved.popitem()[1]
                storage.copy_(old)
            for container, content in self._containers:
                if len(container) != len(content) or (content and _differ(container, content)):
                    container.clear()
                    container.update(content) if isinstance(container, dict) else container.extend(content)


def _differ(container: Any, content: Any) -> bool:
    return any(map(operator.is_not, children(container), children(content)))
