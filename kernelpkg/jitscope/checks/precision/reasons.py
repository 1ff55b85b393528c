"""Says why a site hurts, from the reference's numbers there and the range that its converted form can hold."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jitscope.base.dtypes import float_info, is_float
from jitscope.base.words import format_number
from jitscope.checks.matching.values import RunValues, is_source
from jitscope.checks.precision.regions import Region
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.numerics import ranges
from jitscope.numerics.damage import damage
from jitscope.numerics.error import fill_bound
from jitscope.numerics.rounding import BFLOAT16, format_of
from jitscope.numerics.tolerance import has_numbers
from jitscope.ops.record import Trait, has_trait

BINS = 48
_GROUP = 16  # the fewest neighbours that share a scale
_OUTLIER = 8  # times the median channel's largest number
_ULPS, _GROSS = 40, 0.2  # the local error from which a float's rounding, or a quantizer's, explains nothing

Kind = Literal["clipping", "outlier", "coarse", "overflow", "underflow", "rounding", "other numbers", "runtime"]


class Reason(NamedTuple):
    """`counts` is a histogram over `span` of the reference's value `subject`, and `limits` the range that is held."""

    kind: Kind
    sentence: str
    subject: str
    counts: tuple[int, ...]
    span: tuple[float, float]
    limits: tuple[float, float] | None


class _Steps(NamedTuple):
    """The numbers that a quantizer can give."""

    low: float
    high: float
    size: float


def explain(regions: Sequence[Region], values: RunValues, local_error: float, harmful: Any = None) -> Reason:
    """`harmful` is the converted result of the last region, if the site destroys a part of an output."""
    nodes = [node for region in regions for node in region.nodes[1]]
    quantizers = [node for node in nodes if has_trait(node, Trait.QUANTIZES)]
    if quantizers or any(region.quantization for region in regions) or _has_quantized_weights(regions):
        found = _quantized(regions[-1], quantizers, values, local_error, harmful)
    else:
        found = _narrowed(regions, values, local_error)
    kind, sentence, subject, limits = found
    data = _finite(values, subject)
    low, high = (float(data.min()), float(data.max())) if data.size else (0.0, 0.0)
    if limits is not None and kind in ("clipping", "coarse", "outlier", "overflow"):
        is_near = [abs(end) <= 4 * max(abs(low), abs(high)) or kind == "coarse" for end in limits]
        low, high = (
            min(low, limits[0]) if is_near[0] and kind != "overflow" else low,
            max(high, limits[1]) if is_near[1] else high,
        )
    counts = np.histogram(data.astype(np.float64), BINS, (low, high if high > low else low + 1))[0]
    return Reason(kind, sentence, subject.name, tuple(counts.tolist()), (low, high), limits)


def _has_quantized_weights(regions: Sequence[Region]) -> bool:
    """Whether only the converted side has a matrix of bytes, or of floats that were dequantized."""
    found = []
    for side in (0, 1):
        constants = (node.attrs["value"] for x in regions for node in x.nodes[side] if node.op in SOURCE_OPS)
        matrices = [each for each in constants if isinstance(each, np.ndarray) and each.ndim > 1 and each.size]
        found.append(any((each.itemsize == 1 and each.dtype != bool) or _lies_on_steps(each) for each in matrices))
    return found[1] and not found[0]


def _lies_on_steps(weight: np.ndarray) -> bool:
    """Whether the first numbers of most rows, or of most columns, are whole multiples of a step apart.

    >>> weight = np.random.default_rng(0).normal(size=(32, 32))
    >>> _lies_on_steps(weight), _lies_on_steps(np.rint(weight * 30) / 30)
    (False, True)
    """
    if (format := format_of(weight.dtype)) is None:
        return False
    counts = np.arange(1, 256)[:, None, None]  # of the steps from a group's least number to its largest
    slack = 0.02 + np.minimum(counts * format.eps / 2, 0.25)
    matrix = weight.reshape(len(weight), -1)
    for corner in (matrix[:_GROUP, :_GROUP], matrix[:_GROUP, :_GROUP].T):
        groups = np.sort(corner.astype(np.float64), axis=1)
        if groups.shape[1] < _GROUP or not np.isfinite(groups).all():
            continue
        groups = groups[groups[:, -1] > groups[:, 0]]
        places = counts * (groups - groups[:, :1]) / (groups[:, -1:] - groups[:, :1])
        are_whole = (np.abs(places - np.rint(places)) < slack).all(axis=2)
        are_apart = ((np.diff(np.rint(places)) > 0) == (np.diff(groups) > 0)).all(axis=2)
        if np.count_nonzero((are_whole & are_apart).any(axis=0)) > 0.7 * len(groups):
            return True
    return False


def _finite(values: RunValues, value: Value) -> np.ndarray:
    return ranges.finite(item if has_numbers(item := values.only(value)) else [])


