"""The browser of the decomposition registry."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from jitscope.base.words import plural
from jitscope.draw.figures.registry import computing_parts, family_of, family_tree
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import text
from jitscope.ops.record import find
from jitscope.passes.registry import require
from jitscope.runtime.decompositions import Decompositions
from jitscope_widgets.frame import menus, panels
from jitscope_widgets.frame.canvas import CanvasView
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.frame.view import Dial, Page
from jitscope_widgets.inspector import definitions

_FIRST_OP = "lstm_cell"
_YOURS, _OURS = "yours", "NumPy and jit.nn"


class RegistryView(CanvasView):
    """It draws what `op` decomposes into, at any depth. Its `selection` holds names of ops."""

    double_click = "open"

    def __init__(self, registry: Decompositions) -> None:
        self.registry = registry
        self._groups: dict[str, list[str]] = {_YOURS: [], _OURS: []}
        for op in registry:
            self._groups.setdefault(_group_of(op), []).append(op)
        self.op = next(itertools.chain(self._groups[_YOURS], [_FIRST_OP]))
        self._finds_users = False
        super().__init__(large=False)
        self.bring_into_sight([self.viewpoint.outline.named[self.op]])
        self.publish()

    def outline(self, tidy: bool) -> Outline:
        """The ops that are not drawn are attached parts, so that they can be searched for and selected."""
        root = family_tree(self.registry, [self.op])
        drawn = {part.name for part in root.children}
        root.attached = [Part(op, "attached", op) for op in self.registry if op not in drawn]
        op = self.op
        return Outline(root, across=True).dressed(lambda scene, viewpoint: setattr(scene, "subject", op))

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return {part: Mark("composite", "▸") for part in shown if part.name in self.registry}

    def _search(self, query: str) -> list[Part]:
        parts = self.viewpoint.outline.parts[1:]
        self._haystack = ["", *(part.name.lower() for part in parts)]
        return super()._search(query)

    def _choose(self, op: str) -> Part:
        self.op = op
        self.refold()
        self.bring_into_sight([self.viewpoint.outline.named[op]])
        return self.viewpoint.outline.named[op]

    def _set_selected(self, parts: Sequence[Part]) -> None:
        super()._set_selected([self._choose(parts[0].name)] if parts and parts[0].kind == "attached" else parts)

    def names_of(self, parts: Sequence[Part]) -> list[str]:
        return [part.name for part in parts]

    def dials(self) -> list[Dial]:
        ops = list(itertools.chain(*self._groups.values()))
        moves = {"move": lambda by: ops[(ops.index(self.op) + by) % len(ops)]}
        return [Dial("ops", "choose", "op", ops, self.op, moves, turned_by="name")]

    def embeds(self) -> list[str]:
        return ["the source of jitscope's decompositions"]

    # Actions.

    def do_choose(self, op: str) -> None:
        self.select([self._choose(op)])

    def do_open(self, id: int) -> None:
        if (op := self.viewpoint.outline.parts[id].name) in self.registry:
            self.do_choose(op)

    def do_toggle(self, id: int | None = None) -> None:
        for part in self.selected[:1]:
            self.do_open(part.id)

    def do_move(self, by: int) -> None:
        self.do_choose(self.dials()[0].shortcuts["move"](by))

    def do_users(self) -> None:
        for done, op in enumerate(self.registry):
            if done % 50 == 0:
                self.report("Compiling the decompositions", done, len(self.registry))
            self.registry.parts(op)
        self._finds_users = True

    # The page.

    def page(self) -> Page:
        ops = [part.name for part in self.viewpoint.outline.root.children[1:]]
        composites = sum(op in self.registry for op in ops)
        through = f", through {plural(composites, 'composite')}" if composites else ""
        outcome = f" comes to {plural(len(ops) - composites, 'core op')}{through}." if ops else " needs no kernel."
        earlier, later = action("move", by=-1), action("move", by=1)
        here = next(group for group, ops in self._groups.items() if self.op in ops)
        count = sum(map(len, self._groups.values()))
        return Page(
            [strong(f"{count:,} ops"), " have a decomposition. ", strong(self.op), outcome],
            controls=[
                panels.button("Previous op", earlier, face="◀"),
                panels.button("Next op", later, face="▶", primary=True),
                self._domains(here),
            ],
            keys=[
                panels.key("ArrowLeft", earlier, "previous op"),
                panels.key("ArrowRight", later, "next op"),
                *self.canvas_keys("start from the selected op"),
            ],
            legend=[panels.legend("→", "uses"), panels.legend("▸", "composite"), *self.family_legend()],
            left=[self._list(here)],
            right=self._inspector(self.selected[0].name if self.selected else self.op),
        )

    def _domains(self, here: str) -> Data:
        domains = (
            menus.item(group, action("choose", op=ops[0]), note=f"{len(ops):,}", chosen=group == here)
            for group, ops in self._groups.items()
            if ops
        )
        return menus.menu("Domain", text.printable(here), [menus.items("", domains)])

    def _list(self, here: str) -> Data:
        entries = (
            panels.entry([op.removeprefix(f"{here}::")], action("choose", op=op), depth=1, current=op == self.op)
            for op in self._groups[here]
        )
        return panels.listing("Decompositions", entries)

    def _inspector(self, op: str) -> list[Data | None]:
        found, is_composite = find(op), op in self.registry
        kind = " · ".join(filter(None, (family_of(op), "composite" if is_composite else "core op")))
        return [
            panels.title(strong(op), " ", muted(kind)),
            panels.line(found.help) if found is not None and found.help else None,
            definitions.function_source("Source", require(op).function) if is_composite else None,
            panels.table("Uses", ([self._link(used)] for used in computing_parts(self.registry, op))),
            self._users(op),
        ]

    def _link(self, op: str) -> Span:
        return panels.span(op, on_click=action("choose", op=op) if op in self.registry else None)

    def _users(self, op: str) -> Data | None:
        """Knowing them means compiling the whole registry, so it waits until it is asked for."""
        if not self._finds_users:
            return panels.line(panels.span("Find what uses it", on_click=action("users")))
        users = [[self._link(user)] for user in self.registry if op in self.registry.parts(user)]
        return panels.table("Used by", users or [[muted("no decomposition")]])


def _group_of(op: str) -> str:
    domain, separator, _ = op.partition("::")
    return _YOURS if not require(op).builtin else domain if separator else _OURS
