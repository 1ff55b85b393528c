"""A place at which a model was converted, with what it costs and why."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from jitscope.checks.precision import reasons
from jitscope.checks.precision.regions import Region
from jitscope.checks.precision.trials import Runs, Trials, error_in
from jitscope.checks.report.wording import format_error
from jitscope.checks.verdict.replay import ReplayFailed
from jitscope.ir.graph import Node
from jitscope.numerics.damage import damage

_APART = 2  # the factor between two executors' errors that other rounding does not explain
_NOISE = 1e-5  # the error that float32 kernels give among themselves


def is_far_above(error: float, other: float) -> bool:
    return error > _APART * other + _NOISE


def damage_in(runs: Runs) -> str | None:
    """The first output of which a channel or a part is destroyed, in words."""
    found = ((name, damage(old[name], new.get(name))) for old, new in runs for name in old)
    return next((f"the output {name} {words}" for name, words in found if words), None)


class Site:
    """One place at which the two graphs differ. `before` and `after` are its nodes in each."""

    def __init__(self, regions: Sequence[Region], trials: Trials, idle: set[Node], *, may_destroy: bool) -> None:
        """`idle` nodes only compute sizes. It is asked what it destroys only if the whole model `may_destroy`."""
        self.regions, self._trials, self._may_destroy = regions, trials, may_destroy
        self._batch = next(batch for batch in trials.batches if batch.among(regions))
        self._shown = self._batch.among(regions)
        self.before, self.after = (
            list(dict.fromkeys(x for region in self._shown for x in region.nodes[side] if x not in idle))
            for side in (0, 1)
        )
        first = self._shown[0]
        self.name: str = first.module or (first.old.node.name if first.old.node and first.nodes[0] else first.old.name)
        self.damage: str | None = None  # what it alone destroys of the outputs, once it is measured
        self._error: float | None = None

    @functools.cached_property
    def local_error(self) -> float:
        """That of its own results, on the reference's operands."""
        return self._trials.local_error(self.regions)

    @property
    def error(self) -> float:
        """That of the outputs, with only this site converted."""
        if self._error is None:
            return self.note(self._trials.runs(set(self.regions)))
        return self._error

    def note(self, runs: Runs) -> float:
        """Take its error from the runs with only it converted."""
        self._error = error_in(runs)
        self.damage = damage_in(runs) if self._may_destroy else None
        return self._error

    @property
    def is_measured(self) -> bool:
        """Whether its `error` has been measured yet. That happens when it is first asked for."""
        return self._error is not None

    @property
    def snr(self) -> float:
        """The signal-to-noise ratio of its own result, in dB."""
        return -20 * math.log10(self.local_error) if self.local_error else math.inf

    @functools.cached_property
    def reason(self) -> reasons.Reason:
        """It is read from the replay's numbers, so it does not hold for an error that only the executor gives."""
        try:
            results = self._batch.local_results(self.regions)
        except ReplayFailed:
            results = {}
        regions = self._shown
        if regions[0].module is not None and results:  # of a module's regions, the worst speaks last
            regions = sorted(regions, key=lambda region: self._batch.local_error({region: results[region]}))
        result = results.get(regions[-1]) if self.damage else None
        found = reasons.explain(regions, self._batch.values, self._trials.local_error(self.regions), result)
        if not self._trials.executor or not self.is_measured:
            return found
        if not is_far_above(self.error, own := error_in(self._trials.own_runs(set(self.regions)))):
            return found
        words = f"The runtime makes most of this site's error: the simple executor gives {format_error(own)}."
        return found._replace(kind="runtime", sentence=words, limits=None)

    def __repr__(self) -> str:
        error = f", error {format_error(self.error)}" if self.is_measured else ""
        return f"<Site {self.name}: local error {format_error(self.local_error)}{error}>"
