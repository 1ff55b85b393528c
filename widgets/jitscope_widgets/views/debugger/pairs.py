"""What the view of two runs says of their pairs of values: the sentence, the colours and the inspector."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.base.words import plural
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.parts import Part
from jitscope.draw.render import style, text
from jitscope.ir.graph import Node
from jitscope.numerics.summary import summarize
from jitscope.numerics.tolerance import Difference, has_numbers, paired_leaves
from jitscope.stepping.paired import PairedDebugger
from jitscope.stepping.strides import Pair
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.inspector import values
from jitscope_widgets.inspector.contrast import Contrast
from jitscope_widgets.views.debugger.progress import BREAKPOINT, EDITED, GLYPHS, Progress

ORDINALS = ("first", "second")
OFF = "≠"
_SHADES = (1e-2, 1e-1, 0.5)  # the errors from which a node has the next stronger colour
_NAMED_OPS = 4


def is_off(pair: Pair) -> bool:
    return pair.is_difference or pair.error > pair.link.rounding


def error_words(error: float) -> str:
    return "another shape or kind, NaN or inf" if math.isinf(error) else f"error {error:.2g}"


def just_ran(run: PairedDebugger) -> list[Node]:
    """The nodes that one of the runs has run in the latest step, or so far in the step that it is within."""
    number = run.step_number - (not run.is_within_step)
    start = run.strides.known[number].positions[run.side] if number >= 0 else 0
    return list(dict.fromkeys(step.node for step in run.steps[start : run.position]))


def latest_pairs(progress: Progress, pairs: Sequence[Pair], side: int) -> dict[Part, Pair]:
    """For each part of one graph whose value has been compared, its latest pair. Of one op's results, the worst."""
    found: dict[Part, Pair] = {}
    for pair in pairs:
        if (part := _part_of(progress, pair, side)) is not None:
            old = found.get(part)
            if old is None or old.positions[side] != pair.positions[side] or _rank(pair) >= _rank(old):
                found[part] = pair
    return found


def _part_of(progress: Progress, pair: Pair, side: int) -> Part | None:
    """The part that made a pair's value, or that wrote to it."""
    if pair.link.writers:
        return progress.part(progress.debugger.steps[pair.positions[side] - 1].node)
    return progress.named_parts.get(pair.names[side])


def _rank(pair: Pair) -> tuple[bool, float]:
    return pair.is_difference, pair.error


# The sentence.


def headline(debugger: PairedDebugger) -> tuple[list[Span], str]:
    """The sentence and its tone."""
    (lead, *rest), tone = _state(debugger)
    edits = [edit for run in debugger.runs for edit in run.edits if edit.position <= run.position]
    if names := ", ".join(dict.fromkeys(f"%{edit.name}" for edit in edits)):
        rest.insert(0, panels.span(f" {EDITED} With {text.clip(names, 40)} edited.", "suspended"))
    return [lead, *rest], tone


def _state(debugger: PairedDebugger) -> tuple[list[Span], str]:
    runs, number, pair = debugger.runs, debugger.step_number, debugger.pair
    lead = strong(f"Within step {number + 1:,}." if debugger.is_within_step else f"Step {number:,}.")
    for ordinal, run in zip(ORDINALS, runs, strict=True):
        if run.error is not None and run.node is not None:
            cause = run.error.__cause__
            why = text.clip(f"{type(cause).__name__}: {cause}".partition("\n")[0], 300)
            return [lead, f" In the {ordinal} run, ", strong(text.op_label(run.node)), f" failed. {why}"], "bad"
    ops = [strong(_ops(just_ran(run))) for run in runs]
    if pair is not None and pair.is_difference:
        return [
            lead,
            " ",
            strong("The runs part here"),
            f", with {_an_error(pair)}: ",
            ops[0],
            " beside ",
            ops[1],
            ".",
        ], "bad"
    if all(run.done for run in runs):
        return _outcome(debugger)
    if debugger.positions == (0, 0):
        return [strong("Ready."), " Each step takes both runs to the next pair of values that belong together."], ""
    verdict = "" if pair is None else f": {_an_error(pair)}" if pair.error else ": the values are equal"
    return [lead, " Ran ", ops[0], " beside ", ops[1], f"{verdict}."], ""


def _an_error(pair: Pair) -> str:
    return error_words(pair.error) if math.isinf(pair.error) else f"an error of {pair.error:.2g}"


def _ops(nodes: Sequence[Node]) -> str:
    if len(nodes) > _NAMED_OPS:
        return f"{plural(len(nodes), 'op')} up to {text.op_label(nodes[-1])}"
    return ", ".join(map(text.op_label, nodes)) or "nothing"


def _outcome(debugger: PairedDebugger) -> tuple[list[Span], str]:
    for ordinal, run in zip(ORDINALS, debugger.runs, strict=True):
        if error := next(filter(None, (task.error for task in run.tasks)), None):
            return [strong(f"The {ordinal} run failed."), f" {text.clip(str(error).splitlines()[0], 300)}"], "bad"
    results = [pair for pair in debugger.pairs if pair.link.is_result]
    worst = max(results, key=lambda pair: pair.error, default=None)
    parted = next((at for at, stride in enumerate(debugger.strides.known) if stride.is_difference), None)
    is_edited, agrees = debugger.last_edited is not None, debugger.strides.pairing.agrees
    if worst is None:
        words = " The runs have no result in common."
    elif not worst.error:
        words = " The results are equal."
    elif parted is None and (agrees or (is_edited and not any(map(is_off, results)))):
        words = f" The results agree, with {_an_error(worst)}."
    else:
        words = f" The results have {_an_error(worst)}."
    if parted is not None:
        where = panels.span(f"step {parted:,}", on_click=action("seek", value=parted))
        if debugger.strides.known[parted].is_last:
            return [strong("Finished."), words, " The runs differ in something else, such as what they print."], "bad"
        return [strong("Finished."), words, " The runs part at ", where, "."], "bad"
    is_good = worst is not None and (agrees or (is_edited and not any(map(is_off, results))))
    stand_in = replacement_note(debugger)
    return [strong("Finished."), words, f" {stand_in}".rstrip()], "good" if is_good and not stand_in else ""


