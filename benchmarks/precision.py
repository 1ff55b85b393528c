"""Ranks and repairs two real models: all-MiniLM-L6-v2 in static QDQ, and t5-small's encoder in float16.

uv run python benchmarks/precision.py
"""

import os
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import numpy as np
import onnx
import transformers

import jitscope as jit
from support import exports, models, onnx_nets
from support.torch_models import Outputs

TEXT = "translate English to German: The house is wonderful, and we would like to live in it for many years."


def ranked(reference, converted, inputs):
    graphs, start = (jit.load(reference), jit.load(converted)), time.perf_counter()
    return jit.precision(*graphs, inputs), time.perf_counter() - start


def minilm(tokens):
    model, inputs = onnx.load(models.minilm_path()), models.minilm_inputs(tokens)
    with tempfile.TemporaryDirectory() as folder:
        report, seconds = ranked(model, onnx_nets.int8(model, inputs, Path(folder)), inputs)
    (point,) = [each for each in report.curve if each.count == 12]
    return f"MiniLM, QDQ, {tokens} tokens", report, seconds, f"{point.error:.2g} with the top 12 sites put back"


def t5():
    tokens = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")(TEXT, return_tensors="pt")
    module = Outputs(transformers.T5EncoderModel.from_pretrained("google-t5/t5-small"), *tokens).eval()
    model = exports.export(module, tuple(tokens.values()), False, input_names=list(tokens))
    report, seconds = ranked(model, onnx_nets.float16(model), inputs := dict(tokens))
    repaired = report.repair(0.01)
    weights = [node.attrs["value"] for node in repaired.nodes() if node.op == "constant"]
    share = sum(x.nbytes for x in weights if x.dtype == np.float16) / sum(x.nbytes for x in weights)
    error = jit.compare(model, repaired, inputs, edge_values=False).error
    return "t5-small's encoder, float16", report, seconds, f"{error:.2g}, with {share:.0%} of the weight bytes float16"


if __name__ == "__main__":
    print("| model | sites | ranking | error | repaired |\n|---|---|---|---|---|")
    for name, report, seconds, repaired in (minilm(16), minilm(128), t5()):
        print(f"| {name} | {len(report.sites)} | {seconds:.1f} s | {report.error:.2g} | {repaired} |")
