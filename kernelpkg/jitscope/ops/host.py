"""Calls into an installed library that has no graph form. Each is one node, which runs on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from jitscope.errors import CannotRun
from jitscope.ir.graph import Node
from jitscope.ir.literals import ForeignObject
from jitscope.ops.record import Alias, Effect, Kernel, Op, bind, register


class HostFunction(ForeignObject):
    """A function as an attribute. Text and files hold only its name, and nothing is ever looked up by that."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(getattr(function, "__name__", type(function).__name__))
        self.function = function


@functools.cache
def _shared(function: Callable[..., Any]) -> HostFunction:
    return HostFunction(function)


def host_attributes(function: Callable[..., Any], name: str) -> dict[str, Any]:
    is_plain = hasattr(function, "__name__") and getattr(function, "__self__", None) is None
    return {"host_name": name, "host_function": _shared(function) if is_plain else HostFunction(function)}


def _call(*args: Any, host_function: HostFunction, host_name: str, host_spread: bool = False, **keywords: Any) -> Any:
    return host_function.function(*(args[0] if host_spread else args), **keywords)


def _delegate(node: Node, meta: Mapping[str, Any]) -> Kernel:
    def refuse(*inputs: Any) -> NoReturn:
        raise CannotRun(f"it calls {node.attrs.get('host_name')}, which no file can hold. Script the function again")

    return bind(_call, node, meta) if isinstance(node.attrs.get("host_function"), HostFunction) else refuse


def _readable(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if not name.startswith("host_")}


for _name, _family, _help, _alias, _effect in [
    ("call", "python", "A library's function, which may write to its arguments.", Alias.UNKNOWN, Effect.VISIBLE),
    ("ufunc", "elementwise", "A library's ufunc.", Alias.FRESH, Effect.NONE),
]:
    _more: dict[str, Any] = {"alias": _alias, "effect": _effect, "delegate": _delegate, "readable": _readable}
    register(Op(f"host::{_name}", _family, _help, "*args; *, **", **_more))
