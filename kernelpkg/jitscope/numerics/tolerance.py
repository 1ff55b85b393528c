"""Whether two results are the same, within a tolerance, and where they are not."""

from __future__ import annotations

import concurrent.futures
import math
from collections.abc import Callable, Iterator, MappingView
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import float_info, is_float, widened
from jitscope.base.trees import zip_leaves
from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError
from jitscope.ir.types import type_of
from jitscope.numerics.error import LEAST_FILL, fill_bound, odd_elements, relative_error, row_blocks

ROWS = 8
"""How many differing elements a `Difference` lists."""
_SAMPLE = 2048
_BELOW_DOUBLES = 2.0**-64  # the error of integers that differ only in digits which a double lacks
_BY_EPSILON = ((1e-12, 1e-9), (1e-6, 1e-4), (1e-3, 1e-2), (1e-2, 5e-2), (math.inf, 0.25))
"""The default tolerance for float64, float32, float16, bfloat16 and what is coarser, by their machine epsilons."""


@dataclass(frozen=True)
class Tolerance:
    """Floats agree if they are within `atol + rtol * (size + typical)`. All else must be equal.

    `size` is the larger of the two, and `typical` the lower quartile of the array's sizes, zeros and the fill of
    a mask aside. So an element that cancels to nearly zero is not held to digits that it cannot have, and huge ones
    hide nothing.
    """

    rtol: float | None = None  # None follows the dtype
    atol: float | None = None
    epsilon: float = 0.0  # of the coarsest dtype that both graphs compute in

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, int | float | np.number) and value >= 0):
                raise ArgumentError(f"{name} is None or a number from 0 up, not {value!r}.")

    @property
    def is_default(self) -> bool:
        return self.rtol is None and self.atol is None

    def relative(self, dtype: np.dtype) -> float:
        if self.rtol is not None:
            return self.rtol
        epsilon = max(float(float_info(dtype).eps), self.epsilon)
        return next(tolerance for bound, tolerance in _BY_EPSILON if epsilon < bound)


EXACT = Tolerance(0.0, 0.0)


class Row(NamedTuple):
    """One element that differs. Where the values differ in form, `at` is None and the two are texts."""

    at: tuple[int, ...] | None
    before: Any
    after: Any


@dataclass
class Difference:
    """How two values compare. `error` is ‖a − b‖ / ‖a‖; a NaN for a number, or another shape, makes it inf."""

    name: str
    error: float = 0.0
    count: int = 0  # of the elements beyond the tolerance
    size: int = 0
    rows: list[Row] = field(default_factory=list)  # the first of them
    arrays: tuple[Any, Any] | None = field(default=None, compare=False, repr=False)  # both values, if they differ

    @property
    def in_form(self) -> bool:
        """Whether the values differ in dtype, shape or kind."""
        return bool(self.rows) and self.rows[0].at is None


class Gap(NamedTuple):
    """Two arrays of one form, and the mask of the elements in which they differ beyond the tolerance."""

    before: np.ndarray
    after: np.ndarray
    beyond: np.ndarray


def paired_leaves(name: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    """The items in the same place in two values. A finished future stands for its result."""
    for path, mine, theirs in zip_leaves(name, old, new):
        if has_result(mine) and has_result(theirs):
            yield from paired_leaves(path, mine.result(), theirs.result())
        elif isinstance(mine, MappingView | slice) and type(mine) is type(theirs):
            yield from paired_leaves(path, _parts(mine), _parts(theirs))
        else:
            yield path, mine, theirs


def _parts(value: Any) -> list[Any]:
    return [value.start, value.stop, value.step] if isinstance(value, slice) else list(value)


def has_result(value: Any) -> bool:
    return isinstance(value, concurrent.futures.Future) and value.done() and value.exception() is None


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | int | float | complex)


def gap(old: Any, new: Any, tolerance: Tolerance) -> Gap | None:
    """How two numbers or arrays differ. None if they are something else, or differ in form."""
    if not _is_numeric(old) or not _is_numeric(new):
        return None
    old, new = np.asarray(old), np.asarray(new)
    if old.shape != new.shape or (old.dtype != new.dtype and not {old.dtype.kind, new.dtype.kind} <= set("OUT")):
        return None
    with np.errstate(all="ignore"):
        unequal = np.asarray(old != new)
        if not is_float(old.dtype) or not unequal.any():
            return Gap(old, new, unequal)
        atol, rtol, typical = tolerance.atol or 0, tolerance.relative(old.dtype), _typical(old, new)
        beyond = np.zeros(old.shape, bool)
        for mine, theirs, flags in row_blocks(old, new, beyond):
            x, y = widened(mine), widened(theirs)
            distance = np.abs(x - y)
            if not distance.max() <= atol + rtol * typical:
                far = distance > atol + 2 * rtol * (_sizes(x, y) / 2 + typical / 2)
                flags[...] = np.where(np.isfinite(x) & np.isfinite(y), far, odd_elements(x, y))
    return Gap(old, new, beyond)


