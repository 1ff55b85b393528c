"""`jit.costs`: parameters, multiply-accumulates and bytes, in all and for each node.

Products are counted on the core ops that a node decomposes into, so no foreign op needs a rule of its own. With inputs
the graph is run, and the shapes are those that it had. With none, they are those of its types.
"""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jitscope.analysis.aliases import runs_unknown_code
from jitscope.analysis.constancy import constant_nodes
from jitscope.analysis.inference import with_input_types
from jitscope.base.dtypes import is_float
from jitscope.base.trees import leaves
from jitscope.base.words import format_bytes, format_count, plural
from jitscope.devices import device_of
from jitscope.errors import ArgumentError, CannotRun, suggest
from jitscope.importers.support import support_of
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value, as_graph, split_inputs
from jitscope.ir.types import AbsentArray, Tensor, is_immutable
from jitscope.ops.macs import rule_for
from jitscope.ops.record import Kernel, record
from jitscope.profiling.spans import passes_results_on
from jitscope.runtime.executors import SimpleExecutor
from jitscope.runtime.leeway import fitting
from jitscope.runtime.program.instructions import Instruction, Kind, Program
from jitscope.runtime.tasks.interpreter import Ran, Storage, Task, Waiting
from jitscope.runtime.tasks.launchers import run_inline
from jitscope.runtime.tasks.threads import ThreadedRun

_PRODUCT_WORDS = re.compile("matmul|gemm|conv(?!ert)|attention|linear|lstm|gru|rnn|einsum|moe|mm")
_LISTED = 10
COLUMNS = {
    "parameters": ("Parameters", format_count),
    "macs": ("MACs", format_count),
    "bytes": ("Bytes", format_bytes),
}
"""The heading of each figure, and the function that writes it."""


class Cost(NamedTuple):
    """`bytes` are those of the weights and the results. A figure that cannot be told is None."""

    parameters: int = 0
    macs: int | None = 0
    bytes: int | None = 0


class Costs:
    """`parameters`, `macs` and `bytes` are the totals, and `costs[name]` has those of one node.

    A total is None if it rests on sizes that are not known. `uncounted` lists the nodes that another library runs, or
    none does, and whose products are therefore left out.
    """

    def __init__(self, graph: Graph, by_node: dict[str, Cost], uncounted: list[Node]) -> None:
        self.graph, self.by_node, self.uncounted = graph, by_node, uncounted
        self.parameters = sum(cost.parameters for cost in by_node.values())
        self.macs = _total(cost.macs for cost in by_node.values())
        self.bytes = _total(cost.bytes for cost in by_node.values())

    def __getitem__(self, node: Node | str) -> Cost:
        name = node.name if isinstance(node, Node) else node
        if name not in self.by_node:
            raise ArgumentError(f"{self.graph.name} has no node named {name!r}.{suggest(str(name), self.by_node)}")
        return self.by_node[name]

    def _figures(self) -> list[str]:
        figures = [f"{format_count(self.parameters)} parameters"]
        figures += [] if self.macs is None else [f"{format_count(self.macs)} multiply-accumulates"]
        return figures + ([] if self.bytes is None else [f"{format_bytes(self.bytes)} of weights and results"])

    def __str__(self) -> str:
        sentence = f"{self.graph.name} has {', '.join(self._figures())}."
        if self.macs is None or self.bytes is None:
            sentence += " The other figures rest on sizes or loops that only inputs can settle."
        if self.uncounted:
            ops = ", ".join(dict.fromkeys(node.op for node in self.uncounted))
            sentence += f" The products in {plural(len(self.uncounted), 'node')} are not counted: {ops}."
        return sentence

    def text(self) -> str:
        """The totals, and a table of the costliest nodes."""
        columns = [column for column in COLUMNS if getattr(self, column) is not None]
        by = "macs" if self.macs else "parameters"
        ranked = sorted(self.by_node.items(), key=lambda pair: -getattr(pair[1], by))
        ranked = [(name, cost) for name, cost in ranked if getattr(cost, by)]
        if not ranked:
            return str(self)
        rows = [[*(COLUMNS[column][0] for column in columns), "Node"]]
        rows += [[*(COLUMNS[x][1](getattr(cost, x)) for x in columns), name] for name, cost in ranked[:_LISTED]]
        lines = ["  ".join([*(f"{figure:>10}" for figure in figures), name]) for *figures, name in rows]
        if len(ranked) > _LISTED:
            lines.append(f"and {plural(len(ranked) - _LISTED, 'more node')}")
        return "\n".join([str(self), *lines])

    def as_json(self) -> str:
        totals = Cost(self.parameters, self.macs, self.bytes)._asdict()
        nodes = {name: cost._asdict() for name, cost in self.by_node.items()}
        return json.dumps(
            totals | {"uncounted": [node.name for node in self.uncounted], "nodes": nodes}, indent=2, default=int
        )

    def __repr__(self) -> str:
        return f"<Costs of {self.graph.name}: {', '.join(self._figures()[:2])}>"


