"""From a `ModelProto` to a graph.

Passes rewrite on the strength of types, and the shapes that a file declares for inner values and outputs are often
stale: they outlive a change of the batch size. So the file gives the types of the inputs, which executors check, and
dtypes; every other shape is inferred. An opaque node, which never runs, keeps the shapes that are declared for it.
"""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto

from jitscope.analysis.inference import infer_types
from jitscope.base.dtypes import is_float
from jitscope.dialects.onnx import ops
from jitscope.dialects.onnx.protos import misfit, mixed_dtypes, prefix_of, read_type, text
from jitscope.errors import LoadError, suggest
from jitscope.importers.onnx import control
from jitscope.importers.onnx.functions import Attributes, Functions, attributes_of, check_limits
from jitscope.importers.onnx.header import Header
from jitscope.importers.onnx.order import in_order, label
from jitscope.importers.onnx.origins import origin_of
from jitscope.importers.onnx.survey import Survey, given_names
from jitscope.importers.onnx.tensors import Tensors
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.builder import Builder, frozen
from jitscope.ir.graph import Block, Graph, Leeway, Names, Node, Value
from jitscope.ir.types import ANY, Tensor, Type, refine, type_of
from jitscope.ops.record import OPS, Effect

_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": np.object_}


def convert(model: onnx.ModelProto, name: str, path: Path | None, *, strict: bool = True) -> Graph:
    """The graph of a model. `name` is what errors call it, and external data is looked for beside `path`.

    Unless it is `strict`, each bad place becomes an `invalid` node, with a notice, and the rest loads as usual.
    """
    if not model.HasField("graph"):
        raise LoadError(f"{name} holds no graph: it is cut off, or it is some other protobuf, such as one tensor.")
    try:
        return _Converter(model, path, strict).run()
    except LoadError as error:
        hint = " To look at it all the same, load it with strict=False." if isinstance(error, BadPlace) else ""
        raise LoadError(f"{name} cannot be loaded: {error}{hint}") from error.__cause__


class BadPlace(LoadError):
    """A fault in one node or one value, around which the rest of a model can be read."""


