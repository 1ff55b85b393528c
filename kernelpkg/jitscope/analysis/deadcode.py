"""Finds and removes dead code: whatever neither the graph's results nor a needed node depends on.

The caller says which nodes are needed for their own sake. Unused results of an `if` and unused variables of a `loop`
are removed too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from jitscope.ir.graph import Block, Graph, Node, Value
from jitscope.ir.rewriter import Rewriter


def find_live(graph: Graph, needed: Callable[[Node], bool]) -> set[Node | Value]:
    """The nodes and values that the outputs and the needed nodes depend on. An `if` or `loop` is never asked about."""
    owners = {
        value: (node, at) for node in graph.nodes() for block in node.blocks for at, value in enumerate(block.inputs)
    }
    pending: list[Node | Value] = [*graph.outputs]
    pending.extend(node for node in graph.nodes() if node.op not in ("if", "loop") and needed(node))
    live: set[Node | Value] = set()
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Node):
            if item.parent is not None:
                pending.append(item.parent)
            if item.op == "loop":
                pending += [*item.inputs[:2], item.blocks[0].outputs[0]]
            elif item.op == "if":
                pending.append(item.inputs[0])
            else:
                pending += item.inputs if item.op != "fork" else ()
                pending += [value for block in item.blocks for value in block.outputs]
        elif item.node is not None:
            node = item.node
            pending.append(node)
            if node.op == "if":
                pending += [block.outputs[node.outputs.index(item)] for block in node.blocks]
            elif node.op == "loop":
                pending.append(node.blocks[0].inputs[node.outputs.index(item) + 1])
        elif item in owners:
            node, at = owners[item]
            if node.op == "fork":
                pending.append(node.inputs[at])
            elif node.op == "loop" and at:
                pending += [node.inputs[at + 1], node.blocks[0].outputs[at]]
    return live


def remove_dead(rewriter: Rewriter, needed: Callable[[Node], bool], definition: Any = None) -> None:
    """Remove all that `find_live` leaves out, last first, so that the graph is valid after each rewrite."""
    live = find_live(rewriter.graph, needed)

    def sweep(block: Block, rule: Callable[[str], Any]) -> None:
        for node in reversed(list(block)):
            if node not in live:
                with rule("unused_constant" if node.outputs and node.outputs[0].is_constant else "dead_node"):
                    rewriter.erase(node)
            elif node.op == "loop" and not live.issuperset(node.blocks[0].inputs[1:]):
                with rule("dead_loop_variable"):
                    sweep_loop(node)
            elif node.blocks:
                if node.op == "if" and not live.issuperset(node.outputs):
                    with rule("dead_branch_result"):
                        keep = [value in live for value in node.outputs]
                        rewriter.update(node, outputs=_kept(node.outputs, keep))
                        for inner in node.blocks:
                            rewriter.update(inner.end, inputs=_kept(inner.outputs, keep))
                for inner in node.blocks:
                    sweep(inner, rule)
                if node.op == "fork" and not live.issuperset(node.blocks[0].inputs):
                    with rule("dead_fork_argument"):
                        keep = [value in live for value in node.blocks[0].inputs]
                        rewriter.update(node, inputs=_kept(node.inputs, keep))
                        rewriter.update(node.blocks[0], inputs=_kept(node.blocks[0].inputs, keep))

    def sweep_loop(node: Node) -> None:
        """A dead variable may feed itself round the loop, so it goes in one rewrite with the nodes that read it."""
        (body,) = node.blocks
        keep = [value in live for value in body.inputs[1:]]
        rewriter.update(node, inputs=_kept(node.inputs, [True, True, *keep]), outputs=_kept(node.outputs, keep))
        rewriter.update(body.end, inputs=_kept(body.outputs, [True, *keep]))
        sweep(body, lambda name: contextlib.nullcontext())
        rewriter.update(body, inputs=_kept(body.inputs, [True, *keep]))

    sweep(rewriter.graph.body, lambda name: rewriter.rule(name, definition))


def _kept(values: list[Value], keep: list[bool]) -> list[Value]:
    return [value for value, kept in zip(values, keep, strict=True) if kept]
