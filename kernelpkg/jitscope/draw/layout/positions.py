"""Positions for a scene, from Graphviz.

Graphviz holds the GIL, ignores interrupts and can crash, so it runs in a child process with a time limit.
"""

from __future__ import annotations

import atexit
import base64
import contextlib
import functools
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from jitscope.draw.layout.detours import avoid_boxes
from jitscope.draw.layout.gates import route_through_gates
from jitscope.draw.layout.labels import place_labels
from jitscope.draw.layout.scene import HEADER_HEIGHT, Box, Point, Scene
from jitscope.draw.render import dot
from jitscope.errors import Error

TIME_LIMIT = 5.0
MARGIN = 12
_START_LIMIT = 30.0


class LayoutFailure(Error):
    """Graphviz crashed, or ran past its time limit."""


class _Graphviz:
    """One child process, started on first use and again after a failure."""

    def __init__(self) -> None:
        self.command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
        self.forget()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.child: subprocess.Popen[bytes] | None = None

    def run(self, source: str, format: str, seconds: float) -> bytes:
        with self.lock:
            try:
                if self.child is None or self.child.poll() is not None:
                    self.start()
                return self.ask(source, format, seconds)
            except BaseException:  # after an interrupt too, the next reply would be to this request
                self.stop()
                raise

    def start(self) -> None:
        self.stop()
        pipe = subprocess.PIPE
        try:
            self.child = subprocess.Popen(
                self.command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
            )
            self.ask("digraph {}", "json0", _START_LIMIT)
        except (OSError, LayoutFailure) as error:
            raise LayoutFailure("Graphviz did not start; check that `import pygraphviz` works.") from error

    def ask(self, source: str, format: str, seconds: float) -> bytes:
        child = self.child
        assert child is not None and child.stdin is not None and child.stdout is not None
        late = threading.Event()

        def give_up() -> None:
            late.set()
            child.kill()

        timer = threading.Timer(seconds, give_up)
        timer.start()
        try:
            child.stdin.write(json.dumps({"source": source, "format": format, "seconds": seconds}).encode() + b"\n")
            child.stdin.flush()
            reply = child.stdout.readline()
        except OSError:
            reply = b""
        finally:
            timer.cancel()
        if late.is_set():
            raise LayoutFailure(f"Graphviz took longer than {seconds:g} s.")
        if not reply.endswith(b"\n"):
            raise LayoutFailure("Graphviz crashed.")
        return base64.b64decode(reply)

    def stop(self) -> None:
        child, self.child = self.child, None
        if child is not None:
            child.kill()
            with contextlib.suppress(OSError), child:  # this closes its pipes and waits for it
                pass


_graphviz = _Graphviz()


def render(source: str, format: str) -> bytes:
    """DOT, drawn by Graphviz in one of its own formats."""
    return _graphviz.run(source, format, 12 * TIME_LIMIT)


@functools.lru_cache(maxsize=64)
def _positions(skeleton: str) -> dict[str, Any]:
    return json.loads(_graphviz.run(skeleton, "json0", TIME_LIMIT))


def lay_out(scene: Scene) -> None:
    """Give a scene its positions. Raises LayoutFailure."""
    result = _positions(dot.skeleton(scene))
    left, bottom, right, top = map(float, result["bb"].split(","))
    scene.width, scene.height = right - left + 2 * MARGIN, top - bottom + 2 * MARGIN

    def point(pair: str) -> Point:
        x, y = pair.split(",")[-2:]
        return float(x) - left + MARGIN, top - float(y) + MARGIN

    for item in result.get("objects", ()):
        if item["name"].startswith(dot.HUDDLE):
            continue
        box = scene.boxes[int(item["name"].removeprefix("cluster").removeprefix("n"))]
        if box.shape == "frame":
            x0, y0, x1, y1 = item["bb"].split(",")
            box.x, box.y = point(f"{x0},{y1}")
            box.width, box.height = float(x1) - float(x0), float(y1) - float(y0)
        else:
            x, y = point(item["pos"])
            box.x, box.y = x - box.width / 2, y - box.height / 2
    for item in result.get("edges", ()):
        edge = scene.edges[int(item["id"][1:])]
        pairs = item.get("pos", "").split(";")[0].split()
        if len(pairs) < 5:  # Graphviz now and then loses an edge between clusters
            edge.points, edge.tip = _curve(edge.source, edge.target)
        else:
            edge.tip, *edge.points = map(point, pairs)
    route_through_gates(scene)
    avoid_boxes(scene)
    place_labels(scene)


def lay_out_somehow(scene: Scene) -> None:
    """Give a scene its positions, in a column if Graphviz fails."""
    try:
        lay_out(scene)
    except LayoutFailure:
        lay_out_in_column(scene)


def _curve(source: Box, target: Box) -> tuple[list[Point], Point]:
    x0, y0 = source.x + source.width / 2, source.y + source.height
    x1, y1 = target.x + target.width / 2, target.y
    return [(x0, y0), (x0, y0 + 10), (x1, y1 - 16), (x1, y1 - 6)], (x1, y1)


def lay_out_in_column(scene: Scene) -> None:
    """Positions that need no Graphviz: one box under another, with the longer edges in arcs at the side."""
    scene.edges = [edge for edge in scene.edges if edge.source.shape != "stub"]
    scene.boxes = [box for box in scene.boxes if box.shape != "stub"]
    depths: dict[Box | None, int] = {None: -1}
    for box in scene.boxes:
        depths[box] = depths[box.parent] + 1
    column = max((box.width + 20 * depths[box] for box in scene.boxes), default=0)
    y = float(MARGIN)
    frames: list[Box] = []
    for following in [*scene.boxes, None]:
        while frames and (following is None or following.parent is not frames[-1]):
            frame = frames.pop()
            frame.height = y - 12 - frame.y
            y += 10
        if following is None:
            break
        if following.shape == "frame":
            following.width = column - 20 * depths[following] + 20
            frames.append(following)
        following.x, following.y = MARGIN + 10 + (column - following.width) / 2, y
        y += HEADER_HEIGHT + 4 if following.shape == "frame" else following.height + 22
    places = {box: at for at, box in enumerate(box for box in scene.boxes if box.shape != "frame")}
    for edge in scene.edges:
        source, target, edge.label = edge.source, edge.target, ""
        if places.get(target, -2) - places.get(source, 0) == 1:
            edge.points, edge.tip = _curve(source, target)
        else:
            x0, y0, x1, y1 = source.x + source.width, source.y + 13, target.x + target.width, target.y + 13
            bulge = MARGIN + column + 40 + min(60, abs(y1 - y0) / 10)
            edge.points, edge.tip = [(x0, y0), (bulge, y0), (bulge, y1), (x1 + 6, y1)], (x1, y1)
    scene.width, scene.height = column + 2 * MARGIN + 110, y
    avoid_boxes(scene)
