"""The values that attributes and constants may hold: their identity, and their text."""

from __future__ import annotations

import builtins
import hashlib
import json
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jitscope.base.snapshots import Sealed
from jitscope.ir.types import AbsentArray, dtype_name, extra_dtype, type_of

INLINE_ELEMENTS = 64
"""An array of at most this many elements is written out. A larger one is written as a key."""

printed: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
"""What was written as a key and is still alive, so that text printed in this process parses back whole."""
_digests: dict[int, str] = {}


class _Undefined:
    """What a variable holds on a path that never assigned it."""

    def __repr__(self) -> str:
        return "undefined"

    def __reduce__(self) -> str:
        return "UNDEFINED"


UNDEFINED = _Undefined()

_ABSTRACT: tuple[type, ...] = (
    np.ndarray,
    np.generic,
    np.number,
    np.integer,
    np.floating,
    np.complexfloating,
    np.inexact,
)
NAMED_TYPES: dict[str, type] = {
    **{kind.__name__: kind for kind in (int, float, bool, complex, str, list, tuple, dict)},
    **{f"np.{kind.__name__}": kind for kind in (*_ABSTRACT, *set(np.sctypeDict.values()))},
    **{
        name: kind
        for name, kind in vars(builtins).items()
        if isinstance(kind, type) and issubclass(kind, Exception) and kind.__name__ == name
    },
}
"""The classes that text may name, beside those of ml_dtypes. Reading text looks up nothing else."""
_TYPE_NAMES = {kind: name for name, kind in NAMED_TYPES.items()}


def named_type(name: str) -> type | None:
    """The class that a name in the text form stands for, if there is one."""
    if name.startswith("np.") and (dtype := extra_dtype(name.removeprefix("np."))) is not None:
        return dtype.type
    return NAMED_TYPES.get(name)


def _type_name(kind: type) -> str | None:
    """The inverse of `named_type`."""
    if kind.__module__ == "ml_dtypes" and issubclass(kind, np.generic):
        return f"np.{kind.__name__}"
    return _TYPE_NAMES.get(kind)


def is_literal(value: Any) -> bool:
    """Whether a value is immutable data that can stand as a constant or an attribute."""
    if type(value) is tuple:
        return all(map(is_literal, value))
    if isinstance(value, slice):
        return is_literal((value.start, value.stop, value.step))
    if isinstance(value, type):
        return _type_name(value) is not None
    if isinstance(value, np.generic | np.dtype):
        return not isinstance(value, np.void)
    return value is None or value is Ellipsis or type(value) in (int, float, bool, complex, str, bytes, range)


def digest(array: np.ndarray) -> str:
    """A key that follows from an array's dtype, shape and bits. An array that nothing can write to is read once."""
    if (known := _digests.get(id(array))) is not None:
        return known
    hasher = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    if array.dtype.hasobject:
        hasher.update(repr(array.tolist()).encode())
    elif array.size:
        hasher.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    key = hasher.hexdigest()[:20]
    if array.size > INLINE_ELEMENTS and _is_sealed(array):
        _digests[id(array)] = key
        weakref.finalize(array, _digests.pop, id(array), None).atexit = False
    return key


def _is_sealed(array: np.ndarray) -> bool:
    """Whether an array is a view of memory that nothing can write to, as the weights of a loaded model are."""
    held: Any = array
    while isinstance(held, np.ndarray | memoryview):
        held = held.base if isinstance(held, np.ndarray) else held.obj
    return not array.flags.writeable and isinstance(held, bytes | Sealed)


