"""Tells a fault of a runtime from one of a model, by running the same graph in other ways."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitscope.base.words import plural
from jitscope.checks.align import Alignment
from jitscope.checks.blame import Cause, find_cause
from jitscope.checks.graph_pair import step_limit
from jitscope.checks.judge import judge
from jitscope.checks.running import Outcome
from jitscope.checks.tolerance import error_of, has_numbers
from jitscope.checks.wording import ORDINALS, format_error
from jitscope.errors import CannotRun

_GONE = 0.25  # a difference that shrinks below this share of itself has gone


class Reruns:
    """The errors of a comparison with one side run without its optimizer, or on the simple executor."""

    def __init__(self, alignment: Alignment) -> None:
        self._alignment, self._pair, self._comparison = alignment, alignment.graphs, alignment.comparison
        self._inputs = self._pair.inputs(self._comparison.trial) if not self._comparison.after.refusal else None

    def _error_with(self, side: int, outputs: list[Any] | None) -> float:
        outcomes = [self._comparison.before, self._comparison.after]
        if outputs is None or outcomes[1 - side].failed:
            return math.nan
        mine, theirs = (outputs, outcomes[1].outputs) if not side else (outcomes[0].outputs, outputs)
        return max(error_of(mine[i], theirs[j]) for i, j in self._pair.ports.outputs.items())

    def _unoptimized(self, side: int) -> float:
        runtime = self._alignment.runners[side].runtime
        return self._error_with(side, runtime.unoptimized(self._inputs[side]) if runtime and self._inputs else None)

    def _own(self, side: int) -> float:
        runner, outcome = self._alignment.runners[side], Outcome(cut_off=True)
        with contextlib.suppress(CannotRun):
            if self._inputs is not None:
                outcome = runner.own.run(self._inputs[side], step_limit(sum(1 for _ in runner.graph.nodes())))
        return self._error_with(side, None if outcome.failed else outcome.outputs)

    def cause(self) -> Cause:
        """The cause of a difference. If a runtime makes it, `facts["runtime"]` says how that was found."""
        comparison, alignment = self._comparison, self._alignment
        limit = min(_GONE * comparison.error, 1.0)
        if any(runner.runtime and runner.runtime.is_stale for runner in alignment.runners):
            return Cause("unknown", None, [], [], [])
        for side in (1, 0):
            if (runner := alignment.runners[side]).runtime is None:
                continue
            graph = f"the {ORDINALS[side]} graph"
            if not runner.runtime.takes_other_inputs:
                why = "A dump does not tell whether its kernel, its model or its inputs were others."
                return self._in_runtime(side, why)
            if (error := self._unoptimized(side)) < limit:
                how = f"With its optimizations off, {runner.name} gives an error of {format_error(error)}"
                return self._in_runtime(side, f"{how}, so its optimizer makes the difference.")
            if (error := self._own(side)) < limit:
                how = f"With {graph} on the simple executor the error is {format_error(error)}, so the models agree"
                same = "Both run the same nodes there"
                why = f"{how if self._pair.diff.changes else same} and the kernels differ. Either may be right."
                on_host = (comparison.before, comparison.after)[1 - side]
                if "underflow" in on_host.flags and runner.runtime.flushes_subnormals:
                    why += " The run underflows, and a GPU takes float32 numbers below 1.2e-38 as zero."
                return self._in_runtime(side, "" if runner.runtime.widened() else why)
        return _cause(alignment)

    def _in_runtime(self, side: int, why: str) -> Cause:
        """Replays run on the simple executor, so the runtime that departs from it has to be the second."""
        alignment, runner = self._alignment, self._alignment.runners[side]
        if not side:
            pair, trial = self._pair.with_runners(runner.own, runner), self._comparison.trial
            if (comparison := judge(pair, trial, pair.a.run(trial.values))).ok:
                return Cause("unknown", None, [], [], [], facts={"runtime": why})
            alignment = Alignment(pair, comparison)
        cause = _overflow(alignment) if runner.runtime and runner.runtime.widened() else None
        if cause is None:
            cause = _cause(alignment)
            cause.kind, cause.facts = "runtime" if any(cause.nodes) else "unknown", {"side": side}
        if not side:
            partner = self._pair.diff.nodes
            cause.before, cause.after = cause.after, [partner[node] for node in cause.after if node in partner]
            cause.nodes, cause.trail = (cause.nodes[1], cause.nodes[1] and partner.get(cause.nodes[1])), []
        cause.facts |= {"runtime": why, "runner": runner.name}
        return cause

    def notes(self) -> Iterator[str]:
        """Who ran each graph, and what else a reader needs in order to believe the figures."""
        runners, names = self._alignment.runners, [runner.name for runner in self._alignment.runners]
        if not any(runner.runtime for runner in runners):
            return
        ran = "both" if names[0] == names[1] else f"the first graph, and {names[1]} the second"
        yield f"{names[0][0].upper() if names[0].startswith('the') else names[0][0]}{names[0][1:]} ran {ran}."
        for side, runner in enumerate(runners):
            if runner.runtime is None:
                continue
            yield from runner.runtime.remarks()[:1]
            if widened := runner.runtime.widened():
                yield (
                    f"The CPU provider of {runner.name} computes {plural(len(widened), 'float16 value')} of the "
                    f"{ORDINALS[side]} graph in float32, where the simple executor and hardware for float16 round each."
                )
                if self._pair.diff.changes and not math.isnan(error := self._own(side)):
                    yield f"On the simple executor the error is {format_error(error)}."
            if self._alignment.values[side].is_own and not self._comparison.ok:
                yield f"The values inside the {ORDINALS[side]} graph are those of the simple executor."


def _cause(alignment: Alignment) -> Cause:
    comparison = alignment.comparison
    return find_cause(alignment, comparison.result, comparison.difference.name if comparison.difference else "")


def _overflow(alignment: Alignment) -> Cause | None:
    """The first value that is infinite in float16, and finite in the float32 that the second runtime holds it in."""
    for pair in sorted(alignment.pairs, key=lambda each: each.moment):
        mine, theirs = (sample.item for sample in pair.samples[0])
        is_half = getattr(mine, "dtype", None) == np.float16 and has_numbers(theirs)
        if pair.old.node and pair.new.node and is_half and np.isinf(mine).any() and np.isfinite(theirs).all():
            facts = {"dtype": mine.dtype, "reach": np.abs(theirs).max(), "side": 1}
            nodes = pair.old.node, pair.new.node
            return Cause("overflow", None, [nodes[0]], [nodes[1]], [pair], nodes, facts=facts)
    return None
