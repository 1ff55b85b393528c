"""The words in which findings speak of numbers, nodes and changes."""

from __future__ import annotations

import numpy as np

from jitscope.base.words import format_number, tell_apart
from jitscope.checks.verdict.replay import computing
from jitscope.diffing.changes import Change
from jitscope.ir.graph import SOURCE_OPS, Node
from jitscope.numerics.tolerance import Difference
from jitscope.runtimes.session import Run, RunFailed

ORDINALS = ("first", "second")


def turning(difference: Difference) -> str:
    """Such as "-20.72 into -inf at output y[0, 2]"."""
    row = difference.rows[0]
    old, new = tell_apart(row.before, row.after)
    return f"{old} into {new} {'at' if row.at else 'in the'} {difference.name}{list(row.at) if row.at else ''}"


def short(node: Node) -> str:
    return node.op.rpartition("::")[2]


def named(node: Node) -> str:
    return short(node) if node.name == short(node) else f"{short(node)} {node.name!r}"


def place(node: Node) -> str:
    """Where a node came from, with a leading space, or nothing."""
    scope = f" in {node.scope}" if node.scope and node.scope not in node.name else ""
    if node.source is None:
        return scope
    return f"{scope} (line {node.source.line}{f': {text}' if (text := node.source.text.strip()) else ''})"


def _call(node: Node) -> str:
    """Such as "Add(·, 1e-09)" for a node with a number among its operands."""
    is_number = [value.is_constant and np.size(value.constant) == 1 for value in node.inputs]
    texts = (
        format_number(value.constant) if known else "·" for value, known in zip(node.inputs, is_number, strict=True)
    )
    return f"{short(node)}({', '.join(texts)})" if any(is_number) else short(node)


def doing(change: Change | None, *, with_place: bool = True) -> str:
    """A change as the subject of a sentence."""
    if change is None:
        return "The second graph"
    old, new = computing(change.before), computing(change.after)
    nodes = old or new or change.before or change.after
    details = f" ({'; '.join(change.details[:2])})" if change.details else ""
    if not nodes:
        return f"Changing the {change.title}{details}"
    last, at = nodes[-1], place if with_place else lambda node: ""
    readers = [user for value in last.outputs for user in value.users() if user.op != "return"]
    if change.kind == "modified" and last.op in SOURCE_OPS and readers:
        return f"Changing the constant {last.name!r}{details} of {named(readers[0])}{at(readers[0])}"
    if change.kind == "modified":
        return f"Changing {named(last)}{details}{at(last)}"
    if change.quiet:
        return f"Folding {named(last)}{at(last)}"
    title = change.title.partition(": ")[0]
    if change.kind in ("added", "removed"):
        what = f"{_call(last) if len(nodes) == 1 else title} {last.name!r}"
        verb = "Adding" if change.kind == "added" else "Removing"
        return f"{verb} {what}{f' before {short(readers[0])}' if readers else ''}{at(last)}"
    verb, word = {"fused": ("Fusing", "into"), "decomposed": ("Decomposing", "into")}.get(
        change.kind, ("Replacing", "with")
    )
    return f"{verb} {title.replace(' → ', f' {word} ')}{details} at {(new or nodes)[-1].name!r}{at(last)}"


def failing(outcome: Run, *, why: bool = True) -> str:
    """Such as "fails at matmul (ValueError: ...)"."""
    if outcome.refusal and not why:
        return "refuses its inputs"
    if outcome.refusal:
        return f"refuses its inputs ({outcome.refusal.rstrip('.')})"
    if outcome.error is None:
        return f"has not ended after {outcome.steps:,} ops"
    cause = outcome.error.__cause__
    message = str(cause).partition("\n")[0].rstrip(" .")
    at = "" if outcome.error.node.op == "return" else f" at {named(outcome.error.node)}"
    if not why:
        return f"fails{at}"
    return f"fails{at} ({'' if isinstance(cause, RunFailed) else f'{type(cause).__name__}: '}{message[:160]})"


def format_error(error: float) -> str:
    return f"{error:.2g}"
