"""Measures a reference with some regions converted: their own error, and that of the outputs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.matching.side import Side, open_side
from jitscope.checks.matching.values import RunValues
from jitscope.checks.precision.mixing import Mix, Nodes, Numbers
from jitscope.checks.precision.regions import Region
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import ReplayFailed
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Graph, Value
from jitscope.numerics.error import error_beside_fills, with_clamps_undone
from jitscope.numerics.tolerance import error_of
from jitscope.runtimes.onnxruntime.session import OnnxSession
from jitscope.runtimes.session import Options

_TOGETHER = 256 << 20  # bytes of operands and results of the regions that one model runs side by side

Outputs = dict[str, Any]
"""By the reference's names. They are missing if the run failed."""
Runs = list[tuple[Outputs, Outputs]]
"""The reference's outputs and the others, for each set of inputs."""


def error_in(runs: Runs) -> float:
    """The largest error of any output on any set of inputs."""
    return max(error_of(old[name], new[name]) if new else math.inf for old, new in runs for name in old)


class Batch:
    """One set of inputs, the reference's `values` on it, and the `regions` of the graphs that it goes through.

    `own` are the reference's outputs on the kernels that replay it, and `expected` those of the executor.
    """

    def __init__(self, inside: Inside, regions: list[Region], values: RunValues) -> None:
        self.sides = sides = inside.sides
        self.regions, self.values = regions, values
        self.second_inputs = sides.ports.second_inputs(values.inputs)
        self._medium = Numbers(inside.splice.replays, values)
        self._places = {region: at for at, region in enumerate(regions)}
        by_new = {region.new: region for region in regions}
        if lost := [value.name for value in sides.b.graph.outputs if value not in by_new]:
            raise ArgumentError(
                f"The output {lost[0]!r} has another shape in the reference, or none there. Try jit.compare."
            )
        self._outputs = [by_new[value] for value in sides.b.graph.outputs]
        self.own = self.expected = self.named(values.run.outputs, 0)

    def named(self, outputs: Sequence[Any], side: int) -> Outputs:
        pairs = sorted(self.sides.ports.outputs.items())
        return {self.sides.a.graph.outputs[pair[0]].name: outputs[pair[side]] for pair in pairs}

    def among(self, regions: Iterable[Region]) -> list[Region]:
        """Those of some regions that are this batch's, in order."""
        return sorted((region for region in regions if region in self._places), key=self._places.__getitem__)

    def reference(self, region: Region) -> Any:
        """What the reference gave at a region, or None if that was not kept."""
        return None if self.sides.a.writers(region.old) else self.values.only(region.old)

    def local_results(self, site: Collection[Region]) -> dict[Region, Any]:
        """The results of a site's regions on the reference's operands. Raises `ReplayFailed`."""
        own = self.among(site)
        mix = Mix(self._medium, set(own))
        for read in {read for region in own for read in region.operands(1)}.difference(own):
            if (item := self.reference(read)) is not None:
                mix.give(read, item)
        with np.errstate(all="ignore"):
            mix.run(own)
            return {region: mix.result(region, 0) for region in own}

    def local_error(self, results: Mapping[Region, Any]) -> float:
        errors = [0.0]
        for region, new in results.items():
            if (old := self.reference(region)) is None:
                continue
            if region.quantization is None and is_float(region.dtypes[1]):  # as it was held, which shows a clamp
                new = with_clamps_undone(np.asarray(old), np.asarray(new).astype(region.dtypes[1]))
            errors.append(error_of(old, new, error_beside_fills))
        return max(errors)

    def outputs(self, converted: Collection[Region], given: Mapping[Region, Any] | None = None) -> Outputs:
        """The outputs with some regions converted, and others `given` their results. Earlier ones are not computed."""
        given = given or {}
        mix = Mix(self._medium, converted)
        first = min((self._places[x] for x in (*converted, *given) if x in self._places), default=0)
        ahead = {read for region in self.regions[first:] for side in (0, 1) for read in region.operands(side)}
        for region in ahead.union(self._outputs):
            if self._places[region] < first and (item := self.reference(region)) is not None:
                mix.give(region, item)
        for region, item in given.items():
            mix.give(region, item)
        try:
            with np.errstate(all="ignore"):
                mix.run(self.regions[first:])
                return self.named([mix.result(region, 1) for region in self._outputs], 1)
        except ReplayFailed:
            return {}

    def graph(self, converted: Collection[Region]) -> Graph:
        inputs = (region for region in self.regions if not region.is_converted and region.is_input)
        mix = Mix(nodes := Nodes(self.sides), {*converted, *inputs})
        mix.run(self.regions)
        outputs = [mix.result(region, 1) for region in self._outputs]
        return nodes.finish(outputs, [value.name for value in self.sides.b.graph.outputs])


