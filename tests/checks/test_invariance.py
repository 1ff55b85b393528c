"""jit.check_invariance, and comparisons of runs whose shapes differ."""

import copy
import importlib

import numpy as np
import pytest

import jitscope as jit

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X = np.random.default_rng(0).standard_normal((5, 6, 4)).astype(np.float32)
MASK = (np.arange(6) < np.array([6, 4, 6, 5, 6])[:, None]).astype(np.float32)


@pytest.fixture
def decoders():
    return importlib.import_module("support.decoders")


def model(signature, body):
    return jit.load(f'<ir_version: 10, opset_import: ["" : 17]> m {signature} {{ {body} }}')


@pytest.mark.parametrize("x", [X, X[:1], X[[0, 0]]])
def test_a_mean_over_the_batch_is_found(x):
    def centred(axis):
        body = f"t = Tanh(x) m = ReduceMean<axes = [{axis}]>(t) c = Sub(t, m) y = Exp(c)"
        return model("(float[N, 6, 4] x) => (float[N, 6, 4] y)", body)

    finding = jit.check_invariance(centred(0), (x,))
    assert (finding.verdict, finding.node.op) == ("differ", "onnx::ReduceMean") and finding.is_narrowed
    assert finding.headline.startswith("Results depend on the batch") and finding.cause.kind != "kernel"
    assert jit.check_invariance(centred(1), (x,))


def test_a_row_that_reads_the_one_before_is_found_with_one_row_given():
    finding = jit.check_invariance(lambda x: np.cumsum(x, axis=0), (X[:1],), "batch")
    assert finding.verdict == "differ" and "the last of 3" in str(finding)


def test_a_mean_that_counts_the_padding_is_found():
    def sound(x, mask):
        return (np.tanh(x) * mask[:, :, None]).sum(axis=1) / mask.sum(axis=1)[:, None]

    def wrong(x, mask):
        return (np.cos(x) * mask[:, :, None]).mean(axis=1)

    assert jit.check_invariance(jit.script(sound), (X, MASK), ["batch", "padding"])
    finding = jit.check_invariance(jit.script(wrong), (X, MASK))
    assert "padding on the right" in finding.headline and finding.node.op == "mean"
    assert finding.error == pytest.approx(1 - 4 / 7, rel=1e-5)


def test_a_kind_that_cannot_be_tried_is_named_with_its_reason():
    fixed = model("(float[5, 6, 4] x) => (float[5, 6, 4] y)", "y = Tanh(x)")
    finding = jit.check_invariance(fixed, (X,))
    assert finding.verdict == "unknown" and "'x' has a fixed batch size of 5" in str(finding)
    finding = jit.check_invariance(np.tanh, (X,))
    assert finding.ok and "Padding could not be tried: no input is a mask" in str(finding)
    assert jit.check_invariance(np.tanh, (X,), ["batch", "cache"]).verdict == "unknown"
    finding = jit.check_invariance(lambda x: x.reshape(5, 24), (X,))
    assert finding.verdict == "unknown" and "with row 0 alone, the model fails" in str(finding)
    with pytest.raises(jit.Error, match="Did you mean 'padding'"):
        jit.check_invariance(np.tanh, (X,), "pading")


def test_rounding_that_differs_with_the_batch_is_said_to_be_that():
    finding = jit.check_invariance(lambda x: np.tanh(x) * np.float32(1 + 2e-7 * (len(x) > 1)), (X,))
    assert finding.ok and 0 < finding.error < 1e-6 and "Rounding differs with the batch's size" in str(finding)


