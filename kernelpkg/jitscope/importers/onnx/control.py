"""`If`, `Loop`, `Scan` and `SequenceMap` as our `if` and `loop`.

What a loop gathers step by step is appended to a list, which `jitscope::StackSteps` then joins into one array.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto

from jitscope.dialects.onnx.protos import STACK, read_type
from jitscope.errors import LoadError
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Block, Node, Value
from jitscope.ir.types import Tensor

Step = Callable[[Value, list[Value]], tuple[Value | None, list[Value], list[Value]]]
"""From the step's number and the carried values, to whether to go on, the next ones, and those to gather."""


@dataclass
class Control:
    """One ONNX node. `inline` adds the nodes of one of its subgraphs, given its inputs, and gives its results."""

    builder: Builder
    inline: Callable[[GraphProto, Sequence[Value]], list[Value]]
    inputs: list[Value | None]
    attrs: dict[str, Any]

    def attribute(self, name: str) -> Any:
        if name not in self.attrs:
            raise LoadError(f"it lacks the attribute {name!r}.")
        return self.attrs[name]

    def graph(self, name: str) -> GraphProto:
        if not isinstance(graph := self.attribute(name), GraphProto):
            raise LoadError(f"its attribute {name!r} is not a graph.")
        return graph

    def given(self, start: int, least: int = 0) -> list[Value]:
        """The inputs from a position on. One that is left out is an empty optional."""
        if len(self.inputs) < start + least:
            raise LoadError("it has too few inputs.")
        return [value or self.builder.constant(None, "none") for value in self.inputs[start:]]

    def loop(self, count: Value | None, go: Value | None, carried: list[Value], gathers: int, step: Step) -> Any:
        """Add a loop. Gives the node, and the list of each gathered value."""
        build = self.builder
        items = build.constant(None, "none") if count is None else build.op("range", count)
        go = go or build.constant(True, "go")
        lists = [build.op("list") for _ in range(gathers)]
        body = Block([build.value("step"), *(build.value("carried") for _ in carried)])
        with build.inside(body):
            again, results, gathered = step(body.inputs[0], body.inputs[1:])
            if (len(results), len(gathered)) != (len(carried), gathers) or gathers < 0:
                raise LoadError("its body has too few outputs.")
            for target, value in zip(lists, gathered, strict=True):
                build.node("method.append", [target, value], outputs=0, name="gather")
            body.end.set_inputs([again or build.constant(True, "go"), *results])
        return build.node("loop", [items, go, *carried], outputs=len(carried), blocks=[body]), lists


def _if(control: Control) -> tuple[Node, list[Value]]:
    condition, blocks = control.given(0, 1)[0], [Block(), Block()]
    for block, name in zip(blocks, ("then_branch", "else_branch"), strict=True):
        with control.builder.inside(block):
            block.end.set_inputs(control.inline(control.graph(name), []))
    if len(blocks[0].outputs) != len(blocks[1].outputs):
        raise LoadError("its branches have different numbers of outputs.")
    node = control.builder.node("if", [condition], outputs=len(blocks[0].outputs), blocks=blocks)
    return node, node.outputs


def _loop(control: Control) -> tuple[Node, list[Value]]:
    build, body = control.builder, control.graph("body")
    trips, go, *_ = (*control.inputs, None, None)
    carried = control.given(2) if len(control.inputs) > 2 else []
    if len(body.input) < 2 or not body.output:
        raise LoadError("its body needs the step and the condition as inputs, and a condition as its first output.")
    kinds = [read_type(value.type) for value in body.input[:2]]
    ranks = [int(isinstance(kind, Tensor) and len(kind.shape or ()) == 1) for kind in kinds]

    def step(number: Value, state: list[Value]) -> tuple[Value | None, list[Value], list[Value]]:
        index = build.op("full", build.constant((1,) * ranks[0]), number, dtype=np.dtype(np.int64))
        again, *results = control.inline(body, [index, build.constant(np.full((1,) * ranks[1], True)), *state])
        return again, results[: len(state)], results[len(state) :]

    count = trips and build.op("method.item", trips)
    node, lists = control.loop(count, go, carried, len(body.output) - 1 - len(carried), step)
    return node, [*node.outputs, *(build.op(STACK, each) for each in lists)]


