"""The views of a history and of one rewrite."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from jitscope.base.words import plural
from jitscope.checks.finding import Finding
from jitscope.checks.rewrites import check_rewrites
from jitscope.draw import convert
from jitscope.draw.figures.rewrites import Episode, episode_bounds, sketch
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import is_large
from jitscope.draw.outline.merge import ADDED, MODIFIED, REMOVED
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, svg, text
from jitscope.errors import ArgumentError
from jitscope.ir.graph import SOURCE_OPS
from jitscope.ir.rewriter import Rewrite
from jitscope.passes.history import History
from jitscope.stepping.debugger import Debugger
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Dial, Page
from jitscope_widgets.inspector import definitions
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.views.debugger.host import debug_change, lack_of_inputs
from jitscope_widgets.views.evidence import Evidence

_LISTED_RUNS = 60
_LISTED_REWRITES = 12  # of the current rule, around the current rewrite
_LISTED_LINES = 100
_STATES = [panels.legend(m.glyph, m.state, style.STATE_HUES[m.state]) for m in (REMOVED, ADDED, MODIFIED)]


class HistoryView(Evidence, CanvasView):
    """At position `k` it shows `history.whole.at(k)`, with the rewrite that led there marked.

    `finding` is a verdict of `check_rewrites` on this history. The view opens at its guilty rewrite.
    """

    def __init__(self, history: History, finding: Finding | None = None) -> None:
        super().__init__(self._read(history, finding))
        self.bring_into_sight(list(self.frame.touched))
        self.publish()

    def _read(self, history: History, finding: Finding | None) -> bool:
        """Take up a history, and say whether its graph is large."""
        self.history, self.finding = history, finding
        self.rewrites = history.whole.rewrites
        calls = [call for call in history.calls() if call.rewrites]
        starts = itertools.accumulate((len(call.rewrites) for call in calls), initial=1)
        self._calls = list(starts)[:-1]  # the position of each call's first rewrite
        self.position = opening(history, finding)
        self._runs: list[tuple[str, dict[str, list[int]]]] = []  # each turn of a pass, with its rules' positions
        numbered = enumerate(self.rewrites, 1)
        for (_, name), run in itertools.groupby(numbered, lambda x: (bisect.bisect(self._calls, x[0]), x[1].pass_name)):
            self._runs.append((name, defaultdict(list)))
            for position, rewrite in run:
                self._runs[-1][1][rewrite.rule].append(position)
        first, last = history.whole.at(0), history.at(-1)
        self._name, self._counts = first.name, [sum(1 for _ in graph.nodes()) for graph in (first, last)]
        self._lack_of_inputs = lack_of_inputs(first) if history.inputs is None else ""
        self._bounds = episode_bounds(self.rewrites, self._counts[0])
        return is_large(first)

    def _guilty(self) -> int | None:
        """The position just after the first rewrite that changes the results."""
        rewrite = None if self.finding is None else self.finding.rewrite
        return None if rewrite is None else self.rewrites.index(rewrite) + 1

    def _span(self) -> tuple[int, int]:
        at = max(1, bisect.bisect_left(self._bounds, self.position))
        return self._bounds[at - 1], self._bounds[at]

    def outline(self, tidy: bool) -> Outline:
        self.episode = Episode(self.history.whole, *self._span(), tidy)
        self.frame = self.episode.seek(self.position)
        return self.frame.outline

    def dials(self) -> list[Dial]:
        positions = range(len(self.rewrites) + 1)
        return [Dial("positions", "seek", "value", positions, self.position, {"move": self._moved}, headings=None)]

    def _moved(self, by: int) -> int:
        return min(max(self.position + by, 0), len(self.rewrites))

    def embeds(self) -> list[str]:
        return ["the graph after each rewrite", "the source of jitscope's rules", *super().embeds()]

    def twin(self) -> Self:
        return type(self)(self.history, self.finding)

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return self.frame.marks(shown)

    def still(self) -> str:
        """At the start, where no rewrite is marked, the picture of all of them together says more."""
        return super().still() if self.position else svg.draw(*convert.picture_of(self.history.whole))

    def _search(self, query: str) -> list[Part]:
        return [part for part in super()._search(query) if self.frame.has_seen(part)]

    # Actions.

    def do_seek(self, value: int) -> None:
        self._close_around(list(self.frame.touched))
        self.position = min(max(value, 0), len(self.rewrites))
        if self._span() == (self.episode.first, self.episode.last):
            self.frame = self.episode.seek(self.position)
            self.redress(self.frame.outline)
        else:
            self.refold()
        kept = {part.node.id if part.node else part.name for part in self.selected}
        if kept:
            found = (part for part in self.frame.outline.parts if (part.node.id if part.node else part.name) in kept)
            self.select([part for part in found if self.frame.has_seen(part)])
        self.bring_into_sight(list(self.frame.touched))

    def _close_around(self, parts: Sequence[Part]) -> None:
        """In a large graph, close the blocks that were opened for the last rewrite. Any that this one needs reopen."""
        if self.large:
            for box in {box for part in parts for box in part.ancestors() if box.parent is not None}:
                if (
                    not any(box.holds(each) for each in self.selected)
                    and box.size * 2 < self.viewpoint.outline.root.size
                ):
                    self.viewpoint.close(box)

    def do_move(self, by: int) -> None:
        self.do_seek(self.position + by)

    def do_skip(self, way: int) -> None:
        """Go to the first rewrite of the next turn of a pass, or of the one before."""
        starts = [0, *(min(each[0] for each in rules.values()) for _, rules in self._runs), len(self.rewrites)]
        self.do_seek(next((at for at in starts[::way] if (at - self.position) * way > 0), self.position))

    def do_check(self) -> None:
        try:
            self.finding = check_rewrites(self.history, progress=self.report)
        except ArgumentError as error:
            raise ArgumentError(f"{error} In a cell, that is jit.check_rewrites(graph, inputs).") from error
        self.do_seek(self._guilty() or self.position)

    def _shows_evidence(self) -> bool:
        return any(section and section["type"] == "buttons" for section in self.verdict())

    def debugger_here(self) -> Debugger:
        """The graphs before and after the rewrite that shows. At the start, the original and the last."""
        if self._shows_evidence():
            return super().debugger_here()
        whole, position = self.history.whole, self.position
        if not position:
            return debug_change((whole.at(0), whole.at(-1)), ((), ()), self.history.inputs, stages=True)
        rewrite, graphs = self.rewrites[position - 1], (whole.at(position - 1), whole.at(position))
        nodes = [*rewrite.removed, *rewrite.changed], [*rewrite.added, *rewrite.changed]
        return debug_change(graphs, nodes, self.history.inputs, stages=True)

    def debug_controls(self, obstacle: str) -> list[Data]:
        return [] if self._shows_evidence() else [self.debug_button(obstacle)]

    # The page.

    def page(self) -> Page:
        count, position, guilty = len(self.rewrites), self.position, self._guilty()
        earlier, later = action("move", by=-1), action("move", by=1)
        hint = "Run the graph before and after, and find the first rewrite that changes its results"
        stepping = [
            panels.button("Previous rewrite", earlier, face="◀", enabled=position > 0),
            panels.button("Next rewrite", later, face="▶", primary=True, enabled=position < count),
            self.slider(),
            panels.button("Check results", action("check"), face="Check", hint=hint, enabled=self.finding is None),
            *self.debug_controls(self._lack_of_inputs),
        ]
        verdict = [
            panels.legend("✓", "results kept", style.GREEN),
            *([panels.legend("✕", "changes results", style.RED)] if guilty else []),
        ]
        return Page(
            self._headline(),
            tone="bad" if position == guilty or (self.history.failure and position == count) else "",
            controls=[*(stepping if count else ()), *self.canvas_controls()],
            keys=[
                panels.key("ArrowLeft", earlier, "previous rewrite"),
                panels.key("ArrowRight", later, "next rewrite"),
                panels.key("PageUp", action("skip", way=-1), "previous pass"),
                panels.key("PageDown", action("skip", way=1), "next pass"),
                panels.key("Home", action("seek", value=0), "the original graph"),
                panels.key("End", action("seek", value=count), "the last rewrite"),
                *self.canvas_keys(),
            ],
            legend=[
                *_STATES,
                panels.legend("⬚", "removed earlier"),
                *(() if self.finding is None else verdict),
                *self.fold_legend(),
            ],
            left=[panels.listing("Passes", self._entries())] if count else [],
            right=self._inspector(),
            bottom=[self._text()] if count else [],
            position=position,
        )

    def slider(self) -> Data:
        """The front end adds `first` to the position that it sends."""
        plain = panels.slider("Rewrite", "seek", self.position, len(self.rewrites))
        return plain | {"type": "verdict", "checked": self.finding is not None, "guilty": self._guilty(), "first": 0}

    def _headline(self) -> list[Span]:
        count, name = len(self.rewrites), text.clip(self._name, 60)
        if self.finding is not None and self.position == self._guilty():
            return [strong(self.finding.headline.rstrip(":"))]
        if self.history.failure is not None and self.position == count:
            return [strong(f"{self.history.failure[0]} failed."), " ", text.clip(self.history.failure[1], 400)]
        is_kept = self.finding is not None and self.finding.ok and not self.finding.unchecked
        kept = " The results are kept." if is_kept else ""
        if self.position:
            rewrite = self.rewrites[self.position - 1]
            lead = strong(f"Rewrite {self.position:,} of {count:,}.")
            return [lead, " ", strong(rewrite.rule), f" {definitions.summary(rewrite)}.{kept}"]
        if not count:
            return [strong("No rewrites."), f" No pass found anything to change in {name}."]
        before, after = self._counts
        sizes = f" from {plural(before, 'node')} to {after:,}.{kept or ' This is the original.'}"
        calls = f" in {len(self._calls)} calls" if len(self._calls) > 1 else ""
        return [strong(plural(count, "rewrite")), f"{calls} took ", strong(name), sizes]

    def _entries(self) -> Iterator[Data]:
        yield panels.entry([muted(self.history.first_stage)], action("seek", value=0), current=not self.position)
        holds = (any(self.position in positions for positions in rules.values()) for _, rules in self._runs)
        here = next((at for at, found in enumerate(holds) if found), 0)
        first = max(0, min(here - _LISTED_RUNS // 2, len(self._runs) - _LISTED_RUNS))
        for name, rules in self._runs[first : first + _LISTED_RUNS]:
            positions = sorted(itertools.chain(*rules.values()))
            if len(self._calls) > 1 and positions[0] in self._calls:
                heading = f"call {self._calls.index(positions[0]) + 1} of {len(self._calls)}"
                yield panels.entry([muted(heading)], action("seek", value=positions[0] - 1))
            yield self._entry(
                [strong(name), muted(f" {len(positions):,}")], positions, 0, [*rules] == [name] and len(positions) == 1
            )
            for rule, positions in rules.items():
                if [*rules] != [name]:  # a user's rule is a pass of its own
                    times = muted(f" × {len(positions):,}" if len(positions) > 1 else "")
                    yield self._entry([rule.removeprefix(f"{name} "), times], positions, 1, len(positions) == 1)
                if len(positions) > 1 and self.position in positions:
                    yield from self._members(positions)

    def _entry(self, words: list[Span], positions: Sequence[int], depth: int, is_leaf: bool) -> Data:
        guilty = self._guilty()
        flag = [panels.span("✕ ", "failed")] if guilty in positions else []
        go = action("seek", value=guilty if flag else positions[0])
        return panels.entry([*flag, *words], go, depth=depth, current=is_leaf and self.position in positions)

    def _members(self, positions: list[int]) -> Iterator[Data]:
        first = positions.index(self.position) // _LISTED_REWRITES * _LISTED_REWRITES
        if first:
            yield panels.entry([muted(f"{first:,} earlier…")], action("seek", value=positions[first - 1]), depth=2)
        for at in positions[first : first + _LISTED_REWRITES]:
            yield self._entry([muted(f"#{at:,} "), _subject(self.rewrites[at - 1])], [at], 2, True)
        if rest := positions[first + _LISTED_REWRITES :]:
            yield panels.entry([muted(f"{len(rest):,} more…")], action("seek", value=rest[0]), depth=2)

    def _text(self) -> Data:
        lines: list[tuple[str, str]] = []
        for side, mark in zip(self.frame.lines, (REMOVED, ADDED), strict=True):
            lines += [(f"{mark.glyph} {line}", mark.state) for line in side[:_LISTED_LINES]]
            if len(side) > _LISTED_LINES:
                lines.append((f"  and {plural(len(side) - _LISTED_LINES, 'more line')}", mark.state))
        idle = "The text is the same." if self.position else "Press ▶, or →, to see what each rewrite does to the text."
        return {"type": "excerpt", "name": "Text diff", "room": 80, "section": panels.code("", lines or [(idle, "")])}

    def verdict(self) -> list[Data | None]:
        if (finding := self.finding) is None or not (finding.verdict != "differ" or self.position == self._guilty()):
            return []
        return [
            panels.title(verdict_words(finding)),
            *map(panels.line, str(finding).split("\n")),
            *self.evidence(),
        ]

    def _inspector(self) -> list[Data | None]:
        sections = self.verdict()
        for part in self.selected[:1]:
            sections += [*definitions.ahead_of_tables(self.inspect(part), *self._fate(part)), self._kernel(part)]
        if self.position:
            rewrite = self.rewrites[self.position - 1]
            title, *rest = definitions.rule_sections(rewrite)
            is_hidden = (rewrite.removed or rewrite.added) and set(self.frame.touched.values()) <= {MODIFIED}
            remark = "Its nodes show only as rows, so their users are marked."
            return [*sections, title, panels.line(muted(remark)) if is_hidden else None, *rest]
        return sections if self.selected else [*sections, *inspector.overview(self.frame.graph)]

    def _fate(self, part: Part) -> list[Data | None]:
        """Where a node came from, and which rewrite removes it."""
        if (node := part.node) is None:
            return []
        ends = (at for at, each in enumerate(self.rewrites, 1) if any(gone.id == node.id for gone in each.removed))
        rows = ([muted(f"{at:,}"), panels.span(self.rewrites[at - 1].rule, on_click=_go(at))] for at in ends)
        origin = definitions.origin(self.history.whole, node, self.position, _go)
        return [origin, panels.table("Removed by", rows)]

    def _kernel(self, part: Part) -> Data | None:
        if part.node is None or self.position < len(self.rewrites):
            return None
        return definitions.kernel(self.history.kernels.get(part.node.name))


def opening(history: History, finding: Finding | None) -> int:
    """The position at which a history first shows: after the guilty rewrite, at a failure, or else at its start."""
    if finding is not None and finding.rewrite is not None:
        return history.whole.rewrites.index(finding.rewrite) + 1
    return len(history.whole.rewrites) if history.failure else 0


def verdict_words(finding: Finding) -> Data:
    if finding.verdict == "differ":
        return panels.span("✕ Changes the results", "failed")
    if finding.unchecked or not finding.ok:
        return panels.span("? Not all was checked", "suspended")
    return panels.span("✓ Results are kept", "done")


def _subject(rewrite: Rewrite) -> str:
    """The op that a rewrite is about: the one that it made of several, or else the first that it touched."""
    removed, changed, added = (
        [node for node in nodes if node.op not in SOURCE_OPS]
        for nodes in (rewrite.removed, rewrite.changed, rewrite.added)
    )
    nodes = added if len(added) == 1 and len(removed) > 1 else [*removed, *changed, *added]
    nodes = nodes or [*rewrite.removed, *rewrite.changed, *rewrite.added]
    return text.op_label(nodes[0]) if nodes else ""


def _go(position: int) -> Data:
    return action("seek", value=position)


class RewriteView(CanvasView):
    """The nodes that one rewrite touched, beside its rule."""

    def __init__(self, rewrite: Rewrite) -> None:
        self.rewrite = rewrite
        super().__init__(large=False)
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        outline, self._states = sketch(self.rewrite)
        return outline

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return self._states

    def page(self) -> Page:
        node = [section for part in self.selected[:1] if part.node for section in inspector.introduce(part, self.peek)]
        return Page(
            [strong(self.rewrite.rule), f" {definitions.summary(self.rewrite)}."],
            keys=self.canvas_keys(),
            legend=[*_STATES, *self.fold_legend()],
            right=[*node, *definitions.rule_sections(self.rewrite)],
        )
