"""Explains why the tasks of a profiled run did not overlap."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Protocol

from jitscope.analysis.chains import Chains
from jitscope.base.words import format_seconds
from jitscope.ir.graph import Node
from jitscope.profiling.spans import Span, TaskTimes

WORTH_A_TASK = 200e-6
"""Seconds of work below which handing a task to another thread costs about as much as it saves."""


def covered(spans: Sequence[Span], at_least: int) -> float:
    """The time during which at least this many spans were running."""
    edges = sorted(edge for span in spans for edge in ((span.start, 1), (span.end, -1)))
    depths = itertools.accumulate(change for _, change in edges)
    return sum(
        later - now
        for ((now, _), (later, _)), depth in zip(itertools.pairwise(edges), depths, strict=False)
        if depth >= at_least
    )


def _feeds(source: Node, target: Node) -> bool:
    """Whether a node's results can reach another's inputs, round loops too."""
    reached, pending = {source}, [*source.outputs]
    for value in pending:
        for user, position in value.uses:
            owner = user.parent if user.op == "return" else None
            if owner is not None:
                carried = owner.blocks[0].inputs[position : position + 1] if owner.op == "loop" and position else []
                pending += [each for each in (*carried, *owner.outputs) if each not in pending]
            elif user not in reached:
                reached.add(user)
                pending += [*user.outputs, *(each for block in user.blocks for each in block.inputs)]
    return target in reached


def _at(node: Node) -> str:
    return f"{node.name!r}" + (f" ({node.source})" if node.source else "")


def _fork_order(task: TaskTimes) -> Iterator[tuple[Span | None, Span]]:
    """Each fork but a task's first, with the wait that had left nothing else running by then, if there was one."""
    running: set[str | None] = set()
    wait: Span | None = None
    for span in task.spans:
        if span.started is not None:
            if running or wait:
                yield None if running else wait, span
            running.add(span.started)
        elif span.awaited in running:
            running.discard(span.awaited)
            wait = span


class Timeline(Protocol):
    """What `causes` reads of a profile."""

    tasks: list[TaskTimes]
    spans: list[Span]
    duration: float
    workers: int | None
    chains: Chains | None

    @property
    def critical_path(self) -> Sequence[Span]: ...
    @property
    def has_independent_chains(self) -> bool: ...


def causes(profile: Timeline) -> list[str]:
    """One sentence for each thing that kept tasks from running side by side."""
    tasks = [task for task in profile.tasks[1:] if task.spans]
    if not tasks:
        return ["Nothing forks, so this executor runs one op at a time. The parallel one looks for independent chains."]
    found: dict[str, str] = {}
    forks = [pair for task in profile.tasks for pair in _fork_order(task)]
    for wait, fork in dict.fromkeys((wait.node, fork.node) for wait, fork in forks if wait):
        if _feeds(wait, fork):
            found.setdefault("data", f"A data dependency: the fork {_at(fork)} needs the result of {_at(wait)}.")
        else:
            advice = "It does not need that result, so start both forks first."
            found.setdefault(
                "wait", f"A wait before the next fork: {_at(wait)} comes before the fork {_at(fork)}. {advice}"
            )

    work = [span for task in tasks for span in task.spans]
    busy, critical = sum(span.duration for span in profile.spans), sum(span.duration for span in profile.critical_path)
    independent = any(wait is None for wait, _ in forks) or profile.has_independent_chains
    if profile.chains is not None and critical > 0.8 * busy:
        share = f"{critical / busy:.0%} of the work lies on one path, on which each op needs the one before"
        found.setdefault("data", f"A data dependency: {share}.")
    elif not independent and not found:
        found["alone"] = "Only one fork runs at a time, and its parent has little to do before it waits."
    lanes = len({span.lane for span in work})
    queued = sum(task.started - task.created for task in tasks if task.started is not None)
    small = statistics.median(task.busy for task in tasks)
    if independent and profile.workers is not None and lanes >= profile.workers:
        all_busy = covered(work, profile.workers) > profile.duration / 2
        if profile.workers == 1 or (len(tasks) > profile.workers and all_busy):
            workers = "the only worker was" if profile.workers == 1 else f"all {profile.workers} workers were"
            found["worker"] = f"No free worker: tasks stood ready for {format_seconds(queued)} while {workers} busy."
    elif independent and profile.workers is None and lanes == 1 and small >= WORTH_A_TASK:
        found["worker"] = "No free worker: the launcher ran every task on one thread."
    if small < WORTH_A_TASK:
        found["small"] = (
            f"Tasks too small to pay: the median one works for {format_seconds(small)}, about what starting it costs."
        )
    return list(found.values())
