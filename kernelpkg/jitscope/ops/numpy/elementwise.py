"""Elementwise ops: NumPy's ufuncs, Python's operators and their in-place forms."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitscope.ir.attributes import VARIANT
from jitscope.ir.types import ANY, ARRAY, Tensor, Type, is_number
from jitscope.ops import shapes
from jitscope.ops.record import Alias, Op, Trait, as_method, register
from jitscope.ops.samples import Sample, bools, floats, ints

_UFUNC_OPTIONS = "out, *, where, dtype, casting, order"

OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
    "matmul": "@",
}
"""The ops that have an in-place form, which is named `i` + the op's name."""

DUNDERS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "power": "pow",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "left_shift": "lshift",
    "right_shift": "rshift",
    "matmul": "matmul",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "negative": "neg",
    "positive": "pos",
    "invert": "invert",
    "absolute": "abs",
}
"""The ops that are Python operators, each with the name of its special method."""

_HELP = {
    "add": "The sum.",
    "subtract": "The difference.",
    "multiply": "The product.",
    "divide": "The true quotient.",
    "floor_divide": "The quotient, rounded down.",
    "remainder": "The remainder, with the sign of the divisor.",
    "fmod": "The remainder, with the sign of the dividend.",
    "power": "The first to the power of the second.",
    "float_power": "The power, in at least float64.",
    "maximum": "The greater of two; NaN wins.",
    "minimum": "The lesser of two; NaN wins.",
    "fmax": "The greater of two; NaN loses.",
    "fmin": "The lesser of two; NaN loses.",
    "arctan2": "The angle of the point (x2, x1).",
    "hypot": "The length of the vector (x1, x2).",
    "logaddexp": "log(exp(x1) + exp(x2)), without overflow.",
    "logaddexp2": "log2(2**x1 + 2**x2), without overflow.",
    "copysign": "The size of the first with the sign of the second.",
    "nextafter": "The next float after the first, toward the second.",
    "heaviside": "0 below zero, 1 above it, and the second operand at zero.",
    "ldexp": "The first times two to the power of the second.",
    "gcd": "The greatest common divisor.",
    "lcm": "The least common multiple.",
    "bitwise_and": "The bits set in both.",
    "bitwise_or": "The bits set in either.",
    "bitwise_xor": "The bits set in just one.",
    "left_shift": "The bits moved up.",
    "right_shift": "The bits moved down.",
    "equal": "Whether they are equal.",
    "not_equal": "Whether they differ.",
    "less": "Whether the first is less.",
    "less_equal": "Whether the first is less or equal.",
    "greater": "Whether the first is greater.",
    "greater_equal": "Whether the first is greater or equal.",
    "logical_and": "Whether both are true.",
    "logical_or": "Whether either is true.",
    "logical_xor": "Whether just one is true.",
    "logical_not": "Whether it is false.",
    "negative": "The value with its sign turned.",
    "positive": "A copy.",
    "invert": "Every bit turned.",
    "absolute": "The distance from zero.",
    "fabs": "The distance from zero, as a float.",
    "sign": "-1, 0 or 1.",
    "signbit": "Whether the sign bit is set.",
    "conjugate": "The complex conjugate.",
    "reciprocal": "One over the value.",
    "square": "The value times itself.",
    "sqrt": "The square root.",
    "cbrt": "The cube root.",
    "exp": "e to the power of the value.",
    "exp2": "Two to the power of the value.",
    "expm1": "exp(x) - 1, exact near zero.",
    "log": "The natural logarithm.",
    "log2": "The logarithm to base 2.",
    "log10": "The logarithm to base 10.",
    "log1p": "log(1 + x), exact near zero.",
    "floor": "Rounded down.",
    "ceil": "Rounded up.",
    "trunc": "Rounded toward zero.",
    "rint": "Rounded to the nearest whole number, ties to even.",
    "isnan": "Whether it is NaN.",
    "isinf": "Whether it is infinite.",
    "isfinite": "Whether it is neither NaN nor infinite.",
    **dict.fromkeys(("deg2rad", "radians"), "Degrees as radians."),
    **dict.fromkeys(("rad2deg", "degrees"), "Radians as degrees."),
    **{
        f"{arc}{name}{h}": f"The {'inverse ' if arc else ''}{'hyperbolic ' if h else ''}{word}."
        for name, word in (("sin", "sine"), ("cos", "cosine"), ("tan", "tangent"))
        for arc in ("", "arc")
        for h in ("", "h")
    },
}
_TRAITS = {
    "add": Trait.INTEGER_ARITHMETIC,
    "subtract": Trait.INTEGER_ARITHMETIC | Trait.SUBTRACTS,
    "multiply": Trait.INTEGER_ARITHMETIC,
}


