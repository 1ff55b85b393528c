"""Merges the two graphs of a diff into one tree. A part that both have appears once, among the added and removed."""

from __future__ import annotations

import itertools
from collections import defaultdict

from jitscope.base.words import plural
from jitscope.diffing.changes import Change
from jitscope.diffing.diff import Diff
from jitscope.diffing.modules import is_export_pair
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline import attached
from jitscope.draw.outline.flatten import flatten
from jitscope.draw.outline.fold import fold, in_flow_order
from jitscope.draw.outline.parts import TERMINALS, Link, Outline, Part, Tie
from jitscope.draw.render import text
from jitscope.ir.graph import Names, Node
from jitscope.ops.record import readable_attributes

ADDED, REMOVED, MODIFIED = Mark("added", "+"), Mark("removed", "−"), Mark("modified", "~")
_SAME = Mark("same")
_BRACKETED = ("fused", "decomposed")
_SHOWN_WHOLE = 12  # ops, up to which nothing is folded for being unchanged
_FOLDED_OPS, _FOLDED_BOXES = 3, 8  # how many unchanged neighbours it takes to be folded


class Merged:
    """The `outline` of a diff, the `marks` on it, and the `parts` of each change."""

    def __init__(self, diff: Diff, tidy: bool) -> None:
        self.diff = diff
        old, new = (flatten(graph, tidy=tidy, opens=self._is_kept) for graph in (diff.before, diff.after))
        self._twins = self._find_twins(old, new)
        shared = set(self._twins.values())
        self._own = {part: ADDED for part in new.walk() if part not in shared}
        self._own.update((part, REMOVED) for part in old.walk() if part not in self._twins)
        self._merge_links(old)
        self._graft(old, new)
        self.outline = fold(new)
        self.parts: dict[Change, list[Part]] = defaultdict(list)
        for part in self.outline.parts:
            if part.node is not None and (change := diff.change_of(part.node)) is not None:
                self.parts[change].append(part)
        self._fold_unchanged()
        self._show_old_rows()
        self.outline.ties = [self._tie(change) for change in self.parts if change.kind in _BRACKETED]
        self.marks = self._marks()

    def _tie(self, change: Change) -> Tie:
        parts = [part for part in self.parts[change] if part.kind != "attached"]
        return Tie(change.kind, *([part for part in parts if self._own.get(part) is mark] for mark in (REMOVED, ADDED)))

    def _fold_unchanged(self) -> None:
        """Keep the boxes with no change closed, and box each long run of parts that are not next to a change."""
        outline = self.outline
        changed = {part for change, parts in self.parts.items() if not change.quiet for part in parts}
        if not changed or outline.root.size <= _SHOWN_WHOLE:
            return
        changed |= {part.parent for part in changed if part.kind == "attached" and part.parent is not None}
        near = {link.source for part in changed for link in part.links}
        near |= {part for part in outline.parts if any(link.source in changed for link in part.links)}
        busy = changed.union(*(part.ancestors() for part in changed))
        names = Names(outline.named)

        def is_far(part: Part) -> bool:
            return part not in busy and part not in near and part not in self._own and part.kind not in TERMINALS

        for part in outline.parts:
            part.dull = part not in busy and part not in self._own
            if part in busy and part.children:
                runs = [(far, list(run)) for far, run in itertools.groupby(in_flow_order(part.children), is_far)]
                part.children = []
                for far, run in runs:
                    if far and len(run) >= (_FOLDED_BOXES if any(each.children for each in run) else _FOLDED_OPS):
                        label = f"{text.clip(run[0].label, 14)} … {text.clip(run[-1].label, 14)}"
                        name = names.claim(f"{run[0].name} … {run[-1].name}")
                        note = "" if any(each in self._own for top in run for each in top.walk()) else "unchanged"
                        run = [Part(name, "slice", label, note=note, children=run, dull=True)]
                    part.children += run
        self.outline = Outline(outline.root)

    def _show_old_rows(self) -> None:
        """A modified node shows the rows that it lost above those that it gained."""
        for old, new in self._twins.items():
            changes = (self.diff.change_of(each.node) for each in (new, *new.attached) if each.node is not None)
            if old.node is not None and new.node is not None and old.kind == "op" and self.diff.change_of(new.node):
                _show_changed_attributes(old, new)
            if old.rows != new.rows and not new.children and any(each and not each.quiet for each in changes):
                rows = [(row, "removed") for row in old.rows if row not in new.rows]
                rows += [(row, "" if row in old.rows else "added") for row in new.rows]
                signs = {"removed": "− ", "added": "+ ", "": ""}
                new.rows = tuple(signs[state] + row for row, state in rows)
                new.row_states = tuple(state for _, state in rows)

    def _is_kept(self, call: Node) -> bool:
        change = self.diff.change_of(call)
        return change is None or change.kind == "modified"

    def _find_twins(self, old: Part, new: Part) -> dict[Part, Part]:
        """For each part of the first graph that the second has too, its part there."""

        def partner(node: Node) -> Node:
            return self.diff.nodes.get(node, node)  # both graphs may call one callee

        nodes = {(part.calls, part.node): part for part in new.walk() if part.node is not None}
        inputs = {part.value: part for part in new.walk() if part.node is None and part.kind in ("input", "attached")}
        twins = {old: new}
        for part in old.walk():
            twin = None
            if part.node is not None:
                twin = nodes.get((tuple(map(partner, part.calls)), partner(part.node)))
            elif part.kind in ("input", "attached") and part.value is not None:
                twin = inputs.get(self.diff.values.get(part.value))
            if twin is not None:
                twins[part] = twin
                twin.scope = twin.scope or part.scope
            if part in twins and part.children:
                fixed = {_role(child): child for child in twins[part].children if child.node is None}
                for child in part.children:
                    if child.kind in ("output", "port", "branch") and _role(child) in fixed:
                        twins[child] = fixed[_role(child)]
        return twins

    def _merge_links(self, old: Part) -> None:
        for part in self._own:
            if self._own[part] is ADDED:
                part.links = [link._replace(style="added") for link in part.links]
        for part in old.walk():
            links = [link._replace(source=self._twins.get(link.source, link.source)) for link in part.links]
            links = [link for link in links if link.source.kind != "attached"]
            if (twin := self._twins.get(part)) is None:
                part.links = [_removed(link) for link in links]
            elif twin.kind != "attached" and part.kind != "attached":
                before, after = {link.source for link in links}, {link.source for link in twin.links}
                twin.links = [link if link.source in before else link._replace(style="added") for link in twin.links]
                twin.links += [_removed(link) for link in links if link.source not in after]

    def _graft(self, old: Part, new: Part) -> None:
        """Move what was removed into the new tree, each part behind the latest of its sources."""
        names = Names(part.name for part in new.walk())
        places: dict[Part, float] = {child: at for part in new.walk() for at, child in enumerate(part.children)}
        for part in list(old.walk()):
            home = self._twins.get(part, part)
            gone = [child for child in part.children if child not in self._twins]
            gone_attached = [child for child in part.attached if child not in self._twins]
            for child in (*gone, *gone_attached):
                child.name = names.claim(f"{child.name} (before)" if child.name in names.taken else child.name)
            if home is part:
                part.children, part.attached = gone, gone_attached
                continue
            home.attached.extend(gone_attached)
            siblings, latest = set(home.children), -1.0
            for child in part.children:
                if child in self._twins:
                    latest = places.get(self._twins[child], latest)
                else:
                    near = (places[link.source] for link in child.links if link.source in siblings)
                    places[child] = max(near, default=latest)
                    siblings.add(child)
            if gone:
                home.children = sorted([*home.children, *gone], key=places.__getitem__)
        for part, mark in self._own.items():
            change = self.diff.change_of(part.node) if part.node is not None else None
            if change is not None and change.before:
                is_spelt_anew = is_export_pair(self.diff.before, self.diff.after)  # or a module would have two boxes
                if change.kind in _BRACKETED or is_spelt_anew or (mark is ADDED and not part.scope):
                    part.scope = change.before[-1].scope

    def _marks(self) -> dict[Part, Mark]:
        if not self.diff.changes:
            return {}
        marks = {part: _SAME for part in self.outline.parts if part.kind == "op"}
        within: dict[Part, set[Change]] = defaultdict(set)
        for change, parts in self.parts.items():
            for part in parts:
                marks[part] = MODIFIED
                if not change.quiet:
                    for box in part.ancestors():
                        within[box].add(change)
        for box, changes in within.items():
            kind, *others = {change.kind for change in changes}
            count = plural(len(changes), "change") if others else f"{len(changes):,} {kind}"
            marks[box] = MODIFIED._replace(badge=f"{box.note} · {count}" if box.kind == "repeat" else count)
        for part, mark in self._own.items():
            is_broken = mark is ADDED and part.family == "invalid"
            marks[part] = Mark("failed") if is_broken else mark._replace(badge=f"{mark.glyph} {mark.state}")
        return marks


def _show_changed_attributes(*parts: Part) -> None:
    """Attributes show only where they all fit on one row, so those that differ take that row's place."""
    nodes = [part.node for part in parts if part.node is not None]
    rows = [[f"{name}={text.literal(value)}" for name, value in readable_attributes(node).items()] for node in nodes]
    for part, node, own, other in zip(parts, nodes, rows, rows[::-1], strict=True):
        if own != other:
            kept = [row for row in part.rows if row not in attached.attribute_rows(node)]
            part.rows = attached.limited(
                [text.clip(row, attached.ROW_LENGTH) for row in own if row not in other] + kept
            )


def _role(part: Part) -> tuple[str, str]:
    """Which output, port or branch of its box a part is."""
    return part.kind, part.name.rpartition(":")[2]


def _removed(link: Link) -> Link:
    return link._replace(label="", style="removed")
