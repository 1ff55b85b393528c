"""Finds how long a task needs the storage of each result, so that the memory plan can reuse it afterwards."""

from __future__ import annotations

from jitscope.analysis.aliases import Aliases, Root
from jitscope.ir.graph import Block, Node, Value


def lifetimes(body: Block, aliases: Aliases) -> dict[Root, tuple[int, int]]:
    """The first and last position at which each root made in a task's body is in use, through views and containers.

    Positions count nodes in order. A root is left out if no interval can hold it: if it may outlive the task or one
    turn of the loop that makes it, or reaches a fork or an error.
    """
    position: dict[Node, int] = {}
    last_inside: dict[Node, int] = {}
    loops: dict[Node, tuple[Node, ...]] = {}  # the loops around each node, outermost first

    def number(block: Block, around: tuple[Node, ...]) -> None:
        for node in (*block, block.end):
            position[node], loops[node] = len(position), around
            if node.op != "fork":
                for inner in node.blocks:
                    number(inner, (*around, node) if node.op == "loop" else around)
            last_inside[node] = len(position) - 1

    number(body, ())
    ends: dict[Root, int] = {}
    unbounded = set(aliases.escaping)

    def note(value: Value, at: Node) -> None:
        """`value` is made or read at a node."""
        for root in aliases.reach(value):
            if root.node not in position:
                continue
            own = loops[root.node]
            if loops[at][: len(own)] != own or at.op in ("fork", "raise") or at is body.end:
                unbounded.add(root)
            else:
                outermost = loops[at][len(own) : len(own) + 1] or (at,)  # a loop may read it again on its next turn
                ends[root] = max(ends.get(root, 0), last_inside[outermost[0]])

    for node in position:
        for value in (*node.inputs, *node.outputs):
            note(value, node)
    return {root: (position[root.node], end) for root, end in ends.items() if root.node and root not in unbounded}
