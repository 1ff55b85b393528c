"""The functions of neural networks that NumPy lacks.

Each is a plain function over arrays. Under `jit.script` and `jit.trace` it is one node, which `jit.decompose` opens
into its formula. Images are (batch, channels, *sizes), and weights are laid out as in PyTorch. Floating dtypes are
kept, and mixed ones promote as in NumPy.

>>> graph = jit.script(lambda x: jit.nn.softmax(x)).graph
>>> [node.op for node in graph.nodes()]
['softmax']
"""

from jitscope.ops.nn.activations import (
    celu,
    elu,
    erf,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    logsumexp,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    softsign,
)
from jitscope.ops.nn.convolution import conv, conv_transpose
from jitscope.ops.nn.layers import addmm, attention, cosine_similarity, embedding, gru_cell, linear, lstm_cell, rnn_cell
from jitscope.ops.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
)
from jitscope.ops.nn.norms import batch_norm, group_norm, instance_norm, layer_norm, normalize, rms_norm
from jitscope.ops.nn.pooling import adaptive_avg_pool, avg_pool, max_pool, max_pool_indices

__all__ = [
    "adaptive_avg_pool",
    "addmm",
    "attention",
    "avg_pool",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "conv",
    "conv_transpose",
    "cosine_similarity",
    "cross_entropy",
    "elu",
    "embedding",
    "erf",
    "gelu",
    "glu",
    "group_norm",
    "gru_cell",
    "hardsigmoid",
    "hardswish",
    "huber_loss",
    "instance_norm",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "lstm_cell",
    "max_pool",
    "max_pool_indices",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "rnn_cell",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
]
