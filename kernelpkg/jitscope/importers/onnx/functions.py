"""A model's local functions: their attributes, and how large the model is once they are inlined."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

from jitscope.dialects.onnx.protos import prefix_of, subgraphs, text
from jitscope.errors import LoadError
from jitscope.importers.limits import MAX_NESTING, MAX_NODES

Key = tuple[str, str, str]
Attributes = Mapping[str, AttributeProto]


def attributes_of(node: NodeProto, given: Attributes) -> dict[str, AttributeProto]:
    """A node's attributes. Inside a function, they may refer to those that its call was `given`."""
    return {
        text(attribute.name): given[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
        for attribute in node.attribute
        if not attribute.ref_attr_name or attribute.ref_attr_name in given
    }


class Functions:
    def __init__(self, model: ModelProto) -> None:
        self._functions = {(prefix_of(each.domain), each.name, each.overload): each for each in model.functions}
        self._sizes: dict[Key, tuple[int, int] | None] = {}

    def check_size(self, nodes: Iterable[NodeProto]) -> None:
        """Check nodes against the limits, in time that grows with the file and not with the result of inlining."""
        check_limits(*self._measure(nodes, 0))

    def called_by(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get(_key(node)) if self._functions else None

    def _measure(self, nodes: Iterable[NodeProto], level: int) -> tuple[int, int]:
        """The number of nodes after inlining, and how deep they nest."""
        check_limits(0, level)
        count = depth = 0
        for node in nodes:
            count += 1
            inner = [self._measure(graph.node, level + 1) for graph in subgraphs(node)]
            if (function := self.called_by(node)) is not None:
                key = _key(node)
                if key not in self._sizes:
                    self._sizes[key] = None
                    self._sizes[key] = self._measure(function.node, level + 1)
                if (size := self._sizes[key]) is None:
                    raise LoadError(f"its function {function.name!r} calls itself, which ONNX forbids.")
                inner.append(size)
            for inner_count, inner_depth in inner:
                count, depth = count + inner_count, max(depth, inner_depth + 1)
        return count, depth


def check_limits(count: int, depth: int) -> None:
    if depth > MAX_NESTING:
        raise LoadError(f"its subgraphs and functions are nested more than {MAX_NESTING} deep, which is the limit.")
    if count > MAX_NODES:
        raise LoadError(f"it has more than {MAX_NODES:,} nodes once its functions are inlined, which is the limit.")


def _key(node: NodeProto) -> Key:
    return prefix_of(node.domain), node.op_type, node.overload
