"""An arena as a chart: the order of ops runs to the right, and offsets run up."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection

from jitscope.draw import style, text
from jitscope.ir.graph import Node
from jitscope.ir.types import Tensor
from jitscope.ops.record import record
from jitscope.runtime.memory import ArenaPlan, Placement, format_bytes

_DRAWN_BLOCKS = 1000


class Plot:
    """The `blocks` of an arena that are drawn, which are the largest and those `kept`, and where they lie."""

    def __init__(self, arena: ArenaPlan, kept: Collection[Node] = ()) -> None:
        self._first = min(block.start for block in arena.blocks)
        self._length = max(block.end for block in arena.blocks) + 1 - self._first
        self._bytes = arena.arena_bytes
        drawn = sorted(arena.blocks, key=lambda block: (block.node not in kept, -block.size))[:_DRAWN_BLOCKS]
        self.blocks = sorted(drawn, key=lambda block: block.start)
        left_out = len(arena.blocks) - len(drawn)
        self.caption = "order of ops →" + (f" ({text.plural(left_out, 'smaller block')} not drawn)" if left_out else "")

    def across(self, position: float) -> float:
        """A position as a share of the chart's width."""
        return round(min(1, max(0, (position - self._first) / self._length)), 5)

    def bounds(self, block: Placement) -> tuple[float, float, float, float]:
        """The left, bottom, right and top of a block, as shares of the chart."""
        bottom, top = (round(offset / self._bytes, 5) for offset in (block.offset, block.offset + block.size))
        return self.across(block.start), bottom, self.across(block.end + 1), top


def is_live(block: Placement, position: int) -> bool:
    return block.start <= position <= block.end


def peak_position(arena: ArenaPlan) -> int:
    """The first position at which the most bytes are live."""
    changes: Counter[int] = Counter()
    for block in arena.blocks:
        changes[block.start] += block.size
        changes[block.end + 1] -= block.size
    positions = sorted(changes)
    live = list(itertools.accumulate(changes[position] for position in positions))
    return positions[live.index(max(live))]


def peak_label(arena: ArenaPlan) -> str:
    return f"peak {format_bytes(arena.peak_bytes)}"


def block_label(block: Placement) -> str:
    return text.printable(text.op_label(block.node))


def block_type(block: Placement) -> str:
    return str(Tensor(block.dtype, block.shape))


def describe(block: Placement) -> str:
    return f"{block.node.name}: {block_type(block)}, {format_bytes(block.size)} at offset {block.offset:,}"


def hue_of(block: Placement) -> str:
    return style.FAMILY_HUES.get(record(block.node).family, style.GREY)
