"""Small pairs of programs to step side by side."""

import numpy as np
import onnx.parser

import jitscope as jit

_rng = np.random.default_rng(0)
X = _rng.standard_normal((3, 4), dtype=np.float32)
WEIGHTS = [(_rng.standard_normal((4, 4), dtype=np.float32), _rng.standard_normal(4, dtype=np.float32)) for _ in "12"]


def _model(first, second):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21]>
        layers (float[3,4] x) => (float[3,4] y) {{ {first} t = Tanh(h) {second} y = Sigmoid(g) }}"""
    )
    for at, arrays in enumerate(WEIGHTS):
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays, (f"w{at}", f"b{at}")))
    return jit.load(model)


PLAIN = _model("p = MatMul(x, w0) h = Add(p, b0)", "q = MatMul(t, w1) g = Add(q, b1)")
FUSED = _model("h = Gemm(x, w0, b0)", "g = Gemm(t, w1, b1)")
WRONG = _model("h = Gemm(x, w0, b0)", "g = Gemm <alpha = 1.5> (t, w1, b1)")


def plain_values(alpha=1.0):
    (w0, b0), (w1, b1) = WEIGHTS
    h = X @ w0 + b0
    g = alpha * np.tanh(h) @ w1 + b1
    return {"h": h, "t": np.tanh(h), "g": g, "y": 1 / (1 + np.exp(-g))}


@jit.script
def looped(x, n):
    for _ in range(n):
        x = np.minimum(x + 1, 100.0)
    return x


@jit.script
def looped_wrongly(x, n):
    for _ in range(n):
        x = np.minimum(x + 1, 4.5)
    return x


def _tower(x, shift):
    return np.tanh(x + shift)


@jit.script
def forked(x):
    left, right = jit.fork(_tower, x, 1), jit.fork(_tower, x, 2)
    return jit.wait(left) * jit.wait(right)
