"""Faults that leave the values after them with no likeness, or with the wrong one, are placed all the same."""

import copy

import numpy as np
import pytest

import jitscope as jit
from support.torch_models import nn, torch

F = nn.functional


def compare(a, b, *inputs):
    return jit.compare(a, b, inputs, edge_values=False)


def arrays(model):
    return {name: weight.numpy() for name, weight in model.state_dict().items()}


def line(finding, words):
    return next(each for each in finding.explanation.splitlines() if words in each)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act, self.down = nn.LayerNorm(16), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16)
        nn.init.uniform_(self.norm.weight, 0.5, 1.5)
        nn.init.normal_(self.norm.bias, 0, 0.3)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


@pytest.fixture
def stack():
    torch.manual_seed(0)
    return nn.Sequential(Layer(), Layer(), Layer(), nn.LayerNorm(16)).eval(), torch.randn(2, 6, 16) + 0.5


def in_numpy(model, fault):
    weights = arrays(model)

    def normed(x, name):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def port(x):
        for at in range(3):
            h = normed(x, f"{0 if fault == 'layer' and at == 1 else at}.norm")
            inner = np.tanh(dense(h, f"{at}.up"))
            x = (h if fault == "residual" else x) + dense(inner, f"{at}.down")
        return normed(x, "3")

    return port


def test_a_wrong_residual_is_cited_at_its_own_line_and_not_at_the_norm_that_hides_it(stack):
    finding = compare(stack[0], in_numpy(stack[0], "residual"), stack[1])
    assert (finding.modules[0], finding.cause.kind, finding.cause.is_confirmed) == ("0", "operand", True)
    assert "x = (h if fault" in line(finding, "In Python")
    assert [each[0] for each in finding.later] == ["1", "2"] and "the results agree" in finding.explanation


def test_a_function_that_takes_both_weights_of_another_layer(stack):
    finding = compare(stack[0], in_numpy(stack[0], "layer"), stack[1])
    assert finding.modules[0] == "1.norm" and finding.cause.is_confirmed
    assert "'0.norm.weight'" in finding.headline and "'1.norm.bias' differs too" in finding.explanation


def test_a_layer_that_was_never_loaded_has_all_its_weights_wrong(stack):
    other = copy.deepcopy(stack[0])
    other[1].up.reset_parameters()
    finding = compare(stack[0], other, stack[1])
    assert (finding.modules[0], finding.cause.kind, finding.cause.is_confirmed) == ("1.up", "weight", True)
    assert "never loaded" in finding.headline and "the results agree" in finding.explanation


def test_two_faults_in_a_row_get_a_cause_each(stack):
    other = copy.deepcopy(stack[0])
    other[1].norm.eps = 0.1
    other[1].up.weight.data *= 1.2
    finding = compare(stack[0], other, stack[1])
    assert (finding.modules[0], finding.cause.kind, finding.cause.is_confirmed) == ("1.norm", "number", True)
    assert "1.up has a weight that is scaled by 1.2" in line(finding, "Further on")


def in_torch(model, fault):
    def port(x):
        for at, layer in enumerate(model[:3]):
            h = F.layer_norm(x, (16,), layer.norm.weight, layer.norm.bias)
            before = F.linear(h, layer.up.weight, layer.up.bias)
            made = F.linear(before.tanh(), layer.down.weight, layer.down.bias)
            x = {"dropped": x, "other": before + made, "minus": x - made}[fault] if fault and at == 1 else x + made
        return F.layer_norm(x, (16,))

    return port


@pytest.mark.parametrize(("fault", "kind"), [("dropped", "operand"), ("other", "operand"), ("minus", "function")])
def test_one_fault_in_a_sum_is_blamed_once_on_the_sum(stack, fault, kind):
    finding = compare(stack[0], in_torch(stack[0], fault), stack[1])
    assert (finding.modules[0], finding.cause.kind, finding.cause.is_confirmed) == ("1", kind, True), finding
    assert [node.op for node in finding.before] == ["aten::add"] and not finding.later


def test_a_term_that_the_first_side_lacks(stack):
    finding = compare(in_torch(stack[0], "dropped"), stack[0], stack[1])
    assert (finding.modules[1], finding.cause.kind, finding.cause.is_confirmed) == ("1", "operand", True), finding
    assert "leaves out" in finding.headline and finding.headline.endswith("in the first.")


