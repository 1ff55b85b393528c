"""Small models of transformers with lively weights, and faults that are planted in one module of a copy."""

import copy
import math
import warnings
from typing import NamedTuple

import numpy as np
import pytest

from jitscope.diffing.modules import module_name
from support.torch_models import Outputs, nn, torch

transformers = pytest.importorskip("transformers", reason="the architectures are those of transformers")
F = nn.functional
LEAST = 0.025
"""A fault counts if it changes its own module's result by this much. Scaling a weight beside a bias by 3% does."""
NEAR = 8

_TOKENS = {"vocab_size": 96, "use_cache": False, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_WIDTHS = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 80}
_DECODER = _TOKENS | _WIDTHS | {"num_key_value_heads": 2}
_BOTH = {"d_model": 48, "decoder_start_token_id": 1} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in {"layers": 2, "attention_heads": 4, "ffn_dim": 80}.items()
}
_IMAGE = _WIDTHS | {"image_size": 32, "patch_size": 8}
_STAGES = {
    "hidden_sizes": [16, 32],
    "depths": [1, 2],
    "num_encoder_blocks": 2,
    "patch_sizes": [7, 3],
    "strides": [4, 2],
}
_SOUND = _WIDTHS | {"conv_dim": [16, 16], "conv_kernel": [10, 3], "conv_stride": [5, 4], "num_conv_pos_embeddings": 8}
_ENCODER = _TOKENS | _WIDTHS

