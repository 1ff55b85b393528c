"""The correspondence between two graphs, and what follows from it for their operands and constants."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from jitscope.diffing.side import Side
from jitscope.ir.graph import SOURCE_OPS, Block, Node, Value
from jitscope.ir.types import Tensor

T = TypeVar("T")

_name = operator.attrgetter("name")


def bucket_pairs(
    left: Sequence[T],
    right: Sequence[T],
    left_key: Callable[[T], Hashable],
    right_key: Callable[[T], Hashable],
    unique: bool = False,
) -> Iterator[tuple[T, T]]:
    """Pair items of equal keys in order. With `unique`, only where each side has one item with the key."""
    if not left or not right:
        return
    first: dict[Hashable, int] = {}  # the position in `right` of the next item with each key, or -1
    following = [-1] * len(right)
    for at in reversed(range(len(right))):
        key = right_key(right[at])
        following[at], first[key] = first.get(key, -1), at
    keys = list(map(left_key, left))
    counts = collections.Counter(keys) if unique else {}
    for item, key in zip(left, keys, strict=True):
        at = first.get(key, -1)
        if at >= 0 and not (unique and (counts[key] > 1 or following[at] >= 0)):
            first[key] = following[at]
            yield item, right[at]


def share_names(left: Sequence[Value], right: Sequence[Value]) -> bool:
    """Whether one graph has all the names that the other has for its inputs, or for its outputs.

    Callers pass and fetch by those names, so they bind, however much closer the graphs would be without them.
    """
    mine, theirs = set(map(_name, left)), set(map(_name, right))
    return mine <= theirs or theirs <= mine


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
        by_name = by_name or (old.owner is None and share_names(old.inputs, new.inputs))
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
        same_form = len(left) == len(right) and old.keywords == new.keywords
        if same_form and sum(map(self.agree, left, right)) >= len(left) - 1:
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

        def rest(key: Callable[[Side, Value], Hashable]) -> Iterator[tuple[Value, Value]]:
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
        if self.use_names:  # for arrays only: the names of Python literals are made up by the compiler
            namesakes = rest(lambda side, value: (value.name, value.type))
            add_sources((old, new) for old, new in namesakes if isinstance(old.type, Tensor))
        add_sources(rest(lambda side, value: side.content[value]))

    def names_in_doubt(self) -> bool:
        """Whether some name may stand for one thing in `a` and for another in `b`."""
        if [self.values.get(value) for value in self.a.graph.inputs] != self.b.graph.inputs:
            return True
        named = {value.name: node for node in self.b.nodes for value in node.outputs}
        found = ((old, named.get(value.name)) for old in self.a.nodes for value in old.outputs)
        namesakes = [(old, new) for old, new in found if new is not None and new.id != old.id]
        if not namesakes:
            return False
        spare_a, spare_b = ({node.op for node in nodes} for nodes in self.unpaired())
        if any(self.nodes.get(old) is not new and (old.op in spare_b or new.op in spare_a) for old, new in namesakes):
            return True
        return not all(self.compute_alike(old, new) for old, new in self.nodes.items() if old.op not in SOURCE_OPS)

    def distance(self) -> int:
        """How much of the two graphs this pairing leaves unexplained."""
        a, b = self.a, self.b
        cost = sum(map(len, self.unpaired()))
        for old, new in self.nodes.items():
            if old.op in SOURCE_OPS:
                continue
            cost += a.label(old) != b.label(new) or len(old.inputs) != len(new.inputs)
            for mine, theirs in zip(old.inputs, new.inputs, strict=False):
                if mine in a.content or theirs in b.content:
                    cost += a.content.get(mine) != b.content.get(theirs)
                else:
                    cost += self.values.get(mine) is not theirs
        inputs = [self.values.get(value) for value in a.graph.inputs]
        return cost + (inputs != b.graph.inputs)
