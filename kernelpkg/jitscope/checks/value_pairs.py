"""A value of one graph, its partner in the other, and how far apart they are in one run."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.forms import Form
from jitscope.checks.measure import error_beside_fills, with_clamps_undone
from jitscope.checks.recording import Sample
from jitscope.checks.tolerance import Difference, Tolerance, difference, error_of, has_numbers
from jitscope.ir.graph import Node, Value


@dataclass(eq=False)
class ValuePair:
    """Two values that should be equal. With `readers`, `new` stands for `old` only where those nodes read it."""

    old: Value
    new: Value
    samples: list[tuple[Sample, Sample]]  # one for each time that both runs defined them
    tolerance: Tolerance
    form: Form = Form()  # noqa: RUF009
    readers: frozenset[Node] | None = None
    error: float = 0.0  # accumulated: all that has gone wrong up to here
    local: float | None = None  # what the nodes since the pairs before it add, on the same operands

    @property
    def values(self) -> tuple[Value, Value]:
        return self.old, self.new

    def measure(self, old: Any, new: Any) -> float:
        """The error of something that the second graph holds against something that the first does."""
        new = self.form.read(new)
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.shape == new.shape:
            new = with_clamps_undone(old, new)
        return error_of(old, new, error_beside_fills)

    def as_old(self, old: Any, new: Any) -> Any:
        """What the second graph holds, in the layout and the kind of float in which the first holds `old`."""
        new = self.form.read(new)
        if has_numbers(old) and isinstance(new, np.ndarray | np.generic):
            dtype = np.asarray(old).dtype
            if (is_float(dtype) and is_float(new.dtype)) or {dtype.kind, new.dtype.kind} <= set("iu"):
                with np.errstate(all="ignore"):
                    return new.astype(dtype, copy=False)
        return new

    @functools.cached_property
    def _telling(self) -> tuple[Difference, Sample, Sample]:
        """The first time that they differ beyond the tolerance, or else the worst time."""
        found = []
        for old, new in self.samples:
            found.append(
                (difference(self.old.name, old.item, self.as_old(old.item, new.item), self.tolerance), old, new)
            )
            if found[-1][0].count:
                return found[-1]
        return max(found, key=lambda each: each[0].error)

    @property
    def difference(self) -> Difference:
        return self._telling[0]

    @property
    def has_parted(self) -> bool:
        return self.difference.count > 0

    @property
    def _when(self) -> tuple[Sample, Sample]:
        return self.samples[0] if len(self.samples) == 1 else self._telling[1:]

    @property
    def moment(self) -> int:
        """Less than that of any pair that is computed from this one."""
        return sum(sample.moment for sample in self._when)

    @property
    def positions(self) -> tuple[int, int]:
        return self._when[0].position, self._when[1].position
