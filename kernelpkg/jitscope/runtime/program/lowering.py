"""Lowering a graph to an immutable program of instructions over slots.

Calls are inlined and transfers are added first, which gives the graph that users see in errors and in the debugger.
Then each node that has no kernel is replaced by its decomposition. Every instruction remembers the visible node that
it is a part of.
"""

from __future__ import annotations

import itertools
from typing import Any, NoReturn

from jitscope.analysis.aliases import OUTSIDE, effect
from jitscope.base.process import paused_gc
from jitscope.base.words import plural
from jitscope.errors import Error, InvalidGraph
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.builder import Builder, clone
from jitscope.ir.graph import SOURCE_OPS, Block, Graph, Node, Value, free_values
from jitscope.ir.literals import ForeignObject
from jitscope.ir.types import AbsentArray
from jitscope.ops.record import Effect, Kernel, Trait, bind, has_trait, kernel_of, out_kernel_of, record
from jitscope.passes.context import Context
from jitscope.passes.decompose import expand
from jitscope.passes.inline import inline_calls
from jitscope.passes.registry import plain_kernel, registrations
from jitscope.runtime.placement.targets import Targets
from jitscope.runtime.placement.transfers import with_transfers
from jitscope.runtime.program.instructions import Body, Instruction, Kind, Program, uses_streams

_CONTROL = {kind.value: kind for kind in (Kind.IF, Kind.LOOP, Kind.FORK, Kind.WAIT, Kind.MARK)}


def visible_graph(graph: Graph, device: str = "cpu") -> Graph:
    """A graph with its calls inlined, the transfers that it needs on a device, and nothing else changed."""
    if any(node.op == "call" for node in graph.nodes()):
        context = Context(clone(graph))
        inline_calls(context)
        graph = context.graph
    return with_transfers(graph, device)


def lower(graph: Graph, *, observed: bool = False, on_devices: bool = False) -> Program:
    """The program of a visible graph. An `observed` one stops at a mark after each of that graph's nodes.

    Unless it is to run `on_devices`, it takes the same steps with the host standing in for every device.
    """
    if "device" in graph.meta:  # such a program holds its weights' copies, so each executor has its own
        return _lower(graph, observed, on_devices)
    in_force, program = graph.programs.get(observed, (None, None))
    if in_force != registrations():
        in_force = registrations()
        program = _lower(graph, observed, on_devices)
        graph.programs[observed] = in_force, program
    return program


@paused_gc()
def _lower(graph: Graph, observed: bool, on_devices: bool) -> Program:
    if invalid := [node for node in graph.nodes() if node.op == "invalid"]:
        more = f" It has {plural(len(invalid) - 1, 'more bad place')}." if len(invalid) > 1 else ""
        raise InvalidGraph(f"{graph.name} can be drawn and diffed, but not run: {invalid[0].attrs['problem']}{more}")
    lowered = clone(graph)
    visible = dict(zip(lowered.nodes(), graph.nodes(), strict=True))
    builder = Builder(lowered)
    random_keys = itertools.count()  # not the nodes, whose number depends on the devices
    for node in visible:
        if record(node).effect is Effect.RANDOM and RANDOM_KEY not in node.attrs:
            node.attrs = {**node.attrs, RANDOM_KEY: (1 << 30, next(random_keys))}
        if observed and node.op not in SOURCE_OPS:
            builder.before = node.next
            builder.node("mark", node.outputs, {"node": visible[node]}, outputs=0)

    context = Context(lowered)
    context.has_named_outputs = False  # nobody sees them
    owners = {node.id: original for node, original in visible.items()}
    if any(map(_needs_expanding, visible)):
        context.analyse()
        expand(context, _needs_expanding)
        for node in (node for rewrite in context.log for node in rewrite.added):
            owners[node.id] = owners[node.origins[0]]
    context.analyse()
    for node in list(filter(_is_proven_check, lowered.nodes())):
        with context.rule("proven_check", _is_proven_check):
            context.replace(node, node.inputs[:1])
    targets = Targets(graph, context, on_devices=on_devices) if "device" in graph.meta else None
    program = _Lowering(context, owners, targets, observed, lowered.body, graph.body).program
    program.has_random_ops = any(record(node).effect is Effect.RANDOM for node in lowered.nodes())
    program.returns_constants = any(root.is_constant for root in context.aliases.escaping)
    if targets is not None and program.devices:
        shares = any(OUTSIDE in context.aliases.reach(value) for value in lowered.outputs)
        program.residents = targets.residents if shares or program.returns_constants else None
    return program


def _needs_expanding(node: Node) -> bool:
    return kernel_of(node) is None and node.op not in SOURCE_OPS and node.op not in _CONTROL


def _is_proven_check(node: Node) -> bool:
    """Whether a node checks a shape that the types ensure. Its kernel is given the type in place of the array."""
    if not has_trait(node, Trait.CHECKS_SHAPE) or node.inputs[0].shape is None:
        return False
    if not all(value.is_constant for value in node.inputs[1:]):
        return False
    try:
        plain_kernel(node, {})(node.inputs[0].type, *(value.constant for value in node.inputs[1:]))
    except Exception:
        return False
    return True


