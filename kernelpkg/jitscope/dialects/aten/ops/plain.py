"""TorchScript gives one name to an op on tensors and to the same op on numbers, strings and lists.

A node of the second kind has the attribute `VARIANT`, and runs the function that is listed here.
"""

from __future__ import annotations

import builtins
import copy
import math
import operator
from typing import Any

from jitscope.ops.record import Kernel


def any_overload(function: Kernel) -> Kernel:
    """A kernel that leaves it to Python to tell the overloads apart."""
    return lambda *args, **ignored: function(*args)


def _slice(items: Any, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    return items[start:end:step]


def _sqrt(number: float) -> float:
    return math.sqrt(number) if number >= 0 else math.nan


ON_PLAIN_VALUES: dict[str, Kernel] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")},
    **{name: getattr(operator, name) for name in ("__and__", "__or__", "__xor__", "__lshift__", "__rshift__")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "exp", "sin", "cos", "tanh", "fmod", "isnan", "isinf")},
    **{name: getattr(builtins, name) for name in ("sum", "any", "all")},
    "copy": copy.copy,
    "add_": operator.iadd,
    "mul_": operator.imul,
    "div": operator.truediv,
    "remainder": operator.mod,
    "pow": math.pow,
    "log": math.log,
    "sqrt": _sqrt,
    "slice": _slice,
}
