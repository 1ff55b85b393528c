"""The samples of the op records, as graphs of one node."""

import numpy as np
import pytest

import jitscope as jit
from jitscope.analysis.check import verify
from jitscope.analysis.inference import infer_types
from jitscope.ir.builder import Builder
from jitscope.ir.literals import is_literal
from jitscope.ir.types import type_of
from jitscope.ops.record import OPS

CORE = [op for op in OPS.values() if "::" not in op.name]
SAMPLES = [pytest.param(op, sample, id=f"{op.name}-{at}") for op in CORE for at, sample in enumerate(op.samples)]


def one_node(op, sample):
    """A typed graph of one node, and its inputs."""
    operands, options = sample.make(np.random.default_rng(0))
    graph, inputs = jit.Graph(), []
    builder = Builder(graph)

    def value(item):
        if is_literal(item):
            return builder.constant(item)
        inputs.append(item)
        return builder.add_input("x", type_of(item))

    named = {name: item for name, item in options.items() if not is_literal(item)}
    attrs = {name: item for name, item in options.items() if name not in named}
    node = builder.node(op.name, list(map(value, [*operands, *named.values()])), attrs, keywords=list(named))
    graph.body.end.set_inputs(node.outputs)
    infer_types(graph)
    verify(graph)
    return graph, node, inputs
