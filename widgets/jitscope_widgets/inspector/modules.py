"""The table of a comparison's errors by module. static/modules.js draws it, and folds it with the picture."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence

from jitscope.checks.finding import DepthPoint
from jitscope.checks.report.module_table import ModuleRow, module_tree
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render.text import printable
from jitscope.ir.graph import Node
from jitscope_widgets.frame.panels import Data, action


def module_section(
    points: Sequence[DepthPoint], outline: Outline, part_of: Callable[[Node], Part | None]
) -> Data | None:
    """It has all rows, each ahead of those inside it. There is none for a graph of fewer than two modules."""
    parts = {point.node: part for point in points if (part := part_of(point.node)) and part.kind != "attached"}
    places = sorted(part.id for part in parts.values())

    def count(box: Part) -> int:
        return bisect.bisect_left(places, box.stop) - bisect.bisect_left(places, box.id)

    def rows(modules: Sequence[ModuleRow], depth: int) -> Iterator[Data]:
        for module in modules:
            own = {parts[point.node] for point in module.points if point.node in parts}
            if not own:
                continue
            box = _around(own)
            is_own = box.parent is not None and count(box) == len(own)
            while is_own and box.parent and box.parent.parent and count(box.parent) == len(own):
                box = box.parent
            fault = next((parts.get(point.node) for point in module.points if point.stands_out), None)
            target = fault or (box if is_own else max(own, key=lambda part: part.id))
            yield {
                "label": printable(module.label),
                "path": printable(module.path),
                "depth": depth,
                "figures": module.figures,
                "standsOut": module.stands_out,
                "action": action("go", id=target.id),
                "box": None if box is outline.root or not (is_own or module.inside) else action("toggle", id=box.id),
                "isOwn": is_own,
            }
            yield from rows(module.inside, depth + 1)

    made = list(rows(module_tree(points), 0))
    return {"type": "modules", "rows": made} if len(made) > 1 else None


def _around(parts: set[Part]) -> Part:
    """The smallest part that holds all of some parts."""
    box, last = (pick(parts, key=lambda part: part.id) for pick in (min, max))
    while not box.holds(last) and box.parent is not None:
        box = box.parent
    return box
