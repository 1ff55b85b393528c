"""The sizes that a program was exported for, as nodes that fail the run on any others.

A condition is text in the form of torch's guards, such as `L['x'].size()[0] % 2 == 0`. It is parsed, never evaluated.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jitscope.importers.torch.emit import Emitter, Entry
from jitscope.ir import types
from jitscope.ir.graph import Value
from jitscope.ops.numpy.elementwise import DUNDERS

_LINEAR = re.compile(
    r"(?:Add\()?(?:Mul\(Integer\((\d{1,18})\), )?Symbol\('(\w+)'[^()]*\)\)?(?:, Integer\((-?\d{1,18})\)\))?"
)
"""`a * symbol + b` as sympy's `srepr` writes it, which is all that the size of an input can be."""
_OPS = {dunder: name for name, dunder in DUNDERS.items()}
_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.And: "and", ast.Or: "or", ast.USub: "neg"},
}
_FUNCTIONS = {"max": "py.max", "min": "py.min", "abs": "py.abs", "float": "py.float", "int": "py.int"}
_FUNCTIONS |= {f"math.{name}": f"math.{name}" for name in ("floor", "ceil", "trunc", "sqrt")}
_FUNCTIONS |= {f"torch.sym_{name}": f"py.{name}" for name in ("max", "min", "float", "int")}
_ASSUMED_LEAST = 2
"""torch gives each size this lower bound while it traces, and lets 0 and 1 pass all the same."""


class Range(NamedTuple):
    least: int | None = None
    most: int | None = None


def conditions_on(sizes: Mapping[tuple[str, int | None], str], ranges: Mapping[str, Range]) -> Iterator[str]:
    """The bounds of the inputs' dynamic sizes. `sizes` has each by input and axis; an integer input has no axis."""
    seen: set[str] = set()
    for (name, axis), expression in sizes.items():
        if expression in seen or (found := _LINEAR.fullmatch(expression)) is None:
            continue
        times, symbol, plus = int(found[1] or 1), found[2], int(found[3] or 0)
        if (times, plus) == (1, 0) and axis is not None:
            seen.add(expression)  # the executors hold the sizes of one name against each other
        size = f"L[{name!r}]" if axis is None else f"L[{name!r}].size()[{axis}]"
        least, most = ranges.get(symbol, Range())
        if least is not None and least > _ASSUMED_LEAST:
            yield f"{size} >= {times * least + plus}"
        if most is not None:
            yield f"{size} <= {times * most + plus}"
        if times > 1:
            yield f"{size} % {times} == {plus % times}"


class _Size(NamedTuple):
    input: Value
    axis: int | None


class _Call(NamedTuple):
    op: str
    terms: list[Any]  # numbers, sizes and calls


class _NotOfSizes(Exception):
    """A guard speaks of something else, such as strides, on which the meaning of the graph does not depend."""


def add_checks(emitter: Emitter, conditions: Sequence[str]) -> None:
    """Add an assertion for each condition that the types of the inputs do not already ensure."""
    inputs = {value.name: value for value in emitter.graph.inputs}
    read: dict[_Size, Value] = {}

    def emit(term: Any) -> Entry:
        if isinstance(term, _Call):
            return emitter.node(term.op, list(map(emit, term.terms)), {}, ["condition"]).output
        if not isinstance(term, _Size):
            return term
        if term.axis is None:
            return term.input
        if term not in read:
            read[term] = emitter.node("aten::sym_size", [term.input], {"dim": term.axis}, ["size"]).output
        return read[term]

    for text in dict.fromkeys(conditions):
        try:
            term = _term(ast.parse(text, mode="eval").body, inputs)
        except (_NotOfSizes, SyntaxError, ValueError):
            continue
        if not _is_ensured(term):
            words = re.sub(r"L\['(\w+)'\]", r"\1", text).replace(".size()[", ".shape[")
            message = f"the model was exported for inputs with {words}"
            emitter.node("aten::_assert_scalar", [emit(term)], {"assert_msg": message}, [], "check_sizes")


def _term(tree: ast.expr, inputs: Mapping[str, Value]) -> Any:
    def call(kind: ast.AST, *operands: ast.expr) -> _Call:
        if type(kind) not in _OPERATORS:
            raise _NotOfSizes
        return _Call(_OPS[_OPERATORS[type(kind)]], [_term(each, inputs) for each in operands])

    match tree:
        case ast.Constant(int() | float() as number):
            return number
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
            return call(kind, left, right)
        case ast.BoolOp(kind, [first, *rest]):
            return call(kind, first, rest[0] if len(rest) == 1 else ast.BoolOp(kind, rest))
        case ast.UnaryOp(ast.Not(), operand):
            return _Call("not", [_term(operand, inputs)])
        case ast.UnaryOp(kind, operand):
            return call(kind, operand)
        case ast.Call(function, operands, []) if (name := ast.unparse(function)) in _FUNCTIONS:
            return _Call(_FUNCTIONS[name], [_term(each, inputs) for each in operands])
        case ast.Subscript(ast.Call(ast.Attribute(source, "size"), [], []), ast.Constant(int() as axis)):
            value = _input(source, inputs)
            if axis < len(value.shape or ()):
                return _Size(value, axis)
        case ast.Subscript() if (value := _input(tree, inputs)).type == types.INT:
            return _Size(value, None)
    raise _NotOfSizes


def _input(source: ast.expr, inputs: Mapping[str, Value]) -> Value:
    """The input at a path into the arguments. torch names that of `L['extra']['A'][0]` `extra_a_0`."""
    steps: list[str] = []
    while not isinstance(source, ast.Name):
        match source:
            case ast.Subscript(source, ast.Constant(step)) | ast.Attribute(source, step):
                steps.insert(0, str(step))
            case _:
                raise _NotOfSizes
    name = "_".join(steps)
    value = inputs.get(name) or inputs.get(re.sub(r"\W", "_", name.lower()))
    if source.id != "L" or value is None:
        raise _NotOfSizes
    return value


def _dims(term: Any) -> list[types.Dim]:
    """What the types say of each size in a term."""
    if isinstance(term, _Call):
        return [dim for each in term.terms for dim in _dims(each)]
    if isinstance(term, _Size):
        return [None if term.axis is None or term.input.shape is None else term.input.shape[term.axis]]
    return []


def _is_ensured(term: Any) -> bool:
    """Whether a condition is on fixed sizes alone, or says that two sizes of one name are equal."""
    dims = _dims(term)
    if all(isinstance(dim, int) for dim in dims):
        return True
    is_equation = isinstance(term, _Call) and term.op == _OPS["eq"] and all(isinstance(x, _Size) for x in term.terms)
    return is_equation and dims[0] is not None and dims[0] == dims[1]
