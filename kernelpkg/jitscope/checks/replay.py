"""Runs a graph node by node while some of its values are replaced, which shows what each replacement does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jitscope.checks.running import Runner
from jitscope.devices.copies import joint_copy
from jitscope.errors import Error
from jitscope.ir.extract import subgraph
from jitscope.ir.graph import SOURCE_OPS, Node, Value, free_values
from jitscope.ops.record import Effect, Kernel, Trait, has_trait, record
from jitscope.passes.registry import plain_kernel

Read = Callable[[Node, Value, dict[Value, Any]], Any]
"""Gives what a node is to read for one of its operands, given all that has been computed."""


class ReplayFailed(Error):
    """A node does not run on the operands that it was given."""


class Replay:
    """`limit` bounds the ops inside any one loop, which other operands could make endless."""

    def __init__(self, runner: Runner, limit: int) -> None:
        self._runner, self._limit = runner, limit
        self._kernels: dict[Node, Kernel] = {}

    def run(
        self,
        inputs: Sequence[Any],
        nodes: Iterable[Node],
        read: Read,
        after: Callable[[Node, dict[Value, Any]], None] = lambda node, known: None,
    ) -> dict[Value, Any]:
        """Run some top-level nodes in order, and give their values. `after` hears of each node that has run."""
        runner = self._runner
        captured = [node.attrs["value"] for node in runner.captures.values()]
        owned = joint_copy([*inputs, *captured]) if runner.writes_inputs else [*inputs, *captured]
        known = dict(zip(runner.graph.inputs, owned, strict=False))
        stand_ins = dict(zip(runner.captures, owned[len(inputs) :], strict=True))
        for node in nodes:
            if node.op in SOURCE_OPS:
                known[node.output] = stand_ins.get(id(node.attrs["value"]), node.attrs["value"])
                continue
            operands = [read(node, value, known) for value in free_values(node)]
            known.update(zip(node.outputs, self.apply(node, operands), strict=False))
            after(node, known)
        return known

    def apply(self, node: Node, operands: Sequence[Any]) -> list[Any]:
        """The results of one top-level node, given its `free_values`."""
        try:
            with np.errstate(all="ignore"):
                result = self._kernel(node)(*operands)
            return list(result) if len(node.outputs) > 1 else [result]
        except Exception as error:
            raise ReplayFailed(f"The {node.op} node {node.name!r} failed on other operands: {error}") from error

    def _kernel(self, node: Node) -> Kernel:
        if node not in self._kernels:
            op = record(node)
            is_plain = op.effect is Effect.NONE and not node.blocks and not has_trait(node, Trait.TRANSFER)
            self._kernels[node] = plain_kernel(node, self._runner.graph.meta) if is_plain else self._interpreted(node)
        return self._kernels[node]

    def _interpreted(self, node: Node) -> Kernel:
        """Control flow, random ops and prints need the interpreter, so each is a graph of its own."""
        feeds = {value: Value(value.name, value.type) for value in free_values(node)}
        alone = Runner(subgraph(self._runner.graph, [node], feeds.values(), feeds, node.outputs), self._runner.seed)

        def run(*operands: Any) -> Any:
            by_value = dict(zip(free_values(node), operands, strict=True))
            outcome = alone.run(list(by_value.values()), self._limit, in_place=True)
            if outcome.failed:
                raise ReplayFailed(node.name)
            return outcome.outputs[0] if len(node.outputs) == 1 else outcome.outputs

        return run
