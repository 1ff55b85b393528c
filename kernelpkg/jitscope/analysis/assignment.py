"""Decides on which device each node runs.

Each task has a device: the executor's, or the one that its fork names. A node runs there, unless a `to` node has taken
one of its operands to another device. Such a value is called `away`. The node then follows that operand, and its
results are away too. A view of an array, or a write into it, always follows that array.

The answer is the same before and after an executor has added its transfers.
"""

from __future__ import annotations

from jitscope.analysis.aliases import alias_of
from jitscope.devices.registry import full_name
from jitscope.errors import DeviceError
from jitscope.ir.graph import Block, Graph, Node, Value
from jitscope.ir.types import is_immutable
from jitscope.ops.record import Alias


def target_of(node: Node) -> str:
    """The device that a `to` or `lend` node moves to."""
    given = node.named_inputs.get("device")
    name = given.constant if given is not None and given.is_constant else node.attrs.get("device")
    if not isinstance(name, str):
        where = f" ({node.source})" if node.source else ""
        raise DeviceError(f"The device of jit.to{where} must be a string that is known before the run, like 'cuda:0'.")
    return full_name(name)


def named_devices(graph: Graph) -> set[str]:
    """The devices that a graph's own nodes ask for."""
    nodes = [node for node in graph.nodes() if node.op in ("to", "lend", "fork", "net.op")]
    return {target_of(node) for node in nodes if node.op == "to" or node.attrs.get("device")}


def anchor_of(node: Node) -> int | None:
    """The position of the input that a node writes or gives a view of."""
    if "out" in node.keywords:
        return len(node.operands) + node.keywords.index("out")
    return 0 if node.inputs and alias_of(node) in (Alias.VIEW, Alias.ITEM, Alias.UPDATE, Alias.WRITE) else None


class DeviceAssignment:
    """`nodes` gives each node's device. A fork is started from its parent's, and a transfer has its target."""

    def __init__(self, graph: Graph, task_device: str = "cpu") -> None:
        self.nodes: dict[Node, str] = {}
        self.away: dict[Value, str] = {}
        self.visit_block(graph.body, full_name(task_device))

    def visit_block(self, block: Block, task_device: str) -> None:
        for node in list(block):
            self.visit(node, task_device)

    def choose(self, node: Node, task_device: str) -> str:
        if node.op in ("to", "lend"):
            return target_of(node)
        if node.op == "net.op":
            return full_name(node.attrs.get("device", task_device))
        if node.blocks or node.op in ("wait", "write_back") or not self.away:
            return task_device
        if alias_of(node) is Alias.CONTAINER:
            found = {self.away.get(each, task_device) for each in node.inputs if not is_immutable(each.type)}
            return found.pop() if len(found) == 1 else task_device
        anchor = anchor_of(node)
        followed = node.inputs if anchor is None else [node.inputs[anchor]]
        devices = [self.away[value] for value in followed if value in self.away]
        return next((device for device in devices if device != "cpu"), devices[0] if devices else task_device)

    def visit(self, node: Node, task_device: str) -> None:
        self.nodes[node] = device = self.choose(node, task_device)
        if node.op == "fork":
            if not node.attrs.get("device"):
                self.follow(node.blocks[0].inputs, node.inputs)
            self.visit_block(node.blocks[0], full_name(node.attrs.get("device") or task_device))
        elif node.op == "loop":
            self.follow(node.blocks[0].inputs, [node.inputs[0], *node.inputs[2:]])
            self.follow(node.outputs, node.inputs[2:])
            self.visit_block(node.blocks[0], task_device)
        elif node.blocks:
            for block in node.blocks:
                self.visit_block(block, task_device)
            if node.op == "if":
                for at, output in enumerate(node.outputs):
                    if len({self.away.get(block.outputs[at]) for block in node.blocks}) == 1:
                        self.follow([output], [node.blocks[0].outputs[at]])
        elif device != task_device and node.op != "net.op" and alias_of(node) is not Alias.METADATA:
            self.away.update((value, device) for value in node.outputs if not is_immutable(value.type))

    def follow(self, values: list[Value], sources: list[Value]) -> None:
        pairs = zip(values, sources, strict=True)
        self.away.update((value, self.away[source]) for value, source in pairs if source in self.away)
