"""Checks that run a model in onnxruntime, on jitscope's other executors, or from a dump of its values."""

import ast
import importlib.metadata
import json
import os
import re
import signal
import sys

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope import cli
from jitscope.runtimes.onnxruntime import saturation
from jitscope.runtimes.onnxruntime.engine import Engine
from jitscope.runtimes.onnxruntime.session import OnnxSession
from support import onnx_nets
from support.models import onnxruntime, run_onnxruntime
from support.onnx_nets import Net

ort = onnxruntime()
X = np.random.default_rng(0).standard_normal((4, 6)).astype("f")


def model(body, signature="(float[N, 6] x) => (float[N, 6] y)"):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> m {signature} {{ {body} }}')


CHAIN = "a = Sin(x) b = Tanh(a) c = Exp(b) y = Mul(c, x)"


def session_of(made, level="ORT_ENABLE_ALL"):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    return ort.InferenceSession(made.SerializeToString(), options, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("architecture", ["encoder", "resnet"])
def test_a_model_agrees_with_itself_in_onnxruntime(architecture):
    made, inputs = onnx_nets.ARCHITECTURES[architecture]()
    finding = jit.compare(made, made, inputs, executor=("simple", "onnxruntime"))
    assert finding.ok and 0 < finding.error < 1e-5 and finding.matched[0] == finding.matched[1]
    assert "The simple executor ran the first graph, and onnxruntime the second." in str(finding)


@pytest.mark.parametrize("weight", [127, 63])
def test_saturating_int8_products_are_mentioned_where_they_happen(weight):
    made = model("y = MatMulInteger(x, w)", "(uint8[2, 8] x) => (int32[2, 3] y)")
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.full((8, 3), weight, np.int8), "w"))
    inputs = {"x": np.full((2, 8), 255, np.uint8)}
    is_exact = (run_onnxruntime(made, inputs)[0] == 8 * 255 * weight).all()
    finding = jit.compare(made, made, inputs, executor=("simple", "onnxruntime"))
    assert finding.ok == is_exact and ("reduce_range=True" in str(finding)) != is_exact
    # As on a CPU that saturates, whatever this one does.
    said = saturation.remarks(jit.load(made), lambda *_: [np.array([[32767]])])
    assert ["64770 came out as 32767" in each for each in said] == [True] * (weight == 127)


@pytest.mark.parametrize("executor", [("simple", "onnxruntime"), ("onnxruntime", "simple")])
def test_a_kernel_that_disagrees_is_named(executor):
    with jit.register_decomposition("onnx::Tanh", lambda x: x / (1 + np.abs(x))):
        finding = jit.compare(model(CHAIN), model(CHAIN), (X,), executor=executor)
    assert [node.name for node in finding.before] == ["b"] == [node.name for node in finding.after]
    assert "Tanh 'b' gives another result in onnxruntime" in str(finding) and "kernels differ" in str(finding)
    assert finding.debug().node.name == "b" and jit.show(finding).selection == ["b"]


def test_a_fault_of_the_model_is_not_put_on_the_runtime(tmp_path):
    finding = jit.compare(model(CHAIN), model(CHAIN.replace("Tanh", "Softsign")), executor="onnxruntime")
    assert "tanh in the first and softsign in the second" in str(finding) and "kernels" not in str(finding)
    assert finding.executors == ("onnxruntime", "onnxruntime")
    saved = finding.save(tmp_path / "case")
    assert [node.op_type for node in onnx.load(saved / "after.onnx").graph.node] == ["Softsign"]


def test_a_difference_that_the_optimizer_makes_is_said_to_be_that():
    made, inputs = onnx_nets.int8_weights()
    if np.allclose(run_onnxruntime(made, inputs), session_of(made).run(None, inputs), atol=1e-5):
        pytest.skip("this onnxruntime keeps the product in float32")
    for second in (session_of(made), made):
        finding = jit.compare(made, second, inputs, executor=("simple", "onnxruntime"))
        assert not finding.ok and "disabled_optimizers=['QDQSelectorActionTransformer']" in str(finding)
        assert finding.node.scope == "middle" and finding.node.op == "onnx::MatMul"
    assert jit.compare(made, session_of(made, "ORT_DISABLE_ALL"), inputs, edge_values=False).ok


