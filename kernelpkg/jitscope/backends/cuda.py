"""CUDA C for a group of elementwise ops.

The source includes no header, and has the shapes and strides written in. It is put together from the `formulas` and
from whole numbers: no name or constant of the user's goes into it, and numbers arrive as the kernel's parameters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.backends.formulas import FORMULAS, NUMBER_POWER, render
from jitscope.backends.group import FusedOp, FusionGroup, merged_axes

NAME = "fused"
OPTIONS = ("--fmad=false",)
"""NumPy rounds a product before it adds to it, and so overflows where a fused multiply-add would not."""

_TYPES = {
    np.dtype(name): text
    for name, text in {
        "bool": "bool",
        "int8": "signed char",
        "int16": "short",
        "int32": "int",
        "int64": "long long",
        "uint8": "unsigned char",
        "uint16": "unsigned short",
        "uint32": "unsigned int",
        "uint64": "unsigned long long",
        "float32": "float",
        "float64": "double",
    }.items()
}


class KernelSource(NamedTuple):
    """A kernel. It takes each of `parameters`, an operand's number with a dtype if it is a number, then the results."""

    text: str
    parameters: tuple[tuple[int, np.dtype | None], ...]

    def arguments(self, operands: Sequence[Any], results: Sequence[Any]) -> tuple[Any, ...]:
        """Raises OverflowError, as NumPy does, for a Python integer that its dtype cannot hold."""
        with np.errstate(over="ignore"):
            given = [operands[at] if dtype is None else dtype.type(operands[at]) for at, dtype in self.parameters]
        return (*given, *results)


def has_type(dtype: np.dtype) -> bool:
    """Whether generated code can hold a dtype. It has no half-precision or complex numbers."""
    return dtype in _TYPES


def supports(step: FusedOp) -> bool:
    """Whether a step has a formula for its dtypes."""
    alike = len(set(step.reads_as[step.op == "where" :])) == 1  # C would compare int64 with uint64 wrongly
    known = all(dtype in _TYPES for dtype in (step.dtype, *step.reads_as))
    return alike and known and step.op in FORMULAS[step.reads_as[-1].kind]


class _C(NamedTuple):
    """The language of `formulas.render`, for sources of one dtype."""

    dtype: np.dtype

    def literal(self, number: float) -> str:
        return self.apply("T", repr(number))

    def apply(self, name: str, *operands: str) -> str:
        if self.dtype.kind in "iu" and name in ("+", "-", "*", "negative"):  # signed overflow is undefined in C
            operands = tuple(f"(unsigned long long){each}" for each in operands)
        if name == "?":
            return "({} ? {} : {})".format(*operands)
        if prefix := {"T": f"({_TYPES[self.dtype]})", "negative": "-", "!": "!", "~": "~"}.get(name):
            return f"({prefix}{operands[0]})"
        if name.isidentifier():
            suffix = "f" if self.dtype.itemsize == 4 else ""
            return f"{name}{suffix}({', '.join(operands)})"
        return f"({operands[0]} {name} {operands[1]})"


def generate(group: FusionGroup) -> KernelSource:
    """The kernel of a group whose steps are all supported."""
    first, count = len(group.operands), math.prod(group.shape)
    read = {at: operand for at, operand in enumerate(group.operands) if operand.shape is not None}
    arrays = read | {first + at: result for at, result in group.results.items()}
    axes = merged_axes(group.shape, list(arrays.values()))
    reach = max(sum(size * abs(steps[at]) for size, steps in axes) for at in range(len(arrays)))
    index = "int" if max(count, reach) < 1 << 30 else "long long"

    lines = [
        f"const {index} i{at} = i / {math.prod(size for size, _ in axes[at + 1 :])}{f' % {size}' if at else ''};"
        for at, (size, _) in enumerate(axes)
    ]
    element, types = {}, {}
    for column, (number, array) in enumerate(arrays.items()):
        assert array.dtype is not None
        offset = " + ".join(f"i{at} * {steps[column]}" for at, (_, steps) in enumerate(axes) if steps[column])
        element[number], types[number] = f"p{number}[{offset or 0}]", _TYPES[array.dtype]
    lines += [f"const {types[at]} v{at} = {element[at]};" for at in read]

    numbers: dict[tuple[int, np.dtype], str] = {}
    for at, step in enumerate(group.steps, first):
        sources = [
            f"(({_TYPES[dtype]})v{source})"
            if source >= first or source in read
            else numbers.setdefault((source, dtype), f"n{len(numbers)}")
            for source, dtype in zip(step.sources, step.reads_as, strict=True)
        ]
        last, own = step.reads_as[-1], _TYPES[step.dtype]
        is_number = step.sources[-1] < first and step.sources[-1] not in read
        pattern = NUMBER_POWER if step.op == "power" and is_number else FORMULAS[last.kind][step.op]
        formula = render(pattern, last.kind, sources, _C(last))
        lines.append(f"const {own} v{at} = ({own})({formula});")
    lines += [f"{element[at]} = v{at};" for at in arrays if at >= first]

    declared = [f"const {types[at]}* __restrict__ p{at}" for at in read]
    declared += [f"{_TYPES[dtype]} {name}" for (_, dtype), name in numbers.items()]
    declared += [f"{types[at]}* __restrict__ p{at}" for at in arrays if at >= first]
    body = "".join(f"    {line}\n" for line in lines)
    text = (
        f'extern "C" __global__ void {NAME}({", ".join(declared)}) {{\n'
        f"  const {index} stride = ({index})gridDim.x * blockDim.x;\n"
        f"  for ({index} i = ({index})blockIdx.x * blockDim.x + threadIdx.x; i < {count}; i += stride) {{\n"
        f"{body}  }}\n}}\n"
    )
    return KernelSource(text, (*((at, None) for at in read), *numbers))
