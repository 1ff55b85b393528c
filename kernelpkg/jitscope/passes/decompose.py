"""Turning registered functions into graphs, and expanding nodes into them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from jitscope.analysis.aliases import OUTSIDE, Aliases, alias_of
from jitscope.analysis.inference import infer_types
from jitscope.compiler.functions import compile_function
from jitscope.errors import RewriteError
from jitscope.ir.attributes import RANDOM_KEY, without_random_key
from jitscope.ir.builder import Builder, clone
from jitscope.ir.graph import Graph, Node, Value
from jitscope.ir.literals import INLINE_ELEMENTS, attrs_key, is_literal, literal_key
from jitscope.ir.types import Tensor, Tuple, Type
from jitscope.ops.record import Alias, record
from jitscope.passes import registry
from jitscope.passes.constants import propagate_constants
from jitscope.passes.context import Context
from jitscope.passes.dce import dead_code
from jitscope.passes.inline import inline_calls
from jitscope.passes.peephole import peephole
from jitscope.passes.registry import Decomposition, Meta, decomposition_for

MAX_DEPTH = 64
_MAX_SPECIALIZATIONS = 2048


def flat_graph(function: Callable[..., Any]) -> Graph:
    """A function's graph, with its calls inlined and two rounds of clean-up on immutable values."""
    context = Context(compile_function(function), embedded=True)
    inline_calls(context)
    for _ in range(2):
        peephole(context, shapes=False)
        propagate_constants(context, arrays=False)
    return context.graph


def graph_of(decomposition: Decomposition) -> Graph:
    with registry.lock:
        if "graph" not in decomposition.compiled:
            decomposition.compiled["graph"] = flat_graph(decomposition.function)
        return decomposition.compiled["graph"]


def _is_small(value: Value) -> bool:
    if not value.is_constant:
        return False
    return is_literal(value.constant) or (
        isinstance(value.constant, np.ndarray) and value.constant.size <= INLINE_ELEMENTS
    )


def _outline(kind: Type) -> Type:
    """A type without its sizes, so that all the layers of a model share one specialization."""
    if isinstance(kind, Tensor) and kind.shape:
        return Tensor(kind.dtype, (None,) * len(kind.shape))
    return Tuple(tuple(map(_outline, kind.items))) if isinstance(kind, Tuple) else kind


def _variant(node: Node, meta: Meta) -> Hashable:
    """All that a specialization depends on."""
    inputs = tuple(literal_key(value.constant) if _is_small(value) else _outline(value.type) for value in node.inputs)
    attrs = without_random_key(node.attrs)
    return node.op, inputs, node.keywords, attrs_key(attrs), len(node.outputs), literal_key(meta.get("opsets"))


def specialize(decomposition: Decomposition, node: Node, meta: Meta) -> Graph:
    """A graph with the node's inputs and outputs, simplified for its attributes, dtypes, ranks and small constants."""
    key = _variant(node, meta)
    with registry.lock:
        cache = decomposition.compiled
        if key not in cache:
            if len(cache) > _MAX_SPECIALIZATIONS:
                cache.clear()
            cache[key] = _specialize(decomposition, node, meta)
        return cache[key]


def _specialize(decomposition: Decomposition, node: Node, meta: Meta) -> Graph:
    general = graph_of(decomposition)
    graph = Graph(general.name)
    builder = Builder(graph)
    parameters = [builder.add_input(f"input{at}", _outline(value.type)) for at, value in enumerate(node.inputs)]
    stand_in = Node(node.op, node.name, attrs=node.attrs)
    stand_in.keywords, stand_in.outputs = node.keywords, node.outputs
    stand_in.inputs = [
        builder.constant(value.constant) if _is_small(value) else parameter
        for value, parameter in zip(node.inputs, parameters, strict=True)
    ]
    bound = decomposition.arguments(stand_in, meta)
    bound.apply_defaults()

    def value_of(argument: Any) -> Value:
        if isinstance(argument, list):
            return builder.op("list", *map(value_of, argument))
        return argument if isinstance(argument, Value) else builder.constant(argument)

    def parameter_of(name: str) -> Value:
        argument, kind = bound.arguments[name], bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            return builder.op("dict", *(value_of(part) for pair in argument.items() for part in pair))
        return builder.op("tuple", *argument) if kind is inspect.Parameter.VAR_POSITIONAL else value_of(argument)

    results = builder.splice(general.body, [parameter_of(value.name) for value in general.inputs])
    if len(node.outputs) != 1:
        results = builder.node("unpack", results, outputs=len(node.outputs)).outputs if node.outputs else []
    graph.body.end.set_inputs(results)
    if not decomposition.builtin:
        _keep_the_ops_promises(graph, builder, node)

    context = Context(graph, embedded=True)
    done = -1
    while done < len(context.log):
        done = len(context.log)
        propagate_constants(context)
        peephole(context)
        dead_code(context)
    return clone(graph)  # without the nodes that are gone, which the log holds


