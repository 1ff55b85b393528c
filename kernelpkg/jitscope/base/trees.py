"""The one walker of nested containers: tuples, named tuples, lists and dicts. Everything else is a leaf.

A container that holds itself is entered once.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

CONTAINERS = (tuple, list, dict)


def children(container: Any) -> Collection[Any]:
    """The items of a sequence, or the values of a dict."""
    return container.values() if isinstance(container, dict) else container


def rebuild(like: Any, items: Iterable[Any]) -> Any:
    """A container like another with new children. A named tuple keeps its class; other subclasses become plain."""
    if isinstance(like, dict):
        return dict(zip(like, items, strict=True))
    return like._make(items) if hasattr(like, "_make") else list(items) if isinstance(like, list) else tuple(items)


def walk(value: Any, _around: tuple[int, ...] = ()) -> Iterator[Any]:
    """A value and all that it holds at any depth, each container ahead of its children."""
    yield value
    if isinstance(value, CONTAINERS) and id(value) not in _around:
        for item in children(value):
            yield from walk(item, (*_around, id(value)))


def leaves(value: Any) -> Iterator[Any]:
    """The leaves of a value in order. A leaf gives itself.

    >>> list(leaves({"a": (1, [2]), "b": 3}))
    [1, 2, 3]
    """
    return (each for each in walk(value) if not isinstance(each, CONTAINERS))


def map_leaves(value: Any, convert: Callable[[Any], Any], *, fresh: bool = False, _around: tuple[int, ...] = ()) -> Any:
    """The same structure with each leaf converted.

    A container in which no leaf changes stays the same object, unless the containers are to be `fresh`.
    """
    if not isinstance(value, CONTAINERS):
        return convert(value)
    if id(value) in _around:
        return value
    old, around = children(value), (*_around, id(value))
    new = [map_leaves(item, convert, fresh=fresh, _around=around) for item in old]
    return value if not fresh and all(map(operator.is_, new, old)) else rebuild(value, new)


def zip_leaves(name: str, *values: Any, spell: Callable[[Any], str] = repr) -> Iterator[tuple[Any, ...]]:
    """A path, and what each value has there, as deep as their containers agree in class and in length or keys.

    >>> list(zip_leaves("out", (1, {"k": 2}), (3, {"k": 4})))
    [('out[0]', 1, 3), ("out[1]['k']", 2, 4)]
    """
    first = values[0]
    if isinstance(first, dict) and all(isinstance(each, dict) and each.keys() == first.keys() for each in values):
        keys: Iterable[Any] = first
    elif isinstance(first, tuple | list) and all(type(x) is type(first) and len(x) == len(first) for x in values):
        keys = range(len(first))
    else:
        yield name, *values
        return
    for key in keys:
        yield from zip_leaves(f"{name}[{spell(key)}]", *(each[key] for each in values), spell=spell)
