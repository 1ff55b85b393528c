"""RNN, GRU and LSTM layers with their default activations."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.onnx.ops.common import Array, defines, first, like, wide
from jitscope.ops.nn.activations import sigmoid
from jitscope.ops.nn.layers import linear
from jitscope.ops.nn.recurrence import gru_state, lstm_cell_state, lstm_output


def _recurrent(*defaults: str) -> Any:
    usual = (), defaults, defaults * 2
    return defines(
        "nn", when=lambda node: node.attrs.get("activations", ()) in usual and not node.attrs.get("input_forget")
    )


def initial_state(given: Array, x: Array, r: Array, layout: int) -> Array:
    """A state as (directions, batch, hidden)."""
    if given is None:
        return np.zeros((r.shape[0], x.shape[1 - layout], r.shape[2]), wide(r).dtype)
    return wide(np.swapaxes(given, 0, 1) if layout else given)


def sweep(
    step: Any, x: Array, w: Array, r: Array, b: Array, lengths: Array, h0: Array, c0: Array, extra: Any, how: Any
) -> tuple[Array, Array, Array]:
    """Run `step` over time in each direction. Past the end of its sequence, a sample keeps its state and gives 0."""
    direction, layout = how
    steps = wide(np.swapaxes(x, 0, 1) if layout else x)
    last_h, last_c = initial_state(h0, x, r, layout).copy(), initial_state(c0, x, r, layout).copy()
    outputs = np.zeros((len(steps), *last_h.shape), last_h.dtype)
    gates = r.shape[1]
    for side in range(len(w)):
        driven = linear(steps, wide(w[side]), None if b is None else wide(b[side, :gates]))
        weight = wide(r[side])
        bias = np.zeros(gates, weight.dtype) if b is None else wide(b[side, gates:])
        h, c = last_h[side], last_c[side]
        for at in range(len(steps) - 1, -1, -1) if side == 1 or direction == "reverse" else range(len(steps)):
            new_h, new_c = step(driven[at], h, c, weight, bias, extra, side)
            if lengths is None:
                h, c = new_h, new_c
                outputs[at, side] = h
            else:
                alive = (at < lengths)[:, None]
                h, c = np.where(alive, new_h, h), np.where(alive, new_c, c)
                outputs[at, side] = np.where(alive, h, 0)
        last_h[side] = h
        last_c[side] = c
    if layout:
        outputs, last_h, last_c = outputs.transpose((2, 0, 1, 3)), np.swapaxes(last_h, 0, 1), np.swapaxes(last_c, 0, 1)
    return like(outputs, x), like(last_h, x), like(last_c, x)


def rnn_step(driven: Array, h: Array, c: Array, r: Array, bias: Array, extra: Any, side: int) -> tuple[Array, Array]:
    return np.tanh(driven + linear(h, r, bias)), c


def gru_step(
    driven: Array, h: Array, c: Array, r: Array, bias: Array, linear_before_reset: int, side: int
) -> tuple[Array, Array]:
    cut = 2 * h.shape[1]
    update, reset = np.split(sigmoid(driven[:, :cut] + linear(h, r[:cut], bias[:cut])), 2, axis=1)
    recalled = reset * linear(h, r[cut:], bias[cut:]) if linear_before_reset else linear(reset * h, r[cut:], bias[cut:])
    return gru_state(update, driven[:, cut:] + recalled, h), c


def lstm_step(
    driven: Array, h: Array, c: Array, r: Array, bias: Array, peepholes: Array, side: int
) -> tuple[Array, Array]:
    enter, leave, forget, candidate = np.split(driven + linear(h, r, bias), 4, axis=1)
    if peepholes is None:
        c = lstm_cell_state(sigmoid(enter), sigmoid(forget), candidate, c)
        return lstm_output(sigmoid(leave), c), c
    peep_enter, peep_leave, peep_forget = np.split(peepholes[side], 3)
    c = lstm_cell_state(sigmoid(enter + peep_enter * c), sigmoid(forget + peep_forget * c), candidate, c)
    return lstm_output(sigmoid(leave + peep_leave * c), c), c


@_recurrent("Tanh")
def RNN(
    x: Array,
    w: Array,
    r: Array,
    b: Array = None,
    sequence_lens: Array = None,
    initial_h: Array = None,
    *,
    activations: Any = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    num_outputs: int = 2,
) -> Any:
    """A plain recurrent layer: the state at each step, and the last one."""
    return first(sweep(rnn_step, x, w, r, b, sequence_lens, initial_h, None, None, (direction, layout)), num_outputs)


@_recurrent("Sigmoid", "Tanh")
def GRU(
    x: Array,
    w: Array,
    r: Array,
    b: Array = None,
    sequence_lens: Array = None,
    initial_h: Array = None,
    *,
    activations: Any = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    num_outputs: int = 2,
) -> Any:
    """A layer of gated recurrent units: the state at each step, and the last one."""
    results = sweep(gru_step, x, w, r, b, sequence_lens, initial_h, None, linear_before_reset, (direction, layout))
    return first(results, num_outputs)


@_recurrent("Sigmoid", "Tanh", "Tanh")
def LSTM(
    x: Array,
    w: Array,
    r: Array,
    b: Array = None,
    sequence_lens: Array = None,
    initial_h: Array = None,
    initial_c: Array = None,
    p: Array = None,
    *,
    activations: Any = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    num_outputs: int = 3,
) -> Any:
    """A long short-term memory layer: the output at each step, the last one, and the last cell state."""
    return first(sweep(lstm_step, x, w, r, b, sequence_lens, initial_h, initial_c, p, (direction, layout)), num_outputs)