def has_numbers(value: Any) -> bool:
    """Whether a value is a number or an array of numbers, of which an error can be measured."""
    return _is_numeric(value) and (dtype := np.asarray(value).dtype).kind not in "OUSTmM" and dtype.names is None


def error_of(old: Any, new: Any, measure: Callable[[Any, Any], float] = relative_error) -> float:
    """The largest error in the arrays of two values. What cannot be measured has 0 if it is equal, and else inf."""
    errors = [0.0]
    for name, mine, theirs in paired_leaves("", old, new):
        if has_numbers(mine) and has_numbers(theirs) and np.shape(mine) == np.shape(theirs):
            error = measure(mine, theirs)
            whole = not is_float(np.asarray(mine).dtype) and not is_float(np.asarray(theirs).dtype)
            errors.append(error or (_BELOW_DOUBLES if whole and not np.array_equal(mine, theirs) else 0.0))
        else:
            errors.append(math.inf if _elements(name, mine, theirs, EXACT).count else 0.0)
    return max(errors)


def _sizes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x) & np.isfinite(y), np.maximum(np.abs(x), np.abs(y)), 0)


def _typical(old: np.ndarray, new: np.ndarray) -> Any:
    sample = _sizes(*(widened(each.flat[:: each.size // _SAMPLE | 1]) for each in (old, new)))
    if sample.max(initial=0) >= LEAST_FILL:  # a sample may hold little else than a mask's fill
        sizes = _sizes(widened(old), widened(new))
        if (bound := fill_bound(sizes)) < math.inf:
            sizes = sizes[(sizes < bound) & (sizes > 0)]
            sample = sizes[:: sizes.size // _SAMPLE | 1]
    sample = sample[sample > 0]
    return np.partition(sample, (sample.size - 1) // 4)[(sample.size - 1) // 4] if sample.size else 0


def difference(name: str, old: Any, new: Any, tolerance: Tolerance) -> Difference:
    """The comparison of two values: for containers, of their first items that differ, or else of the worst."""
    worst = Difference(name)
    for leaf in paired_leaves(name, old, new):
        found = _leaf_difference(*leaf, tolerance)
        if found.count:
            return found
        worst = max(found, worst, key=lambda each: each.error)
    return worst


def _leaf_difference(name: str, old: Any, new: Any, tolerance: Tolerance) -> Difference:
    found = _elements(name, old, new, tolerance)
    found.error = 0.0 if old is new else error_of(old, new)
    if found.count and has_numbers(old) and has_numbers(new):
        found.arrays = old, new
    return found


def _elements(name: str, old: Any, new: Any, tolerance: Tolerance) -> Difference:
    if old is new:
        return Difference(name)
    found = gap(old, new, tolerance)
    if found is None:
        plain = _is_numeric(old) or isinstance(old, tuple | list | dict) or type(old) is not type(new)
        if not plain and (type(old).__eq__ is object.__eq__ or old == new):  # each run makes its own such objects
            return Difference(name)
        return Difference(name, math.inf, 1, 1, [Row(None, _form(old), _form(new))])
    indices = [tuple(map(int, np.unravel_index(place, found.beyond.shape))) for place in _first_places(found)]
    rows = [Row(index, found.before[index], found.after[index]) for index in indices]
    return Difference(name, 0.0, int(np.count_nonzero(found.beyond)), found.beyond.size, rows)


def _first_places(found: Gap) -> list[int]:
    """A NaN or an inf on one side leads, since it says more than any other element."""
    first, odd, start = list[int](), list[int](), 0
    for old, new, beyond in row_blocks(*found):
        if beyond.any():
            if len(first) < ROWS:
                first += (start + np.flatnonzero(beyond)[:ROWS]).tolist()
            if not odd and is_float(old.dtype):
                odd = (start + np.flatnonzero(beyond & odd_elements(widened(old), widened(new)))[:1]).tolist()
        start += beyond.size
    return list(dict.fromkeys([*odd, *first]))[:ROWS]


def _form(value: Any) -> str:
    if isinstance(value, tuple | list | dict):
        return f"{a_kind(value)} of {len(value)}"
    return str(type_of(value)) if isinstance(value, np.ndarray | np.generic) else repr(value)[:60]
