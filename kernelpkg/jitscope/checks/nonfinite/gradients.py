"""Says of a NaN or an infinity in gradients which forward op it belongs to, and which parameters it reaches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitscope.checks.finding import Finding
from jitscope.checks.matching.side import Side
from jitscope.checks.report import wording
from jitscope.devices.copies import has_nonfinite

HINT = "It may still spoil the gradients, which backward=True looks at."
_LISTED = 6


def add_gradients(finding: Finding, side: Side, outputs: Sequence[Any]) -> None:
    """Reword a finding on a graph that holds a backward. Its `node` becomes a forward op."""
    spoilt = [value.name for value, item in zip(side.graph.outputs, outputs, strict=True) if has_nonfinite(item)]
    names = [name.removesuffix(".grad") for name in spoilt if name.endswith(".grad")]
    if finding.ok:
        finding.headline = "All outputs and gradients are finite."
        return
    known = side.session.backward
    if (node := finding.node) is not None and node.name in known.forward_of:
        forward = side.graph.node(name) if (name := known.forward_of[node.name]) else node
        if (own := known.own_code.get(node.name)) is not None:
            maker = f"{own}{f' in {node.scope}' if node.scope else ''}"
        else:
            maker = f"the backward of {wording.named(forward)}{wording.place(forward)}"
        finding.node, finding.explanation = forward, f"T{maker[1:]} makes it.\n{finding.explanation}"
    if names and len(names) == len(spoilt):
        finding.headline = f"The outputs are finite, but the gradient of {names[0]} is not."
    if names:
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        finding.explanation += (
            f"\nIt reaches the gradient{'s' if names[1:] else ''} of {', '.join(names[:_LISTED])}{more}."
        )
        finding.remarks += [f"The gradient of {name} is not finite." for name in names[_LISTED:]]
