"""Other tools' optimizers, as functions from a model's file to its optimized graph."""

import pytest

import jitscope as jit
from jitscope.ir.graph import SOURCE_OPS
from support.models import onnxruntime


def by_onnxruntime(path, folder):
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return jit.load(options.optimized_model_filepath)


def by_onnxslim(path, folder):
    import onnx

    onnxruntime()  # onnxslim imports it
    return jit.load(pytest.importorskip("onnxslim").slim(onnx.load(path)))


def by_onnxscript(path, folder):
    import onnx

    return jit.load(pytest.importorskip("onnxscript.optimizer").optimize(onnx.load(path)))


def share_in_small_changes(diff):
    """Of the changed nodes that compute, the share in changes of at most 20 nodes, both sides and constants counted."""
    regions = [change.before + change.after for change in diff.changes]
    sizes = [len(nodes) for nodes in regions for node in nodes if node.op not in SOURCE_OPS]
    return sum(size <= 20 for size in sizes) / len(sizes)
