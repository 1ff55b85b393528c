"""Cutting a graph into units: graphs of their own, which can run in different processes.

A unit is a chain, or several where they cannot be apart. Chains that reach the same written storage stay together,
and with them every chain that lies between two of them. So a unit changes nothing that it did not make, and can be
run again when its worker is lost. The exceptions are `local`: units that print, raise or write to the caller's arrays.
"""

from __future__ import annotations

from dataclasses import dataclass

import networkx

from jitscope.analysis.aliases import OUTSIDE, Aliases, acts_on_the_world
from jitscope.analysis.chains import Chain, Chains
from jitscope.ir.builder import clone
from jitscope.ir.extract import subgraph
from jitscope.ir.graph import Graph, Node, Value, free_values
from jitscope.ir.literals import is_literal
from jitscope.ops.record import record
from jitscope.passes.context import Context
from jitscope.passes.decompose import expand
from jitscope.passes.registry import lookup


@dataclass(eq=False)
class Unit:
    chains: list[Chain]
    graph: Graph
    inputs: list[Value]  # of the whole graph, as are `outputs`
    outputs: list[Value]
    after: list[int]  # the units that it follows
    local: bool


def _is_local(node: Node, aliases: Aliases) -> bool:
    if not record(node).ordered:
        return False
    touches_caller = OUTSIDE in aliases.written and OUTSIDE in aliases.reads(node) | aliases.writes(node)
    return touches_caller or acts_on_the_world(node)


def cut(chains: Chains) -> list[Unit]:
    """The units of a graph, each after those that it follows."""
    aliases = Aliases(chains.graph)
    order = networkx.DiGraph()
    order.add_nodes_from(range(len(chains)))
    order.add_edges_from((parent, chain.number) for chain in chains for parent in chain.parents)
    first_to_touch: dict[Value, int] = {}
    if aliases.written:
        for chain in chains:
            for node in (node for node in chain if record(node).ordered):
                values = (*free_values(node), *node.outputs)
                for root in aliases.written & aliases.writes(node).union(*map(aliases.reach, values)):
                    other = first_to_touch.setdefault(root, chain.number)
                    order.add_edges_from([(other, chain.number), (chain.number, other)])  # a cycle makes them one
    merged = networkx.condensation(order)
    numbers = {
        group: at
        for at, group in enumerate(
            networkx.lexicographical_topological_sort(merged, lambda group: min(merged.nodes[group]["members"]))
        )
    }
    position = {node: at for at, node in enumerate(chains.graph.body)}
    units = []
    for group in numbers:
        members = [chains[number] for number in sorted(merged.nodes[group]["members"])]
        nodes = sorted((node for chain in members for node in chain), key=position.__getitem__)
        after = sorted(numbers[parent] for parent in merged.predecessors(group))
        units.append(
            Unit(members, *_extract(chains.graph, nodes), after, any(_is_local(node, aliases) for node in nodes))
        )
    return units


def _extract(whole: Graph, nodes: list[Node]) -> tuple[Graph, list[Value], list[Value]]:
    """A graph of just these nodes, and the values that go in and come out. Literals go with it, and weights go in."""
    inside = {inner for node in nodes for inner in node.subtree()}
    outer = [
        value
        for value in dict.fromkeys(value for node in nodes for value in free_values(node))
        if value.node not in inside
    ]
    literals = [value.node for value in outer if value.node and value.is_constant and is_literal(value.constant)]
    inputs = [value for value in outer if value.node not in literals]
    outputs = [value for node in nodes for value in node.outputs if any(user not in inside for user, _ in value.uses)]
    feeds = {value: Value(value.name, value.type) for value in inputs}
    graph = subgraph(whole, (*literals, *nodes), feeds.values(), feeds, outputs)
    graph.meta.pop("format", None)  # a unit's outputs are not a model's
    return _with_users_decompositions(graph), inputs, outputs


def _with_users_decompositions(graph: Graph) -> Graph:
    """Other processes have only the built-in registry."""

    def is_users(node: Node) -> bool:
        return record(node).kernel is None and (found := lookup(node.op)) is not None and not found.builtin

    if not any(map(is_users, graph.nodes())):
        return graph
    context = Context(clone(graph))
    expand(context, is_users)
    return context.graph
