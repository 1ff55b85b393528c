"""jit.precision on torch modules: sites are module paths, and figures are those that torch itself gives."""

import copy

import pytest

import jitscope as jit

torch = pytest.importorskip("torch")
nn = torch.nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(64, 64), nn.ReLU(inplace=True), nn.Linear(64, 64)

    def forward(self, x):
        y = self.down(self.act(self.up(x.reshape(len(x), 64))))
        y += x
        return y


def blocks():
    """One weight of 1.up is so large that it takes all the steps of its row."""
    torch.manual_seed(0)
    model = nn.Sequential(Block(), Block(), Block()).eval().requires_grad_(False)
    model[1].up.weight[:, 3] = 20
    model[0].down.weight[3] = model[0].down.bias[3] = 0
    x = torch.randn(8, 64)
    x[:, 3] = 0
    return model, x


def error_of(a, b, x):
    with torch.no_grad():
        return float((a(x) - b(x)).norm() / a(x).norm())


def dequantized(model, is_quantized, most=127):
    model = copy.deepcopy(model)
    for path, module in model.named_modules():
        if isinstance(module, nn.Linear) and is_quantized(path):
            scale = module.weight.abs().amax(dim=1, keepdim=True).clamp(min=1e-8) / most
            module.weight.copy_((module.weight / scale).round() * scale)
    return model


def with_torchao(form):
    quantization = pytest.importorskip("torchao.quantization")
    configurations = {
        "int8": quantization.Int8WeightOnlyConfig,
        "dynamic int8": quantization.Int8DynamicActivationInt8WeightConfig,
        "int4": lambda: quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(32)),
    }

    def convert(model, is_quantized):
        model = copy.deepcopy(model)
        quantization.quantize_(
            model, configurations[form](), lambda x, path: type(x) is nn.Linear and is_quantized(path)
        )
        return model

    return convert


@pytest.mark.parametrize("form", ["dequantized", "int8", "dynamic int8", "int4"])
def test_each_quantized_module_is_a_site_and_the_excluded_ones_mend_the_model(form):
    convert, (model, x) = dequantized if form == "dequantized" else with_torchao(form), blocks()
    report = jit.precision(model, converted := convert(model, lambda path: True), (x,))
    assert report.executor == "torch" and report.error == pytest.approx(error_of(model, converted, x), rel=1e-3)
    assert sorted(site.name for site in report.sites) == [f"{at}.{name}" for at in range(3) for name in ("down", "up")]
    for site in report.sites:
        assert site.error == pytest.approx(error_of(model, convert(model, site.name.__eq__), x), rel=1e-3)
    top, *others = report.sites
    assert top.name == "1.up" and top.reason.kind == "outlier" and "channel 3 of '1.up.weight'" in str(report)
    assert {site.reason.kind for site in others} == {"rounding"}

    names = report.excluded(goal := report.error / 2)
    assert names == ["1.up"] and error_of(model, convert(model, lambda path: path not in names), x) <= goal
    repaired = torch.as_tensor(jit.SimpleExecutor(report.repair(goal))(x.numpy()))
    assert error_of(model, lambda x: repaired, x) <= goal
    assert "1.up" in repr(jit.show(report))


def test_batches_of_other_shapes_count():
    model, x = blocks()
    converted, more = dequantized(model, lambda path: True), x[:3].flip(0) + 1 - torch.eye(64)[3]
    report = jit.precision(model, converted, (x,), batches=[(more,)])
    assert len(report.sites) == 6
    for site in report.sites[:2]:
        alone = dequantized(model, site.name.__eq__)
        assert site.error == pytest.approx(max(error_of(model, alone, each) for each in (x, more)), rel=1e-3)
    assert report.excluded(report.error / 2) == ["1.up"]


def test_weights_that_are_simply_other_are_not_called_rounding():
    model, x = blocks()
    other = copy.deepcopy(model)
    other[2].up.weight += 0.002 * torch.randn(64, 64)
    assert [(site.name, site.reason.kind) for site in jit.precision(model, other, (x,)).sites] == [
        ("2.up", "other numbers")
    ]


@pytest.mark.parametrize(("name", "dtype"), [("Llama", "bfloat16"), ("T5", "float16"), ("ResNet", "bfloat16")])
def test_a_model_of_transformers_in_half_precision(name, dtype):
    pytest.importorskip("transformers")
    from support.architectures import build

    model, inputs = build(name)  # a text has an attention_mask with padding
    half = copy.deepcopy(model).to(dtype := getattr(torch, dtype))
    report = jit.precision(model, half, inputs)
    with torch.no_grad():
        pairs = zip(model(*inputs), half(*(x.to(dtype) if x.is_floating_point() else x for x in inputs)), strict=True)
        assert report.error == pytest.approx(max(float((a - b).norm() / a.norm()) for a, b in pairs), rel=1e-3)
    modules, names = dict(model.named_modules()), [site.name for site in report.sites]
    products = {path for path, each in modules.items() if isinstance(each, nn.Linear | nn.Conv2d)}
    assert products <= set(names) and len(set(names)) == len(names) and len(set(names) - set(modules)) <= 1
    assert {site.reason.kind for site in report.sites} == {"rounding"} and report.sites[0].error <= 1.5 * report.error
    assert set(report.excluded(report.error * 0.7)) <= set(modules)


def test_only_the_quantized_modules_of_a_transformer_are_sites():
    convert = with_torchao("dynamic int8")
    from support.architectures import build

    model, inputs = build("Albert")  # which calls one layer three times
    report = jit.precision(model, convert(model, lambda path: True), inputs)
    assert {site.name for site in report.sites} == {path for path, x in model.named_modules() if type(x) is nn.Linear}


def test_a_module_that_writes_to_its_input_is_refused_by_name():
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4))
    with pytest.raises(jit.Error, match="writes to 'input'"):
        jit.precision(model, copy.deepcopy(model).bfloat16(), (torch.randn(2, 4),))
