"""The records of OpenVINO's ops, and the delegate that has OpenVINO run one node as a model of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from jitscope.ir.graph import Node
from jitscope.ir.types import dtype_name
from jitscope.ops.macs import MACS
from jitscope.ops.record import Kernel, Op, Trait
from jitscope.runtimes import delegated
from jitscope.runtimes.delegated import Kind, kinds, record_of
from jitscope.runtimes.openvino import engine

VERSION = "version"
"""The attribute that names a node's opset. A node that cannot run alone has none: it has a body or a state."""

_KINDS = kinds(
    {
        delegated.ELEMENTWISE: """
            Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceiling Cos Cosh
            Divide Elu Eltwise Equal Erf Exp Floor FloorMod Gelu Greater GreaterEqual HardSigmoid HSigmoid HSwish
            IsFinite IsInf IsNaN Less LessEqual Log LogicalAnd LogicalNot LogicalOr LogicalXor Maximum Minimum Mish
            Mod Multiply Negative NotEqual Power PReLU ReLU Round Selu Sigmoid Sign Sin Sinh SoftPlus SoftSign Sqrt
            SquaredDifference Swish Tan Tanh""",
        delegated.SUBTRACTION: "Subtract",
        delegated.CAST: "Convert ConvertLike",
        delegated.SELECTION: "Select",
        delegated.LIMIT: "Clamp",
        Kind("elementwise", traits=Trait.QUANTIZES): "FakeQuantize FakeConvert",
        delegated.PRODUCT: """
            MatMul Einsum Convolution GroupConvolution ConvolutionBackpropData GroupConvolutionBackpropData
            FullyConnected""",
        delegated.REDUCTION: """
            CumSum ReduceL1 ReduceL2 ReduceLogicalAnd ReduceLogicalOr ReduceMax ReduceMean ReduceMin ReduceProd
            ReduceSum TopK""",
        delegated.VIEW: "Broadcast Identity Reorder Reshape Squeeze Transpose Unsqueeze",
        delegated.SLICE: "Slice StridedSlice",
        delegated.MOVE: "Concat DepthToSpace Pad Reverse Roll ShuffleChannels SpaceToDepth Split Tile VariadicSplit",
        delegated.GATHER: "Gather GatherElements GatherND",
        delegated.SIZES: "ShapeOf",
        delegated.CREATION: "Eye Range",
    }
)
_SETTINGS = 16  # elements, up to which an operand after the first is a constant, as axes and sizes have to be


def as_attribute(text: str) -> Any:
    """An attribute of the XML as a number, a flag or a tuple of numbers, if it is one."""
    if "," in text:
        items = tuple(as_attribute(each.strip()) for each in text.split(","))
        return text if any(isinstance(each, str) for each in items) else items
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return {"true": True, "false": False}.get(text, text)


def _as_text(item: Any) -> str:
    if isinstance(item, tuple):
        return ",".join(map(_as_text, item))
    return str(item).lower() if isinstance(item, bool) else str(item)


def _delegate(node: Node, meta: Mapping[str, Any]) -> Kernel | None:
    if VERSION not in node.attrs or not engine.is_installed():
        return None
    return functools.partial(_run, node.op.partition("::")[2], node.attrs, len(node.outputs))


def _run(op: str, attrs: Mapping[str, Any], count: int, *operands: Any) -> Any:
    arrays = [np.asarray(each) for each in operands]
    if op == "ShapeOf":  # its operand need not travel
        return np.array(arrays[0].shape, np.int32 if attrs.get("output_type") == "i32" else np.int64)
    results = engine.CHILD.call(engine.run_one_op, *_model(op, attrs, count, arrays))
    return results[0] if count == 1 else tuple(results)


def _model(op: str, attrs: Mapping[str, Any], count: int, arrays: Sequence[np.ndarray]) -> tuple[str, bytes, list[Any]]:
    """The XML and the weights of a model that has one op with `count` results, and its inputs."""
    net = ElementTree.Element("net", name=op, version="11")
    layers, edges = ElementTree.SubElement(net, "layers"), ElementTree.SubElement(net, "edges")

    def add(kind: str, data: Mapping[str, Any], reads: Sequence[tuple[int, int]], makes: int) -> int:
        number, version = str(len(layers)), data.get(VERSION, "opset1")
        layer = ElementTree.SubElement(layers, "layer", id=number, name=f"{kind}_{number}", type=kind, version=version)
        ElementTree.SubElement(layer, "data", {key: _as_text(x) for key, x in data.items() if key != VERSION})
        given, made = ElementTree.SubElement(layer, "input"), ElementTree.SubElement(layer, "output")
        for at, (source, port) in enumerate(reads):
            ElementTree.SubElement(given, "port", id=str(at))
            ends = {"from-layer": source, "from-port": port, "to-layer": number, "to-port": at}
            ElementTree.SubElement(edges, "edge", {key: str(end) for key, end in ends.items()})
        for at in range(makes):
            ElementTree.SubElement(made, "port", id=str(len(reads) + at), precision="FP32")
        return int(number)

    weights, feeds, reads = b"", [], []
    for at, array in enumerate(arrays):
        data: dict[str, Any] = {
            "shape": array.shape,
            "element_type": "boolean" if array.dtype == bool else dtype_name(array.dtype),
        }
        if at and array.size <= _SETTINGS:
            reads.append((add("Const", data | {"offset": len(weights), "size": array.nbytes}, (), 1), 0))
            weights += array.tobytes() + bytes(-array.nbytes % 8)
        else:
            reads.append((add("Parameter", data, (), 1), 0))
            feeds.append(array)
    made = add(op, attrs, reads, count)
    for at in range(count):
        add("Result", {}, [(made, len(reads) + at)], 0)
    return ElementTree.tostring(net, "unicode"), weights, feeds


def _readable(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in attrs.items() if key != VERSION and (key, item) != ("auto_broadcast", "numpy")}


def _matmul_macs(node: Node, operands: Sequence[Any], result: Any) -> int:
    return math.prod(result) * operands[0][-2 if node.attrs.get("transpose_a") and len(operands[0]) > 1 else -1]


_MACS = {
    "MatMul": _matmul_macs,
    "Convolution": lambda node, operands, result: math.prod(result) * math.prod(operands[1][1:]),
    "GroupConvolution": lambda node, operands, result: math.prod(result) * math.prod(operands[1][2:]),
    "ConvolutionBackpropData": lambda node, operands, result: math.prod(operands[0]) * math.prod(operands[1][1:]),
    "GroupConvolutionBackpropData": lambda node, operands, result: math.prod(operands[0]) * math.prod(operands[1][2:]),
    "ScaledDotProductAttention": lambda node, operands, result: MACS["attention"](operands, result),
}


def find_op(name: str) -> Op:
    short = name.partition("::")[2]
    return record_of(name, _KINDS.get(short), "OpenVINO", delegate=_delegate, readable=_readable, macs=_MACS.get(short))
