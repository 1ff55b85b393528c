"""Modules with higher-order ops and with tensor subclasses."""

import copy
import re

import pytest

import jitscope as jit
from support.torch_models import nn, torch

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.randn(4, 32, generator=torch.Generator().manual_seed(0)).abs()


class Cond(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: (x * self.scale).sin(), lambda x: x.cos(), (x,))


class Loop(Cond):
    def forward(self, x):
        return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * self.scale), (torch.tensor(0), x))[1]


class Flex(Cond):
    def forward(self, x):
        from torch.nn.attention.flex_attention import flex_attention

        query, scale = x[None, None] / 4, self.scale
        return flex_attention(query, query, query, lambda score, batch, head, row, column: score * scale)


@pytest.mark.parametrize("kind", [Cond, Loop, Flex])
def test_a_higher_order_op_is_looked_into_and_works_afterwards(kind):
    a, b = kind(2.0), kind(9.0)
    assert jit.compare(a, a, (X,), edge_values=False).ok
    finding = jit.compare(a, b, (X,))
    assert "scale" in finding.node.source.text and re.search(r"\b2\b.*\b9\b", finding.headline), str(finding)
    assert finding.error == pytest.approx(float((a(X) - b(X)).norm() / a(X).norm()), rel=1e-4)
    assert jit.compare(a, torch.compile(a, backend="aot_eager"), (X,), edge_values=False).ok


def test_the_gradient_through_a_cond():
    a, b = Cond(2.0), Cond(3.0)
    old, new = (scale * torch.cos(X * scale) for scale in (2, 3))
    finding = jit.compare(lambda x: a(x).sum(), lambda x: b(x).sum(), (X,), backward=True)
    assert finding.metrics["x.grad"].error == pytest.approx(float((old - new).norm() / old.norm()), rel=1e-4)


class Halved(torch.Tensor):
    """Holds twice its numbers, and knows no composite operator."""

    @staticmethod
    def __new__(cls, twice):
        return torch.Tensor._make_wrapper_subclass(cls, twice.shape, dtype=twice.dtype)

    def __init__(self, twice):
        self.twice = twice

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.detach.default:
            return Halved(args[0].twice)
        assert func is torch.ops.aten.t.default
        return args[0].twice.t() / 2


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4)).eval()


@pytest.mark.parametrize("factor", [2, 3])
def test_a_weight_that_is_a_tensor_subclass(factor):
    other = layers()
    other[2].weight = nn.Parameter(Halved(other[2].weight.data * factor), requires_grad=False)
    finding = jit.compare(layers(), other, (X,), edge_values=False)
    assert finding.ok if factor == 2 else finding.modules == ("2", "2")


def test_a_model_of_torchao():
    quantization = pytest.importorskip("torchao.quantization")
    model = layers()
    quantization.quantize_(other := copy.deepcopy(model), quantization.Int8WeightOnlyConfig())
    with torch.no_grad():
        error = float((model(X) - other(X)).norm() / model(X).norm())
    assert jit.compare(model, other, (X,), edge_values=False).error == pytest.approx(error, rel=1e-3)


def test_the_casts_of_an_ambient_autocast_are_in_each_run():
    other = layers()
    other[2].bias.data += 1
    with torch.autocast("cpu", torch.bfloat16):
        finding = jit.compare(layers(), other, (X,), edge_values=False)
    assert finding.modules == ("2", "2") and finding.matched[0] >= 4 and finding.cause.kind != "rounding", str(finding)
