"""The answer of a check."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jitscope.checks.causes import Cause
from jitscope.checks.debugging.beside import debug_again
from jitscope.checks.report.reproducer import Case, write_case
from jitscope.diffing.changes import Change
from jitscope.diffing.diff import Diff
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Graph, Node
from jitscope.ir.rewriter import Rewrite
from jitscope.numerics.metrics import Metrics, RowFigures
from jitscope.numerics.summary import Summary
from jitscope.numerics.tolerance import Difference
from jitscope.passes.history import History
from jitscope.stepping.debugger import Debugger, debug

Verdict = Literal["agree", "differ", "unknown"]


@dataclass(frozen=True)
class Stop:
    """A place in a run. The `position` may be a function that finds it, since that takes a run."""

    graph: Graph
    inputs: Any
    position: int | Callable[[], int] = 0


class DepthPoint(NamedTuple):
    """One step of a comparison. `node` gives its value in the second graph, or in the only one that there is."""

    node: Node
    accumulated: float
    local: float | None
    module: str = ""  # in the first side, if that has modules
    stands_out: bool = False
    is_gradient: bool = False


class DecodedStep(NamedTuple):
    """One step of decoding. `tokens` has what each side would choose next, for each row of the batch."""

    error: float  # of the outputs that are not fed back
    kl: float  # of the scores for the next token
    tokens: tuple[tuple[int, ...], tuple[int, ...]]
    cache_error: float  # of the cache that the step hands on
    is_wrong: bool  # its error is more than rounding gives


@dataclass(eq=False, repr=False)
class Finding:
    """What `compare` or another check found. Its `str` says it in words.

    It is true only if its `verdict` is "agree", so `assert jit.compare(a, b, x)` guards a test. `inputs` are those that
    show the fault, or else the first that were tried. Members that do not apply to a check, or to a finding that is
    `ok`, are None or empty. docs/reference/findings.md lists them.

    >>> finding = jit.first_nonfinite(jit.script(lambda x: np.log(x) + 1), (np.array([1.0, -1.0]),))
    >>> finding.verdict, finding.node.op
    ('differ', 'log')
    >>> finding.debug().inputs
    (array([ 1., -1.]),)
    """

    kind: Literal["compare", "check_invariance", "check_rewrites", "first_nonfinite", "check_schedules"]
    verdict: Verdict
    headline: str
    explanation: str
    graph: Graph  # which holds `node`; of two graphs, the second
    inputs: Any
    node: Node | None = None
    remarks: list[str] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)  # the kinds of inputs, or the schedules
    differences: list[Difference] = field(default_factory=list)  # where values first part, and then in the result
    seed: int = 0

    executors: tuple[str, ...] = ()  # who ran each side
    diff: Diff | None = None  # None if a side has no graph
    error: float | None = None  # measured on `inputs`, whatever it was put down to
    metrics: dict[str, Metrics] = field(default_factory=dict)  # by output
    scores: list[str] = field(default_factory=list)  # the outputs that `top1` and `kl` suit
    open_part: Callable[[RowFigures], Finding] | None = None
    unchecked: list[Change] = field(default_factory=list)  # the changes that no trial exercised
    cause: Cause | None = None
    change: Change | None = None
    before: list[Node] = field(default_factory=list)  # the guilty nodes of the first graph
    after: list[Node] = field(default_factory=list)  # and of the second
    modules: tuple[str, str] = ("", "")  # that hold those
    is_narrowed: bool = True  # if not, those are only the likeliest place
    later: list[tuple[str, str]] = field(default_factory=list)  # the modules of further faults
    matched: tuple[int, int] = (0, 0)  # how many of the second side's values were compared, and how many it has
    errors: dict[Node, float] = field(default_factory=dict)
    local_errors: dict[Node, float] = field(default_factory=dict)
    tolerance: float = 0.0  # the relative one for values inside the graphs
    depth: list[DepthPoint] = field(default_factory=list)
    backward: dict[Node, Node | None] = field(default_factory=dict)  # each backward op, with its forward op

    step: int | None = None  # with `generate=`, the first that is wrong
    steps: list[DecodedStep] = field(default_factory=list)
    shown_step: int | None = None  # the one that `graph`, `inputs` and `errors` are of
    cache_was_wrong: bool = False  # when `step` began
    open_step: Callable[[int], Finding] | None = None

    history: History | None = None  # of the call that made `rewrite`, or else of the last
    last_history: History | None = None  # of the last call, which is the one that was asked about
    rewrite: Rewrite | None = None
    rewrite_index: int | None = None
    skipped: list[str] = field(default_factory=list)  # the passes that could not be checked

    operands: list[Summary] = field(default_factory=list)

    race: tuple[Node, Node] | None = None
    schedule: tuple[str, ...] | None = None

    stops: Mapping[str, Stop] = field(default_factory=dict)  # by side, the default one first
    make_case: Callable[[], Case] | None = None

    @property
    def ok(self) -> bool:
        return self.verdict == "agree"

    def __bool__(self) -> bool:
        return self.ok

    @property
    def first_other_token(self) -> tuple[int, int, int] | None:
        """With `generate=`: the first step at which the sides would choose differently, and the token of each."""
        choices = ((at, *pair) for at, each in enumerate(self.steps) for pair in zip(*each.tokens, strict=True))
        return next((each for each in choices if each[1] != each[2]), None)

    def worst_rows(self, output: str | None = None) -> list[RowFigures]:
        """The rows of an output that are furthest off, the worst first. By default it is the first output of scores."""
        name = next(iter([*self.scores, *self.metrics]), None) if output is None else output
        if name not in self.metrics:
            known = ", ".join(map(repr, list(self.metrics)[:8])) or "none"
            raise ArgumentError(
                f"There are no figures of {f'the output {name!r}' if name else 'outputs'}. It has {known}."
            )
        return self.metrics[name].worst_rows(as_scores=name in self.scores)

    def open_row(self, row: RowFigures) -> Finding:
        """The comparison on the inputs of one of the `worst_rows`: its row alone, if the models take that."""
        if self.open_part is None:
            raise ArgumentError("Only a comparison of single runs opens a row. With generate=, `at_step` opens a step.")
        return self.open_part(row)

    def at_step(self, step: int) -> Finding:
        """With `generate=`: the finding of one step by itself. Both models are opened again, and decode up to it."""
        if self.open_step is None:
            raise ArgumentError("Only a comparison with generate= has steps.")
        if step == self.shown_step:
            return self
        if not isinstance(step, int | np.integer) or not 0 <= step < len(self.steps):
            raise ArgumentError(f"The steps go from 0 to {len(self.steps) - 1}, and not to {step!r}.")
        return self.open_step(int(step))

    def debug(self, side: Literal["before", "after", "both"] | None = None) -> Debugger:
        """A debugger on `inputs` that has just run `node`. Of two graphs, `side` chooses the one that runs.

        With "both" it is on the first, its `.other` is on the second, and they stand where they part.
        """
        if side == "both" and self.stops and "" not in self.stops:
            return self._debug_both()
        if not self.stops or (side in ("before", "after") and side not in self.stops and "" not in self.stops):
            raise ArgumentError("That side has only values and no graph, so there is nothing to step through.")
        if side is not None and side not in self.stops:
            sides = "left out, since there is one graph" if "" in self.stops else "'before', 'after' or 'both'"
            raise ArgumentError(f"The side is {sides}, not {side!r}.")
        stop = self.stops[side] if side else next(iter(self.stops.values()))
        with np.errstate(all="ignore"):  # the run keeps this state, and the finding has said what NumPy would
            debugger = debug(stop.graph, stop.inputs, schedule=self.schedule, seed=self.seed)
        debugger.seek(stop.position() if callable(stop.position) else stop.position)
        return debugger

    def _debug_both(self) -> Debugger:
        if len(self.stops) < 2:
            raise ArgumentError("One side has only values and no graph, so only the other can be stepped through.")
        before, after = self.stops["before"], self.stops["after"]
        graphs, inputs = (before.graph, after.graph), (before.inputs, after.inputs)
        with np.errstate(all="ignore"):
            debugger = debug_again(graphs, inputs, self.executors, self.seed, stages=self.kind == "check_rewrites")
        if self.verdict == "differ" and not debugger.seek_difference():  # as when another runtime made it
            debugger.seek(before.position() if callable(before.position) else before.position)
        return debugger

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the smallest graphs that show the fault, with their inputs, to a folder or a `.zip` file."""
        if self.make_case is None:
            raise ArgumentError(f"There is no failing case to save. {self}")
        return write_case(self.make_case(), str(self), Path(path))

    def __str__(self) -> str:
        return "\n".join(filter(None, (self.headline, self.explanation)))

    def __repr__(self) -> str:
        return f"<Finding of {self.kind}: {self}>"
