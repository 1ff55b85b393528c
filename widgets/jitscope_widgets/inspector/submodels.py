"""Saves a box of a picture as an ONNX model of its own, and tells beforehand why one cannot be saved."""

from __future__ import annotations

from collections.abc import Callable

from jitscope.analysis.aliases import Aliases
from jitscope.analysis.constancy import constant_nodes
from jitscope.draw.outline.parts import Part
from jitscope.errors import Error
from jitscope.ir.extract import subgraph, upstream
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value, free_values
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, action, muted

_TRIED = 2_000
"""The most nodes that are translated just to see whether they can be. Of a larger box, only the inputs are tried."""


class Submodels:
    """`graph_of` gives the graph that a part's node stands in."""

    def __init__(self, graph_of: Callable[[Part], Graph]) -> None:
        self._graph_of = graph_of
        self._aliases: dict[Graph, Aliases] = {}
        self._obstacles: dict[Part, str] = {}

    def offer(self, box: Part) -> Data | None:
        """The button, or else the reason why there is none. A part that is no box gets neither."""
        if _first_op(box) is None:
            return None
        if box not in self._obstacles:
            self._obstacles[box] = self._obstacle(box)
        if obstacle := self._obstacles[box]:
            return panels.line(muted(f"It cannot be saved as ONNX. {obstacle}")) | {"exported": None}
        save = panels.button("Save as ONNX", action("save_onnx", id=box.id), hint="This box, as a model of its own")
        return {"type": "buttons", "buttons": [save], "exported": None}

    def content(self, box: Part) -> bytes:
        from jitscope.exporters.onnx.model import to_onnx

        return to_onnx(self._cut(box)).SerializeToString()

    def _obstacle(self, box: Part) -> str:
        from jitscope.exporters.onnx.model import in_onnx_ops

        try:
            graph = self._cut(box)
            if box.count > _TRIED:
                feeds = {value: Value(value.name, value.type) for value in graph.inputs}
                graph = subgraph(graph, (), feeds.values(), feeds, graph.inputs)
            in_onnx_ops(graph)
        except Error as error:
            return str(error)
        return ""

    def _cut(self, box: Part) -> Graph:
        """The nodes of a box as a graph. What they take from outside becomes an input, unless it is constant."""
        if (first := _first_op(box)) is None or first.node is None:
            raise Error(f"{box.label} holds no op.")
        graph, block = self._graph_of(first), first.node.block
        held = {part.node for part in box.walk() if part.calls == first.calls}
        nodes = [node for node in block or () if node in held and node.op not in SOURCE_OPS]
        inside = {inner for node in nodes for inner in node.subtree()}
        taken = list(dict.fromkeys(x for node in nodes for x in free_values(node) if x.node not in inside))
        constant = self._constant(graph, taken)
        feeds = {value: Value(value.name, value.type) for value in taken if value.node not in constant}
        outputs = [value for node in nodes for value in node.outputs if not inside.issuperset(value.users())]
        if not outputs:
            raise Error("Nothing outside it uses a result of it.")
        needed, _ = upstream([value for value in taken if value not in feeds])
        part = subgraph(graph, [*needed, *nodes], feeds.values(), feeds, outputs)
        part.header = graph.header
        return part

    def _constant(self, graph: Graph, values: list[Value]) -> set[Node]:
        """Of the nodes that lead to some values, the weights, and those that follow from constants and never change."""
        if graph not in self._aliases:
            self._aliases[graph] = Aliases(graph)
        nodes, _ = upstream(values)
        steady = [node for node in nodes if not any(map(self._aliases[graph].is_written, node.outputs))]
        return constant_nodes(steady) | {node for node in steady if node.op in SOURCE_OPS}


def _first_op(box: Part) -> Part | None:
    """The outermost op of a box, which for a branch, a loop or a call is the box itself."""
    if not box.children:
        return None
    return next((part for part in box.walk() if part.kind in ("op", "control")), None)
