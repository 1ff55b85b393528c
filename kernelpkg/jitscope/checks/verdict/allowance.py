"""Measures what rounding gives at one step, and whether the step's local error is more.

Most steps lie below the floor of their format, and need no measuring. For the others, the first side's nodes run again
with their weights and results moved about as far as the format would round them. If that does not account for the
error, the second side's own rounding is added: for a narrow format, exactly, as its distance from a run in float32.

Only arithmetic is moved. A cast, a selection or a quantizer that was moved could excuse the very fault that it makes.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import float_info, is_float, widened
from jitscope.base.trees import map_leaves
from jitscope.checks.verdict.replay import Piece, Replay, ReplayFailed
from jitscope.checks.verdict.steps import array_pairs, deviations
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.numerics.error import as_doubles
from jitscope.numerics.rounding import FLOAT32, Deviation, Format, format_of, is_round, jittered
from jitscope.numerics.tolerance import Tolerance, gap
from jitscope.ops.record import Alias, Kernel, Trait, has_trait, record

_TRIES = 3
_HOPELESS = 30  # an error of this many times what one try allows is not tried again
_ELEMENT_MARGIN = 8
_LARGE = 1 << 16  # elements; a larger weight is not moved, and what it multiplies is moved in its place
_EXACT = Trait.CAST | Trait.SELECTS | Trait.QUANTIZES
_SATURATED, _FAR = 1e-2, 32  # results below the first, from operands of up to the second, have an absolute error


class Replayable(NamedTuple):
    """One side's piece, with what gives its operands, and what reads its result in the first side's form."""

    replay: Replay
    piece: Piece
    given: Callable[[Value], Any]
    read: Callable[[Any], Any] = lambda item: item


def is_rounding(
    expected: Any,
    actual: Any,
    found: list[Deviation],
    format: Format,
    sides: tuple[Replayable, Replayable | None],
    *,
    rounds_operands: bool,
    each_element: bool,
) -> bool:
    """Whether rounding accounts for the deviations `found` of the `actual` result from the `expected` one.

    With `each_element`, those that are beyond the tolerance must be accounted for too.
    """
    arrays = list(array_pairs(expected, actual))
    if any(each is None for each in arrays) or any(np.isinf(each.distances[0]) for each in found):
        return False
    parts = [
        _Part(*each, deviation, format, each_element)
        for each, deviation in zip(filter(None, arrays), found, strict=True)
    ]
    if all(part.is_covered() for part in parts):
        return True
    for seed in range(_TRIES):
        for side, each in enumerate(filter(None, sides)):
            with contextlib.suppress(ReplayFailed):
                for plain, moved in _tries(each, format, seed, None if side else expected, rounds_operands):
                    for part, pair in zip(parts, array_pairs(plain, moved), strict=False):
                        part.add(side, pair)
            if all(part.is_covered() for part in parts):
                return True
        if any(part.is_hopeless() for part in parts):
            break
    return False


class _Part:
    """One array of a result, with the effects of rounding on it that have been measured so far."""

    def __init__(self, old: np.ndarray, new: np.ndarray, found: Deviation, format: Format, each_element: bool) -> None:
        self._found, self._format, self._is_exact = found, format, not is_float(old.dtype)
        self._effects: tuple[list[Deviation], list[Deviation]] = [], []
        self._beyond, self._distance, self._noise = None, 0.0, 0.0
        if each_element and found.distances[0] and not self._is_exact:
            spread = gap(old, _in_dtype_of(old, new), Tolerance(atol=format.least, epsilon=format.eps))
            if spread is not None and spread.beyond.any():
                self._beyond = spread.beyond
                self._distance = self._largest(old, new)

    def _largest(self, old: np.ndarray, new: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(np.abs(as_doubles(old[self._beyond]) - as_doubles(new[self._beyond]))).max())

    def add(self, side: int, pair: tuple[np.ndarray, np.ndarray] | None) -> None:
        if pair is not None:
            self._effects[side].extend(deviations(*pair))
            if self._beyond is not None and pair[0].shape == self._beyond.shape:
                self._noise = max(self._noise, self._largest(*pair))

    def is_covered(self) -> bool:
        is_within = self._found.is_within(self._format, *self._effects, exact=self._is_exact)
        return is_within and self._distance <= _ELEMENT_MARGIN * self._noise

    def is_hopeless(self) -> bool:
        effects = [x.distances_at(self._found.scale)[0] for group in self._effects for x in group]
        is_large = self._found.counts[0] >= 64 and self._found.error > 4 * self._format.floors[0]
        return is_large and not self._is_exact and self._found.distances[0] > _HOPELESS**2 * max(effects, default=0)


def _in_dtype_of(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A mask's fill is the least number of its dtype, so that of float64 stands for that of `old`."""
    if new.dtype == np.float64 and old.dtype.kind != "c":
        least = float(float_info(old.dtype).min)
        new = np.where((widened(old) == least) & (new < least), least, new)
    return new.astype(old.dtype)


