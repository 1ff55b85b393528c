"""The causes that are tried on a guilty step. docs/internals/extending.md shows how to add one to `TABLE`.

An entry is a function that takes a `Site` and yields `Candidate`s. One that the second side's graph shows is taken as
soon as it fits. A guess is taken only if no other fits as well.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jitscope.checks.blame.explanations import (
    attention,
    functions,
    masks,
    numbers,
    operands,
    ops,
    orders,
    shapes,
    weights,
    windows,
)
from jitscope.checks.blame.site import Alteration, Candidate, Site
from jitscope.checks.causes import Cause, Randomness, Unknown
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import ReplayFailed
from jitscope.checks.verdict.steps import Step
from jitscope.ops.record import Effect, record

TABLE: tuple[tuple[str, Callable[[Site], Iterator[Candidate]]], ...] = (
    ("number", numbers.other_base),
    ("weight", weights.other_weight),
    ("weight", weights.prepared_weight),
    ("mask", masks.other_mask),
    ("operand", operands.left_out),
    ("operand", operands.other_operand),
    ("order", orders.other_order),
    ("function", functions.other_variance),
    ("number", numbers.other_number),
    ("function", functions.other_activation),
    ("number", numbers.other_attribute),
    ("weight", weights.guessed_weight),
    ("weight", weights.other_layer),
    ("number", windows.other_padding),
    ("number", numbers.added_number),
    ("order", attention.other_attention),
    ("clipping", functions.clamped),
    ("function", ops.other_op),
    ("function", ops.skipped_op),
    ("function", ops.added_op),
)
"""Each with the kind of cause that it gives."""
_CLEARLY = 3  # a guess wins over another that leaves this many times its error
_MOST_TRIES = 200


def explain(inside: Inside, step: Step, like: Cause | None = None) -> tuple[Cause, Alteration | None]:
    """The cause of a step's local error, and how the first side is altered to have it too."""
    try:
        site = Site(inside, step)
    except ReplayFailed:
        return Unknown(shape=shapes.describe(step.pair.entries[0].load(), step.pair.read())), None
    guesses: list[tuple[float, Candidate]] = []
    with np.errstate(all="ignore"):
        for _, candidate in zip(range(_MOST_TRIES), _candidates(site, like), strict=False):
            if candidate.alteration and (error := site.misfit(candidate.alteration)) < math.inf:
                if candidate.is_seen:
                    return replace(candidate.cause, is_confirmed=True), candidate.alteration
                guesses.append((error, candidate))
    guesses = [each for each in guesses if not each[1].is_vague] or guesses[:1]
    if guesses:
        least, best = min(guesses, key=lambda each: each[0])
        floor = step.format.floors[0] / 10
        if all(each.cause == best.cause or error > _CLEARLY * max(least, floor) for error, each in guesses):
            return replace(best.cause, is_confirmed=True), best.alteration
    if like is None and is_random(site.inside, site.step):
        return Randomness(), None
    return Unknown(shape=shapes.describe(site.expected, site.actual), guess=best.cause if guesses else None), None


def _candidates(site: Site, like: Cause | None) -> Iterator[Candidate]:
    for kind, entry in TABLE:
        if like is None or like.kind == kind:
            with contextlib.suppress(ReplayFailed, ValueError, IndexError):  # it was made for other shapes
                yield from entry(site)


def is_random(inside: Inside, step: Step) -> bool:
    """Whether a node of either side has drawn random numbers, which a dropout does not that is switched off."""
    for side, piece in enumerate(step.pieces):
        for node in (each for each in piece.nodes if record(each).effect is Effect.RANDOM):
            is_idle = node.outputs[0] in inside.matching.roots[side]
            if not is_idle and (
                record(node).family == "random" or "dropout" in node.op.lower() or node.attrs.get("dropout_p")
            ):
                return True
    return False
