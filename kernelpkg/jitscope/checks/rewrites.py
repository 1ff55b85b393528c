"""`jit.check_rewrites`: the first rewrite in a graph's history that changes its results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jitscope.base.progress import Progress, silent
from jitscope.base.words import plural
from jitscope.checks.compare import agreement, report
from jitscope.checks.comparison import Contest, Verdict
from jitscope.checks.finding import Finding, Stop
from jitscope.checks.running import Subject, as_arguments
from jitscope.checks.suite import Bench, Tally
from jitscope.checks.tolerance import Tolerance
from jitscope.errors import ArgumentError
from jitscope.ir.graph import as_graph
from jitscope.runtime.function import Function


def check_rewrites(
    graph: Any,
    inputs: Any = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Finding:
    """Whether an optimized graph gives what its original did. If not, `.rewrite` is the first that changed that.

    For a scripted function it checks `optimized_graph`. The other arguments are as for `jit.compare`.

    >>> wrong = jit.rule(lambda x: x * 0, lambda x: np.zeros_like(x), name="times_zero")
    >>> graph = jit.optimize(jit.script(lambda x: x.T.T * 0), ["peephole", wrong])
    >>> jit.check_rewrites(graph, (np.ones(3),)).rewrite.rule
    'times_zero'
    """
    graph = graph.optimized_graph if isinstance(graph, Function) else as_graph(graph)
    history, tolerance, progress = graph.history, Tolerance(rtol, atol), progress or silent
    if history is None:
        raise ArgumentError(
            f"The graph {graph.name!r} has no history. Give check_rewrites what jit.optimize returns, "
            "or give jit.compare two graphs."
        )
    total, by_name = len(history.rewrites), isinstance(inputs, Mapping)
    original = Subject(history.at(0), seed)

    def against(first: Subject, count: int) -> Contest:
        return Contest(first, Subject(history.at(count), seed), tolerance)

    final = against(original, total)
    bench = Bench(original, final.ports, inputs)
    if bench.first.failed:
        raise bench.refusal()
    tally = bench.hold(final, progress)
    if tally.fault is None:
        values = as_arguments(graph, bench.trials[0].values, by_name=by_name)
        verb = "keeps" if total == 1 else "keep"
        headline = f"The {plural(total, 'rewrite')} {verb} the results."
        finding = Finding("check_rewrites", True, headline, agreement(tally), final.b.graph, values, seed=seed)
        finding.tried, finding.remarks, finding.history = tally.tried, tally.remarks, history
        finding.stops = {"after": Stop(final.b.graph, values), "before": Stop(original.graph, values)}
        return finding

    def bisect(fault: Verdict, bad: int) -> int:
        good, rounds = 0, (bad - 1).bit_length()
        while bad - good > 1:
            progress("Searching the history", rounds - (bad - good - 1).bit_length(), rounds)
            middle = (good + bad) // 2
            if against(original, middle).judge(fault.trial, fault.before).ok:
                good = middle
            else:
                bad = middle
        return bad

    # An earlier rewrite may be at fault on other inputs, so what precedes the guilty one gets all the trials again.
    count, fault = bisect(tally.fault, total), tally.fault
    while count > 1 and (earlier := bench.hold(against(original, count - 1), progress)).fault is not None:
        count, fault, tally = bisect(earlier.fault, count - 1), earlier.fault, earlier

    contest = against(Subject(history.at(max(0, count - 1)), seed), count)
    verdict = contest.judge(fault.trial, contest.a.run(fault.trial.values))
    if verdict.ok:  # its error only adds to that of the rewrites before it
        contest = against(original, count)
        verdict = contest.judge(fault.trial, fault.before)
    if verdict.ok or not count:
        raise ArgumentError(f"{graph.name} gives other results each time it runs, so no rewrite can be blamed.")
    finding = report(contest, Tally(verdict, tried=tally.tried), by_name=by_name)
    finding.kind, finding.rewrite, finding.rewrite_index = "check_rewrites", history.rewrites[count - 1], count - 1
    finding.history = history
    finding.headline = (
        f"Rewrite {count:,} of {total:,}, by the rule {history.rewrites[count - 1].rule!r}, changes the results."
    )
    return finding
