"""The values inside one run, kept for comparing with those of another."""

from __future__ import annotations

import concurrent.futures
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jitscope.analysis.constancy import constant_nodes
from jitscope.checks.graph_pair import step_limit
from jitscope.checks.running import Execution, Runner
from jitscope.devices.copies import size_of, snapshot
from jitscope.ir.graph import SOURCE_OPS, Node, Value

MAX_BYTES = 2 << 30
"""A run that would keep more than this keeps every second value instead, then every fourth, and so on."""
_SMALL = 1 << 20  # bytes; a larger value that follows from weights alone is not fetched from another runtime


class Sample(NamedTuple):
    """What a value held at one time. `position` counts the run's ops, and `moment` all that it has defined."""

    item: Any
    position: int = 0
    moment: int = 0


class RunValues:
    """Each value of a graph, with a sample for each time that one run defined it."""

    def __init__(self, runner: Runner, inputs: Sequence[Any], limit: int | None, stride: int = 1) -> None:
        """It runs for up to `limit` ops, or with None not at all. `stride` is a guess at how few values fit."""
        self._runner = runner
        self._samples: dict[Value, list[Sample]] = {}
        self._numbers: dict[Value, int] = {}
        self._moments = itertools.count(1)
        self._stride, self._bytes = 1, 0
        self.is_own = runner.runtime is None  # whether the values are the simple executor's
        if limit is not None and not self._ask_runtime(inputs, stride):
            self.is_own, limit = True, limit if runner.runtime is None else step_limit(limit)
            self._execution = Execution(runner.own, inputs, watch=self._hear)
            self._execution.advance(limit)
            del self._execution

    @property
    def stride(self) -> int:
        return self._stride

    def _ask_runtime(self, inputs: Sequence[Any], stride: int) -> bool:
        """Take the top-level values from the runtime, if there is one and it can be looked into."""
        graph, runtime = self._runner.graph, self._runner.runtime
        if runtime is None:
            return False
        nodes, static = [node for node in graph.body if node.op not in SOURCE_OPS], constant_nodes(graph.nodes())
        values = [value for node in nodes for value in node.outputs if node not in static or _size(value) < _SMALL]
        self._stride = max(stride, math.ceil(sum(map(_size, values)) / MAX_BYTES))
        if (found := runtime.values(inputs, [value.name for value in values if self._is_kept(value)])) is None:
            self._stride = 1
            return False
        self._samples = {value: [Sample(item)] for value, item in zip(graph.inputs, inputs, strict=True)}
        for position, node in enumerate(nodes, 1):
            for value in (each for each in node.outputs if each.name in found):
                self._samples[value] = [Sample(found[value.name], position, next(self._moments))]
        return True

    def _is_kept(self, value: Value) -> bool:
        graph = self._runner.graph
        is_port = value.node is None or any(user is graph.body.end for user, _ in value.uses)
        return self._numbers.setdefault(value, len(self._numbers)) % self._stride == 0 or is_port

    def _hear(self, node: Node | None, values: Sequence[Value], items: Sequence[Any]) -> None:
        for value, item in zip(values, items, strict=True):
            if self._is_kept(value) and not isinstance(item, concurrent.futures.Future):
                kept = snapshot(item) if self._runner.aliases.is_written(value) else item
                self._samples.setdefault(value, []).append(
                    Sample(kept, self._execution.run.position, next(self._moments))
                )
                self._bytes += size_of(kept)
        if self._bytes > MAX_BYTES and self._stride < len(self._numbers):
            self._stride *= 2
            self._samples = {value: samples for value, samples in self._samples.items() if self._is_kept(value)}
            self._bytes = sum(size_of(each.item) for samples in self._samples.values() for each in samples)

    def samples(self, value: Value) -> list[Sample]:
        """A constant has one, and a value that the run did not reach has none."""
        return [Sample(value.constant)] if is_source(value) else self._samples.get(value, [])

    def only(self, value: Value) -> Any:
        """What a value held, if it was defined just once, and else None."""
        samples = self.samples(value)
        return samples[0].item if len(samples) == 1 else None


def _size(value: Value) -> int:
    """In bytes, as far as its type tells."""
    sizes = [size for size in value.shape or () if isinstance(size, int)]
    return math.prod(sizes) * (4 if value.dtype is None else value.dtype.itemsize)


def is_source(value: Value) -> bool:
    return value.node is not None and value.node.op in SOURCE_OPS
