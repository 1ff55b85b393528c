"""The words in which `compare` and `check_rewrites` say what they measured: a headline, and short lines of evidence."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from jitscope.base.words import plural
from jitscope.checks import causes
from jitscope.checks.blame.controls import error_on_simple
from jitscope.checks.blame.locate import Blame
from jitscope.checks.causes import Cause
from jitscope.checks.matching.side import Side
from jitscope.checks.matching.sides import Narrowing, Sides
from jitscope.checks.report import wording
from jitscope.checks.report.wording import ORDINALS, format_error, named, place
from jitscope.checks.trials.suite import SuiteResult
from jitscope.checks.verdict.judge import Comparison, Excuse
from jitscope.checks.verdict.replay import computing
from jitscope.diffing.changes import Change, op_list
from jitscope.diffing.modules import module_name
from jitscope.ir.graph import SOURCE_OPS, Node, Source
from jitscope.ops.record import record
from jitscope.runtimes.outline import OUTLINED

HEADLINE = 160
"""The most characters in a headline."""
_EXCUSES = {
    Excuse.ROUNDING: "the results are beyond the tolerance, though no step adds more than its rounding",
    Excuse.NARROW: "the range or the rounding of {format} changes the results",
    Excuse.OVERFLOW: "the graphs overflow differently",
    Excuse.UNDERFLOW: "the graphs underflow differently",
    Excuse.FIRST_OVERFLOWS: "the first graph leaves the range of its floats",
    Excuse.LEFT_OPEN: "the two runtimes give other results, as their frameworks allow",
}
_CODE = 90  # characters of a source line
_OF_PRECISION = ("overflow", "underflow", "rounding", "quantization", "clipping", "kernel")
_LANGUAGES = {"onnx": "ONNX", "python": "NumPy", "": "NumPy"}


def side_names(sides: Sides) -> tuple[str, str]:
    """Such as "torch" and "ONNX", or else "the first" and "the second"."""

    def name(side: Side) -> str:
        format = str(side.graph.meta.get("format", ""))
        if not side.has_graph:
            return "the dump" if side.session.names_outputs else side.name
        if side.session.is_compiled:
            return side.name
        return "torch" if format.lower().startswith("torch") else _LANGUAGES.get(format, format)

    names = name(sides.a), name(sides.b)
    return names if names[0] != names[1] else ("the first", "the second")


def remarks(tested: SuiteResult, sides: Sides) -> list[str]:
    """What was seen and is no fault."""
    found = []
    for each in tested.judged:
        if each.before.failed and each.after.failed:
            found.append(f"Both graphs fail on {each.trial}.")
        if each.gives_narrower and (narrowed := each.narrowing):
            found.append(f"The {ORDINALS[narrowed.side]} graph gives its outputs in {narrowed.format}.")
        if each.ok and each.excuse is not None:
            found.append(
                f"On {each.trial.label}, {_EXCUSES[each.excuse].format(format=getattr(each.narrowing, 'format', ''))}."
            )
    found += [f"The input {name!r} is used as a mask, so it was given no edge values." for name in tested.masks]
    found += sides.ports.remarks()
    return list(dict.fromkeys([*found, *sides.a.session.remarks(), *sides.b.session.remarks()]))


# Agreement


def agreement(tested: SuiteResult) -> tuple[str, list[str]]:
    """The rest of a headline that begins with the verdict, and the lines after it."""
    first, *others = tested.passed
    lines = []
    if not any(each.error for each in tested.passed):
        gist = f"on {plural(len(tested.passed), 'input set')} they are equal"
    else:
        gist = f"the error is {format_error(first.error)} on {first.trial}"
        if within := [each.error for each in others if each.excuse is None]:
            lines.append(f"It is at most {format_error(max(within))} on {plural(len(within), 'more input set')}.")
    if first.narrowing is not None:
        lines.append(narrowing(first.narrowing))
        lines += [f"{wording.doing(each)} is more than a conversion." for each in tested.altered[:1]]
    return gist, lines


def unreached(unchecked: Sequence[Change]) -> str:
    return f"{plural(len(unchecked), 'change')} {'was' if len(unchecked) == 1 else 'were'} never exercised"


def unreached_lines(unchecked: Sequence[Change]) -> list[str]:
    if not unchecked:
        return []
    return [f"No trial reached all of {unchecked_change(unchecked[0])}{', or the others' if unchecked[1:] else ''}."]


def unchecked_change(change: Change) -> str:
    """Such as "the modified constant of Gather at 'table'"."""
    nodes = computing(change.after) or computing(change.before) or change.after or change.before
    return f"the {change.kind} {change.title}{f' at {nodes[-1].name!r}' if nodes else ''}"


# Disagreement


def worded(cause: Cause, sides: Sides) -> Cause:
    names = side_names(sides)
    if isinstance(cause, causes.Unknown) and cause.guess is not None:
        cause = replace(cause, guess=replace(cause.guess, sides=names))
    return replace(cause, sides=names)


def headline(comparison: Comparison, blame: Blame) -> str:
    """One sentence with the verdict, the place and the cause."""
    cause, where = worded(blame.cause, comparison.sides), _subject(comparison.sides, blame)
    error, is_backward = format_error(comparison.error), _backward_op(comparison.sides, blame) is not None
    lead = "Gradients differ" if is_backward else "Results differ"
    if comparison.before.failed or comparison.after.failed:
        at = int(comparison.after.failed)
        text = f"the {ORDINALS[at]} graph {wording.failing((comparison.before, comparison.after)[at], why=False)}"
        if blame.step is not None:
            text = f"{where} {cause.predicate()}, and then the {ORDINALS[at]} graph fails"
    elif isinstance(cause, causes.Rounding) and not blame.is_narrowed:
        text = f"rounding to {cause.format} adds up to an error of {error}, and no step stands out"
    elif isinstance(cause, causes.Quantization) and not blame.is_narrowed:
        text = f"quantization adds up to an error of {error}, which cannot be narrowed to a few nodes"
    elif isinstance(cause, causes.Kernel) and not where:
        text = f"{cause.runtime} gives another result{f' through {cause.culprit}' if cause.culprit else ''}"
    elif not blame.is_narrowed or not (where or blame.place.change):
        text = f"the error is {error}, and the cause cannot be narrowed to a few nodes"
        text += f"; it first shows at {where}" if where and blame.step and blame.step.result is None else ""
    elif cause.kind == "unknown" and blame.place.is_change:
        doing, module = wording.doing(blame.place.change, with_place=False), max(blame.place.modules, key=len)
        doing = doing[0].lower() + doing[1:] + (f" in {module}" if module.replace(".", "/") not in doing else "")
        text = f"{doing} {_turns(comparison)}" if comparison.mismatch is not None else ""
        text = text if 0 < len(text) <= HEADLINE - len(lead) - 3 else f"{doing} changes them"
    else:
        room = HEADLINE - len(lead) - len(cause.predicate()) - 4
        where = where if len(where) <= room else re.sub(r" \(.*?\)", "", where)  # the first side's module alone
        where = where if len(where) <= room or not is_backward else _place(blame).partition(" (")[0]
        where = where if len(where) <= room or room < 24 else f"…{where[1 - room :]}"
        text = f"{where} {cause.predicate()}"
    text = " ".join(f"{lead}: {text}.".split())
    return text if len(text) <= HEADLINE else f"{text[: HEADLINE - 1]}…"


def _place(blame: Blame) -> str:
    """The module, if the guilty nodes are in one, and else the node."""
    found = blame.place
    shown = [(node, nodes) for node, nodes in zip(found.shown, found.nodes, strict=True) if node is not None][::-1]
    node = min(shown, key=lambda each: (each[0].op.startswith(OUTLINED), not each[1]), default=(None,))[0]
    inner = [name for name in dict.fromkeys(map(module_name, computing(found.nodes[0]))) if name]
    if blame.cause.kind == "unknown" and len(inner) > 1 and found.modules[0] not in inner:
        return f"the part from {inner[0]} to {inner[-1].removeprefix(f'{found.modules[0]}.')}"
    if found.modules[0] and found.modules[1] and not _is_one_path(*found.modules):
        return f"{'the module ' if found.modules[0][0].isdigit() else ''}{found.modules[0]} ({found.modules[1]})"
    module = found.modules[0] or found.modules[1]
    if not module and blame.cause.kind == "unknown" and 1 < len(ops := computing(found.nodes[0])) <= 3:
        return " or ".join(map(named, ops))
    return f"the module {module}" if module[:1].isdigit() else module or ("" if node is None else named(node))


def _is_one_path(one: str, other: str) -> bool:
    return one in other or other in one


def evidence(comparison: Comparison, blame: Blame, title: str) -> Iterator[str]:
    """What supports the headline `title`."""
    cause = worded(blame.cause, comparison.sides)
    if (blame.is_narrowed or cause.is_confirmed) and cause.predicate() not in title and _adds_to(cause, comparison):
        yield f"It {cause.predicate()}."
    if blame.repeats:
        yield f"The same holds in {plural(len(blame.repeats), 'more place')}, up to {_place(blame.repeats[-1])}."
    yield from _undone(comparison, blame)
    if blame.is_narrowed or isinstance(cause, causes.Kernel):
        yield from cause.details()
    yield from _where(comparison, blame)
    yield from _backward(comparison, blame, title)
    yield from _effect(comparison, blame, title)
    for each in blame.later[: 3 if blame.undone is not None or blame.is_narrowed else 0]:
        text = f"{_subject(comparison.sides, each)} {worded(each.cause, comparison.sides).predicate()}"
        if text not in title:
            yield f"Further on, {text}."
    if more := len(blame.later[3:]) + blame.unlisted:
        yield f"{plural(more, 'more step')} further on {'stands' if more == 1 else 'stand'} out."
    if not comparison.before.failed and not comparison.after.failed and comparison.narrowing is not None:
        yield narrowing(comparison.narrowing)


def _adds_to(cause: Cause, comparison: Comparison) -> bool:
    """Whether a cause says more than that the numbers are others, or the NaN that the next line shows."""
    return not isinstance(cause, causes.Unknown) or (bool(cause.shape) and math.isfinite(comparison.error))


def _turns(comparison: Comparison) -> str:
    assert comparison.mismatch is not None
    given = f", with {comparison.trial}" if comparison.trial.values else ""
    return f"turns {wording.turning(comparison.mismatch.difference)}{given}"


def _undone(comparison: Comparison, blame: Blame) -> Iterator[str]:
    if blame.undone is None:
        return
    formats = [each for each in comparison.sides.formats(comparison.before, comparison.after) if each]
    most = max((each.cap if each.is_narrow else each.floors[1] for each in formats), default=0.0)
    if blame.later:
        where = _place(blame.later[0])
        yield f"With that undone, the error is {format_error(blame.undone)}, and the next fault is at {where}."
    elif blame.unlisted:
        yield f"With that undone, the error is still {format_error(blame.undone)}."
    elif blame.undone <= most:
        yield "With that undone, the results agree."
    else:
        yield f"With that undone, the error is still {format_error(blame.undone)}, which no step was seen to explain."


def _where(comparison: Comparison, blame: Blame) -> Iterator[str]:
    found, names = blame.place, side_names(comparison.sides)
    if isinstance(blame.cause, causes.CutOff):
        return
    if _is_told_by_change(comparison, blame) or (_is_like(blame) and blame.cause.kind in _OF_PRECISION):
        return
    spelled = [
        (_spelled(computing(nodes) or [node], node), name)
        for nodes, node, name, side in zip(found.nodes, found.shown, names, comparison.sides, strict=False)  # type: ignore[call-overload]
        if node is not None and side.has_graph and nodes
    ]
    parts = [f"{text} in {name}" for text, name in spelled]
    if len(spelled) == 2 and spelled[0][0] == spelled[1][0]:
        parts = [f"{spelled[0][0]} in both"]
    if parts:
        share = "" if blame.share is None else f", with {max(0.0, min(blame.share, 1.0)):.0%} of the error,"
        yield f"{'That is' if blame.is_narrowed else f'The likeliest place{share} is'} {', and '.join(parts)}."
    for node, name, side in zip(found.shown, names, (comparison.sides.a, comparison.sides.b), strict=True):
        if node is not None and node.source is not None and not side.has_graph:
            yield f"In {name} it first shows at {_line(node.source)}."
    if blame.is_narrowed and found.feeder is not None and blame.cause.kind in ("unknown", "kernel"):
        yield f"Or it lies in an operand that was not compared, made by {named(found.feeder)}{place(found.feeder)}."


def _backward_op(sides: Sides, blame: Blame) -> tuple[Side, Node] | None:
    """The guilty node, if it is in a backward. The model's own code comes first, and then the side of the cause."""
    first = getattr(blame.cause, "side", 1)
    shown = [(sides[at], blame.place.shown[at]) for at in (first, 1 - first) if blame.place.nodes[at]]
    found = [(side, node) for side, node in shown if node and node.name in side.session.backward.forward_of]
    own = [(side, node) for side, node in found if node.name in side.session.backward.own_code]
    if isinstance(blame.cause, causes.Kernel):  # the uncompiled side has the ops that the user wrote
        found.sort(key=lambda each: each[0].session.is_compiled)
    return next(iter(own or found), None)