def costs(graph: Any, inputs: Any = None) -> Costs:
    """What a model weighs and computes. Give `inputs` if its sizes are not fixed, or if it has branches or loops.

    >>> w = np.ones((8, 4), np.float32)
    >>> found = jit.costs(jit.script(lambda x: np.tanh(x @ w)), (np.ones((2, 8), np.float32),))
    >>> found.parameters, found.macs, found["matmul"].bytes
    (32, 64, 160)
    """
    executor = SimpleExecutor(fitting(as_graph(graph, inputs), inputs))
    graph, tally = executor.graph, _Tally()
    ops = (node for node in graph.nodes() if not node.blocks)
    if inputs is not None and not any(runs_unknown_code(node) or _is_absent(node) for node in ops):
        with contextlib.suppress(CannotRun):
            tally = _measured(executor, inputs)
    if not tally.is_measured:
        typed = executor if inputs is None else SimpleExecutor(with_input_types(graph, inputs))
        graph = typed.graph
        tally.read(typed.observed_program(), certain=True)
    weights = _weights(graph)
    by_node = {
        node.name: Cost(count, _total(tally.macs[node]), _total([size, *tally.bytes[node]]))
        for node in graph.nodes()
        for count, size in [weights[node]]
    }
    return Costs(graph, by_node, [node for node in graph.nodes() if _hides_products(node, graph)])


def _total(figures: Iterable[int | None]) -> int | None:
    listed = list(figures)
    return None if None in listed else sum(filter(None, listed))


def _is_absent(node: Node) -> bool:
    return node.op in SOURCE_OPS and isinstance(node.attrs["value"], AbsentArray)


def _hides_products(node: Node, graph: Graph) -> bool:
    if rule_for(node) is not None:
        return False
    if (support := support_of(node, graph)) == "delegated":
        return _PRODUCT_WORDS.search(node.op.rpartition("::")[2].lower()) is not None
    return support == "opaque" or (support == "own" and record(node).family == "linear")


def _weights(graph: Graph) -> dict[Node, list[int]]:
    """The elements and the bytes of the weights, each counted once, at the first op that applies it to data.

    Scalars, masks and 64-bit integers, which are shapes and indices, are no weights.
    """
    found: dict[Node, list[int]] = defaultdict(lambda: [0, 0])
    prepared, seen = constant_nodes(graph.nodes()), set()
    for node in (node for node in graph.nodes() if node.op in SOURCE_OPS):
        user = node
        while user.op in SOURCE_OPS or user in prepared:
            users = [each for value in user.outputs for each in value.users() if each.op != "return"]
            if not users:
                break
            user = users[0]
        for array in leaves(node.attrs["value"]):
            if (device_of(array) or isinstance(array, AbsentArray)) and array.shape:
                key = (byte_bounds(array), array.size) if isinstance(array, np.ndarray) else id(array)  # W.T is W
                if key in seen:
                    continue
                seen.add(key)
                dtype, count = np.dtype(array.dtype), math.prod(array.shape)
                if is_float(dtype) or (dtype.kind in "iuV" and dtype.itemsize < 8):
                    found[user][0] += count
                    found[user][1] += count * dtype.itemsize
    return found


class _Tally:
    """The figures of each run of each node."""

    def __init__(self) -> None:
        self.is_measured = False
        self.macs: dict[Node, list[int | None]] = defaultdict(list)
        self.bytes: dict[Node, list[int | None]] = defaultdict(list)

    def read(self, program: Program, *, certain: bool, instructions: Sequence[Instruction] | None = None) -> None:
        """Take the figures from types. How often a branch or a loop runs is not `certain`."""
        for each in program.body.instructions if instructions is None else instructions:
            node = each.lowered
            if each.kind is Kind.MARK and not passes_results_on(each.node):
                self.bytes[each.node] += [_bytes_of(value) if certain else None for value in node.inputs]
            elif (rule := rule_for(node)) is not None:
                operands = [x.constant if x.is_constant and x.shape is None else x.shape for x in node.operands]
                shapes = [x.shape for x in (*node.operands, node.outputs[0]) if not x.is_constant]
                is_known = certain and all(map(_is_fixed, shapes))
                self.macs[each.node].append(rule(operands, shapes[-1]) if is_known else None)  # type: ignore[arg-type]
            if each.program is not None:
                self.read(each.program, certain=certain)
            for body in each.bodies:
                self.read(program, certain=False, instructions=body.instructions)


def _is_fixed(shape: Any) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


def _bytes_of(value: Value) -> int | None:
    if isinstance(kind := value.type, Tensor) and kind.dtype is not None and _is_fixed(kind.shape):
        return kind.dtype.itemsize * math.prod(kind.shape)  # type: ignore[arg-type]
    return 0 if is_immutable(kind) and not isinstance(kind, Tensor) else None


def _measured(executor: SimpleExecutor, inputs: Any) -> _Tally:
    tally = _Tally()

    def counting(instruction: Instruction, kernel: Kernel) -> Kernel:
        if instruction.lowered.op == "print":
            return lambda *args: None
        if (rule := rule_for(instruction.lowered)) is None:
            return kernel

        def count(*args: Any) -> Any:
            result = kernel(*args)
            operands = [x if isinstance(x, str) else np.shape(x) for x in args[: len(instruction.lowered.operands)]]
            tally.macs[instruction.node].append(rule(operands, np.shape(next(leaves(result)))))
            return result

        return count

    class Run(ThreadedRun):
        def resume(self, task: Task) -> Waiting:
            while not isinstance(event := task.context.run(next, task.routine), Waiting):
                if isinstance(event, Ran) and not passes_results_on(node := event.instruction.node):
                    tally.bytes[node] += [getattr(each, "nbytes", 0) for each in leaves(event.outputs)]
            return event

    with np.errstate(all="ignore"):
        run = Run(Storage(counting), 0, run_inline)
    executor.start_on_copies(executor.observed_program(), executor.bind(*split_inputs(inputs)), run.main)
    run.run_here()
    tally.is_measured = True
    return tally
