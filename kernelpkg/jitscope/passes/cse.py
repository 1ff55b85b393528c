"""Common subexpression elimination."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from jitscope.analysis.aliases import Root, effect
from jitscope.ir.graph import SOURCE_OPS, Block, Node, Value
from jitscope.ir.literals import attrs_key, is_literal, literal_key
from jitscope.ops.record import Effect
from jitscope.passes.context import Context
from jitscope.passes.peephole import producer


def _operand_key(value: Value) -> Hashable:
    return literal_key(value.constant) if value.is_constant and is_literal(value.constant) else value


def _sets_errstate(node: Node) -> bool:
    """An op inside `with np.errstate` may raise where the same op outside did not."""
    return node.op == "if" and producer(node.inputs[0], "np.geterr") is not None


def common_subexpression(context: Context) -> None:
    """A pure node takes the results of an earlier one with the same op, inputs and options.

    Nothing that it reads may have been written in between, and nobody may be able to tell that the two results
    now share storage. Inner blocks reuse outer results; a fork's body stands alone.
    """
    context.analyse()
    aliases = context.aliases
    last_write: dict[Root, int] = {}
    clock = 0
    concurrent: set[Root] = set()  # written by forks, at moments that the order of nodes does not tell
    if aliases.written:
        for node in context.graph.nodes():
            if node.op in ("fork", "call") and effect(node) is Effect.VISIBLE:
                concurrent |= aliases.writes(node)

    def merge(node: Node, earlier: Node, since: int) -> bool:
        if aliases.written and any(
            root in concurrent or last_write.get(root, 0) > since for root in aliases.reads(node)
        ):
            return False
        if not all(map(aliases.can_share, node.outputs, earlier.outputs)):
            return False
        if not context.can_substitute(node, earlier.outputs):
            return False
        with context.rule("common_subexpression", common_subexpression):
            context.substitute(node, earlier.outputs)
        return True

    def visit(block: Block, seen: ChainMap[Hashable, tuple[Node, int]]) -> None:
        nonlocal clock
        for node in list(block):
            clock += 1
            if node.block is None or node.op in SOURCE_OPS:
                continue
            writes = aliases.writes(node) if aliases.written else set()
            last_write.update(dict.fromkeys(writes, clock))  # ahead of a loop's body, which may run again
            for inner in node.blocks:
                visit(inner, ChainMap() if node.op == "fork" or _sets_errstate(node) else seen.new_child())
            if node.blocks or writes or not node.outputs or effect(node) is not Effect.NONE:
                continue
            key = (
                node.op,
                tuple(map(_operand_key, node.inputs)),
                node.keywords,
                attrs_key(node.attrs),
                len(node.outputs),
            )
            if key not in seen or not merge(node, *seen[key]):
                seen[key] = node, clock

    visit(context.graph.body, ChainMap())
