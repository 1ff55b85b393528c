"""An arena as a chart: the order of ops runs to the right, and offsets run up."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection

from jitscope.base.words import format_bytes, plural
from jitscope.draw.layout.scene import LABEL_SIZE, ROW_SIZE, Box, Scene
from jitscope.draw.outline.parts import Part
from jitscope.draw.render import style, text
from jitscope.ir.graph import Node
from jitscope.ir.types import Tensor
from jitscope.ops.record import record
from jitscope.runtime.static.memory import ArenaBlock, ArenaPlan, MemoryPlan

_DRAWN_BLOCKS = 1000
_DRAWN_ARENAS = 12
_LEFT, _WIDTH, _HEIGHT = 72, 720, 240  # of a chart in a file


class Plot:
    """The `blocks` of an arena that are drawn, which are the largest and those `kept`, and where they lie."""

    def __init__(self, arena: ArenaPlan, kept: Collection[Node] = ()) -> None:
        self._first = min(block.start for block in arena.blocks)
        self._length = max(block.end for block in arena.blocks) + 1 - self._first
        self._bytes = arena.arena_bytes
        drawn = sorted(arena.blocks, key=lambda block: (block.node not in kept, -block.size))[:_DRAWN_BLOCKS]
        self.blocks = sorted(drawn, key=lambda block: block.start)
        left_out = len(arena.blocks) - len(drawn)
        self.caption = "order of ops →" + (f" ({plural(left_out, 'smaller block')} not drawn)" if left_out else "")

    def across(self, position: float) -> float:
        """A position as a share of the chart's width."""
        return round(min(1, max(0, (position - self._first) / self._length)), 5)

    def bounds(self, block: ArenaBlock) -> tuple[float, float, float, float]:
        """The left, bottom, right and top of a block, as shares of the chart."""
        bottom, top = (round(offset / self._bytes, 5) for offset in (block.offset, block.offset + block.size))
        return self.across(block.start), bottom, self.across(block.end + 1), top


def is_live(block: ArenaBlock, position: int) -> bool:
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


def block_label(block: ArenaBlock) -> str:
    return text.printable(text.op_label(block.node))


def block_type(block: ArenaBlock) -> str:
    return str(Tensor(block.dtype, block.shape))


def describe(block: ArenaBlock) -> str:
    return f"{block.node.name}: {block_type(block)}, {format_bytes(block.size)} at offset {block.offset:,}"


def hue_of(block: ArenaBlock) -> str:
    return style.FAMILY_HUES.get(record(block.node).family, style.GREY)


def task_name(arena: ArenaPlan) -> str:
    task = "main" if arena.fork is None else f"fork {arena.fork.name}"
    return task if arena.device == "cpu" else f"{task} on {text.device_label(arena.device)}"


def totals(plan: ArenaPlan | MemoryPlan) -> str:
    sizes = map(format_bytes, (plan.arena_bytes, plan.peak_bytes, plan.unplanned_bytes))
    return "{}, peak {}, {} without reuse".format(*sizes)


def poster(plan: MemoryPlan) -> Scene:
    """The charts of a plan's largest arenas, one under another."""
    arenas = sorted((arena for arena in plan.arenas if arena.blocks), key=lambda arena: -arena.arena_bytes)
    scene = Scene(f"memory plan of {plan.graph.name}", [], [], width=_LEFT + _WIDTH + 16, height=12, pinned=True)

    def add(shape: str, label: str, x: float, y: float, width: float, height: float, node: Node | None = None) -> None:
        part = Part("" if node is None else node.name, "op", label, "" if node is None else record(node).family)
        part.id = len(scene.boxes)
        scene.boxes.append(Box(part, shape, label, x=x, y=y, width=width, height=height))

    def write(words: str, x: float, y: float, align: float = 0) -> None:
        """`align` is the share of the words that lies left of `x`."""
        words = text.printable(text.clip(words, 110))
        width = text.width(words, ROW_SIZE)
        add("caption", words, x - align * width, y, width, 14)

    height = _HEIGHT if len(arenas) == 1 else _HEIGHT / 2
    for arena in arenas[:_DRAWN_ARENAS]:
        plot, top = Plot(arena), scene.height + 36
        write(f"{task_name(arena)}: {totals(arena)}", _LEFT + _WIDTH / 2, top - 36, 0.5)
        add("op", "", _LEFT, top, _WIDTH, height)
        for block in plot.blocks:
            left, low, right, high = plot.bounds(block)
            across, up = max(1.5, (right - left) * _WIDTH), max(1.5, (high - low) * height)
            fits = up >= 24 and across >= text.width(block_label(block), LABEL_SIZE, bold=True)
            add(
                "op",
                block_label(block) * fits,
                _LEFT + left * _WIDTH,
                top + (1 - high) * height,
                across,
                up,
                block.node,
            )
        peak = plot.across(peak_position(arena) + 0.5)
        add("op", "", _LEFT + peak * _WIDTH, top - 14, 0.8, 14)
        write(peak_label(arena), _LEFT + peak * _WIDTH + (-4 if peak > 0.5 else 4), top - 17, float(peak > 0.5))
        write(format_bytes(arena.arena_bytes), _LEFT - 4, top, 1)
        write("0", _LEFT - 6, top + height - 14, 1)
        write(plot.caption, _LEFT + _WIDTH / 2, top + height + 2, 0.5)
        scene.height = top + height + 28
    if not arenas or len(arenas) > _DRAWN_ARENAS:
        rest = f"and {plural(len(arenas) - _DRAWN_ARENAS, 'smaller arena')}"
        write(rest if arenas else "No value lies in an arena.", _LEFT + _WIDTH / 2, scene.height, 0.5)
        scene.height += 26
    return scene
