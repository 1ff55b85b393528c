"""Pairs the values of a torch model and its export, whose ops and names have nothing in common.

The numbers decide. The results of modules break ties, and fill in where a fault has left no likeness. One op of
torch's is often many of ONNX's, whose inner values can look like something that they are not. So a pair is given up
again when a later value is closer, or when it does not fit the order of the others.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

import numpy as np

from jitscope.checks.forms import Layout
from jitscope.checks.likeness import NEARBY, Candidates, Likeness, downstream, is_real, passes_on
from jitscope.checks.recording import RunValues
from jitscope.checks.value_pairs import ValuePair
from jitscope.diffing.diff import Diff
from jitscope.ir.graph import Node, Value
from jitscope.ops.record import Trait, has_trait

_ROUNDING, _NOTICEABLE = 1e-6, 1e-3
_ABOUT = 1.5  # two errors within this factor are about the same
_BACK = 24  # values; a wrong pair can have led the search this far ahead


class Counterparts:
    def __init__(self, diff: Diff, values: RunValues, static: Container[Node]) -> None:
        self._diff, self._values, self._likeness = diff, values, Likeness()
        computed = (value for node in diff.before.body if node not in static for value in node.outputs)
        self._olds = [value for value in computed if is_real(values.only(value))]
        self._same: dict[Value, Value] = {}  # the result of a dropout or a needless cast, with what it was given
        for value in self._olds:
            if value.node is not None and passes_on(value.node, values):
                self._same[value] = self._same.get(value.node.inputs[0], value.node.inputs[0])
        self._hints = {new: self._same.get(old, old) for old, new in diff.values.items()}
        self._places = {value: at for at, value in enumerate(self._olds)}
        self._least: dict[Value, float] = {}  # for each value of the first graph, the error of its closest partner
        self._noted: list[ValuePair] = []
        self._early: set[ValuePair] = set()

    def find(self, new: Value, theirs: np.ndarray, nearby: Candidates, start: Value) -> tuple[Value, Layout] | None:
        """Of values that are about as close, it takes the result of the same module, and else one of the same shape."""
        hint, at = self._hints.get(new), self._places.get(start, 0)
        hinted = [(hint, mine)] if hint is not None and is_real(mine := self._values.only(hint)) else []
        passed = [(old, self._values.only(old)) for old in self._olds[max(0, at - _BACK) : at]]
        candidates = nearby + [
            (old, item) for old, item in passed if old not in self._least and item.shape == theirs.shape
        ]
        candidates = [(old, item) for old, item in candidates if old not in self._same]
        free = [(old, item) for old, item in candidates if item.shape == theirs.shape and old not in self._least]
        found = []
        for each in (hinted, free, candidates):
            if (best := self._likeness.closest(theirs, each, plain=each is free)) is not None:
                found.append(best)
                if best[2] <= _ROUNDING:  # nothing can be much closer
                    break
        least = min((each[2] for each in found), default=0.0)
        for old, layout, error in found:
            if (
                error <= _ABOUT * least + _ROUNDING
                and not self._is_outdone(old, new, error)
                and self._may_be(old, new, error)
            ):
                return old, layout
        for old, item in hinted:
            if item.shape == theirs.shape or (item.ndim == theirs.ndim and item.size != theirs.size):
                return old, Layout(theirs.shape)
        return None

    def _may_be(self, old: Value, new: Value, error: float) -> bool:
        """A value of another module counts only if it is no further off than those before it."""
        change = new.node and new.node.scope and self._diff.change_of(new.node)
        if not change or not change.before or (old.node is not None and self._diff.change_of(old.node) is change):
            return True
        return error <= max(_NOTICEABLE, _ABOUT * max((each.error for each in self._noted[-4:]), default=0.0))

    def note(self, pair: ValuePair) -> None:
        """Hear of a pair that was made. Those that reached past it with a larger error were made too early."""
        if pair.error < self._least.get(pair.old, math.inf):
            later = set(downstream(pair.old)) - {pair.old}
            for each in self._noted[-NEARBY:]:
                if each.old in later and each.error > pair.error + _ROUNDING and each not in self._early:
                    self._early.add(each)
                    self._least.pop(each.old, None)
            self._least[pair.old] = pair.error
        self._noted.append(pair)

    def wrong(self, pairs: Sequence[ValuePair]) -> set[ValuePair]:
        """Those made too early, and those of half-finished results, such as a product before its bias."""
        found, last = set(self._early), dict[Value, ValuePair]()
        partners = {(each.old, each.new) for each in pairs}
        sure = {each.old: each for each in pairs if self._is_same_op(each, partners)}
        for each in (x for x in pairs if x.old in sure and self._hints.get(x.new) is not x.old and not _is_copy(x.new)):
            found.update(
                [each] if not math.isclose(each.error, sure[each.old].error, rel_tol=1e-3, abs_tol=_ROUNDING) else []
            )
        for each in sorted(set(pairs) - found, key=lambda each: -each.samples[0][1].moment):
            later, is_hinted = last.setdefault(each.old, each), self._hints.get(each.new) is each.old
            is_result = self._hints.get(later.new) is each.old and each.error > _NOTICEABLE
            is_finished = later.error < each.error or (is_result and later.error != each.error)
            if (
                not is_hinted
                and sure.get(each.old) is not each
                and ((is_finished and not _is_copy(later.new)) or self._is_outdone(each.old, each.new, each.error))
            ):
                found.add(each)
        return found

    def _is_same_op(self, pair: ValuePair, partners: Container[tuple[Value, Value]]) -> bool:
        """Whether ops of one name give both values from two operands that are paired, so that no other can be meant."""
        old, new = pair.old.node, pair.new.node
        if old is None or new is None or not len(old.inputs) == len(new.inputs) == 2:
            return False
        names = {node.op.rpartition("::")[2].lower().rstrip("_") for node in (old, new)}
        return len(names) == 1 and all(x in partners for x in zip(old.inputs, new.inputs, strict=True))

    def _is_outdone(self, old: Value, new: Value, error: float) -> bool:
        return not _is_copy(new) and error > _ABOUT * self._least.get(old, math.inf) + _ROUNDING


def _is_copy(value: Value) -> bool:
    """Whether it is only a quantized or a narrower form of another."""
    return value.node is not None and has_trait(value.node, Trait.QUANTIZES | Trait.CAST)
