"""The stack of a node: the forks, calls, branches and loops that it stands in."""

from __future__ import annotations

from dataclasses import dataclass, field

from jitscope.ir.graph import SOURCE_OPS, Node


@dataclass(frozen=True)
class Frame:
    """`kind` is "fork", "call" (a module too), "if" or "loop". `last` is the node with which it ends."""

    kind: str
    name: str
    last: Node = field(repr=False)
    turn: int | None = field(default=None, compare=False)  # of a loop, from 0


def stack_of(node: Node, turns: tuple[int, ...]) -> list[Frame]:
    """The frames around a node, outermost first, given the turn of each loop around it."""
    around = [node]
    while around[-1].parent is not None:
        around.append(around[-1].parent)
    frames: list[Frame] = []
    outer: list[str] = []
    for each in reversed(around):
        parts = each.scope.split("/") if each.scope else []
        for depth in range(len(outer) if parts[: len(outer)] == outer else 0, len(parts)):
            frames.append(Frame("call", parts[depth], _last_in_scope(each, "/".join(parts[: depth + 1]))))
        outer = parts
        if each is not node:
            loops = sum(frame.kind == "loop" for frame in frames)
            turn = turns[loops] if each.op == "loop" and loops < len(turns) else None
            frames.append(
                Frame(each.op, each.name, _ops(each.blocks[0].end.next)[-1] if each.op == "fork" else each, turn)
            )
    return frames


def _ops(first: Node) -> list[Node]:
    """The ops of a block from one on."""
    found, node = [], first
    while node.op != "return":
        found += [] if node.op in SOURCE_OPS else [node]
        node = node.next
    return found


def _last_in_scope(node: Node, scope: str) -> Node:
    last = node
    while (node := node.next).op != "return":
        if f"{node.scope}/".startswith(f"{scope}/"):
            last = last if node.op in SOURCE_OPS else node
        elif node.op not in SOURCE_OPS:
            break
    return last
