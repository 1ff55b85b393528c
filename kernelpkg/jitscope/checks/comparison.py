"""Runs two graphs on the same inputs, and decides whether a difference in their results is a fault.

Two differences are not. One is how they overflow or underflow on extreme values. The other is rounding, however much
the graph amplifies it: the changed nodes are run again with each result moved by a few units in the last place, and
a difference no larger than what that causes says nothing against either graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import float_info, is_float, widened
from jitscope.checks.inputs import generate as trials
from jitscope.checks.inputs.generate import Trial
from jitscope.checks.inputs.ports import Ports
from jitscope.checks.running import Outcome, Runner, Wrap
from jitscope.checks.tolerance import Difference, Gap, Tolerance, difference, gap, paired_leaves
from jitscope.diffing.diff import Diff
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ops.record import Kernel, record
from jitscope.runtime.program.instructions import Instruction

_JITTER = 4  # units in the last place
_JITTERED_RUNS = 3
_MARGIN = 8  # a difference of up to this many times the jitter's effect is put down to rounding


class Result(NamedTuple):
    """One thing that a caller can see of both runs, with the values that stand for it where there are any."""

    name: str
    before: Any
    after: Any
    old: Value | None = None
    new: Value | None = None


@dataclass
class Comparison:
    """`result` and `difference` are of the first thing that is wrong. Without them, a fault is that one run failed."""

    trial: Trial
    before: Outcome
    after: Outcome
    ok: bool = True
    result: Result | None = None
    difference: Difference | None = None
    error: float = 0.0  # the largest among the results that are within the tolerance
    excuse: str | None = None  # why results that are beyond it are no fault


def step_limit(steps: int) -> int:
    """The number of ops at which a run counts as endless, given that of a run which it should resemble."""
    return 50_000 + 20 * steps


class GraphPair:
    """Two graphs that should give the same results."""

    def __init__(self, a: Runner, b: Runner, tolerance: Tolerance, diff: Diff | None = None) -> None:
        self.a, self.b, self._diff = a, b, diff
        self.ports = Ports(a.graph, b.graph, diff)
        self._tolerance = tolerance

    @property
    def diff(self) -> Diff:
        if self._diff is None:
            self._diff = Diff(self.a.graph, self.b.graph)
        return self._diff

    @functools.cached_property
    def _epsilon(self) -> float:
        """That of the coarsest floats which both graphs work with."""
        graphs = ([value for value in side.graph.values() if not value.is_constant] for side in (self.a, self.b))
        return min(_coarsest(value.dtype for value in values) for values in graphs)

    def tolerance(self, trial: Trial) -> Tolerance:
        given = _coarsest(getattr(value, "dtype", None) for value in trial.values)
        return replace(self._tolerance, epsilon=max(self._epsilon, given))

    def judge(self, trial: Trial, before: Outcome) -> Comparison:
        """Run the second graph, and hold it against the run of the first."""
        after = self.b.run(self.ports.second_inputs(trial.values), step_limit(before.steps))
        comparison, tolerance = Comparison(trial, before, after), self.tolerance(trial)
        if before.failed or after.failed:
            comparison.ok = before.failed and after.failed
            return comparison
        noise: dict[str, np.ndarray] | None = None
        for result in self._results(before, after):
            for name, old, new in paired_leaves(result.name, result.before, result.after):
                found = difference(name, old, new, tolerance)
                if not found.count:
                    comparison.error = max(comparison.error, found.error)
                    continue
                spread = gap(old, new, tolerance)
                excuse = spread and _out_of_range(comparison, spread)
                if spread and not excuse and tolerance.is_default and found.error < np.inf:
                    noise = self._noise(comparison) if noise is None else noise
                    if name in noise and _is_within(spread, noise[name]):
                        excuse = f"On {trial.label}, the graphs amplify their rounding beyond the tolerance."
                if not excuse:
                    return replace(comparison, ok=False, result=result, difference=found)
                comparison.excuse = comparison.excuse or excuse
        return comparison

    def _results(self, before: Outcome, after: Outcome) -> Iterator[Result]:
        a, b = self.a.graph, self.b.graph
        for i, j in sorted(self.ports.outputs.items()):
            name = f"output {a.outputs[i].name}" if self.ports.by_name else f"output {i}"
            name = name if self.ports.by_name or len(a.outputs) > 1 else "result"
            yield Result(name, before.outputs[i], after.outputs[j], a.outputs[i], b.outputs[j])
        if self.a.writes_inputs or self.b.writes_inputs:
            for i, j in sorted(self.ports.inputs.items()):
                yield Result(f"input {a.inputs[i].name}", before.inputs[i], after.inputs[j], a.inputs[i], b.inputs[j])
            for key, node in (self.b.captures | self.a.captures).items():
                old, new = (side.captures[key].output if key in side.captures else None for side in (self.a, self.b))
                items = (outcome.captures.get(key, node.attrs["value"]) for outcome in (before, after))
                yield Result(f"captured {node.name}", next(items), next(items), old, new)
        if self.a.has_forks or self.b.has_forks:  # which may print in any order
            yield Result("number of prints", len(before.printed), len(after.printed))
        else:
            yield Result("prints", before.printed, after.printed)

    def _noise(self, comparison: Comparison) -> dict[str, np.ndarray]:
        """For each element of each result, how far rounding in the changed nodes can move it."""
        changed = {node for change in self.diff.changes for node in change.before + change.after}
        changed.update([user for node in changed if node.op in SOURCE_OPS for user in node.output.users()])
        values, before, after = comparison.trial.values, comparison.before, comparison.after
        plain = list(self._results(before, after))
        noise: dict[str, np.ndarray] = {}
        for seed in range(_JITTERED_RUNS):
            wrap = _jitter(changed, np.random.default_rng(seed))
            mine = self.a.run(values, step_limit(before.steps), wrap=wrap)
            theirs = self.b.run(self.ports.second_inputs(values), step_limit(after.steps), wrap=wrap)
            if mine.failed or theirs.failed:
                continue
            for result, moved in zip(plain, self._results(mine, theirs), strict=True):
                for sides in ((result.before, moved.before), (result.after, moved.after)):
                    for name, old, new in paired_leaves(result.name, *sides):
                        if (spread := gap(old, new, self._tolerance)) is not None and spread.error:
                            noise[name] = np.maximum(noise.get(name, 0), _distance(spread))
        return noise


def _coarsest(dtypes: Iterator[np.dtype | None]) -> float:
    floats = {dtype for dtype in dtypes if dtype is not None}
    return max((float(float_info(dtype).eps) for dtype in floats if is_float(dtype)), default=0.0)


def _distance(spread: Gap) -> np.ndarray:
    if spread.before.dtype.kind in "OUST":
        return spread.beyond.astype(float)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.abs(widened(spread.before) - widened(spread.after)), posinf=0)


def _is_within(spread: Gap, noise: np.ndarray) -> bool:
    return float(_distance(spread)[spread.beyond].max()) <= _MARGIN * float(noise[spread.beyond].max())


def _out_of_range(comparison: Comparison, spread: Gap) -> str | None:
    """A remark, if two results differ only because numbers left the range of their dtype."""
    label, flags = comparison.trial.label, comparison.before.flags | comparison.after.flags
    old, new = spread.before[spread.beyond], spread.after[spread.beyond]
    undefined = is_float(old.dtype) and bool((np.isnan(widened(old)) | np.isnan(widened(new))).all())
    if {trials.LARGE: "overflow" in flags, trials.HUGE: True, trials.INFINITE: undefined}.get(label):
        return f"On {label}, the graphs overflow differently."
    return f"On {label}, the graphs underflow differently." if label == trials.TINY and "underflow" in flags else None


def _is_round(value: Any) -> bool:
    """Whether all floats in a value have so few digits that arithmetic on them is exact."""
    if not isinstance(value, np.ndarray | np.floating | float) or np.asarray(value).dtype.kind != "f":
        return True
    digits = np.frexp(value)[0] * 256
    return bool((digits == np.rint(digits)).all())


def _jitter(changed: Container[Node], rng: np.random.Generator) -> Wrap:
    def wrap(instruction: Instruction, kernel: Kernel) -> Kernel:
        if instruction.node not in changed or record(instruction.lowered).family in ("shape", "creation", "python"):
            return kernel
        return functools.partial(_jittered, kernel, rng.uniform)

    return wrap


def _jittered(kernel: Kernel, uniform: Callable[..., np.ndarray], *args: Any) -> Any:
    result = kernel(*args)
    if not isinstance(result, np.ndarray | np.generic) or not is_float(result.dtype):
        return result
    if any(result is arg for arg in args) or all(map(_is_round, (result, *args))):
        return result
    unit = _JITTER * float(float_info(result.dtype).eps)
    return (result * (1 + uniform(-unit, unit, result.shape))).astype(result.dtype)
