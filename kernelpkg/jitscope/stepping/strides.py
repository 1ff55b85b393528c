"""Divides two runs into strides: the ops that each runs from one pair of values to the next.

    first run    MatMul   Add  | Relu |   Mul   Add  |
    second run       Gemm      | Relu |   MulAdd     |

Which values belong together is told from outside, as a `Pairing`. Where they are made is read from the runs as they
go, so the strides stay right when an edit changes how often a loop turns.
"""

from __future__ import annotations

import bisect
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import transfer
from jitscope.ir.graph import SOURCE_OPS, Value
from jitscope.numerics.tolerance import error_of
from jitscope.stepping.debugger import Debugger
from jitscope.stepping.run import TURNS

LONGEST = 20_000
"""The most ops of one run in a stride with no pair in sight, so that a step ends even if the run does not."""
SIDES = (0, 1)
Positions = tuple[int, int]
Turns = tuple[int, ...]
"""The turn of each loop around an op. It tells the runs of a node apart, in whatever order tasks go."""
Operands = Callable[[int, Value], Any]
"""Gives a value of one side as the op that made a pair found it."""
Key = tuple[str, str]
"""("value", its name) or ("write", the name of its node): what a run makes at some position."""
Keys = tuple[Key, Key]


@dataclass(frozen=True, eq=False)
class Link:
    """A value of the first graph and its partner in the second. In loops, they are partners in each turn."""

    names: tuple[str, str]
    read: Callable[[Any], Any]  # gives the second's value in the layout and the units of the first's
    write: Callable[[Any, Any], Any]  # the reverse, given the first's value and the second's that it is to replace
    rounding: float  # the error that its number format accounts for
    alarm: float  # the error from which it counts as a difference
    is_fault: bool = False  # the comparison blames it
    is_stop: bool = False  # a stride ends here
    is_result: bool = False
    at_end: bool = False  # it is of the values as the runs leave them, and not as they are made
    count: int = 1  # how often the comparison saw it made
    inner: frozenset[Keys] = frozenset()  # the links whose differences account for its own
    fed_by: frozenset[Keys] = frozenset()  # writes that may account for it; `adds_error` is asked only if one differs
    writers: tuple[str, str] | None = None  # it is of the values as the nodes of these names leave them
    adds_error: Callable[[tuple[Any, Any], Operands], bool | None] | None = None  # in one turn; None if it cannot tell

    @property
    def keys(self) -> Keys:
        return keys_of("write", *self.writers) if self.writers else keys_of("value", *self.names)


def keys_of(kind: str, first: str, second: str) -> Keys:
    return (kind, first), (kind, second)


class Pairing(NamedTuple):
    """What a comparison of the two runs has found. The `links` are in the order of the first run."""

    links: Sequence[Link]
    agrees: bool
    op_limit: int  # the second run is searched for a partner up to this position


@dataclass(frozen=True, eq=False)
class Pair:
    """Two values that belong together, as these runs have made them. `positions` are where each did."""

    link: Link = field(repr=False)
    names: tuple[str, str]
    positions: Positions
    error: float
    is_difference: bool
    turns: Turns = field(default=(), repr=False)


@dataclass(frozen=True)
class Stride:
    """`pairs` are those that both runs have made by `positions`, and had not a stride earlier."""

    positions: Positions
    pairs: tuple[Pair, ...]
    is_last: bool
    is_difference: bool
    fails: bool  # the last op of one run or of both

    @property
    def parts(self) -> bool:
        """Whether the runs part here, by a difference or a failure."""
        return self.is_difference or self.fails

    @property
    def pair(self) -> Pair | None:
        """The pair to show: a difference, or else the one that the stride ends at, or else the worst result."""

        def rank(pair: Pair) -> tuple[Any, ...]:
            link = pair.link
            return pair.is_difference, link.is_stop, link.is_result and pair.error, pair.positions

        return max(self.pairs, key=rank, default=None)


