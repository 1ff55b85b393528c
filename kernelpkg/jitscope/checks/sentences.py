"""The sentences in which `compare` and `check_rewrites` say what they measured."""

from __future__ import annotations

from pathlib import PurePath

from jitscope.base.dtypes import float_info
from jitscope.base.words import format_number, plural
from jitscope.checks import wording
from jitscope.checks.blame import Cause
from jitscope.checks.graph_pair import Comparison
from jitscope.checks.suite import SuiteResult
from jitscope.checks.wording import ORDINALS, format_error, named, place
from jitscope.diffing.changes import Change, op_list
from jitscope.diffing.modules import module_name
from jitscope.ir.attributes import OVERLOAD, RANDOM_KEY, VARIANT
from jitscope.ir.graph import Node
from jitscope.ir.literals import format_literal
from jitscope.ops.record import readable_attributes, record


def caveat(unchecked: list[Change]) -> str:
    """The end of a headline that says that results agree."""
    verb = "was" if len(unchecked) == 1 else "were"
    return (
        f" where they were tried, but {plural(len(unchecked), 'change')} {verb} never exercised." if unchecked else "."
    )


def agreement(tested: SuiteResult, more: str = "") -> str:
    """Every trial's error is in it, whatever that error was put down to."""
    first, *others = tested.passed
    if not any(each.error for each in tested.passed):
        parts = [f"On {plural(len(tested.passed), 'input set')} they are equal{more}."]
    else:
        within = [each.error for each in others if each.excuse is None]
        rest = f", and at most {format_error(max(within))} on {plural(len(within), 'more input set')}" if within else ""
        parts = [f"The error is {format_error(first.error)} on {first.trial}{rest}{more}."]
        if excused := [each for each in others if each.excuse is not None]:
            worst = max(excused, key=lambda each: each.error)
            parts.append(
                f"On {plural(len(excused), 'extreme input set')}, range or rounding takes it up to "
                f"{format_error(worst.error)}, with {worst.trial}."
            )
    if first.narrowing is not None:
        parts.append(wording.narrowing(first.narrowing))
        parts += [f"{wording.doing(each)} is more than a conversion." for each in tested.altered[:1]]
    if tested.unchecked:
        more = ", or the others" * (len(tested.unchecked) > 1)
        parts.append(f"No trial reached all of {unchecked_change(tested.unchecked[0])}{more}.")
    excuses = {each.excuse for each in others}
    return " ".join([*parts, *[remark for remark in tested.remarks if remark not in excuses][:1]])


def unchecked_change(change: Change) -> str:
    """Such as "the modified constant of Gather at 'table'"."""
    nodes = wording.computing(change.after) or wording.computing(change.before) or change.after or change.before
    return f"the {change.kind} {change.title}{f' at {nodes[-1].name!r}' if nodes else ''}"


def disagreement(comparison: Comparison, cause: Cause) -> str:
    effect, subject = _effect(comparison), _subject(cause)
    share = "" if cause.share is None else f"{max(0.0, min(cause.share, 1.0)):.0%}"
    if "jumps" in cause.facts:
        most = format_error(cause.facts["largest"])
        jumps = [f"from {format_error(a)} to {format_error(b)} at {named(node)}" for node, a, b in cause.facts["jumps"]]
        parts = [
            f"The second graph {effect}.",
            f"The model amplifies small differences: no node differs by over {most} on the same operands.",
        ]
        parts += [f"The error jumps {', and '.join(jumps)}."] if jumps else []
    elif cause.kind == "unknown" or cause.is_vague:
        nodes = wording.computing(cause.after) or wording.computing(cause.before)
        what = "it" if cause.share is None else "the largest part"
        last = f"{named(nodes[-1])}{place(nodes[-1])}" if nodes else ""
        among = last and f": {what} lies among {plural(len(nodes), 'node')}, up to {last}"
        among = f": {what} first shows at {last}, and may come from before it" if len(nodes) == 1 else among
        parts = [f"The second graph {effect}.", f"The cause cannot be narrowed to a few nodes{among}."]
    elif cause.is_spread:
        lead = "The cause cannot be narrowed to a few nodes: the error is made in many places."
        parts = [f"The second graph {effect}.", lead, f"{subject} makes the largest part that was found, {share}."]
    else:
        parts = [f"{subject} {effect}.", *_how(cause)]
        if cause.share is not None and cause.share < 0.9:
            parts.append(f"That makes {share} of the error, and other places make the rest.")
    if not comparison.before.failed and not comparison.after.failed:
        parts.append(f"The error is {format_error(comparison.error)}.")
        parts += [wording.narrowing(comparison.narrowing)] if comparison.narrowing is not None else []
    parts += filter(None, [cause.facts.get("runtime")])
    return " ".join(parts)


