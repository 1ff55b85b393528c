"""Whole models against onnxruntime and torch."""

import io
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import jitscope as jit
from jitscope.importers.support import op_support
from jitscope.ir.types import Tensor
from support.models import LIGHT_MODELS, light_model_path, minilm_inputs, minilm_path, onnxruntime, run_onnxruntime


def assert_close(got, expected, tolerance=1e-4):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert np.isfinite(expected).all() and np.ptp(expected) > 0
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_runs_alone(graph):
    support = op_support(graph)
    assert not support.delegated and not support.opaque


@pytest.fixture(scope="module")
def minilm():
    return jit.load(minilm_path())


def test_minilm_keeps_its_nodes_names_and_scopes(minilm):
    proto = onnx.load(minilm_path()).graph
    nodes = [node for node in minilm.nodes() if node.op != "constant"]
    assert [(node.op, node.name) for node in nodes] == [(f"onnx::{node.op_type}", node.name) for node in proto.node]
    assert [value.name for value in minilm.inputs] == ["input_ids", "attention_mask", "token_type_ids"]
    assert minilm.node("/encoder/layer.0/attention/self/query/MatMul").scope == "encoder/layer.0/attention/self/query"
    assert_runs_alone(minilm)


def test_minilm_has_a_named_size_on_every_axis_of_every_value(minilm):
    assert all(value.type.shape is not None and None not in value.type.shape for value in minilm.values())
    scores = minilm.node("/encoder/layer.5/attention/self/Softmax").output.type
    assert scores == Tensor(np.dtype("float32"), ("batch_size", 12, "sequence_length", "sequence_length"))


@pytest.mark.parametrize("executor", [jit.SimpleExecutor, jit.StaticExecutor])
@pytest.mark.parametrize("optimized", [False, True])
def test_minilm_matches_onnxruntime(minilm, executor, optimized):
    run = executor(jit.optimize(minilm) if optimized else minilm)
    for inputs in (minilm_inputs(16, batch=2), minilm_inputs(9)):
        (expected,) = run_onnxruntime(minilm_path(), inputs)
        for _ in range(2):
            assert_close(run(**inputs), expected)


def fused_by_onnxruntime(model, folder):
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    graph = jit.load(folder / "fused.onnx")
    assert any(node.op.startswith("com.microsoft::") for node in graph.nodes())
    assert_runs_alone(graph)
    return graph


def test_minilm_as_onnxruntime_fuses_it(tmp_path):
    graph, inputs = fused_by_onnxruntime(str(minilm_path()), tmp_path), minilm_inputs(16, batch=2)
    assert_close(jit.SimpleExecutor(graph)(**inputs), run_onnxruntime(minilm_path(), inputs)[0])


def with_seeded_weights(name):
    """A light model with random weights in place of its uniform ones, without its final softmax, and its inputs.

    The largest weights become inputs, which spares copying them through protobuf.
    """
    model, rng, inputs = onnx.load(light_model_path(name)), np.random.default_rng(0), {}
    graph = model.graph
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    (image,) = (info for info in graph.input if info.name not in shapes)
    inputs[image.name] = rng.standard_normal([dim.dim_value for dim in image.type.tensor_type.shape.dim], np.float32)
    variances = {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]].tolist()
        weight = rng.random(min(np.prod(shape), 100_003), np.float32)
        if node.output[0] in variances or len(shape) == 1:
            weight = weight / 2 + (0.75 if node.output[0] in variances else 0.25)
        else:
            weight = (weight - 0.5) * np.float32(np.sqrt(12 / np.prod(shape[1:])))
        weight = np.resize(weight, shape)
        if weight.size > 1 << 21:
            inputs[node.output[0]] = weight
            graph.input.append(helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, shape))
        else:
            graph.initializer.append(numpy_helper.from_array(weight, node.output[0]))
        graph.node.remove(node)
    if (last := graph.node[-1]).op_type == "Softmax":
        graph.output[0].CopyFrom(helper.make_tensor_value_info(last.input[0], onnx.TensorProto.FLOAT, None))
        graph.node.remove(last)
    model.ir_version = 4  # from here on, initializers need not be inputs
    return model, inputs


@pytest.mark.parametrize("name", LIGHT_MODELS)
def test_light_model_matches_onnxruntime(name):
    model, inputs = with_seeded_weights(name)
    graph = jit.load(model)
    assert_runs_alone(graph)
    (expected,) = run_onnxruntime(model, inputs)
    assert_close(jit.SimpleExecutor(graph)(**inputs), expected)
    if name in ("resnet50", "shufflenet"):
        static = jit.StaticExecutor(jit.optimize(graph))
        for _ in range(2):
            assert_close(static(**inputs), expected)


def test_squeezenet_as_onnxruntime_fuses_it(tmp_path):
    model, inputs = with_seeded_weights("squeezenet")
    graph = fused_by_onnxruntime(model.SerializeToString(), tmp_path)
    assert_close(jit.SimpleExecutor(graph)(**inputs), run_onnxruntime(model, inputs)[0])


def torch_networks(nn):
    return {
        "encoder": (nn.Sequential(nn.TransformerEncoderLayer(16, 4, 32, activation="gelu")), (2, 5, 16)),
        "lstm": (nn.LSTM(6, 8, num_layers=2, bidirectional=True), (5, 3, 6)),
        "gru": (nn.GRU(6, 8, batch_first=True), (3, 5, 6)),
        "decoder": (
            nn.Sequential(
                nn.Conv2d(4, 8, 3, padding=1, padding_mode="reflect"),
                nn.GroupNorm(2, 8),
                nn.Hardswish(),
                nn.Upsample(scale_factor=1.5, mode="bilinear"),
                nn.MaxPool2d(3, 2, ceil_mode=True),
                nn.ConvTranspose2d(8, 8, 3, stride=2, output_padding=1, groups=2),
                nn.PixelShuffle(2),
                nn.Upsample(size=(17, 40)),
                nn.PReLU(2),
            ),
            (2, 4, 8, 9),
        ),
    }


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("name", ["encoder", "lstm", "gru", "decoder"])
def test_what_torch_exports_matches_torch(name, opset):
    torch = pytest.importorskip("torch", reason="torch exports these models")
    torch.manual_seed(0)
    module, shape = torch_networks(torch.nn)[name]
    x, file = torch.randn(shape), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        version = max(opset, 14) if name == "encoder" else opset
        torch.onnx.export(module.eval(), (x,), file, opset_version=version, dynamo=False)
    graph = jit.load(file.getvalue())
    assert_runs_alone(graph)
    expected = module(x)[0] if name in ("lstm", "gru") else module(x)
    for run in (jit.SimpleExecutor(graph), jit.StaticExecutor(jit.optimize(graph))):
        got = run(x.numpy())
        assert_close(got[0] if isinstance(got, tuple) else got, expected.detach().numpy())