class _Births:
    """The position at which one run has made each of the `wanted` values and writes, in each of its turns."""

    def __init__(self, run: Debugger, wanted: Container[Key]) -> None:
        self._wanted = wanted
        sources = (node.output for node in run.graph.nodes() if node.op in SOURCE_OPS)
        given: list[tuple[Key, Turns]] = [(("value", value.name), ()) for value in (*run.graph.inputs, *sources)]
        self.made = [given]  # at each position
        self.positions = dict.fromkeys(self.made[0], 0)
        self.failures: set[int] = set()
        self._counts: Counter[Key] = Counter()

    def reach(self, run: Debugger, position: int) -> bool:
        """Take in the run up to a position. Gives False if it ends before."""
        while len(self.made) <= position and run.reach(len(self.made)):
            step, keys = run.steps[len(self.made) - 1], []
            if step.error is None:
                made = [("write", step.node.name), *(("value", x.name) for x in step.node.outputs)]
                keys = [(key, step.turns) for key in made if key in self._wanted and self._counts[key] < TURNS]
            else:
                self.failures.add(len(self.made))
            self._counts.update(key for key, _ in keys)
            self.positions.update(dict.fromkeys(keys, len(self.made)))
            self.made.append(keys)
        return position < len(self.made)

    def forget_from(self, position: int) -> None:
        while len(self.made) > max(position, 1):
            for key in self.made.pop():
                del self.positions[key]
                self._counts[key[0]] -= 1
            self.failures.discard(len(self.made))


