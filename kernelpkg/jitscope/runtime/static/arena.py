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
With llvmlite, a plan's `stretches` are compiled when it is first used.
"""

from __future__ import annotations

import copy
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from jitscope.analysis.aliases import alias_of
from jitscope.analysis.liveness import lifetimes
from jitscope.backends.native.calls import Packed
from jitscope.backends.select import backend_for
from jitscope.base.process import paused_gc
from jitscope.devices import get_device
from jitscope.devices.transfers import finish
from jitscope.ir.graph import Node
from jitscope.ops.record import Alias, Kernel
from jitscope.runtime.program.instructions import Instruction, Kind, Program
from jitscope.runtime.static.fusion import Fusion, Measured, function_of, fuse
from jitscope.runtime.static.memory import (
    ALIGNMENT,
    ArenaBlock,
    ArenaPlan,
    CompiledKernel,
    fresh,
    layout_in,
    signature,
)
from jitscope.runtime.static.native import CompiledStretch, Launch
from jitscope.runtime.static.recipes import RECIPES
from jitscope.runtime.static.replay import with_replay
from jitscope.runtime.static.specialize import fixed_instructions
from jitscope.runtime.static.stretches import Measures, Stretch, Viewed, is_compilable, is_view, viewed, with_stretches
from jitscope.runtime.static.tuned import out_kernel_for
from jitscope.runtime.tasks.interpreter import Code, Storage, Task, assemble
from jitscope.runtime.tasks.launchers import core_count

MAX_PLANS = 8
"""Plans that are kept for one program. The one that was used longest ago goes first."""
MOST_COMPILED = 24
"""Plans that are ever compiled for one program, so that sizes which keep changing do not compile without end."""
_SPARE_ARENAS = core_count() + 1


class _Seen(NamedTuple):
    """What a measuring run notes."""

    measured: dict[Instruction, Measured]
    views: dict[Instruction, Viewed]
    fixed: dict[Instruction, Any]  # the results of those that follow from the inputs' layouts


class _Plan:
    """What one program does for one signature of inputs, and the arenas that are free to do it in."""

    def __init__(self, runtime: _Runtime, key: tuple[Hashable, ...], seen: _Seen) -> None:
        self.runtime, self.key, self.views = runtime, key, seen.views
        self.measured = {each: known for each, known in seen.measured.items() if each not in seen.fixed}
        self.stale, self.has_run, self.lock = False, False, threading.Lock()
        self.free: list[Code] = []
        self.slots = runtime.program.slots.copy()
        self.hoisted = dict(runtime.invariants) | seen.fixed
        for instruction, result in self.hoisted.items():
            for slot, value in zip(instruction.outs, [result] if len(instruction.outs) == 1 else result, strict=True):
                self.slots[slot] = value
        self.compiled: dict[Instruction, CompiledStretch] = {}
        self._arrange(compiles=False)

    @paused_gc()
    def _compile(self) -> None:
        """The plan changes all at once, so an interrupt or a failure of LLVM leaves one that runs on NumPy."""
        compiled = copy.copy(self)
        try:
            compiled._arrange(compiles=True)
        except Exception as error:
            if self.runtime.storage.compile:
                raise
            warnings.warn(
                f"The static executor could not compile its kernels, and uses NumPy's: {error!r}", stacklevel=2
            )
        else:
            vars(self).update(vars(compiled))

    def _arrange(self, *, compiles: bool) -> None:
        """Choose the kernels, and then the place of each result."""
        runtime, measured = self.runtime, self.measured
        self.fusions: dict[Instruction, Fusion] = {}
        self.instructions = runtime.program.body.instructions
        stretches: dict[Instruction, Stretch] = {}
        if not runtime.program.observed:
            is_wanted = (lambda step: not is_compilable(step)) if compiles else bool
            self.instructions = fuse(self.instructions, measured, self.hoisted, self.fusions.__setitem__, is_wanted)
        if compiles:
            measures = Measures(measured, self.views, self._fixed(), {each.lowered for each in self.hoisted})
            always = bool(runtime.storage.compile)
            self.instructions = with_stretches(self.instructions, measures, stretches.__setitem__, always=always)
        self.compiled = {each: CompiledStretch(stretch, runtime.packed) for each, stretch in stretches.items()}
        fused = {each for fusion in self.fusions.values() for each in fusion.members}
        fused.update(each for stretch in stretches.values() for each in stretch.results)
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
        self.certain = self._certain(self.key)

    def _fixed(self) -> dict[int, Any]:
        """By slot, the values that are the same on each run."""
        program = self.runtime.program
        slots = [slot for each in self.hoisted for slot in each.outs]
        for each in program.body.walk():
            slots += [slot for x, slot in zip(each.lowered.inputs, each.args, strict=False) if x.is_constant]
        return {slot: self.slots[slot] for slot in slots if slot not in program.captures}

    def _keep_apart(self) -> None:
        """A fused kernel reads and writes all at once, so each of its operands lasts until its last result is made."""
        aliases, blocks = self.runtime.program.aliases, {each.lowered.output: at for each, at in self.blocks.items()}
        groups = [(fusion.members, fusion.stored) for fusion in self.fusions.values()]
        for compiled in self.compiled.values():
            results = compiled.stretch.results
            for kernel in compiled.stretch.kernels.all:
                groups.append((list(kernel.owners), [each for each in kernel.owners if results[each].buffer.is_read]))
        for members, stored in groups:
            last = max((self.blocks[each].start for each in members if each in self.blocks), default=0)
            made = {each.lowered.output for each in members}
            operands = {value for each in members for value in each.lowered.inputs} - made
            roots = {root for value in operands for root in aliases.reach(value)}
            for root in blocks.keys() & roots.union(each.lowered.output for each in stored):
                blocks[root].end = max(blocks[root].end, last)

    def _certain(self, key: tuple[Hashable, ...]) -> set[Instruction]:
        """The instructions whose operands cannot differ from those measured, so that they need no check."""
        program = self.runtime.program
        constant = {slot for slot, value in enumerate(self.slots) if value is not None and slot not in program.captures}
        steady = constant | {slot for slot, known in zip(program.body.inputs, key, strict=False) if known is not None}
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
        with self.lock:
            if not self.has_run and self.runtime.may_compile():
                self._compile()
            self.has_run = True
        arenas = {layout.device: _Arena(layout) for layout in self.layouts}
        buffers = {each: arenas[self.measured[each].result.device].array(block) for each, block in self.blocks.items()}

        def kernel_for(instruction: Instruction) -> Kernel | None:
            if instruction in self.hoisted:
                return None
            if instruction in self.fusions:
                return self._fused(instruction, buffers)
            if instruction in self.compiled:
                return self._native(instruction, buffers)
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
            results = [fresh(device, layout) if buffer is None else buffer for buffer, layout in targets]
            try:
                launch(operands, results)
            except (ArithmeticError, ValueError, Warning):
                return False  # one op at a time, the error is raised at its own node
            for slot, result in zip(instruction.outs, results, strict=True):
                slots[slot] = result
            return True

        return shortcut

    def _native(self, instruction: Instruction, buffers: dict[Instruction, Any]) -> Kernel:
        compiled = self.compiled[instruction]
        launch, once = Launch(compiled, buffers), compiled.stretch.members[0] in self.runtime.outside_loops

        def shortcut(slots: list[Any], task: Task) -> bool:
            if launch.fits(slots):
                return launch(slots)
            self.stale = self.stale or once
            return False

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
        self.packed: Packed = {}
        self.compiles = storage.compile is not False and not program.observed and not program.devices
        self.compiled_plans = 0
        self.captured = [value for value in program.captures.values() if type(value) is np.ndarray]
        self._specialized: dict[Any, tuple[list[Instruction], set[int]]] = {}

    def may_compile(self) -> bool:
        self.compiled_plans += 1
        return self.compiles and self.compiled_plans <= MOST_COMPILED

    def specialized(self, key: tuple[Any, ...]) -> tuple[list[Instruction], set[int]]:
        """The instructions that are fixed for inputs of these kinds, and the slots of their results."""
        program, kinds = self.program, tuple(known and len(known) > 1 for known in key)
        if kinds not in self._specialized:
            slots = (*program.body.inputs, *(at for at, x in program.captures.items() if type(x) is np.ndarray))
            arrays, numbers = ([at for at, kind in zip(slots, kinds, strict=True) if kind is x] for x in (True, False))
            fixed = [] if program.observed else fixed_instructions(program, arrays, numbers)
            self._specialized[kinds] = fixed, {slot for each in fixed for slot in each.outs}
        return self._specialized[kinds]

    def plain(self, instruction: Instruction) -> Kernel:
        kernel = self.storage.kernel(instruction)
        if not instruction.invariant:
            return kernel

        def once(*args: Any) -> Any:
            if instruction not in self.invariants:
                self.invariants[instruction] = finish(kernel(*args))  # other tasks read it on their streams
            return self.invariants[instruction]

        return once

    def measuring(self, instruction: Instruction, seen: _Seen) -> Kernel:
        kernel, node = self.plain(instruction), instruction.lowered
        if instruction.invariant or instruction.kind is not Kind.OP:
            return kernel

        def measure(*args: Any) -> Any:
            result = kernel(*args)
            if instruction not in seen.measured:
                operands, layout = list(map(signature, args)), layout_in(signature(result))
                if None not in operands and layout is not None and layout.is_dense:
                    seen.measured[instruction] = Measured(operands, layout)
            return result

        def measure_view(*args: Any) -> Any:
            result = kernel(*args)
            if instruction not in seen.views and (view := viewed(args[0], result)) is not None:
                seen.views[instruction] = view
            return result

        planned = instruction.out_kernel is not None and node.outputs[0] in self.lifetimes
        if self.compiles and is_view(node):
            return measure_view
        return measure if planned or function_of(node) or (self.compiles and node.op in RECIPES) else kernel

    @contextmanager
    def open(self, args: Sequence[Any]) -> Iterator[tuple[Code, list[Any]]]:
        key = tuple(map(signature, (*args, *self.captured)))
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
        seen, slots, (fixed, kept) = _Seen({}, {}, {}), self.program.slots.copy(), self.specialized(key)
        code = assemble(self.program.body.instructions, lambda each: self.measuring(each, seen))
        yield [(*step[:5], tuple(set(step[5]) - kept), step[6]) for step in code] if kept else code, slots
        for each in fixed:
            seen.fixed[each] = slots[each.outs[0]] if len(each.outs) == 1 else [slots[slot] for slot in each.outs]
        plan = _Plan(self, key, seen)
        with self.lock:
            self.latest = self.plans[key] = plan
            while len(self.plans) > MAX_PLANS:
                del self.plans[next(iter(self.plans))]


class ArenaStorage(Storage):
    """Storage for all the tasks of one executor. Any number of threads may use it at once."""

    def __init__(self, wrap: Callable[[Instruction, Kernel], Kernel] = lambda instruction, kernel: kernel) -> None:
        super().__init__(wrap)
        self.compile: bool | None = False  # with None, only where it pays
        self._runtimes: dict[Program, _Runtime] = {}

    def open(self, program: Program, args: Sequence[Any]) -> AbstractContextManager[tuple[Code, list[Any]]]:
        runtime = self._runtimes.get(program) or self._runtimes.setdefault(program, _Runtime(self, program))
        return runtime.open(args)

    def layouts(self) -> list[ArenaPlan]:
        """The plan that each program used last."""
        plans = [runtime.latest for runtime in list(self._runtimes.values())]
        return [layout for plan in plans if plan is not None for layout in plan.layouts]

    def kernels(self) -> list[CompiledKernel]:
        plans = [runtime.latest for runtime in list(self._runtimes.values()) if runtime.latest is not None]
        return [kernel for plan in plans for each in plan.compiled.values() for kernel in each.kernels]
