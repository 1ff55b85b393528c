"""Sample inputs for op records. They are descriptions, so importing the op table makes no arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Random:
    """An array of this shape and dtype, with values from `low` up to `high`."""

    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float

    def make(self, rng: np.random.Generator) -> np.ndarray:
        values = np.asarray(rng.uniform(self.low, self.high, self.shape))
        return np.asarray(values if np.dtype(self.dtype).kind in "fc" else np.floor(values), self.dtype)


def floats(*shape: int, low: float = -2, high: float = 2, dtype: str = "float32") -> Random:
    return Random(shape, dtype, low, high)


def ints(*shape: int, low: int = 1, high: int = 5) -> Random:
    return Random(shape, "int64", low, high)


def bools(*shape: int) -> Random:
    return Random(shape, "bool", 0, 2)


class Sample:
    """The operands and options of one call."""

    def __init__(self, *operands: Any, **options: Any) -> None:
        self.operands = operands
        self.options = options

    def make(self, rng: np.random.Generator) -> tuple[list[Any], dict[str, Any]]:
        def build(item: Any) -> Any:
            if isinstance(item, Random):
                return item.make(rng)
            if isinstance(item, dict):
                return {key: build(value) for key, value in item.items()}
            return type(item)(map(build, item)) if isinstance(item, tuple | list) else item

        return build(list(self.operands)), build(self.options)
