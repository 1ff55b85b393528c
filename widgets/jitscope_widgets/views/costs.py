"""The view of `jit.costs`: the graph shaded by one figure, over a table that is sorted by it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jitscope.base.words import format_count
from jitscope.draw.figures.shading import Shading
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope.profiling.costs import COLUMNS, Costs
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Dial, Page
from jitscope_widgets.inspector import nodes as inspector

_ROWS = 200


class CostsView(CanvasView):
    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self._known = [figure for figure in COLUMNS if getattr(costs, figure) is not None]
        self.by = "macs" if costs.macs else "parameters"
        self.lists_ops = False  # or else the boxes and ops that are drawn
        super().__init__(is_large(costs.graph))
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        root = flatten(self.costs.graph, tidy=tidy)
        for part in root.walk():
            if part.kind == "op" and part.node is not None and (cost := self.costs[part.node]).macs:
                part.rows = (*part.rows, f"{format_count(cost.macs)} MACs")
        outline, nodes = fold(root), list(self.costs.graph.nodes())
        self._shadings = {
            figure: Shading(outline, {node: getattr(self.costs[node], figure) for node in nodes}, COLUMNS[figure][1])
            for figure in self._known
        }
        return outline

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return self._shadings[self.by].marks(shown, self.viewpoint.opened)

    def dials(self) -> list[Dial]:
        return [Dial("shadings", "sort", "by", self._known, self.by)]

    def twin(self) -> CostsView:
        """The table of a file cannot follow the folding, so it lists the ops."""
        twin = CostsView(self.costs)
        twin.do_list_ops()
        return twin

    def do_sort(self, by: str) -> None:
        self.by = by

    def do_list_ops(self) -> None:
        self.lists_ops = not self.lists_ops

    def page(self) -> Page:
        hint = "List every op, in place of the boxes that are drawn"
        return Page(
            [str(self.costs)],
            controls=[
                *(panels.button(COLUMNS[x][0], action("sort", by=x), pressed=x == self.by) for x in self._known),
                panels.button("List ops", action("list_ops"), hint=hint, pressed=self.lists_ops),
                *self.folding_controls(),
                *self.canvas_controls(),
            ],
            keys=self.canvas_keys(),
            legend=[panels.legend("■", f"stronger: more {COLUMNS[self.by][0]}", style.HEAT), *self.fold_legend()],
            right=self._inspector(self.selected[0]) if self.selected else [],
            bottom=[self._table()],
        )

    def _table(self) -> Data | None:
        shading = self._shadings[self.by]
        drawn = (
            box.part for box in self.__jit_picture__()[0].boxes if box.shape in ("op", "folded") and box.part.count
        )
        parts = shading.ranked if self.lists_ops else sorted(drawn, key=lambda part: -shading.of(part))
        heads = (
            panels.span(f"{COLUMNS[x][0]} ▾" if x == self.by else COLUMNS[x][0], "strong", action("sort", by=x))
            for x in self._known
        )
        rows: list[list[Span]] = [[strong("Op" if self.lists_ops else "Box or op"), *heads, strong("Share")]]
        for part in parts[:_ROWS]:
            figures = (each.written(each.of(part)) for each in self._shadings.values())
            rows.append([inspector.link_to(part, text.titled(part.name, part.label)), *figures, shading.share(part)])
        table = panels.table("", rows, len(rows))
        return table and {**table, "more": len(parts[_ROWS:]), "ranking": True, "room": 150}

    def _inspector(self, part: Part) -> list[Data | None]:
        title, *rest = self.inspect(part)
        rows = (
            [muted(COLUMNS[figure][0]), f"{each.of(part):,.0f}, {each.share(part)} of all"]
            for figure, each in self._shadings.items()
        )
        return [title, panels.table("", rows), *rest]
