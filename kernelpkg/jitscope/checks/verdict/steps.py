"""A pair of values, with the nodes of each side that lead to it, and the error that those add."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitscope.base.dtypes import bits, is_float
from jitscope.checks.matching.pairs import Pair
from jitscope.checks.verdict.replay import Piece
from jitscope.numerics.rounding import FLOAT64, SAME, UNLIKE, Deviation, Format, deviation
from jitscope.numerics.tolerance import error_of, has_numbers, paired_leaves

GROSS = 0.2
"""A local error that no quantizer's rounding gives."""


@dataclass(eq=False)
class Step:
    """`pieces` reach back to the `operands`, which are earlier steps. A step that only copies one has no old nodes."""

    pair: Pair
    result: str | None = None  # its name, if it is something that the caller sees
    at_end: bool = False  # it is of the values as the runs leave them
    source: Step | None = None  # the step that it is a copy of
    error: float = 0.0  # accumulated: all that has gone wrong up to here
    distance: float = 0.0  # the same, not divided by the size of the value
    local: float | None = None  # what its nodes add, on the second side's operands. None if they cannot be replayed
    typical: float = 0.0  # the same, or that of its median slice if that is larger
    stands_out: bool = False
    format: Format = FLOAT64  # the coarsest that its nodes compute in
    is_quantized: bool = False
    pieces: tuple[Piece, ...] = ()
    operands: list[Step] = field(default_factory=list)

    @property
    def is_off(self) -> bool:
        """Whether it stands out, or is further off than any quantizer's rounding takes a step."""
        return self.stands_out or (self.is_quantized and (self.local or 0) > GROSS)

    def compare(self) -> list[Deviation]:
        """Set the accumulated error, and give its deviations."""
        found = deviations(self.pair.entries[0].load(), self.pair.read())
        self.error, self.distance = worst(found), max((each.distance for each in found), default=0.0)
        return found

    def __repr__(self) -> str:
        return f"<Step {self.pair.old.name} ~ {self.pair.new.name}: {self.error:.2g}, locally {self.local}>"


def array_pairs(old: Any, new: Any) -> Iterator[tuple[Any, Any] | None]:
    """The arrays in the same places of two values. None stands for anything else that differs."""
    for _, mine, theirs in paired_leaves("", old, new):
        if has_numbers(mine) and has_numbers(theirs) and np.shape(mine) == np.shape(theirs):
            yield np.asarray(mine), np.asarray(theirs)
        elif error_of(mine, theirs):
            yield None


def deviations(old: Any, new: Any) -> list[Deviation]:
    """One for each of the `array_pairs`."""
    found = []
    for arrays in array_pairs(old, new):
        if arrays is None:
            found.append(UNLIKE)
        elif is_float(arrays[0].dtype) or is_float(arrays[1].dtype):
            found.append(SAME if _have_same_bits(*arrays) else deviation(*arrays))
        elif np.array_equal(*arrays):
            found.append(SAME)
        else:  # they may differ only in digits that a double lacks
            found.append(rough if (rough := deviation(*arrays)).error else UNLIKE)
    return found


def _have_same_bits(old: np.ndarray, new: np.ndarray) -> bool:
    """A look at the last element spares most arrays that differ the whole pass."""
    if old.dtype != new.dtype or old.dtype.kind == "c" or not old.size or old.flat[-1] != new.flat[-1]:
        return False
    return np.array_equal(bits(old), bits(new))


def worst(found: list[Deviation]) -> float:
    return max((each.error for each in found), default=0.0)
