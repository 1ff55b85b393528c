"""Works a view through its states, and keeps what it shows.

A *frame* is the page for one setting of the view's dials. An *inspection* is how selecting one part changes a frame.
Frames, inspections and pictures are recorded apart and put together in the reader's browser, so their numbers add up
and do not multiply. Each has a limit in units of work, so that a file is the same on any machine.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from jitscope.base.process import paused_gc
from jitscope.base.progress import Progress
from jitscope.draw.outline.parts import Part
from jitscope.errors import Error
from jitscope.ir.graph import SOURCE_OPS
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data, action
from jitscope_widgets.frame.view import EXPORTED_VALUES, View
from jitscope_widgets.offline.atlas import WHOLE_PARTS, Atlas, Sheet, changes
from jitscope_widgets.offline.pool import Pool, encode

MAX_INSPECTIONS = 5_000
MAX_BOXES = 6_000  # drawn for the sake of folding: on the sheet that a file opens with, and as many on all the others
MAX_WORK = {"picture": 200_000, "marks": 1_200_000, "page": 2_000_000}  # frames times parts, by what a dial changes
MAX_TEXT = 30_000_000  # bytes of pages, before compression
_USEFUL_BOXES = 500
_EXACT_INSPECTIONS = 1_000  # up to here, every part is inspected in every frame
_PANELS = ("_top", "_left", "_right", "_bottom", "_center")
_OWN_ACTIONS = ("select", "go", "toggle", "follow", "sibling", "search")  # replay.js does these itself


class Recorder:
    """Records `view`, which it moves about. The file opens as `model`, a view of the same object, stands now."""

    def __init__(self, view: View, model: View, progress: Progress) -> None:
        self.view, self.progress = view, progress
        self.canvas = view if isinstance(view, CanvasView) else None
        self.sentence = model._sentence()
        self.omissions: list[str] = []
        self.pool, self.atlas = Pool(self._translate), Atlas()
        self.frames: list[Data] = []
        self.inspections: dict[int, list[Data]] = defaultdict(list)
        self.dials = view.dials()
        self._start = [dial.value for dial in model.dials()]
        self._choices = self._choose_values()
        self._opened = [box.name for box in model.viewpoint.opened] if isinstance(model, CanvasView) else []
        self._selected = [part.name for part in model.selected] if isinstance(model, CanvasView) else []
        self._sheets: dict[Hashable, Sheet] = {}
        self._sheet: Sheet | None = None
        self._toured: list[str] = []
        self._marks: dict[int, Any] = {}
        self._inspected: dict[int, Hashable] = {}
        self._room, self._uninspected = MAX_INSPECTIONS, 0
        if view.comm is not None:  # a notebook need not hear of all that follows
            view.comm.close()
            view.comm = None

    @paused_gc()
    def record(self) -> str:
        """The recording, as JSON."""
        folding = [box.name for box in self.canvas.viewpoint.opened] if self.canvas else []
        self._turn(self._start, folding)
        if self.canvas:
            self._draw_foldings(self._enter_sheet(), MAX_BOXES, "Drawing the boxes")
        start = self._record_start()
        keys = list(itertools.product(*(range(len(values)) for values in self._choices)))
        for done, key in enumerate(keys):
            self.progress("Recording the view", done, len(keys))
            self._turn([values[at] for values, at in zip(self._choices, key, strict=True)], folding)
            self._record_frame(key, len(keys))
        self._note_omissions()
        fields = ("action", "argument", "turned_by", "headings")
        dials = [
            {"values": values, **{name: getattr(dial, name) for name in fields}}
            for dial, values in zip(self.dials, self._choices, strict=True)
        ]
        rest = {"dials": dials, "frames": self.frames, "inspections": self.inspections, "start": start}
        rest |= {"trees": self.atlas.trees(), "parts": self.atlas.parts, "pictures": self.atlas.pictures}
        return f'{{"pool":[{",".join(self.pool.texts)}],{encode(rest)[1:]}'

    def _choose_values(self) -> list[list[Any]]:
        """The values to record of each dial. If there are too many, the longest keeps those around its own."""
        outline = self.canvas.viewpoint.outline.parts if self.canvas else []
        parts = 1 + sum(1 if part.kind == "attached" else 4 for part in outline) // 4  # an attached one is not drawn
        choices = [list(dial.values) for dial in self.dials]
        for at in sorted(range(len(choices)), key=lambda at: -len(choices[at])):
            dial, values = self.dials[at], choices[at]
            others = math.prod(map(len, choices)) // len(values)
            affordable = MAX_WORK[dial.changes] // (parts if dial.changes == "picture" else min(parts, WHOLE_PARTS))
            if len(values) > (room := max(1, min(EXPORTED_VALUES, affordable) // others)):
                first = max(0, min(values.index(self._start[at]) - room // 4, len(values) - room))
                choices[at] = [x for n, x in enumerate(values) if first <= n < first + room or x in dial.landmarks]
                if left_out := len(values) - len(choices[at]):
                    self.omissions.append(f"{left_out:,} of {len(values):,} {dial.noun}")
        return choices

    # Moving the view.

    def _perform(self, step: Data) -> None:
        self.view.perform(step)
        if error := self.view._error:
            raise Error(f"The view cannot be exported. {error['message']}\n{error['trace']}")

    def _turn(self, values: Sequence[Any], folding: Iterable[str]) -> None:
        """Set the dials. Only the boxes of `folding` stay open, with those that the view itself then opens."""
        with self.view.changing():
            if self.canvas:
                self.canvas.select([])
            for at, value in enumerate(values):
                if (dial := self.view.dials()[at]).value != value:
                    self._perform(action(dial.action, **({dial.argument: value} if dial.argument else {})))
            if self.canvas:
                viewpoint = self.canvas.viewpoint
                boxes = filter(None, map(viewpoint.outline.named.get, folding))
                shown = [viewpoint.shown_as(part) for part in self.canvas.in_sight if _is_in(part, self.canvas)]
                viewpoint.opened = {}
                viewpoint.reveal(box.children[0] for box in boxes if box.children)
                self.canvas.bring_into_sight(shown)
        self.dials = self.view.dials()

    # Pictures.

    def _enter_sheet(self) -> Sheet:
        assert self.canvas is not None
        viewpoint = self.canvas.viewpoint
        key = viewpoint.outline, *(dial.value for dial in self.dials if dial.changes == "picture")
        if key not in self._sheets:
            self._sheets[key] = sheet = self.atlas.new_sheet(viewpoint)
            if sheet.number:
                self._draw_share(sheet)
        if self._sheets[key] is not self._sheet:
            self._sheet = self._sheets[key]
            self.pool.forget()
        return self._sheets[key]

    def _draw_share(self, sheet: Sheet) -> None:
        """Sheets share the room evenly. If a share is too small to be of use, the last sheet takes it all."""
        dials = [pair for pair in zip(self.dials, self._choices, strict=True) if pair[0].changes == "picture"]
        share = MAX_BOXES // max(1, math.prod(len(values) for _, values in dials) - 1)
        if share >= min(sheet.outline.root.size, _USEFUL_BOXES):
            self._draw_foldings(sheet, share if dials else _USEFUL_BOXES)
        elif all(dial.value == values[-1] for dial, values in dials):
            self._draw_foldings(sheet, MAX_BOXES)

    def _draw_foldings(self, sheet: Sheet, boxes: int, stage: str = "") -> None:
        assert self.canvas is not None
        viewpoint, before = self.canvas.viewpoint, self.atlas.drawn
        opened = viewpoint.opened
        for folding in sheet.foldings(viewpoint):
            viewpoint.opened = folding
            if stage:
                self.progress(stage, self.atlas.drawn - before, boxes)
            self.atlas.add(sheet, self.canvas)
            if self.atlas.drawn - before >= boxes:
                break
        viewpoint.opened = opened
        self.canvas.publish()

    # Pages.

    def _page(self) -> Data:
        panels = {name: self.pool.panel(getattr(self.view, name)) for name in _PANELS}
        return {"_header": self.pool.header(self.view._header), **panels}

    def _record_start(self) -> Data:
        start: Data = {"key": [values.index(value) for values, value in zip(self._choices, self._start, strict=True)]}
        if self.canvas:
            self._turn(self._start, self._opened)
            named = self.canvas.viewpoint.outline.named
            start["picture"] = self.atlas.add(self._enter_sheet(), self.canvas)
            start["selected"] = self._numbers([named[name] for name in self._selected if name in named])
        return start

    def _record_frame(self, key: Sequence[int], count: int) -> None:
        frame: Data = {"key": key}
        self.frames.append(frame)
        if (canvas := self.canvas) is None:
            frame["page"] = self._page()
            return
        sheet = self._enter_sheet()
        frame["picture"] = self.atlas.add(sheet, canvas)
        frame["selected"], frame["inSight"] = self._numbers(canvas.selected), self._numbers(canvas.in_sight)
        if (tour := canvas.tour()) is not None:
            stops = [[key, sheet.known[part]] for key, part in tour.stops.items() if part in sheet.known]
            frame["tour"], self._toured = {"$": self.pool.add({**tour._asdict(), "stops": stops})}, [tour.move, tour.go]
        frame["page"] = self._page()
        if any(dial.changes == "marks" for dial in self.dials):
            marks = canvas.marks(list(sheet.known))
            numbered = {number: marks[part] for part, number in sheet.known.items() if part in marks}
            frame["marks"], self._marks = changes(self._marks, numbered), numbered
        self._inspect_all(sheet, frame, count)

    def _inspect_all(self, sheet: Sheet, frame: Data, count: int) -> None:
        """With many frames, a part is inspected again only where its state, neighbours or values have changed."""
        turners = {dial.turned_by for dial in self.dials}
        if "selection" in turners and len(self.frames) > 1 and len(self._inspected) == len(self.atlas.parts):
            return
        room = MAX_INSPECTIONS if all(dial.changes == "picture" for dial in self.dials) else _EXACT_INSPECTIONS
        is_exact = "selection" not in turners and count * len(sheet.known) <= room
        contents = self.view.contents(list(sheet.known))
        for part, number in list(sheet.known.items()):
            state = self._marks[number].state if number in self._marks else ""
            is_constant = part.node is not None and part.node.op in SOURCE_OPS
            looks = len(self.frames) if is_exact and not is_constant else (state, _wiring(part), contents.get(part))
            if self._inspected.get(number) != looks and not ("name" in turners and part.kind == "attached"):
                self._inspected[number] = looks
                self._inspect(part, self.inspections[number], frame)

    def _inspect(self, part: Part, made: list[Data], frame: Data) -> None:
        assert self.canvas is not None
        inspection: Data = {"frame": len(self.frames) - 1}
        if self._room and self.pool.size < MAX_TEXT:
            self._room -= 1
            self.canvas.do_select(part.id)
            View.publish(self.canvas)  # the page alone, since the picture and its marks stay as they are
            if turns := {at: dial.value for at, dial in enumerate(self.view.dials()) if dial.turned_by == "selection"}:
                inspection |= {"turns": turns, "page": {"_right": self.pool.panel(self.view._right)}}
            else:
                page = self._page().items()
                inspection["page"] = {name: new for name, new in page if name == "_right" or new != frame["page"][name]}
        else:
            self._uninspected += 1
            if not made or "page" not in made[-1]:
                return
        made.append(inspection)  # with no page, it says that the one before it no longer holds

    def _numbers(self, parts: Sequence[Part]) -> list[int]:
        sheet = self._enter_sheet()
        return [self.atlas.number(sheet, part) for part in parts if part in sheet.known or part is parts[0]]

    def _translate(self, step: Data) -> Data | None:
        name, arguments = step["name"], step["arguments"]
        for dial, values in zip(self.dials, self._choices, strict=True):
            if name in dial.shortcuts and (value := dial.shortcuts[name](**arguments)) is not None:
                return action(dial.action, **{dial.argument: value})
            if name == dial.action:
                return step if len(values) > 1 else None
        if name in self._toured or (name in _OWN_ACTIONS and arguments.get("id") is None):
            return step
        if self._sheet is None or name not in _OWN_ACTIONS:
            return None
        number = self._sheet.known.get(self._sheet.outline.parts[arguments["id"]])
        return None if number is None else action(name, id=number)

    def _note_omissions(self) -> None:
        for first in (sheets := self.atlas.sheets)[:1]:
            if unopened := first.count_unopened():
                self.omissions.append(f"the insides of {unopened:,} of {len(first.boxes):,} boxes")
            elif any(sheet.count_unopened() for sheet in sheets):
                nouns = (
                    " and ".join(dial.noun for dial in self.dials if dial.changes == "picture") or "levels of detail"
                )
                self.omissions.append(f"the insides of some boxes at some {nouns}")
            total = first.outline.root.count
            if unknown := total - sum(part.node is not None for part in first.known):
                self.omissions.append(f"{unknown:,} of {total:,} nodes, which the search does not find")
        if self._uninspected:
            self.omissions.append(f"{self._uninspected:,} pages of the inspector")


def _is_in(part: Part, view: CanvasView) -> bool:
    return view.viewpoint.outline.named.get(part.name) is part


def _wiring(part: Part) -> Hashable:
    """What differs if a node has other neighbours, or a box other contents."""
    if (node := part.node) is None:
        return part.count, part.value and str(part.value.type)
    users = (user.name for value in node.outputs for user, _ in value.uses)
    return node.id, node.op, *(value.name for value in node.inputs), *users
