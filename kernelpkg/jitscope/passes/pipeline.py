"""The pipelines: which passes run, in what order, and for how long."""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jitscope.analysis.check import verify
from jitscope.base.process import paused_gc
from jitscope.errors import ArgumentError, Error, InvalidGraph, RewriteError, suggest
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph, Leeway, as_graph
from jitscope.ir.rewriter import Rewrite
from jitscope.passes import registry
from jitscope.passes.constants import pool_constants, propagate_constants
from jitscope.passes.context import Context
from jitscope.passes.cse import common_subexpression
from jitscope.passes.dce import dead_code
from jitscope.passes.decompose import decompose_pass
from jitscope.passes.history import EditLog, History
from jitscope.passes.inline import inline_calls, inline_forks
from jitscope.passes.peephole import COMPARE_SHAPES, peephole
from jitscope.passes.rules import Rule

Pass = Callable[[Context], None]
NamedPass = tuple[str, Pass]

MAX_ROUNDS = 200
REWRITES_PER_NODE = 50

_CLEAN_UP: list[NamedPass] = [
    ("peephole", functools.partial(peephole, shapes=False)),
    ("constant_propagation", functools.partial(propagate_constants, arrays=False)),
    ("constant_pooling", pool_constants),
]
_prepared: weakref.WeakKeyDictionary[Graph, Graph] = weakref.WeakKeyDictionary()


def _prepare(callee: Graph) -> Graph:
    """A callee, cleaned up once for all its calls. Its own calls wait until it is in place, which keeps this linear."""
    if callee not in _prepared:
        context = Context(clone(callee), embedded=True)
        for _, run in _CLEAN_UP:
            run(context)
        _prepared[callee] = context.graph
    return _prepared[callee]


def _inline(context: Context, *, pool: bool = False) -> None:
    inline_calls(context, _prepare, pool=pool)


def _inline_forks(context: Context) -> None:
    _inline(context)
    inline_forks(context)


_DEFAULT: dict[str, Pass] = {
    "inline": _inline,
    "peephole": peephole,
    "constant_propagation": propagate_constants,
    "constant_pooling": pool_constants,
    "cse": common_subexpression,
    "dce": dead_code,
}
PASSES: dict[str, Pass] = {**_DEFAULT, "decompose": decompose_pass, "inline_forks": _inline_forks}


def optimize(graph: Any, passes: Iterable[str | Rule] | None = None) -> Graph:
    """`jit.optimize` with jitscope's own passes."""
    chosen = _DEFAULT if passes is None else [passes] if isinstance(passes, str | Rule) else passes
    if not isinstance(chosen, Iterable):
        raise ArgumentError(f"`passes` must be a list of names and rules, not {type(passes).__name__}.")
    return _run(graph, list(map(_named_pass, chosen)), repeat=True)


def preoptimize(graph: Any) -> Graph:
    """A new graph after one round of inlining, shape-free peephole, propagation of immutable constants, and pooling.

    >>> [node.op for node in jit.preoptimize(jit.script(lambda x: x * (2 + 3))).nodes()]
    ['constant', 'multiply']
    """
    return _run(graph, [("inline", functools.partial(_inline, pool=True)), *_CLEAN_UP], repeat=False, checked=False)


def decompose(graph: Any, ops: Iterable[str] | None = None, depth: int | None = None) -> Graph:
    """A new graph with composite ops expanded: down to core ops, or only those in `ops`, or only `depth` levels.

    >>> "softmax" in {node.op for node in jit.decompose(jit.script(lambda x: jit.nn.softmax(x))).nodes()}
    False
    """
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise ArgumentError(f"`depth` must be None or a whole number from 0 up, not {depth!r}.")
    chosen = None if ops is None else {registry.require(op).op for op in ([ops] if isinstance(ops, str) else ops)}
    return _run(graph, [("decompose", functools.partial(decompose_pass, ops=chosen, depth=depth))], repeat=False)


