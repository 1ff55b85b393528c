"""The second side has another weight."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jitscope.base.dtypes import widened
from jitscope.base.words import format_number
from jitscope.checks.blame.explanations.numbers import fitted
from jitscope.checks.blame.site import Alteration, Candidate, Site, is_real, like
from jitscope.checks.blame.suspects import working_nodes
from jitscope.checks.causes import Weight
from jitscope.checks.verdict.replay import cut
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.numerics.error import relative_error
from jitscope.numerics.sketches import distances, layouts, sketch

Change = Callable[[np.ndarray], np.ndarray]
_FUSED = 4  # the most weights that one holds
_OTHERS = 24  # of the first side's weights that are tried in place of one
_CHOICES = 256  # ways to give several weights one partner each, which can be very many
_UNRELATED = 1.0  # the distance of two sketches
_SAMPLE = 1 << 16
_FLIPPED = "has its kernel flipped"


def other_weight(site: Site) -> Iterator[Candidate]:
    """The second side's own weight is put in. Either side may hold it transposed, or fused with others."""
    mine, theirs = ([value for value in site.constants(side) if is_real(value.constant)] for side in (0, 1))
    same = {
        x
        for old, new in itertools.product(mine, theirs)
        if _are_same(old.constant, new.constant, site)
        for x in (old, new)
    }
    changed: dict[Value, list[tuple[Weight, Change]]] = {}
    for old, new in itertools.product(mine, theirs):
        if (old in same or new in same) and not _is_square(old.constant):
            continue
        for part, item in _arrangements(old.constant, new.constant):
            if not _is_close(old.constant[part], item, site):
                how = _relation(site, old, old.constant[part], item)
                cause, change = Weight(noun=_noun(old), how=how, both=(old.name, new.name)), _with_part(part, item)
                yield Candidate(cause, site.replacing({old: change}), is_seen=True)
                if old not in same and new not in same:
                    changed.setdefault(old, []).append((cause, change))
    # A layer that was never loaded, or is another layer, has all of its weights wrong.
    olds = sorted(changed, key=lambda value: (-value.constant.size, _noun(value) == "bias"))
    if len(olds) < 2:
        return
    for choice in itertools.islice(itertools.product(*map(changed.__getitem__, olds)), _CHOICES):
        causes, changes = zip(*choice, strict=True)
        if len({each.both[1] for each in causes}) == len(causes):
            cause = replace(causes[0], others=tuple(value.name for value in olds[1:]))
            yield Candidate(cause, site.replacing(dict(zip(olds, changes, strict=True))), is_seen=True)


def prepared_weight(site: Site) -> Iterator[Candidate]:
    """One side computes a weight from what it holds, as `1 + w`, and the other has folded that or reads `w` itself."""
    mine, theirs = (list(_as_read(site, side)) for side in (0, 1))
    for (old, own, name), (new, item, other) in itertools.product(mine, theirs):
        if own.size != item.size or (old.is_constant and new.is_constant):
            continue
        if not _is_close(own, item := item.reshape(own.shape), site):
            cause = Weight(noun="weight", how=_relation(site, old, own, item), both=(name, other))
            yield Candidate(cause, site.replacing({old: _with_part((), item)}), is_seen=True)


def _as_read(site: Site, side: int) -> Iterator[tuple[Value, np.ndarray, str]]:
    """The vectors that a side's working nodes read and that follow from one weight, each with that weight's name."""
    values, piece = site.inside.values[side], site.step.pieces[side]
    for value in {x: None for node in working_nodes(site.inside, piece, side)[0] for x in node.inputs}:
        is_fixed = value.is_constant or (value.node in values.side.constant_nodes and value.node in piece.nodes)
        if is_fixed and is_real(item := values.only(value)) and item.size == max(item.shape):
            made = [value.node] if value.is_constant else cut(values.side, value, lambda _: False).nodes
            if (
                len(names := [x.output.name for x in made if x and x.op in SOURCE_OPS and is_real(x.attrs["value"])])
                == 1
            ):
                yield value, item, names[0]


