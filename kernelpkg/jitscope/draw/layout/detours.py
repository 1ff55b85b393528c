"""Leads an edge around the boxes that it would pass behind.

Graphviz now and then loses an edge between clusters, and an edge that is bent to a gate may meet a box. Either would
seem to feed that box. Such an edge gets the shortest way along the corners of the boxes, with rounded turns.
"""

from __future__ import annotations

import heapq
import itertools

import numpy as np

from jitscope.draw.layout.labels import tracks
from jitscope.draw.layout.scene import Box, Edge, Point, Scene

_CLEARANCE = 5  # between a detour and a box
_STUB = 7  # the straight piece at each end of a detour
_TURN = 8


def avoid_boxes(scene: Scene) -> None:
    if not scene.edges:
        return
    places = {box: at for at, box in enumerate(scene.boxes)}
    bounds = np.array([(box.x, box.y, box.x + box.width, box.y + box.height) for box in scene.boxes])
    foreign = np.ones((len(scene.edges), len(bounds)), bool)
    for row, edge in zip(foreign, scene.edges, strict=True):
        row[[places[box] for end in (edge.source, edge.target) for box in _with_frames(end)]] = False
    paths = tracks(scene.edges)
    points, starts = np.vstack(paths), np.cumsum([0, *map(len, paths[:-1])])
    lows, highs = (extreme.reduceat(points, starts)[:, None] for extreme in (np.minimum, np.maximum))
    is_near = foreign & ((bounds[:, :2] < highs) & (bounds[:, 2:] > lows)).all(axis=2)
    for at in np.flatnonzero(is_near.any(axis=1)).tolist():
        edge, path, near = scene.edges[at], paths[at][:, None], bounds[is_near[at]]
        if ((path > near[:, :2] + 0.5) & (path < near[:, 2:] - 0.5)).all(axis=2).any():
            foreign[at, [places[end] for end in (edge.source, edge.target) if end.shape != "frame"]] = True
            _reroute(edge, bounds[foreign[at]], scene.across)


def _with_frames(box: Box | None) -> list[Box]:
    return [] if box is None else [box, *_with_frames(box.parent)]


def _reroute(edge: Edge, obstacles: np.ndarray, across: bool) -> None:
    source, target = edge.source, edge.target
    if across:
        way = np.array([1.0, 0.0])
        first, tip = (source.x + source.width, source.y + source.height / 2), (target.x, target.y + target.height / 2)
    else:
        way = np.array([0.0, 1.0])
        first = _within(edge.points[0][0], source), source.y + source.height
        tip = _within(edge.tip[0], target), target.y
    start, end = first + _STUB * way, tip - _STUB * way
    for clearance in (_CLEARANCE, 1):
        if (path := _shortest(start, end, obstacles + np.array([-1, -1, 1, 1]) * clearance)) is not None:
            edge.points, edge.tip = _rounded([np.array(first), *path, tip - (_STUB - 1) * way], clearance), tip
            return


def _within(x: float, box: Box) -> float:
    margin = min(12, box.width / 2)
    return min(max(x, box.x + margin), box.x + box.width - margin)


def _shortest(start: np.ndarray, end: np.ndarray, boxes: np.ndarray) -> list[np.ndarray] | None:
    """A* over the corners."""
    points = np.vstack([start, end, *(boxes[:, pair] for pair in ([0, 1], [2, 1], [0, 3], [2, 3]))])
    left, parents = np.hypot(*(points - end).T), {}
    queue = [(left[0], 0.0, 0, 0)]
    while queue and 1 not in parents:
        _, length, at, parent = heapq.heappop(queue)
        if at not in parents:
            parents[at] = parent
            steps = length + np.hypot(*(points - points[at]).T)
            for each in np.flatnonzero(~_is_blocked(points[at], points, boxes)).tolist():
                if each not in parents:
                    heapq.heappush(queue, (steps[each] + left[each], steps[each], each, at))
    if 1 not in parents:
        return None
    path = [1]
    while path[-1]:
        path.append(parents[path[-1]])
    return list(points[path[::-1]])


def _is_blocked(origin: np.ndarray, ends: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """For each end, whether the line to it passes through the inside of a box."""
    enters, leaves = np.zeros((len(ends), len(boxes))), np.ones((len(ends), len(boxes)))
    for axis in (0, 1):
        reach = (ends[:, axis] - origin[axis])[:, None] + 1e-9
        low, high = ((boxes[:, side] + inset - origin[axis]) / reach for side, inset in ((axis, 0.1), (axis + 2, -0.1)))
        enters, leaves = np.maximum(enters, np.minimum(low, high)), np.minimum(leaves, np.maximum(low, high))
    return np.asarray((enters < leaves).any(axis=1))


def _rounded(path: list[np.ndarray], clearance: float) -> list[Point]:
    """The points of a cubic spline that follows a path, and cuts its corners by less than the clearance."""
    points = [path[0]]
    for before, corner, after in zip(path, path[1:], path[2:], strict=False):
        ways = (before - corner, after - corner)
        near, far = (corner + x * min(0.5, min(_TURN, 2 * clearance) / (np.hypot(*x) or 1)) for x in ways)
        points += [points[-1], near, near, corner, corner, far]
    return [(float(x), float(y)) for x, y in itertools.chain(points, [points[-1], path[-1], path[-1]])]
