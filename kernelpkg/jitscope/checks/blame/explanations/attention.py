"""The second side attends in another way, where the first has one op for all of its attention."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitscope.base.dtypes import widened
from jitscope.checks.blame.site import Candidate, Site, like
from jitscope.checks.causes import Number, Order
from jitscope.ir.graph import Node
from jitscope.ops.record import record


def is_attention(node: Node) -> bool:
    return "attn_mask?" in record(node).operands


def other_attention(site: Site) -> Iterator[Candidate]:
    """The heads of the keys are shared out otherwise, or the softmax runs over the queries."""
    for node in filter(is_attention, site.arithmetic):
        if (query := site.inner[node.inputs[0]]).ndim != 4:
            continue
        heads = query.shape[1]
        for groups in (each for each in range(2, heads // 2 + 1) if heads % each == 0):
            cause = Order(how=f"{{}} tiles its {groups} heads of keys where the other repeats each")
            yield Candidate(cause, {node: functools.partial(_with_tiled_keys, groups)})
        yield Candidate(Number(name="a softmax axis", both=(-1, -2)), {node: functools.partial(_over_queries, node)})


def _with_tiled_keys(groups: int, kernel: Any, query: np.ndarray, *rest: Any) -> np.ndarray:
    """Each head of the queries is moved to a place that has the keys which tiling gives it."""
    order = np.arange(query.shape[1]).reshape(-1, groups).T.ravel()
    return kernel(query[:, order], *rest)[:, np.argsort(order)]


def _over_queries(node: Node, kernel: Any, *operands: Any) -> np.ndarray:
    from scipy.special import softmax

    query, key, value = (widened(each) for each in operands[:3])
    key, value = (np.repeat(each, query.shape[1] // each.shape[1], axis=1) for each in (key, value))
    scores = query @ key.swapaxes(2, 3) * (node.attrs.get("scale") or query.shape[3] ** -0.5)
    mask = operands[3] if len(node.operands) > 3 else None
    mask = np.tri(*scores.shape[2:], dtype=bool) if node.attrs.get("is_causal") else mask
    if isinstance(mask, np.ndarray):
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + widened(mask)
    return like(np.nan_to_num(softmax(scores, axis=2)) @ value, operands[0])