def guessed_weight(site: Site) -> Iterator[Candidate]:
    """For a weight that the second side does not show as it is: it has no graph, or has folded the weight."""
    theirs = [value for value in site.constants(1) if is_real(value.constant)]
    for old in (value for value in site.constants(0) if is_real(value.constant)):
        weight = old.constant
        if site.sees_second and not theirs:
            continue
        names = old.name, next((each.name for each in theirs if each.constant.size == weight.size), "")

        def guess(how: str, item: Any, old: Value = old, names: tuple[str, str] = names) -> Candidate:
            return Candidate(Weight(noun=_noun(old), how=how, both=names), site.replacing({old: _with_part((), item)}))

        def scaled(factor: float, old: Value = old) -> Alteration:
            return site.replacing({old: lambda item: like(widened(item) * factor, item)})

        if weight.ndim > 2 and max(weight.shape[2:]) > 1:
            yield guess(_FLIPPED, _flipped(weight))
        if any(_are_same(weight, each.constant, site) for each in theirs):
            continue
        if weight.ndim == 2:
            yield guess("is transposed", weight.T.reshape(weight.shape))
        if abs(factor := fitted(site, scaled, 1.0)) > 1e-2:
            yield Candidate(Weight(noun=_noun(old), how=_times(factor), both=names), scaled(factor))
        if weight.ndim == 1 and _noun(old) == "weight":  # some norms keep their weight less one
            yield from (guess("is 1 larger", weight + 1), guess("is 1 smaller", weight - 1))
        for other in itertools.islice(_siblings(site, old), _OTHERS):
            yield guess(f"holds the numbers of {other.name!r}", other.constant)


def other_layer(site: Site) -> Iterator[Candidate]:
    """A node has all the weights of another node of its op, on a second side that shows none."""
    if site.sees_second:
        return
    side = site.splice.sides[0]
    for node in site.arithmetic:
        if len(own := _weights(node)) < 2:
            continue
        shapes = [value.constant.shape for value in own]
        twins = [x for x in side.graph.body if x.op == node.op and [y.constant.shape for y in _weights(x)] == shapes]
        for twin in sorted(twins, key=lambda x: abs(side.position[x] - side.position[node]))[1:_OTHERS]:
            others = _weights(twin)
            how, rest = f"holds the numbers of {others[0].name!r}", tuple(value.name for value in own[1:])
            changes = {old: _with_part((), new.constant) for old, new in zip(own, others, strict=True)}
            yield Candidate(
                Weight(noun="weight", how=how, both=(own[0].name, ""), others=rest), site.replacing(changes)
            )


def _weights(node: Node) -> list[Value]:
    return [value for value in node.inputs if value.is_constant and is_real(value.constant)]


def _flipped(weight: np.ndarray) -> np.ndarray:
    return np.flip(weight, tuple(range(2, weight.ndim)))


def _noun(value: Value) -> str:
    return "bias" if "bias" in value.name.lower() else "weight"


def _times(factor: float) -> str:
    return f"is scaled by {format_number(factor, 3)}"


def _is_square(array: np.ndarray) -> bool:
    return array.ndim >= 2 and array.shape[-2] == array.shape[-1] > 1


def _is_close(old: np.ndarray, new: np.ndarray, site: Site) -> bool:
    most = site.step.format.floors[0]
    if old.size > _SAMPLE and relative_error(old[:2], new[:2]) > 4 * most:
        return False
    return relative_error(old, new) <= most and float(np.abs(widened(old) - widened(new)).max()) <= 8 * most * float(
        np.abs(widened(old)).max()
    )


def _are_same(old: np.ndarray, new: np.ndarray, site: Site) -> bool:
    return old.size <= new.size and any(_is_close(old[part], item, site) for part, item in _arrangements(old, new))


