"""The correspondence between two graphs, and what follows from it for their operands and constants."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from jitscope.debug.side import Side
from jitscope.ir.graph import Block, Node, Value

T = TypeVar("T")

_name = operator.attrgetter("name")


def bucket_pairs(
    left: Iterable[T],
    right: Iterable[T],
    left_key: Callable[[T], Hashable],
    right_key: Callable[[T], Hashable],
    unique: bool = False,
) -> list[tuple[T, T]]:
    """Pair items of equal keys in order. With `unique`, only where each side has one item with the key."""
    buckets: dict[Hashable, tuple[list[T], list[T]]] = {}
    for item in left:
        buckets.setdefault(left_key(item), ([], []))[0].append(item)
    for item in right:
        if (bucket := buckets.get(right_key(item))) is not None:
            bucket[1].append(item)
    chosen = (bucket for bucket in buckets.values() if not unique or len(bucket[0]) == len(bucket[1]) == 1)
    return [pair for bucket in chosen for pair in zip(*bucket, strict=False)]


class Partition(Generic[T]):
    """Disjoint sets. An item that was never joined is a set of its own."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find(self, item: T) -> T:
        root = item
        while root in self._parents:
            root = self._parents[root]
        while item is not root:
            self._parents[item], item = root, self._parents[item]
        return root

    def join(self, item: T, other: T) -> None:
        item, other = self.find(item), self.find(other)
        if item is not other:
            self._parents[item] = other

    def groups(self, items: Iterable[T]) -> dict[T, list[T]]:
        found: dict[T, list[T]] = {}
        for item in items:
            found.setdefault(self.find(item), []).append(item)
        return found


