"""The compiled static executor against NumPy, at each width of vector."""

import concurrent.futures
import ctypes
import gc
import itertools
import mmap
import sys
import weakref

import numpy as np
import pytest
from scipy import special

import jitscope as jit
from jitscope.backends.native import machine
from jitscope.runtime.static import arena
from support import programs
from support.asserts import assert_sound
from support.formulas import DTYPES, assert_each_agrees, every_formula, mixing, mixing_inputs
from support.networks import attending, convolutional, weight
from support.on_devices import assert_agrees

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
nn = jit.nn


@pytest.fixture(params=[64, pytest.param(32, marks=pytest.mark.slow), pytest.param(16, marks=pytest.mark.slow)])
def width(request, monkeypatch):
    """The host as if its vectors had so many bytes. On x86, the narrower ones also lose the later instruction sets."""
    host, narrow = machine.host(), {32: (16, "haswell"), 16: (32, "x86-64-v2")}
    if request.param < host.vector_bytes:
        monkeypatch.setattr(machine, "host", lambda: machine.Target(request.param, *narrow[request.param], ""))
    elif request.param > host.vector_bytes:
        monkeypatch.setattr(machine, "host", lambda: host._replace(vector_bytes=request.param))


def fenced(array, *, at_end):
    """A copy that touches a page which cannot be read, so that reading beyond it crashes."""
    if not isinstance(array, np.ndarray) or sys.platform == "win32" or not array.flags.c_contiguous:
        return array
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, room + page):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0)
    copy = np.ndarray(array.shape, array.dtype, memory, page + (room - array.nbytes) * at_end)
    copy[...] = array
    return copy


def check(function, *inputs, kernels=None):
    static, want = jit.StaticExecutor(jit.script(function), compile=True), function(*inputs)
    for at_end in (True, True, False):
        assert_agrees(static(*(fenced(x, at_end=at_end) for x in inputs)), want, 1e-5)
    assert_sound(plan := static.memory_plan)
    assert len(plan.kernels) == kernels if kernels is not None else plan.kernels
    return static


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_formula_agrees_with_numpy_on_edge_values(dtype, width):
    graph, inputs = every_formula(dtype)
    static = jit.StaticExecutor(graph, compile=True)
    static(*inputs)
    assert_each_agrees(static(*inputs), jit.SimpleExecutor(graph)(*inputs))
    assert static.memory_plan.kernels


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf"])
def test_a_function_is_right_to_a_few_units_in_the_last_place(name):
    x = np.random.default_rng(0).integers(0, 1 << 32, 200_000, np.uint32).view(np.float32)
    x = np.concatenate([x, np.linspace(-110, 110, 100_001, dtype=np.float32), np.float32([1, np.inf, -np.inf])])
    function = getattr(np, name, nn.erf)
    static, want = jit.StaticExecutor(jit.script(lambda x: function(x)), compile=True), x.astype(float)
    want = getattr(np, name, special.erf)(want).astype(np.float32)
    np.testing.assert_allclose([static(x), static(x)][1], want, rtol=6e-7, atol=3e-45)
    assert static.memory_plan.kernels


def test_broadcasts_strides_and_numbers(width):
    for inputs in mixing_inputs(5, 37):
        check(mixing, *inputs)


@pytest.mark.parametrize("sizes", [(1, 1, 2), (3, 70, 5), (4, 33, 600), (7, 5, 67), (200, 19, 16), (9, 1100, 65)])
def test_products_of_any_size(sizes, width):
    rows, depth, columns = sizes
    x, w, bias = weight(rows, depth), weight(depth, columns), weight(columns)
    check(lambda x, w, bias: np.tanh(x @ w + bias), x, w, bias, kernels=1)
    check(lambda x, w: x @ w.T, x.astype(float), w.T.astype(float, order="C"), kernels=1)
    packed = jit.StaticExecutor(jit.trace(lambda x: x[::-1] @ w + bias, (x,)), compile=True)
    assert_agrees([packed(x), packed(x)], [x[::-1] @ w + bias] * 2, 1e-5)


def test_half_precision_operands_are_left_to_numpy():
    check(lambda x, y: (x + y) * y + 1, weight(9, 9).astype(np.float16), weight(9, 9), kernels=1)


def test_batches_of_products(width):
    check(lambda x, y: (x.swapaxes(1, 2) @ y) * 2, weight(2, 5, 3, 7), weight(3, 7, 9), kernels=1)
    check(lambda x, y, z: x.swapaxes(0, 1) @ y + z, weight(4, 5, 7), weight(7, 9), weight(5, 1, 9))


