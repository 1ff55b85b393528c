"""The passes beside other optimizers, and how time and memory grow with the size of a graph."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import onnx
import onnx_ir
import onnxscript.optimizer
import onnxslim
import torch
from graphs import attention_stack
from measure import Row, module, once, ratio, show

import jitscope as jit
from jitscope.draw.convert import picture_of
from support import models


def optimizers():
    graph, model = jit.load(models.minilm_path()), onnx.load(models.minilm_path())
    peers = {"onnxscript": lambda: onnxscript.optimizer.optimize(model), "onnxslim": lambda: onnxslim.slim(model)}
    yield ratio("`optimize` on MiniLM, with history", lambda: jit.optimize(graph), peers, 1.0, seconds=0, warm_up=0)


def nested_calls():
    """Four levels of functions, each of which calls the one below ten times; the lowest has three ops."""
    levels = "".join(
        f"def f{level}(x):\n" + f"    x = f{level - 1}(x)\n" * 10 + "    return x\n" for level in range(1, 5)
    )
    ours, theirs = (
        module(f"import {name}\ndef f0(x):\n    return {name}.tanh(x * 2 + 1)\n{levels}").f4
        for name in ("numpy", "torch")
    )

    def preoptimize(scripted):
        graph = scripted.graph.copy()
        torch._C._jit_pass_inline(graph)
        torch._C._jit_pass_peephole(graph, True)
        torch._C._jit_pass_constant_propagation_immutable_types(graph)
        torch._C._jit_pass_constant_pooling(graph)

    graph, scripted = jit.script(ours).graph, torch.jit.script(theirs)
    work = "`preoptimize` of 10,000 nested calls (30,000 nodes)"
    yield ratio(
        work,
        lambda: jit.preoptimize(graph),
        {"TorchScript's passes": lambda: preoptimize(scripted)},
        2.5,
        seconds=0,
        warm_up=0,
    )


def _peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _costs(size, repeats):
    content = attention_stack(size).SerializeToString()
    graph = jit.load(content)
    optimized = jit.optimize(graph)
    jobs = {
        "load": lambda: jit.load(content),
        "optimize": lambda: jit.optimize(graph),
        "chains": lambda: jit.chains(graph),
        "diff": lambda: jit.diff(graph, optimized),
        "layout": lambda: picture_of(graph),
    }
    return {name: (min(once(job) for _ in range(repeats)), _peak_bytes(job)) for name, job in jobs.items()}


def scaling():
    small, large = _costs(10_000, 3), _costs(100_000, 2)
    for name in small:
        for at, (what, text) in enumerate([("time", show), ("memory", lambda count: f"{count / 1e6:.0f} MB")]):
            big, little = large[name][at], small[name][at]
            yield Row(f"{name} at 100,000 nodes, {what}", text(big), f"at 10,000: {text(little)}", big / little, 12)


def loading():
    content = attention_stack(50_000).SerializeToString()
    peers = {"`onnx_ir.from_proto`": lambda: onnx_ir.from_proto(onnx.load_from_string(content))}
    yield ratio("load of 50,000 nodes", lambda: jit.load(content), peers, 0.4, seconds=0, warm_up=0)


FIRST_PICTURE = """
import resource, sys, time, jitscope as jit
from jitscope.draw.convert import picture_of
start = time.perf_counter()
picture_of(jit.load(sys.argv[1]))
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""


def million():
    """Each size in a process of its own, from the file to the laid-out picture."""
    with tempfile.TemporaryDirectory() as folder:
        found = []
        for size in (100_000, 1_000_000):
            onnx.save(attention_stack(size), path := f"{folder}/model.onnx")
            found.append(map(float, subprocess.check_output([sys.executable, "-c", FIRST_PICTURE, path]).split()))
    (small, _), (large, memory) = found
    yield Row("load and first picture, 100,000 nodes", show(small), "", small, 4, " s")
    yield Row("load and first picture, 1,000,000 nodes", show(large), f"at 100,000: {show(small)}", large / small, 11)
    yield Row("load and first picture, 1,000,000 nodes, memory", f"{memory:.2f} GB", "", memory, 2, " GB")


def exporting():
    graph = jit.load(models.minilm_path())
    with tempfile.TemporaryDirectory() as folder:
        for name, shown, limit in [("MiniLM", graph, 2), ("MiniLM's history", jit.optimize(graph).history, 4)]:
            seconds = once(lambda shown=shown: jit.export(shown, f"{folder}/view.html"))
            yield Row(f"`jit.export` of {name} to HTML", show(seconds), "", seconds, limit, " s")


def importing():
    """With bytecode, as after an install."""
    cache = tempfile.TemporaryDirectory()
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache.name}

    def fresh(name):
        code = f"import time; start = time.perf_counter(); import {name}; print(time.perf_counter() - start)"
        return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, env=env).stdout)

    ours, numpy = map(min, zip(*((fresh("jitscope"), fresh("numpy")) for _ in range(9)), strict=True))
    yield Row("`import jitscope`", show(ours), f"`import numpy` {show(numpy)}", ours / numpy, 3.5)


def rows():
    for group in (optimizers, nested_calls, loading, importing, scaling, million, exporting):
        yield from group()
