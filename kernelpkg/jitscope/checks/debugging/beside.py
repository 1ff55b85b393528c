"""Opens two runs in step. They are compared first, on the executors and the inputs with which they are stepped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.checks.debugging.links import pairing_of
from jitscope.checks.matching.random_keys import with_same_random_keys
from jitscope.checks.matching.shared_parts import over_shared_parts
from jitscope.checks.matching.sides import Sides, both, open_sides
from jitscope.checks.trials.generate import Trial
from jitscope.checks.trials.plan import TrialPlan
from jitscope.checks.verdict.judge import judge
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Graph
from jitscope.numerics.tolerance import Tolerance
from jitscope.runtime.executors import EXECUTORS
from jitscope.runtimes.executors import executor_named
from jitscope.runtimes.registry import default_executor
from jitscope.runtimes.simple import as_arguments
from jitscope.stepping.debugger import debug
from jitscope.stepping.paired import PairedDebugger, in_step, shared_schedule
from jitscope.stepping.recording import DEFAULT_BUDGET
from jitscope.stepping.strides import Pairing

_ORDINALS = ("first", "second")


def debug_beside(
    models: Sequence[Any],
    inputs: Sequence[Any] = (None, None),
    executor: Any = "simple",
    device: Any = "cpu",
    schedule: int | Sequence[str] | None = None,
    *,
    seed: int | None = 0,
    budget: int = DEFAULT_BUDGET,
    stages: bool = False,
    runtimes: Sequence[str] = (),
) -> PairedDebugger:
    """Two runs at their starts. Inputs that are None are made up for the first, and follow from those for the second.

    If the models are `stages` of one history, their inputs and outputs correspond in order. `runtimes` names
    those in which the models have been compared before.
    """
    executors = [name or "simple" for name in both(executor, "executor")]
    devices = [name or "cpu" for name in both(device, "device")]
    for name in executors:
        if not isinstance(name, str) or name not in EXECUTORS:
            raise ArgumentError(
                f"A debugger steps one of jitscope's executors, {', '.join(map(repr, EXECUTORS))}, and not {name!r}. "
                "jit.compare runs a model in another runtime."
            )
    shared_seed = int(np.random.randint(1 << 31)) if seed is None else seed
    if any(default_executor(model) != "simple" for model in models):
        models, inputs, runtimes = _as_graphs(models, inputs, shared_seed)

    def compared(models: Sequence[Any], inputs: Sequence[Any], names: Sequence[str]) -> tuple[Pairing, Any, Any]:
        with open_sides(models, _given(inputs), names, devices, shared_seed) as (first, second, _):
            sides = with_same_random_keys(Sides(first, second, Tolerance(), stages=stages))
            plan = TrialPlan(sides.a, sides.ports, inputs[0], edge_values=False)
            if plan.first.failed and inputs[0] is None:
                raise plan.refusal()
            trial = _trial(plan, sides, inputs[1])
            comparison = judge(over_shared_parts(sides, trial, plan.first), trial, plan.first)
            pairing = pairing_of(comparison)
            return pairing, *_graphs_and_inputs(comparison.sides, comparison.trial)

    pairing, graphs, arguments = compared(models, inputs, executors)
    schedules = schedule, shared_schedule(schedule)
    first, second = (
        debug(graphs[at], arguments[at], executors[at], devices[at], schedules[at], seed=shared_seed, budget=budget)
        for at in (0, 1)
    )
    debugger = in_step(first, second, pairing, lambda names: compared(graphs, arguments, names)[0])
    replaced = [name for name in dict.fromkeys(runtimes) if executor_named(name) is None]
    debugger.replaced_runtimes = debugger.other.replaced_runtimes = replaced
    return debugger


def debug_again(
    graphs: Sequence[Graph], inputs: Sequence[Any], runtimes: Sequence[str], seed: int, *, stages: bool
) -> PairedDebugger:
    """The two runs of a finding, each on its own executor and device if it is one of jitscope's."""
    executors, devices = zip(*(executor_named(name) or ("simple", "cpu") for name in runtimes), strict=True)
    return debug_beside(graphs, inputs, executors, devices, seed=seed, stages=stages, runtimes=runtimes)


def _as_graphs(models: Sequence[Any], inputs: Sequence[Any], seed: int) -> tuple[list[Graph], list[Any], list[str]]:
    """The graphs that `jit.compare` sees in models of other runtimes, their inputs, and those runtimes' names."""
    with open_sides(models, _given(inputs), None, None, seed) as (first, second, given):
        for ordinal, side in zip(_ORDINALS, (first, second), strict=True):
            if not side.has_graph:
                raise ArgumentError(
                    f"The {ordinal} model has only values and no graph, so there is nothing to step through. "
                    "jit.compare takes it."
                )
        sides = Sides(first, second, Tolerance())
        trial = _trial(TrialPlan(sides.a, sides.ports, given, edge_values=False), sides, inputs[1])
        return *_graphs_and_inputs(sides.on(trial), trial), [first.name, second.name]


def _given(inputs: Sequence[Any]) -> tuple[Any, Any]:
    return inputs[0], inputs[0] if inputs[1] is None else inputs[1]


def _trial(plan: TrialPlan, sides: Sides, inputs_b: Any) -> Trial:
    return plan.trials[0] if inputs_b is None else plan.trials[0]._replace(second=sides.b.session.bind(inputs_b))


def _graphs_and_inputs(sides: Sides, trial: Trial) -> tuple[list[Graph], list[Any]]:
    graphs = [sides.a.graph, sides.b.graph]
    return graphs, [as_arguments(graphs[at], sides.inputs(trial)[at], by_name=False) for at in (0, 1)]
