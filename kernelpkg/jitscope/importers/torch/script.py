"""From a TorchScript graph to ours.

Modules exist only while this runs: calls of their methods are inlined, each in the module's scope, and their
attributes are read now, so a branch on `self.training` is decided now too. An attribute that the module rebinds lives
in a captured dict. A pasted graph has no module behind it, and keeps its nodes as they are.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitscope.compiler.calls import close_fork
from jitscope.dialects.aten import schemas
from jitscope.dialects.aten.delegate import DUMP
from jitscope.dialects.aten.ops.layout import IN_PLACE_VIEWS
from jitscope.errors import LoadError
from jitscope.importers.limits import MAX_NESTING, MAX_NODES
from jitscope.importers.torch import mkldnn
from jitscope.importers.torch.emit import Emitter, Entry, Held, Store, content
from jitscope.importers.torch.origins import is_torchs_own, scope_of
from jitscope.importers.torch.syntax import Body, Step, Variable, read_type
from jitscope.ir import types
from jitscope.ir.graph import Block, Node, Source, Value
from jitscope.ir.literals import NAMED_TYPES, UNDEFINED, ForeignObject, is_literal
from jitscope.ops.record import OPS, Alias

_FOR_EVER = 2**63 - 1
_SAME = {
    "prim::DictConstruct": "dict",
    "prim::CreateObject": "dict",
    "prim::TupleIndex": "getitem",
    "prim::Print": "print",
    "aten::wait": "wait",
}
_STRUCTURE = {
    *("Constant", "Uninitialized", "unchecked_cast", "unchecked_unwrap_optional", "isinstance", "tolist"),
    *("ListConstruct", "ListUnpack", "TupleConstruct", "TupleUnpack", "TupleSlice"),
    *("GetAttr", "SetAttr", "CallMethod", "CallFunction", "Enter", "Exit", "RaiseException", "If", "Loop", "fork"),
}
"""The `prim::` nodes that have a method of the converter's, named after them."""
_KNOWN_NOW: dict[str, Callable[..., bool]] = {
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__not__": operator.not_,
}
_CLASSES = {"Tensor": "np.ndarray", "int": "int", "float": "float", "bool": "bool", "str": "str", "complex": "complex"}
_NO_EFFECT_ON_VALUES = ("__torch__.torch.autograd.grad_mode.", "__torch__.torch.autograd.profiler.")