def test_a_users_session_is_left_as_it_was():
    session = session_of(made := model(CHAIN), "ORT_ENABLE_BASIC")
    finding = jit.compare(model(CHAIN.replace("Exp", "Cos")), session, (X,))
    assert finding.node.name == "c" and finding.executors == ("the simple executor", "onnxruntime")
    options = session.get_session_options()
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert not options.optimized_model_filepath and not jit.diff(session, made).changes


def test_float16_on_the_cpu_provider_is_explained():
    net, x = Net(), "x"
    for layer in onnx_nets.layers(net, 3):
        x = net.rms_norm(net.MatMul(x, net.normal(16, 16, scale=100 if layer == 1 else 0.25)), 16)
    made, inputs = net.model({"x": net.normal(4, 16).astype("f")}, x)
    half = onnx_nets.float16(made)
    finding = jit.compare(half, half, inputs, executor=("simple", "onnxruntime"))
    assert finding.node.op == "onnx::Pow" and finding.node.scope == "layer1" and "in float32" in str(finding)
    finding = jit.compare(made, half, inputs, executor="onnxruntime", edge_values=False)
    assert finding.ok and "On the simple executor the error is 1." in str(finding)


def test_a_crash_is_an_error_and_the_process_is_gone_afterwards(monkeypatch):
    children, load = [], OnnxSession._load

    def crash(self):
        load(self)
        children.append(self._engine._process)
        os.kill(children[0].pid, signal.SIGSEGV)

    monkeypatch.setattr(OnnxSession, "_load", crash)
    with pytest.raises(jit.Error, match="crashed with SIGSEGV"):
        jit.compare(model(CHAIN), model(CHAIN), executor=("simple", "onnxruntime"))
    assert children[0].poll() is not None


def test_a_run_that_fails_names_its_node():
    baked = model("s = Constant<value_ints = [2, 6]>() [r] t = Reshape(x, s) y = Tanh(t)")
    finding = jit.compare(model("y = Tanh(x)"), baked, (X,), executor="onnxruntime")
    assert not finding.ok and "fails at Reshape 'r'" in str(finding) and finding.node.name == "r"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"executor": "onnxruntme"}, "Did you mean 'onnxruntime'"),
        ({"executor": ("simple",) * 3}, "a pair of names"),
        ({"executor": "onnxruntime"}, "only ONNX models"),
        ({"executor": "torch"}, "torch"),
        ({"executor": "onnxruntime", "device": "sim:0"}, "not on 'sim:0'"),
    ],
)
def test_a_wrong_executor_is_refused(options, words):
    graph = jit.script(lambda x: np.tanh(x))
    with pytest.raises(jit.Error, match=words):
        jit.compare(graph, graph, (X,), **options)


@pytest.mark.parametrize(("library", "extra"), [("onnxruntime", "ort"), ("torch", "torch")])
def test_a_missing_library_names_its_extra(library, extra, monkeypatch):
    graph = jit.load(model(CHAIN))
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(jit.Error, match=f"--extra {extra} "):
        jit.compare(graph, graph, executor=library)


@pytest.mark.parametrize("device", ["cpu", "sim:0"])
@pytest.mark.parametrize("executor", ["static", "parallel"])
def test_our_other_executors_and_devices(executor, device):
    options = {"executor": ("simple", executor), "device": ("cpu", device)}
    assert jit.compare(model(CHAIN), model(CHAIN), **options).ok
    finding = jit.compare(model(CHAIN), model(CHAIN.replace("Exp", "Cos")), (X,), **options)
    assert finding.node.name == "c" and f"the {executor} executor" in str(finding)
    nan = jit.first_nonfinite(model("a = Log(x) y = Tanh(a)"), (X,), executor=executor, device=device)
    assert nan.node.name == "a"


