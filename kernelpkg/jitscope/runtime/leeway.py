"""Calls that an ONNX model's types rule out, and that ONNX allows.

A file may list a weight among its inputs, and then a caller may give another. And two sizes with one name need not be
equal. Such a call runs a variant of the graph, so that the usual one keeps its constants and its shapes.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from jitscope.analysis.inference import infer_types
from jitscope.errors import ArgumentError
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph, Leeway, split_inputs
from jitscope.ir.types import Tensor


def graph_for(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Graph:
    """The graph, or the variant of it that takes these arguments."""
    leeway = graph.leeway
    for name in leeway.folded.intersection(kwargs):
        raise ArgumentError(f"A rewrite has relied on the weight {name!r}, so only the original model takes another.")
    weights, clashes = leeway.weights.intersection(kwargs), _clashes(graph, args, kwargs) if leeway.sizes else {}
    if not weights and not clashes:
        return graph
    for name, (first, second) in clashes.items():
        warnings.warn(f"{graph.name} calls two sizes {name!r}, and they are {first} and {second}.", stacklevel=4)
    key = graph_for, weights, frozenset(clashes)
    if key not in graph.programs:
        graph.programs[key] = _variant(graph, weights, frozenset(clashes))
    return graph.programs[key]


def fitting(graph: Graph, inputs: Any) -> Graph:
    """As `graph_for`, of inputs as a tuple or a dict."""
    return graph_for(graph, *split_inputs(inputs))


def _clashes(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    given = {**dict(zip((value.name for value in graph.inputs), args, strict=False)), **kwargs}
    sizes: dict[Any, int] = {}
    found = {}
    for value in graph.inputs:
        for name, size in zip(value.shape or (), getattr(given.get(value.name), "shape", ()), strict=False):
            if name in graph.leeway.sizes and sizes.setdefault(name, size) != size:
                found[str(name)] = sizes[name], size
    return found


def _variant(graph: Graph, weights: frozenset[str], sizes: frozenset[str]) -> Graph:
    variant = clone(graph)
    variant.leeway = Leeway()
    inputs = set(variant.inputs)
    for node in [node for node in variant.body if node.op == "constant" and node.output.name in weights]:
        node.unlink()
        node.output.node = None
        variant.inputs.append(node.output)
    for value in variant.values():
        if isinstance(kind := value.type, Tensor) and not value.is_constant:
            shape = kind.shape and tuple(None if size in sizes else size for size in kind.shape)
            value.type = Tensor(kind.dtype, shape if value in inputs else None)
    infer_types(variant)
    return variant