def _samples(ufunc: np.ufunc) -> list[Sample]:
    first = floats if any(loop.startswith("f") for loop in ufunc.types) else ints
    if ufunc.nin == 1:
        return [Sample(first(2, 3)), Sample(ints(4))]
    return [Sample(first(2, 1), ints(3)), Sample(first(3), 2), Sample(ints(), bools(2))]


def _operator(name: str, prefix: str = "") -> Any:
    return getattr(operator, f"__{prefix}{DUNDERS[name]}__")


for _name, _help in _HELP.items():
    _ufunc = getattr(np, _name)
    _is_operator = _name in DUNDERS
    register(
        Op(
            _name,
            "elementwise",
            _help,
            f"{'x' if _ufunc.nin == 1 else 'x1, x2'}; {_UFUNC_OPTIONS}",
            kernel=_operator(_name) if _is_operator else _ufunc,
            variants={"numpy": _ufunc} if _is_operator else {},
            infer=shapes.arithmetic if _is_operator else shapes.elementwise,
            alias=Alias.COPY if _name in ("add", "multiply", "bitwise_or") else Alias.FRESH,  # lists and dicts
            takes_out=True,
            traits=Trait.TAKES_NUMBERS | _TRAITS.get(_name, Trait.NONE),
            samples=_samples(_ufunc),
        ),
        _ufunc,
    )

register(
    Op(
        "matmul",
        "linear",
        "The matrix product, over any leading batch axes.",
        "x1, x2; out, *, dtype, casting, order",
        kernel=operator.matmul,
        variants={"numpy": np.matmul},
        infer=shapes.matmul,
        traits=Trait.TAKES_NUMBERS,
        takes_out=True,
        samples=[Sample(floats(2, 3), floats(3, 4)), Sample(floats(5, 2, 3), ints(3)), Sample(ints(3), ints(3))],
    ),
    np.matmul,
)


def _in_place_type(site: shapes.Site) -> Type:
    first = site.types[0]
    if isinstance(first, Tensor):
        return first if first.shape else ARRAY  # a NumPy scalar is not changed but replaced, by any dtype and shape
    return shapes.arithmetic(site) if is_number(first) else ANY


for _name, _symbol in OPERATORS.items():
    register(
        Op(
            f"i{_name}",
            "write",
            f"`x {_symbol}= y`: changes an array or a list in place, and replaces a number.",
            "x, y",
            kernel=_operator(_name, "i"),
            infer=_in_place_type,
            alias=Alias.UPDATE,
            samples=[Sample(floats(2, 2) if _name == "divide" else ints(2, 2), ints(2, 2))],
        )
    )


def _where_type(site: shapes.Site) -> Type:
    return shapes.elementwise(site) if len(site.types) == 3 else ANY


def _clip_type(site: shapes.Site) -> Type:
    if site.node.keywords or site.node.attrs.keys() - {VARIANT}:
        return ARRAY
    return shapes.elementwise(site)


register(
    Op(
        "where",
        "elementwise",
        "`x` where the condition holds and `y` elsewhere; with one operand, the indices where it holds.",
        "condition, x?, y?",
        kernel=np.where,
        infer=_where_type,
        traits=Trait.SELECTS | Trait.TAKES_NUMBERS,
        samples=[Sample(bools(2, 3), floats(3), 0), Sample(bools(4))],
    ),
    np.where,
)
register(
    Op(
        "clip",
        "elementwise",
        "The value, held between two bounds.",
        "a, a_min?, a_max?; out, *, min, max",
        kernel=np.clip,
        variants={"method": as_method("clip")},
        infer=_clip_type,
        traits=Trait.POINTWISE | Trait.TAKES_NUMBERS | Trait.LIMITS,
        takes_out=True,
        samples=[Sample(floats(2, 3), -1, 1), Sample(ints(3), None, 2.5)],
    ),
    np.clip,
    method="clip",
)
register(
    Op(
        "round",
        "elementwise",
        "Rounded to a number of decimals, ties to even.",
        "a; decimals, out",
        kernel=np.round,
        infer=shapes.elementwise,
        alias=Alias.VIEW,  # some NumPy versions give an integer array back as it is
        samples=[Sample(floats(3), decimals=1), Sample(ints(2))],
    ),
    np.round,
    np.around,
    method="round",
)
