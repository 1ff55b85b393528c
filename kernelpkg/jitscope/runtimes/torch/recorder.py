"""Runs torch code, and tells a listener of each operator that it calls.

This file holds two private hooks of torch: a dispatch mode, and the guard that keeps autograd from taking composite
operators such as `linear` apart before that mode sees them.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch.utils import _python_dispatch

from jitscope.base.trees import leaves
from jitscope.runtimes.torch.flow import Flow
from jitscope.runtimes.torch.places import Place, current_place
from jitscope.runtimes.torch.state import State, is_wrapper, storage_key

_DETACH = torch.ops.aten.detach.default
unheard = _python_dispatch._disable_current_modes
"""A block whose operators no listener hears."""


class Listener(Protocol):
    is_rehearsal: bool  # the operators only show what compiled code stands for, and their results are not its own
    flow: Flow

    def hear(self, schema: Any, given: dict[str, Any], result: Any, seconds: float) -> None:
        """An operator has run. `given` are its arguments by name."""

    def will_write(self, tensor: torch.Tensor) -> bool:
        """An operator is about to write to a tensor. Gives whether that came from outside the run."""

    def alias(self, tensor: torch.Tensor, other: torch.Tensor) -> None:
        """`other` is a new tensor for the same value, as autograd makes when it saves a result."""

    def label(self, tensor: torch.Tensor) -> Any:
        """What it knows a result of a rehearsal by, or None."""

    def attach(self, label: Any, tensor: torch.Tensor) -> None:
        """Compiled code has really made `tensor`, for the result with this label. With None, nothing shows how."""


class _Mode(_python_dispatch.TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, state: State, listener: Listener) -> None:
        super().__init__()
        self.state, self.listener = state, listener
        self._schemas: dict[Any, tuple[Any, list[str], list[str]]] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Under any other mode, Dynamo skips each frame that it meets, and goes on skipping it afterwards."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            return self._higher_order(func, args, kwargs)
        if types and any(map(is_wrapper, leaves((args, kwargs)))):
            # A subclass such as a quantized weight turns the operator into others, on the plain tensors inside it.
            # It gets its turn with NotImplemented, which is what `decompose` gives for any but a composite operator.
            with self:
                return func.decompose(*args, **kwargs)
        if func is _DETACH and storage_key(args[0]) not in self.state.storages:
            self.listener.alias(args[0], result := func(*args))
            return result
        if func not in self._schemas:
            arguments = func._schema.arguments
            self._schemas[func] = func._schema, [x.name for x in arguments], [x.name for x in arguments if x.is_write]
        schema, names, written = self._schemas[func]
        given = dict(zip(names, args, strict=False)) | kwargs
        for name in written:
            for tensor in (each for each in leaves(given.get(name)) if isinstance(each, torch.Tensor)):
                if storage_key(tensor) in self.state.storages or self.listener.will_write(tensor):
                    self.state.save(tensor)
        start = time.perf_counter()
        result = func(*args, **kwargs)
        first = result[0] if isinstance(result, tuple | list) and result else result
        if isinstance(first, torch.Tensor) and first.is_cuda:
            torch.cuda.synchronize(first.device)
        self.listener.hear(schema, given, result, time.perf_counter() - start)
        return result

    def _higher_order(self, func: Any, args: Any, kwargs: Any) -> Any:
        """The operators inside are heard one by one. Of an op whose inside is unknown, only the results are."""
        if (inside := _INSIDES.get(func.name())) is not None:
            with self:
                return inside(*args, **kwargs)
        result = func(*args, **kwargs)
        for tensor in (each for each in leaves(result) if isinstance(each, torch.Tensor)):
            self.listener.attach(None, tensor)
        return result


def _cond(test: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return if_true(*operands) if test else if_false(*operands)


def _while_loop(test: Any, body: Any, carried: Any, fixed: Any) -> Any:
    while test(*carried, *fixed):
        carried = body(*carried, *fixed)
    return tuple(carried)


def _flex_attention(*args: Any, **kwargs: Any) -> Any:
    from torch._higher_order_ops.flex_attention import sdpa_dense

    return sdpa_dense(*args, **kwargs)


_INSIDES: dict[str, Callable[..., Any]] = {"cond": _cond, "while_loop": _while_loop, "flex_attention": _flex_attention}


def current_listener() -> Listener | None:
    modes = _python_dispatch._get_current_dispatch_mode_stack()
    return next((mode.listener for mode in reversed(modes) if isinstance(mode, _Mode)), None)


def place_in(state: State, *, is_backward: bool) -> Place:
    """Of the operator that a listener is hearing."""
    return current_place(state.paths, run_recorded.__code__, is_backward=is_backward)


@contextlib.contextmanager
def no_fast_path() -> Iterator[None]:
    """The fast path of attention is one operator on nested tensors, which hides all inside it."""
    was_on = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_on)


@contextlib.contextmanager
def _unfused_rnns() -> Iterator[None]:
    """A fused recurrent layer hands its backward a workspace, of which parts are never written."""
    backends: Any = torch.backends.mkldnn, torch.backends.cudnn
    with contextlib.ExitStack() as stack:
        for each in backends:
            stack.callback(setattr, each, "enabled", each.enabled)
            each.enabled = False
        yield


def run_plain(call: Callable[[], Any], state: State, seed: int) -> Any:
    """The result of a call with nothing of ours in its way."""
    with state.restored(seed), torch.no_grad():
        return call()


def run_recorded(call: Callable[[], Any], state: State, seed: int, listener: Listener, *, whole: bool) -> Any:
    """With `whole`, composite operators are heard whole. Autograd and Dynamo do not work then."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(state.restored(seed))
        stack.enter_context(no_fast_path())
        torch.clear_autocast_cache()  # or only the first run would cast the weights
        stack.enter_context(torch.no_grad())
        if whole:
            stack.enter_context(torch._C._AutoDispatchBelowAutograd())
        elif any(isinstance(each, torch.nn.RNNBase) for each in state.paths):
            stack.enter_context(_unfused_rnns())
        with _Mode(state, listener):
            return call()


def adopt_modules(call: Callable[[], Any], state: State, seed: int, listener: Listener) -> list[torch.nn.Module]:
    """Run a function, and give the outermost modules that it calls. They are left as they were."""
    thread, running = threading.current_thread(), list[torch.nn.Module]()

    def enter(module: torch.nn.Module, args: Any) -> None:
        if threading.current_thread() is thread:
            if not running and module not in state.paths:
                with unheard():
                    state.adopt(module, f"{type(getattr(module, '_orig_mod', module)).__name__}{len(state.modules)}")
            running.append(module)

    def leave(*_: Any) -> None:
        if threading.current_thread() is thread and running:
            running.pop()

    hooks = torch.nn.modules.module
    with hooks.register_module_forward_pre_hook(enter), hooks.register_module_forward_hook(leave, always_call=True):
        run_recorded(call, state, seed, listener, whole=False)
    return list(state.modules.values())
