"""Compares two runs over what they share, where one has more rows or positions than the other."""

from __future__ import annotations

from jitscope.checks.matching.sides import Sides
from jitscope.checks.matching.windows import WindowedSide, Windows
from jitscope.checks.trials.generate import Trial
from jitscope.runtimes.session import Run


def over_shared_parts(sides: Sides, trial: Trial, first: Run) -> Sides:
    """If one side's inputs are some rows or positions of the other's, the outputs are compared over those."""
    mine, theirs = sides.inputs(trial)
    windows = Windows().hear_inputs((mine[i], theirs[j]) for i, j in sides.ports.inputs.items())
    if not windows.starts or first.failed or (run := sides.b.run(theirs)).failed:
        return sides
    return sides.with_sides(
        sides.a, WindowedSide.beside(sides.b, windows, sides.ports.outputs, (first.outputs, run.outputs))
    )
