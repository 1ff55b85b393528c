"""Runs both sides on the user's inputs, and lets the user's gates decide."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from jitscope.base.progress import Progress
from jitscope.checks.matching.ports import Ports
from jitscope.checks.matching.sides import Sides
from jitscope.checks.trials.generate import Trial
from jitscope.checks.trials.plan import TrialPlan
from jitscope.checks.trials.suite import SuiteResult, nan_results
from jitscope.checks.verdict.judge import Comparison, Mismatch, judge
from jitscope.errors import ArgumentError
from jitscope.numerics.gates import Breach, Tally
from jitscope.numerics.tolerance import EXACT, difference, error_of, gap, paired_leaves
from jitscope.runtimes.session import Run


def output_names(ports: Ports) -> dict[int, str]:
    """What sentences call each compared output, by its position in the first graph."""
    names: dict[int, str] = {}
    for at in sorted(ports.outputs):
        name = ports.output_label(at).removeprefix("output ") if ports.by_name else ports.a.outputs[at].name
        names[at] = f"{name} ({at})" if name in names.values() else name
    return names


def named_outputs(comparison: Comparison) -> tuple[dict[str, Any], dict[str, Any]]:
    """The compared outputs of both runs, by those names."""
    ports = comparison.sides.ports
    names = output_names(ports)
    old = {name: comparison.before.outputs[at] for at, name in names.items()}
    return old, {name: comparison.after.outputs[ports.outputs[at]] for at, name in names.items()}


def measured(sides: Sides, trial: Trial, before: Run) -> Comparison:
    """Both runs and their error, with no verdict unless a run fails."""
    comparison = Comparison(sides, trial, before, sides.run_second(trial, before))
    if before.failed or comparison.after.failed:
        return judge(sides, trial, before)
    comparison.error = error_of(*named_outputs(comparison))
    return comparison


def run_gated(plan: TrialPlan, sides: Sides, tally: Tally, progress: Progress) -> SuiteResult:
    """The `fault` is the trial that shows the gravest breach best."""
    if not sides.ports.outputs and not sides.ports.lost:
        raise ArgumentError("Gates judge outputs, and the two sides have none in common.")
    tested = SuiteResult()
    for done, planned in enumerate(plan.trials):
        progress(f"Trying {planned}", done, len(plan.trials))
        trial, before = plan.run(planned)
        tested.judged.append(comparison := measured(sides, trial, before))
        if not comparison.ok:
            tested.fault = comparison
            return tested
        if before.failed:
            raise plan.refusal() if before.error is None or not done else before.error
        tally.add(*named_outputs(comparison))
        tested.only_nan = tested.only_nan or next(iter(nan_results(comparison)), None)
        if done:
            comparison.forget_values()
    if (breach := next(iter(tally.breaches()), None)) is None:
        tested.passed = tested.judged
    else:
        tested.fault = tested.judged[0] if not breach.at else measured(sides, *plan.run(plan.trials[breach.at]))
        condemn(tested.fault, breach)
    return tested


def condemn(comparison: Comparison, breach: Breach) -> None:
    """Make a comparison fail on the output that breaches a gate, so that the blame is for that one."""
    comparison.ok, comparison.is_beyond = False, True
    names: Iterable[str] = output_names(comparison.sides.ports).values()
    for name, result in zip(names, comparison.sides.results(comparison.before, comparison.after), strict=False):
        for path, old, new in paired_leaves(name, result.before, result.after):
            if path == breach.output:
                if getattr(old, "dtype", None) != getattr(new, "dtype", None) and error_of(old, new) < math.inf:
                    old, new = old.astype(float), new.astype(float)
                label = result.name + path.removeprefix(name)
                usual = comparison.sides.tolerance(comparison.before, comparison.after)
                tolerance = usual if difference(label, old, new, usual).count else EXACT
                if (found := difference(label, old, new, tolerance)).count:
                    comparison.mismatch = Mismatch(result, found, gap(old, new, tolerance), True)
