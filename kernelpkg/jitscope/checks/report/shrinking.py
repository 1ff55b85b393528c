"""Cuts two graphs down to the part around a fault, and checks that the fault is still there."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jitscope.checks.blame.locate import Blame
from jitscope.checks.matching.forms import Form
from jitscope.checks.matching.side import Side
from jitscope.checks.matching.sides import Sides
from jitscope.checks.report.reproducer import Case, excerpt
from jitscope.checks.trials.generate import Trial
from jitscope.checks.verdict.judge import Comparison, judge
from jitscope.errors import CannotRun
from jitscope.ir.extract import upstream
from jitscope.ir.graph import SOURCE_OPS, Value
from jitscope.ir.types import Tensor, type_of
from jitscope.numerics.tolerance import Tolerance

_ATTEMPTS = 4
Values = tuple[Value, Value]


def smallest_pair(comparison: Comparison, blame: Blame) -> Callable[[], Case] | None:
    """A function that cuts out the nodes from the last values before the fault to the first after it.

    It gives the whole graphs if no less will do. It keeps none of the run's values, which may be large.
    """
    sides = comparison.sides
    if not sides.a.has_graph or not sides.b.has_graph:
        return None
    starts: list[Values] = []
    ends: list[Values] = []
    if blame.step is not None and not sides.a.aliases.written and not sides.b.aliases.written:
        inside = comparison.inside
        after = inside.descendants(
            x for x in inside.steps if x is blame.step or blame.step.pair.new.node in x.pieces[1].nodes
        )
        plain = [step for step in inside.steps if step.pair.form == Form()]
        starts = [
            step.pair.values for step in plain if step not in after and step.pair.new.node not in sides.b.constant_nodes
        ]
        later = dict.fromkeys(step.pair.values for step in (blame.step, *plain) if step is blame.step or step in after)
        ends = [values for values in later if all(map(_is_computed, values))][:_ATTEMPTS]
    a, b = sides.a.on_simple, sides.b.on_simple  # the runtimes are closed by then
    tolerance = sides.tolerance(comparison.before, comparison.after)
    return functools.partial(_smallest, a, b, comparison.trial, tolerance, starts, ends)


def _smallest(a: Side, b: Side, trial: Trial, tolerance: Tolerance, starts: list[Values], ends: list[Values]) -> Case:
    try:
        found = next(filter(None, (_cut((a, b), trial, tolerance, starts, end) for end in ends)), None)
    except CannotRun:
        found = None
    return found or Case.of_pair(a.graph, b.graph, trial.values)


def _is_computed(value: Value) -> bool:
    return value.node is not None and value.node.op not in SOURCE_OPS


def _cut(
    sides: tuple[Side, Side], trial: Trial, tolerance: Tolerance, starts: list[Values], end: Values
) -> Case | None:
    # Each value of either graph at which the cut may pass, with the value of the first graph that feeds it.
    feeds = [{old: old for old, _ in starts}, {new: old for old, new in reversed(starts)}]
    if any(value in feed for value, feed in zip(end, feeds, strict=True)):
        return None  # one graph would have no node left
    parts = [upstream([value], feed.__contains__) for value, feed in zip(end, feeds, strict=True)]
    if any(value not in feed for (_, edge), feed in zip(parts, feeds, strict=True) for value in edge):
        return None
    sources = list(dict.fromkeys(feed[value] for (_, edge), feed in zip(parts, feeds, strict=True) for value in edge))
    data = sides[0].simple.values_at(trial.values, sources)
    if not all(isinstance(item, np.ndarray | np.generic | int | float) for item in data):
        return None
    graphs = []
    for side, (nodes, edge), feed, result in zip(sides, parts, feeds, end, strict=True):
        dtypes = {feed[value]: value.dtype for value in edge}
        ports = {old: Value(old.name, _type(item, dtypes.get(old))) for old, item in zip(sources, data, strict=True)}
        graphs.append(excerpt(side.graph, set(nodes), ports.values(), {x: ports[feed[x]] for x in edge}, [result]))
    small = Sides(Side.of_graph(graphs[0], sides[0].seed), Side.of_graph(graphs[1], sides[0].seed), tolerance)
    before = small.a.run(data)
    still_fails = not before.failed and not judge(small, Trial(trial.label, data, origin="given"), before).ok
    return Case.of_pair(graphs[0], graphs[1], data) if still_fails else None


def _type(item: Any, dtype: np.dtype | None) -> Any:
    return Tensor(dtype, item.shape) if isinstance(item, np.ndarray) and dtype is not None else type_of(item)