def _floats(region: Region, values: RunValues) -> Iterator[Value]:
    """The reference's arrays of floats in a region: its result first, then its other values, weights and operands."""
    inner = (value for node in region.nodes[0][::-1] for value in node.outputs)
    for value in dict.fromkeys((region.old, *inner, *region.reads[0])):
        if isinstance(item := values.only(value), np.ndarray) and is_float(item.dtype) and item.size:
            yield value


Found = tuple[Kind, str, Value, tuple[float, float] | None]


def _narrowed(regions: Sequence[Region], values: RunValues, local_error: float) -> Found:
    dtypes = [x.dtype for region in regions for node in region.nodes[1] for x in node.outputs if x.dtype is not None]
    dtypes += [each.dtypes[1] for region in regions for each in (region, *region.reads[1].values())]
    dtype = min(filter(is_float, dtypes), key=lambda each: each.itemsize)
    format = format_of(dtype) or BFLOAT16._replace(name=dtype.name, eps=float(float_info(dtype).eps))
    arrays, limits = [value for region in regions for value in _floats(region, values)], (-format.most, format.most)
    for value in arrays:
        if local_error > 8 * format.eps and (reach := ranges.overflow(values.only(value), format)) is not None:
            words = (
                f"An overflow: {value.name!r} reaches {format_number(reach, 3)}, and {dtype} ends at {format.most:.5g}."
            )
            return "overflow", words, value, limits
    for value in arrays:
        if ranges.underflow(values.only(value), format, local_error) is not None:
            words = f"An underflow: {value.name!r} lies below {format.tiny:.2g}, where {dtype} loses digits."
            return "underflow", words, value, limits
    if local_error > _ULPS * format.eps and is_float(regions[-1].dtypes[0]):
        words = f"That is more than rounding to {dtype} gives: it has other numbers, or its result cancels."
        return "other numbers", words, regions[-1].old, None
    return "rounding", f"Rounding to {dtype}.", regions[-1].old, limits


def _steps(region: Region, quantizers: Sequence[Node]) -> _Steps | None:
    """Those of the region's result, if it is quantized with one fixed scale."""
    dtype: np.dtype | None
    if region.quantization is not None:
        (scale, zero, _), dtype = region.quantization, region.dtypes[1]
    elif (node := region.new.node) in quantizers and node is not None and 2 <= len(node.inputs) <= 3:
        numbers = [np.ravel(x.constant) for x in node.inputs[1:] if is_source(x) and np.size(x.constant) == 1]
        if len(numbers) < len(node.inputs) - 1 or (dtype := node.inputs[0].dtype) is None or dtype.kind not in "iu":
            return None
        scale, zero = float(numbers[0][0]), float(numbers[1][0]) if numbers[1:] else 0.0
    else:
        return None
    return _Steps((np.iinfo(dtype).min - zero) * scale, (np.iinfo(dtype).max - zero) * scale, scale)


def _quantized(
    region: Region, quantizers: Sequence[Node], values: RunValues, local_error: float, harmful: Any
) -> Found:
    steps, result = _steps(region, quantizers), _finite(values, region.old)
    limits = steps and (steps.low, steps.high)
    for value in _floats(region, values):
        sizes = np.abs(data := _finite(values, value))
        if local_error > _GROSS / 4 and (bound := fill_bound(sizes)) < math.inf:
            fill, most = (format_number(float(x), 3) for x in (data[sizes.argmax()], sizes[sizes < bound].max()))
            words = (
                f"One scale serves a mask's fill of {fill} in {value.name!r}, and its other numbers of up to {most}."
            )
            return "coarse", words, value, None
    if steps is not None and result.size:
        held, seen = (
            f"[{format_number(float(a), 3)}, {format_number(float(b), 3)}]"
            for a, b in (steps[:2], (result.min(), result.max()))
        )
        if ranges.is_clipped(result, steps.low, steps.high, local_error):
            return "clipping", f"Its range {held} clips values that lie in {seen}.", region.old, limits
        if (used := np.ptp(result) / steps.size) < (steps.high - steps.low) / steps.size / 4:
            return (
                "coarse",
                f"Its range {held} is too wide: values in {seen} get {used + 1:.0f} of its steps.",
                region.old,
                limits,
            )
        if lost := damage(values.only(region.old), harmful):
            size = format_number(steps.size, 3)
            words = f"One scale serves numbers of very different sizes: with steps of {size}, its result {lost}."
            return "coarse", words, region.old, limits
    arrays = [x for x in _floats(region, values) if steps is not None or x is not region.old or not region.nodes[0]]
    ratio, channel, subject = max(
        ((*ranges.outlier(values.only(x)), x) for x in arrays), key=lambda x: x[0], default=(0, 0, region.old)
    )
    if ratio > _OUTLIER and local_error < 1.5:
        words = f"An outlier: channel {channel} of {subject.name!r} is {ratio:.0f} times the median one."
        return "outlier", words, subject, limits if subject is region.old else None
    if local_error > _GROSS:
        words = "That is more than rounding gives: a weight, a scale or a zero point in it is wrong."
        return "other numbers", words, region.old, limits
    return "rounding", "Rounding to the steps of its scale.", region.old, limits
