"""Fits a model whose ports have their channels last, as LiteRT's have, to one that has them first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.ir.builder import Builder, clone
from jitscope.ir.graph import Graph, Value, split_inputs
from jitscope.ir.types import Shape, Tensor
from jitscope.runtime.arguments import bind_inputs


class Channels:
    """`graph` is the model's own, with a transpose at each port that has its channels first `beside` it."""

    def __init__(self, own: Graph, beside: Graph | None) -> None:
        self.graph = self._own = own
        self._inputs = [_is_moved(each, beside.inputs if beside else []) for each in own.inputs]
        self._outputs = [_is_moved(each, beside.outputs if beside else []) for each in own.outputs]
        self.inner: dict[str, str] = {}  # for a port that now lies inside the graph: its own name, by its new one
        if any(self._inputs) or any(self._outputs):
            self.graph = clone(own)
            self._add_transposes()

    def _add_transposes(self) -> None:
        graph = self.graph
        build = Builder(graph, next(iter(graph.body), None))
        for at in np.flatnonzero(self._inputs):
            inner = graph.inputs[at]
            graph.inputs[at] = port = self._port_for(inner)
            inner.node = build.node("transpose", [port], {"axes": _to_last(inner.shape)}, outputs=0, name=inner.name)
            inner.node.outputs.append(inner)
        build, outputs = Builder(graph), list(graph.outputs)
        for at in np.flatnonzero(self._outputs):
            inner, outputs[at] = outputs[at], self._port_for(outputs[at])
            node = outputs[at].node = build.node("transpose", [inner], {"axes": _to_first(inner.shape)}, outputs=0)
            node.outputs.append(outputs[at])
        graph.body.end.set_inputs(outputs)

    def _port_for(self, inner: Value) -> Value:
        """A value with its channels first, which takes over the name."""
        port = Value(inner.name, Tensor(inner.dtype, _first(inner.shape or ())))
        inner.name = self.graph.value_names.claim(f"{port.name}_channels_last")
        self.inner[inner.name] = port.name
        return port

    def bind(self, inputs: Any) -> list[Any]:
        """The model's own inputs, with their channels last, as those of `graph`."""
        return _transposed(bind_inputs(self._own, *split_inputs(inputs)), self._inputs, _to_first)

    def feeds(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs of `graph` as the model takes them."""
        return _transposed(inputs, self._inputs, _to_last)

    def results(self, outputs: Sequence[Any]) -> list[Any]:
        """The model's outputs as `graph` gives them."""
        return _transposed(outputs, self._outputs, _to_first)

    def remarks(self) -> list[str]:
        names = ", ".join(map(repr, self.inner.values()))
        return [f"LiteRT has the channels of {names} last, and they were moved to the front."] if names else []


def _to_first(shape: Any) -> tuple[int, ...]:
    return (0, len(shape) - 1, *range(1, len(shape) - 1))


def _to_last(shape: Any) -> tuple[int, ...]:
    return (0, *range(2, len(shape)), 1)


def _first(shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in _to_first(shape))


def _transposed(arrays: Sequence[Any], are_moved: Sequence[bool], order: Any) -> list[Any]:
    pairs = zip(arrays, are_moved, strict=True)
    return [np.ascontiguousarray(np.transpose(x, order(x.shape))) if is_moved else x for x, is_moved in pairs]


def _is_moved(port: Value, others: Sequence[Value]) -> bool:
    """Whether its shape fits one of the other side's better with its last axis second."""
    if port.shape is None or len(port.shape) < 3:
        return False
    shapes = [each.shape for each in [x for x in others if x.name == port.name] or others if each.shape is not None]
    plain, moved = (max((_fit(own, x) for x in shapes), default=-1) for own in (port.shape, _first(port.shape)))
    return moved > plain


def _fit(one: Shape, other: Shape) -> int:
    """How many fixed sizes two shapes share, or -1 if no array has both."""
    fixed = [x == y for x, y in zip(one, other, strict=False) if isinstance(x, int) and isinstance(y, int)]
    return len(fixed) if all(fixed) and len(one) == len(other) else -1
