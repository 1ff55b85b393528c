"""Two models that should give the same results."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jitscope.base.words import plural
from jitscope.checks.matching.ports import Ports
from jitscope.checks.matching.side import Side, open_side
from jitscope.checks.trials.generate import Trial
from jitscope.diffing.diff import Diff
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Node, Value
from jitscope.numerics.rounding import Format, coarsest, format_of
from jitscope.numerics.tolerance import Tolerance
from jitscope.runtimes.registry import adapts, default_executor
from jitscope.runtimes.session import Options, Run
from jitscope.runtimes.simple import step_limit
from jitscope.runtimes.trace import TraceSession


class Result(NamedTuple):
    """One thing that a caller can see of both runs, with the values that stand for it where there are any."""

    name: str
    before: Any
    after: Any
    old: Value | None = None
    new: Value | None = None


class Narrowing(NamedTuple):
    """A format that only one `side`, 0 or 1, computes in. `value` is its first in that format, if it has one."""

    side: int
    format: Format
    value: Value | None


class Sides:
    """If they are `stages` of one history, their ports correspond in order. `outputs` chooses among those of `a`."""

    def __init__(
        self,
        a: Side,
        b: Side,
        tolerance: Tolerance,
        *,
        stages: bool = False,
        outputs: Any = None,
        diff: Diff | None = None,
    ) -> None:
        self.a, self.b, self.given_tolerance, self._outputs, self._stages = a, b, tolerance, outputs, stages
        if diff is not None:
            self.diff = diff
        self.ports = Ports(a, b, None if stages else self.diff, stages=stages, outputs=outputs)

    def __getitem__(self, side: int) -> Side:
        return (self.a, self.b)[side]

    @functools.cached_property
    def diff(self) -> Diff | None:
        """None if a side has no graph."""
        return Diff(self.a.graph, self.b.graph) if self.a.has_graph and self.b.has_graph else None

    @property
    def is_foreign(self) -> bool:
        """Whether other kernels than the simple executor's run one of them."""
        return self.a.session.is_foreign or self.b.session.is_foreign

    def on(self, trial: Trial) -> Sides:
        """The sides with the graphs that a trial's inputs really go through.

        For eager code those may be others. Unless both are written alike, loops are unrolled too.
        """
        is_alike = self.a.graph.meta.get("format") == self.b.graph.meta.get("format") and not self.ports.are_unlike
        if is_alike and not self.a.session.is_eager:
            return self
        a, b = (self[at].on(inputs, unrolls=not is_alike) for at, inputs in enumerate(self.inputs(trial)))
        return self if a is self.a and b is self.b else self.with_sides(a, b)

    def without_compilers(self, trial: Trial, error: float) -> Sides:
        """The same, with each compiled side uncompiled whose compiler is not what makes an `error`."""
        sessions = [self[at].session.without_compiler(inputs, error) for at, inputs in enumerate(self.inputs(trial))]
        a, b = (self[at] if x is self[at].session else Side(x, self[at].seed) for at, x in enumerate(sessions))
        return self if a is self.a and b is self.b else self.with_sides(a, b)

    def with_sides(self, a: Side, b: Side) -> Sides:
        diff = self.diff if a.graph is self.a.graph and b.graph is self.b.graph else None
        return Sides(a, b, self.given_tolerance, stages=self._stages, outputs=self._outputs, diff=diff)

    def formats(self, before: Run, after: Run) -> list[Format | None]:
        """The coarsest that each side has computed in."""
        return [
            coarsest((*map(format_of, run.dtypes), self[side].precision)) for side, run in enumerate((before, after))
        ]

    def narrowing(self, before: Run, after: Run) -> Narrowing | None:
        old, new = self.formats(before, after)
        if old is None or new is None or old.eps == new.eps:
            return None
        side, format = (1, new) if new.eps > old.eps else (0, old)
        values = (value for dtype, value in (before, after)[side].dtypes.items() if format_of(dtype) is format)
        return Narrowing(side, format, next(values, None) if self[side].has_graph else None)

    def tolerance(self, before: Run, after: Run) -> Tolerance:
        """The user's tolerance, or that of the coarsest floats which both runs worked with."""
        return replace(self.given_tolerance, epsilon=min(x.eps if x else 0.0 for x in self.formats(before, after)))

    def inputs(self, trial: Trial) -> tuple[Sequence[Any], Sequence[Any]]:
        return trial.values, self.ports.second_inputs(trial.values) if trial.second is None else trial.second

    def run_second(self, trial: Trial, before: Run) -> Run:
        """Sizes that only the first graph takes are a difference. Any other inputs that do not fit are an error."""
        try:
            inputs = self.inputs(trial)[1]
        except ArgumentError as error:
            if not trial.resized:
                raise
            return Run(refusal=str(error))
        return self.b.run(inputs, step_limit(before.steps))

    def results(self, before: Run, after: Run) -> Iterator[Result]:
        """The outputs, the inputs and captured arrays as the runs leave them, and what was printed."""
        a, b = self.a.graph, self.b.graph
        for i, j in sorted(self.ports.outputs.items()):
            yield Result(self.ports.output_label(i), before.outputs[i], after.outputs[j], a.outputs[i], b.outputs[j])
        if not self.a.is_simple or not self.b.is_simple or self._outputs is not None:
            return
        mine, theirs = self.a.simple, self.b.simple
        if mine.writes_inputs or theirs.writes_inputs:
            for i, j in sorted(self.ports.inputs.items()):
                yield Result(f"input {a.inputs[i].name}", before.inputs[i], after.inputs[j], a.inputs[i], b.inputs[j])
            for key, node in (theirs.captures | mine.captures).items():
                old, new = (_at_top(side.captures.get(key)) for side in (mine, theirs))
                items = (run.captures.get(key, node.attrs["value"]) for run in (before, after))
                yield Result(f"captured {node.name}", next(items), next(items), old, new)
        if mine.has_forks or theirs.has_forks:  # which may print in any order
            yield Result("number of prints", len(before.printed), len(after.printed))
        else:
            yield Result("prints", before.printed, after.printed)


