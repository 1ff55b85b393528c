"""The one decorator that turns a function into an op record. Each group of ops fixes some of its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jitscope.ir import attributes
from jitscope.ir.graph import Node
from jitscope.ops.record import Kernel, Op, register

F = TypeVar("F", bound=Kernel)
Condition = Callable[[Node, Mapping[str, Any]], bool]
"""A question about a node and its graph's meta."""

_SUPPLIED = ("opset", "num_outputs")  # by `keywords_for`, so they are no options of the op


def define(family: str, name: str, *, help: str = "", signature: str = "", **fields: Any) -> Callable[[F], F]:
    """Register the decorated function as the op `name`. `fields` are those of `Op`.

    By default the help is the first line of its docstring, and the signature follows its parameters: those that go by
    position are operands, and keyword-only ones are options.
    """

    def decorate(function: F) -> F:
        summary = help or (function.__doc__ or "").partition("\n")[0]
        register(Op(name, family, summary, signature or _describe(function), **fields))
        return function

    return decorate


def as_decomposition(function: Kernel, applies: Condition) -> dict[str, Any]:
    """The fields of an op that runs as `function`, for each node that fits its parameters and to which it `applies`."""
    parameters = inspect.signature(function)
    implied = {"num_outputs": 1} if "num_outputs" in parameters.parameters else {}

    def decomposes(node: Node, meta: Mapping[str, Any]) -> bool:
        try:
            parameters.bind(*node.operands, **node.named_inputs, **implied | attributes.without_random_key(node.attrs))
        except TypeError:
            return False
        return applies(node, meta)

    return {"decomposition": function, "decomposes": decomposes}


def _describe(function: Kernel) -> str:
    operands, options = [], []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.VAR_POSITIONAL:
            operands.append(f"*{each.name}")
        elif each.kind is not each.KEYWORD_ONLY:
            operands.append(each.name if each.default is each.empty else f"{each.name}?")
        elif each.name not in _SUPPLIED:
            options.append(each.name)
    return f"{', '.join(operands)}; {', '.join(options)}".rstrip("; ")
