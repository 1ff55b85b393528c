"""Five architectures written again, as people port them: with other names, fused products and other ops.

Each is made from a model of `architectures.build`, and takes over its weights and numbers, and so its faults.
"""

import numpy as np

from support.torch_models import nn, torch

F = nn.functional


def _linear(*layers, transposed=False):
    """One layer that does the work of several."""
    made = nn.Linear(1, 1, bias=layers[0].bias is not None)
    made.weight = nn.Parameter(torch.cat([x.weight.T if transposed else x.weight for x in layers]).detach())
    if made.bias is not None:
        made.bias = nn.Parameter(torch.cat([x.bias for x in layers]).detach())
    return made


def _norm(layer):
    made = nn.LayerNorm(len(layer.weight), layer.eps)
    made.load_state_dict(layer.state_dict())
    return made


def _activation(module, usual):
    return getattr(F, module.planted) if hasattr(module, "planted") else usual


def _visible(mask):
    return torch.ones(mask.shape[1], mask.shape[1], dtype=torch.bool).tril() & mask.bool()[:, None, None]


class _GPTBlock(nn.Module):
    def __init__(self, h):
        super().__init__()
        self.n1, self.n2, self.scale = _norm(h.ln_1), _norm(h.ln_2), h.attn.scaling
        parts = h.attn.c_attn, h.attn.c_proj, h.mlp.c_fc, h.mlp.c_proj
        self.wqkv, self.wo, self.up, self.down = (_linear(each, transposed=True) for each in parts)
        self.act = _activation(h.mlp.act, lambda x: F.gelu(x, approximate="tanh"))

    def forward(self, x, visible):
        q, k, v = self.wqkv(self.n1(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.wo(F.scaled_dot_product_attention(q, k, v, visible, scale=self.scale).transpose(1, 2).flatten(2))
        return x + self.down(self.act(self.up(self.n2(x))))


class GPT2(nn.Module):
    def __init__(self, wrapped):
        super().__init__()
        body = wrapped.model.transformer
        self.tok, self.pos, self.final = body.wte.weight, body.wpe.weight, _norm(body.ln_f)
        self.blocks, self.head = nn.ModuleList(map(_GPTBlock, body.h)), _linear(wrapped.model.lm_head)

    def forward(self, tokens, mask):
        x = self.tok[tokens] + self.pos[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x, _visible(mask))
        return self.head(self.final(x))


def _rms(layer):
    made = nn.RMSNorm(len(layer.weight), layer.variance_epsilon)
    made.load_state_dict(layer.state_dict())
    return made


class _LlamaBlock(nn.Module):
    def __init__(self, layer):
        super().__init__()
        attn, mlp = layer.self_attn, layer.mlp
        self.pre, self.post, self.scale = (
            _rms(layer.input_layernorm),
            _rms(layer.post_attention_layernorm),
            attn.scaling,
        )
        self.qkv, self.out = _linear(attn.q_proj, attn.k_proj, attn.v_proj), _linear(attn.o_proj)
        self.w13, self.w2 = _linear(mlp.gate_proj, mlp.up_proj), _linear(mlp.down_proj)
        self.act = _activation(mlp.act_fn, lambda x: x * torch.sigmoid(x))

    def forward(self, x, angles, visible):
        def rotate(t):
            a, b = t.chunk(2, -1)
            return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)

        q, k, v = self.qkv(self.pre(x)).unflatten(-1, (8, -1)).split([4, 2, 2], 2)
        q, k, v = rotate(q), rotate(k).repeat_interleave(2, 2), v.repeat_interleave(2, 2)
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k).mul(self.scale).masked_fill(~visible, -torch.inf)
        x = x + self.out(torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v).flatten(2))
        gate, up = self.w13(self.post(x)).chunk(2, -1)
        return x + self.w2(self.act(gate) * up)


class Llama(nn.Module):
    def __init__(self, wrapped):
        super().__init__()
        body = wrapped.model.model
        self.table, self.final, self.head = body.embed_tokens.weight, _rms(body.norm), _linear(wrapped.model.lm_head)
        self.stack = nn.ModuleList(map(_LlamaBlock, body.layers))

    def forward(self, tokens, mask):
        angles = torch.outer(torch.arange(tokens.shape[1]), 1e4 ** (-torch.arange(0, 12, 2) / 12))[:, None]
        x = F.embedding(tokens, self.table)
        for block in self.stack:
            x = block(x, angles, _visible(mask))
        return self.head(self.final(x))


