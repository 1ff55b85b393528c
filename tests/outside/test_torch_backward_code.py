"""Faults in a model's own backward: custom functions, hooks, checkpoints, and gradients that are cut off."""

import copy

import pytest

import jitscope as jit
from jitscope.checks.report.module_table import module_tree
from support.torch_models import nn, torch

X = torch.randn(4, 8, generator=torch.Generator().manual_seed(1))


class Mix(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, p, q):
        return self.function(p, q)


class Net(nn.Module):
    """`mix` is a module, unless it is `inline`. With `shared`, other ops read its operands too."""

    def __init__(self, mix, layout="module"):
        super().__init__()
        torch.manual_seed(0)
        self.left, self.right, self.last = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.mix, self.is_shared = mix if layout == "inline" else Mix(mix), layout == "shared"

    def forward(self, x):
        p, q = self.left(x), self.right(x)
        mixed = self.mix(p, q)
        return self.last(mixed + p.sin() + q if self.is_shared else mixed)


def custom(backward, forward=torch.mul):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(p, q):
            return forward(p, q)

        @staticmethod
        def setup_context(context, inputs, output):
            context.save_for_backward(*inputs)

        @staticmethod
        def backward(context, *gradients):
            return backward(*context.saved_tensors, *gradients)

    return lambda p, q: Custom.apply(p, q)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


class InPlaceExp(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x.exp_())
        context.save_for_backward(x)
        return x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, gradient):
        return gradient * context.saved_tensors[0].log()


