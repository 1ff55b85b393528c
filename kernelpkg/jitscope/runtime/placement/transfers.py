"""Adds the transfers that a graph needs on its devices, as nodes that users can see, step through and time.

The nodes are visited in order, while `_Placer` tracks the device on which each value lies. When a node needs a value
on another device, a `to` node is added ahead of it. If nothing writes the value, the `to` goes in the block where the
value was made, and later users share its copy. Numbers and small constants, such as shapes, are not moved at all.
On "sim:0", for example:

    def f(x, w):                x_sim0 = to(x)
        for i in range(9):      w_sim0 = to(w)         once, ahead of the loop
            x = x @ w           loop: matmul
        return x

A value that is written is moved anew for each use, since an older copy may be stale. An argument that may be written
is a special case, because the caller must see the write: a `lend` node takes it to the task's device when the task
starts, and a `write_back` node returns the changes when it ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.analysis.aliases import OUTSIDE, Aliases, alias_of
from jitscope.analysis.assignment import DeviceAssignment, anchor_of, named_devices
from jitscope.analysis.inference import infer_types
from jitscope.devices.registry import full_name
from jitscope.devices.transfers import accelerators_in, is_movable
from jitscope.ir.builder import Builder, clone, stem
from jitscope.ir.graph import CONSTANT_OPS, SOURCE_OPS, Block, Graph, Node, Value
from jitscope.ir.types import Future, is_immutable
from jitscope.ops.numpy.portable import has_host_option
from jitscope.ops.record import Alias, Trait, has_trait, kernel_of, record
from jitscope.passes.registry import decomposition_for


def is_small(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether an array is like a shape, a list of axes or a scale, which steers kernels and so stays on the host."""
    return len(shape) <= 1 and sum(shape) <= (32 if dtype.kind in "biu" else 8)


def runs_on_host(node: Node, meta: Any) -> bool:
    """Whether a node is delegated to another library, or takes an option that no device offers."""
    if kernel_of(node) is not None:
        return has_host_option(node)
    return record(node).delegate is not None and decomposition_for(node, meta) is None


def devices_used(graph: Graph, task_device: str) -> set[str]:
    """The devices that a graph needs."""
    captured = accelerators_in([node.attrs["value"] for node in graph.nodes() if node.op == "capture"])
    return {task_device, *named_devices(graph), *(device.name for device in captured)}


def with_transfers(graph: Graph, task_device: str) -> Graph:
    """A copy with its transfers, and the device in its meta. A graph that needs only the CPU is given back."""
    devices = devices_used(graph, task_device)
    if (devices == {"cpu"} and "device" not in graph.meta) or graph.programs.get(with_transfers) == task_device:
        return graph
    placed = clone(graph)
    placed.programs[with_transfers] = task_device  # placing it again would add transfers
    placed.meta["device"] = task_device
    if OUTSIDE in Aliases(placed).written:
        _gather_captures(placed)
    infer_types(placed)
    _Placer(placed, task_device, several=len(devices) > 1)
    return placed


def _gather_captures(graph: Graph) -> None:
    """Capture each object once, at the start, and hand it to forks as an argument, so that all see one copy of it."""
    builder, first = Builder(graph), graph.body.end.next
    known: dict[tuple[Node | None, int], Value] = {}  # by fork and object

    def fork_around(node: Node) -> Node | None:
        around = node.parent
        return around if around is None or around.op == "fork" else fork_around(around)

    def seen_from(fork: Node | None, capture: Node) -> Value:
        key = fork, id(capture.attrs["value"])
        if key not in known and fork is None:
            known[key] = capture.output
            if capture is not first:
                capture.unlink()
                capture.link(graph.body.end.next)
        elif key not in known and fork is not None:
            known[key] = builder.value(stem(capture.output.name))
            fork.blocks[0].inputs.append(known[key])
            fork.set_inputs([*fork.inputs, seen_from(fork_around(fork), capture)])
        return known[key]

    for node in [node for node in graph.nodes() if node.op == "capture"]:
        uses = list(node.output.uses)
        value = seen_from(fork_around(node), node)
        _redirect(uses, value)
        if not any(value is node.output for value in known.values()):
            node.unlink()


def _redirect(uses: Sequence[tuple[Node, int]], value: Value) -> None:
    for user, position in uses:
        user.set_inputs([*user.inputs[:position], value, *user.inputs[position + 1 :]])


