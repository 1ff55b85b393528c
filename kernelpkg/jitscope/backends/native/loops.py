"""The kernel of a group: loops over its shape, with vectors along the innermost axis.

A group may reduce its last axis, with the steps "sum" and "max". Then each row is walked once for each reduction that
waits for another, and what a later walk needs of an earlier one is kept in a row of scratch memory. A value that is the
same along a row is computed once, between the walks.

The kernel takes the addresses of the operands, of the results, and of `scratch_bytes` of memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitscope.backends.group import FusionGroup, Operand, merged_axes
from jitscope.backends.native.functions import evaluate
from jitscope.backends.native.vectors import Function, Vector

REDUCTIONS = {"sum": ("add", 0.0), "max": ("maximum", -np.inf)}
"""The op that combines two elements, and the value to start from."""


class LoopKernel(NamedTuple):
    source: str
    scratch_bytes: int


@functools.lru_cache(maxsize=256)
def _generate(shape: Any, operands: Any, steps: Any, results: Any, vector_bytes: int) -> LoopKernel:
    return _Loops(FusionGroup(shape, operands, steps, dict(results)), vector_bytes).kernel()


def generate(group: FusionGroup, vector_bytes: int) -> LoopKernel:
    """All the group's operands are arrays, with no axes if need be."""
    return _generate(*group[:3], tuple(group.results.items()), vector_bytes)


def _last_step(array: Operand) -> int:
    return array.strides[-1] // array.dtype.itemsize if array.dtype and array.shape and array.shape[-1] > 1 else 0


class _Loops:
    """Values are numbered as a step's sources are: the operands, and then the steps."""

    def __init__(self, group: FusionGroup, vector_bytes: int) -> None:
        self.first, self.steps = len(group.operands), dict(enumerate(group.steps, len(group.operands)))
        self.arrays = arrays = [*group.operands, *group.results.values()]
        self.dtypes: list[Any] = [*(each.dtype for each in group.operands), *(each.dtype for each in group.steps)]
        self.stored = {self.first + step: at for at, step in enumerate(group.results, self.first)}  # to its array
        if any(step.op in REDUCTIONS for step in group.steps):
            self.outer = merged_axes((*group.shape[:-1], 1), arrays)
            self.width, self.apart = group.shape[-1], list(map(_last_step, arrays))
        else:
            *self.outer, (self.width, self.apart) = merged_axes(group.shape, arrays) or [(1, [0] * len(arrays))]
        widest = max(dtype.itemsize for step in group.steps for dtype in (step.dtype, *step.reads_as))
        lanes = vector_bytes // max(widest, 4)
        registers = 4 if self.width >= 256 * lanes else 2 if self.width >= 2 * lanes else 1
        self.f = Function(registers * lanes)  # they hide each other's latency

        self.varies = [bool(each) for each in self.apart[: self.first]]
        self.walk = [0] * self.first  # the first in which each value is known
        self.kept: dict[int, int] = {}  # offsets in the scratch memory
        self.scratch_bytes = 0
        for step in group.steps:
            walk = max(self.walk[source] for source in step.sources)
            self.varies.append(step.op not in REDUCTIONS and any(self.varies[source] for source in step.sources))
            self.walk.append(walk + (step.op in REDUCTIONS))
            for source in step.sources:
                if (
                    source >= self.first
                    and self.varies[source]
                    and self.walk[source] < walk
                    and source not in self.kept
                ):
                    self.kept[source] = self.scratch_bytes
                    self.scratch_bytes += -(-self.width * self.dtypes[source].itemsize // 64) * 64

    def kernel(self) -> LoopKernel:
        *addresses, self.scratch = (self.f.argument(at) for at in range(len(self.arrays) + 1))
        self._nest(0, addresses)
        return LoopKernel(self.f.source(), self.scratch_bytes)

    def _moved(self, address: str, array: int, index: Any, elements: int) -> str:
        dtype: Any = self.arrays[array].dtype
        return self.f.moved(address, index, elements * dtype.itemsize)

    def _nest(self, depth: int, addresses: list[str]) -> None:
        if depth == len(self.outer):
            self._row(addresses)
            return
        size, apart = self.outer[depth]

        def body(index: Any) -> None:
            self._nest(depth + 1, [self._moved(each, at, index, apart[at]) for at, each in enumerate(addresses)])

        self.f.loop(size, body)

    def _compute(self, number: int, value_of: Callable[[int], Vector]) -> Vector:
        step = self.steps[number]
        sources = [value_of(source).astype(dtype) for source, dtype in zip(step.sources, step.reads_as, strict=True)]
        self.f.comment(step.op)
        return evaluate(step.op, sources).astype(step.dtype)

    def _row(self, addresses: list[str]) -> None:
        f = self.f
        steady = {at: f.load(addresses[at], self.dtypes[at], 0) for at in range(self.first) if not self.varies[at]}
        for walk in range(max(self.walk) + 1):
            own = [at for at in self.steps if self.walk[at] == walk]
            for at in own:
                if not self.varies[at] and at not in steady:
                    steady[at] = self._compute(at, steady.__getitem__)
                if at in self.stored and not self.apart[self.stored[at]]:
                    f.store(steady[at], addresses[self.stored[at]], 0)
            own = [at for at in own if self.varies[at] or (at in self.stored and self.apart[self.stored[at]])]
            reducing = [at for at, step in self.steps.items() if step.op in REDUCTIONS and self.walk[at] == walk + 1]
            if not own and not reducing:
                continue
            body = functools.partial(self._vector, addresses, steady, own, reducing)
            whole, rest = divmod(self.width, f.lanes)
            totals = [f.constant(REDUCTIONS[self.steps[at].op][1], self.dtypes[at]) for at in reducing]
            combiners = [functools.partial(_combined, self.steps[at].op) for at in reducing]
            totals = f.reduce(whole, functools.partial(body, f.lanes), totals, combiners)
            totals = body(rest, whole, *totals) if rest else totals
            for at, total, combine in zip(reducing, totals, combiners, strict=True):
                steady[at] = total.across(combine)

    def _vector(
        self,
        addresses: list[str],
        steady: dict[int, Vector],
        own: list[int],
        reducing: list[int],
        count: int,
        index: Any,
        *totals: Vector,
    ) -> list[Vector]:
        """One walk's work on `count` elements of a row."""
        f, known = self.f, dict(steady)

        def place(array: int) -> tuple[str, int]:
            return self._moved(addresses[array], array, index, self.apart[array] * f.lanes), self.apart[array]

        def kept(number: int) -> tuple[str, int]:
            return f.moved(f.moved(self.scratch, self.kept[number]), index, f.lanes * self.dtypes[number].itemsize), 1

        def value_of(number: int) -> Vector:
            if number not in known:
                address, apart = place(number) if number < self.first else kept(number)
                known[number] = f.load(address, self.dtypes[number], apart, count)
            return known[number]

        for at in own:
            known[at] = known.get(at) or self._compute(at, value_of)
            if at in self.stored:
                f.store(known[at], *place(self.stored[at]), count)
            if at in self.kept:
                f.store(known[at], *kept(at), count)
        results = []
        for at, total in zip(reducing, totals, strict=True):
            new = _combined(self.steps[at].op, total, value_of(self.steps[at].sources[0]))
            results.append(new if count == f.lanes else total.where(f.first_lanes(count), new))
        return results


def _combined(reduction: str, one: Vector, other: Vector) -> Vector:
    return evaluate(REDUCTIONS[reduction][0], [one, other])
