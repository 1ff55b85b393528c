"""The second side has the same numbers in another order."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from jitscope.base.dtypes import widened
from jitscope.checks.blame.site import Candidate, Site, is_real, like
from jitscope.checks.causes import Order
from jitscope.numerics.error import relative_error
from jitscope.numerics.sketches import sketch

Reorder = Callable[[np.ndarray], np.ndarray]
_ANY = "{} shuffles them"
_MOST_ELEMENTS = 1 << 24
_SHUFFLED = 0.1  # the least error of another order. Sorting would smooth away a small fault of any kind


def other_order(site: Site) -> Iterator[Candidate]:
    """The result is reordered, or an operand is, or the piece pairs up the elements of its operand otherwise."""
    if is_real(site.expected) and is_real(site.actual) and _hold_same_numbers(site.expected, site.actual, site):
        for how, reorder in _named_orders(site.expected, site.actual.reshape(site.expected.shape), site):
            yield Candidate(Order(how=how), site.finishing(reorder), is_seen=how != _ANY, is_vague=True)
    for value in site.data[:3]:
        if (item := site.given(value)).shape[-1] % 2 == 0 and item.size == getattr(site.expected, "size", 0):
            for how, there, back in (
                ("{} pairs neighbours (interleaved) where the other pairs split halves", _halves, _interleaved),
                ("{} pairs split halves where the other pairs neighbours (interleaved)", _interleaved, _halves),
            ):
                yield Candidate(Order(how=how), site.finishing(back, site.replacing({value: there})))
    for node in site.arithmetic[:1]:
        for value in (each for each in node.inputs if is_real(site.inner.get(each)) and not each.is_constant):
            options = (
                _orders(site.inner[value].shape) if not site.sees_second else _seen_orders(site, site.inner[value])
            )
            for how, reorder in itertools.islice(options, 24):
                yield Candidate(
                    Order(how=how),
                    {node: site.replacing({value: reorder})[node]},
                    site.sees_second and how != _ANY,
                    how == _ANY,
                )


def _seen_orders(site: Site, mine: np.ndarray) -> Iterator[tuple[str, Reorder]]:
    for _, theirs in site.theirs():
        if is_real(theirs) and _hold_same_numbers(mine, theirs, site):
            yield from _named_orders(mine, theirs.reshape(mine.shape), site)


def _hold_same_numbers(one: np.ndarray, other: np.ndarray, site: Site) -> bool:
    if one.size != other.size or one.size > _MOST_ELEMENTS:
        return False
    x, y, most = widened(one), widened(other), site.step.format.floors[0]
    if not np.isclose(x.max(), y.max(), 4 * most, 0) or not np.isclose(x.min(), y.min(), 4 * most, 0):
        return False
    apart, sorted_apart = relative_error(x.ravel(), y.ravel()), relative_error(np.sort(x, None), np.sort(y, None))
    return apart > _SHUFFLED and sorted_apart <= most


def _named_orders(mine: np.ndarray, theirs: np.ndarray, site: Site) -> Iterator[tuple[str, Reorder]]:
    """The first known order that fits, or else the one that sorting shows.

    In a narrow format that shows nothing, since any two large arrays of one distribution are as close once sorted.
    """
    wanted = sketch(theirs)
    for how, reorder in _orders(mine.shape):
        if relative_error(wanted, sketch(reorder(mine))) < 0.05:
            yield how, reorder
            return
    if site.step.format.is_narrow or site.step.is_quantized:
        return
    places = np.empty(mine.size, np.intp)
    places[np.argsort(widened(theirs), axis=None, kind="stable")] = np.argsort(widened(mine), axis=None, kind="stable")
    yield _ANY, lambda item: like(item.reshape(-1)[places].reshape(item.shape), item)


def _orders(shape: tuple[int, ...]) -> Iterator[tuple[str, Reorder]]:
    """Orders that keep the shape."""
    if len(shape) == 4:
        yield (
            "{} has channels last (NHWC) where the other has them first (NCHW)",
            functools.partial(_moved, shape, (0, 2, 3, 1)),
        )
        yield (
            "{} has channels first (NCHW) where the other has them last (NHWC)",
            functools.partial(_moved, shape, (0, 3, 1, 2)),
        )
    if len(shape) >= 2:
        *lead, rows, width = shape
        axes = (*range(len(lead)), len(lead) + 1, len(lead), len(lead) + 2)
        for heads in (each for each in range(2, min(width // 2, 128) + 1) if width % each == 0):
            how = f"only one side swaps the {heads} heads with the positions"
            yield how, functools.partial(_moved, (*lead, rows, heads, width // heads), axes)
            yield how, functools.partial(_moved, (*lead, heads, rows, width // heads), axes)
    for one, other in itertools.combinations([axis for axis, size in enumerate(shape) if size > 1], 2):
        axes = tuple({one: other, other: one}.get(axis, axis) for axis in range(len(shape)))
        yield f"only one side swaps the axes {one} and {other}", functools.partial(_moved, shape, axes)
        yield (
            f"only one side swaps the axes {one} and {other}",
            functools.partial(_moved, tuple(shape[x] for x in axes), axes),
        )
    if shape and shape[-1] % 2 == 0:
        yield "{} interleaves what the other has in split halves", _interleaved
        yield "{} has split halves where the other interleaves", _halves
    for axis in (each for each in reversed(range(len(shape))) if shape[each] > 2 and shape[each] % 2 == 0):
        where = "the last axis" if axis == len(shape) - 1 else f"axis {axis}"
        yield (
            f"only one side swaps the two halves of {where}",
            functools.partial(np.roll, shift=shape[axis] // 2, axis=axis),
        )
    for axis in (each for each, size in enumerate(shape) if size > 1):
        yield f"only one side reverses axis {axis}", functools.partial(_reversed, axis)
        for shift, way in ((1, "on"), (-1, "back")):
            yield (
                f"{{}} has them one position {way} along axis {axis}",
                functools.partial(np.roll, shift=shift, axis=axis),
            )


def _moved(split: tuple[int, ...], axes: tuple[int, ...], item: np.ndarray) -> np.ndarray:
    return item.reshape(split).transpose(axes).reshape(item.shape)


def _reversed(axis: int, item: np.ndarray) -> np.ndarray:
    return np.flip(item, axis).copy()


def _halves(item: np.ndarray) -> np.ndarray:
    return np.concatenate([item[..., ::2], item[..., 1::2]], axis=-1)


def _interleaved(item: np.ndarray) -> np.ndarray:
    return np.stack(np.split(item, 2, axis=-1), axis=-1).reshape(item.shape)
