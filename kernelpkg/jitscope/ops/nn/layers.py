"""Dense layers, attention and recurrent cells. Weights are (outputs, inputs), as in PyTorch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitscope.ir.types import ARRAY, NONE, Shape, Tensor, Tuple, Type
from jitscope.ops import shapes
from jitscope.ops.nn.activations import sigmoid, softmax
from jitscope.ops.nn.common import composite, floating, floats_shaped, operand_types
from jitscope.ops.nn.norms import normalize
from jitscope.ops.nn.storage import Array, as_array, buffer, deliver, is_host, matmul
from jitscope.ops.samples import Sample, floats, ints
from jitscope.ops.shapes import Site


def _linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    product = matmul(x, weight.T)
    return product if bias is None else product + bias


def _linear_type(site: Site) -> Type:
    try:
        x, weight, bias = (None if kind == NONE else shapes.stand_in(kind) for kind in operand_types(site))
        dtype = site.run(np.ravel(x), np.reshape(weight, (1, 1)), bias).reshape(-1).dtype  # type: ignore[arg-type]
    except shapes.Undecided:
        dtype = None
    return shapes.tensor(dtype, lambda: (*site.shape(0)[:-1], *site.shape(1)[:-1]))


@composite(
    "x, weight, bias?; *, out",
    _linear_type,
    Sample(floats(2, 3, 4), floats(5, 4), floats(5)),
    Sample(floats(4), floats(2, 4, dtype="float64")),
    Sample(ints(2, 4), ints(3, 4), floats(3)),
    formula=_linear,
    family="linear",
)
def linear(x: Array, weight: Array, bias: Array | None = None, *, out: Array | None = None) -> Array:
    """x times the transposed weight, plus a bias.

    >>> jit.nn.linear(np.array([1, 2]), np.array([[1, 1], [0, 10]]), np.array([100, 200]))
    array([103, 220])
    """
    x, weight = as_array(x), as_array(weight)
    if x.dtype.kind != "f" or not x.ndim or weight.ndim != 2 or x.dtype != weight.dtype:
        result = _linear(x, weight, bias)
        return deliver(result, result.dtype, out)
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    result = buffer(out, (*x.shape[:-1], len(weight)), x, bias)
    flat = result.reshape(len(rows), len(weight))
    if 1 < len(rows) <= 32 and weight.flags.c_contiguous and is_host(x):
        flat[...] = np.matmul(weight, rows.T).T  # BLAS is twice as fast with the few rows on the right
    else:
        matmul(rows, weight.T, flat)
    if bias is not None:
        result = np.add(result, bias, out=result if getattr(bias, "dtype", None) == result.dtype else None)
    return deliver(result, result.dtype, out)


def _addmm_type(site: Site) -> Type:
    def shape() -> Shape:
        return shapes.broadcast(site.shape(0), (site.shape(1)[0], site.shape(2)[1]))

    matrices = all(isinstance(kind, Tensor) and len(kind.shape or ()) == 2 for kind in site.types[1:])
    return shapes.tensor(site.dtype("beta", "alpha"), shape) if matrices else ARRAY


@composite(
    "c, a, b; beta, alpha",
    _addmm_type,
    Sample(floats(4), floats(2, 3), floats(3, 4)),
    Sample(ints(2, 4), ints(2, 3), ints(3, 4), beta=0.5, alpha=2),
    family="linear",
)
def addmm(c: Array, a: Array, b: Array, beta: float = 1, alpha: float = 1) -> Array:
    """beta c + alpha (a @ b).

    >>> jit.nn.addmm(np.array([10]), np.array([[1, 2]]), np.array([[3], [4]]), alpha=2)
    array([[32]])
    """
    product = matmul(a, b)
    if alpha != 1:
        product = alpha * product
    return product + (c if beta == 1 else beta * c)


def _embedding_type(site: Site) -> Type:
    table = site.types[1]
    return shapes.tensor(table.dtype if isinstance(table, Tensor) else None, lambda: site.shape(0) + site.shape(1)[1:])


@composite("indices, weight", _embedding_type, Sample(ints(2, 3), floats(5, 4)))
def embedding(indices: Array, weight: Array) -> Array:
    """The rows of a table, picked by index.

    >>> jit.nn.embedding(np.array([1]), np.array([[1, 2], [3, 4]]))
    array([[3, 4]])
    """
    return np.take(weight, indices, axis=0)


def _attention_type(site: Site) -> Type:
    *arrays, mask = operand_types(site)
    boolean = isinstance(mask, Tensor) and mask.dtype == np.bool_

    def shape() -> Shape:
        query, key, value = map(shapes.shape_of, arrays)
        batch = shapes.broadcast(query[:-2], key[:-2], value[:-2], () if mask == NONE else shapes.shape_of(mask)[:-2])
        return (*batch, query[-2], value[-1])

    return shapes.tensor(floating(*arrays, NONE if boolean else mask), shape)


_QKV = floats(2, 3, 4), floats(2, 5, 4), floats(2, 5, 6)


@composite(
    "query, key, value, mask?; is_causal, scale",
    _attention_type,
    Sample(*_QKV),
    Sample(*_QKV, floats(3, 5), scale=0.3),
    Sample(*_QKV, is_causal=True),
)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Array:
    """Scaled dot-product attention over the last two axes, (positions, features).

    A boolean mask is true where a query may see a key; any other mask is added to the scores. A query that may see
    no key gives NaN.

    >>> jit.nn.attention(np.zeros((2, 4)), np.zeros((2, 4)), np.array([[1.0], [3.0]]), is_causal=True).tolist()
    [[1.0], [2.0]]
    """
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1])
    scores = matmul(query * scale, np.swapaxes(key, -1, -2))
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == np.bool_ else scores + mask
    if is_causal:
        scores = np.where(np.tril(np.ones_like(scores, dtype=np.bool_)), scores, -np.inf)
    return matmul(softmax(scores), value)


def _similarity_shape(site: Site) -> Shape:
    dims = list(shapes.broadcast(site.shape(0), site.shape(1)))
    del dims[site.option("axis", -1)]
    return tuple(dims)


@composite("a, b; axis, eps", floats_shaped(_similarity_shape), Sample(floats(2, 4), floats(4)))
def cosine_similarity(a: Array, b: Array, axis: int = -1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between vectors along an axis.

    >>> jit.nn.cosine_similarity(np.array([[3.0, 4.0]]), np.array([[1.0, 0.0]]))
    array([0.6])
    """
    return np.sum(normalize(a, axis=axis, eps=eps) * normalize(b, axis=axis, eps=eps), axis=axis)


