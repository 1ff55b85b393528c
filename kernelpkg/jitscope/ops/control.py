"""Ops that the runtime itself carries out. jitscope.ir.graph describes their form."""

from __future__ import annotations

import concurrent.futures
from typing import Any

from jitscope.base.words import a_kind
from jitscope.ir.types import ANY, Future, Tensor, Type, type_of
from jitscope.ops.futures import ready, then
from jitscope.ops.record import Alias, Effect, Op, Trait, as_method, register
from jitscope.ops.shapes import Site


def _captured(site: Site) -> Type:
    kind = type_of(site.node.attrs["value"])
    return kind if isinstance(kind, Tensor) else ANY


def _awaited(site: Site) -> Type:
    return site.types[0].result if isinstance(site.types[0], Future) else ANY


def _run_user_op(*inputs: Any, num_outputs: int, fn: Any = None, **placement: Any) -> Any:
    def fit(result: Any) -> Any:
        several = isinstance(result, tuple | list)
        if num_outputs > 1 and not (several and len(result) == num_outputs):
            given = f"{len(result)} values" if several else f"{a_kind(result)}"
            raise ValueError(f"its fn must return {num_outputs} values, one for each output, and returned {given}")
        return result[0] if num_outputs == 1 and several and len(result) == 1 else result

    result = (None,) * num_outputs if fn is None else fn(*inputs)
    return then(result, fit) if isinstance(result, concurrent.futures.Future) else fit(result)


for _op in [
    Op(
        "net.op",
        "python",
        "An op of a net: the user's function of some blobs, which may give a future of its results.",
        "*inputs; *, fn, after, device, numa_node, host, asynchronous, supports_async_scheduling",
        _run_user_op,
        alias=Alias.UNKNOWN,
        effect=Effect.VISIBLE,
        ordered=False,
    ),
    Op(
        "ready",
        "control",
        "A future that is already done.",
        "result",
        ready,
        lambda site: Future(site.types[0]),
        Alias.CONTAINER,
        traits=Trait.PASSES_ON,
    ),
    Op(
        "result",
        "control",
        "The result of a future that is done.",
        "future",
        as_method("result"),
        _awaited,
        Alias.ITEM,
        traits=Trait.PASSES_ON,
    ),
    Op(
        "constant",
        "creation",
        "A value that never changes.",
        "; value",
        infer=lambda site: type_of(site.option("value")),
    ),
    Op("capture", "creation", "An object of the user's, held by reference.", "; value", infer=_captured),
    Op("mark", "control", "In a lowered program only: a node has run.", "*values; node", alias=Alias.METADATA),
    Op(
        "invalid",
        "invalid",
        "A bad place in a model that was loaded with `strict=False`. A graph that has one does not run.",
        "*inputs; *, problem, was",
        alias=Alias.ANY_VIEW,
        effect=Effect.VISIBLE,
    ),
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
