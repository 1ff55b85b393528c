"""The values inside one run, kept for comparing with those of another."""

from __future__ import annotations

import concurrent.futures
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from jitscope.checks.running import Execution, Runner
from jitscope.devices.copies import size_of, snapshot
from jitscope.ir.graph import SOURCE_OPS, Node, Value

MAX_BYTES = 2 << 30
"""A run that would keep more than this keeps every second value instead, then every fourth, and so on."""


class Sample(NamedTuple):
    """What a value held at one time. `position` counts the run's ops, and `moment` all that it has defined."""

    item: Any
    position: int = 0
    moment: int = 0


class RunValues:
    """Each value of a graph, with a sample for each time that one run defined it."""

    def __init__(self, runner: Runner, inputs: Sequence[Any], limit: int | None) -> None:
        """It runs for up to `limit` ops, or with None not at all."""
        self._runner = runner
        self._samples: dict[Value, list[Sample]] = {}
        self._numbers: dict[Value, int] = {}
        self._moments = itertools.count(1)
        self._stride, self._bytes = 1, 0
        if limit is not None:
            self._execution = Execution(runner, inputs, watch=self._hear)
            self._execution.advance(limit)
            del self._execution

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


def is_source(value: Value) -> bool:
    return value.node is not None and value.node.op in SOURCE_OPS