def _state_shape(site: Site) -> Shape:
    return (*shapes.broadcast(site.shape(0)[:-1], site.shape(1)[:-1]), site.shape(1)[-1])


_state = floats_shaped(_state_shape)


def _lstm_type(site: Site) -> Type:
    state: Any = _state(site)
    return Tuple((state, state))


def _cell_samples(gates: int, states: int) -> list[Sample]:
    operands = floats(2, 3), *[floats(2, 4)] * states, floats(4 * gates, 3), floats(4 * gates, 4)
    return [Sample(*operands), Sample(*operands, floats(4 * gates), floats(4 * gates))]


@composite("x, h, w_ih, w_hh, b_ih?, b_hh?", _state, *_cell_samples(1, 1))
def rnn_cell(
    x: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array | None = None, b_hh: Array | None = None
) -> Array:
    """One step of a plain recurrent layer with tanh.

    >>> jit.nn.rnn_cell(np.ones((2, 3)), np.ones((2, 4)), np.ones((4, 3)), np.ones((4, 4))).shape
    (2, 4)
    """
    return np.tanh(linear(x, w_ih, b_ih) + linear(h, w_hh, b_hh))


@composite("x, h, c, w_ih, w_hh, b_ih?, b_hh?", _lstm_type, *_cell_samples(4, 2))
def lstm_cell(
    x: Array, h: Array, c: Array, w_ih: Array, w_hh: Array, b_ih: Array | None = None, b_hh: Array | None = None
) -> tuple[Array, Array]:
    """One step of an LSTM, as the pair (h, c). The gates are in the order input, forget, cell, output.

    >>> h, c = jit.nn.lstm_cell(np.ones(3), np.ones(2), np.ones(2), np.zeros((8, 3)), np.zeros((8, 2)))
    >>> c
    array([0.5, 0.5])
    """
    gates = linear(x, w_ih, b_ih) + linear(h, w_hh, b_hh)
    input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=-1)
    c = sigmoid(forget_gate) * c + sigmoid(input_gate) * np.tanh(candidate)
    return sigmoid(output_gate) * np.tanh(c), c


@composite("x, h, w_ih, w_hh, b_ih?, b_hh?", _state, *_cell_samples(3, 1))
def gru_cell(
    x: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array | None = None, b_hh: Array | None = None
) -> Array:
    """One step of a GRU. The gates are in the order reset, update, new.

    >>> jit.nn.gru_cell(np.ones(3), np.ones(2), np.zeros((6, 3)), np.zeros((6, 2)))
    array([0.5, 0.5])
    """
    x_reset, x_update, x_new = np.split(linear(x, w_ih, b_ih), 3, axis=-1)
    h_reset, h_update, h_new = np.split(linear(h, w_hh, b_hh), 3, axis=-1)
    reset = sigmoid(x_reset + h_reset)
    update = sigmoid(x_update + h_update)
    return (1 - update) * np.tanh(x_new + reset * h_new) + update * h