def test_a_window_that_is_one_short_is_told_by_the_mask_that_is_made_from_it():
    class Windowed(nn.Module):
        def __init__(self, window):
            super().__init__()
            self.window = window

        def forward(self, x):
            places = torch.arange(x.shape[-2])
            return F.scaled_dot_product_attention(x, x, x, places > places[:, None] - self.window)

    finding = compare(Windowed(4), Windowed(3), torch.randn(2, 8, 8, generator=torch.Generator().manual_seed(0)))
    assert "masks 5 elements 3 behind the diagonal only in the second" in finding.headline


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = nn.Linear(32, 32), nn.Linear(32, 16), nn.Linear(32, 16), nn.Linear(32, 32)

    def heads(self, x):
        return (3 * each(x).unflatten(-1, (-1, 8)).transpose(1, 2) for each in (self.q, self.k, self.v))

    def forward(self, x):
        return self.o(F.scaled_dot_product_attention(*self.heads(x), enable_gqa=True).transpose(1, 2).flatten(2))


@pytest.mark.parametrize(("fault", "words"), [("tiled", "tiles its 2 heads of keys"), ("axis", "a softmax axis of -1")])
def test_attention_that_is_written_out_is_held_against_the_one_op(fault, words):
    torch.manual_seed(0)
    model = nn.Sequential(Attention(), nn.Tanh(), nn.Linear(32, 32)).eval()

    def port(x):
        q, k, v = model[0].heads(x)
        k, v = (each.repeat(1, 2, 1, 1) if fault == "tiled" else each.repeat_interleave(2, 1) for each in (k, v))
        weights = (q @ k.mT / 8**0.5).softmax(-2 if fault == "axis" else -1)
        return model[2](model[0].o((weights @ v).transpose(1, 2).flatten(2)).tanh())

    finding = compare(model, port, torch.randn(2, 8, 32))
    assert words in finding.headline and finding.cause.is_confirmed and not finding.later, finding
    assert [node.op for node in finding.before] == ["aten::scaled_dot_product_attention"]


@pytest.mark.parametrize(
    ("convolve", "words"),
    [
        (lambda x, w: F.conv2d(F.pad(x, (0, 2, 0, 2)), w, stride=2), "pads 1 less at the start and 1 more at the end"),
        (lambda x, w: F.conv2d(F.pad(x, (1,) * 4, "reflect"), w, stride=2), "pads by reflection"),
        (lambda x, w: F.conv2d(F.pad(x, (1,) * 4, "replicate"), w, stride=2), "pads by repeating the edge"),
        (lambda x, w: F.conv2d(x, w.flip(2, 3), stride=2, padding=1), "has its kernel flipped"),
    ],
)
def test_a_convolution_that_pads_or_runs_otherwise(convolve, words):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.GELU(), nn.Flatten(), nn.Linear(64, 8)).eval()
    weights = model[0].weight, model[3].weight, model[3].bias
    finding = compare(
        model, lambda x: F.linear(F.gelu(convolve(x, weights[0])).flatten(1), *weights[1:]), torch.randn(2, 3, 8, 8)
    )
    assert words in finding.headline and finding.modules[0] == "0" and not finding.later, finding
    assert "With that undone, the results agree." in finding.explanation


def test_an_op_that_is_added_ahead_of_a_write_in_place():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Linear(16, 16)

        def forward(self, x):
            return self.dense(x).add_(x).relu()

    torch.manual_seed(0)
    other = copy.deepcopy(model := Block())
    other.dense.register_forward_hook(lambda layer, args, result: result.clamp(-0.5, 0.5))
    finding = compare(model, other, torch.randn(8, 16))
    assert (finding.modules[0], finding.cause.kind, finding.cause.is_confirmed) == ("dense", "clipping", True)


def test_a_scale_that_a_norm_hides_is_blamed_and_not_the_sum_that_shows_it(stack):
    model, x = stack

    def port(x):
        return in_torch(model, None)(x.tanh() * 2)

    finding = compare(lambda x: model(x.tanh() * 8), port, x)
    assert [node.op for node in finding.before if node.inputs] == ["aten::mul"] and "8 in" in finding.headline


def test_a_mask_of_minus_infinity_is_no_overflow():
    torch.manual_seed(0)
    x, visible = torch.randn(2, 4, 8, 16), torch.ones(8, 8, dtype=torch.bool).tril()

    def port(x):
        x = x.bfloat16()
        fill = torch.where(visible, 0, torch.scalar_tensor(-torch.inf, dtype=x.dtype))
        return (x @ x.mT * 0.1 + fill).softmax(-1) @ x

    finding = compare(lambda x: F.scaled_dot_product_attention(x, x, x, visible), port, x)
    assert "a scale of 0.25 in the first and 0.1 in the second" in finding.headline


class ShiftedNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(0.3 * torch.randn(16))

    def forward(self, x):
        return x * x.square().mean(-1, keepdim=True).rsqrt() * (1 + self.weight)


@pytest.mark.parametrize("library", [torch, np])
def test_a_port_that_forgets_to_add_one_to_a_weight(library):
    torch.manual_seed(0)
    model = nn.Sequential(ShiftedNorm(), nn.Tanh())
    weight = model[0].weight.detach().clone() if library is torch else model[0].weight.detach().numpy()

    def port(x):
        normed = x / (x * x).mean(-1)[..., None] ** 0.5 * weight
        return library.tanh(normed)

    finding = compare(model, port, torch.randn(8, 16))
    assert "0 has a weight that is 1 smaller" in finding.headline and finding.cause.is_confirmed, finding


@pytest.mark.parametrize("then", [lambda y: F.dropout(y, training=False).tanh(), lambda y: y.view(8, 4, 4).softmax(-1)])
def test_a_result_that_is_moved_about_is_not_blamed_on_the_view_or_the_dropout_after_it(then):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Linear(16, 16)

        def forward(self, x):
            return then(self.dense(x)).sum(0)

    torch.manual_seed(0)
    other = copy.deepcopy(model := Block()).bfloat16()
    other.dense.register_forward_hook(lambda layer, args, result: torch.cat(result.chunk(2, -1)[::-1], -1))
    finding = compare(model, other, torch.randn(8, 16))
    assert finding.modules[0] == "dense" and "swaps the two halves" in finding.headline, finding


def test_a_scaled_weight_in_a_port_is_a_fault_though_the_norm_after_it_hides_it():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 16, bias=False), nn.LayerNorm(16, 1e-12, elementwise_affine=False))
    weight = 1.03 * model[0].weight.detach()
    finding = compare(model, lambda x: F.layer_norm(x @ weight.T, (16,), eps=1e-12), torch.randn(8, 16))
    assert finding.error < 1e-6 and "0 has a weight that is scaled by 1.03" in finding.headline


class Gated(nn.Module):
    """A residual with two norms that do not mind the scale of a row, which wrong partners can hide behind."""

    def __init__(self, share):
        super().__init__()
        self.share = share
        self.first, self.gate, self.up, self.down = (nn.Linear(16, 16, bias=False) for _ in range(4))

    def forward(self, x):
        x = x + 3 * self.first(x)
        h = x * x.pow(2).mean(-1, keepdim=True).rsqrt()
        x = x + self.down(F.silu(self.gate(h)) * self.up(h)) * self.share
        return x * x.pow(2).mean(-1, keepdim=True).rsqrt()


@pytest.mark.parametrize(("fault", "share", "op"), [("sum", 0.02, "aten::mean"), ("dropped", 3.0, "aten::add")])
def test_a_partner_that_fits_only_by_chance_is_not_kept(fault, share, op):
    torch.manual_seed(0)
    model = Gated(share)

    def port(x):
        x = x if fault == "dropped" else x + 3 * model.first(x)
        squares = x.pow(2)
        h = x * (squares.sum(-1, keepdim=True) if fault == "sum" else squares.mean(-1, keepdim=True)).rsqrt()
        x = x + model.down(F.silu(model.gate(h)) * model.up(h)) * model.share
        return x * x.pow(2).mean(-1, keepdim=True).rsqrt()

    finding = compare(model, port, torch.randn(24, 16))
    assert [node.op for node in finding.before] == [op] and finding.cause.is_confirmed and not finding.later, finding


def test_an_op_that_is_added_does_not_take_the_partner_of_a_later_op_with_its_name():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Linear(16, 16)

        def forward(self, x):
            return torch.cat([self.dense(x).tanh(), x], -1)

    torch.manual_seed(0)
    model = nn.Sequential(Block(), nn.Linear(32, 16), Block())
    other = copy.deepcopy(model).bfloat16()
    other[0].dense.register_forward_hook(lambda layer, args, result: torch.cat(result.chunk(2, -1)[::-1], -1))
    finding = compare(model, other, torch.randn(8, 16))
    assert finding.modules[0] == "0.dense" and finding.cause.kind == "order" and not finding.later, finding


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(16, 4, bias=False), nn.ModuleList(nn.Linear(16, 16) for _ in range(4))
        self.normalizes, self.detaches = True, False

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(2, -1)
        weights = weights / weights.sum(-1, keepdim=True) if self.normalizes else weights
        weights, total = weights.detach() if self.detaches else weights, x
        for at, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == at)
            total = total.index_add(0, rows, 3 * expert(x[rows]) * weights[rows, ranks, None])
        return total


