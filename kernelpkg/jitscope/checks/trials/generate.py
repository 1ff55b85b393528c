"""The inputs on which two graphs are tried: their form, and ordinary ones made from types."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.trials.roles import Role
from jitscope.checks.trials.sizes import Sizes
from jitscope.errors import ArgumentError
from jitscope.ir import types
from jitscope.ir.graph import Graph, Value
from jitscope.ir.types import Scalar, Tensor, Type

MAX_ELEMENTS = 1 << 28
GIVEN, RANDOM = "the given inputs", "random values"


class Extreme(enum.Enum):
    """Made-up values on which two sound models may still differ."""

    MODERATE = "large enough to overflow an `exp` in any dtype, and small enough to occur in a real run"
    LARGE = "their products overflow"
    HUGE = "their sums overflow"
    TINY = "their products underflow"
    INFINITE = "some are infinite"
    NAN = "some are NaN"


class Trial(NamedTuple):
    """A value for each input. `label` says what kind they are, and `of` names the one input of that kind, if any."""

    label: str
    values: list[Any]
    of: str = ""
    origin: Literal["given", "random", "aimed", "edge"] = "edge"
    resized: bool = False  # its sizes are not those of the first trial, so the second graph may refuse them
    second: list[Any] | None = None  # the second side's inputs, where they do not follow from the first's
    extreme: Extreme | None = None

    @property
    def is_ordinary(self) -> bool:
        return self.origin in ("given", "random")

    def __str__(self) -> str:
        return f"{self.label} in {self.of}" if self.of else self.label


class Slot(NamedTuple):
    """An input to be filled."""

    name: str
    type: Type
    role: Role

    @property
    def holds_floats(self) -> bool:
        return isinstance(self.type, Tensor) and self.type.dtype is not None and is_float(self.type.dtype)


def no_type(graph: Graph, value: Value) -> ArgumentError:
    return ArgumentError(
        f"Cannot make up inputs for {graph.name}: of its input {value.name!r} too little is known ({value.type}). "
        "Pass inputs=, as a tuple or a dict by name."
    )


def can_generate(kind: Type) -> bool:
    if isinstance(kind, types.Tuple):
        return all(map(can_generate, kind.items))
    if isinstance(kind, Tensor):
        return kind.dtype is not None and kind.shape is not None
    return isinstance(kind, Scalar) and kind.kind in ("int", "float", "bool", "number")


def with_masks_inverted(trial: Trial, slots: Sequence[Slot]) -> Trial:
    """The same inputs for a model in whose masks a one says "ignore", as in torch's `key_padding_mask`."""
    pairs = zip(trial.values, slots, strict=True)
    return trial._replace(
        values=[
            (data == 0).astype(data.dtype) if slot.role.kind == "mask" and isinstance(data, np.ndarray) else data
            for data, slot in pairs
        ]
    )


def ordinary(kind: Type, role: Role, sizes: Sizes, rng: np.random.Generator) -> Any:
    """A valid and unremarkable value of a type. None, if the type does not say enough."""
    if not can_generate(kind):
        return None
    if isinstance(kind, types.Tuple):
        return tuple(ordinary(item, role, sizes, rng) for item in kind.items)
    if isinstance(kind, Scalar):
        return {"int": int(rng.integers(2, 5)), "bool": True}.get(kind.kind, float(rng.uniform(0.5, 2)))
    assert isinstance(kind, Tensor) and kind.dtype is not None and kind.shape is not None
    dtype, shape = kind.dtype, sizes.shape(kind, role)
    if math.prod(shape) > MAX_ELEMENTS:
        raise ArgumentError(
            f"Cannot make up an input of {Tensor(dtype, shape)}: the limit is {MAX_ELEMENTS:,} elements. Pass inputs=."
        )
    numbers: Any
    if dtype.kind in "OUST":
        numbers = rng.choice(["a", "graph", "The", "7"], shape)
    elif role.kind in ("mask", "weights"):
        numbers = np.ones(shape)
        if shape and shape[-1] > 1 and numbers.size:
            numbers.reshape(-1, shape[-1])[-1, -max(1, shape[-1] // 4) :] = 0
    elif dtype.kind == "b":
        numbers = rng.random(shape) < 0.5
    elif is_float(dtype):
        numbers = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.kind == "c" else 0)
    elif role.kind == "index":
        numbers = rng.integers(0, index_limit(sizes.bound(role) or 1, dtype), shape)
    else:
        numbers = rng.integers(1, 5 if role.kind == "size" else 10, shape)
    return np.asarray(numbers).astype(dtype)


def index_limit(bound: int, dtype: np.dtype) -> int:
    return min(bound, int(np.iinfo(dtype).max)) if dtype.kind in "iu" else bound
