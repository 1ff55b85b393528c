"""From the JSON of a graph in a `.pt2` archive to an fx graph, which is converted and never run.

Ops are looked up in tables, sizes are matched as text, and each node gets our own type in place of an example.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from jitscope.dialects.aten import schemas
from jitscope.dialects.aten.dtypes import BY_NAME
from jitscope.dialects.aten.tensors import name_of
from jitscope.errors import LoadError
from jitscope.importers.limits import MAX_NESTING
from jitscope.importers.torch.fx import ON_SIZES
from jitscope.importers.torch.program import BareModule
from jitscope.ir import types

Json = dict[str, Any]

_DTYPE_NAMES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"], 1)),
    **dict(enumerate(["complex32", "complex64", "complex128", "bool", "bfloat16"], 9)),
    **dict(enumerate(["uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"], 28)),
    **dict(enumerate(["float8_e8m0fnu", "uint32", "uint64"], 33)),
}
DTYPES = {code: getattr(torch, name) for code, name in _DTYPE_NAMES.items() if hasattr(torch, name)}
_STRIDED = 7
_NAMED: dict[str, dict[int, Any]] = {
    "as_scalar_type": DTYPES,
    "as_layout": dict(
        enumerate(["sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc", "_mkldnn", "strided"], 1)
    ),
    "as_memory_format": dict(
        enumerate(["contiguous_format", "channels_last", "channels_last_3d", "preserve_format"], 1)
    ),
}
_LITERALS = {"as_int": int, "as_float": float, "as_bool": bool, "as_string": str}
_NUMBERS = {"as_sym_int": types.INT, "as_sym_float": types.FLOAT, "as_sym_bool": types.BOOL}
_ITEMS = {
    **{f"{kind}s": kind for kind in (*_LITERALS, *_NUMBERS, "as_tensor", "as_optional_tensor")},
    **{"as_nested_tensors": "as_tensors", "as_int_lists": "as_ints", "as_float_lists": "as_floats"},
}
"""The kind of the items in each kind of list."""
_FUNCTIONS = {
    f"{each.__module__}.{each.__name__}": each for each in (*ON_SIZES, math.trunc, math.floor, math.ceil, math.sqrt)
}
_POSITIONAL = 1
_SYMBOL = re.compile(r"(?:Symbol\(')?(s\d+)(?:'[^()]*\))?")
_INTEGER = re.compile(r"Integer\((\d{1,18})\)")
_MODULE_PATH = re.compile(r"(?:[^,(\[]|\([^)]*\)|\[[^\]]*\])*+,((?:[^,(\[]|\([^)]*\)|\[[^\]]*\])*+),")
"""The second of a key, a path and a class. Commas inside brackets divide nothing."""


def variant(union: Json) -> tuple[str, Any]:
    """The one field of a union, with its value."""
    ((kind, value),) = union.items()
    return kind, value


def _dim(size: Json) -> types.Dim:
    if "as_int" in size:
        return int(size["as_int"])
    text = size["as_expr"]["expr_str"]
    if number := _INTEGER.fullmatch(text):
        return int(number[1])
    symbol = _SYMBOL.fullmatch(text)
    return symbol[1] if symbol else None


def tensor_type(meta: Json) -> types.Type:
    dtype = BY_NAME.get(name_of(DTYPES[meta["dtype"]]))
    if dtype is None or meta["layout"] != _STRIDED:
        return types.ANY
    return types.Tensor(dtype, tuple(map(_dim, meta["sizes"])))


def _target(name: str) -> Any:
    """A function on sizes or a registered operator of torch's, or None."""
    found = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)(?:\.(\w+))?", name)
    if found is None:
        return _FUNCTIONS.get(name)
    if found[1] == "higher_order":
        return torch._ops._higher_order_ops.get(found[2])
    overload = "" if found[3] in (None, "default") else found[3]
    schema = schemas.schemas_of(f"{found[1]}::{found[2]}").get(overload)
    return None if schema is None else schemas.operator_of(schema)


def _origin(metadata: Json) -> Json:
    """The stack trace and the modules of a node, as a live one has them."""
    found = map(_MODULE_PATH.match, metadata.get("nn_module_stack", "").split(";"))
    modules = {at: (each[1], "") for at, each in enumerate(found) if each}
    return {"stack_trace": metadata.get("stack_trace", ""), "nn_module_stack": modules}


