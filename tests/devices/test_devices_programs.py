"""Whole programs and models on a device, against the host."""

import contextlib
import io

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import jitscope as jit
from jitscope.analysis.check import verify
from jitscope.devices.copies import joint_copy
from support import programs
from support.asserts import debugged
from support.networks import (
    RNG,
    attending,
    convolutional,
    weight,
)
from support.on_devices import assert_agrees, delays, device, devices_of, each_executor  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:overflow")


def observe(function, inputs):
    inputs = joint_copy(inputs)
    with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
        return function(*inputs), inputs


@pytest.mark.parametrize(
    ("function", "inputs"), programs.CASES, ids=[f"{case[0].__name__}-{at}" for at, case in enumerate(programs.CASES)]
)
def test_a_program_gives_on_a_device_what_the_plain_function_gives(function, inputs, device):
    scripted, want = jit.script(function), observe(function, inputs)
    static = jit.StaticExecutor(scripted, device)
    verify(static.graph)
    arrays = [each for each in inputs if isinstance(each, np.ndarray)]
    overlap = any(a is not b and np.shares_memory(a, b) for a in arrays for b in arrays)
    if overlap and any(node.op == "lend" for node in static.graph.nodes()):
        with pytest.raises(jit.Error, match="overlaps another argument"):
            observe(static, inputs)
        return
    with delays((0, 0.0001)):
        for runner in (*[static] * 4, jit.ParallelExecutor(scripted, device)):
            got = observe(runner, inputs)
            assert devices_of(got[0]) <= {device}
            assert_agrees(got, want)
        assert_agrees(observe(debugged(scripted, device=device, schedule=1), inputs)[0], want[0])


@each_executor
def test_the_lstm_cell(executor, device):
    run, inputs = executor(jit.script(programs.lstm_cell), device), programs.lstm_inputs()
    want = programs.lstm_cell(*inputs)
    results = [run(*given) for given in [inputs] * 3 + [jit.to(inputs, device)] * 3]
    assert devices_of(results) == {device}
    assert_agrees(results, [want] * 6)


def across(device):
    def spread(a, b):
        first = jit.fork(programs.two_products, a, b, device=device)
        second = jit.fork(np.matmul, b, b, device="sim:1")
        host = jit.fork(np.tanh, a, device="cpu")
        later = jit.fork(np.add, jit.wait(second), jit.wait(host), device=device)
        return jit.wait(first) * jit.wait(later)

    return spread


@each_executor
@pytest.mark.parametrize("at_home", [False, True])
def test_forks_on_two_devices_and_the_host(executor, at_home, device):
    home = device if at_home else "cpu"
    run = executor(jit.script(across(device)), home)
    cases = [(weight(16, 16), weight(16, 16)) for _ in range(6)]
    results = [run(*inputs) for inputs in cases[:3]]
    results += [future.result() for future in [run.run_async(inputs) for inputs in cases[3:]]]
    assert devices_of(results) == {home}
    assert_agrees(results, [across("cpu")(*inputs) for inputs in cases])


@each_executor
@pytest.mark.parametrize("model", [convolutional, attending])
def test_a_small_model(model, executor, device):
    run = executor(jit.script(model), device)
    for _ in range(4):
        x = weight(2, 3, 12, 12) if model is convolutional else RNG.integers(0, 50, (2, 9))
        assert_agrees(run(x), model(x))


def test_shapes_that_arrive_as_inputs_come_back_to_the_host(device):
    def expanding(x, sizes):
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(sizes))).reshape(sizes[::-1])[: sizes[0]]

    inputs = weight(1, 3), np.array([2, 3])
    assert_agrees(jit.SimpleExecutor(jit.script(expanding), device)(*inputs), expanding(*inputs))


MODEL = """<ir_version: 10, opset_import: ["" : 21]>
model (float[N,16] x) => (float[N] y, int64[3] shape) <int64[1] zero = {0}, int64[2] square = {4, 4}> {
    h = MatMul(x, w)
    sizes = Shape(h)
    batch = Gather(sizes, zero)
    shape = Concat<axis = 0>(batch, square)
    matrices = Reshape(h, shape)
    determinants = Det(matrices)
    y = Tanh(determinants)
}"""


@each_executor
def test_an_onnx_model_keeps_shapes_and_delegated_ops_on_the_host(executor, device):
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(numpy_helper.from_array(weight(16, 16), "w"))
    graph = jit.load(model)
    run = executor(graph, device)
    transfers = {node.inputs[0].name: node.attrs["device"] for node in run.graph.nodes() if node.op == "to"}
    assert transfers == {"x": device, "w": device, "matrices": "cpu", "determinants": device}
    for x in (weight(3, 16), weight(3, 16), weight(3, 16), weight(5, 16)):
        got = run(x)
        assert devices_of(got) == {device}
        assert_agrees(got, jit.SimpleExecutor(graph)(x))


@each_executor
def test_a_write_by_a_fork_that_nobody_waits_for_reaches_the_callers_array(executor, device):
    @jit.script
    def fill(b):
        for _ in range(20):
            b += 1

    @jit.script
    def start(b):
        jit.fork(fill, b)

    b = np.zeros(3)
    executor(start, device)(b)
    assert b.tolist() == [20, 20, 20]
