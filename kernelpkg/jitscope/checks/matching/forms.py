"""Reads a value of one graph in the form that the other gives it: dequantized, and in the other's layout."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.matching.values import RunValues
from jitscope.ir.graph import Value
from jitscope.numerics.rounding import format_of
from jitscope.numerics.sketches import Layout
from jitscope.ops.record import Trait, has_trait, record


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
    dtype = getattr(values.entry(value), "dtype", None)
    if dtype is None or dtype.itemsize > 2 or dtype.kind == "b" or format_of(dtype) is not None:
        return None
    places = [value.node.outputs[1:]] if value.node and has_trait(value.node, Trait.QUANTIZES) else []
    pending = [value]
    for each in itertools.islice(pending, 16):
        for user, slot in each.uses:
            if has_trait(user, Trait.QUANTIZES):
                places.append(user.inputs[slot + 1 : slot + 3])
            elif not record(user).reads_shape:
                pending += [x for x in user.outputs if getattr(values.entry(x), "dtype", None) == dtype]
    for place in places:
        scale, zero = map(np.asarray, (*map(values.only, place), None, None)[:2])
        if scale.size == 1 == zero.size and is_float(scale.dtype):
            return Quantization(float(scale.item()), float(zero.item() or 0), tuple(place[:2]))
    return None


class Form(NamedTuple):
    """How to read a value of the second graph as one of the first. The default takes it as it is."""

    layout: Layout | None = None
    quantization: Quantization | None = None

    def read(self, item: Any) -> Any:
        item = item if self.quantization is None else self.quantization.undo(item)
        return item if self.layout is None else self.layout.apply(item)