def _subject(sides: Sides, blame: Blame) -> str:
    """The guilty place. In a backward that is such as "the backward of Swap (model.py, line 7) in mix"."""
    if (found := _backward_op(sides, blame)) is None:
        written = blame.place.shown[0] if sides.b.session.is_compiled else None  # as the user wrote it
        return named(written) if written and not any(blame.place.modules) else _place(blame)
    (side, node), has_module = found, any(blame.place.modules)
    if isinstance(blame.cause, causes.CutOff):
        return _place(blame)
    known = side.session.backward
    if node.name in known.own_code:
        what = str(known.own_code[node.name])
        what += f" ({PurePath(node.source.file).name}, line {node.source.line})" if node.source else ""
    elif forward := known.forward_of[node.name]:
        what = f"the backward of {wording.short(side.graph.node(forward))}"
    else:
        what = "the backward"
    return f"{what} in {_place(blame)}" if has_module else what


def _backward(comparison: Comparison, blame: Blame, title: str) -> Iterator[str]:
    """The lines of the forward that a fault in the backward belongs to."""
    if isinstance(blame.cause, causes.CutOff):
        if blame.cause.source is not None:
            yield f"That is at {_line(blame.cause.source)}."
    elif (found := _backward_op(comparison.sides, blame)) is not None:
        side, node = found
        own, forward = side.session.backward.own_code.get(node.name), side.session.backward.forward_of[node.name]
        if own is not None:
            if str(own) not in title:
                yield f"That is in {own}."
            if own.applied is not None:
                yield f"{own.name} is applied at {_line(own.applied)}."
            yield from _counterpart(comparison.sides, blame, int(side is comparison.sides.a))
        elif forward:
            origin = side.graph.node(forward)
            yield f"That is in the backward of {_spelled([origin], origin)}."


