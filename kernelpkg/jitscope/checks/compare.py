"""`jit.compare`: whether two models give the same results, and if not, where they part and why."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from jitscope.base.process import quiet_blas
from jitscope.base.progress import Progress, silent
from jitscope.base.trees import map_leaves
from jitscope.checks.decoding.check import compare_decoding
from jitscope.checks.decoding.pairing import Models
from jitscope.checks.decoding.steps import Question
from jitscope.checks.finding import Finding
from jitscope.checks.matching.random_keys import with_same_random_keys
from jitscope.checks.matching.shared_parts import over_shared_parts
from jitscope.checks.matching.side import Side
from jitscope.checks.matching.sides import Sides, open_sides
from jitscope.checks.report.figures import add_figures, add_gates
from jitscope.checks.report.findings import join, report
from jitscope.checks.trials.gated import run_gated
from jitscope.checks.trials.plan import TrialPlan, checked_batches
from jitscope.checks.trials.suite import run_suite
from jitscope.errors import ArgumentError, Error
from jitscope.numerics.gates import Gates, Tally
from jitscope.numerics.metrics import RowFigures
from jitscope.numerics.tolerance import Tolerance


def compare(
    a: Any,
    b: Any,
    inputs: Any = None,
    *,
    executor: str | tuple[str | None, str | None] | None = None,
    device: str | tuple[str | None, str | None] | None = None,
    batches: Iterable[Any] = (),
    inputs_b: Any = None,
    outputs: Sequence[str | int] | None = None,
    max_error: float | None = None,
    min_top1: float | None = None,
    max_kl: float | None = None,
    generate: int | None = None,
    state: Mapping[str, str | int] | None = None,
    backward: bool = False,
    edge_values: bool = True,
    allow_unchecked: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Finding:
    """Whether two models give the same results. If not, `.before`, `.after` and `.cause` say where and why they part.

    Each is a graph, a file, a live model, a plain function, a `jit.record` or a dump of values by name. They agree if
    their outputs do, and no step inside adds more error than rounding does there. With `rtol` or `atol`, the outputs
    alone decide. `outputs` chooses among those of `a`. With `backward`, the gradients are compared too.

    `max_error`, `min_top1` and `max_kl` are gates. With any, they decide, on `inputs` and `batches` alone. No gate
    passes an output of which a channel or a part is destroyed.

    With `generate`, `inputs` are a prompt, from which both decode so many steps. Both are fed the tokens that `a`
    chooses, and each keeps its own cache. `state` maps inputs to the outputs that are fed back to them, where their
    names do not show it.

    `inputs`, which are those of `a`, are tried first, and then each of `batches`; with neither, random ones are made
    from the types. `inputs_b` are those of `b`, where they are others. Edge values, other sizes and inputs that aim at
    the changes follow, unless `edge_values` is false. A change that no input reached makes the verdict "unknown",
    unless `allow_unchecked`. `seed` is for made-up inputs and for random ops. `progress(what, done, total)` is called
    as the work goes on.

    `executor` and `device` are one for both, or a pair. By default each model runs where it lives: a torch module in
    "torch", a session in "onnxruntime", and a graph or a file on the "simple" executor.

    >>> a = jit.script(lambda x: np.log(x + 1e-9))
    >>> finding = jit.compare(a, jit.script(lambda x: np.log(x)), (np.ones(3, np.float32),))
    >>> finding.verdict, [node.op for node in finding.before], finding.inputs
    ('differ', ['constant', 'add'], (array([0., 0., 0.], dtype=float32),))
    """
    tolerance, progress = Tolerance(rtol, atol), progress or silent
    gates = Gates(max_error, min_top1, max_kl)
    if gates and not tolerance.is_default:
        raise ArgumentError(f"With {gates} the gates decide, and not `rtol` or `atol`. Give one or the other.")
    given = inputs, inputs if inputs_b is None else inputs_b
    if generate is not None:
        prompts = [given, *((each, each) for each in checked_batches(batches))]
        if backward or (inputs_b is not None and prompts[1:]):
            raise ArgumentError(
                f"`generate` does not go with {'`backward`' if backward else '`inputs_b` and `batches`'}."
            )
        models = Models((a, b), executor, device, seed, state)
        return compare_decoding(models, prompts, Question(generate, tolerance, gates, outputs), progress)
    if state is not None:
        raise ArgumentError("`state` says what is fed back from step to step, so it needs `generate`.")
    batches = list(checked_batches(batches))
    progress("Matching the graphs", 0, 1)
    with (
        open_sides((a, b), given, executor, device, seed, backward=backward) as (first, second, inputs),
        quiet_blas(_has_threads(first, second)),
    ):
        sides = with_same_random_keys(Sides(first, second, tolerance, outputs=outputs))
        is_fixed = not all(each.session.takes_other_inputs for each in (first, second))
        if is_fixed or inputs_b is not None:
            if batches:
                what = "A dump or a trace holds the values for" if is_fixed else "`inputs_b` stands for"
                raise ArgumentError(f"{what} one set of inputs, so there can be no `batches`.")
            edge_values = False
        if second.session.numbers() and len(sides.ports.inputs) < len(first.graph.inputs):
            edge_values = False  # made-up numbers would not reach the second side, which has the given ones baked in
        if inputs is None and is_fixed and not first.has_graph:
            inputs = ()
        plan = TrialPlan(sides.a, sides.ports, inputs, batches, edge_values=edge_values and not gates)
        if inputs_b is not None:
            plan.trials[0] = plan.trials[0]._replace(second=second.session.bind(inputs_b))
            sides = over_shared_parts(sides, plan.trials[0], plan.first)
        tally = Tally(gates, all_are_scores=outputs is not None)
        tested = run_gated(plan, sides, tally, progress) if gates else run_suite(plan, sides, progress)
        progress("Comparing the values inside", 0, 1)
        finding = report(tested, by_name=isinstance(inputs, Mapping), allow_unchecked=allow_unchecked)
        if gates:
            add_gates(finding, tested.fault or tested.passed[0], tally)
        else:
            add_figures(finding, tested.fault or tested.passed[0])
        shown = tested.fault or tested.passed[0]
        sets = [*([] if given[0] is None else [given[0]]), *batches]
        if not gates or not sets:  # the figures are those of one trial
            sets = [x for x, trial in zip(sets, plan.trials, strict=False) if trial is shown.trial] or [finding.inputs]
        if not is_fixed and inputs_b is None:
            again = functools.partial(compare, a, b, executor=executor, device=device, outputs=outputs, seed=seed)
            finding.open_part = functools.partial(_open_row, again, sets)
        _note_flaws(finding, sides)
        progress("Comparing the values inside", 1, 1)
        return finding


def _open_row(again: Callable[..., Finding], sets: Sequence[Any], row: RowFigures) -> Finding:
    """`sets` are the inputs that the figures were taken on."""
    inputs = dict(sets[row.batch]) if isinstance(sets[row.batch], Mapping) else sets[row.batch]

    def cut(item: Any) -> Any:
        return item[row.at[0] : row.at[0] + 1] if tuple(getattr(item, "shape", ()))[:1] == (row.extent,) else item

    with contextlib.suppress(Error):
        if row.at and (found := again(map_leaves(inputs, cut), edge_values=False)).metrics:
            return found
    return again(inputs, edge_values=False)


def _has_threads(*sides: Side) -> bool:
    """Whether a side has threads of its own, which those of NumPy's BLAS would only get in the way of."""
    return any(side.session.is_foreign and side.session.name != "Python" for side in sides)


def _note_flaws(finding: Finding, sides: Sides) -> None:
    old, new = (sides[at].graph.meta.get("flaws", ()) for at in (0, 1))
    finding.remarks += dict.fromkeys((*new, *old))
    if len(new) > len(old) and (finding.verdict != "differ" or not finding.cause or finding.cause.kind == "unknown"):
        flaw = next((each for each in new if each not in old), new[0])
        lines = [f"{flaw} Other runtimes will refuse it.", finding.headline, finding.explanation]
        finding.verdict, finding.headline, finding.explanation = "differ", "The second model is malformed.", join(lines)
