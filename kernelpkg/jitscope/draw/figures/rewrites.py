"""Draws the rewrites of a history.

If each rewrite had a layout of its own, boxes would jump about as the user steps through them. So consecutive rewrites
are drawn as one *episode*: a single layout, with room for every node that exists at any time during them. Moving
within an episode only shows, hides and recolours boxes.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from jitscope.base.words import plural
from jitscope.draw.layout.scene import Box, Edge, Mark, Scene
from jitscope.draw.layout.viewpoint import Viewpoint
from jitscope.draw.outline import attached
from jitscope.draw.outline.flatten import flatten
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.merge import ADDED, MODIFIED, REMOVED
from jitscope.draw.outline.parts import Link, Outline, Part
from jitscope.draw.render import text
from jitscope.ir.graph import SOURCE_OPS, Graph, Names, Node, Value
from jitscope.ir.rewriter import Rewrite
from jitscope.ir.text.printer import format_node
from jitscope.passes.history import History

GHOST = Mark("ghost")
_SAME = Mark("same")
_FLATTENED_NODES = 8000  # an episode flattens the graph once for each rewrite, up to this many nodes in all
_NEWCOMERS = 24  # the places that an episode keeps empty for nodes to come


def episode_bounds(rewrites: Sequence[Rewrite], node_count: int) -> list[int]:
    """The positions at which episodes start, and the one at which the last ends. `node_count` is that at position 0."""
    bounds, work, newcomers = [0], 0, 0
    for position, rewrite in enumerate(rewrites):
        added = sum(node.op not in SOURCE_OPS for node in rewrite.added)
        node_count += len(rewrite.added) - len(rewrite.removed)
        if position > bounds[-1] and (work + node_count > _FLATTENED_NODES or newcomers + added > _NEWCOMERS):
            bounds.append(position)
            work = newcomers = 0
        work, newcomers = work + node_count, newcomers + added
    return [*bounds, len(rewrites)]


@dataclasses.dataclass
class _Moment:
    """The graph at one position. `own` has its own part for each part of the episode that it holds."""

    graph: Graph
    own: dict[Part, Part] = dataclasses.field(default_factory=dict)
    hosts: dict[int, Part] = dataclasses.field(default_factory=dict)  # by a node's id: its box, or its user's
    links: set[tuple[Part, Part]] = dataclasses.field(default_factory=set)


class Episode:
    """The graphs from position `first` to `last` of a history, as one `outline`."""

    def __init__(self, history: History, first: int, last: int, tidy: bool) -> None:
        self.history, self.first, self.last = history, first, last
        self._root = Part("", "scope", "")
        self._parts: dict[Hashable, Part] = {}
        self._links: dict[tuple[Part, Part], list[Link]] = {}
        self._moments: dict[int, _Moment] = {}
        attached_parts: dict[Hashable, tuple[Part, list[tuple[_Moment, Part]]]] = {}
        for position in range(first, last + 1):
            moment = self._moments[position] = _Moment(history.at(position))
            for host, part in self._absorb(moment, flatten(moment.graph, tidy=tidy, opens=lambda call: False)):
                key = part.node.id if part.node else part.name
                attached_parts.setdefault(key, (host, []))[1].append((moment, part))
        self._add_attached(attached_parts)
        for (source, target), links in self._links.items():
            is_gone = (source, target) not in self._moments[last].links
            target.links += [link._replace(style="removed") if is_gone else link for link in links]
        self._name_parts()
        self.outline = fold(self._root)
        self.outline.of_node = {
            ((), own.node): part for each in self._moments.values() for part, own in each.own.items() if own.node
        }

    def _absorb(self, moment: _Moment, root: Part) -> Iterator[tuple[Part, Part]]:
        """Add what shows of one graph to the tree, and give its attached parts, each after its host."""
        self._root.label = root.label
        shared = {root: self._root}
        for box in root.walk():
            if box.kind == "attached":
                continue
            home, before = shared[box], None
            fresh: dict[Part | None, list[Part]] = defaultdict(list)  # by the sibling that they follow
            for own in box.children:
                key = home, own.node.id if own.node else own.name.rpartition(":")[2] if box.node else own.name
                if (part := self._parts.get(key)) is None:
                    part = self._parts[key] = dataclasses.replace(own, links=[], children=[], attached=[])
                    fresh[before].append(part)
                else:
                    before = part
                    _make_room(part, own)
                shared[own], moment.own[part] = part, own
            if fresh:
                home.children = [*fresh[None], *(each for old in home.children for each in (old, *fresh[old]))]
            moment.hosts.update((each.node.id, home) for each in (box, *box.attached) if each.node)
            yield from ((home, part) for part in box.attached)
        links: dict[tuple[Part, Part], list[Link]] = defaultdict(list)
        for own, part in shared.items():
            for link in own.links:
                links[shared[link.source], part].append(link._replace(source=shared[link.source]))
        moment.links.update(links)
        self._links.update(links)

    def _add_attached(self, attached_parts: dict[Hashable, tuple[Part, list[tuple[_Moment, Part]]]]) -> None:
        drawn = {part.node.id for part in self._parts.values() if part.node}
        for key, (host, sightings) in attached_parts.items():
            if key not in drawn:
                host.attached.append(part := dataclasses.replace(sightings[0][1], links=[], attached=[]))
                for moment, own in sightings:
                    moment.own[part] = own

    def _name_parts(self) -> None:
        """The last node to bear a name keeps it."""
        names, named = Names([""]), set()
        for moment in reversed(self._moments.values()):
            for part, own in moment.own.items():
                if part not in named:
                    named.add(part)
                    part.name = names.claim(f"{own.name} (before)" if own.name in names.taken else own.name)

    def seek(self, position: int) -> Frame:
        """The frame at a position. The parts hold that position's nodes from now on."""
        moments = [self._moments[at] for at in range(self.first, position + 1)]
        return Frame(self.outline, moments, self.history.rewrites[position - 1] if position > self.first else None)


