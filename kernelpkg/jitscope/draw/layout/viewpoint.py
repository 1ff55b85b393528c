"""Tracks which boxes of an outline are open, and keeps the number of visible boxes within what a browser can draw."""

from __future__ import annotations

from collections.abc import Iterable

from jitscope.draw.layout.positions import LayoutFailure, lay_out, lay_out_in_column
from jitscope.draw.layout.scene import Scene, compose
from jitscope.draw.outline.flatten import SMALL_GRAPH
from jitscope.draw.outline.parts import TERMINALS, Outline, Part

MAX_BOXES = 160
_FIRST_BOXES = 14
_OPENS_WHOLE = 12  # a box with this few ops opens with all that is in it


class Viewpoint:
    """An outline and the boxes of it that are open."""

    def __init__(self, outline: Outline, whole: int = SMALL_GRAPH) -> None:
        """Open everything if the outline has at most `whole` ops, and else open it to its repeated blocks."""
        self.outline = outline
        self.opened: dict[Part, None] = {}  # the one opened longest ago comes first
        if outline.root.size <= whole:
            self._open_whole(outline.root)
            self._trim(MAX_BOXES)
        else:
            self._open_overview()

    def _open_whole(self, box: Part) -> None:
        inner = (part for part in self.outline.inside(box) if part.children and part.parent)
        self.opened.update((part, None) for part in inner if box.dull or not part.dull)

    def _open_overview(self) -> None:
        shown = [part for part in self.outline.root.children if part.kind not in TERMINALS]
        closed = [part for part in shown if part.children]
        count = len(shown)
        while closed:
            box = max(closed, key=lambda part: part.size)
            closed.remove(box)
            after = count - 1 + len(box.children)
            share = box.size / self.outline.root.size
            if box.dull or (count > 2 and share < 0.75 and (after > _FIRST_BOXES or share < 0.33)):
                continue
            self.opened[box], count = None, after
            if box.kind != "repeat":
                closed.extend(part for part in box.children if part.children)

    def open(self, box: Part) -> None:
        """Open a box and those around it."""
        if box.size <= _OPENS_WHOLE:
            self._open_whole(box)
        self.reveal(box.children[:1])

    def close(self, box: Part) -> None:
        self.opened = {part: None for part in self.opened if not box.holds(part)}

    def open_all(self) -> bool:
        """Open boxes, outer ones first, while there is room. Says whether all are open."""
        boxes, count, self.opened = [self.outline.root], len(self.outline.root.children), {}
        is_whole = True
        for box in boxes:
            for inner in (child for child in box.children if child.children):
                if count + len(inner.children) <= MAX_BOXES:
                    self.opened[inner], count = None, count + len(inner.children)
                    boxes.append(inner)
                else:
                    is_whole = False
        return is_whole

    def reveal(self, parts: Iterable[Part]) -> bool:
        """Open what hides these parts, as far as there is room, and say whether the picture changed."""
        before = set(self.opened)
        wanted = list(parts)
        for part in reversed(wanted):  # the first is opened last, so that it is the last to be closed again
            for box in part.ancestors():
                if box.children and box.parent is not None:
                    self.opened.pop(box, None)
                    self.opened[box] = None
        self._trim(MAX_BOXES)
        return before != set(self.opened)

    def _trim(self, limit: int) -> None:
        while self.opened and self._box_count() > limit:
            inner = {box.parent for box in self.opened}
            self.close(next(box for box in self.opened if box not in inner))

    def _box_count(self) -> int:
        return len(self.outline.root.children) + sum(len(box.children) for box in self.opened)

    def shown_as(self, part: Part) -> Part:
        """The part whose box stands for this one: itself, its user if it is attached, or a closed box around it."""
        shown = part.parent if part.kind == "attached" and part.parent is not None else part
        for box in shown.ancestors():
            if box.parent is not None and box not in self.opened:
                shown = box
        return shown

    def scene(self) -> Scene:
        """The picture, laid out. If Graphviz fails or is slow, boxes are closed, and the scene says so."""
        scene = self._laid_out()
        self.outline.dress(scene, self)
        return scene

    def _laid_out(self) -> Scene:
        notice = ""
        for _ in range(2):
            scene = compose(self.outline, self.opened)
            try:
                lay_out(scene)
            except LayoutFailure as failure:
                notice = f"{failure} This is a coarser picture."
                if not self.opened:
                    break
                self._trim(self._box_count() // 2)
            else:
                scene.notice = notice
                return scene
        scene = compose(self.outline, self.opened)
        lay_out_in_column(scene)
        scene.notice = notice
        return scene