class _Placer(DeviceAssignment):
    def __init__(self, graph: Graph, task_device: str, *, several: bool) -> None:
        self.graph = graph
        self.several = several
        self.builder = Builder(graph)
        self.aliases = aliases = Aliases(graph)
        self.written = {value for value in graph.values() if aliases.is_written(value)}
        self.known_device: dict[
            Value, str | None
        ] = {}  # where a value's arrays are, if not as assigned; None is unknown
        self.free: set[Value] = set()  # values that need no transfer to be used anywhere
        self.copies: dict[tuple[Value, str], Value] = {}
        self.blocks = {value: block for node in graph.nodes() for block in node.blocks for value in block.inputs}
        self.blocks.update(dict.fromkeys(graph.inputs, graph.body))
        captures = [node for node in graph.nodes() if node.op == "capture"]
        self.known_device.update(dict.fromkeys(graph.inputs, "cpu" if task_device == "cpu" else None))
        self.known_device.update(
            (node.output, None if accelerators_in(node.attrs["value"]) else "cpu") for node in captures
        )
        super().__init__(graph, task_device)

    def device_holding(self, value: Value, task_device: str) -> str | None:
        return self.known_device.get(value, self.away.get(value, task_device))

    def needs_moving(self, value: Value, device: str, task_device: str) -> bool:
        inert = value in self.free or is_immutable(value.type) or isinstance(value.type, Future)
        return not inert and self.device_holding(value, task_device) != device

    def add(self, op: str, inputs: Sequence[Value], before: Node, beside: Node, device: str, *more: str) -> Node:
        """A transfer of some values, with the scope and source of the node that it is for."""
        builder = self.builder
        builder.before, builder.scope, builder.source = before, beside.scope, beside.source
        suffix = device.replace(":", "")
        names = [f"{stem(value.name)}_{suffix}" for value in inputs]
        node = builder.node(op, inputs, {"device": device}, outputs=[*names, *more])
        for old, new in zip(inputs, node.outputs, strict=False):
            new.type = old.type
            self.written.update([new] if old in self.written else [])
        return node

    def moved(self, value: Value, device: str, user: Node, task_device: str) -> Value:
        if not self.needs_moving(value, device, task_device):
            return value
        if (value, device) in self.copies:
            return self.copies[value, device]
        before = user
        while value not in self.written and before.block is not (
            value.node.block if value.node else self.blocks[value]
        ):
            assert before.parent is not None
            before = before.parent
        node = self.add("to", [value], before, user if user.op != "return" else value.node or user, device)
        super().visit(node, task_device)
        if value not in self.written:
            self.copies[value, device] = node.output
        return node.output

    def bring(self, node: Node, devices: Sequence[str | None], task_device: str) -> None:
        """Let a node read each input on its device. None leaves one where it is."""
        pairs = zip(list(node.inputs), devices, strict=True)
        node.set_inputs(
            [value if device is None else self.moved(value, device, node, task_device) for value, device in pairs]
        )

    def deliver(self, node: Node, device: str, task_device: str) -> None:
        """Move a node's results at once, for all their users."""
        for value in reversed(node.outputs):
            if value.uses and self.needs_moving(value, device, task_device):
                uses = list(value.uses)
                made = self.add("to", [value], node.next, node, device)
                super().visit(made, task_device)
                _redirect(uses, made.output)

    def staying(self, value: Value, device: str) -> str | None:
        """`device`, for a value that is handed on and not just read. One that is written must stay itself."""
        return None if value in self.written else device

    def visit_block(self, block: Block, task_device: str) -> None:
        owner = block.owner
        loan = self.lend(block, task_device) if owner is None or owner.op == "fork" else None
        super().visit_block(block, task_device)
        results = block.outputs
        if owner is None:
            self.free.difference_update(value for value in results if value.is_constant and value.shape is not None)
            self.bring(block.end, [task_device] * len(results), task_device)
        elif owner.op == "loop":
            carried = zip(block.inputs[1:], results[1:], strict=True)
            self.bring(
                block.end,
                [None, *(self.staying(new, self.away.get(old, task_device)) for old, new in carried)],
                task_device,
            )
        else:
            self.bring(
                block.end, [self.staying(value, self.away.get(value, task_device)) for value in results], task_device
            )
        if loan is not None:
            self.builder.before = block.end
            self.builder.node("write_back", [loan], outputs=0)

    def lend(self, block: Block, task_device: str) -> Value | None:
        first = block.end.next
        captured: list[Value] = []
        while first.op == "capture":
            captured, first = [*captured, first.output], first.next
        values = [
            value
            for value in (*block.inputs, *captured)
            if value in self.written
            and value.uses
            and value not in self.away
            and self.needs_moving(value, task_device, task_device)
        ]
        if not values:
            return None
        uses = [list(value.uses) for value in values]
        node = self.add("lend", values, first, block.owner or first, task_device, "loan")
        for old, new in zip(uses, node.outputs, strict=False):
            _redirect(old, new)
        return node.outputs[-1]

    def visit(self, node: Node, task_device: str) -> None:
        if node.op in CONSTANT_OPS:
            value = node.attrs["value"]
            arrays = [each for each in (value if isinstance(value, tuple) else [value]) if isinstance(each, np.ndarray)]
            self.known_device[node.output] = "cpu"
            if all(is_small(each.shape, each.dtype) or not is_movable(each) for each in arrays):
                self.free.add(node.output)
        elif node.op in ("if", "loop", "fork"):
            self.visit_control(node, task_device)
        elif node.op == "wait":
            self.visit_wait(node, task_device)
        elif has_trait(node, Trait.TRANSFER) or node.op in SOURCE_OPS:
            super().visit(node, task_device)
        elif alias_of(node) is Alias.METADATA:
            self.free.update(node.outputs)
        else:
            self.visit_op(node, task_device)

    def visit_control(self, node: Node, task_device: str) -> None:
        own = [self.staying(value, self.away.get(value, task_device)) for value in node.inputs]
        if node.op == "loop":
            self.bring(node, [own[0], None, *own[2:]], task_device)
        elif node.op == "fork":
            fork_device = full_name(node.attrs.get("device") or task_device)
            if fork_device == task_device:
                self.bring(node, own, task_device)
            for parameter, argument in zip(node.blocks[0].inputs, node.inputs, strict=True):
                self.known_device[parameter] = self.device_holding(argument, task_device)
                self.free.update([parameter] if argument in self.free else [])
        super().visit(node, task_device)
        if node.op == "fork":
            (result,) = node.blocks[0].outputs
            self.known_device[node.output] = (
                task_device if result in self.free else self.device_holding(result, fork_device)
            )
        elif node.op == "if":
            for at, output in enumerate(node.outputs):
                found = {self.device_holding(block.outputs[at], task_device) for block in node.blocks}
                if found != {self.away.get(output, task_device)} and self.several:
                    self.known_device[output] = None

    def visit_wait(self, node: Node, task_device: str) -> None:
        (future,) = node.inputs
        direct = future.node is not None and future.node.op == "fork"
        self.known_device.update(
            dict.fromkeys(node.outputs, self.known_device[future] if direct else None if self.several else task_device)
        )
        self.deliver(node, task_device, task_device)

    def visit_op(self, node: Node, task_device: str) -> None:
        device = task_device if node.op == "net.op" else self.choose(node, task_device)
        alias, anchor = alias_of(node), anchor_of(node)
        changed = not self.written.isdisjoint([*node.outputs, *([] if anchor is None else [node.inputs[anchor]])])
        in_place = alias is Alias.UNKNOWN or (changed and (alias is not Alias.FRESH or anchor is not None))
        if device != "cpu" and not in_place and runs_on_host(node, self.graph.meta):
            self.bring(node, ["cpu"] * len(node.inputs), task_device)
            self.known_device.update(dict.fromkeys(node.outputs, "cpu"))
            self.deliver(node, device, task_device)
            return
        keeps = alias in (Alias.CONTAINER, Alias.ANY_VIEW, Alias.UNKNOWN) or node.op.startswith("method.")
        wanted = [
            self.staying(value, device) if keeps or at == anchor else device for at, value in enumerate(node.inputs)
        ]
        self.bring(node, wanted, task_device)
        super().visit(node, task_device)
        if record(node).family == "python" and self.free.issuperset(node.inputs) and not changed:
            self.free.update(node.outputs)
        elif any(self.needs_moving(value, device, task_device) for value in node.inputs):
            self.known_device.update(dict.fromkeys(node.outputs, None))
