"""What the readers of fx and TorchScript graphs share: weights and state, and the form of an `aten::` node.

A node's leading tensors are its operands. Every other argument goes by the name in torch's schema: as an attribute if
it is a literal, and else as a named input. One that equals its default is left out, so that a node looks the same
whether it was exported or traced.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitscope.analysis.aliases import Aliases
from jitscope.analysis.inference import infer_types
from jitscope.dialects.aten import ops, schemas
from jitscope.dialects.aten.dtypes import BY_CODE
from jitscope.dialects.aten.ops.layout import IN_PLACE_VIEWS
from jitscope.dialects.aten.ops.norms import TRACK, TRACKING
from jitscope.dialects.aten.strides import keep_torchs_order
from jitscope.ir.attributes import OVERLOAD, RANDOM_KEY, VARIANT
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Block, Graph, Node, Value
from jitscope.ir.literals import is_literal
from jitscope.ir.types import is_immutable, type_of
from jitscope.ops.record import OPS, Effect, kernel_of

Entry = Any
"""What a variable of torch's stands for: a Value, a literal, a Held, or a tuple of entries that is no node yet."""

_OPERAND_NAMES = ("self", "other", "exponent")
_MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
_HINTS = {"device", "pin_memory", "non_blocking", "requires_grad", "implicit", "sparse", "sparse_grad"}
_HINTS |= {"scale_grad_by_freq", "cudnn_enable", "cudnn_enabled", "benchmark", "deterministic", "allow_tf32"}
"""Arguments about devices and gradients, which change no value."""
_MAKES_FOREIGN = re.compile(
    r"quantized::(?!\w*dynamic|embedding)|aten::(quantize_per|_make_per|to_sparse|_to_sparse|sparse_coo)"
)
_ENDS_FOREIGN = ("aten::dequantize", "aten::int_repr", "aten::to_dense", "aten::size")
_NO_END = 2**63 - 1


@dataclass(eq=False)
class Held:
    """An array, list or other object of the model's. It is a constant, unless the model turns out to write to it."""

    name: str
    value: Any
    is_state: bool = False


@dataclass
class Store:
    """All that one model holds. `copy` is for a live model, whose tensors its owner may go on to change."""

    copy: bool
    held: dict[Any, Held] = field(default_factory=dict)
    assigned: set[Any] = field(default_factory=set)  # the attributes that a TorchScript module rebinds

    def hold(self, name: str, value: Any, key: Any = None) -> Entry:
        """The entry for an object of the model's. Tied weights are one entry. `key` is for a name that may recur."""
        from jitscope.dialects.aten import tensors

        if is_literal(value):
            return value
        if isinstance(value, tuple):
            return tuple(self.hold(f"{name}.{at}", item, (key or name, at)) for at, item in enumerate(value))
        key = tensors.identity(value) or key or name
        if key not in self.held:
            if isinstance(value, list):
                value = [self.hold(f"{name}.{at}", item, (key, at)) for at, item in enumerate(value)]
            elif isinstance(value, dict):
                value = {each: self.hold(f"{name}.{each}", item, (key, each)) for each, item in value.items()}
            elif is_literal(value := tensors.weight(value, name, copy=self.copy)):
                return value
            self.held[key] = Held(name, value)
        return self.held[key]


def content(entry: Entry) -> Any:
    """The object of our own that state is kept in."""
    if isinstance(entry, tuple):
        return tuple(map(content, entry))
    if not isinstance(entry, Held):
        return entry
    if not entry.is_state:
        entry.is_state, value = True, entry.value
        if isinstance(value, np.ndarray):
            entry.value = value.copy(order="K")
        elif isinstance(value, list):
            entry.value = list(map(content, value))
        elif isinstance(value, dict):
            entry.value = {key: content(item) for key, item in value.items()}
    return entry.value


def settle(store: Store, attempt: Callable[[], Emitter]) -> Graph:
    """Convert until all that the model writes is known to be state. Most models write nothing, and take one attempt."""
    while True:
        assigned = len(store.assigned)
        emitter = attempt()
        graph = emitter.graph
        for _, value in emitter.placed:
            assert value.node is not None
            value.node.scope = next((user.scope for user in value.users()), "")
        _leave_to_torch(graph)
        infer_types(graph)
        aliases = Aliases(graph)
        written = [held for held, value in emitter.placed if not held.is_state and aliases.is_changed(value)]
        if not written and assigned == len(store.assigned):
            keep_torchs_order(graph, aliases)
            _copy_as_torch_does(graph, aliases)
            if emitter.notices:
                graph.meta["notices"] = tuple(emitter.notices)
            return graph
        for held in written:
            content(held)


