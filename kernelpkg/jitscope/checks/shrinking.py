"""Cuts two graphs down to the part around a faulty change, and checks that the fault is still there."""

from __future__ import annotations

import numpy as np

from jitscope.checks.blame import Alignment, Cause, ValuePair
from jitscope.checks.comparison import GraphPair
from jitscope.checks.reproducer import Case, excerpt
from jitscope.checks.running import Runner
from jitscope.ir.extract import upstream
from jitscope.ir.graph import SOURCE_OPS, Value
from jitscope.ir.types import type_of

_ATTEMPTS = 4


def smallest_pair(alignment: Alignment, blame: Cause) -> Case:
    """The nodes from the last values that agree to the first that do not, or the whole graphs if no less will do."""
    pair, trial = alignment.pair, alignment.comparison.trial
    if not pair.a.aliases.written and not pair.b.aliases.written:
        ends = [match for match in blame.trail if match.has_parted] or _around_failure(alignment)
        ends = [match for match in ends if all(map(_is_computed_at_top, match.values))]
        for end in ends[:_ATTEMPTS]:
            if (case := _cut(alignment, blame, end)) is not None:
                return case
    return Case.of_pair(pair.a.graph, pair.b.graph, trial.values)


def _around_failure(alignment: Alignment) -> list[ValuePair]:
    """The first matches that a run did not reach."""
    return (
        [match for match in alignment.matches if match.difference is None] if alignment.comparison.after.error else []
    )


def _is_computed_at_top(value: Value) -> bool:
    return value.node is not None and value.node.parent is None and value.node.op not in SOURCE_OPS


def _cut(alignment: Alignment, blame: Cause, end: ValuePair) -> Case | None:
    pair, trial = alignment.pair, alignment.comparison.trial
    a, b = pair.a.graph, pair.b.graph
    changed = {*blame.change.before, *blame.change.after} if blame.change else set()
    inputs = {*a.inputs, *b.inputs}
    agreeing = [
        match.values
        for match in alignment.matches
        if match.difference is not None and not match.has_parted and match not in blame.trail
        if all(value in inputs or (_is_computed_at_top(value) and value.node not in changed) for value in match.values)
    ]
    # Each value of either graph at which the cut may pass, with the value of the first graph that feeds it.
    feeds = [{old: old for old, _ in agreeing}, {new: old for old, new in reversed(agreeing)}]
    if any(value in feed for value, feed in zip(end.values, feeds, strict=True)):
        return None  # one graph would have no node left
    parts = [upstream([value], feed) for value, feed in zip(end.values, feeds, strict=True)]
    if any(value not in feed for (_, edge), feed in zip(parts, feeds, strict=True) for value in edge):
        return None
    sources = list(dict.fromkeys(feed[value] for (_, edge), feed in zip(parts, feeds, strict=True) for value in edge))
    data = pair.a.values_at(trial.values, sources)
    if not all(isinstance(item, np.ndarray | np.generic | int | float) for item in data):
        return None
    graphs = []
    for graph, (nodes, edge), feed, result in zip((a, b), parts, feeds, end.values, strict=True):
        ports = {old: Value(old.name, type_of(item)) for old, item in zip(sources, data, strict=True)}
        graphs.append(
            excerpt(graph, set(nodes), ports.values(), {value: ports[feed[value]] for value in edge}, [result])
        )
    small = GraphPair(Runner(graphs[0], pair.a.seed), Runner(graphs[1], pair.a.seed), pair.tolerance(trial))
    before = small.a.run(data)
    still_fails = not before.failed and not small.judge(trial._replace(values=data), before).ok
    return Case.of_pair(graphs[0], graphs[1], data) if still_fails else None
