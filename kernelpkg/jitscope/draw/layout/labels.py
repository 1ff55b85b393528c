"""Places the labels of edges, once the layout is done.

Graphviz is not told of them, because it would bend the edges around labels that it places itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.draw.layout.scene import HEADER_HEIGHT, ROW_SIZE, Edge, Scene
from jitscope.draw.render import text

_HEIGHT = 12
_GAP = 5
_STEP = 3  # between the points of a track
_SAMPLES = np.linspace(0, 1, 9)[:, None]
_BERNSTEIN = np.hstack([(1 - _SAMPLES) ** (3 - k) * _SAMPLES**k * (1, 3, 3, 1)[k] for k in range(4)])


def place_labels(scene: Scene) -> None:
    """Put each label beside its edge where it covers nothing, and drop it if there is no such place."""
    if not any(edge.label for edge in scene.edges):
        return
    paths = tracks(scene.edges)
    points = np.vstack(paths)
    taken = [
        (box.x, box.y, box.x + box.width, box.y + (HEADER_HEIGHT if box.shape == "frame" else box.height))
        for box in scene.boxes
    ]
    taken += [(b.x, b.y + b.height - 1, b.x + b.width, b.y + b.height + 1) for b in scene.boxes if b.shape == "frame"]
    labels = np.full((len(paths), 4), np.nan)  # each edge's row is filled in once its label has a place
    obstacles = np.vstack([labels, taken, np.hstack([points, points])]).T.copy()
    for at, (edge, path) in enumerate(zip(scene.edges, paths, strict=True)):
        if not edge.label:
            continue
        if (place := _first_free(_places(path, text.width(edge.label, ROW_SIZE)), obstacles)) is None:
            edge.label = ""
        else:
            obstacles[:, at] = left, _, right, bottom = place
            edge.label_at = left, bottom - 2.5
            scene.width = max(scene.width, right + _GAP)


def tracks(edges: Sequence[Edge]) -> list[np.ndarray]:
    """Points along each edge, close enough that no label fits between two."""
    if not edges:
        return []
    pieces = [
        piece
        for edge in edges
        for piece in (*(edge.points[at : at + 4] for at in range(0, len(edge.points) - 1, 3)), [edge.tip] * 4)
    ]
    curve = (_BERNSTEIN @ np.array(pieces)).reshape(-1, 2)  # all edges as one line, each ending at its tip
    along = np.concatenate([[0], np.hypot(*np.diff(curve, axis=0).T).cumsum()])
    bounds = np.cumsum([0, *((len(edge.points) + 2) // 3 * len(_SAMPLES) for edge in edges)])
    starts, ends = along[bounds[:-1]], along[bounds[1:] - 1]
    counts = np.ceil((ends - starts + 1) / _STEP).astype(int)
    firsts = counts.cumsum() - counts
    steps = (np.arange(counts.sum()) - firsts.repeat(counts)) * _STEP
    steps = np.minimum(starts.repeat(counts) + steps, ends.repeat(counts))
    points = np.column_stack([np.interp(steps, along, curve[:, axis]) for axis in (0, 1)])
    return [points[first : first + count] for first, count in zip(firsts.tolist(), counts.tolist(), strict=True)]


def _places(track: np.ndarray, width: float) -> np.ndarray:
    """Rectangles beside the start of an edge, the better ones first. The rows are left, top, right and bottom."""
    xs, ys = track.T
    is_level = np.abs(ys - ys[4:30, None]) <= _HEIGHT / 2
    sides = np.where(is_level, xs, -np.inf).max(1) + _GAP, np.where(is_level, xs, np.inf).min(1) - _GAP - width
    leans_right = xs[-1] - xs[0] > 2 * _GAP
    lefts, middles = np.concatenate(sides[::-1] if leans_right else sides), np.concatenate([ys[4:30]] * 2)
    return np.array([lefts, middles - _HEIGHT / 2, lefts + width, middles + _HEIGHT / 2])


def _first_free(places: np.ndarray, obstacles: np.ndarray) -> list[float] | None:
    """The first of some rectangles that lies in the picture and meets no obstacle."""
    if not places.size:
        return None
    near = obstacles[:, _meet(obstacles, [*places[:2].min(1), *places[2:].max(1)])]
    is_free = (places[0] >= 0) & ~_meet(near, places[:, :, None]).any(1)
    return list(places[:, is_free.argmax()].tolist()) if is_free.any() else None


def _meet(one: np.ndarray, other: Any) -> np.ndarray:
    return np.asarray((one[1] < other[3]) & (one[3] > other[1]) & (one[0] < other[2]) & (one[2] > other[0]))
