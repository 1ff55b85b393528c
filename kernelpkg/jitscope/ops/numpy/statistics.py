"""`mean`, `var` and `std`: NumPy's own kernels, with decompositions that take the same steps in the same dtypes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jitscope.ir.graph import Node
from jitscope.ir.types import Tensor
from jitscope.ops import shapes
from jitscope.ops.record import Op, register
from jitscope.ops.samples import Sample, floats, ints

Axes = int | tuple[int, ...] | None


def _count(a: Any, axis: Axes) -> int:
    """How many elements go into each result."""
    if axis is None:
        return a.size
    return math.prod(np.take(a.shape, axis)) if isinstance(axis, tuple) else a.shape[axis]


def _mean(a: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    result_dtype = np.result_type(a, 1.0) if dtype is None else dtype
    sum_dtype = np.promote_types(result_dtype, np.float32) if dtype is None else dtype
    total = np.sum(a, axis=axis, dtype=sum_dtype, keepdims=keepdims)
    return (total / np.int64(_count(a, axis))).astype(result_dtype)


def _var(a: Any, axis: Axes = None, ddof: float = 0, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    centered = a - np.mean(a, axis=axis, dtype=np.result_type(a, 1.0), keepdims=True)
    squares = np.square(np.abs(centered) if a.dtype.kind == "c" else centered)
    total = np.sum(squares, axis=axis, keepdims=keepdims)
    return (total / np.float64(max(_count(a, axis) - ddof, 0))).astype(total.dtype)


def _std(a: Any, axis: Axes = None, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.var(a, axis=axis, ddof=ddof, keepdims=keepdims))


def _covered(node: Node, meta: Mapping[str, Any]) -> bool:
    """The decompositions are for arrays of numbers, and have no `out`, `where` or `correction`."""
    options = {"axis", "keepdims", "dtype" if node.op == "mean" else "ddof"}
    kind = node.inputs[0].type
    numeric = not isinstance(kind, Tensor) or kind.dtype is None or kind.dtype.kind in "biufc"
    return numeric and options.issuperset((*node.attrs, *node.keywords))


_SPREAD = "a; axis, dtype, out, ddof, keepdims, *, where, correction"
_CASES = [
    Sample(floats(2, 3)),
    Sample(floats(2, 3, dtype="float16"), axis=-1, keepdims=True),
    Sample(floats(2, 3, dtype="complex64"), axis=1),
    Sample(ints(2, 3, 2), axis=(0, 2)),
]
for _name, _signature, _help, _decomposition in [
    ("mean", "a; axis, dtype, out, keepdims, *, where", "The mean", _mean),
    ("var", _SPREAD, "The variance", _var),
    ("std", _SPREAD, "The standard deviation", _std),
]:
    _kernel, _skipping = getattr(np, _name), getattr(np, f"nan{_name}")
    _shared: dict[str, Any] = {"family": "reduction", "signature": _signature, "infer": shapes.reduction}
    register(
        Op(
            _name,
            help=f"{_help} over axes.",
            kernel=_kernel,
            decomposition=_decomposition,
            decomposes=_covered,
            samples=_CASES if _name == "mean" else [*_CASES, Sample(floats(2, 3), axis=1, ddof=1)],
            **_shared,
        ),
        _kernel,
        method=_name,
    )
    register(
        Op(f"nan{_name}", help=f"{_help} over axes, NaN aside.", kernel=_skipping, samples=_CASES, **_shared), _skipping
    )
