"""Says how far the outputs are apart, in the figures that suit each, and what the user's gates make of that."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import replace

from jitscope.base.words import plural, tell_apart
from jitscope.checks.blame.suspects import suspects
from jitscope.checks.causes import Quantization, Unknown
from jitscope.checks.finding import Finding
from jitscope.checks.report.findings import join
from jitscope.checks.report.sentences import HEADLINE, circumstances
from jitscope.checks.report.wording import format_error, named
from jitscope.checks.trials.gated import named_outputs, output_names
from jitscope.checks.verdict.judge import Comparison
from jitscope.checks.verdict.steps import Step
from jitscope.numerics.damage import damage
from jitscope.numerics.gates import Tally, are_named_scores, score_names
from jitscope.numerics.metrics import Metrics

_LISTED = 3  # outputs in one sentence


def figures(found: Metrics, *, as_scores: bool) -> str:
    """Such as "error 0.02, top-1 agrees on 31 of 32 rows, KL 0.034"."""
    text = f"error {format_error(found.error)}"
    if not found.rows or not found.error:
        return text
    if as_scores:
        return f"{text}, top-1 agrees on {found.agreeing_rows}, KL {format_error(found.kl)}"
    text += f", at most {format_error(found.max_abs)} in an element"
    if math.isnan(found.cosine):  # zeros have no direction
        return text
    return f"{text}, cosine {tell_apart(round(found.cosine, 12), 1.0)[0]}"


def figure_lines(found: dict[str, Metrics], scores: list[str], extent: str = "") -> list[str]:
    """One line for each output of scores and for the worst of the others."""
    names = sorted(found, key=lambda name: (name not in scores, -found[name].error))
    shown = names if len(names) <= _LISTED else names[: min(len(scores) + 1, _LISTED)]
    lines = [f"Output {name}{extent}: {figures(found[name], as_scores=name in scores)}." for name in shown]
    if rest := names[len(shown) :]:
        most = format_error(max(found[name].error for name in rest))
        lines.append(f"The error is at most {most} in {plural(len(rest), 'more output')}.")
    return lines


def add_figures(finding: Finding, comparison: Comparison) -> None:
    """For a finding with no gates. Outputs that only float32's rounding sets apart need no figures."""
    if not finding.metrics or not comparison.before.outputs:
        return
    ports, outputs = comparison.sides.ports, named_outputs(comparison)[0]
    names = {ports.a.outputs[at].name: name for at, name in output_names(ports).items()}
    is_one_matrix = len(outputs) == 1 and all(getattr(each, "ndim", 0) == 2 for each in outputs.values())
    scores = [name for name in score_names(outputs) if are_named_scores(name) or is_one_matrix]
    finding.scores = [own for own, name in names.items() if name in scores]
    found = {names[own]: each for own, each in finding.metrics.items()}
    is_telling = len(found) > 1 or any(map(are_named_scores, scores)) or comparison.narrowing is not None
    if is_telling and any(each.error > 1e-4 and each.rows for each in found.values()):
        finding.explanation = join([finding.explanation, *figure_lines(found, scores)])


def add_gates(finding: Finding, comparison: Comparison, tally: Tally) -> None:
    """The gates give the headline. What the comparison says of the place and the cause follows."""
    if comparison.before.failed or comparison.after.failed or comparison.sides.ports.lost:
        return
    ports, found, gates = comparison.sides.ports, tally.metrics, tally.gates
    names = {ports.a.outputs[at].name: name for at, name in output_names(ports).items()}
    finding.metrics = {own: found.get(name, finding.metrics.get(own)) for own, name in names.items()}  # type: ignore[misc]
    counts_rows = gates.min_top1 is not None or gates.max_kl is not None
    scores = [name for name in tally.scores if counts_rows or are_named_scores(name)]
    finding.scores = [own for own, name in names.items() if name in scores]
    lines = figure_lines(found, scores)
    if tally.count > 1:
        lines.append(f"That is over {tally.count} input sets; an error is that of the worst.")
    if breaches := tally.breaches():
        place = finding.headline.partition(" differ: ")[2] or finding.headline
        rest = [f"Also, {each.text}." for each in breaches[1:_LISTED]]
        is_by_share = finding.cause is not None and finding.cause.kind in ("quantization", "rounding")
        is_unplaced = breaches[0].gate == "damage" and (is_by_share or not finding.is_narrowed)
        origin = _place_damage(finding, comparison) if is_unplaced else None
        lines = [*rest, *(origin or [f"On {comparison.trial}, {place}", finding.explanation]), *lines]
        finding.headline = cut(f"Results differ: {breaches[0].text}.")
        if finding.headline.endswith("…"):
            lines.insert(0, f"In full: {breaches[0].text}.")
    elif finding.ok:
        finding.headline = cut(f"Results agree: the outputs pass {gates}.")
        lines.append(finding.explanation)
    else:
        lines.insert(0, finding.explanation)
    finding.explanation = join(lines)


def _place_damage(finding: Finding, comparison: Comparison) -> list[str] | None:
    """A destroyed part may make little of the error, so it is followed back to the first value that has one."""
    inside, sides = comparison.inside, comparison.sides

    def first_damaged(steps: Iterable[Step]) -> Step | None:
        return next((x for x in steps if x.error and damage(x.pair.entries[0].load(), x.pair.read())), None)

    step = first_damaged(each for each in inside.steps if each.result is not None)
    if step is None or inside.flipped or not sides.b.has_graph:
        return None
    while earlier := first_damaged(step.operands):
        step = earlier
    place = suspects(inside, step)
    if (node := place.shown[1]) is None:
        return None
    finding.node, finding.graph, finding.change, finding.modules = node, sides.b.graph, place.change, place.modules
    (finding.before, finding.after), finding.is_narrowed = place.nodes, place.is_few
    finding.cause, finding.make_case = Quantization() if step.is_quantized else Unknown(), None
    inputs = sides.inputs(comparison.trial)
    finding.stops = {
        name: replace(stop, position=functools.partial(sides[at].simple.position_after, inputs[at], shown))
        for name, at in (("after", 1), ("before", 0))
        if (stop := finding.stops.get(name)) and (shown := place.shown[at])
    }
    how = ", whose steps are too coarse for it or whose range leaves it out" if step.is_quantized else ""
    return [f"On {comparison.trial}, that part is first lost at {named(node)}{how}.", *circumstances(comparison)]


def cut(text: str) -> str:
    """A headline, within its length."""
    return text if len(text) <= HEADLINE else f"{text[: HEADLINE - 1]}…"