def test_first_nonfinite_and_check_rewrites_in_onnxruntime():
    assert jit.first_nonfinite(model("a = Log(x) y = Tanh(a)"), (X,), executor="onnxruntime").node.name == "a"
    with jit.register_decomposition("onnx::Sqrt", lambda x: np.sqrt(np.abs(x))):
        finding = jit.first_nonfinite(model("a = Sin(x) b = Sqrt(a) y = Tanh(b)"), (X,), executor="onnxruntime")
    assert finding.node.name == "b" and "simple executor finds otherwise" in str(finding)
    graph = jit.optimize(model("a = Sin(x) b = Sin(x) y = Add(a, b)"))
    finding = jit.check_rewrites(graph, (X,), executor="onnxruntime")
    assert finding.ok and graph.history.rewrites and finding.executors == ("onnxruntime", "onnxruntime")


# Dumps


def dump(wrong=1.0):
    a = np.sin(X)
    b = np.tanh(a) * np.float32(wrong)
    return {"a": a, "b": b, "c": np.exp(b), "y": np.exp(b) * X}


@pytest.mark.parametrize("kept", ["abcy", "aby", "abc"])
def test_a_dump_is_compared_by_its_names(kept, tmp_path):
    sound, faulty = ({name: x for name, x in dump(wrong).items() if name in kept} for wrong in (1, 1.1))
    assert jit.compare(model(CHAIN), sound, (X,)).ok
    np.savez(tmp_path / "values.npz", **faulty, other=X[0, :5])
    finding = jit.compare(model(CHAIN), tmp_path / "values.npz", (X,))
    assert [node.name for node in finding.before] == ["b"] and finding.tried == ["the given inputs"]
    assert ("lacks the output 'y'" in str(finding)) == ("y" not in kept) and "'other'" in str(finding.remarks)


def test_a_dump_may_be_flat_or_in_another_float():
    for convert in (np.ravel, np.float64, np.float16):
        assert jit.compare(model(CHAIN), {name: convert(x) for name, x in dump().items()}, (X,)).ok


@pytest.mark.parametrize(
    ("values", "inputs", "words"),
    [
        ({"Y": X[0, :5]}, (X,), "none of the values"),
        (dump(), None, "Give those"),
        (dump() | {"x": X + 1}, (X,), "another 'x'"),
    ],
)
def test_a_dump_that_does_not_fit_is_refused(values, inputs, words):
    with pytest.raises(jit.Error, match=words):
        jit.compare(model(CHAIN), values, inputs)