def _at_top(node: Node | None) -> Value | None:
    return None if node is None or node.parent is not None else node.output


def both(option: Any, name: str) -> tuple[Any, Any]:
    """An option that is one for both sides, or a pair."""
    if not isinstance(option, tuple | list):
        return option, option
    if len(option) != 2:
        raise ArgumentError(f"`{name}` is one name or a pair of names, not {plural(len(option), 'name')}.")
    return option[0], option[1]


@contextlib.contextmanager
def open_sides(
    sources: Sequence[Any], inputs: Sequence[Any], executor: Any, device: Any, seed: int, *, backward: bool = False
) -> Iterator[tuple[Side, Side, Any]]:
    """Both sides, and the first's inputs. Where none are given, they are those of a trace.

    A record of values takes no executor and no device. A dump is opened last, since it needs the other's names.
    """
    executors, devices, inputs = list(both(executor, "executor")), both(device, "device"), list(inputs)
    kinds = list(map(default_executor, sources))
    executors = [
        kind if kind in ("trace", "dump") else name or kind for kind, name in zip(kinds, executors, strict=True)
    ]
    rank = {"trace": 0, "onnxruntime": 1, "dump": 3}  # onnxruntime's process starts while the other side is opened
    opened: dict[int, Side] = {}
    with contextlib.ExitStack() as stack:
        for side in sorted((0, 1), key=lambda side: (rank.get(executors[side], 2), adapts(executors[side]))):
            beside = opened[1 - side].graph if opened and executors[1 - side] != "dump" else None
            options = Options(inputs[side], devices[side], seed, beside=beside, backward=backward)
            opened[side] = stack.enter_context(open_side(sources[side], executors[side], options))
            if isinstance(session := opened[side].session, TraceSession):
                inputs = [session.trace.inputs if each is None else each for each in inputs]
        yield opened[0], opened[1], inputs[0]
