"""A value in the inspector: its statistics, a histogram, a heat map of one slice, and its exact numbers.

An array on a device is reduced there, by NumPy functions that dispatch to it, and only what shows is downloaded.
"""

from __future__ import annotations

import base64
import io
import itertools
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import as_real, is_numpys, widened
from jitscope.devices import device_of
from jitscope.devices.base import Array
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import move
from jitscope.draw.render import text
from jitscope.ir.types import ANY, AbsentArray, Tensor, Type, type_of
from jitscope.numerics.statistics import Statistics, statistics
from jitscope.numerics.summary import summarize
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, action, muted

_BINS = 24
_HEAT_ROWS, _HEAT_COLUMNS = 24, 40
NAN_CELL, INF_CELL = 126, 127
_NUMBER_ROWS, _NUMBER_COLUMNS = 6, 4  # the front end hides the columns that do not fit whole
_COPIED = 1 << 20  # the elements of a sheet that is quicker to shrink through a copy
_FEW = 8  # this many elements are simply written out


class Peek(NamedTuple):
    """Which part of a value shows."""

    item: int = 0  # of a tuple or a list
    along: Sequence[int] = ()  # the index on all axes but the last two; with none, a slice with a NaN shows
    corner: Sequence[int] | None = None  # the row and column at which exact numbers start, if they show
    editing: bool = False  # whether the debugger offers a line for a new value
    before_edit: int | None = (
        None  # the number of the debugger's edit whose old value shows in place of the present one
    )


def _is_array(value: Any) -> bool:
    return device_of(value) is not None or isinstance(value, np.generic)


def type_on_any_device(value: Any) -> Type:
    return Tensor(value.dtype, value.shape) if _is_array(value) else type_of(value)


def kind(value: Any) -> str:
    """The dtype and shape of an array, or the class of anything else."""
    return str(type_on_any_device(value)) if _is_array(value) else type(value).__name__


def brief(value: Any) -> str:
    """A value in a few characters: a number as itself, and an array as its type."""
    if _is_array(value) and value.ndim:
        return kind(value)
    if isinstance(value, tuple | list):
        items = ", ".join(map(brief, value[:4])) + (", …" if len(value) > 4 else "")
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if _is_array(value):
        return f"{move(value, CPU)!s} ({kind(value)})"
    return text.clip(reprlib.repr(value), 40) if type_of(value) != ANY else kind(value)


def in_short(value: Any) -> str:
    """A value's elements if they are few, and else their range."""
    if not _is_array(value):
        return brief(value)
    array = np.asarray(move(value, CPU))
    return np.array2string(array, separator=", ") if array.size <= _FEW else str(summarize(kind(array), array))


def as_npy(value: Any, peek: Peek) -> bytes:
    """The whole of the array that shows. A dtype that NumPy lacks is widened, or the file would hold raw bytes."""
    if isinstance(value, tuple | list):
        return as_npy(value[min(peek.item, len(value) - 1)], peek._replace(item=0))
    array, file = np.asarray(move(value, CPU)), io.BytesIO()
    np.save(file, array if is_numpys(array.dtype) else widened(array), allow_pickle=False)
    return file.getvalue()


def sections(value: Any, peek: Peek) -> list[Data | None]:
    if isinstance(value, AbsentArray):
        return [panels.line(muted(f"{type_of(value)}. {value.reason}"))]
    if isinstance(value, tuple | list) and any(map(device_of, value)):
        chosen = min(peek.item, len(value) - 1)
        rows = (
            [panels.span(f"[{at}]", "strong" if at == chosen else "", action("peek", item=at, along=[])), brief(item)]
            for at, item in enumerate(value)
        )
        return [panels.table("", rows, limit=12), *sections(value[chosen], peek._replace(item=0))]
    if not _is_array(value):
        return [panels.code("", [(text.clip(reprlib.repr(value), 200), "")])]
    if value.size <= _FEW or value.dtype.kind in "OUSMm" or value.dtype.names:
        array = np.asarray(move(value, CPU))
        written = np.array2string(array, max_line_width=36, threshold=24, separator=", ", floatmode="unique")
        section = panels.code("", ((line, "") for line in written.split("\n")))
        return [{**section, "exported": _outline(array)} if text.is_bulky(array) else section]
    with np.errstate(all="ignore"), (device := device_of(value) or CPU).chosen():
        return _numeric(np.asarray(value) if device is CPU else value, peek)


