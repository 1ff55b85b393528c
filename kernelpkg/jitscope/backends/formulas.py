"""Each elementwise op as a C expression on scalars, which gives NumPy's result."""

from __future__ import annotations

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
NUMBER_POWER = "{1} == 0.5 ? sqrt{f}({0}) : pow{f}({0}, {1})"  # as in NumPy; the two differ at -0.0 and -inf
PRELUDE = """\
template <class T> __device__ inline T greatest(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ inline T least(T a, T b) { return a < b || a != a ? a : b; }
"""