DEVELOPED = {
    "Bert": ("Model", "text", _TOKENS | _WIDTHS),
    "Roberta": ("Model", "text", _TOKENS | _WIDTHS),
    "DistilBert": ("Model", "text", _TOKENS | {"dim": 48, "n_layers": 3, "n_heads": 4, "hidden_dim": 80}),
    "Albert": ("Model", "text", _TOKENS | _WIDTHS | {"embedding_size": 16}),
    "Electra": ("Model", "text", _TOKENS | _WIDTHS | {"embedding_size": 16}),
    "GPT2": ("LMHeadModel", "text", _TOKENS | {"n_embd": 48, "n_layer": 3, "n_head": 4}),
    "GPTNeoX": ("ForCausalLM", "text", _TOKENS | _WIDTHS | {"hidden_size": 64}),
    "Llama": ("ForCausalLM", "text", _DECODER),
    "Mistral": ("ForCausalLM", "text", _DECODER | {"sliding_window": 6}),
    "Qwen2": ("ForCausalLM", "text", _DECODER),
    "Qwen3": ("ForCausalLM", "text", _DECODER | {"head_dim": 16}),
    "Gemma": ("ForCausalLM", "text", _DECODER | {"head_dim": 16}),
    "Phi": ("ForCausalLM", "text", _DECODER),
    "OPT": ("ForCausalLM", "text", _TOKENS | _WIDTHS | {"ffn_dim": 80, "word_embed_proj_dim": 48}),
    "Bloom": ("ForCausalLM", "text", _TOKENS | {"hidden_size": 48, "n_layer": 3, "n_head": 4}),
    "Mixtral": ("ForCausalLM", "text", _DECODER | {"num_local_experts": 4}),
    "T5": ("Model", "both", _TOKENS | {"d_model": 48, "d_kv": 12, "d_ff": 80, "num_layers": 2, "num_heads": 4}),
    "Bart": ("Model", "both", _TOKENS | _BOTH),
    "Whisper": ("Model", "speech", _TOKENS | _BOTH | {"num_mel_bins": 8, "max_source_positions": 10}),
    "ViT": ("Model", "image", _IMAGE),
    "ResNet": ("Model", "image", {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}),
    "ConvNext": ("Model", "image", {"hidden_sizes": [16, 32], "depths": [1, 2], "num_stages": 2}),
    "DebertaV2": ("Model", "text", _TOKENS | _WIDTHS | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "MPNet": ("Model", "text", _TOKENS | _WIDTHS),
    "GPTJ": ("ForCausalLM", "text", _TOKENS | {"n_embd": 48, "n_layer": 3, "n_head": 4, "rotary_dim": 8}),
    "Falcon": ("ForCausalLM", "text", _TOKENS | {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}),
    "Gemma2": ("ForCausalLM", "text", _DECODER | {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 6}),
    "Olmo2": ("ForCausalLM", "text", _DECODER),
    "Mamba": ("ForCausalLM", "text", _TOKENS | {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}),
    "Marian": ("Model", "both", _TOKENS | _BOTH),
    "Swin": (
        "Model",
        "image",
        {"image_size": 32, "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4},
    ),
    "Dinov2": ("Model", "image", _IMAGE),
    "RegNet": ("Model", "image", {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2], "groups_width": 8}),
    "Wav2Vec2": ("Model", "sound", _SOUND),
    "CodeGen": ("ForCausalLM", "text", _TOKENS | {"n_embd": 64, "n_layer": 3, "n_head": 4, "rotary_dim": 8}),
    "GPTBigCode": ("ForCausalLM", "text", _TOKENS | {"n_embd": 48, "n_layer": 3, "n_head": 4}),
    "Persimmon": ("ForCausalLM", "text", _TOKENS | _WIDTHS),
    "Cohere": ("ForCausalLM", "text", _DECODER),
    "Phi3": ("ForCausalLM", "text", _DECODER),
    "Qwen2Moe": (
        "ForCausalLM",
        "text",
        _DECODER | {"num_experts": 6, "moe_intermediate_size": 24, "shared_expert_intermediate_size": 40},
    ),
    "Mpt": ("ForCausalLM", "text", _TOKENS | {"d_model": 48, "n_layers": 3, "n_heads": 4, "max_seq_len": 32}),
    "XGLM": ("ForCausalLM", "text", _TOKENS | {"d_model": 48, "num_layers": 3, "attention_heads": 4, "ffn_dim": 80}),
    "ModernBert": ("Model", "text", _TOKENS | _WIDTHS | {"local_attention": 6, "cls_token_id": 1, "sep_token_id": 2}),
    "RoFormer": ("Model", "text", _TOKENS | _WIDTHS | {"max_position_embeddings": 32}),
    "MobileBert": (
        "Model",
        "text",
        _TOKENS | _WIDTHS | {"embedding_size": 16, "intra_bottleneck_size": 24, "num_feedforward_networks": 2},
    ),
    "Pegasus": ("Model", "both", _TOKENS | _BOTH | {"max_position_embeddings": 32}),
    "Beit": ("Model", "image", _IMAGE | {"use_relative_position_bias": True}),
    "FocalNet": (
        "Model",
        "image",
        {"image_size": 32, "embed_dim": 16, "hidden_sizes": [16, 32], "depths": [1, 2], "focal_levels": [2, 2]},
    ),
    "Segformer": (
        "Model",
        "image",
        _STAGES | {"sr_ratios": [2, 1], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]},
    ),
    "PoolFormer": ("Model", "image", _STAGES | {"padding": [2, 1]}),
    "WavLM": ("Model", "sound", _SOUND),
}
"""The head, the kind of inputs and the configuration of those that the comparison was developed on."""
HELD_OUT = {
    "Starcoder2": ("ForCausalLM", "text", _DECODER | {"sliding_window": 6}),
    "Granite": ("ForCausalLM", "text", _DECODER | {"residual_multiplier": 0.5, "attention_multiplier": 0.25}),
    "Olmoe": ("ForCausalLM", "text", _DECODER | {"num_experts": 4, "num_experts_per_tok": 2}),
    "Nemotron": ("ForCausalLM", "text", _DECODER | {"head_dim": 16}),
    "Glm": ("ForCausalLM", "text", _DECODER | {"head_dim": 16}),
    "SmolLM3": ("ForCausalLM", "text", _DECODER | {"no_rope_layer_interval": 2}),
    "BioGpt": ("ForCausalLM", "text", _ENCODER),
    "Helium": ("ForCausalLM", "text", _DECODER | {"head_dim": 12}),
    "GPTNeo": (
        "ForCausalLM",
        "text",
        _TOKENS | {"hidden_size": 48, "num_layers": 2, "num_heads": 4, "attention_types": [[["global", "local"], 1]]},
    ),
    "Rwkv": ("ForCausalLM", "text", _TOKENS | {"hidden_size": 32, "num_hidden_layers": 2, "context_length": 16}),
    "XLMRobertaXL": ("Model", "text", _ENCODER),
    "ConvBert": ("Model", "text", _ENCODER | {"embedding_size": 16, "conv_kernel_size": 3}),
    "SqueezeBert": ("Model", "text", _ENCODER | {"embedding_size": 48}),
    "Nystromformer": ("Model", "text", _ENCODER | {"conv_kernel_size": 3}),
    "Esm": ("Model", "text", _ENCODER | {"position_embedding_type": "rotary"}),
    "RemBert": ("Model", "text", _ENCODER | {"input_embedding_size": 16}),
    "M2M100": ("Model", "both", _TOKENS | _BOTH | {"max_position_embeddings": 32}),
    "UMT5": ("Model", "both", _TOKENS | {"d_model": 48, "d_kv": 12, "d_ff": 80, "num_layers": 2, "num_heads": 4}),
    "CLIPVision": ("Model", "image", _IMAGE),
    "SiglipVision": ("Model", "image", _IMAGE),
    "MobileNetV1": ("Model", "image", {"depth_multiplier": 0.25, "image_size": 32}),
    "Bit": ("Model", "image", {"embedding_size": 8, "hidden_sizes": [32, 64], "depths": [1, 2], "num_groups": 4}),
    "ConvNextV2": ("Model", "image", {"hidden_sizes": [16, 32], "depths": [1, 2], "num_stages": 2}),
    "Swinv2": (
        "Model",
        "image",
        {"image_size": 32, "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4},
    ),
    "Data2VecAudio": ("Model", "sound", _SOUND | {"num_conv_pos_embeddings": 2, "conv_pos_kernel_size": 5}),
    "SEW": ("Model", "sound", _SOUND),
}
"""These were chosen once its design stood."""


def build(name, seed=0):
    """A model in eval mode, and its inputs."""
    head, kind, options = (DEVELOPED | HELD_OUT)[name]
    torch.manual_seed(seed)
    ids, mask = torch.randint(3, 96, (2, 12)), torch.ones(2, 12, dtype=torch.int64)
    mask[1, 9:] = 0
    text = {"input_ids": ids, "attention_mask": mask}
    inputs = {
        "text": text,
        "both": text | {"decoder_input_ids": ids[:, :7].flip(0)},
        "speech": {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": ids[:, :7]},
        "sound": {"input_values": torch.randn(2, 400)},
        "image": {"pixel_values": torch.randn(2, 3, 32, 32)},
    }[kind]
    with warnings.catch_warnings(action="ignore"):
        model = getattr(transformers, name + head)(getattr(transformers, f"{name}Config")(**options))
    enliven(model)
    return Outputs(model, *inputs).eval(), tuple(inputs.values())


@torch.no_grad()
def enliven(model):
    """Fresh weights are small, with biases of 0 and norms of 1, which hides most faults and folds most ops away."""
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            if weight.ndim == 1:
                weight += 0.2 * torch.randn_like(weight)
            elif isinstance(module, nn.Embedding) or max(weight.shape) == weight.numel():
                weight.normal_(0, 0.5)
            else:
                inputs = weight.shape[0] if type(module).__name__ == "Conv1D" else weight[0].numel()
                weight.normal_(0, (weight.shape[-1] if type(module).__name__.endswith("Experts") else inputs) ** -0.5)
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)


def _is_product(module):
    return type(module).__name__ in ("Linear", "Conv1D", "Conv2d", "Conv1d") and "weight" in module._parameters


def _is_activation(module):
    name = type(module).__name__.lower()
    return any(word in name for word in ("gelu", "silu", "relu")) and not list(module.children())


def _set(module, name, value):
    setattr(module, name, nn.Parameter(value.detach().contiguous()))  # a tied weight stays as it is elsewhere


class Kind(NamedTuple):
    """`plant` changes a module that `fits`, given the size of its input. `causes` are the kinds that are true of it."""

    name: str
    causes: tuple
    fits: object
    plant: object
    is_hook: bool = False  # which a port does not take over


def _other_activation(module, rng, size):
    module.planted = ["elu", "softplus", "tanh"][rng.integers(3)]
    module.forward = getattr(F, module.planted)


def _epsilon(module, rng, size):
    name = next(x for x in ("eps", "variance_epsilon") if hasattr(module, x))
    setattr(module, name, float(f"{size**2 * rng.choice([0.1, 0.5]):.1g}"))


def _scale(module, rng, size):
    module.scaling *= rng.choice([0.5, 1.1]).item()


def _swap_rows(module, rng, size):
    rows = np.arange(len(module.weight))
    chosen = rng.choice(rows, 2, replace=False)
    rows[chosen] = chosen[::-1]
    _set(module, "weight", module.weight[rows])


def _saturate(module, rng, size):
    """As a port does that takes the norm's result for bounded."""
    module.limit = 1.5
    module.register_forward_hook(lambda layer, args, result: result.clamp(-layer.limit, layer.limit))


def _swap_halves(module, rng, size):
    axis = 1 if type(module).__name__ in ("Conv1d", "Conv2d") else -1
    module.register_forward_hook(lambda layer, args, result: torch.cat(result.chunk(2, axis)[::-1], axis))


KINDS = (
    Kind("weight times 1.03", ("weight",), _is_product, lambda x, *_: _set(x, "weight", x.weight * 1.03)),
    Kind(
        "weight transposed",
        ("weight",),
        lambda x: _is_product(x) and x.weight.ndim == 2,
        lambda x, *_: _set(x, "weight", x.weight.T.reshape(x.weight.shape)),
    ),
    Kind(
        "bias lost",
        ("weight", "operand"),
        lambda x: _is_product(x) and x.bias is not None,
        lambda x, *_: _set(x, "bias", x.bias * 0),
    ),
    Kind(
        "activation",
        ("function",),
        _is_activation,
        _other_activation,
    ),
    Kind(
        "epsilon",
        ("number",),
        lambda x: "Norm" in type(x).__name__ and (hasattr(x, "eps") or hasattr(x, "variance_epsilon")),
        _epsilon,
    ),
    Kind("attention's scale", ("number",), lambda x: isinstance(getattr(x, "scaling", None), float), _scale),
    Kind("two rows swapped", ("weight", "order"), lambda x: _is_product(x) and len(x.weight) > 1, _swap_rows),
    Kind("result clamped", ("clipping", "function"), lambda x: "Norm" in type(x).__name__, _saturate, is_hook=True),
    Kind(
        "a norm's weight plus one",
        ("weight",),
        lambda x: "Norm" in type(x).__name__ and getattr(x, "weight", None) is not None,
        lambda x, *_: _set(x, "weight", x.weight + 1),
    ),
    Kind("halves of a result swapped", ("order", "operand"), _is_product, _swap_halves, is_hook=True),
)


def _round_weight(module, rng, size):
    step = module.weight.abs().max() / 7
    _set(module, "weight", (module.weight / step).round() * step)


def _apply_twice(module, rng, size):
    module.register_forward_hook(lambda layer, args, result: layer.forward(result))


HELD_OUT_KINDS = (
    Kind("weight rounded to 4 bits", ("weight", "quantization"), _is_product, _round_weight),
    Kind("activation applied twice", ("function",), _is_activation, _apply_twice, is_hook=True),
)


def _seen(model, inputs, name):
    """The size of a module's first input, and its first result. None if it does not run."""
    found = []

    def hook(module, args, kwargs, result):
        first = next(x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor))
        found.append((first.float().std().item(), (result[0] if isinstance(result, tuple) else result).clone()))

    with model.get_submodule(name).register_forward_hook(hook, with_kwargs=True), torch.no_grad():
        model(*inputs)
    return found[0] if found else None


def plant(model, inputs, kind, seed):
    """A faulty copy and the path of its guilty module, or None if no module takes a fault of that kind."""
    rng = np.random.default_rng([seed, len(kind.name)])
    names = [name for name, each in model.named_modules() if kind.fits(each)]
    for name in map(str, rng.permutation(names)[:4]):
        if (sound := _seen(model, inputs, name)) is not None:
            faulty = copy.deepcopy(model)
            kind.plant(faulty.get_submodule(name), rng, sound[0])
            if LEAST <= (_seen(faulty, inputs, name)[1] - sound[1]).norm() / sound[1].norm() < math.inf:
                return faulty, name
    return None


def is_placed(finding, module):
    """It is narrowed to at most 8 ops of the reference, of which the guilty module has one, or to ops that it adds."""
    ops = [node for node in finding.before if node.inputs]
    named = {finding.modules[0], *map(module_name, finding.before)}
    named |= set() if ops else {finding.modules[1]}
    return finding.verdict == "differ" and finding.is_narrowed and len(ops) <= NEAR and module in named
