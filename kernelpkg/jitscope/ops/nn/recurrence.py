"""How an LSTM and a GRU update their state, once their gates are known.

A gate has been through its sigmoid, and a `candidate` has not yet been through its tanh. Each dialect computes these
itself, since ONNX and torch order the gates and lay out the weights differently. These functions are parts of
decompositions, and must stay within what `jit.script` compiles.
"""

from __future__ import annotations

import numpy as np

from jitscope.ops.nn.storage import Array


def lstm_cell_state(input_gate: Array, forget_gate: Array, candidate: Array, c: Array) -> Array:
    """The cell state that follows `c`."""
    return forget_gate * c + input_gate * np.tanh(candidate)


def lstm_output(output_gate: Array, c: Array) -> Array:
    """The hidden state, from the new cell state. It is a step of its own because a peephole lets its gate see `c`."""
    return output_gate * np.tanh(c)


def gru_state(update_gate: Array, candidate: Array, h: Array) -> Array:
    """The state that follows `h`. Where the gate is 1 it keeps `h`, and where it is 0 it takes the candidate."""
    new = np.tanh(candidate)
    return new + update_gate * (h - new)
