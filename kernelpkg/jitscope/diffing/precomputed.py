"""Checks the numbers that an optimizer worked out ahead of time: folded constants, and what a fusion took along."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.base.trees import CONTAINERS, leaves
from jitscope.diffing.details import Detail, value_difference
from jitscope.diffing.pairing import Pairing, bucket_pairs
from jitscope.diffing.regions import Region
from jitscope.diffing.side import Side
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ir.literals import ForeignObject
from jitscope.ir.types import AbsentArray, Tensor
from jitscope.ops.record import Trait, has_trait, record
from jitscope.passes.registry import plain_kernel

_UNKNOWN = object()
_ROUNDING = 16  # units in the last place, by which two libraries may differ in arithmetic
_SAMPLE = 256


def wrong_folds(pairs: Pairing, modified: Container[Node]) -> dict[Node, list[Detail]]:
    """The unpaired nodes whose result is known ahead of a run, and is not what stands in its place.

    A `modified` node may rightly have quite another operand, as a convolution has that takes in a batch norm.
    """
    a, b = pairs.a, pairs.b
    found: dict[Node, list[Detail]] = {}
    for old, new in dict.fromkeys((*pairs.values.items(), *pairs.operand_pairs())):
        if old.node is None or new.node is None:
            continue
        computed = [node for node in (old.node, new.node) if node.op not in SOURCE_OPS]
        loose = [node for node in computed if node not in pairs.nodes and node not in pairs.nodes_back]
        if loose and old.node in a.shape_arithmetic and new.node in b.shape_arithmetic:
            mine, theirs = _Fold(a, old), _Fold(b, new)
            meant_to_stay = any(user not in modified for user in old.users())
            if (meant_to_stay or _nearly_equal(mine.result, theirs.result)) and (text := _difference(mine, theirs)):
                found.setdefault(loose[0], []).append(Detail("value", f"%{old.name}: {text}"))
    return found


def altered_in_fusion(pairs: Pairing, region: Region) -> Iterator[Detail]:
    """The weights and epsilons that the nodes of a region have, which are nearly those of the nodes they replace."""
    a, b = pairs.a, pairs.b
    left, right = _weights(a, region.before), _weights(b, region.after)
    left = [value for value in left if value not in pairs.values]
    right = [value for value in right if value not in pairs.values_back]
    left, right = (
        [old for old in left if not any(pairs.agree(old, new) for new in right)],
        [new for new in right if not any(pairs.agree(old, new) for old in left)],
    )
    for old, new in bucket_pairs(left, right, lambda value: value.type, lambda value: value.type, unique=True):
        mine, theirs = _Fold(a, old), _Fold(b, new)
        if _nearly_equal(mine.result, theirs.result) and (text := _difference(mine, theirs)) is not None:
            yield Detail("weight", f"%{old.name}: {text}")
    epsilons = [value for node in region.after for value in _epsilons(node)]
    if epsilons and (known := _small_numbers(a, region.before)):
        for epsilon in epsilons:
            if np.float32(epsilon) not in known:
                yield Detail("epsilon", f"epsilon: {min(known)!s} → {epsilon}")


def _weights(side: Side, nodes: Sequence[Node]) -> list[Value]:
    operands = (value for node in nodes if node not in side.static for value in node.inputs)
    arrays = (value for value in operands if value.node in side.static and value.shape)
    return list(dict.fromkeys(value for value in arrays if value.dtype is not None and value.dtype.kind == "f"))


def _epsilons(node: Node) -> list[float]:
    return [value for name, value in node.attrs.items() if name in ("eps", "epsilon") and isinstance(value, float)]


def _small_numbers(side: Side, nodes: Sequence[Node]) -> set[np.float32]:
    """All that may have served some nodes as an epsilon."""
    numbers: list[Any] = [value for node in nodes for value in _epsilons(node)]
    for value in (value for node in nodes if node not in side.static for value in node.inputs):
        if value.node in side.static and (value.shape is None or set(value.shape) <= {1}):
            numbers.append(_Fold(side, value).result)
    arrays = (np.asarray(number) for number in numbers if isinstance(number, float | np.ndarray | np.floating))
    return {np.float32(x.item()) for x in arrays if x.size == 1 and x.dtype.kind == "f" and 0 < x.item() < 1}


def _nearly_equal(old: Any, new: Any) -> bool:
    """Whether most of a weight is as it was, so that it was not computed anew, as when it takes in a batch norm."""
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray) or old.shape != new.shape or not old.size:
        return False
    if old.dtype.kind != "f" or new.dtype.kind != "f":
        return False
    step = max(1, old.size // _SAMPLE)
    return bool(np.isclose(old.flat[::step], new.flat[::step], rtol=1e-2, atol=0).mean() >= 0.5)


class _Fold:
    """The `result` of a value that follows from constants and shapes, if that is the same for all inputs."""

    def __init__(self, side: Side, value: Value) -> None:
        self.side = side
        needed, pending = set(), [value.node]
        for node in pending:
            if node is not None and node in side.shape_arithmetic and node not in needed:
                needed.add(node)
                pending.extend(operand.node for operand in node.inputs)
        self.nodes = sorted(needed, key=side.position.__getitem__)
        self.is_exact = all(
            node.op in SOURCE_OPS or has_trait(node, Trait.CAST) or record(node).family == "shape"
            for node in self.nodes
        )
        self.result = self._evaluate(value, unknown_size=2)
        if not needed <= side.static and not _equal(self.result, self._evaluate(value, unknown_size=5)):
            self.result = _UNKNOWN

    def _evaluate(self, wanted: Value, unknown_size: int) -> Any:
        known: dict[Value, Any] = {}
        for node in self.nodes:
            if node.op in SOURCE_OPS:
                if isinstance(node.attrs["value"], AbsentArray | ForeignObject):
                    return _UNKNOWN
                known[node.output] = node.attrs["value"]
                continue
            args = [known[value] if value in known else _blank(value, unknown_size) for value in node.inputs]
            if any(arg is _UNKNOWN for arg in args):
                return _UNKNOWN
            try:
                with np.errstate(all="ignore"):
                    result = plain_kernel(node, self.side.graph.meta)(*args)
                known.update(zip(node.outputs, [result] if len(node.outputs) == 1 else result, strict=True))
            except Exception:  # an op that fails, or that nothing here can run, has no value to check
                return _UNKNOWN
        return known[wanted]


def _blank(value: Value, unknown_size: int) -> Any:
    """An array of a value's type that takes no memory, for an op that reads only its shape."""
    if not isinstance(value.type, Tensor) or value.shape is None or value.dtype is None:
        return _UNKNOWN
    shape = [size if isinstance(size, int) else unknown_size for size in value.shape]
    return np.broadcast_to(np.zeros((), value.dtype), shape)


