"""Runs two sides on one trial, and decides whether they agree.

They agree if their results do and no step inside stands out. Results beyond the tolerance still agree in two cases:

- *Rounding*: every step was seen to add no more than its own rounding. On ordinary inputs, given or random, that holds
  only up to the `cap` of the coarsest format.
- *Range*: on extreme made-up values, the sides overflow or underflow differently.

A tolerance that the user gives is about the results, and they alone decide then.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float, widened
from jitscope.checks.matching.sides import Narrowing, Result, Sides
from jitscope.checks.trials.generate import Extreme, Trial
from jitscope.checks.verdict.allowance import saturation
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.ranges import range_fault
from jitscope.checks.verdict.wrong_pairs import mend_pairs
from jitscope.errors import CannotRun
from jitscope.numerics.error import error_beside_fills
from jitscope.numerics.rounding import FLOAT64, coarsest, format_of
from jitscope.numerics.tolerance import EXACT, Difference, Gap, difference, error_of, gap, paired_leaves
from jitscope.ops.record import record
from jitscope.passes.registry import decomposition_for
from jitscope.runtimes.session import Run

_SLIGHT = 1000  # a result whose error is so many times below the largest is no good example
_AS_BEFORE = 3  # a made-up trial with up to this many times the first one's error is not looked into


class Excuse(enum.Enum):
    """Why results that are beyond the tolerance are no fault."""

    ROUNDING = enum.auto()
    NARROW = enum.auto()  # the range or the rounding of the format that only one side has
    OVERFLOW = enum.auto()
    UNDERFLOW = enum.auto()
    FIRST_OVERFLOWS = enum.auto()
    LEFT_OPEN = enum.auto()  # frameworks are free to differ, as on a NaN in a ReLU


class Mismatch(NamedTuple):
    """One array of a result that is beyond the tolerance. `spread` is None if the two differ in form."""

    result: Result
    difference: Difference
    spread: Gap | None
    is_above_cap: bool


@dataclass(eq=False)
class Comparison:
    """Both runs on one trial. If it is not `ok` and has no `mismatch`, a run failed or a step inside stands out."""

    sides: Sides  # with the graphs of this trial, once it has been looked into
    trial: Trial
    before: Run
    after: Run
    ok: bool = True
    mismatch: Mismatch | None = None
    error: float = 0.0  # the largest over all results, whatever it was put down to
    excuse: Excuse | None = None
    gives_narrower: bool = False  # the side with the narrower format gives its outputs in it
    is_beyond: bool = field(default=False, repr=False)  # some result is beyond the tolerance

    @property
    def narrowing(self) -> Narrowing | None:
        return self.sides.narrowing(self.before, self.after)

    @functools.cached_property
    def inside(self) -> Inside:
        if self.is_beyond:
            self.sides = self.sides.without_compilers(self.trial, self.error)
        self.sides = self.sides.on(self.trial)
        runs = self.before, self.after
        inside = Inside(self.sides, self.sides.inputs(self.trial), runs, each_element=self.is_beyond)
        mend_pairs(inside)
        inside.find_faults()
        return inside

    @property
    def is_looked_into(self) -> bool:
        return "inside" in vars(self)

    def forget_values(self) -> None:
        """Those of all trials could fill the memory."""
        vars(self).pop("inside", None)
        self.before.outputs, self.after.outputs = [], []


def judge(sides: Sides, trial: Trial, before: Run, usual: float = 0.0) -> Comparison:
    """Run the second side, and hold it against the run of the first. `usual` is the error of the first trial."""
    comparison = Comparison(sides, trial, before, sides.run_second(trial, before))
    if before.failed or comparison.after.failed:
        comparison.ok = before.failed and comparison.after.failed
        comparison.error = 0.0 if comparison.ok else math.inf
        if not comparison.ok:
            _refuse_own_failure(comparison)
    else:
        _Judge(comparison, usual).decide()
    return comparison


def _refuse_own_failure(comparison: Comparison) -> None:
    """Raise if the node that failed runs in its own framework, for then the fault is ours and not the model's."""
    at = int(comparison.after.failed)
    side, run = comparison.sides[at], (comparison.before, comparison.after)[at]
    if run.error is None or not side.is_simple:
        return
    node, meta = run.error.node, side.graph.meta
    delegate = record(node).delegate
    if delegate is None or decomposition_for(node, meta) is None or (kernel := delegate(node, meta)) is None:
        return
    wanted, inputs = list(dict.fromkeys(node.inputs)), comparison.sides.inputs(comparison.trial)[at]
    held = dict(zip(wanted, side.simple.values_at(inputs, wanted, run.steps), strict=True))
    try:
        kernel(*map(held.__getitem__, node.inputs))
    except Exception:
        return
    raise CannotRun(
        f"jitscope cannot run the {node.op} node {node.name!r} of {side.graph.name} on {comparison.trial}, though "
        f"its own framework can. That says nothing against the model. {run.error}"
    ) from run.error