def _named_pass(item: str | Rule) -> NamedPass:
    if isinstance(item, Rule):
        return item.name, item
    if not isinstance(item, str) or item not in PASSES:
        known = ", ".join(PASSES)
        raise ArgumentError(
            f"There is no pass {item!r}.{suggest(str(item), PASSES)} Give a jit.rule or one of: {known}."
        )
    return item, PASSES[item]


@paused_gc()
def _run(source: Any, passes: Sequence[NamedPass], *, repeat: bool, checked: bool = True) -> Graph:
    """Only a `checked` result is verified. Pre-optimization has no users' rules, and comes before every first call."""
    graph = as_graph(source)
    context = Context(clone(graph))
    try:
        _run_rounds(context, passes, repeat=repeat)
    except RewriteError as error:
        error.history = History([EditLog(context.graph, context.close())], graph.history)
        raise
    history = History([EditLog(context.graph, context.close())], graph.history)
    try:
        if checked:
            verify(context.graph)
    except InvalidGraph:
        _blame(history)
        raise
    result = history.at(-1)
    result.history, result.leeway = history, _left_of(graph, history.rewrites)
    return result


def _left_of(graph: Graph, rewrites: Sequence[Rewrite]) -> Leeway:
    """A rewrite may have relied on any weight that it touched, and one that compares shapes on their sizes' names."""
    leeway = graph.leeway
    weights: set[str] = set()
    sizes: set[Any] = set()
    if leeway.weights or leeway.sizes:
        for rewrite in rewrites:
            values = [value for node in (*rewrite.removed, *rewrite.changed) for value in (*node.inputs, *node.outputs)]
            weights.update(leeway.weights.intersection(value.name for value in values))
            if rewrite.definition in COMPARE_SHAPES or isinstance(rewrite.definition, Rule):
                sizes.update(size for value in values for size in value.shape or ())
    if rewrites:  # the shapes that any rewrite saw may have followed from a weight that is a shape itself
        steering = (value for value in graph.values() if value.name in leeway.weights and value.is_constant)
        weights.update(value.name for value in steering if value.dtype == np.int64 and len(value.shape or ()) <= 1)
    return Leeway(leeway.weights - weights, leeway.sizes - sizes, leeway.folded | weights)


def _run_rounds(context: Context, passes: Sequence[NamedPass], *, repeat: bool) -> None:
    settled = [-1] * len(passes)  # the length of the log when each pass last found nothing to do
    budget = None
    for _ in range(MAX_ROUNDS):
        start = len(context.log)
        for at, named in enumerate(passes):
            if settled[at] != (before := len(context.log)):
                _run_pass(context, *named)
                settled[at] = before
        if not repeat or len(context.log) == start:
            return
        budget = budget or len(context.log) + 1000 + REWRITES_PER_NODE * sum(1 for _ in context.graph.nodes())
        if len(context.log) > budget:
            break
    busy = Counter(rewrite.rule for rewrite in context.log[start:])
    raise RewriteError(
        f"The passes did not settle after {len(context.log)} rewrites. These rules still fire, in a cycle or without "
        f"end: {', '.join(map(repr, busy))}. The graph that was given is unchanged."
    )


def _run_pass(context: Context, name: str, run: Pass) -> None:
    context.pass_name = name
    try:
        run(context)
    except Error:
        raise
    except Exception as error:
        raise RewriteError(f"The pass {name!r} raised {error!r}. The graph that was given is unchanged.") from error


def _blame(history: History) -> None:
    """Raise an error that names the first rewrite after which the graph is invalid."""
    verify(history.at(0))
    for count, rewrite in enumerate(history.rewrites, 1):
        try:
            verify(history.at(count))
        except InvalidGraph as error:
            refusal = RewriteError(
                f"The rule {rewrite.rule!r} of the pass {rewrite.pass_name!r} left an invalid graph. {error}"
            )
            refusal.history = history
            raise refusal from error