def _missing(reason: str) -> Kernel:
    def refuse(*inputs: Any) -> NoReturn:
        raise Error(reason)

    return refuse


class _Lowering:
    def __init__(
        self,
        context: Context,
        owners: dict[int, Node],
        targets: Targets | None,
        observed: bool,
        block: Block,
        visible: Block,
    ) -> None:
        self.context = context
        self.owners = owners
        self.targets = targets
        self.slot: dict[Value, int] = {}
        self.fixed: set[Value] = set()  # constants, and what is computed from them alone
        self.program = Program(block, context.aliases, observed)
        self.program.body = self.body(block, visible)
        if targets is not None and targets.accelerators:
            self.program.devices = targets.accelerators
            self.program.uses_streams = block.owner is None or uses_streams(self.program.body.instructions)

    def define(self, values: list[Value]) -> tuple[int, ...]:
        for value in values:
            self.slot[value] = len(self.program.slots)
            self.program.slots.append(None)
        return tuple(self.slot[value] for value in values)

    def name_slots(self, visible: list[Value], lowered: list[Value]) -> None:
        pairs = zip(visible, lowered, strict=False)
        self.program.slot_of.update((shown.name, self.slot[value]) for shown, value in pairs if value not in self.fixed)

    def body(self, block: Block, visible: Block) -> Body:
        inputs = self.define(block.inputs)
        self.name_slots(visible.inputs, block.inputs)
        instructions = [made for node in block if (made := self.instruction(node)) is not None]
        dying = {value for each in instructions for value in each.lowered.outputs}.difference(block.outputs, self.fixed)
        for instruction in reversed(instructions):
            last = [
                value for value in (*free_values(instruction.lowered), *instruction.lowered.outputs) if value in dying
            ]
            instruction.frees = tuple({self.slot[value] for value in last})
            dying.difference_update(last)
        if self.targets is not None:
            instructions = [part for each in instructions for part in self.with_drain(each)]
        return Body(visible, inputs, instructions, tuple(self.slot[value] for value in block.outputs))

    def with_drain(self, made: Instruction) -> list[Instruction]:
        assert self.targets is not None
        op, devices = made.lowered.op, self.targets.accelerators
        if not has_trait(made.lowered, Trait.TRANSFER) or not any(
            op == "write_back" or each is not made.device for each in devices
        ):
            return [made]
        return [Instruction(Kind.DRAIN, made.node, made.lowered, made.args, (), device=made.device), made]

    def instruction(self, node: Node) -> Instruction | None:
        owner = node.attrs["node"] if node.op == "mark" else self.owners[node.id]
        if node.op in SOURCE_OPS:
            return self.source(node, owner)
        made = Instruction(
            _CONTROL.get(node.op, Kind.OP), owner, node, tuple(self.slot[value] for value in node.inputs), ()
        )
        visible = (
            owner.blocks if owner.id == node.id else [Block() for _ in node.blocks]
        )  # a decomposition's are hidden
        if made.kind is Kind.FORK:
            made.program = _Lowering(
                self.context, self.owners, self.targets, self.program.observed, node.blocks[0], visible[0]
            ).program
        elif made.kind in (Kind.IF, Kind.LOOP):
            made.bodies = tuple(map(self.body, node.blocks, visible))
        elif made.kind is Kind.OP:
            self.operation(made)
            if self.targets is not None:
                self.targets.assign(made, self.fixed)
        elif made.kind is Kind.MARK:
            self.name_slots(owner.outputs, node.inputs)
            made.device = self.targets.device_of(owner) if self.targets is not None else None
        made.outs = self.define(node.outputs)
        return made

    def source(self, node: Node, owner: Node) -> Instruction | None:
        value, (slot,) = node.attrs["value"], self.define(node.outputs)
        if isinstance(value, AbsentArray | ForeignObject):
            return Instruction(Kind.OP, owner, node, (), (slot,), kernel=_missing(value.reason))
        self.program.slots[slot] = value
        if node.op == "capture":
            self.program.captures[slot] = value
        else:
            self.fixed.add(node.output)
        return None

    def operation(self, made: Instruction) -> None:
        node, meta, aliases = made.lowered, self.context.graph.meta, self.program.aliases
        made.kernel = plain_kernel(node, meta)
        if effect(node) is Effect.RANDOM and kernel_of(node) is not None:
            made.kind, made.random_key = Kind.RANDOM, node.attrs.get(RANDOM_KEY, ())
        elif not record(node).ordered:
            made.kind = Kind.ASYNC
        elif self.fixed.issuperset(node.inputs) and self.context.is_pure(node) and node.outputs:
            made.invariant = not any(aliases.is_written(value) or aliases.escapes(value) for value in node.outputs)
        if made.invariant:
            self.fixed.update(node.outputs)
        elif len(node.outputs) == 1 and (kernel := out_kernel_of(node)) is not None:
            made.out_kernel = bind(kernel, node, meta)
