"""The view of a diff: both graphs on one canvas, in two linked panes or as text, beside the list of changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jitscope.base.words import plural
from jitscope.diffing.changes import Change
from jitscope.diffing.diff import Diff
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import is_large
from jitscope.draw.outline.merge import ADDED, MODIFIED, REMOVED, Merged
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope.ir.graph import SOURCE_OPS
from jitscope.stepping.debugger import Debugger
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data, Span, action, strong
from jitscope_widgets.frame.view import Dial, Page
from jitscope_widgets.inspector import changes
from jitscope_widgets.views.debugger.host import DebuggerHost, debug_change, lack_of_inputs

MODES = ("Merged", "Side by side", "Text")
_FEW_CHANGES = 3  # this many are opened to from the start


class DiffView(DebuggerHost, CanvasView):
    def __init__(self, diff: Diff, tags: Mapping[Change, Span] | None = None) -> None:
        """`tags` are remarks on some changes. The view starts at the first of these."""
        self.diff = diff
        self.list = changes.ChangeList(diff, tags or {})
        self.changes = self.list.changes
        self.current: Change | None = None
        self.mode = MODES[0]
        self._merged: dict[bool, Merged] = {}
        self._overview = changes.overview(diff)
        super().__init__(is_large(diff.before) or is_large(diff.after))
        if tags:
            self.do_change(self.list.numbers[next(iter(tags))])
        elif self.list.loud <= _FEW_CHANGES:
            loud = self.changes[: self.list.loud]
            self.bring_into_sight([part for change in loud for part in self.merged.parts[change]])
        self.reveal_invalid()
        self.publish()

    @property
    def merged(self) -> Merged:
        return self._merged[self.tidy]

    def merge(self, tidy: bool) -> Merged:
        return Merged(self.diff, tidy)

    def outline(self, tidy: bool) -> Outline:
        if tidy not in self._merged:
            self._merged[tidy] = self.merge(tidy)
        return self._merged[tidy].outline

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return self.merged.marks

    def dials(self) -> list[Dial]:
        number = None if self.current is None else self.list.numbers[self.current]
        numbers = [None, *range(len(self.changes))]
        moves = {"move": self._neighbour}
        return [
            Dial("changes", "change", "number", numbers, number, moves, changes="page", turned_by="selection"),
            Dial("modes", "mode", "mode", MODES, self.mode, changes="page"),
        ]

    def embeds(self) -> list[str]:
        is_shown = any(" differs, at " in detail for change in self.changes for detail in change.details)
        return ["where one element of a constant changed, that element"] if is_shown else []

    def _set_selected(self, parts: Sequence[Part]) -> None:
        super()._set_selected(parts)
        nodes = (each.node for part in parts[:1] for each in (part, *part.attached) if each.node is not None)
        self.current = next(filter(None, map(self.diff.change_of, nodes)), None)

    def do_change(self, number: int | None) -> None:
        if number is None:
            self.select([])
            return
        change = self.changes[number]
        computing = [part for part in self.merged.parts[change] if part.node and part.node.op not in SOURCE_OPS]
        if self.tidy and not change.quiet and computing and all(part.kind == "attached" for part in computing):
            self.do_untidy()
        parts = sorted(self.merged.parts[change], key=lambda part: part.kind == "attached")
        self.select(parts)
        self.bring_into_sight(parts)
        self.current = change

    def _neighbour(self, by: int) -> int | None:
        numbers = self.list.round_of(self.current)
        here = numbers.index(self.list.numbers[self.current]) if self.current is not None else -1 if by > 0 else 0
        return numbers[(here + by) % len(numbers)] if numbers else None

    def do_move(self, by: int) -> None:
        self.do_change(self._neighbour(by))

    def do_mode(self, mode: str) -> None:
        self.mode = MODES[MODES.index(mode)]

    def debugger_here(self) -> Debugger:
        nodes = ((), ()) if self.current is None else (self.current.before, self.current.after)
        return debug_change((self.diff.before, self.diff.after), nodes)

    def page(self) -> Page:
        lead, separator, rest = self.diff.summary.partition(":")
        earlier, later = action("move", by=-1), action("move", by=1)
        controls = [
            *(panels.button(mode, action("mode", mode=mode), pressed=mode == self.mode) for mode in MODES),
            panels.button("Previous change", earlier, face="◀", hint="Previous change (←)"),
            panels.button("Next change", later, face="▶", hint="Next change (→)", primary=True),
            panels.label(self.list.place(self.current)),
            *self.debug_controls(lack_of_inputs(self.diff.before)),
        ]
        following = MODES[(MODES.index(self.mode) + 1) % len(MODES)]
        keys = [
            panels.key("ArrowLeft", earlier, "previous change"),
            panels.key("ArrowRight", later, "next change"),
            panels.key("m", action("mode", mode=following), "merged, side by side or text"),
        ]
        names = (text.printable(graph.name) for graph in (self.diff.before, self.diff.after))
        sides = zip(("Before", "After"), names, self.diff.node_counts, strict=True)
        titles = [f"{side} · {name} · {plural(count, 'node')}" for side, name, count in sides]
        return Page(
            [strong(lead + separator), rest],
            controls=[*(controls if self.changes else ()), *self.canvas_controls()],
            keys=[*(keys if self.changes else ()), *self.canvas_keys()],
            legend=self.legend(),
            left=[self.list.listing(self.current)] if self.changes else [],
            right=self.inspector(),
            center=list(self.list.hunks(self.current)) if self.mode == "Text" else [],
            panes=titles if self.mode == "Side by side" else [],
        )

    def legend(self) -> list[Data]:
        if not self.changes:
            return [*self.family_legend(), *self.fold_legend()]
        states = [panels.legend(m.glyph, m.state, style.STATE_HUES[m.state]) for m in (REMOVED, ADDED, MODIFIED)]
        if self.mode == "Text":
            return [*states[:2], panels.legend("", "grey: unchanged")]
        kinds = sorted({tie.label for tie in self.viewpoint.outline.ties}) if self.mode == "Merged" else []
        brackets = [panels.legend("⊐", " or ".join(kinds), style.PURPLE)] if kinds else []
        return [*states, *brackets, panels.legend("", "grey: unchanged"), *self.fold_legend()]

    def inspector(self) -> list[Data | None]:
        selected = self.inspect(self.selected[0]) if self.selected else []
        if (change := self.current) is not None:
            return [*changes.introduce(change), *self.remarks(change), changes.before_and_after(change), *selected]
        if selected:
            return selected
        before, after = self.diff.before.name, self.diff.after.name
        title = panels.title(strong(before if before == after else f"{before} → {after}"))
        return [title, *self.remarks(None), *self._overview]

    def remarks(self, change: Change | None) -> list[Data | None]:
        """What a subclass says under the title of a change, or with None, under that of the whole diff."""
        return []
