"""Gathers all that a model says beside its ops and weights, so that the exporter can write it back.

The header is a `ModelProto` with one flat graph. Its nodes, initializers and `value_info` are notes on those of the
model, at any depth, under the names that they have in our graph. The note on an unnamed node has ours as its output.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from jitscope.dialects.onnx.protos import copy_notes
from jitscope.ir.graph import Value

_CONTENT = ("graph", "functions", "training_info")


class Header:
    def __init__(self, model: ModelProto) -> None:
        self._model = ModelProto()
        for field, value in model.ListFields():
            if field.name not in _CONTENT:
                with contextlib.suppress(ValueError):  # text that is not UTF-8
                    self._model.MergeFrom(ModelProto(**{field.name: value}))
        self._graph = self._model.graph
        _outline(model.graph, self._graph)
        self._notes: list[tuple[Any, Value]] = []  # each with its value, whose name is not final yet

    def add_values(self, proto: GraphProto | FunctionProto, values: Mapping[str, Value | None]) -> None:
        """Keep what a graph or a function says of its inner values and its weights."""
        for info in proto.value_info:
            if (value := values.get(info.name)) is not None:
                (note := self._graph.value_info.add()).CopyFrom(info)
                self._notes.append((note, value))
        if isinstance(proto, GraphProto):
            for tensor in (*proto.initializer, *(sparse.values for sparse in proto.sparse_initializer)):
                if _has_notes(tensor) and (value := values.get(tensor.name)) is not None:
                    copy_notes(tensor, note := self._graph.initializer.add())
                    self._notes.append((note, value))

    def add_node(self, proto: NodeProto, name: str, attributes: Mapping[str, AttributeProto]) -> None:
        """Keep what a node, which has `name` in our graph, says of itself and of its attributes."""
        noted = {key: each for key, each in attributes.items() if _says_more(each)}
        if proto.name and not noted and not _has_notes(proto):
            return
        note = self._graph.node.add(name=name) if proto.name else self._graph.node.add(output=[name])
        copy_notes(proto, note)
        for key, attribute in noted.items():
            copy_notes(attribute, kept := note.attribute.add(name=key))
            if attribute.HasField("g"):
                _outline(attribute.g, kept.g)
            elif attribute.HasField("t"):
                copy_notes(attribute.t, kept.t, "name")

    def serialized(self) -> bytes:
        for note, value in self._notes:
            note.name = value.name
        return self._model.SerializeToString()


def unnamed_nodes(header: bytes) -> set[str]:
    """Our names for the nodes that have none in the file."""
    return {note.output[0] for note in ModelProto.FromString(header).graph.node if note.output}


def _has_notes(proto: NodeProto | TensorProto) -> bool:
    return bool(proto.doc_string or proto.metadata_props)


def _says_more(attribute: AttributeProto) -> bool:
    """Whether an attribute holds more than a value that our graph has."""
    if attribute.type == AttributeProto.TENSOR and (attribute.t.name or _has_notes(attribute.t)):
        return True
    return attribute.type == AttributeProto.GRAPH or bool(attribute.doc_string)


def _outline(graph: GraphProto, into: GraphProto) -> None:
    copy_notes(graph, into, "name", "input", "output", "quantization_annotation")
