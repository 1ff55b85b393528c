"""The base of the views that draw a graph: folding, selection, search and the inspector."""

from __future__ import annotations

import gc
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import traitlets

from jitscope.base.process import paused_gc
from jitscope.base.words import plural
from jitscope.draw.layout.scene import Mark, Scene
from jitscope.draw.layout.viewpoint import MAX_BOXES, Viewpoint
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, svg, text
from jitscope.errors import ArgumentError, suggest
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, action
from jitscope_widgets.frame.view import View
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.inspector.values import Peek, as_npy

_LISTED_MATCHES = 30
_REVEALED = 50  # of a longer selection, only this many are opened to
_MANY_PARTS = 20_000


class Tour(NamedTuple):
    """Actions that only select: `do_<move>(by=...)` goes along the `stops`, and `do_<go>(<argument>=key)` to one."""

    stops: Mapping[Any, Part]
    move: str
    go: str = ""
    argument: str = ""


class CanvasView(View):
    """A subclass gives its `outline(tidy)` and its `page()`, and may paint `marks()` on the boxes."""

    double_click = ""
    """The action for a double click on an op, which is given its `id`."""

    _picture = traitlets.Dict().tag(sync=True)
    _marks = traitlets.Dict().tag(sync=True)
    _found = traitlets.Dict().tag(sync=True)

    def __init__(self, large: bool) -> None:
        """A `large` graph starts tidy: without its shape arithmetic, and what it computes from constants alone."""
        self.large = self.tidy = large
        with paused_gc():
            self.viewpoint = self.first_viewpoint(self.outline(self.tidy))
            if len(self.viewpoint.outline.parts) > _MANY_PARTS:
                gc.collect()  # one pass now, or the collector makes three, and the longest stalls an action
        self.selected: list[Part] = []
        self.peek = Peek()
        self._scene: Scene | None = None
        self._drawn: set[Part] | None = None  # the boxes that are open in `_scene`
        self._toggled = ""
        self.in_sight: list[Part] = []
        self._sightings = 0
        self._matches: list[Part] = []
        self._haystack: list[str] | None = None
        self._traced: list[Part] = []
        self._fan: list[Part] = []  # the producers or consumers of which an arrow chose the first
        self._remark = ""  # on the latest action
        self._selecting = False
        super().__init__()

    def outline(self, tidy: bool) -> Outline:
        raise NotImplementedError

    def first_viewpoint(self, outline: Outline) -> Viewpoint:
        """The folding with which an outline opens."""
        return Viewpoint(outline)

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        """The states of the parts that show."""
        return {}

    def tour(self) -> Tour | None:
        """The view's own ways to select, for an exported file."""
        return None

    def __jit_picture__(self) -> tuple[Scene, Mapping[Part, Mark]]:
        if self._scene is None or self._drawn != set(self.viewpoint.opened):
            self._scene = self.viewpoint.scene()
            self._drawn = set(self.viewpoint.opened)
            markup = svg.draw(self._scene, standalone=False)
            self._picture = {"svg": markup, "toggled": self._toggled, "notice": self._scene.notice}
            self._toggled = ""
        return self._scene, self.marks([box.part for box in self._scene.boxes if box.shape != "stub"])

    def still(self) -> str:
        return svg.draw(*self.__jit_picture__())

    def publish(self) -> None:
        scene, marks = self.__jit_picture__()
        self._marks = {
            "states": {str(box.part.id): marks[box.part] for box in scene.boxes if box.part in marks},
            "selected": self._ids(self.selected),
            "matches": self._ids(self._matches),
            "inSight": self._ids(self.in_sight),
            "sighting": self._sightings,
            "traced": self._ids(self._traced),
            "remark": self._remark,
            "doubleClick": self.double_click,
        }
        super().publish()

    def _ids(self, parts: Iterable[Part]) -> list[int]:
        return list(dict.fromkeys(self.viewpoint.shown_as(part).id for part in parts))

    # What the pages of subclasses are made of.

    def canvas_controls(self) -> list[Data]:
        if not self.large:
            return []
        hint = "Draw shape arithmetic, and what is computed from constants alone"
        return [panels.button("All ops", action("untidy"), hint=hint, pressed=not self.tidy)]

    def folding_controls(self) -> list[Data]:
        if not any(part.children for part in self.viewpoint.outline.root.children):
            return []
        return [panels.button("Open all", action("open_all")), panels.button("Close all", action("close_all"))]

    def trace_links(self) -> Data:
        ancestors = panels.span("Trace ancestors", on_click=action("trace", way=-1))
        return panels.line(
            ancestors, panels.muted(" · "), panels.span("Trace descendants", on_click=action("trace", way=1))
        )

    def canvas_keys(self, enter: str = "open the selected box, or close the one around the selection") -> list[Data]:
        return [
            panels.key("ArrowUp", action("follow", way=-1), "select a producer"),
            panels.key("ArrowDown", action("follow", way=1), "select a consumer"),
            panels.key("[", action("sibling", by=-1), "after ↑ or ↓, select the producer or consumer before this one"),
            panels.key("]", action("sibling", by=1), "or the one after it"),
            panels.key("a", action("trace", way=-1), "trace the ancestors of the selection"),
            panels.key("d", action("trace", way=1), "trace its descendants"),
            panels.key("e", action("open_all"), "open all boxes"),
            panels.key("E", action("close_all"), "close all boxes"),
            panels.key("Enter", action("toggle"), enter),
            panels.key("Escape", action("select"), "select nothing"),
        ]

    def fold_legend(self) -> list[Data]:
        folded = self._scene is not None and any(box.shape == "folded" for box in self._scene.boxes)
        return [panels.legend("▸", "folded: click to open")] if folded else []

    def order_legend(self) -> list[Data]:
        ordered = self._scene is not None and any(edge.style == "after" for edge in self._scene.edges)
        return [panels.legend("┈", "order only, no data")] if ordered else []

    def family_legend(self) -> list[Data]:
        shown = {box.part.family for box in self._scene.boxes if box.shape == "op"} if self._scene else set()
        return [panels.legend("■", family, hue) for family, hue in style.FAMILY_HUES.items() if family in shown]

    def reveal_invalid(self) -> None:
        """Open the picture to the bad places of a broken model."""
        if invalid := [part for part in self.viewpoint.outline.parts if part.family == "invalid"]:
            self.bring_into_sight(invalid)

    def inspect(self, part: Part) -> list[Data | None]:
        return inspector.describe(part, self.viewpoint.outline, self.peek)

    # Selection.

    def bring_into_sight(self, parts: Sequence[Part]) -> None:
        """Open what hides these parts, and have the front end pan to them if they are out of sight."""
        self.in_sight = list(parts[:_REVEALED])
        self._sightings += 1
        self.viewpoint.reveal(self.in_sight)

    def select(self, parts: Sequence[Part]) -> None:
        """Select parts. In `selection`, a box that folding made stands as the nodes in it."""
        self._set_selected(parts)
        self._selecting = True
        try:
            self.selection = self.names_of(parts)
        finally:
            self._selecting = False

    def names_of(self, parts: Sequence[Part]) -> list[str]:
        inside = self.viewpoint.outline.inside
        return [each.name for part in parts for each in ([part] if part.node else inside(part)) if each.node]

    def _set_selected(self, parts: Sequence[Part]) -> None:
        self.selected, self.peek = list(parts), Peek()
        if not set(parts).intersection(self._traced):
            self._traced, self._remark = [], ""

    @traitlets.validate("selection")
    def _check_selection(self, proposal: Any) -> list[str]:
        named = self.viewpoint.outline.named
        for name in proposal.value:
            if name not in named:
                raise ArgumentError(f"There is no node named {name!r} to select.{suggest(name, named)}")
        return proposal.value

    @traitlets.observe("selection")
    def _follow_selection(self, change: Any) -> None:
        if not self._selecting:
            with self.changing():
                self._set_selected([self.viewpoint.outline.named[name] for name in change.new])
                self.bring_into_sight(self.selected)

    # Actions.

    def do_select(self, id: int | None = None) -> None:
        self.select([] if id is None else [self.viewpoint.outline.parts[id]])

    def do_go(self, id: int) -> None:
        self.do_select(id)
        self.bring_into_sight(self.selected)

    def do_toggle(self, id: int | None = None) -> None:
        if id is None and not self.selected:
            return
        box = self.viewpoint.shown_as(self.selected[0]) if id is None else self.viewpoint.outline.parts[id]
        if not box.children:
            if box.parent is None or box.parent.parent is None:
                return
            box = box.parent
        (self.viewpoint.close if box in self.viewpoint.opened else self.viewpoint.open)(box)
        self._toggled = text.printable(box.name)

    def do_follow(self, way: int) -> None:
        """Move the selection along an edge: down for a `way` of 1, and up for -1."""
        scene, _ = self.__jit_picture__()
        if not self.selected:
            parts = [box.part for box in scene.boxes]
        else:
            here = self.viewpoint.shown_as(self.selected[0])
            ends = ((edge.source.part, edge.target.part)[::way] for edge in scene.edges)
            parts = [far for near, far in ends if here.holds(near) and not here.holds(far)]
        if parts:
            self._fan = list(dict.fromkeys(parts))
            self.do_go(parts[0].id)

    def do_sibling(self, by: int) -> None:
        """Move the selection to another producer or consumer of the part that it came from."""
        if self.selected and self.selected[0] in self._fan:
            self.do_go(self._fan[(self._fan.index(self.selected[0]) + by) % len(self._fan)].id)

    def do_open_all(self) -> None:
        limit = f"Some boxes stay closed, since at most {MAX_BOXES} show at once."
        self._traced, self._remark = [], "" if self.viewpoint.open_all() else limit

    def do_close_all(self) -> None:
        self.viewpoint.opened, self._traced, self._remark = {}, [], ""

    def do_trace(self, way: int) -> None:
        """Fade all but the selection's descendants, for a `way` of 1, or its ancestors."""
        if not self.selected:
            raise ArgumentError("Select the node to trace from first.")
        start = self.viewpoint.shown_as(self.selected[0])
        self._traced = self.viewpoint.outline.traced(start, way)
        count = sum(part.kind == "op" and not start.holds(part) for part in self._traced)
        noun = plural(count, "descendant" if way > 0 else "ancestor")
        self._remark = (
            f"{text.printable(text.clip_start(start.name, 60))} has {noun}. All else is faded. Esc ends this."
        )

    def do_search(self, query: str, listed: int = _LISTED_MATCHES) -> None:
        self._matches = self._search(query.strip())
        entries = (
            panels.entry(
                [panels.strong(text.clip(part.label, 30)), " ", panels.muted(text.clip_start(part.name, 120))],
                action("go", id=part.id),
            )
            for part in self._matches[:listed]
        )
        self._found = {"query": query, "count": len(self._matches), "entries": list(entries)}

    def _search(self, query: str) -> list[Part]:
        """The parts whose name, op or results hold the query, or else match it as a regular expression."""
        if not query:
            return []
        parts = self.viewpoint.outline.parts
        if self._haystack is None:
            self._haystack = ["\n".join(search_words(part)).lower() for part in parts]
        wanted = query.lower()
        found = [part for part, words in zip(parts, self._haystack, strict=True) if wanted in words]
        if not found:
            try:
                pattern = re.compile(query, re.IGNORECASE | re.MULTILINE)
            except re.error:
                return []
            found = [part for part, words in zip(parts, self._haystack, strict=True) if words and pattern.search(words)]
        return sorted(
            found, key=lambda part: (part.name != query, part.label.lower() != wanted, part.kind == "attached")
        )

    def do_untidy(self) -> None:
        """Switch between the tidy outline and the whole one, and keep the folding and the selection."""
        self.tidy = not self.tidy
        self.refold()
        named = self.viewpoint.outline.named
        self.select([named[part.name] for part in self.selected if part.name in named])
        self.bring_into_sight(self.selected)

    def refold(self) -> None:
        """Ask for the outline again, and keep the folding. The caller renews the selection."""
        old = self.viewpoint
        self.viewpoint = self.first_viewpoint(self.outline(self.tidy))
        named = self.viewpoint.outline.named
        boxes = (named.get(box.name) for box in old.opened)
        self.viewpoint.reveal(box.children[0] for box in boxes if box is not None and box.children)
        self._scene, self._haystack, self._traced, self._remark = None, None, [], ""
        self.do_search("")

    def redress(self, outline: Outline) -> None:
        """Show another outline of the same parts."""
        self.viewpoint.outline, self._scene = outline, None

    def do_peek(self, **changes: Any) -> None:
        """Look at another slice, or other numbers, of the value in the inspector."""
        self.peek = self.peek._replace(**changes)

    def inspected(self) -> tuple[str, Any]:
        """The name and the content of the value that the inspector shows."""
        node = self.selected[0].node
        assert node is not None
        return node.output.name, node.attrs["value"]

    def do_save_array(self) -> None:
        name, value = self.inspected()
        self.offer(f"{name}.npy", as_npy(value, self.peek))


def search_words(part: Part) -> list[str]:
    if part.node is not None:
        return [part.name, part.label, part.node.op, *(value.name for value in part.node.outputs)]
    return [part.name] if part.parent is not None and part.kind in ("input", "attached", "scope") else []
