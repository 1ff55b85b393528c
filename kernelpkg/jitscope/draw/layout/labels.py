"""Places the labels of edges, once the layout is done.

Graphviz is not told of them, because it would bend the edges around labels that it places itself.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jitscope.draw.layout.scene import HEADER_HEIGHT, ROW_SIZE, Edge, Scene
from jitscope.draw.render import text

_HEIGHT = 12
_GAP = 5
_SAMPLES = np.linspace(0, 1, 9)[:, None]
_BERNSTEIN = np.hstack([(1 - _SAMPLES) ** (3 - k) * _SAMPLES**k * (1, 3, 3, 1)[k] for k in range(4)])


def place_labels(scene: Scene) -> None:
    """Put each label beside its edge where it covers nothing, and drop it if there is no such place."""
    if not any(edge.label for edge in scene.edges):
        return
    tracks = {edge: track(edge) for edge in scene.edges}
    points = np.vstack(list(tracks.values()))
    taken = [
        (box.x, box.y, box.x + box.width, box.y + (HEADER_HEIGHT if box.shape == "frame" else box.height))
        for box in scene.boxes
    ]
    taken += [(b.x, b.y + b.height - 1, b.x + b.width, b.y + b.height + 1) for b in scene.boxes if b.shape == "frame"]
    lefts, tops, rights, bottoms = np.vstack([taken, np.hstack([points, points])]).T.copy()
    placed: list[tuple[float, float, float, float]] = []
    for edge in scene.edges:
        if not edge.label:
            continue
        for left, top, right, bottom in _places(tracks[edge], text.width(edge.label, ROW_SIZE)):
            if left < 0 or ((tops < bottom) & (bottoms > top) & (lefts < right) & (rights > left)).any():
                continue
            if not any(y0 < bottom and y1 > top and x0 < right and x1 > left for x0, y0, x1, y1 in placed):
                placed.append((left, top, right, bottom))
                edge.label_at = left, bottom - 2.5
                scene.width = max(scene.width, right + _GAP)
                break
        else:
            edge.label = ""


def track(edge: Edge) -> np.ndarray:
    """Points along an edge, close enough that no label fits between two."""
    controls = np.array(edge.points)
    curve = np.vstack([*(_BERNSTEIN @ controls[at : at + 4] for at in range(0, len(controls) - 1, 3)), edge.tip])
    along = np.concatenate([[0], np.hypot(*np.diff(curve, axis=0).T).cumsum()])
    steps = np.arange(0, along[-1] + 1, 3)
    return np.column_stack([np.interp(steps, along, curve[:, axis]) for axis in (0, 1)])


def _places(track: np.ndarray, width: float) -> Iterator[tuple[float, float, float, float]]:
    """Rectangles beside the start of an edge, the better ones first."""
    leans_right = track[-1, 0] - track[0, 0] > 2 * _GAP
    for side in (-1, 1) if leans_right else (1, -1):
        for y in track[4:30, 1].tolist():
            level = track[np.abs(track[:, 1] - y) <= _HEIGHT / 2, 0]
            left = float(level.max()) + _GAP if side > 0 else float(level.min()) - _GAP - width
            yield left, y - _HEIGHT / 2, left + width, y + _HEIGHT / 2
