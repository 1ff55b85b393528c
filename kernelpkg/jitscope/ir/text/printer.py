"""The text form of a graph. docs/internals/ir.md describes it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jitscope.ir.graph import Block, Graph, Names, Node, Value, callees
from jitscope.ir.literals import format_literal, quote, remember
from jitscope.ir.types import ANY

BARE_NAME = r"[\w./]+(?:::[\w./]+)*"
_bare = re.compile(BARE_NAME, re.ASCII).fullmatch
Key = Callable[[Any], str] | None


def _name(name: str) -> str:
    return name if _bare(name) else quote(name)


def _ref(value: Value) -> str:
    return f"%{_name(value.name)}"


def _declare(value: Value) -> str:
    return _ref(value) if value.type == ANY or value.is_constant else f"{_ref(value)}: {value.type}"


def _attrs(attrs: Mapping[str, Any], graph_names: dict[Graph, str], key: Key) -> str:
    def text(value: Any) -> str:
        if isinstance(value, Graph):
            return f"@{_name(graph_names.get(value, value.name))}"
        return format_literal(value, key)

    return f"[{', '.join(f'{_name(name)}={text(value)}' for name, value in attrs.items())}]" if attrs else ""


def format_node(node: Node, graph_names: dict[Graph, str] | None = None, key: Key = None) -> str:
    """One node on one line, without its name, scope and blocks."""
    args = [*map(_ref, node.operands), *(f"{_name(name)}={_ref(v)}" for name, v in node.named_inputs.items())]
    call = f"{_name(node.op)}{_attrs(node.attrs, graph_names or {}, key)}({', '.join(args)})"
    return f"{', '.join(map(_declare, node.outputs))} = {call}" if node.outputs else call


def _block_lines(block: Block, indent: str, graph_names: dict[Graph, str], key: Key) -> Iterator[str]:
    for node in block:
        line = indent + format_node(node, graph_names, key)
        if not node.outputs or node.name != node.outputs[0].name:
            line += f" as {_name(node.name)}"
        if node.scope:
            line += f" in {_name(node.scope)}"
        for inner in node.blocks:
            yield f"{line} {{" + (f" |{', '.join(map(_declare, inner.inputs))}|" if inner.inputs else "")
            yield from _block_lines(inner, indent + "  ", graph_names, key)
            line = indent + "}"
        yield line
    yield f"{indent}return {', '.join(map(_ref, block.outputs))}".rstrip()


def text_names(graph: Graph) -> dict[Graph, str]:
    """A graph and those that it calls, in the order of the text, each with the unique name that it has there."""
    names = Names()
    return {each: names.claim(each.name) for each in (graph, *reversed(callees(graph)))}


def format_graph(graph: Graph, key: Key = remember) -> str:
    """A graph, followed by those that it calls. `key` names each value that is too large to write out."""
    graph_names = text_names(graph)

    def parameter(each: Graph, value: Value) -> str:
        default = f" = {format_literal(each.defaults[value.name], key)}" if value.name in each.defaults else ""
        return each.stars.get(value.name, "") + _declare(value) + default

    parts = []
    for each in graph_names:
        inputs = ", ".join(parameter(each, value) for value in each.inputs)
        head = f"graph {_name(graph_names[each])}{_attrs(each.meta, {}, key)}({inputs}) {{"
        parts.append("\n".join([head, *_block_lines(each.body, "  ", graph_names, key), "}"]))
    return "\n\n".join(parts)
