"""CPU seconds of jit.diff at 10,000 and 100,000 nodes. Run: PYTHONPATH=tests python benchmarks/diff_scale.py"""

import gc
import time

import numpy as np

import jitscope as jit
from diff_edits import edited_copy, mlp, scramble
from jitscope.ir.build import clone


def disguised(graph):
    return scramble(graph, np.random.default_rng(0))[0]


CASES = {
    "a clone": lambda graph, layers: clone(graph),
    "every layer fused, output names kept": lambda graph, layers: mlp(layers, 4, fused=True),
    "every layer fused, no names": lambda graph, layers: disguised(mlp(layers, 4, fused=True)),
    "10 edits, no names": lambda graph, layers: disguised(edited_copy(graph, seed=1, count=10)[0]),
}


def seconds(make, nodes):
    before = mlp(nodes // 5, 4)
    after = make(before, nodes // 5)
    jit.diff(mlp(1), mlp(1, fused=True))  # loads the ONNX op records
    gc.collect()
    start = time.process_time()
    jit.diff(before, after)
    return time.process_time() - start


if __name__ == "__main__":
    for name, make in CASES.items():
        small, large = seconds(make, 10_000), seconds(make, 100_000)
        print(f"| {name} | {small:.2f} s | {large:.1f} s | {large / small:.0f}× |", flush=True)
