"""Gives each instruction its device and a kernel for that device, once the graph has its transfers."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from jitscope.analysis.aliases import alias_of
from jitscope.analysis.assignment import DeviceAssignment, target_of
from jitscope.base.trees import map_leaves
from jitscope.devices import get_device
from jitscope.devices.base import Accelerator, Device
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import Residents, transfer
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value
from jitscope.ops.record import Alias, Kernel, Trait, has_trait
from jitscope.passes.context import Context
from jitscope.runtime.placement.adapters import adapt
from jitscope.runtime.placement.transfers import devices_used
from jitscope.runtime.program.instructions import Instruction


class Targets:
    """The devices of one program. Making it raises DeviceError if one cannot be used."""

    def __init__(self, visible: Graph, context: Context, *, on_devices: bool) -> None:
        task_device = visible.meta["device"]
        self.context = context
        self.on_devices = on_devices
        devices = [get_device(device) for device in sorted(devices_used(visible, task_device))] if on_devices else []
        self.accelerators = tuple(device for device in devices if isinstance(device, Accelerator))
        self.assigned = DeviceAssignment(visible, task_device).nodes
        self.residents = Residents()

    def device_of(self, visible: Node) -> Device | None:
        """Where a node's kernels run. Control flow launches none."""
        launches = self.on_devices and not visible.blocks and visible.op != "wait"
        return get_device(self.assigned[visible]) if launches else None

    def assign(self, made: Instruction, fixed: Container[Value]) -> None:
        """`fixed` holds the values that are the same on every run."""
        node, aliases, meta = made.lowered, self.context.aliases, self.context.graph.meta
        assert made.kernel is not None
        if not self.on_devices:
            made.kernel = self._standing_in(node) if has_trait(node, Trait.TRANSFER) else made.kernel
            return
        made.device = device = get_device(target_of(node) if node.op == "to" else self.assigned[made.node])
        if node.op == "to":
            made.kernel = self._moving(node, device)
        elif not has_trait(node, Trait.TRANSFER):
            kept = any(aliases.is_written(value) or aliases.escapes(value) for value in node.outputs)
            steady = {at for at, value in enumerate(node.inputs) if value in fixed}
            made.kernel = adapt(node, meta, made.kernel, device, steady, kept=kept)
            made.out_kernel = made.out_kernel and adapt(node, meta, made.out_kernel, device, steady, kept=kept)

    def _moving(self, node: Node, device: Device) -> Kernel:
        source, residents = _source_of(node.inputs[0]), self.residents
        if source is None or self.context.aliases.is_written(node.inputs[0]):
            return lambda value, *_: transfer(value, device)
        constant = source.is_constant
        return lambda value, *_: map_leaves(value, lambda each: residents.get(each, device, constant=constant))

    def _standing_in(self, node: Node) -> Kernel:
        """A transfer among devices that are all the host. It copies only where a write would tell."""

        def copy(value: Any) -> Any:
            return value.copy(order="K") if isinstance(value, np.ndarray) else value

        if node.op != "to":
            return lambda *values: (*transfer(values, CPU), None)
        if target_of(node) != "cpu" and self.context.aliases.is_written(node.inputs[0]):
            return lambda value, *_: map_leaves(transfer(value, CPU), copy)
        return lambda value, *_: transfer(value, CPU)


def _source_of(value: Value) -> Value | None:
    """The constant or the captured object that a value is or is a part of, through the arguments of forks too."""
    while value.node is None or value.node.op not in SOURCE_OPS:
        if value.node is None:
            user = next(iter(value.uses))[0]
            while user.block is not None and value not in user.block.inputs and user.parent is not None:
                user = user.parent
            fork = user.parent
            if fork is None or fork.op != "fork":
                return None
            value = fork.inputs[fork.blocks[0].inputs.index(value)]
        elif value.node.inputs and alias_of(value.node) in (Alias.VIEW, Alias.ITEM):
            value = value.node.inputs[0]
        else:
            return None
    return value
