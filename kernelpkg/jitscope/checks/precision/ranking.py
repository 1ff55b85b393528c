"""`jit.precision`: finds the places at which a model was converted, and measures what each costs."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.base.progress import Progress, silent
from jitscope.checks.blame.sharpening import sharpen
from jitscope.checks.matching.side import Side
from jitscope.checks.matching.sides import Sides, open_sides
from jitscope.checks.matching.values import RunValues
from jitscope.checks.precision.regions import Region, cut_regions, group
from jitscope.checks.precision.report import Precision
from jitscope.checks.precision.sites import Site, damage_in, is_far_above
from jitscope.checks.precision.trials import Batch, Runs, Trials, error_in, run_on
from jitscope.checks.report.wording import failing, format_error
from jitscope.checks.trials.generate import GIVEN, Trial
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.judge import Comparison
from jitscope.diffing.modules import is_export_pair
from jitscope.errors import ArgumentError, CannotRun, Error
from jitscope.ir.graph import SOURCE_OPS, Graph, as_graph
from jitscope.numerics.rounding import format_of
from jitscope.numerics.tolerance import Tolerance
from jitscope.ops.record import Trait, has_trait
from jitscope.runtimes.registry import default_executor

_RUNS = 128  # so many sites, of the largest local errors, are each measured alone. The others are first tried in groups
_GROUP = 8
_LEADERS = 16  # a group that costs less than each of the costliest so many sites is not taken apart
_GROSS = 0.3  # a local error that no conversion gives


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
    outputs are measured: by default torch for its modules, onnxruntime for a quantized ONNX model, and else the simple
    one. `.repair(error)` gives the converted graph with the costliest places put back, and `.excluded(error)` their
    names for a quantizer.

    >>> wide = jit.script(lambda x: np.sqrt(x * x) + 1)
    >>> half = jit.script(lambda x: np.sqrt(x.astype(np.float16) ** 2).astype(np.float32) + 1)
    >>> jit.precision(wide, half, (np.arange(300, dtype=np.float32),)).sites[0].reason.kind
    'overflow'
    """
    if isinstance(batches, dict | str) or not isinstance(batches, Iterable) or inputs is None:
        raise ArgumentError("precision needs `inputs`, and `batches` is a list of further inputs, each like those.")
    progress = progress or silent
    progress("Matching the graphs", 0, 1)
    with _opened(reference, converted, inputs, executor) as sides, np.errstate(all="ignore"):
        made, groups = _cut(sides, [sides.a.session.bind(each) for each in (inputs, *batches)])
        trials = Trials(made, _other_executor(sides, executor))
        with trials.in_one_process():
            whole, remarks = _whole(trials, is_asked_for=executor is not None)
            sites = _ranked(groups, trials, damage_in(whole) is not None, progress)
        return Precision(trials, whole, sites, remarks)


@contextlib.contextmanager
def _opened(reference: Any, converted: Any, inputs: Any, executor: str | None) -> Iterator[Sides]:
    """Two torch modules are replayed with torch's kernels, and all other models with those of the simple executor."""
    if executor in (None, "torch") and default_executor(reference) == default_executor(converted) == "torch":
        with open_sides((reference, converted), (inputs, inputs), "torch", None, 0) as (first, second, _):
            if first.session.is_eager and second.session.is_eager:
                yield Sides(first, second, Tolerance())
                return
    graphs = _of_one_opset(as_graph(reference, inputs), as_graph(converted, inputs))
    yield Sides(Side.of_graph(graphs[0]), Side.of_graph(graphs[1]), Tolerance())


def _of_one_opset(a: Graph, b: Graph) -> list[Graph]:
    """Or one graph could not hold nodes of both."""
    if is_export_pair(a, b):
        raise ArgumentError(
            "The reference and its converted form have to be of one framework. Give the float32 export."
        )
    opsets = [graph.meta.get("opsets", {}).get("onnx", 0) for graph in (a, b)]
    if not all(opsets) or opsets[0] == opsets[1]:
        return [a, b]
    from jitscope.exporters.onnx.translate import translate

    return [x if opset == max(opsets) else translate(x, max(opsets)) for x, opset in zip((a, b), opsets, strict=True)]


def _cut(sides: Sides, sets: Sequence[Any]) -> tuple[list[Batch], list[list[Region]]]:
    """A batch for each set of inputs, and the regions of each site. Eager code has other graphs for each set."""
    batches, groups = list[Batch](), dict[Any, list[Region]]()
    for inputs in sets:
        if not batches or sides.a.session.is_eager:
            regions = cut_regions(inside := _look_inside(sides, inputs))
            for each in group(regions, inside):
                groups.setdefault(each[0].module or each[0], []).extend(each)
            values = inside.values[0]
        elif (values := RunValues(sides.a, inputs)).run.error is not None:
            raise values.run.error
        batches.append(Batch(inside, regions, values))
    return batches, list(groups.values())


def _look_inside(sides: Sides, inputs: list[Any]) -> Inside:
    for side in (sides.a, sides.b):
        given = (*side.graph.inputs, *(node.output for node in side.graph.body if node.op in SOURCE_OPS))
        if written := [value.name for value in given if side.is_written(value) and side.writers(value)]:
            raise ArgumentError(
                f"precision cannot mix models that change their inputs or weights, and {side.graph.name} writes to "
                f"{written[0]!r}."
            )
    trial, before = Trial(GIVEN, inputs, origin="given"), sides.a.run(inputs)
    if before.error is not None:
        raise before.error
    comparison = Comparison(sides, trial, before, sides.run_second(trial, before))
    if comparison.after.failed:
        raise Error(f"The converted graph {failing(comparison.after)}. jit.compare finds the cause.")
    sharpen(inside := comparison.inside)
    return inside


