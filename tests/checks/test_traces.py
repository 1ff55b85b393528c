"""jit.record saves a run, which is then a side of a comparison."""

import copy
import json
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import jitscope as jit
from support.onnx_text import model

X = np.linspace(-2, 2, 32, dtype=np.float32).reshape(4, 8)
W = np.sin(np.arange(64, dtype=np.float32)).reshape(8, 8) + np.eye(8, dtype=np.float32)


def net(weight=W):
    return model("(float[4, 8] x) => (float[4, 8] y)", "t = Tanh(x) p = MatMul(t, w) y = Sin(p)", w=weight)


def test_a_trace_holds_the_values_of_a_run_in_order():
    trace = jit.record(net(), {"x": X})
    assert list(trace) == ["t", "p", "y"] and trace.outputs == ["y"]
    np.testing.assert_allclose(trace["p"], np.tanh(X) @ W, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(trace.inputs["x"], X)


@pytest.mark.parametrize("is_first", [False, True])
def test_a_saved_trace_is_either_side_and_brings_its_inputs(is_first, tmp_path):
    for weight, verdict in ((W, "agree"), (W * 1.03, "differ")):
        sides = [net(), jit.record(net(weight), (X,)).save(tmp_path / "run.trace")]
        finding = jit.compare(*sides[:: -1 if is_first else 1])
        assert finding.verdict == verdict
    assert finding.node.name == "p" and finding.cause.is_confirmed and finding.is_narrowed


def test_two_traces_part_at_the_first_value_that_jumps(tmp_path):
    paths = [jit.record(net(each), (X,)).save(tmp_path / name) for name, each in (("a", W), ("b", W * 1.03))]
    finding = jit.compare(*paths)
    assert finding.verdict == "differ" and finding.node.name == "p"


def test_a_trace_of_other_inputs_is_refused():
    trace = jit.record(net(), (X,))
    with pytest.raises(jit.Error, match="recorded with another 'x'"):
        jit.compare(net(), trace, (X + 1,))
    with pytest.raises(jit.Error, match="recorded with another 'x'"):
        jit.compare(trace, jit.record(net(), (X + 1,)))


def test_a_modules_trace_names_modules_and_keeps_bfloat16(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 8)).eval()
    narrow, x = copy.deepcopy(module).to(torch.bfloat16), torch.from_numpy(X)
    narrow[2].weight.data *= 1.1
    trace = jit.record(jit.record(narrow, (x,)).save(tmp_path / "run.trace"))
    assert trace["1"].dtype == ml_dtypes.bfloat16 and set(trace.modules.values()) == {"0", "1", "2"}
    np.testing.assert_array_equal(trace["0"].astype("f"), narrow[0](x.bfloat16()).detach().float())
    assert jit.compare(module, trace, (x,)).modules[0] == "2"


def test_a_trace_of_version_1_opens_whole():
    trace = jit.record(path := Path(__file__).parents[1] / "data" / "version-1.trace")
    assert list(trace) == ["t", "p", "y"] and trace.outputs == ["y"] and trace.executor == "the simple executor"
    np.testing.assert_array_equal(trace.inputs["x"], X)
    np.testing.assert_allclose(trace["y"], np.sin(np.tanh(X) @ W), atol=1e-5)
    assert jit.compare(net(), path).verdict == "agree"


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_a_newer_version_is_refused_by_name(tmp_path):
    def change(members):
        members["jitscope-trace.json"] = json.dumps(json.loads(members["jitscope-trace.json"]) | {"version": 2})

    with pytest.raises(jit.Error, match="version 2"):
        jit.record(rewritten(jit.record(net(), (X,)).save(tmp_path / "run.trace"), change))


def test_a_pickle_in_a_trace_is_not_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    path = jit.record(net(), (X,)).save(tmp_path / "run.trace")
    with pytest.raises(jit.Error, match="damaged"):
        jit.record(rewritten(path, lambda x: x.update({"2.npy": (tmp_path / "objects.npy").read_bytes()})))


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_trace_gives_an_error_or_the_same_values(seed, tmp_path):
    trace, rng = jit.record(net(), (X,)), np.random.default_rng(seed)
    data = bytearray((path := trace.save(tmp_path / "run.trace")).read_bytes())
    data[rng.integers(len(data))] ^= 1 << rng.integers(8)
    path.write_bytes(data[: rng.integers(len(data))] if seed % 3 == 0 else data)
    try:
        found = jit.record(path)
    except jit.Error as error:
        assert "run.trace" in str(error)
    else:
        assert list(found) == list(trace) and all(np.array_equal(found[name], trace[name]) for name in trace)
