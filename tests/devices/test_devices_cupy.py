"""Where CuPy differs from NumPy or refuses a call. The simulator does as CuPy does, so these hold on both."""

import collections
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import jitscope as jit
from jitscope.devices import cuda, get_device
from jitscope.devices.sim_stream import SimStream
from jitscope.errors import DeviceError
from support.networks import attending, convolutional, weight
from support.on_devices import assert_agrees, device  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EDGES = np.array([0, -0.0, 1, -1, 0.1, 3, -2.5, np.inf, -np.inf, np.nan])
X, Y = np.repeat(EDGES, 10), np.tile(EDGES, 10)
HALF = weight(9, 9).astype(ml_dtypes.bfloat16)


def updating(x, y):
    a, b = x.copy(), x.copy()
    a //= y
    b %= y
    return a, b


CASES = [
    (lambda x, y: (x // y, x % y, 1.0 // y, x % np.inf, *divmod(x, y), *np.divmod(x, y)), (X, Y)),
    (lambda x, y: (x // y, x % y), (X.astype("f"), Y.astype("f"))),
    (updating, (X, Y)),
    (lambda x: (np.power(x, 0.5), x**0.5), (X,)),
    (lambda x: (x**2, np.power(x, 2)), (X > 0,)),
    (lambda x: (x @ x, np.where(x > 0, x, 0), jit.nn.linear(x, x)), (HALF,)),
    (lambda x: (np.clip(x, -1, 300), np.clip(x, 7, 300)), (np.arange(200, dtype=np.uint8),)),
    (lambda x: (np.logical_not(x), np.logical_or(x, 0), np.clip(x, 1, 3)), (np.arange(40) * 1j,)),
    (lambda x: x.astype(ml_dtypes.int4).astype(np.float32) * 2, (np.arange(40.0) % 7,)),
    (lambda x: (x, x.astype(np.float32) + 1), (weight(9, 9).astype(ml_dtypes.float8_e5m2),)),
]


@pytest.mark.parametrize(("function", "inputs"), CASES)
def test_a_device_gives_numpys_result_where_cupy_does_not(function, inputs, device):
    static, want = jit.StaticExecutor(jit.script(function), device), function(*inputs)
    for _ in range(4):
        got = jit.to(static(*inputs), "cpu")
        for ours, theirs in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, want)), strict=True):
            assert ours.dtype == theirs.dtype
            np.testing.assert_allclose(ours.astype(complex), theirs.astype(complex), rtol=1e-5, atol=1e-6)


def test_the_simulator_does_as_cupy_does(device):
    def there(*values, dtype=None):
        return jit.to(np.array(values, dtype), device)

    assert ((there(1.0) // 0.1).item(), (there(True) ** 2).dtype) == (10, np.int64)
    assert np.isnan((there(3.0) % np.inf).item()) and np.power(there(-np.inf), 0.5).item() == np.inf
    x = there([1.0, 2], [3, 4])
    for call in [
        lambda: np.clip(there(1, dtype=np.uint8), -1, 300),
        lambda: np.logical_not(there(1j)),
        lambda: get_device(device).upload(np.ones(2, ml_dtypes.int4)) + 1,
        lambda: get_device(device).capture(lambda: x @ x),
    ]:
        with pytest.raises((OverflowError, TypeError, ValueError, NotImplementedError)):
            call()


def test_a_nan_that_only_the_device_makes_is_found(device):
    function, x = jit.script(lambda x: np.log(np.exp(x)) + 1), np.full(40, -90, np.float32)
    assert jit.first_nonfinite(function, (x,)).ok
    assert jit.first_nonfinite(function, (x,), device=device).node.op == "log"
    finding = jit.compare(function, function, (x,), device=("cpu", device))
    assert not finding.ok and finding.node.op in ("exp", "log") and "below 1.2e-38 as zero" in str(finding)


@pytest.mark.parametrize("shape", [(5, 1), (3, 33), (2, 2, 300)])
def test_softmax_and_the_norms_are_one_kernel(shape, device, monkeypatch):
    x, vector = weight(*shape) * 50, weight(shape[-1])
    x[0, ..., 0] = -np.inf
    for function, operands in [
        (jit.nn.softmax, [x]),
        (jit.nn.log_softmax, [x.astype(float)]),
        (jit.nn.layer_norm, [x, vector, vector]),
        (jit.nn.rms_norm, [x[1:]]),
    ]:
        given, counts = jit.to(operands, device), collections.Counter()
        with monkeypatch.context() as patch:
            patch.setattr(SimStream, "launch", counting(SimStream.launch, counts))
            got = function(*given)
        assert_agrees(got, function(*operands))
        assert counts["launch"] == device.startswith("sim")


def counting(method, counts):
    return lambda *args: counts.update(["launch"]) or method(*args)


@pytest.mark.parametrize(
    ("network", "shape", "products"),
    [(attending, (4, 9), 4), (convolutional, (2, 3, 12, 12), 3)],
    ids=["text", "image"],
)
def test_a_network_is_replayed_as_graphs_between_its_products(network, shape, products, device, monkeypatch):
    target, rng, made = get_device(device), np.random.default_rng(0), []
    capture, static = target.capture, jit.StaticExecutor(jit.script(network), device)
    monkeypatch.setattr(target, "capture", lambda work: made.append(result := capture(work)) or result)
    for _ in range(7):
        x, counts = rng.integers(0, 50, shape).astype("f" if len(shape) > 2 else "l"), collections.Counter()
        given = jit.to(x, device)
        with monkeypatch.context() as patch:
            patch.setattr(SimStream, "launch", counting(SimStream.launch, counts))
            got = static(given)
        assert_agrees(got, network(x))
    assert made and counts["launch"] <= 2 * products + 4  # a graph around each, and copies in and out


def test_an_event_after_a_fault_is_done():
    def event(status):
        runtime = SimpleNamespace(eventQuery=lambda _: status)
        return cuda.CudaEvent(SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)), SimpleNamespace(ptr=0))

    assert [event(status).done for status in (0, 600, 700)] == [True, False, True]


def test_a_missing_toolkit_is_named_with_what_to_install(monkeypatch):
    pathfinder = pytest.importorskip("cuda.pathfinder")

    def absent(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", absent)
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(runtimeGetVersion=lambda: 13000)))
    with pytest.raises(DeviceError, match=r"nvrtc is missing.*cupy-cuda13x\[ctk\]"):
        cuda.check_libraries(cupy)


