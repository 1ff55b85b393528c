"""Every claim of every op record, checked on its samples."""

import contextlib
import io

import numpy as np
import pytest

import jitscope as jit
from jitscope.analysis.aliases import alias_of
from jitscope.devices.copies import arrays_in, snapshot
from jitscope.ir.types import ANY, NUMBER, Tuple, refine, type_of
from jitscope.ops.record import Alias, Effect, out_kernel_of
from support.asserts import assert_same
from support.op_samples import CORE, SAMPLES, one_node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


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
        "check_keywords",
        "np.geterr",
        "np.seterr",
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