def _counterpart(sides: Sides, blame: Blame, at: int) -> Iterator[str]:
    """The forward op whose backward one side has where the other has its own code."""
    known, node = sides[at].session.backward, blame.place.shown[at]
    if node and blame.place.nodes[at] and node.name not in known.own_code and known.forward_of.get(node.name):
        origin = sides[at].graph.node(known.forward_of[node.name])
        yield f"In {side_names(sides)[at]} that is the backward of {wording.short(origin)}."


def _spelled(nodes: Sequence[Node], shown: Node) -> str:
    """Such as "gelu (model.py, line 7: return gelu(x))", or "Tanh, 3 Mul at 'Mul_5'"."""
    ops = op_list(nodes) if len(nodes) <= 24 else plural(len(nodes), "node")
    if (source := shown.source) is None:
        return named(shown) if len(nodes) == 1 else f"{ops} up to {shown.name!r}"
    return f"{ops} ({_line(source)})"


def _line(source: Source) -> str:
    code = textwrap.shorten(source.text, _CODE, placeholder=" …")
    return f"{PurePath(source.file).name}, line {source.line}{f': {code}' if code else ''}"


def _is_like(blame: Blame) -> bool:
    """Whether the fault is one change in the diff of two like graphs."""
    return blame.is_narrowed and blame.place.is_change


