"""A scene is the part of an outline that is visible, given which of its boxes are open.

It is a list of boxes and edges whose length is bounded, and every renderer draws from it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jitscope.base.words import plural
from jitscope.draw.outline.parts import TERMINALS, Link, Outline, Part
from jitscope.draw.render import text

MAX_EDGES = 240
LABEL_SIZE = 13
ROW_SIZE = 11
ROW_HEIGHT = 14
HEADER_HEIGHT = 22
_FAN_OUT = 4  # a value with this many users gets stubs at the far ones
_FAR = 2  # ranks beyond the nearest user
_LABELLED_EDGES = 150
_LONG_LABEL = 14
_BADGE_WIDTH = 76
_FANNING = 14  # room under a header, for edges on their way from the gate to several boxes
_GATE = 28  # between a frame's title and its badge, for the edges that enter

Point = tuple[float, float]


class Mark(NamedTuple):
    """A state that a view paints on a box. `badge` replaces the note of a box that folds."""

    state: str
    glyph: str = ""
    badge: str = ""


@dataclass(eq=False, slots=True)
class Box:
    """One rectangle. A "frame" is an open box, and a "stub" stands for its `part` beside a far user of it."""

    part: Part
    shape: str  # "op", "terminal", "stub", "folded", "frame", or "caption" for text alone
    label: str
    rows: tuple[str, ...] = ()
    note: str = ""
    parent: Box | None = None
    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0


@dataclass(eq=False, slots=True)
class Edge:
    """All the values that go from one box to another. `points` are those of a cubic spline, and `tip` ends it."""

    source: Box
    target: Box
    names: list[str]
    label: str = ""
    style: str = ""
    points: list[Point] = field(default_factory=list)
    tip: Point = (0, 0)
    label_at: Point = (0, 0)
    heavy: bool = False


class Band(NamedTuple):
    """A stripe under some boxes and edges, in the colour of a state."""

    state: str
    boxes: list[Box]
    edges: list[Edge]


class Bracket(NamedTuple):
    """What shows of a tie."""

    label: str
    before: list[Box]
    after: list[Box]

    @property
    def many(self) -> list[Box]:
        return max(self.before, self.after, key=len)

    @property
    def few(self) -> list[Box]:
        return min(self.after, self.before, key=len)


@dataclass(slots=True)
class Scene:
    """Boxes, each frame ahead of what it holds, and edges. Positions are zero until it is laid out."""

    title: str
    boxes: list[Box]
    edges: list[Edge]
    width: float = 0
    height: float = 0
    notice: str = ""
    brackets: list[Bracket] = field(default_factory=list)
    bands: list[Band] = field(default_factory=list)
    subject: str = ""  # a view fits a picture anew if it has another subject than the one before
    across: bool = False  # edges run to the right
    tight: bool = False  # no room is left for the labels of edges
    pinned: bool = False  # its maker gave it its positions


def compose(outline: Outline, opened: Collection[Part], *, stubs: bool = True) -> Scene:
    """The scene in which just the boxes `opened` are open."""
    boxes: list[Box] = []
    shown_as = np.full(len(outline.parts), -1, np.int64)
    pending: list[tuple[Part, Box | None]] = [(part, None) for part in reversed(outline.root.children)]
    while pending:
        part, parent = pending.pop()
        box = _box(part, part in opened, parent)
        shown_as[part.id : part.stop] = len(boxes)
        boxes.append(box)
        if box.shape == "frame":
            pending.extend((child, box) for child in reversed(part.children))
    edges = _edges(outline, boxes, shown_as)
    if stubs:
        _fill_frames(boxes, edges)
        edges = _with_stubs(boxes, edges)
        _thin_labels(edges)
    return Scene(outline.root.label, boxes, edges, brackets=_brackets(outline, boxes), across=outline.across)


def _brackets(outline: Outline, boxes: list[Box]) -> list[Bracket]:
    shown = {box.part: box for box in boxes if box.shape != "stub"}
    found = (
        Bracket(label, *([shown[part] for part in side if part in shown] for side in sides))
        for label, *sides in outline.ties
    )
    return [bracket for bracket in found if bracket.before and bracket.after]


def _box(part: Part, is_open: bool, parent: Box | None) -> Box:
    label = text.printable(text.clip_start(part.label, 40) if part.kind == "scope" else text.clip(part.label, 40))
    rows = tuple(map(text.printable, part.rows))
    if not part.children:
        box = Box(part, "terminal" if part.kind in TERMINALS else "op", label, rows, parent=parent)
    else:
        size = plural(part.count, "node") if part.count else plural(sum(not x.children for x in part.walk()), "value")
        note = part.note if is_open else " · ".join(filter(None, (part.note, size)))
        note = text.printable(text.clip(" · ".join(filter(None, (note, *rows))), 40))
        box = Box(part, "frame" if is_open else "folded", label, note=note, parent=parent)
    _measure(box)
    return box


def header_widths(frame: Box) -> tuple[float, float]:
    """How far a frame's title reaches from its left side, and its note or badge from its right."""
    title = 20 + 0.92 * text.width(frame.label, LABEL_SIZE, bold=True)
    return title, max(_note_width(frame) + 9, _BADGE_WIDTH)


def _note_width(box: Box) -> float:
    return max(text.width(box.note, ROW_SIZE), text.width(box.part.badge, ROW_SIZE))