def test_the_command_line_takes_executors_and_dumps(tmp_path, capsys):
    path, inputs, values = (str(tmp_path / name) for name in ("m.onnx", "x.npz", "values.npz"))
    onnx.save(model(CHAIN), path), np.savez(inputs, x=X), np.savez(values, **dump(1.1))
    assert cli.main(["compare", path, path, "--executor", "simple,onnxruntime", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["executors"] == ["the simple executor", "onnxruntime"]
    assert cli.main(["compare", path, values, "--inputs", inputs]) == 1
    assert cli.main(["compare", path, path, "--executor", "none"]) == 2


@pytest.mark.parametrize("architecture", ["encoder", "resnet"])
def test_a_fused_kernels_time_goes_to_the_nodes_that_it_came_from(architecture):
    made, inputs = onnx_nets.ARCHITECTURES[architecture]()
    profile = jit.profile(made, inputs, executor="onnxruntime")
    timed = {node.name for node in profile.seconds_by_node()}
    assert {node.name for node in made.graph.node if node.op_type not in ("Reshape", "Transpose")} <= timed
    assert sum(profile.seconds_by_node().values()) == pytest.approx(profile.duration)
    assert "in onnxruntime" in profile.explain() and jit.show(profile)._header


def test_a_session_whose_file_has_changed_is_not_put_on_the_optimizer(tmp_path):
    onnx.save(model(CHAIN.replace("Exp", "Cos")), path := tmp_path / "model.onnx")
    session = ort.InferenceSession(path)
    onnx.save(model(CHAIN), path)
    finding = jit.compare(model(CHAIN), session, (X,))
    assert not finding.ok and not finding.is_narrowed and "its file may have changed" in str(finding)


def normalized_across_rows():
    """Its means drop their axis, so they broadcast along the other. onnxruntime takes it for a layer norm."""
    text = """<ir_version: 8, opset_import: ["" : 17]> m (float[6, 6] x) => (float[6, 6] y)
        <float two = {2}, float eps = {1e-5}, float[6] w = {1, 2, 3, 4, 5, 6}, float[6] b = {1, 1, 1, 2, 2, 2}> {
        mean = ReduceMean<axes = [-1], keepdims = 0>(x) centred = Sub(x, mean) square = Pow(centred, two)
        variance = ReduceMean<axes = [-1], keepdims = 0>(square) sum = Add(variance, eps) root = Sqrt(sum)
        unit = Div(centred, root) scaled = Mul(unit, w) y = Add(scaled, b) }"""
    return onnx.parser.parse_model(text), (np.random.default_rng(0).standard_normal((6, 6)).astype("f"),)


def test_the_search_goes_on_where_one_switch_does_not_help():
    made, inputs = normalized_across_rows()
    right = session_of(made, "ORT_DISABLE_ALL").run(None, {"x": inputs[0]})[0]

    def is_right(off):
        session = ort.InferenceSession(made.SerializeToString(), disabled_optimizers=off)
        return np.allclose(session.run(None, {"x": inputs[0]})[0], right, atol=1e-4)

    if is_right([]):
        pytest.skip("this onnxruntime has mended its fusion")
    findings = [
        jit.check_rewrites(jit.optimize(made, by="onnxruntime"), inputs),
        jit.compare(made, made, inputs, executor=("simple", "onnxruntime")),
        jit.compare(made, session_of(made), inputs),
    ]
    for finding in findings:
        off = ast.literal_eval(re.search(r"disabled_optimizers=(\[.*?\])", str(finding))[1])
        assert len(off) > 1 and "SimplifiedLayerNormFusion" in off and is_right(off)
        assert not any(is_right([name for name in off if name != spared]) for spared in off)


def test_a_provider_that_cannot_save_its_model_is_looked_into_through_the_original(monkeypatch, tmp_path):
    def refuse(*_):
        raise RuntimeError("Unable to serialize model as it contains compiled nodes.")

    monkeypatch.setattr(Engine, "_save", refuse)
    made, inputs = onnx_nets.encoder()
    onnx.save(made, tmp_path / "model.onnx", save_as_external_data=True)
    values = jit.record(ort.InferenceSession(str(tmp_path / "model.onnx")), inputs)
    own = jit.record(tmp_path / "model.onnx", inputs)
    assert len(shared := values.keys() & own.keys()) > 50
    assert all(np.allclose(values[name], own[name], atol=1e-4) for name in shared)
    finding = jit.compare(tmp_path / "model.onnx", ort.InferenceSession(str(tmp_path / "model.onnx")), inputs)
    assert finding.ok and finding.error and max(finding.errors.values()) and len(finding.depth) > 50


def test_cuda_libraries_from_pip_are_loaded_only_for_cuda(monkeypatch, tmp_path):
    loaded = []
    monkeypatch.setattr(ort, "preload_dlls", lambda: loaded.append(provider))
    for provider in ("CPUExecutionProvider", "CUDAExecutionProvider"):
        Engine(b"", str(tmp_path), [(provider, {})], {})
    assert loaded == ["CUDAExecutionProvider"]


def test_the_doctor_tells_of_two_builds(monkeypatch, capsys):
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: version(name.removesuffix("-gpu")))
    assert cli.main(["doctor"]) == 0
    assert "onnxruntime and onnxruntime-gpu are installed over each other" in capsys.readouterr().out
