"""Fits a user's inputs to the parameters of a Python function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jitscope.errors import ArgumentError
from jitscope.ir.graph import split_inputs


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # a built-in has none
        return None


def fitted_call(function: Callable[..., Any], title: str, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments for a call. Inputs with names that the function lacks fill its required parameters in order."""
    args, kwargs = split_inputs(inputs)
    if (signature := _signature(function)) is None:
        return args, kwargs
    parameters = signature.parameters.values()
    required = [x.name for x in parameters if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD]
    unfilled = [name for name in required if name not in kwargs]
    strange = [name for name in kwargs if name not in signature.parameters]
    if len(strange) == len(unfilled):
        renamed = dict(zip(strange, unfilled, strict=True))
        kwargs = {renamed.get(name, name): item for name, item in kwargs.items()}
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"{title} does not take these inputs: {error}.") from error
    return args, kwargs


def arguments_by_name(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All arguments of a call, defaults too, in the order of the parameters."""
    if (signature := _signature(function)) is None:
        return {f"arg{at}": each for at, each in enumerate(args)} | dict(kwargs)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named = dict(bound.arguments)
    for each in signature.parameters.values():
        if each.kind is each.VAR_KEYWORD:
            named |= named.pop(each.name)
    return named
