"""What the inspector says of a node, a box or a whole graph."""

from __future__ import annotations

import math
import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jitscope.base.words import format_bytes, plural
from jitscope.draw.outline import attached
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import text
from jitscope.ir.attributes import options
from jitscope.ir.graph import CONSTANT_OPS, SOURCE_OPS, Graph, Node, Source, Value
from jitscope.ir.literals import format_literal
from jitscope.ir.types import ANY, Tensor, type_of
from jitscope.ops.record import display_name, readable_attributes, record
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.inspector import values
from jitscope_widgets.inspector.values import Peek

_CONTEXT_LINES = 3
_LONG_NAME = 20  # characters, beyond which a name leaves its type no column
_KINDS = {
    "input": "input",
    "attached": "input",
    "output": "output",
    "port": "value",
    "branch": "branch",
    "scope": "scope",
    "block": "block, found by structure",
    "repeat": "repeated block",
    "slice": "stretch of nodes",
}


def describe(part: Part, outline: Outline, peek: Peek) -> list[Data | None]:
    if part.node is not None:
        return [*introduce(part, peek), *wiring(part, outline), source(part.node.source)]
    heading = panels.title(strong(part.label), " ", muted(_KINDS[part.kind]))
    if part.value is not None:
        sources = ([link_to(link.source, f"%{link.name}"), muted(link.label)] for link in part.links)
        return [heading, panels.line(_type(part.value)), panels.table("From", sources), _users(part, outline)]
    nodes = [each.node for each in outline.inside(part) if each.node is not None]
    return [heading, panels.line(muted(part.name)), panels.line(sizes(nodes)), op_counts(nodes)]


def introduce(part: Part, peek: Peek) -> list[Data | None]:
    """What a node is, and what it holds if it is a constant."""
    node = part.node
    assert node is not None
    op = record(node)
    facts = [("name", part.name), ("scope", node.scope), ("op", node.op if node.op != part.label else "")]
    shown = values.sections(node.attrs["value"], peek) if node.op in SOURCE_OPS else []
    attributes = {} if shown else options(readable_attributes(node))
    return [
        panels.title(strong(text.op_label(node)), " ", muted(text.clip_start(part.name, 60) if shown else op.family)),
        None if shown else panels.line(op.help),
        *shown,
        panels.table("", ([muted(name), value] for name, value in facts if value)),
        panels.table("Attributes", ([muted(name), _attribute(value)] for name, value in attributes.items())),
    ]


def _attribute(value: object) -> str:
    return value.name if isinstance(value, Graph | np.dtype) else text.clip(format_literal(value, None), 200)


def wiring(part: Part, outline: Outline) -> list[Data | None]:
    """A node's inputs, outputs and users, each a link to its part."""
    node = part.node
    assert node is not None
    names = _names(node)
    inputs = (
        [muted(role), value_link(value, part, outline, names), _type(value, short=True)]
        for role, value in zip(attached.roles(node), node.inputs, strict=True)
    )
    outputs = ([f"%{names[value.name]}", _type(value, short=True)] for value in node.outputs)
    table = panels.flowing if max(map(len, names.values()), default=0) > _LONG_NAME else panels.table
    return [table("Inputs", inputs), table("Outputs", outputs), _users(part, outline)]


def value_link(value: Value, user: Part, outline: Outline, names: Mapping[str, str] | None = None) -> Span:
    """The name of an operand, as a link to the part that makes it. `names` saves finding those of all the operands."""
    name = f"%{(names or _names(user.node)).get(value.name, value.name)}"
    if value.node is not None:
        producer = outline.of_node.get((user.calls, value.node))
    else:
        producer = next((link.source for link in user.links if link.name == value.name), None)
    return name if producer is None else link_to(producer, name)


def link_to(part: Part, label: str) -> Data:
    return panels.span(label, on_click=action("go", id=part.id))


def _users(part: Part, outline: Outline) -> Data | None:
    made = part.node.outputs if part.node is not None else [part.value] if part.kind == "input" and part.value else []
    nodes = dict.fromkeys(user for value in made for user, _ in value.uses)
    users = filter(None, (outline.of_node.get((part.calls, node)) for node in nodes))
    return panels.table(
        "Used by", ([link_to(user, user.label), muted(text.clip_start(user.name, 30))] for user in users)
    )


def _names(node: Node | None) -> dict[str, str]:
    return {} if node is None else text.short_names(value.name for value in (*node.inputs, *node.outputs))


def _type(value: Value, short: bool = False) -> Data:
    if value.is_constant:
        return muted(text.clip(text.literal(value.constant), 40))
    written = text.type_label(value) if short or value.type == ANY else str(value.type)
    return muted(written.replace(",", ", ") if len(written) > 20 else written)  # so that it can wrap


def source(place: Source | None) -> Data | None:
    """The user's line, among its neighbours. An exported file gets the statement alone."""
    if place is None:
        return None
    lines, at = list(place.context) or [place.text], place.line - place.context_line if place.context else 0
    first = max(0, at - _CONTEXT_LINES)
    shown = textwrap.dedent("\n".join(lines[first : at + _CONTEXT_LINES + 1]).expandtabs(4)).split("\n")
    heading = f"Source · {os.path.basename(place.file)}, line {place.line}"
    section = panels.code(heading, ((line, "current" if first + n == at else "") for n, line in enumerate(shown)))
    return {**section, "exported": panels.code(heading, [(place.text, "current")])}


def provenance(graph: Graph) -> dict[str, str]:
    """What a model's file says of where it came from."""
    opsets = ", ".join(f"{domain} {version}" for domain, version in graph.meta.get("opsets", {}).items())
    facts = {"format": graph.meta.get("format", ""), "opset": opsets, "producer": ""}
    if graph.header:
        from jitscope.dialects.onnx.protos import producer_in

        facts["producer"] = text.clip(producer_in(graph.header), 80)
    return {name: words for name, words in facts.items() if words}


def overview(graph: Graph) -> list[Data | None]:
    def listed(heading: str, ends: Sequence[Value]) -> Data | None:
        return panels.table(heading, ([value.name, _type(value)] for value in ends), limit=12)

    return [
        panels.title(strong(graph.name), " ", muted("graph")),
        panels.line(muted("Click a node to inspect it.")),
        panels.table("", ([muted(name), words] for name, words in provenance(graph).items())),
        listed("Inputs", graph.inputs),
        listed("Outputs", graph.outputs),
        op_counts(graph.nodes()),
    ]


def counted_as(op: str) -> str:
    """An op's name in a tally. A dialect's constants count with ours."""
    return "constant" if op in CONSTANT_OPS else display_name(op)


def op_counts(nodes: Iterable[Node]) -> Data | None:
    counts = Counter(counted_as(node.op) for node in nodes).most_common()
    rows = ([panels.span(op, on_click=action("search", query=op)), muted(f"{count:,}")] for op, count in counts)
    return panels.tally("Ops", rows)


def sizes(nodes: Sequence[Node]) -> str:
    """How many nodes there are, and how much their constant arrays weigh."""
    kinds = (type_of(node.attrs["value"]) for node in nodes if node.op in SOURCE_OPS)
    weight = sum(_bytes(kind) for kind in kinds if isinstance(kind, Tensor))
    return plural(len(nodes), "node") + (f" and {format_bytes(weight)} of weights" if weight >= 1024 else "")


def _bytes(kind: Tensor) -> int:
    assert kind.dtype is not None and kind.shape is not None
    return kind.dtype.itemsize * math.prod(dim for dim in kind.shape if isinstance(dim, int))