def _arrangements(old: np.ndarray, new: np.ndarray) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """Each part of `old` that `new`, or a part of it, may stand for, with that in its shape."""
    if old.ndim > 2:  # frameworks order the axes of a convolution's weight differently
        yield from (((), layout.apply(new)) for layout in layouts(old.shape, new.shape) if not layout.block)
    for item in (new, new.T) if new.ndim == 2 else (new,):
        if item.size == old.size:
            if [x for x in item.shape if x > 1] == [x for x in old.shape if x > 1] or old.ndim != 2:
                yield (), item.reshape(old.shape)
        elif item.ndim == old.ndim and len(axes := [x for x in range(old.ndim) if old.shape[x] != item.shape[x]]) == 1:
            small, large = sorted((old.shape[axes[0]], item.shape[axes[0]]))
            starts = {*range(0, large - small + 1, small), *range(large - small, -1, -small)}
            if len(starts) > 2 * _FUSED:
                continue
            for start in sorted(starts):
                part = (*[slice(None)] * axes[0], slice(start, start + small))
                yield ((), item[part]) if item.size > old.size else (part, item)


def _with_part(part: tuple[slice, ...], item: np.ndarray) -> Change:
    def change(weight: np.ndarray) -> np.ndarray:
        if not part:
            return np.ascontiguousarray(like(item, weight))
        weight = weight.copy()
        weight[part] = like(item, weight)
        return weight

    return change


def _siblings(site: Site, old: Value) -> Iterator[Value]:
    """The first side's other weights of the same shape, the nearest first."""
    if not old.is_constant:
        return iter(())
    side = site.splice.sides[0]
    nodes = [
        x
        for x in side.graph.body
        if x.op in SOURCE_OPS and getattr(x.attrs["value"], "shape", None) == old.constant.shape
    ]
    nodes.sort(key=lambda node: abs(side.position[node] - side.position[old.node]))  # type: ignore[index]
    return (node.output for node in nodes if node.output is not old and is_real(node.attrs["value"]))


def _relation(site: Site, value: Value, old: np.ndarray, new: np.ndarray) -> str:
    """What the second side's weight is, in terms of the first's."""
    x, y = widened(old), widened(new)
    if y.min() == y.max():
        return f"is all {format_number(float(y.flat[0]))}, as if it was never loaded"
    if x.ndim == 2 and (_is_close(x.T.reshape(x.shape), y, site) or _is_close(x.reshape(x.shape[::-1]).T, y, site)):
        return "is transposed"
    if x.ndim > 2 and _is_close(_flipped(x), y, site):
        return _FLIPPED
    factor = float(np.sum(x * y, dtype=np.float64) / np.sum(x * x, dtype=np.float64))
    if _is_close(x * factor, y, site):
        return _times(factor)
    if _is_close(y, x + (offset := float(np.mean(y - x, dtype=np.float64))), site):
        return f"is {format_number(abs(offset), 3)} {'larger' if offset > 0 else 'smaller'}"
    if _is_close(np.sort(x, axis=None), np.sort(y, axis=None), site) and x.size > 8:
        for axis in range(x.ndim if x.ndim > 1 else 0):
            if _is_close(np.sort(x, axis=axis), np.sort(y, axis=axis), site):
                return f"has its {('rows', 'columns')[axis] if axis < 2 else f'axis {axis}'} in another order"
        return "has its numbers in another order"
    for other in _siblings(site, value):
        if other.constant.shape == y.shape and _is_close(other.constant, y, site):
            return f"holds the numbers of {other.name!r}"
    if x.size >= 64 and distances([sketch(x)], [sketch(y)])[0, 0] > _UNRELATED:
        return "has unrelated numbers, as if it was never loaded"
    changed = np.abs(x - y) > 8 * site.step.format.floors[0] * np.abs(x).max()
    if 0 < changed.sum() <= changed.size / 2 and not (x != y)[~changed].all():
        return f"has other numbers in {int(changed.sum()):,} of {changed.size:,} places"
    return f"is off by {relative_error(x, y):.2g} of its size"
