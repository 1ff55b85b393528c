"""Shades a picture by a figure for each node. The profile, the costs and a user's overlay all do so."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style
from jitscope.ir.graph import Node


class Shading:
    """A box has the sum of its nodes' figures if they `add` up, and else the one of the greatest size."""

    def __init__(
        self, outline: Outline, figures: Mapping[Node, float], written: Callable[[float], str], *, add: bool = True
    ) -> None:
        self.outline, self.written, self.add = outline, written, add
        self._own, self._given = np.zeros(len(outline.parts)), np.zeros(len(outline.parts), bool)
        for node, figure in figures.items():
            at = outline.of_node[(), node].id
            self._own[at], self._given[at] = figure, True
        self._sizes = np.where(np.isnan(self._own), np.inf, np.abs(self._own))
        order = np.argsort(-self._sizes, kind="stable")
        self.ranked = [outline.parts[at] for at in order[self._sizes[order] > 0]]

    def has(self, part: Part) -> bool:
        return bool(self._given[part.id : part.stop].any())

    def of(self, part: Part) -> float:
        inside = slice(part.id, part.stop)
        return float(self._own[inside].sum() if self.add else self._own[inside][self._sizes[inside].argmax()])

    def share(self, part: Part) -> str:
        return f"{self.of(part) / (self.of(self.outline.root) or 1):.0%}"

    def marks(self, shown: Sequence[Part], opened: Collection[Part]) -> dict[Part, Mark]:
        """Closed boxes and ops are shaded against the greatest of them. A NaN or an inf gets the strongest shade."""
        figures = {part: self.of(part) for part in shown if part.count and self.has(part)}
        most = max((abs(x) for part, x in figures.items() if part not in opened and np.isfinite(x)), default=0)
        marks = {part: Mark("later") for part in shown if part.count}
        for part, figure in figures.items():
            words = self.written(figure) if self.add or not part.children else f"up to {self.written(figure)}"
            if part in opened:
                marks[part] = Mark("", badge=words)
            else:
                level = round((len(style.HEAT_SHARES) - 1) * (abs(figure) / (most or 1) if np.isfinite(figure) else 1))
                marks[part] = Mark(f"heat{level}", badge=f"{words} · {self.share(part)}" if self.add else words)
        return marks
