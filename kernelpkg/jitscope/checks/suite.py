"""Runs both graphs of a pair on each trial of a plan, and collects the results.

Made-up inputs on which the first graph fails are left out.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitscope.base.progress import Progress, silent
from jitscope.base.trees import leaves
from jitscope.checks.blame import is_converted
from jitscope.checks.coverage import Reach, unexercised
from jitscope.checks.graph_pair import Comparison, GraphPair
from jitscope.checks.inputs.aims import Aims
from jitscope.checks.judge import judge
from jitscope.checks.measure import as_doubles
from jitscope.checks.plan import TrialPlan
from jitscope.checks.tolerance import has_numbers
from jitscope.diffing.changes import Change
from jitscope.ir.graph import SOURCE_OPS


@dataclass
class SuiteResult:
    """`fault` is the first comparison that is not ok, and `passed` has those before it on which both graphs ran."""

    fault: Comparison | None = None
    passed: list[Comparison] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    unchecked: list[Change] = field(default_factory=list)
    given_agree: str = ""  # a sentence, if the fault shows only on later inputs than the first that were given
    altered: list[Change] = field(default_factory=list)  # constants with other numbers, beside a conversion

    def note(self, remarks: Iterable[str | None]) -> None:
        self.remarks = list(dict.fromkeys([*self.remarks, *filter(None, remarks)]))


def run_suite(plan: TrialPlan, pair: GraphPair, progress: Progress = silent) -> SuiteResult:
    """Try the second graph of a pair until it is at fault."""
    tested, aims = SuiteResult(), Aims(pair.diff, pair.ports)
    reaches = [Reach(runner, aims.rows) for runner in (pair.a, pair.b)]
    trials = plan.all_trials(aims, lambda: [value for reach in reaches for value in reach.missed()[1]])
    for done, planned in enumerate(trials):
        progress(f"Trying {planned}", done, len(plan.trials))
        now = [Reach(runner, aims.rows) for runner in (pair.a, pair.b)]
        trial, before = plan.run(planned, now[0].hear)
        if before.failed and trial.origin != "given":
            continue
        comparison = judge(pair, trial, before, now[1].hear)
        tested.tried.append(str(trial))
        tested.note(comparison.remarks)
        if not comparison.ok:
            tested.fault = comparison
            for first in (each for each in tested.passed[:1] if each.trial.origin == "given"):
                tested.given_agree = f"On {first.trial} the results agree, with an error of {first.error:.2g}."
                tested.note([tested.given_agree])
            return tested
        tested.note([f"Both graphs fail on {trial}." if before.failed else comparison.excuse])
        if before.failed:
            continue
        if _has_finite(before.outputs) and (comparison.excuse is None or trial.is_ordinary):
            for total, reach, inputs in zip(reaches, now, pair.inputs(trial), strict=True):
                if reach.runner.runtime is not None:
                    reach.estimate(inputs, pair)
                total.add(reach)
        if tested.passed:  # only the first is looked into, and the results of all could fill the memory
            before.outputs, comparison.after.outputs = [], []
        tested.passed.append(comparison)
    if not tested.passed:
        tested.fault, tested.tried = judge(pair, plan.trials[0], plan.first), [str(plan.trials[0])]
        if tested.fault.ok:
            raise plan.refusal()
        return tested
    missed = {*unexercised(pair.diff.changes, reaches, aims.rows), *plan.too_long, *_fixed_sizes(pair)}
    tested.unchecked = [change for change in pair.diff.changes if change in missed]
    tested.altered = [each for each in pair.diff.changes if tested.passed[0].narrowing and _alters_numbers(each)]
    masks = (slot.name for slot in plan.slots if slot.role.kind == "mask" and slot.holds_floats and plan.edge_values)
    tested.note(f"The input {name!r} is used as a mask, so it was given no edge values." for name in masks)
    return tested


def _alters_numbers(change: Change) -> bool:
    nodes = change.before + change.after
    if change.kind != "modified" or len(nodes) != 2 or any(node.op not in SOURCE_OPS for node in nodes):
        return False
    return not is_converted(*(node.attrs["value"] for node in nodes))


def _fixed_sizes(pair: GraphPair) -> list[Change]:
    """The change of the inputs, if the second graph fixes a size that is open in the first. No trial had another."""
    a, b = pair.a.graph, pair.b.graph
    shapes = ((a.inputs[i].shape or (), b.inputs[j].shape or ()) for i, j in pair.ports.inputs.items())
    sizes = (each for old, new in shapes for each in zip(old, new, strict=False))
    is_fixed = any(isinstance(new, int) and not isinstance(old, int) for old, new in sizes)
    return [change for change in pair.diff.changes if change.title == "graph inputs" and is_fixed]


def _has_finite(outputs: Any) -> bool:
    """Results that are all NaN are equal whatever led to them, and so exercise nothing."""
    numbers = [each for each in leaves(outputs) if has_numbers(each) and np.size(each)]
    return not numbers or any(np.isfinite(as_doubles(each)).any() for each in numbers)