class Frame:
    """One position of an episode: its `graph` and `outline`, and the boxes that the latest rewrite `touched`."""

    def __init__(self, outline: Outline, moments: list[_Moment], rewrite: Rewrite | None) -> None:
        self._before, self._now, self._rewrite = moments[-2:][0], moments[-1], rewrite
        self._seen = {part: own for moment in moments for part, own in moment.own.items()}
        for part, own in self._seen.items():
            part.node, part.value = own.node, own.value
        self.graph = self._now.graph
        self.outline = outline.dressed(self._dress)
        self.outline.named = {**outline.named, **{own.name: part for part, own in self._now.own.items()}}
        self.touched = self._touched()

    def has_seen(self, part: Part) -> bool:
        """Whether a part shows at this position, if only as a ghost."""
        return any(each in self._seen for each in self._drawn_in(part))

    def _drawn_in(self, part: Part) -> list[Part]:
        """A part and the boxes in it. An attached part may outlive the user that houses it, so it does not count."""
        return [each for each in self.outline.inside(part) if each is part or each.kind != "attached"]

    def _touched(self) -> dict[Part, Mark]:
        """The boxes that the rewrite removed, added or changed. An attached node changes its user."""
        if (rewrite := self._rewrite) is None:
            return {}
        before, now = self._before, self._now
        touched = {part: REMOVED for part in before.own if part not in now.own and part.kind != "attached"}
        touched.update((part, ADDED) for part in now.own if part not in before.own and part.kind != "attached")
        ids = [node.id for node in (*rewrite.removed, *rewrite.added, *rewrite.changed)]
        hosts = [moment.hosts.get(each) for moment in (before, now) for each in ids]
        for part in hosts:
            if part is not None and part is not self.outline.root:
                touched.setdefault(part, MODIFIED)
        return touched

    def marks(self, shown: Sequence[Part]) -> dict[Part, Mark]:
        marks = {}
        for part in shown:
            if part in self.touched:
                mark = self.touched[part]
                marks[part] = mark._replace(badge=f"{mark.glyph} {mark.state}")
            elif part.children and (inner := {m for each, m in self.touched.items() if part.holds(each)}):
                mark = inner.pop() if len(inner) == 1 and not self._is_whole(part) else MODIFIED
                marks[part] = mark._replace(badge=f"{mark.glyph} {mark.state}")
            elif not any(each in self._now.own for each in self._drawn_in(part)):
                marks[part] = GHOST
            elif part.kind == "op" and self._rewrite is not None:
                marks[part] = _SAME
        return marks

    def _is_whole(self, box: Part) -> bool:
        """Whether something in a box is there both before and after the rewrite."""
        return any(part in self._now.own and part in self._before.own for part in self._drawn_in(box))

    def _dress(self, scene: Scene, viewpoint: Viewpoint) -> None:
        """Leave of the episode's scene what this position shows, each thing in its place."""
        before, now = (
            {(viewpoint.shown_as(source), viewpoint.shown_as(target)) for source, target in moment.links}
            for moment in (self._before, self._now)
        )

        def dressed(edge: Edge) -> Edge | None:
            ends = edge.source.part, edge.target.part
            if ends not in now:
                return dataclasses.replace(edge, label="", style="removed") if ends in before else None
            plain = "" if edge.style == "removed" else edge.style
            return dataclasses.replace(edge, style=plain if ends in before else "added")

        scene.edges = list(filter(None, map(dressed, scene.edges)))
        stubs = {edge.source for edge in scene.edges}
        scene.boxes = [box for box in scene.boxes if (box in stubs if box.shape == "stub" else self.has_seen(box.part))]
        for box in scene.boxes:
            self._update(box)

    def _update(self, box: Box) -> None:
        part = box.part
        if box.shape == "folded":
            count = sum(each.node is not None and each in self._now.own for each in self.outline.inside(part))
            box.note = box.note.replace(plural(part.count, "node"), plural(count, "node"))
        elif box.shape in ("op", "terminal"):
            own = self._seen[part]
            box.label, box.rows = text.printable(text.clip(own.label, 40)), tuple(map(text.printable, own.rows))

    @functools.cached_property
    def lines(self) -> tuple[list[str], list[str]]:
        """The lines of the graph's text that the rewrite took out, and those that it put in."""
        if self._rewrite is None:
            return [], []
        old, new = _lines(self._before.graph), _lines(self._now.graph)
        changed = {node.id for node in self._rewrite.changed}
        same = {
            key
            for key in old.keys() & new.keys()
            if _wiring(old[key]) == _wiring(new[key])
            and (key not in changed or (_line(old[key]), _owner(old[key])) == (_line(new[key]), _owner(new[key])))
        }
        before, after = ([_line(node) for key, node in side.items() if key not in same] for side in (old, new))
        return before, after


