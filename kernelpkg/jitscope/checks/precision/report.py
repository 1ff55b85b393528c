"""The answer of `jit.precision`, and the search for the fewest sites to put back."""

from __future__ import annotations

import bisect
import copy
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from jitscope.base.progress import Progress, silent
from jitscope.base.words import plural
from jitscope.checks.precision.exclusion import excluded_names
from jitscope.checks.precision.regions import Region
from jitscope.checks.precision.sites import Site
from jitscope.checks.precision.trials import Runs, Trials, error_in
from jitscope.checks.report.wording import format_error
from jitscope.errors import ArgumentError, Error
from jitscope.ir.builder import clone
from jitscope.ir.graph import SOURCE_OPS, Graph
from jitscope.numerics.gates import Breach, Gates, Tally

_PRUNED = 16  # a repair of up to this many sites tries to do without each


class Point(NamedTuple):
    """The error with the first `count` sites put back, and the share of the narrow weights' bytes that stay."""

    count: int  # type: ignore[assignment]
    error: float
    narrow: float


class Outcome:
    """The figures of a model's runs, which can be held against any gates."""

    def __init__(self, runs: Runs) -> None:
        self.error, self._tally = error_in(runs), Tally(Gates(max_error=math.inf))
        for old, new in runs:
            self._tally.add(old, new)
        self.metrics, self.scores = self._tally.metrics, self._tally.scores
        self.damage = next((breach.text for breach in self._tally.breaches() if breach.gate == "damage"), None)

    def breaches(self, gates: Gates) -> list[Breach]:
        tally = copy.copy(self._tally)
        tally.gates = gates
        return tally.breaches()


