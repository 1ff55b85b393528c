"""Chooses numbers for the sizes that a graph's input types leave open, such that the graph runs.

Types say too little: a convolution needs at least its width, and a decoder's mask must be as long as its past and its
new tokens together. So `solve` tries a few plans, and then climbs from the one that got furthest. It alters one size at
a time, to a sum of two others, a size of a nearby weight or a larger number, and keeps what lets more ops run.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from jitscope.checks.trials.roles import Role
from jitscope.ir.graph import Node
from jitscope.ir.types import Dim, Tensor

T = TypeVar("T")

PLANS = ((2, 7, 5, 6), (1, 4, 4, 4), (3, 3, 3, 3), (1, 32, 32, 32), (1, 224, 224, 224))
"""The size of a first axis, and those of the others in turn."""
_ONES = (1, 1, 1, 1)  # the last resort: a size of 1 fits by broadcasting, whether it is meant or not
_LARGER = (16, 64, 128, 256, 512, 1024, 4096, 16384, 65536)


class Sizes:
    """Gives each open size a number, the same for one name. Nameless ones go by their axis and the rank of their array.

    `chosen` are the names that took a number from the `plan`, each with whether it is a first axis.
    """

    def __init__(self, plan: Sequence[int] = PLANS[0], known: Mapping[str, int] | None = None) -> None:
        self.plan = plan
        self.known = dict(known or {})
        self.chosen: dict[str, bool] = {}
        self._others = itertools.cycle(plan[1:])

    def shape(self, kind: Tensor, role: Role) -> tuple[int, ...]:
        dims = kind.shape or ()
        nameless = f"?{len(dims)}{role.kind == 'mask'}"
        return tuple(
            self._of(f"{nameless}{axis}" if dim is None and axis else dim, axis) for axis, dim in enumerate(dims)
        )

    def _of(self, size: Dim, axis: int) -> int:
        if isinstance(size, int):
            return size
        name = size or "?"
        if name not in self.known:
            terms = [term.strip() for term in name.split("+")]  # exporters write "past_length + 1"
            if len(terms) > 1:
                self.known[name] = sum(int(term) if term.isdigit() else self._of(term, axis) for term in terms)
            else:
                self.known[name] = self.plan[0] if not axis else self.plan[1] if name[0] == "?" else next(self._others)
            self.chosen[name] = not axis
        return self.known[name]

    def bound(self, role: Role) -> int | None:
        sizes = [self.known.get(size) if isinstance(size, str) else size for size in role.bounds]
        return min((size for size in sizes if size is not None), default=None)


class Attempt(NamedTuple, Generic[T]):
    """How a graph took some sizes. `progress` is the number of ops that ran, and `stuck_at` the node that failed."""

    result: T
    runs: bool
    progress: int
    stuck_at: Node | None


def solve(
    attempt: Callable[[Sizes], Attempt[T] | None],
    known: Mapping[str, int],
    plans: Iterable[Sequence[int]] = PLANS,
    attempts: int = 150,
) -> Attempt[T] | None:
    """The first attempt that runs, or else the very first. `attempt` gives None for sizes that it passes over."""
    tried = []
    for plan in plans:
        if (found := attempt(sizes := Sizes(plan, known))) is not None:
            if found.runs:
                return found
            tried.append((found, sizes))
    if not tried:
        return None
    best, sizes = max(tried, key=lambda each: each[0].progress)
    chosen, current, budget = sizes.chosen, sizes.known, attempts
    while budget > 0:
        for change in itertools.islice(_changes(chosen, current, best.stuck_at), budget):
            budget -= 1
            found = attempt(Sizes(sizes.plan, current | change))
            if found is not None and found.runs:
                return found
            if found is not None and found.progress > best.progress:
                best, current = found, current | change
                break
        else:
            break
    last = attempt(Sizes(_ONES, known)) if len(tried) > 1 else None
    return last if last is not None and last.runs else tried[0][0]


def _changes(chosen: Mapping[str, bool], current: Mapping[str, int], stuck_at: Node | None) -> Iterator[dict[str, int]]:
    names = sorted(chosen, key=chosen.__getitem__)  # first axes last: they are mostly a batch
    inner = [name for name in names if not chosen[name]] or names
    for name in reversed(inner):
        others = [size for other, size in current.items() if other != name and not chosen.get(other)]
        sums = {a + b for a, b in itertools.combinations_with_replacement(others, 2)} | {size + 1 for size in others}
        yield from ({name: size} for size in sorted(sums | {*others}, reverse=True))
    shapes = [] if stuck_at is None else [value.shape or () for value in stuck_at.inputs]
    nearby = sorted({size for shape in shapes for size in shape if isinstance(size, int) and size})
    for size in (*nearby, *_LARGER):
        yield dict.fromkeys(inner, size)
        yield from ({name: size} for name in names if [name] != inner)
    for pair in itertools.combinations(inner, 2):  # one op can need two sizes at once, as of channels and of width
        yield from (dict(zip(pair, sizes, strict=True)) for sizes in itertools.permutations(nearby, 2))
    yield from ({name: 1} for name in reversed(inner))
