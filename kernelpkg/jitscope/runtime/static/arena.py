"""The static executor's storage. Results are written into an arena, one buffer that is planned once and used again.

The first run with new input shapes, dtypes or strides is a measuring run. It allocates as usual, and notes the layout
of each result. From those layouts and the results' lifetimes, `memory` plans an offset for each. Later runs take an
arena that no other task is using, and their kernels write into it with `out=`. For `exp(sin(cos(tanh(x))))` on 64
bytes:

    result   needed until   offset
    tanh     cos            0
    cos      sin            64
    sin      exp            0        the result of tanh is no longer needed
    exp      the caller     none     it outlives the run, so it is a fresh array

The inputs' shapes do not fix every operand: the size of `x[x > 0]` depends on the numbers. A kernel with such an
operand first checks that it is as it was measured, and makes a fresh array if not, so a plan never changes a result.
Consecutive elementwise ops are fused under the same check, unless the debugger or the profiler observes the program.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from jitscope.analysis.aliases import alias_of
from jitscope.analysis.liveness import lifetimes
from jitscope.backends.select import backend_for
from jitscope.devices import get_device
from jitscope.devices.base import Device
from jitscope.devices.transfers import finish
from jitscope.ir.graph import Node
from jitscope.ops.record import Alias, Kernel
from jitscope.runtime.program.instructions import Instruction, Kind, Program
from jitscope.runtime.static.fusion import Fusion, Measured, function_of, fuse
from jitscope.runtime.static.memory import ALIGNMENT, ArenaBlock, ArenaPlan, Layout, layout_in, signature
from jitscope.runtime.static.replay import with_replay
from jitscope.runtime.static.tuned import out_kernel_for
from jitscope.runtime.tasks.interpreter import Code, Storage, Task, assemble
from jitscope.runtime.tasks.launchers import core_count

MAX_PLANS = 8
"""Plans that are kept for one program. The one that was used longest ago goes first."""
_SPARE_ARENAS = core_count() + 1


class _Plan:
    """What one program does for one signature of inputs, and the arenas that are free to do it in."""

    def __init__(self, runtime: _Runtime, key: tuple[Hashable, ...], measured: dict[Instruction, Measured]) -> None:
        self.runtime = runtime
        self.measured = measured
        self.stale = False
        self.free: list[Code] = []
        self.slots = runtime.program.slots.copy()
        self.hoisted = dict(runtime.invariants)
        for instruction, result in self.hoisted.items():
            for slot, value in zip(instruction.outs, [result] if len(instruction.outs) == 1 else result, strict=True):
                self.slots[slot] = value
        self.fusions: dict[Instruction, Fusion] = {}
        self.instructions = runtime.program.body.instructions
        if not runtime.program.observed:
            self.instructions = fuse(self.instructions, measured, self.hoisted, self.fusions.__setitem__)
        fused = {each for fusion in self.fusions.values() for each in fusion.members}
        self.blocks = {
            each: ArenaBlock(each.node, each.lowered.output.name, *result[:3], *runtime.lifetimes[each.lowered.output])
            for each, (_, result) in measured.items()
            if each.lowered.output in runtime.lifetimes and (each.out_kernel or each in fused)
        }
        self._keep_apart()
        by_device: dict[str, list[ArenaBlock]] = {}
        for each, block in self.blocks.items():
            by_device.setdefault(measured[each].result.device, []).append(block)
        task_device = next((each.device.name for each in runtime.program.body.walk() if each.device), "cpu")
        self.layouts = [
            ArenaPlan(runtime.fork, blocks, device) for device, blocks in (by_device or {task_device: []}).items()
        ]
        self.certain = self._certain(key)

    def _keep_apart(self) -> None:
        """A fused kernel reads and writes all at once, so each of its operands lasts until its last result is made."""
        aliases, blocks = self.runtime.program.aliases, {each.lowered.output: at for each, at in self.blocks.items()}
        for fusion in self.fusions.values():
            last = max((self.blocks[each].start for each in fusion.stored if each in self.blocks), default=0)
            made = {each.lowered.output for each in fusion.members}
            operands = {value for each in fusion.members for value in each.lowered.inputs} - made
            roots = {root for value in operands for root in aliases.reach(value)}
            for root in blocks.keys() & roots.union(each.lowered.output for each in fusion.stored):
                blocks[root].end = max(blocks[root].end, last)

    def _certain(self, key: tuple[Hashable, ...]) -> set[Instruction]:
        """The instructions whose operands cannot differ from those measured, so that they need no check."""
        program = self.runtime.program
        constant = {slot for slot, value in enumerate(self.slots) if value is not None and slot not in program.captures}
        steady = constant | {slot for slot, known in zip(program.body.inputs, key, strict=True) if known is not None}
        certain = set()
        for each in program.body.walk():
            if each in self.blocks and steady.issuperset(each.args):
                certain.add(each)
            elif (
                not (
                    each.kind is Kind.OP
                    and each.args[:1]
                    and each.args[0] in steady
                    and constant.issuperset(each.args[1:])
                )
                or alias_of(each.lowered) is not Alias.VIEW
            ):
                continue
            steady.update(each.outs)
        return certain

    def new_code(self) -> Code:
        arenas = {layout.device: _Arena(layout) for layout in self.layouts}
        buffers = {each: arenas[self.measured[each].result.device].array(block) for each, block in self.blocks.items()}

        def kernel_for(instruction: Instruction) -> Kernel | None:
            if instruction in self.hoisted:
                return None
            if instruction in self.fusions:
                return self._fused(instruction, buffers)
            if instruction not in buffers:
                return self.runtime.plain(instruction)
            kernel = out_kernel_for(instruction, self.measured[instruction])
            writer = _writing(kernel, buffers[instruction], len(instruction.args))
            if instruction in self.certain:
                return writer
            return self._checked(instruction, writer, self.measured[instruction].operands)

        code, program = assemble(self.instructions, kernel_for), self.runtime.program
        return with_replay(code, program, self.slots) if program.uses_streams and not program.observed else code

    def _fused(self, instruction: Instruction, buffers: dict[Instruction, Any]) -> Kernel:
        fusion = self.fusions[instruction]
        device, launch, once = (
            fusion.device,
            backend_for(fusion.device).fuse(fusion.group),
            fusion.members[0] in self.runtime.outside_loops,
        )
        targets = [(buffers.get(each), self.measured[each].result) for each in fusion.stored]

        def shortcut(slots: list[Any], task: Task) -> bool:
            operands = [slots[slot] for slot in fusion.args]
            if list(map(signature, operands)) != fusion.expected:
                self.stale = self.stale or once
                return False
            results = [_fresh(device, layout) if buffer is None else buffer for buffer, layout in targets]
            try:
                launch(operands, results)
            except (ArithmeticError, ValueError, Warning):
                return False  # one op at a time, the error is raised at its own node
            for slot, result in zip(instruction.outs, results, strict=True):
                slots[slot] = result
            return True

        return shortcut

    def _checked(self, instruction: Instruction, writer: Kernel, expected: list[Hashable]) -> Kernel:
        plain, once = self.runtime.plain(instruction), instruction in self.runtime.outside_loops

        def kernel(*args: Any) -> Any:
            if list(map(signature, args)) == expected:
                return writer(*args)
            self.stale = self.stale or once
            return plain(*args)

        return kernel


def _writing(kernel: Kernel, out: Any, arity: int) -> Kernel:
    """A kernel with its `out=` bound. On small arrays a partial with a keyword would cost as much as the op."""
    if arity == 1:
        return lambda x: kernel(x, out=out)
    return (lambda x, y: kernel(x, y, out=out)) if arity == 2 else lambda *args: kernel(*args, out=out)


class _Arena:
    def __init__(self, layout: ArenaPlan) -> None:
        self.device = get_device(layout.device)
        self.memory = self.device.empty((layout.arena_bytes + ALIGNMENT,), np.dtype(np.uint8))
        self.base = -self.device.address(self.memory) % ALIGNMENT

    def array(self, block: ArenaBlock) -> Any:
        return self.device.view(self.memory, self.base + block.offset, block.shape, block.dtype, block.strides)


def _fresh(device: Device, layout: Layout) -> Any:
    """A new array with a dense layout."""
    array = device.empty(layout.shape, layout.dtype)
    if array.strides == layout.strides:
        return array
    order = sorted(range(array.ndim), key=lambda axis: -layout.strides[axis])
    return array.reshape([layout.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


class _Runtime:
    """The plans of one program."""

    def __init__(self, storage: ArenaStorage, program: Program) -> None:
        self.storage = storage
        self.program = program
        self.fork: Node | None = program.body.block.owner
        self.lifetimes = lifetimes(program.lowered, program.aliases)
        self.outside_loops = set(program.body.instructions)
        self.invariants: dict[Instruction, Any] = {}
        self.plans: dict[Hashable, _Plan] = {}
        self.latest: _Plan | None = None
        self.lock = threading.Lock()

    def plain(self, instruction: Instruction) -> Kernel:
        kernel = self.storage.kernel(instruction)
        if not instruction.invariant:
            return kernel

        def once(*args: Any) -> Any:
            if instruction not in self.invariants:
                self.invariants[instruction] = finish(kernel(*args))  # other tasks read it on their streams
            return self.invariants[instruction]

        return once

    def measuring(self, instruction: Instruction, seen: dict[Instruction, Measured]) -> Kernel:
        kernel, node = self.plain(instruction), instruction.lowered
        planned = instruction.out_kernel is not None and node.outputs[0] in self.lifetimes
        if instruction.invariant or not (planned or function_of(node)):
            return kernel

        def measure(*args: Any) -> Any:
            result = kernel(*args)
            if instruction not in seen:
                operands, layout = list(map(signature, args)), layout_in(signature(result))
                if None not in operands and layout is not None and layout.is_dense:
                    seen[instruction] = Measured(operands, layout)
            return result

        return measure

    @contextmanager
    def open(self, args: Sequence[Any]) -> Iterator[tuple[Code, list[Any]]]:
        key = tuple(map(signature, args))
        with self.lock:
            plan = self.plans.pop(key, None)
            plan = None if plan is None or plan.stale else plan
            if plan is not None:
                self.latest = self.plans[key] = plan
                code = plan.free.pop() if plan.free else None
        if plan is not None:
            code = code or plan.new_code()
            yield code, plan.slots.copy()
            if len(plan.free) < _SPARE_ARENAS:  # after an error the arena is dropped, since a traceback may show it
                plan.free.append(code)
            return
        seen: dict[Instruction, Measured] = {}
        yield (
            assemble(self.program.body.instructions, lambda each: self.measuring(each, seen)),
            self.program.slots.copy(),
        )
        plan = _Plan(self, key, seen)
        with self.lock:
            self.latest = self.plans[key] = plan
            while len(self.plans) > MAX_PLANS:
                del self.plans[next(iter(self.plans))]


class ArenaStorage(Storage):
    """Storage for all the tasks of one executor. Any number of threads may use it at once."""

    def __init__(self, wrap: Callable[[Instruction, Kernel], Kernel] = lambda instruction, kernel: kernel) -> None:
        super().__init__(wrap)
        self._runtimes: dict[Program, _Runtime] = {}

    def open(self, program: Program, args: Sequence[Any]) -> AbstractContextManager[tuple[Code, list[Any]]]:
        runtime = self._runtimes.get(program) or self._runtimes.setdefault(program, _Runtime(self, program))
        return runtime.open(args)

    def layouts(self) -> list[ArenaPlan]:
        """The plan that each program used last."""
        plans = [runtime.latest for runtime in list(self._runtimes.values())]
        return [layout for plan in plans if plan is not None for layout in plan.layouts]
