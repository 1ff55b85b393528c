"""What is known of a value before it is computed.

A type is a promise: passes rewrite on the strength of it. Whatever is not certain is left unknown.
"""

from __future__ import annotations

import functools
import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

Dim = int | str | None
"""A size, the name of a size that is the same wherever it appears, or an unknown size."""
Shape = tuple[Dim, ...]

_SHORT = {"float": "f", "int": "i", "uint": "u", "complex": "c", "bfloat": "bf"}
_LONG = {short: long for long, short in _SHORT.items()}


@functools.lru_cache(maxsize=256, typed=True)
def dtype_name(dtype: np.dtype) -> str:
    """The short name of a dtype: `f32`, `i64`, `bool`."""
    if not dtype.isnative or dtype.kind in "USMm":
        return json.dumps(dtype.str)
    sized = re.fullmatch(r"([a-z]+)(\d+)", dtype.name)
    return _SHORT[sized[1]] + sized[2] if sized and sized[1] in _SHORT else dtype.name


def dtype_from_name(name: str) -> np.dtype:
    """The inverse of `dtype_name`. Raises TypeError for an unknown name."""
    sized = re.fullmatch(r"([a-z]+)(\d+)", name)
    if sized and sized[1] in _LONG:
        name = _LONG[sized[1]] + sized[2]
    extra = extra_dtype(name)
    return np.dtype(name) if extra is None else extra


def extra_dtype(name: str) -> np.dtype | None:
    """The dtype that ml_dtypes has under a name, if any. That library is slow to load, so only such a name loads it."""
    if not re.fullmatch(r"bfloat16|float\d_e\w+|u?int[124]|b?complex32", name):
        return None
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None


def _dim_text(dim: Dim) -> str:
    if isinstance(dim, str):
        return dim if dim.isascii() and dim.isidentifier() else json.dumps(dim, ensure_ascii=False)
    return "?" if dim is None else str(dim)


@dataclass(frozen=True, slots=True)
class Unknown:
    """Any value at all."""

    def __str__(self) -> str:
        return "any"


@dataclass(frozen=True, slots=True)
class Tensor:
    """An array or a NumPy scalar. A dtype or shape of None is unknown."""

    dtype: np.dtype | None = None
    shape: Shape | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and self.shape == other.shape and same_dtype(self.dtype, other.dtype)

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape))

    def __str__(self) -> str:
        name = "array" if self.dtype is None else dtype_name(self.dtype)
        return name if self.shape is None else f"{name}[{','.join(map(_dim_text, self.shape))}]"


def same_dtype(a: np.dtype | None, b: np.dtype | None) -> bool:
    """Equality that keeps None apart from float64, which NumPy's own `==` does not."""
    return a is b if a is None or b is None else a == b


@dataclass(frozen=True, slots=True)
class Scalar:
    """An immutable Python value. `kind` is one of `SCALAR_KINDS`; "number" is any Python or NumPy number."""

    kind: str

    def __str__(self) -> str:
        return "boolean" if self.kind == "bool" else self.kind  # `bool` names the array dtype


@dataclass(frozen=True, slots=True)
class Tuple:
    """A tuple of a known length."""

    items: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


@dataclass(frozen=True, slots=True)
class List:
    """A list. Writes can change what it holds, so its items have no type."""

    def __str__(self) -> str:
        return "list"


@dataclass(frozen=True, slots=True)
class Future:
    """What a fork gives."""

    result: Type = Unknown()

    def __str__(self) -> str:
        return "future" if self.result == ANY else f"future<{self.result}>"


Type = Unknown | Tensor | Scalar | Tuple | List | Future

ANY = Unknown()
ARRAY = Tensor()
SCALAR_KINDS = ("int", "float", "bool", "complex", "str", "none", "range", "slice", "dtype", "number")
INT, FLOAT, BOOL, NONE, NUMBER = (Scalar(kind) for kind in ("int", "float", "bool", "none", "number"))
_SCALARS = {kind: Scalar(kind.__name__) for kind in (int, float, bool, complex, str, range, slice)}


@dataclass(frozen=True, slots=True)
class AbsentArray:
    """Stands for a weight whose numbers are not at hand. The graph draws and diffs; running it gives `reason`."""

    dtype: np.dtype
    shape: tuple[int, ...]
    key: str
    reason: str


def type_of(value: Any) -> Type:
    """The type of an actual value."""
    if isinstance(value, np.ndarray | np.generic | AbsentArray):
        return Tensor(value.dtype, value.shape)
    if isinstance(value, tuple):
        return Tuple(tuple(map(type_of, value)))
    if isinstance(value, list):
        return List()
    if isinstance(value, np.dtype):
        return Scalar("dtype")
    return NONE if value is None else _SCALARS.get(type(value), ANY)


def is_immutable(kind: Type) -> bool:
    """Whether no write can ever change a value of this type."""
    return isinstance(kind, Scalar) or (isinstance(kind, Tuple) and all(map(is_immutable, kind.items)))


def join(a: Type, b: Type) -> Type:
    """The most that can be said of a value that has one type or the other."""
    if a == b:
        return a
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        shape = None
        if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
            shape = tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True))
        return Tensor(a.dtype if same_dtype(a.dtype, b.dtype) else None, shape)
    if isinstance(a, Tuple) and isinstance(b, Tuple) and len(a.items) == len(b.items):
        return Tuple(tuple(map(join, a.items, b.items)))
    if isinstance(a, Future) and isinstance(b, Future):
        return Future(join(a.result, b.result))
    return NUMBER if is_number(a) and is_number(b) else ANY


def is_number(kind: Type) -> bool:
    return isinstance(kind, Scalar) and kind.kind in ("int", "float", "bool", "complex", "number")


def refine(old: Type, new: Type) -> Type:
    """All that two true types of one value say together."""
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        shape = new.shape if old.shape is None else old.shape
        if old.shape is not None and new.shape is not None and len(old.shape) == len(new.shape):
            shape = tuple(
                y if x is None or isinstance(y, int) else x for x, y in zip(old.shape, new.shape, strict=True)
            )
        return Tensor(old.dtype if new.dtype is None else new.dtype, shape)
    return old if new == ANY else new
