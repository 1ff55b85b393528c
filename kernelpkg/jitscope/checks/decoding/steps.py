"""Finds the first step of decoding that is wrong.

Looking inside a step costs as much as dozens of runs. So every step is measured by its outputs, and only those are
judged whose error has jumped, and the last. A fault that is found late is traced back by halving.

Two sound models may keep their caches in other ways: longer, turned, or before a rotation. A part of the cache whose
shape differs, or which is unlike its partner from the start, is wrong only if the step that reads it is.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.progress import Progress
from jitscope.checks.decoding.decoders import Carried, Role
from jitscope.checks.decoding.pairing import Decoders, Prompt
from jitscope.checks.decoding.turns import Trials, Turn, largest, lead_of, row_alone, turns
from jitscope.checks.finding import DecodedStep, Finding
from jitscope.checks.report.findings import report
from jitscope.checks.trials.gated import condemn, measured, named_outputs
from jitscope.checks.trials.suite import SuiteResult, nan_results
from jitscope.checks.verdict.judge import Comparison, judge
from jitscope.errors import ArgumentError
from jitscope.numerics.error import as_doubles
from jitscope.numerics.gates import Gates, Tally
from jitscope.numerics.metrics import row_divergences
from jitscope.numerics.tolerance import Tolerance, difference

_UNLIKE = 0.05  # the error from which a part of the first cache may be kept in another way
_JUMP, _NARROW_JUMP = 4, 2  # times the largest error that was judged to be rounding


class Question(NamedTuple):
    """What is asked of each prompt."""

    steps: int
    tolerance: Tolerance
    gates: Gates
    outputs: Sequence[str | int] | None


class Decoding:
    """One prompt. After `run`, `steps` has the figures of each step, and `finding` speaks of the one at `step`."""

    def __init__(self, decoders: Decoders, prompt: Prompt, question: Question, label: str = "") -> None:
        self._decoders, self._prompt, self._question, self._label = decoders, prompt, question, label
        self._trials = Trials(decoders, question.tolerance)
        self.steps: list[DecodedStep] = []
        self.finding: Finding | None = None
        self.step = 0
        self.failure: tuple[int, Turn] | None = None  # the step at which a run failed
        self.parted: dict[Role, int] = {}  # the parts of the cache that are kept in another way, each since which turn
        self.wrong_cache: dict[int, float] = {}  # the error of each step's cache, where that is beyond rounding
        self.only_cache = False  # the guilty step's other outputs are right
        self._suspects: dict[Role, int] = {}  # those of `parted` that may be wrong
        self._sound = -1  # the last turn that was judged and passed
        self._rounding, self._was_beyond = 0.0, False

    def run(self, tally: Tally, progress: Progress, *, reports_last: bool = True) -> None:
        """With gates, the steps are only measured."""
        for turn in turns(self._decoders, self._prompt, self._question.steps):
            progress("Decoding", turn.step, self._question.steps)
            if turn.calls[0].run.failed and not turn.index:
                run = turn.calls[0].run
                raise run.error or ArgumentError(f"{self._decoders.both[0].title} refuses the prompt: {run.refusal}.")
            if turn.failed:
                self.failure = turn.step, turn
            else:
                self._note(turn, tally)
            if self.finding is None and not all(call.run.failed for call in turn.calls):
                is_due = turn.is_last and reports_last
                if turn.failed or (not self._question.gates and (is_due or self._is_suspicious(turn))):
                    self._examine(turn)

    def measure(self, step: int) -> None:
        """Take the figures up to a step, and judge none."""
        for turn in itertools.islice(
            turns(self._decoders, self._prompt, self._question.steps), self._lead() + step + 1
        ):
            if not turn.failed:
                self._note(turn, Tally(Gates()))

    def turn(self, index: int) -> Turn:
        """Decode again, up to a turn."""
        return next(itertools.islice(turns(self._decoders, self._prompt, self._question.steps), index, None))

    # Measuring

    def _roles(self, turn: Turn) -> list[Role]:
        """The outputs that were asked about, without the parts of the cache that are kept in another way."""
        roles = [role for role in turn.calls[0].gives if turn.partners.get(role) in turn.calls[1].gives]
        if (asked := self._question.outputs) is not None:
            return list(
                dict.fromkeys(self._chosen(turn, x) for x in ([asked] if isinstance(asked, str | int) else asked))
            )
        if self._question.gates:
            return [role for role in roles if isinstance(role, str)] or roles
        return [role for role in roles if self.parted.get(role, math.inf) > turn.index]

    def _chosen(self, turn: Turn, name: str | int) -> Role:
        first, second = turn.calls
        theirs = dict(zip(second.gives, second.side.graph.outputs, strict=True))
        for at, (role, value) in enumerate(zip(first.gives, first.side.graph.outputs, strict=True)):
            if (other := theirs.get(turn.partners.get(role))) and name in (at, value.name, other.name):  # type: ignore[arg-type]
                return role
        known = ", ".join(repr(value.name) for value in first.side.graph.outputs[:8])
        raise ArgumentError(f"The two sides have no output {name!r} in common. The first has {known}.")

    def _note(self, turn: Turn, tally: Tally) -> None:
        outputs, errors = turn.outputs, turn.errors
        if not any(isinstance(role, str) for role in outputs) and (turn.scores or not outputs):
            raise ArgumentError("The two sides have no output in common, apart from their caches.")
        caches = [role for role in outputs if isinstance(role, Carried)]
        for role in (each for each in caches if each not in self.parted):
            old, new = (np.shape(item) for item in outputs[role])
            if old != new or (not turn.index and not turn.is_last and errors[role] > _UNLIKE):
                self.parted[role] = turn.index
                if len(old) == len(new) and sum(map(int.__ne__, old, new)) <= 1 and (turn.index or new <= old):
                    self._suspects[role] = turn.index
        cache_error = largest(
            errors, [x for x in caches if x not in self.parted or self._suspects.get(x) == turn.index]
        )
        if cache_error > self._limit(turn):
            self.wrong_cache[turn.step] = cache_error
        results = [role for role in self._roles(turn) if isinstance(role, str)] or self._roles(turn)
        names = dict(zip(turn.calls[0].gives, (value.name for value in turn.calls[0].side.graph.outputs), strict=True))
        tally.add(*({names[role]: _unpadded(outputs[role][at], turn) for role in results} for at in (0, 1)))
        kl, tokens = math.nan, ((), ())
        mine, theirs = turn.last_scores(0), turn.last_scores(1)
        if mine is not None and theirs is not None and mine.shape == theirs.shape:
            with np.errstate(all="ignore"):
                kl = float(row_divergences(as_doubles(mine), as_doubles(theirs)).mean())
            tokens = tuple(tuple(np.argmax(each, axis=-1).tolist()) for each in (mine, theirs))  # type: ignore[assignment]
        error = largest(errors, results)
        if turn.step < len(self.steps):
            error = max(error, self.steps.pop().error)
        self.steps.append(DecodedStep(error, kl, tokens, cache_error, error > self._limit(turn)))

    @staticmethod
    def _limit(turn: Turn) -> float:
        """The error up to which an output is not called wrong, where it was not looked into."""
        return (
            turn.format.cap if turn.format.is_narrow else Tolerance(epsilon=turn.format.eps).relative(np.dtype(float))
        )

    def _is_beyond(self, turn: Turn) -> bool:
        tolerance = Tolerance(self._question.tolerance.rtol, self._question.tolerance.atol, turn.format.eps)
        outputs = turn.outputs
        pairs = (outputs[role] for role in self._roles(turn) if turn.errors[role])
        return any(difference("", old, np.asarray(new, np.asarray(old).dtype), tolerance).count for old, new in pairs)

    def _is_suspicious(self, turn: Turn) -> bool:
        if not self._question.tolerance.is_default:
            return self._is_beyond(turn)
        error = largest(turn.errors, self._roles(turn))
        if turn.format.is_narrow:
            return (turn.index < 2 and error > 0) or error > _NARROW_JUMP * self._rounding
        if error > max(self._limit(turn) / _JUMP, _JUMP * self._rounding):
            return True
        return not self._was_beyond and self._is_beyond(turn)

    # Judging

    def _judged(self, turn: Turn, also: Collection[Role] = ()) -> Comparison:
        """A padded prompt is judged by its worst row alone, since the values for padding are left open."""
        label = f"{self._label}step {turn.step}"
        if turn.is_padded and not turn.failed and not also and (alone := row_alone(self._decoders, self._prompt, turn)):
            found = self._judge(alone[1], self._roles(turn), f"row {alone[0]} of {label} with no padding")
            error = largest(turn.errors, self._roles(turn))
            if not found.ok or error <= max(self._limit(turn), _NARROW_JUMP * found.error):
                return found
        return self._judge(turn, [*self._roles(turn), *also], label)

    def _judge(self, turn: Turn, roles: Collection[Role], label: str) -> Comparison:
        return judge(*self._trials.of(turn, roles, label), turn.calls[0].run)

    def _examine(self, turn: Turn) -> None:
        comparison = self._judged(turn)
        if comparison.ok:
            self._sound, self._was_beyond = turn.index, self._was_beyond or comparison.is_beyond
            self._rounding = max(self._rounding, comparison.error, largest(turn.errors, self._roles(turn)))
            if turn.is_last:
                self._report(turn, comparison)
            return
        suspects = [role for role, since in self._suspects.items() if since == turn.index - 1]
        if suspects and self._question.outputs is None and not self._question.gates:
            turn = self.turn(turn.index - 1)
            comparison = self._judged(turn, suspects)
        elif not turn.failed and self._may_be_late(turn):
            low, high = self._sound, turn.index
            while high - low > 1:
                middle = high - 1 if high == turn.index else (low + high) // 2
                low, high = (middle, high) if self._judged(self.turn(middle)).ok else (low, middle)
            turn = self.turn(high)
            comparison = self._judged(turn)
        self._report(turn, comparison)

    def _may_be_late(self, turn: Turn) -> bool:
        """Whether the same fault could have gone unseen in the steps before: their errors are not far below."""
        if turn.index - self._sound < 2 or not self._question.tolerance.is_default:
            return False
        before = self.steps[max(0, turn.step - 1)]
        return largest(turn.errors, self._roles(turn)) < _JUMP**2 * max(before.error, before.cache_error)

    def _report(self, turn: Turn, comparison: Comparison) -> None:
        tested = SuiteResult(None if comparison.ok else comparison, [comparison], [comparison] if comparison.ok else [])
        if comparison.ok:
            tested.only_nan = next(iter(nan_results(comparison)), None)
        self.finding, self.step = report(tested, by_name=True), turn.step
        if comparison.mismatch is not None and not self.steps[turn.step].is_wrong:
            self.only_cache = (
                largest(turn.errors, self._roles(turn)) > self._limit(turn) or turn.step in self.wrong_cache
            )

    def look_at(self, step: int, tally: Tally | None = None) -> Finding:
        """The finding of one step, which is decoded again. With a `tally`, its gates decide."""
        turn = self.turn(self._lead() + step)
        if tally is None or turn.failed:
            comparison = self._judged(turn)
        else:
            sides, trial = self._trials.of(turn, self._roles(turn), f"{self._label}step {step}")
            comparison = measured(sides, trial, turn.calls[0].run)
            own = Tally(tally.gates if tally.breaches() else Gates(), all_are_scores=self._question.outputs is not None)
            own.add(*named_outputs(comparison))
            for breach in own.breaches()[:1]:
                condemn(comparison, breach)
        self._report(turn, comparison)
        assert self.finding is not None
        return self.finding

    def _lead(self) -> int:
        return lead_of(self._decoders, self._prompt)


def _unpadded(item: Any, turn: Turn) -> Any:
    """An output with a row for each token, without the rows for padding."""
    if turn.text is None or not turn.is_padded:
        return item
    is_token = turn.text.mask[:, turn.text.past :] != 0
    return item[is_token] if np.ndim(item) > 2 and item.shape[:2] == is_token.shape else item
