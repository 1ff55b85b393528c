"""Each op, written as ONNX, gives in onnxruntime what NumPy gives at the edges: of each dtype, and of each size."""

import contextlib
import dataclasses
import itertools
import math

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope.analysis.inference import infer_types
from jitscope.base.trees import leaves, map_leaves
from jitscope.devices.copies import snapshot
from jitscope.exporters.onnx.model import NotOnnx, to_onnx
from jitscope.exporters.onnx.table import TABLE
from jitscope.ir.types import ANY, Tensor
from jitscope.ops.samples import Random, Sample
from support.models import onnxruntime
from support.op_samples import CORE, one_node

ort = onnxruntime()
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
OPS = [op for op in CORE if (op.name in TABLE or op.decomposition) and not op.name.startswith("empty")]
UFUNCS = [op for op in OPS if isinstance(getattr(np, op.name, None), np.ufunc) and op.name != "matmul"]
FLOATS = ["float32", "float64", "float16"]
DTYPES = [*FLOATS, "int64", "int32", "int16", "int8", "uint8", "uint64", "bool"]
NEED_CHANNELS = ("conv", "conv_transpose", "max_pool", "avg_pool", "layer_norm")  # or onnxruntime does not run them
SUMS = (
    "sum",
    "cumsum",
    "prod",
    "mean",
    "var",
    "std",
    "dot",
    "matmul",
    "einsum",
    "inner",
    "tensordot",
    "linalg.norm",
    "round",
)


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, np.inf, 1, 0.5, 3, 2.5, 0.1, 100, info.max, info.tiny]
        return np.array([np.nan, *sizes, *(-float(x) for x in sizes)], dtype)
    info = np.iinfo(dtype)
    numbers = [0, 1, -1, 2, 3, -3, 7, 2**31, -(2**31) - 1, 2**32 + 1, 2**53 + 1, info.min, info.max, info.max - 1]
    return np.array([x for x in numbers if info.min <= x <= info.max], dtype)


def session(graph):
    """onnxruntime's session for a graph. None if it lacks a kernel for a dtype, which is no fault of the file."""
    onnx.checker.check_model(model := to_onnx(graph), full_check=True)
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        assert "NOT_IMPLEMENTED" in str(error)
        return None


def agrees(graph, reference, trials):
    """Checks that the file gives the reference's results, and fails where that raises. Gives whether it could run."""
    if (opened := session(graph)) is None:
        return False
    names = {each.name for each in opened.get_inputs()}
    for inputs in trials:
        feeds = {
            value.name: np.asarray(x) for value, x in zip(graph.inputs, inputs, strict=True) if value.name in names
        }
        try:
            expected = [
                np.asarray(x, np.int64 if type(x) is int else None) for x in leaves(reference(*snapshot(inputs)))
            ]
        except Exception as error:
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                pytest.fail(f"{inputs} gave {opened.run(None, feeds)}, and not {error!r}")
            continue
        for result, wanted in zip(opened.run(None, feeds), expected, strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), inputs
            tolerance = 1e-2 if wanted.dtype == np.float16 else 1e-4
            if wanted.dtype.kind == "f":
                is_right = np.isclose(result, wanted, tolerance, tolerance / 10, equal_nan=True)
            else:
                is_right = result == wanted
            if not np.all(is_right):
                shown = [x[~is_right][:4] if np.shape(x) == result.shape else x for x in map(np.asarray, inputs)]
                pytest.fail(f"{shown} gave {result[~is_right][:4]}, and not {wanted[~is_right][:4]}")
    return True


def function_agrees(f, kinds, trials):
    return agrees(jit.load(jit.script(f), tuple(kinds)), f, trials)


def is_array(item):
    return isinstance(item, np.ndarray)


def cases_of(op, dtype=None):
    """A typed graph and its inputs for each sample that has numbers for results, with `dtype` for its floats."""

    def retyped(x):
        is_free = dtype and isinstance(x, Random) and (x.dtype.startswith("float") or op.family == "elementwise")
        return dataclasses.replace(x, dtype=dtype) if is_free else x

    for sample in op.samples:
        operands, options = map_leaves((sample.operands, sample.options), retyped)
        options = {**options, "kind": "stable"} if op.name == "argsort" else options
        try:
            graph, _, inputs = one_node(op, Sample(*operands, **options))
            results = leaves(jit.SimpleExecutor(graph)(*snapshot(inputs)))
        except jit.Error:
            continue
        if all(isinstance(x, np.ndarray | np.generic | int | float) for x in results):
            yield graph, inputs


def moderate(values):
    """Without the floats whose sums and products depend on their order, or on the width that they are computed in."""
    return values[~(np.isfinite(values) & (values != 0) & ((abs(values.astype(float)) > 3) | (abs(values) < 0.01)))]


