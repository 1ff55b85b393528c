"""OpenVINO's models: their graphs, their runs, and comparisons with ONNX."""

import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope.cli import main
from jitscope.runtimes.openvino import engine

sys.modules.setdefault("openvino_telemetry", None)  # or importing OpenVINO reports its use
ov = pytest.importorskip("openvino")
ops = pytest.importorskip("openvino.opset13")

EXACT = "CPU INFERENCE_PRECISION_HINT=f32"
HALF = "CPU INFERENCE_PRECISION_HINT=bf16"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3, 8, 8)).astype(np.float32)
SHAPES = {"conv.weight": (8, 3, 3, 3), "fc1.weight": (8, 32), "fc1.bias": (32,), "fc2.weight": (32, 16)}
WEIGHTS = {name: RNG.normal(size=shape).astype(np.float32) / 3 for name, shape in SHAPES.items()}
TEXT = """<ir_version: 10, opset_import: ["" : 18]>
net (float[N,3,8,8] x) => (float[N,8,8,16] y) {
    ["/conv/Conv"] c = Conv<pads = [1, 1, 1, 1]>(x, "conv.weight")
    ["/Relu"] r = Relu(c)
    ["/Transpose"] t = Transpose<perm = [0, 2, 3, 1]>(r)
    ["/fc1/MatMul"] m = MatMul(t, "fc1.weight")
    ["/fc1/Add"] a = Add(m, "fc1.bias")
    ["/Tanh"] h = Tanh(a)
    ["/fc2/MatMul"] y = MatMul(h, "fc2.weight")
}"""


def write(folder, name, weights=WEIGHTS, half=False):
    """The paths of an ONNX model and of what OpenVINO converts it to."""
    model = onnx.parser.parse_model(TEXT)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(item, key) for key, item in weights.items())
    onnx.save(model, first := str(folder / f"{name}.onnx"))
    ov.save_model(ov.Core().read_model(first), second := str(folder / f"{name}.xml"), compress_to_fp16=half)
    return first, second


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write(tmp_path_factory.mktemp("openvino"), "net")


@pytest.fixture(scope="module")
def wrong(tmp_path_factory):
    return write(tmp_path_factory.mktemp("openvino"), "wrong", WEIGHTS | {"fc1.weight": WEIGHTS["fc1.weight"] * 1.2})


def computes_in_bfloat16(path):
    return engine.precision_of(ov.Core().compile_model(path, "CPU", {engine.PRECISION: "bf16"})) == "bf16"


def test_a_file_and_a_model_give_the_same_graph_which_runs_op_by_op(files):
    graph = jit.load(files[1])
    node = graph.node("/fc1/MatMul")
    assert (node.op, node.scope, str(node.output.type)) == ("openvino::MatMul", "fc1", "f32[?,8,8,32]")
    np.testing.assert_array_equal(node.inputs[1].constant, WEIGHTS["fc1.weight"])
    assert not jit.diff(graph, ov.Core().read_model(files[1])).changes
    expected = jit.SimpleExecutor(files[0])(X)
    np.testing.assert_allclose(jit.SimpleExecutor(graph)(X), expected, rtol=1e-4, atol=1e-5)
    costs, reference = jit.costs(files[1], (X,)), jit.costs(files[0], (X,))
    assert (costs.macs, costs.parameters, costs.uncounted) == (reference.macs, reference.parameters, [])


@pytest.mark.parametrize("device", [None, EXACT])
def test_a_converted_model_agrees_with_its_onnx_form(files, device):
    finding = jit.compare(*files, (X,), device=(None, device))
    assert finding.verdict == "agree" and finding.executors[1] == "OpenVINO", finding


def test_float16_weights_agree_and_are_ranked(files, tmp_path):
    half = write(tmp_path, "half", half=True)[1]
    assert jit.compare(files[0], half, (X,), device=(None, EXACT), edge_values=False)
    report = jit.precision(files[1], half, (X,))
    assert 1e-5 < report.error < 2e-3 and len(report.sites) >= 3


@pytest.mark.parametrize("device", [None, EXACT])
@pytest.mark.parametrize("order", [1, -1])
def test_a_wrong_weight_is_placed(files, wrong, device, order):
    finding = jit.compare(*(files[0], wrong[1])[::order], (X,), device=(None, device)[::order])
    assert (finding.cause.kind, finding.modules) == ("weight", ("fc1", "fc1")), finding
    assert finding.cause.is_confirmed and "fc1.weight" in [node.name for node in finding.after]


def test_an_onnx_file_runs_in_openvino(files, wrong):
    assert jit.compare(files[0], files[0], (X,), executor=(None, "openvino"), edge_values=False)
    finding = jit.compare(files[0], wrong[0], (X,), executor="openvino", device=EXACT)
    assert finding.cause.kind == "weight" and finding.modules[1] == "fc1", finding


