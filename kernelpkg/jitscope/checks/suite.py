"""The trials that are valid for a graph, and what holding another graph against them comes to."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitscope.base.dtypes import is_float
from jitscope.base.progress import Progress, silent
from jitscope.checks.comparison import Comparison, GraphPair, step_limit
from jitscope.checks.inputs import generate as trials
from jitscope.checks.inputs.generate import Slot, Trial
from jitscope.checks.inputs.ports import Ports
from jitscope.checks.running import Outcome, Runner
from jitscope.devices.copies import has_nonfinite
from jitscope.errors import ArgumentError

_LONGEST = 1_000_000  # the number of ops at which a run on made-up inputs counts as endless


@dataclass
class SuiteResult:
    """`fault` is the first verdict that is not ok, and `sample` the first trial on which both graphs ran."""

    fault: Comparison | None = None
    sample: Comparison | None = None
    tried: list[str] = field(default_factory=list)
    error: float = 0.0
    remarks: list[str] = field(default_factory=list)


class TrialSuite:
    """`first` is the run of `subject` on the first of the `trials`. `ports` tells more about the inputs."""

    def __init__(self, runner: Runner, ports: Ports, inputs: Any) -> None:
        self.runner = runner
        given = None if inputs is None else runner.bind(inputs)
        slots, known = ports.slots(given)
        if given is None:
            self.trials, self.first = self._generate(slots, known)
        else:
            self.trials, self.first = [Trial(trials.GIVEN, given)], runner.run(given)
        self.trials += trials.edge_trials(self.trials[0], slots, trials.Sizes(known=known), runner.seed)
        self._is_free = [_holds_floats(slot) for slot in slots]

    def _generate(self, slots: Sequence[Slot], known: dict[str, int]) -> tuple[list[Trial], Outcome]:
        """Ordinary inputs of the first sizes that the graph takes, and of other sizes if it took the very first."""
        graph = self.runner.graph
        defaults: dict[str, Any] = graph.defaults | {
            name: () if star == "*" else {} for name, star in graph.stars.items()
        }
        for value, slot in zip(graph.inputs, slots, strict=True):
            if not trials.can_generate(slot.type) and slot.name not in defaults:
                raise trials.no_type(graph, value)
        made = (
            Trial(trial.label, [defaults.get(slot.name, data) for slot, data in zip(slots, trial.values, strict=True)])
            for trial in trials.random_trials(slots, known, self.runner.seed)
        )
        failures: list[tuple[list[Trial], Outcome]] = []
        for trial in made:
            outcome = self.runner.run(trial.values, _LONGEST)
            if not outcome.failed:
                chosen = [trial, *itertools.islice(made, 0 if failures else 1)]
                if any(slot.role.kind == "mask" for slot in slots) and has_nonfinite(outcome.outputs):
                    inverted = [trials.with_masks_inverted(each, slots) for each in chosen]
                    other = self.runner.run(inverted[0].values, _LONGEST)
                    if not other.failed and not has_nonfinite(other.outputs):
                        return inverted, other
                return chosen, outcome
            failures.append(([trial], outcome))
        return failures[0]

    def _runs(self) -> Iterator[tuple[Trial, Outcome]]:
        """If edge values in all inputs make the graph fail, they are tried in its floats alone."""
        base = self.trials[0]
        yield base, self.first
        limit = step_limit(0 if self.first.cut_off else self.first.steps)
        for trial in self.trials[1:]:
            outcome = self.runner.run(trial.values, limit)
            if outcome.failed and trial.label != trials.RANDOM and any(self._is_free) and not all(self._is_free):
                choices = zip(self._is_free, trial.values, base.values, strict=True)
                trial = trial._replace(values=[new if is_free else old for is_free, new, old in choices])
                outcome = self.runner.run(trial.values, limit)
            yield trial, outcome

    def run_against(self, pair: GraphPair, progress: Progress = silent) -> SuiteResult:
        """Try the second graph of a contest until it is at fault. Made-up inputs that the first refuses are skipped."""
        tested = SuiteResult()
        for done, (trial, before) in enumerate(self._runs()):
            progress(f"Trying {trial}", done, len(self.trials))
            if before.failed and trial.label != trials.GIVEN:
                continue
            comparison = pair.judge(trial, before)
            tested.tried.append(str(trial))
            if not comparison.ok:
                tested.fault = comparison
                if tested.sample is not None and tested.sample.trial.label == trials.GIVEN:
                    tested.remarks.append("On the given inputs the results agree.")
                return tested
            remark = "Both graphs fail on the given inputs." if before.failed else comparison.excuse
            tested.remarks += [remark] if remark and remark not in tested.remarks else []
            if not before.failed:
                tested.sample, tested.error = tested.sample or comparison, max(tested.error, comparison.error)
        if tested.sample is None:
            tested.fault = pair.judge(self.trials[0], self.first)
            tested.tried = [str(self.trials[0])]
            if tested.fault.ok:
                raise self.refusal()
        return tested

    def refusal(self) -> Exception:
        """The error for a graph that fails on the first trial."""
        error = self.first.error
        if error is not None and self.trials[0].label == trials.GIVEN:
            return error
        refusal = ArgumentError(
            f"{self.runner.graph.name} does not run on inputs made from its types. Pass inputs=, as a tuple or a "
            f"dict by name. {error or f'It had not ended after {_LONGEST:,} ops.'}"
        )
        refusal.__cause__ = error
        return refusal


def _holds_floats(slot: Slot) -> bool:
    dtype = getattr(slot.type, "dtype", None)
    return dtype is not None and is_float(dtype)
