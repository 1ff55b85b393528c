"""A TorchScript graph as plain data, whether it was read from torch or from text."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jitscope.dialects.aten.dtypes import BY_NAME
from jitscope.ir import types
from jitscope.ir.graph import Source
from jitscope.ir.types import ANY, Dim, Tensor, Type

_DTYPES = {
    **{name.lower(): name for name in BY_NAME},
    **{"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32", "short": "int16"},
    **{"char": "int8", "byte": "uint8", "complexfloat": "complex64", "complexdouble": "complex128"},
}
_SCALARS = {"int": types.INT, "float": types.FLOAT, "bool": types.BOOL, "str": types.Scalar("str")}


@dataclass(eq=False)
class Variable:
    name: str
    type: str  # as a dump spells it
    users: list[Step | None] = field(default_factory=list)  # None for the end of a block

    @property
    def is_object(self) -> bool:
        return self.type.startswith("__torch__.")


@dataclass(eq=False)
class Step:
    """A node. `schema` and `inlined` are there only if it came from torch."""

    kind: str
    inputs: list[Variable]
    outputs: list[Variable]
    attrs: dict[str, Any] = field(default_factory=dict)
    blocks: list[Body] = field(default_factory=list)
    source: Source | None = None
    scope: str = ""
    schema: Any = None
    inlined: Callable[[], Body | None] | None = None  # for a call: the callee, with an input for each of its own

    def __post_init__(self) -> None:
        for variable in self.inputs:
            variable.users.append(self)


@dataclass(eq=False)
class Body:
    """A graph or a block."""

    inputs: list[Variable]
    steps: list[Step] = field(default_factory=list)
    outputs: list[Variable] = field(default_factory=list)

    def close(self, outputs: list[Variable]) -> Body:
        self.outputs = outputs
        for variable in outputs:
            variable.users.append(None)
        return self

    def variables(self) -> list[Variable]:
        bodies = [self]
        for body in bodies:
            bodies.extend(block for step in body.steps if step.kind != "prim::fork" for block in step.blocks)
        return [each for body in bodies for each in (*body.inputs, *(x for step in body.steps for x in step.outputs))]


def split_commas(text: str) -> list[str]:
    """The parts between the commas that stand in no brackets and no string."""
    parts, depth, start = [], 0, 0
    for token in re.finditer(r'"(?:[^"\\]|\\.)*"|[][(){},]', text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def read_type(text: str, depth: int = 0) -> Type:
    """A type such as `int`, `Tensor[]` or `Float(2, 3, strides=[3, 1], requires_grad=0, device=cpu)`."""
    if text.endswith("[]"):
        return types.List()
    if text.endswith("?") or depth > 20:
        return ANY
    if text.startswith("(") and text.endswith(")"):
        return types.Tuple(tuple(read_type(item, depth + 1) for item in split_commas(text[1:-1])))
    found = re.fullmatch(r"([A-Z]\w*)(?:\((.*)\))?", text)
    if found is None or (found[1] != "Tensor" and found[1].lower() not in _DTYPES):
        return _SCALARS.get(text, ANY)
    dtype = BY_NAME.get(_DTYPES.get(found[1].lower(), ""))
    if dtype is None or found[2] is None:
        return Tensor(dtype)
    sizes = [part.partition(":")[0] for part in split_commas(found[2]) if "=" not in part]  # `3:1` has a stride
    shape: list[Dim] = [int(size) if size.isdecimal() and len(size) < 20 else None for size in sizes]
    return Tensor(dtype, tuple(shape))
