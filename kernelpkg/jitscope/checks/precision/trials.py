"""Measures a reference with some regions converted: their own error, and that of the outputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jitscope.checks.matching.side import Side, open_side
from jitscope.checks.matching.values import RunValues
from jitscope.checks.precision.mixing import Mix, Nodes, Numbers
from jitscope.checks.precision.regions import Region
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import ReplayFailed
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Graph
from jitscope.numerics.error import error_beside_fills, with_clamps_undone
from jitscope.numerics.tolerance import error_of
from jitscope.runtimes.session import Options


class Trials:
    """Each error is the largest over the sets of `inputs`. `expected` are the reference's outputs on each."""

    def __init__(
        self, inside: Inside, regions: list[Region], inputs: Sequence[Any], expected: Sequence[Any], executor: Any
    ) -> None:
        self.sides = sides = inside.sides
        self.regions, self.inputs, self._expected, self.executor = regions, inputs, expected, executor
        self.runs_elsewhere = executor not in (None, "simple")
        self.values = [inside.values[0], *(RunValues(sides.a, each) for each in inputs[1:])]
        self._media = [Numbers(inside.splice.replays, values) for values in self.values]
        by_new = {region.new: region for region in regions}
        if lost := [value.name for value in sides.b.graph.outputs if value not in by_new]:
            raise ArgumentError(
                f"The output {lost[0]!r} has another shape in the reference, or is none of its outputs. Try jit.compare."
            )
        self._outputs = [by_new[value] for value in sides.b.graph.outputs]
        self._places = {region: at for at, region in enumerate(regions)}

    def _mix(self, medium: Numbers, values: RunValues, converted: Collection[Region]) -> Mix:
        """The regions ahead of the first converted one are not computed."""
        mix, first = Mix(medium, converted), min(map(self._places.__getitem__, converted), default=0)
        ahead = {
            read
            for region in self.regions[first:]
            for read in (*region.reads[0].values(), *region.reads[1].values(), region.source)
        }
        for region in filter(None, ahead | set(self._outputs)):
            if self._places[region] < first and (item := values.only(region.old)) is not None:
                mix.give(region, item)
        mix.run(self.regions[first:])
        return mix

    def local_error(self, site: Sequence[Region]) -> float:
        """That of a site's own results, on the reference's operands."""
        errors, own = [0.0], set(site)
        reads = {
            read for region in site for read in (*region.reads[1].values(), region.source) if read and read not in own
        }
        for medium, values in zip(self._media, self.values, strict=True):
            mix = Mix(medium, own)
            for read in (each for each in reads if values.only(each.old) is not None):
                mix.give(read, values.only(read.old))
            try:
                with np.errstate(all="ignore"):
                    mix.run(site)
                    pairs = [(values.only(region.old), mix.result(region, 0)) for region in site]
            except ReplayFailed:
                return math.inf
            errors += [
                error_of(old, with_clamps_undone(np.asarray(old), np.asarray(new)), error_beside_fills)
                for old, new in pairs
                if old is not None
            ]
        return max(errors)

    def error(self, converted: Collection[Region]) -> float:
        """That of the outputs, with these regions converted and all others the reference's."""
        return self.measure(self.graph(converted)) if self.runs_elsewhere else self.own_error(converted)

    def own_error(self, converted: Collection[Region]) -> float:
        """The same with the simple executor's kernels, whatever the `executor` is."""
        errors = []
        for medium, values, expected in zip(self._media, self.values, self._expected, strict=True):
            try:
                with np.errstate(all="ignore"):
                    mix = self._mix(medium, values, converted)
                    errors.append(self.distance(expected, [mix.result(region, 1) for region in self._outputs]))
            except ReplayFailed:
                return math.inf
        return max(errors)

    def graph(self, converted: Collection[Region]) -> Graph:
        mix = Mix(
            nodes := Nodes(self.sides), {*converted, *(x for x in self.regions if not x.is_converted and x.is_input)}
        )
        mix.run(self.regions)
        outputs = [mix.result(region, 1) for region in self._outputs]
        return nodes.finish(outputs, [value.name for value in self.sides.b.graph.outputs])

    def measure(self, graph: Graph) -> float:
        """The error of a graph with the converted one's inputs and outputs, in a real run."""
        with open_side(graph, self.executor, Options()) as side:
            return self.error_in(side)

    def error_in(self, side: Side) -> float:
        outcomes = (side.run(self.sides.ports.second_inputs(each)) for each in self.inputs)
        return max(
            math.inf if x.failed else self.distance(y, x.outputs) for x, y in zip(outcomes, self._expected, strict=True)
        )

    def distance(self, expected: Sequence[Any], outputs: Sequence[Any]) -> float:
        return max(error_of(expected[i], outputs[j]) for i, j in self.sides.ports.outputs.items())
