"""Finds what follows from the layouts of a program's inputs alone, such as a model's arithmetic on shapes.

A plan serves one set of layouts, so it keeps those results from its measuring run and leaves their instructions out.
A value is *fixed* if it is the same on each run of a plan, and *steady* if it is an array whose layout is.
"""

from __future__ import annotations

from collections.abc import Iterable

from jitscope.analysis.aliases import alias_of
from jitscope.ir.types import Tensor, is_number
from jitscope.ops.record import Alias, Effect, Trait, has_trait, record
from jitscope.runtime.program.instructions import CHECKS, Instruction, Kind, Program

_BY_LAYOUTS = {"matmul", "linear", "addmm", "conv", "conv_transpose", "take", "einsum"}
"""Beside elementwise ops and layers, these have results whose layout follows from their operands' and their options."""
_OF_THE_FIRST = {
    *("reshape", "transpose", "swapaxes", "squeeze", "ravel", "matrix_transpose", "moveaxis", "expand_dims"),
    *("broadcast_to", "flip", "ascontiguousarray", "asarray", "getitem", "astype", "copy", "tile", "repeat", "pad"),
    *("sum", "mean", "max", "min", "var", "std", "cumsum", "tril", "triu"),
}
"""And these, from their first operand's, if all else is fixed."""
_SPLITS = {"split", "array_split", "unstack"}


def fixed_instructions(program: Program, arrays: Iterable[int], numbers: Iterable[int]) -> list[Instruction]:
    """Those of the task's own body, given the slots that hold steady arrays and numbers of a steady type."""
    steady, numeric, sequences, found = set(arrays), set(numbers), set[int](), []
    fixed = {
        slot
        for each in program.body.walk()
        for value, slot in zip(each.lowered.inputs, each.args, strict=False)
        if value.is_constant and not program.aliases.is_written(value)
    }
    fixed |= {slot for slot, value in enumerate(program.slots) if value is not None and slot not in program.captures}
    fixed |= {slot for each in program.body.walk() if each.invariant for slot in each.outs}
    aliases, writers = program.aliases, program.aliases.writers()
    for each in program.body.instructions:
        node = each.lowered
        writes, inside = aliases.writes(node), set(node.subtree())
        if each.invariant or not _is_quiet(each) or not all(root.node in inside for root in writes):
            continue
        if _is_fixed(each, fixed, steady):
            roots = {root for value in node.outputs for root in aliases.reach(value)}
            if roots.isdisjoint(aliases.escaping) and all(inside.issuperset(writers.get(root, ())) for root in roots):
                found.append(each)
                fixed.update(each.outs)
        elif each.kind is Kind.OP:
            varying = {at: slot for at, slot in enumerate(each.args) if slot not in fixed}
            is_of_first = varying.keys() == {0}
            follows_first = node.op in _OF_THE_FIRST or has_trait(node, Trait.CHECKS_SHAPE)
            if (node.op in _SPLITS and is_of_first and varying[0] in steady) or (
                node.op == "tuple" and steady.issuperset(varying.values()) and _are_numeric(each, varying)
            ):
                sequences.update(each.outs)
            elif is_of_first and varying[0] in sequences:
                is_item = node.op == "getitem" and node.inputs[1].is_constant and type(node.inputs[1].constant) is int
                steady.update(each.outs if is_item or node.op in ("unpack", "concatenate", "stack") else ())
            elif (follows_first and is_of_first and varying[0] in steady) or _follows(each, varying, steady, numeric):
                steady.update(each.outs)
    return found


def _is_fixed(instruction: Instruction, fixed: set[int], steady: set[int]) -> bool:
    """Whether the instruction depends only on constants and input shapes."""
    parts = [instruction, *(each for body in instruction.bodies for each in body.walk())]
    bodies = [body for each in parts for body in each.bodies]
    own = {slot for each in parts for slot in each.outs}.union(*(body.inputs for body in bodies))
    contents = {slot for each in parts if alias_of(each.lowered) is not Alias.METADATA for slot in each.args}
    contents.update(*(body.results for body in bodies))
    varying = {slot for each in parts for slot in each.args}.union(contents).difference(own)
    return all(slot in fixed or (slot in steady and slot not in contents) for slot in varying)


def _is_quiet(instruction: Instruction) -> bool:
    node = instruction.lowered
    plain = instruction.kind in (Kind.OP, Kind.IF, Kind.LOOP) and (
        record(node).effect is Effect.NONE or node.op in CHECKS
    )
    return plain and all(_is_quiet(each) for body in instruction.bodies for each in body.instructions)


def _are_numeric(instruction: Instruction, varying: dict[int, int]) -> bool:
    """Whether the fixed operands are arrays or numbers. A tuple times a number has that number in its length."""
    kinds = (value.type for at, value in enumerate(instruction.lowered.inputs) if at not in varying)
    return all(isinstance(kind, Tensor) or is_number(kind) for kind in kinds)


def _follows(instruction: Instruction, varying: dict[int, int], steady: set[int], numeric: set[int]) -> bool:
    node, op = instruction.lowered, record(instruction.lowered)
    names = [*op.operands[: len(node.operands)], *node.keywords]
    if any(at >= len(node.operands) and f"{names[at]}?" not in op.operands for at in varying if at < len(names)):
        return False  # an option that varies
    if op.family == "elementwise" and len(node.outputs) == 1 and (node.op != "where" or len(node.inputs) == 3):
        slots = set(varying.values())
        is_plain = node.op not in ("add", "multiply") or _are_numeric(instruction, varying)
        return is_plain and not slots.isdisjoint(steady) and slots - steady <= numeric
    is_listed = op.family == "nn" or node.op in _BY_LAYOUTS
    return is_listed and len(node.outputs) == 1 and node.op != "lstm_cell" and steady.issuperset(varying.values())