class Pairing:
    """One-to-one maps from the nodes and values of `a` to those of `b`, and back.

    The `end` nodes of paired blocks are paired too. Two values can be paired although their producers are not: they
    are then the results of a region and of what took its place.
    """

    def __init__(self, a: Side, b: Side, use_names: bool) -> None:
        self.a, self.b, self.use_names = a, b, use_names
        self.nodes: dict[Node, Node] = {}
        self.nodes_back: dict[Node, Node] = {}
        self.values: dict[Value, Value] = {}
        self.values_back: dict[Value, Value] = {}

    def are_free(self, old: Node, new: Node) -> bool:
        return old not in self.nodes and new not in self.nodes_back

    def unpaired(self) -> tuple[list[Node], list[Node]]:
        """The computing nodes of each graph that have no partner."""
        left = [node for node in self.a.nodes if node not in self.nodes]
        return left, [node for node in self.b.nodes if node not in self.nodes_back]

    def add(self, old: Node, new: Node) -> None:
        self.nodes[old], self.nodes_back[new] = new, old
        self._add_ports(old.outputs, new.outputs, self.use_names and len(old.outputs) != len(new.outputs))
        for blocks in zip(old.blocks, new.blocks, strict=False):
            self.add_blocks(*blocks)

    def add_blocks(self, old: Block, new: Block) -> None:
        self.nodes[old.end], self.nodes_back[new.end] = new.end, old.end
        by_name = self.use_names and (old.owner is None or len(old.inputs) != len(new.inputs))
        self._add_ports(old.inputs, new.inputs, by_name)

    def _add_ports(self, left: Sequence[Value], right: Sequence[Value], by_name: bool) -> None:
        if by_name:
            for old, new in bucket_pairs(left, right, _name, _name):
                self.add_values(old, new)
            left = [value for value in left if value not in self.values]
            right = [value for value in right if value not in self.values_back]
        for old, new in zip(left, right, strict=False):
            self.add_values(old, new)

    def add_values(self, old: Value, new: Value) -> None:
        if old not in self.values and new not in self.values_back:
            self.values[old], self.values_back[new] = new, old

    def dissolve(self, old: Node) -> None:
        """Part two nodes. Their outputs stay paired."""
        del self.nodes_back[self.nodes.pop(old)]

    def agree(self, old: Value, new: Value) -> bool:
        """Whether two operands are partners, or equal constants."""
        return self.values.get(old) is new or self.a.content.get(old, 0) == self.b.content.get(new)

    def compute_alike(self, old: Node, new: Node) -> bool:
        """Whether two nodes apply one op to the same operands."""
        same_form = self.a.label(old) == self.b.label(new) and len(old.inputs) == len(new.inputs)
        return same_form and all(map(self.agree, old.inputs, new.inputs))

    def in_other_blocks(self, old: Node, new: Node) -> bool:
        """Whether two nodes stand in blocks that both graphs have, and not in the same one."""
        assert old.block is not None and new.block is not None
        partner = self.nodes.get(old.block.end)
        return partner is not None and partner is not new.block.end and new.block.end in self.nodes_back

    def align(self, old: Node, new: Node) -> list[tuple[int | None, int | None]]:
        """Which input of `old` is which of `new`, by their positions. None stands where a node lacks the input."""
        left, right = old.inputs, new.inputs
        if len(left) == len(right) and old.keywords == new.keywords and all(map(self.agree, left, right)):
            return [(slot, slot) for slot in range(len(left))]
        mine, theirs = list(range(len(old.operands))), list(range(len(new.operands)))
        found = {i: i for i in mine[: len(theirs)] if self.agree(left[i], right[i])}

        def pair_rest(left_key: Callable[[int], Hashable], right_key: Callable[[int], Hashable]) -> None:
            taken = set(found.values())
            rest = [i for i in mine if i not in found], [j for j in theirs if j not in taken]
            found.update(bucket_pairs(*rest, left_key, right_key))

        pair_rest(
            lambda i: self.a.content.get(left[i]) or self.values.get(left[i]),
            lambda j: self.b.content.get(right[j]) or right[j],
        )
        pair_rest(lambda i: None, lambda j: None)
        keywords = {name: j for j, name in enumerate(new.keywords, len(theirs))}
        found.update((i, keywords[name]) for i, name in enumerate(old.keywords, len(mine)) if name in keywords)
        taken = set(found.values())
        gained = [(None, j) for j in range(len(right)) if j not in taken]
        return [*((i, found.get(i)) for i in range(len(left))), *gained]

    def operand_pairs(self) -> Iterator[tuple[Value, Value]]:
        """The values that paired nodes read in the same place, where they are not partners."""
        for old, new in list(self.nodes.items()):
            if [self.values.get(value) for value in old.inputs] != new.inputs:
                for i, j in self.align(old, new):
                    if i is not None and j is not None and self.values.get(old.inputs[i]) is not new.inputs[j]:
                        yield old.inputs[i], new.inputs[j]

    def complete(self) -> None:
        """Once the computing nodes are paired, pair the constants, and the results of regions."""
        a, b = self.a, self.b
        opposite = list(self.operand_pairs())
        for old, new in opposite:
            if old.node and new.node and old not in a.content and new not in b.content:
                self.add_values(old, new)

        def add_sources(candidates: Iterable[tuple[Value, Value]]) -> None:
            for old, new in candidates:
                if old not in self.values and new not in self.values_back:
                    assert old.node is not None and new.node is not None
                    self.add(old.node, new.node)

        def rest(key: Callable[[Side, Value], Hashable]) -> list[tuple[Value, Value]]:
            left = [value for value in a.content if value not in self.values]
            right = [value for value in b.content if value not in self.values_back]
            return bucket_pairs(left, right, lambda value: key(a, value), lambda value: key(b, value))

        opposite = [(old, new) for old, new in opposite if old in a.content and new in b.content]
        equal = [(old, new) for old, new in opposite if self.agree(old, new)]
        add_sources((old, new) for old, new in equal if old.name == new.name)
        add_sources(equal)
        # A constant that some user still reads unchanged was pooled, and so is no candidate for an edit.
        pooled = {value for pair in equal for value in pair}
        add_sources(pair for pair in opposite if pooled.isdisjoint(pair))
        if self.use_names:
            add_sources(pair for pair in rest(lambda side, value: (value.name, value.type)) if self._kept(*pair))
        add_sources(rest(lambda side, value: side.content[value]))

    def _kept(self, old: Value, new: Value) -> bool:
        """Whether two constants of one name are one constant. A name that the compiler made up proves nothing."""
        return self.agree(old, new) or not (old.name == "c" or old.name.startswith("c."))

    def names_in_doubt(self) -> bool:
        """Whether some name stands for one thing in `a` and for another in `b`."""
        named = {value.name: value for value in self.b.graph.values()}
        if [self.values.get(value) for value in self.a.graph.inputs] != self.b.graph.inputs:
            return True
        for old in self.a.nodes:
            namesake = named.get(old.outputs[0].name) if old.outputs else None
            new = namesake.node if namesake else None
            if new is not None and new.id != old.id and not self.compute_alike(old, new):
                return True
        return False

    def distance(self) -> int:
        """How much of the two graphs this pairing leaves unexplained."""
        a, b = self.a, self.b
        costs: collections.Counter[str] = collections.Counter()
        costs["unpaired"] = sum(map(len, self.unpaired()))
        for old, new in self.nodes.items():
            if old.outputs and old.outputs[0] in a.content:
                continue
            costs["label"] += a.label(old) != b.label(new) or len(old.inputs) != len(new.inputs)
            for mine, theirs in zip(old.inputs, new.inputs, strict=False):
                if mine in a.content or theirs in b.content:
                    costs["operand"] += a.content.get(mine) != b.content.get(theirs)
                else:
                    costs["operand"] += self.values.get(mine) is not theirs
        inputs = [self.values.get(value) for value in a.graph.inputs]
        return costs.total() + (inputs != b.graph.inputs)
