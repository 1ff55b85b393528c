"""How each op of a graph would run."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from jitscope.ir.graph import SOURCE_OPS, Graph, Node, as_graph, callees
from jitscope.ops.record import kernel_of, record
from jitscope.passes.registry import decomposition_for


@dataclass(frozen=True)
class OpSupport:
    """The number of nodes of each op, by how they run. One op can be in two groups, as its attributes decide."""

    own: dict[str, int]  # by a kernel of jitscope's
    decomposed: dict[str, int]  # by a decomposition into such ops
    delegated: dict[str, int]  # by another library, on the host
    opaque: dict[str, int]  # not at all; they can still be drawn and diffed

    def __str__(self) -> str:
        return "\n".join(
            f"{group}: {', '.join(f'{op} ×{count}' for op, count in ops.items()) or 'none'}"
            for group, ops in vars(self).items()
        )

    def __repr__(self) -> str:
        return f"<OpSupport: {', '.join(f'{sum(ops.values())} {group}' for group, ops in vars(self).items())}>"


def support_of(node: Node, graph: Graph) -> str:
    """How one node would run: "own", "decomposed", "delegated" or "opaque"."""
    op = record(node)
    if node.op in SOURCE_OPS or "::" not in node.op or kernel_of(node) is not None:
        return "own"
    if decomposition_for(node, graph.meta) is not None:
        return "decomposed"
    return "delegated" if op.delegate is not None and op.delegate(node, graph.meta) is not None else "opaque"


def op_support(graph: Any) -> OpSupport:
    """Which of a graph's ops run on jitscope's own kernels, by decomposition, by delegation, or not at all.

    >>> jit.op_support(jit.parse('graph g(%x) { %y = tanh(%x) %z = acme::Blend(%y) return %z }')).opaque
    {'acme::Blend': 1}
    """
    top = as_graph(graph)
    counts: dict[str, Counter[str]] = {group: Counter() for group in OpSupport.__dataclass_fields__}
    for each in (top, *callees(top)):
        for node in each.nodes():
            counts[support_of(node, each)][node.op] += 1
    return OpSupport(**{group: dict(ops.most_common()) for group, ops in counts.items()})
