"""A laid-out scene as SVG. The views show this same markup, and recolour it by `data-state`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from html import escape

from jitscope.draw.figures import brackets
from jitscope.draw.layout.scene import ROW_HEIGHT, Band, Box, Edge, Mark, Scene
from jitscope.draw.outline.parts import Part
from jitscope.draw.render import style, text

_UNMARKED = Mark("")


def draw(scene: Scene, marks: Mapping[Part, Mark] | None = None, *, standalone: bool = True) -> str:
    """The SVG of a scene. A standalone one has its own colours and background."""
    marks = marks or {}
    size = f'width="{scene.width:.0f}" height="{scene.height:.0f}"'
    size += f' data-subject="{escape(text.printable(scene.subject))}"' if scene.subject else ""
    pieces = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="js-picture" {size}'
        f' viewBox="0 0 {scene.width:.0f} {scene.height:.0f}" font-family="system-ui, Helvetica, sans-serif">'
    ]
    if standalone:
        pieces.append(f"<title>{escape(text.printable(scene.title))}</title>")
        pieces.append(f"<style>{style.stylesheet(themed=False)}</style>")
        pieces.append(f'<path d="M0 0H{scene.width:.0f}V{scene.height:.0f}H0z" fill="#fff"/>')
    frames = [box for box in scene.boxes if box.shape == "frame"]
    pieces.extend(_group(box, "frame", marks, _rect(box)) for box in frames)
    pieces.extend(map(_band, scene.bands))
    pieces.extend(map(_edge, scene.edges))
    pieces.extend(map(brackets.draw, scene.brackets))
    pieces.extend(_group(box, "header", marks, _header(box, marks.get(box.part, _UNMARKED))) for box in frames)
    for box in scene.boxes:
        if box.shape != "frame":
            pieces.append(_group(box, box.shape, marks, _face(box, marks.get(box.part, _UNMARKED))))
    return "\n".join([*pieces, "</svg>"])


def _group(box: Box, role: str, marks: Mapping[Part, Mark], content: str) -> str:
    part = box.part
    attributes = f'class="{f"{role} {part.family}".strip()}" transform="translate({box.x:.1f} {box.y:.1f})"'
    if role == "stub":
        return f'<g {attributes} data-stub="{part.id}">{content}</g>'
    if role != "header":
        attributes += f' data-node="{escape(text.printable(part.name))}"'
    if part in marks:
        attributes += f' data-state="{marks[part].state}"'
    return f'<g {attributes} data-id="{part.id}">{content}</g>'


def _rect(box: Box, offset: int = 0) -> str:
    radius = min(13, box.height / 2) if box.shape in ("terminal", "stub") else 6 if box.shape == "op" else 8
    radius = min(radius, box.width / 4, box.height / 4) if box.shape == "op" else radius
    shift = f' x="{offset}" y="{offset}" class="shadow"' if offset else ""
    return f'<rect width="{box.width:.1f}" height="{box.height:.1f}" rx="{radius:g}"{shift}/>'


def _text(kind: str, x: float, y: float, content: str) -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}">{escape(content)}</text>'


def _header(box: Box, mark: Mark) -> str:
    return _text("label", 9, 16, f"▾ {box.label}") + _text("badge", box.width - 9, 16, mark.badge or box.note)


def _face(box: Box, mark: Mark) -> str:
    middle = box.width / 2
    if box.shape == "caption":
        return _text("row", middle, 11, box.label)
    if box.shape == "stub":
        return _rect(box) + _text("label", middle, 13, box.label)
    if box.shape == "folded":
        stack = _rect(box, 4) if box.part.kind == "repeat" else ""
        label, badge = _text("label", middle, 17, f"▸ {box.label}"), _text("badge", middle, 32, mark.badge or box.note)
        return stack + _rect(box) + label + badge
    kinds = [f"row {state}" for state in box.part.row_states] or ["row"] * len(box.rows)
    rows = "".join(_text(kinds[at], middle, 32 + ROW_HEIGHT * at, row) for at, row in enumerate(box.rows))
    glyph = _text("glyph", 11, 17, mark.glyph) if box.shape in ("op", "terminal") else ""
    return _rect(box) + _text("label", middle, 17.5, box.label) + rows + glyph


def _spline(edge: Edge) -> str:
    start, *rest = (f"{x:.1f} {y:.1f}" for x, y in edge.points)
    return f"M{start}C{' '.join(rest)}"


def _band(band: Band) -> str:
    rims = "".join(f"M{b.x:.1f} {b.y:.1f}h{b.width:.1f}v{b.height:.1f}h{-b.width:.1f}z" for b in band.boxes)
    paths = "".join(f"{_spline(edge)}L{edge.tip[0]:.1f} {edge.tip[1]:.1f}" for edge in band.edges)
    return (
        f'<g class="band" stroke="{style.STATE_HUES[band.state]}">'
        f'<path d="{rims}" stroke-width="11"/><path d="{paths}" stroke-width="26"/></g>'
    )


def _edge(edge: Edge) -> str:
    classes = " ".join(filter(None, ("edge", edge.style, "heavy" if edge.heavy else "")))
    (x, y), (tip_x, tip_y) = edge.points[-1], edge.tip
    length = math.hypot(tip_x - x, tip_y - y) or 1
    across_x, across_y = 3.2 * (tip_y - y) / length, 3.2 * (x - tip_x) / length
    arrow = f"M{tip_x:.1f} {tip_y:.1f}L{x + across_x:.1f} {y + across_y:.1f} {x - across_x:.1f} {y - across_y:.1f}z"
    label = _text("type", *edge.label_at, edge.label) if edge.label else ""
    return (
        f'<g class="{classes}" data-from="{edge.source.part.id}" data-to="{edge.target.part.id}">'
        f'<path class="line" d="{_spline(edge)}"/><path class="arrow" d="{arrow}"/>{label}</g>'
    )


def stacked(*pictures: str) -> str:
    """Standalone pictures as one, each under the one before."""
    sizes = [tuple(map(int, re.findall(r'width="(\d+)" height="(\d+)"', picture)[0])) for picture in pictures]
    width, tops = max(width for width, _ in sizes), [0, *itertools.accumulate(height for _, height in sizes)]
    placed = (
        f'<g transform="translate({(width - size[0]) // 2} {top})">{picture}</g>'
        for picture, size, top in zip(pictures, sizes, tops, strict=False)
    )
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{tops[-1]}" viewBox="0 0 {width} {tops[-1]}">'
    )
    return f'{head}<path d="M0 0H{width}V{tops[-1]}H0z" fill="#fff"/>{"".join(placed)}</svg>'
