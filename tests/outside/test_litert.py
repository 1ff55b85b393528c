"""`.tflite` models: their graphs, their runs, and comparisons with ONNX."""

import sys
from pathlib import Path

import numpy as np
import pytest

import jitscope as jit
from jitscope.cli import main

Interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter
tflite = pytest.importorskip("support.tflite")

X, WEIGHTS = tflite.X, tflite.WEIGHTS
LAST = np.ascontiguousarray(X.transpose(0, 2, 3, 1))
WRONG = WEIGHTS | {"w2": WEIGHTS["w2"][::-1]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("litert")


@pytest.fixture(scope="module")
def reference(folder):
    return tflite.write_onnx(folder / "net.onnx")


@pytest.fixture(scope="module")
def values(reference):
    return {"x": X, **jit.record(reference, (X,))}


@pytest.fixture(scope="module")
def ranges(values):
    return {name: (min(0.0, float(item.min())), float(item.max())) for name, item in values.items()}


@pytest.fixture(scope="module")
def model(folder):
    return tflite.write_tflite(folder / "net.tflite")


@pytest.fixture(scope="module")
def int8(folder, ranges):
    return tflite.write_tflite(folder / "int8.tflite", ranges=ranges)


def interpreted(path, x):
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_the_graph_has_the_files_ops_and_runs_op_by_op(model, reference):
    graph = jit.load(model)
    node = graph.node("stem/BiasAdd")
    assert (node.op, node.scope, str(node.output.type)) == ("litert::CONV_2D", "stem", "f32[1,6,10,8]")
    assert not jit.diff(graph, jit.load(Path(model).read_bytes())).changes
    np.testing.assert_allclose(jit.SimpleExecutor(graph)(LAST), interpreted(model, LAST), rtol=1e-4, atol=1e-5)
    costs, expected = jit.costs(model), jit.costs(reference)
    assert (costs.macs, costs.parameters, costs.uncounted) == (expected.macs, expected.parameters, [])


def test_an_int8_graph_shows_its_scales_and_survives_saving(int8, ranges, tmp_path):
    scale = (ranges["r"][1] - ranges["r"][0]) / 255
    assert f"i8[1,6,10,8] {scale:.3g}(q+128)" in jit.to_graphviz(int8).source
    jit.load(int8).save(tmp_path / "int8.jitscope")
    integers = np.random.default_rng(0).integers(-128, 128, LAST.shape, np.int8)
    result = jit.SimpleExecutor(jit.load(tmp_path / "int8.jitscope"))(integers)
    assert result.dtype == np.int8 and np.abs(result.astype(int) - interpreted(int8, integers)).max() <= 2


def test_inner_values_are_dequantized(int8, values):
    held, expected = jit.record(int8, (LAST,))["depthwise/BiasAdd"], values["d"].transpose(0, 2, 3, 1)
    assert 1e-3 < np.linalg.norm(held - expected) / np.linalg.norm(expected) < 0.03


@pytest.mark.parametrize("order", [1, -1])
def test_channels_last_agrees_with_channels_first(reference, model, order):
    finding = jit.compare(*(reference, model)[::order], ((X, LAST)[::order][0],))
    assert finding.verdict == "agree" and "LiteRT" in finding.executors, finding


@pytest.mark.parametrize("order", [1, -1])
def test_a_wrong_weight_is_placed(reference, tmp_path, order):
    wrong = tflite.write_tflite(tmp_path / "wrong.tflite", WRONG)
    finding = jit.compare(*(reference, wrong)[::order], ((X, LAST)[::order][0],))
    assert (finding.cause.kind, finding.modules) == ("weight", ("depthwise", "depthwise")), finding
    assert finding.cause.is_confirmed


def test_an_int8_model_passes_a_gate_and_its_faults_are_placed(reference, int8, ranges, tmp_path):
    assert jit.compare(reference, int8, (X,), max_error=0.05)
    wrong = tflite.write_tflite(tmp_path / "wrong.tflite", WRONG, ranges)
    assert jit.compare(reference, wrong, (X,)).modules == ("depthwise", "depthwise")
    clipped = tflite.write_tflite(tmp_path / "clipped.tflite", ranges=ranges | {"r": (0, ranges["r"][1] / 4)})
    finding = jit.compare(reference, clipped, (X,))
    assert (finding.cause.kind, finding.modules[0]) == ("clipping", "stem"), finding


def test_a_diff_shows_a_changed_scale(int8, ranges, tmp_path):
    other = tflite.write_tflite(tmp_path / "other.tflite", ranges=ranges | {"y": (0, 2.55)})
    (change,) = jit.diff(int8, other).changes
    assert "0.01(q+128)" in str(change.details)


def test_precision_ranks_the_site_that_clips_first(model, ranges, tmp_path):
    clipped = tflite.write_tflite(tmp_path / "clipped.tflite", ranges=ranges | {"d": (-0.3, 0.3)})
    report = jit.precision(model, clipped, (LAST,))
    assert "depthwise/BiasAdd" in [node.name for node in report.sites[0].after], str(report)
    assert report.sites[0].local_error > 10 * report.sites[-1].local_error


def test_an_interpreter_is_compared_by_its_outputs(reference, model, tmp_path):
    assert jit.compare(reference, Interpreter(model), (X,))
    finding = jit.compare(reference, Interpreter(tflite.write_tflite(tmp_path / "wrong.tflite", WRONG)), (X,))
    assert finding.verdict == "differ" and "give its .tflite file" in repr(finding)


def test_first_nonfinite_names_the_op(tmp_path):
    huge = tflite.write_tflite(tmp_path / "huge.tflite", WEIGHTS | {"b2": np.full(8, np.nan, np.float32)})
    finding = jit.first_nonfinite(huge, (LAST,))
    assert finding.verdict == "differ" and finding.node.name == "depthwise/BiasAdd", finding


def test_the_command_line_takes_the_files(reference, model, int8, capsys):
    assert main(["compare", reference, model]) == 0
    assert main(["diff", model, int8]) == 1 and "CONV_2D_int8" in capsys.readouterr().out


def test_a_damaged_file_gets_a_clear_error_or_a_verdict(model, tmp_path):
    content, path, rng = Path(model).read_bytes(), tmp_path / "bad.tflite", np.random.default_rng(0)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(jit.Error, match=r"bad\.tflite is a LiteRT model that is cut off or damaged"):
        jit.load(path)
    refused = 0
    for _ in range(40):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(8, len(content), 3)] = rng.integers(0, 256, 3)
        path.write_bytes(damaged.tobytes())
        try:
            jit.record(path, (LAST,))
        except jit.Error:
            refused += 1
    assert 0 < refused < 40


def test_without_the_library_the_error_names_the_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(jit.Error, match="--extra litert"):
        jit.load(model)
