"""The order in which torch lays a result out in memory, for the graphs that could tell.

`flatten` gives a view of a row-major tensor and a copy of any other, so the order decides whether a write to its result
reaches the tensor. NumPy chooses other orders than torch: for `x.mT + x` it takes row-major, and torch that of `x.mT`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.analysis.aliases import Aliases, alias_of
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Graph
from jitscope.ir.types import Tensor
from jitscope.ops import shapes
from jitscope.ops.record import Alias, Op, Trait, record, register
from jitscope.ops.samples import Sample, floats

_VIEW_OR_COPY = ("aten::reshape", "aten::reshape_as", "aten::flatten", "aten::ravel", "aten::contiguous")
_ROW_MAJOR = ("linear", "reduction")
_CHANNELS_LAST = ("conv", "einsum")  # their results' order depends on more than their operands' strides


def _laid_out(result: Any, *operands: Any) -> Any:
    """As torch's TensorIterator: the first operand that has an opinion on two axes decides which is the inner one."""
    strides = [np.broadcast_to(x, result.shape).strides for x in operands if _spans(x, result)]

    def compare(one: int, other: int) -> int:
        for steps in (each for each in strides if each[one] and each[other]):
            if steps[one] != steps[other]:
                return 1 if steps[one] > steps[other] else -1
            if result.shape[one] > result.shape[other]:
                return 1
        return 0

    order = list(range(result.ndim))[::-1]
    for start in range(1, result.ndim):
        at = start
        for before in range(start - 1, -1, -1):
            if (verdict := compare(order[before], order[at])) > 0:
                order[before], order[at], at = order[at], order[before], before
            elif verdict < 0:
                break
    return np.array(result.transpose(order[::-1]), order="C").transpose(np.argsort(order[::-1]).tolist())


def _spans(operand: Any, result: Any) -> bool:
    shape = getattr(operand, "shape", ())
    fits = all(size in (1, own) for size, own in zip(shape[::-1], result.shape[::-1], strict=False))
    return 0 < len(shape) <= result.ndim and fits


register(
    Op(
        "torch::laid_out",
        "shape",
        "A copy of a result, with its axes in memory in the order that torch gives it for these operands.",
        "result, *operands",
        _laid_out,
        shapes.like_first,
        traits=Trait.NESTED_OPERANDS,
        samples=[Sample(floats(2, 3), floats(2, 3))],
    )
)


def keep_torchs_order(graph: Graph, aliases: Aliases) -> None:
    """Add a `torch::laid_out` after each op whose result is both written to and reshaped."""
    reshaped = {root for x in graph.nodes() if x.op in _VIEW_OR_COPY for root in aliases.roots(x.inputs[0])}
    reshaped &= aliases.written
    for value in (value for value in list(graph.values()) if value in reshaped):
        if (node := value.node) is None or not node.op.startswith("aten::"):
            continue
        family = record(node).family if alias_of(node) in (Alias.FRESH, Alias.COPY) else None
        if isinstance(value.type, Tensor) and family in ("elementwise", *_ROW_MAJOR) and not _is_exempt(node.op):
            uses, builder = list(value.uses), Builder(graph, node.next)
            builder.scope, builder.source = node.scope, node.source
            copy = builder.op("torch::laid_out", value, *(node.operands if family == "elementwise" else ()))
            copy.type = value.type
            for user, at in uses:
                user.set_inputs([*user.inputs[:at], copy, *user.inputs[at + 1 :]])
            if any(user is graph.body.end for user, _ in uses):
                value.name, copy.name = copy.name, value.name  # an output keeps its name


def _is_exempt(op: str) -> bool:
    return any(word in op for word in _CHANNELS_LAST)
