"""The executors beside TorchScript, Static Runtime, eager torch and onnxruntime, on one thread."""

import concurrent.futures
import itertools

import numpy as np
import onnxruntime
import torch
import transformers
from measure import module, ratio

import jitscope as jit
from support import models, programs
from support.asserts import assert_close

torch.set_num_threads(1)
torch.set_grad_enabled(False)

STEPS = ["x = x * y", "x = x + y", "x = {}.tanh(x)", "x = x - y"]
LSTM = """
def f(x, h, c, w_ih, w_hh):
    i, f, g, o = {split}
    c = {sigmoid}(f) * c + {sigmoid}(i) * {library}.tanh(g)
    return {sigmoid}(o) * {library}.tanh(c), c
"""
_IMPORTS = "import numpy as np\nimport torch\ndef sigmoid(x):\n    return 1 / (1 + np.exp(-x))\n"


def _peers(function, inputs):
    scripted, tensors = torch.jit.script(function), tuple(map(torch.from_numpy, inputs))
    static = torch._C._jit_to_static_module(scripted.graph)
    return {"TorchScript": lambda: scripted(*tensors), "Static Runtime": lambda: static(*tensors)}


def _row(work, executor, inputs, peers, limit):
    want = next(iter(peers.values()))()
    assert_close(executor(*inputs), [each.numpy() for each in (want if isinstance(want, tuple) else [want])], 1e-3)
    return ratio(work, lambda: executor(*inputs), peers, limit)


def _chain(count, size):
    body = "".join(f"    {step}\n" for step in itertools.islice(itertools.cycle(STEPS), count))
    ours, theirs = (
        module(f"{_IMPORTS}def f(x, y):\n{body.replace('{}', name)}    return x\n").f for name in ("np", "torch")
    )
    inputs = tuple(np.random.default_rng(0).random((2, size), np.float32))
    return jit.script(ours), inputs, _peers(theirs, inputs)


def elementwise():
    scripted, inputs, peers = _chain(1000, 16)
    work = "1,000 elementwise ops on 16 floats"
    yield _row(
        f"{work}, static", jit.StaticExecutor(scripted), inputs, {"Static Runtime": peers["Static Runtime"]}, 0.15
    )
    yield _row(f"{work}, simple", jit.SimpleExecutor(scripted), inputs, {"TorchScript": peers["TorchScript"]}, 1.2)
    scripted, inputs, peers = _chain(20, 4_000_000)
    yield _row("20 elementwise ops on 4M floats, static", jit.StaticExecutor(scripted), inputs, peers, 0.12)


def lstm():
    """The weights are held as torch's layers hold them, with a row for each gate unit, and also the other way."""
    x, h, c, w_ih, w_hh = programs.lstm_inputs()
    for label, gates, weights in [
        ("x @ W.T", "x @ w_ih.T + h @ w_hh.T", (w_ih.T.copy(), w_hh.T.copy())),
        ("x @ W", "x @ w_ih + h @ w_hh", (w_ih, w_hh)),
    ]:
        ours = LSTM.format(split=f"np.split({gates}, 4, axis=1)", sigmoid="sigmoid", library="np")
        theirs = LSTM.format(
            split=f"({gates.replace('.T', '.t()')}).chunk(4, 1)", sigmoid="torch.sigmoid", library="torch"
        )
        inputs, static = (x, h, c, *weights), jit.StaticExecutor(jit.script(module(_IMPORTS + ours).f))
        with np.errstate(over="ignore"):
            yield _row(
                f"LSTM cell (4, 256, 512), `{label}`, static",
                static,
                inputs,
                _peers(module(_IMPORTS + theirs).f, inputs),
                0.6,
            )


def minilm():
    graph, inputs = jit.load(models.minilm_path()), models.minilm_inputs(128)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(models.minilm_path(), options)
    static, simple = jit.StaticExecutor(graph), jit.SimpleExecutor(graph)
    assert_close(static(**inputs), session.run(None, inputs))
    yield ratio(
        "MiniLM, 128 tokens, static", lambda: static(**inputs), {"onnxruntime": lambda: session.run(None, inputs)}, 1.0
    )
    plain = jit.StaticExecutor(graph, compile=False)
    yield ratio("the same", lambda: static(**inputs), {"with `compile=False`": lambda: plain(**inputs)}, 1.0)
    work = "MiniLM under the debugger, from `jit.debug` to the end"
    yield ratio(work, lambda: jit.debug(graph, inputs).resume(), {"our simple executor": lambda: simple(**inputs)}, 2.5)


def resnet():
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], return_dict=False
    )
    model, image = transformers.ResNetForImageClassification(config).eval(), torch.randn(1, 3, 224, 224)
    static = jit.StaticExecutor(jit.load(model, (image,)))
    yield _row("ResNet-18, 224×224, static", static, (image.numpy(),), {"eager torch": lambda: model(image)}, 1.0)


def forks():
    inputs = tuple(np.random.default_rng(0).random((2, 1024, 1024), np.float32))
    forked, plain = (
        jit.StaticExecutor(jit.script(programs.two_products)),
        jit.StaticExecutor(jit.script(lambda a, b: a @ b + b @ a)),
    )
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        work = "two forked 1024×1024 products on two workers"
        yield ratio(
            work,
            lambda: forked.run_async(inputs, launcher=pool).result(),
            {"without forks": lambda: plain(*inputs)},
            0.6,
        )


def rows():
    for group in (elementwise, lstm, minilm, resnet, forks):
        yield from group()
