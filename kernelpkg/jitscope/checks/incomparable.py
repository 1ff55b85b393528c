"""The passes of another compiler across which no result can be compared, and the check of all the others."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from jitscope.checks.finding import Finding
from jitscope.checks.graph_pair import GraphPair
from jitscope.checks.judge import judge
from jitscope.checks.plan import TrialPlan
from jitscope.checks.runners import open_runner
from jitscope.checks.tolerance import Tolerance
from jitscope.diffing.snapshots import Snapshot
from jitscope.importers.support import support_of
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.graph import Graph
from jitscope.ops.record import Effect, record
from jitscope.passes.history import History


def incomparable(history: History, plan: TrialPlan, device: str | None) -> dict[Snapshot, str]:
    """Each such pass, with the reason."""
    snapshots = [each for each in history.stages if isinstance(each, Snapshot)]
    found = {}
    redrawing = [each for each in snapshots if _draws(each.diff.before) != _draws(each.diff.after)]
    if redrawing and _follows_seed(plan, device):
        found = dict.fromkeys(redrawing, "Other ops draw the random numbers afterwards, so results differ by design.")
    for each in snapshots:
        if op := _opaque(each.diff.after) or _opaque(each.diff.before):
            found[each] = f"Nothing here can run {op}."
    return found


def _draws(graph: Graph) -> list[Any]:
    return [(node.op, node.attrs.get(RANDOM_KEY)) for node in graph.nodes() if record(node).effect is Effect.RANDOM]


def _opaque(graph: Graph) -> str | None:
    return next((x.op for x in graph.nodes() if x.op != "invalid" and support_of(x, graph) == "opaque"), None)


def _follows_seed(plan: TrialPlan, device: str | None) -> bool:
    """Whether the results depend on the seed. They do not for a dropout in eval mode."""
    with open_runner(plan.runner.graph, None, None, device, plan.runner.seed + 1) as other:
        return not judge(GraphPair(plan.runner, other, Tolerance(None, None)), plan.trials[0], plan.first).ok


def check_around(skipped: dict[Snapshot, str], history: History, check: Callable[[History], Finding]) -> Finding:
    """Check each run of passes between those that are `skipped`."""
    grouped = itertools.groupby(history.stages, skipped.__contains__)
    runs = [list(run) for is_skipped, run in grouped if not is_skipped]
    for run in runs or [[Snapshot("", history.at(0), history.at(0))]]:
        (part := History(run)).inputs = history.inputs
        if not (finding := check(part)).ok:
            break
    finding.history = finding.last_history = history
    finding.rewrite_index = None if finding.rewrite is None else history.rewrites.index(finding.rewrite)
    if finding.ok:
        names = ", ".join(dict.fromkeys(each.name for each in skipped))
        finding.unchecked = [change for each in skipped for change in each.diff.changes]
        finding.headline = f"No fault was found, but {names} could not be checked."
        reasons = dict.fromkeys(skipped.values())
        finding.explanation = " ".join(reasons) + " The other passes keep the results." * bool(runs)
    return finding
