"""Gives a written model back what its file said beside the ops and weights. See `importers.onnx.header`."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import GraphProto, NodeProto, ValueInfoProto

from jitscope.dialects.onnx.protos import code_of, copy_notes, read_type
from jitscope.ir.graph import Graph
from jitscope.ir.types import ANY, Tensor, Type


def restore(body: GraphProto, header: GraphProto, graph: Graph) -> None:
    """Add the notes in `header` to `body`, which was written from `graph`."""
    _Restorer(header, graph).graph(body, header, is_main=True)


def _contradicts(declared: Type, found: Type) -> bool:
    """Whether a declared type says what inference has found not to hold, such as a number for an open size."""
    if not isinstance(declared, Tensor) or not isinstance(found, Tensor):
        return False
    if declared.dtype is not None and found.dtype is not None and declared.dtype != found.dtype:
        return True
    if declared.shape is None or found.shape is None:
        return False
    sizes = zip(declared.shape, found.shape, strict=False)
    return len(declared.shape) != len(found.shape) or any(isinstance(x, int) and y not in (x, None) for x, y in sizes)


class _Restorer:
    """Matches a header's notes to a written model by name.

    Runtimes optimize on declared shapes. So those are written back only if the inputs are the file's, and if none of
    them is stale, as after a change of the batch size.
    """

    def __init__(self, header: GraphProto, graph: Graph) -> None:
        self._types = {value.name: value.type for value in graph.values()}
        self._nodes = {note.name or note.output[0]: note for note in header.node}
        self._weights = {note.name: note for note in header.initializer}
        self._infos = {info.name: (at, info) for at, info in enumerate(header.value_info)}
        inputs = {info.name: read_type(info.type) for info in header.input}
        self._shapes_hold = all(inputs.get(value.name) == value.type for value in graph.inputs) and not any(
            map(self._is_stale, (*header.value_info, *header.output))
        )

    def _is_stale(self, info: ValueInfoProto) -> bool:
        return _contradicts(read_type(info.type), self._types.get(info.name, ANY))

    def graph(self, body: GraphProto, was: GraphProto, *, is_main: bool = False) -> None:
        copy_notes(was, body)
        body.name = was.name or body.name
        for ports, olds in ((body.input, was.input), (body.output, was.output)):
            if is_main:
                self._named_ports(ports, olds, are_inputs=ports is body.input)
            elif len(ports) == len(olds):
                for port, old in zip(ports, olds, strict=True):
                    copy_notes(old, port)
        for tensor in body.initializer:
            if tensor.name in self._weights:
                copy_notes(self._weights[tensor.name], tensor)
        defined = {each.name for each in (*body.input, *body.initializer)}
        for node in body.node:
            defined.update(node.output)
            if node.name in self._nodes:
                self._node(node, self._nodes[node.name])
        for _, info in sorted(self._infos[name] for name in defined & self._infos.keys()):
            self._inner(body.value_info.add(), info)
        for annotation in was.quantization_annotation:
            names = [annotation.tensor_name, *(entry.value for entry in annotation.quant_parameter_tensor_names)]
            if all(name in self._types for name in names):
                body.quantization_annotation.append(annotation)

    def _named_ports(
        self, ports: Iterable[ValueInfoProto], olds: Iterable[ValueInfoProto], *, are_inputs: bool
    ) -> None:
        by_name = {old.name: old for old in olds}
        for port in (each for each in ports if each.name in by_name):
            old, found = by_name[port.name], self._types.get(port.name, ANY)
            declared = read_type(old.type)
            if are_inputs:
                holds = declared == found
            elif isinstance(found, Tensor) and found.shape is not None and found.dtype is not None:
                holds = self._shapes_hold and isinstance(declared, Tensor) and declared.shape is not None
            else:  # ONNX needs a type, and we have no whole one
                holds = not self._is_stale(old)
            if holds:
                port.CopyFrom(old)
            else:
                copy_notes(old, port)
            if holds and not are_inputs and not self._shapes_hold:
                for size in port.type.tensor_type.shape.dim:
                    size.ClearField("value")

    def _inner(self, info: ValueInfoProto, old: ValueInfoProto) -> None:
        info.CopyFrom(old)
        if not self._shapes_hold and info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
            if isinstance(found := self._types.get(info.name), Tensor) and found.dtype is not None:
                info.type.tensor_type.elem_type = code_of(found.dtype)

    def _node(self, node: NodeProto, note: NodeProto) -> None:
        copy_notes(note, node)
        if not note.name and node.output[:1] == [node.name]:
            node.ClearField("name")
        notes = {each.name: each for each in note.attribute}
        for attribute in (each for each in node.attribute if each.name in notes):
            copy_notes(old := notes[attribute.name], attribute)
            if attribute.HasField("g"):
                self.graph(attribute.g, old.g)
            elif attribute.HasField("t"):
                copy_notes(old.t, attribute.t, "name")