def _leave_to_torch(graph: Graph) -> None:
    """NumPy cannot hold a quantized or sparse tensor, so each op that may be given one is marked to be delegated."""
    foreign: set[Value] = set()
    count = -1
    while count != (count := len(foreign)):  # again, for what a loop carries round
        for node in graph.nodes():
            given = [*node.inputs, *(value for block in node.blocks for value in block.outputs)]
            is_given = not foreign.isdisjoint(given)
            if is_given and node.op.startswith("aten::") and kernel_of(node) is None:
                node.attrs = {**node.attrs, VARIANT: "torch"}
            is_held = type(node.attrs.get("value")).__module__.startswith("torch") and hasattr(
                node.attrs["value"], "layout"
            )
            if (is_given or is_held or _MAKES_FOREIGN.match(node.op)) and node.op not in _ENDS_FOREIGN:
                inner = (value for block in node.blocks for value in block.inputs)
                foreign.update(value for value in (*node.outputs, *inner) if not is_immutable(value.type))


def _copy_as_torch_does(graph: Graph, aliases: Aliases) -> None:
    """Our `contiguous` ignores channels-last order. Where a write could tell that no copy was made, torch runs it."""
    for node in graph.nodes():
        is_ignored = node.op == "aten::contiguous" and "channels_last" in str(node.attrs.get("memory_format"))
        if is_ignored and aliases.is_changed(node.output):
            node.attrs = {**node.attrs, VARIANT: "torch"}


