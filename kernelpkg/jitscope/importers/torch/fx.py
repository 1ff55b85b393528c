"""From an `ExportedProgram`, or an fx graph of `aten` ops, to a graph.

torch has worked out every shape for the inputs that it was given, so those are the values' types, and the executors
check the inputs. Results are the flat list of the program's outputs.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from jitscope.dialects.aten import tensors
from jitscope.dialects.aten.dtypes import BY_NAME
from jitscope.importers.torch.autocast import with_casts
from jitscope.importers.torch.conditions import add_checks
from jitscope.importers.torch.emit import Emitter, Entry, Store, settle
from jitscope.importers.torch.origins import scope_of, source_in_traceback
from jitscope.importers.torch.program import AnyModule, Program, live_conditions, live_program
from jitscope.ir import types
from jitscope.ir.graph import Block, Graph, Node, Value
from jitscope.ir.literals import is_literal
from jitscope.ir.types import ANY, Dim, Tensor, Type
from jitscope.ops.numpy.elementwise import DUNDERS
from jitscope.ops.record import SPELLINGS

ON_SIZES: dict[Any, str] = {
    **{getattr(operator, f"__{dunder}__"): name for name, dunder in DUNDERS.items()},
    **{torch.sym_max: "py.max", torch.sym_min: "py.min", torch.sym_int: "py.int", torch.sym_float: "py.float"},
    **{torch.sym_not: "not", operator.not_: "not", torch.sym_sum: "py.sum", torch._sym_sqrt: "math.sqrt"},
    operator.getitem: "getitem",
}
"""The arithmetic of dynamic shapes is Python's own."""
_TRUE_BY_TYPES = "aten::_assert_tensor_metadata"
_GUARDS = "_guards_fn"
_SCALARS = {torch.SymBool: types.BOOL, torch.SymInt: types.INT, torch.SymFloat: types.FLOAT}


def is_aten_level(module: fx.GraphModule) -> bool:
    """Whether a graph calls torch's operators, as one from export or `make_fx` does, and not its Python functions."""
    nodes = [node for node in module.graph.nodes if node.op.startswith("call") and node.target != _GUARDS]
    operators = [isinstance(node.target, torch._ops.OperatorBase) for node in nodes]
    return any(operators) and all(
        is_operator or _python_op(node.target) for node, is_operator in zip(nodes, operators, strict=True)
    )


def _python_op(target: Any) -> str | None:
    if getattr(target, "__module__", "") in ("math", "builtins") and target in SPELLINGS:
        return SPELLINGS[target][0].name
    return ON_SIZES.get(target)


def from_program(program: Program | torch.export.ExportedProgram, name: str, *, live: bool) -> Graph:
    read = program if isinstance(program, Program) else live_program(program)
    store = Store(copy=live)
    return settle(store, lambda: Converter(name, "torch.export", store).program(read))


def from_module(module: fx.GraphModule, name: str, notices: Sequence[str] = ()) -> Graph:
    store = Store(copy=True)
    return settle(store, lambda: Converter(name, "torch.fx", store).module(module, notices))


def _dim(size: Any) -> Dim:
    """A size that depends on the data may differ between two runs of one loop, so it gets no name."""
    expression = size.node.expr if isinstance(size, torch.SymInt) else None
    if expression is None or expression.is_number:
        return int(size if expression is None else expression)
    return str(expression) if expression.is_symbol and str(expression).startswith("s") else None


def example_type(example: Any) -> Type:
    if isinstance(example, Type):
        return example
    if isinstance(example, torch.Tensor):
        dtype = tensors.dtype_of(example)
        return ANY if dtype is None else Tensor(dtype, tuple(map(_dim, example.shape)))
    return _SCALARS.get(type(example)) or (types.type_of(example) if type(example) in (bool, int, float) else ANY)