def _equal(old: Any, new: Any) -> bool:
    """Whether two results hold the same numbers. A shape may be a tuple, a list or an array."""
    nested = isinstance(old, CONTAINERS) and isinstance(new, CONTAINERS)
    mine, theirs = (list(map(np.asarray, leaves(each) if nested else [each])) for each in (old, new))
    return len(mine) == len(theirs) and all(
        x.dtype == y.dtype and np.array_equal(x, y, equal_nan=x.dtype.kind in "fc")
        for x, y in zip(mine, theirs, strict=True)
    )


def _difference(mine: _Fold, theirs: _Fold) -> str | None:
    """How two results differ. Moving numbers about must keep them exactly, and arithmetic may round."""
    old, new = mine.result, theirs.result
    if old is _UNKNOWN or new is _UNKNOWN or _equal(old, new):
        return None
    if not (mine.is_exact and theirs.is_exact) and all(isinstance(x, np.ndarray | np.generic) for x in (old, new)):
        alike = (old.dtype, old.shape) == (new.dtype, new.shape) and old.dtype.kind in "fc"
        if alike and (finite := np.abs(old[np.isfinite(old)])).size:
            unit = _ROUNDING * float(np.finfo(old.dtype).eps)
            if np.allclose(new, old, rtol=unit, atol=unit * float(np.median(finite)), equal_nan=True):
                return None
    return value_difference(old, new)
