"""jit.compare with generate=, on tiny models of transformers and their exports."""

import copy
import functools

import pytest

import jitscope as jit
from support.decoders import PROMPT, exported, layers_of, merged, nn, tiny, torch
from support.exports import export

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
model_of = functools.cache(tiny)
PADDED = {
    "input_ids": torch.tensor([[0, 0, 40, 8, 33], [5, 17, 9, 21, 60]]),
    "attention_mask": torch.tensor([[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]]),
}


def pair(name, fault=None):
    model = model_of(name)
    if not model.config.is_encoder_decoder:
        return model, exported(model, fault), PROMPT
    prompt = {"input_features": torch.linspace(-9, 9, 160).sin().view(1, 8, 20)} if name == "Whisper" else PROMPT
    encoded = model.get_encoder()(**prompt)[0].detach()
    first = exported(model, encoded=encoded, with_past=False)
    return model, merged(first, exported(model, fault, encoded=encoded, prompt_length=1)), prompt


def own_tokens(model, prompt, steps):
    """What transformers itself generates, a list for each step."""
    settings = {"max_new_tokens": steps, "do_sample": False, "eos_token_id": None}
    return [tuple(each) for each in model.generate(**prompt, **settings)[:, -steps:].T.tolist()]


@pytest.mark.parametrize("name", ["Llama", "T5"])
def test_a_sound_export_agrees_on_the_tokens_that_transformers_generates(name):
    pytest.importorskip("onnxruntime")
    model, onnx, prompt = pair(name)
    finding = jit.compare(model, onnx, prompt, generate=32, executor=(None, "onnxruntime"))
    assert finding.ok and finding.step is None and finding.first_other_token is None, finding
    assert [each.tokens[1] for each in finding.steps] == own_tokens(model, prompt, 32)


@pytest.mark.parametrize(
    ("name", "fault", "step"),
    [("GPT2", "stale", 1), ("GPT2", "short", 0), ("GPT2", "mask", 1), ("Llama", "late", 20), ("Whisper", "mask", 1)],
)
def test_a_fault_is_placed_in_its_step_and_module(name, fault, step):
    model, onnx, prompt = pair(name, fault)
    finding = jit.compare(model, onnx, prompt, generate=step + 3)
    assert (finding.verdict, finding.step, finding.cache_was_wrong) == ("differ", step, False), finding
    assert finding.modules[0].startswith(list(layers_of(model))[1]) and finding.is_narrowed


def test_wrong_positions_are_placed_in_their_embedding():
    finding = jit.compare(*pair("GPT2", "positions"), generate=3)
    assert (finding.step, finding.modules[0]) == (1, "transformer.wpe")


def test_what_the_sides_give_for_padding_is_left_open():
    model, onnx, _ = pair("GPT2")
    finding = jit.compare(model, onnx, PADDED, generate=4)
    assert finding.ok and [each.tokens[1] for each in finding.steps] == own_tokens(model, PADDED, 4), finding
    assert finding.metrics["logits"].rows == 8 + 3 * 2


def test_a_fault_under_a_padded_prompt_is_not_put_down_to_the_padding():
    model = model_of("GPT2")
    other = copy.deepcopy(model)
    other.set_attn_implementation("eager")
    other.transformer.h[1].ln_2.eps = 0.5
    finding = jit.compare(model, other, PADDED, generate=2)
    assert (finding.step, finding.modules[0], finding.cause.kind) == (0, "transformer.h.1.ln_2", "number"), finding


def test_a_window_that_only_one_cache_drops_is_no_fault():
    model = model_of("Mistral")
    finding = jit.compare(model, exported(model), PROMPT, generate=6)
    assert finding.ok and [each.tokens[0] for each in finding.steps] == own_tokens(model, PROMPT, 6), finding


def test_a_late_fault_that_hides_in_the_rounding_of_bfloat16_is_traced_back():
    model = model_of("Llama")
    other = copy.deepcopy(model).bfloat16()
    assert jit.compare(model, other, PROMPT, generate=12)
    attention = other.model.layers[1].self_attn
    scaling = attention.scaling

    def late(module, args, kwargs):
        module.scaling = scaling * (1.15 if kwargs["hidden_states"].shape[1] == 1 and held(kwargs) >= 11 else 1)

    def held(kwargs):
        return (kwargs.get("past_key_values") or kwargs["cache"]).get_seq_length(1)

    attention.register_forward_pre_hook(late, with_kwargs=True)
    finding = jit.compare(model, other, PROMPT, generate=12)
    assert (finding.step, finding.modules[0]) == (7, "model.layers.1.self_attn"), finding


def test_two_whole_models_compare_their_encoders_too():
    model = model_of("T5")
    other = copy.deepcopy(model)
    other.encoder.final_layer_norm.variance_epsilon = 5.0
    finding = jit.compare(model, other, PROMPT, generate=3)
    assert finding.step == 0 and finding.modules[0] == "encoder.final_layer_norm", finding


def test_an_export_with_no_cache_takes_the_whole_text():
    model = model_of("GPT2")
    finding = jit.compare(model, exported(model, with_past=False), PROMPT, generate=4)
    assert finding.ok and [each.tokens[1] for each in finding.steps] == own_tokens(model, PROMPT, 4), finding


def test_a_model_with_no_head_is_refused():
    with pytest.raises(jit.Error, match="no head"):
        jit.compare(model_of("GPT2").transformer, model_of("GPT2"), PROMPT, generate=2)


def test_a_decoder_that_always_reads_the_encoders_cache_gets_that_of_the_reference():
    model = model_of("T5")
    finding = jit.compare(model, exported(model, encoded=model.get_encoder()(**PROMPT)[0].detach()), PROMPT, generate=2)
    assert finding.ok, finding


def test_a_module_of_ones_own_takes_state_by_the_names_of_its_export():
    class Step(nn.Module):
        def __init__(self, counts_past):
            super().__init__()
            torch.manual_seed(0)
            self.tokens, self.places, self.counts_past = nn.Embedding(8, 8), nn.Embedding(16, 8), counts_past

        def forward(self, ids, memory):
            x = self.tokens(ids) + self.places(torch.arange(ids.shape[1]) + memory.shape[1] * self.counts_past)
            kept = torch.cat([memory, x], 1)
            return (x @ kept.transpose(1, 2)).softmax(-1) @ kept, kept

    inputs = {"ids": torch.tensor([[3, 1, 4]]), "memory": torch.zeros(1, 0, 8)}
    names = {"input_names": list(inputs), "output_names": ["y", "kept"], "dynamic_axes": {name: [1] for name in inputs}}
    sound, wrong = (export(Step(each), tuple(inputs.values()), False, **names) for each in (1, 0))
    assert jit.compare(Step(1), sound, inputs, generate=4, state={"memory": "kept"})
    finding = jit.compare(Step(1), wrong, inputs, generate=4, state={"memory": "kept"})
    assert (finding.step, finding.modules[0]) == (1, "places"), finding
