"""Draws a bracket around the many nodes of a fusion or a decomposition, with an arrow from the old to the new."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from jitscope.draw.layout.scene import ROW_SIZE, Box, Bracket, Point
from jitscope.draw.render import text

_ARM = 14
_ARROW = 6


def draw(bracket: Bracket) -> str:
    """The SVG of a bracket whose boxes are laid out."""
    many, label = bracket.many, bracket.label
    top, bottom = min(map(_middle, many)), max(map(_middle, many))
    other = min(bracket.few, key=lambda box: abs(2 * _middle(box) - top - bottom))
    left, right = min(box.x for box in many), max(box.x + box.width for box in many)
    side = 1 if 2 * other.x + other.width >= left + right else -1
    spine, level = (right if side > 0 else left) + side * _ARM, _middle(other)
    near, far = (other.x, other.x + other.width)[::side]
    is_beside = (near - spine) * side > _ARROW
    if not is_beside:  # it stands above or below the many, so the line comes round to its outer side
        spine, near = side * max(side * spine, side * far + 2 * _ARM), far
    top, bottom = min(top, level), max(bottom, level)
    ends = (min(many, key=_middle), max(many, key=_middle))
    arms = [((box.x + box.width + 3 if side > 0 else box.x - 3, _middle(box)), (spine, _middle(box))) for box in ends]
    pointer = ((near, level), (spine, level))
    heads = [pointer] if many is bracket.before else arms
    if is_beside and abs(near - spine) > text.width(label, ROW_SIZE):
        place = f'x="{(spine + near) / 2:.1f}" y="{level - 6:.1f}"'
    else:
        along = (level + max(top, bottom, key=lambda end: abs(end - level))) / 2
        place = f'transform="translate({spine + (4 if side > 0 else -12):.1f} {along:.1f}) rotate(90)"'
    lines = "".join(map(_path, [*arms, ((spine, top), (spine, bottom)), pointer]))
    return (
        f'<g class="bracket"><path class="line" d="{lines}"/>'
        f'<path class="arrow" d="{"".join(_head(*each) for each in heads)}"/><text {place}>{escape(label)}</text></g>'
    )


def _middle(box: Box) -> float:
    return box.y + box.height / 2


def _path(points: Sequence[Point]) -> str:
    return "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points)


def _head(tip: Point, tail: Point) -> str:
    (x, y), back = tip, _ARROW if tail[0] > tip[0] else -_ARROW
    return _path([tip, (x + back, y - 3.5), (x + back, y + 3.5)]) + "z"
