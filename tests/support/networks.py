"""Small networks with seeded weights."""

import numpy as np

import jitscope as jit

RNG = np.random.default_rng(0)


def weight(*shape):
    return (RNG.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


CONV, DEPTHWISE, DENSE = weight(8, 3, 3, 3), weight(8, 1, 3, 3), weight(10, 8)
SHIFT, SCALE = weight(8), 1 + weight(8) ** 2
QKV, OUT, TABLE = weight(96, 32), weight(32, 32), weight(50, 32)


def convolutional(images):
    x = jit.nn.relu(jit.nn.batch_norm(jit.nn.conv(images, CONV, SHIFT, padding=1), SHIFT, SCALE))
    x = jit.nn.max_pool(x, 2)
    x = jit.nn.avg_pool(x + jit.nn.silu(jit.nn.conv(x, DEPTHWISE, padding="same", groups=8)), 2)
    return jit.nn.log_softmax(jit.nn.linear(jit.nn.adaptive_avg_pool(x, 1).reshape(len(x), -1), DENSE))


def attending(tokens):
    x = jit.nn.embedding(tokens, TABLE)
    heads = jit.nn.linear(jit.nn.layer_norm(x), QKV).reshape(*tokens.shape, 3, 4, 8).transpose(2, 0, 3, 1, 4)
    mixed = jit.nn.attention(heads[0], heads[1], heads[2], is_causal=True).swapaxes(1, 2).reshape(x.shape)
    return x + jit.nn.gelu(jit.nn.linear(mixed, OUT))
