"""Real models for the tests. Each helper skips the test, with a reason, where its model is out of reach."""

import functools
import os
from pathlib import Path

import numpy as np
import pytest

LIGHT_MODELS = (
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
)


@functools.cache
def _download_minilm():
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_files_only=True))
    except OSError:
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_path():
    """all-MiniLM-L6-v2 as ONNX: 637 nodes, opset 11, dynamic shapes."""
    pytest.importorskip("huggingface_hub", reason="MiniLM is fetched with huggingface_hub")
    try:
        return _download_minilm()
    except Exception as error:
        pytest.skip(f"MiniLM cannot be downloaded: {error}")


def minilm_inputs(tokens=16, batch=1):
    """Inputs by name, in the model's order. The last eighth of each row is padding."""
    mask = np.ones((batch, tokens), np.int64)
    mask[:, tokens - tokens // 8 :] = 0
    return {
        "input_ids": np.random.default_rng(0).integers(1000, 20000, (batch, tokens)),
        "attention_mask": mask,
        "token_type_ids": np.zeros((batch, tokens), np.int64),
    }


def light_model_path(name):
    """One of `LIGHT_MODELS`, which come with the onnx package. Their weights are `ConstantOfShape` nodes."""
    import onnx

    path = Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name.removeprefix('light_')}.onnx"
    if not path.exists():
        pytest.skip(f"this onnx package has no {path.name}")
    return path


def onnxruntime():
    """The onnxruntime module, with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return pytest.importorskip("onnxruntime", reason="onnxruntime is the reference")


def run_onnxruntime(model, inputs, optimized=False):
    """The outputs that onnxruntime gives for a path or a ModelProto, by default with its optimizer off."""
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 4
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = str(model) if isinstance(model, str | Path) else model.SerializeToString()
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, inputs)
