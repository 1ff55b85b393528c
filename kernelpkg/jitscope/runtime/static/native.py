"""Runs a compiled stretch: finds memory for its buffers, and hands their addresses to its table of calls."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

from jitscope.backends.native import machine
from jitscope.backends.native.calls import Calls, Packed, Table
from jitscope.backends.native.kernels import Buffer
from jitscope.backends.tiled import aligned
from jitscope.devices.cpu import CPU
from jitscope.runtime.program.instructions import Instruction
from jitscope.runtime.static.memory import ArenaBlock, CompiledKernel, Layout, assign_offsets, fresh, signature
from jitscope.runtime.static.stretches import Stretch

_QUIET = {"ignore", "warn"}


class CompiledStretch:
    """The code of a stretch, and the plan of the memory that only its kernels use. All arenas of a plan share it."""

    def __init__(self, stretch: Stretch, packed: Packed) -> None:
        self.stretch, target = stretch, machine.host()
        parts = [Calls(kernel, target, packed) for kernel in stretch.kernels.all]
        self.table = Table([call for part in parts for call in part.calls], target)
        self.kernels = [
            CompiledKernel(
                list(dict.fromkeys(each.node for each in part.kernel.owners)),
                list(dict.fromkeys(call.source for call in part.calls)),
            )
            for part in parts
            if part.calls
        ]
        self.blocks: dict[Buffer, ArenaBlock] = {}
        given, last = {stretch.results[each].buffer for each in stretch.given}, len(parts)
        numbers = {each.buffer for each in stretch.numbers.values()}
        for at, part in enumerate(parts):
            for buffer in (*part.kernel.made, *part.kernel.read, part.scratch):
                if buffer.size and buffer not in given and buffer in self.table.buffers:
                    lasts = buffer.border is not None or buffer in numbers
                    block = ArenaBlock(stretch.members[0].node, "", (buffer.size,), np.dtype("B"), (1,), at, at)
                    block = self.blocks.setdefault(buffer, block)
                    block.start, block.end = (0, last) if lasts else (block.start, at)
        self.scratch_bytes = assign_offsets(list(self.blocks.values()))


class Launch:
    """A stretch on one arena, whose arrays are in `buffers`. It serves one task at a time."""

    def __init__(self, compiled: CompiledStretch, buffers: Mapping[Instruction, Any]) -> None:
        stretch, self.table = compiled.stretch, compiled.table
        number = self.table.buffers
        self.slots, self.expected = list(stretch.expected), list(stretch.expected.values())
        self.memory = aligned(compiled.scratch_bytes)
        self.memory[:] = 0
        arrays = {buffer: buffer.fixed for buffer in number if buffer is not None and buffer.fixed is not None}
        for buffer, block in compiled.blocks.items():
            arrays[buffer] = self.memory[block.offset : block.offset + buffer.size]
            if buffer.border is not None:
                arrays[buffer].view(buffer.border.dtype)[:] = buffer.border
        self.planned: list[tuple[int, Any]] = []
        self.unplanned: list[tuple[int, int, Layout]] = []
        for each, result in stretch.results.items():
            if result.buffer in number and result.buffer not in arrays:
                slot = each.outs[0] if each in stretch.given else 0
                if each in buffers:
                    arrays[result.buffer] = buffers[each]
                    if slot:
                        self.planned.append((slot, buffers[each]))
                else:
                    self.unplanned.append(
                        (slot, number[result.buffer], Layout(result.shape, result.dtype, result.strides))
                    )
        self.bases = (ctypes.c_int64 * len(number))()
        for buffer, array in arrays.items():
            self.bases[number[buffer]] = array.ctypes.data
        self.arrays, self.address = arrays, ctypes.addressof(self.bases)
        self.operands = [(slot, number[buffer]) for slot, buffer in stretch.operands.items() if buffer in number]
        self.numbers = [
            (slot, dtype.type, arrays[each.buffer].view(dtype))
            for (slot, dtype), each in stretch.numbers.items()
            if each.buffer in number
        ]
        self.redone = stretch.redone

    def fits(self, slots: list[Any]) -> bool:
        return [signature(slots[slot]) for slot in self.slots] == self.expected

    def __call__(self, slots: list[Any]) -> bool:
        """Compiled code neither warns nor raises, so where `np.errstate` asks for more it does nothing."""
        if not _QUIET.issuperset(np.geterr().values()):
            return False
        try:
            for slot, kind, cell in self.numbers:
                cell[0] = kind(slots[slot])
        except (OverflowError, Warning):
            return False
        bases = self.bases
        for slot, base in self.operands:
            bases[base] = slots[slot].ctypes.data
        made = [fresh(CPU, layout) for _, _, layout in self.unplanned]
        for (slot, base, _), array in zip(self.unplanned, made, strict=True):
            slots[slot], bases[base] = array, array.ctypes.data
        self.table.run(self.address)
        for slot, array in self.planned:
            slots[slot] = array
        for each in self.redone:
            result = each.kernel(*[slots[slot] for slot in each.args])  # type: ignore[misc]
            for slot, value in zip(each.outs, result if len(each.outs) > 1 else [result], strict=True):
                slots[slot] = value
        return True
