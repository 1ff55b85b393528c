"""Turns a graph into a tree of parts, which is the first step toward a picture.

Each node becomes a part. Only control flow, calls and opened composites hold other parts so far; `fold` adds the
other boxes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from jitscope.base.process import paused_gc
from jitscope.draw.outline import attached
from jitscope.draw.outline.parts import Kind, Link, Part
from jitscope.draw.render import text
from jitscope.ir.builder import stem
from jitscope.ir.graph import SOURCE_OPS, Block, Graph, Names, Node, Value
from jitscope.ir.types import Future
from jitscope.ops.record import record

SMALL_GRAPH = 32
"""A graph of at most this many computing nodes shows every one of them."""
_MANY_INPUTS = 12  # beyond this, inputs of fixed sizes with one user are taken for weights
_CALLEE_NODES = 20_000  # calls share their callees, so opening them all can take exponential room
_CALL_DEPTH = 12


@dataclass(slots=True)
class _Origin:
    """Where a value comes from in the picture."""

    part: Part
    value: Value
    attachment: tuple[attached.Reason, int] | None = None


_Origins = dict[Value, _Origin]


@paused_gc()
def flatten(
    graph: Graph,
    *,
    tidy: bool,
    opens: Callable[[Node], bool] = lambda call: True,
    bodies: Mapping[str, Graph] | None = None,
) -> Part:
    """The parts of a graph. A part is named as its node is, and one inside a callee `call name/node name`.

    `tidy` hides shape arithmetic and what is computed from constants alone. A call that `opens` is
    a box that holds its callee's nodes, and so is an op that has one of the `bodies`, by its part's name.
    """
    return _Flattener(graph, tidy, opens, bodies or {}).root


def is_large(graph: Graph) -> bool:
    return sum(node.op not in SOURCE_OPS for node in graph.nodes()) > SMALL_GRAPH


class _Flattener:
    def __init__(self, graph: Graph, tidy: bool, opens: Callable[[Node], bool], bodies: Mapping[str, Graph]) -> None:
        self.tidy, self.opens, self.bodies = tidy, opens, bodies
        self.room = _CALLEE_NODES
        self.calls: tuple[Node, ...] = ()
        self.names = Names(node.name for node in graph.nodes())
        self.value_names = graph.value_names.taken
        self.hostless: dict[Part, list[Part]] = {}  # the attached parts that no user has shown yet, with their inputs
        self.root = Part(self.names.claim(""), "scope", graph.name)

        origins: _Origins = {}
        for place, value in enumerate(graph.inputs):
            is_data = place < 4 or len(value.uses) != 1 or any(not isinstance(size, int) for size in value.shape or ())
            if len(graph.inputs) > _MANY_INPUTS and not is_data and not graph.header:
                part = Part(self.names.claim(f"%{value.name}"), "attached", value.name, value=value)
                self.hostless[part] = []
                origins[value] = _Origin(part, value)
            else:
                origins[value] = _Origin(self.terminal(self.root, "input", f"%{value.name}", value), value)
        if self.hostless:
            label = f"{len(self.hostless):,} more inputs"
            self.root.children.append(Part(self.names.claim(label), "input", label, rows=("as rows of their users",)))
        self.block(graph.body, self.root, origins, "")
        for place, value in enumerate(graph.outputs):
            unnamed = value.node is not None and stem(value.name) == value.node.op
            output = self.terminal(self.root, "output", f"return {place}", value, "result" if unnamed else "")
            self.feed(output, [(origins[value], "")])
        self.root.attached.extend(self.hostless)  # what is read only by a parameter that its callee ignores

    def terminal(self, box: Part, kind: Kind, name: str, value: Value, label: str = "") -> Part:
        part = Part(self.names.claim(name), kind, label or value.name, value=value)
        box.children.append(part)
        return part

    def attach(self, part: Part, host: Part) -> None:
        """Attach a part, and those that it is computed from, to `host`, unless they have a host already."""
        pending = [part]
        for each in pending:
            if (behind := self.hostless.pop(each, None)) is not None:
                host.attached.append(each)
                pending.extend(behind)

    def feed(self, part: Part, inputs: Iterable[tuple[_Origin, str]], rows: Iterable[str] = (), tag: str = "") -> None:
        """Give a part its inputs, each with its role: a link for one that shows, a row for one that is attached."""
        shown = list(part.rows)
        for origin, role in inputs:
            value = origin.value
            if origin.part.kind == "attached":
                self.attach(origin.part, part)
                if origin.attachment is None:
                    shown.append(attached.weight_row(value.name, text.type_label(value)))
                else:
                    shown.append(attached.row(value, origin.attachment[0], tag or role))
            elif isinstance(value.type, Future) or (value.node is not None and value.node.op == "fork"):
                part.links.append(Link(origin.part, value.name, "future", "future"))
            else:
                label = tag or (role if part.kind == "control" else "") or text.type_label(value)
                part.links.append(Link(origin.part, value.name, label))
        part.rows = attached.limited(shown if len(shown) >= attached.MAX_ROWS else [*shown, *rows])

    def block(self, block: Block, box: Part, origins: _Origins, prefix: str) -> None:
        net_ops: dict[str, Part] = {}
        for node in block:
            name = self.names.claim(prefix + node.name) if prefix else node.name
            part = Part(name, "op", text.op_label(node), record(node).family, scope=node.scope, node=node)
            part.calls = self.calls
            inputs = [origins[value] for value in node.inputs]
            reason = attached.why_attached(node, [origin.attachment for origin in inputs], self.tidy)
            for value in node.outputs:
                origins[value] = _Origin(part, value, reason)
            if reason is not None:
                part.kind = "attached"
                self.hostless[part] = [origin.part for origin in inputs]
                continue
            box.children.append(part)
            if node.op == "if":
                self.branches(part, node, origins, prefix)
            elif node.op == "loop":
                self.loop(part, node, origins, prefix)
            elif node.op == "fork":
                self.fork(part, node, origins, prefix)
            elif node.op == "call" and self.room > 0 and len(self.calls) < _CALL_DEPTH and self.opens(node):
                self.call(part, node, origins, node.attrs["callee"])
            elif name in self.bodies:
                self.call(part, node, origins, self.bodies[name])
            elif node.op == "net.op":
                self.feed(part, ((origin, "") for origin in inputs), attached.blob_rows(node, self.value_names))
                waits = ((other, why) for other, why in node.attrs.get("after", ()) if other in net_ops)
                part.links += [Link(net_ops[other], other, why, "after") for other, why in waits]
                net_ops[node.name] = part
            else:
                self.plain(part, node, inputs)

    def plain(self, part: Part, node: Node, inputs: list[_Origin]) -> None:
        rows = [text.clip(text.literal(node.attrs["value"]), attached.ROW_LENGTH)] if node.op in SOURCE_OPS else None
        has_rows = any(origin.attachment for origin in inputs)  # an op's roles show in its rows alone
        roles = attached.row_roles(node) if has_rows else [""] * len(inputs)
        self.feed(part, zip(inputs, roles, strict=True), rows or attached.attribute_rows(node))

    def branches(self, box: Part, node: Node, origins: _Origins, prefix: str) -> None:
        box.kind = "control"
        self.feed(box, [(origins[node.inputs[0]], "condition")])
        sides = ("then", "else")
        for side, block in zip(sides, node.blocks, strict=True):
            branch = Part(self.names.claim(f"{box.name}:{side}"), "branch", side, scope=node.scope)
            self.block(block, branch, origins, prefix)
            if branch.children:
                box.children.append(branch)
        for place, value in enumerate(node.outputs):
            port = self.terminal(box, "port", f"{box.name}:out {place}", value)
            for side, block in zip(sides, node.blocks, strict=True):
                self.feed(port, [(origins[block.outputs[place]], "")], tag=side)
            origins[value] = _Origin(port, value)
        if not box.children:
            box.kind = "op"

    def loop(self, box: Part, node: Node, origins: _Origins, prefix: str) -> None:
        box.kind = "control"
        (body,) = node.blocks
        items, go, *carried = node.inputs
        endless = items.is_constant and items.constant is None
        box.label = "while loop" if endless else "for loop"
        for place, (inner, outer) in enumerate(zip(body.inputs, [items, *carried], strict=True)):
            if place == 0 and endless and not inner.uses:
                continue
            label = f"each {inner.name}" if place == 0 else inner.name
            port = self.terminal(box, "port", f"{box.name}:in {place}", inner, label)
            self.feed(port, [(origins[outer], "in" if place == 0 else "first")])
            origins[inner] = _Origin(port, inner)
        self.block(body, box, origins, prefix)
        tests = [
            origins[value] for value in (go, body.outputs[0]) if not (value.is_constant and value.constant is True)
        ]
        if tests:
            port = self.terminal(box, "port", f"{box.name}:go", body.outputs[0], "go on?")
            self.feed(port, [(test, "") for test in tests])
        for place, value in enumerate(node.outputs):
            port = self.terminal(box, "port", f"{box.name}:out {place}", value, f"↻ {body.inputs[place + 1].name}")
            self.feed(port, [(origins[body.outputs[place + 1]], "")])
            origins[value] = _Origin(port, value)
        for value in (items, go, body.outputs[0]):
            self.attach(origins[value].part, box)
        if not box.children:
            box.kind = "op"

    def fork(self, box: Part, node: Node, origins: _Origins, prefix: str) -> None:
        (body,) = node.blocks
        device = node.attrs.get("device")
        title = node.name if stem(node.name) == "fork" else f"fork {node.name}"
        box.kind, box.label = "control", title + (f" · {text.device_label(device)}" if device else "")
        arguments = [origins[value] for value in node.inputs]
        inner = dict(zip(body.inputs, arguments, strict=False))
        self.block(body, box, inner, prefix)
        if len(box.children) == 1 and (only := box.children[0]).node is not None and only.node.op == "call":
            self.unwrap(box, only)
        if not box.children:
            box.kind = "op"
        for value in body.outputs:
            self.attach(inner[value].part, box)
        read = [bool(box.children and value.uses) for value in body.inputs]
        self.feed(box, [(origin, "") for at, origin in enumerate(arguments) if at >= len(read) or not read[at]])

    def unwrap(self, fork: Part, call: Part) -> None:
        """A fork of one call needs one frame, not two."""
        if call.children:
            fork.children, fork.attached = call.children, [*call.attached, call]
            fork.note = call.label
            call.kind, call.children, call.attached = "attached", [], []

    def call(self, box: Part, node: Node, origins: _Origins, callee: Graph) -> None:
        arguments = [origins[value] for value in node.inputs]
        self.room -= sum(1 for _ in callee.nodes())
        if len(arguments) != len(callee.inputs) or len(node.outputs) != len(callee.outputs):
            self.plain(box, node, arguments)
            return
        inner = dict(zip(callee.inputs, arguments, strict=True))
        self.calls += (node,)
        self.block(callee.body, box, inner, f"{box.name}/")
        self.calls = self.calls[:-1]
        if box.children:
            if node.op == "call":
                box.kind, box.family = "control", ""
            origins.update(zip(node.outputs, (inner[value] for value in callee.outputs), strict=True))
        else:
            self.plain(box, node, arguments)
