"""Which of torch's ops only compute. A graph may come from any file, so no other op is handed to torch.

To reach a file, a process or Python, an op has to be given a name or a handle, or has to exist for its effect. So an op
is allowed if it has a result, and takes nothing but tensors, numbers and strings that choose among options.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from jitscope.dialects.aten import schemas

_SCRIPT_NAMESPACES = ("aten", "prim")
_DATA = frozenset(
    {"Tensor", "Int", "Float", "Complex", "Bool", "Number", "SymInt", "SymFloat", "SymBool", "None"}
    | {"DeviceObj", "Generator", "QScheme"}
)
_PACKED_WEIGHTS = re.compile(r"__torch__\.torch\.classes\.(quantized|sparse|rnn|mkldnn|xnnpack)\.")
_OPTION = re.compile(
    r"(\w+_)?(act|activation|algorithm|approximate|attr|backend|direction|driver|dtype|equation|indexing|interpolation"
    r"|kind|layout|method|metric|mode|msg|norm|op|ord|order|p|padding|precision|reduce|reduction|side|style|type|uplo"
    r"|variant)|post_op_name|api_name",
    re.IGNORECASE,
)
"""The names of the string arguments that choose among options, or hold the message of a check."""
_REPORTS = re.compile(
    r"aten::(_assert_|_validate_|sym_constrain_range|(_linalg_check_errors|_print|warn)$)|prims::_sink_tokens$"
)
"""Ops with no result that at most raise or print, as jitscope's own `raise` and `print` do."""
_MACHINERY = re.compile(
    r"_?(c10d\w*|symm_mem|dtensor|fsdp|streams|profiler|debug\w*|export)::|inductor::(?!_mm_plus_mm$)"
)
"""torch's libraries for processes and for its own tools. Their handles are plain numbers, which no schema shows."""


def only_computes(schema: schemas.Schema) -> bool:
    """Whether an overload can do nothing but give results, change its arguments or raise an error."""
    if _REPORTS.match(schema.name):
        return True
    if _MACHINERY.match(schema.name) or not (schema.returns or schema.is_mutable):
        return False
    namespace = schema.name.partition("::")[0]
    is_script = namespace in _SCRIPT_NAMESPACES
    if not is_script and namespace != "prims" and not any(map(_holds_numbers, schema.arguments)):
        return False  # a library's op that makes something of nothing gets it from outside
    allowed = _DATA
    if is_script:
        allowed |= {"Var", "Any", "AnyEnum"}  # such as the items of TorchScript's lists and dicts
    if is_script and _works_on_text(schema):
        allowed |= {"String"}
    for argument in schema.arguments:
        kinds = set(_kinds(argument.type)) - allowed
        if kinds and not (kinds == {"String"} and _OPTION.fullmatch(argument.name)):
            return False
    return all(set(_kinds(result.type)) <= allowed | {"String"} for result in schema.returns)


def _works_on_text(schema: schemas.Schema) -> bool:
    """Whether this is one of TorchScript's overloads for strings, or for dicts, whose keys may be strings."""
    return schemas.is_plain(schema) or any("Dict" in str(argument.type) for argument in schema.arguments)


def _holds_numbers(argument: Any) -> bool:
    return "Tensor" in _kinds(argument.type)


def _kinds(kind: Any) -> Iterator[str]:
    """The kinds of value in a type, inside its containers. Packed weights count as tensors."""
    name = kind.kind().removesuffix("Type")
    if name in ("List", "Optional", "Tuple", "Dict", "Union"):
        for inner in kind.containedTypes():
            yield from _kinds(inner)
    else:
        yield "Tensor" if _PACKED_WEIGHTS.match(str(kind)) else name
