"""Which node of one graph is which node of the other.

Evidence is used from the strongest down: node ids, output names, equal ancestors and descendants, and then the
neighbourhood. The last is a best-first search: every new pair proposes its producers and its users, and the proposal
with the most in its favour is taken next, so a doubtful pair waits until its neighbours have been settled.

Only nodes of one op are paired. What is left over becomes the regions of jitscope.debug.diffing.regions.
"""

from __future__ import annotations

import collections
import heapq
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from jitscope.diffing.pairing import Pairing, Partition, bucket_pairs
from jitscope.diffing.provenance import Provenance
from jitscope.diffing.side import Fingerprint, Side
from jitscope.ir.graph import SOURCE_OPS, Node, Value

# What speaks for a pair. Each equal hash of the surroundings adds one more.
_SAME_LABEL = 2
_SAME_CONSTANTS = 2
_SAME_WEIGHT = 4
_SAME_NEIGHBOUR = 3
_MOVED_OPERAND = 2
_ENOUGH = 4
_RIVALRY = 8  # how far back in the queue a proposal goes if it is one of several for the same node

_FEW = 8  # up to this many users of a value, or operands of a node, are looked at one by one
_CLEARLY_CLOSER = 0.8
_ROUNDS = 4  # of seeding the gaps between pairs

_KEYS: tuple[Callable[[Fingerprint], Hashable], ...] = (
    lambda mark: mark,
    lambda mark: mark.own + mark.past[-2] - mark.future[-2],
    lambda mark: mark.own + mark.future[-2],
    lambda mark: mark.own + mark.past[-2],
    lambda mark: mark.own,
)


def match(a: Side, b: Side, provenance: Provenance) -> Pairing:
    """Pair two graphs. Names that contradict the structure are dropped if the graphs are much closer without them."""
    named = _Matcher(a, b, provenance, use_names=True).run()
    if not named.names_in_doubt():
        return named
    nameless = _Matcher(a, b, provenance, use_names=False).run()
    return nameless if nameless.distance() < _CLEARLY_CLOSER * named.distance() else named


