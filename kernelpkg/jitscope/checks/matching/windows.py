"""Finds the rows and positions that two runs share, where one has a larger batch or a longer text.

Where the smaller run lies in the larger is learnt once, from the inputs and from values that follow from them. It then
holds for all values. If each chose for itself, the positions 0 to 5 would match the first six of a padded row, and the
fault of left padding would go unseen.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.checks.matching.side import Side
from jitscope.checks.matching.values import Entry
from jitscope.numerics.sketches import Layout, distances, sketch
from jitscope.numerics.tolerance import has_numbers
from jitscope.runtimes.session import Run, Tap

Shape = tuple[int, ...]
Sizes = tuple[int, int]  # of one axis, in the smaller run and in the larger

_SAME = 0.05  # the distance of two sketches up to which they show where a run lies
_VOTERS = 4  # the first values of each shape
_ROWS = 64  # places that are tried on one axis, beside its two ends


class Windows:
    """`starts` says, for an axis of two sizes, where the smaller lies in the larger."""

    def __init__(self, starts: dict[Sizes, int] | None = None) -> None:
        self.starts = starts or {}
        self._votes: collections.Counter[tuple[Sizes, int]] = collections.Counter()

    def hear_inputs(self, pairs: Iterable[tuple[Any, Any]]) -> Windows:
        """An input that holds one number throughout, such as a mask, fits anywhere and is not heard."""
        for pair in pairs:
            if all(map(has_numbers, pair)):
                small, large = sorted(map(np.asarray, pair), key=np.size)
                fitting = [x for x in _windows(small.shape, large.shape) if np.array_equal(x.apply(large), small)]
                if len(fitting) == 1:
                    self._vote(fitting[0], large.shape, weight=_VOTERS**2)
        return self

    def hear_values(self, olds: Sequence[Entry], news: Sequence[Entry]) -> None:
        """Each side's values that have no partner yet. Two that differ in their last axis are parts of a product."""
        for mine, theirs in itertools.product(_by_shape(olds), _by_shape(news)):
            small, large = sorted((mine, theirs), key=lambda each: each[0].size)
            shapes = small[0].shape or (), large[0].shape or ()
            if shapes[0][-1:] == shapes[1][-1:] and self.layout(*shapes) is None:
                for layout in _windows(*shapes):
                    parts = [sketch(layout.apply(each.load())) for each in large]
                    if count := int((distances([each.sketch for each in small], parts) < _SAME).sum()):
                        self._vote(layout, shapes[1], count)

    def _vote(self, layout: Layout, large: Shape, weight: int) -> None:
        for (start, stop), size in zip(layout.window, large, strict=True):
            if stop - start != size:
                self._votes[(stop - start, size), start] += weight
        self.starts = {sizes: start for (sizes, start), _ in reversed(self._votes.most_common())}

    def layout(self, wanted: Shape, given: Shape, rest: Callable[[], Any] | None = None) -> Layout | None:
        """How to read an array of the `given` shape as one of the `wanted`. A larger one needs its `rest`."""
        small, large = sorted((wanted, given), key=sum)
        if not _fits(small, large) or (small is given and rest is None):
            return None
        window = []
        for sizes in zip(small, large, strict=True):
            if (start := self._start(*sizes)) is None:
                return None
            window.append((start, start + sizes[0]))
        return Layout(wanted, window=tuple(window), rest=rest if small is given else None)

    def _start(self, small: int, large: int) -> int | None:
        """An axis may be a known one merged with others, as the rows are with the heads."""
        if small == large or (small, large) in self.starts:
            return self.starts.get((small, large), 0)
        merged = (
            start * small // x for (x, y), start in self.starts.items() if x * large == y * small and not small % x
        )
        return next(merged, None)


def _fits(small: Shape, large: Shape) -> bool:
    return small != large and len(small) == len(large) and all(0 < x <= y for x, y in zip(small, large, strict=True))


def _windows(small: Shape, large: Shape) -> Iterator[Layout]:
    """The places at which one shape may lie in another, which is larger on one axis or two."""
    if _fits(small, large) and sum(map(int.__ne__, small, large)) <= 2:
        starts: list[Sequence[int]] = [
            range(y - x + 1) if y - x < _ROWS else (0, y - x) for x, y in zip(small, large, strict=True)
        ]
        if math.prod(map(len, starts)) > 4 * _ROWS:
            starts = [sorted({each[0], each[-1]}) for each in starts]
        for each in itertools.product(*starts):
            yield Layout(small, window=tuple((start, start + size) for start, size in zip(each, small, strict=True)))


def _by_shape(entries: Sequence[Entry]) -> list[list[Entry]]:
    groups = collections.defaultdict(list)
    for each in entries:
        groups[each.shape].append(each)
    return [group[:_VOTERS] for group in groups.values()]


class WindowedSide(Side):
    """A second side whose outputs are cut to the part that the first side has. `layouts` go by their positions."""

    def __init__(self, side: Side, layouts: dict[int, tuple[Shape, Layout]]) -> None:
        vars(self).update(vars(side))
        self._side, self._layouts = side, layouts

    @classmethod
    def beside(cls, side: Side, windows: Windows, pairs: dict[int, int], outputs: Sequence[Sequence[Any]]) -> Side:
        """`outputs` are those of a run of each side, and `pairs` their positions."""
        layouts = {}
        for i, j in pairs.items():
            old, new = outputs[0][i], outputs[1][j]
            are_arrays = isinstance(old, np.ndarray) and isinstance(new, np.ndarray)
            if are_arrays and (layout := windows.layout(old.shape, new.shape, old.copy)):
                layouts[j] = new.shape, layout
        return cls(side, layouts) if layouts else side

    def on(self, inputs: Sequence[Any], *, unrolls: bool = False) -> Side:
        side = self._side.on(inputs, unrolls=unrolls)
        return self if side is self._side else WindowedSide(side, self._layouts)

    def run(self, inputs: Sequence[Any], limit: int | None = None, tap: Tap | None = None) -> Run:
        return self.cut(self._side.run(inputs, limit, tap))

    def cut(self, run: Run) -> Run:
        outputs = list(run.outputs)
        for at, (shape, layout) in self._layouts.items():
            if at < len(outputs) and np.shape(outputs[at]) == shape:
                outputs[at] = layout.apply(outputs[at])
        run.outputs = outputs
        return run
