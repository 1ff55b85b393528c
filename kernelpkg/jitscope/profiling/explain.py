"""Explains why the tasks of a profiled run did not overlap."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jitscope.analysis.chains import Chains
from jitscope.base.words import format_seconds
from jitscope.ir.graph import Graph, Node
from jitscope.profiling.late_forks import LateFork, late_forks
from jitscope.profiling.spans import Span, TaskTimes

LOW_OVERLAP = 0.3
_ONE_PATH = 0.8  # the share of the work on the critical path above which no number of workers helps
WORTH_A_TASK = 200e-6
"""Seconds of work below which handing a task to another thread costs about as much as it saves."""


def covered(spans: Sequence[Span] | Sequence[_Stretch], at_least: int) -> float:
    """The time during which at least this many spans were running."""
    edges = sorted(edge for span in spans for edge in ((span.start, 1), (span.end, -1)))
    depths = itertools.accumulate(change for _, change in edges)
    return sum(
        later - now
        for ((now, _), (later, _)), depth in zip(itertools.pairwise(edges), depths, strict=False)
        if depth >= at_least
    )


def _at(node: Node) -> str:
    return f"{node.name!r}" + (f" ({node.source})" if node.source else "")


def _why_late(late: LateFork) -> str:
    wait, fork = _at(late.wait), _at(late.fork)
    match late.need:
        case "result":
            return f"A data dependency: the fork {fork} needs the result of {wait}."
        case "memory":
            return (
                f"A data dependency: the fork {fork} may share memory with the work that {wait} waits for, or with "
                "what follows that, and one of them writes to it. Starting it earlier could make a race."
            )
        case "effects":
            return (
                f"A dependency: the fork {fork} has effects, such as printing, that must follow those of the work "
                f"that {wait} waits for."
            )
    advice = "It does not need that result, so start both forks first."
    return f"A wait before the next fork: {wait} comes before the fork {fork}. {advice}"


class Timeline(Protocol):
    """What `causes` reads of a profile."""

    graph: Graph
    tasks: list[TaskTimes]
    spans: list[Span]
    duration: float
    workers: int | None
    chains: Chains | None

    @property
    def critical_path(self) -> Sequence[Span]: ...


def causes(profile: Timeline) -> list[str]:
    """One sentence for each thing that kept tasks from running side by side. Low overlap always gets one."""
    tasks = [task for task in profile.tasks[1:] if task.spans]
    if not tasks:
        return ["Nothing forks, so this executor runs one op at a time. The parallel one looks for independent chains."]
    found: dict[str, str] = {}
    for fork in late_forks(profile.graph, profile.tasks):
        found.setdefault("wait" if fork.need is None else "data", _why_late(fork))
        if len(found) == 2:
            break
    busy = sum(span.duration for span in profile.spans)
    serial = sum(span.duration for span in profile.critical_path) / busy
    is_low = covered(profile.spans, 2) < LOW_OVERLAP * profile.duration
    small = [task.busy for task in tasks if task.busy < WORTH_A_TASK]
    are_small = sum(small) > sum(task.busy for task in tasks) / 2
    if not found and not are_small and (is_low or profile.chains is not None):
        reason = _one_path(profile, serial) if serial > _ONE_PATH else _no_worker(profile, tasks)
        reason = reason or (_one_path(profile, serial) if is_low and serial > 1 - LOW_OVERLAP else None)
        found.update({"main": reason} if reason else {})
    elif serial <= _ONE_PATH and (reason := _no_worker(profile, tasks)):
        found["worker"] = reason
    if are_small:
        median = format_seconds(statistics.median(small))
        found["small"] = f"Tasks too small to pay: the median one works for {median}, about what starting it costs."
    if is_low and not found:
        late = format_seconds(sum(each.duration for each in _queues(tasks)))
        found["other"] = (
            f"No single cause stands out: {serial:.0%} of the work lies on one path, and tasks waited {late} to start."
        )
    return list(found.values())


def _one_path(profile: Timeline, serial: float) -> str:
    """Why nearly all of the work had to run in a row."""
    tasks, path = {task.path: task for task in profile.tasks}, profile.critical_path
    share = f"{serial:.0%} of the work lies on one path, on which each op needs the one before"
    for span in path:
        waiter, awaited = tasks[span.task].fork, tasks[span.awaited].fork if span.awaited else None
        if waiter is not None and awaited is not None and not f"{span.awaited}".startswith(f"{span.task}/"):
            return f"A data dependency: the fork {_at(waiter)} waits for the fork {awaited.name!r}, so {share}."
    if profile.chains is not None:
        return f"A data dependency: {share}."
    main, longest = profile.tasks[0], max(profile.tasks[1:], key=lambda task: task.busy)
    own, forked = format_seconds(main.busy), format_seconds(longest.busy)
    assert longest.fork is not None
    if main.busy > longest.busy / 2:
        return (
            f"Work outside the forks: the main task works for {own}, mostly while no fork runs. "
            "What needs no fork's result can stand between a fork and its wait."
        )
    rest = format_seconds(sum(task.busy for task in profile.tasks) - longest.busy)
    return f"Uneven work: the fork {_at(longest.fork)} works for {forked}, and all other tasks for {rest}."


class _Stretch(NamedTuple):
    start: float
    end: float

    @property
    def duration(self) -> float:
        return self.end - self.start


def _queues(tasks: Sequence[TaskTimes]) -> list[_Stretch]:
    """The times for which tasks were ready and had not started."""
    return [_Stretch(task.created, task.started) for task in tasks if task.started is not None]


def _no_worker(profile: Timeline, tasks: Sequence[TaskTimes]) -> str | None:
    """Why work that could have run side by side did not get a thread."""
    work, queues = [span for task in tasks for span in task.spans], _queues(tasks)
    if len({span.lane for span in profile.spans}) == 1:
        return "No free worker: the launcher ran every task on one thread."
    workers, queued = profile.workers or len({span.lane for span in work}), covered(queues, 1)
    if queued < profile.duration / 10:
        return None
    if covered(work, workers) > queued / 2 and len(tasks) > workers:
        who = "the only worker was" if workers == 1 else f"all {workers} workers were"
        return f"No free worker: tasks stood ready for {format_seconds(queued)} while {who} busy."
    if covered(profile.spans, 2) < LOW_OVERLAP * profile.duration:
        return (
            f"A late start: tasks stood ready for {format_seconds(queued)} though a worker was free. "
            "It may have waited for the GIL or for a core."
        )
    return None
