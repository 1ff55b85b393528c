"""Graphs for the diff tests: built, disguised, and edited at random with a record of what a diff must list."""

import heapq

import numpy as np

from jitscope.ir.builder import Builder, copy_node
from jitscope.ir.graph import SOURCE_OPS, Graph, Names, Value, free_values

OTHER_OPS = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul", "Erf": "Tanh", "Sqrt": "Abs", "Relu": "Sigmoid"}
OTHER_OPS |= {"MatMul": "Mul", "Pow": "Mul", "Softmax": "LogSoftmax", "ReduceMean": "ReduceSum"}


def mlp(layers, width=16, fused=False):
    rng = np.random.default_rng(0)
    result = Graph("mlp")
    build = Builder(result)
    x = build.add_input("x")
    for at in range(layers):
        w = build.constant(rng.random((width, width), np.float32), f"w{at}")
        b = build.constant(rng.random(width, np.float32), f"b{at}")
        if fused:
            x = build.node("onnx::Gemm", [x, w, b], outputs=[f"h{at}"]).output
        else:
            x = build.node("onnx::Add", [build.op("onnx::MatMul", x, w), b], outputs=[f"h{at}"]).output
        x = build.op("onnx::Relu", x)
    result.body.end.set_inputs([x])
    return result


def chain(ops):
    result = Graph("chain")
    build = Builder(result)
    x = build.add_input("x")
    for op in ops:
        x = build.op(op, x)
    result.body.end.set_inputs([x])
    return result


def scramble(graph, rng, reuse_names=False):
    """A copy with new ids, in a random valid order, and a map from each node to its copy.

    Its names are new, or with `reuse_names` are the old ones dealt out at random.
    """
    new = Graph(graph.name)
    new.meta = dict(graph.meta)
    new.inputs.extend(Value(value.name, value.type) for value in graph.inputs)
    values, copies = dict(zip(graph.inputs, new.inputs, strict=True)), {}
    waits = {node: {value.node for value in free_values(node) if value.node} for node in graph.body}
    readers = {}
    for node, producers in waits.items():
        for producer in producers:
            readers.setdefault(producer, []).append(node)
    rank = dict(zip(waits, rng.permutation(len(waits)).tolist(), strict=True))
    ready = sorted((rank[node], node) for node in waits if not waits[node])
    while ready:
        _, node = heapq.heappop(ready)
        copy_node(node, values, copies.__setitem__).link(new.body.end)
        for reader in readers.get(node, ()):
            waits[reader].remove(node)
            if not waits[reader]:
                heapq.heappush(ready, (rank[reader], reader))
    new.body.end.set_inputs(values[value] for value in graph.outputs)
    for items in (list(new.nodes()), list(new.values())):
        names = [item.name if reuse_names else f"s{at}" for at, item in enumerate(items)]
        for item, at in zip(items, rng.permutation(len(items)), strict=True):
            item.name = names[at]
    if {value.name for value in new.inputs} == {value.name for value in graph.inputs}:  # then their names bind
        for value, old in zip(new.inputs, graph.inputs, strict=True):
            value.name = old.name
    for node in new.nodes():
        node.scope = ""
    new.node_names = Names(node.name for node in new.nodes())
    new.value_names = Names(value.name for value in new.values())
    return new, copies


def _replace_uses(old, new, keep=None):
    for user in old.users():
        if user is not keep:
            user.set_inputs(new if value is old else value for value in user.inputs)


def change_op(graph, node, rng):
    if (other := OTHER_OPS.get(node.op.removeprefix("onnx::"))) is not None:
        node.op = f"onnx::{other}"
        return node


def change_attribute(graph, node, rng):
    for name, value in node.attrs.items():
        if node.op not in SOURCE_OPS and isinstance(value, int | tuple | list):
            changed = value + 1 if isinstance(value, int) else (value[0] + 1, *value[1:])
            node.attrs = {**node.attrs, name: changed}
            return node


def nudge_weight(graph, node, rng):
    """Move one element to the next number."""
    if node.op in SOURCE_OPS and node.output.uses and node.attrs["value"].size:
        array = np.array(node.attrs["value"])
        at = rng.integers(array.size)
        array.flat[at] = np.nextafter(array.flat[at], np.inf) if array.dtype.kind == "f" else array.flat[at] + 1
        node.attrs = {"value": array}
        return node


def swap_operands(graph, node, rng):
    if len(node.inputs) == 2 and node.inputs[0] is not node.inputs[1]:
        node.set_inputs(node.inputs[::-1])
        return node


def insert_node(graph, node, rng):
    if node.op not in SOURCE_OPS:
        op = str(rng.choice(["onnx::Relu", "onnx::Sqrt", "onnx::Identity", "onnx::Erf"]))
        added = Builder(graph, node.next).node(op, node.outputs[:1])
        _replace_uses(node.outputs[0], added.output, keep=added)
        return added


def remove_node(graph, node, rng):
    if len(node.inputs) == len(node.outputs) == 1 and not node.inputs[0].is_constant:
        _replace_uses(node.output, node.inputs[0])
        node.unlink()
        return node


def rewire_operand(graph, node, rng):
    """Read what an operand's producer read."""
    for slot, value in enumerate(node.inputs):
        if value.node and value.node.inputs and len(value.uses) > 1:
            earlier = value.node.inputs[0]
            if not earlier.is_constant:
                node.set_inputs([*node.inputs[:slot], earlier, *node.inputs[slot + 1 :]])
                return node


EDITS = (change_op, change_attribute, nudge_weight, swap_operands, insert_node, remove_node, rewire_operand)


def edited_copy(graph, seed, count=None):
    """A scrambled copy with 1 to 10 edits, each at a node of its own, and the edit of each node of either graph."""
    rng = np.random.default_rng(seed)
    new, copies = scramble(graph, rng)
    untouched = list(copies)
    expected = {}
    remaining = len(untouched) - (count or rng.integers(1, 11))
    while len(untouched) > remaining:
        edit = EDITS[rng.integers(len(EDITS))]
        for at in rng.permutation(len(untouched)):
            old = untouched[at]
            if (touched := edit(new, copies[old], rng)) is not None:
                nodes = {insert_node: [touched], remove_node: [old]}.get(edit, [old, touched])
                expected.update(dict.fromkeys(nodes, edit.__name__))
                del untouched[at]
                break
    return new, expected


def listed(diff):
    return {node for change in diff.changes for node in change.before + change.after}
