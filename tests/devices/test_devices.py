"""Naming devices, moving values, and the transfers that an executor adds."""

import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import jitscope as jit
from jitscope.cli import main
from jitscope.devices import cuda, get_device, is_simulated
from jitscope.errors import DeviceError
from support.asserts import assert_same
from support.on_devices import assert_agrees, device, devices_of, each_executor  # noqa: F401

X = np.linspace(-1, 1, 24).reshape(4, 6)


def ops_of(executor):
    nodes = (node for node in executor.graph.nodes() if node.op not in ("constant", "capture"))
    return [f"{node.op} {node.attrs['device']}" if "device" in node.attrs else node.op for node in nodes]


@pytest.fixture
def uploads(device, monkeypatch):
    """The shapes of the arrays that go to the device."""
    target, shapes = get_device(device), []
    upload = target.upload
    monkeypatch.setattr(target, "upload", lambda array: shapes.append(array.shape) or upload(array))
    return shapes


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "sim:-1", "cpu:0", "", None, 0])
def test_a_wrong_name_is_refused(name):
    with pytest.raises(DeviceError, match='"cpu", "cuda", "cuda:N", or "sim:N"'):
        jit.SimpleExecutor(jit.script(lambda x: x), name)


def test_an_absent_card_is_refused_wherever_it_is_named():
    for attempt in [
        lambda: jit.to(X, "cuda:99"),
        lambda: jit.fork(np.sin, X, device="cuda:99"),
        lambda: jit.StaticExecutor(jit.script(lambda x: x), "cuda:99"),
        lambda: jit.script(lambda x: jit.to(x, "cuda:99"))(X),
        lambda: jit.debug(jit.script(lambda x: jit.wait(jit.fork(np.sin, x, device="cuda:99"))), (X,)),
    ]:
        with pytest.raises(DeviceError, match=r"Install|This machine has"):
            attempt()


def test_each_reason_for_having_no_card_has_its_own_advice(monkeypatch):
    runtime = pytest.importorskip("cupy").cuda.runtime
    monkeypatch.setattr(runtime, "getDeviceCount", lambda: 2)
    with pytest.raises(DeviceError, match='has "cuda:0", "cuda:1"'):
        cuda.Cuda(2)
    monkeypatch.setattr(runtime, "getDeviceCount", lambda: 0)
    with pytest.raises(DeviceError, match="Install an NVIDIA driver"):
        cuda.Cuda(0)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"not installed.*--extra cuda12"):
        cuda.Cuda(0)


def test_cupy_is_loaded_only_when_it_is_asked_for():
    code = "import sys, numpy, jitscope; jitscope.to(numpy.ones(2), 'sim:0'); sys.exit('cupy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_doctor_reports_devices_extras_and_graphviz(capsys, pytestconfig):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert all(word in report for word in ("cpu", "cuda", "simulated", "torch", "onnxruntime", "lays out a graph"))
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    assert set(re.findall(r"^  (\S+)", report, re.M)) >= extras.keys() - {"ort-gpu", "cuda12", "cuda13"}
    assert is_simulated("sim:3") and not is_simulated("cuda:3")


def test_simulated_arrays_refuse_to_mix():
    there = jit.to(X, "sim:0")
    for attempt in [
        lambda: there + X,
        lambda: X @ there.T,
        lambda: np.asarray(there),
        lambda: there - jit.to(X, "sim:1"),
    ]:
        with pytest.raises(jit.Error, match=r"jit\.to"):
            attempt()


def test_to_copies_only_what_lies_elsewhere(device):
    source = X.copy()
    moved = jit.to({"pair": (source, source), "count": 3}, device)
    source[:] = 0
    assert moved["pair"][0] is moved["pair"][1] and moved["count"] == 3 and jit.to(moved, device) is moved
    moved["pair"][0].T[0] += 1
    assert_same(jit.to(moved["pair"][1], "cpu"), X + (np.arange(6) == 0))
    assert jit.to(X, "cpu") is X


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@each_executor
def test_inputs_may_lie_anywhere_and_outputs_lie_on_the_executors_device(executor, device):
    graph = jit.trace(lambda x, y: (x * y, x), (X, X))
    inputs = [X, Foreign(X), jit.to(X, device), jit.to(X, "sim:1")]
    inputs += [Foreign(inputs[2])] if device.startswith("cuda") else []
    for home in ("cpu", device):
        for x in inputs:
            got = executor(graph, home)(x, X)
            assert devices_of(got) == {home}
            assert_agrees(got, (X * X, X))
    with pytest.raises(jit.Error, match=r"must be f64\[4,6\], and is f64\[6,4\]"):
        executor(graph, device)(inputs[2].T, X)


def test_a_scripted_function_runs_where_its_arrays_lie(device):
    weight = jit.to(X.T, device)
    got = jit.script(lambda x: np.tanh(x @ weight))(jit.to(X, device))
    assert devices_of(got) == {device}
    assert_agrees(got, np.tanh(X @ X.T))