def _outline(array: np.ndarray) -> Data:
    """What an exported file says in place of the elements of a small array."""
    return panels.line(muted(str(summarize(kind(array), array))))


def _numeric(array: Array, peek: Peek) -> list[Data | None]:
    found = statistics(array, _BINS)
    low, high = (0, 0) if found.mean is None else (found.low, found.high)
    facts: list[Span] = [muted("of |z|: ")] if array.dtype.kind == "c" else []
    if found.mean is not None:
        for name, number in (("min", low), ("max", high), ("mean", found.mean)):
            facts += [muted(f"{name} "), f"{_number(number)}  "]
    counts: list[Span] = []
    for name, count in (("NaN", found.nans), ("inf", found.infinities)):
        counts += [muted(f"{name} "), panels.span(f"{count:,}  ", "failed" if count else "")]

    leading = array.shape[:-2]
    along = peek.along or _telling_slice(array, found)
    index = tuple(min(max(at, 0), size - 1) for at, size in zip((*along, *[0] * 64), leading, strict=False))
    sheet = np.atleast_2d(array[index])
    figure = {
        "type": "tensor",
        "histogram": found.histogram,
        "range": [_number(low), _number(high)],
        "heat": heat(sheet, max(abs(float(low)), abs(float(high))) or 1.0),
        "sheet": sheet.shape,
        "leading": leading,
        "index": index,
        "numbers": peek.corner is not None,
    }
    exact = None if peek.corner is None else _numbers(sheet, peek.corner)
    save = panels.line(panels.span("Save as .npy", on_click=action("save_array")))
    return [figure, panels.line(*facts), panels.line(*counts), exact, save]


def _telling_slice(array: Array, found: Statistics) -> Sequence[int]:
    """The index of the first slice that holds a NaN, or else an inf, if there is one."""
    if array.ndim < 3 or not (found.nans or found.infinities):
        return ()
    is_odd = (np.isnan if found.nans else np.isinf)(as_real(array).reshape(-1))
    return [int(at) for at in np.unravel_index(int(np.argmax(is_odd)), array.shape)[:-2]]


def _number(number: Any) -> str:
    return (str(number) if isinstance(number, int | np.integer) else f"{float(number):.4g}").replace("-", "−", 1)


def _shrunk(sheet: Array, reduce: Callable[..., Array], cells: tuple[int, int]) -> np.ndarray:
    """A sheet with no more elements than the heat map has cells. Each has the extreme that `reduce` gives."""
    for most in cells:
        if (size := len(sheet)) > most:
            edges = np.arange(most + 1) * size // most
            if isinstance(sheet, np.ndarray) and sheet.size <= _COPIED:  # a shorter band repeats its last row
                sheet = reduce(sheet[np.minimum(edges[:-1] + np.arange(-(-size // most))[:, None], edges[1:] - 1)], 0)
            else:
                sheet = np.stack([reduce(sheet[start:end], 0) for start, end in itertools.pairwise(edges.tolist())])
        sheet = sheet.T
    return move(sheet, CPU).astype(np.float64)


def heat(sheet: Array, scale: float, most: tuple[int, int] = (_HEAT_ROWS, _HEAT_COLUMNS)) -> Data:
    """A heat map, with a signed byte for each cell: its percentage of `scale` up to 100, or the code of a NaN or inf.

    A cell that covers many elements shows the most extreme of them.
    """
    real = as_real(sheet)
    highs, lows = _shrunk(real, np.max, most), _shrunk(real, np.min, most)
    extremes = np.where(np.abs(lows) > np.abs(highs), lows, highs)
    shares = np.where(np.isinf(extremes), extremes, np.clip(extremes / scale, -1, 1))
    cells = np.nan_to_num(100 * shares, nan=NAN_CELL, posinf=INF_CELL, neginf=INF_CELL).round().astype(np.int8)
    return {"shape": cells.shape, "cells": base64.b64encode(cells.tobytes()).decode()}


def _numbers(sheet: Array, corner: Sequence[int]) -> Data:
    """A window of elements, written by NumPy so that none is narrowed on its way to the browser."""
    top, left = (max(0, min(at, size - 1)) for at, size in zip(corner, sheet.shape, strict=True))
    shown = move(sheet[top : top + _NUMBER_ROWS, left : left + _NUMBER_COLUMNS], CPU)
    cells = [list(map(str, row)) for row in shown]
    return {"type": "numbers", "corner": [top, left], "sheet": sheet.shape, "cells": cells, "exported": None}