class _Matcher:
    def __init__(self, a: Side, b: Side, provenance: Provenance, use_names: bool) -> None:
        self.a, self.b, self.provenance = a, b, provenance
        self.pairs = Pairing(a, b, use_names)
        self.rewritten: set[Node] = set()  # nodes known to have become, or to come from, something else
        self.queue: list[tuple[int, int, int, Node, Node]] = []  # priority, ticket, score and the pair
        self.tickets = itertools.count()

    def run(self) -> Pairing:
        pairs = self.pairs
        pairs.add_blocks(self.a.graph.body, self.b.graph.body)
        self.by_id()
        namesakes = self.by_name() if pairs.use_names else []
        if self.has_candidates():
            self.by_structure()
        for old, new in namesakes:
            pairs.add_values(old, new)
        pairs.complete()
        return pairs

    def has_candidates(self) -> bool:
        """Whether both graphs have an unpaired node of some op."""
        left, right = self.pairs.unpaired()
        return not {node.op for node in left}.isdisjoint(node.op for node in right)

    def by_id(self) -> None:
        ids = {node.id: node for node in self.b.position}
        for old in self.a.position:
            new = ids.get(old.id)
            if new is not None and new.op == old.op:
                self.pairs.add(old, new)
        for made, origin in self.provenance.links(*self.pairs.unpaired()):
            self.rewritten.update((made, origin))

    def by_name(self) -> list[tuple[Value, Value]]:
        """Pair the nodes of one op whose outputs share a name, and give all the values that share one."""
        left, right = self.pairs.unpaired()
        named = {value.name: value for node in right for value in node.outputs}
        namesakes = [(value, named[value.name]) for node in left for value in node.outputs if value.name in named]
        for old, new in namesakes:
            assert old.node is not None and new.node is not None
            if old.node.op != new.node.op or old.node in self.rewritten or new.node in self.rewritten:
                self.rewritten.update((old.node, new.node))
            elif self.pairs.are_free(old.node, new.node):
                self.pairs.add(old.node, new.node)
        return namesakes

    def by_structure(self) -> None:
        pairs, marks_a, marks_b = self.pairs, self.a.fingerprints, self.b.fingerprints
        for old, new in bucket_pairs(*pairs.unpaired(), marks_a.__getitem__, marks_b.__getitem__, unique=True):
            pairs.add(old, new)
        if not self.has_candidates():
            return
        for old, new in list(pairs.nodes.items()):
            if old.op not in SOURCE_OPS:
                self.offer_neighbours(old, new)
        self.offer_around(self.a.graph.body.end, self.b.graph.body.end, self.a.graph.inputs)
        self.offer_alike(*pairs.unpaired(), _KEYS[:1])
        self.offer_alike(self.a.nodes, self.b.nodes, _KEYS[1:], unique=True)
        self.drain()
        for _ in range(_ROUNDS):
            if self.has_candidates():
                for left, right in self.gaps():
                    self.offer_alike(left, right, _KEYS[1:])
                    self.offer_in_order(left, right)
            if not self.drain():
                break

    def gaps(self) -> Iterator[tuple[list[Node], list[Node]]]:
        """The connected stretches of unpaired nodes, each with the one that stands in its place in the other graph."""
        left, right = self.pairs.unpaired()
        loose = {*left, *right}
        parts: Partition[Node] = Partition()
        for node in (*left, *right):
            for neighbour in (*(value.node for value in node.inputs), node.parent):
                if neighbour in loose:
                    parts.join(node, neighbour)
        for old, new in self.pairs.operand_pairs():
            if old.node in loose and new.node in loose:
                parts.join(old.node, new.node)
        counterparts = parts.groups(right)
        return ((nodes, counterparts[root]) for root, nodes in parts.groups(left).items() if root in counterparts)

    def drain(self) -> bool:
        """Take proposals, the best first, until none is good enough. Tells whether any was taken."""
        count = len(self.pairs.nodes)
        while self.queue:
            priority, _, promised, old, new = heapq.heappop(self.queue)
            if not self.pairs.are_free(old, new):
                continue
            if self.score(old, new) < promised:
                self.offer(old, new, has_rivals=priority != -promised)
            else:
                self.pairs.add(old, new)
                self.offer_neighbours(old, new)
        return len(self.pairs.nodes) > count

    def offer(self, old: Node, new: Node, has_rivals: bool) -> None:
        if old.op == new.op and self.pairs.are_free(old, new) and (score := self.score(old, new)) >= _ENOUGH:
            heapq.heappush(self.queue, (_RIVALRY * has_rivals - score, next(self.tickets), score, old, new))

    def offer_alike(
        self,
        left: Sequence[Node],
        right: Sequence[Node],
        keys: Iterable[Callable[[Fingerprint], Hashable]],
        unique: bool = False,
    ) -> None:
        marks_a, marks_b = self.a.fingerprints, self.b.fingerprints
        found: dict[tuple[Node, Node], None] = {}
        for key in keys:
            keys_a = {node: key(marks_a[node]) for node in left}
            keys_b = {node: key(marks_b[node]) for node in right}
            found.update(dict.fromkeys(bucket_pairs(left, right, keys_a.__getitem__, keys_b.__getitem__, unique)))
        for old, new in found:
            self.offer(old, new, has_rivals=not unique)

    def offer_in_order(self, left: list[Node], right: list[Node]) -> None:
        """Of like nodes that a gap holds equally often before and after, propose the first with the first and so on."""
        counts = collections.Counter(map(self.a.label, left))
        counts.subtract(map(self.b.label, right))
        for old, new in bucket_pairs(left, right, self.a.label, self.b.label):
            if counts[self.a.label(old)] == 0:
                self.offer(old, new, has_rivals=False)

    def offer_neighbours(self, old: Node, new: Node) -> None:
        self.offer_around(old, new, old.outputs)
        for old_block, new_block in zip(old.blocks, new.blocks, strict=False):
            self.offer_around(old_block.end, new_block.end, old_block.inputs)

    def offer_around(self, old: Node, new: Node, values: Iterable[Value]) -> None:
        """Propose the producers of two paired nodes, and the users of `values` and of their partners."""
        pairs = self.pairs
        left = [value.node for value in old.inputs if value.node and value.node.op not in SOURCE_OPS]
        right = [value.node for value in new.inputs if value.node and value.node.op not in SOURCE_OPS]
        self.offer_among(left, right)
        for value in values:
            if value in pairs.values:
                self.offer_among(value.users(), pairs.values[value].users())

    def offer_among(self, left: list[Node], right: list[Node]) -> None:
        left = [node for node in dict.fromkeys(left) if node not in self.pairs.nodes and node.op != "return"]
        if not left:
            return
        right = [node for node in dict.fromkeys(right) if node not in self.pairs.nodes_back and node.op != "return"]
        if len(left) * len(right) <= _FEW * _FEW:
            candidates: Iterable[tuple[Node, Node]] = itertools.product(left, right)
        else:
            self.offer_alike(left, right, _KEYS)
            candidates = bucket_pairs(left, right, operator.attrgetter("op"), operator.attrgetter("op"))
        ops = [node.op for node in (*left, *right)]
        counts = collections.Counter(ops) if len(ops) > 2 else {}
        for old, new in candidates:
            self.offer(old, new, has_rivals=counts.get(old.op, 0) > 2)

    def score(self, old: Node, new: Node) -> int:
        a, b, pairs = self.a, self.b, self.pairs
        x, y = a.fingerprints[old], b.fingerprints[new]
        if (old in self.rewritten or new in self.rewritten) and not pairs.compute_alike(old, new):
            return 0
        score = sum(map(operator.eq, x.past + x.future, y.past + y.future))
        score += _SAME_LABEL * (a.label(old) == b.label(new)) + _SAME_CONSTANTS * (x.own == y.own)
        for mine, theirs in zip(old.inputs[:_FEW], new.inputs, strict=False):
            if mine in a.content:
                score += _SAME_WEIGHT * (mine in a.weights and a.content[mine] == b.content.get(theirs))
            elif (partner := pairs.values.get(mine)) is theirs:
                score += _SAME_NEIGHBOUR
            elif partner is not None and partner in new.inputs[:_FEW]:
                score += _MOVED_OPERAND
            elif partner is not None and theirs in pairs.values_back:
                score -= _SAME_NEIGHBOUR
        if pairs.in_other_blocks(old, new):
            score -= 2 * _SAME_NEIGHBOUR
        return score + self.user_score(old, new) + (pairs.use_names and old.name == new.name)

    def user_score(self, old: Node, new: Node) -> int:
        pairs = self.pairs
        mine = {pairs.nodes.get(user) for value in old.outputs for user, _ in _few_uses(value)} - {None}
        theirs = {user for value in new.outputs for user, _ in _few_uses(value) if user in pairs.nodes_back}
        if not mine or not theirs:
            return 0
        return -_SAME_NEIGHBOUR if mine.isdisjoint(theirs) else _SAME_NEIGHBOUR


def _few_uses(value: Value) -> Iterable[tuple[Node, int]]:
    return itertools.islice(value.uses, _FEW)
