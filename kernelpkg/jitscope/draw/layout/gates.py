"""Keeps edges off the header of a frame, which is an open box.

Graphviz runs edges straight through a frame's title and badge. This module bends them through the gap between the two,
which is called the gate.
"""

from __future__ import annotations

from collections import defaultdict

from jitscope.draw.layout.scene import HEADER_HEIGHT, Box, Edge, Scene, header_widths

_MARGIN = 4
_SPACING = 12
_ARROW = 6
_FIRST_RANK = 40  # a box this near to a header has no other above it
_RUN_UP = 24  # the height above a frame in which an edge turns to its gate


def route_through_gates(scene: Scene) -> None:
    """Bend the edges that would cross a title or a badge on their way to a box just under it."""
    arriving: dict[Box, list[Edge]] = defaultdict(list)
    for edge in scene.edges:
        if _entered(edge) and edge.target.shape != "frame":
            arriving[edge.target].append(edge)
    for target, edges in arriving.items():
        frames = list({frame: None for edge in edges for frame in _entered(edge)})
        left = max(frame.x + header_widths(frame)[0] + _MARGIN for frame in frames)
        right = min(frame.x + frame.width - header_widths(frame)[1] - _MARGIN for frame in frames)
        top, bottom = min(frame.y for frame in frames), max(frame.y for frame in frames) + HEADER_HEIGHT
        if left > right or target.y - bottom > _FIRST_RANK or all(_keeps_within(e, left, right, top) for e in edges):
            continue
        edges.sort(key=lambda edge: edge.tip[0])
        low, high = max(left, target.x + 2 * _MARGIN), min(right, target.x + target.width - 2 * _MARGIN)
        if low <= high:  # the box lies under the gate, so its edges go straight down
            spacing = min(_SPACING, (high - low) / len(edges))
            spread = spacing * (len(edges) - 1)
            first = min(max(target.x + (target.width - spread) / 2, low), high - spread)
            for at, edge in enumerate(edges):
                _bend(edge, first + at * spacing, first + at * spacing, top, bottom)
        elif target.y - bottom > 2 * _ARROW:
            first = left if target.x < left else right - _MARGIN * (len(edges) - 1)
            for at, edge in enumerate(edges):
                _bend(edge, first + at * _MARGIN, target.x + target.width * (at + 1) / (len(edges) + 1), top, bottom)


def _entered(edge: Edge) -> list[Box]:
    """The frames whose headers lie between the ends of an edge."""
    frames, frame = [], edge.target.parent
    while frame is not None and edge.points[0][1] < frame.y:
        frames.append(frame)
        frame = frame.parent
    return frames


def _keeps_within(edge: Edge, left: float, right: float, top: float) -> bool:
    return all(left <= x <= right for x, y in (*edge.points, edge.tip) if y > top - _RUN_UP / 2)


def _bend(edge: Edge, gate: float, x: float, top: float, bottom: float) -> None:
    """Keep an edge to its last knot well above `top`, lead it down to `bottom` at `gate`, and end it at `x`."""
    knot = max((at for at in range(0, len(edge.points), 3) if edge.points[at][1] <= top - _RUN_UP), default=0)
    from_x, from_y = edge.points[knot]
    middle, end = (from_y + top) / 2, edge.target.y - _ARROW
    turn = min(bottom - _MARGIN, end)
    edge.points[knot + 1 :] = [
        *((from_x, middle), (gate, middle), (gate, top)),
        *((gate, top), (gate, turn), (gate, turn)),
        *((gate, end), (x, turn), (x, end)),
    ]
    edge.tip = x, edge.target.y