def _subject(cause: Cause) -> str:
    """The cause as the subject of a sentence."""
    node = cause.nodes[cause.facts.get("side", 1)] or cause.nodes[0]
    if node is None or cause.kind == "change":
        return wording.doing(cause.change)
    if cause.kind == "module":
        return _in_module(cause)
    at = f"{named(node)}{place(node)}"
    if cause.kind == "runtime":
        nodes = wording.computing((cause.before, cause.after)[cause.facts.get("side", 1)])
        more = f" and {plural(len(nodes) - 1, 'node')} before it" if len(nodes) > 1 else ""
        return f"Running {at}{more} in {cause.facts.get('runner', 'the other runtime')}"
    if cause.kind == "rewiring":
        old, new = cause.facts["values"]
        reader = cause.nodes[0]
        own = "" if reader is None or reader.op == node.op else f", which the first graph's {named(reader)} reads,"
        return f"Giving {at} the operand {new.name!r} in place of {old.name!r}{own}"
    if cause.facts.get("is_other_weight"):
        return f"The quantized weight of {at}"
    if cause.kind == "quantization":
        return f"Quantizing at {at}{_scale(node)}"
    constants = [each for each in cause.after if each.outputs and each.outputs[0].is_constant]
    if not wording.computing(cause.after) and constants:
        at = f"the constant {constants[0].name!r} of {at}"
    dtype = f" {cause.facts['dtype']}" if "dtype" in cause.facts else ""
    return (
        f"An {cause.kind} of{dtype} at {at}"
        if cause.kind != "rounding"
        else f"Rounding{dtype and f' to{dtype}'} at {at}"
    )


def _in_module(cause: Cause) -> str:
    """Such as "In the module act (model.py, line 7: return gelu(x)), replacing gelu with Tanh, 3 Mul at 'Mul_5'"."""
    side = cause.facts["torch"]
    nodes = cause.facts.get("nodes") or list(filter(None, [cause.nodes[side]]))
    names = list(dict.fromkeys(map(module_name, nodes)))[-3:]
    inner = [name for name in names if name]
    places = ["the top module"] * ("" in names) + [f"the module{'s' * (len(inner) > 1)} {' and '.join(inner)}"] * bool(
        inner
    )
    where = f"In {' and '.join(places) or 'the export'}"
    if (source := next((node.source for node in reversed(nodes) if node.source), None)) is not None:
        code = f": {source.text.strip()}" if source.text.strip() else ""
        where += f" ({PurePath(source.file).name}, line {source.line}{code})"
    is_one_for_one = len(wording.computing(cause.before)) == len(wording.computing(cause.after)) == 1
    old, new = ((_spelled if is_one_for_one else op_list)(wording.computing(x)) for x in (cause.before, cause.after))
    doing = f"replacing {old} with {new}" if old and new else f"removing {old}" if old else f"adding {new}"
    doing = f"adding {new} after {old}" if cause.facts.get("adds") else doing
    exported = cause.nodes[1 - side]
    return f"{where}, {doing}{f' at {exported.name!r}' if exported else ''}"


def _spelled(nodes: list[Node]) -> str:
    """Their ops. One alone has its attributes too, in which a fault often lies."""
    attrs = (
        {name: x for name, x in readable_attributes(nodes[0]).items() if name not in (OVERLOAD, RANDOM_KEY, VARIANT)}
        if len(nodes) == 1
        else {}
    )
    listed = ", ".join(f"{name}={format_literal(value, None)}" for name, value in attrs.items())
    return f"{op_list(nodes)}({listed})" if 0 < len(listed) <= 200 else op_list(nodes)


def _scale(quantizer: Node) -> str:
    scales = [
        x
        for x in quantizer.inputs[1:]
        if x.is_constant and getattr(x.constant, "size", 0) == 1 and x.constant.dtype.kind == "f"
    ]
    return f", with the scale {scales[0].name!r} of {format_number(scales[0].constant)}," if len(scales) == 1 else ""


def _how(cause: Cause) -> list[str]:
    facts = cause.facts
    if cause.kind in ("overflow", "underflow") and facts.get("reach"):
        info, reach = float_info(facts["dtype"]), format_number(float(facts["reach"]))
        if cause.kind == "overflow":
            return [f"Its results reach {reach}, and {facts['dtype']} ends at {format_number(float(info.max), 5)}."]
        return [f"Results of {reach} and less lose digits, as all do below {format_number(float(info.tiny))}."]
    if "clipped" in facts:
        exact, held = (", ".join(format_number(float(end), 3) for end in ends) for ends in facts["clipped"])
        return [f"It clips values in [{exact}] to [{held}]."]
    if facts.get("is_other_weight"):
        return ["It is further off than rounding could take it: its numbers, its scale or its zero point are wrong."]
    if "weight" in facts:
        return [f"The weight differs, {facts['weight']}."]
    if feeders := [node for node in facts.get("feeders", ()) if record(node).family != "shape"]:
        return [f"It may also lie in what is prepared for it up to {named(feeders[-1])}{place(feeders[-1])}."]
    if others := facts.get("others"):
        return [f"Of {len(others) + 1} changes there, it may also be {unchecked_change(others[0])}."]
    return []


def _effect(comparison: Comparison) -> str:
    """What a faulty change does, as the rest of a sentence."""
    given = f", with {comparison.trial}" if comparison.trial.values else ""
    if comparison.difference is not None:
        return f"turns {wording.turning(comparison.difference)}{given}"
    if comparison.after.failed:
        return f"gives a graph that {wording.failing(comparison.after)}{given}"
    return f"gives a result where the {ORDINALS[0]} graph {wording.failing(comparison.before)}{given}"
