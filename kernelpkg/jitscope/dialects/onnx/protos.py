"""ONNX's dtypes, types and op names, to and from ours."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from jitscope.base.dtypes import is_float
from jitscope.base.words import plural
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.graph import Node
from jitscope.ir.types import ANY, Dim, List, Tensor, Type
from jitscope.ops.shapes import Undecided

_CODES = {np.dtype(helper.tensor_dtype_to_np_dtype(code)): code for code in helper.get_all_tensor_dtypes()}
DTYPES: tuple[Any, ...] = tuple(
    next((dtype for dtype, each in _CODES.items() if each == code), None) for code in range(max(_CODES.values()) + 1)
)
"""The dtype of each of ONNX's type codes. Strings are arrays of objects."""

_NO_NAMES = {"", "?", "*", "-1", "none", "null", "unk", "unknown", "dynamic"}
"""What exporters write for any size at all, so that two sizes of this name need not be equal."""

OWN_PREFIXES = frozenset(
    {
        "onnx",
        "jitscope",
        "host",
        "np",
        "aten",
        "prim",
        "prims",
        "quantized",
        "torch",
        "torchscript",
        "fx",
        "higher_order",
    }
)
"""The prefixes of op names to which jitscope gives a meaning of its own."""
_ESCAPE = "domain."


def dtype_of(code: int) -> np.dtype | None:
    return DTYPES[code] if 0 < code < len(DTYPES) else None


def code_of(dtype: np.dtype) -> int:
    return onnx.TensorProto.STRING if dtype.kind in "US" else _CODES.get(dtype, 0)


def text(name: str | bytes) -> str:
    """protobuf gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def prefix_of(domain: str) -> str:
    """The prefix of an ONNX domain's op names. One that could pass for ours is escaped: `aten` gives `domain.aten`."""
    if domain in ("", "ai.onnx"):
        return "onnx"
    name = text(domain)
    if name.strip().lower() in OWN_PREFIXES or ":" in name or name.startswith(_ESCAPE):
        return _ESCAPE + quote(name, safe="")
    return name


def split_op(op: str) -> tuple[str, str]:
    """The ONNX domain and op type in one of our op names."""
    prefix, _, op_type = op.partition("::")
    if prefix.startswith(_ESCAPE):
        return unquote(prefix.removeprefix(_ESCAPE)), op_type
    return "" if prefix == "onnx" else prefix, op_type


def opset_of(op: str, meta: Mapping[str, Any]) -> int:
    prefix = op.partition("::")[0]
    return meta.get("opsets", {}).get(prefix, onnx.defs.onnx_opset_version() if prefix == "onnx" else 1)


@functools.lru_cache(maxsize=4096)
def find_schema(op: str, opset: int | None = None) -> onnx.defs.OpSchema | None:
    """The standard's definition of an op at an opset, by default the newest."""
    domain, op_type = split_op(op)
    try:
        return onnx.defs.get_schema(op_type, min(opset or 1 << 30, 1 << 30), domain)
    except onnx.defs.SchemaError:
        return None


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param.lower() in _NO_NAMES else text(dim.dim_param)


def read_type(proto: onnx.TypeProto) -> Type:
    if proto.HasField("sequence_type"):
        return List()
    if not proto.HasField("tensor_type"):
        return ANY
    tensor = proto.tensor_type
    return Tensor(dtype_of(tensor.elem_type), tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None)


def write_type(kind: Type) -> onnx.TypeProto:
    if not isinstance(kind, Tensor) or kind.dtype is None or not code_of(kind.dtype):
        raise Undecided
    return helper.make_tensor_type_proto(code_of(kind.dtype), kind.shape)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH and attribute.HasField("g"):
            yield attribute.g
        elif attribute.type == AttributeProto.GRAPHS:
            yield from attribute.graphs


