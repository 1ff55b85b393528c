"""Whole models match torch by each route, before and after `optimize`, with nothing delegated."""

import functools

import numpy as np
import pytest

import jitscope as jit
from jitscope.devices.copies import arrays_in
from jitscope.importers.support import op_support
from support.asserts import assert_close
from support.torch_models import as_numpy, build, leave, torch

REQUIRED = ("bert", "gpt2", "llama", "vit", "resnet", "mobilenet", "lstm")
CASES = [
    *((name, route) for name in REQUIRED for route in ("export", "trace", "onnx")),
    *((name, route) for name in ("t5", "whisper", "unet", "transformer", "gru") for route in ("export", "trace")),
    *((name, "core") for name in ("bert", "resnet", "unet")),
]
built = functools.cache(build)


@pytest.mark.parametrize(("name", "route"), CASES)
def test_model_matches_torch(name, route):
    model, inputs = built(name)
    want, arrays = as_numpy(model(*inputs)), as_numpy(inputs)
    assert all(np.abs(each).max() > 1e-3 for each in arrays_in(want))
    graph = jit.load(leave(model, inputs, route))
    assert len(graph.inputs) == len(inputs)
    support = op_support(graph)
    assert not support.delegated and not support.opaque
    assert_close(jit.SimpleExecutor(graph)(*arrays), want)

    optimized = jit.optimize(graph)
    assert_close(jit.SimpleExecutor(optimized)(*arrays), want)
    for static in map(jit.StaticExecutor, (graph, optimized)):
        assert_close(static(*arrays), want)
        assert_close(static(*arrays), want)  # the first run measures, and this one uses the arena


@pytest.mark.parametrize("route", ["export", "trace"])
def test_scopes_sources_and_weights(route):
    model, inputs = built("bert")
    graph = jit.load(leave(model, inputs, route))
    weight = graph.node("model.encoder.layer.1.attention.self.query.weight")
    (linear,) = weight.output.users()
    assert (weight.op, linear.op) == ("constant", "aten::linear")
    assert weight.scope == linear.scope == "model/encoder/layer.1/attention/self/query"
    assert linear.source.file.endswith("modeling_bert.py") and "self.query(" in linear.source.text
    assert not {"aten::dropout", "aten::contiguous"} & {node.op for node in jit.optimize(graph).nodes()}


def test_trace_runs_on_other_sizes_and_takes_its_shapes_from_inputs():
    model, inputs = built("llama")
    traced = leave(model, inputs, "trace")
    longer = torch.randint(1, 60, (3, 11)), torch.ones(3, 11, dtype=torch.int64)
    assert_close(jit.SimpleExecutor(jit.load(traced))(*as_numpy(longer)), as_numpy(traced(*longer)))

    fixed = jit.optimize(jit.load(traced, inputs))
    assert not {"aten::size", "aten::Int", "prim::NumToTensor"} & {node.op for node in fixed.nodes()}
    assert str(fixed.outputs[0].type) == "(f32[2,8,64])"


def test_dynamic_shapes():
    model, inputs = built("bert")
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", max=100)}
    graph = jit.load(torch.export.export(model, inputs, dynamic_shapes=((sizes, sizes),)))
    assert graph.outputs[0].shape == (*graph.inputs[0].shape, 32) and isinstance(graph.inputs[0].shape[0], str)
    other = torch.randint(1, 60, (3, 5)), torch.ones(3, 5, dtype=torch.int64)
    assert_close(jit.StaticExecutor(jit.optimize(graph))(*as_numpy(other)), as_numpy(model(*other)))


def test_module_whose_result_holds_a_cache():
    transformers = pytest.importorskip("transformers", reason="the model is one of theirs")
    config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, vocab_size=20, bos_token_id=1, eos_token_id=2)
    model, ids = transformers.GPT2Model(config).eval(), np.array([[1, 2, 3]])
    graph = jit.load(model, {"input_ids": ids})
    assert_close(jit.SimpleExecutor(graph)(input_ids=ids), as_numpy(model(torch.tensor(ids)).last_hidden_state))
