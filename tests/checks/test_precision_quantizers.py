"""jit.precision and onnxruntime: who measures, gates as the goal, and lists that its quantizers take as they are."""

import importlib.util

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import jitscope as jit
from jitscope.checks.precision import ranking
from support import faults, models, onnx_nets
from support.models import onnxruntime
from support.onnx_nets import Net, mlp


def run_onnxruntime(model, inputs):
    return models.run_onnxruntime(model, inputs, optimized=True)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("f")


def parsed(text, named=True, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> m {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}" if named else ""
    return model


def error_of(reference, other, inputs):
    a, b = (run_onnxruntime(each, inputs)[0].astype(float) for each in (reference, other))
    return np.linalg.norm(a - b) / np.linalg.norm(a)


def narrow_matrices(model):
    return sum(
        x.data_type in (onnx.TensorProto.INT8, onnx.TensorProto.UINT8) and len(x.dims) > 1
        for x in model.graph.initializer
    )


@pytest.mark.parametrize("style", [*faults.INT8_STYLES, "all ops"])
def test_quantizing_again_without_the_excluded_nodes_reaches_the_goal(style, tmp_path):
    made, inputs = mlp(outlier=3)
    options = {"style": "qdq", "op_types_to_quantize": None} if style == "all ops" else {"style": style}
    report = jit.precision(made, whole := onnx_nets.int8(made, inputs, tmp_path, **options), inputs)
    assert report.executor == "onnxruntime" and "as onnxruntime runs it" in str(report)
    assert report.error == pytest.approx(error_of(made, whole, inputs), rel=1e-4)
    names = report.excluded(goal := report.error / 3)
    again = onnx_nets.int8(made, inputs, tmp_path, nodes_to_exclude=names, **options)
    assert error_of(made, again, inputs) <= goal and narrow_matrices(again) >= narrow_matrices(whole) - 3
    assert set(names) <= {node.name for node in made.graph.node}


def test_a_gemm_is_named_as_the_dynamic_quantizer_names_it_and_a_nameless_node_is_refused(tmp_path):
    text = "(float[8,32] x) => (float[8,32] y) {h=Gemm(x,u,b) r=Tanh(h) y=Gemm(r,w,b)}"
    weights, inputs = {"u": normal(32, 32) / 6, "w": normal(32, 32).T / 6, "b": normal(32)}, {"x": normal(8, 32)}
    weights["u"][0, 0] = 50
    made = parsed(text, **weights)
    report = jit.precision(made, onnx_nets.int8(made, inputs, tmp_path, "dynamic"), inputs)
    again = onnx_nets.int8(made, inputs, tmp_path, "dynamic", nodes_to_exclude=report.excluded(0.03))
    assert error_of(made, again, inputs) <= 0.03 < report.error and narrow_matrices(again) == 1

    made = parsed(text, named=False, **weights)
    report = jit.precision(made, onnx_nets.int8(made, inputs, tmp_path, "dynamic"), inputs)
    with pytest.raises(jit.Error, match="has no name in the file"):
        report.excluded(0.03)


def test_the_list_serves_the_quantizer_of_four_bits_and_the_converter_to_float16():
    onnxruntime()
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    def four_bits(model, names=None):
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        (quantizer := MatMulNBitsQuantizer(copy, block_size=32, nodes_to_exclude=names)).process()
        return quantizer.model.model

    made, inputs = mlp(depth=3, outlier=1)
    report = jit.precision(made, four_bits(made), inputs)
    names = report.excluded(report.error / 2)
    assert len(names) < 6 and all("MatMul" in name for name in names)
    assert error_of(made, four_bits(made, names), inputs) <= report.error / 2

    net = Net()
    y = net.rms_norm(net.MatMul("x", net.normal(16, 16, scale=100)), 16)
    made, inputs = net.model({"x": normal(4, 16)}, y)
    report = jit.precision(made, onnx_nets.float16(made), inputs)
    assert report.executor == "simple" and report.error == 1
    ops = {node.name: node.op_type for node in made.graph.node}
    assert [ops[name] for name in report.excluded(0.01)] == ["Pow", "ReduceMean", "Add", "Sqrt"]


def test_scores_that_share_a_scale_with_boxes_are_the_reason_and_no_goal_passes_them(tmp_path):
    text = """(float[64,16] x) => (float[64,7] joined) {
        b=MatMul(x,u) c=Sigmoid(b) boxes=Mul(c,size)
        s=MatMul(x,w) scores=Sigmoid(s) joined=Concat<axis=1>(boxes,scores)}"""
    made, inputs = parsed(text, u=normal(16, 4) / 4, w=normal(16, 3) / 4, size=np.float32(1000)), {"x": normal(64, 16)}
    options = {"op_types_to_quantize": None, "reduce_range": True}  # the full range saturates on x86 without VNNI
    whole = onnx_nets.int8(made, inputs, tmp_path, **options)
    assert not run_onnxruntime(whole, inputs)[0][:, 4:].any()
    report = jit.precision(made, whole, inputs)
    top = report.sites[0]
    assert report.error < 0.05 and "has only 0 in [:, 4:7]" in str(report)
    assert "joined" in top.name and top.reason.kind == "coarse" and "One scale" in top.reason.sentence
    again = onnx_nets.int8(made, inputs, tmp_path, nodes_to_exclude=report.excluded(0.05), **options)
    scores = run_onnxruntime(made, inputs)[0][:, 4:]
    for mended in (again, jit.export(report.repair(0.05), tmp_path / "mixed.onnx")):
        assert np.allclose(run_onnxruntime(mended, inputs)[0][:, 4:], scores, atol=0.03)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:onnxruntime")
@pytest.mark.parametrize("style", ["qdq", "qoperator"])
def test_a_quantized_mask_is_the_reason(style, tmp_path):
    text = "(float[8,16] x) => (float[8,8] y) {s=MatMul(x,w) masked=Add(s,mask) y=Softmax(masked)}"
    made = parsed(text, w=normal(16, 8) / 4, mask=np.triu(np.full((8, 8), -1e9, "f"), 1))
    inputs = {"x": normal(8, 16)}
    report = jit.precision(made, onnx_nets.int8(made, inputs, tmp_path, style, op_types_to_quantize=None), inputs)
    assert report.sites[0].reason.kind == "coarse" and "a mask's fill of -1e+09" in str(report)


def test_top1_and_kl_are_goals_over_all_batches(tmp_path):
    made, inputs = mlp(depth=3, outlier=1)
    sets = [inputs, {"x": normal(16, 32)}]
    report = jit.precision(made, onnx_nets.int8(made, inputs, tmp_path, "dynamic"), inputs, batches=sets[1:])

    def figures(graph):
        path = jit.export(graph, tmp_path / "mixed.onnx")
        a, b = (np.concatenate([run_onnxruntime(each, x)[0] for x in sets]).astype(float) for each in (made, path))
        p, q = (np.exp(x) / np.exp(x).sum(axis=1, keepdims=True) for x in (a, b))
        return np.mean(a.argmax(axis=1) == b.argmax(axis=1)), np.mean((p * np.log(p / q)).sum(axis=1))

    top1, kl = figures(report.converted)
    (whole,) = report.metrics.values()
    assert (whole.top1, whole.kl) == pytest.approx((top1, kl)) and top1 < 0.96
    assert figures(report.repair(min_top1=0.96))[0] >= 0.96 and figures(report.repair(max_kl=kl / 9))[1] <= kl / 9
    assert report.excluded(min_top1=top1) == [] and report.excluded(0.05) == report.excluded(max_error=0.05)
    for goal in ({}, {"error": -1}, {"error": 0.1, "max_error": 0.1}, {"min_top1": 99}):
        with pytest.raises(jit.Error):
            report.repair(**goal)


def amplified(depth):
    """The first product has the smallest local error, and costs most: nearly all of its result is taken away."""
    net = Net()
    x = net.Sub(net.MatMul("x", np.eye(16, dtype="f") + np.eye(16, k=1, dtype="f") * 0.01), "x")
    for _ in onnx_nets.layers(net, depth):
        x = net.MatMul(x, np.linalg.qr(net.normal(16, 16))[0].astype("f"))
    return net.model({"x": normal(8, 16)}, x)


def test_onnxruntime_ranks_every_site(tmp_path):
    made, inputs = amplified(30)
    report = jit.precision(made, onnx_nets.int8(made, inputs, tmp_path, "dynamic"), inputs, executor="onnxruntime")
    top = report.sites[0]
    assert len(report.sites) == 31 and all(site.is_measured for site in report.sites)
    assert top.name == made.graph.node[0].name and top.local_error < np.median([x.local_error for x in report.sites])
    others = [node.name for node in made.graph.node[1:]]
    alone = onnx_nets.int8(made, inputs, tmp_path, "dynamic", nodes_to_exclude=others)
    assert top.error == pytest.approx(error_of(made, alone, inputs), rel=1e-3)


def test_a_site_of_little_local_error_is_found_among_many(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "_RUNS", 16)
    made, inputs = amplified(40)
    report = jit.precision(made, onnx_nets.int8(made, inputs, tmp_path, "dynamic"), inputs, executor="simple")
    assert report.sites[0].name == made.graph.node[0].name


def test_without_onnxruntime_or_where_it_refuses_the_simple_executor_measures(tmp_path, monkeypatch):
    made, inputs = mlp(depth=1)
    quantized = onnx_nets.int8(made, inputs, tmp_path)
    too_new = [onnx.ModelProto.FromString(each.SerializeToString()) for each in (made, quantized)]
    for each in too_new:
        each.ir_version = 99
    report = jit.precision(*too_new, inputs)
    assert report.executor == "simple" and "onnxruntime cannot load" in str(report)
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "onnxruntime" else find(name))
    assert "as the simple executor runs it" in str(jit.precision(made, quantized, inputs))


