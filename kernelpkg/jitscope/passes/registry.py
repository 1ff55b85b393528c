"""The decomposition registry: which plain Python function stands for which op.

Built-in decompositions are part of their ops' records. A user's registration lies over them until it is undone.
"""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from jitscope.errors import ArgumentError, CannotRun, suggest
from jitscope.ir.graph import Node
from jitscope.ops.record import Kernel, all_ops, bind, find, kernel_of, keywords_for, record

Meta = Mapping[str, Any]
lock = threading.RLock()
"""Guards the registry and all that is compiled from it."""


@dataclass(eq=False)
class Decomposition:
    """One function in the registry, with what has been compiled from it."""

    op: str
    function: Kernel
    condition: Callable[[Node, Meta], bool] | None = None
    builtin: bool = True
    compiled: dict[Hashable, Any] = field(default_factory=dict)
    _generation: int = 0

    def generation(self) -> int:
        """It goes up, and all that was compiled is dropped, when a name that the function reads is bound anew."""
        if "graph" in self.compiled and not all(guard.holds() for guard in self.compiled["graph"].guards):
            self.compiled.clear()
            self._generation += 1
        return self._generation

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def arguments(self, node: Node, meta: Meta) -> inspect.BoundArguments:
        """The node's inputs and attributes as the function's arguments. Raises TypeError if they do not fit."""
        return self.signature.bind(*node.operands, **node.named_inputs, **keywords_for(self.function, node, meta))

    def covers(self, node: Node, meta: Meta) -> bool:
        """Whether the function takes all that the node gives. If not, the node is another overload."""
        try:
            self.arguments(node, meta)
        except TypeError:
            return False
        return not node.blocks and (self.condition is None or self.condition(node, meta))


_builtin: dict[str, Decomposition] = {}
_registered: dict[str, list[Decomposition]] = {}


def registrations() -> tuple[tuple[Decomposition, int], ...]:
    """The users' decompositions that are in force. What is compiled from the registry holds while these stay."""
    with lock:
        return tuple((stack[-1], stack[-1].generation()) for stack in _registered.values() if stack)


def lookup(op: str) -> Decomposition | None:
    with lock:
        if _registered.get(op):
            _registered[op][-1].generation()
            return _registered[op][-1]
        if op not in _builtin and (found := find(op)) is not None and found.decomposition is not None:
            _builtin[op] = Decomposition(op, found.decomposition, found.decomposes)
        return _builtin.get(op)


def require(op: str) -> Decomposition:
    found = lookup(op) if isinstance(op, str) else None
    if found is None:
        why = " It is a core op." if isinstance(op, str) and find(op) and "::" not in op else suggest(str(op), names())
        raise ArgumentError(f"The op {op!r} has no decomposition.{why}")
    return found


def decomposition_for(node: Node, meta: Meta) -> Decomposition | None:
    """The decomposition that covers a node, if there is one."""
    found = lookup(node.op)
    return found if found is not None and found.covers(node, meta) else None


def names() -> list[str]:
    """The ops that have a decomposition."""
    with lock:
        builtin = (op.name for op in all_ops() if op.decomposition is not None)
        return sorted({*builtin, *(op for op, stack in _registered.items() if stack)})


class Registration:
    """A registered decomposition. `remove()`, or the end of a `with` block, brings back the one before it."""

    def __init__(self, decomposition: Decomposition) -> None:
        self._decomposition = decomposition
        with lock:
            _registered.setdefault(decomposition.op, []).append(decomposition)

    def remove(self) -> None:
        with lock:
            stack = _registered[self._decomposition.op]
            if self._decomposition in stack:
                stack.remove(self._decomposition)

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<decomposition of {self._decomposition.op}>"


def plain_kernel(node: Node, meta: Meta) -> Kernel:
    """A function of a node's inputs that runs it with no compiling: its kernel, decomposition or delegate."""
    if (kernel := kernel_of(node)) is not None:
        return bind(kernel, node, meta)
    if (decomposition := decomposition_for(node, meta)) is not None:
        return bind(decomposition.function, node, meta)
    delegate = record(node).delegate
    if delegate is not None and (kernel := delegate(node, meta)) is not None:
        return kernel

    def refuse(*inputs: Any) -> NoReturn:
        raise CannotRun(
            f"nothing here can run {node.op}. The graph can still be drawn and diffed; "
            f"to run it, give the op a meaning with jit.register_decomposition({node.op!r}, fn)"
        )

    return refuse