def write_node(
    op: str, attrs: Mapping[str, Any], given: Sequence[bool], outputs: int, schema: onnx.defs.OpSchema | None
) -> onnx.NodeProto:
    """A node with the inputs `in0`, `in1`, ... where they are `given`, and the outputs `out0`, `out1`, ...."""
    domain, op_type = split_op(op)
    inputs = [f"in{at}" if present else "" for at, present in enumerate(given)]
    node = helper.make_node(op_type, inputs, [f"out{at}" for at in range(outputs)], domain=domain)
    declared = schema.attributes if schema else {}
    for name, value in attrs.items():
        if name == RANDOM_KEY:
            continue
        kind: Any = declared[name].type if name in declared else AttributeProto.INTS if _empty(value) else None
        if kind == AttributeProto.FLOAT:
            value = float(value)
        elif isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        elif isinstance(value, tuple):
            value = [numpy_helper.from_array(item) if isinstance(item, np.ndarray) else item for item in value]
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind and int(kind)))
    return node


def _empty(value: Any) -> bool:
    return isinstance(value, tuple) and not value


STACK = "jitscope::StackSteps"


def default_attributes(node: Node, meta: Mapping[str, Any]) -> Mapping[str, Any]:
    """What the standard assumes for the attributes that a node leaves out."""
    return _defaults(node.op, opset_of(node.op, meta))


@functools.cache
def _defaults(op: str, opset: int) -> dict[str, Any]:
    schema, defaults = find_schema(op, opset), {}
    if schema:
        for key, attribute in schema.attributes.items():
            if attribute.default_value.type:
                value = onnx.helper.get_attribute_value(attribute.default_value)
                defaults[key] = value.decode() if isinstance(value, bytes) else value
    return defaults


def misfit(op: str, opset: int, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: int) -> str | None:
    """In what way a node does not fit the standard's definition of its op, if it does not."""
    return _misfit(op, opset, len(inputs), tuple(attrs), outputs)


@functools.lru_cache(maxsize=4096)
def _misfit(op: str, opset: int, inputs: int, attrs: tuple[str, ...], outputs: int) -> str | None:
    if (schema := find_schema(op, opset)) is None:
        return None
    for noun, count, least, most in (
        ("input", inputs, schema.min_input, schema.max_input),
        ("output", outputs, schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            needed = f"at least {least}" if count < least else f"at most {most}"
            return f"it has {plural(count, noun)}, and needs {needed}."
    required = (name for name, attribute in schema.attributes.items() if attribute.required and name not in attrs)
    return next((f"it lacks the attribute {name!r}." for name in required), None)


def mixed_dtypes(node: Node, meta: Mapping[str, Any]) -> str | None:
    """A sentence, if a node has floats of two dtypes where the standard wants one, as a half-done conversion leaves."""
    if len(node.inputs) < 2 or len({x.dtype for x in node.inputs}) < 2:
        return None
    floats = [(at, x.dtype) for at, x in enumerate(node.inputs) if x.dtype is not None and is_float(x.dtype)]
    if len({dtype for _, dtype in floats}) < 2 or (schema := find_schema(node.op, opset_of(node.op, meta))) is None:
        return None
    seen: dict[str, np.dtype] = {}
    if not schema.inputs:
        return None
    for at, dtype in floats:
        formal = schema.inputs[min(at, len(schema.inputs) - 1)]
        if formal.is_homogeneous and (first := seen.setdefault(formal.type_str, dtype)) != dtype:
            return f"The {split_op(node.op)[1]} node {node.name!r} has operands of {first} and of {dtype}."
    return None


def readable_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes, with dtypes in place of their numbers."""
    coded = (name for name in ("to", "dtype", "output_dtype", "output_datatype") if type(attrs.get(name)) is int)
    return {**attrs, **{name: dtype for name in coded if (dtype := dtype_of(attrs[name])) is not None}}


def copy_notes(source: Any, target: Any, *more: str) -> None:
    """Copy the doc string, the metadata and `more` fields, as far as a proto has them, to another of its kind."""
    for name in ("doc_string", "metadata_props", *more):
        if value := getattr(source, name, None):
            with contextlib.suppress(ValueError):  # text that is not UTF-8
                target.MergeFrom(type(target)(**{name: value}))


def producer_in(header: bytes) -> str:
    """The tool that wrote a model, with its version."""
    model = onnx.ModelProto.FromString(header)
    return f"{text(model.producer_name)} {text(model.producer_version)}".strip()
