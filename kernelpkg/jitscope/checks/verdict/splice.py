"""Computes the first side's nodes on the second side's values, which gives a step its local error.

first side     x ── Mul ── h ── Tanh ── y        local error at y: Tanh(h') against y'
second side    x ── Mul ── h' ─ Tanh ── y'
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.matching.pairs import Basis
from jitscope.checks.matching.values import RunValues
from jitscope.checks.verdict import allowance
from jitscope.checks.verdict.allowance import Replayable
from jitscope.checks.verdict.replay import Piece, Replay, ReplayFailed, cut
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.ir.graph import SOURCE_OPS, Value, free_values
from jitscope.numerics.rounding import FLOAT64, Deviation, coarsest, format_held, format_of
from jitscope.ops.record import Trait, has_trait, record
from jitscope.runtimes.simple import step_limit

_MEMO = 64 << 20  # bytes of recent results that several pieces read


class Splice:
    """`stand_ins` has, for each value of the first side that is replaced, the step whose second value replaces it."""

    def __init__(self, values: Sequence[RunValues], *, each_element: bool) -> None:
        self.values, self._each_element = values, each_element
        self.sides = [each.side for each in values]
        self.replays = [Replay(each.side, step_limit(each.run.steps)) for each in values]
        self.stand_ins: dict[Value, Step] = {}
        self.by_new: dict[Value, Step] = {}
        self._memo: dict[Value, Any] = {}

    def use(self, steps: Sequence[Step]) -> None:
        """Replace the values of these steps from now on."""
        inner = [step for step in steps if not step.at_end]
        self.stand_ins = {x.pair.old: x for x in inner if x.pair.form.layout or _are_one_shape(x)}
        self.by_new = {step.pair.new: step for step in inner}
        self._memo.clear()

    def forget(self, step: Step) -> None:
        """Stop using a step that no other has read yet."""
        self.stand_ins.pop(step.pair.old, None)
        self.by_new.pop(step.pair.new, None)

    def cut(self, step: Step) -> None:
        """Give a step its pieces, its operands and its format."""
        old, new = step.pair.values
        pieces = [
            Piece(old, [], [old]) if step.source else self.piece(0, old, self.stand_ins, step.at_end),
            self.piece(1, new, self.by_new, step.at_end),
        ]
        step.pieces = tuple(pieces)
        latest = (self.stand_ins[value] for value in pieces[0].operands if value in self.stand_ins)
        read = [step.source] if step.source else [_read_by(pieces[1], each) for each in latest]
        step.operands = [each for each in read if each is not step]
        formats = [format_of(entry.dtype) for entry in step.pair.entries] + [side.precision for side in self.sides]
        unread = (x for x in step.operands if x.pair.new not in pieces[1].operands)  # it may have read a wider copy
        formats += (format_held(x.pair.entries[1].load()) for x in unread if x.error)
        step.is_quantized = step.pair.form.quantization is not None
        for side, piece in enumerate(pieces):
            inner = [each for node in piece.nodes for each in node.subtree()]
            values = [value for node in inner for value in node.outputs] + ([] if side else piece.operands)
            dtypes = {self._dtype(side, value) for value in values}
            formats += map(format_of, dtypes)
            is_tiny = any(dtype is not None and is_float(dtype) and dtype.itemsize < 2 for dtype in dtypes)
            step.is_quantized |= is_tiny or any(has_trait(node, Trait.QUANTIZES) for node in inner)
        step.format = coarsest(formats) or FLOAT64

    def piece(self, side: int, end: Value, matched: Mapping[Value, Any], at_end: bool = False) -> Piece:
        """It starts from matched values, and from sizes, which are the run's own."""
        values = self.values[side]

        def is_operand(value: Value) -> bool:
            assert value.node is not None
            return value in matched or (record(value.node).reads_shape and values.entry(value) is not None)

        return cut(self.sides[side], end, is_operand, at_end=at_end)

    def _dtype(self, side: int, value: Value) -> np.dtype | None:
        entries = self.values[side].entries(value)
        return entries[0].dtype if entries else value.dtype

    def measure(self, step: Step, own: list[Deviation] | None = None) -> None:
        """Give a step its local error, and say whether that stands out. `own` are its accumulated deviations."""
        self.cut(step)
        step.local, step.typical, step.stands_out = None, step.error, False
        if step.pair.basis is Basis.PORT and not step.at_end:
            step.local = step.error
            return
        try:
            expected, is_own = self.expected(step)
        except ReplayFailed:
            return
        if is_own and not step.error:
            step.local = step.typical = 0.0
            return
        actual = step.pair.read()
        found = own if is_own and own is not None else deviations(expected, actual)
        step.local = worst(found)
        if step.is_quantized:
            step.typical = max((each.typical_error for each in found), default=0.0)
        else:
            step.typical = step.local
            is_jump = is_own and self._is_one_rounding_op(step, expected, actual)
            step.stands_out = bool(step.local) and (is_jump or not self.is_rounding(step, expected, actual, found))

    def _is_one_rounding_op(self, step: Step, expected: Any, actual: Any) -> bool:
        """Whether compiled code gives other whole numbers for one op, such as `//`. On equal operands it may not."""
        nodes = [node for node in step.pieces[0].nodes if node.op not in SOURCE_OPS]
        if len(nodes) != 1 or record(nodes[0]).family != "elementwise" or step.format.is_narrow:
            return False
        return any(side.session.is_compiled for side in self.sides) and all(
            isinstance(x, np.ndarray) and x.dtype.kind == "f" and (np.abs(x) < 2**20).all() and not (x % 1).any()
            for x in (expected, actual)
        )

    def is_rounding(
        self, step: Step, expected: Any, actual: Any, found: list[Deviation], replay: Replay | None = None
    ) -> bool:
        """`replay` is what gave the `expected` result, if not the first side as it is."""
        first = Replayable(replay or self.replays[0], step.pieces[0], self.given_for(step))
        second = Replayable(self.replays[1], step.pieces[1], self.own(1), step.pair.form.read)
        sees_all = self.sides[1].has_graph and self.sides[1].precision is None
        narrows = any(_eps(x.pair.entries[0].dtype) > _eps(x.pair.entries[1].dtype) for x in step.operands)
        return allowance.is_rounding(
            expected,
            actual,
            found,
            step.format,
            (first, second if self.sides[1].has_graph else None),
            rounds_operands=narrows or not sees_all,
            each_element=self._each_element and (step.result is not None or not step.format.is_narrow),
        )

    def own(self, side: int) -> Callable[[Value], Any]:
        """Gives a side's values as its own run had them."""

        def given(value: Value) -> Any:
            if (entry := self.values[side].entry(value)) is None:
                raise ReplayFailed(f"The value {value.name!r} was not kept.")
            return entry.load()

        return given

    def given_for(self, step: Step) -> Callable[[Value], Any]:
        """Gives the operands of a step's first piece, as the second side has them."""
        own, read = self.own(0), {each.pair.old: each for each in step.operands}

        def given(value: Value) -> Any:
            other = step.source or read.get(value) or self.stand_ins.get(value)
            return replacement(other) if other is not None and other.error and other is not step else own(value)

        return given

    def expected(self, step: Step) -> tuple[Any, bool]:
        """What the first side gives at a step from the second's operands, and whether that is what it gave anyway."""
        piece, side = step.pieces[0], self.sides[0]
        if not side.has_graph or any(side.is_gap(node) for node in piece.nodes):
            raise ReplayFailed("The graph does not show what is computed here.")
        if not any(each.error for each in step.operands):
            return step.pair.entries[0].load(), True
        given = self.given_for(step)
        if piece.writes or step.source or any(self.stand_ins.get(x.pair.old) is not x for x in step.operands):
            return self.replays[0].compute(piece, given), False
        if len(piece.nodes) > 1:
            known = {*piece.operands, *self._untouched(piece), *self._memo}
            piece = cut(side, piece.end, known.__contains__, at_end=step.at_end)
        memo = {value: self._memo[value] for value in piece.operands if value in self._memo}
        return self.replays[0].compute(piece, lambda x: memo[x] if x in memo else given(x), after=self._note), False

    def _untouched(self, piece: Piece) -> set[Value]:
        """The values of a piece that the run has, and that no replaced value reaches."""
        touched = {value for value in piece.operands if value in self.stand_ins and self.stand_ins[value].error}
        found: set[Value] = set()
        for node in piece.nodes:
            if not touched.isdisjoint(free_values(node)):
                touched.update(node.outputs)
            elif node.op not in SOURCE_OPS:
                found.update(value for value in node.outputs if self.values[0].entry(value) is not None)
        return found

    def _note(self, value: Value, item: Any) -> Any:
        if isinstance(item, np.ndarray) and value not in self.stand_ins and _is_shared(value):
            self._memo[value] = item
            while sum(each.nbytes for each in self._memo.values()) > _MEMO:
                del self._memo[next(iter(self._memo))]
        return item


def replacement(step: Step) -> Any:
    """What the second side holds at a step, in the kind of number in which the first holds it."""
    return in_dtype(step.pair.read(), step.pair.entries[0].dtype)


def in_dtype(item: Any, dtype: np.dtype | None) -> Any:
    """An array in a dtype, if there is one. Anything else stays as it is."""
    if dtype is None or not isinstance(item, np.ndarray | np.generic):
        return item
    with np.errstate(all="ignore"):
        return item.astype(dtype, copy=False)


def _read_by(piece: Piece, latest: Step) -> Step:
    """Of a step and those that it is a copy of, the one whose value a piece of the second side reads."""
    step: Step | None = latest
    while step is not None and step.pair.new not in piece.operands:
        step = step.source
    return step or latest


def _are_one_shape(step: Step) -> bool:
    return step.pair.entries[0].shape == step.pair.entries[1].shape


def _is_shared(value: Value) -> bool:
    return len(value.uses) > 1 or (value.node is not None and len(value.node.outputs) > 1)


def _eps(dtype: np.dtype | None) -> float:
    return found.eps if (found := format_of(dtype)) else 0.0
