"""Pairs the nodes that write to a part of an array, such as `out[i] = x`. No result of theirs shows what they did.

Without them, the first op that reads the array would seem to be at fault.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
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


def suspect_writes(blocks: Blocks, step: Step) -> Iterator[Write]:
    """Those on the way to a faulty step, if both sides write alike to an array and yet leave it different."""
    inside = blocks.inside
    first, second = (_writers(inside.values[at], step.pieces[at]) for at in (0, 1))
    for old, mine in first.items():
        if (new := blocks.suggested(old)) not in second or len(mine) != len(second[new]):
            continue
        twins = list(zip(mine, second[new], strict=True))
        if inside.values[0].entries(old)[0].shape != inside.values[1].entries(new)[0].shape:
            continue
        if all(blocks.loops_are_alike(*each) for each in twins) and not _end_alike(inside, step, old, new):
            yield from (Write(each, (old, new)) for each in twins)


def _writers(values: RunValues, piece: Piece) -> dict[Value, list[Node]]:
    """By the array that they write to. One that gives the whole array, as `x += 1` does, has a pair already."""
    found = collections.defaultdict(list)
    for node in (inner for top in piece.nodes for inner in top.subtree()):
        if views := written_views(node):
            entries = values.entries(views[-1])
            if entries and entries[0].shape is not None and (views[1:] or alias_of(node) is Alias.WRITE):
                found[views[-1]].append(node)
    return found


def _end_alike(inside: Inside, step: Step, old: Value, new: Value) -> bool:
    """Whether two arrays are the same after a step, on the same operands. Other writes may then be just as right."""
    splice, arrays = inside.splice, (old, new)
    if any(
        x not in side.graph.inputs and x.node not in side.position for x, side in zip(arrays, splice.sides, strict=True)
    ):
        return False  # no replay gives an array from within a block
    try:
        ends = [
            splice.replays[at].compute(step.pieces[at]._replace(end=arrays[at], writes=True), given)
            for at, given in enumerate((splice.given_for(step), splice.own(1)))
        ]
    except ReplayFailed:
        return False
    return worst(deviations(*ends)) <= step.format.floors[0]
