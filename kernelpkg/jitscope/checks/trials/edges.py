"""Edge values, such as zeros and NaN, in the shapes and dtypes of an ordinary trial."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import float_info, is_float
from jitscope.base.trees import map_leaves
from jitscope.checks.trials.generate import Extreme, Slot, Trial, index_limit
from jitscope.checks.trials.roles import Role
from jitscope.checks.trials.sizes import Sizes
from jitscope.numerics.tolerance import EXACT, difference

TINY, LARGE, HUGE, INFINITE = "tiny values", "large values", "huge values", "infinities"
MODERATE = ("values in the tens", "values in the hundreds")
_EXTREMES = {TINY: Extreme.TINY, LARGE: Extreme.LARGE, HUGE: Extreme.HUGE, INFINITE: Extreme.INFINITE}
_EXTREMES |= dict.fromkeys(MODERATE, Extreme.MODERATE) | dict.fromkeys(("NaN", "NaN throughout"), Extreme.NAN)
_SEPARATE = 4  # up to this many inputs also get each edge value one at a time


class _Source(NamedTuple):
    """What an edge value is made from."""

    base: np.ndarray
    rng: np.random.Generator

    def pick(self, *numbers: float) -> np.ndarray:
        """Each of some numbers about equally often, in a random order."""
        size = self.base.size
        return self.rng.permutation(np.resize(self.rng.permutation(numbers), size)).reshape(self.base.shape)

    def around(self, size: float) -> np.ndarray:
        return self.pick(size, -size) * self.rng.uniform(0.25, 1, self.base.shape)

    def planted(self, *numbers: float) -> np.ndarray:
        """The ordinary values, with each of some numbers in one place, so that they do not drown all else."""
        array = self.base.copy(order="C")
        array.flat[self.rng.choice(array.size, min(array.size, len(numbers)), replace=False)] = numbers
        return array


Maker = Callable[[_Source], Any]
_EDGES: tuple[tuple[str, Maker | None, Maker | None], ...] = (
    ("zeros", lambda s: 0, lambda s: 0),
    ("ones", lambda s: 1, lambda s: 1),
    ("small whole numbers", lambda s: s.pick(-3, -2, -1, 0, 1, 2, 3), lambda s: s.pick(-7, -3, -2, -1, 0, 1, 2, 3, 8)),
    ("positive values", lambda s: s.rng.uniform(0.1, 4, s.base.shape), lambda s: s.pick(2, 3, 5, 9, 10)),
    ("negative values", lambda s: -s.rng.uniform(0.1, 4, s.base.shape), lambda s: -s.pick(2, 3, 5, 9, 10)),
    ("negative zeros", lambda s: -0.0, None),
    ("halves", lambda s: s.pick(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5), None),
    ("small values", lambda s: s.around(1e-3), None),
    (TINY, lambda s: s.around(float(float_info(s.base.dtype).tiny) ** 0.4), None),
    (LARGE, lambda s: s.around(min(1e4, float(float_info(s.base.dtype).max) ** 0.5)), lambda s: s.around(1000)),
    (HUGE, lambda s: s.around(float(float_info(s.base.dtype).max)), None),
    ("NaN", lambda s: s.planted(np.nan), None),
    ("NaN throughout", lambda s: np.nan, None),
    (INFINITE, lambda s: s.planted(np.inf, -np.inf), None),
    (MODERATE[0], lambda s: s.around(40), None),
    (MODERATE[1], lambda s: s.pick(1, -1) * 10 ** s.rng.uniform(2, 3, s.base.shape), None),
)
"""Each kind of edge value: its label, how floats get it, and how integers do."""
_SEPARATELY = ("zeros", "negative values", "NaN")


def edge_trials(base: Trial, slots: Sequence[Slot], sizes: Sizes, seed: int) -> list[Trial]:
    """Inputs of the same shapes and dtypes as `base`, with no two alike."""
    rng = np.random.default_rng(seed)
    trials = [base]

    def add(edge: tuple[str, Maker | None, Maker | None], only: Slot | None = None) -> None:
        values = [
            map_leaves(value, functools.partial(_edged, role=slot.role, edge=edge, sizes=sizes, rng=rng))
            if only is None or slot is only
            else value
            for value, slot in zip(base.values, slots, strict=True)
        ]
        if all(difference("", values, trial.values, EXACT).count for trial in trials) or (
            edge[0] == "negative zeros" and any(new is not old for new, old in zip(values, base.values, strict=True))
        ):
            trials.append(Trial(edge[0], values, only.name if only else "", extreme=_EXTREMES.get(edge[0])))

    for edge in _EDGES:
        add(edge)
    data = [slot for slot in slots if slot.role.kind in ("data", "weights")]
    if 1 < len(data) <= _SEPARATE:
        for slot, edge in itertools.product(data, _EDGES):
            if edge[0] in _SEPARATELY:
                add(edge, slot)
    return trials[1:]


def _edged(
    value: Any, role: Role, edge: tuple[str, Maker | None, Maker | None], sizes: Sizes, rng: np.random.Generator
) -> Any:
    """The edge value in the form of `value`, or `value` itself where that would not be valid."""
    if not isinstance(value, np.ndarray | np.generic | int | float | complex):
        return value
    label, for_floats, for_integers = edge
    base = np.asarray(value)
    source = _Source(base, rng)
    numbers: Any = None
    if not base.size or base.dtype.kind in "OUSTmM":
        return value
    if role.kind == "mask":
        numbers = base.flat[0] if label == "ones" and np.isin(base, (0, 1)).all() else None
    elif is_float(base.dtype):
        numbers = for_floats and for_floats(source)
    elif base.dtype.kind == "b":
        numbers = {"zeros": False, "ones": True, "small whole numbers": source.pick(0, 1)}.get(label)
    elif role.kind == "index":
        last = index_limit(sizes.bound(role) or int(base.max()) + 1, base.dtype) - 1
        numbers = {"zeros": 0, "ones": min(1, last), LARGE: last}.get(label)
    elif role.kind == "size" or isinstance(value, int):
        numbers = {"zeros": 0, "ones": 1, "positive values": source.pick(2, 3, 5)}.get(label)
    elif for_integers is not None:
        numbers = np.asarray(for_integers(source)).astype(np.int64)
    if numbers is None:
        return value
    array = np.empty_like(base)
    with np.errstate(all="ignore"):
        array[...] = np.asarray(numbers).astype(base.dtype)
    return array if isinstance(value, np.ndarray) else array[()] if isinstance(value, np.generic) else array.item()