def with_edge_values(op, inputs):
    """The inputs with some or all of one array set to each edge value, and with mixtures of edge values."""
    rng = np.random.default_rng(0)
    values = {at: edges(x.dtype) for at, x in enumerate(inputs) if is_array(x)}
    if is_layer(op) or op.name in SUMS:
        values = {at: moderate(x) if x.dtype.kind == "f" or op.name == "max_pool" else x for at, x in values.items()}
    if op.name == "batch_norm":  # a runtime folds the statistics into the weights, which holds only for finite ones
        values = {0: values[0]}
    for at in values:
        for value, share in itertools.product(values[at], (0.2, 1)):
            changed = np.where(rng.random(inputs[at].shape) < share, value, inputs[at])
            yield [*inputs[:at], changed, *inputs[at + 1 :]]
    for _ in range(10):
        yield [np.asarray(rng.choice(values[at], x.shape)) if at in values else x for at, x in enumerate(inputs)]


def with_open_sizes(graph):
    inputs = set(graph.inputs)
    for value in graph.values():
        if value in inputs and value.shape is not None:
            value.type = Tensor(value.dtype, tuple(f"n{size}" if size > 1 else size for size in value.shape))
        elif value not in inputs and not value.is_constant:
            value.type = ANY
    infer_types(graph)
    return graph


def with_short_axes(inputs, lengths):
    """The inputs with all axes of one size cut to each of some lengths."""
    sizes = {size for x in filter(is_array, inputs) for size in x.shape if size > 1}
    for size, length in itertools.product(sorted(sizes), lengths):
        yield [x[(*(slice(length if n == size else None) for n in x.shape), ...)] if is_array(x) else x for x in inputs]


def is_layer(op):
    return hasattr(jit.nn, op.name)


@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op in OPS if op not in UFUNCS], ids=lambda op: op.name)
def test_each_op_on_edge_values(op):
    for dtype in [None] if is_layer(op) else DTYPES:
        for graph, inputs in cases_of(op, dtype):
            with contextlib.suppress(NotOnnx):
                trials = with_edge_values(op, inputs)
                agrees(jit.load(graph, tuple(inputs)), jit.SimpleExecutor(graph), trials)


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_each_op_on_empty_and_short_axes(op):
    lengths = (1, 2) if op.name in NEED_CHANNELS else (0, 1, 2)
    for graph, inputs in cases_of(op):
        with contextlib.suppress(NotOnnx):
            agrees(with_open_sizes(graph), jit.SimpleExecutor(graph), with_short_axes(inputs, lengths))


@pytest.mark.parametrize("op", UFUNCS, ids=lambda op: op.name)
def test_each_ufunc_on_all_pairs_of_edge_values(op):
    ufunc = getattr(np, op.name)
    for dtype in map(np.dtype, FLOATS if op.name == "reciprocal" else DTYPES):  # C leaves an integer 1 / 0 open
        inputs = [x.ravel() for x in np.meshgrid(*[edges(dtype)] * ufunc.nin)]
        trials = [inputs, [inputs[0], inputs[-1].clip(0, None).astype(dtype)][: ufunc.nin]]
        with contextlib.suppress(NotOnnx):
            sample = Sample(*(Random(x.shape, dtype.name, 0, 1) for x in inputs))
            agrees(one_node(op, sample)[0], ufunc, trials)


X = np.arange(1, 4, dtype=np.float32)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("number", [-1, 0, 256, -129, 2**31, 2**63, 2**70, -(2**70)])
def test_a_python_int_that_a_dtype_may_not_hold(dtype, number):
    x = edges(np.dtype(dtype))
    for f in (
        lambda x: np.clip(x, 0, number),
        lambda x: np.clip(x, number, 100),
        lambda x: x.clip(max=number),
        lambda x: (x < number, x == number, x != number, number <= x, np.greater(number, x)),
        lambda x: np.where(x > 1, x, number),
        lambda x: x + number,
        lambda x: x / number,
        lambda x: np.maximum(x, number),
        lambda x: np.full_like(x, number),
        lambda x: x.max(initial=number),
    ):
        try:
            f(x)
        except OverflowError:
            with pytest.raises(jit.Error):
                to_onnx(jit.load(jit.script(f), (x,)))
        else:
            function_agrees(f, [x], [[x]])


