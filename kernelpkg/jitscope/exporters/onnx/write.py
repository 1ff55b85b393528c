"""From a graph of `onnx::` nodes back to a `ModelProto`.

`if` and `loop` become `If` and `Loop`, so a `Scan` comes back as a `Loop`. Local functions stay inlined.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from jitscope.dialects.onnx.protos import OWN_PREFIXES, STACK, find_schema, opset_of, split_op, write_node, write_type
from jitscope.errors import Error
from jitscope.exporters.onnx.restore import restore
from jitscope.ir.graph import CONSTANT_OPS, Block, Graph, Names, Node, Value
from jitscope.ir.types import Tensor, Type
from jitscope.ops.shapes import Undecided

_OTHER_PREFIXES = OWN_PREFIXES - {"onnx"}
_INLINE, _PAGE = 1024, 1 << 16  # bytes: a weight that stays in the model; the alignment at which one can be mapped
_OPTIONAL_INPUTS = 4
"""Before this IR version every weight had to be listed as an input, and runtimes take those for constants."""

_STEP, _FLAG = Tensor(np.dtype(np.int64), ()), Tensor(np.dtype(bool), ())


class NotOnnx(Error):
    """A graph has a node or a value for which ONNX has no form."""


def is_onnx_op(node: Node) -> bool:
    prefix, separator, _ = node.op.partition("::")
    return bool(separator) and prefix not in _OTHER_PREFIXES and not node.blocks


def write_model(graph: Graph, data: tuple[BinaryIO, str] | None = None, *, weights: bool = True) -> onnx.ModelProto:
    """The model of a graph of ONNX's ops. Large weights go to `data`, a file and its name, if that is given."""
    writer, model = _Writer(graph, data, weights), onnx.ModelProto.FromString(graph.header)
    was, inputs = model.graph, [_info(value.name, value.type) for value in graph.inputs]
    body = writer.graph_of(graph.name, graph.body, inputs, graph.outputs)
    if graph.header:
        restore(body, was, graph)
    if untyped := [info.name for info in body.input if not info.HasField("type")]:
        raise NotOnnx(f"The input {untyped[0]!r} of {graph.name} is not an array of a known dtype.")
    declared = {each.domain: each.version for each in model.opset_import if each.domain != "ai.onnx"}
    opsets = declared | {split_op(op)[0]: opset_of(op, graph.meta) for op in writer.domains.values()}
    model.ClearField("opset_import")
    model.opset_import.extend(helper.make_opsetid(*each) for each in opsets.items())
    overridable = graph.leeway.weights & writer.weight_names
    if model.ir_version < _OPTIONAL_INPUTS and overridable != writer.weight_names:
        model.ir_version, overridable = _OPTIONAL_INPUTS, frozenset()
    if opsets != declared or model.ir_version < 3:
        least = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
        model.ir_version = max(least, model.ir_version)
    if overridable:
        _list_as_inputs(body, was, overridable)
    if not graph.header:
        model.producer_name = "jitscope"
    model.graph.CopyFrom(body)
    return model


def _list_as_inputs(body: onnx.GraphProto, was: onnx.GraphProto, weights: frozenset[str]) -> None:
    """List some weights among the inputs again, in the places that they had in the file."""
    places = {info.name: at for at, info in enumerate(was.input)}
    inputs = [*body.input, *(info for info in was.input if info.name in weights)]
    ordered = onnx.GraphProto(input=sorted(inputs, key=lambda info: places.get(info.name, len(places))))
    body.ClearField("input")
    body.MergeFrom(ordered)


def _info(name: str, kind: Type) -> onnx.ValueInfoProto:
    try:
        return helper.make_value_info(name, write_type(kind))
    except Undecided:
        return onnx.ValueInfoProto(name=name)


def _is_absent(value: Value) -> bool:
    return value.is_constant and value.constant is None