class Converter(Emitter):
    autocast: tuple[str, Any] | None = None  # the kind of device and the dtype, inside a region that has it on

    def program(self, program: Program) -> Emitter:
        module = program.module
        self.reserve({node.name for node in module.graph.nodes})
        self.notices |= dict.fromkeys(program.notices)
        entries: dict[str, Entry] = {}
        args: list[Entry] = []
        for node, port in zip(module.graph.find_nodes(op="placeholder"), program.inputs, strict=True):
            if port.kind == "user_input":
                args.append(self.input(node, entries))
            else:
                args.append(None if port.kind == "token" else self.store.hold(port.target, program.held[port.target]))
                entries[port.target] = args[-1]
        add_checks(self, program.conditions)
        outputs = []
        for result, port in zip(self.inline(module, args), program.outputs, strict=True):
            if port.kind.endswith("mutation"):
                self.node("aten::copy_", [entries[port.target], result], {}, ["write_back"])
            elif port.kind != "token":
                outputs.append(self.value(result))
        self.graph.body.end.set_inputs(outputs)
        return self

    def module(self, module: fx.GraphModule, notices: Sequence[str]) -> Emitter:
        self.reserve({node.name for node in module.graph.nodes})
        self.notices |= dict.fromkeys(notices)
        args = [self.input(node, {}) for node in module.graph.find_nodes(op="placeholder")]
        add_checks(self, live_conditions(module))
        self.graph.body.end.set_inputs(list(map(self.value, self.inline(module, args))))
        return self

    def input(self, node: fx.Node, entries: dict[str, Entry]) -> Value:
        """A number or None that the model was exported with is baked in, so no other may be given."""
        example = node.meta.get("val", ...)
        value = entries[node.name] = self.builder.add_input(self.own(node.name), example_type(example))
        if example is not ... and is_literal(example):
            self.graph.defaults[value.name] = example
            self.builder.node("expect", [value], {"value": example, "name": value.name}, outputs=0)
        return value

    def attribute(self, module: AnyModule, node: fx.Node, value: Any) -> Entry:
        return self.store.hold(str(node.target), value, (module, node.target))

    def module_names(self, paths: list[str]) -> list[str]:
        return [path.removeprefix("L['self']").lstrip(".") for path in paths]

    def inline(self, module: AnyModule, args: Sequence[Entry]) -> list[Entry]:
        """Add the nodes of a graph where the builder stands, and give its results."""
        build, (scope, source) = self.builder, (self.builder.scope, self.builder.source)
        env: dict[fx.Node, Entry] = dict(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))

        def entry(argument: Any) -> Entry:
            if isinstance(argument, list | tuple | dict):
                return tuple(map(entry, argument.values() if isinstance(argument, dict) else argument))
            if isinstance(argument, torch.dtype | torch.layout | torch.memory_format | torch.device):
                return BY_NAME.get(tensors.name_of(argument), tensors.name_of(argument))
            return env[argument] if isinstance(argument, fx.Node) else argument

        results: Entry = ()
        for node in module.graph.nodes:
            stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
            build.scope = scope_of(self.module_names([path for path, _ in stack.values()])) or scope
            build.source = source_in_traceback(node.meta.get("stack_trace") or "") or source
            if node.op == "get_attr":
                found = operator.attrgetter(str(node.target))(module)
                env[node] = found if isinstance(found, fx.GraphModule) else self.attribute(module, node, found)
            elif node.op == "output":
                results = entry(node.args[0])
            elif node.op != "placeholder" and node.target != _GUARDS:
                env[node] = self.convert(
                    node, node.target, entry(node.args), {k: entry(v) for k, v in node.kwargs.items()}
                )
        build.scope, build.source = scope, source
        return list(results) if isinstance(results, tuple) else [results]

    def convert(self, node: fx.Node, target: Any, args: tuple[Entry, ...], kwargs: dict[str, Entry]) -> Entry:
        if target is operator.getitem and isinstance(args[0], tuple) and is_literal(args[1]):
            return args[0][args[1]]
        if isinstance(target, torch._ops.OpOverload):
            return self.operator(node, target._schema, args, kwargs, node.meta.get("val"))
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self.higher_order(node, target.name(), args, kwargs)
        if (op := _python_op(target)) is not None:
            return self.results(self.node(op, args, {}, [self.own(node.name)]), node.meta.get("val"), several=False)
        name = target if isinstance(target, str) else getattr(target, "__name__", str(target))
        op, attrs = ("fx::module", {"target": name}) if node.op == "call_module" else (f"fx::{name}", {})
        return self.node(op, args, kwargs | attrs, [self.own(node.name)]).output

    def output_names(self, node: fx.Node, count: int, skipped: int = 0) -> list[str]:
        """The several results of a node are named after the `getitem` nodes that pick them."""
        picked = {user.args[1]: user.name for user in node.users if user.target is operator.getitem}
        return [self.own(picked.get(at + skipped, f"{node.name}.{at}")) for at in range(count)]

    def results(self, made: Node, example: Any, *, several: bool = True) -> Entry:
        examples = example if several and isinstance(example, list | tuple) else [example]
        for value, each in zip(made.outputs, examples, strict=False):
            value.type = example_type(each)
        return tuple(made.outputs) if several else made.outputs[0] if made.outputs else None

    def operator(
        self,
        node: fx.Node,
        schema: Any,
        args: Sequence[Entry],
        kwargs: dict[str, Entry],
        example: Any,
        skipped: int = 0,
    ) -> Entry:
        if schema.name == _TRUE_BY_TYPES:
            return None
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
        if self.autocast is not None:
            first = example[0] if isinstance(example, list | tuple) and example else example
            given = with_casts(self, schema, given, example_type(first), *self.autocast)
        count = len(schema.returns)
        if count == 1 and isinstance(example, list | tuple) and len(example) > 1:
            count = len(example)  # a list of a known length is as many outputs
        names = self.output_names(node, count, skipped) if count > 1 else [self.own(node.name)] * count
        return self.results(self.call(schema, given, names, self.own(node.name)), example, several=count > 1)

    # Ops that take graphs

    def block(self, inputs: Sequence[str], fill: Callable[[list[Value]], Sequence[Entry]]) -> Block:
        block = Block(self.builder.value(name) for name in inputs)
        with self.inside(block):
            block.end.set_inputs([self.value(entry) for entry in fill(block.inputs)])
        return block

    def control(self, node: fx.Node, op: str, inputs: Sequence[Entry], blocks: Sequence[Block], count: int) -> Entry:
        values, names = list(map(self.value, inputs)), self.output_names(node, count)
        made = self.builder.node(op, values, outputs=names, blocks=blocks, name=self.own(node.name))
        return self.results(made, node.meta.get("val") if op == "if" else None)

    def higher_order(self, node: fx.Node, name: str, args: tuple[Entry, ...], kwargs: dict[str, Entry]) -> Entry:
        graphs = [each for each in args if isinstance(each, AnyModule)]
        if name in ("wrap_with_set_grad_enabled", "wrap_with_autocast", "invoke_subgraph"):
            count = len(graphs[0].graph.find_nodes(op="placeholder"))
            outer = self.autocast
            if name == "wrap_with_autocast":
                self.autocast = (args[0], args[1]) if args[2] else None
            results = self.inline(graphs[0], args[len(args) - count :])
            self.autocast = outer
            return tuple(results)
        if name == "with_effects" and isinstance(args[1], torch._ops.OpOverload):
            example = node.meta.get("val", (None, None))[1:] or (None,)
            found = self.operator(node, args[1]._schema, args[2:], kwargs, example if example[1:] else example[0], 1)
            return (None, *found) if isinstance(found, tuple) else (None, found)
        if name == "cond":
            blocks = [self.block((), lambda _, side=side: self.inline(side, args[3])) for side in graphs]  # type: ignore[misc]
            return self.control(node, "if", args[:1], blocks, len(blocks[0].outputs))
        if name == "while_loop":
            return self.while_loop(node, *args)
        if name == "map_impl":
            return self.map(node, *args)
        blocks = [self.subgraph(each) for each in graphs]
        flat = [item for each in (*args, *kwargs.values()) for item in (each if isinstance(each, tuple) else (each,))]
        inputs = [str(x) if isinstance(x, torch._ops.OperatorBase) else x for x in flat if not isinstance(x, AnyModule)]
        example = node.meta.get("val", ())
        if isinstance(example, list | tuple):
            return self.control(node, f"higher_order::{name}", inputs, blocks, len(example))
        return self.control(node, f"higher_order::{name}", inputs, blocks, 1)[0]

    def subgraph(self, module: AnyModule) -> Block:
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        return self.block(names, lambda inputs: self.inline(module, inputs))

    def while_loop(self, node: fx.Node, test: Any, body: Any, carried: Entry, fixed: Entry) -> Entry:
        def turn(inputs: list[Value]) -> list[Entry]:
            results = self.inline(body, (*inputs[1:], *fixed))
            return [*self.inline(test, (*results, *fixed)), *results]

        go = self.inline(test, (*carried, *fixed))
        block = self.block(["turn", *["carried"] * len(carried)], turn)
        return self.control(node, "loop", [None, *go, *carried], [block], len(carried))

    def map(self, node: fx.Node, body: Any, mapped: Entry, fixed: Entry) -> Entry:
        build, examples = self.builder, node.meta["val"]
        lists = [build.op("list") for _ in examples]

        def turn(inputs: list[Value]) -> list[Entry]:
            rows = [self.node("aten::select", [x], {"dim": 0, "index": inputs[0]}, ["row"]).output for x in mapped]
            for items, result in zip(lists, self.inline(body, (*rows, *fixed)), strict=True):
                self.node("aten::append", [items, result], {}, ["append"])
            return [True]

        turns = build.op("range", build.op("len", self.value(mapped[0])))
        build.node(
            "loop", [turns, self.value(True)], outputs=0, blocks=[self.block(["turn"], turn)], name=self.own(node.name)
        )
        named = zip(lists, self.output_names(node, len(lists)), examples, strict=True)
        return tuple(
            self.results(self.node("aten::stack", [x], {}, [name]), each, several=False) for x, name, each in named
        )