def test_a_size_that_a_dtype_may_not_hold():
    trials = [[np.arange(size).astype(np.uint8)] for size in (3, 255, 256, 300)]
    for f in (lambda x: np.clip(x, 2 - len(x), len(x)), lambda x: x < len(x), lambda x: x + len(x)):
        assert function_agrees(f, ["u8[N]"], trials)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_sign_of_a_zero_that_a_division_gives(dtype):
    x, y = (each.ravel() for each in np.meshgrid(*[edges(np.dtype(dtype))] * 2))
    assert function_agrees(lambda x, y: (1 / (x // y), 1 / (x % y), 3 // x, x**0.5), [x, y], [[x, y]])


@pytest.mark.parametrize("step", [-1, -2, 1, 3, -(2**70)])
def test_slices(step):
    ends = (None, -(2**70), -5, -3, -1, 0, 2, 5, 2**31 - 1, 2**63 - 1)
    cuts = tuple(slice(start, stop, step) for start, stop in itertools.product(ends, ends))

    def f(x):
        return [x[cut] for cut in cuts]

    assert function_agrees(f, ["f32[N]"], [[X[:size]] for size in range(4)])
    assert function_agrees(f, [X], [[X]])
    trials = [[X[:size], np.array(pair)] for size in range(4) for pair in itertools.product(ends[2:], ends[2:])]
    assert function_agrees(lambda x, ends: x[ends[0] : ends[1] : step], ["f32[N]", "i64[2]"], trials)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "int32", "uint8", "bool"])
def test_reductions_of_long_rows(dtype):
    """A runtime has other code for rows that fill its vectors."""
    rng, values = np.random.default_rng(0), edges(np.dtype(dtype))
    trials = [[rng.choice(rng.choice(values, 3), shape)] for shape in [(3, 70), (70, 3), (0, 2), (2, 0)] * 10]

    def extremes(x):
        return x.max(), x.min(), x.max(0), x.min(1), x.argmax(), x.argmax(0), x.argmin(1, keepdims=True)

    def others(x):
        return np.sort(x), np.argsort(x, 0, kind="stable"), x.max(1, initial=0), x.any(0), x.all(1)

    def exact(x):
        return x.sum(), x.sum(0, keepdims=True), x.prod(1), x.prod(), x.cumsum(1), x @ x.T, np.einsum("ij->j", x)

    kind = Tensor(np.dtype(dtype), ("N", "M"))
    for f in (extremes, others) if values.dtype.kind == "f" else (extremes, others, exact):
        assert function_agrees(f, [str(kind)], trials)


@pytest.mark.parametrize(
    "equation",
    [
        "ij,kj",
        "bij,bkj->kbi",
        "ii->i",
        "ii",
        "...j,...j->...",
        "...ij,j",
        "ij,jk,kl->il",
        "ij,kl->lj",
        "iji,Bj",
        "i,i,i->i",
    ],
)
def test_einsum(equation):
    terms = equation.partition("->")[0].replace("...", "yz").split(",")
    kinds = [f"f32[{','.join(letter.upper() + 'x' * letter.isupper() for letter in term)}]" for term in terms]
    rng, trials = np.random.default_rng(0), []
    for _ in range(20):
        sizes = dict(zip("bijklyzB", rng.integers(0, 4, 8), strict=True))
        trials.append([rng.standard_normal([sizes[letter] for letter in term]).astype("f") for term in terms])
    f = {
        1: lambda a: np.einsum(equation, a),
        2: lambda a, b: np.einsum(equation, a, b),
        3: lambda a, b, c: np.einsum(equation, a, b, c),
    }[len(terms)]
    assert function_agrees(f, kinds, trials)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (max(x[0], x[1]), min(x[0], x[1]), max(x), min(float(x[0]), 1.0)),
        lambda x: float(x[0]) / float(x[1]),
        lambda x: divmod(float(x[0]), float(x[1])),
        lambda x: int(x[0]) // int(x[1]),
        lambda x: int(x[0]) ** 40,
        lambda x: int(x[0]) * int(x[1]) * 2**56,
        lambda x: int(x[0]) ** -1,
        lambda x: (math.sqrt(x[0]), math.log(x[1])),
        lambda x: math.exp(x[0] * 10),
        lambda x: math.floor(x[0]),
    ],
)
def test_pythons_own_arithmetic(f):
    values = [x for x in edges(np.dtype(float)) if not 2**63 < abs(x) < np.inf]
    assert function_agrees(f, ["f64[2]"], [[np.array(x)] for x in itertools.product(values, repeat=2)])


def test_max_pool_of_integers():
    graph = jit.load(jit.script(lambda x: jit.nn.max_pool(x, 2, padding=1)), ("i64[1,1,3]",))
    assert session(graph).run(None, {"x": np.array([[[-5, 2**52 + 1, 3]]])})[0].tolist() == [[[-5, 2**52 + 1]]]
    with pytest.raises(Exception, match="a float64 cannot hold"):
        session(graph).run(None, {"x": np.array([[[-5, 2**53 + 1, 3]]])})


def asserts(x):
    assert x.sum() > 0, "not positive"
    return x + 1, len(x)


