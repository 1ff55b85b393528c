"""`jit.precision`: which places of a converted model cost accuracy, and that model with some of them put back."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.progress import Progress, silent
from jitscope.base.words import plural
from jitscope.checks.blame.sharpening import sharpen
from jitscope.checks.matching.side import Side, open_side
from jitscope.checks.matching.sides import Sides
from jitscope.checks.precision import reasons
from jitscope.checks.precision.regions import Region, cut_regions, group
from jitscope.checks.precision.trials import Trials
from jitscope.checks.report.wording import failing, format_error
from jitscope.checks.trials.generate import GIVEN, Trial
from jitscope.checks.verdict.judge import Comparison
from jitscope.diffing.modules import is_export_pair
from jitscope.errors import ArgumentError, Error
from jitscope.ir.builder import clone
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, as_graph
from jitscope.numerics.tolerance import Tolerance
from jitscope.ops.record import Trait, has_trait
from jitscope.runtimes.session import Options

RUNS = 128
"""The most sites that are measured for the ranking: those with the largest local errors."""
_RUNS_ELSEWHERE = 24  # in another runtime, which has to load a model for each
_GROSS = 0.3  # a local error that no conversion gives
_APART = 2  # the factor between two executors' errors that other rounding does not explain
_NOISE = 1e-5  # the error that float32 kernels give among themselves
_PRUNED = 16  # a repair of up to this many sites tries to do without each


class Site:
    """One place at which the two graphs differ. `before` and `after` are its nodes in each."""

    def __init__(self, regions: Sequence[Region], trials: Trials, idle: set[Node]) -> None:
        self._regions, self._trials = regions, trials
        self.before, self.after = (
            list(dict.fromkeys(x for region in regions for x in region.nodes[side] if x not in idle)) for side in (0, 1)
        )
        first = regions[0].old
        self.name: str = first.node.name if first.node and regions[0].nodes[0] else first.name
        self.local_error = trials.local_error(regions)

    @functools.cached_property
    def error(self) -> float:
        """That of the outputs, with only this site converted."""
        return self._trials.error(set(self._regions))

    @property
    def is_measured(self) -> bool:
        """Whether its `error` has been measured yet. That happens when it is first asked for."""
        return "error" in vars(self)

    @property
    def snr(self) -> float:
        """The signal-to-noise ratio of its own result, in dB."""
        return -20 * math.log10(self.local_error) if self.local_error else math.inf

    @functools.cached_property
    def reason(self) -> reasons.Reason:
        """It is read from the simple executor's numbers, so it does not hold for an error that only another gives."""
        trials = self._trials
        found = reasons.explain(self._regions, trials.values[0], self.local_error)
        is_known = trials.runs_elsewhere and self.is_measured
        if is_known and _is_far_above(self.error, own := trials.own_error(set(self._regions))):
            sentence = f"The runtime makes most of this site's error: the simple executor gives {format_error(own)}."
            return found._replace(kind="runtime", sentence=sentence, limits=None)
        return found

    def __repr__(self) -> str:
        error = f", error {format_error(self.error)}" if self.is_measured else ""
        return f"<Site {self.name}: local error {format_error(self.local_error)}{error}>"


class Point(NamedTuple):
    """The error with the first `count` sites put back, and the share of the narrow weights' bytes that stay."""

    count: int  # type: ignore[assignment]
    error: float
    narrow: float


