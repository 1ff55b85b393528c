"""Measures how far rounding alone can move the results of two graphs.

The changed nodes are run again with each result moved by a few units in the last place. Only arithmetic is moved: a
cast, a selection or a quantizer that was moved could excuse the very fault that it makes. Equal numbers move alike, as
they round alike, so the fill of a mask stays level.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from jitscope.base.dtypes import bits, float_info, is_float, widened
from jitscope.checks.graph_pair import Comparison, GraphPair, step_limit
from jitscope.checks.running import Wrap
from jitscope.checks.tolerance import EXACT, Gap, gap, paired_leaves
from jitscope.errors import CannotRun
from jitscope.ir.graph import SOURCE_OPS, Node
from jitscope.ops.record import Kernel, Trait, has_trait, record
from jitscope.runtime.program.instructions import Instruction

_JITTER = 4  # units in the last place
_RUNS = 3
_MANY = 1000  # over this many elements, one run measures the noise well enough to rule it out
_MARGIN = 8  # a difference of up to this many times the jitter's effect is put down to rounding
_EXACT = Trait.CAST | Trait.SELECTS | Trait.QUANTIZES


class Noise:
    """For each element of each result of a comparison, how far rounding in the changed nodes can move it."""

    def __init__(self, pair: GraphPair, comparison: Comparison) -> None:
        self._noise: dict[str, np.ndarray] = {}
        self._runs = self._measure(pair, comparison)

    def _measure(self, pair: GraphPair, comparison: Comparison) -> Iterator[None]:
        """Each step is one more run of both graphs."""
        changed = {node for change in pair.diff.changes for node in change.before + change.after}
        changed.update([user for node in changed if node.op in SOURCE_OPS for user in node.output.users()])
        trial, before, after = comparison.trial, comparison.before, comparison.after
        if pair.is_foreign:  # whose every kernel rounds in its own way
            changed.update(node for runner in (pair.a, pair.b) for node in runner.graph.nodes())
        if pair.a.runtime or pair.b.runtime:
            pair = pair.with_runners(pair.a.own, pair.b.own)
            try:
                after = pair.run_second(trial, before := pair.a.run(trial.values))
            except CannotRun:
                return
        plain = [] if before.failed or after.failed else list(pair.results(before, after))
        for seed in range(_RUNS if plain else 0):
            wrap = _jitter(changed, np.random.default_rng(seed))
            mine = pair.a.run(trial.values, step_limit(before.steps), wrap=wrap)
            theirs = pair.run_second(trial, after, wrap=wrap)
            if mine.failed or theirs.failed:
                continue
            for result, moved in zip(plain, pair.results(mine, theirs), strict=True):
                for sides in ((result.before, moved.before), (result.after, moved.after)):
                    for name, old, new in paired_leaves(result.name, *sides):
                        if (spread := gap(old, new, EXACT)) is not None and spread.beyond.any():
                            self._noise[name] = np.maximum(self._noise.get(name, 0), _distance(spread))
            yield

    def covers(self, name: str, spread: Gap) -> bool:
        """Whether rounding can account for the elements of a result that are beyond the tolerance."""
        distance, is_many = float(_distance(spread)[spread.beyond].max()), np.count_nonzero(spread.beyond) >= _MANY
        for _ in itertools.chain([None], self._runs):
            noise = self._noise.get(name)
            limit = (
                _MARGIN * float(noise[spread.beyond].max())
                if noise is not None and noise.shape == spread.beyond.shape
                else None
            )
            if limit is not None and (distance <= limit or (is_many and distance > 2 * limit)):
                return distance <= limit
        return False


def _distance(spread: Gap) -> np.ndarray:
    if spread.before.dtype.kind in "OUST":
        return spread.beyond.astype(float)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.abs(widened(spread.before) - widened(spread.after)), posinf=0)


def _is_round(value: Any) -> bool:
    """Whether all floats in a value have so few digits that arithmetic on them is exact."""
    if not isinstance(value, np.ndarray | np.floating | float) or np.asarray(value).dtype.kind != "f":
        return True
    digits = np.frexp(value)[0] * 256
    return bool((digits == np.rint(digits)).all())


def _jitter(changed: Container[Node], rng: np.random.Generator) -> Wrap:
    def wrap(instruction: Instruction, kernel: Kernel) -> Kernel:
        node, lowered = instruction.node, instruction.lowered
        exact = has_trait(node, _EXACT) or has_trait(lowered, _EXACT)
        if node not in changed or exact or record(lowered).family in ("shape", "creation", "python"):
            return kernel
        return functools.partial(_jittered, kernel, rng.integers(1 << 63, dtype=np.uint64) | np.uint64(1))

    return wrap


def _jittered(kernel: Kernel, multiplier: np.uint64, *args: Any) -> Any:
    result = kernel(*args)
    if not isinstance(result, np.ndarray | np.generic) or not is_float(result.dtype):
        return result
    if any(result is arg for arg in args) or all(map(_is_round, (result, *args))):
        return result
    with np.errstate(all="ignore"):
        hashed = bits(np.array(np.real(result), np.float64)) * multiplier
        hashed = (hashed ^ (hashed >> np.uint64(32))) * multiplier
        unit = _JITTER * float(float_info(result.dtype).eps)
        return (result * (1 + unit * (hashed / 2.0**63 - 1))).astype(result.dtype)