def raises_in_a_branch(x):
    if x[0] > 1:
        if x[1] > 1:
            raise ValueError("two are large")
        x = x * 2
    elif x[1] > 1:
        raise KeyError
    return x


def raises_in_a_loop(x):
    rows = []
    for item in x:
        if item < 0:
            raise ValueError(f"{item} is negative")
        rows.append(item * 2)
    return np.stack(rows)


def raises_in_a_loop_with_no_result(x):
    for item in x:
        assert item < 2
    return 7


def raises_in_any_turn(x):
    if x.sum() > 0:
        for _ in range(int(x[0])):
            raise ValueError("a turn")
        x = x + 1
    return x


def checks_what_ends_a_loop(x):
    assert x.min() > 0
    while x.min() < 100:
        x = x * 2
    return x


def may_assign_nothing(x):
    if x[0] > 0:
        y = x + 1
    for _ in range(int(x[1])):
        z = x * 2
    return y + z


def pads(x):
    return np.pad(x, (0, int(x[0])))


def broadcasts(x):
    return np.broadcast_to(x, (2, int(x[0]) + 1))


def overflows(x):
    a, b = 0, 1
    for _ in range(int(x[0]) * 60):
        a, b = b, a + b
    return a


def masks(x):
    return x[x[: int(x[0]) + 2] > 0]


@pytest.mark.parametrize(
    "f",
    [
        asserts,
        raises_in_a_branch,
        raises_in_a_loop,
        raises_in_a_loop_with_no_result,
        raises_in_any_turn,
        checks_what_ends_a_loop,
        may_assign_nothing,
        pads,
        broadcasts,
        overflows,
        masks,
    ],
)
def test_the_file_fails_where_the_function_raises(f):
    trials = [[np.float32(x)] for x in itertools.product((-1, 0, 1, 2), repeat=3)]
    assert function_agrees(f, ["f32[N]"], trials)
    assert function_agrees(f, ["f32[3]"], trials)


def test_a_failed_check_is_named_and_outlasts_an_optimizer():
    graph = jit.optimize(jit.load(to_onnx(jit.load(jit.script(asserts), ("f32[N]",)))))
    with pytest.raises(Exception, match="AssertionError: not positive"):
        session(graph).run(["output_1"], {"x": -X})
    with pytest.raises(jit.Error):
        jit.SimpleExecutor(graph)(-X)


def test_a_function_that_always_raises_is_refused():
    def f(x):
        assert x.ndim == 2, "needs a matrix"
        return x

    with pytest.raises(jit.Error, match=r"always fails.*needs a matrix"):
        to_onnx(jit.load(jit.script(f), (X,)))


@pytest.mark.slow
@pytest.mark.parametrize("ceil_mode", [True, False])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(2, 2, 1), (3, 2, 1), (2, 3, 0), (3, 3, 1), (1, 2, 0), (4, 3, 2)]
)
def test_pools_against_torch(kernel, stride, padding, ceil_mode):
    torch = pytest.importorskip("torch")
    window = {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    rng = np.random.default_rng(0)
    for pool in (
        torch.nn.MaxPool2d(**window),
        torch.nn.MaxPool2d(**window, dilation=2),
        torch.nn.AvgPool2d(**window),
        torch.nn.AvgPool2d(**window, count_include_pad=False),
    ):
        for size in (7, 8, 9):
            x = rng.standard_normal((1, 2, size, 7)).astype("f")
            odd = np.where(rng.random(x.shape) < 0.7, np.float32(-np.inf), np.where(x > 1, np.float32(np.nan), x))
            graph = jit.load(pool, (torch.from_numpy(x),))
            assert agrees(graph, lambda x, pool=pool: pool(torch.from_numpy(x)).numpy(), [[x], [odd]])
            assert [size.dim_value for size in to_onnx(graph).graph.output[0].type.tensor_type.shape.dim] == list(
                pool(torch.from_numpy(x)).shape
            )


@pytest.mark.parametrize("padding", [0, 1, 3, ((0, 2),), "valid", "same", "same_lower"])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (2, 3), (3, 1)])
def test_pools_with_ceil_mode_on_open_sizes(kernel, stride, padding):
    trials = [[np.random.default_rng(size).standard_normal((1, 2, size)).astype("f")] for size in range(3, 10)]

    def f(x):
        return jit.nn.max_pool(x, kernel, stride, padding, 1, True), jit.nn.avg_pool(
            x, kernel, stride, padding, 1, True
        )

    for kind, some in [("f32[1,2,N]", trials), *((each[0], [each]) for each in trials)]:
        try:
            assert function_agrees(f, [kind], some)
        except NotOnnx:
            assert isinstance(kind, str) and isinstance(padding, str) and stride > kernel