def _other_executor(sides: Sides, executor: str | None) -> str | None:
    """Who runs the trials, unless the kernels of the replay do."""
    if executor is None and _suits_onnxruntime(sides):
        return "onnxruntime"
    return executor if executor != "simple" and sides.a.is_simple else None


def _whole(trials: Trials, *, is_asked_for: bool) -> tuple[Runs, list[str]]:
    """The runs of the converted model, and remarks on them. An executor that cannot load it is given up."""
    sides, batches = trials.sides, trials.batches
    own = [run_on(batch.sides.b, batch) for batch in batches]
    if trials.executor is None:
        return own, list(sides.b.session.remarks())
    try:
        with trials.opened(sides.a.graph) as side:
            for batch in batches:
                if (run := side.run(batch.values.inputs)).error is not None:
                    raise run.error
                batch.expected = batch.named(run.outputs, 0)
        with trials.opened(sides.b.graph) as side:
            runs = [run_on(side, batch) for batch in batches]
            if not is_far_above(*sorted(map(error_in, (own, runs)), reverse=True)):
                return runs, []
            apart = f"On the simple executor the whole model's error is {format_error(error_in(own))}."
            return runs, [apart, *side.session.remarks()]
    except CannotRun as error:
        if is_asked_for:
            raise
        trials.executor = None
        for batch in batches:
            batch.expected = batch.own
        return own, [str(error)]


def _suits_onnxruntime(sides: Sides) -> bool:
    """Whether the model is quantized ONNX. Float16 stays with us, since onnxruntime's CPU provider does not round."""
    graph = sides.b.graph
    if graph.meta.get("format") != "onnx" or importlib.util.find_spec("onnxruntime") is None:
        return False
    is_half = [any(_is_half(value.dtype) for value in side.graph.values()) for side in (sides.a, sides.b)]
    return any(has_trait(node, Trait.QUANTIZES) for node in graph.nodes()) and (is_half[0] or not is_half[1])


def _is_half(dtype: Any) -> bool:
    return format_of(dtype) is not None and dtype.itemsize == 2


def _ranked(groups: list[list[Region]], trials: Trials, may_destroy: bool, progress: Progress) -> list[Site]:
    """Those that destroy a part of an output come first, whatever their error."""
    sizes = {node for batch in trials.batches for at in (0, 1) for node in batch.sides[at].shape_nodes}
    idle = {x for x in sizes if x.op not in SOURCE_OPS and not has_trait(x, Trait.QUANTIZES | Trait.CAST)}

    def site_of(regions: Sequence[Region]) -> Site:
        return Site(regions, trials, idle, may_destroy=may_destroy)

    sites = list(map(site_of, groups))
    if trials.executor:
        single = {site.regions[0]: site for site in sites if len(site.regions) == 1}
        for done, (region, local_error, runs) in enumerate(trials.each_alone(list(single))):
            progress(f"Running each site in {trials.executor}", done, len(single))
            single[region].local_error = local_error
            single[region].note(runs)
    local_errors = {}
    for done, site in enumerate(sites):
        progress("Measuring local errors", done, len(sites))
        local_errors[site] = site.local_error
    if trials.sides.a.session.is_eager:  # the diff of two runs may take equal ops for changed ones
        sites = [x for x in sites if x.local_error or any(each.dtypes[0] != each.dtypes[1] for each in x.regions)]
    sites = _joined(sorted(sites, key=lambda site: -local_errors[site]), trials, site_of)
    _measure(sites, trials, progress)
    return sorted(sites, key=lambda site: (not site.damage, -site.error if site.is_measured else 1))


def _measure(sites: list[Site], trials: Trials, progress: Progress) -> None:
    """Measure each site alone, unless a whole group of the least suspect ones costs too little to matter."""
    errors = [site.error for site in sites if site.is_measured]
    pending = [site for site in sites if not site.is_measured]
    for start in range(0, len(pending), _GROUP):
        progress("Converting each site alone", start, len(pending))
        some = pending[start : start + _GROUP]
        if start >= _RUNS:
            runs = trials.runs({region for site in some for region in site.regions})
            if error_in(runs) < sorted(errors)[-_LEADERS] and damage_in(runs) is None:
                continue
        errors += [site.error for site in some]


def _joined(sites: list[Site], trials: Trials, site_of: Callable[[Sequence[Region]], Site]) -> list[Site]:
    """Join a grossly wrong site with those that read it, if it only hurts together with them.

    A norm cancels a weight's wrong scale, unless the quantizer between the two has clipped the result first.
    """
    for site in [each for each in sites if each.local_error > _GROSS][:8]:
        own = set(site.regions)
        readers = [x for x in sites if x is not site and any(own.intersection(y.operands(1)) for y in x.regions)]
        if site in sites and readers and site.error < site.local_error / 10:
            regions = own.union(*(each.regions for each in readers))
            both = site_of(list(dict.fromkeys(x for batch in trials.batches for x in batch.among(regions))))
            if both.error > 3 * max(each.error for each in (site, *readers)):
                both.reason = site.reason
                sites = [both, *(each for each in sites if each is not site and each not in readers)]
    return sites
