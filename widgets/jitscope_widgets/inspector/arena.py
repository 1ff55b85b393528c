"""The section that shows an arena: each result as a block, over its lifetime and at its offset."""

from __future__ import annotations

from collections.abc import Callable, Collection

from jitscope.base.words import format_bytes
from jitscope.draw.figures import arena as chart
from jitscope.draw.render import text
from jitscope.ir.graph import Node
from jitscope.runtime.static.memory import ArenaBlock, ArenaPlan
from jitscope_widgets.frame.panels import Data


def arena_section(
    arena: ArenaPlan,
    on_click: Callable[[ArenaBlock], Data | None],
    *,
    heading: str = "",
    chosen: Collection[Node] = (),
    now: int | None = None,
    height: int = 90,
) -> Data | None:
    """An arena, `height` pixels high, or nothing if it is empty. The blocks of the `chosen` nodes are outlined.

    `now` is a position on the scale of `ArenaBlock.start`. It gets a cursor, and blocks that are not live then fade.
    """
    if not arena.blocks:
        return None
    plot = chart.Plot(arena, chosen)

    def block(each: ArenaBlock) -> Data:
        return {
            "label": chart.block_label(each),
            "hint": text.printable(chart.describe(each)),
            "hue": chart.hue_of(each),
            "bounds": plot.bounds(each),
            "state": "current" if each.node in chosen else "" if now is None or chart.is_live(each, now) else "later",
            "action": on_click(each),
        }

    return {
        "type": "arena",
        "heading": heading,
        "height": height,
        "top": format_bytes(arena.arena_bytes),
        "blocks": [block(each) for each in plot.blocks],
        "peak": {"at": plot.across(chart.peak_position(arena) + 0.5), "label": chart.peak_label(arena)},
        "cursor": None if now is None else plot.across(now + 0.5),
        "caption": plot.caption,
    }
