"""What the compiler does about the user's objects, which may change after it has read them.

A read that gives arrays or numbers through the object's own code, as `cfg["lr"]` of a `UserDict` does, is made at run
time. Any other read, of a global, a closure variable or an attribute too, is made now, and the graph gets a `Guard`
that repeats it before each run. An attribute that the compiled code assigns is read and written in the object's
`__dict__`.
"""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import itertools
import math
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

from jitscope.ir.graph import Guard
from jitscope.ir.literals import UNDEFINED, is_literal, literal_key

_PROTOCOLS = ("__getitem__", "__len__", "__iter__", "__contains__", "__bool__")
_SAMPLED_ITEMS = 10_000
MISSING = object()


@dataclass
class Findings:
    """What compiling has found out that changes how earlier code must be compiled. It starts again if they grow."""

    assigned: set[tuple[int, str]] = field(default_factory=set)  # the ids of objects, with attributes
    hosted: set[Any] = field(default_factory=set)  # a library's functions that turned out to have no graph form
    captured: set[int] = field(default_factory=set)  # the ids of dicts
    spread: set[int] = field(default_factory=set)  # and of those after `**`

    @property
    def count(self) -> int:
        return len(self.assigned) + len(self.hosted) + len(self.captured & self.spread)


def has_own_protocol(value: Any) -> bool:
    """Whether indexing an object, or asking for its length, items or truth, runs code that may answer differently."""
    plain = tuple | list | dict | type | ModuleType | enum.Enum | Iterator
    is_foreign = type(value).__module__.partition(".")[0] in ("numpy", "scipy", "torch", "cupy", "jitscope", "typing")
    return not isinstance(value, plain) and not is_foreign and any(hasattr(type(value), name) for name in _PROTOCOLS)


def contents(value: Any) -> list[Any]:
    """The first items of an object, as far as it tells them."""
    if not isinstance(value, Iterable):
        return []
    return list(itertools.islice(value.values() if isinstance(value, Mapping) else value, _SAMPLED_ITEMS))


def is_computed(owner: Any, name: str) -> bool:
    """Whether an object's own code makes an attribute up: `__getattr__`, `__getattribute__` or a descriptor."""
    if isinstance(owner, type | ModuleType):
        return False
    found = inspect.getattr_static(owner, name, MISSING)
    is_descriptor = isinstance(getattr(type(found), "__get__", None), FunctionType) and not callable(found)
    is_hooked = isinstance(type(owner).__getattribute__, FunctionType)
    return found is MISSING or is_hooked or (is_descriptor and not isinstance(found, functools.cached_property))


def outer_reader(function: FunctionType, name: str) -> Callable[[], Any]:
    """A function that tells what a name is now in a function's closure, its globals or the built-ins, or UNDEFINED."""
    names, namespace, built_in = function.__code__.co_freevars, function.__globals__, vars(builtins)
    if name not in names:
        return lambda: namespace[name] if name in namespace else built_in.get(name, UNDEFINED)
    cell = (function.__closure__ or ())[names.index(name)]

    def read_cell() -> Any:
        try:
            return cell.cell_contents
        except ValueError:
            return UNDEFINED

    return read_cell


def definition_of(function: FunctionType) -> tuple[Any, ...]:
    """The parts of a function that can be replaced in place, as IPython's autoreload does."""
    keywords = function.__kwdefaults__
    return function.__code__, function.__defaults__, keywords and tuple(keywords.items())


def guard_for(words: str, read: Callable[[], Any], seen: Any) -> Guard | None:
    """A guard that `read` still gives what was `seen`. There is none for a read that gives new objects each time.

    A graph may have captured a list, and so an equal list is not the same. Lists are compared by their items only as
    far down as the read makes them anew.
    """

    def holds() -> bool:
        try:
            return (now := read()) is seen or _same(now, seen, new_lists)
        except Exception:
            return False

    for new_lists in (0, 1, math.inf):  # noqa: B007  (`holds` reads it)
        if holds():
            return Guard(words, holds)
    return None


def _same(one: Any, other: Any, new_lists: float) -> bool:
    if one is other:
        return True
    if type(one) is type(other) and (isinstance(one, tuple) or (isinstance(one, list) and new_lists > 0)):
        return len(one) == len(other) and all(_same(x, y, new_lists - 1) for x, y in zip(one, other, strict=True))
    return one == other if isinstance(one, MethodType) else is_literal(one) and literal_key(one) == literal_key(other)


def package_of(target: Any) -> str | None:
    """The installed package that a function, a class or an object comes from, or None for the user's own code."""
    owner = getattr(target, "__self__", None)
    module = getattr(target, "__module__", None) or (type(owner).__module__ if owner is not None else "")
    name = str(module).partition(".")[0]
    return name if name != "jitscope" and _is_installed(getattr(sys.modules.get(name), "__file__", None)) else None


@functools.cache
def _is_installed(file: str | None) -> bool:
    folders = {"site-packages", "dist-packages"}
    return file is not None and (
        not folders.isdisjoint(Path(file).parts) or file.startswith(sysconfig.get_path("purelib"))
    )
