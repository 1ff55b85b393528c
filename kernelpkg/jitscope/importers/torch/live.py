"""Reads the graphs and the attributes of TorchScript modules and functions from torch."""

from __future__ import annotations

import functools
from typing import Any

import torch

from jitscope.dialects.aten import schemas
from jitscope.dialects.aten.dtypes import BY_NAME
from jitscope.dialects.aten.tensors import name_of
from jitscope.importers.torch.origins import source_in_range
from jitscope.importers.torch.syntax import Body, Step, Variable
from jitscope.ir.types import ANY, Tensor, Type

_CALLS = ("prim::CallFunction", "prim::CallMethod")
_MKLDNN_CONSTANT = "prim::ConstantMKLDNNTensor"
_PLAIN_ATTRIBUTES = ("s", "i", "f", "is", "fs", "ss")


def is_module(value: Any) -> bool:
    return isinstance(value, torch._C.ScriptModule)


@functools.cache
def _schema(text: str) -> Any:
    """The registered schema, which also knows which of its integers are dtypes."""
    if text == "(no schema)":
        return None
    op, _, overload = text.partition("(")[0].partition(".")
    return schemas.schemas_of(op).get(overload) or torch._C.parse_schema(text)


def _inlined(graph: Any, call: Any) -> Body | None:
    """The callee of a function or of a method of a class, which Python can reach only through torch's inliner."""
    alone = torch._C.Graph()
    inputs = [alone.addInput().setType(value.type()) for value in call.inputs()]
    if call.kind() == "prim::CallFunction":
        inputs[0] = alone.appendNode(alone.createClone(call.inputsAt(0).node(), None)).output()
    given = iter(inputs)
    for value in alone.appendNode(alone.createClone(call, lambda _: next(given))).outputs():
        alone.registerOutput(value)
    torch._C._jit_pass_inline(alone)
    remaining = [node for node in alone.nodes() if node.kind() != "prim::Constant"]
    return None if [node.kind() for node in remaining] == [call.kind()] else read_graph(alone)


def _attributes(node: Any) -> dict[str, Any]:
    kind = node.kind()
    if kind == "prim::Constant":
        output = node.output()
        return {"name": node.s("name")} if node.hasAttribute("name") else {"value": output.toIValue()}
    if kind == _MKLDNN_CONSTANT:
        return {"value": node.t("value").to_dense()}
    if kind == "prim::PythonOp":
        return {"name": node.pyname()}
    if kind == "prim::isinstance":
        return {"types": tuple(each.str() for each in node.tys("types"))}
    names = [name for name in node.attributeNames() if node.kindOf(name) in _PLAIN_ATTRIBUTES]
    found = {name: getattr(node, node.kindOf(name))(name) for name in names}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in found.items()}


def read_graph(graph: Any) -> Body:
    """A graph as plain data. The shapes that a trace saw are left out, since it runs on others too."""
    variables: dict[int, Variable] = {}

    def declare(value: Any) -> Variable:
        kind = value.type()
        variables[value.unique()] = Variable(value.debugName(), "Tensor" if kind.kind() == "TensorType" else kind.str())
        return variables[value.unique()]

    def step(node: Any) -> Step:
        inputs, blocks = [variables[value.unique()] for value in node.inputs()], list(map(body, node.blocks()))
        made = Step(node.kind(), inputs, list(map(declare, node.outputs())), _attributes(node), blocks)
        made.kind = "prim::Constant" if made.kind == _MKLDNN_CONSTANT else made.kind
        if node.hasAttribute("Subgraph"):
            made.blocks = [read_graph(node.g("Subgraph"))]
        if made.kind in _CALLS:
            made.inlined = functools.cache(functools.partial(_inlined, graph, node))
        if made.kind not in ("prim::Constant", "prim::GetAttr"):
            made.source, made.schema = source_in_range(node.sourceRange()), _schema(node.schema())
        return made

    def body(block: Any) -> Body:
        made = Body(list(map(declare, block.inputs())), list(map(step, block.nodes())))
        return made.close([variables[value.unique()] for value in block.outputs()])

    return body(graph)


def input_types(function: Any, owner: Any) -> list[Type]:
    """The dtype and the rank of each tensor that a trace was made with. A saved trace has lost them."""
    kinds = [value.type() for value in function.graph.inputs()][owner is not None :]
    return [
        Tensor(BY_NAME.get(name_of(kind.dtype())), (None,) * kind.dim())
        if kind.kind() == "TensorType" and kind.dim() is not None
        else ANY
        for kind in kinds
    ]
