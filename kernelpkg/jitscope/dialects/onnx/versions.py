"""Brings a node from one opset to a later one, with onnx's own converter."""

from __future__ import annotations

import onnx
from onnx import helper, numpy_helper, version_converter

from jitscope.dialects.onnx.protos import find_schema, opset_of, write_node, write_type
from jitscope.errors import Error
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Node
from jitscope.ops.shapes import Undecided


def at_opset(node: Node, opset: int, builder: Builder) -> Node:
    """The node that gives the results of one of an older `opset` in that of the builder's graph.

    `node` is the last that the builder has added. If it has to change, new nodes follow, and it is left unused.
    """
    target = opset_of(node.op, builder.graph.meta)
    old, new = find_schema(node.op, opset), find_schema(node.op, target)
    if old is None or new is None or old.since_version == new.since_version:
        return node
    given = [not (value.is_constant and value.constant is None) for value in node.inputs]
    proto = write_node(node.op, node.attrs, given, len(node.outputs), old)
    values = {f"in{at}": value for at, value in enumerate(node.inputs) if given[at]}
    try:
        inputs = [helper.make_value_info(name, write_type(value.type)) for name, value in values.items()]
        body = helper.make_graph([proto], "node", inputs, [onnx.ValueInfoProto(name=name) for name in proto.output])
        model = helper.make_model(body, opset_imports=[helper.make_opsetid("", opset)])
        converted = version_converter.convert_version(model, target).graph
    except (Undecided, RuntimeError, version_converter.ConvertError) as error:
        raise Error(f"onnx cannot bring it from opset {opset} to {target}. {error}") from error
    if len(converted.node) == 1 and not converted.initializer and converted.node[0].attribute == proto.attribute:
        return node
    values |= {x.name: builder.constant(numpy_helper.to_array(x), f"{node.name}/c") for x in converted.initializer}
    made = node
    for each in converted.node:
        attrs = {x.name: _literal(helper.get_attribute_value(x)) for x in each.attribute}
        if each.op_type == "Constant" and "value" in attrs:
            values[each.output[0]] = builder.constant(attrs["value"], f"{node.name}/c")
            continue
        operands = [values[name] if name else builder.constant(None) for name in each.input]
        made = builder.node(f"onnx::{each.op_type}", operands, attrs, outputs=[f"{node.name}/out"] * len(each.output))
        values.update(zip(each.output, made.outputs, strict=True))
    made.name, node.name = node.name, made.name
    for value, like in zip(made.outputs, node.outputs, strict=True):
        value.name, like.name, value.type = like.name, value.name, like.type
    return made


def _literal(value: object) -> object:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return (
        tuple(map(_literal, value))
        if isinstance(value, list)
        else value.decode()
        if isinstance(value, bytes)
        else value
    )
