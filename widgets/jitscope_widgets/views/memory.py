"""The view of a memory plan: its arenas under the graph whose results they hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from jitscope.base.words import format_bytes, plural
from jitscope.draw.figures import arena as chart
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, svg, text
from jitscope.ir.graph import Node
from jitscope.runtime.static.memory import ArenaBlock, ArenaPlan, MemoryPlan
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView, Tour
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Page
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.inspector.arena import arena_section
from jitscope_widgets.inspector.definitions import ahead_of_tables
from jitscope_widgets.inspector.kernels import Kernels

_CHARTS = 3  # at once
_CHART_HEIGHTS = (150, 64, 40)  # of each, by how many there are
_ROOM = 210  # that the charts take from the canvas
_LISTED = 12
_OUTSIDE = (
    "It has no block. Only a dense array that stays within its task, and that a kernel can write in place, has one: "
    "not a view, a scalar, a result, or what depends on constants alone."
)


class MemoryView(CanvasView):
    def __init__(self, plan: MemoryPlan) -> None:
        self.plan = plan
        self.arenas = sorted((arena for arena in plan.arenas if arena.blocks), key=lambda each: each.fork is not None)
        self._blocks: dict[Node, list[tuple[ArenaPlan, ArenaBlock]]] = defaultdict(list)
        for arena in self.arenas:
            for block in arena.blocks:
                self._blocks[block.node].append((arena, block))
        self._kernels = Kernels(plan.kernels)
        self._first = 0  # of the arenas that are charted
        super().__init__(is_large(plan.graph))
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        root = flatten(self.plan.graph, tidy=tidy)
        for part in root.walk():
            if part.kind == "op" and (label := self._kernels.label(part.node)):
                part.rows = (*part.rows, label)
        return fold(root)

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        ops = (part for part in shown if part.kind == "op")
        return {part: Mark("placed", "▪") if part.node in self._blocks else Mark("later") for part in ops}

    def tour(self) -> Tour:
        named = self.viewpoint.outline.named
        return Tour({node.name: named[node.name] for node in self._blocks}, "move", "block", "node")

    def still(self) -> str:
        return svg.draw(chart.poster(self.plan))

    def _set_selected(self, parts: Sequence[Part]) -> None:
        super()._set_selected(parts)
        for arena, _ in self._own_blocks()[:1]:
            self.do_arena(self.arenas.index(arena))

    def _own_blocks(self) -> list[tuple[ArenaPlan, ArenaBlock]]:
        return [pair for part in self.selected[:1] if part.node for pair in self._blocks.get(part.node, ())]

    # Actions.

    def do_arena(self, number: int) -> None:
        self._first = number // _CHARTS * _CHARTS

    def do_block(self, node: str) -> None:
        if self.viewpoint.outline.named[node].kind == "attached":
            self.do_untidy()
        self.do_go(self.viewpoint.outline.named[node].id)

    def do_move(self, by: int) -> None:
        if nodes := list(self._blocks):
            own = self._own_blocks()
            here = nodes.index(own[0][1].node) if own else -1 if by > 0 else 0
            self.do_block(nodes[(here + by) % len(nodes)].name)

    # The page.

    def page(self) -> Page:
        earlier, later = action("move", by=-1), action("move", by=1)
        stepping = [
            panels.button("Previous block", earlier, face="◀"),
            panels.button("Next block", later, face="▶", primary=True),
        ]
        return Page(
            self._headline(),
            controls=[*(stepping if self.arenas else ()), *self.canvas_controls()],
            keys=[
                panels.key("ArrowLeft", earlier, "previous block"),
                panels.key("ArrowRight", later, "next block"),
                *self.canvas_keys(),
            ],
            legend=[
                panels.legend("▪", "has a block"),
                panels.legend("", "faded: no block, or not live at the selected op"),
                panels.legend("┆", "peak"),
                panels.legend("┃", "the selected op", style.BLUE),
                *self.fold_legend(),
            ],
            left=[self._arena_list()] if len(self.arenas) > _CHARTS else [],
            right=self._inspector(),
            bottom=self._charts(),
        )

    def _headline(self) -> list[Span]:
        plan, count = self.plan, sum(len(arena.blocks) for arena in self.arenas)
        if not count:
            return [strong("No arena."), f" {text.clip(plan.graph.name, 60)} has no intermediate array to plan for."]
        share = 1 - plan.arena_bytes / plan.unplanned_bytes
        saving = f"{min(share, 0.99):.0%} less than the {format_bytes(plan.unplanned_bytes)} without reuse"
        return [
            f"{plural(count, 'value')} in ",
            strong(format_bytes(plan.arena_bytes)),
            f", over {len(self.arenas):,} arenas" if len(self.arenas) > 1 else "",
            f": {saving if share else 'reuse saves nothing'}. The peak of live bytes is ",
            strong(format_bytes(plan.peak_bytes)),
            f". It runs {plural(len(plan.kernels), 'compiled kernel')}." if plan.kernels else ".",
        ]

    def _select(self, block: ArenaBlock) -> Data:
        """The action that selects a block's node. A file with no kernel can do that too, if the node is drawn."""
        part = self.viewpoint.outline.named[block.node.name]
        return action("block", node=part.name) if part.kind == "attached" else action("go", id=part.id)

    def _link(self, block: ArenaBlock) -> Span:
        return panels.span(text.op_label(block.node), on_click=self._select(block))

    def _arena_list(self) -> Data:
        entries = (
            panels.entry(
                [chart.task_name(arena), muted(f" {format_bytes(arena.arena_bytes)}")],
                action("arena", number=at),
                current=self._first <= at < self._first + _CHARTS,
            )
            for at, arena in enumerate(self.arenas)
            if abs(at - self._first) < 100
        )
        return panels.listing("Arenas", entries)

    def _charts(self) -> list[Data | None]:
        outline = self.viewpoint.outline
        chosen = {each.node for part in self.selected for each in outline.inside(part) if each.node}
        starts = {arena: block.start for arena, block in self._own_blocks()}
        charts = [
            arena_section(
                arena,
                self._select,
                heading=text.printable(f"{chart.task_name(arena)} · {chart.totals(arena)}") * (len(self.arenas) > 1),
                chosen=chosen,
                now=starts.get(arena),
                height=_CHART_HEIGHTS[min(len(self.arenas), _CHARTS) - 1],
            )
            for arena in self.arenas[self._first : self._first + _CHARTS]
        ]
        return [each and {**each, "room": _ROOM // len(charts)} for each in charts]

    def _inspector(self) -> list[Data | None]:
        if not self.selected:
            return self._overview()
        own = self._own_blocks()
        outside = panels.line(muted(_OUTSIDE)) if self.selected[0].kind == "op" and not own else None
        blocks = (_placement(*pair, self._link) for pair in own[:_LISTED])
        node = self.selected[0].node
        members = self._kernels.members(node, self.viewpoint.outline)
        return [*ahead_of_tables(self.inspect(self.selected[0]), outside, *members, *blocks), *self._kernels.code(node)]

    def _overview(self) -> list[Data | None]:
        if not self.arenas:
            return inspector.overview(self.plan.graph)
        arena = max(self.arenas[self._first : self._first + _CHARTS], key=lambda each: each.arena_bytes)
        peak = chart.peak_position(arena)
        live = sorted((block for block in arena.blocks if chart.is_live(block, peak)), key=lambda block: -block.size)
        rows = ([self._link(block), muted(chart.block_type(block)), format_bytes(block.size)] for block in live)
        return [
            panels.title(strong(self.plan.graph.name), " ", muted("memory plan")),
            panels.line(muted("A block is a result: as wide as its life, and as high as its size. Click one.")),
            panels.flowing(f"Live at the peak of {chart.task_name(arena)}", rows, _LISTED),
        ]


def _placement(arena: ArenaPlan, block: ArenaBlock, link: Callable[[ArenaBlock], Span]) -> Data | None:
    sharing = [b for b in arena.blocks if b.offset < block.offset + block.size and block.offset < b.offset + b.size]
    before = max((each for each in sharing if each.end < block.start), key=lambda each: each.end, default=None)
    after = min((each for each in sharing if each.start > block.end), key=lambda each: each.start, default=None)
    neighbours = {"reuses": before, "reused by": after}
    rows: list[list[Span]] = [
        [muted("holds"), chart.block_type(block)],
        [muted("lies"), f"{format_bytes(block.size)} at offset {block.offset:,}"],
        [muted("lives"), f"for {plural(block.end - block.start + 1, 'node')}"],
        *([muted(role), link(other)] for role, other in neighbours.items() if other is not None),
    ]
    return panels.table(f"Block in {chart.task_name(arena)}", rows)