@pytest.fixture
def experts():
    torch.manual_seed(0)
    model = nn.Sequential(Experts(), Experts(), Experts())
    return model, copy.deepcopy(model), torch.randn(48, 16)


def test_a_router_with_two_rows_swapped_is_blamed_and_not_its_experts(experts):
    model, other, x = experts
    other[1].router.weight.data = other[1].router.weight.data[[0, 2, 1, 3]]
    finding = compare(model, other, x)
    assert finding.modules[0] == "1.router" and "rows in another order" in finding.headline and not finding.later


def test_a_fault_that_sends_other_rows_to_the_later_experts(experts):
    model, other, x = experts
    for layer in other:
        layer.normalizes = False
    finding = compare(model, lambda x: other(x), x)
    assert finding.modules[0] == "0" and "computes div in the first and nothing" in finding.headline


def test_a_detach_in_every_layer_is_found_in_each(experts):
    model, other, x = experts
    for layer in other:
        layer.detaches = True
    finding = jit.compare(model, other, (x,), backward=True, edge_values=False)
    assert "a detach" in finding.headline and [finding.modules[0], *(each[0] for each in finding.later)] == list("210")


def test_the_gradients_of_a_convolution_with_no_bias_agree_in_bfloat16():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(8, 8, 3, bias=False), nn.BatchNorm2d(8), nn.SiLU(), nn.Conv2d(8, 4, 1)).eval()
    finding = jit.compare(model, copy.deepcopy(model).bfloat16(), (torch.randn(2, 8, 6, 6),), backward=True)
    assert finding.ok, finding
    assert sum(node.op == "aten::convolution_backward" for node in finding.graph.nodes()) == 2


def test_another_order_of_a_pixel_shuffle_is_not_blamed_on_the_sum_after_it():
    class Up(nn.Module):
        def __init__(self):
            super().__init__()
            self.shuffle = nn.PixelShuffle(2)

        def forward(self, x):
            return self.shuffle(x.tanh()) + x[:, :2].repeat(1, 1, 2, 2).sin()

    def port(x):
        squashed = np.tanh(x)
        shuffled = squashed.reshape(2, 2, 2, 2, 6, 6).transpose(0, 3, 4, 1, 5, 2).reshape(2, 2, 12, 12)
        skip = np.sin(np.tile(x[:, :2], (1, 1, 2, 2)))
        return shuffled + skip

    finding = compare(Up(), port, torch.randn(2, 8, 6, 6, generator=torch.Generator().manual_seed(0)))
    assert (finding.modules[0], finding.cause.kind) == ("shuffle", "order") and "shuffled = " in finding.explanation


def test_a_dump_does_not_lend_the_name_of_the_next_module_to_an_op_outside_it():
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.box = nn.Conv2d(4, 4, 1)

        def forward(self, x, counts=True):
            return self.box(F.avg_pool2d(x, 3, 1, 1, count_include_pad=counts))

    torch.manual_seed(0)
    head, x = Head().requires_grad_(False), torch.randn(1, 4, 6, 6)
    finding = compare(head, {"box": head(x, False)}, x)
    assert finding.headline.startswith("Results differ: avg_pool2d has the attribute count_include_pad of True")


def test_one_cast_whose_rounding_is_blown_up_is_named():
    class Waves(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.dtype = nn.Sequential(*(nn.Linear(16, 16) for _ in range(4))), torch.float32

        def forward(self, time):
            rounded = time.to(self.dtype)
            waves = (rounded.float()[:, None] * torch.linspace(0.5, 1, 16)).sin()
            return self.layers(4 * waves.to(self.dtype))

    torch.manual_seed(0)
    other = copy.deepcopy(model := Waves()).bfloat16()
    other.dtype = torch.bfloat16
    finding = compare(model, other, torch.tensor([981, 37, 515, 777]))
    assert finding.cause.kind == "rounding" and finding.is_narrowed and "time.to" in finding.after[-1].source.text


def test_an_activation_that_is_applied_twice_is_not_taken_for_the_next_layers(stack):
    model, x = stack
    other = copy.deepcopy(model).bfloat16()
    for each in (model, other):
        for layer in each[:3]:
            layer.act.forward = lambda x: x.relu().square()
    other[1].act.register_forward_hook(lambda layer, args, result: layer.forward(result))
    finding = compare(model, other, x)
    assert (finding.modules[0], finding.cause.kind) == ("1.act", "function"), finding
