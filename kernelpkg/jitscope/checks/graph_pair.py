"""Two graphs that should give the same results, and the record of running both on one trial."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import float_info, is_float
from jitscope.checks.inputs.generate import Trial
from jitscope.checks.inputs.ports import Ports
from jitscope.checks.running import Outcome, Runner
from jitscope.checks.tolerance import Difference, Tolerance
from jitscope.diffing.diff import Diff
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Value


class Result(NamedTuple):
    """One thing that a caller can see of both runs, with the values that stand for it where there are any."""

    name: str
    before: Any
    after: Any
    old: Value | None = None
    new: Value | None = None


class Narrowing(NamedTuple):
    """A float dtype that only one of two graphs computes in. `side` is 0 or 1, and `value` the first of that dtype."""

    side: int
    dtype: np.dtype
    value: Value


@dataclass(eq=False)
class Comparison:
    """`result` and `difference` are of the first thing that is wrong. Without them, a fault is that one run failed."""

    trial: Trial
    before: Outcome
    after: Outcome
    ok: bool = True
    result: Result | None = None
    difference: Difference | None = None
    error: float = 0.0  # the largest over all results, whatever it was put down to
    excuse: str | None = None  # why results that are beyond the tolerance are no fault
    remarks: list[str] = field(default_factory=list)
    graphs: GraphPair | None = None  # those of `result`, if an eager module was recorded again for this trial

    @property
    def narrowing(self) -> Narrowing | None:
        coarsest = [_coarsest(outcome) for outcome in (self.before, self.after)]
        if coarsest[0] is None or coarsest[1] is None or epsilon(coarsest[0]) == epsilon(coarsest[1]):
            return None
        side = int(epsilon(coarsest[1]) > epsilon(coarsest[0]))
        dtype = coarsest[1] if side else coarsest[0]
        return Narrowing(side, dtype, (self.before, self.after)[side].dtypes[dtype])


def epsilon(dtype: np.dtype | None) -> float:
    return float(float_info(dtype).eps) if dtype is not None and is_float(dtype) else 0.0


def _coarsest(outcome: Outcome) -> np.dtype | None:
    """The floats of one byte are left out: they are a form of quantization, which nothing computes in."""
    return max((dtype for dtype in outcome.dtypes if is_float(dtype) and dtype.itemsize > 1), key=epsilon, default=None)


def step_limit(steps: int) -> int:
    """The number of ops at which a run counts as endless, given that of a run which it should resemble."""
    return 50_000 + 20 * steps


class GraphPair:
    """With no `diff`, the graphs are stages of one history, and their diff is made when it is first needed."""

    def __init__(self, a: Runner, b: Runner, tolerance: Tolerance, diff: Diff | None = None) -> None:
        self.a, self.b, self._diff = a, b, diff
        self.ports = Ports(a.graph, b.graph, diff, (a.takes_any_size, b.takes_any_size))
        self.ports.numbers = a.runtime.numbers() if a.runtime else {}
        self.given_tolerance = tolerance
        self.constant_errors: dict[tuple[Value, Value], float] = {}  # which are the same in every trial

    @property
    def diff(self) -> Diff:
        if self._diff is None:
            self._diff = Diff(self.a.graph, self.b.graph)
        return self._diff

    @property
    def is_foreign(self) -> bool:
        """Whether other kernels than the simple executor's run one of them."""
        return self.a.is_foreign or self.b.is_foreign

    def on(self, trial: Trial) -> GraphPair:
        """The pair with the graphs that a trial's inputs really go through, which for an eager module may be others."""
        if not self.a.takes_any_size and not self.b.takes_any_size:
            return self
        a, b = self.a.on(trial.values), self.b.on(self.inputs(trial)[1]) if self.b.takes_any_size else self.b
        return self if a is self.a and b is self.b else GraphPair(a, b, self.given_tolerance, Diff(a.graph, b.graph))

    def with_runners(self, a: Runner, b: Runner) -> GraphPair:
        is_same = a.graph is self.a.graph and b.graph is self.b.graph
        pair = GraphPair(a, b, self.given_tolerance, self._diff if is_same else Diff(a.graph, b.graph))
        pair.ports.numbers = self.ports.numbers
        return pair

    def tolerance(self, comparison: Comparison) -> Tolerance:
        """The user's tolerance, or that of the coarsest floats which both runs worked with."""
        return replace(
            self.given_tolerance, epsilon=min(epsilon(_coarsest(x)) for x in (comparison.before, comparison.after))
        )

    def inputs(self, trial: Trial) -> tuple[Sequence[Any], Sequence[Any]]:
        return trial.values, self.ports.second_inputs(trial.values)

    def run_second(self, trial: Trial, before: Outcome, **options: Any) -> Outcome:
        """Sizes that only the first graph takes are a difference. Any other inputs that do not fit are an error."""
        try:
            inputs = self.ports.second_inputs(trial.values)
        except ArgumentError as error:
            if not trial.resized:
                raise
            return Outcome(refusal=str(error))
        return self.b.run(inputs, step_limit(before.steps), **options)

    def results(self, before: Outcome, after: Outcome) -> Iterator[Result]:
        """The outputs, the inputs and captured arrays as the runs leave them, and what was printed."""
        a, b = self.a.graph, self.b.graph
        for i, j in sorted(self.ports.outputs.items()):
            named = b.outputs[j] if self.ports.is_export and b.meta.get("format") == "onnx" else a.outputs[i]
            name = f"output {named.name}" if self.ports.by_name else f"output {i}"
            name = name if self.ports.by_name or len(a.outputs) > 1 else "result"
            yield Result(name, before.outputs[i], after.outputs[j], a.outputs[i], b.outputs[j])
        if not self.a.shows_writes or not self.b.shows_writes:
            return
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
