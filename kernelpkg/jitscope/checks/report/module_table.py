"""The errors of a comparison by module, in the order of the run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from jitscope.checks.finding import DepthPoint
from jitscope.checks.report.wording import format_error

_BACKWARD = ", backward"
_AROUND = 3  # rows on each side of the fault, in a terminal


@dataclass(eq=False)
class ModuleRow:
    """One call of a module. `points` are the compared values in it, with those of the modules `inside` it."""

    path: str
    label: str  # the path, less that of the row above it in the tree
    points: list[DepthPoint] = field(default_factory=list)
    inside: list[ModuleRow] = field(default_factory=list)

    @property
    def local(self) -> float | None:
        """The largest error that one step in it adds. None if no step could be computed again."""
        return max((point.local for point in self.points if point.local is not None), default=None)

    @property
    def accumulated(self) -> float:
        """The error of its last value."""
        return self.points[-1].accumulated

    @property
    def stands_out(self) -> bool:
        return any(point.stands_out for point in self.points)

    @property
    def figures(self) -> tuple[str, str]:
        return "–" if self.local is None else format_error(self.local), format_error(self.accumulated)


def module_tree(points: Sequence[DepthPoint]) -> list[ModuleRow]:
    """The outermost modules, and then those of the backward, which say so."""
    forward, backward = (_tree([x for x in points if x.is_gradient == phase]) for phase in (False, True))
    return forward + [replace(row, label=f"{row.label}{_BACKWARD}") for row in backward]


def _tree(points: Sequence[DepthPoint]) -> list[ModuleRow]:
    """A module that only holds another shares its row, as `encoder.layer` does."""
    root = ModuleRow("", "")
    for point in points:
        row, words = root, point.module.split(".") if point.module else []
        for word in words:
            if not row.inside or row.inside[-1].label != word or _has_ended(row):
                row.inside.append(ModuleRow(f"{row.path}.{word}" if row.path else word, word))
            row.points.append(point)
            row = row.inside[-1]
        row.points.append(point)
    return list(map(_shortened, root.inside))


def _has_ended(row: ModuleRow) -> bool:
    """Whether the last call inside a module is over. Its parent may compute a mask or a size in the middle of it."""
    last = row.inside[-1]
    return row.points[-1] is not last.points[-1] and not last.inside


def _shortened(row: ModuleRow) -> ModuleRow:
    while len(row.inside) == 1 and len(row.inside[0].points) == len(row.points):
        only = row.inside[0]
        row = ModuleRow(only.path, f"{row.label}.{only.label}", only.points, only.inside)
    row.inside = list(map(_shortened, row.inside))
    return row


def lines_around_fault(points: Sequence[DepthPoint]) -> Iterator[str]:
    """A table for a terminal: the innermost modules before and after the first that stands out."""
    rows: list[ModuleRow] = []
    for point in points:
        label = (point.module or "(the model itself)") + (_BACKWARD if point.is_gradient else "")
        if not rows or rows[-1].label != label:
            rows.append(ModuleRow(point.module, label))
        rows[-1].points.append(point)
    first = next((at for at, row in enumerate(rows) if row.stands_out), None)
    if first is None or len(rows) < 2:
        return
    yield f"  {'local':>8} {'accumulated':>12}  module"
    for row in rows[max(first - _AROUND, 0) : first + _AROUND + 1]:
        local, accumulated = row.figures
        yield f"{'>' if row.stands_out else ' '} {local:>8} {accumulated:>12}  {row.label}"
