"""`jit.check_rewrites`: the first rewrite in a graph's history that changes its results."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from jitscope.base.progress import Progress, silent
from jitscope.base.words import plural
from jitscope.checks.compare import compare
from jitscope.checks.finding import Finding, Stop
from jitscope.checks.incomparable import check_around, incomparable
from jitscope.checks.matching.side import Side, open_side
from jitscope.checks.matching.sides import Sides
from jitscope.checks.report import sentences
from jitscope.checks.report.findings import join, report
from jitscope.checks.trials.plan import TrialPlan
from jitscope.checks.trials.suite import SuiteResult, run_suite
from jitscope.checks.verdict.judge import Comparison, judge
from jitscope.diffing.snapshots import Snapshot
from jitscope.errors import ArgumentError, CannotRun
from jitscope.ir.graph import SOURCE_OPS, Graph, as_graph
from jitscope.ir.rewriter import Rewrite
from jitscope.numerics.tolerance import Tolerance
from jitscope.outside.compilers.compilation import Compilation
from jitscope.passes.history import History
from jitscope.runtime.function import Function
from jitscope.runtimes.session import Options
from jitscope.runtimes.simple import as_arguments


def check_rewrites(
    graph: Any,
    inputs: Any = None,
    *,
    executor: str | None = None,
    device: str | None = None,
    batches: Iterable[Any] = (),
    edge_values: bool = True,
    allow_unchecked: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Finding:
    """Whether an optimized graph gives what its original did. If not, `.rewrite` is the first that changed that.

    It goes back through earlier calls of `jit.optimize`, too. For a scripted function it checks
    `optimized_graph`. It also takes a history, and what `jit.torch_compile` gives, with its kernels if it has any.
    The other arguments are as for `jit.compare`.

    >>> wrong = jit.rule(lambda x: x * 0, lambda x: np.zeros_like(x), name="times_zero")
    >>> graph = jit.optimize(jit.script(lambda x: x.T.T * 0), ["peephole", wrong])
    >>> jit.check_rewrites(graph, (np.ones(3),)).rewrite.rule
    'times_zero'
    """
    if isinstance(graph, Compilation):
        if inputs is not None or batches:
            raise ArgumentError("Each graph of a compilation is checked on the inputs that it had. Give none.")
        options: dict[str, Any] = {
            "edge_values": edge_values,
            "allow_unchecked": allow_unchecked,
            "rtol": rtol,
            "atol": atol,
            "seed": seed,
            "progress": progress,
        }
        finding = _check_all(graph, functools.partial(check_rewrites, executor=executor, device=device, **options))
        return finding if finding.verdict == "differ" else _with_kernels(graph, finding, options)
    if isinstance(given := graph, History):
        graph = given.at(-1)
        graph.history = given
    graph = graph.optimized_graph if isinstance(graph, Function) else as_graph(graph)
    last, tolerance, progress = graph.history, Tolerance(rtol, atol), progress or silent
    if last is None:
        raise ArgumentError(
            f"The graph {graph.name!r} has no history. Give check_rewrites what jit.optimize returns, "
            "or give jit.compare two graphs."
        )
    history, executor = last.whole, executor or last.executor
    if device is None and executor == last.executor:
        device = last.device
    ends = list(history.checkpoints)
    if last.failure and any(node.op == "invalid" for node in graph.nodes()):
        ends.pop()
    total = max(ends, default=0)
    with contextlib.ExitStack() as kept, contextlib.ExitStack() as latest:

        def stage(count: int, *, keep: bool = False) -> Side:
            """A runtime may hold a process, so each stage that is not kept closes the one before it."""
            latest.close()
            return (kept if keep else latest).enter_context(
                open_side(history.at(count), executor, Options(None, device, seed, optimizes=last.executor is None))
            )

        _refuse_other_inputs(history)
        final = Sides(stage(0, keep=True), stage(total), tolerance, stages=True)
        inputs = last.inputs if inputs is None else inputs
        plan = TrialPlan(final.a, final.ports, inputs, batches, edge_values=edge_values, resizes=last.inputs is None)
        if executor is None and not plan.first.failed and (skipped := incomparable(last, plan, device)):
            options = {
                "batches": batches,
                "edge_values": edge_values,
                "allow_unchecked": allow_unchecked,
                "rtol": rtol,
                "atol": atol,
                "seed": seed,
            }
            check = functools.partial(check_rewrites, inputs=inputs, device=device, progress=progress, **options)
            return check_around(skipped, last, check)
        finding = _search(
            last,
            final,
            plan,
            stage,
            progress,
            by_name=isinstance(inputs, Mapping),
            total=total,
            allow_unchecked=allow_unchecked,
        )
        if finding.rewrite is not None and last.without is not None:

            def is_right(other: Graph) -> bool:
                with open_side(other, executor, Options(None, device, seed, optimizes=False)) as side:
                    return run_suite(plan, Sides(final.a, side, tolerance, stages=True), progress).fault is None

            setting = last.without(finding.rewrite.pass_name, is_right)
            finding.explanation += f"\nWith {setting} the results agree." if setting else "\nNo switch avoids it."
        if finding.verdict != "differ" and last.failure is not None:
            finding.verdict, finding.headline = "differ", f"{last.failure[0]} failed."
            finding.explanation = f"{last.failure[1].rstrip('.')}. The passes before it keep the results."
        return finding


def _refuse_other_inputs(history: History) -> None:
    """A stage for whose inputs no array fits along with the stage before it is another model."""
    for stage in (each for each in history.stages if isinstance(each, Snapshot)):
        earlier = {value.name: value for value in stage.diff.before.inputs}
        for new in stage.diff.after.inputs:
            if (old := earlier.get(new.name)) and old.shape is not None and new.shape is not None:
                sizes = zip(old.shape, new.shape, strict=False)
                if len(old.shape) != len(new.shape) or any(type(a) is type(b) is int and a != b for a, b in sizes):
                    change = f"the input {new.name!r} from {old.type} to {new.type}"
                    raise ArgumentError(f"{stage.name} changes {change}, so no input fits both.")


def _check_all(compilation: Compilation, check: Callable[[Graph], Finding]) -> Finding:
    """The first fault in any of the graphs, or else the verdict on the one with the largest error."""
    findings, refusals = [], []
    for graph in (*compilation.graphs, *compilation.joint_graphs):
        try:
            findings.append(finding := check(graph))
        except CannotRun as error:
            refusals.append(f"In {graph.name}: {error}")
            continue
        if finding.verdict == "differ":
            finding.headline = f"In {graph.name}, {finding.headline}"
            return finding
    if refusals:
        if findings:
            refusals.append("No fault was found in the other graphs.")
        raise CannotRun(" ".join(refusals))
    if not findings:
        why = "".join(f" It broke at: {each.reason}" for each in compilation.breaks[:1])
        raise ArgumentError(f"Dynamo captured no graph of {compilation.name}, so there is nothing to check.{why}")
    finding = max(findings, key=lambda each: (not each.ok, bool(each.unchecked), each.error or 0))
    if len(findings) > 1:
        finding.unchecked = [change for each in findings for change in each.unchecked]
        finding.skipped = list(dict.fromkeys(name for each in findings for name in each.skipped))
        if finding.ok and not finding.unchecked:
            finding.headline = f"The passes keep the results of all {len(findings)} graphs."
        finding.explanation = f"In {finding.graph.name}: {finding.explanation}"
    return finding


def _with_kernels(compilation: Compilation, finding: Finding, options: dict[str, Any]) -> Finding:
    """The last stage, after the passes were found right: the model against what its generated code gives."""
    if compilation.compiled is None:
        finding.headline += " The kernels were not checked."
        finding.explanation = join([finding.explanation, "jit.torch_compile generates them with code=True."])
        return finding
    model, compiled, inputs, backward = compilation.compiled
    try:
        last = compare(model, compiled, inputs, backward=backward, **options)
    except CannotRun as error:
        finding.verdict, finding.headline = "unknown", f"{finding.headline} The kernels were not checked."
        finding.explanation = join([finding.explanation, str(error).partition("\n")[0]])
        return finding
    if last.ok:
        finding.headline += " So do the kernels." if finding.ok else " The kernels keep the results."
        return finding
    last.kind, last.explanation = "check_rewrites", join([last.explanation, "The passes keep the results."])
    return last


def _search(
    last: History,
    final: Sides,
    plan: TrialPlan,
    stage: Callable[..., Side],
    progress: Progress,
    *,
    by_name: bool,
    total: int,
    allow_unchecked: bool,
) -> Finding:
    history, original, graph, seed = last.whole, final.a, final.b.graph, final.a.seed
    stops = history.checkpoints

    def against(first: Side, count: int) -> Sides:
        return Sides(first, stage(count), final.given_tolerance, stages=True)

    if plan.first.failed:
        raise plan.refusal()
    tested = run_suite(plan, final, progress)
    if tested.fault is None:
        values = as_arguments(graph, plan.trials[0].values, by_name=by_name)
        subject = f"The {plural(total, 'rewrite')} {'keeps' if total == 1 else 'keep'}"
        subject = subject if total else "Nothing was rewritten, and the graph keeps"
        gist, lines = sentences.agreement(tested)
        finding = Finding("check_rewrites", "agree", f"{subject} the results: {gist}.", "", graph, values, seed=seed)
        if tested.unchecked:
            finding.verdict = "agree" if allow_unchecked else "unknown"
            finding.headline = (
                f"{subject} the results where they were tried, but {sentences.unreached(tested.unchecked)}."
            )
        elif tested.only_nan is not None and final.ports.by_name:
            finding.verdict = "unknown"
            finding.headline = f"It is unknown whether the results are kept: the {tested.only_nan} is only NaN."
        finding.explanation = join([*lines, *sentences.unreached_lines(tested.unchecked)])
        finding.error, finding.unchecked = tested.passed[0].error, tested.unchecked
        finding.tried, finding.remarks = tested.tried, sentences.remarks(tested, final)
        finding.history = finding.last_history = last
        finding.executors = original.name, final.b.name
        finding.stops = {"after": Stop(final.b.graph, values), "before": Stop(original.graph, values)}
        return finding

    if not judge(against(original, 0), tested.fault.trial, tested.fault.before).ok:
        raise ArgumentError(f"{graph.name} gives other results each time it runs, so no rewrite can be blamed.")

    def bisect(fault: Comparison, bad: int) -> int:
        good, bad = 0, stops.index(bad)
        rounds = (bad - 1).bit_length()
        while bad - good > 1:
            progress("Searching the history", rounds - (bad - good - 1).bit_length(), rounds)
            middle = (good + bad) // 2
            if judge(against(original, stops[middle]), fault.trial, fault.before).ok:
                good = middle
            else:
                bad = middle
        return stops[bad]

    def previous(count: int) -> int:
        return stops[max(0, stops.index(count) - 1)]

    # An earlier rewrite may be at fault on other inputs, so what precedes the guilty one gets all the trials again.
    count, fault = bisect(tested.fault, total), tested.fault
    while (
        previous(count) and (earlier := run_suite(plan, against(original, previous(count)), progress)).fault is not None
    ):
        count, fault, tested = bisect(earlier.fault, previous(count)), earlier.fault, earlier

    pair = against(stage(previous(count), keep=True), count)
    comparison = judge(pair, fault.trial, pair.a.run(fault.trial.values))
    if comparison.ok:  # its error only adds to that of the rewrites before it
        pair = against(original, count)
        comparison = judge(pair, fault.trial, fault.before)
    if comparison.ok or not count:
        raise ArgumentError(f"{graph.name} gives other results each time it runs, so no rewrite can be blamed.")
    finding = report(SuiteResult(comparison, [*tested.judged[:-1], comparison]), by_name=by_name)
    rewrite = _likeliest(history.rewrites[previous(count) : count], finding)
    call = next(each for each in last.calls() if rewrite in each.rewrites)
    finding.kind, finding.rewrite, finding.rewrite_index = "check_rewrites", rewrite, call.rewrites.index(rewrite)
    finding.history, finding.last_history = call, last
    when = "" if call is last else " in an earlier call"
    found = finding.headline.removeprefix("Results differ: ")
    if finding.cause is not None and finding.cause.kind != "unknown":
        finding.explanation = join(
            [
                found[0].upper() + found[1:] if found.startswith(("the", "round", "quant")) else found,
                finding.explanation,
            ]
        )
    finding.headline = f"Rewrite {count:,} of {total:,}, by the rule {rewrite.rule!r}{when}, changes the results."
    if not any(each.is_stepwise and rewrite in each.rewrites for each in call.stages):
        finding.headline = f"{rewrite.pass_name}{when} changes the results."
        changes = [each for each in finding.diff.changes if not each.quiet] if finding.diff else []
        if not finding.is_narrowed and len(changes) == 1:
            finding.explanation += f"\nThe pass makes just one change: {sentences.unchecked_change(changes[0])}."
    return finding


def _likeliest(rewrites: Sequence[Rewrite], finding: Finding) -> Rewrite:
    """Of one pass's rewrites, the one that touches most of the guilty nodes. Constants count only if no op does."""
    guilty = {node.id for node in (*finding.before, *finding.after, *filter(None, [finding.node]))}

    def score(rewrite: Rewrite) -> int:
        touched = [node for node in (*rewrite.removed, *rewrite.added, *rewrite.changed) if node.id in guilty]
        return sum(node.op not in SOURCE_OPS for node in touched) + bool(touched)

    return max(rewrites, key=score)
