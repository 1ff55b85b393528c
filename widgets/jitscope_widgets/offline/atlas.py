"""The outlines and the pictures of a recording. A part is known by the number of its name, in whichever outline."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

from jitscope.draw.layout.viewpoint import Viewpoint
from jitscope.draw.outline.parts import Part
from jitscope.draw.render import text
from jitscope_widgets.frame.canvas import CanvasView, search_words
from jitscope_widgets.frame.panels import Data

WHOLE_PARTS = 4_000  # of a larger outline, only the parts in the recorded pictures are known
_ALL_FOLDINGS = 5  # with this few boxes, every way to fold them is recorded
_ID = re.compile(r'( data-(?:id|stub|from|to)=")(\d+)')
_NO_PARENT = -1


class Sheet:
    """What can be drawn at one setting of the dials that change the picture."""

    def __init__(self, viewpoint: Viewpoint, number: int) -> None:
        self.outline, self.number = viewpoint.outline, number
        self.known: dict[Part, int] = {}
        self.pictures: dict[frozenset[Part], int] = {}
        self.boxes = [part for part in self.outline.parts if part.children and part.parent is not None]

    def foldings(self, start: Viewpoint) -> Iterator[dict[Part, None]]:
        """Each box opened and closed, outer ones first. With few boxes, all that further clicks lead to as well."""
        viewpoint = copy.copy(start)
        boxes = sorted(self.boxes, key=lambda box: sum(1 for _ in box.ancestors()))
        if len(self.outline.parts) > WHOLE_PARTS:  # not all will fit, so some of the room goes to reaching ops
            boxes = list(dict.fromkeys(box for pair in zip(boxes, self.boxes, strict=True) for box in pair))
        starts, seen = [dict(start.opened)], set(self.pictures)
        for opened in starts:
            for box in boxes:
                viewpoint.opened = dict(opened)
                for change in (viewpoint.open, viewpoint.close):
                    change(box)
                    if (folding := frozenset(viewpoint.opened)) not in seen:
                        seen.add(folding)
                        starts += [dict(viewpoint.opened)] if len(boxes) <= _ALL_FOLDINGS else []
                        yield dict(viewpoint.opened)

    def count_unopened(self) -> int:
        """How many boxes are open in no picture."""
        return len(set(self.boxes).difference(*self.pictures))


class Atlas:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.parts: list[list[Any]] = []
        self.sheets: list[Sheet] = []
        self.pictures: list[Data] = []
        self.drawn = 0  # boxes, in all pictures

    def new_sheet(self, viewpoint: Viewpoint) -> Sheet:
        sheet = Sheet(viewpoint, len(self.sheets))
        self.sheets.append(sheet)
        if len(sheet.outline.parts) <= WHOLE_PARTS:
            for part in sheet.outline.parts[1:]:
                self.number(sheet, part)
        return sheet

    def number(self, sheet: Sheet, part: Part) -> int:
        """The number of a part, which is known to its sheet from now on."""
        if part.parent is None:
            return _NO_PARENT
        if part not in sheet.known:
            self.number(sheet, part.parent)
            if part.name not in self.numbers:
                self.numbers[part.name] = len(self.parts)
                words = [word for word in dict.fromkeys(search_words(part)) if word != part.name]
                shown = (text.printable(each) for each in (part.name, part.label))
                self.parts.append([*shown, "\n".join(words) if search_words(part) or part.kind == "op" else None])
            sheet.known[part] = self.numbers[part.name]
        return sheet.known[part]

    def add(self, sheet: Sheet, view: CanvasView) -> int:
        """The number of the picture that a view shows now."""
        _, marks = view.__jit_picture__()
        if (folding := frozenset(view.viewpoint.opened)) not in sheet.pictures:
            parts = sheet.outline.parts
            markup = _ID.sub(
                lambda found: f"{found[1]}{self.number(sheet, parts[int(found[2])])}", view._picture["svg"]
            )
            shown = dict.fromkeys(parts[int(number)] for _, number in _ID.findall(view._picture["svg"]))
            sheet.pictures[folding] = len(self.pictures)
            self.pictures.append(
                {
                    "sheet": sheet.number,
                    "opened": sorted(self.number(sheet, box) for box in folding),
                    "svg": markup,
                    "notice": view._picture["notice"],
                    "states": {sheet.known[part]: marks[part] for part in shown if part in marks},
                }
            )
            self.drawn += len(shown)
        return sheet.pictures[folding]

    def trees(self) -> list[dict[int, Any]]:
        """For each sheet, how it differs from the one before: each part's parent, and whether it is attached."""
        trees = [
            {
                number: [self.number(sheet, part.parent), int(part.kind == "attached")]
                for part, number in sheet.known.items()
                if part.parent is not None
            }
            for sheet in self.sheets
        ]
        return [changes(old, new) for old, new in zip([{}, *trees], trees, strict=False)]


def changes(old: Mapping[int, Any], new: Mapping[int, Any]) -> dict[int, Any]:
    """What makes `new` of `old`. None takes a key away."""
    return {
        **dict.fromkeys(old.keys() - new.keys()),
        **{key: item for key, item in new.items() if old.get(key) != item},
    }
