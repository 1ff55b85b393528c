"""Runs torch code eagerly, and tells a listener of each operator that it calls.

This file holds the private hooks of torch: a dispatch mode, and the guard that keeps autograd from taking composite
operators such as `linear` apart before that mode sees them.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from jitscope.base.trees import leaves
from jitscope.runtimes.torch.state import State, storage_key


class Listener(Protocol):
    modules: list[str] | None  # if a list, the recorder keeps the paths of the modules that are running in it

    def hear(self, schema: Any, given: dict[str, Any], result: Any, seconds: float) -> None:
        """An operator has run. `given` are its arguments by name."""

    def will_write(self, tensor: torch.Tensor) -> bool:
        """An operator is about to write to a tensor. Gives whether that came from outside the run."""


class _Mode(TorchDispatchMode):
    def __init__(self, state: State, listener: Listener) -> None:
        super().__init__()
        self._state, self._listener = state, listener
        self._schemas: dict[Any, tuple[Any, list[str], list[str]]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self._schemas:
            arguments = func._schema.arguments
            self._schemas[func] = func._schema, [x.name for x in arguments], [x.name for x in arguments if x.is_write]
        (schema, names, written), kwargs = self._schemas[func], kwargs or {}
        given = dict(zip(names, args, strict=False)) | kwargs
        for name in written:
            for tensor in (each for each in leaves(given.get(name)) if isinstance(each, torch.Tensor)):
                if storage_key(tensor) in self._state.storages or self._listener.will_write(tensor):
                    self._state.save(tensor)
        start = time.perf_counter()
        result = func(*args, **kwargs)
        if isinstance(first := result[0] if isinstance(result, tuple | list) and result else result, torch.Tensor):
            if first.is_cuda:
                torch.cuda.synchronize(first.device)
        self._listener.hear(schema, given, result, time.perf_counter() - start)
        return result


_NOT_THE_USERS = (torch.__path__[0], str(Path(__file__).parent))


def users_frame() -> tuple[str, int, str] | None:
    """The file, line and function of the innermost frame outside torch, or else of the innermost `forward`."""
    forward = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not run_recorded.__code__:
        code = frame.f_code
        if not code.co_filename.startswith(_NOT_THE_USERS):
            return code.co_filename, frame.f_lineno, code.co_name
        if code.co_name == "forward":
            forward = forward or (code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return forward


def run_plain(call: Callable[[], Any], state: State, seed: int) -> Any:
    """The result of a call with nothing of ours in its way."""
    with state.restored(seed), torch.no_grad():
        return call()


def run_recorded(call: Callable[[], Any], state: State, seed: int, listener: Listener) -> Any:
    with contextlib.ExitStack() as stack:
        stack.enter_context(state.restored(seed))
        if (modules := listener.modules) is not None:
            for each, path in state.paths.items():
                if not isinstance(each, torch.jit.ScriptModule):
                    each.register_forward_pre_hook(lambda *_, path=path: modules.append(path), prepend=True)
                    each.register_forward_hook(lambda *_: modules.__delitem__(-1), always_call=True)
        # The fast path of attention is one operator on nested tensors, which hides all inside it.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd(), _Mode(state, listener):
            return call()


def adopt_modules(call: Callable[[], Any], state: State, seed: int, listener: Listener) -> list[torch.nn.Module]:
    """Run a function, and give the outermost modules that it calls. They are left as they were."""
    thread = threading.current_thread()

    def adopt(module: torch.nn.Module, args: Any) -> None:
        if module not in state.paths and threading.current_thread() is thread:
            with torch.utils._python_dispatch._disable_current_modes():
                state.adopt(module, f"{type(module).__name__}{len(state.modules)}")

    with torch.nn.modules.module.register_module_forward_pre_hook(adopt):
        run_recorded(call, state, seed, listener)
    return list(state.modules.values())
