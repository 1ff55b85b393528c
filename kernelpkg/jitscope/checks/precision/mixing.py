"""Joins regions of the reference and of its converted form, with casts and quantizers where they meet.

One walk serves twice: with `Numbers` it computes a trial's result, and with `Nodes` it builds the graph of a repair.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, Protocol

import numpy as np

from jitscope.checks.matching.side import Side
from jitscope.checks.matching.sides import Sides
from jitscope.checks.matching.values import RunValues
from jitscope.checks.precision.regions import Region
from jitscope.checks.verdict.replay import Replay, cut
from jitscope.dialects.onnx import conversions
from jitscope.ir.builder import Builder, copy_node
from jitscope.ir.extract import between
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value, free_values
from jitscope.ir.types import Tensor


class Medium(Protocol):
    def input(self, region: Region, side: int) -> Any: ...

    def apply(self, node: Node, side: int, operands: Sequence[Any]) -> Sequence[Any]: ...

    def convert(self, item: Any, region: Region, side: int) -> Any:
        """A region's result from the other side, in the form that it has on `side`."""


class Mix:
    """Each region is the converted graph's if it is among `converted`, and else the reference's."""

    def __init__(self, medium: Medium, converted: Container[Region]) -> None:
        self._medium, self._converted = medium, converted
        self._results: dict[tuple[Region, int], Any] = {}
        self._applied: dict[tuple[Any, ...], tuple[Sequence[Any], Sequence[Any]]] = {}

    def give(self, region: Region, item: Any) -> None:
        """Set a region's result in the reference, so that nothing before it is computed."""
        self._results[region, 0] = item

    def result(self, region: Region, side: int) -> Any:
        if (region, side) not in self._results:
            own = 0 if (region, 0) in self._results else int(region in self._converted)
            if own != side:
                self._results[region, side] = self._medium.convert(self.result(region, own), region, side)
            elif region.is_input:
                self._results[region, side] = self._medium.input(region, side)
            elif not side and region.source is not None:
                self._results[region, side] = self.result(region.source, 0)
            else:
                self._results[region, side] = self._compute(region, side)
        return self._results[region, side]

    def _compute(self, region: Region, side: int) -> Any:
        """A node that several regions share, such as a mask's, is applied once to the same operands."""
        known = {value: self.result(read, side) for value, read in region.reads[side].items()}
        for node in region.nodes[side]:
            operands = [known[value] for value in free_values(node)]
            key = (node, side, region.writes and region, *map(id, operands))
            if key not in self._applied:
                self._applied[key] = operands, self._medium.apply(node, side, operands)
            known = dict(zip(node.outputs, self._applied[key][1], strict=False)) | known
        return known[(region.old, region.new)[side]]

    def run(self, regions: Sequence[Region]) -> None:
        """In order, which keeps the recursion shallow."""
        for region in regions:
            self.result(region, int(region in self._converted))


class Numbers:
    """Runs nodes on the simple executor's kernels. A node of the reference on its own operands is looked up."""

    def __init__(self, replays: Sequence[Replay], values: RunValues) -> None:
        self._replays, self._values = replays, values
        self._constant: dict[Node, Sequence[Any]] = {}

    def input(self, region: Region, side: int) -> Any:
        item = self._values.only(region.old)
        return self.convert(item, region, side) if side else item

    def apply(self, node: Node, side: int, operands: Sequence[Any]) -> Sequence[Any]:
        if node.op in SOURCE_OPS:
            return [node.attrs["value"]]
        reads, values = free_values(node), self._values
        is_own = not side and all(x is values.only(value) for x, value in zip(operands, reads, strict=True))
        is_kept = is_own and all(values.entry(value) is not None for value in node.outputs)
        if is_kept and not any(map(values.side.writers, (*reads, *node.outputs))):
            return list(map(values.only, node.outputs))
        return self._replays[side].apply(node, operands)

    def convert(self, item: Any, region: Region, side: int) -> Any:
        dtype, quantization = region.dtypes[side], region.quantization
        if quantization is not None and side:
            limits = np.iinfo(dtype)
            steps = np.rint(item / np.float32(quantization.scale)) + quantization.zero_point
            return np.clip(steps, limits.min, limits.max).astype(dtype)
        item = item if quantization is None else quantization.undo(item)
        return item if region.dtypes[0] == region.dtypes[1] else np.asarray(item).astype(dtype, copy=False)


