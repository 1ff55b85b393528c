"""The second side has another op than the first, lacks one, or has one more."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitscope.checks.blame.site import Candidate, Site, is_real, like
from jitscope.checks.blame.suspects import working_nodes
from jitscope.checks.causes import Cause, Function, Operand
from jitscope.checks.verdict.replay import computing
from jitscope.diffing.changes import op_list
from jitscope.ir.graph import Node
from jitscope.numerics.error import relative_error
from jitscope.ops.record import Alias, record


def other_op(site: Site) -> Iterator[Candidate]:
    """A node of the first side is given the op of one that only the second has, on the same operands."""
    theirs = working_nodes(site.inside, site.step.pieces[1], 1)[0] if site.sees_second else []
    theirs = [node for node in theirs if not site.inside.matching.roots[1].moves_only(node)]
    counts = [collections.Counter(map(_plain_name, nodes)) for nodes in (site.arithmetic, theirs)]
    olds = [node for node in site.arithmetic if _plain_name(node) in counts[0] - counts[1]]
    news = [node for node in theirs if _plain_name(node) in counts[1] - counts[0]]
    for old, new in itertools.product(olds[:3], news[:3]):
        if record(new).family in ("elementwise", "nn", "reduction") and len(old.inputs) == len(new.inputs):
            cause = Function(both=(op_list([old]), op_list([new])))
            compute = site.kernel_like(new, 1)
            if record(old).alias is Alias.UPDATE:
                compute = functools.partial(_in_place, compute)
            is_seen = old.op.rpartition("::")[0] == new.op.rpartition("::")[0]  # two dialects name one op otherwise
            yield Candidate(cause, {old: compute}, is_seen, is_vague=True)


def _are_like_files(site: Site) -> bool:
    """Their diff says better which op one of them lacks."""
    return not site.inside.sides.ports.are_unlike and not site.splice.sides[0].session.is_eager


def skipped_op(site: Site) -> Iterator[Candidate]:
    """The second side passes on the operand of a node, and does not compute it."""
    if _are_like_files(site):
        return
    for node in site.arithmetic[:8]:
        given, made = site.inner.get(node.inputs[0]), site.inner[node.outputs[0]]
        if is_real(given) and is_real(made) and given.shape == made.shape and len(node.outputs) == 1:
            cause = Function(both=(op_list([node]), "nothing"))
            yield Candidate(cause, {node: lambda kernel, *operands: operands[0]}, is_vague=True)


def added_op(site: Site) -> Iterator[Candidate]:
    """The second side's last node works on what the first side gives, and the first has no such node."""
    values, roots = site.inside.values[1], site.inside.matching.roots[1]
    node = roots[site.step.pair.new].node
    if _are_like_files(site) or not site.sees_second or node is None or node not in site.step.pieces[1].nodes:
        return
    if record(node).family != "elementwise" or len(node.outputs) != 1:
        return
    operands = list(map(values.only, node.inputs))
    for at, item in enumerate(operands):
        if not is_real(item) or not is_real(site.expected) or item.size != site.expected.size:
            continue
        if relative_error(site.expected.ravel(), item.ravel()) <= site.step.format.floors[1]:
            terms = [x for x, own in zip(node.inputs, operands, strict=True) if is_real(own) and own is not item]
            makers = computing(x.node for x in terms if x.node and x.node in site.step.pieces[1].nodes)
            cause: Cause = Function(both=("nothing", op_list([*makers, node])))
            if terms and all(roots.moves_only(each) or each in site.inside.sound_nodes for each in makers):
                cause = Operand(how="drops", names=(repr(terms[0].name),), side=0)
            then = functools.partial(_followed_by, site.kernel_like(node, 1), operands, at)
            yield Candidate(cause, site.finishing(then), is_vague=True)


def _followed_by(compute: Any, operands: list[Any], at: int, result: np.ndarray) -> Any:
    given = [like(result, each).reshape(each.shape) if place == at else each for place, each in enumerate(operands)]
    made = compute(None, *given)
    return like(made, result).reshape(result.shape)


def _in_place(compute: Any, kernel: Any, target: np.ndarray, *rest: Any) -> np.ndarray:
    target[...] = compute(kernel, target, *rest)
    return target


def _plain_name(node: Node) -> str:
    return node.op.rpartition("::")[2].lower().replace("_", "")[:3]