def literal_key(value: Any) -> Hashable:
    """A key that is equal only for values that no op can tell apart: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    kind: Any = type(value)
    if kind in (int, bool, str, bytes) or value is None:
        return kind, value
    if kind in (float, complex, range):
        return kind, repr(value), kind is float and bool(np.signbit(value))
    if isinstance(value, np.ndarray):
        return kind, value.strides if value.size > 1 else (), digest(value)
    if isinstance(value, np.generic):
        return kind, value.dtype.str, value.tobytes()
    if kind in (tuple, list):
        return kind, *map(literal_key, value)
    if kind is dict:
        return kind, *((literal_key(key), literal_key(item)) for key, item in value.items())
    if kind is slice:
        return kind, literal_key((value.start, value.stop, value.step))
    if isinstance(value, np.dtype | AbsentArray):
        return kind, value
    return object, id(value)


def attrs_key(attrs: dict[str, Any]) -> Hashable:
    """`literal_key` for a node's attributes, whose order does not count."""
    return tuple(sorted((name, literal_key(value)) for name, value in attrs.items())) if attrs else ()


def quote(text: str) -> str:
    """Text in double quotes on one line, with all that cannot be printed escaped."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def remember(value: Any) -> str:
    """The key under which a large array or a foreign object is written."""
    key = digest(value) if isinstance(value, np.ndarray) else f"{type(value).__name__}:{id(value):x}"
    if type(value).__weakrefoffset__:
        printed[key] = value
    return key


class Table(ABC):
    """Gives keys, and also claims values that do have a short text, where that would lose something."""

    @abstractmethod
    def __call__(self, value: Any) -> str: ...

    @abstractmethod
    def claims(self, value: Any) -> bool: ...


def format_literal(value: Any, key: Callable[[Any], str] | None = remember) -> str:
    """The text of a literal. With `key=None`, what has no short text is only described."""

    def items(values: Any) -> str:
        return ", ".join(format_literal(item, key) for item in values)

    if isinstance(key, Table) and key.claims(value):
        is_array = isinstance(value, np.ndarray | AbsentArray)
        return f"array({type_of(value)}, {quote(key(value))})" if is_array else f"object({quote(key(value))})"
    if isinstance(value, np.generic):
        return f"scalar({dtype_name(value.dtype)}, {_element(value)})"
    if isinstance(value, np.ndarray):
        if value.size <= INLINE_ELEMENTS:
            return f"array({type_of(value)}, [{', '.join(map(_element, value.reshape(-1)))}])"
        return f"array({type_of(value)}, {quote(key(value)) if key else '...'})"
    if isinstance(value, AbsentArray):
        return f"array({type_of(value)}, {quote(value.key)})"
    if isinstance(value, np.dtype):
        return f"dtype({dtype_name(value)})"
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, bytes):
        return f"bytes({quote(value.decode('latin-1'))})"
    if isinstance(value, complex):
        return f"complex({value.real!r}, {value.imag!r})"
    if isinstance(value, tuple):
        return f"({items(value)}{',' if len(value) == 1 else ''})"
    if isinstance(value, list):
        return f"[{items(value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{items([name])}: {items([item])}" for name, item in value.items()) + "}"
    if isinstance(value, slice | range):
        return f"{type(value).__name__}({items((value.start, value.stop, value.step))})"
    if isinstance(value, type) and (name := _type_name(value)):
        return f"type({name})"
    if value is None or value is Ellipsis or value is UNDEFINED or type(value) in (int, float, bool):
        return repr(value)
    if isinstance(value, ForeignObject):
        return f"object({quote(value.key)})"
    return f"object({quote(key(value) if key else getattr(value, '__name__', type(value).__name__))})"


def _element(item: Any) -> str:
    if isinstance(item, np.floating) and item.itemsize <= 8:
        return str(item)  # the shortest text that reads back as the same number of this width
    if isinstance(item, np.longdouble):
        return quote(str(item))
    if isinstance(item, np.datetime64 | np.timedelta64):
        return str(item.astype(np.int64))
    return format_literal(item.item() if isinstance(item, np.generic) else item)


class ForeignObject:
    """Stands for a Python object that text named, and that this process does not have."""

    def __init__(self, key: str, reason: str = "") -> None:
        self.key = key
        self.reason = reason or f"The Python object {key} cannot be read from text. Script the function again."