def test_a_graph_for_the_cpu_is_left_alone():
    graph = jit.script(lambda x: jit.wait(jit.fork(np.sin, jit.to(x, "cpu"), device="cpu"))).graph
    assert jit.SimpleExecutor(graph).graph is graph


def test_transfers_are_visible_nodes(device):
    forked = jit.script(lambda x, y: jit.wait(jit.fork(np.add, x, y, device=device)) * x)
    there = f"to {device}"
    assert ops_of(jit.SimpleExecutor(forked)) == [f"fork {device}", there, there, "add", "wait", "to cpu", "multiply"]
    placed = jit.SimpleExecutor(jit.script(lambda x: np.sum(x * x, where=x > 0, axis=0)), device)
    assert ops_of(placed) == [there, "multiply", "greater", "to cpu", "to cpu", "sum", there]
    assert ops_of(jit.SimpleExecutor(jit.parse(str(placed.graph)), device)) == ops_of(placed)


@pytest.mark.parametrize("how", ["script", "trace", "optimize"])
def test_ops_follow_a_value_that_has_been_moved(how, device):
    def moving(x):
        return np.cos(jit.to(np.tanh(jit.to(np.sin(x), device)), "cpu"))

    graph = jit.trace(moving, (X,)) if how == "trace" else jit.script(moving)
    graph = jit.optimize(graph) if how == "optimize" else graph
    parallel = jit.ParallelExecutor(graph)
    for chains in (jit.chains(graph), parallel.chains):
        assert [(chain.device_option.device, len(chain)) for chain in chains] == [("cpu", 1), (device, 2), ("cpu", 2)]
    assert_agrees(parallel(X), moving(X))


def test_a_device_that_only_the_run_knows_is_refused():
    with pytest.raises(DeviceError, match="known before the run"):
        jit.script(lambda x, name: jit.to(x, name))(X, "sim:0")


def test_passes_keep_what_runs_where():
    def placed(x):
        futures = [jit.fork(np.sin, x, device="sim:0"), jit.fork(np.cos, x)]
        return jit.wait(futures[0]) + jit.wait(futures[1]) + jit.to(np.ones(6), "sim:1")

    graph = jit.optimize(jit.script(placed), ["inline_forks", "constant_propagation", "cse", "dce"])
    assert [node.attrs["device"] for node in graph.nodes() if "device" in node.attrs] == ["sim:0", "sim:1"]
    assert_agrees(jit.SimpleExecutor(graph)(X), np.sin(X) + np.cos(X) + 1)


@each_executor
def test_a_weight_goes_over_once_and_a_captured_array_again_when_it_has_changed(executor, device, uploads):
    weight = np.ones((6, 5))

    def layer(x):
        return jit.wait(jit.fork(np.matmul, x, weight, device=device)) + jit.wait(jit.fork(lambda: x @ weight))

    constant, captured = (
        executor(jit.trace(lambda x: x @ weight[:, :3], (X,)), device),
        executor(jit.script(layer), device),
    )
    for _ in range(3):
        assert_agrees((constant(X), captured(X)), (X @ weight[:, :3], layer(X)))
    assert (uploads.count((6, 3)), uploads.count((6, 5))) == (1, 1)
    weight[2, 2] = -7
    assert_agrees([captured(X), captured(X)], [layer(X)] * 2)
    assert uploads.count((6, 5)) == 2


def test_a_result_shares_nothing_with_a_weight_that_stays_on_the_device(device):
    run = jit.SimpleExecutor(jit.script(lambda: X.T), device)
    run()[...] = 0
    assert_agrees(run(), X.T)


@each_executor
def test_writes_reach_the_callers_arrays(executor, device):
    total = np.zeros(6)

    def add_row(x, row):
        x[row] += 1
        total[row] += x[row].sum()

    def writing(x, log):
        futures = [jit.fork(add_row, x, 0, device=device), jit.fork(add_row, x, 1, device="sim:1")]
        for future in futures:
            jit.wait(future)
        x *= total[1]
        log[0] += 1
        log.append(3)

    want = X.copy(), [np.zeros(2)]
    writing(*want)
    want_total = total.copy()
    for home, lies in [("cpu", "cpu"), (device, "cpu"), (device, device), ("cpu", device)]:
        total[:] = 0
        given = jit.to((X.copy(), [np.zeros(2)]), lies)
        executor(jit.script(writing), home)(*given)
        assert_agrees((given, total), (want, want_total))


def swapping(x):
    first = x[0]
    total = kept = x.sum()
    total += 1
    x[0], x[1] = x[1], first
    a, b = x[2:4]
    x[2], x[3] = b, a
    for item in x[4:]:
        x[4:] = 0
        x[0] += item
    return x, total - kept


def test_an_element_is_a_number_and_not_a_view(device):
    assert_agrees(jit.SimpleExecutor(jit.script(swapping), device)(X[0].copy()), swapping(X[0].copy()))


@each_executor
def test_a_seed_gives_the_same_draws_on_every_device(executor, device):
    noisy = jit.script(lambda x: x + np.random.standard_normal(x.shape))
    assert_agrees(executor(noisy, device, seed=3)(X), jit.SimpleExecutor(noisy, seed=3)(X), 1e-12)
