"""Finds the node of a step at which numbers leave the range of a narrow float."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from jitscope.checks.verdict.allowance import Replayable, in_float32
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import ReplayFailed, computing
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.ir.graph import SOURCE_OPS, Node
from jitscope.numerics import ranges
from jitscope.numerics.error import as_doubles
from jitscope.numerics.rounding import FLOAT16, FLOAT32, Format, format_of
from jitscope.numerics.tolerance import has_numbers
from jitscope.ops.record import record


class RangeFault(NamedTuple):
    """`side` counts as in the `Inside`. `reach` is the size of the numbers that do not fit, where it is known."""

    kind: Literal["overflow", "underflow"]
    format: Format
    side: int
    node: Node
    reach: float | None


def range_fault(inside: Inside, step: Step) -> RangeFault | None:
    """None unless the sides differ in format at this step, and the narrower one's range accounts for the error."""
    formats = [_formats(inside, step, side) for side in (0, 1)]
    narrow = [{each for each in formats[side] - formats[1 - side] if each.most <= FLOAT32.most} for side in (0, 1)]
    side = min((1, 0), key=lambda side: min((each.most for each in narrow[side]), default=np.inf))
    if not narrow[side] or not step.pieces[side].nodes:
        return None
    format, values = min(narrow[side], key=lambda each: each.most), inside.values[side]
    wide = _wide_result(inside, step, side)
    for node in step.pieces[side].nodes:
        made, read = ([values.only(value) for value in each] for each in (node.outputs, node.inputs))
        if any(map(_has_inf, read)) or not any(
            format_of(getattr(x, "dtype", None)) is format and _has_inf(x) for x in made
        ):
            continue
        is_last = step.pair.values[side] in node.outputs
        reach = float(np.abs(ranges.finite(wide)).max(initial=0)) if is_last and has_numbers(wide) else None
        if reach is not None and reach < 0.99 * format.most:
            continue
        if node.op in SOURCE_OPS or record(node).family == "creation":  # it may be meant, as the fill of a mask is
            if (np.isfinite(step.error) and not is_last) or not _holds_more(inside, step, 1 - side, format):
                continue
        elif np.isfinite(step.error) and not _fits_in_float32(inside, step, side, wide):
            continue
        return RangeFault("overflow", format, side, node, reach)
    if has_numbers(wide) and (reach := ranges.underflow(wide, format, step.local or step.error)) is not None:
        nodes = computing(step.pieces[side].nodes) or step.pieces[side].nodes
        working = [node for node in nodes if not inside.matching.roots[side].moves_only(node)]
        return RangeFault("underflow", format, side, (working or nodes)[-1], reach)
    return None


def _holds_more(inside: Inside, step: Step, side: int, format: Format) -> bool:
    """Whether a side has, at a step, a finite number that a format cannot hold."""
    piece, values = step.pieces[side], inside.values[side]
    items = (values.only(x) for x in (*piece.operands, *(x for node in piece.nodes for x in node.outputs)))
    return any(has_numbers(item) and ranges.overflow(item, format) is not None for item in items)


def _fits_in_float32(inside: Inside, step: Step, side: int, wide: Any) -> bool:
    """Whether the narrow side's error goes when nothing overflows. It is taken to, if that cannot be tried."""
    splice = inside.splice
    given, read = (splice.own(1), step.pair.form.read) if side else (splice.given_for(step), lambda item: item)
    try:
        result = in_float32(Replayable(splice.replays[side], step.pieces[side], given, read))
    except ReplayFailed:
        return True
    return worst(deviations(wide, result)) < (step.local or step.error) / 3


def _formats(inside: Inside, step: Step, side: int) -> set[Format]:
    values = (
        value for node in step.pieces[side].nodes for value in node.outputs if node.op not in SOURCE_OPS or value.uses
    )
    entries = (entry for value in values for entry in inside.values[side].entries(value)[:1])
    found = {format for entry in entries if (format := format_of(entry.dtype)) is not None}
    is_widened = FLOAT32 in found and inside.values[side].side.session.widened()  # its constants stay in float16
    return found - {FLOAT16} if is_widened else found


def _wide_result(inside: Inside, step: Step, narrow_side: int) -> Any:
    if not narrow_side:
        return step.pair.read()
    try:
        return inside.splice.expected(step)[0]
    except ReplayFailed:
        return step.pair.entries[0].load()


def _has_inf(item: Any) -> bool:
    return (
        has_numbers(item) and format_of(np.asarray(item).dtype) is not None and bool(np.isinf(as_doubles(item)).any())
    )
