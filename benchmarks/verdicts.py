"""How often `jit.compare` passes a broken model, misplaces a fault, or raises an alarm on a sound model.

    uv run python benchmarks/verdicts.py [--seeds 4] [--verbose]

Each seed plants one fault of each of ten kinds in each of four networks, and tries each in four forms.
"""

import argparse
import collections
import itertools
import os
import sys
import tempfile
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import jitscope as jit
from support import faults, onnx_nets


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=13, help="13 gives 520 faults, and 2,080 comparisons")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--forms", nargs="+", default=faults.FORMS, choices=faults.FORMS)
    parser.add_argument("--verbose", action="store_true", help="print each miss")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print("| form | faults | error above 1e-2 | of those, passed | stand out | placed within 8 ops | false alarms |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for form in options.forms:
            counts = collections.Counter()
            for architecture, kind, seed in itertools.product(onnx_nets.ARCHITECTURES, faults.KINDS, seeds):
                found = faults.plant(architecture, kind, form, seed, Path(scratch))
                passed, missed = (
                    found.error > 1e-2 and found.finding.ok,
                    found.stands_out and found.distance > faults.NEAR,
                )
                counts.update(
                    all=1,
                    large=int(found.error > 1e-2),
                    passed=int(passed),
                    clear=int(found.stands_out),
                    missed=int(missed),
                )
                if options.verbose and (passed or missed):
                    print(architecture, kind.__name__, seed, found.distance, found.finding, file=sys.stderr)
            alarms = "" if form == "int8" else sound_alarms(form, seeds, Path(scratch), options.verbose)
            placed = counts["clear"] - counts["missed"]
            figures = (
                counts["all"],
                counts["large"],
                counts["passed"],
                counts["clear"],
                f"{placed} ({placed / counts['clear']:.1%})",
            )
            print(f"| {form} | {' | '.join(map(str, figures))} | {alarms} |", flush=True)


def sound_alarms(form, seeds, folder, verbose):
    """Each network with the weights of each seed, on its own inputs and on made-up ones, with all edge values."""
    alarms = []
    for build, seed in itertools.product(onnx_nets.ARCHITECTURES.values(), seeds):
        model, inputs = build(seed)
        finding = jit.compare(model, faults.convert(model, inputs, folder, form, seed), inputs if seed % 2 else None)
        alarms.append(not finding.ok)
        if verbose and not finding.ok:
            print("sound", build.__name__, seed, finding, file=sys.stderr)
    return f"{sum(alarms)} of {len(alarms)}"


if __name__ == "__main__":
    main()
