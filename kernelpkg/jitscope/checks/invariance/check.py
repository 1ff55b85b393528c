"""`jit.check_invariance`: whether a row's result depends on its batch, on padding, or on the cache."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitscope.base.progress import Progress, silent
from jitscope.checks.decoding.graphs import unpacked
from jitscope.checks.decoding.pairing import Models
from jitscope.checks.finding import Finding
from jitscope.checks.invariance import variants
from jitscope.checks.invariance.variants import NotApplicable, Variant
from jitscope.checks.matching.paired import PairedSides
from jitscope.checks.matching.side import Side, open_side
from jitscope.checks.matching.windows import WindowedSide
from jitscope.checks.report import wording
from jitscope.checks.report.figures import add_figures, cut
from jitscope.checks.report.findings import join, report
from jitscope.checks.report.wording import format_error
from jitscope.checks.trials.generate import Trial
from jitscope.checks.trials.suite import SuiteResult, nan_results
from jitscope.checks.verdict.judge import Comparison, judge
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.graph import split_inputs
from jitscope.numerics.rounding import FLOAT64, coarsest, format_of
from jitscope.numerics.tolerance import Tolerance, difference, error_of
from jitscope.runtimes.session import Options, Run
from jitscope.runtimes.transformers import is_transformer

KINDS = {"batch": "the batch", "padding": "padding", "cache": "the cache"}
_ROUNDING = {"batch": "the batch's size", "padding": "the padded length", "cache": "the tokens in one run"}


def check_invariance(
    model: Any,
    inputs: Any,
    kinds: str | Sequence[str] | None = None,
    *,
    executor: str | None = None,
    device: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Finding:
    """Whether a row's result depends on its `"batch"`, on `"padding"`, or on the `"cache"`, and if so, where.

    The model runs a row alone and among others, with and without padding on each side, and whole against step by step.
    `kinds` chooses among those; by default all are tried that apply. Other rounding is no fault.

    >>> finding = jit.check_invariance(jit.script(lambda x: np.tanh(x) - x.mean()), (np.arange(8.0).reshape(2, 4),))
    >>> finding.verdict, finding.node.op
    ('differ', 'mean')
    """
    asked, progress = _asked(kinds), progress or silent
    if inputs is None:
        raise ArgumentError("check_invariance needs inputs, as a tuple or a dict by name.")
    with contextlib.ExitStack() as stack:
        side = stack.enter_context(
            open_side(model, executor, Options(given := _with_mask(model, inputs), device, seed))
        )
        side = unpacked(side)
        if not side.session.takes_other_inputs:
            raise ArgumentError("A dump or a trace holds the values of one run, so it cannot be run on other rows.")
        models = Models((model, model), executor, device, seed, None)
        values = variants.prompt_inputs(models, given, stack, side)
        if (run := side.run(values)).error is not None:
            raise run.error
        makers = {
            "batch": lambda: variants.batch_variants(side, values),
            "padding": lambda: variants.padding_variants(side, values, _pad_token(model)),
            "cache": lambda: variants.cache_variants(models, inputs, stack, side),
        }
        outcomes = _Outcomes(isinstance(inputs, Mapping))
        for done, kind in enumerate(asked):
            progress(f"Trying {KINDS[kind]}", done, len(asked))
            outcomes.add(kind, makers[kind]())
        return outcomes.finding(side, inputs, are_chosen=kinds is not None)


def _asked(kinds: Any) -> list[str]:
    asked = list(KINDS) if kinds is None else [kinds] if isinstance(kinds, str) else kinds
    if not isinstance(asked, list | tuple | set | frozenset) or not asked:
        raise ArgumentError(f"`kinds` is a list of one or more of {', '.join(map(repr, KINDS))}, not {kinds!r}.")
    for kind in asked:
        if not isinstance(kind, str) or kind not in KINDS:
            hint = suggest(str(kind), KINDS) or f" Choose among {', '.join(map(repr, KINDS))}."
            raise ArgumentError(f"There is no kind of invariance {kind!r}.{hint}")
    return [kind for kind in KINDS if kind in asked]


def _with_mask(model: Any, inputs: Any) -> Any:
    """A model of transformers takes a mask that was left out as all ones."""
    if not is_transformer(model):
        return inputs
    parameters, (args, kwargs) = inspect.signature(model.forward).parameters, split_inputs(inputs)
    named = dict(zip(parameters, args, strict=False)) | kwargs
    if "attention_mask" not in parameters or "attention_mask" in named or np.ndim(named.get("input_ids", 0)) != 2:
        return inputs
    return named | {"attention_mask": np.ones(named["input_ids"].shape, np.int64)}


def _pad_token(model: Any) -> int:
    return getattr(getattr(model, "config", None), "pad_token_id", None) or 0


@dataclass
class _Outcome:
    """What came of one kind. It was not tried if there is a `reason`, which with `has_failed` is a run that failed."""

    error: float = 0.0
    reason: str = ""
    has_failed: bool = False
    fault: str = ""  # the gist of the variant that shows one
    passed: tuple[str, ...] = ()  # those of the variants before it


class _Outcomes:
    """Judges the variants as they are made. The finding is of the first that fails, or else of the very first."""

    def __init__(self, by_name: bool) -> None:
        self._by_name = by_name
        self._kinds: dict[str, _Outcome] = {}
        self._tried: list[str] = []
        self._fault: tuple[Variant, Finding] | None = None
        self._first: Variant | None = None
        self._sound: Finding | None = None
        self._remarks: list[str] = []

    def add(self, kind: str, made: Iterator[Variant]) -> None:
        outcome = self._kinds[kind] = _Outcome()
        try:
            for variant in made:
                self._try(variant, outcome)
                if outcome.fault:
                    return
        except NotApplicable as error:
            outcome.reason = str(error)

    def _try(self, variant: Variant, outcome: _Outcome) -> None:
        for call, given in zip(variant.calls, variant.runs, strict=True):
            if call.run.failed:
                outcome.has_failed = True
                raise NotApplicable(f"with {given}, the model {wording.failing(call.run)}")
        runs = _Runs(variant)
        if not runs.pairs:
            raise NotApplicable("no output has a part for each row")
        self._tried.append(" against ".join(variant.runs))
        self._remarks += runs.remarks
        if runs.is_suspicious() and not (comparison := runs.judged()).ok and comparison.mismatch is not None:
            outcome.fault = variant.gist
            self._fault = self._fault or (variant, self._report(comparison))
            return
        outcome.error, outcome.passed = max(outcome.error, runs.error), (*outcome.passed, variant.gist)
        if self._sound is None and variant.kind == "cache":  # a step cannot be looked into later
            self._sound = self._report(runs.passed()) if self._first is None and self._fault is None else None
        elif self._first is None:
            self._first = variant

    def _report(self, comparison: Comparison) -> Finding:
        tested = SuiteResult(None if comparison.ok else comparison, [comparison], [comparison] if comparison.ok else [])
        if comparison.ok:
            tested.only_nan = next(iter(nan_results(comparison)), None)
        finding = report(tested, by_name=self._by_name)
        if not comparison.ok:
            add_figures(finding, comparison)
            finding.make_case = None  # its two graphs are one, and a case holds one set of inputs
        return finding

    def finding(self, side: Side, inputs: Any, *, are_chosen: bool) -> Finding:
        lines = [line for kind, outcome in self._kinds.items() for line in _lines(kind, outcome)]
        if self._fault is not None:
            variant, finding = self._fault
            place = finding.headline.removeprefix("Results differ: ")
            finding.headline = cut(f"Results depend on {variant.gist}: {place}")
            if finding.cause is not None and finding.cause.kind == "randomness":  # any two runs would differ
                finding.verdict = "unknown"
                finding.headline = cut(f"It is unknown whether results depend on {variant.gist}: {place}")
            lines[:0] = [f"The first run has {variant.runs[0]}, and the second {variant.runs[1]}.", finding.explanation]
            lines.remove(f"They depend on {variant.gist}.")
        else:
            finding = self._sound or (self._first and self._report(_Runs(self._first).passed()))  # type: ignore[assignment]
            finding = finding if finding is not None else Finding("compare", "agree", "", "", side.graph, inputs)
            finding.error = max(each.error for each in self._kinds.values()) if self._tried else None
            lines += side.session.remarks()[:1]
            self._word_agreement(finding, are_chosen)
        finding.kind, finding.tried = "check_invariance", self._tried
        finding.remarks = list(dict.fromkeys([*finding.remarks, *self._remarks]))
        finding.explanation = join([*lines, *self._remarks[:1]])
        return finding

    def _word_agreement(self, finding: Finding, are_chosen: bool) -> None:
        tried = [KINDS[kind] for kind, each in self._kinds.items() if not each.reason]
        owed = [
            KINDS[kind] for kind, x in self._kinds.items() if x.has_failed or (x.reason and (are_chosen or not tried))
        ]
        if owed:
            finding.verdict = "unknown"
            finding.headline = f"It is unknown whether results depend on {_either(owed)}: that could not be tried."
        elif finding.ok:
            finding.headline = f"Results do not depend on {_either(tried)}."


def _either(nouns: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(nouns[:-1]), nouns[-1])))


def _lines(kind: str, outcome: _Outcome) -> Iterator[str]:
    if outcome.fault:
        yield f"They depend on {outcome.fault}."
        if kind == "padding" and outcome.passed:
            yield f"They do not depend on {outcome.passed[0]}."
    elif outcome.reason:
        yield f"{KINDS[kind].capitalize()} could not be tried: {outcome.reason}."
    elif outcome.error:
        error = format_error(outcome.error)
        yield f"Rounding differs with {_ROUNDING[kind]}, by an error of {error}. That is no fault."
    else:
        yield f"{KINDS[kind].capitalize()} changes nothing."


class _Runs:
    """A variant as a trial. `pairs` are the outputs that both runs have a part of, by position."""

    def __init__(self, variant: Variant) -> None:
        self._variant, (first, second) = variant, variant.calls
        self.remarks: list[str] = []
        pairs = {
            i: second.gives.index(x) for i, x in enumerate(first.gives) if isinstance(x, str) and x in second.gives
        }
        if variant.shifts:  # rotated keys hold their positions, so a cache that is handed on may differ
            pairs = {i: j for i, j in pairs.items() if not i or np.ndim(first.run.outputs[i]) != 4}
        self._side = WindowedSide.beside(second.side, variant.windows, pairs, (first.run.outputs, second.run.outputs))
        self._after = Run(**vars(second.run))
        if isinstance(self._side, WindowedSide):
            self._side.cut(self._after)
        self.pairs = {}
        for i, j in pairs.items():
            old, whole, new = first.run.outputs[i], second.run.outputs[j], self._after.outputs[j]
            if np.shape(old) == np.shape(new) and (variant.kind != "batch" or np.shape(whole) != np.shape(new)):
                self.pairs[i] = j
            else:
                name = first.side.graph.outputs[i].name
                self.remarks.append(f"The output {name!r} has no part that is the row's own, and was not compared.")
        self._outputs = [(first.run.outputs[i], self._after.outputs[j]) for i, j in self.pairs.items()]
        self.error = max((error_of(*each) for each in self._outputs), default=0.0)
        self._format = coarsest([*map(format_of, first.run.dtypes), first.side.precision]) or FLOAT64

    def is_suspicious(self) -> bool:
        """Shifted rotary embeddings make the steps inside differ, so there only the outputs tell of rounding."""
        if self._variant.shifts and self._format.is_narrow:
            return self.error > self._format.cap
        tolerance = Tolerance(epsilon=self._format.eps)
        return bool(self.error) and any(difference("", *each, tolerance).count for each in self._outputs)

    def _trial(self) -> tuple[PairedSides, Trial]:
        first, second = self._variant.calls
        inputs = {i: second.takes.index(role) for i, role in enumerate(first.takes) if role in second.takes}
        inputs = {i: j for i, j in inputs.items() if np.size(second.inputs[j])}
        sides = first.side.on(first.inputs), self._side.on(second.inputs)
        trial = Trial(self._variant.runs[1], first.inputs, origin="given", second=second.inputs)
        return PairedSides(*sides, Tolerance(), (inputs, self.pairs), self._after), trial

    def judged(self) -> Comparison:
        return judge(*self._trial(), self._variant.calls[0].run)

    def passed(self) -> Comparison:
        return Comparison(*self._trial(), self._variant.calls[0].run, self._after, error=self.error)
