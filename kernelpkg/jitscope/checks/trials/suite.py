"""Runs both sides on each trial of a plan, and collects the results.

Made-up inputs on which the first side fails are left out.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from jitscope.base.dtypes import is_float, widened
from jitscope.base.progress import Progress, silent
from jitscope.base.trees import leaves
from jitscope.checks.matching.sides import Sides
from jitscope.checks.trials.aims import Aims
from jitscope.checks.trials.coverage import Coverage
from jitscope.checks.trials.plan import TrialPlan
from jitscope.checks.verdict.judge import Comparison, judge
from jitscope.diffing.changes import Change
from jitscope.ir.graph import Value
from jitscope.numerics.tolerance import has_numbers


@dataclass
class SuiteResult:
    """`fault` is the first comparison that is not ok, and `passed` has those before it on which both sides ran."""

    fault: Comparison | None = None
    judged: list[Comparison] = field(default_factory=list)
    passed: list[Comparison] = field(default_factory=list)
    unchecked: list[Change] = field(default_factory=list)
    altered: list[Change] = field(default_factory=list)  # constants and attributes that differ, beside a conversion
    masks: list[str] = field(default_factory=list)  # the inputs that got no edge values, since they are masks
    only_nan: str | None = None  # a result of the first trial, if no trial has given a number for it

    @property
    def tried(self) -> list[str]:
        return [str(each.trial) for each in self.judged]


def run_suite(plan: TrialPlan, sides: Sides, progress: Progress = silent) -> SuiteResult:
    """Try the second side until it is at fault."""
    tested, aims = SuiteResult(), Aims(sides)
    coverage: Coverage | None = None

    def conditions() -> list[Value]:
        return coverage.conditions() if coverage else []

    for done, planned in enumerate(plan.all_trials(aims, conditions)):
        progress(f"Trying {planned}", done, len(plan.trials))
        trial, before = plan.run(planned)
        if before.failed and trial.origin != "given":
            continue
        tested.judged.append(comparison := judge(sides, trial, before, tested.passed[0].error if tested.passed else 0))
        if not comparison.ok:
            tested.fault = comparison
            return tested
        if before.failed:
            continue
        coverage = coverage or Coverage(sides, aims.rows)
        names = nan_results(comparison)
        if not tested.passed and names:
            tested.only_nan = names[0]
        if not names and (comparison.excuse is None or trial.is_ordinary):
            coverage.observe(comparison)
        if tested.passed:
            comparison.forget_values()
        tested.passed.append(comparison)
    if coverage is None:
        tested.fault = judge(sides, plan.trials[0], plan.first)
        tested.judged = [tested.fault]
        if tested.fault.ok:
            raise plan.refusal()
        return tested
    missed = dict.fromkeys([*coverage.missed(), *plan.too_long, *_fixed_sizes(sides)])
    changes = [] if sides.diff is None else sides.diff.changes
    tested.unchecked = [
        *(x for x in changes if x in missed),
        *(x for x in missed if not x.before + x.after and x not in changes),
    ]
    tested.altered = aims.altered if tested.passed[0].narrowing and not sides.ports.are_unlike else []
    tested.masks = [x.name for x in plan.slots if x.role.kind == "mask" and x.holds_floats and plan.edge_values]
    return tested


def _fixed_sizes(sides: Sides) -> list[Change]:
    """The change of the inputs, if the second graph fixes a size that is open in the first. No trial had another."""
    a, b = sides.a.graph, sides.b.graph
    shapes = ((a.inputs[i].shape or (), b.inputs[j].shape or ()) for i, j in sides.ports.inputs.items())
    sizes = (each for old, new in shapes for each in zip(old, new, strict=False))
    if (
        sides.diff is None
        or sides.b.session.is_eager
        or not any(isinstance(y, int) and not isinstance(x, int) for x, y in sizes)
    ):
        return []
    return [change for change in sides.diff.changes if change.title == "graph inputs"]


def nan_results(comparison: Comparison) -> list[str]:
    """The outputs that are NaN throughout, which are equal whatever led to them. A function's count only if all are."""
    ports, found, count = comparison.sides.ports, [], 0
    for at in ports.outputs:
        arrays = [np.asarray(x) for x in leaves(comparison.before.outputs[at]) if has_numbers(x) and np.size(x)]
        count += bool(arrays)
        if arrays and all(is_float(x.dtype) and np.isnan(x.flat[0]) and np.isnan(widened(x)).all() for x in arrays):
            found.append(ports.output_label(at))
    return found if len(found) == count or ports.by_name else []
