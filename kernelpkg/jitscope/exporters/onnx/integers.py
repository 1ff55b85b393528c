"""Integer arithmetic that is exact and wraps round, as NumPy's is.

onnxruntime computes integer `Pow`, `ReduceSum`, `ReduceProd` and `Mod(fmod=1)` in float64, and stops at a division by
0. So these are built from `Add`, `Mul` and `CumSum`, and from divisions that cannot fail.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitscope.exporters.onnx.arrays import INT64, UNROLLED, Array, Emitter
from jitscope.ir.graph import Block
from jitscope.ir.types import Tensor


def _safe_divisor(e: Emitter, y: Array) -> Array:
    """A divisor with 1 in the place of 0, and of -1, by which the least integer cannot be divided."""
    unsafe = (0, -1) if y.dtype.kind == "i" else (0,)
    if y.value is None:
        is_unsafe = np.isin(y.constant, unsafe)
        return Array(constant=np.where(is_unsafe, y.like(1), y.constant)) if is_unsafe.any() else y
    safe = y
    for number in unsafe:
        found = e.array(e.op("Equal", y, y.like(number)), y.dtype)
        safe = e.op("Add", safe, e.op("Mul", found, y.like(1 - number)))
    return safe


def remainder(e: Emitter, x: Array, y: Array) -> Array:
    return e.op("Mod", x, _safe_divisor(e, y))


def fmod(e: Emitter, x: Array, y: Array) -> Array:
    safe = _safe_divisor(e, y)
    return e.op("Sub", x, e.op("Mul", e.op("Div", x, safe), safe))


def floor_divide(e: Emitter, x: Array, y: Array) -> Array:
    """`Div` rounds towards 0. It has rounded up wherever what it leaves is not the remainder."""
    safe = _safe_divisor(e, y)
    quotient = e.op("Div", x, safe)
    if x.dtype.kind == "i":
        is_floor = e.op("Equal", e.op("Add", e.op("Mul", quotient, safe), e.op("Mod", x, safe)), x)
        quotient = e.op("Sub", quotient, e.array(e.op("Not", is_floor), x.dtype))
    if safe is y:
        return quotient
    return e.op("Mul", quotient, e.op("Add", e.op("Sub", y, safe), y.like(1)))  # times 0 or -1, where y is that


def _repeated(e: Emitter, count: Any, starts: Sequence[Array], turn: Callable[..., Sequence[Array]]) -> list[Array]:
    """A `Loop` in which `turn` takes the turn's number and some arrays, and gives arrays of the same types."""
    kinds = [Tensor(x.dtype, x.dims) for x in starts]
    block = Block(e.builder.value(f"{e.stem}/carried", kind) for kind in (Tensor(INT64, ()), *kinds))
    with e.builder.inside(block):
        block.end.set_inputs([e.value(x) for x in (np.True_, *turn(*map(Array, block.inputs)))])
    inputs = [e.value(x) for x in (e.array(count, INT64), np.True_, *starts)]
    node = e.builder.node("loop", inputs, outputs=[f"{e.stem}/Loop"] * len(starts), blocks=[block])
    for value, kind in zip(node.outputs, kinds, strict=True):
        value.type = kind
    return [Array(value) for value in node.outputs]


def power(e: Emitter, x: Array, y: Array) -> Array:
    """By squaring, once for each bit of the exponent."""
    if y.value is None and not y.ndim and (exponent := int(y.constant)) > 0:
        result = x
        for bit in f"{exponent:b}"[1:]:
            result = e.op("Mul", result, result)
            result = e.op("Mul", result, x) if bit == "1" else result
        return result
    one, two = x.like(1), x.like(2)

    def turn(at: Array, result: Array, base: Array, rest: Array) -> tuple[Array, ...]:
        factor = e.op("Add", e.op("Mul", e.op("Sub", base, one), e.op("Mod", rest, two)), one)
        return e.op("Mul", result, factor), e.op("Mul", base, base), e.op("Div", rest, two)

    ones = e.op("Add", e.op("Mul", e.op("Add", x, y), x.like(0)), one)
    result = _repeated(e, 8 * x.dtype.itemsize, [ones, x, y], turn)[0]
    return e.checked(result, e.op("Less", y, y.like(0)), "an integer to a negative power")


def _with_first(e: Emitter, x: Array, axis: int, number: int) -> Array:
    """An array with a number ahead of its elements along an axis, which is then never empty."""
    pads = [int(at == axis) for at in range(2 * x.ndim)]
    dims = [None if at == axis else size for at, size in enumerate(x.dims)]
    return e.typed(e.op("Pad", x, e.ints(pads), x.like(number)), x.dtype, dims)


def total(e: Emitter, x: Array, axis: int) -> Array:
    """The sum of int64 along an axis, which is dropped."""
    return e.op("Gather", e.op("CumSum", _with_first(e, x, axis, 0), np.int64(axis)), np.int64(-1), axis=axis)


def product(e: Emitter, x: Array, axis: int) -> Array:
    """The product of int64 along an axis, which is dropped."""
    count = e.size(x, axis)
    if isinstance(count, int) and 0 < count <= UNROLLED:
        rows = [e.op("Gather", x, np.int64(at), axis=axis) for at in range(count)]
        return functools.reduce(functools.partial(e.op, "Mul"), rows)
    ones = e.op("Gather", _with_first(e, x, axis, 1), np.int64(0), axis=axis)
    return _repeated(e, count, [ones], lambda at, so_far: [e.op("Mul", so_far, e.op("Gather", x, at, axis=axis))])[0]
