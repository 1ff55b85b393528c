"""The second side reads another operand, swaps two, or leaves one out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jitscope.checks.blame.site import Candidate, Site, is_real, like
from jitscope.checks.causes import Operand
from jitscope.checks.matching.values import Entry, is_source
from jitscope.checks.verdict.splice import replacement
from jitscope.ir.graph import Value
from jitscope.numerics.rounding import format_of
from jitscope.numerics.sketches import distances, sketch
from jitscope.ops.record import record

_EARLIER = 24  # values that are tried in place of an operand, where the second side has no graph


def other_operand(site: Site) -> Iterator[Candidate]:
    data = [value for value in site.data if not _is_written_through_view(site, value)][:4]
    for one, other in itertools.combinations(data, 2):
        if site.given(one).size == site.given(other).size:
            cause = Operand(how="swaps", names=(site.label(one), site.label(other)))
            yield Candidate(
                cause, site.replacing({one: _giving(site.given(other)), other: _giving(site.given(one))}), True
            )
    roots = site.inside.matching.roots[0]
    read = (x for node in site.arithmetic if node not in site.inside.sound_nodes for x in node.inputs)
    inner = (x for x in read if x.node in site.nodes and x not in site.data and is_real(site.inner[x]))
    shared = [x for x in inner if x.node in site.inside.sound_nodes]  # other steps must go on reading these
    for value in (*shared[:2], *data):
        size = site.inner[value].size
        fitting = (x for x in _earlier(site) if x.entry.size == size and x.root is not roots[value])
        for earlier in itertools.islice(fitting, _EARLIER):
            cause = Operand(how="reads", names=(site.label(value), earlier.label))
            yield Candidate(cause, site.replacing({value: _giving(earlier.read())}), site.sees_second)


def _is_written_through_view(site: Site, value: Value) -> bool:
    """Another array in place of such a value would lose the write, which may be the very fault."""
    writers = site.splice.sides[0].writers(value)
    return any(
        node in site.piece.nodes and value not in node.inputs for node in writers if node is not site.piece.end.node
    )


class _Earlier(NamedTuple):
    """A value of the second side. `root` is what it stands for in the first, if it has a partner."""

    entry: Entry
    read: Callable[[], Any]
    label: str
    root: Value | None = None


def _earlier(site: Site) -> Iterator[_Earlier]:
    """What the second side's piece reads from steps that fit. With no graph, all that came before, the latest first."""
    inside, piece = site.inside, site.step.pieces[1]
    if site.sees_second:
        steps = [site.splice.by_new[x] for x in piece.operands if x in site.splice.by_new]
    else:
        places = inside.values[0].side.position | {None: -1}
        steps = [x for x in reversed(inside.steps) if places[x.pair.old.node] < places[site.step.pair.old.node]]
    for step in steps:
        old, entry = step.pair.old, step.pair.entries[0]
        yield _Earlier(entry, functools.partial(replacement, step), site.label(old), inside.matching.roots[0][old])
    read = (value for node in piece.nodes if node not in inside.sound_nodes for value in node.inputs)
    for value in dict.fromkeys(x for x in read if x.node in inside.sound_nodes and x not in piece.operands):
        if not is_source(value) and (own := inside.values[1].entry(value)) is not None and format_of(own.dtype):
            yield _Earlier(own, own.load, repr(value.name))


def left_out(site: Site) -> Iterator[Candidate]:
    """A bias or a residual that is added on the first side alone, or a weight that only it multiplies by."""
    weights = [value for value in site.constants(0) if is_real(value.constant)]
    vectors = [x for x in weights if max(x.constant.shape) == x.constant.size or _is_elementwise(x)]
    theirs = [x.constant for x in site.constants(1) if is_real(x.constant)]
    read = (value for node in site.arithmetic for value in node.inputs[1:] if not value.is_constant)
    tables = [x for x in read if x.node not in site.nodes and x not in site.data and is_real(site.inner.get(x))]
    for value in (*vectors, *(site.data if len(site.data) > 1 else ()), *tables)[:8]:
        if value in vectors and _is_among(value, theirs):
            continue
        is_seen = site.sees_second and (value not in vectors or len(theirs) < len(weights))
        for neutral in (np.zeros_like, np.ones_like):
            yield Candidate(Operand(how="drops", names=(site.label(value),)), site.replacing({value: neutral}), is_seen)


def _is_elementwise(weight: Value) -> bool:
    return all(record(user).family == "elementwise" for user in weight.users())


def _is_among(value: Value, arrays: list[np.ndarray]) -> bool:
    alike = [sketch(each) for each in arrays if each.size == value.constant.size]
    return bool(alike) and distances([sketch(value.constant)], alike).min() < 0.05


def _giving(item: Any) -> Any:
    return lambda own: np.array(like(item, own)).reshape(np.shape(own))  # a copy, since the op may work in place
