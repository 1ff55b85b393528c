"""`backward=True` in `compare` and `first_nonfinite`."""

import copy

import numpy as np
import pytest

import jitscope as jit
from support.miscompiles import WithBackward
from support.torch_models import nn, torch

X = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))


def net(middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), middle, nn.Linear(8, 3))


class Root(nn.Module):
    def forward(self, h):
        return torch.where(h > 0, h.sqrt(), 0)


class Length(nn.Module):
    def forward(self, h):
        return h.relu().sqrt() + h.mul(0).square().sum(-1, keepdim=True).pow(0.5)


@pytest.mark.parametrize(("middle", "op"), [(Root(), "aten::sqrt"), (Length(), "aten::pow")])
def test_a_nan_gradient_names_its_forward_op_and_the_parameters_that_it_reaches(middle, op):
    model = net(middle)
    finding = jit.first_nonfinite(model, (X,), backward=True)
    assert all(each.grad is None for each in model.parameters())
    assert (finding.node.op, finding.node.scope) == (op, "1") and "return " in finding.node.source.text
    model(X).sum().backward()
    for name, each in model.named_parameters():
        assert (name in str(finding)) == bool(each.grad.isnan().any())
    assert finding.headline.startswith("The outputs are finite")


def test_a_dropped_nan_gets_a_hint_and_finite_gradients_pass():
    finding = jit.first_nonfinite(net(Root()), (X,))
    assert finding.ok and "backward=True" in str(finding)
    assert "backward" not in str(jit.first_nonfinite(net(nn.Tanh()), (X,)))
    assert jit.first_nonfinite(net(nn.Tanh()), (X,), backward=True).headline == "All outputs and gradients are finite."


def test_the_error_of_a_gradient_is_autograds():
    class Loss(nn.Module):
        def __init__(self, middle):
            super().__init__()
            self.net = net(middle)

        def forward(self, x):
            return self.net(x).square().mean()

    a, b = Loss(nn.Tanh()), Loss(WithBackward(nn.Tanh(), lambda _, x, g: g * (1 - x.tanh())))
    a.net[0].weight.grad = kept = torch.ones(8, 6)
    assert jit.compare(a, b, (X,)).ok
    finding = jit.compare(a, b, (X,), backward=True)
    assert a.net[0].weight.grad is kept and kept.eq(1).all() and b.net[0].weight.grad is None
    old, new = (torch.autograd.grad(each(X), each.net[0].weight)[0] for each in (a, b))
    assert finding.metrics["net.0.weight.grad"].error == pytest.approx(float((old - new).norm() / old.norm()), rel=1e-4)
    assert finding.metrics["net.2.weight.grad"].error == 0 and "x.grad" in finding.metrics
    assert finding.modules == ("net.1", "net.1") and "backward of tanh" in str(finding)


class Cut(nn.Module):
    def forward(self, x):
        return x.detach()


def test_a_gradient_that_is_cut_off():
    finding = jit.compare(net(nn.Identity()), net(Cut()), (X,), backward=True)
    assert finding.verdict == "differ" and finding.metrics["0.weight.grad"].error == 1


WRONG = {
    "Bert": ("encoder.layer.1.intermediate.intermediate_act_fn", lambda f, x, g: g * torch.sigmoid(1.702 * x)),
    "Llama": ("model.layers.1.mlp.act_fn", lambda f, x, g: g * torch.sigmoid(x)),
    "GPT2": ("transformer.h.0.mlp.act", lambda f, x, g: g * (x > 0)),
    "T5": ("encoder.block.1.layer.1.DenseReluDense.act", lambda f, x, g: g),
    "ViT": ("pooler.activation", lambda f, x, g: g * (1 - x.tanh() ** 2) * 1.1),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_backward_in_a_transformer(name):
    from support import architectures

    (model, inputs), (path, backward) = architectures.build(name), WRONG[name]
    other = copy.deepcopy(model)
    other.model.set_submodule(path, WithBackward(other.model.get_submodule(path), backward))
    finding = jit.compare(model, other, inputs, backward=True)
    assert finding.modules[0] == f"model.{path}" and finding.is_narrowed, str(finding)


@pytest.mark.parametrize("kind", ["recurrent", "sparse"])
def test_a_model_agrees_with_its_copy_whatever_its_backward_is_handed(kind):
    torch.manual_seed(0)
    model, given = (nn.LSTM(6, 4, 2), X) if kind == "recurrent" else (nn.Embedding(9, 4, sparse=True), torch.arange(5))
    finding = jit.compare(model, copy.deepcopy(model), (given,), backward=True, edge_values=False)
    assert finding.ok and finding.error == 0 and torch.backends.mkldnn.enabled, str(finding)


def test_a_function_that_takes_a_gradient_itself():
    def slope(x):
        return torch.autograd.grad(x.pow(3).sum(), x, create_graph=True)[0]

    assert jit.compare(slope, lambda x: 3 * x * x, (X,), backward=True, edge_values=False).ok
    finding = jit.compare(slope, lambda x: 3 * x * x.detach(), (X,), backward=True)
    assert finding.metrics["x.grad"].error == pytest.approx(0.5)


def test_an_error_of_autograd_is_told():
    def overwriting(x):
        return torch.exp(x).mul_(2)

    with pytest.raises(jit.Error, match="modified by an inplace operation"):
        jit.compare(overwriting, overwriting, (X,), backward=True)


def test_a_nan_from_a_backward_names_its_function():
    finding = jit.first_nonfinite(net(WithBackward(nn.Tanh(), lambda _, x, g: g * x.sqrt())), (X,), backward=True)
    assert "The backward of Function in 1 makes it" in str(finding) and finding.node.op == "aten::tanh"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_copy_in_another_dtype_agrees_though_a_keys_bias_has_no_gradient(dtype):
    from support import architectures

    model, inputs = architectures.build("Bert")
    finding = jit.compare(model, copy.deepcopy(model).to(dtype), inputs, backward=True, edge_values=False)
    assert finding.ok and finding.error > 0 and "key.bias.grad is zero but for rounding" in str(finding.remarks)


@pytest.mark.parametrize("name", ["Llama", "Bloom"])
def test_a_copy_in_float64_agrees_though_it_computes_its_norms_or_softmax_in_float32(name):
    from support import architectures

    model, inputs = architectures.build(name)
    finding = jit.compare(model, copy.deepcopy(model).double(), inputs, backward=True)
    assert finding.ok and 0 < finding.error < 1e-5, str(finding)


def test_a_cut_that_no_operator_shows_is_not_put_down_to_a_layer():
    class Listed(nn.Module):
        def forward(self, x):
            return torch.tensor(x.tolist())

    finding = jit.compare(net(nn.Identity()), net(Listed()), (X,), backward=True)
    assert finding.verdict == "differ" and not finding.is_narrowed and not finding.cause.is_confirmed


def test_a_side_without_gradients_is_refused():
    model = net(nn.Tanh())
    for other in (jit.load(model, (X,)), lambda x: np.tanh(x), torch.export.export(model, (X,))):
        with pytest.raises(jit.Error, match="no gradients"):
            jit.compare(model, other, (X,), backward=True)
    with pytest.raises(jit.Error, match="no output requires one"):
        jit.first_nonfinite(nn.Sequential(nn.Tanh(), Cut()), (X,), backward=True)
