"""Replacing calls by their callees' bodies, and forks by straight code."""

from __future__ import annotations

from collections.abc import Callable

from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.graph import Block, Graph, Names, Node, Value
from jitscope.passes.context import Context, nodes_in_place


def inline_calls(
    context: Context, prepare: Callable[[Graph], Graph] = lambda callee: callee, *, pool: bool = False
) -> None:
    """Each call becomes a copy of its callee's body, in a scope named after the callee.

    With `pool`, the copies in one block share their literals from the start, which saves merging them later.
    """
    literals: dict[Block | None, dict[Value, Value]] = {}
    pending = [node for node in context.graph.nodes() if node.op == "call"][::-1]
    scopes = Names(node.scope for node in context.graph.nodes()) if pending else Names()
    while pending:
        node = pending.pop()
        callee = prepare(node.attrs["callee"])
        with context.rule("inline_call", inline_calls) as rewrite:
            builder = context.builder(node)
            builder.scope = scopes.claim(f"{node.scope}/{callee.name}" if node.scope else callee.name)
            shared = literals.setdefault(node.block, {}) if pool else None  # calls go in order, so these come first
            context.replace(node, builder.splice(callee.body, node.inputs, node.attrs.get(RANDOM_KEY, ()), shared))
        pending.extend(inner for inner in reversed(rewrite.added) if inner.op == "call")


def inline_forks(context: Context) -> None:
    """Each fork's body runs where the fork stood, and each wait reads its result.

    A future that goes through a list or a branch stays a future, but one that is done from the start. A fork
    that names a device stays, since it says where its body runs, and so does any wait that may be for it.
    """
    some_stay = any(node.op == "fork" and node.attrs.get("device") for node in context.graph.nodes())
    for node in nodes_in_place(context.graph):
        if node.op == "fork" and not node.attrs.get("device"):
            with context.rule("inline_fork", inline_forks):
                _inline_fork(node, context)
        elif node.op == "wait":
            with context.rule("inline_wait", inline_forks):
                made = node.inputs[0].node
                if made is not None and made.op == "ready":
                    context.replace(node, made.inputs)
                    context.release(node.inputs, [made])
                elif not some_stay:
                    context.replace(node, [context.builder(node).op("result", node.inputs[0])])


def _inline_fork(node: Node, context: Context) -> None:
    (body,) = node.blocks
    for parameter, argument in zip(body.inputs, node.inputs, strict=True):
        context.replace_uses(parameter, argument)
    for inner in list(body):
        context.move(inner, node)
    if node.output.uses:
        context.replace(node, [context.builder(node).op("ready", body.outputs[0])])
    else:
        context.erase(node)
