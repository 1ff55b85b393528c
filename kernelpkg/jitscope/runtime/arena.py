"""The static executor's storage: results written into a planned arena.

The first run with new input shapes, dtypes or strides measures, and makes a plan. Later runs take an arena that no
other task is using, and their kernels write into it with `out=`. A kernel whose operands are not fixed by the inputs'
shapes first checks that they are as they were measured, and makes a fresh array if not, so a plan never changes a
result.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from jitscope.analysis.aliases import alias_of
from jitscope.analysis.liveness import lifetimes
from jitscope.ir.graph import Node
from jitscope.ops.record import Alias, Kernel
from jitscope.runtime.core import Code, Storage, assemble
from jitscope.runtime.launchers import core_count
from jitscope.runtime.memory import ALIGNMENT, ArenaPlan, Placement
from jitscope.runtime.program import Instruction, Kind, Program

MAX_PLANS = 8
"""Plans that are kept for one program. The one that was used longest ago goes first."""
_SPARE_ARENAS = core_count() + 1


def signature(value: Any) -> Hashable:
    """All about an operand that the shape, dtype and strides of a result depend on, or None if that is not known."""
    kind: Any = type(value)
    if kind is np.ndarray:
        return value.shape, value.dtype, value.strides
    if isinstance(value, np.generic):
        return (value.dtype,)
    return (kind,) if value is None or kind in (int, float, bool, complex) else None


class _Plan:
    """What one program does for one signature of inputs, and the arenas that are free to do it in."""

    def __init__(
        self, runtime: _Runtime, key: tuple[Hashable, ...], seen: dict[Instruction, tuple[Any, Placement]]
    ) -> None:
        self.runtime = runtime
        self.seen = seen
        self.layout = ArenaPlan(runtime.fork, [block for _, block in seen.values()])
        self.stale = False
        self.free: list[Code] = []
        self.slots = runtime.program.slots.copy()
        self.hoisted = dict(runtime.invariants)
        for instruction, result in self.hoisted.items():
            for slot, value in zip(instruction.outs, [result] if len(instruction.outs) == 1 else result, strict=True):
                self.slots[slot] = value
        self.certain = self._certain(key)

    def _certain(self, key: tuple[Hashable, ...]) -> set[Instruction]:
        """The instructions whose operands cannot differ from those measured, so that they need no check."""
        program = self.runtime.program
        constant = {slot for slot, value in enumerate(self.slots) if value is not None and slot not in program.captures}
        steady = constant | {slot for slot, known in zip(program.body.inputs, key, strict=True) if known is not None}
        certain = set()
        for each in program.body.walk():
            if each in self.seen and steady.issuperset(each.args):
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
        memory = np.empty(self.layout.arena_bytes + ALIGNMENT, np.uint8)
        base = -memory.ctypes.data % ALIGNMENT

        def kernel_for(instruction: Instruction) -> Kernel | None:
            if instruction in self.hoisted:
                return None
            if instruction not in self.seen:
                return self.runtime.plain(instruction)
            assert instruction.out_kernel is not None
            expected, block = self.seen[instruction]
            out = np.ndarray(block.shape, block.dtype, memory, base + block.offset, block.strides)
            writer = functools.partial(instruction.out_kernel, out=out)
            return writer if instruction in self.certain else self._checked(instruction, writer, expected)

        return assemble(self.runtime.program.body.instructions, kernel_for)

    def _checked(self, instruction: Instruction, writer: Kernel, expected: list[Hashable]) -> Kernel:
        plain, once = self.runtime.plain(instruction), instruction in self.runtime.outside_loops

        def kernel(*args: Any) -> Any:
            if list(map(signature, args)) == expected:
                return writer(*args)
            self.stale = self.stale or once
            return plain(*args)

        return kernel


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
                self.invariants[instruction] = kernel(*args)
            return self.invariants[instruction]

        return once

    def measuring(self, instruction: Instruction, seen: dict[Instruction, tuple[Any, Placement]]) -> Kernel:
        kernel = self.plain(instruction)
        span = self.lifetimes.get(instruction.lowered.outputs[0]) if instruction.out_kernel else None
        if span is None:
            return kernel

        def measure(*args: Any) -> Any:
            result = kernel(*args)
            operands = list(map(signature, args))
            if instruction not in seen and None not in operands and _is_dense(result):
                name = instruction.lowered.outputs[0].name
                seen[instruction] = (
                    operands,
                    Placement(instruction.node, name, result.shape, result.dtype, result.strides, *span),
                )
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
        seen: dict[Instruction, tuple[Any, Placement]] = {}
        yield (
            assemble(self.program.body.instructions, lambda each: self.measuring(each, seen)),
            self.program.slots.copy(),
        )
        plan = _Plan(self, key, seen)
        with self.lock:
            self.latest = self.plans[key] = plan
            while len(self.plans) > MAX_PLANS:
                del self.plans[next(iter(self.plans))]


def _is_dense(result: Any) -> bool:
    """Whether a result is an array of numbers that fills its memory, in some order of axes."""
    if type(result) is not np.ndarray or not result.ndim or not result.size or result.dtype.kind not in "biufc":
        return False
    return result.transpose(np.argsort(result.strides, kind="stable")[::-1]).flags.c_contiguous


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
        return [runtime.latest.layout for runtime in list(self._runtimes.values()) if runtime.latest is not None]