def _length(build: Builder, array: Value, axis: int = 0) -> Value:
    return build.op("size", array, axis=axis)


def _settings(control: Control, name: str, count: int) -> tuple[int, ...]:
    values = control.attrs.get(name) or (0,) * count
    if not isinstance(values, tuple) or len(values) != count:
        raise LoadError(f"its attribute {name!r} should have {count} entries.")
    return values


def _scan(control: Control, inputs: list[Value] | None = None) -> tuple[Node, list[Value]]:
    build, body, scans = control.builder, control.graph("body"), control.attribute("num_scan_inputs")
    inputs = inputs or control.given(0)
    if not isinstance(scans, int) or not 1 <= scans <= len(inputs):
        raise LoadError(f"it has {len(inputs)} inputs, and num_scan_inputs is {scans}.")
    carried, gathers = inputs[:-scans], len(body.output) - len(inputs) + scans
    backward = _settings(control, "directions" if "directions" in control.attrs else "scan_input_directions", scans)
    sources = []
    for source, axis, flip in zip(inputs[-scans:], _settings(control, "scan_input_axes", scans), backward, strict=True):
        source = build.op("moveaxis", source, source=axis, destination=0) if axis else source
        sources.append(build.op("flip", source, axis=0) if flip else source)

    def step(number: Value, state: list[Value]) -> tuple[Value | None, list[Value], list[Value]]:
        results = control.inline(body, [*state, *(build.op("getitem", source, number) for source in sources)])
        return None, results[: len(state)], results[len(state) :]

    node, lists = control.loop(_length(build, sources[0]), None, carried, gathers, step)
    axes, flips = (_settings(control, f"scan_output_{what}", gathers) for what in ("axes", "directions"))
    stacks = zip(lists, axes, flips, strict=True)
    return node, [*node.outputs, *(build.op(STACK, each, axis=axis, reverse=flip) for each, axis, flip in stacks)]


def _batched_scan(control: Control) -> tuple[Node, list[Value]]:
    """The `Scan` of opset 8, whose inputs and outputs all have a batch axis in front."""
    build, inputs = control.builder, control.given(1, 1)

    def step(number: Value, state: list[Value]) -> tuple[Value | None, list[Value], list[Value]]:
        return None, [], _scan(control, [build.op("getitem", each, number) for each in inputs])[1]

    node, lists = control.loop(_length(build, inputs[0]), None, [], len(control.graph("body").output), step)
    return node, [build.op(STACK, each) for each in lists]


def _sequence_map(control: Control) -> tuple[Node, list[Value]]:
    build, body, inputs = control.builder, control.graph("body"), control.given(0, 1)

    def step(number: Value, state: list[Value]) -> tuple[Value | None, list[Value], list[Value]]:
        return None, [], control.inline(body, [build.op("jitscope::ItemOrSelf", each, number) for each in inputs])

    return control.loop(build.op("len", inputs[0]), None, [], len(body.output), step)


_LOWERINGS = {"onnx::If": _if, "onnx::Loop": _loop, "onnx::Scan": _scan, "onnx::SequenceMap": _sequence_map}


def lowering(op: str, opset: int, inputs: Sequence[Value | None]) -> Callable[[Control], Any] | None:
    """What turns a node into an `if` or a `loop`, and gives that node and the values of the original's outputs."""
    if op == "onnx::Scan" and opset < 9:
        return _batched_scan if inputs and inputs[0] is None else None
    return _LOWERINGS.get(op)


def describe_steps(stack: Node) -> bool:
    """Note on a `StackSteps` node what one step looks like, for a loop that takes none. Gives whether that is new."""
    (append,) = (user for user in stack.inputs[0].users() if user.op == "method.append")
    kind = append.inputs[1].type
    if not isinstance(kind, Tensor) or kind.dtype is None or stack.attrs.get("step_shape") is not None:
        return False
    shape = kind.shape and tuple(size if isinstance(size, int) else None for size in kind.shape)
    is_new = shape is not None or "dtype" not in stack.attrs
    stack.attrs = {**stack.attrs, "dtype": kind.dtype, "step_shape": shape}
    return is_new