@pytest.mark.parametrize("size", [2, 15, 16, 33, 130])
def test_a_row_reduction_is_one_kernel(size, width):
    x, vector = weight(2, 3, size) * 40, weight(size)
    x[0, 0, 0], x[0, 1, -1], x[0, 2] = np.nan, np.inf, -np.inf
    check(lambda x, v: nn.softmax(x + v), x, vector, kernels=1)
    check(lambda x, v: nn.layer_norm(x, v, v) + nn.rms_norm(x), x, vector, kernels=1)
    check(lambda x: ((x - (m := x.mean(-1, keepdims=True))) * 2, m + 1, x.max(-1)), x, kernels=1)


@pytest.mark.parametrize("seed", range(12))
def test_convolutions_and_pools(seed, width):
    rng = np.random.default_rng(seed)
    rank, groups, stride, dilation = 1 + seed % 3, 1 + seed % 2 * 2, *rng.integers(1, 3, 2).tolist()
    ins, outs = (1, 1) if seed % 4 == 3 else rng.integers(1, 24, 2).tolist()
    x, padding = weight(2, ins * groups, *rng.integers(6, 40 // rank, rank)), int(rng.integers(3))
    w, bias = weight(outs * groups, ins, *rng.integers(1, 4, rank)), weight(outs * groups)

    def network(x, w, bias):
        y = nn.relu(nn.conv(x, w, bias, stride=stride, padding=padding, dilation=dilation, groups=groups))
        return y, nn.max_pool(y, 3, stride=2, padding=1)

    check(network, x, w, bias)
    packed = jit.StaticExecutor(jit.trace(lambda x: network(x, w, bias), (x,)), compile=True)
    assert_agrees([packed(x), packed(x)], [network(x, w, bias)] * 2, 1e-5)


def test_networks(width):
    check(convolutional, weight(2, 3, 12, 12))
    check(attending, np.arange(18).reshape(2, 9))
    check(programs.lstm_cell, *programs.lstm_inputs(3, 4, 5))


def test_a_captured_weight_that_changes_is_not_served_from_a_copy():
    w, x = weight(70, 70), weight(20, 70)
    static = check(function := lambda x: nn.relu(x @ w), x)
    w *= -2
    assert_agrees(static(x), function(x))


def test_errors_are_raised_at_their_own_nodes():
    static, x = check(lambda x, n: x * x + n, np.arange(40, dtype=np.uint8), 2), np.arange(2, 99, dtype=np.float32)
    with pytest.raises(jit.ExecutionError, match=r"add node.*300"):
        static(np.arange(40, dtype=np.uint8), 300)
    static = check(lambda x: np.log(x - 1) * 2, x)
    with np.errstate(all="raise"), pytest.raises(jit.ExecutionError, match="log node"):
        static(x - 50)


def test_an_operand_whose_size_depends_on_the_numbers():
    def function(x):
        return (x[x > 0] * 2 + 1).reshape(-1, 1) * np.ones(x[x > 0].shape[0], "f")

    static = jit.StaticExecutor(jit.script(function), compile=True)
    for count in (5, 5, 9, 9, 9, 2):
        x = np.float32(np.arange(9) < count)
        assert_agrees(static(x), function(x))


def test_threads_share_an_executor():
    static = check(attending, np.arange(18).reshape(2, 9))
    inputs = np.random.default_rng(0).integers(50, size=(40, 2, 9))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_agrees(list(pool.map(static, inputs)), list(map(attending, inputs)))


def test_changing_sizes_do_not_compile_without_end(monkeypatch):
    monkeypatch.setattr(arena, "MOST_COMPILED", 3)
    static, compiled = jit.StaticExecutor(jit.script(lambda x: x * x + 1), compile=True), []
    for size, _ in itertools.product(range(1, 7), range(2)):
        assert static(np.ones(size)).tolist() == [2] * size
        compiled.append(len(static.memory_plan.kernels))
    assert compiled == [0, 1] * 3 + [0] * 6


def test_compile_says_whether_to(monkeypatch):
    function, x = jit.script(lambda x: np.tanh(x) * x + 1), weight(300, 300)
    for option, count in [(None, 1), (False, 0)]:
        static = jit.StaticExecutor(function, compile=option)
        static(x), static(x)
        assert len(static.memory_plan.kernels) == count
    monkeypatch.setattr(machine, "is_installed", lambda: False)
    static = jit.StaticExecutor(function)
    static(x), static(x)
    assert not static.memory_plan.kernels
    with pytest.raises(jit.Error, match=r"needs llvmlite.*--extra compile"):
        jit.StaticExecutor(function, compile=True)


def test_the_views_show_which_ops_became_a_kernel_and_its_code():
    function, x = jit.script(lambda x: np.tanh(x) * x + 1), weight(300, 300)
    for shown in (check(function.__jit_source__, x).memory_plan, jit.profile(function, (x,), executor="static")):
        assert [[node.op for node in kernel.nodes] for kernel in shown.kernels] == [["tanh", "multiply", "add"]]
        view = jit.show(shown)
        view.select([view.viewpoint.outline.named["tanh"]])
        view.publish()
        assert "Compiled kernel 1: 3 nodes" in str(view._right) and "define void @kernel" in str(view._right)
    assert "With its 1 compiled kernel" in shown.explain()


WITH_OPTIONS = {
    "ravel": lambda x, order: x.ravel(order=order),
    "ravel of a transpose": lambda x, order: np.ravel(x.T, order),
    "reshape": lambda x, order: x.reshape(-1, order="A" if order == "K" else order),
    "reshape of a transpose": lambda x, order: np.reshape(x.T, (1, -1), order="A" if order == "K" else order),
    "asarray": lambda x, order: np.asarray(x.T, order=order).ravel(order="K"),
    "astype": lambda x, order: x.astype(np.float64, order=order).ravel(order="K"),
    "a ufunc": lambda x, order: np.add(x, x, dtype=np.float64, order=order).ravel(order="K"),
    "sum": lambda x, order: x.sum(-1, initial=5) + x.sum(-1, where=x > 0) + x.max(-1, initial=9),
    "gelu": lambda x, order: nn.gelu(x * 9, approximate="tanh") - nn.gelu(x * 9),
}


@pytest.mark.parametrize("order", "CFAK")
@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_an_option_that_no_kernel_knows_is_not_dropped(name, order):
    inner = WITH_OPTIONS[name]
    check(lambda x: np.tanh(inner(x, order) * 2 + 1), weight(6, 9))


def test_an_order_that_is_given_as_an_input_is_not_dropped():
    x = weight(6, 9)
    graph = jit.parse(
        'graph g(%x) { %o = constant[value="F"]() %r = ravel(%x, order=%o) %t = tanh(%r) %y = add(%t, %t) return %y }'
    )
    static = jit.StaticExecutor(graph, compile=True)
    assert_agrees([static(x), static(x)], [np.tanh(x.ravel(order="F")) * 2] * 2)


@pytest.mark.parametrize(("rows", "transposed"), [(16, False), (3, True)], ids=["tiles", "dots"])
def test_a_deep_product_keeps_its_digits(rows, transposed, width):
    depth = 200_003
    x, y = np.full((rows, depth), 0.1, "f4"), np.ones((depth, 4), "f4", order="F" if transposed else "C")
    static = jit.StaticExecutor(jit.script(lambda x, y: x @ y + 1), compile=True)
    np.testing.assert_allclose([static(x, y), static(x, y)][1], x.astype(float) @ y + 1, rtol=3e-5)
    assert static.memory_plan.kernels


def test_a_long_row_keeps_its_digits(width):
    x = np.full((2, 65_531), 0.1, "f4")
    x[0, -1], x[1, 20_000] = 7, 8
    static = jit.StaticExecutor(jit.script(lambda x: (x.sum(-1), x.max(-1))), compile=True)
    np.testing.assert_allclose([static(x), static(x)][1], [x.sum(-1, dtype=float), [7, 8]], rtol=5e-6)
    assert static.memory_plan.kernels


def test_machine_code_goes_with_its_executor():
    function, engines = jit.script(lambda x: np.tanh(x) * x + 1), weakref.WeakSet()
    kept = check(function.__jit_source__, weight(1000))
    before = {code.engine for code in machine._compiled.values()}
    for size in range(1001, 1031):
        static = jit.StaticExecutor(function, compile=True)
        static(weight(size)), static(weight(size))
        engines.update(code.engine for code in machine._compiled.values() if code.engine not in before)
    del before
    gc.collect()
    assert 0 < len(engines) <= machine._RECENT_MODULES
    assert_agrees(kept(x := weight(1000)), np.tanh(x) * x + 1)
