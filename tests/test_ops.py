"""Every claim of every op record, checked on its samples."""

import contextlib
import io

import numpy as np
import pytest

import jitscope as jit
from checks import assert_same
from jitscope.analysis.aliases import alias_of
from jitscope.analysis.check import verify
from jitscope.analysis.inference import infer_types
from jitscope.debug.copies import arrays_in, snapshot
from jitscope.ir.build import Builder
from jitscope.ir.literals import is_literal
from jitscope.ir.types import ANY, NUMBER, Tuple, refine, type_of
from jitscope.ops.record import OPS, Alias, Effect, out_kernel_of

CORE = [op for op in OPS.values() if "::" not in op.name]
SAMPLES = [pytest.param(op, sample, id=f"{op.name}-{at}") for op in CORE for at, sample in enumerate(op.samples)]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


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


def holds(claimed, actual):
    if isinstance(claimed, Tuple):
        return len(claimed.items) == len(actual.items) and all(map(holds, claimed.items, actual.items))
    return claimed in (ANY, NUMBER) or refine(actual, claimed) == actual


@pytest.mark.parametrize(("op", "sample"), SAMPLES)
def test_a_record_tells_the_truth(op, sample):
    graph, node, inputs = one_node(op, sample)
    before = snapshot(inputs)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = jit.SimpleExecutor(graph, seed=0)(*inputs)
    assert holds(node.output.type, type_of(result)), f"{node.output.type} was inferred for {type_of(result)}"
    assert not printed.getvalue() or op.effect is Effect.VISIBLE

    alias = alias_of(node)
    if alias not in (Alias.UPDATE, Alias.WRITE, Alias.UNKNOWN):
        assert_same(inputs, before)
    shareable = {Alias.METADATA: 0, Alias.FRESH: 0, Alias.COPY: 0, Alias.VIEW: 1, Alias.ITEM: 1, Alias.UPDATE: 1}
    for array in arrays_in(inputs[shareable.get(alias, len(inputs)) :]):
        assert not any(np.shares_memory(array, output) for output in arrays_in(result))

    if op.effect is Effect.NONE and not type(result).__name__.endswith(("info", "_values")):
        assert_same(jit.SimpleExecutor(graph)(*snapshot(before)), result)
    if out_kernel_of(node) and isinstance(result, np.ndarray):
        operands, options = sample.make(np.random.default_rng(0))
        out = np.full_like(result, 7)
        assert out_kernel_of(node)(*operands, **options, out=out) is out
        assert_same(out, result)


def test_every_op_has_help_and_every_kernel_has_samples():
    assert all(op.help and op.help.endswith(".") for op in CORE)
    untried = {op.name for op in CORE if op.kernel and not op.samples and not op.name.startswith("method.")}
    assert untried <= {
        "raise",
        "expect",
        "ready",
        "result",
        "net.op",
        "lend",
        "write_back",
        "random.default_rng",
        "random.RandomState",
        "py.warn",
        "walk",
    }  # these have their own tests
