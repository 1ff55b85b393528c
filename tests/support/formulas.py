"""Graphs that try the formulas of the back ends."""

import itertools

import numpy as np

import jitscope as jit
from jitscope.backends.formulas import FORMULAS
from jitscope.ir.builder import Builder
from jitscope.ops.record import OPS
from support.asserts import assert_same
from support.networks import weight

EDGES = [0, -0.0, 1, -1, 0.5, -2.5, 3.5, 90, -90, 1e-30, 3e38, np.inf, -np.inf, np.nan]
DTYPES = ["bool", "int8", "uint16", "int64", "uint64", "float32", "float64"]


def mixing(x, row, column, scale):
    a = x * row + column
    b = np.where(a > 0.5, np.tanh(a) ** 2, np.clip(a, -1, scale)) * scale
    return a, jit.nn.gelu(b) - (x < row).astype(np.float32)


def mixing_inputs(rows, columns):
    x, row, column = weight(2, rows, columns) * 30, weight(columns), weight(rows, 1)
    return [
        (x, row, column, 2),
        (x[0], x[1], x[0], 0.5),
        (x[:, ::-1, ::2], row[::2], column, np.float64(3)),
        (np.asfortranarray(x), np.float32(2), np.array(1.0), True),
        ((x * 9).astype(np.int16), 3, 1, 2),
    ]


def every_formula(dtype):
    """A graph that gives each op that has a formula for a dtype, and inputs that hold every pair of edge values."""
    kind = np.dtype(dtype).kind
    edges = EDGES if kind == "f" else [0, 1] if kind == "b" else [0, 1, 2, 7, np.iinfo(dtype).max, np.iinfo(dtype).min]
    graph = jit.Graph()
    builder = Builder(graph)
    x, y = builder.add_input("x"), builder.add_input("y")
    results = []
    for name in FORMULAS[kind]:
        count = 3 if name in ("where", "clip") else OPS[name].arity[0]
        attrs = {"dtype": "float32"} if name == "astype" else {"via": "numpy"} if "numpy" in OPS[name].variants else {}
        if (kind, name) not in (("b", "positive"), ("b", "relu")):
            results.append(builder.op(name, *[x, y, x][:count], **attrs))
    graph.body.end.set_inputs(results)
    return graph, tuple(np.array(side, dtype) for side in zip(*itertools.product(edges, edges), strict=True))


def assert_each_agrees(got, want):
    """Element by element, since edge values differ in size by far more than any tolerance."""
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(
            ours, theirs, rtol=1e-5, atol=1e-6, strict=True
        ) if theirs.dtype.kind == "f" else assert_same(ours, theirs)