def _make_room(part: Part, own: Part) -> None:
    """Make a box large enough for one more state of it. The widest texts stand in until a frame replaces them."""

    def widest(texts: Sequence[str]) -> str:
        return max(texts, key=lambda each: text.width(each, 1))

    if (part.label, part.rows) != (own.label, own.rows):
        part.label = widest((part.label, own.label))
        part.rows = tuple(map(widest, itertools.zip_longest(part.rows, own.rows, fillvalue="")))
    if own.children:
        part.kind = own.kind


def _lines(graph: Graph) -> dict[Hashable, Node]:
    """The nodes of a graph and the ends of its blocks, by keys that all its versions share."""
    found: dict[Hashable, Node] = {}
    for node in graph.nodes():
        found[node.id] = node
        found.update(((node.id, at), block.end) for at, block in enumerate(node.blocks))
    return {**found, "return": graph.body.end}


def _wiring(node: Node) -> list[str]:
    return [value.name for value in node.inputs]


def _owner(node: Node) -> int | None:
    return None if node.parent is None else node.parent.id


def _line(node: Node) -> str:
    line = format_node(node)
    return f"return {line.removeprefix('return(')[:-1]}" if node.op == "return" else line


def sketch(rewrite: Rewrite) -> tuple[Outline, dict[Part, Mark]]:
    """The nodes that one rewrite touched, without the rest of their graph."""
    root, names = Part("", "scope", rewrite.rule), Names([""])
    marks: dict[Part, Mark] = {}
    makers: dict[Value, Part] = {}
    for nodes, mark in ((rewrite.added, ADDED), (rewrite.changed, MODIFIED), (rewrite.removed, REMOVED)):
        for node in nodes:
            name = names.claim(f"{node.name} (before)" if node.name in names.taken else node.name)
            rows = [text.clip(text.literal(node.attrs["value"]), attached.ROW_LENGTH)] if node.op in SOURCE_OPS else []
            part = Part(name, "op", text.op_label(node), rows=(*rows, *attached.attribute_rows(node))[:1], node=node)
            marks[part] = mark
            makers.update(dict.fromkeys(node.outputs, part))
    short = text.short_names(value.name for part in marks if part.node for value in part.node.inputs)
    for part, mark in marks.items():
        assert part.node is not None
        for value in part.node.inputs:
            if value not in makers:
                label = text.literal(value.constant) if value.is_constant else short[value.name]
                makers[value] = Part(names.claim(f"%{value.name}"), "input", label, value=value)
                root.children.append(makers[value])
            part.links.append(Link(makers[value], value.name, style="" if mark is MODIFIED else mark.state))
    root.children += marks
    return fold(root), marks