def replacement_note(debugger: PairedDebugger) -> str:
    if not (names := debugger.replaced_runtimes):
        return ""
    return (
        f"jitscope's executor stands in for {' and '.join(names)} here, so a fault in a kernel of theirs does not show."
    )


# The colours.


def marks(progress: Progress, run: PairedDebugger, shown: Sequence[Part], pairs: Sequence[Pair]) -> dict[Part, Mark]:
    """Those of one graph: how far its run has got, the ops of this step, and the error of each value so far."""
    found = progress.marks(shown)
    lit = [progress.part(node) for node in just_ran(run)]
    lit_ids = sorted(part.id for part in lit)
    latest = latest_pairs(progress, pairs, run.side)
    errors = np.zeros(len(progress.outline.parts))
    for part, pair in latest.items():
        errors[part.id] = pair.error if is_off(pair) else 0
    for part, mark in found.items():
        if mark.state not in ("done", "current", "partly"):
            continue
        is_lit = bisect.bisect_left(lit_ids, part.id) < bisect.bisect_left(lit_ids, part.stop)
        error = float(errors[part.id : part.stop].max() if part.children else errors[part.id])
        shade = f"heat{1 + bisect.bisect(_SHADES, error)}"
        if part.children and part.children[0] in shown:
            if error and mark.state == "done" and not (part.node and part.node.op == "fork"):
                found[part] = Mark("parted", badge=OFF)
            continue
        if part.children:
            badge = f"{OFF} {error_words(error)}" if error else mark.badge
            found[part] = Mark("current" if is_lit else shade if error else mark.state, badge=badge)
            continue
        glyph = OFF if error else mark.glyph if mark.state == "current" else "▶" if is_lit else ""
        glyph = glyph or (GLYPHS["done"] if part in latest else "")
        state = "current" if is_lit else shade if error else "same"
        found[part] = Mark(state, BREAKPOINT if mark.glyph == BREAKPOINT else glyph)
    return found


def legend() -> list[Data]:
    return [
        panels.legend("▶", "ran in this step", style.BLUE),
        panels.legend(GLYPHS["done"], "same as its partner, to rounding"),
        panels.legend(OFF, "differs; stronger colour: larger error", style.HEAT),
        panels.legend("", "no mark: not compared"),
    ]


# The inspector.


def sections(debugger: PairedDebugger, pair: Pair, look: Mapping[str, Any]) -> list[Data | None]:
    """Both values of a pair and their difference. `look` chooses the slice and the element, as `Contrast` takes it."""
    names = [text.clip(f"%{text.short_name(name)}", 30) for name in pair.names]
    turn = muted(f" · turn {' / '.join(f'{each + 1:,}' for each in pair.turns)}" if pair.turns else "")
    if pair.is_difference:
        verdict = panels.span(f"{OFF} The runs part here: {error_words(pair.error)}.", "failed")
    elif is_off(pair):
        verdict = panels.span(f"{OFF} They differ: {error_words(pair.error)}.", "suspended")
    else:
        words = f"The same to rounding: {error_words(pair.error)}." if pair.error else "They are equal."
        verdict = panels.span(f"{GLYPHS['done']} {words}", "done")
    buttons = [
        panels.button(
            name,
            action("carry_over", side=side),
            face=face,
            hint=f"Give the {ORDINALS[1 - side]} run the {ORDINALS[side]}'s value, as an edit",
        )
        for side, (name, face) in enumerate([("Carry over", "Carry over →"), ("Carry back", "← Carry back")])
    ]
    return [
        panels.title(strong(" and ".join(dict.fromkeys(names))), turn),
        panels.line(verdict),
        {"type": "buttons", "buttons": buttons, "exported": None} if pair.error else None,
        *_both_values(*debugger.values(pair), look),
    ]


def _both_values(first: Any, second: Any, look: Mapping[str, Any]) -> list[Data | None]:
    arrays = [(old, new) for _, old, new in paired_leaves("", first, second) if has_numbers(old) and has_numbers(new)]
    unequal = (each for each in arrays if not np.array_equal(*each))
    chosen = next(unequal, arrays[0] if arrays else None)
    contrast = Contrast([Difference("", arrays=chosen)], ORDINALS)
    if chosen is None or contrast.section() is None:
        shown = [values.sections(held, values.Peek()) for held in (first, second)]
        headings = [
            {**panels.line(muted(values.kind(x))), "heading": name}
            for name, x in zip(ORDINALS, (first, second), strict=True)
        ]
        return [headings[0], *shown[0], headings[1], *shown[1]]
    if look:
        contrast.look(**look)
    ranges = (
        [muted(name), str(summarize(values.kind(held), held))] for name, held in zip(ORDINALS, chosen, strict=True)
    )
    return [{**(contrast.section() or {}), "title": []}, panels.table("", ranges)]
