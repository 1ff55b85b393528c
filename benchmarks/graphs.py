"""ONNX models of any size, with no scopes."""

import random

import numpy as np
import onnx


class _Maker:
    """A model from the input `x`, whose values are named `v0`, `v1` and so on."""

    def __init__(self):
        self.nodes, self.weights = [], []

    def op(self, kind, *inputs, **attributes):
        self.nodes.append(onnx.helper.make_node(kind, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, *shape):
        number = len(self.weights)
        self.weights.append(onnx.numpy_helper.from_array(np.full(shape, number, np.float32), f"w{number}"))
        return self.weights[-1].name

    def model(self, name, result, shape):
        ends = [[onnx.helper.make_tensor_value_info(end, onnx.TensorProto.FLOAT, shape)] for end in ("x", result)]
        return onnx.helper.make_model(onnx.helper.make_graph(self.nodes, name, *ends, self.weights))


def attention_stack(size):
    """Small attention blocks, each with something for the passes to remove."""
    maker, x = _Maker(), "x"
    op = maker.op
    for _ in range(size // 10):
        h = op("Identity", op("MatMul", x, maker.weight(4, 4)))
        y = op("Add", op("MatMul", op("Softmax", op("MatMul", h, op("Transpose", h))), h), x)
        x = op("Mul", op("Relu", y), op("Relu", y))
    return maker.model("stack", x, ["N", 4])


def unet(size, levels=8):
    """Stages of residual blocks, down and up again. The skips across leave no place where one value alone is live."""
    maker = _Maker()
    op = maker.op

    def conv(x, channels=2):
        return op("Conv", x, maker.weight(2, channels, 1, 1))

    def stage(x):
        for _ in range(size // (2 * levels + 1) // 5):
            x = op("Relu", op("Add", conv(op("Relu", conv(x))), x))
        return x

    x, skips = "x", []
    for _ in range(levels):
        skips.append(stage(x))
        x = op("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2])
    x = stage(x)
    for skip in reversed(skips):
        x = op("ConvTranspose", x, maker.weight(2, 2, 2, 2), strides=[2, 2])
        x = stage(conv(op("Concat", x, skip, axis=1), 4))
    return maker.model("unet", x, ["N", 2, 2**levels, 2**levels])


def tangle(size):
    """Random ops, each on a recent value, and half of them also on any earlier one."""
    maker, values, choose = _Maker(), ["x"], random.Random(0).choice
    for _ in range(size):
        kind = choose(["Relu", "Tanh", "Sigmoid", "Add", "Mul", "Sub"])
        far = [choose(values)] if kind in ("Add", "Mul", "Sub") else []
        values.append(maker.op(kind, choose(values[-8:]), *far))
    return maker.model("tangle", values[-1], ["N", 4])
