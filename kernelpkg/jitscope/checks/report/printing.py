"""A diff, a comparison or a ranking of sites for a terminal, and as JSON.

docs/reference/command-line.md describes both."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitscope.base.words import format_number, plural
from jitscope.checks.finding import Finding
from jitscope.checks.precision.report import Precision
from jitscope.checks.report.module_table import lines_around_fault
from jitscope.checks.report.sentences import unchecked_change
from jitscope.diffing.changes import Change
from jitscope.diffing.diff import Diff
from jitscope.ir.graph import Node
from jitscope.ir.text.printer import format_node
from jitscope.numerics.tolerance import Difference
from jitscope.passes.history import History

_LINES = 20  # of groups or of nodes


def as_text(result: Diff | Finding | Precision) -> str:
    if isinstance(result, Precision):
        return "\n".join(_precision_lines(result))
    return "\n".join(_diff_lines(result) if isinstance(result, Diff) else _finding_lines(result))


def _some(lines: list[str], noun: str) -> list[str]:
    return lines if len(lines) <= _LINES else [*lines[:_LINES], f"  and {plural(len(lines) - _LINES, f'more {noun}')}"]


def _diff_lines(diff: Diff) -> Iterator[str]:
    yield diff.summary
    lines = []
    for group in diff.groups:
        first, *others = group.changes
        more = f" × {len(group.changes):,}" if others else f" ({first.details[0]})" if first.details else ""
        lines.append(f"  {'' if group.quiet else f'{group.kind}: '}{group.title}{more}")
    yield from _some(lines, "group")


def _finding_lines(finding: Finding) -> Iterator[str]:
    yield str(finding)
    yield from lines_around_fault(finding.depth)
    signed = [*(("-", node) for node in finding.before), *(("+", node) for node in finding.after)]
    yield from _some([f"  {sign} {format_node(node)}" for sign, node in signed], "node")
    for each in finding.differences:
        yield f"{each.name}: {each.count:,} of {plural(each.size, 'element')} differ"
        yield from (
            f"  {list(at or ())}  {format_number(old, 7)} → {format_number(new, 7)}" for at, old, new in each.rows[:3]
        )
    if not finding.ok and finding.scores:
        for row in finding.worst_rows()[:3]:
            where = f"{list(row.at)}{f' of set {row.batch}' if row.batch else ''}"
            yield f"  row {where} of {finding.scores[0]}: top-1 {row.choices[0]} → {row.choices[1]}, KL {row.kl:.2g}"
    yield from _some([f"  not exercised: {unchecked_change(change)}" for change in finding.unchecked], "change")
    yield from (remark for remark in finding.remarks if remark not in finding.explanation)


def _precision_lines(report: Precision) -> Iterator[str]:
    yield str(report)
    if report.sites:
        yield f"{'error':>9} {'local':>9} {'SNR':>8}  site"
    for site in report.sites[:_LINES]:
        yield f"{site.error:9.2g} {site.local_error:9.2g} {site.snr:5.0f} dB  {site.name} ({site.reason.kind})"
    if len(report.sites) > _LINES:
        yield f"and {plural(len(report.sites) - _LINES, 'more site')}"


def _precision_data(report: Precision) -> dict[str, Any]:
    sites = [
        {
            "name": site.name,
            "error": _plain(site.error) if site.is_measured else None,
            "local_error": _plain(site.local_error),
            "reason": site.reason.sentence,
            "before": list(map(_node_data, site.before)),
            "after": list(map(_node_data, site.after)),
        }
        for site in report.sites
    ]
    return {"summary": str(report), "error": _plain(report.error), "sites": sites}


def as_json(result: Diff | Finding | Precision) -> str:
    if isinstance(result, Precision):
        return json.dumps(_precision_data(result), indent=2, allow_nan=False)
    return json.dumps(
        _diff_data(result) if isinstance(result, Diff) else _finding_data(result), indent=2, allow_nan=False
    )


def history_as_json(history: History, finding: Finding | None) -> str:
    runs = itertools.groupby(history.rewrites, lambda rewrite: rewrite.pass_name)
    passes = [{"name": name, "rewrites": [rewrite.rule for rewrite in run]} for name, run in runs]
    check = None
    if finding is not None:
        check = _finding_data(finding) | {"pass": finding.rewrite and finding.rewrite.pass_name}
    return json.dumps({"passes": passes, "failure": history.failure, "check": check}, indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    """A number as it is, and as text what JSON has no form for, such as "-inf"."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)) else str(value)


def _node_data(node: Node) -> dict[str, Any]:
    return {"name": node.name, "op": node.op, "scope": node.scope}


def _change_data(change: Change) -> dict[str, Any]:
    words = {"kind": change.kind, "title": change.title, "details": change.details, "quiet": change.quiet}
    return words | {"before": list(map(_node_data, change.before)), "after": list(map(_node_data, change.after))}


def _diff_data(diff: Diff) -> dict[str, Any]:
    return {
        "same": not diff.changes,
        "summary": diff.summary,
        "node_counts": diff.node_counts,
        "parameter_bytes": diff.parameter_bytes,
        "op_counts": diff.op_counts,
        "changes": list(map(_change_data, diff.changes)),
    }


def _difference_data(found: Difference) -> dict[str, Any]:
    rows = [{"at": row.at, "before": _plain(row.before), "after": _plain(row.after)} for row in found.rows]
    return {"name": found.name, "error": _plain(found.error), "count": found.count, "size": found.size, "rows": rows}


def _finding_data(finding: Finding) -> dict[str, Any]:
    cause = finding.cause
    return {
        "ok": finding.ok,
        "verdict": finding.verdict,
        "summary": str(finding),
        "error": _plain(finding.error),
        "unchecked": list(map(_change_data, finding.unchecked)),
        "executors": finding.executors,
        "narrowed": finding.is_narrowed,
        "modules": finding.modules,
        "later": finding.later,
        "cause": cause and {"kind": cause.kind, "confirmed": cause.is_confirmed, "summary": str(cause)},
        "metrics": {name: {key: _plain(x) for key, x in each.items()} for name, each in finding.metrics.items()},
        "step": finding.step,
        "cache_was_wrong": finding.cache_was_wrong,
        "steps": [{"error": _plain(x.error), "kl": _plain(x.kl), "tokens": x.tokens} for x in finding.steps],
        "remarks": finding.remarks,
        "tried": finding.tried,
        "matched": finding.matched,
        "node": finding.node and _node_data(finding.node),
        "change": finding.change and _change_data(finding.change),
        "differences": list(map(_difference_data, finding.differences)),
    }
