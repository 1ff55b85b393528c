"""The figures by which people judge one output against another."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.words import plural
from jitscope.numerics.error import as_doubles, odd_elements, row_blocks
from jitscope.numerics.tolerance import error_of, has_numbers

WORST = 8
"""How many of the worst rows are kept."""


class RowFigures(NamedTuple):
    """One row along an output's last axis. `choices` are the places of each side's largest element."""

    at: tuple[int, ...]
    error: float
    kl: float
    choices: tuple[int, int]
    extent: int  # the size of the first axis that `at` is on
    batch: int = 0  # counts the sets of inputs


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
    _worst: tuple[RowFigures, ...] = ()

    @property
    def agreeing_rows(self) -> str:
        """Such as "31 of 32 rows"."""
        return f"{round(self.top1 * self.rows):,} of {plural(self.rows, 'row')}"

    def worst_rows(self, *, as_scores: bool) -> list[RowFigures]:
        """The worst first. Of scores, those that choose otherwise lead, and KL decides. Else the error does."""
        key = (lambda row: (row.choices[0] != row.choices[1], row.kl)) if as_scores else (lambda row: row.error)
        return sorted((row for row in self._worst if row.error), key=key, reverse=True)[:WORST]


def metrics(old: Any, new: Any) -> Metrics:
    """How `new` compares with the reference `old`.

    >>> found = metrics(np.array([[1.0, 2.0], [3.0, 0.0]]), np.array([[2.0, 1.0], [3.0, 0.0]]))
    >>> found.top1, found.max_abs, found.worst_rows(as_scores=True)[0].choices
    (0.5, 1.0, (1, 0))
    """
    found = Metrics(error=error_of(old, new), max_abs=math.nan, cosine=math.nan, top1=math.nan, kl=math.nan)
    if not has_numbers(old) or not has_numbers(new) or np.shape(old) != np.shape(new) or not np.size(old):
        return found
    largest, sums, blocks = 0.0, np.zeros(3), []
    with np.errstate(all="ignore"):
        for block in row_blocks(np.atleast_2d(old), np.atleast_2d(new)):
            x, y = (np.abs(each) if each.dtype.kind == "c" else each for each in map(as_doubles, block))
            choices, divergences = (x.argmax(axis=1), y.argmax(axis=1)), row_divergences(x, y)
            is_odd: Any = np.zeros(len(x), bool)
            if not (is_finite := np.isfinite(x) & np.isfinite(y)).all():
                is_odd = odd_elements(x, y).any(axis=1)
                x, y = np.where(is_finite, x, 0), np.where(is_finite, y, 0)
            apart = x - y
            largest = math.inf if is_odd.any() else max(largest, float(np.abs(apart).max()))
            products = [np.einsum("ij,ij->i", *each) for each in ((x, y), (x, x), (y, y), (apart, apart))]
            sums += [each.sum() for each in products[:3]]
            errors = np.where(is_odd, np.inf, np.where(products[3] > 0, np.sqrt(products[3] / products[1]), 0))
            blocks.append((errors, divergences, *choices))
        cosine = float(sums[0] / np.sqrt(sums[1]) / np.sqrt(sums[2])) if largest else 1.0
    errors, divergences, mine, theirs = map(np.concatenate, zip(*blocks, strict=True))
    found.rows = len(errors)
    found.update(max_abs=largest, cosine=cosine, top1=float(np.mean(mine == theirs)), kl=float(divergences.mean()))
    worst = {*_largest(errors), *_largest(np.nan_to_num(divergences, nan=1e9, posinf=1e9) + 1e9 * (mine != theirs))}
    found._worst = tuple(
        RowFigures(
            tuple(map(int, np.unravel_index(at, np.shape(old)[:-1]))),
            float(errors[at]),
            float(divergences[at]),
            (int(mine[at]), int(theirs[at])),
            len(np.atleast_2d(old)),
        )
        for at in sorted(worst)
    )
    return found


def _largest(numbers: np.ndarray) -> np.ndarray:
    return np.argpartition(numbers, -min(WORST, len(numbers)))[-WORST:]


def pooled(sets: Mapping[int, Metrics]) -> Metrics:
    """One output's figures over several sets of inputs: `top1` and `kl` over all rows, and the worst of the others."""
    parts = [each for each in sets.values() if each.rows]
    found = Metrics(next(iter(sets.values())), error=max(each.error for each in sets.values()))
    found.rows = sum(each.rows for each in parts)
    if parts:
        found.update(max_abs=max(x.max_abs for x in parts), cosine=float(np.min([x.cosine for x in parts])))
        found["top1"] = sum(round(each.top1 * each.rows) for each in parts) / found.rows
        found["kl"] = sum(each.kl * each.rows for each in parts) / found.rows
    found._worst = tuple(row._replace(batch=at) for at, each in sets.items() for row in each._worst)
    return found


def row_divergences(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """KL(softmax x ‖ softmax y) of each row of two matrices of doubles."""
    x, y = x - x.max(axis=1, keepdims=True), y - y.max(axis=1, keepdims=True)
    weights = np.exp(x)
    total = weights.sum(axis=1)
    mean = np.where(weights > 0, weights * (x - y), 0).sum(axis=1) / total
    return np.maximum(mean + np.log(np.exp(y).sum(axis=1) / total), 0)
