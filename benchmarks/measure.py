"""What the benchmarks share: timing two things in turn, and rows of the table."""

import gc
import importlib.util
import itertools
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_folder = tempfile.TemporaryDirectory()
_numbers = itertools.count()


@dataclass
class Row:
    """`value` must not exceed `limit`; with `at_least` it must reach it."""

    work: str
    ours: str
    peer: str
    value: float
    limit: float
    unit: str = "×"
    at_least: bool = False

    @property
    def met(self):
        return self.value >= self.limit if self.at_least else self.value <= self.limit

    def __str__(self):
        target = f"{'≥' if self.at_least else '≤'} {self.limit:g}{self.unit}"
        result = f"{self.value:.3g}{self.unit}"
        return (
            f"| {self.work} | {self.ours} | {self.peer} | {result} | {target} | {'met' if self.met else '**missed**'} |"
        )


def show(seconds):
    return (
        f"{seconds * 1e6:.0f} µs"
        if seconds < 1e-3
        else f"{seconds * 1e3:.3g} ms"
        if seconds < 1
        else f"{seconds:.3g} s"
    )


def once(function):
    gc.collect()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def race(*functions, seconds=2.0, warm_up=4):
    """The best time of each function. They take turns, so that a busy moment hits them all alike."""
    for function in functions * warm_up:
        function()
    best, deadline = [float("inf")] * len(functions), time.perf_counter() + seconds
    for turn in itertools.count():
        for at, function in enumerate(functions):
            for _ in range(2):  # the second call finds the caches as it left them
                start = time.perf_counter()
                function()
                best[at] = min(best[at], time.perf_counter() - start)
        if turn >= 2 and time.perf_counter() > deadline:
            return best


def ratio(work, ours, peers, limit, **options):
    """A row that holds our time against that of the fastest peer."""
    own, *others = race(ours, *peers.values(), **options)
    named = ", ".join(f"{name} {show(seconds)}" for name, seconds in zip(peers, others, strict=True))
    return Row(work, show(own), named, own / min(others), limit)


def module(source):
    """Source text as a module with a file, which both jit.script and TorchScript need."""
    path = Path(_folder.name, f"generated{next(_numbers)}.py")
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    made = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(made)
    return made
