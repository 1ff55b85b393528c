"""Finds the straight stretches of a plan that can be compiled. Each becomes one native call.

Views cost nothing in a stretch: the measuring run has shown where each lies in its source. As with a fusion, the
instructions stay behind the stretch, and run one by one if its operands turn out otherwise.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.analysis.aliases import alias_of
from jitscope.backends import cuda
from jitscope.backends.group import FusedOp
from jitscope.backends.native.functions import has_formula
from jitscope.backends.native.kernels import Buffer, Kernels, Strided
from jitscope.ir import attributes
from jitscope.ir.graph import Node
from jitscope.ops.record import Alias, Trait, has_trait
from jitscope.runtime.program.instructions import Body, Instruction, Kind
from jitscope.runtime.static.fusion import Measured, function_of, is_readable, reads_as
from jitscope.runtime.static.memory import Layout, layout_in, signature
from jitscope.runtime.static.options import ANY_VALUE, has_only_options
from jitscope.runtime.static.recipes import RECIPES, Declined

_VIEWS = {
    *("reshape", "transpose", "swapaxes", "squeeze", "ravel", "matrix_transpose", "moveaxis", "expand_dims"),
    *("broadcast_to", "flip", "ascontiguousarray", "asarray", "getitem", "unpack", "split", "array_split", "unstack"),
}
_VIEW_OPTIONS = {
    **dict.fromkeys(("axes", "axis", "axis1", "axis2", "source", "destination", "dtype", "copy"), ANY_VALUE),
    "order": "C",  # a view op that has to copy is compiled as a row-major copy
}
_WORTH_A_CALL = 32
_ELEMENTS_FOR_A_CALL = 4096
"""A stretch pays for its call from so many small ops on, and an op counts as one more for so many elements."""
_OVERHEADS = {"conv": 32, "max_pool": 16, "attention": 16}  # of NumPy's kernels, in small ops


class Viewed(NamedTuple):
    """What a view op was given and gave: a layout for each array, and its distance from the first one given."""

    source: Any  # a signature
    results: list[tuple[Layout, int | None]]  # with no distance, it is a row-major copy
    is_sequence: bool


def is_view(node: Node) -> bool:
    """Whether a node gives a view of its operand, or else a row-major copy of it."""
    is_listed = node.op in _VIEWS or (node.op == "astype" and alias_of(node) is Alias.VIEW)
    return (is_listed or has_trait(node, Trait.CHECKS_SHAPE)) and has_only_options(node, _VIEW_OPTIONS)


def viewed(source: Any, result: Any) -> Viewed | None:
    """The measure of a view of an array, or of one of the parts that a split gave."""
    given, results = (list(each) if isinstance(each, tuple | list) else [each] for each in (source, result))
    if not given or not results or not all(type(each) is np.ndarray and each.size for each in (*given, *results)):
        return None
    if any(each.dtype != given[0].dtype for each in results):
        return None
    shared = [any(np.may_share_memory(each, part) for part in given) for each in results]
    if not all(shared) and not (result is results[0] and result.flags.c_contiguous):
        return None
    layouts = [Layout(each.shape, each.dtype, each.strides) for each in results]
    distances = [x.ctypes.data - given[0].ctypes.data if own else None for x, own in zip(results, shared, strict=True)]
    return Viewed(signature(source), list(zip(layouts, distances, strict=True)), result is not results[0])


class Measures(NamedTuple):
    """What a plan knows of its instructions."""

    measured: Mapping[Instruction, Measured]
    views: Mapping[Instruction, Viewed]
    fixed: Mapping[int, Any]  # by slot
    left_out: Container[Node]


def is_compilable(step: FusedOp) -> bool:
    return cuda.supports(step) and has_formula(step.op, step.reads_as[-1])


class Stretch:
    """Instructions as kernels. `operands` and `numbers` are read from slots, and `results` are given to slots."""

    def __init__(self, measures: Measures) -> None:
        self.measures, self.kernels = measures, Kernels()
        self.members: list[Instruction] = []
        self.expected: dict[int, Any] = {}  # the signatures in the slots that it reads
        self.operands: dict[int, Buffer] = {}
        self.numbers: dict[tuple[int, np.dtype], Strided] = {}
        self.results: dict[Instruction, Strided] = {}
        self.redone: list[Instruction] = []  # the views that later instructions need
        self.given: list[Instruction] = []  # and the results that they or those views need
        self.work = 0.0
        self._values: dict[int, Any] = {}  # by slot: a Strided, or a list of them

    def add(self, instruction: Instruction) -> bool:
        """Take an instruction in, if it can be compiled."""
        if instruction.kind is not Kind.OP or instruction.device is not None:
            return False
        self.kernels.owner = instruction
        try:
            if instruction in self.measures.views:
                self._view(instruction, self.measures.views[instruction])
            elif instruction in self.measures.measured:
                self._compute(instruction, self.measures.measured[instruction])
            else:
                return False
        except Declined:
            return False
        self.members.append(instruction)
        return True

    def _array(self, slot: int, known: Any) -> Any:
        """A slot's array as a `Strided`, or its fixed value if that is no array."""
        if slot not in self._values:
            fixed, layout = self.measures.fixed, layout_in(known)
            if slot in fixed and not isinstance(fixed[slot], np.ndarray | np.generic):
                return fixed[slot]
            if slot in fixed and isinstance(fixed[slot], np.generic):
                return Strided.of(np.array(fixed[slot])) if fixed[slot].dtype.char in "fd" else fixed[slot]
            if layout is None or not is_readable(layout, "cpu") or not math.prod(layout.shape):
                raise Declined
            if not cuda.has_type(layout.dtype):
                raise Declined
            if slot in fixed:
                self._values[slot] = Strided.of(fixed[slot])
            else:
                self.expected[slot], self.operands[slot] = known, Buffer()
                self._values[slot] = Strided(self.operands[slot], layout.dtype, layout.shape, layout.strides)
        return self._values[slot]

    def _view(self, instruction: Instruction, view: Viewed) -> None:
        if not all(slot in self.measures.fixed for slot in instruction.args[1:]):
            raise Declined
        source = self._array(instruction.args[0], view.source)
        first = source[0] if isinstance(source, list) else source
        if not isinstance(first, Strided):
            raise Declined
        made = []
        for layout, distance in view.results:
            if distance is None:
                if instruction.lowered.op not in ("reshape", "ravel", "ascontiguousarray"):
                    raise Declined
                first, distance = self.kernels.step("positive", first), 0
                self.results[instruction] = first._replace(shape=layout.shape, strides=layout.strides)
                self.work += 1 + math.prod(layout.shape) / _ELEMENTS_FOR_A_CALL
            made.append(first._replace(shape=layout.shape, strides=layout.strides, offset=first.offset + distance))
        is_one = view.is_sequence and instruction.lowered.op != "unpack"
        self._values.update(zip(instruction.outs, [made] if is_one else made, strict=True))

    def _compute(self, instruction: Instruction, measured: Measured) -> None:
        node, layout = instruction.lowered, measured.result
        into = Strided(Buffer(), layout.dtype, layout.shape, layout.strides)
        if not self._formula(instruction, measured, into):
            if node.op not in RECIPES:
                raise Declined
            given = [self._array(*pair) for pair in zip(instruction.args, measured.operands, strict=True)]
            named = dict(zip(node.keywords, given[len(node.operands) :], strict=True))
            options = attributes.options(node.attrs) | named
            RECIPES[node.op](self.kernels, into, *given[: len(node.operands)], **options)
        self._values[instruction.outs[0]] = self.results[instruction] = into
        sizes = (math.prod(each.shape) for each in (layout, *filter(None, map(layout_in, measured.operands))))
        self.work += _OVERHEADS.get(node.op, 1) + max(sizes) / _ELEMENTS_FOR_A_CALL * (1 if function_of(node) else 4)

    def _formula(self, instruction: Instruction, measured: Measured, into: Strided) -> bool:
        found, layouts = function_of(instruction.lowered), list(map(layout_in, measured.operands))
        kinds = [known[0] if x is None else x.dtype for x, known in zip(layouts, measured.operands, strict=True)]
        dtypes = found and reads_as(*found, kinds, into.dtype)
        if not found or not dtypes or not is_compilable(FusedOp(found[0], None, (), dtypes, into.dtype)):
            return False
        sources = []
        for slot, known, dtype in zip(instruction.args, measured.operands, dtypes, strict=False):
            if layout_in(known) is None:
                sources.append(self._number(slot, known, dtype))
            else:
                sources.append(self._array(slot, known))
        self.kernels.step(found[0], *sources, into=into, reads_as=dtypes)
        return True

    def _number(self, slot: int, known: Any, dtype: np.dtype) -> Strided:
        if slot not in self.measures.fixed:
            self.expected[slot] = known
            return self.numbers.setdefault((slot, dtype), Strided.temporary((), dtype))
        try:
            with np.errstate(over="ignore"):
                return Strided.of(np.array(dtype.type(self.measures.fixed[slot])))
        except OverflowError:  # NumPy compares with, and clips to, integers that the dtype cannot hold
            raise Declined from None

    def close(self) -> Instruction:
        """Find what is needed afterwards, and give the instruction that stands for the stretch."""
        inside, wanted = {each.lowered for each in self.members}, set[int]()
        for each in reversed(self.members):
            users = (user for value in each.lowered.outputs for user in value.users())
            if wanted.isdisjoint(each.outs) and all(x in inside or x in self.measures.left_out for x in users):
                continue
            if each in self.results:
                self.results[each].buffer.is_read = True
                self.given.append(each)
            else:
                self.redone.insert(0, each)
                wanted.add(each.args[0])
        first, plain = self.members[0], [dataclasses.replace(each) for each in self.members]
        frees = tuple(slot for each in self.members for slot in each.frees)
        body = Body(first.node.block, (), plain, ())  # type: ignore[arg-type]
        return Instruction(Kind.SHORTCUT, first.node, first.lowered, tuple(self.expected), (), frees, bodies=(body,))


def with_stretches(
    instructions: Sequence[Instruction],
    measures: Measures,
    found: Callable[[Instruction, Stretch], None],
    *,
    always: bool,
) -> list[Instruction]:
    """Instructions with a shortcut in place of each stretch that is worth it, in branches and loops too."""
    result: list[Instruction] = []
    stretch, inner = Stretch(measures), functools.partial(with_stretches, measures=measures, found=found, always=always)
    for each in (*instructions, None):
        if each is not None and stretch.add(each):
            continue
        kernels = stretch.kernels.all
        gains = any(len(kernel.steps) > 1 or kernel.product for kernel in kernels)
        if kernels and (always or (gains and stretch.work >= _WORTH_A_CALL)):
            result.append(stretch.close())
            found(result[-1], stretch)
        else:
            result += stretch.members
        stretch = Stretch(measures)
        if each is not None and each.bodies and each.kind is not Kind.SHORTCUT:
            bodies = [dataclasses.replace(body, instructions=inner(body.instructions)) for body in each.bodies]
            each = dataclasses.replace(each, bodies=tuple(bodies))
        result += [] if each is None else [each]
    return result
