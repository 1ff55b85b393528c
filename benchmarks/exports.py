"""How well `jit.compare` places a fault between a torch model and its ONNX export, and whether a sound one passes.

    uv run python benchmarks/exports.py [--seeds 2] [--models bert gpt2] [--verbose]

Each seed plants one fault of each of four kinds in each model, and exports it with both exporters.
"""

import argparse
import collections
import itertools
import os
import sys
import time
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import transformers

import jitscope as jit
from support import exports, models

EXECUTORS = {"torch and onnxruntime": ("torch", "onnxruntime"), "simple": "simple"}


def minilm():
    """Times one call on all-MiniLM-L6-v2 against its published export, with torch and the module loaded."""
    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    for tokens in (16, 128):
        path, inputs, start = models.minilm_path(), models.minilm_inputs(tokens), time.perf_counter()
        assert jit.compare(module, path, inputs, executor=("torch", "onnxruntime")).ok
        print(f"MiniLM, {tokens} tokens: {time.perf_counter() - start:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=exports.MODELS)
    parser.add_argument("--verbose", action="store_true", help="print each miss")
    parser.add_argument("--minilm", action="store_true", help="only time MiniLM")
    options = parser.parse_args()
    if options.minilm:
        return minilm()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    counts = collections.defaultdict(collections.Counter)
    for name, dynamo in itertools.product(options.models, (False, True)):
        model, inputs = exports.trained_like(name)
        sound = exports.export(model, inputs, dynamo)
        for label, executor in EXECUTORS.items():
            finding = jit.compare(model, sound, inputs, executor=executor)
            counts[label, dynamo].update(sound=1, alarms=int(not finding.ok))
            if options.verbose and (not finding.ok or max(finding.errors.values()) > 1e-3 or finding.unchecked):
                print("sound", name, dynamo, label, max(finding.errors.values()), finding, file=sys.stderr)
        for kind, seed in itertools.product(exports.KINDS, seeds):
            model, faulty, inputs, module = exports.faulty_export(name, kind, dynamo, seed)
            for label, executor in EXECUTORS.items():
                finding = jit.compare(model, faulty, inputs, executor=executor)
                placed = exports.is_placed(finding, module)
                counts[label, dynamo].update(faults=1, placed=int(placed), passed=int(finding.ok))
                if options.verbose and not placed:
                    print(name, dynamo, kind.__name__, seed, label, module, finding, file=sys.stderr)
    print("| executors | `dynamo` | faults | passed | placed | alarms on sound exports |\n|---|---|---|---|---|---|")
    for (label, dynamo), each in sorted(counts.items(), reverse=True):
        placed = f"{each['placed']} ({each['placed'] / max(each['faults'], 1):.0%})"
        alarms = f"{each['alarms']} of {each['sound']}"
        print(f"| {label} | {dynamo} | {each['faults']} | {each['passed']} | {placed} | {alarms} |")


if __name__ == "__main__":
    main()
