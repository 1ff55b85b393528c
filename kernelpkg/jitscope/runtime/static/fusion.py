"""Finds consecutive elementwise instructions that a back end can turn into one kernel.

It works from the layouts that the measuring run noted. The instructions are kept behind the fused kernel, and run one
by one if its operands turn out otherwise.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.backends import cuda
from jitscope.backends.group import FusedOp, FusionGroup, Operand
from jitscope.backends.select import backend_for
from jitscope.devices import get_device
from jitscope.devices.base import Device
from jitscope.ir.attributes import VARIANT
from jitscope.ir.graph import Node, Value
from jitscope.ops.numpy.mended import POWER_TAKES_ROOTS
from jitscope.ops.record import Kernel, Trait, bind, has_trait, out_kernel_of
from jitscope.runtime.program.instructions import Body, Instruction, Kind
from jitscope.runtime.static.memory import Layout, layout_in
from jitscope.runtime.static.options import ANY_VALUE, KnownOptions, has_only_options

_FORMULA_OPTIONS: dict[str, KnownOptions] = {"astype": {"dtype": ANY_VALUE}, "gelu": {"approximate": "none"}}


class Measured(NamedTuple):
    """What an instruction was given and gave, as signatures, when its plan was made."""

    operands: list[Any]
    result: Layout


class Fusion(NamedTuple):
    """A group, with the instructions that it stands for and the slots of its operands."""

    device: Device
    group: FusionGroup
    members: list[Instruction]
    args: list[int]
    expected: list[Any]  # the signatures of the operands

    @property
    def stored(self) -> list[Instruction]:
        return [self.members[at] for at in self.group.results]


def _where(condition: Any, x: Any, y: Any, *, out: Any) -> None:
    out[...] = np.where(condition, x, y)


def _astype(x: Any, *, out: Any) -> None:
    np.copyto(out, x, casting="unsafe")


def _square(x: Any, *, out: Any) -> None:
    np.square(x, out=out)


def function_of(node: Node) -> tuple[str, Kernel] | None:
    """An elementwise node as the name of a formula and a function that writes into `out=`, if it can be fused."""
    if node.keywords or len(node.outputs) != 1 or not has_only_options(node, _FORMULA_OPTIONS.get(node.op, {})):
        return None
    if node.op == "where" and len(node.inputs) == 3:
        return "where", _where
    if node.op == "astype" and "dtype" in node.attrs:
        return "astype", _astype
    if node.op == "power" and node.inputs[1].is_constant and repr(node.inputs[1].constant) == "2":
        return "square", _square
    if node.op == "power" and VARIANT in node.attrs and not POWER_TAKES_ROOTS:  # the formula for a number takes one
        return None
    kernel = out_kernel_of(node)
    if has_trait(node, Trait.POINTWISE) and kernel is not None and (node.op != "clip" or len(node.inputs) == 3):
        return node.op, bind(kernel, node, {})
    return (node.op, kernel) if isinstance(kernel, np.ufunc) and kernel.signature is None else None


def reads_as(name: str, function: Kernel, kinds: list[Any], dtype: np.dtype) -> tuple[np.dtype, ...] | None:
    """The dtypes in which an op takes operands of these dtypes and Python types."""
    if type(None) in kinds:
        return None
    if isinstance(function, np.ufunc):
        return function.resolve_dtypes((*(np.dtype(bool) if kind is bool else kind for kind in kinds), None))[:-1]
    if name in ("astype", "square"):  # C leaves it open what a float becomes in an integer that cannot hold it
        return (kinds[0],) if isinstance(kinds[0], np.dtype) and dtype.kind == "f" else None
    return (np.dtype(bool), dtype, dtype) if name == "where" else (dtype,) * len(kinds)


def _step(instruction: Instruction, measured: Measured | None) -> FusedOp | None:
    """An instruction as a step whose sources are slots, if its device would fuse it."""
    found = function_of(instruction.lowered) if measured is not None else None
    if measured is None or found is None:
        return None
    result, layouts = measured.result, list(map(layout_in, measured.operands))
    if any(each is not None and not is_readable(each, result.device) for each in layouts):
        return None
    kinds = [known[0] if each is None else each.dtype for each, known in zip(layouts, measured.operands, strict=True)]
    dtypes = reads_as(*found, kinds, result.dtype)
    if dtypes is None:
        return None
    step = FusedOp(*found, instruction.args[: len(dtypes)], dtypes, result.dtype)
    return step if backend_for(get_device(result.device)).can_fuse(step, result.shape, result.strides) else None


def is_readable(layout: Layout, device: str) -> bool:
    """An array with no axes that lies on the host is read as a number."""
    whole = layout.dtype.kind in "biufc" and not any(stride % layout.dtype.itemsize for stride in layout.strides)
    whole = whole and (device == "cpu" or cuda.has_type(layout.dtype))
    return whole and layout.dtype.isnative and (layout.device == device or (layout.device, layout.shape) == ("cpu", ()))


def _can_go_ahead(instruction: Instruction, run: list[Instruction]) -> bool:
    """Whether this is a transfer that has nothing to do with a run, and so need not cut it in two."""
    if instruction.lowered.op != "to":
        return False
    made, read = {each.outs[0] for each in run}, {slot for each in run for slot in each.args}
    return made.isdisjoint(instruction.args) and read.isdisjoint(instruction.frees)


def _runs(
    instructions: Sequence[Instruction], measured: Mapping[Instruction, Measured]
) -> Iterator[list[tuple[Instruction, FusedOp | None]]]:
    """The instructions in the order to run them, in lists that either can be fused or hold just one."""
    run: list[tuple[Instruction, FusedOp | None]] = []
    frame: Any = None

    def lengths() -> range:
        return backend_for(get_device(frame[1])).run_lengths(frame[0])

    def closed() -> list[list[tuple[Instruction, FusedOp | None]]]:
        return [run] if frame and len(run) in lengths() else [[member] for member in run]

    for each in instructions:
        if frame and _can_go_ahead(each, [member for member, _ in run]):
            yield [(each, None)]
            continue
        step = _step(each, measured.get(each))
        own = step and (measured[each].result.shape, measured[each].result.device)
        if run and (own is None or own != frame or len(run) == lengths()[-1]):
            yield from closed()
            run = []
        run.append((each, step))
        frame = own
    if run:
        yield from closed()


def _fusion(run: list[tuple[Instruction, Any]], measured: Mapping[Instruction, Measured]) -> Fusion:
    members = [each for each, _ in run]
    made, inside = [each.outs[0] for each in members], {each.lowered for each in members}
    layout = measured[members[0]].result
    outer = {
        slot: known
        for each, step in run
        for slot, known in zip(step.sources, measured[each].operands, strict=False)
        if slot not in made
    }
    number = {slot: at for at, slot in enumerate((*outer, *made))}

    def operand(array: Layout | None) -> Operand:
        return (
            Operand(array.dtype, array.shape, array.strides) if array and array.device == layout.device else Operand()
        )

    def is_stored(value: Value) -> bool:
        return not value.uses or not inside.issuperset(value.users())

    group = FusionGroup(
        layout.shape,
        tuple(operand(layout_in(known)) for known in outer.values()),
        tuple(step._replace(sources=tuple(number[slot] for slot in step.sources)) for _, step in run),
        {at: operand(measured[each].result) for at, each in enumerate(members) if is_stored(each.lowered.output)},
    )
    return Fusion(get_device(layout.device), group, members, list(outer), list(outer.values()))


def fuse(
    instructions: Sequence[Instruction],
    measured: Mapping[Instruction, Measured],
    left_out: Container[Instruction],
    found: Callable[[Instruction, Fusion], None],
    is_wanted: Callable[[FusedOp], bool],
) -> list[Instruction]:
    """Instructions with a shortcut in place of each run that can be fused and has a wanted step, in loops too."""
    fused = []
    for run in _runs([each for each in instructions if each not in left_out], measured):
        first = run[0][0]
        if len(run) > 1 and not any(step and is_wanted(step) for _, step in run):
            fused += [each for each, _ in run]
            continue
        if len(run) > 1:
            fusion = _fusion(run, measured)
            frees = tuple(slot for each in fusion.members for slot in each.frees)
            plain = [dataclasses.replace(each) for each in fusion.members]  # these have no place in the arena
            body = Body(first.node.block, (), plain, ())  # type: ignore[arg-type]
            first = Instruction(Kind.SHORTCUT, first.node, first.lowered, tuple(fusion.args), (), frees, bodies=(body,))
            first.outs, first.device = tuple(each.outs[0] for each in fusion.stored), fusion.device
            found(first, fusion)
        elif first.bodies:
            bodies = [
                dataclasses.replace(body, instructions=fuse(body.instructions, measured, left_out, found, is_wanted))
                for body in first.bodies
            ]
            first = dataclasses.replace(first, bodies=tuple(bodies))
        fused.append(first)
    return fused