class Emitter:
    """Builds one graph."""

    def __init__(self, name: str, format: str, store: Store) -> None:
        self.graph = Graph(name)
        self.graph.meta["format"] = format
        self.builder = Builder(self.graph)
        self.store = store
        self.visible: ChainMap[Held, Value] = ChainMap()
        self.placed: list[tuple[Held, Value]] = []
        self.notices: dict[str, None] = {}
        self.random_keys = itertools.count()
        self.reserved: set[str] = set()

    def reserve(self, names: set[str]) -> None:
        """Keep the model's own names from the nodes that are made up along the way."""
        self.reserved |= names
        self.graph.value_names.taken |= names
        self.graph.node_names.taken |= names

    def own(self, name: str) -> str:
        """Free a reserved name, for the node or value that is made next."""
        if name in self.reserved:
            self.reserved.remove(name)
            self.graph.value_names.taken.discard(name)
            self.graph.node_names.taken.discard(name)
        return name

    @contextlib.contextmanager
    def inside(self, block: Block, *, closed: bool = False) -> Iterator[None]:
        """Add nodes to a block. A `closed` one, the body of a fork, gets constants of its own."""
        build, outer = self.builder, (self.visible, self.builder.scope, self.builder.source)
        self.visible = ChainMap() if closed else self.visible.new_child()
        with build.inside(block):
            yield
        self.visible, build.scope, build.source = outer

    def value(self, entry: Entry) -> Value:
        if isinstance(entry, Value):
            return entry
        if isinstance(entry, Held):
            if entry not in self.visible:
                self.visible[entry] = self._place(entry)
                self.placed.append((entry, self.visible[entry]))
            return self.visible[entry]
        if isinstance(entry, tuple) and not is_literal(entry):
            return self.builder.op("tuple", *map(self.value, entry))
        return self.builder.constant(entry)

    def _place(self, held: Held) -> Value:
        build, value, name = self.builder, held.value, self.own(held.name)
        if held.is_state:
            output = build.node("capture", (), {"value": value}, outputs=[name]).output
            output.type = type_of(value) if isinstance(value, np.ndarray) else output.type
            return output
        if isinstance(value, list | dict):
            parts = value if isinstance(value, list) else itertools.chain.from_iterable(value.items())
            return build.node(type(value).__name__, list(map(self.value, parts)), outputs=[name]).output
        return build.constant(value, name)

    def node(
        self, op: str, operands: Sequence[Entry], options: Mapping[str, Entry], outputs: Sequence[str], name: str = ""
    ) -> Node:
        """Add a node. Options that are literals become attributes, and the others named inputs."""
        attrs = {key: option for key, option in options.items() if is_literal(option)}
        named = {key: option for key, option in options.items() if key not in attrs}
        if op in OPS and OPS[op].effect is Effect.RANDOM:
            attrs[RANDOM_KEY] = (next(self.random_keys),)
        inputs = [self.value(entry) for entry in (*operands, *named.values())]
        return self.builder.node(op, inputs, attrs, outputs=outputs, keywords=list(named), name=name or None)

    def call(
        self, schema: schemas.Schema, given: Mapping[str, Entry], outputs: Sequence[str], name: str = "", *rest: Entry
    ) -> Node:
        """Add the node of one overload. `given` holds its arguments by name, and `rest` any beyond the schema's."""
        op = schema.name
        record = OPS.get(op) or ops.find_op(op)
        writes = schemas.alias_of(schema) in schemas.WRITING and op not in IN_PLACE_VIEWS
        if record is not None and writes and record.alias not in schemas.WRITING:
            op = f"{op}.{schema.overload_name or 'default'}"
            record = OPS.get(op)
        overload = {OVERLOAD: schema.overload_name} if schema.overload_name else {}
        has_result = bool(schema.returns)  # the checks of numbers have none, and are decomposed like ops on tensors
        if record is not None and record.decomposition is not None and has_result and schemas.is_plain(schema):
            overload[VARIANT] = "python"
        if VARIANT in overload or (record is not None and record.kernel is not None):
            return self.node(op, [*given.values(), *rest], overload, outputs, name)
        operands, options = self._arguments(schema, given)
        node = self.node(op, [*operands, *rest], overload | options, outputs, name)
        if op in TRACKING and options[TRACKING[op]] is not False:
            self._track(op, operands, options)
        return node

    def _arguments(self, schema: schemas.Schema, given: Mapping[str, Entry]) -> tuple[list[Entry], dict[str, Entry]]:
        operands: list[Entry] = []
        options: dict[str, Entry] = {}
        leading, is_plain = True, schemas.is_plain(schema) and schema.returns
        for argument in schema.arguments:
            name, default = argument.name, argument.default_value if argument.has_default_value() else None
            entry = self._normal(argument, given.get(name, default))
            is_operand = is_plain or schemas.is_tensor(argument) or name in _OPERAND_NAMES
            leading = leading and is_operand and not argument.kwarg_only
            if leading:
                operands.append(entry)
            elif name not in _HINTS and not _is_default(name, entry, self._normal(argument, default)):
                options[name] = entry
        while operands and operands[-1] is None:
            operands.pop()
        return operands, options

    def _normal(self, argument: Any, entry: Entry) -> Entry:
        """An argument in one spelling, where torch has several."""
        kind = str(argument.real_type)
        if isinstance(entry, list):
            return tuple(entry)
        if argument.name.endswith("dtype"):
            if isinstance(entry, Value):
                return self.builder.op("torch::dtype", entry)
            return BY_CODE.get(entry, entry) if type(entry) is int else entry
        if type(entry) is int:
            if argument.name == "memory_format":
                return _MEMORY_FORMATS[entry]
            if "List" in kind:
                return (entry,) * (argument.N or 1)
            return None if argument.name == "end" and entry == _NO_END and "Optional" in kind else entry
        return entry

    def _track(self, op: str, operands: list[Entry], options: dict[str, Entry]) -> None:
        flag = options[TRACKING[op]]
        shared = {"momentum": options["momentum"], "per_sample": op == "aten::instance_norm"}
        for statistic, running in zip(("mean", "var"), operands[3:], strict=False):
            how = {"statistic": statistic, **shared, **({} if flag is True else {"enabled": flag})}
            self.node(TRACK, [running, operands[0]], how, [f"track_{statistic}"])


def _is_default(name: str, entry: Entry, default: Entry) -> bool:
    if entry is None:
        return default is None
    if name == "layout":  # all that jitscope runs itself is strided
        return entry in (0, "strided") or isinstance(entry, Value)
    return name != "dtype" and is_literal(entry) and default is not None and entry == default