def test_bfloat16_is_told_with_its_setting(files):
    """A CPU without bfloat16 computes in float32 whatever it is asked for."""
    is_half = computes_in_bfloat16(files[1])
    finding = jit.compare(*files, (X,), device=(None, HALF), edge_values=False)
    assert finding.ok and ("computed in bfloat16" in repr(finding)) == is_half
    finding = jit.compare(*files, (X,), device=(None, HALF), rtol=1e-4, atol=1e-4, edge_values=False)
    assert finding.ok != is_half and ("INFERENCE_PRECISION_HINT=f32" in repr(finding)) == is_half


def test_a_compiled_model_draws_and_is_compared_by_its_outputs(files, wrong):
    good, bad = (ov.Core().compile_model(x[1], "CPU", {engine.PRECISION: "f32"}) for x in (files, wrong))
    assert "openvino::Convolution" in {node.op for node in jit.load(good).nodes()}
    assert jit.compare(files[0], good, (X,))
    finding = jit.compare(files[0], bad, (X,))
    assert finding.verdict == "differ" and "give the Model" in repr(finding)


def test_first_nonfinite_names_the_op():
    x = ops.parameter([4], np.float32, name="x")
    model = ov.Model([ops.add(ops.log(ops.negative(x), name="bad"), x)], [x], "logs")
    assert jit.first_nonfinite(model, (np.float32([-1, -2, -3, -4]),))
    assert jit.first_nonfinite(model, (np.float32([-1, 2, -3, -4]),), device=EXACT).node.name == "bad"


def test_the_command_line_takes_the_files(files, wrong, capsys):
    assert main(["costs", files[1]]) == 0 and "parameters" in capsys.readouterr().out
    assert main(["compare", files[0], wrong[1]]) == 1 and "fc1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text, weights: (text[: len(text) // 2], weights), "cut off or damaged"),
        (lambda text, weights: (text, weights[:100]), "ends before the weight"),
        (lambda text, weights: (text.replace('from-layer="1"', 'from-layer="99"'), weights), "layer 99"),
        (lambda text, weights: (text.replace('type="Tanh"', 'type="Nothing"'), weights), "cannot read.*Nothing"),
        (lambda text, weights: (text, None), "there is no such file"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(files, tmp_path, damage, words):
    with open(files[1]) as xml, open(files[1].removesuffix("xml") + "bin", "rb") as weights:
        text, content = damage(xml.read(), weights.read())
    (tmp_path / "bad.xml").write_text(text)
    if content is not None:
        (tmp_path / "bad.bin").write_bytes(content)
    with pytest.raises(jit.Error, match=words):
        jit.compare(files[0], tmp_path / "bad.xml", (X,))


@pytest.mark.parametrize(("device", "words"), [("TPU", "no device 'TPU'"), ("CPU NOTHING=1", "NOTHING"), (3, "a name")])
def test_a_bad_device_gets_a_clear_error(files, device, words):
    with pytest.raises(jit.Error, match=words):
        jit.first_nonfinite(files[1], (X,), device=device)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_crash_leaves_this_process_alive(files):
    with pytest.raises(jit.Error, match="OpenVINO crashed with SIGSEGV"):
        engine.CHILD.call(signal.raise_signal, signal.SIGSEGV)
    assert jit.first_nonfinite(files[1], (X,))


def test_the_telemetry_package_is_never_imported(files, tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    code = f"import jitscope as jit, numpy as np; assert jit.first_nonfinite({files[1]!r}, (np.ones({X.shape}, 'f4'),))"
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": paths}, check=True)
    assert not (tmp_path / "imported").exists()


def test_without_the_library_the_error_names_the_extra(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(jit.Error, match="--extra openvino"):
        jit.load(files[1])


def test_the_compilers_history_goes_from_the_model_to_its_runtime_graph(files):
    graph = jit.optimize(files[0], by="openvino", inputs=(X,), INFERENCE_PRECISION_HINT="f32")
    assert list(dict.fromkeys(x.pass_name for x in graph.history.rewrites)) == ["converting", "compiling for CPU"]
    (convolution,) = [node for node in graph.nodes() if node.op == "openvino::Convolution"]
    assert "/Relu" in convolution.attrs["originalLayersNames"] and convolution.attrs["runtimePrecision"] == "f32"
    finding = jit.check_rewrites(graph, (X,), edge_values=False)
    assert finding.verdict == "unknown" and "compiling for CPU could not be checked" in str(finding)


def test_a_profile_has_openvinos_kernels(files):
    compiled = ov.Core().compile_model(files[1], "CPU", {"PERF_COUNT": "YES"})
    for model in (files[1], compiled):
        found = jit.profile(model, (X,))
        assert found.executor == "openvino" and "/conv/Conv" in {span.node.name for span in found.spans}
    assert "/fc1/MatMul" in {span.node.name for span in jit.profile(files[1], (X,)).spans}  # it is fused with its bias
    with pytest.raises(jit.Error, match="PERF_COUNT"):
        jit.profile(ov.Core().compile_model(files[1], "CPU"), (X,))
