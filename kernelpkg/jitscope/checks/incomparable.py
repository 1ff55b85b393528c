"""The passes of another compiler across which no result can be compared, and the check of all the others."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from jitscope.checks.finding import Finding
from jitscope.checks.matching.side import open_side
from jitscope.checks.matching.sides import Sides
from jitscope.checks.trials.plan import TrialPlan
from jitscope.checks.verdict.judge import judge
from jitscope.diffing.snapshots import Snapshot
from jitscope.errors import CannotRun
from jitscope.importers.support import support_of
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.graph import Graph
from jitscope.numerics.tolerance import Tolerance
from jitscope.ops.record import Effect, record
from jitscope.passes.history import History
from jitscope.runtimes.session import Options


def incomparable(history: History, plan: TrialPlan, device: str | None) -> dict[Snapshot, str]:
    """Each such pass, with the reason."""
    snapshots = [each for each in history.stages if isinstance(each, Snapshot)]
    found = {}
    redrawing = [each for each in snapshots if _draws(each.diff.before) != _draws(each.diff.after)]
    if redrawing and _follows_seed(plan, device):
        found = dict.fromkeys(redrawing, "Other ops draw the random numbers afterwards, so no result can be compared.")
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
    with open_side(plan.side.graph, None, Options(None, device, plan.side.seed + 1)) as other:
        return not judge(Sides(plan.side, other, Tolerance(1e-4), stages=True), plan.trials[0], plan.first).ok


def check_around(skipped: dict[Snapshot, str], history: History, check: Callable[[History], Finding]) -> Finding:
    """Check each run of passes between those that are `skipped`, and bridge the graphs that cannot be run."""

    def check_part(stages: list[Any]) -> Finding:
        (part := History(stages)).inputs = history.inputs
        return check(part)

    unchecked: list[Snapshot] = []
    passed = None
    for is_skipped, group in itertools.groupby(history.stages, skipped.__contains__):
        run: list[Any] = list(group)
        if is_skipped:
            first, last = run[0].diff.before, run[-1].diff.after
            if _opaque(first) or _opaque(last) or _draws(first) != _draws(last):
                unchecked += run
                continue
            run = [Snapshot(" or ".join(dict.fromkeys(each.name for each in run)), first, last)]
        finding = passed = check_part(run)
        if finding.verdict == "differ" and is_skipped:
            finding.explanation += f"\n{skipped[next(iter(skipped))]} So the passes cannot be told apart."
            return finding
        if finding.verdict == "differ":
            break
    names = list(dict.fromkeys(each.name for each in unchecked))
    reasons = " ".join(dict.fromkeys(skipped[each] for each in unchecked or skipped))
    others = "" if passed is None else " The other passes keep the results."
    if passed is None and any(_opaque(each.diff.before) or _opaque(each.diff.after) for each in unchecked):
        raise CannotRun(f"{', '.join(names)} could not be checked. {reasons}")
    finding = check_part([Snapshot("", history.at(0), history.at(0))]) if passed is None else passed
    finding.history = finding.last_history = history
    finding.rewrite_index = None if finding.rewrite is None else history.rewrites.index(finding.rewrite)
    if finding.verdict != "differ" and unchecked:
        finding.verdict = "unknown"
        finding.unchecked, finding.skipped = [change for each in unchecked for change in each.diff.changes], names
        finding.headline = f"No fault was found, but {', '.join(names)} could not be checked."
        finding.explanation = reasons + others
    elif finding.ok:
        finding.headline = "The passes keep the results."
        finding.explanation += f"\nSome were checked only together. {reasons}"
    return finding
