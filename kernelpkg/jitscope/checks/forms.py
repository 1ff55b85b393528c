"""Reads a value of one graph in the form that the other gives it: dequantized, and in the other's layout."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.recording import RunValues
from jitscope.ir.graph import Value
from jitscope.ops.record import Trait, has_trait, record

_BLOCKS = (4, 8, 16)  # the channels in one block of onnxruntime's NCHWc layout, by the width of the CPU's vectors
_MOST_AXES = 5


class Quantization(NamedTuple):
    """The integer `q` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: float
    operands: tuple[Value, ...] = ()  # the values that hold those two

    def undo(self, array: np.ndarray) -> np.ndarray:
        return (array.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)


def quantization_of(value: Value, values: RunValues) -> Quantization | None:
    """What the integers of a value stand for, if one scale serves all of them.

    A quantized op takes a scale and a zero point right after each quantized operand, and a dynamic quantizer gives them
    right after its result. Ops in between that only move or pick elements keep the meaning.
    """
    item = values.only(value)
    if (
        not isinstance(item, np.ndarray)
        or item.dtype.itemsize > 2
        or item.dtype.kind in "fb"
        or item.dtype.name == "bfloat16"
    ):
        return None
    places = [value.node.outputs[1:]] if value.node and has_trait(value.node, Trait.QUANTIZES) else []
    pending = [value]
    for each in itertools.islice(pending, 16):
        for user, slot in each.uses:
            if has_trait(user, Trait.QUANTIZES):
                places.append(user.inputs[slot + 1 : slot + 3])
            elif not record(user).reads_shape:
                pending += [x for x in user.outputs if getattr(values.only(x), "dtype", None) == item.dtype]
    for place in places:
        scale, zero = map(np.asarray, (*map(values.only, place), None, None)[:2])
        if scale.size == 1 == zero.size and is_float(scale.dtype):
            return Quantization(float(scale.item()), float(zero.item() or 0), tuple(place[:2]))
    return None


class Layout(NamedTuple):
    """A way to bring an array into `shape`: its axes are put in `order`, or its channels taken out of blocks."""

    shape: tuple[int, ...]
    order: tuple[int, ...] = ()
    block: int = 0

    @property
    def is_plain(self) -> bool:
        return not self.order and not self.block

    def apply(self, array: np.ndarray) -> np.ndarray:
        if self.block:
            count, channels, *rest = array.shape
            blocks = array.reshape(count, channels // self.block, *rest, self.block)
            return np.moveaxis(blocks, -1, 2).reshape(array.shape)[:, : self.shape[1]]
        return (array.transpose(self.order) if self.order else array).reshape(self.shape)


def layouts(wanted: tuple[int, ...], given: tuple[int, ...]) -> Iterator[Layout]:
    """The ways in which an array of the `given` shape may hold one of the `wanted` shape, the plainest first."""
    if math.prod(wanted) == math.prod(given):
        yield Layout(wanted)
        long, ones = ([axis for axis, size in enumerate(given) if (size > 1) == is_long] for is_long in (True, False))
        sizes = [size for size in wanted if size > 1]
        for order in itertools.permutations(long) if len(long) <= _MOST_AXES else ():
            if [given[axis] for axis in order] == sizes and list(order) != long:
                yield Layout(wanted, (*order, *ones))
    if len(wanted) == len(given) == 4 and (wanted[0], *wanted[2:]) == (given[0], *given[2:]):
        fitting = (block for block in _BLOCKS if given[1] == -(-wanted[1] // block) * block)
        yield from (Layout(wanted, block=block) for block in fitting)


class Form(NamedTuple):
    """How to read a value of the second graph as one of the first. The default takes it as it is."""

    layout: Layout | None = None
    quantization: Quantization | None = None

    def read(self, item: Any) -> Any:
        item = item if self.quantization is None else self.quantization.undo(item)
        return item if self.layout is None else self.layout.apply(item)