def _is_told_by_change(comparison: Comparison, blame: Blame) -> bool:
    """Whether the diff says more of the fault than its cause does."""
    has_failed = comparison.before.failed or comparison.after.failed
    is_told = blame.cause.kind in _OF_PRECISION or (blame.cause.is_confirmed and not has_failed)
    return _is_like(blame) and not is_told


def _effect(comparison: Comparison, blame: Blame, title: str) -> Iterator[str]:
    """What the fault does to the results."""
    given = f", with {comparison.trial}" if comparison.trial.values else ""
    is_change = _is_told_by_change(comparison, blame)
    subject = wording.doing(blame.place.change) if is_change else "That" if blame.is_narrowed else "The second graph"
    node = blame.place.shown[1] or blame.place.shown[0]
    if _is_like(blame) and blame.cause.kind in _OF_PRECISION and node:
        subject = f"At {named(node)}{place(node)}, that"
    if comparison.after.failed:
        yield (
            f"{subject} gives a graph that {wording.failing(comparison.after)}{given}."
            if is_change
            else f"It {wording.failing(comparison.after)}{given}."
        )
    elif comparison.before.failed:
        yield f"{subject} gives a result where the first graph {wording.failing(comparison.before)}{given}."
    else:
        local = blame.step and not blame.place.is_inner and blame.step.local
        there = (
            f"{format_error(local)} there, on the same operands, and "
            if local and blame.is_narrowed and math.isfinite(local)
            else ""
        )
        if comparison.mismatch is not None:
            if _turns(comparison) not in title:
                yield f"{subject} {_turns(comparison)}."
            elif (shown := blame.place.shown[0 if computing(blame.place.nodes[0]) else 1]) and shown.source:
                yield f"That is at {_line(shown.source)}."
            error, where = comparison.error, " in the results" if there or blame.place.is_inner else ""
            if len(comparison.sides.ports.outputs) > 1:  # another output may have a larger one
                error, where = comparison.mismatch.difference.error, f" in {comparison.mismatch.difference.name}"
            yield f"The error is {there}{format_error(error)}{where}."
        else:
            if is_change:
                yield f"{subject} makes the difference{given}."
            yield f"The error is {there}{format_error(comparison.error)} in the results, which alone would pass."
        if blame.is_narrowed and blame.share is not None and blame.share < 0.9:
            yield f"It makes {max(0.0, blame.share):.0%} of that, and other places make the rest."


