"""Tells JAX's functions from others, and finds what a function refers to. It does not import JAX."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

_LIBRARIES = {"jax", "jaxlib", "flax"}
_MOST = 20_000  # objects that are looked at
_ITEMS = 1000  # of one container


def _packages(item: Any) -> set[str]:
    """Those that define an object, its class or a base of its class."""
    if isinstance(item, ModuleType):
        names = [item.__name__]
    elif inspect.isfunction(item):
        names = [item.__globals__.get("__name__", "")]  # `__module__` is that of the function which it wraps
    else:
        names = [kind.__module__ for kind in (item if isinstance(item, type) else type(item)).__mro__]
    return {str(name).partition(".")[0] for name in names}


def is_jaxs(source: Any) -> bool:
    """Whether it is a jaxpr, or a callable that JAX or Flax has made, such as a jitted function or a module."""
    if "jax" not in sys.modules or isinstance(source, type) or not _packages(source) & _LIBRARIES:
        return False
    return callable(source) or type(source).__name__ in ("Jaxpr", "ClosedJaxpr")


def refers_to_jax(source: Any) -> bool:
    """Whether it is a callable of the user's that refers to JAX, and not to torch."""
    if "jax" not in sys.modules or not callable(source) or isinstance(source, type):
        return False
    if "jitscope" in _packages(source) and not inspect.isfunction(source):
        return False
    used = set().union(*(_packages(item) for _, item in references({"": source})))
    return bool(used & _LIBRARIES) and "torch" not in used


def references(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """What some objects hold or refer to, the nearest first, each with a dotted path such as `params.fc.kernel`."""
    pending, seen = list(roots.items()), set()
    for path, item in itertools.islice(pending, _MOST):
        if id(item) not in seen:
            seen.add(id(item))
            yield path, item
            pending += _parts(path, item)


def _parts(path: str, item: Any) -> list[tuple[str, Any]]:
    def under(pairs: Any) -> list[tuple[str, Any]]:
        return [(f"{path}.{key}".lstrip("."), part) for key, part in itertools.islice(pairs, _ITEMS)]

    if isinstance(item, Mapping):
        return under(item.items())
    if isinstance(item, tuple | list):
        return under(zip(getattr(item, "_fields", itertools.count()), item, strict=False))
    if isinstance(item, functools.partial):
        return [(path, item.func), *(("", each) for each in item.args), *item.keywords.items()]
    if inspect.ismethod(item):
        return [(path, item.__self__), (path, item.__func__)]
    if isinstance(item, type | ModuleType) or _packages(item) & {"torch", "jitscope", "numpy"}:
        return []
    state = getattr(item, "__dict__", {})
    if inspect.isfunction(item) and not _packages(item) & _LIBRARIES:
        return _variables(item)
    if "__wrapped__" in state:
        return [(path, state["__wrapped__"])]
    if "flax" in _packages(item) and hasattr(type(item), "get_raw_value"):  # a variable of NNX
        return [(path, item.get_raw_value())]
    if callable(item) or "flax" in _packages(item):
        return [*under(state.items()), (path, inspect.getattr_static(type(item), "__call__", None))]
    return []


def _variables(function: Any) -> list[tuple[str, Any]]:
    """The globals, the variables of enclosing functions, and the defaults that a function may read."""
    found = [(name, function.__globals__[name]) for name in _names(function.__code__) if name in function.__globals__]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the cell is still empty
            found.append((name, cell.cell_contents))
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return [*found, *zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names(each)