class Nodes:
    """Builds a graph with the converted one's inputs. A node keeps its name if it is the first to ask for it."""

    def __init__(self, sides: Sides) -> None:
        like = sides.b.graph
        self.graph = graph = Graph(like.name)
        graph.meta, graph.header, graph.defaults = like.meta.copy(), like.header, dict(like.defaults)
        graph.meta["opsets"] = sides.a.graph.meta.get("opsets", {}) | like.meta.get("opsets", {})
        if not graph.meta["opsets"]:
            del graph.meta["opsets"]
        self._builder, self._in_onnx = Builder(graph), like.meta.get("format") == "onnx"
        self._inputs = {value: self._builder.add_input(value.name, value.type) for value in like.inputs}
        self._outputs = [value.name for value in like.outputs if value.node is not None]
        graph.value_names.taken.update(self._outputs)
        self._constants: dict[Value, Value] = {}

    def input(self, region: Region, side: int) -> Value:
        given = self._inputs[region.new]
        return given if side else self.convert(given, region, 0)

    def add_input(self, region: Region, rank: int) -> Value:
        """A further input, for the result that a region has in the reference."""
        name = self.graph.value_names.claim("operand")
        return self._builder.add_input(name, Tensor(region.dtypes[0], tuple(f"{name}_{at}" for at in range(rank))))

    def apply(self, node: Node, side: int, operands: Sequence[Value]) -> Sequence[Value]:
        if node.op in SOURCE_OPS and node.output in self._constants:
            return [self._constants[node.output]]

        def adopt(old: Node, new: Node) -> None:
            new.name = self.graph.node_names.claim(old.name)
            for value in (*new.outputs, *(value for block in new.blocks for value in block.inputs)):
                value.name = self.graph.value_names.claim(value.name)

        self._builder.place(made := copy_node(node, dict(zip(free_values(node), operands, strict=True)), adopt))
        if node.op in SOURCE_OPS:
            self._constants[node.output] = made.output
        return made.outputs

    def convert(self, item: Value, region: Region, side: int) -> Value:
        self._builder.scope = item.node.scope if item.node else ""
        attrs: dict[str, Any]
        if (quantization := region.quantization) is not None:
            scale, zero = (self.apply(x.node, 1, [])[0] for x in quantization.operands if x.node)
            op, attrs, operands = conversions.QUANTIZE if side else conversions.DEQUANTIZE, {}, [item, scale, zero]
        elif region.dtypes[0] != region.dtypes[1]:
            (op, attrs), operands = conversions.cast(region.dtypes[side], in_onnx=self._in_onnx), [item]
        else:
            return item
        made = self._builder.node(op, operands, attrs, outputs=[f"{region.old.name}_{region.dtypes[side]}"]).output
        made.type = Tensor(region.dtypes[side], region.old.shape)
        return made

    def finish(self, outputs: Sequence[Value], names: Sequence[str]) -> Graph:
        """The graph without what no output needs, with the names that the outputs had."""
        for value, name in zip(outputs, names, strict=True):
            value.name = name if value.node is not None else value.name
        self.graph.body.end.set_inputs(outputs)
        side = Side.of_graph(self.graph)  # a loop that only fills a list gives no value that leads to an output
        needed = {node for value in outputs for node in cut(side, value, lambda _: False, at_end=True).nodes}
        return between(self.graph, self.graph.inputs, outputs, needed)
