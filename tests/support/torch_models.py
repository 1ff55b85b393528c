"""Small models with random weights, and the routes by which they leave PyTorch."""

import warnings

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="the models are torch's")
nn = torch.nn

_WIDTHS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}


class Outputs(nn.Module):
    """A transformers model that takes its inputs by position, and gives a plain tuple of tensors."""

    def __init__(self, model, *names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return tuple(value for value in result.to_tuple() if isinstance(value, torch.Tensor))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, padding="same"), nn.GroupNorm(2, 8), nn.SiLU(inplace=True))
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, 1, 1, padding_mode="reflect"), nn.PReLU(8))
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 4, 2, 2), nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU(0.2))
        self.head = nn.Sequential(nn.Conv2d(28, 2, 1), nn.Dropout2d(), nn.Sigmoid())

    def forward(self, image):
        skip = self.down(image)
        low = self.middle(skip)
        resized = [nn.functional.interpolate(low, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]
        return self.head(torch.cat([skip, self.up(low), *resized], dim=1))


def _hub(kind, inputs, head="Model", **options):
    transformers = pytest.importorskip("transformers", reason="the architectures are those of transformers")
    config = getattr(transformers, f"{kind}Config")(**options)
    return Outputs(getattr(transformers, kind + head)(config), *inputs), tuple(inputs.values())


def build(name):
    """A model in eval mode, and inputs for it."""
    torch.manual_seed(0)
    ids, mask = torch.randint(1, 60, (2, 8)), torch.ones(2, 8, dtype=torch.int64)
    mask[1, 6:] = 0
    text, image = {"input_ids": ids, "attention_mask": mask}, {"pixel_values": torch.randn(2, 3, 32, 32)}
    words = {"vocab_size": 64, "use_cache": False, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    steps = torch.randn(5, 2, 8)
    whisper = {"d_model": 16, "num_mel_bins": 8, "max_source_positions": 10, "decoder_start_token_id": 1}
    for side in ("encoder", "decoder"):
        whisper |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 24}
    model, inputs = {
        "bert": lambda: _hub("Bert", text, **words, **_WIDTHS),
        "gpt2": lambda: _hub("GPT2", text, "LMHeadModel", n_embd=32, n_layer=2, n_head=4, **words),
        "llama": lambda: _hub("Llama", text, "ForCausalLM", num_key_value_heads=2, **words, **_WIDTHS),
        "vit": lambda: _hub("ViT", image, image_size=32, patch_size=8, **_WIDTHS),
        "resnet": lambda: _hub("ResNet", image, embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2]),
        "mobilenet": lambda: _hub("MobileNetV2", image, depth_multiplier=0.25, initializer_range=0.3),
        "t5": lambda: _hub(
            "T5", text | {"decoder_input_ids": ids[:, :5]}, d_model=16, d_kv=4, d_ff=24, num_layers=1, **words
        ),
        "whisper": lambda: _hub(
            "Whisper", {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": ids}, **whisper, **words
        ),
        "unet": lambda: (UNet(), (image["pixel_values"],)),
        "transformer": lambda: (nn.Transformer(8, 2, 1, 1, 16), (steps, torch.randn(4, 2, 8))),
        "lstm": lambda: (nn.LSTM(8, 6, num_layers=2, bidirectional=True), (steps,)),
        "gru": lambda: (nn.GRU(8, 6, num_layers=2, batch_first=True), (steps,)),
    }[name]()
    for module in model.modules():  # fresh statistics are 0 and 1, which would hide a norm that ignored them
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
    return model.eval(), inputs


def leave(model, inputs, route):
    """What `jit.load` is given on a route."""
    with warnings.catch_warnings(action="ignore"):
        if route == "trace":
            return torch.jit.trace(model, inputs, check_trace=False)
        program = torch.export.export(model, inputs)
        if route == "onnx":
            pytest.importorskip("onnxscript", reason="torch's ONNX exporter needs it")
            return torch.onnx.export(program, dynamo=True, verbose=False).model_proto
        return program.run_decompositions() if route == "core" else program


def as_numpy(value):
    """The same structure, with a copy of each tensor as an array."""
    if isinstance(value, dict):
        return {key: as_numpy(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(as_numpy, value))
    return np.array(value.detach().resolve_conj().numpy()) if isinstance(value, torch.Tensor) else value
