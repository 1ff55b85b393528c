"""Pairs the nodes that write to a part of an array, such as `out[i] = x`. No result of theirs shows what they did.

Without them, the first op that reads the array would seem to be at fault.
"""

from __future__ import annotations

import collections
from typing import NamedTuple

from jitscope.analysis.aliases import alias_of
from jitscope.checks.matching.values import RunValues
from jitscope.checks.verdict.blocks import Blocks
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import Piece, ReplayFailed, written_views
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.ir.graph import Node, Value
from jitscope.ops.record import Alias


class Write(NamedTuple):
    """A node of each side, and the arrays that they write to."""

    nodes: tuple[Node, Node]
    arrays: tuple[Value, Value]


class Suspects(NamedTuple):
    """What writes do on the way to a faulty step, to the arrays that the two sides leave different."""

    writes: list[Write]
    unpaired: dict[Value, Value]  # the arrays that they write to in unlike ways


def suspects_of(blocks: Blocks, step: Step) -> Suspects:
    inside, found = blocks.inside, Suspects([], {})
    first, second = (_writers(inside.values[at], step.pieces[at]) for at in (0, 1))
    for old, mine in first.items():
        if (new := blocks.suggested(old)) is None:
            continue
        if [x.shape for x in inside.values[1].entries(new)[:1]] != [inside.values[0].entries(old)[0].shape]:
            continue
        if (differ := _end_differently(inside, step, old, new)) is False:
            continue
        theirs = second.get(new, [])
        if len(mine) == len(theirs) and all(map(blocks.loops_are_alike, mine, theirs)):
            found.writes.extend(Write(each, (old, new)) for each in zip(mine, theirs, strict=True))
        elif differ:
            found.unpaired[old] = new
    return found


def _writers(values: RunValues, piece: Piece) -> dict[Value, list[Node]]:
    """By the array that they write to. One that gives the whole array, as `x += 1` does, has a pair already."""
    found = collections.defaultdict(list)
    for node in (inner for top in piece.nodes for inner in top.subtree()):
        if views := written_views(node):
            entries = values.entries(views[-1])
            if entries and entries[0].shape is not None and (views[1:] or alias_of(node) is Alias.WRITE):
                found[views[-1]].append(node)
    return found


def _end_differently(inside: Inside, step: Step, old: Value, new: Value) -> bool | None:
    """Whether two arrays differ after a step, on the same operands. None if no replay can tell."""
    splice, arrays = inside.splice, (old, new)
    if any(
        x not in side.graph.inputs and x.node not in side.position for x, side in zip(arrays, splice.sides, strict=True)
    ):
        return None  # it is made within a block
    try:
        ends = [
            splice.replays[at].compute(step.pieces[at]._replace(end=arrays[at], writes=True), given)
            for at, given in enumerate((splice.given_for(step), splice.own(1)))
        ]
    except ReplayFailed:
        return None
    return worst(deviations(*ends)) > step.format.floors[0]
