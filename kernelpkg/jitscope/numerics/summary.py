"""The range of a value."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import widened
from jitscope.base.words import format_number
from jitscope.devices.copies import arrays_in
from jitscope.ir.types import type_of


class Summary(NamedTuple):
    """`low` and `high` are of the finite elements, and None if there are none. Complex numbers count by size."""

    name: str
    type: str
    low: float | None
    high: float | None
    nans: int
    infs: int

    def __str__(self) -> str:
        odd = [f"{count:,} {word}" for count, word in ((self.nans, "NaN"), (self.infs, "inf")) if count]
        if self.low is None:
            return f"{self.name} holds {' and '.join(odd) or 'no numbers'}"
        span = (
            f"is {format_number(self.low)}"
            if self.low == self.high
            else f"lies in [{format_number(self.low)}, {format_number(self.high)}]"
        )
        return f"{self.name} {span}{f' with {joined}' if (joined := ' and '.join(odd)) else ''}"


def summarize(name: str, value: Any) -> Summary:
    arrays = [array for item in arrays_in(value) if (array := np.asarray(item)).dtype.kind not in "OUSTmM"]
    numbers = np.concatenate([widened(array).reshape(-1) for array in arrays] or [np.empty(0)])
    numbers = np.abs(numbers) if numbers.dtype.kind == "c" else numbers
    finite = numbers[np.isfinite(numbers)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (None, None)
    return Summary(name, str(type_of(value)), low, high, int(np.isnan(numbers).sum()), int(np.isinf(numbers).sum()))
