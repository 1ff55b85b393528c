"""Cuts what a pairing left over into regions, each of which is one change.

A region grows from its results towards its inputs. Paired values are where regions begin, and a node joins the
region that holds all its users. So what several regions share, such as an attention mask, does not weld them into one.
A region that is still too large to take in is cut again: between the fusions that it strings together, and then
between its work and the arithmetic on constants that prepared that work.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field

from jitscope.diffing.pairing import Pairing, Partition, bucket_pairs
from jitscope.diffing.provenance import Provenance
from jitscope.diffing.side import Side
from jitscope.ir.graph import SOURCE_OPS, Node, Value

LARGE = 20
"""A region of more nodes than this, constants and both graphs counted, is cut again where that is possible."""


@dataclass
class Region:
    """Nodes of the first graph, and those that stand in their place in the second, each in graph order."""

    before: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    pooled: bool = False  # constants that were merged with their equals, or split from them
    prepared: bool = False  # constants, and arithmetic on them, that served a region which no longer needs them

    def __len__(self) -> int:
        return len(self.before) + len(self.after)


def find_regions(pairs: Pairing, provenance: Provenance, modified: Collection[Node]) -> list[Region]:
    """The regions of all unpaired nodes, and of the `modified` nodes of the first graph with their partners."""
    regions = _grow(pairs, provenance, modified)
    seams = [seam for region in regions if len(region) > LARGE for seam in _seams(pairs, region)]
    for old, new in seams:
        pairs.add_values(old, new)
    if seams:
        regions = _grow(pairs, provenance, modified)
    return [part for region in regions for part in _without_preparation(pairs, region)]


def _seams(pairs: Pairing, region: Region) -> Iterator[tuple[Value, Value]]:
    """Where one fusion ends and the next begins: at the operands of the nth `Conv` and of the nth `FusedConv`."""
    left = [node for node in region.before if node not in pairs.a.shape_arithmetic and node.inputs]
    right = [node for node in region.after if node not in pairs.b.shape_arithmetic and node.inputs]
    for word in dict.fromkeys(node.op.rpartition("::")[2] for node in (*left, *right)):
        mine, theirs = (_places_in_line(nodes, word) for nodes in (left, right))
        if len(mine) == len(theirs) > 1:
            for old, new in bucket_pairs(list(mine), list(theirs), mine.__getitem__, theirs.__getitem__, unique=True):
                yield old.inputs[0], new.inputs[0]


def _places_in_line(nodes: list[Node], word: str) -> dict[Node, Hashable]:
    """For each node with a word in its op: how many such nodes lead to it, and the shape of its second operand."""
    depth: dict[Node | None, int] = {}
    for node in nodes:
        depth[node] = max(depth.get(value.node, 0) for value in node.inputs) + (word in node.op)
    return {node: (depth[node], *(value.shape for value in node.inputs[1:2])) for node in nodes if word in node.op}


def _without_preparation(pairs: Pairing, region: Region) -> list[Region]:
    if len(region) <= LARGE:
        return [region]
    static = {node for node in region.before if node in pairs.a.static and node not in pairs.nodes}
    steps = {node for node in static if node.op not in SOURCE_OPS}
    if not steps or len(static) == len(region.before):
        return [region]
    steps |= static.intersection(value.node for node in steps for value in node.inputs)
    work = Region([node for node in region.before if node not in steps], region.after)
    return [Region([node for node in region.before if node in steps], prepared=True), work]


def _grow(pairs: Pairing, provenance: Provenance, modified: Collection[Node]) -> list[Region]:
    a, b = pairs.a, pairs.b
    changed = {node: pairs.nodes[node] for node in modified}
    left = [node for node in a.position if node not in pairs.nodes]
    right = [node for node in b.position if node not in pairs.nodes_back]
    loose = {*left, *right}
    parts: Partition[Node] = Partition()
    anchored: set[Node] = set()

    def tie(old: Node, new: Node) -> None:
        parts.join(old, new)
        anchored.update((old, new))

    for old, new in changed.items():
        tie(old, new)
    for made, origin in provenance.links(left, right):
        tie(made, origin)
    twins: dict[Node, Node] = {}
    for mine, theirs in (*pairs.values.items(), *pairs.operand_pairs()):
        if mine.node is None or theirs.node is None or not (mine.node in loose or theirs.node in loose):
            continue
        if mine in a.content and theirs in b.content:
            if pairs.agree(mine, theirs):
                twins.setdefault(mine.node, theirs.node)
                twins.setdefault(theirs.node, mine.node)
        elif mine.node in loose and theirs.node in loose and _stand_for_each_other(pairs, mine, theirs):
            tie(mine.node, theirs.node)

    members = loose | {*changed, *changed.values()}
    shared: dict[frozenset[Node], Node] = {}
    pooled = (twins.keys() & loose) - anchored
    for side, nodes in ((a, left), (b, right)):
        for node in reversed(nodes):
            if node.parent in loose:
                parts.join(node, node.parent)
                pooled.discard(node)
            elif node not in anchored and node not in pooled:
                _join_users(side, node, members, loose, parts, shared)
    for old, new in changed.items():
        for node in (old, new):
            for neighbour in _absorbed(node, gained_operands=len(old.inputs) != len(new.inputs)):
                if neighbour in loose:
                    parts.join(neighbour, node)
    for node in pooled:
        parts.join(node, twins[node])

    regions: dict[Node, Region] = {}
    for root, nodes in parts.groups(node for node in a.position if node in members).items():
        regions.setdefault(root, Region()).before = nodes
    for root, nodes in parts.groups(node for node in b.position if node in members).items():
        regions.setdefault(root, Region()).after = nodes
    for region in regions.values():
        region.pooled = pooled.issuperset(region.before + region.after)
    return list(regions.values())


def _stand_for_each_other(pairs: Pairing, mine: Value, theirs: Value) -> bool:
    """A pooled constant stands for many folded computations, and is listed with only one."""
    if pairs.values.get(mine) is not theirs and (mine in pairs.a.content or theirs in pairs.b.content):
        pairs.add_values(mine, theirs)
        return pairs.values.get(mine) is theirs
    return True


def _absorbed(node: Node, gained_operands: bool) -> list[Node]:
    """The neighbours whose work a modified node may have taken over, as one transpose does of another."""
    producers = [value.node for value in node.inputs if value.node and len(value.uses) == 1]
    users = [user for value in node.outputs if len(value.uses) == 1 for user in value.users()]
    return [other for other in (*producers, *users) if other.op == node.op or (gained_operands and other in users)]


def _join_users(
    side: Side,
    node: Node,
    members: set[Node],
    loose: set[Node],
    parts: Partition[Node],
    shared: dict[frozenset[Node], Node],
) -> None:
    """Put a node into the region of its users, or with the other nodes that serve the same several regions."""
    users = [user for value in node.outputs for user, _ in value.uses]
    users = [user.parent or user if user.op == "return" else user for user in users]
    if node.op in SOURCE_OPS:
        if served := [user for user in users if user in members]:
            parts.join(node, served[0])
        return
    shapes = side.shape_arithmetic
    if node not in shapes:
        users = [user for user in users if user not in shapes] or users
    elif node not in side.static and any(user not in shapes for user in users):
        return  # shape arithmetic is a change of its own, which keeps it out of the way of the one that it served
    if not users or not loose.issuperset(users):
        return
    roots = frozenset(map(parts.find, users))
    parts.join(node, users[0] if len(roots) == 1 else shared.setdefault(roots, node))