def _keep_the_ops_promises(graph: Graph, builder: Builder, node: Node) -> None:
    """A user's function must not give a tuple for an array, and gets a copy where it would give an input back."""
    infer_types(graph)
    for result, output in zip(graph.outputs, node.outputs, strict=True):
        if isinstance(result.type, Tuple) and (isinstance(output.type, Tensor) or record(node).takes_out):
            raise RewriteError(
                f"The decomposition of {node.op} gives a tuple, where the node {node.name!r} gives an array."
            )
    if alias_of(node) in (Alias.FRESH, Alias.COPY):
        aliases = Aliases(graph)
        shared = [OUTSIDE in aliases.roots(value) for value in graph.outputs]
        graph.body.end.set_inputs(
            [builder.copy(value) if copied else value for value, copied in zip(graph.outputs, shared, strict=True)]
        )


def expand(context: Context, wanted: Callable[[Node], bool], depth: int | None = None) -> None:
    """Each wanted node that has a decomposition becomes a copy of it, and so on in the copies, down to `depth`."""
    meta = context.graph.meta
    pending: list[tuple[Node, tuple[Node, ...]]] = [(node, ()) for node in context.graph.nodes()]
    pending.reverse()
    while pending:
        node, path = pending.pop()
        decomposition = decomposition_for(node, meta) if len(path) != depth and wanted(node) else None
        if decomposition is not None:
            if depth is None:
                _refuse_cycle(node, path, meta)
            added = expand_node(context, node, decomposition)
            pending.extend((inner, (*path, node)) for inner in reversed(added))


def expand_node(context: Context, node: Node, decomposition: Decomposition) -> list[Node]:
    """Replace one node by its decomposition, and give the new nodes."""
    body = specialize(decomposition, node, context.graph.meta).body
    with context.rule(f"decompose {node.op}", decomposition.function) as rewrite:
        results = context.builder(node).splice(body, node.inputs, node.attrs.get(RANDOM_KEY, ()))
        for inner in rewrite.added:
            inner.scope, inner.source = node.scope, node.source or (None if decomposition.builtin else inner.source)
        if not context.can_substitute(node, results):
            results = [_another(value, node, context.builder(node)) for value in results]
        context.substitute(node, results)
    return rewrite.added


def _another(value: Value, node: Node, builder: Builder) -> Value:
    """A value that can take the name of a model's output: a view if the node may give one, and else a copy."""
    if alias_of(node) in (Alias.FRESH, Alias.COPY) or not isinstance(value.type, Tensor):
        return builder.copy(value)
    return builder.op("getitem", value, builder.constant(...))


def _refuse_cycle(node: Node, path: tuple[Node, ...], meta: Meta) -> None:
    repeats = [at for at, earlier in enumerate(path) if earlier.op == node.op]
    if repeats and (len(path) >= MAX_DEPTH or any(_variant(path[at], meta) == _variant(node, meta) for at in repeats)):
        cycle = " → ".join(each.op for each in (*path[repeats[-1] :], node))
        raise RewriteError(
            f"The decompositions go round in a cycle: {cycle}, starting at the node {path[0].name!r}. "
            "Remove one of them, or limit the expansion with `ops` or `depth`."
        )


def decompose_pass(context: Context, ops: Collection[str] | None = None, depth: int | None = None) -> None:
    """Expand, in the functions that the graph calls too, then clean up twice without using shapes."""
    inline_calls(context)
    context.analyse()
    before = len(context.log)
    expand(context, lambda node: ops is None or node.op in ops, depth)
    for _ in range(2 if len(context.log) > before else 0):
        peephole(context, shapes=False)
        propagate_constants(context, shapes=False)
