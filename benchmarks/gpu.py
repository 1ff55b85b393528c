"""Times the static executor on a GPU beside eager CuPy, eager torch and TorchScript: `python benchmarks/gpu.py`.

It runs from a checkout with nothing of jitscope's installed. It needs numpy, networkx, scipy, onnx, threadpoolctl and
CuPy, as `pytest -m gpu` does, and torch for two of the peers. Inputs lie on the device, and each call is timed until
its results are complete. `--device sim:0` only shows that the script works: it holds a simulator against the CPU.
"""

import argparse
import importlib.util
import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
from measure import module, ratio

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "kernelpkg"))

import jitscope as jit
from jitscope.devices import get_device

STEPS = ["x = x * y", "x = x + y", "x = xp.tanh(x)", "x = x - y"]
LSTM = """
def f(x, h, c, w_ih, w_hh):
    i, f, g, o = split(x @ w_ih + h @ w_hh)
    c = sigmoid(f) * c + sigmoid(i) * xp.tanh(g)
    return sigmoid(o) * xp.tanh(c), c
"""
CHAIN = "def f(x, y):\n" + "".join(f"    {step}\n" for step in itertools.islice(itertools.cycle(STEPS), 20))
CHAIN += "    return (x,)\n"
PRODUCTS = """
def product(a, b):
    return a @ b
def f(a, b):
    p, q, r, s = fork(product, a, b), fork(product, b, a), fork(product, a, a), fork(product, b, b)
    return wait(p), wait(q), wait(r), wait(s)
"""
_AT_ONCE = "def fork(f, *args):\n    return f(*args)\ndef wait(result):\n    return result\n"
_SPLIT = "def split(x):\n    return xp.split(x, 4, axis=1)\n"
_CHUNK = "import torch as xp\nfrom torch import sigmoid\ndef split(x):\n    return x.chunk(4, 1)\n"
PREAMBLES = {
    "jitscope": f"import numpy as xp\nfrom jitscope import fork, wait\nfrom jitscope.nn import sigmoid\n{_SPLIT}",
    "NumPy": f"import numpy as xp\nfrom scipy.special import expit as sigmoid\n{_SPLIT}{_AT_ONCE}",
    "eager CuPy": f"import cupy as xp\nfrom cupyx.scipy.special import expit as sigmoid\n{_SPLIT}{_AT_ONCE}",
    "eager torch": f"{_CHUNK}{_AT_ONCE}",
    "TorchScript": f"from torch.jit import fork, wait\n{_CHUNK}",
}
WORK = [
    ("LSTM cell (4, 256, 512)", LSTM, [(4, 256), (4, 512), (4, 512), (256, 2048), (512, 2048)]),
    ("20 elementwise ops on 4M floats", CHAIN, [(4_000_000,)] * 2),
    ("four forked 1024×1024 products", PRODUCTS, [(1024, 1024)] * 2),
]


def completing(function, inputs, synchronize):
    def run():
        results = function(*inputs)
        synchronize()
        return results

    return run


def peers_of(source, inputs, device):
    def made(name):
        return module(PREAMBLES[name] + source).f

    peers = {}
    if device.simulated:
        peers["NumPy"] = completing(made("NumPy"), inputs, lambda: None)
    else:
        device.select()
        peers["eager CuPy"] = completing(made("eager CuPy"), jit.to(inputs, device.name), device.chosen().synchronize)
    if importlib.util.find_spec("torch"):
        import torch

        if device.simulated or torch.cuda.is_available():
            where = "cpu" if device.simulated else device.name
            tensors = [torch.from_numpy(each).to(where) for each in inputs]
            synchronize = (lambda: None) if device.simulated else lambda: torch.cuda.synchronize(where)
            peers["eager torch"] = completing(made("eager torch"), tensors, synchronize)
            peers["TorchScript"] = completing(torch.jit.script(made("TorchScript")), tensors, synchronize)
    return peers


def check(name, got, want):
    for ours, theirs in zip(got, want, strict=True):
        here = jit.to(ours, "cpu")
        if not np.abs(here - theirs).max() <= 1e-3 * np.abs(theirs).max():
            raise SystemExit(f"The results of {name} differ from NumPy's.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=2.0, help="to spend on each row")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    try:
        device = get_device(options.device)
    except jit.Error as error:
        raise SystemExit(str(error)) from None
    if device.name == "cpu":
        parser.error("benchmarks/run.py measures the CPU")
    print(
        f"{device.name}: {'simulated, so these times say nothing of a GPU' if device.simulated else device.description}"
    )
    print("\n| work | jitscope | peers | against the fastest | target | |\n|---|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    for work, source, shapes in WORK:
        inputs = tuple(rng.standard_normal(shape, np.float32) / 4 for shape in shapes)
        static = jit.StaticExecutor(jit.script(module(PREAMBLES["jitscope"] + source).f), device.name)
        ours = completing(static, jit.to(inputs, device.name), lambda: None)  # a call returns when its event is done
        peers, want = peers_of(source, inputs, device), module(PREAMBLES["NumPy"] + source).f(*inputs)
        row = ratio(work, ours, peers, 1.0, seconds=options.seconds)
        for name, run in {"jitscope": ours, **peers}.items():
            check(name, run(), want)
        print(row, flush=True)
    if "eager torch" not in peers:
        print("\ntorch is not installed, or sees no GPU, so its two peers are left out.")


if __name__ == "__main__":
    main()