class Precision:
    """What `jit.precision` found: the `error` of `converted` against `reference`, and the `sites`, costliest first."""

    def __init__(self, trials: Trials, error: float, sites: list[Site], remarks: Sequence[str] = ()) -> None:
        self.reference: Graph = trials.sides.a.graph
        self.converted: Graph = trials.sides.b.graph
        self.error, self.sites, self._trials, self._remarks = error, sites, trials, remarks
        self._errors: dict[frozenset[Site], float] = {frozenset(): error}

    def _still_converted(self, back: Iterable[Site]) -> set[Region]:
        return {region for site in set(self.sites).difference(back) for region in site._regions}

    def _error_without(self, back: Iterable[Site]) -> float:
        if (key := frozenset(back)) not in self._errors:
            self._errors[key] = self._trials.error(self._still_converted(key))
        return self._errors[key]

    def _counts(self) -> list[int]:
        """0, 1, 2, 3, 4, 6, 8, 12, … and all."""
        counts = {base << shift for base in (2, 3) for shift in range(len(self.sites).bit_length())}
        return sorted({0, len(self.sites)} | {count for count in (1, *counts) if count < len(self.sites)})

    @functools.cached_property
    def curve(self) -> list[Point]:
        """The error against the number of sites that are put back, from the costliest on."""
        return [Point(n, self._error_without(self.sites[:n]), self._narrow(self.sites[:n])) for n in self._counts()]

    def _narrow(self, back: Iterable[Site]) -> float:
        def size(sites: Iterable[Site]) -> int:
            nodes = {node for site in sites for region in site._regions for node in region.nodes[1]}
            weights = (node.attrs["value"] for node in nodes if node.op in SOURCE_OPS)
            return sum(each.nbytes for each in weights if getattr(each, "itemsize", 4) < 4)

        return size(set(self.sites).difference(back)) / total if (total := size(self.sites)) else 1.0

    def repair(self, error: float, *, progress: Progress | None = None) -> Graph:
        """The converted graph with as few sites put back as were found to bring its error down to this.

        The graph that it gives has been run, and has that error at most.
        """
        if not isinstance(error, int | float | np.number) or not error >= 0:
            raise ArgumentError(f"The error to reach is a number from 0 up, not {error!r}.")
        counts, low, least = self._counts(), 0, math.inf
        for done, count in enumerate(counts):
            (progress or silent)(f"Putting back {plural(count, 'site')}", done, len(counts))
            if (found := self._error_without(self.sites[:count])) <= error:
                within = range(low, count)
                fewest = low + bisect.bisect_left(
                    within, True, key=lambda n: self._error_without(self.sites[:n]) <= error
                )
                for back in (self._pruned(self.sites[:fewest], error), self.sites[:count]):
                    graph = self._trials.graph(self._still_converted(back)) if back else clone(self.converted)
                    if (found := self._trials.measure(graph)) <= error:
                        return graph
            low, least = count + 1, min(least, found)
        raise Error(f"No repair reaches an error of {error:g}. The best that can be reached is {least:.2g}.")

    def _pruned(self, back: list[Site], error: float) -> list[Site]:
        for site in back[-2::-1] if len(back) <= _PRUNED else ():
            if self._error_without(fewer := [each for each in back if each is not site]) <= error:
                back = fewer
        return back

    def __str__(self) -> str:
        lead = f"The error is {format_error(self.error)}"
        if not self.sites:
            return f"{lead}, and the graphs have no site at which they differ."
        top = self.sites[0]
        alone = f"{top.name!r}, which alone gives {format_error(top.error)}"
        costliest = f"Of {plural(len(self.sites), 'site')}, the costliest is {alone}."
        return " ".join([f"{lead}.", costliest, top.reason.sentence, *self._remarks])

    def __repr__(self) -> str:
        return (
            f"<Precision of {self.converted.name}: error {format_error(self.error)}, {plural(len(self.sites), 'site')}>"
        )


