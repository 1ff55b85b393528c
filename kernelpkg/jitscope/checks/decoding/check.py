"""`jit.compare` with `generate=`: decodes each prompt, and says what was found."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.base.progress import Progress
from jitscope.base.words import plural
from jitscope.checks.decoding.pairing import Decoders, Models
from jitscope.checks.decoding.steps import Decoding, Question
from jitscope.checks.finding import DecodedStep, Finding
from jitscope.checks.report import wording
from jitscope.checks.report.figures import cut, figure_lines
from jitscope.checks.report.findings import join
from jitscope.checks.report.wording import ORDINALS, format_error
from jitscope.errors import ArgumentError
from jitscope.numerics.gates import Gates, Tally

Inputs = tuple[Any, Any]  # those of each side


def compare_decoding(models: Models, prompts: Sequence[Inputs], question: Question, progress: Progress) -> Finding:
    """It speaks of the first prompt on which the sides differ, or else of the first."""
    if isinstance(question.steps, bool) or not isinstance(question.steps, int | np.integer) or question.steps < 1:
        raise ArgumentError(f"`generate` is a number of steps from 1 up, not {question.steps!r}.")
    progress("Opening the models", 0, 1)
    with contextlib.ExitStack() as stack:
        decoders = Decoders(models, prompts[0], stack)
        tally = Tally(question.gates, all_are_scores=question.outputs is not None)
        done: list[Decoding] = []
        ends: list[int] = []  # how many sets of outputs the tally had after each prompt
        for at, inputs in enumerate(prompts):
            done.append(last := Decoding(decoders, decoders.prompt(inputs), question, f"batch {at}, " if at else ""))
            last.run(tally, progress, reports_last=not at)
            ends.append(tally.count)
            if last.failure or (last.finding is not None and not last.finding.ok):
                break
        at = len(done) - 1 if last.failure or (last.finding is not None and not last.finding.ok) else 0
        progress("Comparing the values inside", 0, 1)
        if done[at].finding is None:
            step = len(done[at].steps) - 1
            if not last.failure and tally.breaches():
                first = tally.first_breach()
                at = next(each for each, end in enumerate(ends) if first < end)
                step = max(0, len(done[at].steps) - (ends[at] - first))
            decoders.prompt(prompts[at])
            done[at].look_at(step, tally if question.gates else None)
        finding = _worded(done[at], tally, len(done))
        finding.remarks += decoders.remarks
        finding.explanation = join([finding.explanation, *decoders.remarks])
        finding.tried = [
            f"{plural(len(x.steps), 'step')} of {f'batch {n}' if n else 'the prompt'}" for n, x in enumerate(done)
        ]
        finding.open_step = functools.partial(_open_step, models, prompts[at], question, finding)
        progress("Comparing the values inside", 1, 1)
        return finding


def _open_step(models: Models, inputs: Inputs, question: Question, whole: Finding, step: int) -> Finding:
    with contextlib.ExitStack() as stack:
        decoders = Decoders(models, inputs, stack)
        decoding = Decoding(decoders, decoders.prompt(inputs), question._replace(gates=Gates()))
        decoding.measure(step)
        finding = decoding.look_at(step)
    finding.steps, finding.shown_step, finding.open_step = whole.steps, step, whole.open_step
    finding.step = None if finding.ok else step
    finding.cache_was_wrong = step - 1 in decoding.wrong_cache
    finding.headline = _at_step(finding.headline, step)
    finding.explanation = join([*_cache_lines(decoding, finding), finding.explanation])
    return finding


def _at_step(headline: str, step: int) -> str:
    verdict, colon, rest = re.sub(rf"( on|, with) step {step}\.$", ".", headline).partition(": ")
    return cut(f"{verdict} at step {step}{colon}{rest}")


def _worded(decoding: Decoding, tally: Tally, prompts: int) -> Finding:
    finding, steps, gates = decoding.finding, decoding.steps, tally.gates
    assert finding is not None
    finding.steps, finding.shown_step = steps, decoding.step
    finding.metrics = {**finding.metrics, **tally.metrics}
    finding.scores = list(tally.scores) if steps and steps[0].tokens[0] else []
    figures = figure_lines(tally.metrics, finding.scores, f", over {plural(len(steps) * prompts, 'step')}")
    breaches = tally.breaches() if not decoding.failure else []
    if breaches or finding.verdict == "differ":
        lines = []
        if breaches:
            if not finding.ok:
                lines.append(f"There, {finding.headline.removeprefix('Results differ: ')}")
            finding.verdict, finding.headline = "differ", f"Results differ: {breaches[0].text}."
        finding.step, finding.cache_was_wrong = decoding.step, decoding.step - 1 in decoding.wrong_cache
        finding.headline = _at_step(finding.headline, decoding.step)
        lines += [*_cache_lines(decoding, finding), _token_line(steps), finding.explanation, *figures]
        if decoding.failure and decoding.failure[0] != decoding.step:
            lines.append(_failure_line(decoding))
        finding.explanation = join(lines)
        return finding
    finding.error = max(each.error for each in tally.metrics.values())
    lines = [_token_line(steps), *figures, f"Step {decoding.step} was compared value by value.", finding.explanation]
    if decoding.failure:
        finding.verdict = "unknown"
        finding.headline = f"It is unknown whether the results agree: both sides fail at step {decoding.failure[0]}."
        lines[:0] = ["The steps before it agree.", _failure_line(decoding)]
    elif finding.ok:
        gist = f"the error is at most {format_error(finding.error)}" if finding.error else "they are equal"
        extent = plural(len(steps), "step") + (f" of {prompts} prompts" if prompts > 1 else "")
        finding.headline = cut(f"Results agree over {extent}: {f'the outputs pass {gates}' if gates else gist}.")
    if decoding.parted:
        lines.append(f"The sides keep {plural(len(decoding.parted), 'part')} of the cache in other ways, uncompared.")
    finding.explanation = join(lines)
    return finding


def _failure_line(decoding: Decoding) -> str:
    assert decoding.failure is not None
    step, turn = decoding.failure
    at = int(not turn.calls[0].run.failed)
    return f"At step {step}, the {ORDINALS[at]} graph {wording.failing(turn.calls[at].run)}."


def _cache_lines(decoding: Decoding, finding: Finding) -> Iterator[str]:
    step, wrong = decoding.step, decoding.wrong_cache
    if finding.cache_was_wrong:
        since = next(each for each in range(step - 1, -1, -1) if each - 1 not in wrong)
        size = f", with an error of {format_error(wrong[step - 1])}" if wrong[step - 1] < math.inf else ""
        yield f"The cache was already wrong{size}. It went wrong at step {since}."
    elif step and not finding.ok:
        yield "The cache was right up to that step."
    if decoding.only_cache:
        later = next((at for at, each in enumerate(decoding.steps) if each.is_wrong and at > step), None)
        shows = f" It shows in the other outputs at step {later}." if later is not None else ""
        yield f"Only the cache that it hands on is wrong.{shows}"


def _token_line(steps: Sequence[DecodedStep]) -> str:
    if not steps or not steps[0].tokens[0]:
        return ""
    for at, each in enumerate(steps):
        for row, (mine, theirs) in enumerate(zip(*each.tokens, strict=True)):
            if mine != theirs:
                where = f"step {at}{f', row {row}' if len(each.tokens[0]) > 1 else ''}"
                choices = f"the first takes token {mine}, and the second {theirs}"
                return f"The sides first choose differently at {where}: {choices}."
    return f"Both sides choose the same tokens in {plural(len(steps), 'step')}."
