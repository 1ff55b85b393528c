"""`jit.compare`: whether two graphs give the same results, and if not, at which change they part."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jitscope.base.progress import Progress, silent
from jitscope.checks import sentences, wording
from jitscope.checks.align import Alignment
from jitscope.checks.blame import Cause
from jitscope.checks.depth import depth_profile
from jitscope.checks.finding import Finding, Stop
from jitscope.checks.graph_pair import Comparison, GraphPair
from jitscope.checks.kernels import Reruns
from jitscope.checks.plan import TrialPlan
from jitscope.checks.reproducer import Case
from jitscope.checks.runners import open_runners
from jitscope.checks.running import Execution, Runner, as_arguments
from jitscope.checks.shrinking import smallest_pair
from jitscope.checks.suite import SuiteResult, run_suite
from jitscope.checks.tolerance import Tolerance
from jitscope.diffing.diff import Diff
from jitscope.errors import ArgumentError
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.builder import clone
from jitscope.ir.graph import SOURCE_OPS, Node
from jitscope.ops.record import Effect, record


def compare(
    a: Any,
    b: Any,
    inputs: Any = None,
    *,
    executor: str | tuple[str | None, str | None] | None = None,
    device: str | tuple[str | None, str | None] | None = None,
    batches: Iterable[Any] = (),
    edge_values: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Finding:
    """Whether two graphs give the same results. If not, `.before` and `.after` hold the change at which they part.

    `inputs`, which are those of `a`, are tried first, and then each of `batches`; with neither, random ones are made
    from the types. Edge values, other sizes and inputs that aim at the changes follow, unless `edge_values` is false.
    `.error` is the measured error, and `.unchecked` has the changes that no input reached. The tolerance follows the
    dtype unless `rtol` or `atol` is given. `seed` is for made-up inputs and for random ops.
    `progress(what, done, total)` is called as the work goes on.

    `executor` and `device` are one for both graphs, or a pair. By default a live torch module runs in "torch", a
    session in "onnxruntime", and all else on the "simple" executor. `b` may also be a dump of another runtime's
    values for `inputs`: a dict or an `.npz` file, by the names of `a`'s values.

    >>> a = jit.script(lambda x: np.log(x + 1e-9))
    >>> finding = jit.compare(a, jit.script(lambda x: np.log(x)), (np.ones(3, np.float32),))
    >>> finding.ok, [node.op for node in finding.before], finding.inputs
    (False, ['constant', 'add'], (array([0., 0., 0.], dtype=float32),))
    """
    tolerance, progress = Tolerance(rtol, atol), progress or silent
    progress("Matching the graphs", 0, 1)
    with open_runners(a, b, inputs, executor, device, seed) as (first, second):
        diff = Diff(first.graph, second.graph)
        if first.runtime is None and second.runtime is None and (keyed := _with_same_random_keys(diff)) is not diff:
            diff, first, second = keyed, Runner(keyed.before, seed), Runner(keyed.after, seed)
        pair = GraphPair(first, second, tolerance, diff)
        if second.runtime is not None and not second.runtime.takes_other_inputs:
            if list(batches):
                raise ArgumentError("A dump holds the values for one set of inputs, so it takes no `batches`.")
            edge_values = False
        plan = TrialPlan(first, pair.ports, inputs, batches, edge_values=edge_values)
        return _compare(pair, plan, progress, by_name=isinstance(inputs, Mapping))


def _compare(pair: GraphPair, plan: TrialPlan, progress: Progress, *, by_name: bool) -> Finding:
    diff, tested = pair.diff, run_suite(plan, pair, progress)
    progress("Comparing the values inside", 0, 1)
    finding = report(pair, tested, by_name=by_name)
    if finding.ok and (lost := pair.ports.lost):
        finding.ok, finding.headline, finding.explanation = False, "Results differ.", lost
        finding.change = next((change for change in diff.changes if change.title == "graph outputs"), None)
        finding.error = math.inf
        finding.make_case = functools.partial(Case.of_pair, diff.before, diff.after, tested.passed[0].trial.values)
    flaws = [graph.meta.get("flaws", ()) for graph in (diff.before, diff.after)]
    finding.remarks += dict.fromkeys((*flaws[1], *flaws[0]))
    if finding.ok and len(flaws[1]) > len(flaws[0]):
        new = next((flaw for flaw in flaws[1] if flaw not in flaws[0]), flaws[1][0])
        finding.ok, finding.headline = False, "The second model is malformed."
        finding.explanation = f"{new} Other runtimes will refuse it, though jitscope can run it. {finding.explanation}"
    progress("Comparing the values inside", 1, 1)
    return finding


def _with_same_random_keys(diff: Diff) -> Diff:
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
    """The finding for what a suite found, with the values inside the graphs compared on the trial that matters."""
    comparison = tested.fault or tested.passed[0]
    pair = comparison.graphs or pair.on(comparison.trial)
    alignment, values = Alignment(pair, comparison), comparison.trial.values
    reruns = Reruns(alignment)
    a, b = pair.a.graph, pair.b.graph
    first = as_arguments(a, values, by_name=by_name)
    second = first if comparison.after.refusal else as_arguments(b, pair.ports.second_inputs(values), by_name=True)
    finding = Finding("compare", comparison.ok, "", "", b, first, seed=pair.a.seed, error=comparison.error)
    finding.diff, finding.matched, finding.errors = pair.diff, alignment.counts, alignment.errors()
    finding.local_errors, finding.depth = alignment.errors(local=True), depth_profile(alignment)
    finding.tolerance = alignment.tolerance.relative(np.dtype(np.float64))
    finding.executors = pair.a.name, pair.b.name
    tested.note(pair.ports.remarks())
    tested.note(remark for runner in (pair.a, pair.b) if runner.runtime for remark in runner.runtime.remarks())
    finding.tried, finding.remarks, finding.unchecked = tested.tried, tested.remarks, tested.unchecked
    finding.stops = {"after": Stop(b, second), "before": Stop(a, first)}
    if comparison.ok:
        matched = f", and {alignment.counts[0]:,} of {alignment.counts[1]:,} values were matched"
        finding.headline = f"Results agree{sentences.caveat(tested.unchecked)}"
        finding.explanation = _joined(sentences.agreement(tested, matched), reruns.notes())
        return finding

    cause = reruns.cause()
    finding.headline = "Results differ."
    finding.explanation = _joined(sentences.disagreement(comparison, cause), reruns.notes())
    finding.explanation = _joined(finding.explanation, filter(None, [tested.given_agree]))
    finding.change, finding.before, finding.after = cause.change, cause.before, cause.after
    finding.is_narrowed = cause.kind != "unknown" and not cause.is_spread and not cause.is_vague
    last = comparison.result and (comparison.result.old, comparison.result.new)
    inner = next((each.difference for each in cause.trail if each.has_parted and each.values != last), None)
    finding.differences = [each for each in (inner, comparison.difference) if each is not None]
    nodes = [cause.nodes[side] or _node_to_show(comparison, cause, side) for side in (0, 1)]
    stops = [
        Stop(graph, inputs, _position(pair, comparison, cause, side, nodes[side]))
        for side, (graph, inputs) in enumerate(((a, first), (b, second)))
    ]
    only_removes = wording.computing(cause.before) and not cause.after and not comparison.after.failed
    if nodes[1] is None or only_removes or cause.facts.get("side") == 0:
        finding.node, finding.graph, finding.stops = nodes[0], a, {"before": stops[0], "after": stops[1]}
    else:
        finding.node, finding.stops = nodes[1], {"after": stops[1], "before": stops[0]}
    finding.make_case = smallest_pair(alignment, cause)
    return finding


def _joined(text: str, notes: Iterable[str]) -> str:
    return " ".join([text, *(note for note in dict.fromkeys(notes) if note not in text)])


def _node_to_show(comparison: Comparison, cause: Cause, side: int) -> Node | None:
    """In one graph: the node of the change that gives the wrong value, or else the first that reads that value."""
    changed = (cause.before, cause.after)[side]
    error = (comparison.before, comparison.after)[side].error
    made = [node for each in cause.trail if (node := each.values[side].node) and node.op not in SOURCE_OPS]
    failed = [error.node] if error else []
    candidates = (
        *(node for node in (*made, *failed) if node in changed),
        *wording.computing(changed)[::-1],
        *(made[1:] if cause.change and not changed else made),
        *failed,
        *(user for node in changed for value in node.outputs for user in value.users() if user.op != "return"),
    )
    return next(iter(candidates), None)


def _position(pair: GraphPair, comparison: Comparison, cause: Cause, side: int, node: Node | None) -> int:
    """The position just after a node: the time that its result parts, if that is known, and else its first time."""
    for each in cause.trail:
        if node is not None and each.values[side].node is node:
            return each.positions[side]
    steps = (comparison.before, comparison.after)[side].steps
    if node is None or not steps:
        return 0
    runner = (pair.a, pair.b)[side]
    if runner.runtime is not None and node in (nodes := wording.computing(list(runner.graph.body))):
        return nodes.index(node) + 1
    execution = Execution(runner.own, pair.inputs(comparison.trial)[1] if side else comparison.trial.values)
    return next((at for at in range(1, steps + 1) if execution.step() and execution.run.steps[-1].node is node), 0)
