"""Runs code that calls `torch.compile`, and leaves Dynamo as it was. This file holds the private hooks for that.

Dynamo keeps what it compiles on the code objects, with a limit on their number, and remembers the sizes that it saw.
A `Region` has its own share of both.
"""

from __future__ import annotations

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any

import torch
from torch._dynamo import convert_frame, eval_frame, guards, pgo
from torch._higher_order_ops import utils as higher_order

from jitscope.base.hooking import hooked, private

Backend = Callable[[torch.fx.GraphModule, Sequence[Any]], Callable[..., Any]]
Compile = Callable[[Backend, torch.fx.GraphModule, Sequence[Any]], Callable[..., Any]]
"""Compiles a graph in place of the user's backend, which is its first argument."""


def _is_users(callback: Any) -> bool:
    """Whether Dynamo is entered for the user's `torch.compile`, and not for `torch.cond` or the like."""
    return callable(callback) and not private(higher_order, "_in_hop_compile")()


class Uncompiled:
    """Within `entered`, `torch.compile` does nothing. The flags tell what it would have been used for."""

    def __init__(self) -> None:
        self.needs_dynamo = self.compiles = False

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        is_on = private(eval_frame, "_stance").stance != "force_eager"

        def note(original: Callable[..., Any], callback: Any) -> Any:
            if is_on and callable(callback):
                self.needs_dynamo = True
                self.compiles |= _is_users(callback)
            return original(callback)

        with (
            torch.compiler.set_stance("force_eager"),
            hooked(eval_frame, "_callback_from_stance", note),
            hooked(higher_order, "_hop_compile_and_call", self._higher_order),
        ):
            yield

    def _higher_order(self, original: Callable[..., Any], function: Any, args: Any, *more: Any, **named: Any) -> Any:
        """Autograd takes the branches of `torch.cond` only as Dynamo leaves them, so it becomes a plain `if`."""
        if function.__name__ != "_cond_op_wrapper":
            return original(function, args, *more, **named)
        self.needs_dynamo = True
        test, if_true, if_false, operands = args
        return if_true(*operands) if test else if_false(*operands)


class Region:
    """Within `entered`, Dynamo uses what the user has compiled already, and keeps all that is new apart until `close`.

    With `compile`, all graphs are compiled anew by that function, and under the `settings`. Unless it
    `remembers_sizes`, no size is made dynamic because the user's earlier calls had another.
    """

    def __init__(
        self,
        compile: Compile | None = None,
        settings: Callable[[], AbstractContextManager[Any]] = contextlib.nullcontext,
        *,
        remembers_sizes: bool = True,
    ) -> None:
        self._compile, self._settings = compile, settings
        numbers = private(eval_frame, "_next_isolate_recompiles_id")
        self._ids: dict[int, int] = defaultdict(lambda: next(numbers))  # ours, for each region of the user's
        known = private(pgo, "_CODE_STATE")
        self._sizes = defaultdict(pgo.CodeState, copy.deepcopy(known) if known and remembers_sizes else {})
        self._codes: dict[int, tuple[CodeType, bool]] = {}  # each with whether Dynamo had never compiled it
        self._callbacks: list[tuple[Any, Any]] = []

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        choose = private(eval_frame, "set_eval_frame_isolate_recompiles_id")
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                torch._dynamo.config.patch(automatic_dynamic_local_pgo=False, automatic_dynamic_remote_pgo=False)
            )
            stack.enter_context(self._settings())
            stack.callback(choose, choose(self._ids[-1]))
            stack.callback(setattr, pgo, "_CODE_STATE", pgo._CODE_STATE)
            pgo._CODE_STATE = self._sizes
            stack.enter_context(hooked(eval_frame, "set_eval_frame_isolate_recompiles_id", self._choose))
            stack.enter_context(hooked(convert_frame, "_compile", self._frame))
            if self._compile is not None:
                stack.enter_context(hooked(eval_frame, "_callback_from_stance", self._callback))
            yield

    def _choose(self, original: Callable[[int], int], region: int) -> int:
        return original(region if region in self._ids.values() else self._ids[region])

    def _frame(self, original: Callable[..., Any], code: CodeType, *args: Any, **kwargs: Any) -> Any:
        is_new = not private(torch._C._dynamo.eval_frame, "_get_total_cache_entry_count")(code)
        self._codes.setdefault(id(code), (code, is_new))
        return original(code, *args, **kwargs)

    def _callback(self, original: Callable[..., Any], callback: Any) -> Any:
        """Dynamo finds compiled code again by its backend, so each of the user's gets one replacement for good."""
        callback, compile = original(callback), self._compile
        if compile is None or not _is_users(callback):
            return callback
        backend = eval_frame.innermost_backend(callback)
        for known, replacement in self._callbacks:
            if known == backend:
                return replacement

        def instead(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
            return compile(backend, graph, inputs)

        replacement = private(eval_frame, "_create_wrapped_callback")(eval_frame.get_compiler_fn(instead))
        self._callbacks.append((backend, replacement))
        return replacement

    def close(self) -> None:
        frames = torch._C._dynamo.eval_frame
        while self._codes:
            code, is_new = self._codes.popitem()[1]
            ours = [x for region in self._ids.values() for x in frames._get_cache_entries_for_region(code, region)]
            if is_new or len(ours) == frames._get_total_cache_entry_count(code):
                frames.reset_code(code)
                continue
            for entry in ours:  # Dynamo cannot delete single entries
                if (state := entry.guard_manager.extra_state) is not None:
                    state.invalidate(entry, guards.DeletedGuardManagerWrapper("jitscope has done with it"))
        for _, replacement in self._callbacks:
            eval_frame.cached_backends.pop(id(eval_frame.innermost_backend(replacement)), None)
        self._callbacks = []
