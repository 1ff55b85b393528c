"""Makes the random ops of two graphs draw alike."""

from __future__ import annotations

from jitscope.checks.matching.side import Side
from jitscope.checks.matching.sides import Sides
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.builder import clone
from jitscope.ops.record import Effect, record


def with_same_random_keys(sides: Sides) -> Sides:
    """Two graphs in which paired random ops draw the same numbers, wherever they stand."""
    if (diff := sides.diff) is None or not sides.a.is_simple or not sides.b.is_simple:
        return sides
    random = [(old, new) for old, new in diff.nodes.items() if record(old).effect is Effect.RANDOM]
    if all(RANDOM_KEY in old.attrs and old.attrs[RANDOM_KEY] == new.attrs.get(RANDOM_KEY) for old, new in random):
        return sides
    graphs = clone(diff.before), clone(diff.after)
    for side, (graph, original) in enumerate(zip(graphs, (diff.before, diff.after), strict=True)):
        copies = dict(zip(original.nodes(), graph.nodes(), strict=True))
        graph.history = original.history
        for number, pair in enumerate(random):
            copies[pair[side]].attrs = {**pair[side].attrs, RANDOM_KEY: (1 << 29, number)}
    return sides.with_sides(*(Side.of_graph(graph, sides.a.seed) for graph in graphs))
