"""Cuts two graphs down to the part around a faulty change, and checks that the fault is still there."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jitscope.checks.align import Alignment
from jitscope.checks.blame import Cause
from jitscope.checks.forms import Form
from jitscope.checks.graph_pair import GraphPair
from jitscope.checks.inputs.generate import Trial
from jitscope.checks.judge import judge
from jitscope.checks.reproducer import Case, excerpt
from jitscope.checks.running import Runner
from jitscope.checks.tolerance import Tolerance
from jitscope.ir.extract import upstream
from jitscope.ir.graph import SOURCE_OPS, Value
from jitscope.ir.types import Tensor, type_of

_ATTEMPTS = 4
Values = tuple[Value, Value]


def smallest_pair(alignment: Alignment, cause: Cause) -> Callable[[], Case]:
    """A function that cuts out the nodes from the last values before the cause to the first after it.

    It gives the whole graphs if no less will do. It keeps none of the alignment's values, which may be large.
    """
    pair, comparison = alignment.graphs, alignment.comparison
    pair = pair.with_runners(pair.a.own, pair.b.own)  # the runtimes are closed by then
    ends = [each.values for each in cause.trail if each.has_parted and each.form == Form()]
    ends = ends or (alignment.unreached if comparison.after.error else [])
    ends = [values for values in ends if all(map(_is_computed_at_top, values))]
    guilty, inputs = {*cause.before, *cause.after}, {*pair.a.graph.inputs, *pair.b.graph.inputs}
    earlier = (
        set(alignment.steps[: alignment.steps.index(cause.trail[0])])
        if cause.share is not None and cause.trail and cause.trail[0] in alignment.steps
        else set()
    )
    starts = [
        each.values
        for each in alignment.pairs
        if each not in cause.trail and each.form == Form()
        if all(value in inputs or (_is_computed_at_top(value) and value.node not in guilty) for value in each.values)
        if each in earlier or not each.error or (not earlier and not each.has_parted)
    ]
    is_written = pair.a.aliases.written or pair.b.aliases.written
    return functools.partial(
        _smallest, pair, comparison.trial, pair.tolerance(comparison), starts, [] if is_written else ends[:_ATTEMPTS]
    )


def _smallest(pair: GraphPair, trial: Trial, tolerance: Tolerance, starts: list[Values], ends: list[Values]) -> Case:
    cases = (_cut(pair, trial, tolerance, starts, end) for end in ends)
    return next(filter(None, cases), None) or Case.of_pair(pair.a.graph, pair.b.graph, trial.values)


def _is_computed_at_top(value: Value) -> bool:
    return value.node is not None and value.node.parent is None and value.node.op not in SOURCE_OPS


def _cut(pair: GraphPair, trial: Trial, tolerance: Tolerance, starts: list[Values], end: Values) -> Case | None:
    # Each value of either graph at which the cut may pass, with the value of the first graph that feeds it.
    feeds = [{old: old for old, _ in starts}, {new: old for old, new in reversed(starts)}]
    if any(value in feed for value, feed in zip(end, feeds, strict=True)):
        return None  # one graph would have no node left
    parts = [upstream([value], feed) for value, feed in zip(end, feeds, strict=True)]
    if any(value not in feed for (_, edge), feed in zip(parts, feeds, strict=True) for value in edge):
        return None
    sources = list(dict.fromkeys(feed[value] for (_, edge), feed in zip(parts, feeds, strict=True) for value in edge))
    data = pair.a.values_at(trial.values, sources)
    if not all(isinstance(item, np.ndarray | np.generic | int | float) for item in data):
        return None
    graphs = []
    for runner, (nodes, edge), feed, result in zip((pair.a, pair.b), parts, feeds, end, strict=True):
        dtypes = {feed[value]: value.dtype for value in edge}
        ports = {old: Value(old.name, _type(item, dtypes.get(old))) for old, item in zip(sources, data, strict=True)}
        graphs.append(excerpt(runner.graph, set(nodes), ports.values(), {x: ports[feed[x]] for x in edge}, [result]))
    small = GraphPair(Runner(graphs[0], pair.a.seed), Runner(graphs[1], pair.a.seed), tolerance)
    before = small.a.run(data)
    still_fails = not before.failed and not judge(small, Trial(trial.label, data, origin="given"), before).ok
    return Case.of_pair(graphs[0], graphs[1], data) if still_fails else None


def _type(item: Any, dtype: np.dtype | None) -> Any:
    return Tensor(dtype, item.shape) if isinstance(item, np.ndarray) and dtype is not None else type_of(item)
