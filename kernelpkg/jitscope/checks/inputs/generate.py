"""The inputs on which two graphs are tried: ordinary ones made from types, and edge values of the same form."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import float_info, is_float
from jitscope.base.trees import map_leaves
from jitscope.checks.inputs.roles import Role
from jitscope.checks.tolerance import EXACT, difference
from jitscope.errors import ArgumentError
from jitscope.ir import types
from jitscope.ir.graph import Graph, Value
from jitscope.ir.types import Dim, Scalar, Tensor, Type

GIVEN, RANDOM, TINY, LARGE, HUGE, INFINITE = (
    "the given inputs",
    "random values",
    "tiny values",
    "large values",
    "huge values",
    "infinities",
)
_SIZES = ((2, 7, 5, 6), (1, 4, 4, 4), (3, 3, 3, 3), (1, 32, 32, 32), (1, 1, 1, 1), (1, 224, 224, 224))
"""For sizes that a type leaves open: that of a first axis, and those of the others in turn. Tried in this order."""
_MOST_ELEMENTS = 1 << 26
_SEPARATE = 4  # up to this many inputs also get each edge value one at a time


class Trial(NamedTuple):
    """A value for each input. `label` says what kind they are, and `of` names the one input of that kind, if any."""

    label: str
    values: list[Any]
    of: str = ""

    def __str__(self) -> str:
        return f"{self.label} in {self.of}" if self.of else self.label


class Slot(NamedTuple):
    """An input to be filled."""

    name: str
    type: Type
    role: Role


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


class Sizes:
    """Gives each open size a number: the same for one name, and for nameless ones on the same axis."""

    def __init__(self, plan: Sequence[int] = _SIZES[0], known: dict[str, int] | None = None) -> None:
        self.plan = plan
        self.known = dict(known or {})
        self._others = itertools.cycle(plan[1:])

    def of(self, size: Dim, axis: int) -> int:
        if isinstance(size, int):
            return size
        if size is None:
            return self.plan[min(axis, 1)]
        if size not in self.known:
            terms = [term.strip() for term in size.split("+")]  # exporters write "past_length + 1"
            if len(terms) > 1:
                self.known[size] = sum(int(term) if term.isdigit() else self.of(term, axis) for term in terms)
            else:
                self.known[size] = next(self._others) if axis else self.plan[0]
        return self.known[size]

    def bound(self, role: Role) -> int | None:
        sizes = [self.known.get(size) if isinstance(size, str) else size for size in role.bounds]
        return min((size for size in sizes if size is not None), default=None)


def random_trials(slots: Sequence[Slot], known: dict[str, int], seed: int) -> Iterator[Trial]:
    """Ordinary inputs, once for each way to choose the open sizes."""
    seen: set[tuple[Type, ...]] = set()
    for plan in _SIZES:
        sizes, rng = Sizes(plan, known), np.random.default_rng(seed)
        kinds = tuple(_closed(slot.type, sizes) for slot in slots)
        shapes: list[Any] = [kind.shape for kind in kinds if isinstance(kind, Tensor) and kind.shape]
        if kinds not in seen and (not seen or sum(map(math.prod, shapes)) <= _MOST_ELEMENTS):
            seen.add(kinds)
            yield Trial(
                RANDOM, [ordinary(kind, slot.role, sizes, rng) for kind, slot in zip(kinds, slots, strict=True)]
            )


def with_masks_inverted(trial: Trial, slots: Sequence[Slot]) -> Trial:
    """The same inputs for a model in whose masks a one says "ignore", as in torch's `key_padding_mask`."""
    pairs = zip(trial.values, slots, strict=True)
    return trial._replace(
        values=[
            (data == 0).astype(data.dtype) if slot.role.kind == "mask" and isinstance(data, np.ndarray) else data
            for data, slot in pairs
        ]
    )


def _closed(kind: Type, sizes: Sizes) -> Type:
    if isinstance(kind, types.Tuple):
        return types.Tuple(tuple(_closed(item, sizes) for item in kind.items))
    if isinstance(kind, Tensor) and kind.shape is not None:
        return Tensor(kind.dtype, tuple(sizes.of(size, axis) for axis, size in enumerate(kind.shape)))
    return kind


def ordinary(kind: Type, role: Role, sizes: Sizes, rng: np.random.Generator) -> Any:
    """A valid and unremarkable value of a type. None, if the type does not say enough."""
    if not can_generate(kind):
        return None
    if isinstance(kind, types.Tuple):
        return tuple(ordinary(item, role, sizes, rng) for item in kind.items)
    if isinstance(kind, Scalar):
        return {"int": int(rng.integers(2, 5)), "bool": True}.get(kind.kind, float(rng.uniform(0.5, 2)))
    assert isinstance(kind, Tensor) and kind.dtype is not None and kind.shape is not None
    dtype, shape = kind.dtype, tuple(sizes.of(size, axis) for axis, size in enumerate(kind.shape))
    numbers: Any
    if dtype.kind in "OUST":
        numbers = rng.choice(["a", "graph", "The", "7"], shape)
    elif role.kind == "mask":
        numbers = np.ones(shape)
        if shape and shape[-1] > 1 and numbers.size:
            numbers.reshape(-1, shape[-1])[-1, -max(1, shape[-1] // 4) :] = 0
    elif dtype.kind == "b":
        numbers = rng.random(shape) < 0.5
    elif is_float(dtype):
        numbers = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.kind == "c" else 0)
    elif role.kind == "index":
        numbers = rng.integers(0, _index_limit(sizes.bound(role) or 1, dtype), shape)
    else:
        numbers = rng.integers(1, 5 if role.kind == "size" else 10, shape)
    return np.asarray(numbers).astype(dtype)


def _index_limit(bound: int, dtype: np.dtype) -> int:
    return min(bound, int(np.iinfo(dtype).max)) if dtype.kind in "iu" else bound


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
            trials.append(Trial(edge[0], values, only.name if only else ""))

    for edge in _EDGES:
        add(edge)
    data = [slot for slot in slots if slot.role.kind == "data"]
    for slot in data if 1 < len(data) <= _SEPARATE else ():
        for edge in _EDGES:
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
        last = _index_limit(sizes.bound(role) or int(base.max()) + 1, base.dtype) - 1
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
