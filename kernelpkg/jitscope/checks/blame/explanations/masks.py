"""The second side masks other elements. Here a mask is an array of flags that are true where an element stays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitscope.base.dtypes import float_info, widened
from jitscope.checks.blame.explanations.attention import is_attention
from jitscope.checks.blame.site import Alteration, Candidate, Site, is_real
from jitscope.checks.causes import Mask
from jitscope.ir.builder import copy_node
from jitscope.ir.graph import Node
from jitscope.numerics.error import CLAMPED

Setter = Callable[[np.ndarray], Alteration]
_MOST_WINDOWS = 32


def other_mask(site: Site) -> Iterator[Candidate]:
    """The step gives a mask, leads to one or reads one. That is set to the second side's, and to the usual mistakes."""
    mine, theirs = _flags(site.expected), _flags(site.actual)
    if mine is not None and theirs is not None and mine.shape == theirs.shape and (mine != theirs).any():
        yield Candidate(_cause(mine, theirs), site.finishing(functools.partial(_as_own, theirs)), is_seen=True)
    elif not is_real(site.expected) and (cause := _mask_from(site)) is not None:
        yield Candidate(cause, site.finishing(lambda _: site.actual), is_seen=True)
    for own, setter in _masks(site):
        for other in _others(site, own):
            if (own != other).any():
                yield Candidate(_cause(*np.broadcast_arrays(own, other)), setter(other), is_seen=True)


def _mask_from(site: Site) -> Mask | None:
    """How the mask differs that both sides make alike from the step's positions, if nothing else is made from them."""
    step = site.step
    while len(followers := site.inside.followers.get(step, [])) == 1 and followers[0].local == 0:
        step = followers[0]
        mine, theirs = _flags(item := step.pair.entries[0].load()), _flags(step.pair.read())
        if is_real(item) and mine is None:
            break
        if mine is not None and theirs is not None and mine.shape == theirs.shape and (mine != theirs).any():
            return _cause(mine, theirs)
    return None


def _flags(item: Any) -> np.ndarray | None:
    """The mask that an array is: of flags, or of zeros and a fill."""
    if not isinstance(item, np.ndarray) or item.ndim < 2:
        return None
    if item.dtype == bool:
        return item
    if not is_real(item) or not (item.flat[0] == 0 or item.flat[0] <= -CLAMPED):
        return None
    stays = item == 0
    return stays if (stays | (widened(item) <= -CLAMPED)).all() else None


def _as_own(flags: np.ndarray, own: np.ndarray) -> np.ndarray:
    return flags if own.dtype == bool else np.where(flags, 0, float(float_info(own.dtype).min)).astype(own.dtype)


def _masks(site: Site) -> Iterator[tuple[np.ndarray, Setter]]:
    """Each mask that the first side applies, with what sets another. Attention with none has one that keeps all."""
    for node in site.arithmetic:
        if is_attention(node):
            yield _of_attention(site, node)
            continue
        for value in node.inputs:
            if (flags := _flags(site.inner.get(value))) is not None:
                is_inverted = (
                    flags.dtype == site.inner[value].dtype and flags.shape[-1] > 1 and not flags[..., -1, :].any()
                )
                yield flags ^ is_inverted, functools.partial(_with_operand, site, node, value, is_inverted)
        if "softmax" in node.op.lower() and is_real(scores := site.inner.get(node.inputs[0])) and scores.ndim > 1:
            yield widened(scores) > -CLAMPED, functools.partial(_with_scores, site, node)


def _with_operand(site: Site, node: Node, value: Any, is_inverted: bool, flags: np.ndarray) -> Alteration:
    return {node: site.replacing({value: functools.partial(_as_own, flags ^ is_inverted)})[node]}


def _with_scores(site: Site, node: Node, flags: np.ndarray) -> Alteration:
    return {node: site.replacing({node.inputs[0]: lambda x: np.where(flags, x, -np.inf).astype(x.dtype)})[node]}


def _of_attention(site: Site, node: Node) -> tuple[np.ndarray, Setter]:
    query, key = (site.inner[value] for value in node.inputs[:2])
    given = site.inner[node.inputs[3]] if len(node.operands) > 3 else None
    flags = np.ones((query.shape[-2], key.shape[-2]), bool)
    flags = np.tril(flags) if node.attrs.get("is_causal") else flags
    if isinstance(given, np.ndarray):
        flags = flags & (given if given.dtype == bool else widened(given) > -CLAMPED)
    twin = copy_node(node, {value: value for value in node.inputs})
    if len(node.operands) <= 3:
        twin.inputs.insert(3, type(node.inputs[0])("mask"))
    compute = site.kernel_like(twin, 0, {"is_causal": type(node.attrs.get("is_causal", False))(False)})

    def setter(other: np.ndarray) -> Alteration:
        mask = other
        if isinstance(given, np.ndarray) and given.dtype != bool:  # it may hold a bias too
            mask = np.where(other, np.where(widened(given) > -CLAMPED, given, 0), -np.inf).astype(given.dtype)
        return {node: lambda kernel, *x: compute(kernel, *x[:3], np.array(mask), *x[len(node.operands) :])}

    return flags, setter


def _others(site: Site, own: np.ndarray) -> Iterator[np.ndarray]:
    rows, columns = own.shape[-2:]
    for _, item in site.theirs():
        if (flags := _flags(item)) is None or flags.shape[-1] != columns or flags.shape[-2] not in (1, rows):
            continue
        if all(x == y or 1 in (x, y) for x, y in zip(flags.shape[::-1], own.shape[::-1], strict=False)):
            yield from (flags, ~flags)
    if is_real(site.actual) and site.actual.shape[-2:] == (rows, columns) and site.actual.min() == 0:
        yield site.actual != 0  # probabilities
    behind = np.arange(columns - rows, columns)[:, None] - np.arange(columns)  # how far a key lies before its query
    keys = own.any(axis=-2, keepdims=True)
    yield from (np.ones_like(own), np.broadcast_to(keys, own.shape), np.broadcast_to(behind >= 0, own.shape))
    yield from (keys & (behind >= shift) for shift in (0, -1))
    yield own & ((behind >= 1) | (np.arange(columns) == 0))
    reach = int(np.broadcast_to(behind, own.shape)[own].max(initial=0))
    yield own | (keys & (behind == reach + 1))
    yield from (own & (np.abs(behind) < window) for window in range(reach, max(0, reach - _MOST_WINDOWS), -1))


def _cause(mine: np.ndarray, theirs: np.ndarray) -> Mask:
    differs = mine != theirs
    rows, columns = np.nonzero(differs.reshape(-1, *differs.shape[-2:]).any(axis=0))
    behind = np.unique(rows + differs.shape[-1] - differs.shape[-2] - columns)
    if len(behind) == 1 and differs.shape[-2] > 1:
        where = (
            f"{abs(behind[0])} {'behind' if behind[0] > 0 else 'ahead of'} the diagonal"
            if behind[0]
            else "on the diagonal"
        )
    elif differs.shape[-2] > 1 and behind.max() < 0:
        where = "above the diagonal (causal)"
    elif (
        differs.shape[-2] > 1
        and behind.min() > 0
        and len(np.unique(columns)) > 1
        and behind.max() == differs.shape[-1] - 1
    ):
        where = f"{behind.min()} or more behind the diagonal (a window)"
    else:
        where = (
            f"in column {columns[0]}"
            if columns.min() == columns.max()
            else f"in columns {columns.min()} to {columns.max()}"
        )
    return Mask(both=(int((~mine & theirs).sum()), int((mine & ~theirs).sum())), where=where)
