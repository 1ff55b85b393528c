"""Small ONNX networks with seeded weights, and the forms in which people ship them."""

import logging
import warnings

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support.models import onnxruntime


class Net:
    """Builds a model. `net.Add(x, y)` adds a node, and an array among its operands becomes a weight."""

    def __init__(self, seed=0):
        self.rng, self.scope = np.random.default_rng(seed), "stem"
        self.nodes, self.weights = [], []

    def __getattr__(self, op):
        def add(*operands, **attrs):
            name = f"{self.scope}/{op}_{len(self.nodes)}_"
            names = [
                each if isinstance(each, str) else self.weight(each, f"{name}w{at}") for at, each in enumerate(operands)
            ]
            self.nodes.append(helper.make_node(op, names, [f"{name}out"], name, **attrs))
            return f"{name}out"

        return add

    def weight(self, array, name):
        array = np.asarray(array)
        self.weights.append(numpy_helper.from_array(array.astype("f") if array.dtype.kind == "f" else array, name))
        return name

    def normal(self, *shape, scale=1.0, mean=0.0):
        return mean + scale * self.rng.standard_normal(shape)

    def linear(self, x, rows, columns, bias=True):
        y = self.MatMul(x, self.normal(rows, columns, scale=rows**-0.5))
        return self.Add(y, self.normal(columns, scale=0.3)) if bias else y

    def layer_norm(self, x, width):
        centred = self.Sub(x, self.ReduceMean(x, axes=[-1]))
        spread = self.Sqrt(self.Add(self.ReduceMean(self.Pow(centred, 2.0), axes=[-1]), 1e-5))
        return self.Add(
            self.Mul(self.Div(centred, spread), self.normal(width, scale=0.1, mean=1)), self.normal(width, scale=0.2)
        )

    def rms_norm(self, x, width):
        spread = self.Sqrt(self.Add(self.ReduceMean(self.Pow(x, 2.0), axes=[-1]), 1e-5))
        return self.Mul(self.Div(x, spread), self.normal(width, scale=0.1, mean=1))

    def gelu(self, x):
        return self.Mul(self.Mul(x, self.Add(self.Erf(self.Div(x, 2**0.5)), 1.0)), 0.5)

    def attention(self, x, width, heads, mask=None, bias=True):
        q, k, v = (self.Reshape(self.linear(x, width, width, bias), [0, 0, heads, width // heads]) for _ in "qkv")
        scores = self.MatMul(self.Transpose(q, perm=[0, 2, 1, 3]), self.Transpose(k, perm=[0, 2, 3, 1]))
        scores = self.Div(scores, (width // heads) ** 0.5)
        weights = self.Softmax(scores if mask is None else self.Add(scores, mask), axis=-1)
        mixed = self.Transpose(self.MatMul(weights, self.Transpose(v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.linear(self.Reshape(mixed, [0, 0, width]), width, width, bias)

    def conv(self, x, inputs, outputs, size=3, group=1, stride=1):
        weight = self.normal(outputs, inputs // group, size, size, scale=(1.5 * group / inputs / size**2) ** 0.5)
        pads = [size // 2] * 4
        return self.Conv(x, weight, self.normal(outputs, scale=0.3), pads=pads, group=group, strides=[stride] * 2)

    def batch_norm(self, x, width):
        scale, shift, mean = (
            self.normal(width, scale=0.1, mean=1),
            self.normal(width, scale=0.2),
            self.normal(width, scale=0.2),
        )
        return self.BatchNormalization(x, scale, shift, mean, self.rng.uniform(0.5, 1.5, width), epsilon=1e-5)

    def model(self, inputs, output):
        """`inputs` are examples by name. Their first axis is left open."""
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), ["N", *x.shape[1:]])
            for name, x in inputs.items()
        ]
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "net", infos, [result], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        return onnx.shape_inference.infer_shapes(model), inputs


def layers(net, count):
    for number in range(count):
        net.scope = f"layer{number}"
        yield number
    net.scope = "head"


def encoder(seed=0):
    """As BERT: an embedding, then attention and a GELU block, each followed by a layer norm."""
    net = Net(seed)
    x = net.layer_norm(net.Add(net.Gather(net.normal(200, 32), "ids"), net.normal(12, 32, scale=0.5)), 32)
    for _ in layers(net, 3):
        x = net.layer_norm(net.Add(net.attention(x, 32, 4), x), 32)
        x = net.layer_norm(net.Add(net.linear(net.gelu(net.linear(x, 32, 64)), 64, 32), x), 32)
    return net.model({"ids": net.rng.integers(0, 200, (2, 12))}, net.linear(x, 32, 16))


def decoder(seed=0):
    """As Llama: RMS norms ahead of causal attention and of a gated block."""
    net, x = Net(seed), "x"
    for _ in layers(net, 3):
        mask = np.triu(np.full((12, 12), -30.0), 1)
        x = net.Add(x, net.attention(net.rms_norm(x, 32), 32, 4, mask, bias=False))
        normed = net.rms_norm(x, 32)
        gate = net.linear(normed, 32, 64, False)
        x = net.Add(
            x, net.linear(net.Mul(net.Mul(gate, net.Sigmoid(gate)), net.linear(normed, 32, 64, False)), 64, 32, False)
        )
    return net.model({"x": net.normal(2, 12, 32).astype("f")}, net.linear(net.rms_norm(x, 32), 32, 16))


def resnet(seed=0):
    net = Net(seed)
    x = net.Relu(net.batch_norm(net.conv("x", 3, 16), 16))
    for _ in layers(net, 4):
        inner = net.Relu(net.batch_norm(net.conv(x, 16, 16), 16))
        x = net.Relu(net.Add(net.batch_norm(net.conv(inner, 16, 16), 16), x))
    pooled = net.Flatten(net.AveragePool(x, kernel_shape=[6, 6], strides=[6, 6]))
    return net.model({"x": net.normal(2, 3, 12, 12).astype("f")}, net.linear(pooled, 64, 16))


def mobilenet(seed=0):
    """Inverted residuals: widen, convolve each channel alone, gate by the channels' means, and narrow again."""
    net = Net(seed)
    x = net.Relu(net.conv("x", 3, 16, stride=2))
    for _ in layers(net, 4):
        wide = net.Relu(net.conv(net.Relu(net.conv(x, 16, 32, 1)), 32, 32, group=32))
        gate = net.Sigmoid(net.conv(net.GlobalAveragePool(wide), 32, 32, 1))
        x = net.Add(net.batch_norm(net.conv(net.Mul(wide, gate), 32, 16, 1), 16), x)
    return net.model({"x": net.normal(2, 3, 16, 16).astype("f")}, net.conv(x, 16, 4, 1))


ARCHITECTURES = {each.__name__: each for each in (encoder, decoder, resnet, mobilenet)}


def fused(model, inputs, folder, level="ORT_ENABLE_ALL"):
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(folder / "fused.onnx")
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return onnx.load(options.optimized_model_filepath)


def float16(model, inputs=None, folder=None, keep_io_types=True):
    onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16

    copy = onnx.ModelProto.FromString(model.SerializeToString())
    with warnings.catch_warnings(action="ignore"):
        converted = convert_float_to_float16(copy, keep_io_types=keep_io_types)
    return in_order(converted)


def in_order(model):
    """The converter puts its casts last."""
    known = {"", *(each.name for each in (*model.graph.input, *model.graph.initializer))}
    waiting, ordered = list(model.graph.node), []
    while waiting:
        ordered.append(waiting.pop(next(at for at, node in enumerate(waiting) if known.issuperset(node.input))))
        known.update(ordered[-1].output)
    model.graph.ClearField("node")
    model.graph.node.extend(ordered)
    return model


def int8(model, inputs, folder, style="qdq", **options):
    """Quantized by onnxruntime, as "qdq", "qoperator" or "dynamic", and calibrated on the inputs."""
    onnxruntime()
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    source, target = folder / "float.onnx", folder / "int8.onnx"
    onnx.save(model, source)
    logging.disable(logging.WARNING)
    try:
        if style == "dynamic":
            quantization.quantize_dynamic(source, target, **options)
        else:
            form = quantization.QuantFormat.QDQ if style == "qdq" else quantization.QuantFormat.QOperator
            types = {"activation_type": quantization.QuantType.QUInt8, "op_types_to_quantize": ["MatMul", "Conv"]}
            quantization.quantize_static(source, target, Reader(), quant_format=form, **types | options)
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(target)


def alter(made, name, change):
    copy = onnx.ModelProto.FromString(made.SerializeToString())
    (tensor,) = [each for each in copy.graph.initializer if each.name == name]
    old = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(old.copy()), old.dtype), name))
    return copy


def mlp(width=32, depth=6, outlier=None):
    """With an `outlier`, that layer has one channel 300 times as large, which its second product scales back."""
    net, x = Net(), "x"
    for layer in layers(net, depth):
        up, down = net.normal(width, width, scale=width**-0.5), net.normal(width, width, scale=0.5 * width**-0.5)
        if layer == outlier:
            up[:, 5], down[5] = up[:, 5] * 300, down[5] / 300
        x = net.Add(x, net.MatMul(net.Relu(net.MatMul(x, up)), down))
    return net.model({"x": net.normal(16, width).astype("f")}, x)


def int8_weights():
    """onnxruntime makes a `MatMulNBits` of the middle product, which quantizes its other operand too."""
    net = Net()
    x = net.Tanh(net.linear("x", 64, 64))
    net.scope = "middle"
    x = net.MatMul(x, net.DequantizeLinear(net.rng.integers(-127, 127, (64, 64)).astype("i1"), np.float32(0.002)))
    net.scope = "head"
    made, inputs = net.model({"x": net.normal(4, 64).astype("f")}, net.linear(net.Tanh(x), 64, 8))
    made.opset_import[0].version = 21
    return made, inputs
