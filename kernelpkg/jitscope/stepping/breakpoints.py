"""What a breakpoint can be, and which ops a word stands for."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from jitscope.errors import ArgumentError, suggest
from jitscope.ir.graph import SOURCE_OPS, Graph, Node
from jitscope.ops.record import OPS, find

Breakpoint = str | Callable[[Node, tuple[Any, ...]], Any]
EVENTS = ("nonfinite", "fork_start", "fork_end")
DIFFERENCE = "difference"
"""The breakpoint at which two runs in step part."""


def breakpoint_at(node: Node) -> str:
    """The breakpoint for just this node. The first `exp` is named like its op, so it is told apart as `%exp`."""
    return f"%{node.name}" if node.name in OPS else node.name


def words_for(node: Node) -> tuple[str, ...]:
    """The breakpoints that stop at a node."""
    return node.op, node.name, breakpoint_at(node)


def meanings(what: Breakpoint, graph: Graph) -> list[Breakpoint]:
    """The breakpoint itself, or the ops of the graph that it spells in another way, as "softmax" does onnx::Softmax."""
    nodes = [node for node in graph.nodes() if node.op not in SOURCE_OPS]
    if not isinstance(what, str) or what in EVENTS:
        return [what]
    alike: list[Breakpoint] = [*dict.fromkeys(node.op for node in nodes if _plain(node.op) == _plain(what))]
    return [what] if any(what in words_for(node) for node in nodes) or not alike else alike


def occurs(what: Breakpoint, graph: Graph) -> bool:
    """Whether a word stands for some op of a graph."""
    words = meanings(what, graph)
    return any(word in words for node in graph.nodes() for word in words_for(node))


def check(what: Breakpoint, graph: Graph) -> None:
    """Refuse a breakpoint that could never stop. An op of ours that a script happens to lack gets a warning."""
    if callable(what):
        if not _is_predicate(what):
            raise ArgumentError('A breakpoint is a name such as "add", or a function of two arguments: node, outputs.')
        return
    known = {*EVENTS, *(word for node in graph.nodes() for word in words_for(node))}
    if isinstance(what, str) and what in known:
        return
    if what == DIFFERENCE:
        raise ArgumentError("One run has no difference to stop at. Step two, with jit.debug(a, inputs, beside=b).")
    ops = {_plain(node.op): node.op for node in graph.nodes()}
    begun = [op for plain, op in ops.items() if len(str(what)) > 3 and plain.startswith(_plain(str(what)))]
    hint = f" Did you mean {begun[0]!r}?" if begun else suggest(str(what), known)
    if not isinstance(what, str) or find(what) is None or "format" in graph.meta:
        raise ArgumentError(f"{what!r} is neither an op nor a node of {graph.name}.{hint}")
    warnings.warn(f"{graph.name} has no {what!r} op, so this breakpoint never stops.{hint}", stacklevel=3)


def _plain(op: str) -> str:
    return op.rpartition("::")[2].replace("_", "").lower()


def _is_predicate(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        return False
    return not isinstance(function, np.ufunc)