class _ConvNextBlock(nn.Module):
    """It stays in NCHW, with convolutions of one pixel for the products."""

    def __init__(self, layer):
        super().__init__()
        self.layer = [layer]

    def forward(self, x):
        (layer,) = self.layer
        y = _channel_norm(F.conv2d(x, layer.dwconv.weight, layer.dwconv.bias, 1, 3, 1, x.shape[1]), layer.layernorm)
        y = _activation(layer.act, F.gelu)(F.conv2d(y, layer.pwconv1.weight[..., None, None], layer.pwconv1.bias))
        y = F.conv2d(y, layer.pwconv2.weight[..., None, None], layer.pwconv2.bias)
        return x + y * layer.layer_scale_parameter[:, None, None]


def _channel_norm(x, layer):
    centred = x - x.mean(1, keepdim=True)
    normed = centred / (centred.square().mean(1, keepdim=True) + layer.eps).sqrt()
    return normed * layer.weight[:, None, None] + layer.bias[:, None, None]


def convnext(wrapped):
    """A plain function over tensors."""
    model = wrapped.model

    def forward(image):
        stem = model.embeddings
        x = _channel_norm(F.conv2d(image, stem.patch_embeddings.weight, stem.patch_embeddings.bias, 4), stem.layernorm)
        for stage in model.encoder.stages:
            if len(stage.downsampling_layer):
                norm, conv = stage.downsampling_layer
                x = F.conv2d(_channel_norm(x, norm), conv.weight, conv.bias, 2)
            for layer in stage.layers:
                x = _ConvNextBlock(layer)(x)
        last = model.layernorm
        return x, F.layer_norm(x.flatten(2).mean(2), x.shape[1:2], last.weight, last.bias, last.eps)

    return forward


# Plain functions over NumPy arrays

_NUMPY = {
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "softplus": lambda x: np.logaddexp(x, np.float32(0)),
    "tanh": np.tanh,
}


class _Arrays:
    """The layers of a torch model as functions over arrays."""

    def __init__(self, model):
        self.weights = {id(x): x.detach().numpy() for x in model.parameters()}

    def of(self, weight):
        return self.weights[id(weight)]

    def dense(self, x, layer):
        y = x @ self.of(layer.weight).T
        return y if layer.bias is None else y + self.of(layer.bias)

    def norm(self, x, layer):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + layer.eps) * self.of(layer.weight) + self.of(layer.bias)

    def attend(self, x, layers, scale, visible):
        q, k, v = (self.dense(x, each).reshape(*x.shape[:2], 4, -1).swapaxes(1, 2) for each in layers)
        scores = np.where(visible, q * scale @ k.swapaxes(2, 3), np.float32(-1e9))
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(1, 2).reshape(x.shape)


def _gelu(x):
    from scipy.special import erf

    return x * (1 + erf(x * 0.5**0.5)) / 2


def bert(wrapped):
    model, lib = wrapped.model, _Arrays(wrapped)

    def forward(ids, mask):
        tables = model.embeddings
        x = np.take(lib.of(tables.word_embeddings.weight), ids, 0) + lib.of(tables.token_type_embeddings.weight)[0]
        x = lib.norm(x + lib.of(tables.position_embeddings.weight)[: ids.shape[1]], tables.LayerNorm)
        for layer in model.encoder.layer:
            own, after = layer.attention.self, layer.attention.output
            mixed = lib.attend(x, (own.query, own.key, own.value), own.scaling, mask[:, None, None] > 0)
            x = lib.norm(x + lib.dense(mixed, after.dense), after.LayerNorm)
            act = _NUMPY.get(getattr(layer.intermediate.intermediate_act_fn, "planted", ""), _gelu)
            hidden = act(lib.dense(x, layer.intermediate.dense))
            x = lib.norm(x + lib.dense(hidden, layer.output.dense), layer.output.LayerNorm)
        return x, np.tanh(lib.dense(x[:, 0], model.pooler.dense))

    return forward


def opt(wrapped):
    body, lib = wrapped.model.model.decoder, _Arrays(wrapped)

    def forward(ids, mask):
        places = np.cumsum(mask, 1) * mask + 1
        x = np.take(lib.of(body.embed_tokens.weight), ids, 0) + np.take(lib.of(body.embed_positions.weight), places, 0)
        visible = np.tri(ids.shape[1], dtype=bool) & (mask[:, None, None] > 0)
        for layer in body.layers:
            own = layer.self_attn
            normed = lib.norm(x, layer.self_attn_layer_norm)
            x = x + lib.dense(
                lib.attend(normed, (own.q_proj, own.k_proj, own.v_proj), own.scaling, visible), own.out_proj
            )
            act = _NUMPY.get(getattr(layer.activation_fn, "planted", ""), lambda x: np.maximum(x, 0))
            x = x + lib.dense(act(lib.dense(lib.norm(x, layer.final_layer_norm), layer.fc1)), layer.fc2)
        return lib.dense(lib.norm(x, body.final_layer_norm), wrapped.model.lm_head)

    return forward


PORTS = {"GPT2": GPT2, "Llama": Llama, "ConvNext": convnext, "Bert": bert, "OPT": opt}
