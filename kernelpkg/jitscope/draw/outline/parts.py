"""Defines the outline: a tree of parts, each of which is a node, an input or output, or a box of further parts."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from jitscope.ir.graph import Node, Value

Kind = Literal["input", "output", "port", "op", "attached", "control", "branch", "scope", "block", "repeat", "slice"]
"""
input, output  of the graph
port           a value that enters or leaves an `if` or a `loop`
op             a node; a composite that is opened has its decomposition inside
attached       a node that shows only as a row of its user, which is its parent
control        an `if`, `loop`, `fork` or `call`, with its body inside
branch         one side of an `if`
scope, block, repeat, slice    made by folding: a module, a piece between two cuts, like siblings, a stretch of nodes
"""
TERMINALS = ("input", "output", "port")


class Link(NamedTuple):
    """A value on its way into a part. `style` is "", "future", "after" (it only orders), "added" or "removed"."""

    source: Part
    name: str
    label: str = ""
    style: str = ""


class Tie(NamedTuple):
    """Parts that became other parts, as in a fusion."""

    label: str
    before: list[Part]
    after: list[Part]


@dataclass(eq=False, slots=True)
class Part:
    """A node, a value at a boundary, or a box of further parts. `name` is unique in its tree."""

    name: str
    kind: Kind
    label: str
    family: str = ""
    rows: tuple[str, ...] = ()
    row_states: tuple[str, ...] = ()  # none, or one for each row, such as "added"
    note: str = ""
    badge: str = ""  # one that a view will paint on it, for which its box keeps room
    scope: str = ""
    node: Node | None = None
    calls: tuple[Node, ...] = ()  # the calls that lead to the node, outermost first
    value: Value | None = None
    links: list[Link] = field(default_factory=list)
    children: list[Part] = field(default_factory=list)
    attached: list[Part] = field(default_factory=list)
    parent: Part | None = None
    dull: bool = False  # a box that opens only when it is asked to
    id: int = 0  # its place in the walk of the tree; those inside it have the ids below `stop`
    stop: int = 0
    size: int = 0  # the ops that show when all of it is open
    count: int = 0  # the nodes in it, attached ones too

    def walk(self) -> Iterator[Part]:
        """This part and all inside it, each box ahead of its contents."""
        return walk([self]) if self.children or self.attached else iter([self])

    def ancestors(self) -> Iterator[Part]:
        """The parts around this one, innermost first."""
        part = self.parent
        while part is not None:
            yield part
            part = part.parent

    def holds(self, other: Part) -> bool:
        return self.id <= other.id < self.stop

    def __repr__(self) -> str:
        return f"<Part {self.kind} {self.name!r}>"


def walk(parts: list[Part]) -> Iterator[Part]:
    """Some parts and all inside them, each box ahead of its contents."""
    stack = parts[::-1]
    while stack:
        part = stack.pop()
        yield part
        if part.children:
            stack.extend(reversed(part.children))
        if part.attached:
            stack.extend(reversed(part.attached))


class Outline:
    """A finished tree, numbered, with its links in arrays so that a scene of it costs little at any size."""

    def __init__(self, root: Part, across: bool = False) -> None:
        """If it runs `across`, its edges lead to the right."""
        self.root, self.across = root, across
        self.dress: Callable[[Any, Any], object] = lambda scene, viewpoint: None
        self.ties: list[Tie] = []
        self.parts = list(root.walk())
        for number, part in enumerate(self.parts):
            part.id, part.stop = number, number + 1
            part.size, part.count = int(part.kind == "op"), int(part.node is not None)
            for inner in (*part.attached, *part.children):
                inner.parent = part
        for part in reversed(self.parts):
            if (parent := part.parent) is not None:
                parent.stop = max(parent.stop, part.stop)
                parent.size += part.size
                parent.count += part.count
        self.named = {part.name: part for part in self.parts}
        self.links = [link for part in self.parts for link in part.links]
        self.sources = np.array([link.source.id for link in self.links], np.int64)
        self.targets = np.array([part.id for part in self.parts for _ in part.links], np.int64)

    @functools.cached_property
    def of_node(self) -> dict[tuple[tuple[Node, ...], Node], Part]:
        """The part of each node, by the calls that lead to it and the node."""
        return {(part.calls, part.node): part for part in self.parts if part.node is not None}

    def dressed(self, dress: Callable[[Any, Any], object]) -> Outline:
        """The same parts in the same places, whose scenes `dress(scene, viewpoint)` alters once they are laid out."""
        outline = copy.copy(self)
        outline.dress = dress
        return outline

    def inside(self, part: Part) -> list[Part]:
        """A part and all that it holds."""
        return self.parts[part.id : part.stop]

    def traced(self, start: Part, way: int) -> list[Part]:
        """The parts that a part's results reach, for a `way` of 1, or that reach it, for -1. It is among them."""
        steps: list[list[int]] = [[] for _ in self.parts]
        ends = list(zip(self.sources.tolist(), self.targets.tolist(), strict=True))
        for part in self.parts:
            if part.node is not None and part.node.op == "fork":
                ends += [(inner.id, part.id) for inner in self.inside(part)[1:]]
            elif part.kind == "control" and part.links:  # its condition
                ends += [(part.id, inner.id) for inner in self.inside(part)[1:]]
            if part.node is not None and part.node.op == "loop" and part.children:  # what it carries comes round again
                ports = {x.name.removeprefix(part.name): x.id for x in part.children if x.kind == "port"}
                turns = ((f":out {at}", f":in {at + 1}") for at in range(len(part.node.outputs)))
                ends += [(ports[old], ports[new]) for old, new in turns if old in ports and new in ports]
        for near, far in (pair[::way] for pair in ends):
            steps[near].append(far)
        found = list(range(start.id, start.stop))
        seen = set(found)
        for at in found:
            fresh = [each for each in dict.fromkeys(steps[at]) if each not in seen]
            seen.update(fresh)
            found += fresh
        return [self.parts[at] for at in found]
