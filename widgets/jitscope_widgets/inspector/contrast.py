"""Two values side by side: a heat map of each and of their difference, and one plotted against the other.

static/contrast.js draws the section.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import as_real
from jitscope.base.words import format_number, tell_apart
from jitscope.draw.render import text
from jitscope.numerics.error import fill_bound
from jitscope.numerics.tolerance import Difference
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, action, muted
from jitscope_widgets.inspector.values import heat, kind

_CELLS = 64, 96
_DOTS, _WORST_DOTS = 500, 100
_FEW = 4  # so many elements are all in the inspector's table
_FULL_COLOUR = 99  # the percentile of the sizes from which a cell has it, so that one outlier does not bleach the rest
_SAMPLED = 5_000  # about so many sizes give that percentile
_GRID = 250  # the places of dots along each axis
_ROOM = 100  # pixels that the picture gives up for the section


class Contrast:
    """Shows one slice of one of the `differences`. It opens at the first, and at its largest difference."""

    def __init__(self, differences: Sequence[Difference], sides: tuple[str, str]) -> None:
        named = {each.name: each for each in differences}
        headings = zip(("First difference", "In the result"), named.values(), strict=False)
        self._choices = [(heading, each) for heading, each in headings if _can_be_drawn(each)]
        self._sides = sides
        self._section: Data | None = None
        if self._choices:
            self.look(choice=0)

    def look(
        self, choice: int | None = None, along: Sequence[int] | None = None, near: Sequence[float] | None = None
    ) -> None:
        """Choose another value, a slice of it, or the element `near` a share of the slice's height and width."""
        if choice is not None:
            self._choice, arrays = choice, self._choices[choice][1].arrays
            assert arrays is not None
            self._arrays = [np.atleast_2d(each) for each in arrays]
            along = _worst_slice(*self._arrays)
        if along is not None:
            self._along = along
        with np.errstate(all="ignore"):
            self._section = self._draw(near)

    def section(self) -> Data | None:
        return self._section

    def _draw(self, near: Sequence[float] | None) -> Data:
        old, new = self._arrays
        leading = max(old.shape[:-2], new.shape[:-2], key=len)
        index = _within(self._along, leading)
        exact = [each[_within(index, each.shape[:-2])] for each in self._arrays]
        sheets = list(map(_doubles, exact))
        sizes, bound = _plain_sizes(np.concatenate([each.ravel() for each in sheets]))
        scale = float(np.percentile(sizes[:: sizes.size // _SAMPLED | 1], _FULL_COLOUR)) if sizes.size else 0.0
        arrays = self._choices[self._choice][1].arrays or ()
        maps = [
            _map(side, sheet, scale, f"{kind(np.asarray(array))} ")
            for side, sheet, array in zip(self._sides, sheets, arrays, strict=True)
        ]
        plot, element = None, list[Span]()
        if old.shape == new.shape:
            gap = _gap(*sheets)
            maps.append(_map(f"{self._sides[1]} − {self._sides[0]}", gap, float(_plain_sizes(gap)[0].max(initial=0))))
            plot = _plot(sheets[0], sheets[1], gap, bound, self._sides)
            at = _largest(gap, near)
            place = list((*index, *at)[-np.ndim(next(iter(arrays))) :])
            before, after = tell_apart(*(each[at] for each in exact))
            element = [muted(f"at {place}: "), before, muted(" against "), after]
        return {
            "type": "contrast",
            "title": panels.spans(self._title()),
            "element": panels.spans(element),
            "maps": maps,
            "plot": plot,
            "leading": leading,
            "index": index,
            "room": _ROOM,
            "exported": None,  # a file holds no array's numbers
        }

    def _title(self) -> list[Span]:
        spans: list[Span] = []
        for at, (heading, _) in enumerate(self._choices):
            chosen = at == self._choice
            spans += [panels.strong(heading) if chosen else panels.span(heading, "", action("contrast", choice=at))]
            spans += [muted(" · ")]
        return [*spans, text.clip_start(self._choices[self._choice][1].name, 48)]


def _can_be_drawn(difference: Difference) -> bool:
    sizes = [np.size(each) for each in difference.arrays or [()]]
    return min(sizes) > 0 and max(sizes) > _FEW


def _doubles(array: np.ndarray) -> np.ndarray:
    return np.asarray(as_real(array), np.float64)


def _within(index: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(min(max(at, 0), size - 1) for at, size in zip((*index, *[0] * len(shape)), shape, strict=False))


def _gap(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The same NaN or infinity on both sides is no difference."""
    if not np.isnan(gap := new - old).any():
        return gap
    return np.where((old == new) | (np.isnan(old) & np.isnan(new)), 0, gap)


def _sizes(gap: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(gap), np.inf, np.abs(gap))


def _worst_slice(old: np.ndarray, new: np.ndarray) -> Sequence[int]:
    """The index of the slice with the largest difference."""
    if old.shape != new.shape or math.prod(old.shape[:-2]) == 1:
        return ()
    with np.errstate(all="ignore"):
        peaks = np.stack([_sizes(_gap(*map(_doubles, pair))).max(axis=(-2, -1)) for pair in zip(old, new, strict=True)])
    return [int(at) for at in np.unravel_index(peaks.argmax(), peaks.shape)]


def _largest(gap: np.ndarray, near: Sequence[float] | None) -> tuple[int, int]:
    """The place of the largest difference: of all, or in the heat map's cell at a share of its height and width."""
    bands = [slice(0, None), slice(0, None)]
    for axis, share in enumerate(near or ()):
        size = gap.shape[axis]
        cells = min(size, _CELLS[axis])
        cell = min(max(int(share * cells), 0), cells - 1)
        bands[axis] = slice(cell * size // cells, (cell + 1) * size // cells)
    sizes = _sizes(gap[tuple(bands)])
    row, column = np.unravel_index(sizes.argmax(), sizes.shape)
    return int(bands[0].start + row), int(bands[1].start + column)


def _plain_sizes(array: np.ndarray) -> tuple[np.ndarray, float]:
    """The finite sizes above 0, but for a mask's fill, which would bleach the rest. And the size of a fill."""
    sizes = np.abs(array).ravel()
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    bound = fill_bound(sizes)
    return sizes[sizes < bound] if sizes.min(initial=np.inf) < bound < np.inf else sizes, bound


def _map(name: str, sheet: np.ndarray, scale: float, lead: str = "") -> Data:
    reach = f"±{format_number(scale, 2)}" if scale else "all 0" if not sheet.any() else ""
    return {"name": text.printable(name), "heat": heat(sheet, scale or 1.0, _CELLS), "caption": lead + reach}


def _plot(old: np.ndarray, new: np.ndarray, gap: np.ndarray, bound: float, sides: tuple[str, str]) -> Data | None:
    """A sample of the elements, with those that differ most. Both axes have one range."""
    x, y = old.ravel(), new.ravel()
    places = np.flatnonzero((np.abs(x) < bound) & (np.abs(y) < bound))
    if not places.size:
        return None
    worst = places[gap.ravel()[places] != 0]
    if worst.size > _WORST_DOTS:
        worst = worst[np.argpartition(np.abs(gap.ravel()[worst]), -_WORST_DOTS)[-_WORST_DOTS:]]
    sample = np.random.default_rng(0).choice(places, min(_DOTS, places.size), replace=False)
    dots: Any = np.stack([each[np.union1d(sample, worst)] for each in (x, y)], axis=1)
    low, high = float(dots.min()), float(dots.max())
    grid = np.rint((dots / 2 - low / 2) / ((high / 2 - low / 2) or 1) * _GRID)
    return {
        "name": text.printable(f"{sides[1]} ↑ against {sides[0]} →"),
        "dots": [[x / _GRID, y / _GRID] for x, y in dict.fromkeys(map(tuple, grid.tolist()))],
        "caption": f"{format_number(low, 2)} to {format_number(high, 2)}",
    }
