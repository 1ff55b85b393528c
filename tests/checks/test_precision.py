"""jit.precision ranks the place that hurts first, says why, and gives a repair that onnxruntime confirms."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope import cli
from support import faults, onnx_nets
from support.models import onnxruntime, run_onnxruntime
from support.onnx_nets import Net, alter, mlp


def error_in_onnxruntime(reference, other, inputs):
    a, b = (run_onnxruntime(each, inputs)[0].astype(float) for each in (reference, other))
    return np.linalg.norm(a - b) / np.linalg.norm(a)


def written(graph, folder):
    onnx.checker.check_model(path := jit.export(graph, folder / "mixed.onnx"), full_check=True)
    return path


@pytest.mark.parametrize("style", faults.INT8_STYLES)
@pytest.mark.parametrize("layer", [0, 3, 5])
def test_an_outlier_channel_is_ranked_first_and_repaired(style, layer, tmp_path):
    made, inputs = mlp(outlier=layer)
    report = jit.precision(made, quantized := onnx_nets.int8(made, inputs, tmp_path, style), inputs, executor="simple")
    assert report.error == pytest.approx(error_in_onnxruntime(made, quantized, inputs), rel=0.1)
    top = report.sites[0]
    assert top.name.startswith(f"layer{layer}/") and top.reason.kind == "outlier" and "channel 5" in str(report)
    assert [site.error for site in report.sites] == sorted((site.error for site in report.sites), reverse=True)
    repaired = report.repair(report.error / 3)
    assert error_in_onnxruntime(made, written(repaired, tmp_path), inputs) < report.error / 2.5
    assert (
        sum(
            node.attrs["value"].dtype == np.int8 and node.attrs["value"].ndim == 2
            for node in repaired.nodes()
            if node.op == "constant"
        )
        >= 9
    )
    assert report.curve[0].error == report.error and report.curve[-1][1:] == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["qdq", "qoperator"])
@pytest.mark.parametrize(("factor", "kind"), [(1 / 16, "clipping"), (64, "coarse")])
def test_a_bad_scale_is_ranked_first(style, factor, kind, tmp_path):
    made, inputs = onnx_nets.encoder()
    sound = onnx_nets.int8(made, inputs, tmp_path, style)
    scales = [
        each.name for each in sound.graph.initializer if each.name.endswith("out_scale") and "MatMul" in each.name
    ]
    for scale in scales[3::9]:
        top = jit.precision(made, alter(sound, scale, lambda x: x * factor), inputs, executor="simple").sites[0]
        assert scale in [node.name for node in top.after] and top.reason.kind == kind


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_value_that_overflows_stays_wide_up_to_its_last_user(keep_io_types, tmp_path):
    net, x = Net(), "x"
    for layer in onnx_nets.layers(net, 6):
        x = net.rms_norm(net.MatMul(x, net.normal(16, 16, scale=100 if layer == 2 else 0.25)), 16)
    made, inputs = net.model({"x": net.normal(4, 16).astype("f")}, x)
    report = jit.precision(made, half := onnx_nets.float16(made, keep_io_types=keep_io_types), inputs)
    top = report.sites[0]
    assert report.error == 1 == top.error and top.reason.kind == "overflow"
    assert [node.op for node in top.before if node.inputs] == [
        f"onnx::{op}" for op in ("Pow", "ReduceMean", "Add", "Sqrt")
    ]
    repaired = jit.load(written(report.repair(0.01), tmp_path))
    assert jit.compare(made, repaired, inputs, edge_values=False).error < 0.01
    assert [(x.name, x.dtype) for x in repaired.outputs] == [(x.name, x.dtype) for x in jit.load(half).outputs]
    assert all(node.inputs[1].dtype == np.float16 for node in repaired.nodes() if node.op == "onnx::MatMul")


def test_an_underflow_and_bfloat16_in_a_numpy_function():
    x = (np.linspace(1, 2, 64, dtype="f") * 1e-4,)
    wide = jit.script(lambda x: np.sqrt(x * x))
    report = jit.precision(wide, jit.script(lambda x: np.sqrt(np.square(x.astype(np.float16))).astype(np.float32)), x)
    assert report.sites[0].reason.kind == "underflow"
    assert np.allclose(jit.SimpleExecutor(report.repair(1e-2))(*x), x[0], rtol=1e-2)
    report = jit.precision(
        wide, jit.script(lambda x: np.sqrt(np.square(x.astype(ml_dtypes.bfloat16))).astype(np.float32)), x
    )
    assert report.error < 1e-2 and {site.reason.kind for site in report.sites} == {"rounding"}


def test_weights_alone_in_four_bits(tmp_path):
    onnxruntime()
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    made, inputs = mlp()
    name = made.graph.initializer[7].name
    made = alter(made, name, lambda w: w * np.where(np.arange(32) == 3, 12, 1)[:, None])
    quantizer = MatMulNBitsQuantizer(onnx.ModelProto.FromString(made.SerializeToString()), block_size=32)
    quantizer.process()
    report = jit.precision(made, quantizer.model.model, inputs, executor="simple")
    assert len(report.sites) == 12 and name in [node.name for node in report.sites[0].before]
    assert error_in_onnxruntime(made, written(report.repair(report.error / 2), tmp_path), inputs) < report.error / 1.9


def test_a_repair_that_cannot_be_reached_gives_the_best_and_batches_count():
    made, inputs = mlp()
    half = onnx_nets.float16(made, keep_io_types=False)
    report = jit.precision(made, half, inputs)
    with pytest.raises(jit.Error, match=r"best that can be reached is 0\.000\d"):
        report.repair(1e-7)
    assert not jit.diff(half, report.repair(1)).changes
    assert jit.precision(made, half, inputs, batches=[{"x": inputs["x"] * 3e4}]).error == np.inf
    assert not jit.precision(made, made, inputs).sites


@pytest.mark.slow
def test_onnxruntime_can_run_the_trials(tmp_path):
    made, inputs = mlp(depth=2, outlier=1)
    report = jit.precision(made, onnx_nets.int8(made, inputs, tmp_path, "dynamic"), inputs, executor="onnxruntime")
    assert report.sites[0].name.startswith("layer1/")


@pytest.mark.slow
def test_an_error_that_only_the_runtime_makes_is_not_put_down_to_rounding():
    """The weight loses nothing, but onnxruntime makes a `MatMulNBits`, which quantizes the other operand too."""
    onnxruntime()
    models, steps = [], np.random.default_rng(0).integers(-127, 127, (64, 64)).astype("i1")
    for is_quantized in (False, True):
        net, scale = Net(), np.float32(0.002)
        weight = net.DequantizeLinear(steps, scale) if is_quantized else steps * scale
        made, inputs = net.model({"x": net.normal(4, 64).astype("f")}, net.Tanh(net.MatMul("x", weight)))
        made.opset_import[0].version = 21
        models.append(made)
    report = jit.precision(*models, inputs, executor="onnxruntime")
    assert report.error > 1e-3 and report.sites[0].reason.kind == "runtime"
    assert "On the simple executor the whole model's error is" in str(report) and "Rounding" not in str(report)


def test_the_command_line_and_the_view(tmp_path, capsys):
    made, inputs = mlp(depth=4, outlier=3)
    a, b, x, out = (str(tmp_path / name) for name in ("a.onnx", "b.onnx", "x.npz", "out.onnx"))
    onnx.save(made, a), onnx.save(onnx_nets.int8(made, inputs, tmp_path), b), np.savez(x, **inputs)
    assert cli.main(["precision", a, b, "--inputs", x, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["sites"][0]["name"].startswith("layer3/")
    assert cli.main(["precision", a, b, "--inputs", x, "--repair", "0.05", "-o", out]) == 0
    assert error_in_onnxruntime(made, out, inputs) < 0.055
    assert cli.main(["precision", a, b, "--inputs", x, "--repair", "0.05"]) == 2
    assert cli.main(["precision", a, b, "--inputs", x, "--min-top1", "1", "-o", out]) == 0
    assert np.array_equal(*(run_onnxruntime(each, inputs, True)[0].argmax(axis=1) for each in (made, out)))
    view = jit.show(report := jit.precision(a, b, inputs))
    assert set(view.selection) <= {node.name for node in report.sites[0].after} and " dB" in json.dumps(view._right)
    assert "layer3" in jit.export(report, tmp_path / "report.html").read_text("utf-8")


def test_a_wrong_weight_that_a_norm_would_cancel_is_ranked_first(tmp_path):
    net, x = Net(), "x"
    for _ in onnx_nets.layers(net, 4):
        x = net.rms_norm(net.linear(x, 32, 32, bias=False), 32)
    made, inputs = net.model({"x": net.normal(16, 32).astype("f")}, x)
    sound = onnx_nets.int8(made, inputs, tmp_path)
    scale = next(x.name for x in sound.graph.initializer if x.name.startswith("layer2/MatMul") and "w1_scale" in x.name)
    top = jit.precision(made, alter(sound, scale, lambda x: x * 5), inputs, executor="simple").sites[0]
    assert scale in [node.name for node in top.after] and top.reason.kind == "other numbers"
    half = alter(onnx_nets.float16(made), made.graph.initializer[0].name, lambda w: w[::-1])
    assert jit.precision(made, half, inputs).sites[0].reason.kind == "other numbers"


@pytest.mark.slow
@pytest.mark.parametrize("style", faults.INT8_STYLES)
def test_every_site_of_a_model_with_all_ops_quantized_has_a_reason(style, tmp_path):
    made, inputs = onnx_nets.encoder()
    options = {} if style == "dynamic" else {"op_types_to_quantize": None}
    report = jit.precision(made, onnx_nets.int8(made, inputs, tmp_path, style, **options), inputs, executor="simple")
    assert len(report.sites) > 10 and {site.reason.kind for site in report.sites} <= {"rounding", "outlier", "coarse"}
