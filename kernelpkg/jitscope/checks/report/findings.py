"""Makes the finding of a comparison from what its trials showed."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jitscope.checks.blame.locate import Blame, blame
from jitscope.checks.finding import DepthPoint, Finding, Stop
from jitscope.checks.report import sentences
from jitscope.checks.report.reproducer import Case
from jitscope.checks.report.shrinking import smallest_pair
from jitscope.checks.trials.suite import SuiteResult
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.judge import Comparison
from jitscope.checks.verdict.replay import computing
from jitscope.checks.verdict.splice import replacement
from jitscope.checks.verdict.steps import Step
from jitscope.diffing.modules import module_name
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.numerics.metrics import Metrics, metrics
from jitscope.numerics.rounding import coarsest
from jitscope.numerics.tolerance import EXACT, Difference, Tolerance, difference
from jitscope.runtimes.simple import as_arguments

_SIDES = ("before", "after")


def report(tested: SuiteResult, *, by_name: bool, allow_unchecked: bool = False) -> Finding:
    """It speaks of the trial that failed, or else of the first."""
    comparison = tested.fault or tested.passed[0]
    inside = None if comparison.after.refusal else comparison.inside
    sides = comparison.sides
    inputs = [as_arguments(sides.a.graph, comparison.trial.values, by_name=by_name)] * 2
    if inside is not None:
        inputs[1] = as_arguments(sides.b.graph, sides.inputs(comparison.trial)[1], by_name=True)
    drawn = int(sides.b.has_graph or not sides.a.has_graph)
    finding = Finding(
        "compare", "agree", "", "", sides[drawn].graph, inputs[0], seed=sides.a.seed, error=comparison.error
    )
    finding.diff, finding.executors, finding.metrics = sides.diff, (sides.a.name, sides.b.name), _metrics(comparison)
    finding.tried, finding.unchecked = tested.tried, tested.unchecked
    finding.stops = {_SIDES[at]: Stop(sides[at].graph, inputs[at]) for at in (1, 0) if sides[at].has_graph}
    blamed = None if comparison.ok else blame(comparison)
    if inside is not None:
        _add_errors(finding, comparison, drawn, None if blamed is None else blamed.step)
    if blamed is None:
        lines = _agree(finding, tested, allow_unchecked)
    else:
        lines = _differ(finding, comparison, blamed, inputs)
        if tested.passed and tested.passed[0].trial.origin == "given":
            first = tested.passed[0]
            lines.append(f"On {first.trial} the results agree, with an error of {first.error:.2g}.")
    finding.remarks = sentences.remarks(tested, sides)
    finding.explanation = join([*lines, *sentences.circumstances(comparison)])
    return finding


def join(lines: Iterable[str]) -> str:
    return "\n".join(dict.fromkeys(filter(None, lines)))


def _agree(finding: Finding, tested: SuiteResult, allow_unchecked: bool) -> list[str]:
    """No trial found a fault. The verdict is "unknown" if something that was asked about was not seen."""
    comparison = tested.passed[0]
    gist, lines = sentences.agreement(tested)
    lines += sentences.unreached_lines(tested.unchecked)
    if lost := comparison.sides.ports.lost:
        finding.verdict, finding.error = "differ", math.inf
        finding.headline = f"Results differ: {lost[0].lower()}{lost[1:]}"
        changes = finding.diff.changes if finding.diff else []
        finding.change = next((change for change in changes if change.title == "graph outputs"), None)
        if finding.diff is not None:
            finding.make_case = functools.partial(
                Case.of_pair, finding.diff.before, finding.diff.after, comparison.trial.values
            )
        return []
    if tested.only_nan is not None:
        doubt = f"both sides give only NaN in the {tested.only_nan}"
        lines.insert(0, "jit.first_nonfinite finds where that begins.")
    elif uncovered := _uncovered(comparison):
        doubt = f"the dump lacks the output {uncovered!r}"
    elif tested.unchecked and not allow_unchecked:
        doubt = sentences.unreached(tested.unchecked)
    else:
        finding.headline = (
            f"Results agree: {gist}{f', but {sentences.unreached(tested.unchecked)}' if tested.unchecked else ''}."
        )
        return lines
    finding.verdict, finding.headline = "unknown", f"It is unknown whether the results agree: {doubt}."
    return [f"Where they were compared, {gist}.", *lines] if tested.only_nan is None else lines


def _uncovered(comparison: Comparison) -> str | None:
    """An output that a dump lacks, if nothing that it has is computed from that, though it has other outputs."""
    ports, inside = comparison.sides.ports, comparison.inside
    if not comparison.sides.b.session.names_outputs or not ports.missing:
        return None
    if not ports.outputs and not ports.is_chosen:  # its last values stand in for them
        return None if any(step.pair.old.node for step in inside.steps) else ports.missing[0].name
    roots = inside.matching.roots[0]
    pieces = (step.pieces[0] for step in inside.steps)
    seen = {roots[value] for piece in pieces for node in piece.nodes for value in node.outputs}

    def is_seen(value: Value) -> bool:
        node = value.node
        return node is None or roots[value] in seen or (roots.moves_only(node) and all(map(is_seen, node.inputs)))

    return next((value.name for value in ports.missing if not is_seen(value)), None)


def _differ(finding: Finding, comparison: Comparison, blamed: Blame, inputs: list[Any]) -> list[str]:
    sides, place = comparison.sides, blamed.place
    finding.verdict, finding.headline = "differ", sentences.headline(comparison, blamed)
    finding.cause, finding.change, finding.modules = sentences.worded(blamed.cause, sides), place.change, place.modules
    finding.before, finding.after = (nodes if sides[at].has_graph else [] for at, nodes in enumerate(place.nodes))
    finding.is_narrowed = blamed.is_narrowed
    finding.later = [each.place.modules for each in (*blamed.repeats, *blamed.later)]
    result = comparison.mismatch and comparison.mismatch.difference
    inner = (
        blamed.step and (blamed.step.result is None or result is None) and _difference(comparison.inside, blamed.step)
    )
    finding.differences = [each for each in (inner, result) if isinstance(each, Difference) and each.count]
    only_removes = computing(place.nodes[0]) and not place.nodes[1] and not comparison.after.failed
    is_in_first = (
        place.shown[1] is None or only_removes or getattr(blamed.cause, "side", 1) == 0 or not sides.b.has_graph
    )
    first = int(not (is_in_first and place.shown[0] is not None and (sides.a.has_graph or not sides.b.has_graph)))
    finding.node = place.shown[first]
    finding.graph = sides[first].graph if finding.node else finding.graph
    finding.stops = {}
    for at in (each for each in (first, 1 - first) if sides[each].has_graph):
        position: Any = 0
        if (node := place.shown[at]) is not None:
            position = functools.partial(
                sides[at].simple.position_after, sides.inputs(comparison.trial)[at], node, place.turn
            )
        finding.stops |= {_SIDES[at]: Stop(sides[at].graph, inputs[at], position)}
    finding.make_case = smallest_pair(comparison, blamed)
    return list(sentences.evidence(comparison, blamed, finding.headline))


def _difference(inside: Inside, step: Step) -> Difference:
    old, new = step.pair.entries[0].load(), replacement(step)
    old, new, name = (new, old, step.pair.new.name) if inside.flipped else (old, new, step.pair.old.name)
    found = difference(name, old, new, Tolerance(epsilon=step.format.eps))
    return found if found.count else difference(name, old, new, EXACT)


def _metrics(comparison: Comparison) -> dict[str, Metrics]:
    if comparison.before.failed or comparison.after.failed:
        return {}
    ports, before, after = comparison.sides.ports, comparison.before.outputs, comparison.after.outputs
    return {ports.a.outputs[i].name: metrics(before[i], after[j]) for i, j in sorted(ports.outputs.items())}


def _add_errors(finding: Finding, comparison: Comparison, drawn: int, blamed: Step | None) -> None:
    """For each node whose results were compared, the largest error in them, and the same in the order of the run."""
    inside = comparison.inside
    format = coarsest(comparison.sides.formats(comparison.before, comparison.after))
    finding.matched = inside.counts
    finding.tolerance = Tolerance(epsilon=format.eps if format else 0).relative(np.dtype(np.float64))
    for side in (comparison.sides.a, comparison.sides.b):
        if known := side.session.backward.forward_of:
            named = {node.name: node for node in side.graph.body}
            finding.backward.update((named[x], named.get(origin)) for x, origin in known.items() if x in named)
    for step in inside.steps:
        nodes = [value.node for value in step.pair.values][:: -1 if inside.flipped else 1]
        for node in filter(None, nodes):
            _keep_largest(finding.errors, node, step.error)
            _keep_largest(finding.local_errors, node, step.local)
        if (shown := nodes[drawn]) is None or shown.op in SOURCE_OPS:
            continue
        if shown not in comparison.sides[drawn].shape_nodes or step.stands_out:
            module = (nodes[0] and module_name(nodes[0])) or module_name(shown)
            is_fault = step in inside.faults or step is blamed
            finding.depth.append(DepthPoint(shown, step.error, step.local, module, is_fault, shown in finding.backward))
    if not comparison.sides.ports.outputs and not comparison.error and inside.steps:
        finding.error = comparison.error = inside.steps[-1].error


def _keep_largest(errors: dict[Node, float], node: Node, error: float | None) -> None:
    if error is not None:
        errors[node] = max(errors.get(node, 0.0), error)
