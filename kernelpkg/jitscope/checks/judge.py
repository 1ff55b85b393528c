"""Runs two graphs on one trial, and decides whether a difference in their results is a fault.

A difference beyond the tolerance is a fault, unless it is measured to be one of three things:

- *Range*: on extreme made-up values, the graphs overflow or underflow differently.
- *Precision*: one graph computes in a narrower float, and the error is made where it computes the same as the other.
- *Rounding* that the graph amplifies, as in `(x + 100) - 100`.

On ordinary inputs, given or random, none of them excuses an error above `MOST_ROUNDING`.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float, widened
from jitscope.checks.align import Alignment
from jitscope.checks.blame import find_cause
from jitscope.checks.graph_pair import Comparison, GraphPair, Result, epsilon
from jitscope.checks.inputs import edges
from jitscope.checks.inputs.generate import Trial
from jitscope.checks.measure import error_beside_fills
from jitscope.checks.rounding import Noise
from jitscope.checks.running import Outcome, Watch
from jitscope.checks.tolerance import EXACT, Difference, Gap, difference, error_of, gap, paired_leaves
from jitscope.errors import CannotRun
from jitscope.ops.record import record
from jitscope.passes.registry import decomposition_for

MOST_ROUNDING = 1e-2
MOST_ROUNDING_IN_BFLOAT16 = 5e-2


def judge(pair: GraphPair, trial: Trial, before: Outcome, watch: Watch | None = None) -> Comparison:
    """Run the second graph, and hold it against the run of the first."""
    comparison = Comparison(trial, before, pair.run_second(trial, before, watch=watch))
    if before.failed or comparison.after.failed:
        comparison.ok = before.failed and comparison.after.failed
        comparison.error = 0.0 if comparison.ok else np.inf
        if not comparison.ok:
            _refuse_own_failure(pair, comparison)
    else:
        _Judge(pair, comparison).decide()
    return comparison


def _refuse_own_failure(pair: GraphPair, comparison: Comparison) -> None:
    """Raise if the node that failed runs in its own framework, for then the fault is ours and not the model's."""
    side = int(comparison.after.failed)
    runner, outcome = (pair.a, pair.b)[side], (comparison.before, comparison.after)[side]
    if outcome.error is None or runner.runtime is not None:
        return
    node, meta = outcome.error.node, runner.graph.meta
    delegate = record(node).delegate
    if delegate is None or decomposition_for(node, meta) is None or (kernel := delegate(node, meta)) is None:
        return
    wanted = list(dict.fromkeys(node.inputs))
    held = dict(zip(wanted, runner.values_at(pair.inputs(comparison.trial)[side], wanted, outcome.steps), strict=True))
    try:
        kernel(*map(held.__getitem__, node.inputs))
    except Exception:
        return
    raise CannotRun(
        f"jitscope cannot run the {node.op} node {node.name!r} of {runner.graph.name} on {comparison.trial}, though "
        f"its own framework can. That says nothing against the model. {outcome.error}"
    ) from outcome.error


