"""The table's entries for products of arrays.

All become `MatMul`. onnxruntime's `Einsum` rounds large integers, and ends the process on some empty arrays.
"""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.exporters.onnx.arrays import BOOL, INT64, Array, Emitter, NoForm, promoted, static
from jitscope.exporters.onnx.table import TABLE, call, writes

Labelled = tuple[Array, list[Any]]
"""An array with a label for each axis, as in the subscripts of `einsum`."""


def in_one_dtype(e: Emitter, *items: Any, dtype: Any = None) -> list[Array]:
    arrays = [e.array(each) for each in items if each is not None]
    arrays = [Array(each.value, each.constant, name=each.name) for each in arrays]  # a number counts as an array here
    return [e.array(each, promoted(*arrays) if dtype is None else np.dtype(dtype)) for each in arrays]


@writes("matmul")
def _matmul(e: Emitter, a: Any, b: Any, dtype: Any = None) -> Array:
    x, y = in_one_dtype(e, a, b, dtype=dtype)
    if x.dtype == BOOL or (x.dtype.kind in "iu" and x.dtype.itemsize < 4):
        return e.array(e.op("MatMul", e.array(x, INT64), e.array(y, INT64)), x.dtype)
    return e.op("MatMul", x, y)


def _diagonal(e: Emitter, x: Array, labels: list[Any]) -> Labelled:
    """The elements at which the axes of one label have one index."""
    for label in dict.fromkeys(labels):
        if len(axes := [at for at, each in enumerate(labels) if each == label]) > 1:
            rest = [at for at in range(x.ndim) if at not in axes]
            places = call(e, "arange", e.size(x, axes[0]))
            x = call(e, "getitem", e.transpose(x, [*axes, *rest]), (places,) * len(axes))
            labels = [label, *(labels[at] for at in rest)]
    return x, labels


def _summed(e: Emitter, x: Array, labels: list[Any], kept: Sequence[Any]) -> Labelled:
    """The sum over the axes whose labels are not `kept`."""
    if axes := tuple(at for at, label in enumerate(labels) if label not in kept):
        x = call(e, "sum", x, axis=axes, dtype=x.dtype)
    return x, [label for label in labels if label in kept]


def _matrices(e: Emitter, x: Array, labels: list[Any], batch: list[Any], rows: list[Any], columns: list[Any]) -> Array:
    """An array as a batch of matrices, with several of its axes joined into the rows, and others into the columns."""
    turned = e.transpose(x, [labels.index(label) for label in (*batch, *rows, *columns)])
    if len(rows) == len(columns) == 1:
        return turned
    sizes, split = e.shape(turned), len(batch) + len(rows)
    joined = [call(e, "math.prod", part) for part in (sizes[len(batch) : split], sizes[split:])]
    return e.reshape(turned, [*sizes[: len(batch)], *joined])


def _contracted(e: Emitter, first: Labelled, second: Labelled, needed: Sequence[Any]) -> Labelled:
    """The product of two arrays, summed over the labels that are not `needed`."""
    lengths = [dict(zip(labels, x.dims, strict=True)) for x, labels in (first, second)]
    shared = [label for label in first[1] if label in second[1]]
    inner = [x for x in shared if x not in needed and (lengths[0][x] == 1) == (lengths[1][x] == 1)]
    (x, mine), (y, theirs) = (_summed(e, *each, [*needed, *inner]) for each in (first, second))
    batch = [label for label in shared if label in needed]
    rows, columns = ([label for label in labels if label not in shared] for labels in (mine, theirs))
    result = _matmul(e, _matrices(e, x, mine, batch, rows, inner), _matrices(e, y, theirs, batch, inner, columns))
    if not len(rows) == len(columns) == 1:
        sizes = [e.size(result, at) for at in range(len(batch))]
        sizes += [e.size(x, mine.index(label)) for label in rows] + [e.size(y, theirs.index(each)) for each in columns]
        result = e.reshape(result, sizes)
    return result, [*batch, *rows, *columns]


def _product(e: Emitter, operands: Sequence[Labelled], wanted: list[Any]) -> Array:
    result, *rest = (_diagonal(e, *each) for each in operands)
    for at, following in enumerate(rest, 1):
        result = _contracted(e, result, following, [*wanted, *(label for _, labels in rest[at:] for label in labels)])
    x, labels = _summed(e, *result, wanted)
    return e.transpose(x, [labels.index(label) for label in wanted])


def _labels(subscripts: str, rank: int) -> list[Any]:
    """The axes that "..." stands for are labelled with negative numbers, from the last of them."""
    before, _, after = subscripts.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


@writes("einsum")
def _einsum(e: Emitter, equation: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Array:
    if not isinstance(equation, str):
        raise NoForm("ONNX needs its subscripts as text")
    arrays = in_one_dtype(e, *operands, dtype=dtype)
    rank = np.einsum(equation, *(np.ones((1,) * each.ndim) for each in arrays)).ndim
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in string.ascii_letters if given.count(letter) == 1))
    labelled = [(x, _labels(subscripts, x.ndim)) for x, subscripts in zip(arrays, given.split(","), strict=True)]
    return _product(e, labelled, _labels(wanted, rank))


@writes("tensordot")
def _tensordot(e: Emitter, a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = in_one_dtype(e, a, b)
    mine, theirs = (range(x.ndim - axes, x.ndim), range(axes)) if isinstance(axes, int) else static(axes)
    left, right = list(range(x.ndim)), list(range(x.ndim, x.ndim + y.ndim))
    for at, other in zip(np.ravel(mine), np.ravel(theirs), strict=True):
        right[other] = left[at]
    return _product(e, [(x, left), (y, right)], [at for at in (*left, *right) if (at in left) != (at in right)])


@writes("dot")
def _dot(e: Emitter, a: Any, b: Any) -> Array:
    x, y = in_one_dtype(e, a, b)
    if not x.ndim or not y.ndim:
        return call(e, "multiply", x, y)
    return _matmul(e, x, y) if y.ndim <= 2 else _tensordot(e, x, y, (-1, -2))


TABLE["outer"] = lambda e, a, b: call(e, "multiply", e.reshape(e.array(a), [-1, 1]), e.reshape(e.array(b), [-1]))
TABLE["inner"] = lambda e, a, b: _tensordot(e, a, b, (-1, -1))