def narrowing(found: Narrowing) -> str:
    """Such as "Only the second graph computes in float16, from Cast 'h' on."."""
    lead = f"Only the {ORDINALS[found.side]} graph computes in {found.format}"
    if found.value is None:
        return f"{lead}."
    if (node := found.value.node) is None or node.op in SOURCE_OPS:
        return f"{lead}, from the {'input' if node is None else 'constant'} {found.value.name!r} on."
    return f"{lead}, from {named(node)}{place(node)} on."


# Who ran it, and how far it was looked into


def circumstances(comparison: Comparison) -> Iterator[str]:
    """What a reader needs in order to believe the figures."""
    sides = comparison.sides
    names = sides.a.name, sides.b.name
    if not sides.a.is_simple or not sides.b.is_simple:
        ran = "both" if names[0] == names[1] else f"the first graph, and {names[1]} the second"
        yield f"{names[0][0].upper() if names[0].startswith('the') else names[0][0]}{names[0][1:]} ran {ran}."
    for at in (0, 1):
        yield from sides[at].session.remarks()[:1]
        if widened := sides[at].session.widened():
            yield (
                f"The CPU provider of {names[at]} computes {plural(widened, 'float16 value')} of the {ORDINALS[at]} "
                "graph in float32, where the simple executor and hardware for float16 round each."
            )
            if (
                sides.diff is not None
                and sides.diff.changes
                and not math.isnan(error := error_on_simple(comparison, at))
            ):
                yield f"On the simple executor the error is {format_error(error)}."
    if comparison.is_looked_into and not comparison.before.failed and not comparison.after.failed:
        yield from _sight(comparison)
    yield from (remark for remark in sides.ports.remarks()[:1])


def _sight(comparison: Comparison) -> Iterator[str]:
    inside, sides = comparison.inside, comparison.sides
    for at in (0, 1):
        values = inside.values[at ^ inside.flipped]
        if not inside.is_faithful[at]:
            yield f"Looking inside the {ORDINALS[at]} graph changes its outputs. Those of its plain run were compared."
        elif values.is_stand_in and not comparison.ok:
            yield f"The values inside the {ORDINALS[at]} graph are those of the simple executor."
        if values.is_full:
            yield f"The temp folder had no room for the later values of the {ORDINALS[at]} graph, so they went unseen."
    inner = [x for x in inside.steps if x.result is None and x.pair.old.node is not None]
    blind = [x for x in inner if x.local is None]
    if not sides.a.has_graph or not sides.b.has_graph:
        if not inner:
            yield "Only the outputs were compared, since no value inside could be matched."
        else:
            limit = " With no graph to replay, only a jump in the error shows." if len(blind) == len(inner) else ""
            yield f"{plural(len(inner), 'value')} inside {'was' if len(inner) == 1 else 'were'} compared.{limit}"
    elif blind and comparison.ok:
        ops = [x for step in blind[:1] for x in computing(step.pieces[0].nodes) if record(x).family != "shape"]
        some = f", such as {op_list(ops)}" if ops else ""
        yield f"{plural(len(blind), 'step')} could not be replayed{some}, so only a jump in the error would show there."
    if any(sides[at].session.names_outputs for at in (0, 1)) and not comparison.ok:
        yield "A dump does not tell whether its kernel, its model or its inputs were others."
