"""Ops that the runtime itself carries out. jitscope.ir.graph describes their form."""

from __future__ import annotations

from jitscope.ir.types import ANY, Future, Tensor, Type, type_of
from jitscope.ops.record import Alias, Effect, Op, register
from jitscope.ops.shapes import Site


def _captured(site: Site) -> Type:
    kind = type_of(site.node.attrs["value"])
    return kind if isinstance(kind, Tensor) else ANY


def _awaited(site: Site) -> Type:
    return site.types[0].result if isinstance(site.types[0], Future) else ANY


for _op in [
    Op(
        "constant",
        "creation",
        "A value that never changes.",
        "; value",
        infer=lambda site: type_of(site.option("value")),
    ),
    Op("capture", "creation", "An object of the user's, held by reference.", "; value", infer=_captured),
    Op("call", "control", "Runs another graph.", "*args; callee"),
    Op("if", "control", "Runs one of two blocks.", "condition"),
    Op("loop", "control", "Runs a block for each item, while it says to go on.", "items, go, *carried"),
    Op("fork", "control", "Starts its block as a task, and gives a future of the result.", "*args; device"),
    Op(
        "wait",
        "control",
        "The result of a future. The task is suspended until there is one.",
        "future",
        infer=_awaited,
        alias=Alias.ITEM,
        effect=Effect.VISIBLE,
    ),
]:
    register(_op)
