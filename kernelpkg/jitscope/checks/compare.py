"""`jit.compare`: whether two graphs give the same results, and if not, at which change they part."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from jitscope.base.progress import Progress, silent
from jitscope.base.words import plural
from jitscope.checks import wording
from jitscope.checks.blame import Alignment, Cause
from jitscope.checks.comparison import Comparison, GraphPair
from jitscope.checks.finding import Finding, Stop
from jitscope.checks.reproducer import Case
from jitscope.checks.running import Execution, Runner, as_arguments
from jitscope.checks.shrinking import smallest_pair
from jitscope.checks.suite import SuiteResult, TrialSuite
from jitscope.checks.tolerance import Tolerance
from jitscope.diffing.diff import Diff
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.builder import clone
from jitscope.ir.graph import SOURCE_OPS, Node, as_graph
from jitscope.ops.record import Effect, record
from jitscope.runtime.program.lowering import visible_graph


def compare(
    a: Any,
    b: Any,
    inputs: Any = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Finding:
    """Whether two graphs give the same results. If not, `.before` and `.after` hold the change at which they part.

    `inputs`, which are those of `a`, are tried first, or else random ones made from the types. Edge values follow.
    The tolerance follows the dtype unless `rtol` or `atol` is given. `seed` is for made-up inputs and for random
    ops. `progress(what, done, total)` is called as the work goes on.

    >>> a = jit.script(lambda x: np.log(x + 1e-9))
    >>> finding = jit.compare(a, jit.script(lambda x: np.log(x)), (np.ones(3, np.float32),))
    >>> finding.ok, [node.op for node in finding.before], finding.inputs
    (False, ['constant', 'add'], (array([0., 0., 0.], dtype=float32),))
    """
    tolerance, progress = Tolerance(rtol, atol), progress or silent
    progress("Matching the graphs", 0, 1)
    diff = _with_same_draws(Diff(visible_graph(as_graph(a)), visible_graph(as_graph(b))))
    pair = GraphPair(Runner(diff.before, seed), Runner(diff.after, seed), tolerance, diff)
    tested = TrialSuite(pair.a, pair.ports, inputs).run_against(pair, progress)
    progress("Comparing the values inside", 0, 1)
    finding = report(pair, tested, by_name=isinstance(inputs, Mapping))
    if finding.ok and (lost := pair.ports.lost):
        finding.ok, finding.headline, finding.explanation = False, "Results differ.", lost
        finding.change = next((change for change in diff.changes if change.title == "graph outputs"), None)
        assert tested.sample is not None
        finding.make_case = functools.partial(Case.of_pair, diff.before, diff.after, tested.sample.trial.values)
    progress("Comparing the values inside", 1, 1)
    return finding


def _with_same_draws(diff: Diff) -> Diff:
    """The diff of two graphs in which paired random ops draw the same numbers, wherever they stand."""
    random = [(old, new) for old, new in diff.nodes.items() if record(old).effect is Effect.RANDOM]
    if all(RANDOM_KEY in old.attrs and old.attrs[RANDOM_KEY] == new.attrs.get(RANDOM_KEY) for old, new in random):
        return diff
    graphs = clone(diff.before), clone(diff.after)
    for side, (graph, original) in enumerate(zip(graphs, (diff.before, diff.after), strict=True)):
        copies = dict(zip(original.nodes(), graph.nodes(), strict=True))
        graph.history = original.history
        for number, pair in enumerate(random):
            copies[pair[side]].attrs = {**pair[side].attrs, RANDOM_KEY: (1 << 29, number)}
    return Diff(*graphs)


def report(pair: GraphPair, tested: SuiteResult, *, by_name: bool) -> Finding:
    """The finding for what a bench found, with the values inside the graphs compared on the trial that matters."""
    comparison = tested.fault or tested.sample
    assert comparison is not None
    alignment, values = Alignment(pair, comparison), comparison.trial.values
    a, b = pair.a.graph, pair.b.graph
    inputs = (
        as_arguments(a, values, by_name=by_name),
        as_arguments(b, pair.ports.second_inputs(values), by_name=True),
    )
    finding = Finding("compare", comparison.ok, "Results agree.", "", b, inputs[0], seed=pair.a.seed)
    finding.diff, finding.matched, finding.errors = pair.diff, alignment.counts, alignment.errors()
    tested.remarks += pair.ports.remarks()
    finding.tried, finding.remarks = tested.tried, tested.remarks
    finding.stops = {"after": Stop(b, inputs[1]), "before": Stop(a, inputs[0])}
    if comparison.ok:
        finding.explanation = agreement(
            tested, f", and {alignment.counts[0]:,} of {alignment.counts[1]:,} values were matched"
        )
        return finding
    blame = alignment.blame()
    finding.headline, finding.change = "Results differ.", blame.change
    finding.explanation = f"{wording.doing(blame.change)} {_effect(comparison)}."
    last = comparison.result and (comparison.result.old, comparison.result.new)
    first = next((match.difference for match in blame.trail if match.has_parted and match.values != last), None)
    finding.differences = [each for each in (first, comparison.difference) if each is not None]
    nodes = [_node_to_show(pair, comparison, blame, side) for side in (0, 1)]
    stops = [
        Stop(graph, inputs[side], _position(pair, comparison, blame, side, nodes[side]))
        for side, graph in enumerate((a, b))
    ]
    if nodes[1] is None or (wording.computing(finding.before) and not finding.after and not comparison.after.failed):
        finding.node, finding.graph, finding.stops = nodes[0], a, {"before": stops[0], "after": stops[1]}
    else:
        finding.node, finding.stops = nodes[1], {"after": stops[1], "before": stops[0]}
    finding.make_case = functools.partial(smallest_pair, alignment, blame)
    return finding


def agreement(tested: SuiteResult, more: str = "") -> str:
    how = f"differ by rounding only (at most {tested.error:.1g} relative)" if tested.error else "are equal"
    aside = "".join(f"; {remark[0].lower()}{remark[1:-1]}" for remark in tested.remarks[:1])
    return f"On {plural(len(tested.tried), 'input set')} they {how}{more}{aside}."


def _effect(comparison: Comparison) -> str:
    """What a faulty change does, as the rest of a sentence."""
    given = f", with {comparison.trial}" if comparison.trial.values else ""
    if comparison.difference is not None:
        return f"turns {wording.turning(comparison.difference)}{given}"
    if comparison.after.failed:
        return f"gives a graph that {wording.failing(comparison.after)}{given}"
    return f"gives a result where the first graph {wording.failing(comparison.before)}{given}"


def _node_to_show(pair: GraphPair, comparison: Comparison, blame: Cause, side: int) -> Node | None:
    """In one graph: the node of the change that gives the wrong value, or else the first that reads that value."""
    changed = (blame.change.before, blame.change.after)[side] if blame.change else []
    error = (comparison.before, comparison.after)[side].error
    made = [node for match in blame.trail if (node := match.values[side].node) and node.op not in SOURCE_OPS]
    failed = [error.node] if error else []
    candidates = (
        *(node for node in (*made, *failed) if node in changed),
        *wording.computing(changed)[::-1],
        *(made[1:] if blame.change and not changed else made),
        *failed,
        *(user for node in changed for value in node.outputs for user in value.users() if user.op != "return"),
    )
    return next(iter(candidates), None)


def _position(pair: GraphPair, comparison: Comparison, blame: Cause, side: int, node: Node | None) -> int:
    """The position just after a node: the time that its result parts, if that is known, and else its first time."""
    for match in blame.trail:
        if node is not None and match.values[side].node is node:
            return match.positions[side]
    values = comparison.trial.values
    execution = Execution(pair.b, pair.ports.second_inputs(values)) if side else Execution(pair.a, values)
    for position in range(1, (comparison.before, comparison.after)[side].steps + 1) if node else ():
        if execution.step() and execution.run.steps[-1].node is node:
            return position
    return 0
