"""The second side reads another operand, swaps two, or leaves one out."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitscope.checks.blame.site import Candidate, Site, is_real, like
from jitscope.checks.causes import Operand
from jitscope.checks.verdict.splice import replacement
from jitscope.ir.graph import Value
from jitscope.numerics.sketches import distances, sketch

_EARLIER = 24  # values that are tried in place of an operand, where the second side has no graph


def other_operand(site: Site) -> Iterator[Candidate]:
    for one, other in itertools.combinations(site.data[:4], 2):
        if site.given(one).size == site.given(other).size:
            cause = Operand(how="swaps", names=(site.label(one), site.label(other)))
            yield Candidate(
                cause, site.replacing({one: _giving(site.given(other)), other: _giving(site.given(one))}), True
            )
    roots, inside = site.inside.matching.roots[0], site.inside
    own = {roots[value] for value in site.piece.operands}
    if site.sees_second:
        steps = [site.splice.by_new[x] for x in site.step.pieces[1].operands if x in site.splice.by_new]
    else:
        before = inside.steps[: inside.steps.index(site.step)] if site.step in inside.steps else []
        steps = before[::-1]
    for value in site.data[:4]:
        fitting = (
            x for x in steps if roots[x.pair.old] not in own and x.pair.entries[0].size == site.given(value).size
        )
        for step in itertools.islice(fitting, _EARLIER):
            cause = Operand(how="reads", names=(site.label(value), site.label(step.pair.old)))
            yield Candidate(cause, site.replacing({value: _giving(replacement(step))}), site.sees_second)


def left_out(site: Site) -> Iterator[Candidate]:
    """A bias or a residual that is added on the first side alone, or a weight that only it multiplies by."""
    vectors = [x for x in site.constants(0) if is_real(x.constant) and max(x.constant.shape) == x.constant.size]
    theirs = [x.constant for x in site.constants(1) if is_real(x.constant)]
    for value in (*vectors, *(site.data if len(site.data) > 1 else ()))[:6]:
        if value in vectors and _is_among(value, theirs):
            continue
        is_seen = site.sees_second and (
            value not in vectors or len(theirs) < len([x for x in site.constants(0) if is_real(x.constant)])
        )
        for neutral in (np.zeros_like, np.ones_like):
            yield Candidate(Operand(how="drops", names=(site.label(value),)), site.replacing({value: neutral}), is_seen)


def _is_among(value: Value, arrays: list[np.ndarray]) -> bool:
    alike = [sketch(each) for each in arrays if each.size == value.constant.size]
    return bool(alike) and distances([sketch(value.constant)], alike).min() < 0.05


def _giving(item: Any) -> Any:
    return lambda own: like(item, own).reshape(np.shape(own))
