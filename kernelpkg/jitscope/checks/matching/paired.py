"""Two sides of which the caller knows which port is which, and has already made the runs."""

from __future__ import annotations

from collections.abc import Mapping

from jitscope.checks.matching.ports import Ports
from jitscope.checks.matching.side import Side
from jitscope.checks.matching.sides import Sides
from jitscope.checks.trials.generate import Trial
from jitscope.numerics.tolerance import Tolerance
from jitscope.runtimes.session import Run


class _KnownPorts(Ports):
    def remarks(self) -> list[str]:
        """The order and the number of the ports are the caller's doing, and no news to the user."""
        return []


class PairedSides(Sides):
    """`pairs` are those of the inputs and those of the outputs, by position. `after` is the second side's run."""

    def __init__(
        self, a: Side, b: Side, tolerance: Tolerance, pairs: tuple[Mapping[int, int], Mapping[int, int]], after: Run
    ) -> None:
        self.a, self.b, self.given_tolerance, self._stages = a, b, tolerance, False
        self._pairs, self._after, self._outputs = pairs, after, list(pairs[1])
        self.ports = _KnownPorts(a, b, self.diff, stages=False)
        self.ports.inputs, self.ports.outputs = dict(pairs[0]), dict(pairs[1])
        self.ports.wanted, self.ports.is_chosen = sorted(pairs[1]), True

    def with_sides(self, a: Side, b: Side) -> Sides:
        return type(self)(a, b, self.given_tolerance, self._pairs, self._after)

    def run_second(self, trial: Trial, before: Run) -> Run:
        return self._after
