"""A program: the instructions that the interpreter runs, which read and write numbered slots."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from jitscope.analysis.aliases import Aliases
from jitscope.devices.base import Accelerator, Device
from jitscope.devices.transfers import Residents
from jitscope.ir.graph import Block, Node
from jitscope.ops.record import Kernel, Trait, has_trait

CHECKS = ("raise", "expect", "defined")
"""Ops whose only effect is to fail, which they do on every run with the same operands or on none."""


class Kind(enum.Enum):
    OP = "op"
    RANDOM = "random"
    ASYNC = "async"  # an op that may give a future of its results
    IF = "if"
    LOOP = "loop"
    FORK = "fork"
    WAIT = "wait"
    MARK = "mark"
    DRAIN = "drain"  # suspends until the devices that a value is about to leave have made it
    SHORTCUT = "shortcut"  # one launch that stands for the instructions of its body, if it applies


@dataclass(eq=False, slots=True)
class Instruction:
    kind: Kind
    node: Node  # in the visible graph
    lowered: Node
    args: tuple[int, ...]
    outs: tuple[int, ...]
    frees: tuple[int, ...] = ()  # slots that nothing reads after this
    kernel: Kernel | None = None
    out_kernel: Kernel | None = None
    invariant: bool = False  # it gives the same results on every run, and nobody changes or keeps them
    bodies: tuple[Body, ...] = ()
    program: Program | None = None  # a fork's
    random_key: tuple[int, ...] = ()
    device: Device | None = None  # where it runs, in a program that uses devices

    def reads(self) -> list[int]:
        """The slots that it needs from outside, with those that its branches or its loop need."""
        found = list(self.args)
        for body in self.bodies:
            own = {*body.inputs, *(slot for each in body.instructions for slot in each.outs)}
            inside = (*(slot for each in body.instructions for slot in each.reads()), *body.results)
            found += [slot for slot in inside if slot not in own]
        return found


@dataclass(eq=False, slots=True)
class Body:
    """A lowered block."""

    block: Block  # in the visible graph
    inputs: tuple[int, ...]
    instructions: list[Instruction]
    results: tuple[int, ...]

    def walk(self) -> Iterator[Instruction]:
        """The instructions in order, with those of branches and loops but not those of forks."""
        for instruction in self.instructions:
            yield instruction
            for body in instruction.bodies:
                yield from body.walk()


@dataclass(eq=False)
class Program:
    """What one task runs: the whole graph, or the body of a fork."""

    lowered: Block
    aliases: Aliases
    observed: bool
    slots: list[Any] = field(default_factory=lambda: [None])  # constants in place; slot 0 takes unwanted results
    captures: dict[int, Any] = field(default_factory=dict)
    body: Body = field(init=False)
    slot_of: dict[str, int] = field(default_factory=dict)  # by the name of a visible value, if observed
    has_random_ops: bool = False  # those of its forks count too
    returns_constants: bool = False  # a result may be a constant array, or a view of one
    devices: tuple[Accelerator, ...] = ()  # those of the whole run, other than the host
    uses_streams: bool = False
    residents: Residents | None = None  # the weights on those devices, if a result may be one of them


def uses_streams(instructions: Iterable[Instruction]) -> bool:
    """Whether any of these instructions launches a kernel or a transfer."""
    return any(
        isinstance(each.device, Accelerator)
        or has_trait(each.lowered, Trait.TRANSFER)
        or any(uses_streams(body.instructions) for body in each.bodies)
        for each in instructions
    )
