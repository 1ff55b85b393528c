"""Going through the tuples, lists and dicts that hold arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any


def leaves(value: Any, around: tuple[int, ...] = ()) -> Iterator[Any]:
    """All that a value holds at any depth, or else the value itself."""
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        for item in () if id(value) in around else items:  # a list may hold itself
            yield from leaves(item, (*around, id(value)))
    else:
        yield value


def map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    """The same structure with each leaf converted. A container in which nothing changes stays the same object."""
    if not isinstance(value, tuple | list | dict):
        return convert(value)
    old = value.values() if isinstance(value, dict) else value
    new = [map_leaves(item, convert) for item in old]
    if all(map(operator.is_, new, old)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new, strict=True))
    return type(value)(*new) if hasattr(value, "_fields") else type(value)(new)