class _FileNames:
    """Keeps the file's names for their owners: made-up names avoid them, and the main graph has the first pick."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.free: dict[bool, dict[str, str]] = {}  # each name to itself, so that the graph holds one copy of it

    def reserve(self, main: set[str], nested: set[str]) -> None:
        self.free[True] = {name: name for name in map(text, main) if name}
        self.free[False] = {name: name for name in map(text, nested) if name and name not in self.free[True]}
        self.names.taken.update(*self.free.values())

    def take(self, wanted: str, in_main: bool) -> str:
        return self.free[in_main].pop(wanted, None) or self.names.claim(wanted)


@dataclasses.dataclass
class _Context:
    """Where nodes are being read: one graph, or the body of one call of a local function."""

    values: ChainMap[str, Value | None]
    declared: dict[str, Type]
    depth: int = 0
    given: Attributes = dataclasses.field(default_factory=dict)  # the attributes of the call
    prefix: str = ""  # of names in a function's body
    scope: str = ""  # of the call
    outer_scope: str = ""  # of the node that holds the subgraph


def _declared(*groups: Iterable[ValueInfoProto]) -> dict[str, Type]:
    return {value.name: read_type(value.type) for group in groups for value in group}


def _join(*parts: str) -> str:
    return "/".join(filter(None, parts))


class _Converter:
    def __init__(self, model: onnx.ModelProto, path: Path | None, strict: bool) -> None:
        self.model, self.strict = model, strict
        self.functions = Functions(model)
        self.header = Header(model)
        self.tensors = Tensors(path)
        self.graph = Graph(text(model.graph.name) or (path.stem if path else "model"))
        self.builder = Builder(self.graph)
        imports = (*(each for function in model.functions for each in function.opset_import), *model.opset_import)
        self.opsets = {prefix_of(each.domain): each.version for each in imports}
        self.used: dict[str, int] = {}
        self.notices: dict[str, None] = {}
        self.declared: dict[Value, Type] = {}
        self.weights: list[Node] = []
        self.flaws: list[str] = []
        self.random_keys, self.count = itertools.count(), itertools.count(1)
        self.value_names, self.node_names = _FileNames(self.graph.value_names), _FileNames(self.graph.node_names)

    def survey(self) -> Survey:
        """Check the model against the limits, and reserve its names."""
        proto = self.model.graph
        check_limits(len(proto.node), 0)
        survey = Survey(proto.node)
        if survey.has_subgraphs or self.model.functions:
            self.functions.check_size(proto.node)
        self.value_names.reserve(survey.outputs | given_names(proto), survey.inner_values)
        self.node_names.reserve(survey.node_names, survey.inner_node_names)
        return survey

    def run(self) -> Graph:
        graph, proto = self.graph, self.model.graph
        survey = self.survey()
        context = _Context(ChainMap(), _declared(proto.value_info, proto.output))
        weights = {each.name for each in proto.initializer} | {each.values.name for each in proto.sparse_initializer}
        for info in proto.input:
            if info.name not in weights and info.name not in context.values:
                kind = read_type(info.type)
                value = context.values[info.name] = Value(self.value_name(info.name or "input", context), kind)
                graph.inputs.append(value)
        graph.body.end.set_inputs(self.body(proto, context, survey))
        for weight in self.weights:
            weight.scope = next((user.scope for user in weight.output.users()), "")
        graph.meta = {"format": "onnx", "opsets": self.opsets | self.used}
        if notices := (*self.notices, *self.tensors.absent.values()):
            graph.meta["notices"] = notices
        self.infer()
        self.flaws += filter(None, (mixed_dtypes(node, graph.meta) for node in graph.nodes()))
        for info, value in zip(proto.output, graph.outputs, strict=True):
            declared = getattr(read_type(info.type), "dtype", None)
            if declared is not None and value.dtype is not None and is_float(declared) and declared != value.dtype:
                self.flaws.append(f"The output {value.name!r} is declared as {declared}, and is {value.dtype}.")
        names = (size for value in graph.inputs for size in value.shape or () if isinstance(size, str))
        graph.leeway = Leeway(frozenset(text(x.name) for x in proto.input if x.name in weights), frozenset(names))
        graph.header = self.header.serialized()
        if self.flaws:
            graph.meta["flaws"] = tuple(self.flaws)
        return graph

    def infer(self) -> None:
        stacks = [node for node in self.graph.nodes() if node.op == control.STACK]
        learnt = True
        while learnt:
            infer_types(self.graph)
            learnt = sum(map(control.describe_steps, stacks)) > 0
            for value, kind in self.declared.items():  # a declared dtype fills in only where inference finds none
                found = value.type
                if isinstance(kind, Tensor) and (found == ANY or (isinstance(found, Tensor) and found.dtype is None)):
                    value.type = refine(found, Tensor(kind.dtype))
                    learnt = learnt or value.type != found
            self.declared = {}

    # Graphs

    def body(self, proto: GraphProto, context: _Context, survey: Survey | None = None) -> list[Value]:
        for tensor in proto.initializer:
            self.weight(tensor.name, partial(self.tensors.dense, tensor), context)
        for sparse in proto.sparse_initializer:
            self.weight(sparse.values.name, partial(self.tensors.sparse, sparse), context)
        self.nodes(proto.node, context, survey)
        self.header.add_values(proto, context.values.maps[0])
        return [self.read(value.name, context, "its output") or self.none() for value in proto.output]

    def subgraph(self, proto: GraphProto, args: Sequence[Value], outer: _Context) -> list[Value]:
        """Add the nodes of a subgraph where the builder stands, and give its results."""
        build, weights = self.builder, {tensor.name for tensor in proto.initializer}
        scope, source = build.scope, build.source
        inputs = proto.input if len(proto.input) == len(args) else [x for x in proto.input if x.name not in weights]
        if len(inputs) != len(args):
            raise LoadError(f"its subgraph {proto.name!r} has {len(inputs)} inputs, and is given {len(args)}.")
        values = outer.values.new_child({info.name: value for info, value in zip(inputs, args, strict=True)})
        declared = _declared(proto.value_info, proto.output)
        context = dataclasses.replace(outer, values=values, declared=declared, depth=outer.depth + 1, outer_scope=scope)
        for info, value in zip(inputs, args, strict=True):
            value.name = self.value_name(info.name or "input", context)
            self.declared[value] = read_type(info.type)
        results = self.body(proto, context)
        build.scope, build.source = scope, source
        return results

    def nodes(self, nodes: Sequence[NodeProto], context: _Context, survey: Survey | None = None) -> None:
        if not (survey or Survey(nodes)).is_sorted(context.values.__contains__):
            try:
                nodes = in_order(nodes, context.values.__contains__)
            except LoadError as error:  # in the file's own order, one node of the cycle reads what nothing has defined
                self.note(error)
            else:
                self.notices["The model lists some nodes before those that feed them, so its nodes were sorted."] = None
        for node in nodes:
            check_limits(next(self.count), context.depth)  # a graph that is passed to a function may be used many times
            self.node(node, context)

    # Values

    def value_name(self, name: str, context: _Context) -> str:
        return self.value_names.take(context.prefix + text(name), not context.depth)

    def read(self, name: str, context: _Context, reader: str) -> Value | None:
        if name and name not in context.values:
            hint = suggest(text(name), map(text, context.values)) if self.strict else ""
            self.invalid(LoadError(f"nothing defines {name!r}, {reader}.{hint}"), "missing", (), [name], context)
        return context.values[name] if name else None

    def note(self, error: LoadError) -> str:
        """Raise an error if the model is read strictly, and else make it a notice."""
        if self.strict:
            raise BadPlace(str(error)) from error.__cause__
        self.notices[problem := str(error)[:1].upper() + str(error)[1:]] = None
        return problem

    def invalid(
        self, error: LoadError, was: str, inputs: Iterable[Value], outputs: Iterable[str], context: _Context
    ) -> Node:
        """Add a node that marks a bad place, and gives the values that should have been made there."""
        node = Node("invalid", "", inputs, {"was": was, "problem": self.note(error)})
        for name in filter(None, outputs):
            node.outputs.append(Value(self.value_name(name, context), context.declared.get(name, ANY), node))
            context.values[name] = node.outputs[-1]
        node.name = self.graph.node_names.claim(node.outputs[0].name if node.outputs else was)
        node.scope, node.source = self.builder.scope, self.builder.source
        self.builder.place(node)
        return node

    def none(self) -> Value:
        return self.builder.constant(None, "omitted")

    def weight(self, name: str, read: Callable[[], Any], context: _Context) -> None:
        try:
            array = read()
        except LoadError as error:
            self.invalid(error, "weight", (), [name], context)
            return
        value = Value(self.value_name(name or "weight", context), type_of(array))
        value.node = node = Node("constant", self.graph.node_names.claim(value.name), (), {"value": array})
        node.outputs.append(value)
        self.builder.place(node)
        self.weights.append(node)
        context.values[name] = value

    def define(self, names: Iterable[str], values: Sequence[Value | None], context: _Context) -> None:
        for name, value in zip(names, values, strict=False):
            if name:
                context.values.maps[0][name] = value
                if value is not None and name in context.declared:
                    self.declared[value] = context.declared[name]

    # Nodes

    def node(self, proto: NodeProto, context: _Context) -> None:
        build, prefix = self.builder, prefix_of(proto.domain)
        scope, build.source = origin_of(proto)
        build.scope = _join(context.scope, scope) if scope else context.outer_scope or context.scope
        near = context.values.maps[0]
        inputs = [near.get(x) or self.read(x, context, f"an input of the node {label(proto)}") for x in proto.input[:]]
        attributes = attributes_of(proto, context.given) if proto.attribute else {}
        if (function := self.functions.called_by(proto)) is not None:
            self.call(proto, function, inputs, attributes, context)
            return
        if prefix == "onnx" and prefix not in self.opsets and self.model.ir_version >= 3:
            raise LoadError("it gives no version for ONNX's own ops in opset_import, so it may be cut off.")
        op = sys.intern(f"{prefix}::{text(proto.op_type)}")
        opset = self.used.setdefault(prefix, self.opsets.get(prefix, 1))
        try:
            attrs = {name: self.attribute(attribute) for name, attribute in attributes.items()}
            if (lower := control.lowering(op, opset, inputs)) is not None:
                node, results = lower(control.Control(build, partial(self.subgraph, outer=context), inputs, attrs))
                self.lowered(proto, node, results, context)
            else:
                node = self.plain(proto, op, inputs, _constant(attrs) if op == "onnx::Constant" else attrs, context)
            self.header.add_node(proto, node.name, attributes)
        except LoadError as error:
            fault = LoadError(f"in the {proto.op_type} node {label(proto)}, {error}")
            fault.__cause__ = error.__cause__
            check_limits(next(self.count), context.depth)  # a limit that was reached inside the node is no bad place
            node = self.invalid(fault, text(proto.op_type), filter(None, inputs), proto.output, context)
            node.name = self.node_name(proto, node.outputs, context) if proto.name else node.name

    def attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
            return attribute.g if attribute.type == AttributeProto.GRAPH else list(attribute.graphs)
        if attribute.type == AttributeProto.UNDEFINED:
            raise LoadError(f"the attribute {attribute.name!r} has no type.")
        return self.tensors.attribute(attribute)

    def node_name(self, proto: NodeProto, outputs: Sequence[Value], context: _Context) -> str:
        if proto.name:
            return self.node_names.take(context.prefix + text(proto.name), not context.depth)
        return self.graph.node_names.claim(outputs[0].name if outputs else text(proto.op_type))

    def plain(
        self, proto: NodeProto, op: str, inputs: list[Value | None], attrs: dict[str, Any], context: _Context
    ) -> Node:
        names = proto.output[:]
        while inputs and inputs[-1] is None:
            inputs.pop()
        while len(names) > 1 and not names[-1]:
            names.pop()
        if op == "onnx::Constant" and (inputs or len(names) != 1):
            raise LoadError("it should have no inputs and one output.")
        if problem := misfit(op, self.used[op.partition("::")[0]], inputs, attrs, len(names)):
            if not self.strict:
                raise LoadError(problem)
            self.flaws.append(f"In the {proto.op_type} node {label(proto)}, {problem}")
        for name in names:
            if name and name in context.values.maps[0]:
                self.flaws.append(f"The node {label(proto)} defines {text(name)!r} a second time.")
        blocks = self.blocks(attrs, context) if attrs else ()
        record = OPS.get(op) or ops.find_op(op)
        if record is not None and record.effect is Effect.RANDOM:
            attrs[RANDOM_KEY] = (next(self.random_keys),)
        node = Node(op, "", [value or self.none() for value in inputs], attrs)
        for name in names:
            kind = context.declared.get(name, ANY) if record is None else ANY
            node.outputs.append(Value(self.value_name(name or "unused", context), kind, node))
        node.name, node.blocks = self.node_name(proto, node.outputs, context), blocks
        node.scope, node.source = self.builder.scope, self.builder.source
        for block in blocks:
            block.owner = node
        self.builder.place(node)
        self.define(names, node.outputs, context)
        return node

    def blocks(self, attrs: dict[str, Any], context: _Context) -> tuple[Block, ...]:
        """The subgraphs of an op that has no `if` or `loop` form. Each attribute is left with its blocks' numbers."""
        blocks: list[Block] = []
        for name, value in attrs.items():
            if isinstance(value, GraphProto | list):
                graphs = value if isinstance(value, list) else [value]
                attrs[name] = ", ".join(f"block {len(blocks) + at}" for at in range(len(graphs)))
                for graph in graphs:
                    blocks.append(Block(Value("", read_type(info.type)) for info in graph.input))
                    with self.builder.inside(blocks[-1]) as block:
                        block.end.set_inputs(self.subgraph(graph, block.inputs, context))
        return tuple(blocks)

    def lowered(self, proto: NodeProto, node: Node, results: list[Value], context: _Context) -> None:
        if len(results) < len(proto.output):
            raise LoadError(f"it has {len(proto.output)} outputs, and its subgraph gives {len(results)}.")
        for name, value in zip(proto.output, results, strict=False):
            value.name = self.value_name(name or "unused", context)
        node.name = self.node_name(proto, results, context)
        self.define(proto.output, results, context)

    def call(
        self, proto: NodeProto, function: FunctionProto, inputs: list[Value | None], given: Attributes, outer: _Context
    ) -> None:
        """Inline a local function. Its nodes stand in a scope that is named after the call."""
        if len(inputs) > len(function.input) or len(proto.output) > len(function.output):
            raise LoadError(f"the node {label(proto)} has more inputs or outputs than its function {function.name!r}.")
        name = self.node_names.take(outer.prefix + text(proto.name or function.name), not outer.depth)
        context = _Context(
            ChainMap(dict(itertools.zip_longest(function.input, inputs))),
            _declared(function.value_info),
            depth=outer.depth + 1,
            given={each.name: each for each in function.attribute_proto} | dict(given),
            prefix=f"{name}/",
            scope=_join(self.builder.scope, name.rpartition("/")[2]),
        )
        self.nodes(function.node, context)
        self.header.add_values(function, {key: x for key, x in context.values.items() if key not in function.input})
        results = [self.read(each, context, f"an output of the function {function.name!r}") for each in function.output]
        renamed = set(inputs)
        for at, (wanted, value) in enumerate(zip(proto.output, results, strict=False)):
            if wanted and value is not None:
                if value in renamed:  # it has a name outside the function already
                    results[at] = value = self.builder.op("onnx::Identity", value)
                value.name = self.value_name(wanted, outer)
                renamed.add(value)
        self.define(proto.output, results, outer)


def _constant(attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a `Constant`, whichever way it spells its value."""
    if len(attrs) == 1:
        ((name, value),) = attrs.items()
        dtype = _CONSTANT_DTYPES.get(name.removeprefix("value_").removesuffix("s"))
        if dtype is not None and not isinstance(value, GraphProto | list):
            try:
                return {"value": frozen(np.array(value, dtype))}
            except (ValueError, TypeError):
                pass
        elif name in ("value", "sparse_value") and isinstance(type_of(value), Tensor):
            return {"value": value}
    raise LoadError(f"it should have one attribute that holds its value, and has {list(attrs)}.")
