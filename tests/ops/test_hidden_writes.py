"""What an op's record says of writes and aliases is held against NumPy, for many forms of each call."""

import inspect
import itertools
import warnings

import numpy as np
import pytest

import jitscope as jit
from jitscope.analysis.aliases import alias_of
from jitscope.base.trees import leaves
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Graph
from jitscope.ops.record import OPS, Alias, bind, kernel_of
from support.asserts import assert_same, observe

NUMPYS = [op for op in OPS.values() if op.samples and getattr(op.kernel, "__module__", "").startswith("numpy")]
LITERALS = [0, 1, None, True, False, (), -1]


def calls(op):
    """The sample; the sample with one more option; and with further operands, one of which may be an array."""
    operands, options = op.samples[0].make(np.random.default_rng(0))
    yield operands, options
    try:
        names = list(inspect.signature(op.kernel).parameters) if "**" in op.options else op.options
    except ValueError:
        names = []
    arrays = [x for x in operands if isinstance(x, np.ndarray)][:1]
    spare = [*arrays, *(x.ravel() for x in arrays), np.linspace(-3, 3, 4)]
    for name, value in itertools.product([x for x in names if x not in ("*", "out")], [*LITERALS, *spare]):
        yield operands, {**options, name: value}
    for count, last in itertools.product(range(3) if op.arity[1] > len(operands) + 2 else (), [*LITERALS, *spare]):
        yield [*operands, *[None] * count, last], options


@pytest.mark.parametrize("op", NUMPYS, ids=lambda op: op.name)
def test_an_op_writes_and_aliases_no_more_than_it_declares(op):
    for operands, options in calls(op):
        builder = Builder(Graph())
        operands = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
        named = {name: x.copy() for name, x in options.items() if isinstance(x, np.ndarray)}
        given = [*operands, *named.values()]
        inputs = [builder.add_input("x") if isinstance(x, np.ndarray | list) else builder.constant(x) for x in given]
        node = builder.node(op.name, inputs, {k: x for k, x in options.items() if k not in named}, keywords=list(named))
        if alias_of(node) in (Alias.UNKNOWN, Alias.WRITE, Alias.UPDATE):
            continue
        arrays = [x for x in leaves(given) if isinstance(x, np.ndarray)]
        before = [x.copy() for x in arrays]
        try:
            with warnings.catch_warnings(action="ignore"):
                result = bind(kernel_of(node), node, {})(*given)
        except Exception:
            continue
        assert all(map(np.array_equal, arrays, before)), f"{node} writes"
        foreign = arrays if alias_of(node) is Alias.FRESH else arrays[1:] if alias_of(node) is Alias.VIEW else []
        results = [x for x in leaves(result) if isinstance(x, np.ndarray)]
        assert not any(np.shares_memory(x, y) for x in results for y in foreign), f"{node} aliases"


def into_zeros(write):
    def f(x):
        q = np.zeros(3)
        write(x, q)
        return q + np.zeros(3)

    return f


def partitioned(x):
    y = x[::-1] * 2
    np.nanquantile(y, 0.5, overwrite_input=True)
    return y


def through(alias):
    def f(x):
        y = x + 1
        alias(y)[0] = 9
        return y, x + 1

    return f


@pytest.mark.parametrize(
    "function",
    [
        into_zeros(lambda x, q: np.maximum.accumulate(x, 0, None, q)),
        into_zeros(lambda x, q: np.nancumsum(x, 0, None, q)),
        into_zeros(lambda x, q: np.nancumsum(*[x, 0, None, q])),
        into_zeros(lambda x, q: np.modf(x / 2, q)),
        into_zeros(lambda x, q: np.fix(x, q)),
        into_zeros(lambda x, q: np.choose([0, 1, 0], (x, -x), q)),
        partitioned,
        through(lambda y: np.polyder(y, 0)),
        through(lambda y: np.histogram(y, y[:2])[1]),
        lambda x: np.shares_memory(x + 1, x + 1),
        lambda x: (x * 1).base is None and np.may_share_memory(x * 1, x),
        lambda x: np.array(1.5) * 1,
        lambda x: np.asarray(x[0]) * 1,
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_optimizing_keeps_hidden_writes_and_aliases(function):
    inputs = (np.array([1.0, 3.0, 2.0]),)
    for graph in (jit.script(function), jit.load(jit.script(function), inputs)):
        for executor in (jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor):
            assert_same(observe(executor(jit.optimize(graph)), inputs), observe(function, inputs))


@pytest.mark.parametrize("function", [jit.nn.softmax, jit.nn.log_softmax])
def test_a_decomposed_softmax_takes_an_empty_axis(function):
    graph = jit.decompose(jit.script(lambda x: function(x)))
    with np.errstate(divide="ignore"):
        assert jit.SimpleExecutor(graph)(np.ones((2, 0))).shape == (2, 0)