def test_outputs_of_booleans_and_integers(tmp_path):
    text = """(float[64,16] x) => (float[64,16] p, bool[64,16] mask, int64[64,1] best) {
        z=MatMul(x,w) p=Sigmoid(z) mask=Greater(p,t) best=ArgMax<axis=1>(z)}"""
    made, inputs = parsed(text, w=normal(16, 16), t=np.float32(0.5)), {"x": normal(64, 16)}
    quantized = onnx_nets.int8(made, inputs, tmp_path, "dynamic")
    before, after = (run_onnxruntime(each, inputs) for each in (made, quantized))
    assert (before[1] != after[1]).any()
    report = jit.precision(made, quantized, inputs)
    assert [site.name for site in report.sites] == ["make_z"] == report.excluded(0)
    mended = run_onnxruntime(jit.export(report.repair(0), tmp_path / "mixed.onnx"), inputs)
    assert all(map(np.array_equal, mended, before))


def test_a_loop_with_a_scan_output(tmp_path):
    text = """(float[4,16] x) => (float[6,4,16] y) {
        x0=FIRST(x) o,s=Loop(n,c,x0)<body=b(int64 i,bool k,T[4,16] u) => (bool k2,T[4,16] v,T[4,16] e) {
        k2=Identity(k) p=MatMul(u,w) v=Tanh(p) e=Identity(v)}> y=LAST(s)}"""
    w, more, inputs = normal(16, 16) / 4, {"n": np.int64(6), "c": np.True_}, {"x": normal(4, 16)}
    wide = parsed(text.replace("FIRST", "Identity").replace("LAST", "Identity").replace("T[", "float["), w=w, **more)
    text = text.replace("FIRST", "Cast<to=10>").replace("LAST", "Cast<to=1>").replace("T[", "float16[")
    report = jit.precision(wide, parsed(text, w=w.astype("f2"), **more), inputs)
    assert 1e-4 < report.sites[0].error < 3e-3 and any(node.op == "loop" for node in report.sites[0].before)
    assert error_of(wide, jit.export(report.repair(1e-6), tmp_path / "mixed.onnx"), inputs) < 1e-6
