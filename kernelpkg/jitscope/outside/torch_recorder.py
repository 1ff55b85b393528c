"""Runs a torch module eagerly, notes each operator that it calls, and leaves the module as it was.

This file holds the private hooks of torch: a dispatch mode, and the guard that keeps autograd from taking composite
operators such as `linear` apart before that mode sees them.
"""

from __future__ import annotations

import contextlib
import copy
import sys
import time
from collections.abc import Iterator, Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from jitscope.base.trees import leaves


class Call(NamedTuple):
    """One call of an operator, with the full names of the modules that it was made in."""

    schema: Any
    given: dict[str, Any]
    result: Any
    modules: tuple[str, ...]
    frame: tuple[str, int, str] | None  # the file, line and function
    seconds: float


def tensors_in(
    item: Any, path: tuple[str, ...] = (), _seen: frozenset[int] = frozenset()
) -> Iterator[tuple[tuple[str, ...], torch.Tensor]]:
    """Each tensor in containers and in plain objects, such as a cache of keys and values, with the way to it."""
    if isinstance(item, torch.Tensor):
        yield path, item
    elif id(item) not in _seen and not isinstance(item, torch.nn.Module | type | ModuleType | FunctionType):
        parts: Any = enumerate(item) if isinstance(item, tuple | list) else None
        parts = parts or (item if isinstance(item, Mapping) else getattr(item, "__dict__", {})).items()
        for key, part in parts:
            yield from tensors_in(part, (*path, str(key)), _seen | {id(item)})


class Listener(Protocol):
    def hear(self, call: Call) -> None: ...

    def will_write(self, tensor: torch.Tensor) -> None:
        """An operator is about to write to a tensor that is not the module's own."""


class _Mode(TorchDispatchMode):
    """Keeps the old content of each of the module's own tensors that an operator writes to."""

    def __init__(self, module: torch.nn.Module, listener: Listener | None) -> None:
        super().__init__()
        self.listener, self.modules = listener, list[str]()
        self.owned = {_storage(x): False for x in own_tensors(module).values()}  # with whether it is saved
        self.saved: list[tuple[Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema, kwargs = func._schema, kwargs or {}
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
        for argument in schema.arguments if schema.is_mutable else ():
            for tensor in leaves(given.get(argument.name)) if argument.is_write else ():
                if isinstance(tensor, torch.Tensor):
                    self._before_write(tensor)
        start = time.perf_counter()
        result = func(*args, **kwargs)
        if self.listener is not None:
            _synchronize(result)
            seconds = time.perf_counter() - start
            frame = _users_frame(sys._getframe(1))
            self.listener.hear(Call(schema, given, result, tuple(self.modules), frame, seconds))
        return result

    def _before_write(self, tensor: torch.Tensor) -> None:
        if (is_saved := self.owned.get(_storage(tensor))) is False:
            self.owned[_storage(tensor)] = True
            self.saved.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))
        elif is_saved is None and self.listener is not None:
            self.listener.will_write(tensor)


def _synchronize(result: Any) -> None:
    if isinstance(first := next(leaves(result), None), torch.Tensor) and first.is_cuda:
        torch.cuda.synchronize(first.device)


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


_NOT_THE_USERS = (torch.__path__[0], __file__.removesuffix("torch_recorder.py"))


def _users_frame(frame: FrameType | None) -> tuple[str, int, str] | None:
    """The innermost one outside torch, or else the innermost `forward`."""
    forward = None
    while frame is not None and frame.f_code is not run_module.__code__:
        code = frame.f_code
        if not code.co_filename.startswith(_NOT_THE_USERS):
            return code.co_filename, frame.f_lineno, code.co_name
        if code.co_name == "forward":
            forward = forward or (code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return forward


def own_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its parameters and buffers, and the tensors in its other attributes, by name."""
    found = dict(module.named_parameters()) | dict(module.named_buffers())
    for name, each in module.named_modules():
        plain = {key: item for key, item in vars(each).items() if key not in ("_parameters", "_buffers", "_modules")}
        found.update((".".join(filter(None, (name, *path))), tensor) for path, tensor in tensors_in(plain))
    return found


@contextlib.contextmanager
def _left_as_it_was(module: torch.nn.Module, mode: _Mode) -> Iterator[None]:
    """Puts back attributes, the items of their lists and dicts, and tensors. That removes the hooks as well."""
    containers = [
        x for each in module.modules() for x in (vars(each), *vars(each).values()) if isinstance(x, dict | list)
    ]
    contents = [copy.copy(each) for each in containers]
    # A norm's kernel updates its running statistics although its schema does not say so.
    statistics = [(x, x.clone()) for each in module.modules() if each.training for x in each.buffers(recurse=False)]
    try:
        yield
    finally:
        for storage, old in mode.saved:
            storage.copy_(old)
        for buffer, old in statistics:
            buffer.data.copy_(old)
        for container, content in zip(containers, contents, strict=True):
            if type(container) in (list, dict) or len(container) != len(content):
                container.clear()
                container.update(content) if isinstance(container, dict) else container.extend(content)


def run_module(module: torch.nn.Module, args: Any, kwargs: Any, seed: int, listener: Listener | None = None) -> Any:
    """The module's result. Neither the module nor torch's random generator is changed, even by a run that fails."""
    mode = _Mode(module, listener)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_left_as_it_was(module, mode))
        for name, each in module.named_modules() if listener else ():
            if not isinstance(each, torch.jit.ScriptModule):
                each.register_forward_pre_hook(lambda *_, name=name: mode.modules.append(name), prepend=True)
                each.register_forward_hook(lambda *_: mode.modules.__delitem__(-1), always_call=True)
        cards = {x.device for x in module.parameters() if x.is_cuda}
        stack.enter_context(torch.random.fork_rng(list(cards)))
        torch.manual_seed(seed) if cards else torch.default_generator.manual_seed(seed)
        # The fast path of attention makes nested tensors, and zeroes padded positions. No export takes it.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd(), mode:
            return module(*args, **kwargs)
