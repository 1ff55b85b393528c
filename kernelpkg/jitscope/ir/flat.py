"""A graph as plain lists, which is how it is pickled for another process: linked nodes would overflow the stack."""

from __future__ import annotations

from typing import Any

from jitscope.ir.builder import frozen
from jitscope.ir.graph import CONSTANT_OPS, Block, Graph, Node, Value


def flatten(graph: Graph) -> tuple[Any, ...]:
    def block(each: Block) -> tuple[Any, ...]:
        return declared(each.inputs), list(map(node, each)), [value.name for value in each.outputs]

    def declared(values: list[Value]) -> list[Any]:
        return [(value.name, value.type) for value in values]

    def node(each: Node) -> tuple[Any, ...]:
        about = each.op, each.name, each.attrs, each.keywords, each.scope, each.source
        return about, [value.name for value in each.inputs], declared(each.outputs), list(map(block, each.blocks))

    return graph.name, graph.defaults, graph.stars, graph.meta, graph.header, graph.leeway, block(graph.body)


def unflatten(flat: tuple[Any, ...]) -> Graph:
    graph = Graph()
    values: dict[str, Value] = {}

    def declare(declared: list[Any], producer: Node | None = None) -> list[Value]:
        made = [Value(graph.value_names.claim(name), kind, producer) for name, kind in declared]
        values.update((value.name, value) for value in made)
        return made

    def block(parts: tuple[Any, ...], owner: Node | None) -> Block:
        made = Block(declare(parts[0]))
        made.owner = owner
        for (op, name, attrs, *about), inputs, outputs, blocks in parts[1]:
            attrs = {**attrs, "value": frozen(attrs["value"])} if op in CONSTANT_OPS else attrs
            node = Node(op, graph.node_names.claim(name), map(values.__getitem__, inputs), attrs)
            node.keywords, node.scope, node.source = about
            node.blocks, node.outputs = tuple(block(inner, node) for inner in blocks), declare(outputs, node)
            node.link(made.end)
        made.end.set_inputs(map(values.__getitem__, parts[2]))
        return made

    graph.name, graph.defaults, graph.stars, graph.meta, graph.header, graph.leeway, body = flat
    graph.body = block(body, None)
    return graph