class _Judge:
    def __init__(self, comparison: Comparison, usual: float) -> None:
        self.comparison, self.trial = comparison, comparison.trial
        sides, runs = comparison.sides, (comparison.before, comparison.after)
        self.tolerance, self.narrowing = sides.tolerance(*runs), comparison.narrowing
        self.format = coarsest(sides.formats(*runs)) or FLOAT64
        self._most_as_before = max(self.format.cap, _AS_BEFORE * usual)

    def decide(self) -> None:
        comparison = self.comparison
        mismatches = list(self._mismatches())
        mismatches.sort(key=lambda each: each.difference.error < comparison.error / _SLIGHT)
        comparison.is_beyond = bool(mismatches)
        for each in mismatches:
            if (excuse := self._excuse(each)) is False:
                comparison.ok, comparison.mismatch = False, each
                return
            comparison.excuse = comparison.excuse or excuse
        if self.trial.origin != "edge" and self.tolerance.is_default and comparison.inside.faults:
            comparison.ok = False

    def _mismatches(self) -> Iterator[Mismatch]:
        comparison = self.comparison
        for result in comparison.sides.results(comparison.before, comparison.after):
            for name, *items in paired_leaves(result.name, result.before, result.after):
                error = error_of(*items)
                comparison.error = max(comparison.error, error)
                old, new = self._in_one_dtype(*items)
                if not error and getattr(old, "dtype", None) == getattr(new, "dtype", None) and type(old) is type(new):
                    continue
                found = difference(name, old, new, self.tolerance)
                is_above = self.trial.is_ordinary and error_of(old, new, error_beside_fills) > self.format.cap
                if found.count:
                    yield Mismatch(result, found, gap(old, new, self.tolerance), is_above)
                elif is_above and self.tolerance.is_default:  # each element is within a coarse tolerance, and not all
                    found = difference(name, old, new, replace(self.tolerance, rtol=self.format.cap / 4))
                    found = found if found.count else difference(name, old, new, EXACT)
                    yield Mismatch(result, found, gap(old, new, EXACT), True)

    def _in_one_dtype(self, old: Any, new: Any) -> tuple[Any, Any]:
        """A side that takes narrower floats than the other, or has narrower weights, may give narrower floats too."""
        languages = {self.comparison.sides[at].graph.meta.get("format") for at in (0, 1)}
        are_integers = all(isinstance(x, np.ndarray) and x.dtype.kind == "i" for x in (old, new))
        if are_integers and len(languages) > 1 and (None not in languages or self.comparison.sides.ports.are_unlike):
            return old.astype(np.int64), new.astype(np.int64)  # each framework has its own width for an index
        formats = [format_of(getattr(each, "dtype", None)) for each in (old, new)]
        if formats[0] is None or formats[1] is None or formats[0] is formats[1]:
            return old, new
        side = int(formats[1].eps > formats[0].eps)
        sides, dtype = self.comparison.sides, (old, new)[side].dtype
        floats = [x.dtype for x in sides.inputs(self.trial)[side] if format_of(getattr(x, "dtype", None))]
        is_code = sides[side].session.is_eager or not sides[side].has_graph  # such as under autocast
        takes_it = is_code or dtype in (*floats, *sides[side].simple.weight_dtypes)
        wider = (new, old)[side].dtype  # the other may have such weights, and yet compute its norms in the narrower
        is_wider_copy = wider in sides[1 - side].simple.weight_dtypes and wider not in sides[side].simple.weight_dtypes
        is_narrowed = self.narrowing is not None and self.narrowing.side == side
        if not takes_it or not (sides.ports.are_unlike or is_narrowed or is_wider_copy):
            return old, new
        self.comparison.gives_narrower = True
        return (old, new.astype(old.dtype)) if side else (old.astype(new.dtype), new)

    def _excuse(self, mismatch: Mismatch) -> Excuse | Literal[False] | None:
        """False if there is none, and None if the mismatch is too slight to speak of."""
        spread, trial, comparison = mismatch.spread, self.trial, self.comparison
        if spread is None:
            return False
        if excuse := _out_of_range(comparison, spread) or self._left_open(spread):
            return excuse
        is_narrow = self.narrowing is not None and self.narrowing.format.is_narrow
        if not self.tolerance.is_default:
            is_loose = self.narrowing is not None and (self.tolerance.rtol or 0) >= self.narrowing.format.eps
            if trial.is_ordinary or not is_loose:
                return False
        elif trial.origin == "edge" and self.format.is_narrow and comparison.error <= self._most_as_before:
            return None
        inside = comparison.inside
        if is_narrow and not trial.is_ordinary and inside.faults and range_fault(inside, inside.faults[0]):
            return Excuse.NARROW
        if inside.faults or not inside.explains(mismatch.result) or not self._replay_holds():
            return False
        if (mismatch.is_above_cap and not _is_saturated(inside, mismatch)) or not (is_narrow or _are_finite(spread)):
            return False
        if is_narrow:
            return Excuse.NARROW if comparison.error > self.format.cap else None
        return Excuse.ROUNDING

    def _replay_holds(self) -> bool:
        """Whether our kernels, which replayed the first side, give what its own runtime does."""
        inside = self.comparison.inside
        return not (check := kernel_check(self.comparison, int(inside.flipped))) or check.ok

    def _left_open(self, spread: Gap) -> Excuse | None:
        """One framework's ReLU keeps a NaN, and another's drops it. A row that is all masked is as open."""
        trial, sides, is_odd = self.trial, self.comparison.sides, not _are_finite(spread)
        flags = [x for x in trial.values if isinstance(x, np.ndarray) and x.dtype == bool and x.size > 1]
        is_extreme = trial.extreme in (Extreme.NAN, Extreme.INFINITE, Extreme.TINY) or (
            is_odd and (trial.extreme is Extreme.LARGE or any(x.all() or not x.any() for x in flags))
        )
        is_open = is_extreme and not trial.is_ordinary and (sides.is_foreign or sides.ports.is_export)
        return Excuse.LEFT_OPEN if is_open else None


