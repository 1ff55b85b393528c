"""The public functions for listing and registering decompositions. The registry itself is in `passes`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph
from jitscope.ops.record import OPS, Alias, Op, find, record
from jitscope.passes import registry
from jitscope.passes.decompose import graph_of
from jitscope.passes.registry import Decomposition, Registration
from jitscope.runtime.function import Function


def register_decomposition(op: str, fn: Callable[..., Any]) -> Registration:
    """Let a plain Python function stand for an op, in place of any decomposition that it had.

    `fn` takes the op's inputs by position and its attributes as keywords. A node with an attribute that `fn` does
    not take is left alone. The handle undoes the registration at the end of a `with` block, or on `.remove()`.

    >>> with jit.register_decomposition("square", lambda x: x * x):
    ...     graph = jit.decompose(jit.script(lambda a: np.square(a)))
    >>> [node.op for node in graph.nodes()]
    ['multiply']
    """
    found = find(op) if isinstance(op, str) else None
    if found is None and not (isinstance(op, str) and "::" in op):
        raise ArgumentError(f"There is no op {op!r}.{suggest(str(op), OPS)} Name a foreign op as 'domain::Op'.")
    if found is not None and found.kernel is None and "::" not in op:
        raise ArgumentError(f"{op!r} is a part of the graph's structure, and cannot be decomposed.")
    if not callable(fn):
        raise ArgumentError(f"A decomposition is a Python function, and this is {a_kind(fn)}.")
    decomposition = Decomposition(op, getattr(fn, "__jit_source__", None) or fn, builtin=False)
    graph = graph_of(decomposition)
    if found is not None:
        _check_signature(found, decomposition.signature)
        if found.alias not in (Alias.UPDATE, Alias.WRITE, Alias.UNKNOWN):
            _check_inputs_unchanged(op, graph)
    return Registration(decomposition)


def _check_inputs_unchanged(op: str, graph: Graph) -> None:
    for node in graph.nodes():
        target = node.inputs[0] if record(node).alias in (Alias.UPDATE, Alias.WRITE) else None
        if target is not None and target in graph.inputs and target.name not in graph.defaults:
            raise ArgumentError(f"{op} leaves its inputs as they are, and {node.source} writes to {target.name!r}.")


def _check_signature(op: Op, signature: inspect.Signature) -> None:
    """Refuse a function that no node of the op could be given to."""
    least, most = op.arity
    if "::" in op.name and op.signature == Op.signature:
        return  # its record does not say what it takes
    parameters = signature.parameters.values()
    options = {*op.options, "opset", "num_outputs"}
    counts = range(least, int(min(most, least + len(parameters))) + 1)
    for count in counts:
        try:
            given = signature.bind_partial(*range(count)).arguments
        except TypeError:
            continue
        unset = [
            each.name
            for each in parameters
            if each.name not in given
            and each.default is each.empty
            and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        if options.issuperset(unset) or "**" in options or ("::" in op.name and not op.options):
            return
    takes = ", ".join(name for name in (*op.operands, *op.options) if name != "*")
    raise ArgumentError(f"The signature {signature} does not fit the op {op.name!r}, whose arguments are ({takes}).")


def has_decomposition(op: str) -> bool:
    """Whether an op has a decomposition. One that has none is a core op.

    >>> jit.has_decomposition("var"), jit.has_decomposition("add")
    (True, False)
    """
    return isinstance(op, str) and registry.lookup(op) is not None


def get_decomposition(op: str) -> Function:
    """The decomposition of an op, as a function that runs on the simple executor.

    >>> float(jit.get_decomposition("var")(np.array([1.0, 3.0])))
    1.0
    """
    found = registry.require(op)
    with registry.lock:
        if "function" not in found.compiled:
            name = getattr(found.function, "__name__", op)
            found.compiled["function"] = Function(found.function, lambda: clone(graph_of(found)), name)
        return found.compiled["function"]


class Decompositions(Mapping[str, Function]):
    """The registry: a live mapping from each op that has a decomposition to its function."""

    def __iter__(self) -> Iterator[str]:
        return iter(registry.names())

    def __len__(self) -> int:
        return len(registry.names())

    def __getitem__(self, op: str) -> Function:
        if not has_decomposition(op):
            raise KeyError(op)
        return get_decomposition(op)

    def parts(self, op: str) -> list[str]:
        """The ops that a decomposition uses, on any of its paths, in order of first use."""
        return list(dict.fromkeys(node.op for node in self[op].graph.nodes() if node.op != "constant"))

    def __repr__(self) -> str:
        return f"<Decompositions: {len(self)} ops>"


def decompositions() -> Decompositions:
    """The registry of decompositions, as a mapping from op to function.

    >>> "softmax" in jit.decompositions()
    True
    """
    return Decompositions()