def _measure(box: Box) -> None:
    """Set a box's size. That of a frame is the size of its header."""
    label = text.width(box.label, LABEL_SIZE, bold=True)
    rows = max((text.width(row, ROW_SIZE) for row in box.rows), default=0)
    note = max(_note_width(box), _BADGE_WIDTH)  # with room for a badge
    if box.shape == "frame":
        box.width, box.height = sum(header_widths(box)) + _GATE, HEADER_HEIGHT
    elif box.shape == "folded":
        box.width, box.height = max(label + 56, note + 24, 150), 40
    elif box.shape == "stub":
        box.width, box.height = text.width(box.label, ROW_SIZE) + 20, 18
    else:
        least, padding = (92, 44) if box.shape == "op" else (52, 26)
        box.width, box.height = max(least, label + padding, rows + 20), 26 + ROW_HEIGHT * len(box.rows)
    box.width = 2 * round(box.width / 2)


def _edges(outline: Outline, boxes: list[Box], shown_as: np.ndarray) -> list[Edge]:
    sources, targets = shown_as[outline.sources], shown_as[outline.targets]
    crossing = np.flatnonzero((sources != targets) & (sources >= 0) & (targets >= 0))
    pairs = sources[crossing] * len(boxes) + targets[crossing]
    order = np.argsort(pairs, kind="stable")
    bundles = np.split(crossing[order], np.flatnonzero(np.diff(pairs[order])) + 1) if len(order) else []
    edges = []
    for bundle in sorted(bundles, key=lambda bundle: bundle[0]):
        source, target = boxes[sources[bundle[0]]], boxes[targets[bundle[0]]]
        if not source.part.holds(target.part) and not target.part.holds(source.part):
            edges.append(_bundled(source, target, [outline.links[at] for at in bundle.tolist()]))
    return edges


def _bundled(source: Box, target: Box, links: list[Link]) -> Edge:
    kept = [link for link in links if link.style != "removed"] or links
    names = list(dict.fromkeys(link.name for link in kept))
    styles = {link.style for link in links}
    label = kept[0].label if len(names) == 1 else plural(len(names), "value")
    return Edge(source, target, names, text.printable(text.clip(label, 36)), styles.pop() if len(styles) == 1 else "")


def _with_stubs(boxes: list[Box], edges: list[Edge]) -> list[Edge]:
    """Replace the far edges of much-used values, and any beyond `MAX_EDGES`, by a stub beside each user."""
    ranks = _ranks(boxes, edges)
    leaving: dict[tuple[Box, str], list[Edge]] = defaultdict(list)
    for edge in edges:
        leaving[edge.source, edge.names[0]].append(edge)
    far: set[Edge] = set()
    for fan in leaving.values():
        if len(fan) >= _FAN_OUT:
            nearest = min(ranks[edge.target] for edge in fan)
            distant = [edge for edge in fan if ranks[edge.target] > nearest]
            if len(distant) > 2 and max(ranks[edge.target] for edge in distant) - nearest > _FAR:
                far.update(distant)
    kept = [edge for edge in edges if edge not in far]
    limit = min(MAX_EDGES, 2 * len(boxes))
    if len(kept) > limit:
        far.update(sorted(kept, key=lambda edge: abs(ranks[edge.target] - ranks[edge.source]))[limit // 2 :])
    arriving: dict[Box, list[Edge]] = defaultdict(list)
    for edge in edges:
        if edge in far:
            arriving[edge.target].append(edge)
    kept = [edge for edge in edges if edge not in far]
    short = text.short_names(name for edge in far for name in edge.names)
    for target, cut in arriving.items():
        names = [name for edge in cut for name in edge.names]
        label = f"%{short[names[0]]}" if len(names) == 1 else plural(len(names), "far value")
        stub = Box(cut[0].source.part, "stub", text.printable(label), parent=target.parent)
        _measure(stub)
        boxes.append(stub)
        kept.append(Edge(stub, target, names, style=cut[0].style))
    return kept


def _fill_frames(boxes: list[Box], edges: list[Edge]) -> None:
    """Make a single column of boxes as wide as its frame's header, or Graphviz would push it to one side."""
    ranks = _ranks(boxes, edges)
    members: dict[Box | None, list[Box]] = defaultdict(list)
    for box in boxes:
        members[box.parent].append(box)
    for frame, inner in members.items():
        is_column = len({ranks[box] for box in inner if box.shape in ("op", "folded")}) == len(inner)
        if frame is not None and frame.part.kind == "control" and not is_column:
            frame.height += _FANNING
        if frame is not None and is_column:
            for box in inner:
                box.width = max(box.width, min(frame.width - 22, 330))


def _ranks(boxes: list[Box], edges: list[Edge]) -> dict[Box, int]:
    """About how far down each box will stand. Boxes are in program order, but for scopes that interleave."""
    ranks = dict.fromkeys(boxes, 0)
    for edge in sorted(edges, key=lambda edge: edge.target.part.id):
        ranks[edge.target] = max(ranks[edge.target], ranks[edge.source] + 1)
    return ranks


def _thin_labels(edges: list[Edge]) -> None:
    """Write a value's type once, however many users it has, and a long type only where an op changes it."""
    seen = {(edge.target, edge.label) for edge in edges if edge.target.shape == "op" and len(edge.label) > _LONG_LABEL}
    for edge in edges:
        key = edge.source, edge.label
        if key in seen or len(edges) > _LABELLED_EDGES:
            edge.label = ""
        seen.add(key)
