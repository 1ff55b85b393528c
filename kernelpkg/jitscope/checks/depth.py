"""The errors of a comparison in the order of the graph, for a plot."""

from __future__ import annotations

from typing import NamedTuple

from jitscope.checks.align import Alignment
from jitscope.ir.graph import SOURCE_OPS, Node


class DepthPoint(NamedTuple):
    """One paired result. `node` gives it in the second graph."""

    node: Node
    accumulated: float
    local: float | None  # with that of the constants which its nodes read


def depth_profile(alignment: Alignment) -> list[DepthPoint]:
    weights: dict[Node, float] = {}
    for step in alignment.steps:
        if step.old.node is not None and step.old.node.op in SOURCE_OPS:
            for reader in step.readers or step.old.users():
                weights[reader] = max(weights.get(reader, 0.0), step.local or 0.0)
    pairs = alignment.steps or [each for each in alignment.pairs if each.readers is None]
    points = []
    for each in pairs:
        old, new = each.old.node, each.new.node
        if new is not None and new not in alignment.shape_nodes and new.op not in SOURCE_OPS:
            local = (
                None
                if each.local is None
                else max(each.local, weights.get(old, 0.0) if old and not each.readers else 0.0)
            )
            points.append(DepthPoint(new, each.error, local))
    return points