class _Judge:
    def __init__(self, pair: GraphPair, comparison: Comparison) -> None:
        self.pair, self.comparison, self.trial = pair, comparison, comparison.trial
        self.tolerance, self.narrowing = pair.tolerance(comparison), comparison.narrowing
        dtypes = (*comparison.before.dtypes, *comparison.after.dtypes)
        self.most = MOST_ROUNDING_IN_BFLOAT16 if any(dtype.name == "bfloat16" for dtype in dtypes) else MOST_ROUNDING

    @functools.cached_property
    def noise(self) -> Noise:
        return Noise(self.pair, self.comparison)

    @functools.cached_property
    def alignment(self) -> Alignment:
        return Alignment(self.pair, self.comparison)

    def decide(self) -> None:
        comparison = self.comparison
        results = list(self.pair.results(comparison.before, comparison.after))
        comparison.error = max(error_of(result.before, result.after) for result in results)
        if self.pair.a.takes_any_size or self.pair.b.takes_any_size:
            if (
                not any(difference("", x.before, x.after, self.tolerance).count for x in results)
                and comparison.error <= self.most
            ):
                return
            comparison.graphs = self.pair = self.pair.on(self.trial)
            results = list(self.pair.results(comparison.before, comparison.after))
        for result in results:
            for name, old, new in paired_leaves(result.name, result.before, result.after):
                if (found := self._fault(result, name, *self._in_one_dtype(name, old, new))) is not None:
                    comparison.ok, comparison.result, comparison.difference = False, result, found
                    return

    def _in_one_dtype(self, name: str, old: Any, new: Any) -> tuple[Any, Any]:
        """A graph that takes narrower floats than the other may give narrower floats too."""
        dtypes = [getattr(each, "dtype", None) for each in (old, new)]
        if self.narrowing is None or not all(map(epsilon, dtypes)) or dtypes[0] == dtypes[1]:
            return old, new
        side, dtype = self.narrowing.side, self.narrowing.dtype
        inputs = self.pair.inputs(self.trial)[side]
        floats = [each.dtype for each in inputs if epsilon(getattr(each, "dtype", None))]
        if dtypes[side] != dtype or dtype not in (floats or (self.pair.a, self.pair.b)[side].weight_dtypes):
            return old, new
        self.comparison.remarks.append(f"The {('first', 'second')[side]} graph gives its outputs in {dtype}.")
        return (old, new.astype(dtypes[0])) if side else (old.astype(dtypes[1]), new)

    def _fault(self, result: Result, name: str, old: Any, new: Any) -> Difference | None:
        found = difference(name, old, new, self.tolerance)
        if not found.count and found.error == 0:
            return None
        error = error_of(old, new, error_beside_fills)
        too_large = self.trial.is_ordinary and error > self.most
        if not found.count and not (too_large and self.tolerance.is_default):
            return None
        if not found.count:  # each element is within the tolerance of a coarse float, and all together are not
            found = difference(name, old, new, replace(self.tolerance, rtol=self.most / 4))
            return found if found.count else difference(name, old, new, EXACT)
        spread = gap(old, new, self.tolerance)
        if spread is None or too_large:
            return found
        excuse = _out_of_range(self.comparison, spread) or self._left_open(spread)
        if not excuse and self.narrowing is not None:
            if not self.trial.is_ordinary and error <= self.most and self.tolerance.is_default:
                return None
            if self._is_precision(result, name):
                if error <= self.most:
                    return None
                excuse = (
                    f"On {self.trial.label}, the range or the rounding of {self.narrowing.dtype} changes the results."
                )
        elif not excuse and self.tolerance.is_default and _are_finite(spread) and self.noise.covers(name, spread):
            excuse = f"On {self.trial.label}, the graphs amplify their rounding beyond the tolerance."
        self.comparison.excuse = self.comparison.excuse or excuse
        return None if excuse else found

    def _left_open(self, spread: Gap) -> str | None:
        """A remark, where frameworks are free to differ. One's ReLU keeps a NaN, and another's drops it."""
        label, pair = self.trial.label, self.pair
        is_extreme = (
            "NaN" in label
            or label in (edges.INFINITE, edges.TINY)
            or (label == edges.LARGE and not _are_finite(spread))
        )
        flags = [x for x in self.trial.values if isinstance(x, np.ndarray) and x.dtype == bool and x.size > 1]
        is_extreme = is_extreme or (
            not _are_finite(spread) and any(x.all() or not x.any() for x in flags)
        )  # all masked
        if is_extreme and not self.trial.is_ordinary and (pair.is_foreign or pair.ports.is_export):
            return f"On {label}, the two runtimes give other results, as their frameworks allow."
        return None

    def _is_precision(self, result: Result, name: str) -> bool:
        """Whether the error is made by computing in the narrower float, and by no change that stands out from that."""
        assert self.narrowing is not None
        loosened = (self.tolerance.rtol or 0) >= epsilon(self.narrowing.dtype)
        if not self.tolerance.is_default and (self.trial.is_ordinary or not loosened):
            return False
        cause = find_cause(self.alignment, result, name)
        return cause.is_precision or (self.trial.is_ordinary and cause.share is not None and cause.share < 0.5)


def _are_finite(spread: Gap) -> bool:
    """A NaN or an infinity in place of a number is never rounding."""
    sides = (spread.before, spread.after) if is_float(spread.before.dtype) else ()
    return all(np.isfinite(widened(each[spread.beyond])).all() for each in sides)


def _out_of_range(comparison: Comparison, spread: Gap) -> str | None:
    """A remark, if two results differ only because extreme inputs took numbers out of the range of their dtype."""
    label, flags = comparison.trial.label, comparison.before.flags | comparison.after.flags
    if is_float(spread.before.dtype):
        old, new = (widened(each[spread.beyond]) for each in (spread.before, spread.after))
    else:
        old = new = np.zeros(1)
    if label in edges.MODERATE:  # these are plausible, so only the first graph may fail on them
        first_fails = "overflow" in comparison.before.flags or not np.isfinite(old).all()
        is_better = first_fails and np.isfinite(new[np.isfinite(old)]).all() and bool(comparison.before.flags)
        return f"On {label}, the first graph leaves the range of its floats." if is_better else None
    undefined = bool((np.isnan(old) | np.isnan(new)).all())
    if {edges.LARGE: "overflow" in flags, edges.HUGE: True, edges.INFINITE: undefined}.get(label):
        return f"On {label}, the graphs overflow differently."
    return f"On {label}, the graphs underflow differently." if label == edges.TINY and "underflow" in flags else None