@torch.library.custom_op("jitscope_tests::product", mutates_args=())
def product(p: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
    return p * q


product.register_autograd(
    lambda context, g: (g * context.saved_tensors[1], 2 * g * context.saved_tensors[0]),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def halve(gradient):
    return gradient / 2


def hooked(p, q):
    (result := p * q).register_hook(halve)
    return result


def both_ways(p, q):
    return p + q, p - q


def joined(function):
    return lambda p, q: torch.atan2(*function(p, q))


def checkpointed(function):
    return lambda p, q: torch.utils.checkpoint.checkpoint(function, p, q, use_reentrant=False)


def counting(p, q):
    """Its recomputation has another factor."""
    factors = iter((1.0, 2.0))
    return checkpointed(lambda p, q: (p * next(factors)).tanh() * q)(p, q)


def through_numpy(p, q, g):
    return (torch.from_numpy(g.numpy() * q.detach().numpy()),) * 2


def without_grad(p, q):
    with torch.no_grad():
        factor = q.tanh()
    return p * factor


RIGHT, SWAPPED = custom(lambda p, q, g: (g * q, g * p)), custom(lambda p, q, g: (g * p, g * q))
WRONG = {
    "swapped": (torch.mul, SWAPPED, "the backward of Custom"),
    "both custom": (RIGHT, SWAPPED, "the backward of Custom"),
    "passed on": (torch.sub, custom(lambda p, q, g: (g, g), torch.sub), "the backward of Custom"),
    "two outputs": (joined(both_ways), joined(custom(lambda p, q, g, h: (g + h,) * 2, both_ways)), "of Custom"),
    "numpy": (torch.mul, custom(through_numpy), "the backward of Custom"),
    "identity": (torch.mul, lambda p, q: Reversal.apply(p) * q, "the backward of Reversal"),
    "in place": (lambda p, q: (p * q).exp(), lambda p, q: InPlaceExp.apply(p * q), "the backward of InPlaceExp"),
    "operator": (torch.mul, product, "the backward of jitscope_tests::product"),
    "hook": (torch.mul, hooked, "the gradient hook halve"),
    "in a checkpoint": (torch.mul, checkpointed(SWAPPED), "the backward of Custom"),
    "recomputed": (lambda p, q: p.tanh() * q, counting, "the recomputation of a checkpoint"),
}
CUT = {
    "def backward": (torch.mul, custom(lambda p, q, g: (g * q, None)), "a None from the backward of Custom"),
    "p * q.detach()": (torch.mul, lambda p, q: p * q.detach(), "a detach"),
    "numpy()": (torch.mul, lambda p, q: p * torch.from_numpy(q.detach().numpy()), "a detach"),
    "item()": (lambda p, q: p * q.mean(), lambda p, q: p * q.mean().item(), "its conversion to a number"),
    "factor = q.tanh()": (lambda p, q: p * q.tanh(), without_grad, "torch.no_grad()"),
}
"""By a part of the line that cuts the gradient off."""
LAYOUTS = pytest.mark.parametrize("layout", ["module", "inline", "shared"])


def compare(one, other, layout="module"):
    return jit.compare(Net(one, layout), Net(other, layout), (X,), backward=True, edge_values=False)


@LAYOUTS
@pytest.mark.parametrize("name", WRONG)
def test_wrong_code_is_named_with_its_module_on_either_side(name, layout):
    right, wrong, subject = WRONG[name]
    for finding in (compare(right, wrong, layout), compare(wrong, right, layout)):
        assert finding.headline.startswith("Gradients differ") and subject in finding.headline, str(finding)
        assert finding.modules == ("" if layout == "inline" else "mix",) * 2 and finding.is_narrowed
        assert not finding.later and "With that undone, the error" not in str(finding)


@pytest.mark.parametrize("how", ["eager", "bfloat16", "compiled"])
def test_swapped_gradients_are_told_as_that(how):
    other = Net(SWAPPED, "shared").to(torch.bfloat16 if how == "bfloat16" else torch.float32)
    other = torch.compile(other, backend="aot_eager") if how == "compiled" else other
    finding = jit.compare(Net(torch.mul, "shared"), other, (X,), backward=True)
    assert finding.cause.kind == "operand" and finding.cause.is_confirmed and "swapped" in str(finding.cause)
    assert finding.modules == ("mix", "mix") and "g * p, g * q" in finding.after[-1].source.text
    assert "With that undone, the results agree." in str(finding) and "Custom.apply(p, q)" in str(finding)
    assert finding.executors[1] == ("torch.compile" if how == "compiled" else "torch")


@LAYOUTS
@pytest.mark.parametrize("line", CUT)
def test_a_gradient_that_is_cut_off_is_told_with_its_line(line, layout):
    whole, cut, by = CUT[line]
    for finding, side in ((compare(whole, cut, layout), "second"), (compare(cut, whole, layout), "first")):
        assert f"passes no gradient back in the {side}, because of {by}" in finding.headline, str(finding)
        assert finding.modules == ("" if layout == "inline" else "mix",) * 2 and finding.cause.is_confirmed
        assert line in finding.cause.source.text and "NaN" not in str(finding) and not finding.later


def test_a_detached_output_and_a_detached_weight():
    finding = jit.compare(lambda x: (x.sin(), x.cos()), lambda x: (x.sin(), x.cos().detach()), (X,), backward=True)
    assert "cos passes no gradient back" in finding.headline
    other = Net(torch.mul)
    other.left.forward = lambda x: nn.functional.linear(x, other.left.weight.detach(), other.left.bias)
    finding = jit.compare(Net(torch.mul), other, (X,), backward=True)
    assert finding.modules == ("left", "left") and "a detach" in finding.headline


def test_hooks_on_a_module_and_on_a_parameter():
    other = Net(torch.mul)
    other.mix.register_full_backward_hook(lambda module, made, given: None)
    assert jit.compare(Net(torch.mul), other, (X,), backward=True).ok
    with other.left.weight.register_hook(halve):
        finding = jit.compare(Net(torch.mul), other, (X,), backward=True)
    assert finding.modules == ("left", "left") and "hook halve" in finding.headline
    other.mix.register_full_backward_hook(lambda module, made, given: (made[0] * 2, made[1]))
    finding = jit.compare(Net(torch.mul), other, (X,), backward=True)
    assert finding.modules == ("mix", "mix") and "2 times as large" in finding.headline


def centred(p, q):
    mean = p.mean(-1, keepdim=True)
    return (p - mean) / ((p - mean) ** 2).mean(-1, keepdim=True).sqrt() * q


def by_moments(p, q):
    """The gradient of its mean is truly another, and those of `p` and `q` are not."""
    mean = p.mean(-1, keepdim=True)
    return (p - mean) / ((p * p).mean(-1, keepdim=True) - mean * mean).sqrt() * q


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("pair", [(torch.mul, RIGHT), (torch.mul, checkpointed(torch.mul)), (centred, by_moments)])
def test_sound_code_agrees(pair, dtype):
    finding = jit.compare(Net(pair[0], "shared"), Net(pair[1], "shared").to(dtype), (X,), backward=True)
    assert finding.ok, str(finding)


class Projection(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, is_wrong):
        context.save_for_backward(x, weight)
        context.is_wrong = is_wrong
        return x @ weight.T

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return gradient @ (weight.T if context.is_wrong else weight), gradient.flatten(0, -2).T @ x.flatten(0, -2), None


def test_one_wrong_use_among_many_in_a_transformer():
    from support import architectures

    (model, inputs), guilty = architectures.build("Llama"), "model.model.layers.1.self_attn.q_proj"
    other = copy.deepcopy(model)
    for path, each in other.named_modules():
        if isinstance(each, nn.Linear):
            each.forward = lambda x, each=each, path=path: Projection.apply(x, each.weight, path == guilty)
    finding = jit.compare(model, other, inputs, backward=True)
    assert finding.modules == (guilty, guilty) and "transposed" in str(finding.cause)
    assert "With that undone, the results agree." in str(finding)


def test_the_table_by_module_tells_the_backward_from_the_forward():
    finding = compare(torch.mul, SWAPPED)
    rows = module_tree(finding.depth)
    assert [row.label for row in rows[:5]] == ["left", "right", "mix", "last", "last, backward"]
    assert [row.label for row in rows if row.stands_out] == ["mix, backward"]
    assert finding.backward[finding.before[-1]].op == "aten::mul"
