"""Plants faults in the networks of `onnx_nets`, and measures how well `jit.compare` finds and places them."""

import functools
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import jitscope as jit
from support import onnx_nets

FORMS = ("float32", "fused", "float16", "int8")
INT8_STYLES = ("qdq", "qoperator", "dynamic")
NEAR = 8  # ops, in the order of the original graph
STANDS_OUT = 3  # times the error of the sound form


def _alter(graph, node, slot, change):
    (tensor,) = [each for each in graph.initializer if each.name == node.input[slot]]
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(numpy_helper.to_array(tensor).copy()), "f"), tensor.name))


def _weight(graph, node, slot):
    found = [each for each in graph.initializer if slot < len(node.input) and each.name == node.input[slot]]
    return numpy_helper.to_array(found[0]) if found else None


def _products(graph):
    return [node for node in graph.node if node.op_type in ("MatMul", "Conv") and _weight(graph, node, 1) is not None]


def _pick(rng, nodes):
    return nodes[rng.integers(len(nodes))]


def scaled_weight(graph, rng):
    _alter(graph, node := _pick(rng, _products(graph)), 1, lambda w: w * rng.choice([0.5, 1.1, 1.5, 2]))
    return node


def zeroed_rows(graph, rng):
    _alter(graph, node := _pick(rng, _products(graph)), 1, lambda w: (w.T * (np.arange(len(w)) % 4 > 0)).T)
    return node


def weight_in_wrong_order(graph, rng):
    _alter(graph, node := _pick(rng, _products(graph)), 1, lambda w: w.T.reshape(w.shape))
    return node


def lost_bias(graph, rng):
    slots = {"Add": 1, "Conv": 2}
    biased = [x for x in graph.node if x.op_type in slots and np.ndim(_weight(graph, x, slots[x.op_type])) == 1]
    _alter(graph, node := _pick(rng, biased), slots[node.op_type], np.zeros_like)
    return node


def other_activation(graph, rng):
    others = {"Relu": "Elu", "Erf": "Softsign", "Sigmoid": "Softplus"}
    node = _pick(rng, [node for node in graph.node if node.op_type in others])
    node.op_type = others[node.op_type]
    return node


def large_epsilon(graph, rng):
    has_one = [x for x in graph.node if x.op_type == "Add" and np.all(_weight(graph, x, 1) == np.float32(1e-5))]
    node = _pick(rng, has_one or [node for node in graph.node if node.op_type == "BatchNormalization"])
    if has_one:
        _alter(graph, node, 1, lambda epsilon: 0.5)
    else:
        node.attribute[0].f = 0.5
    return node


def _residuals(graph):
    return [node for node in graph.node if node.op_type == "Add" and _weight(graph, node, 1) is None]


def subtraction_for_addition(graph, rng):
    node = _pick(rng, _residuals(graph))
    node.op_type = "Sub"
    return node


def rewired_residual(graph, rng):
    """An `Add` takes, in place of the residual stream, what the stream was one block earlier."""
    adds, order = _residuals(graph), {name: at for at, node in enumerate(graph.node) for name in node.output}
    streams = [min(node.input, key=lambda name: order.get(name, -1)) for node in adds]
    at = rng.integers(1, len(adds))
    adds[at].input[list(adds[at].input).index(streams[at])] = streams[at - 1]
    return adds[at]


def wrong_attribute(graph, rng):
    """A softmax over another axis, or a convolution that pads one side only."""
    padded = [x for x in graph.node if any(each.name == "pads" and each.ints[0] for each in x.attribute)]
    node = _pick(rng, padded or [node for node in graph.node if node.op_type == "Softmax"])
    (attribute,) = [each for each in node.attribute if each.name in ("pads", "axis")]
    attribute.CopyFrom(helper.make_attribute(attribute.name, [2, 2, 0, 0] if padded else -2))
    return node


def added_clip(graph, rng):
    node = _pick(rng, _products(graph))
    at, (name,) = list(graph.node).index(node), node.output
    node.output[0] = f"{name}_unclipped"
    bounds = [numpy_helper.from_array(np.float32(bound), f"{name}_{bound}") for bound in (-0.5, 0.5)]
    graph.initializer.extend(bounds)
    graph.node.insert(
        at + 1, helper.make_node("Clip", [*node.output, *(x.name for x in bounds)], [name], f"{node.name}clip")
    )
    return graph.node[at]


KINDS = (
    *(scaled_weight, zeroed_rows, weight_in_wrong_order, lost_bias, other_activation),
    *(large_epsilon, subtraction_for_addition, rewired_residual, wrong_attribute, added_clip),
)


def convert(model, inputs, folder, form, seed):
    if form == "int8":
        return onnx_nets.int8(model, inputs, folder, INT8_STYLES[seed % 3])
    return model if form == "float32" else getattr(onnx_nets, form)(model, inputs, folder)


def error_of(reference, graph, inputs):
    """By plain NumPy, so that it does not rest on what is being tested."""
    with np.errstate(all="ignore"):
        a, b = (jit.SimpleExecutor(each)(**inputs).astype(np.float64) for each in (reference, graph))
    return np.nan_to_num(np.linalg.norm(a - b) / np.linalg.norm(a), nan=np.inf)


class Planted(NamedTuple):
    error: float
    stands_out: bool
    finding: object
    distance: float  # in ops, from the fault to the node that the finding shows in the original


@functools.cache
def original(architecture):
    model, inputs = onnx_nets.ARCHITECTURES[architecture]()
    return model, jit.load(model), inputs


@functools.cache
def sound(architecture, form, style, folder):
    """A sound form, and its error."""
    model, reference, inputs = original(architecture)
    graph = jit.load(convert(model, inputs, folder, form, style))
    return graph, error_of(reference, graph, inputs)


def plant(architecture, kind, form, seed, folder):
    """Plant a fault, bring the faulty model into a form, and compare it with the sound float32 original."""
    model, reference, inputs = original(architecture)
    faulty = onnx.ModelProto.FromString(model.SerializeToString())
    guilty = kind(faulty.graph, np.random.default_rng([seed, KINDS.index(kind)])).name
    graph = jit.load(convert(faulty, inputs, folder, form, seed))
    finding, error = jit.compare(reference, graph, inputs), error_of(reference, graph, inputs)
    order = [node.name for node in model.graph.node]
    shown = None if finding.ok or not finding.is_narrowed else finding.debug("before").node
    distance = abs(order.index(shown.name) - order.index(guilty)) if shown and shown.name in order else np.inf
    floor = max(1e-2, STANDS_OUT * sound(architecture, form, seed % 3 * (form == "int8"), folder)[1])
    return Planted(error, error > floor, finding, distance)