def test_a_graph_that_captures_a_device_array_and_writes_is_compared(device, tmp_path):
    there = jit.to(np.arange(40.0), device)

    def function(x):
        x += jit.to(there * 2, "cpu")
        return x * 2

    def other(x):
        x += there
        return x * 2

    function, other, x = jit.script(function), jit.script(other), np.ones(40)
    assert jit.compare(function, jit.optimize(function), (x,)).ok and jit.compare(other, other, (x,)).ok
    assert not jit.compare(function, other, (x,)).ok
    with pytest.raises(jit.Error, match="lies on a device"):
        function.graph.save(tmp_path / "f.jitscope")


@pytest.mark.gpu
def test_inspecting_a_value_leaves_the_current_card():
    try:
        x = jit.to(np.arange(400.0).reshape(20, 20), "cuda:1")
    except DeviceError as error:
        pytest.skip(str(error))
    from jitscope_widgets.inspector import values

    runtime = get_device("cuda:1").cupy.cuda.runtime
    runtime.setDevice(0)
    assert values.sections(x, values.Peek()) and runtime.getDevice() == 0


def test_a_model_whose_shapes_are_computed_is_replayed(device, monkeypatch):
    graph = jit.load("""<ir_version: 10, opset_import: ["" : 21]> m (float[N, 8] x) => (float[N, 8] y)
        <int64[1] one = {1}, int64 zero = {0}, int64 step = {1}> {
        s = Shape(x) n = Gather(s, zero) places = Range(zero, n, step) f = Cast<to = 1>(places) c = Unsqueeze(f, one)
        a = Add(x, c) t = Transpose(a) p = MatMul(a, t) w = Softmax(p) m = MatMul(w, a) r = Reshape(m, s)
        y = Tanh(r) }""")
    target, static, made = get_device(device), jit.StaticExecutor(graph, device), []
    monkeypatch.setattr(target, "capture", lambda work, real=target.capture: made.append(real(work)) or made[-1])
    for _ in range(5):
        x = weight(40, 8)
        assert_agrees(static(x), jit.SimpleExecutor(graph)(x))
    assert made