def _tries(side: Replayable, format: Format, seed: int, plain: Any, rounds_operands: bool) -> Iterator[tuple[Any, Any]]:
    """A piece's result, and the same with other rounding. The first side brings its `plain` result."""
    replay, piece, given, read = side
    is_measurable = plain is None and format.is_narrow and _has_narrow(side)
    if is_measurable and seed:
        return
    plain = read(replay.compute(piece, given)) if plain is None else plain
    if is_measurable:
        yield plain, in_float32(side)
        return
    constants = {node.output for node in piece.nodes if node.op in SOURCE_OPS}
    has_large = any(getattr(value.constant, "size", 0) > _LARGE for value in constants)
    moves_operands = rounds_operands or has_large or not format.is_narrow

    def moved(value: Value) -> Any:
        item = map_leaves(given(value), _wide)
        is_moved = getattr(item, "size", 0) <= _LARGE if value in constants else moves_operands
        return jittered(item, format, seed) if is_moved else item

    def wrap(node: Node, kernel: Kernel) -> Kernel:
        return functools.partial(_rounded, node, kernel, format, seed)

    yield plain, read(replay.compute(piece, moved, wrap))


def in_float32(side: Replayable) -> Any:
    """A piece's result with all its narrow floats widened."""
    return side.read(
        side.replay.compute(
            side.piece,
            lambda value: map_leaves(side.given(value), _wide),
            lambda node, kernel: functools.partial(_rounded, node, kernel, None, 0),
        )
    )


def _has_narrow(side: Replayable) -> bool:
    values = [
        *side.piece.operands,
        *(x for node in side.piece.nodes for inner in node.subtree() for x in inner.outputs),
    ]
    return any(value.dtype is None or _is_narrow(value.dtype) for value in values)


def _is_narrow(dtype: Any) -> bool:
    return (format := format_of(dtype)) is not None and format.is_narrow


def _wide(item: Any) -> Any:
    return widened(item) if _is_narrow(getattr(item, "dtype", None)) else item


def _rounded(node: Node, kernel: Kernel, format: Format | None, seed: int, *operands: Any) -> Any:
    """A node's result in float32 at least, and moved as a format would round it."""
    operands = map_leaves(operands, _wide)
    is_exact = all(map(is_round, operands))
    result = kernel(*operands)
    if has_trait(node, Trait.CAST) and _is_narrow(getattr(result, "dtype", None)):
        return operands[0] if getattr(operands[0], "dtype", None) == np.float32 else _wide(result)
    result = map_leaves(result, _wide)
    if format is None or has_trait(node, _EXACT) or record(node).family in ("shape", "creation", "python"):
        return result
    move = functools.partial(jittered, format=format, seed=seed, spares_round=is_exact)
    if isinstance(result, tuple):
        return tuple(map(move, result))
    moved = move(result)
    if moved is not result and (reach := saturation(operands, result, format)) is not None:
        moved = (moved + reach * (-1) ** seed).astype(result.dtype)
    if isinstance(result, np.ndarray) and any(result is each for each in operands):  # it worked in place
        if record(node).alias in (Alias.UPDATE, Alias.WRITE) and moved is not result:
            result[...] = moved
        return result
    return moved


def saturation(operands: Any, result: Any, format: Format) -> Any:
    """For a function of one array, the absolute error that it may have where it tends to 0, as a sigmoid does."""
    operand = operands[0] if len(operands) == 1 else None
    if not isinstance(operand, np.ndarray) or operand.shape != np.shape(result) or not is_float(operand.dtype):
        return None
    sizes = np.minimum(np.abs(widened(operand)), _FAR)
    return np.where((sizes > 1) & (np.abs(result) < _SATURATED), sizes * min(format.eps, FLOAT32.eps), 0)
