"""A quick slice of benchmarks/architectures.py, and faults that are smaller in the outputs than rounding is."""

import copy

import pytest

import jitscope as jit
from support import architectures, exports
from support.ports import PORTS
from support.torch_models import nn, torch

KINDS = {kind.name: kind for kind in architectures.KINDS}


def narrowed(model):
    return copy.deepcopy(model).to(torch.bfloat16)


@pytest.mark.parametrize(
    ("name", "form", "kind"),
    [
        ("GPT2", PORTS["GPT2"], "weight transposed"),
        ("Llama", PORTS["Llama"], "attention's scale"),
        ("Bert", PORTS["Bert"], "activation"),
        ("OPT", PORTS["OPT"], "epsilon"),
        ("ConvNext", PORTS["ConvNext"], "weight times 1.03"),
        ("Llama", narrowed, "weight times 1.03"),
        ("Mixtral", narrowed, "attention's scale"),
    ],
)
def test_a_sound_form_passes_and_a_fault_is_placed_with_its_cause(name, form, kind):
    model, inputs = architectures.build(name)
    sound = jit.compare(model, form(model), inputs, edge_values=False)
    assert sound.ok or sound.cause.kind == "rounding", sound
    faulty, module = architectures.plant(model, inputs, KINDS[kind], 0)
    finding = jit.compare(model, form(faulty), inputs, edge_values=False)
    assert architectures.is_placed(finding, module), finding
    assert finding.cause.kind in KINDS[kind].causes and finding.cause.is_confirmed and not finding.later, finding


def test_a_fault_is_found_between_two_bfloat16_models_whose_residual_is_huge():
    model, inputs = architectures.build("Llama")
    model.model.model.embed_tokens.weight.data[:, 5] = 300
    a = narrowed(model)
    b = copy.deepcopy(a)
    b.model.model.layers[1].self_attn.scaling *= 1.1
    for layer in (*a.model.model.layers, *b.model.model.layers):
        layer.input_layernorm.weight.data *= 60
        layer.input_layernorm.weight.data[5] = 0
    finding = jit.compare(a, b, inputs, edge_values=False)
    assert finding.error < 0.05 and finding.modules[0] == "model.model.layers.1.self_attn"


@pytest.mark.parametrize("fault", ["align_corners", "weight"])
def test_a_fault_that_pooling_averages_out_is_no_rounding(fault):
    pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    first, second = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
    upsample = nn.Upsample(scale_factor=2, mode="bilinear")
    model = nn.Sequential(first, nn.ReLU(), upsample, second, nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()
    faulty, inputs = copy.deepcopy(model), (torch.randn(2, 3, 16, 16),)
    if fault == "weight":
        faulty[0].weight.data *= 1.01
    else:
        faulty[2].align_corners = True
    finding = jit.compare(model, exports.export(faulty, inputs, False), inputs, executor=("torch", "onnxruntime"))
    assert finding.is_narrowed and finding.modules[0] == ("0" if fault == "weight" else "2")
    assert finding.cause.kind == ("weight" if fault == "weight" else "number")


def test_a_weight_that_is_folded_into_a_convolution_is_named_and_the_module_stays_as_it_was():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 1)).eval()
    architectures.enliven(model)
    faulty, inputs, before = copy.deepcopy(model), (torch.randn(2, 3, 8, 8),), copy.deepcopy(model.state_dict())
    faulty[0].weight.data *= 1.03
    finding = jit.compare(model, exports.export(faulty, inputs, False), inputs, edge_values=False)
    assert finding.headline == "Results differ: the module 0 has a weight that is scaled by 1.03 in ONNX."
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    faulty = copy.deepcopy(model)
    faulty[1].eps = 0.01
    finding = jit.compare(model, exports.export(faulty, inputs, False), inputs, edge_values=False)
    assert finding.headline == "Results differ: the module 1 (0) has an epsilon of 1e-05 in torch and 0.01 in ONNX."


def test_a_norm_with_other_groups_is_blamed_and_not_the_convolution_before_it():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 8, 1)).eval()
    faulty, inputs = copy.deepcopy(model), (torch.randn(2, 3, 8, 8),)
    faulty[1].num_groups = 4
    assert jit.compare(model, exports.export(faulty, inputs, False), inputs).modules[0] == "1"


def test_a_state_that_stays_in_float32_beside_its_bfloat16_copy_is_no_fault():
    model, inputs = architectures.build("Mamba")
    assert jit.compare(model, narrowed(model), inputs, edge_values=False).verdict == "agree"