def test_left_padding_without_positions_is_placed_in_the_position_embedding(decoders):
    gpt, ids = decoders.tiny("GPT2"), decoders.PROMPT["input_ids"]
    finding = jit.check_invariance(gpt, (ids,))
    assert "padding on the left" in finding.headline and finding.modules == ("transformer.wpe",) * 2
    padded = {name: decoders.nn.functional.pad(x, (3, 0)) for name, x in decoders.PROMPT.items()}
    old, new = gpt(ids).logits, gpt(**padded).logits[:, 3:]
    assert finding.metrics["logits"].error == pytest.approx(((old - new).norm() / old.norm()).item(), rel=1e-4)
    assert jit.check_invariance(gpt, decoders.PROMPT | {"position_ids": decoders.torch.arange(5)[None]})
    for first, second in ((decoders.PROMPT, padded), (padded, decoders.PROMPT)):
        assert jit.compare(gpt, gpt, first, inputs_b=second).modules[0] == "transformer.wpe"

    def padding(count):
        def pad(x):
            return decoders.nn.functional.pad(x, (count, 0))

        return lambda ids: gpt(pad(ids), attention_mask=pad(ids > 0), use_cache=False).logits[:, count:]

    assert jit.compare(padding(0), padding(3), (ids,)).modules[0] == "transformer.wpe"


def test_rotary_positions_may_shift_and_hide_no_fault(decoders):
    llama = decoders.tiny("Llama")
    assert jit.check_invariance(llama, decoders.PROMPT | {"use_cache": True}, ["batch", "padding", "cache"])
    assert jit.check_invariance(decoders.exported(llama), {"input_ids": decoders.PROMPT["input_ids"]}, "padding")
    assert jit.check_invariance(copy.deepcopy(llama).bfloat16(), decoders.PROMPT, "padding")
    llama.model.layers[1].mlp.act_fn.forward = lambda h: h.cumsum(1)
    for kind in ("padding", "cache"):
        finding = jit.check_invariance(llama, decoders.PROMPT, kind)
        assert kind in finding.headline and finding.modules[0].endswith("model.layers.1.mlp.act_fn")


def test_the_cache_of_an_export_is_held_against_its_own_whole_run(decoders):
    gpt = decoders.tiny("GPT2")
    assert jit.check_invariance(decoders.exported(gpt), decoders.PROMPT, ["batch", "padding", "cache"])
    finding = jit.check_invariance(decoders.exported(gpt, "mask"), decoders.PROMPT)
    assert "the cache" in finding.headline and "transformer.h.1" in finding.modules[0]


@pytest.mark.parametrize("name", ["past", "memory"])
def test_an_empty_cache_is_filled_with_no_generate(name):
    pytest.importorskip("torch")
    from support.exports import export, nn, torch

    class Step(nn.Module):
        def __init__(self, counts_past):
            super().__init__()
            self.counts_past = counts_past

        def forward(self, x, mask, past):
            positions = torch.arange(x.shape[1]) + (past.shape[1] if self.counts_past else 0)
            keys = torch.cat([past, x + positions[:, None].sin()], 1)
            return (keys * mask[:, :, None]).sum(1)

    inputs = torch.tensor(X[:1]), torch.ones(1, 6), torch.zeros(1, 0, 4)
    options = {"input_names": ["x", "mask", name], "dynamic_axes": {"x": [1], "mask": [1], name: [1]}}
    sound, wrong = (export(Step(each), inputs, False, **options) for each in (True, False))
    assert jit.compare(Step(True), sound, inputs)
    finding = jit.compare(Step(True), wrong, inputs)
    assert finding.verdict == "differ" and [x.shape[1] for x in finding.inputs] == [6, 9, 3]


def test_rotary_positions_are_not_blamed_for_an_attention_that_ignores_its_mask(decoders):
    llama = decoders.tiny("Llama")
    llama.model.layers[1].self_attn.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"attention_mask": None}), with_kwargs=True
    )
    finding = jit.check_invariance(llama, (decoders.PROMPT["input_ids"],), "padding")
    assert "layers.1.self_attn" in finding.modules[0], finding


def test_dropout_that_is_switched_on_leaves_the_answer_unknown():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5))
    finding = jit.check_invariance(model, (torch.linspace(-1, 1, 32).view(4, 8),))
    assert (finding.verdict, finding.cause.kind, finding.modules[0]) == ("unknown", "randomness", "1")
