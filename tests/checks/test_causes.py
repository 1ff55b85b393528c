"""A port of one block has one fault. The cause is named, and confirmed by undoing it."""

import pytest

import jitscope as jit
from support.torch_models import nn, torch

F = nn.functional
WIDTH, HEADS, LENGTH = 32, 4, 10


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.o, self.gate, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(7))
        self.register_buffer("frequencies", 10000 ** -(torch.arange(4) / 4))

    def forward(self, x):
        h = self.norm(x)
        q, k, v = (each(h).view(2, LENGTH, HEADS, -1).transpose(1, 2) for each in (self.q, self.k, self.v))
        angles = torch.arange(LENGTH)[:, None] * self.frequencies
        q, k = (rotate(each, angles) for each in (q, k))
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.o(heads.transpose(1, 2).reshape(2, LENGTH, WIDTH))
        h = self.second_norm(x)
        return x + self.down(F.gelu(self.gate(h)) * self.up(h))


def rotate(x, angles):
    first, second = x.chunk(2, -1)
    return torch.cat([first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1)


class Port(nn.Module):
    """The same block in other ops, with one fault."""

    def __init__(self, block, fault):
        super().__init__()
        self.fault = fault
        for name, weight in block.named_parameters():
            setattr(self, name.replace(".", "_"), nn.Parameter(weight.detach().clone()))
        self.register_buffer("frequencies", (500000 if fault == "base" else 10000) ** -(torch.arange(4) / 4))
        changed = {
            "transposed": self.o_weight.T,
            "scaled": self.o_weight * 2,
            "rows": self.o_weight.flip(0),
            "another layer's": self.down_weight,
            "never loaded": torch.randn(WIDTH, WIDTH) * 0.02,
        }
        self.o_weight = nn.Parameter(changed.get(fault, self.o_weight).detach().contiguous())

    def dense(self, x, name):
        product = x @ getattr(self, f"{name}_weight").T
        return product if (self.fault, name) == ("bias", "up") else product + getattr(self, f"{name}_bias")

    def normed(self, x, name):
        variance = x.var(-1, keepdim=True, correction=int((self.fault, name) == ("variance", "norm")))
        epsilon = 0.1 if (self.fault, name) == ("epsilon", "norm") else 1e-5
        x = (x - x.mean(-1, keepdim=True)) / (variance + epsilon).sqrt()
        return x * getattr(self, f"{name}_weight") + getattr(self, f"{name}_bias")

    def forward(self, x):
        fault, h = self.fault, self.normed(x, "norm")
        q, k, v = (self.dense(h, name).view(2, LENGTH, HEADS, -1).permute(0, 2, 1, 3) for name in "qkv")
        angles = torch.outer(torch.arange(LENGTH), self.frequencies)
        scores = rotate(q, angles) @ rotate(k, angles).mT * (0.5 if fault == "scale" else 8**-0.5)
        visible = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril()
        visible = {"no mask": visible | True, "window": visible.triu(2 - LENGTH)}.get(fault, visible)
        heads = scores.masked_fill(~visible, -torch.inf).softmax(-1) @ v
        heads = heads if fault == "heads" else heads.permute(0, 2, 1, 3)
        x = (h if fault == "residual" else x) + self.dense(heads.reshape(2, LENGTH, WIDTH), "o")
        h = self.normed(x, "second_norm")
        gate, up = (self.dense(h, name) for name in ("gate", "up")[:: -1 if fault == "swapped" else 1])
        gate = (
            {"tanh": F.gelu(gate, approximate="tanh"), "silu": F.silu(gate)}[fault]
            if fault in ("tanh", "silu")
            else F.gelu(gate)
        )
        gated = (gate * up).clamp(-1, 1) if fault == "clamp" else gate * up
        return x + self.dense(gated, "down")


@pytest.fixture(scope="module")
def block():
    torch.manual_seed(0)
    made = Block().eval()
    for weight in made.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    return made, (torch.randn(2, LENGTH, WIDTH),)


def test_the_sound_port_agrees(block):
    assert jit.compare(block[0], Port(block[0], ""), block[1]).verdict == "agree"


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("epsilon", "number", "norm has an epsilon of 1e-05 in the first and 0.1 in the second"),
        ("scale", "number", "a scale of 0.3536 in the first and 0.5 in the second"),
        ("base", "number", "a base of"),
        ("transposed", "weight", "o has a weight that is transposed"),
        ("scaled", "weight", "is scaled by 2"),
        ("rows", "weight", "rows in another order"),
        ("another layer's", "weight", "down.weight"),
        ("never loaded", "weight", "o has a weight that"),
        ("heads", "order", "the same numbers in another order"),
        ("tanh", "function", "exact GELU in the first and tanh GELU in the second"),
        ("silu", "function", "exact GELU in the first and SiLU in the second"),
        ("variance", "function", "a biased variance in the first and an unbiased variance in the second"),
        ("swapped", "operand", "swapped"),
        ("residual", "operand", "reads the result of norm in place of 'x'"),
        ("bias", "operand", "leaves out 'up.bias'"),
        ("clamp", "clipping", "to [-1, 1] in the second"),
        ("no mask", "mask", "only in the first"),
        ("window", "mask", "only in the second"),
    ],
)
def test_the_cause_is_named_and_confirmed(block, fault, kind, words):
    finding = jit.compare(block[0], Port(block[0], fault), block[1], edge_values=False)
    assert (finding.cause.kind, finding.cause.is_confirmed) == (kind, True), finding
    assert words in finding.headline and len(finding.headline) <= 160
    assert "With that undone, the results agree." in finding.explanation


def test_a_fault_in_every_layer_is_said_once(block):
    a, b = nn.Sequential(*[block[0]] * 3), nn.ModuleList([Port(block[0], "silu") for _ in range(3)])
    finding = jit.compare(a, lambda x: b[2](b[1](b[0](x))), block[1], edge_values=False)
    assert "The same holds in 2 more places" in finding.explanation and "Further on" not in finding.explanation
    assert "With that undone, the results agree." in finding.explanation


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda y: y + y.new_tensor([0.5] * WIDTH), "0.5"),
        (lambda y: y * (torch.arange(WIDTH) != 7), "7"),
        (lambda y: y.roll(1, 1), "one position"),
    ],
)
def test_where_no_cause_fits_the_difference_is_described(block, change, words):
    layer = block[0].q
    finding = jit.compare(layer, {"output": change(layer(*block[1])).detach()}, block[1])
    assert words in str(finding.cause), finding
