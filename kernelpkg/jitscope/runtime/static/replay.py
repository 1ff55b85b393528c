"""Capturing a straight-line program as CUDA graphs, one between each two calls of cuBLAS, and launching those.

A graph holds addresses. An operand that comes at the same address on every run, as a weight does, is read in place; any
other is first copied to a buffer of the graph's. Results are copied out, since the next launch overwrites them.
Whatever goes wrong in a capture, the program goes on with plain launches. So does a run in which the graph met an index
out of range, so that the error is raised at its own node.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitscope.analysis.aliases import alias_of
from jitscope.base.trees import leaves, map_leaves
from jitscope.devices import device_of
from jitscope.devices.base import Accelerator
from jitscope.ir.graph import Node
from jitscope.ir.literals import is_literal, literal_key
from jitscope.ops.numpy.portable import uses_fft_plan
from jitscope.ops.record import Alias, Effect, record
from jitscope.runtime.program.instructions import CHECKS, Instruction, Kind, Program
from jitscope.runtime.static.memory import signature
from jitscope.runtime.tasks.interpreter import Code, Shortcut, Task, execute, shortcut_step

MIN_KERNELS = 4
"""With fewer, copying the operands in and the results out costs more launches than a graph saves."""


def with_replay(code: Code, program: Program, known: Sequence[Any]) -> Code:
    """Code that makes its transfers, and then replays all the rest if it can. `known` are the slots before a run."""
    outer = {*program.body.inputs, *program.captures, *(at for at, value in enumerate(known) if value is not None)}

    def feeds(each: Instruction) -> bool:
        return (each.kind is Kind.DRAIN or each.lowered.op == "to") and outer.issuperset(each.args)

    head, rest = [step for step in code if feeds(step[-1])], [step for step in code if not feeds(step[-1])]
    instructions = [step[-1] for step in rest]
    devices = {each.device for each in instructions if not each.bodies or each.device}
    device = devices.pop() if len(devices) == 1 else None
    if not isinstance(device, Accelerator) or not all(_can_record(each, program) for each in instructions):
        return code
    if sum(alias_of(each.lowered) in (Alias.FRESH, Alias.COPY) for each in instructions) < MIN_KERNELS:
        return code
    made = {slot for each in instructions for slot in each.outs}
    read = dict.fromkeys(slot for each in instructions for slot in each.reads() if slot not in made)
    args = [slot for slot in read if known[slot] is None or slot in program.captures]
    results = [slot for slot in program.body.results if slot in made]
    kept = [(*step[:5], (), step[-1]) for step in head]  # a transfer that has moved up is not its source's last use
    return [*kept, shortcut_step(instructions[0], _Replay(device, rest, args, results), rest)]


def _can_record(instruction: Instruction, program: Program) -> bool:
    """Branches and loops can be: a capture cannot download, so they go the same way on each run with its operands."""
    node = instruction.lowered
    own = all(
        root.node is not None and _task_of(root.node) is program.lowered.owner for root in program.aliases.writes(node)
    )
    is_quiet = record(node).effect is Effect.NONE or node.op in CHECKS
    inner = (each for body in instruction.bodies for each in body.instructions)
    plain = instruction.kind in (Kind.OP, Kind.SHORTCUT, Kind.IF, Kind.LOOP) and is_quiet and own
    return plain and not uses_fft_plan(node) and all(_can_record(each, program) for each in inner)


def _task_of(node: Node | None) -> Node | None:
    """The fork in whose body a node stands."""
    around = node and node.parent
    return around if around is None or around.op == "fork" else _task_of(around)


class _Replay(Shortcut):
    """It belongs to one arena, so it serves one task at a time. The first run is plain, which compiles the kernels."""

    def __init__(self, device: Accelerator, code: Code, args: list[int], results: list[int]) -> None:
        self.device, self.code, self.args, self.results = device, code, args, results
        self.possible = True
        self.key: list[Any] | None = None  # of the operands
        self.addresses: dict[int, int] = {}  # of those that are read in place, by slot
        self.buffers: dict[int, Any] = {}  # for the others
        self.launch: Callable[[], None] | None = None
        self.outputs: list[Any] = []

    def __call__(self, slots: list[Any], task: Task) -> bool:
        if not self.possible:
            return False
        device, values = self.device, [slots[slot] for slot in self.args]
        addresses = {slot: device.address(slots[slot]) for slot in self.args if device.owns(slots[slot])}
        key = [signature(each) if device.owns(each) else literal_key(each) for each in values]
        if self.key is None:
            self.key, self.addresses = key, addresses
            self.possible = all(device.owns(each) or is_literal(each) for each in values)
            return False
        if key != self.key:
            return False
        device.select()
        moved = [slot for slot, address in self.addresses.items() if addresses[slot] != address]
        if moved or self.launch is None:
            self.possible = self._capture(slots, moved, task)
            if not self.possible:
                self.launch, self.buffers, self.outputs = None, {}, []
                return False
        assert self.launch is not None
        for slot, buffer in self.buffers.items():
            np.copyto(buffer, slots[slot])
        try:
            self.launch()
        except IndexError:
            return False
        for slot, output in zip(self.results, self.outputs, strict=True):
            slots[slot] = _own_copy(output)
        return True

    def _capture(self, slots: list[Any], moved: list[int], task: Task) -> bool:
        for slot in moved:
            del self.addresses[slot]
            self.buffers[slot] = np.empty_like(slots[slot])
            if self.buffers[slot].strides != slots[slot].strides:  # the plan is for those of the operand
                return False
        recorded = slots.copy()
        for slot, buffer in self.buffers.items():
            recorded[slot] = buffer
        operands = [recorded[slot] for slot in self.args]

        def work() -> None:
            for _ in execute(self.code, recorded, task):
                pass

        try:
            self.launch, _ = self.device.capture(work)
        except Exception:
            return False
        self.outputs = [recorded[slot] for slot in self.results]
        arrays = [each for each in leaves(self.outputs) if self.device.owns(each)]
        pairs = [*itertools.combinations(arrays, 2), *itertools.product(arrays, filter(self.device.owns, operands))]
        return not any(np.may_share_memory(*pair) for pair in pairs)  # copies of results would not share as these do


def _own_copy(value: Any) -> Any:
    copied = map_leaves(value, lambda each: each if device_of(each) is None else each.copy(order="K"))
    return copied.copy() if copied is value and isinstance(value, list | dict) else copied
