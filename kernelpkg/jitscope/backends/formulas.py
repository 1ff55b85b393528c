"""Each elementwise op as an expression on scalars that gives NumPy's result. CUDA C and LLVM IR are made from these.

A formula is in Python's syntax. `a`, `b` and `c` are the sources, a literal has the dtype of the last source, and
`T(x)` converts to that dtype. Integers wrap round, and `and`, `or` and `not` give booleans.
"""

from __future__ import annotations

import ast
import functools
from typing import Any, Protocol

_SAME_NAME = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc rint fabs erf"
_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!", ast.USub: "negative", ast.Invert: "~"},
}
_FOR_ALL = {
    "equal": "a == b",
    "not_equal": "a != b",
    "less": "a < b",
    "less_equal": "a <= b",
    "greater": "a > b",
    "greater_equal": "a >= b",
    "logical_and": "a and b",
    "logical_or": "a or b",
    "logical_xor": "(not a) != (not b)",
    "logical_not": "not a",
    "maximum": "a if a > b or a != a else b",
    "minimum": "a if a < b or a != a else b",
    "clip": "minimum(maximum(a, b), c)",
    "relu": "maximum(a, 0)",
    "where": "b if a else c",
    "astype": "a",
    "positive": "a",
}
_BITS = {"bitwise_and": "a & b", "bitwise_or": "a | b", "bitwise_xor": "a ^ b"}
_ARITHMETIC = {"add": "a + b", "subtract": "a - b", "multiply": "a * b", "negative": "-a", "square": "a * a"}
_INTEGERS = {**_FOR_ALL, **_BITS, **_ARITHMETIC, "absolute": "a if a > 0 else -a", "invert": "~a"}
FORMULAS = {
    "b": {**_FOR_ALL, **_BITS, "add": "a or b", "multiply": "a and b", "invert": "not a"},
    "i": _INTEGERS,
    "u": _INTEGERS,
    "f": {
        **_FOR_ALL,
        **_ARITHMETIC,
        **{op: f"{op}(a)" for op in _SAME_NAME.split()},
        **{f"arc{op}{h}": f"a{op}{h}(a)" for op in ("sin", "cos", "tan") for h in ("", "h")},
        **{op: f"{op}(a, b)" for op in ("hypot", "copysign", "fmod", "fmax", "fmin")},
        "divide": "a / b",
        "arctan2": "atan2(a, b)",
        "power": "pow(a, b)",
        "absolute": "fabs(a)",
        "reciprocal": "1 / a",
        "sign": "a if a != a else T(a > 0) - T(a < 0)",
        "isnan": "a != a",
        "isinf": "a == a and a - a != 0",
        "isfinite": "a - a == 0",
        "sigmoid": "1 / (1 + exp(-a))",
        "silu": "a * sigmoid(a)",
        "gelu": "a * (0.5 + 0.5 * erf(a * 0.7071067811865476))",
    },
}
"""By the kind of dtype in which an op takes its last source."""
NUMBER_POWER = "sqrt(a) if b == 0.5 else pow(a, b)"  # as in NumPy; the two differ at -0.0 and -inf


class Language(Protocol):
    def literal(self, number: float) -> Any: ...

    def apply(self, name: str, *operands: Any) -> Any:
        """A symbol of C, "negative", "?" for a choice, "T", or a function of C's library."""


@functools.cache
def _parsed(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def render(formula: str, kind: str, sources: Any, language: Language) -> Any:
    """A formula in a language. One may call another of its kind by name."""

    def visit(node: Any) -> Any:
        match node:
            case ast.Name():
                return sources["abc".index(node.id)]
            case ast.Constant():
                return language.literal(node.value)  # type: ignore[arg-type]
            case ast.IfExp():
                return language.apply("?", *map(visit, (node.test, node.body, node.orelse)))
            case ast.BinOp():
                return language.apply(_SYMBOLS[type(node.op)], visit(node.left), visit(node.right))
            case ast.Compare():
                return language.apply(_SYMBOLS[type(node.ops[0])], visit(node.left), visit(node.comparators[0]))
            case ast.BoolOp():
                return language.apply(_SYMBOLS[type(node.op)], *map(visit, node.values))
            case ast.UnaryOp():
                return language.apply(_SYMBOLS[type(node.op)], visit(node.operand))
        name, operands = node.func.id, list(map(visit, node.args))
        other = FORMULAS[kind].get(name, f"{name}(")
        is_primitive = other.startswith(f"{name}(")
        return language.apply(name, *operands) if is_primitive else render(other, kind, operands, language)

    return visit(_parsed(formula))
