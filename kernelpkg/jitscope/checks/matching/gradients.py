"""Pairs gradients by what they are the gradients of.

Their numbers would mislead: a backward that swaps two gradients gives values that look like each other's partners.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jitscope.checks.matching.values import RunValues, is_source
from jitscope.ir.graph import Value
from jitscope.numerics.sketches import Layout, distances

_SAME = 1e-5
_CLOSE = 0.05  # the distance of two sketches up to which two parts of one gradient are the same part


class Gradients:
    """A side's backward, in the values of its graph. `of` has the gradient of each forward value that got one."""

    def __init__(self, values: RunValues) -> None:
        self.values, graph, known = values, values.side.graph, values.side.session.backward
        self.named = named = {value.name: value for value in graph.values()} if known.gradients else {}
        self.of = {named[x]: named[y] for x, y in known.gradients.items() if x in named and y in named}
        self.parts = {named[x]: [named[y] for y in parts if y in named] for x, parts in known.parts.items()}
        self.made = {value for node in graph.body if node.name in known.forward_of for value in node.outputs}


def gradient_pairs(
    sides: Sequence[Gradients], forward: Sequence[tuple[Value, Value, Layout | None]], results: Mapping[Value, Value]
) -> Iterator[tuple[Value, Value, Layout | None]]:
    """The gradients of `forward` partners and those among the `results`, and then their parts. A value may recur."""
    first, second = sides
    found: list[tuple[Value, Value, Layout | None]] = [(old, new, None) for old, new in results.items()]
    found += [(first.of[x], second.of[y], layout) for x, y, layout in forward if x in first.of and y in second.of]
    spare = [_unpaired(side, {each[at] for each in found}) for at, side in enumerate(sides)]
    for old, new, layout in forward:
        if (old in first.of) != (new in second.of):
            mine, theirs = (
                first.of.get(old) or _of_twin(first, old, spare[0]),
                second.of.get(new) or _of_twin(second, new, spare[1]),
            )
            if mine and theirs:
                found.append((mine, theirs, layout))
    yield from found
    for old, new, layout in found:
        if layout is None:
            yield from ((x, y, None) for x, y in _part_pairs(sides, old, new))


def _unpaired(side: Gradients, paired: set[Any]) -> list[Value]:
    return [value for value, gradient in side.of.items() if gradient not in paired and not is_source(value)]


def _of_twin(side: Gradients, value: Value, others: Sequence[Value]) -> Value | None:
    """The gradient of another value with the same numbers, as `x + (y - x).detach()` has those of `y`."""
    if (own := side.values.entry(value)) is not None:
        for other in others:
            entry = side.values.entry(other)
            if entry and entry.shape == own.shape and distances([own.sketch], [entry.sketch])[0, 0] <= _SAME:
                return side.of[other]
    return None


def _part_pairs(sides: Sequence[Gradients], *wholes: Value) -> Iterator[tuple[Value, Value]]:
    """The parts that look alike, and the two that are left if no others are."""
    olds, news = (
        {part: entry for part in side.parts.get(whole, ()) if (entry := side.values.entry(part)) and entry.size}
        for side, whole in zip(sides, wholes, strict=True)
    )
    if len(olds) < 2 or len(news) < 2 or len({entry.size for entry in (*olds.values(), *news.values())}) > 1:
        return
    apart = distances([each.sketch for each in olds.values()], [each.sketch for each in news.values()])
    options = [(apart[i, j], old, new) for i, old in enumerate(olds) for j, new in enumerate(news)]
    most = _CLOSE if len(olds) == len(news) else _SAME  # one side may have added up a part and a far smaller one
    for _, old, new in sorted((each for each in options if each[0] <= most), key=lambda each: each[0]):
        if old in olds and new in news:
            del olds[old], news[new]
            yield old, new
    if len(olds) == len(news) == 1:
        yield next(iter(olds)), next(iter(news))