class _Writer:
    def __init__(self, graph: Graph, data: tuple[BinaryIO, str] | None, weights: bool) -> None:
        self.graph, self.data, self.weights = graph, data, weights
        self.names = Names(value.name for value in graph.values())
        self.domains = {"": "onnx::Identity"}  # each with one of its ops
        self.weight_names: set[str] = set()
        self.proto = onnx.GraphProto()

    def graph_of(
        self, name: str, block: Block, inputs: Sequence[onnx.ValueInfoProto], results: Sequence[Value]
    ) -> onnx.GraphProto:
        outer, self.proto = self.proto, onnx.GraphProto(name=name, input=inputs)
        for node in block:
            self.node(node)
        made = {name for node in self.proto.node for name in node.output}
        for value in results:
            name = value.name
            # The model's outputs are known by name. A subgraph must make each of its own, and only once.
            if block is not self.graph.body and name not in made:
                name = self.add("Identity", [name], self.names.claim(name))
            made.discard(name)
            self.proto.output.append(_info(name, _FLAG if value.is_constant and value.constant is True else value.type))
        proto, self.proto = self.proto, outer
        return proto

    def add(self, op_type: str, inputs: Sequence[str], output: str, **attrs: Any) -> str:
        self.proto.node.append(helper.make_node(op_type, inputs, [output], **attrs))
        return output

    def weight(self, name: str, array: Any) -> str:
        self.weight_names.add(name)
        if not self.weights:
            return name
        tensor = numpy_helper.from_array(np.asarray(array), name)
        if self.data is not None and np.size(array) > _INLINE and tensor.HasField("raw_data"):
            file, location = self.data
            file.write(bytes(-file.tell() % _PAGE))
            external_data_helper.set_external_data(tensor, location, file.tell(), file.write(tensor.raw_data))
            tensor.ClearField("raw_data")
        self.proto.initializer.append(tensor)
        return name

    def node(self, node: Node) -> None:
        inputs = ["" if _is_absent(value) else value.name for value in node.inputs]
        outputs = [value.name for value in node.outputs]
        if node.op in CONSTANT_OPS:
            self.constant(node)
        elif node.op == "if":
            then, other = (self.graph_of(node.name, block, [], block.outputs) for block in node.blocks)
            self.proto.node.append(
                helper.make_node("If", inputs, outputs, node.name, then_branch=then, else_branch=other)
            )
        elif node.op == "loop":
            self.loop(node, inputs, outputs)
        elif is_onnx_op(node) and not any(isinstance(x.constant, int | float) for x in node.inputs if x.is_constant):
            self.domains.setdefault(split_op(node.op)[0], node.op)
            schema = find_schema(node.op, opset_of(node.op, self.graph.meta))
            proto = write_node(node.op, node.attrs, [], 0, schema)
            proto.name = node.name
            proto.input.extend(inputs)
            proto.output.extend(outputs)
            self.proto.node.append(proto)
        elif not self.scaffolding(node, inputs, outputs):
            raise NotOnnx(f"The {node.op} node {node.name!r} has no form in ONNX.")

    def constant(self, node: Node) -> None:
        value = node.attrs["value"]
        if node.op == "onnx::Constant" and isinstance(value, np.ndarray):
            self.add("Constant", [], node.output.name, name=node.name, value=numpy_helper.from_array(value))
        elif isinstance(value, np.ndarray | np.generic | int):
            self.weight(node.output.name, value)
        elif value is not None and any(user.op != "full" for user in node.output.users()):
            raise NotOnnx(f"The constant {node.name!r} is not an array that is at hand.")

    def loop(self, node: Node, inputs: list[str], outputs: list[str]) -> None:
        (block,) = node.blocks
        appends = [inner for inner in block if inner.op == "method.append"]
        stacks = [[user for user in each.inputs[0].users() if user.op == STACK] for each in appends]
        if any(len(found) != 1 for found in stacks):
            raise NotOnnx(f"The loop {node.name!r} fills a list that is not stacked.")
        step, *carried = block.inputs
        ports = [
            _info(step.name, _STEP),
            _info(self.names.claim("go"), _FLAG),
            *(_info(x.name, x.type) for x in carried),
        ]
        body = self.graph_of(node.name, block, ports, [*block.outputs, *(each.inputs[1] for each in appends)])
        gathered = [found[0].output.name for found in stacks]
        self.proto.node.append(helper.make_node("Loop", inputs, [*outputs, *gathered], node.name, body=body))

    def scaffolding(self, node: Node, inputs: list[str], outputs: list[str]) -> bool:
        """Write one of the core ops that the importer and the passes put among ONNX's. Gives whether it is one."""
        if node.op in ("copy", "method.item", "range") and len(inputs) == 1:
            self.add("Identity", inputs, outputs[0])
        elif node.op == "full" and node.inputs[0].is_constant and node.inputs[0].constant in ((), (1,)):
            shape = self.weight(self.names.claim("shape"), np.array(node.inputs[0].constant, np.int64))
            self.add("Reshape", [inputs[1], shape], outputs[0])
        elif node.op == "size" and "axis" in node.attrs:
            shape = self.add("Shape", inputs, self.names.claim("shape"))
            self.add("Gather", [shape, self.weight(self.names.claim("axis"), np.int64(node.attrs["axis"]))], outputs[0])
        elif node.op == "getitem" and node.parent is not None and node.inputs[1] is node.parent.blocks[0].inputs[0]:
            self.add("Gather", inputs, outputs[0])
        elif node.op == STACK:  # the loop itself gives this
            return not node.attrs.get("axis") and not node.attrs.get("reverse")
        elif node.op == "method.append":
            return node.parent is not None and node.parent.op == "loop"
        else:
            return node.op == "list" and all(user.op in ("method.append", STACK) for user in node.output.users())
        return True