class GraphReader:
    """Reads one graph. The names of ops that torch does not know are added to `unknown`."""

    def __init__(self, source: Json, unknown: dict[str, None], depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise LoadError(f"its graphs are nested more than {MAX_NESTING} deep.")
        self.source, self.unknown, self.depth = source, unknown, depth
        self.graph = fx.Graph()
        self.named: dict[str, fx.Node] = {}

    def read(self, input_names: Sequence[str] = ()) -> BareModule:
        """`input_names` are for the inputs that were baked in, which the graph itself does not name."""
        for at, argument in enumerate(self.source["inputs"]):
            kind, value = variant(argument)
            node = self.graph.placeholder("input")
            if kind in ("as_none", *_LITERALS):
                node.name = (input_names[at] if at < len(input_names) else "") or f"arg{at}"
                node.meta["val"] = self.argument(kind, value)
            else:
                self.define(node, kind, value)
        for each in self.source["nodes"]:
            self.node(each)
        self.graph.output(tuple(self.argument(*variant(each)) for each in self.source["outputs"]))
        return BareModule(self.graph)

    def argument(self, kind: str, value: Any) -> Any:
        if kind in _LITERALS:
            return _LITERALS[kind](value)  # `float` also reads "Infinity" and "NaN"
        if kind in _ITEMS:
            return [self.argument(_ITEMS[kind], item) for item in value]
        if kind in _NAMED:
            return _NAMED[kind][value]
        if kind in (*_NUMBERS, "as_optional_tensor"):
            return self.argument(*variant(value))
        match kind:
            case "as_none":
                return None
            case "as_tensor" | "as_custom_obj" | "as_name":
                name = value if kind == "as_name" else value["name"]
                if name not in self.named:
                    raise LoadError(f"nothing defines the value {name!r}.")
                return self.named[name]
            case "as_device":
                return "cpu"
            case "as_complex":
                return complex(float(value["real"]), float(value["imag"]))
            case "as_graph":
                return GraphReader(value["graph"], self.unknown, self.depth + 1).read()
            case "as_operator":
                return _target(value) or str(value)
            case "as_string_to_argument":
                return {key: self.argument(*variant(item)) for key, item in value.items()}
        raise LoadError(f"it has an argument of the unknown kind {kind!r}. It may come from a later torch.")

    def node(self, source: Json) -> None:
        target, args, kwargs = _target(source["target"]), [], {}
        is_operator = isinstance(target, torch._ops.OpOverload)
        for each in source["inputs"]:
            value = self.argument(*variant(each["arg"]))
            is_positional = each.get("kind") == _POSITIONAL or source["target"] in _FUNCTIONS
            if each["name"] and (is_operator or not is_positional):
                kwargs[each["name"]] = value
            else:
                args.append(value)
        if target is None:
            self.unknown[name := source["target"].removeprefix("torch.ops.")] = None
            node = self.graph.create_node("call_method", name, tuple(args), kwargs, name="unknown")
        else:
            node = self.graph.call_function(target, tuple(args), kwargs)
        node.name = str(source.get("name") or node.name)
        node.meta.update(_origin(source["metadata"]))
        outputs = [variant(each) for each in source["outputs"]]
        is_tuple = source.get("is_hop_single_tensor_return") is False
        if len(outputs) == 1 and (outputs[0][0] in _ITEMS or not is_tuple):
            self.define(node, *outputs[0])
        elif outputs:
            self.define_items(node, outputs)

    def define(self, node: fx.Node, kind: str, value: Any) -> None:
        """Give a node the name and the type of what the file says that it makes."""
        if kind in _ITEMS:
            self.define_items(node, [(_ITEMS[kind], item) for item in value])
        elif kind == "as_optional_tensor":
            self.define(node, *variant(value))
        elif kind == "as_tensor":
            self.name(node, value["name"], tensor_type(self.source["tensor_values"][value["name"]]))
        elif kind == "as_custom_obj":
            self.name(node, value["name"], types.ANY)
        elif kind in _NUMBERS and "as_name" in value:
            self.name(node, value["as_name"], _NUMBERS[kind])
        else:
            node.meta["val"] = None

    def define_items(self, node: fx.Node, outputs: Sequence[tuple[str, Any]]) -> None:
        """The file leaves out the `getitem` nodes that pick a node's several results."""
        examples = []
        for at, output in enumerate(outputs):
            item = self.graph.call_function(operator.getitem, (node, at))
            item.name = f"{node.name}.{at}"
            item.meta.update(node.meta)
            self.define(item, *output)
            examples.append(item.meta["val"])
        node.meta["val"] = tuple(examples)

    def name(self, node: fx.Node, name: str, kind: types.Type) -> None:
        if name in self.named:
            raise LoadError(f"it defines the value {name!r} twice.")
        node.name, node.meta["val"] = str(name), kind
        self.named[name] = node
