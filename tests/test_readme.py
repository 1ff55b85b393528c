"""Each one-liner of the README's table of questions runs, and gives something that can be shown."""

import contextlib
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import jitscope as jit
from support import decoders, exports, onnx_nets
from support.torch_models import nn, torch

README = (Path(__file__).parent.parent / "README.md").read_text("utf-8")
LINES = re.findall(r"^\| .*\?.* \| `(.*)` \|$", README.partition("## Installing")[0], re.M)


@jit.script
def function(x):
    return np.tanh(jit.wait(jit.fork(np.exp, x)))


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    pytest.importorskip("onnxruntime")
    folder = tmp_path_factory.mktemp("readme")
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()).eval(), torch.randn(4, 8)
    made = exports.export(module, (x,), False, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    onnx.save(made, folder / "model.onnx")
    onnx.save(onnx_nets.int8(made, {"x": x.numpy()}, folder), folder / "model.int8.onnx")
    jit.export(jit.optimize(made, by="onnxruntime"), folder / "model.optimized.onnx")
    onnx.save(decoders.exported(decoder := decoders.tiny("GPT2")), folder / "decoder.onnx")
    weight, bias = (each.detach().numpy() for each in module.parameters())
    with contextlib.chdir(folder):
        yield {
            "jit": jit,
            "torch": torch,
            "module": module,
            "function": function,
            "inputs": (x.numpy(),),
            "port": lambda x: np.tanh(x @ weight.T + bias),
            "converted": "model.optimized.onnx",
            "decoder": decoder,
            "prompt": decoders.PROMPT,
        }


def test_the_table_is_found():
    assert len(LINES) >= 15


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("line", LINES)
def test_a_one_liner_runs(line, names):
    result = eval(line.removeprefix("assert "), names)
    assert getattr(result, "verdict", "agree") == "agree", result
    with contextlib.closing(jit.show(result)) as view:
        assert view._header
