"""RNN, GRU and LSTM layers and cells. Packed sequences are delegated."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.aten.ops.common import Array, defines, like, wide
from jitscope.dialects.aten.ops.random import dropout as dropped
from jitscope.dialects.aten.ops.refusals import require_same_dtype
from jitscope.ir.types import Dim, Shape, Tensor, Tuple, Type
from jitscope.ops import shapes
from jitscope.ops.nn import layers
from jitscope.ops.nn.activations import relu, sigmoid
from jitscope.ops.nn.recurrence import gru_state, lstm_cell_state, lstm_output
from jitscope.ops.record import Effect

# A step takes the gates' shares from the input and from the state, and the state, and gives the next state.


def tanh_step(driven: Array, recalled: Array, h: Array, c: Array) -> tuple[Array, Array]:
    return np.tanh(driven + recalled), c


def relu_step(driven: Array, recalled: Array, h: Array, c: Array) -> tuple[Array, Array]:
    return relu(driven + recalled), c


def gru_step(driven: Array, recalled: Array, h: Array, c: Array) -> tuple[Array, Array]:
    size = h.shape[1]
    gates = sigmoid(driven[:, : 2 * size] + recalled[:, : 2 * size])
    candidate = driven[:, 2 * size :] + gates[:, :size] * recalled[:, 2 * size :]
    return gru_state(gates[:, size:], candidate, h), c


def lstm_step(driven: Array, recalled: Array, h: Array, c: Array) -> tuple[Array, Array]:
    size, sums = c.shape[1], driven + recalled
    gates = sigmoid(sums)
    c = lstm_cell_state(gates[:, :size], gates[:, size : 2 * size], sums[:, 2 * size : 3 * size], c)
    return lstm_output(gates[:, 3 * size :], c), c


def sweep(step: Any, x: Array, h: Array, c: Array, weights: Any, backward: bool) -> tuple[Array, Array, Array]:
    """One direction of one layer. Its weights are two matrices, then perhaps two biases, then perhaps a projection."""
    has_biases = len(weights) >= 4
    driven = layers.linear(x, weights[0], weights[2] if has_biases else None)
    outputs = np.zeros((len(x), *h.shape), h.dtype)
    for at in range(len(x) - 1, -1, -1) if backward else range(len(x)):
        h, c = step(driven[at], layers.linear(h, weights[1], weights[3] if has_biases else None), h, c)
        if len(weights) % 2:
            h = layers.linear(h, weights[-1])
        outputs[at] = h
    return outputs, h, c


def stacked(step: Any, x: Array, h0: Array, c0: Array, params: Any, how: Any) -> tuple[Array, Array, Array]:
    require_same_dtype(x, params[0])
    require_same_dtype(x, h0)
    require_same_dtype(x, c0)
    num_layers, sides, p, batch_first = how
    steps = wide(np.swapaxes(x, 0, 1) if batch_first else x)
    last_h, last_c = wide(h0).copy(), wide(c0).copy()
    count = len(params) // (num_layers * sides)
    for layer in range(num_layers):
        steps = dropped(steps, p=p, train=layer > 0) if p else steps
        outputs = []
        for at in range(layer * sides, (layer + 1) * sides):
            weights = [wide(weight) for weight in params[at * count : (at + 1) * count]]
            output, h, c = sweep(step, steps, last_h[at], last_c[at], weights, at % sides == 1)
            last_h[at] = h
            last_c[at] = c
            outputs.append(output)
        steps = np.concatenate(outputs, axis=2)
    return like(np.swapaxes(steps, 0, 1) if batch_first else steps, x), like(last_h, x), like(last_c, x)


def _layer_types(site: shapes.Site) -> list[Type]:
    x, given = site.types[:2]
    if len(site.types) != 3 or not isinstance(x, Tensor) or "bidirectional" not in site.node.attrs:
        raise shapes.Undecided
    states = list(given.items) if isinstance(given, Tuple) else [given]

    def shape() -> Shape:
        size: Dim = shapes.shape_of(states[0])[2]
        return (*site.shape(0)[:2], size * (1 + site.option("bidirectional")) if isinstance(size, int) else None)

    return [shapes.tensor(x.dtype, shape), *states]


def _layer(name: str, what: str, step: Any) -> None:
    has_cell = step is lstm_step

    @defines(
        "nn",
        name,
        help=f"{what}: the output at each step, and the last state.",
        infer=_layer_types,
        effect=Effect.RANDOM,
    )
    def layer(
        x: Array,
        hx: Any,
        params: Any,
        *,
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> Any:
        how = num_layers, 2 if bidirectional else 1, dropout if train else 0.0, batch_first
        if has_cell:
            return stacked(step, x, hx[0], hx[1], params, how)
        return stacked(step, x, hx, hx, params, how)[:2]

    @defines("nn", f"{name}_cell", help=f"{what}: one step.")
    def cell(x: Array, hx: Any, w_ih: Array, w_hh: Array, b_ih: Array = None, b_hh: Array = None) -> Any:
        require_same_dtype(x, w_ih)
        require_same_dtype(hx[0] if has_cell else hx, w_hh)
        h, c = wide(hx[0] if has_cell else hx), wide(hx[1] if has_cell else hx)
        h, c = step(layers.linear(wide(x), wide(w_ih), wide(b_ih)), layers.linear(h, wide(w_hh), wide(b_hh)), h, c)
        return (like(h, x), like(c, x)) if has_cell else like(h, x)


_layer("lstm", "Long short-term memory", lstm_step)
_layer("gru", "Gated recurrent units", gru_step)
_layer("rnn_tanh", "Plain recurrence with tanh", tanh_step)
_layer("rnn_relu", "Plain recurrence with ReLU", relu_step)
