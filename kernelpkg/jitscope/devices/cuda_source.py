"""CUDA C for a group of elementwise ops.

The source includes no header, and has the shapes and strides written in. It is put together from the tables here and
from whole numbers: no name or constant of the user's goes into it, and numbers arrive as the kernel's parameters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.devices.groups import Group, Operand, Step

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

_SAME_NAME = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc rint fabs erf"
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*"}
_WRAPS = "(unsigned long long)"  # signed overflow is undefined in C, and wraps round in NumPy

# In a formula, {0}, {1} and {2} are the sources, {T} is the type of the last, and {f} makes a function take floats.
_FOR_ALL = {
    **{op: f"{{0}} {symbol} {{1}}" for op, symbol in _COMPARISONS.items()},
    "logical_and": "{0} && {1}",
    "logical_or": "{0} || {1}",
    "logical_xor": "!{0} != !{1}",
    "logical_not": "!{0}",
    "maximum": "greatest({0}, {1})",
    "minimum": "least({0}, {1})",
    "clip": "least(greatest({0}, {1}), {2})",
    "relu": "greatest({0}, {T}(0))",
    "where": "{0} ? {1} : {2}",
    "astype": "{0}",
    "positive": "{0}",
}
_BITS = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
_INTEGERS = {
    **_FOR_ALL,
    **_BITS,
    **{op: f"{_WRAPS}{{0}} {symbol} {_WRAPS}{{1}}" for op, symbol in _ARITHMETIC.items()},
    "negative": f"0 - {_WRAPS}{{0}}",
    "square": f"{_WRAPS}{{0}} * {_WRAPS}{{0}}",
    "absolute": f"{{0}} > 0 ? {_WRAPS}{{0}} : 0 - {_WRAPS}{{0}}",
    "invert": "~{0}",
}
FORMULAS = {
    "b": {**_FOR_ALL, **_BITS, "add": "{0} || {1}", "multiply": "{0} && {1}", "invert": "!{0}"},
    "i": _INTEGERS,
    "u": _INTEGERS,
    "f": {
        **_FOR_ALL,
        **{op: f"{{0}} {symbol} {{1}}" for op, symbol in {**_ARITHMETIC, "divide": "/"}.items()},
        **{op: f"{op}{{f}}({{0}})" for op in _SAME_NAME.split()},
        **{f"arc{op}{h}": f"a{op}{h}{{f}}({{0}})" for op in ("sin", "cos", "tan") for h in ("", "h")},
        **{op: f"{op}{{f}}({{0}}, {{1}})" for op in ("hypot", "copysign", "fmod", "fmax", "fmin")},
        "arctan2": "atan2{f}({0}, {1})",
        "power": "pow{f}({0}, {1})",
        "absolute": "fabs{f}({0})",
        "negative": "-{0}",
        "square": "{0} * {0}",
        "reciprocal": "1 / {0}",
        "sign": "{0} != {0} ? {0} : {T}(({0} > 0) - ({0} < 0))",
        "isnan": "{0} != {0}",
        "isinf": "{0} == {0} && {0} - {0} != 0",
        "isfinite": "{0} - {0} == 0",
        "sigmoid": "1 / (1 + exp{f}(-{0}))",
        "silu": "{0} * (1 / (1 + exp{f}(-{0})))",
        "gelu": "{0} * ({T}(0.5) + {T}(0.5) * erf{f}({0} * {T}(0.7071067811865476)))",
    },
}
"""By the kind of dtype in which an op takes its last source."""

_NUMBER_POWER = "{1} == 0.5 ? sqrt{f}({0}) : pow{f}({0}, {1})"  # as in NumPy; the two differ at -0.0 and -inf

_PRELUDE = """\
template <class T> __device__ inline T greatest(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ inline T least(T a, T b) { return a < b || a != a ? a : b; }
"""


class Source(NamedTuple):
    """A kernel. It takes each of `parameters`, an operand's number with a dtype if it is a number, then the results."""

    text: str
    parameters: tuple[tuple[int, np.dtype | None], ...]

    def arguments(self, operands: Sequence[Any], results: Sequence[Any]) -> tuple[Any, ...]:
        """Raises OverflowError, as NumPy does, for a Python integer that its dtype cannot hold."""
        with np.errstate(over="ignore"):
            given = [operands[at] if dtype is None else dtype.type(operands[at]) for at, dtype in self.parameters]
        return (*given, *results)


def supports(step: Step) -> bool:
    """Whether a step has a formula for its dtypes."""
    alike = len(set(step.reads_as[step.op == "where" :])) == 1  # C would compare int64 with uint64 wrongly
    known = all(dtype in _TYPES for dtype in (step.dtype, *step.reads_as))
    return alike and known and step.op in FORMULAS[step.reads_as[-1].kind]


def _axes(shape: tuple[int, ...], arrays: list[Operand]) -> list[tuple[int, list[int]]]:
    """The axes to count through, each with every array's step in elements. Those that can be are merged into one."""
    axes: list[tuple[int, list[int]]] = []
    for back in range(len(shape), 0, -1):
        steps = [
            each.strides[-back] // each.dtype.itemsize
            if each.shape and each.dtype and len(each.shape) >= back and each.shape[-back] > 1
            else 0
            for each in arrays
        ]
        if shape[-back] > 1:
            axes.append((shape[-back], steps))
    axes.sort(key=lambda axis: -axis[1][-1])  # neighbouring threads write neighbouring elements
    merged = axes[:1]
    for size, steps in axes[1:]:
        if merged[-1][1] == [step * size for step in steps]:
            merged[-1] = merged[-1][0] * size, steps
        else:
            merged.append((size, steps))
    return merged


def generate(group: Group) -> Source:
    """The kernel of a group whose steps are all supported."""
    first, count = len(group.operands), math.prod(group.shape)
    read = {at: operand for at, operand in enumerate(group.operands) if operand.shape is not None}
    arrays = read | {first + at: result for at, result in group.results.items()}
    axes = _axes(group.shape, list(arrays.values()))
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
        pattern = _NUMBER_POWER if step.op == "power" and is_number else FORMULAS[last.kind][step.op]
        formula = pattern.format(*sources, T=f"({_TYPES[last]})", f="f" * (last.itemsize == 4))
        lines.append(f"const {own} v{at} = ({own})({formula});")
    lines += [f"{element[at]} = v{at};" for at in arrays if at >= first]

    declared = [f"const {types[at]}* __restrict__ p{at}" for at in read]
    declared += [f"{_TYPES[dtype]} {name}" for (_, dtype), name in numbers.items()]
    declared += [f"{types[at]}* __restrict__ p{at}" for at in arrays if at >= first]
    body = "".join(f"    {line}\n" for line in lines)
    text = (
        f'{_PRELUDE}extern "C" __global__ void {NAME}({", ".join(declared)}) {{\n'
        f"  const {index} stride = ({index})gridDim.x * blockDim.x;\n"
        f"  for ({index} i = ({index})blockIdx.x * blockDim.x + threadIdx.x; i < {count}; i += stride) {{\n"
        f"{body}  }}\n}}\n"
    )
    return Source(text, (*((at, None) for at in read), *numbers))
