"""The error that a failing op raises."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

from jitscope.errors import Error
from jitscope.ir.graph import Node


class ExecutionError(Error):
    """An op failed. `.node` is its node, `.forks` the forks that led to it, and `__cause__` the original exception.

    It is also an instance of the original's class where Python allows that, so `except ValueError` still works.

    >>> try:
    ...     jit.script(lambda x: x @ x)(np.ones((2, 3)))
    ... except jit.ExecutionError as error:
    ...     print(error.node.op, type(error.__cause__).__name__)
    matmul ValueError
    """

    node: Node
    forks: tuple[Node, ...] = ()

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""

    def __reduce__(self) -> Any:
        return ExecutionError, self.args


@functools.cache
def _class_for(original: Any) -> type[ExecutionError]:
    if issubclass(original, StopIteration | StopAsyncIteration):  # which generators and futures take as signals
        return ExecutionError
    try:
        both: type[ExecutionError] = type("ExecutionError", (ExecutionError, original), {"__module__": "jitscope"})
        BaseException.__init__(both.__new__(both))
    except TypeError:
        return ExecutionError
    return both


def _place(node: Node) -> str:
    if node.source is not None:
        return f"\n  {node.source}, in {node.source.function}\n    {node.source.text}"
    return f"\n  in {node.scope}" if node.scope else ""


def failure(node: Node, cause: BaseException, forks: Sequence[Node] = ()) -> ExecutionError:
    """The error for a node, given the forks that it ran under, innermost first."""
    kind = "" if isinstance(cause, Error) else f"{type(cause).__name__}: "
    label = f"{node.op} node {node.name!r}"
    message = f"The {label} failed: {kind}{cause}{_place(node)}"
    if isinstance(cause, TypeError | AttributeError) and "'Future'" in str(cause):
        message += "\nHint: a fork gives a future. Take its result with jit.wait."
    message += "".join(f"\nIt ran under the fork {fork.name!r}{_place(fork)}" for fork in forks)
    made = _class_for(cast(Any, type(cause)))
    error = made.__new__(made)
    error.args, error.node, error.forks, error.__cause__ = (message,), node, tuple(forks), cause
    return error