def precision(
    reference: Any,
    converted: Any,
    inputs: Any,
    *,
    executor: str | None = None,
    batches: Iterable[Any] = (),
    progress: Progress | None = None,
) -> Precision:
    """Ranks the places at which a float16, bfloat16 or quantized model differs from its reference, by what each costs.

    `inputs` are the reference's, and each of `batches` is another set like them. `executor` runs the models whose
    outputs are measured. `.repair(error)` gives the converted graph with the costliest places put back.

    >>> wide = jit.script(lambda x: np.sqrt(x * x) + 1)
    >>> half = jit.script(lambda x: np.sqrt(x.astype(np.float16) ** 2).astype(np.float32) + 1)
    >>> jit.precision(wide, half, (np.arange(300, dtype=np.float32),)).sites[0].reason.kind
    'overflow'
    """
    if isinstance(batches, dict | str) or not isinstance(batches, Iterable) or inputs is None:
        raise ArgumentError("precision needs `inputs`, and `batches` is a list of further inputs, each like those.")
    progress = progress or silent
    progress("Matching the graphs", 0, 1)
    sides = _sides(as_graph(reference, inputs), as_graph(converted, inputs))
    sets = [sides.a.session.bind(each) for each in (inputs, *batches)]
    trial, before = Trial(GIVEN, sets[0], origin="given"), sides.a.run(sets[0])
    comparison = Comparison(sides, trial, before, sides.run_second(trial, before))
    if before.error is not None:
        raise before.error
    if comparison.after.failed:
        raise Error(f"The converted graph {failing(comparison.after)}. jit.compare finds the cause.")
    sharpen(inside := comparison.inside)
    regions, expected = cut_regions(inside), []
    with open_side(sides.a.graph, executor, Options()) as side:
        for each in sets:
            outcome = before if each is sets[0] and side.is_simple else side.run(each)
            if outcome.error is not None:
                raise outcome.error
            expected.append(outcome.outputs)
    trials, groups = Trials(inside, regions, sets, expected, executor), group(regions, inside)
    idle = {
        x
        for x in sides.a.shape_nodes | sides.b.shape_nodes
        if x.op not in SOURCE_OPS and not has_trait(x, Trait.QUANTIZES | Trait.CAST)
    }
    sites = []
    for done, each in enumerate(groups):
        progress("Measuring local errors", done, len(groups))
        sites.append(Site(each, trials, idle))
    sites = sorted(_joined(sites, trials, idle), key=lambda site: -site.local_error)
    chosen = sites[: _RUNS_ELSEWHERE if trials.runs_elsewhere else RUNS]
    errors = {}
    for done, site in enumerate(chosen):
        progress("Converting each site alone", done, len(chosen))
        errors[site] = site.error
    sites[: len(chosen)] = sorted(chosen, key=lambda site: -errors[site])
    own = trials.distance(before.outputs, comparison.after.outputs) if len(sets) == 1 else trials.error_in(sides.b)
    if not trials.runs_elsewhere:
        return Precision(trials, own, sites)
    with open_side(sides.b.graph, executor, Options()) as side:
        error = trials.error_in(side)
        remarks = [f"On the simple executor the whole model's error is {format_error(own)}."]
        remarks += side.session.remarks()
    return Precision(trials, error, sites, remarks if _is_far_above(max(error, own), min(error, own)) else ())


def _is_far_above(error: float, other: float) -> bool:
    return error > _APART * other + _NOISE


def _joined(sites: list[Site], trials: Trials, idle: set[Node]) -> list[Site]:
    """Join a grossly wrong site with those that read it, if it only hurts together with them.

    A norm cancels a weight's wrong scale, unless the quantizer between the two has clipped the result first.
    """
    for site in sorted((x for x in sites if x.local_error > _GROSS), key=lambda x: -x.local_error)[:8]:
        own = set(site._regions)
        readers = [
            x for x in sites if x is not site and any(own & {y.source, *y.reads[1].values()} for y in x._regions)
        ]
        if site in sites and readers and site.error < site.local_error / 10:
            regions = own.union(*(each._regions for each in readers))
            both = Site([each for each in trials.regions if each in regions], trials, idle)
            if both.error > 3 * max(each.error for each in (site, *readers)):
                both.reason = site.reason
                sites = [both, *(each for each in sites if each is not site and each not in readers)]
    return sites


def _sides(a: Graph, b: Graph) -> Sides:
    if is_export_pair(a, b):
        raise ArgumentError(
            "The reference and its converted form have to be of one framework. Give the float32 export."
        )
    opsets = [graph.meta.get("opsets", {}).get("onnx", 0) for graph in (a, b)]
    if all(opsets) and opsets[0] != opsets[1]:  # or one graph could not hold nodes of both
        from jitscope.exporters.onnx.translate import translate

        a, b = (
            graph if opset == max(opsets) else translate(graph, max(opsets))
            for graph, opset in zip((a, b), opsets, strict=True)
        )
    first, second = Side.of_graph(a), Side.of_graph(b)
    for side in (first, second):
        values = (*side.graph.inputs, *(value for node in side.graph.body for value in node.outputs))
        if any(side.is_written(x) and (x.node is None or x.node.op != "list") for x in values):
            raise ArgumentError(
                f"precision cannot mix graphs that write to arrays in place, as {side.graph.name} does. "
                "Write both as ONNX with jit.export first."
            )
    return Sides(first, second, Tolerance())