class Strides:
    """The strides that are known so far. A method that may need more takes the two `runs`, and leaves them in place."""

    def __init__(self, pairing: Pairing, runs: Sequence[Debugger]) -> None:
        self.pairing = pairing
        self.expected_count = sum(link.count for link in pairing.links if link.is_stop)
        self.known: list[Stride] = []
        self.lock = threading.RLock()  # a view may look ahead on one thread while a cell moves the runs on another
        self._links: list[dict[Key, list[Link]]] = [defaultdict(list), defaultdict(list)]
        for link in pairing.links:
            if not link.at_end:
                for side in SIDES:
                    self._links[side][link.keys[side]].append(link)
        self._births = [_Births(runs[side], self._links[side]) for side in SIDES]
        self._has_faults = any(link.is_fault for link in pairing.links)
        self._surprise: int | None = None  # the stride of the first difference that the comparison did not see
        self._parted: dict[Keys, int] = {}  # the stride of each link's first difference

    def get(self, runs: Sequence[Debugger], number: int) -> Stride:
        """The stride of a number, or the last one if there are fewer. Stride 0 is the start."""
        self._extend(runs, lambda: len(self.known) > number)
        return self.known[min(number, len(self.known) - 1)]

    def number_at(self, runs: Sequence[Debugger], positions: Positions) -> int:
        """The number of the latest stride that the runs have completed at some positions."""
        self._extend(runs, lambda: self.known[-1].positions >= positions)
        return bisect.bisect_right(self.known, positions, key=lambda stride: stride.positions) - 1

    def beside(self, runs: Sequence[Debugger], side: int, position: int) -> Positions:
        """The positions of both runs, given that of one. Within a stride, the other has yet to start on it."""
        self._extend(runs, lambda: self.known[-1].positions[side] >= position)
        end = bisect.bisect_right(self.known, position, key=lambda stride: stride.positions[side])
        if position and runs[side].ends_at(position) and not self.known[end - 1].is_difference:
            return self.get(runs, end).positions  # the other goes on to its own end
        start = bisect.bisect_left(self.known, position, key=lambda stride: stride.positions[side])
        if ending_here := self.known[start:end]:
            return next((each for each in ending_here if each.is_difference), ending_here[0]).positions
        other = self.known[end - 1].positions[1 - side]
        return (other, position) if side else (position, other)

    def forget_from(self, side: int, position: int) -> None:
        """Drop all that rests on one run's op at a position, or on later ones."""
        with self.lock:
            del self.known[bisect.bisect_left(self.known, position, key=lambda stride: stride.positions[side]) :]
            self._births[side].forget_from(position)

    def _extend(self, runs: Sequence[Debugger], is_enough: Callable[[], bool]) -> None:
        with self.lock:
            if not self.known:
                self._add(runs, (-1, -1), (0, 0))
            while not is_enough() and not self.known[-1].is_last:
                start = self.known[-1].positions
                if (end := self._next_end(runs, start)) == start:  # a run has ended after its last op
                    self._add(runs, self.known[-2].positions if self.known[1:] else (-1, -1), end, replaces=True)
                else:
                    self._add(runs, start, end)

    def _next_end(self, runs: Sequence[Debugger], start: Positions) -> Positions:
        first, second = start
        births = self._births[0]
        while first < start[0] + LONGEST and births.reach(runs[0], first + 1):
            first += 1
            stops = [(link.keys[1], turns) for link, turns in self._made(0, first) if link.is_stop]
            found = [at for key in stops if (at := self._find(runs[1], key, second)) is not None]
            if found or first in births.failures:
                second = max([second, *found])
                break
        if runs[0].reach(first) and runs[0].ends_at(first) and not (second > start[1] and self._fails(second)):
            second = self._run_out(runs[1], second)
        return first, second

    def _made(self, side: int, position: int) -> Iterator[tuple[Link, Turns]]:
        """The links of which one run makes a value at a position."""
        made = self._births[side].made[position]
        return ((link, turns) for key, turns in made for link in self._links[side].get(key, ()))

    def _fails(self, position: int) -> bool:
        return position in self._births[1].failures

    def _find(self, run: Debugger, key: tuple[Key, Turns], position: int) -> int | None:
        """Where the second run makes a partner, or fails on the way. None if it does neither."""
        births = self._births[1]
        while key not in births.positions and max(births.failures, default=0) <= position:
            if len(births.made) > self.pairing.op_limit or not births.reach(run, len(births.made)):
                break
        ends = [at for at in births.failures if at > position]
        if key in births.positions:
            ends.append(births.positions[key])
        return min(ends, default=None)

    def _run_out(self, run: Debugger, position: int) -> int:
        """Where the second run next fails or ends."""
        limit = position + LONGEST
        while position < limit and self._births[1].reach(run, position + 1):
            position += 1
            if self._fails(position):
                break
        return position

    def _add(self, runs: Sequence[Debugger], start: Positions, end: Positions, *, replaces: bool = False) -> None:
        is_last = self._have_ended(runs, end)
        number = len(self.known) - replaces
        self._parted = {keys: at for keys, at in self._parted.items() if at < number}
        if self._surprise is not None and self._surprise >= number:
            self._surprise = None
        pairs = [self._judged(runs, *each, number) for each in self._completed(start, end, is_last)]
        fails = any(start[side] < end[side] and end[side] in self._births[side].failures for side in SIDES)
        stride = Stride(end, tuple(pairs), is_last, any(pair.is_difference for pair in pairs), fails)
        if is_last and not self.pairing.agrees and not self._has_faults and not any(run.edits for run in runs):
            stride = replace(stride, is_difference=True)  # in what no pair holds, such as what is printed
        self.known[number:] = [stride]

    def _judged(self, runs: Sequence[Debugger], link: Link, turns: Turns, positions: Positions, number: int) -> Pair:
        """A pair of the stride of a `number`. A fault that has shown at an `inner` link does not count again."""

        def operands(side: int, value: Value) -> Any:
            return transfer(runs[side].value_at(value.name, positions[side], before=True), CPU)

        has_shown = not link.inner.isdisjoint(self._parted)
        is_fed = not link.fed_by.isdisjoint(self._parted)
        check = link.adds_error if not has_shown and (is_fed or not link.fed_by) else None
        with np.errstate(all="ignore"):
            error = error_of(*(values := values_of(runs, link, positions)))
            adds_error = check(values, operands) if error and check else None
        is_alarming = error > 0 and error >= link.alarm
        if adds_error or link.is_fault:
            is_difference = adds_error or (adds_error is None and is_alarming and not has_shown and not is_fed)
        elif is_difference := is_alarming and self._surprise is None:
            self._surprise = number
        if is_difference:
            self._parted.setdefault(link.keys, number)
        return Pair(link, link.names, positions, error, is_difference, turns)

    @staticmethod
    def _have_ended(runs: Sequence[Debugger], positions: Positions) -> bool:
        for side in SIDES:
            runs[side].reach(positions[side])
        return all(runs[side].ends_at(positions[side]) for side in SIDES)

    def _completed(self, start: Positions, end: Positions, is_last: bool) -> list[tuple[Link, Turns, Positions]]:
        """The links whose later value is made between two places, each with the positions of both its values."""
        found: dict[tuple[Link, Turns], Positions] = {}
        for side in SIDES:
            for link, turns in (x for at in range(start[side] + 1, end[side] + 1) for x in self._made(side, at)):
                first, second = (self._births[at].positions.get((link.keys[at], turns)) for at in SIDES)
                if first is not None and second is not None and first <= end[0] and second <= end[1]:
                    found[link, turns] = first, second
        if is_last and not any(births.failures for births in self._births):
            found.update(((link, ()), end) for link in self.pairing.links if link.at_end)
        return [(*key, positions) for key, positions in found.items()]


def values_of(runs: Sequence[Debugger], link: Link, positions: Positions) -> tuple[Any, Any]:
    """Both values of a link on the host, the second in the form of the first."""
    first, second = (transfer(runs[at].value_at(link.names[at], positions[at]), CPU) for at in SIDES)
    try:
        return first, link.read(second)
    except ValueError:  # an edit has given it another shape
        return first, second
