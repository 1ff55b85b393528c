"""A value in the inspector: its statistics, a histogram, a heat map of one slice, and its exact numbers."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.draw import text
from jitscope.ir.types import ANY, AbsentArray, type_of
from jitscope_widgets import panels
from jitscope_widgets.panels import Data, Span, action, muted

_BINS = 24
_HEAT_ROWS, _HEAT_COLUMNS = 24, 40
_NUMBER_ROWS, _NUMBER_COLUMNS = 6, 4
_FEW = 8  # this many elements are simply written out


class Peek(NamedTuple):
    """Which part of a value shows."""

    item: int = 0  # of a tuple or a list
    along: Sequence[int] = ()  # the index on all axes but the last two
    corner: Sequence[int] | None = None  # the row and column at which exact numbers start, if they show


def kind(value: Any) -> str:
    """The dtype and shape of an array, or the class of anything else."""
    return str(type_of(value)) if isinstance(value, np.ndarray | np.generic) else type(value).__name__


def brief(value: Any) -> str:
    """A value in a few characters: a number as itself, and an array as its type."""
    if isinstance(value, np.ndarray) and value.ndim:
        return kind(value)
    if isinstance(value, tuple | list):
        items = ", ".join(map(brief, value[:4])) + (", …" if len(value) > 4 else "")
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if isinstance(value, np.ndarray | np.generic):
        return f"{value!s} ({kind(value)})"
    return text.clip(reprlib.repr(value), 40) if type_of(value) != ANY else kind(value)


def sections(value: Any, peek: Peek) -> list[Data | None]:
    if isinstance(value, AbsentArray):
        return [panels.line(muted(f"{type_of(value)}. {value.reason}"))]
    if isinstance(value, tuple | list) and any(isinstance(item, np.ndarray) for item in value):
        chosen = min(peek.item, len(value) - 1)
        rows = (
            [panels.span(f"[{at}]", "strong" if at == chosen else "", action("peek", item=at, along=[])), brief(item)]
            for at, item in enumerate(value)
        )
        return [panels.table("", rows, limit=12), *sections(value[chosen], peek._replace(item=0))]
    if not isinstance(value, np.ndarray | np.generic):
        return [panels.code("", [(text.clip(reprlib.repr(value), 200), "")])]
    array = np.asarray(value)
    if array.size <= _FEW or array.dtype.kind in "OUSMm" or array.dtype.names:
        written = np.array2string(array, max_line_width=36, threshold=24, separator=", ", floatmode="unique")
        return [panels.code("", ((line, "") for line in written.split("\n")))]
    with np.errstate(all="ignore"):
        return _numeric(array, peek)


def _numeric(array: np.ndarray, peek: Peek) -> list[Data | None]:
    real = np.abs(array) if array.dtype.kind == "c" else array
    if real.dtype.kind not in "iuf" or real.dtype.itemsize < 4:
        real = real.astype(np.float32)
    is_finite = np.isfinite(real)
    finite = real.reshape(-1) if is_finite.all() else real[is_finite]
    nans = int(np.isnan(real).sum()) if finite.size < real.size else 0
    infinities = real.size - finite.size - nans
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    scale = max(abs(float(low)), abs(float(high))) or 1.0
    unit = np.divide(finite, scale, dtype=np.float64)  # in [-1, 1], where neither a sum nor a range overflows

    facts: list[Span] = [muted("of |z|: ")] if array.dtype.kind == "c" else []
    if finite.size:
        for name, number in (("min", low), ("max", high), ("mean", unit.mean() * scale)):
            facts += [muted(f"{name} "), f"{_number(number)}  "]
    counts: list[Span] = []
    for name, count in (("NaN", nans), ("inf", infinities)):
        counts += [muted(f"{name} "), panels.span(f"{count:,}  ", "failed" if count else "")]

    leading = array.shape[:-2]
    index = tuple(min(max(at, 0), size - 1) for at, size in zip((*peek.along, *[0] * 64), leading, strict=False))
    sheet = np.atleast_2d(real[index])
    figure = {
        "type": "tensor",
        "histogram": _histogram(unit, float(low) / scale, float(high) / scale),
        "range": [_number(low), _number(high)],
        "heat": _heat(sheet, scale),
        "sheet": sheet.shape,
        "leading": leading,
        "index": index,
        "numbers": peek.corner is not None,
    }
    exact = None if peek.corner is None else _numbers(np.atleast_2d(array[index]), peek.corner)
    return [figure, panels.line(*facts), panels.line(*counts), exact]


def _number(number: Any) -> str:
    return (str(number) if isinstance(number, int | np.integer) else f"{float(number):.4g}").replace("-", "−", 1)


def _histogram(unit: np.ndarray, low: float, high: float) -> list[int]:
    bins = ((unit - low) * (_BINS / (high - low))).astype(np.intp) if high > low else np.full(unit.size, _BINS // 2)
    return np.bincount(np.clip(bins, 0, _BINS - 1), minlength=_BINS).tolist()


def _heat(sheet: np.ndarray, scale: float) -> list[list[float | str]]:
    """Cells in [-1, 1], or "nan" or "inf". A cell that covers many elements shows the most extreme of them."""
    highs = lows = sheet
    for axis, most in enumerate((_HEAT_ROWS, _HEAT_COLUMNS)):
        count = min(most, sheet.shape[axis])
        starts = np.arange(count) * sheet.shape[axis] // count
        highs, lows = np.maximum.reduceat(highs, starts, axis), np.minimum.reduceat(lows, starts, axis)
    highs, lows = highs.astype(np.float64), lows.astype(np.float64)
    cells = (np.where(np.abs(lows) > np.abs(highs), lows, highs) / scale).round(2).tolist()
    return [[cell if math.isfinite(cell) else str(abs(cell)) for cell in row] for row in cells]


def _numbers(sheet: np.ndarray, corner: Sequence[int]) -> Data | None:
    """A window of elements, written by NumPy so that none is narrowed on its way to the browser."""
    rows, columns = (
        range(start := max(0, min(at, size - most)), min(size, start + most))
        for at, size, most in zip(corner, sheet.shape, (_NUMBER_ROWS, _NUMBER_COLUMNS), strict=True)
    )
    head: list[Span] = ["", *(muted(str(column)) for column in columns)]
    body: list[list[Span]] = [[muted(str(row)), *(str(sheet[row, column]) for column in columns)] for row in rows]
    window = panels.table("", [head, *body])
    return window and {**window, "numeric": True}