def kernel_check(comparison: Comparison, at: int) -> Comparison | None:
    """One side's graph on the simple executor against its real run. None if a replay uses its real kernels anyway."""
    side = comparison.sides[at]
    is_replayed = side.session.is_eager and not side.session.is_compiled
    if not side.session.is_foreign or is_replayed or not side.has_graph:
        return None
    sides = Sides(side.on_simple, side, replace(comparison.sides.given_tolerance), stages=True)
    trial = comparison.trial._replace(values=list(comparison.sides.inputs(comparison.trial)[at]), second=None)
    try:
        return judge(sides, trial, sides.a.run(trial.values))
    except CannotRun:
        return None


def _is_saturated(inside: Inside, mismatch: Mismatch) -> bool:
    """Whether a result lies where its last op tends to 0, and is off by no more than such an op may be."""
    value = (mismatch.result.old, mismatch.result.new)[inside.flipped]
    node = None if value is None else inside.matching.roots[0][value].node
    if node is None or (spread := mismatch.spread) is None or not is_float(spread.before.dtype):
        return False
    operands = [inside.values[0].only(each) for each in node.inputs]
    reach = saturation(operands, spread.before, format_of(spread.before.dtype) or FLOAT64)
    return reach is not None and bool(
        (np.abs(widened(spread.before) - widened(spread.after)) <= reach)[spread.beyond].all()
    )


def _are_finite(spread: Gap) -> bool:
    """A NaN or an infinity in place of a number is never rounding."""
    sides = (spread.before, spread.after) if is_float(spread.before.dtype) else ()
    return all(np.isfinite(widened(each[spread.beyond])).all() for each in sides)


def _out_of_range(comparison: Comparison, spread: Gap) -> Excuse | None:
    """Whether two results differ only because extreme inputs took numbers out of the range of their dtype."""
    extreme, flags = comparison.trial.extreme, comparison.before.flags | comparison.after.flags
    if extreme is None:
        return None
    old = new = np.zeros(1)
    if is_float(spread.before.dtype):
        old, new = (widened(each[spread.beyond]) for each in (spread.before, spread.after))
    if extreme is Extreme.MODERATE:  # these are plausible, so only the first graph may fail on them
        first_fails = "overflow" in comparison.before.flags or not np.isfinite(old).all()
        is_better = first_fails and np.isfinite(new[np.isfinite(old)]).all() and bool(comparison.before.flags)
        return Excuse.FIRST_OVERFLOWS if is_better else None
    undefined = bool((np.isnan(old) | np.isnan(new)).all())
    if {Extreme.LARGE: "overflow" in flags, Extreme.HUGE: True, Extreme.INFINITE: undefined}.get(extreme):
        return Excuse.OVERFLOW
    return Excuse.UNDERFLOW if extreme is Extreme.TINY and "underflow" in flags else None
