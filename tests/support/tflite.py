"""Writes one small convolutional net as an ONNX model with channels first, and as a `.tflite` with channels last."""

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as fb

_RNG = np.random.default_rng(0)
_SHAPES = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "b2": (8,), "w3": (5, 8, 1, 1), "b3": (5,)}
WEIGHTS = {name: _RNG.normal(size=shape).astype(np.float32) / 4 for name, shape in _SHAPES.items()}
X = _RNG.normal(size=(1, 3, 6, 10)).astype(np.float32)
_TEXT = """<ir_version: 10, opset_import: ["" : 18]>
net (float[1,3,6,10] x) => (float[1,5,6,10] y) {
    ["/stem/Conv"] c = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    ["/stem/Relu"] r = Relu(c)
    ["/depthwise/Conv"] d = Conv<pads = [1, 1, 1, 1], group = 8>(r, w2, b2)
    ["/Add"] s = Add(d, r)
    ["/head/Conv"] y = Conv(s, w3, b3)
}"""


def write_onnx(path, weights=WEIGHTS):
    model = onnx.parser.parse_model(_TEXT)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(item, name) for name, item in weights.items())
    onnx.save(model, path)
    return str(path)


def write_tflite(path, weights=WEIGHTS, ranges=None):
    """With `ranges`, the least and the largest number of each value by its name in ONNX, it is all in int8."""
    model, graph = fb.ModelT(version=3, operatorCodes=[], buffers=[fb.BufferT()]), fb.SubGraphT([], operators=[])

    def tensor(name, shape, dtype, data=None, scale=None, zero=0, axis=0):
        made = fb.TensorT(list(shape), getattr(fb.TensorType, np.dtype(dtype).name.upper()), name=name)
        if data is not None:
            made.buffer = len(model.buffers)
            model.buffers.append(fb.BufferT(np.ascontiguousarray(data, dtype).reshape(-1).view(np.uint8)))
        if scale is not None:
            scales = np.float32(scale).reshape(-1)
            zeros = np.full(len(scales), zero, np.int64)
            made.quantization = fb.QuantizationParametersT(scale=scales, zeroPoint=zeros, quantizedDimension=axis)
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    def value(name, key, channels):
        if ranges is None:
            return tensor(name, (1, 6, 10, channels), np.float32)
        scale = (ranges[key][1] - ranges[key][0]) / 255
        return tensor(name, (1, 6, 10, channels), np.int8, None, scale, round(-128 - ranges[key][0] / scale))

    def operator(name, options, inputs, output):
        code = getattr(fb.BuiltinOperator, name)
        model.operatorCodes.append(fb.OperatorCodeT(code, None, 1, code))
        kind = getattr(fb.BuiltinOptions, type(options).__name__[:-1])
        graph.operators.append(fb.OperatorT(len(model.operatorCodes) - 1, inputs, [output], kind, options))
        return output

    def convolution(scope, source, number, key, activation=0):
        weight, bias, is_depthwise = weights[f"w{number}"], weights[f"b{number}"], scope == "depthwise"
        order, names = (1, 2, 3, 0) if is_depthwise else (0, 2, 3, 1), (f"{scope}/kernel", f"{scope}/bias")
        if ranges is None:
            kernel = weight.transpose(order)
            held = [tensor(name, x.shape, np.float32, x) for name, x in zip(names, (kernel, bias), strict=True)]
        else:
            scales = np.abs(weight).max(axis=(1, 2, 3)) / 127
            kernel = np.rint(weight / scales[:, None, None, None]).transpose(order)
            both = scales * graph.tensors[source].quantization.scale[0]
            held = [
                tensor(names[0], kernel.shape, np.int8, kernel, scales, axis=order.index(0)),
                tensor(names[1], bias.shape, np.int32, np.rint(bias / both), both),
            ]
        options = fb.DepthwiseConv2DOptionsT(depthMultiplier=1) if is_depthwise else fb.Conv2DOptionsT()
        options.strideH, options.strideW, options.fusedActivationFunction = 1, 1, activation
        result = value(f"{scope}/BiasAdd;{scope}/Conv2D", key, len(bias))
        return operator("DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D", options, [source, *held], result)

    image = value("image", "x", 3)
    stem = convolution("stem", image, 1, "r", fb.ActivationFunctionType.RELU)
    added = operator("ADD", fb.AddOptionsT(), [convolution("depthwise", stem, 2, "d"), stem], value("add", "s", 8))
    graph.inputs, graph.outputs, model.subgraphs = [image], [convolution("head", added, 3, "y")], [graph]
    graph.tensors[graph.outputs[0]].name = "head/scores"
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return str(path)
