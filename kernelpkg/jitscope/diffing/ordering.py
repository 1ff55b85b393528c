"""The one way in which the order of nodes counts in a diff: writes and visible effects must keep theirs."""

from __future__ import annotations

from collections.abc import Hashable

from jitscope.analysis.aliases import Aliases, alias_of
from jitscope.diffing.pairing import Pairing
from jitscope.ir.graph import Node
from jitscope.ops.record import OPAQUE, Alias, Effect, record


def broken_orders(pairs: Pairing) -> dict[Node, Node]:
    """The nodes of the first graph that must follow another node, and precede it in the second, each with that node."""
    a, position = pairs.a, pairs.b.position
    kept = [node for node in a.nodes if node in pairs.nodes and not pairs.in_other_blocks(node, pairs.nodes[node])]
    now = {node: position[pairs.nodes[node]] for node in kept}
    if list(now.values()) == sorted(now.values()):
        return {}
    aliases = Aliases(a.graph) if any(map(_may_write, a.nodes)) else None
    writers: dict[Hashable, Node] = {}  # by block and storage: of the writers so far, the one that now runs last
    users: dict[Hashable, Node] = {}  # the same for readers and writers together
    broken = {}
    for node in kept:
        writes: list[Hashable] = [(node.block, root) for root in aliases.writes(node)] if aliases else []
        reads: list[Hashable] = [(node.block, root) for root in aliases.reads(node)] if aliases else []
        if any(map(_is_seen, node.subtree())):
            writes.append(node.block)
        for latest, places in ((writers, reads), (users, writes)):
            for place in places:
                if place in latest and now[latest[place]] > now[node]:
                    broken[node] = latest[place]
        for latest, places in ((writers, writes), (users, reads + writes)):
            for place in places:
                latest[place] = max(latest.get(place, node), node, key=now.__getitem__)
    return broken


def _may_write(node: Node) -> bool:
    return node.op == "call" or "out" in node.keywords or alias_of(node) in (Alias.UPDATE, Alias.WRITE, Alias.UNKNOWN)


def _is_seen(node: Node) -> bool:
    """Whether a node prints or raises. Waits and the ops of unknown domains may be listed in any order."""
    op = record(node)
    return op.effect is Effect.VISIBLE and node.op != "wait" and op is not OPAQUE