class Precision:
    """What `jit.precision` found: the `error` of `converted` against `reference`, and the `sites`, costliest first."""

    def __init__(self, trials: Trials, runs: Runs, sites: list[Site], remarks: Sequence[str] = ()) -> None:
        self.reference: Graph = trials.sides.a.graph
        self.converted: Graph = trials.sides.b.graph
        self.executor = trials.executor or ("simple" if trials.sides.b.is_simple else trials.sides.b.name)
        self.sites, self._trials, self._remarks = sites, trials, remarks
        self._outcomes: dict[frozenset[Site], Outcome] = {frozenset(): (whole := Outcome(runs))}
        self.error, self.metrics = whole.error, whole.metrics

    def _still_converted(self, back: Iterable[Site]) -> set[Region]:
        return {region for site in set(self.sites).difference(back) for region in site.regions}

    # With some sites put back

    def outcome(self, back: Iterable[Site]) -> Outcome:
        """What is measured with some sites put back."""
        if (key := frozenset(back)) not in self._outcomes:
            self._outcomes[key] = Outcome(self._trials.runs(self._still_converted(key)))
        return self._outcomes[key]

    def graph(self, back: Collection[Site]) -> Graph:
        """The converted graph with some sites put back."""
        return self._trials.graph(self._still_converted(back)) if back else clone(self.converted)

    def names(self, back: Iterable[Site]) -> list[str]:
        """What a quantizer has to leave alone for some sites to stay as they are in the reference."""
        return excluded_names([region for site in back for region in site.regions], self._trials.sides)

    def narrow(self, back: Iterable[Site]) -> float:
        """The share of the narrow weights' bytes that stay narrow with some sites put back."""
        total = self._narrow_bytes(())
        return self._narrow_bytes(back) / total if total else 1.0

    def _narrow_bytes(self, back: Iterable[Site]) -> int:
        regions = self._trials.batches[0].among(self._still_converted(back))
        nodes = {node for region in regions for node in region.nodes[1] if node.op in SOURCE_OPS}
        return sum(each.nbytes for node in nodes if getattr(each := node.attrs["value"], "itemsize", 4) < 4)

    def _counts(self) -> list[int]:
        """Those of the curve's points: 0, 1, 2, 3, 4, 6, 8, 12, … and all."""
        counts = {base << shift for base in (2, 3) for shift in range(len(self.sites).bit_length())}
        return sorted({0, len(self.sites)} | {count for count in (1, *counts) if count < len(self.sites)})

    @property
    def curve(self) -> list[Point]:
        """The error against the number of sites that are put back, from the costliest on."""
        return self.measure_curve()

    def measure_curve(self, progress: Progress | None = None) -> list[Point]:
        """The `curve`. The first time, each point takes a run."""
        counts, points = self._counts(), list[Point]()
        with self._trials.in_one_process():
            for count in counts:
                (progress or silent)("Measuring the curve", len(points), len(counts))
                points.append(Point(count, self.outcome(self.sites[:count]).error, self.narrow(self.sites[:count])))
        return points

    # Reaching a goal

    def repair(
        self,
        error: float | None = None,
        *,
        max_error: float | None = None,
        min_top1: float | None = None,
        max_kl: float | None = None,
        progress: Progress | None = None,
    ) -> Graph:
        """The converted graph with as few sites put back as were found to pass the gates. `error` is `max_error`.

        The graph that it gives has been run, and has passed them.
        """
        return self.graph(self.fewest(_gates(error, max_error, min_top1, max_kl), progress))

    def excluded(
        self,
        error: float | None = None,
        *,
        max_error: float | None = None,
        min_top1: float | None = None,
        max_kl: float | None = None,
        progress: Progress | None = None,
    ) -> list[str]:
        """What `repair` puts back, as a quantizer wants it: the names of ONNX nodes, or the paths of torch modules."""
        return self.names(self.fewest(_gates(error, max_error, min_top1, max_kl), progress))

    def fewest(self, gates: Gates, progress: Progress | None = None) -> list[Site]:
        """As few sites as were found that have to be put back for the gates to pass."""
        expected = self._trials.batches[0].expected
        gates.passes(expected, expected)  # this raises if no output suits them
        with self._trials.in_one_process():
            return self._search(gates, progress or silent)

    def _search(self, gates: Gates, progress: Progress) -> list[Site]:
        def passes(back: Sequence[Site]) -> bool:
            return not self.outcome(back).breaches(gates)

        counts, low, failed = self._counts(), 0, list[Outcome]()
        for done, count in enumerate(counts):
            progress(f"Putting back {plural(count, 'site')}", done, len(counts))
            if passes(self.sites[:count]):
                back = self.sites[
                    : low + bisect.bisect_left(range(low, count), True, key=lambda n: passes(self.sites[:n]))
                ]
                for site in back[-2::-1]:
                    if len(back) <= _PRUNED and passes(fewer := [each for each in back if each is not site]):
                        back = fewer
                for each in (back, self.sites[:count]):
                    if not (real := self._real_outcome(each)).breaches(gates):
                        return each
                    failed.append(real)
            else:
                failed.append(self.outcome(self.sites[:count]))
            low = count + 1
        best = min(failed, key=lambda outcome: outcome.error)
        raise Error(
            f"No repair passes {gates}. The best that can be reached is {format_error(best.error)} as the error, "
            f"where {best.breaches(gates)[0].text}."
        )

    def _real_outcome(self, back: Sequence[Site]) -> Outcome:
        """That of the graph which a repair gives. Only an executor has run that already."""
        if self._trials.executor or not back:
            return self.outcome(back)
        return Outcome(self._trials.runs_of(self.graph(back)))

    @property
    def runner(self) -> str:
        """The executor, as a sentence names it."""
        return "the simple executor" if self.executor == "simple" else self.executor

    def __str__(self) -> str:
        lead = f"The error is {format_error(self.error)}, as {self.runner} runs it"
        if not self.sites:
            return f"{lead}, and the graphs have no site at which they differ."
        top, damage = self.sites[0], self.outcome(()).damage
        alone = f"{top.name!r}, which alone gives {format_error(top.error)}"
        if damage and self.error < 1:
            lead += f", but {damage}"
        costliest = f"Of {plural(len(self.sites), 'site')}, the costliest is {alone}."
        return " ".join([f"{lead}.", costliest, top.reason.sentence, *self._remarks])

    def __repr__(self) -> str:
        return (
            f"<Precision of {self.converted.name}: error {format_error(self.error)}, {plural(len(self.sites), 'site')}>"
        )


def _gates(error: float | None, max_error: float | None, min_top1: float | None, max_kl: float | None) -> Gates:
    if error is not None and max_error is not None:
        raise ArgumentError("`error` is short for `max_error`. Give one of the two.")
    if not (gates := Gates(max_error if error is None else error, min_top1, max_kl)):
        raise ArgumentError("Give the goal: an error to reach, `min_top1` or `max_kl`.")
    return gates
