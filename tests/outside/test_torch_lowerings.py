"""Faults that are planted in Inductor's lowerings, in models of transformers."""

import pytest

import jitscope as jit
from support import architectures
from support.miscompiles import aten, lowered_as, needs_compiler
from support.torch_models import nn, torch

pytestmark = [needs_compiler, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

FAULTS = {
    "T5": (torch.float32, aten.relu, aten.abs, "encoder.block.0.layer.1.DenseReluDense.act"),
    "GPT2": (torch.float32, aten.tanh, aten.erf, "transformer.h.0.mlp.act"),
    "Llama": (torch.float32, aten.neg, aten.abs, "model.layers.0.self_attn"),
    "ViT": (torch.float32, aten.rsqrt, aten.reciprocal, "layers.0.layernorm_before"),
    "Bert": (torch.bfloat16, aten.erf, aten.tanh, "encoder.layer.0.intermediate.intermediate_act_fn"),
}


def one_layer(name):
    """Each kernel takes seconds to compile."""
    model, inputs = architectures.build(name)
    for path, each in list(model.named_modules()):
        if isinstance(each, nn.ModuleList) and ".0." not in path:
            del each[0 if "decoder" in path else 1 :]
    return model.to(FAULTS[name][0]), inputs


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.mark.parametrize("name", FAULTS)
def test_a_sound_compiled_model_agrees(name):
    model, inputs = one_layer(name)
    finding = jit.compare(model, torch.compile(model), inputs, edge_values=False)
    assert finding.ok and finding.matched[0] >= 8, str(finding)


@pytest.mark.parametrize("name", FAULTS)
def test_a_wrong_lowering_is_placed_with_a_setting_that_avoids_it(name):
    (model, inputs), (_, op, other, path) = one_layer(name), FAULTS[name]
    with lowered_as(op.default, other.default):
        finding = jit.compare(model, torch.compile(model), inputs, edge_values=False)
    assert finding.modules[0] == f"model.{path}" and finding.cause.kind == "kernel", str(finding)
    assert f"make_fallback(torch.ops.{op.default})" in finding.cause.setting and finding.cause.generated.code
