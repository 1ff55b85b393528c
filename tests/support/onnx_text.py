"""Small ONNX models from their text."""

import numpy as np
import onnx
from onnx import numpy_helper

import jitscope as jit


def proto(signature, body, **weights):
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> m {signature} {{ {body} }}')
    made.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return made


def model(signature, body, **weights):
    return jit.load(proto(signature, body, **weights))


def ops(nodes):
    return [node.op.rpartition("::")[2] for node in nodes if "onstant" not in node.op]