class Trials:
    """Runs mixed models on all `batches`. With an `executor`, that runs them, and else the kernels of the replay."""

    def __init__(self, batches: list[Batch], executor: str | None) -> None:
        self.batches, self.executor, self.sides = batches, executor, batches[0].sides
        self._alike = [batch for batch in batches if batch.regions is batches[0].regions]
        self._open: contextlib.ExitStack | None = None
        self._session: OnnxSession | None = None

    @contextlib.contextmanager
    def in_one_process(self) -> Iterator[None]:
        """Inside it, one process of onnxruntime runs all models in turn."""
        if self._open is not None:
            yield
            return
        try:
            with contextlib.ExitStack() as self._open:
                yield
        finally:
            self._open = self._session = None

    @contextlib.contextmanager
    def opened(self, graph: Graph) -> Iterator[Side]:
        """A graph in the executor."""
        if self._open is None or self.executor != "onnxruntime":
            with open_side(graph, self.executor or "simple", Options()) as side:
                yield side
            return
        if self._session is None:
            self._session = self._open.enter_context(contextlib.closing(OnnxSession(graph, Options())))
        else:
            self._session.switch_to(graph)
        yield Side(self._session)

    def local_error(self, site: Collection[Region]) -> float:
        try:
            return max(batch.local_error(batch.local_results(site)) for batch in self.batches)
        except ReplayFailed:
            return math.inf

    def runs(self, converted: Collection[Region]) -> Runs:
        """With these regions converted, and all others the reference's."""
        return self.runs_of(self.graph(converted)) if self.executor else self.own_runs(converted)

    def own_runs(self, converted: Collection[Region]) -> Runs:
        """The same on the kernels of the replay, whatever the `executor` is."""
        return [(batch.own, batch.outputs(converted)) for batch in self.batches]

    def graph(self, converted: Collection[Region]) -> Graph:
        return self.batches[0].graph(converted)

    def runs_of(self, graph: Graph) -> Runs:
        """Real runs of a graph with the converted one's inputs and outputs, on the batches that it takes."""
        with self.opened(graph) as side:
            return [run_on(side, batch) for batch in self._alike]

    def each_alone(self, regions: Sequence[Region]) -> Iterator[tuple[Region, float, Runs]]:
        """The local error of each region that the executor can run alone, and the runs with only it converted.

        To load a whole model for each would take too long. So the executor runs many converted regions side by side,
        each on the reference's operands, and the reference is replayed from each result on.
        """
        for together in self._groups(regions):
            graph, operands = self._side_by_side(together)
            with self.opened(graph) as side:
                runs = [side.run([*x.second_inputs, *map(x.reference, operands)]) for x in self.batches]
            if any(run.failed for run in runs):
                continue
            for at, region in enumerate(together):
                results = [(batch, {region: run.outputs[at]}) for batch, run in zip(self.batches, runs, strict=True)]
                local = max(batch.local_error(result) for batch, result in results)
                yield region, local, [(batch.own, batch.outputs((), result)) for batch, result in results]

    def _groups(self, regions: Sequence[Region]) -> list[list[Region]]:
        groups: list[list[Region]] = []
        room = 0
        for region in regions:
            items = [batch.reference(each) for each in (region, *region.operands(1)) for batch in self.batches]
            if not all(isinstance(item, np.ndarray) for item in items) or region.is_input:
                continue
            if (size := sum(item.nbytes for item in items)) > room:
                groups.append([])
                room = _TOGETHER
            groups[-1].append(region)
            room -= size
        return groups

    def _side_by_side(self, regions: Sequence[Region]) -> tuple[Graph, list[Region]]:
        """A graph that gives each region's result, and the regions whose results are its further inputs."""
        nodes, operands, results = Nodes(self.sides), list[Region](), list[Value]()
        for region in regions:
            mix = Mix(nodes, {region})
            for read in region.operands(1):
                mix.give(read, nodes.add_input(read, np.ndim(self.batches[0].reference(read))))
                operands.append(read)
            results.append(mix.result(region, 0))
        return nodes.finish(results, [nodes.graph.value_names.claim("result") for _ in results]), operands


def run_on(side: Side, batch: Batch) -> tuple[Outputs, Outputs]:
    """The executor's outputs of the reference, and those of a side with the converted model's ports."""
    run = side.run(batch.second_inputs)
    return batch.expected, {} if run.failed else batch.named(run.outputs, 1)
