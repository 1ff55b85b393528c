"""Checks the structure of a graph: scoping, names, links, use lists and the shape of control flow."""

from __future__ import annotations

from typing import NoReturn

from jitscope.errors import InvalidGraph
from jitscope.ir.graph import SOURCE_OPS, Block, Graph, Node, Value, callees


def reject(node: Node, problem: str) -> NoReturn:
    where = f" ({node.source})" if node.source else ""
    raise InvalidGraph(f"Node {node.name!r}{where} {problem}:\n    {node!r}")


def verify_structure(graph: Graph) -> None:
    """Raise InvalidGraph, naming the node, if the graph or one that it calls is malformed."""
    checked: set[Graph] = set()
    for node in graph.nodes():
        _check_form(node)  # `callees` relies on well-formed calls
    for each in (*callees(graph), graph):
        _Checker(checked).block(each.body, set())
        checked.add(each)


class _Checker:
    def __init__(self, checked: set[Graph]) -> None:
        self.checked = checked
        self.node_names: set[str] = set()
        self.value_names: set[str] = set()

    def define(self, value: Value, node: Node, visible: set[Value]) -> None:
        if value.name in self.value_names:
            reject(node, f"defines %{value.name} a second time")
        for user, position in value.uses:
            if user.block is None or user.inputs[position : position + 1] != [value]:
                reject(node, f"has a stale use of %{value.name} by {user.name!r}")
        self.value_names.add(value.name)
        visible.add(value)

    def reads(self, node: Node, visible: set[Value]) -> None:
        for position, value in enumerate(node.inputs):
            if value not in visible:
                reject(node, f"reads %{value.name}, which is not defined at that point")
            if (node, position) not in value.uses:
                reject(node, f"is missing from the uses of %{value.name}")

    def block(self, block: Block, visible: set[Value]) -> None:
        for value in block.inputs:
            self.define(value, block.owner or block.end, visible)
        for node in block:
            if node.block is not block or node.next.prev is not node:
                reject(node, "is badly linked")
            if node.name in self.node_names:
                reject(node, "has the name of an earlier node")
            self.node_names.add(node.name)
            self.reads(node, visible)
            _check_form(node)
            if node.op == "call" and node.attrs["callee"] not in self.checked:
                reject(node, "makes a graph call itself")
            for inner in node.blocks:
                if inner.owner is not node:
                    reject(node, "holds a block of another node")
                self.block(inner, set() if node.op == "fork" else visible)
            for value in node.outputs:
                if value.node is not node:
                    reject(node, f"is not the producer of its output %{value.name}")
                self.define(value, node, visible)
        self.reads(block.end, visible)
        visible.difference_update(block.inputs)
        visible.difference_update(value for node in block for value in node.outputs)


def _check_form(node: Node) -> None:
    ins, outs = len(node.inputs), len(node.outputs)
    blocks = [(len(block.inputs), len(block.outputs)) for block in node.blocks]
    if node.op == "if" and (ins != 1 or blocks != [(0, outs)] * 2):
        reject(node, "needs one condition, and two blocks with no inputs and one result for each output")
    if node.op == "loop" and (ins != outs + 2 or blocks != [(outs + 1, outs + 1)]):
        reject(node, "needs the form loop(items, go, *carried) { |item, *carried| ... return go, *carried }")
    if node.op == "fork" and (outs != 1 or blocks != [(ins, 1)]):
        reject(node, "needs one output, and one block with an input for each argument and one result")
    if node.op in SOURCE_OPS and (ins or outs != 1 or "value" not in node.attrs):
        reject(node, "needs a value, no inputs and one output")
    if node.op == "call":
        callee = node.attrs.get("callee")
        if not isinstance(callee, Graph) or (ins, outs) != (len(callee.inputs), len(callee.outputs)):
            reject(node, "needs a callee with as many inputs and outputs as it has")
    if blocks and node.op not in ("if", "loop", "fork") and "::" not in node.op:
        reject(node, "cannot have blocks")
