"""How well `jit.compare` places a fault between a torch model and its ONNX export, and whether a sound one passes.

    uv run python benchmarks/exports.py [--seeds 2] [--models bert gpt2] [--verbose]

Each seed plants one fault of each of four kinds in each model, and exports it with both exporters.
"""

import argparse
import collections
import itertools
import os
import sys
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import jitscope as jit
from support import exports

EXECUTORS = {"torch and onnxruntime": ("torch", "onnxruntime"), "simple": "simple"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=exports.MODELS)
    parser.add_argument("--verbose", action="store_true", help="print each miss")
    options = parser.parse_args()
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
