"""Measures each row of docs/performance.md beside its peer: `uv run python benchmarks/run.py [GROUP ...]`."""

import argparse
import importlib
import os
import sys
import warnings
from pathlib import Path

GROUPS = ("executors", "compiler", "views")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}, or one part: executors.lstm")
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    warnings.simplefilter("ignore")
    groups = parser.parse_args().groups or GROUPS
    print("| work | jitscope | peer | result | target | |\n|---|---|---|---|---|---|")
    for group in groups:
        name, _, part = group.partition(".")
        for row in getattr(importlib.import_module(name), part or "rows")():
            print(row, flush=True)


if __name__ == "__main__":
    main()