@dataclass(frozen=True)
class Module:
    """A module of the model, by its full name. `handle` is torch's, and None in a pasted graph."""

    path: str
    handle: Any = None

    def child(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name


@dataclass
class Frame:
    """One call of a method or a function."""

    modules: tuple[str, ...] = ()  # those that it runs inside
    site: Source | None = None  # the user's line that led here
    depth: int = 0
    env: dict[Variable, Entry] = field(default_factory=dict)


class Converter(Emitter):
    """`method` gives the graph of a method of a module of torch's."""

    def __init__(self, name: str, format: str, store: Store, method: Callable[[Any, str], Body] | None = None) -> None:
        super().__init__(name, format, store)
        self.method = method
        self.is_dump = format == DUMP
        self.frame = Frame()
        self.count = 0
        self.updated: dict[Value, Entry] = {}  # what each in-place op gave back

    def run(self, body: Body, root: Module | None, names: Sequence[str], kinds: Sequence[types.Type] = ()) -> Emitter:
        """`root` is the graph's first input. `names`, and `kinds` where they are known, are those of the others."""
        self.reserve({each.name for each in body.variables()} - set(names))
        args: list[Entry] = [] if root is None else [root]
        for at, (variable, name) in enumerate(zip(body.inputs[len(args) :], names, strict=True)):
            args.append(self.builder.add_input(name, kinds[at] if kinds else read_type(variable.type)))
        results = self.inline(body, args)
        if len(results) == 1 and isinstance(results[0], tuple) and len(results[0]) > 1:
            results = list(results[0])
        self.graph.body.end.set_inputs(list(map(self.value, results)))
        return self

    def value(self, entry: Entry) -> Value:
        if isinstance(entry, Module):
            reason = f"The module {entry.path or 'itself'} is used as a value, which only torch can run."
            return self.builder.constant(ForeignObject(entry.path or "self", reason), entry.path or "self")
        return super().value(entry)

    def inline(self, body: Body, args: Sequence[Entry]) -> list[Entry]:
        """Add the nodes of a graph or a block where the builder stands, and give its results."""
        frame, build = self.frame, self.builder
        if len(args) != len(body.inputs):
            raise LoadError(f"a block has {len(body.inputs)} inputs, and is given {len(args)}.")
        frame.env.update(zip(body.inputs, args, strict=True))
        for step in body.steps:
            self.count += 1
            if self.count > MAX_NODES or frame.depth > MAX_NESTING:
                raise LoadError(f"it has over {MAX_NODES:,} nodes, or calls that nest more than {MAX_NESTING} deep.")
            traced = [part.partition("__module.")[2] or part.rpartition("::")[2] for part in step.scope.split("/")]
            build.scope = scope_of([*frame.modules, *filter(None, traced)])
            is_inner = step.source is None or (frame.site is not None and is_torchs_own(step.source))
            build.source = frame.site if is_inner else step.source
            is_structure = step.kind.startswith("prim::") and step.kind[6:] in _STRUCTURE
            convert = getattr(self, f"_{step.kind[6:]}") if is_structure else self.operation
            results = convert(step, *(frame.env[variable] for variable in step.inputs))
            frame.env.update(zip(step.outputs, results, strict=False))
        return [frame.env[variable] for variable in body.outputs]

    def enter(self, body: Body, args: Sequence[Entry], module: Module | None = None) -> list[Entry]:
        outer, (scope, source) = self.frame, (self.builder.scope, self.builder.source)
        modules = (*outer.modules, module.path) if module is not None and module.path else outer.modules
        self.frame = Frame(modules, source, outer.depth + 1)
        results = self.inline(body, args)
        self.frame, self.builder.scope, self.builder.source = outer, scope, source
        return results

    def name(self, variable: Variable, op: str) -> str:
        """Numbers are names only in the graph that the user sees printed: every callee has the same ones."""
        if not self.frame.depth:
            return self.own(variable.name)
        return op.rpartition("::")[2] if variable.name.isdecimal() else variable.name

    def rename(self, node: Node, name: str) -> None:
        self.graph.value_names.taken.discard(node.output.name)
        self.graph.node_names.taken.discard(node.name)
        node.output.name = self.graph.value_names.claim(name)
        node.name = self.graph.node_names.claim(node.output.name)

    def typed(self, node: Node, variables: Sequence[Variable]) -> list[Value]:
        for value, variable in zip(node.outputs, variables, strict=False):
            value.type = read_type(variable.type)
        return node.outputs

    def plain(self, op: str, step: Step, operands: Sequence[Entry], /, **attrs: Any) -> list[Value]:
        names = [self.name(variable, op) for variable in step.outputs]
        return self.typed(self.node(op, operands, attrs, names), step.outputs)

    def control(self, op: str, step: Step, inputs: Sequence[Entry], blocks: Sequence[Block]) -> list[Value]:
        values, names = list(map(self.value, inputs)), [self.name(variable, op) for variable in step.outputs]
        node = self.builder.node(op, values, dict(step.attrs) if "::" in op else {}, outputs=names, blocks=blocks)
        return self.typed(node, step.outputs)

    def block(self, body: Body) -> Block:
        block = Block(self.builder.value(self.name(each, "item"), read_type(each.type)) for each in body.inputs)
        with self.inside(block):
            block.end.set_inputs([self.value(entry) for entry in self.inline(body, block.inputs)])
        return block

    def operation(self, step: Step, *args: Entry) -> Sequence[Entry]:
        kind = step.kind
        if kind in _SAME:
            return self.plain(_SAME[kind], step, args)
        if kind in _KNOWN_NOW and not self.is_dump and not any(isinstance(arg, Value) for arg in args):
            return [_KNOWN_NOW[kind](*args)]
        if step.blocks:
            return self.control(kind, step, args, list(map(self.block, step.blocks)))
        if not self.is_dump and kind == mkldnn.PASSES_ON:
            return args
        if not self.is_dump and (plain := mkldnn.plain_call(kind, args, step.attrs)) is not None:
            schema = schemas.schemas_of(plain[0])[plain[1]]
            given = dict(zip((each.name for each in schema.arguments), plain[2], strict=False))
            return self.typed(self.call(schema, given, [self.name(x, kind) for x in step.outputs]), step.outputs)
        if step.schema is None or kind == "prim::ConstantChunk":
            return self.plain(kind, step, args, **step.attrs)
        if kind in IN_PLACE_VIEWS and len(step.inputs[0].users) > 1 and not self.stands_beside(args[0]):
            return self.plain(f"torchscript::{kind[6:]}", step, args)  # on one path only, which no value can say
        outputs = self.unpacked(step) or step.outputs
        names = [each.name for each in step.schema.arguments]
        given, rest = dict(zip(names, args, strict=False)), args[len(names) :]
        values = self.typed(self.call(step.schema, given, [self.name(x, kind) for x in outputs], "", *rest), outputs)
        if outputs is not step.outputs:
            return [tuple(values)]
        if kind in IN_PLACE_VIEWS:
            self.frame.env[step.inputs[0]] = values[0]
        elif schemas.alias_of(step.schema) is Alias.UPDATE:
            self.updated[values[0]] = self.updated.get(args[0], args[0])
        return values

    def stands_beside(self, entry: Entry) -> bool:
        """Whether a value was made in the block at hand."""
        block = self.builder.before.block
        assert block is not None
        return isinstance(entry, Value) and (entry in block.inputs if entry.node is None else entry.node.block is block)

    def unpacked(self, step: Step) -> list[Variable] | None:
        """The variables into which the list that a tensor op gives is unpacked at once. They become its outputs."""
        users = step.outputs[0].users if len(step.outputs) == 1 else []
        if len(users) != 1 or users[0] is None or users[0].kind != "prim::ListUnpack" or len(users[0].outputs) < 2:
            return None
        return users[0].outputs if _reads_tensors(step) else None

    # Values

    def _Constant(self, step: Step) -> Sequence[Entry]:
        (variable,), value = step.outputs, step.attrs.get("value", step.attrs.get("name"))
        if self.is_dump:
            return [self.builder.constant(bool(value) if variable.type == "bool" else value, self.name(variable, "c"))]
        if isinstance(value, list) and is_literal(tuple(value)):
            return self._ListConstruct(step, *value)
        name = "tensor" if variable.name.isdecimal() else variable.name
        return [self.store.hold(name, value, key=step)]

    def _Uninitialized(self, step: Step) -> list[Entry]:
        return [UNDEFINED]

    def _unchecked_cast(self, step: Step, entry: Entry) -> list[Entry]:
        return [entry]

    _unchecked_unwrap_optional = _unchecked_cast

    def _ListConstruct(self, step: Step, *items: Entry) -> Sequence[Entry]:
        """A list that only tensor ops read never changes, and as a tuple it keeps its items' types."""
        if not self.is_dump and all(user is not None and _reads_tensors(user) for user in step.outputs[0].users):
            return [items]
        return self.plain("list", step, items)

    def _TupleConstruct(self, step: Step, *items: Entry) -> Sequence[Entry]:
        return self.plain("tuple", step, items) if self.is_dump else [items]

    def _TupleUnpack(self, step: Step, items: Entry) -> Sequence[Entry]:
        return items if isinstance(items, tuple) else self.plain("unpack", step, [items])

    def _ListUnpack(self, step: Step, items: Entry) -> Sequence[Entry]:
        return self._TupleUnpack(
            step, items if isinstance(items, tuple) else self.builder.op("py.tuple", self.value(items))
        )

    def _TupleSlice(self, step: Step, items: Entry) -> Sequence[Entry]:
        return self.plain("getitem", step, [items, slice(step.attrs.get("beg"), step.attrs.get("end"))])

    def _isinstance(self, step: Step, entry: Entry) -> Sequence[Entry]:
        kinds = () if self.is_dump else step.attrs["types"]
        names = [_CLASSES.get(kind) for kind in kinds]
        if not names or None in names:
            return self.plain(step.kind, step, [entry], **step.attrs)
        return self.plain("py.isinstance", step, [entry, tuple(NAMED_TYPES[str(name)] for name in names)])

    def _tolist(self, step: Step, tensor: Entry, *described: Entry) -> Sequence[Entry]:
        return self.plain("method.tolist", step, [tensor])

    def _RaiseException(self, step: Step, message: Entry, *named: Entry) -> Sequence[Entry]:
        name = named[0].removeprefix("builtins.") if named and isinstance(named[0], str) else ""
        kind = getattr(builtins, name) if name.endswith("Error") and name in NAMED_TYPES else RuntimeError
        return self.plain("raise", step, [message], kind=kind)

    def _Enter(self, step: Step, manager: Entry) -> Sequence[Entry]:
        if step.inputs[0].type.startswith(_NO_EFFECT_ON_VALUES):
            return [None]
        return self.plain(step.kind, step, [manager])

    _Exit = _Enter

    # Modules

    def _GetAttr(self, step: Step, owner: Entry) -> Sequence[Entry]:
        name = step.attrs["name"]
        if not isinstance(owner, Module):
            return self.plain("getitem", step, [owner, name])
        if (owner.path, name) in self.store.assigned:
            return self.plain("getitem", step, [self.attributes(owner, name), name])
        return [self.attribute(owner, name, step.outputs[0])]

    def attribute(self, owner: Module, name: str, variable: Variable | None = None) -> Entry:
        path = owner.child(name)
        if owner.handle is None:
            if variable is not None and variable.is_object:
                return Module(path)
            reason = f"The attribute {path} is not in the text of a graph. Load the module or its .pt file to run it."
            return self.store.held.setdefault(path, Held(path, ForeignObject(path, reason)))
        from jitscope.importers.torch.live import is_module

        found = owner.handle.getattr(name)
        return Module(path, found) if is_module(found) else self.store.hold(path, found)

    def attributes(self, owner: Module, name: str) -> Held:
        """The dict that holds the attributes which a module rebinds."""
        held = self.store.held.setdefault((Module, owner.path), Held(owner.child("state"), {}, is_state=True))
        if name not in held.value:
            held.value[name] = content(self.attribute(owner, name))
        return held

    def _SetAttr(self, step: Step, owner: Entry, entry: Entry) -> Sequence[Entry]:
        name = step.attrs["name"]
        if isinstance(owner, Module):
            is_same = entry in self.updated and self.updated[entry] is self.attribute(owner, name)
            if is_same and (owner.path, name) not in self.store.assigned:
                return []  # `self.total += x` changes the tensor, and then stores it where it already is
            self.store.assigned.add((owner.path, name))
            owner = self.attributes(owner, name)
        return self.plain("setitem", step, [owner, name, entry])

    def _CallMethod(self, step: Step, owner: Entry, *args: Entry) -> Sequence[Entry]:
        if not isinstance(owner, Module):
            return self._CallFunction(step, owner, *args)
        if self.method is not None:
            return self.called(step, self.method(owner.handle, step.attrs["name"]), [owner, *args], owner)
        self.builder.scope = scope_of([*self.frame.modules, owner.path.rpartition(".")[0]])
        return self.plain(step.kind, step, args, module=owner.path, **step.attrs)

    def _CallFunction(self, step: Step, *args: Entry) -> Sequence[Entry]:
        body = step.inlined() if step.inlined is not None else None
        return self.plain(step.kind, step, args, **step.attrs) if body is None else self.called(step, body, args)

    def called(self, step: Step, body: Body, args: Sequence[Entry], module: Module | None = None) -> Sequence[Entry]:
        """Inline a call. A result that the callee made takes the name that the caller gave it."""
        before = self.builder.before.prev
        results = self.enter(body, args, module)
        for variable, result in zip(step.outputs, results, strict=False):
            node = result.node if isinstance(result, Value) else None
            is_last = node is self.builder.before.prev and node is not before
            if node is not None and is_last and len(node.outputs) == 1 and not variable.name.isdecimal():
                self.rename(node, self.name(variable, node.op))
        return results

    # Control flow

    def _If(self, step: Step, condition: Entry) -> Sequence[Entry]:
        if isinstance(condition, bool):
            return self.inline(step.blocks[not condition], ())
        return self.control("if", step, [condition], list(map(self.block, step.blocks)))

    def _Loop(self, step: Step, count: Entry, *inputs: Entry) -> Sequence[Entry]:
        known = count.constant if isinstance(count, Value) and count.is_constant else count
        items = None if type(known) is int and known == _FOR_EVER else self.builder.op("range", self.value(count))
        return self.control("loop", step, [items, *inputs], list(map(self.block, step.blocks)))

    def _fork(self, step: Step, *args: Entry) -> Sequence[Entry]:
        body = Block()
        with self.inside(body, closed=True):
            results = self.enter(step.blocks[0], args)
            body.end.set_inputs([self.value(results[0] if len(results) == 1 else tuple(results))])
        future = close_fork(self.builder, body, [arg for arg in args if isinstance(arg, Value)], None, {})
        assert future.node is not None
        self.rename(future.node, self.name(step.outputs[0], "future"))
        return [future]


def _reads_tensors(step: Step) -> bool:
    """Whether a node is an op on tensors, which neither changes nor keeps a list that it is given."""
    if step.schema is None or schemas.is_plain(step.schema) or step.kind in _KNOWN_NOW:
        return False
    changed = schemas.written(step.schema)
    return getattr(OPS.get(step.kind), "kernel", None) is None and all(str(each.type) == "Tensor" for each in changed)
