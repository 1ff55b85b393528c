"""The multiply-accumulates of the core ops that are made of products, from the shapes of their operands and result."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitscope.ir.graph import Node
from jitscope.ops.record import record

Sizes = tuple[int, ...]
Rule = Callable[[Sequence[Any], Sizes], int]
"""Of the operands, each a shape if it is an array and else itself, and of the shape of the first result."""


def _inner(operand: int) -> Rule:
    """Each element of the result is a sum over the last axis of an operand."""
    return lambda operands, result: math.prod(result) * math.prod(operands[operand][-1:])


def _einsum(operands: Sequence[Any], result: Sizes) -> int:
    """The products of each pair, in the order in which NumPy would take them."""
    formula, *shapes = operands
    terms, _, output = formula.replace(" ", "").partition("->")
    sizes: dict[str | int, int] = {}
    labelled = []
    for term, shape in zip(terms.split(","), shapes, strict=True):
        head, _, tail = term.partition("...")
        labels = [*head, *range(len(head) + len(tail) - len(shape), 0), *tail]
        sizes.update((label, max(size, sizes.get(label, 0))) for label, size in zip(labels, shape, strict=True))
        labelled.append(set(labels))
    kept = {
        label
        for label in sizes
        if isinstance(label, int) or (label in output if "->" in formula else terms.count(label) == 1)
    }
    total, stand_ins = 0, [np.broadcast_to(0, shape) for shape in shapes]
    for group in np.einsum_path(formula, *stand_ins, optimize="greedy")[0][1:]:
        joined = set().union(*(labelled.pop(at) for at in sorted(group, reverse=True)))
        total += (len(group) - 1) * math.prod(sizes[label] for label in joined)
        labelled.append(joined & kept.union(*labelled))
    return total


def _tensordot(operands: Sequence[Any], result: Sizes) -> int:
    return math.isqrt(math.prod(operands[0]) * math.prod(operands[1]) * math.prod(result))


def _attention(operands: Sequence[Any], result: Sizes) -> int:
    query, key, value = operands[:3]
    return math.prod(result[:-1]) * key[-2] * (query[-1] + value[-1])


def _cell(first_weight: int) -> Rule:
    return lambda operands, result: math.prod(result[:-1]) * sum(map(math.prod, operands[first_weight:][:2]))


MACS: dict[str, Rule] = {
    **dict.fromkeys(("matmul", "imatmul", "dot", "inner", "vecdot", "linear"), _inner(0)),
    **dict.fromkeys(("outer", "kron"), lambda operands, result: math.prod(result)),
    "vdot": lambda operands, result: math.prod(operands[0]),
    "addmm": _inner(1),
    "einsum": _einsum,
    "tensordot": _tensordot,
    "conv": lambda operands, result: math.prod(result) * math.prod(operands[1][1:]),
    "conv_transpose": lambda operands, result: math.prod(operands[0]) * math.prod(operands[1][1:]),
    "attention": _attention,
    "rnn_cell": _cell(2),
    "gru_cell": _cell(2),
    "lstm_cell": _cell(3),
}


def rule_for(node: Node) -> Rule | None:
    """The rule of a core op, or that which the record of a delegated op has for this node."""
    own = record(node).macs
    return MACS.get(node.op) if own is None else functools.partial(own, node)
