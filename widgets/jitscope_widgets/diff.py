"""The view of a diff: both graphs on one canvas, beside the list of changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from jitscope.debug.changes import Change, Group
from jitscope.debug.diff import Diff
from jitscope.draw import style, text
from jitscope.draw.flatten import is_large
from jitscope.draw.merge import ADDED, MODIFIED, REMOVED, Merged
from jitscope.draw.parts import Outline, Part
from jitscope.draw.scene import Mark
from jitscope.ir.graph import SOURCE_OPS
from jitscope.ir.printer import format_node
from jitscope.runtime.memory import format_bytes
from jitscope_widgets import panels
from jitscope_widgets.canvas import CanvasView
from jitscope_widgets.panels import Data, action, muted, strong
from jitscope_widgets.view import Page

_FEW_CHANGES = 3  # this many are opened to from the start
_LISTED_GROUPS = 200
_LISTED_CHANGES = 15  # of the current group, around the current change
_LISTED_NODES = 20


class DiffView(CanvasView):
    def __init__(self, diff: Diff) -> None:
        self.diff = diff
        self.changes = [change for group in diff.groups for change in group.changes]
        self._numbers = {change: number for number, change in enumerate(self.changes)}
        self.current: Change | None = None
        super().__init__(is_large(diff.before) or is_large(diff.after))
        loud = [change for change in self.changes if not change.quiet]
        if len(loud) <= _FEW_CHANGES:
            self.bring_into_sight([part for change in loud for part in self.merged.parts[change]])
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        self.merged = Merged(self.diff, tidy)
        return self.merged.outline

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return self.merged.marks

    def _set_selected(self, parts: Sequence[Part]) -> None:
        super()._set_selected(parts)
        nodes = (each.node for part in parts[:1] for each in (part, *part.quiet) if each.node is not None)
        self.current = next(filter(None, map(self.diff.change_of, nodes)), None)

    def do_change(self, number: int) -> None:
        change = self.changes[number]
        computing = [part for part in self.merged.parts[change] if part.node and part.node.op not in SOURCE_OPS]
        if self.tidy and not change.quiet and computing and all(part.kind == "quiet" for part in computing):
            self.do_untidy()
        parts = sorted(self.merged.parts[change], key=lambda part: part.kind == "quiet")
        self.select(parts)
        self.bring_into_sight(parts)
        self.current = change

    def do_move(self, by: int) -> None:
        if self.changes:
            here = self._numbers[self.current] if self.current is not None else -1 if by > 0 else 0
            self.do_change((here + by) % len(self.changes))

    def page(self) -> Page:
        lead, separator, rest = self.diff.summary.partition(":")
        count = len(self.changes)
        place = f"change {self._numbers[self.current] + 1:,} of {count:,}" if self.current else "walk the changes"
        earlier, later = action("move", by=-1), action("move", by=1)
        stepping = [
            panels.button("Previous change", earlier, face="◀"),
            panels.button("Next change", later, face="▶", primary=True),
            panels.label(place),
        ]
        states = [panels.legend(m.glyph, m.state, style.STATE_HUES[m.state]) for m in (REMOVED, ADDED, MODIFIED)]
        return Page(
            [strong(lead + separator), rest],
            controls=[*(stepping if count else ()), *self.canvas_controls()],
            keys=[
                panels.key("ArrowLeft", earlier, "previous change"),
                panels.key("ArrowRight", later, "next change"),
                *self.canvas_keys(),
            ],
            legend=[*states, panels.legend("", "grey: unchanged"), *self.fold_legend()],
            left=[panels.listing("Changes", self._entries())] if count else [],
            right=self._inspector(),
        )

    def _entries(self) -> Iterator[Data]:
        groups = self.diff.groups
        here = next((at for at, group in enumerate(groups) if self.current in group.changes), 0)
        first = max(0, min(here - _LISTED_GROUPS // 2, len(groups) - _LISTED_GROUPS))
        heading = None
        for group in groups[first : first + _LISTED_GROUPS]:
            go = action("change", number=self._numbers[group.changes[0]])
            if heading != (heading := _heading(group)):
                total = sum(len(each.changes) for each in groups if _heading(each) == heading)
                yield panels.entry([strong(heading), muted(f" {total:,}")], go)
            is_current, many = self.current in group.changes, len(group.changes) > 1
            times = muted(f" × {len(group.changes):,}" if many else "")
            name = muted(group.title) if group.quiet else group.title
            yield panels.entry([name, times], go, depth=1, current=is_current and not many)
            if is_current and many:
                yield from self._members(group)

    def _members(self, group: Group) -> Iterator[Data]:
        assert self.current is not None
        first = group.changes.index(self.current) // _LISTED_CHANGES * _LISTED_CHANGES
        for change in group.changes[first : first + _LISTED_CHANGES]:
            name = text.clip_start((change.before or change.after)[-1].name, 24)
            go = action("change", number=self._numbers[change])
            yield panels.entry([muted(name)], go, depth=2, current=change is self.current)
        if (rest := len(group.changes) - first - _LISTED_CHANGES) > 0:
            go = action("change", number=self._numbers[group.changes[first + _LISTED_CHANGES]])
            yield panels.entry([muted(f"{rest:,} more…")], go, depth=2)

    def _inspector(self) -> list[Data | None]:
        if (change := self.current) is not None:
            lines = [(f"− {format_node(node)}", "removed") for node in change.before[:_LISTED_NODES]]
            lines += [(f"+ {format_node(node)}", "added") for node in change.after[:_LISTED_NODES]]
            if (rest := len(change.before) + len(change.after) - len(lines)) > 0:
                lines.append((f"and {text.plural(rest, 'more node')}", ""))
            return [
                panels.title(strong(change.title), " ", muted(change.kind)),
                panels.line(muted("by "), ", ".join(change.rules)) if change.rules else None,
                *(panels.line(detail) for detail in change.details[:_LISTED_NODES]),
                {**panels.code("Before and after", lines), "wrap": True} if lines else None,
                *(self.inspect(self.selected[0]) if self.selected else ()),
            ]
        if self.selected:
            return self.inspect(self.selected[0])
        nodes = " → ".join(f"{count:,}" for count in self.diff.node_counts)
        weights = " → ".join(map(format_bytes, self.diff.parameter_bytes))
        totals = [[muted("nodes"), nodes], *([[muted("weights"), weights]] if any(self.diff.parameter_bytes) else [])]
        counts = (
            [op.removeprefix("onnx::"), muted(f"{old:,} → {new:,}"), _difference(new - old)]
            for op, (old, new) in self.diff.op_counts.items()
            if old != new
        )
        return [
            panels.title(strong(self.diff.before.name), " → ", strong(self.diff.after.name)),
            panels.table("", totals),
            panels.table("Op counts that changed", counts),
        ]


def _heading(group: Group) -> str:
    return "constants" if group.quiet else group.kind


def _difference(count: int) -> Data:
    return panels.span(f"+{count:,}", "added") if count > 0 else panels.span(f"−{-count:,}", "removed")
