"""Whether a pair of values in a block adds an error, in any one turn.

As at the top level, the first side's nodes are computed on the second side's operands.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jitscope.analysis.aliases import runs_unknown_code
from jitscope.checks.verdict import allowance
from jitscope.checks.verdict.allowance import Replayable
from jitscope.checks.verdict.replay import Piece, Replay, ReplayFailed, written_views
from jitscope.checks.verdict.splice import in_dtype
from jitscope.checks.verdict.steps import GROSS, deviations, worst
from jitscope.errors import ArgumentError
from jitscope.ir.extract import upstream
from jitscope.ir.graph import Node, Value, free_values
from jitscope.numerics.rounding import Format
from jitscope.ops.record import Trait, has_trait

Partner = tuple[Value, Callable[[Any], Any]]
"""A value of the second side, and what reads it in the form of the first's."""


@dataclass(frozen=True)
class LocalCheck:
    """It holds no value of a run, so it also serves a run that is stepped and edited later."""

    replays: tuple[Replay, Replay]
    pieces: tuple[Piece, Piece]
    stand_ins: Mapping[Value, Partner]  # for the operands of the first piece
    format: Format

    def __call__(self, made: tuple[Any, Any], operands: Callable[[int, Value], Any]) -> bool | None:
        """Whether the second side adds more than rounding. None if a replay does not give what its run has `made`.

        `operands` gives a copy of a value of one side, as the last node of its piece found it.
        """

        def spliced(value: Value) -> Any:
            if value not in self.stand_ins:
                return operands(0, value)
            partner, read = self.stand_ins[value]
            return in_dtype(read(operands(1, partner)), getattr(operands(0, value), "dtype", None))

        if any(map(runs_unknown_code, (*self.nodes(0), *self.nodes(1)))):  # a user's callable is not called again
            return None
        runs = [Replayable(self.replays[at], self.pieces[at], functools.partial(operands, at)) for at in (0, 1)]
        first = runs[0]._replace(given=spliced)
        try:
            for (replay, piece, given, _), item in zip(runs, made, strict=True):
                if worst(deviations(replay.compute(piece, given), item)) > self.format.floors[0]:
                    return None
            expected = first.replay.compute(first.piece, spliced)
        except (ReplayFailed, ArgumentError):  # the second is for an operand that a stepped run has not made
            return None
        found = deviations(expected, made[1])
        if any(has_trait(node, Trait.QUANTIZES) for side in (0, 1) for node in self.nodes(side)):
            return worst(found) > GROSS
        return not allowance.is_rounding(
            expected, made[1], found, self.format, (first, runs[1]), rounds_operands=False, each_element=False
        )

    def nodes(self, side: int) -> list[Node]:
        """Those of one piece, with all in their blocks."""
        return [inner for node in self.pieces[side].nodes for inner in node.subtree() if inner.op != "return"]


def cut_in_block(end: Value | Node, is_operand: Callable[[Value], bool]) -> Piece:
    """Unlike `cut`, it leaves out earlier writes, since its operands are read as the last node finds them.

    A node stands for the whole array that it writes to, as it leaves that.
    """
    if isinstance(end, Node):
        *views, array = written_views(end)
        nodes, operands = upstream(free_values(end), lambda x: x is array or (x not in views and is_operand(x)))
        return Piece(array, [*nodes, end], operands, writes=True)
    assert end.node is not None
    nodes, operands = upstream(free_values(end.node), is_operand)
    return Piece(end, [*nodes, end.node], operands)
