"""Two debuggers that move in step, from one pair of values that belong together to the next."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import transfer
from jitscope.errors import ArgumentError, Error
from jitscope.ir.graph import Node
from jitscope.ir.types import type_of
from jitscope.stepping import breakpoints
from jitscope.stepping.breakpoints import DIFFERENCE, EVENTS, Breakpoint
from jitscope.stepping.cursor import FutureState
from jitscope.stepping.debugger import Debugger
from jitscope.stepping.edits import Edit
from jitscope.stepping.strides import Pair, Pairing, Positions, Stride, Strides, values_of

Compare = Callable[[tuple[str, str]], Pairing]
"""Compares the two runs again, on other executors."""


class PairedDebugger(Debugger):
    """One of two runs in step. `other` is the second, and a move of either moves both.

    `step` and `back` go from one `pair` of values to the next. `position` still counts this run's own ops, and the
    moves that go by ops may end within a step. The other run has then not begun that step.
    """

    other: Self
    replaced_runtimes: Sequence[str] = ()  # those that the models came in, for which jitscope's executors stand in

    def __init__(self, debugger: Debugger, side: int, strides: Strides, compare: Compare, made: list[Edit]) -> None:
        """`side` is 0 for the first run. Both share the rest: `made` has the edits of both, in the order of making."""
        super().__init__(debugger._recording)
        self.side, self.strides, self._compare, self._made = side, strides, compare, made
        self._followed: int | None = 0  # the position to which the other run has been matched

    def joined(self, other: Self) -> Self:
        self.other, other.other = other, self
        return self

    @property
    def runs(self) -> tuple[Self, Self]:
        """The debuggers of the first and of the second run."""
        return (self.other, self) if self.side else (self, self.other)

    # Where they stand

    @property
    def positions(self) -> Positions:
        return self.runs[0].position, self.runs[1].position

    @property
    def step_number(self) -> int:
        """How many steps both runs have completed."""
        return self.strides.number_at(self.runs, self.positions)

    @property
    def stride(self) -> Stride:
        """The latest step that both runs have completed."""
        return self.strides.get(self.runs, self.step_number)

    @property
    def is_within_step(self) -> bool:
        return self.stride.positions != self.positions

    @property
    def pair(self) -> Pair | None:
        """The two values that this step has made, with their `names` and their `error`."""
        return None if self.is_within_step else self.stride.pair

    @property
    def pairs(self) -> list[Pair]:
        """All pairs that both runs have made so far."""
        count = self.step_number + 1
        return [pair for stride in self.strides.known[:count] for pair in stride.pairs]

    def values(self, pair: Pair | None = None) -> tuple[Any, Any]:
        """Both values of a pair, by default this step's. The second is in the layout and the units of the first."""
        pair = self._chosen(pair)
        return values_of(self.runs, pair.link, pair.positions)

    def _chosen(self, pair: Pair | None) -> Pair:
        if pair is None and (pair := self.pair) is None:
            raise ArgumentError(f"No pair of values ends at position {self._position}. Step on to the next one.")
        if pair not in self.pairs:
            raise ArgumentError(f"A pair is one of the debugger's .pairs as they are now, not {pair!r}.")
        return pair

    # Moving

    def step(self) -> None:
        """Run both to the next pair of values."""
        self._follow()
        self.seek_step(self.step_number + 1)

    def back(self) -> None:
        """Take both back to the pair before."""
        self.seek_step(self.step_number if self.is_within_step else max(0, self.step_number - 1))

    def seek_step(self, number: int) -> None:
        """Go to where both runs have completed so many steps, or to the end if they have fewer."""
        self._place(self.strides.get(self.runs, _step_number(number)).positions)
        self._paused = self.other._paused = None
        self._changed()

    def seek_difference(self, start: int = 0) -> bool:
        """Go to the first step from `start` at which the runs part or one fails. If none does, stay and give False."""
        start = _step_number(start)
        if self.strides.pairing.agrees and self.last_edited is None:
            return False
        for number in itertools.count(start):
            stride = self.strides.get(self.runs, number)
            if stride.parts and number < len(self.strides.known):
                self.seek_step(number)
                return True
            if stride.is_last or max(stride.positions) > self.strides.pairing.op_limit:
                break
        return False

    def _place(self, positions: Positions) -> None:
        for run, position in zip(self.runs, positions, strict=True):
            run.reach(position)
        for run, position in zip(self.runs, positions, strict=True):
            run._position = run._followed = position

    def _follow(self) -> None:
        """Bring the other run to where this one has gone by itself."""
        if self._followed != self._position:
            self._place(self.strides.beside(self.runs, self.side, self._position))
            self.other._paused = None

    def _changed(self) -> None:
        if not self.closed:
            self._follow()
        for listener in [*self._listeners, *self.other._listeners]:
            listener()

    def _should_stop(self) -> bool:
        """The other run's errors and breakpoints count at the end of the step in which it meets them."""
        self._follow()
        if self._stops_at([self._position]):
            return True
        if self.is_within_step:
            return False
        if self.stride.is_difference and DIFFERENCE in (*self.breakpoints, *self.other.breakpoints):
            return True
        start = self.strides.known[self.step_number - 1].positions[self.other.side]
        return self.other._stops_at(range(start + 1, self.other.position + 1))

    def _stops_at(self, positions: Sequence[int]) -> bool:
        """Whether this run, if it were alone, would stop at one of some positions."""
        alone = super().__copy__()
        alone.breakpoints = [each for each in self.breakpoints if each != DIFFERENCE]
        alone.breakpoints += [each for each in self.other.breakpoints if each in EVENTS]
        for position in positions:
            alone._position = position
            if Debugger._should_stop(alone):
                return True
        return False

    def break_on(self, what: Breakpoint | Node) -> None:
        """As for one run, and "difference" stops where the two part. What only the other graph has is set there."""
        if isinstance(what, str) and what == DIFFERENCE:
            if what not in self.breakpoints:
                self.breakpoints.append(what)
            self._changed()
        else:
            Debugger.break_on(self._run_with(what), what)

    def clear_breakpoints(self, what: Breakpoint | None = None) -> None:
        """Remove one breakpoint, or all of both runs."""
        for run in self.runs if what in (None, DIFFERENCE) else [self._run_with(what)]:
            Debugger.clear_breakpoints(run, what)

    def run_to(self, node: Node | str, *, seconds: float | None = None) -> None:
        """As for one run. For a node that only the other graph has, the other run leads."""
        Debugger.run_to(self._run_with(node), node, seconds=seconds)

    def _run_with(self, what: Any) -> Self:
        """This run, unless only the other's graph has a node or an op."""

        def has(run: Debugger) -> bool:
            if isinstance(what, Node):
                return what in run.graph.nodes()
            return isinstance(what, str) and breakpoints.occurs(what, run.graph)

        return self.other if has(self.other) and not has(self) else self

    # Changing the runs

    def carry_over(self, pair: Pair | None = None) -> None:
        """Give the other run this run's value of a pair, by default this step's. It is an edit of the other run."""
        pair, other = self._chosen(pair), self.other
        name, position = pair.names[other.side], pair.positions[other.side]
        values = self.values(pair)
        if getattr(values[0], "shape", ()) != getattr(values[1], "shape", ()):
            kinds = [type_of(values[at]) for at in (other.side, self.side)]
            raise ArgumentError(f"%{name} is {kinds[0]}, so it cannot take its partner, which is {kinds[1]}.")
        carried = values[self.side]
        if other.side:
            carried = pair.link.write(carried, transfer(other.value_at(name, position), CPU))
        other._edit(name, carried, (), position, alone=True)
        for number in itertools.count():
            stride = self.strides.get(self.runs, number)
            if stride.is_last or np.greater_equal(stride.positions, pair.positions).all():
                return self.seek_step(number)

    def _edit(self, name: str, value: Any, at: Any, position: int, *, alone: bool = False) -> None:
        with self.strides.lock:
            super()._edit(name, value, at, position, alone=alone)
            self._forget_from(position)
        self._made.append(self.edits[-1])

    @property
    def last_edited(self) -> Self | None:
        """The run that has the latest edit in force."""
        return next((run for edit in reversed(self._made) for run in self.runs if edit in run.edits), None)

    def undo_edit(self) -> None:
        """Take back the latest edit of either run."""
        if (run := self.last_edited) is None:
            raise Error("There is no edit to take back.")
        edit = run.edits[-1]
        self._made.remove(edit)
        run._forget_from(edit.position - edit.on_entry)
        Debugger.undo_edit(run)

    def run_next(self, task: str | FutureState) -> None:
        """Let one of this run's `ready` tasks go next, and run both to the next pair of values."""
        self.strides.forget_from(self.side, self._position + 1)
        super().run_next(task)

    def _forget_from(self, position: int) -> None:
        self.strides.forget_from(self.side, position)
        self._followed = None

    def restart(self, executor: str | None = None, schedule: int | Sequence[str] | None = None) -> None:
        """Begin both runs again. The executor and a saved order are for this one, and a seed is for both."""
        recordings = [
            self._new_recording(executor, schedule),
            self.other._new_recording(None, shared_schedule(schedule)),
        ]
        pairing = self.strides.pairing
        if executor not in (None, self.executor):
            first, second = (executor if run is self else run.executor for run in self.runs)
            pairing = self._compare((first, second))
        for run in self.runs:
            run._begin(recordings[run is not self])
            run._followed = 0
        self.strides = self.other.strides = Strides(pairing, self.runs)
        self._made.clear()
        self._changed()

    def close(self) -> None:
        """Free both recordings."""
        self.other._open = self.other._paused = None
        self._made.clear()
        super().close()
        self.other._listeners.clear()

    def __copy__(self) -> Self:
        """A second position in both recordings."""
        return super().__copy__().joined(super(PairedDebugger, self.other).__copy__())

    def __repr__(self) -> str:
        if self.closed:
            return super().__repr__()
        beside = f"beside {self.other.graph.name} ({self.other.executor}) at position {self.other.position}"
        error = "" if (pair := self.pair) is None else f", error {pair.error:.2g}"
        return f"{super().__repr__()[:-1]}; {beside}{error}>"


def _step_number(number: Any) -> int:
    if not isinstance(number, int | np.integer) or number < 0:
        raise ArgumentError(f"A step's number is a whole number from 0 up, not {number!r}.")
    return int(number)


def shared_schedule(schedule: int | Sequence[str] | None) -> int | None:
    """What of one run's schedule holds for the other: a seed does, and a saved order does not."""
    return int(schedule) if isinstance(schedule, int | np.integer) else None


def in_step(first: Debugger, second: Debugger, pairing: Pairing, compare: Compare) -> PairedDebugger:
    """Take over two debuggers that stand at their starts."""
    strides, made = Strides(pairing, (first, second)), list[Edit]()
    return PairedDebugger(first, 0, strides, compare, made).joined(PairedDebugger(second, 1, strides, compare, made))
