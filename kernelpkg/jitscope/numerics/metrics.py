"""The figures by which people judge one output against another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitscope.numerics.error import as_doubles, odd_elements, row_blocks
from jitscope.numerics.tolerance import error_of, has_numbers


class Metrics(dict[str, float]):
    """`error`, `max_abs` and `cosine` of a whole output, and `top1` and `kl` along its last axis.

    Each is an item and an attribute. One that cannot be measured, as between two shapes, is NaN.
    """

    error = property(lambda self: self["error"])
    max_abs = property(lambda self: self["max_abs"])
    cosine = property(lambda self: self["cosine"])
    top1 = property(lambda self: self["top1"])
    kl = property(lambda self: self["kl"])
    rows = 0  # over which `top1` and `kl` are means


def metrics(old: Any, new: Any) -> Metrics:
    """How `new` compares with the reference `old`.

    >>> found = metrics(np.array([[1.0, 2.0], [3.0, 0.0]]), np.array([[2.0, 1.0], [3.0, 0.0]]))
    >>> found.top1, found.max_abs
    (0.5, 1.0)
    """
    found = Metrics(error=error_of(old, new), max_abs=math.nan, cosine=math.nan, top1=math.nan, kl=math.nan)
    if not has_numbers(old) or not has_numbers(new) or np.shape(old) != np.shape(new) or not np.size(old):
        return found
    largest, sums, same, divergence = 0.0, np.zeros(3), 0, 0.0
    with np.errstate(all="ignore"):
        for block in row_blocks(np.atleast_2d(old), np.atleast_2d(new)):
            x, y = (np.abs(each) if each.dtype.kind == "c" else each for each in map(as_doubles, block))
            found.rows += len(x)
            same += int(np.count_nonzero(x.argmax(axis=1) == y.argmax(axis=1)))
            divergence += float(row_divergences(x, y).sum())
            if not (is_finite := np.isfinite(x) & np.isfinite(y)).all():
                largest = math.inf if odd_elements(x, y).any() else largest
                x, y = np.where(is_finite, x, 0), np.where(is_finite, y, 0)
            largest = max(largest, float(np.abs(x - y).max()))
            sums += [np.einsum("ij,ij->", *each) for each in ((x, y), (x, x), (y, y))]
        cosine = float(sums[0] / np.sqrt(sums[1]) / np.sqrt(sums[2])) if largest else 1.0
    found.update(max_abs=largest, cosine=cosine, top1=same / found.rows, kl=divergence / found.rows)
    return found


def row_divergences(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """KL(softmax x ‖ softmax y) of each row of two matrices of doubles."""
    x, y = x - x.max(axis=1, keepdims=True), y - y.max(axis=1, keepdims=True)
    weights = np.exp(x)
    total = weights.sum(axis=1)
    mean = np.where(weights > 0, weights * (x - y), 0).sum(axis=1) / total
    return np.maximum(mean + np.log(np.exp(y).sum(axis=1) / total), 0)
