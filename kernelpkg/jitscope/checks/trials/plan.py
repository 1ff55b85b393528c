"""Decides which trials a graph gets.

The order is: what the user gave, or else random values; edge values of the same shapes; other sizes; and last, trials
that aim at the changes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.base.trees import leaves
from jitscope.base.words import a_kind
from jitscope.checks.matching.ports import Ports
from jitscope.checks.matching.side import Side
from jitscope.checks.trials import generate
from jitscope.checks.trials.aims import Aims
from jitscope.checks.trials.caches import with_longer_cache
from jitscope.checks.trials.edges import edge_trials
from jitscope.checks.trials.generate import Slot, Trial
from jitscope.checks.trials.sizes import PLANS, Attempt, Sizes, solve
from jitscope.devices.copies import has_nonfinite
from jitscope.diffing.changes import Change
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Value
from jitscope.ir.types import Tensor, Type
from jitscope.runtimes.session import Run
from jitscope.runtimes.simple import step_limit

_LONGEST = 1_000_000  # the number of ops at which a run on made-up inputs counts as endless
_MOST_ELEMENTS = 1 << 24  # of made-up inputs, apart from the first
_MOST_LENGTH = 2100  # that a trial aims at: attention takes memory by its square
_LENGTHS = 4
_OTHER_SIZES = (PLANS[0], PLANS[1], (3, 19, 19, 19))


class TrialPlan:
    """`first` is the run of `side` on the first of the `trials`. `ports` tells more about the inputs."""

    def __init__(
        self,
        side: Side,
        ports: Ports,
        inputs: Any,
        batches: Iterable[Any] = (),
        *,
        edge_values: bool = True,
        resizes: bool = True,
    ) -> None:
        batches = checked_batches(batches)
        self.side, self.edge_values, self._types = side, edge_values, ports.types
        self._ports = ports
        self.too_long: list[Change] = []  # those that only inputs beyond `_MOST_LENGTH` would reach
        self._is_complete, self._resizes = not edge_values, resizes
        self.trials = [] if inputs is None else [Trial(generate.GIVEN, side.session.bind(inputs), origin="given")]
        self.trials += [
            Trial(f"batch {at}", side.session.bind(each), origin="given") for at, each in enumerate(batches, 1)
        ]
        self._seen = {tuple(map(_shape, trial.values)) for trial in self.trials}
        self.slots, known = ports.slots(self.trials[0].values if self.trials else None)
        if self.trials:
            self.first = side.run(self.trials[0].values)
        else:
            trial, self.first = self._first_trial(known)
            self.trials = [trial]
        if edge_values:
            self.trials += edge_trials(self.trials[0], self.slots, Sizes(known=known), side.seed)

    def _first_trial(self, known: dict[str, int]) -> tuple[Trial, Run]:
        graph = self.side.graph
        defaults: dict[str, Any] = graph.defaults | {name: () if x == "*" else {} for name, x in graph.stars.items()}
        for value, slot in zip(graph.inputs, self.slots, strict=True):
            if not generate.can_generate(slot.type) and slot.name not in defaults:
                raise generate.no_type(graph, value)

        def attempt(sizes: Sizes) -> Attempt[tuple[Trial, Run]] | None:
            if not self._are_new(tuple(_shape_for(slot, sizes) for slot in self.slots)):
                return None
            rng = np.random.default_rng(self.side.seed)
            values = [
                defaults.get(slot.name, generate.ordinary(slot.type, slot.role, sizes, rng)) for slot in self.slots
            ]
            return self._attempt(Trial(generate.RANDOM, values, origin="random"))

        found = solve(attempt, known)
        assert found is not None
        trial, outcome = found.result
        self._seen = {tuple(map(_shape, trial.values))}
        if found.runs and any(slot.role.kind == "mask" for slot in self.slots) and has_nonfinite(outcome.outputs):
            inverted = generate.with_masks_inverted(trial, self.slots)
            other = self.side.run(inverted.values, _LONGEST)
            if not other.failed and not has_nonfinite(other.outputs):
                return inverted, other
        return trial, outcome

    def _are_new(self, shapes: tuple[tuple[int, ...] | None, ...]) -> bool:
        """Whether no trial has had these shapes, and they are not too large."""
        if shapes in self._seen or (self._seen and sum(map(math.prod, filter(None, shapes))) > _MOST_ELEMENTS):
            return False
        self._seen.add(shapes)
        return True

    def _attempt(self, trial: Trial) -> Attempt[tuple[Trial, Run]]:
        """Sizes on which every output is empty would show nothing, so they count as failing at the end."""
        outcome = self.side.run(trial.values, _LONGEST)
        arrays = [each for each in leaves(outcome.outputs) if isinstance(each, np.ndarray)]
        runs = not outcome.failed and (not arrays or any(each.size for each in arrays))
        return Attempt((trial, outcome), runs, outcome.steps, None if outcome.error is None else outcome.error.node)

    def _resized(self, plan: Sequence[int]) -> Trial | None:
        """The first trial with random values in the inputs whose sizes are open, if the graph runs on such sizes."""
        base = self.trials[0].values
        slots = [slot._replace(type=kind) for slot, kind in zip(self.slots, self._types, strict=True)]

        def attempt(sizes: Sizes) -> Attempt[tuple[Trial, Run]] | None:
            shapes = [
                _shape_for(slot, sizes) if _is_open(slot.type) else _shape(x)
                for slot, x in zip(slots, base, strict=True)
            ]
            changed = [at for at, shape in enumerate(shapes) if shape != _shape(base[at])]
            if not self._are_new(tuple(shapes)) or not changed:
                return None
            rng, values = np.random.default_rng(self.side.seed), list(base)
            for at in changed:
                values[at] = generate.ordinary(slots[at].type, slots[at].role, sizes, rng)
            label = f"{slots[changed[0]].name} of shape {list(values[changed[0]].shape)}"
            return self._attempt(Trial(label, values, resized=True))

        found = solve(attempt, {}, [plan], attempts=24)
        return found.result[0] if found is not None and found.runs else None

    def all_trials(self, aims: Aims, conditions: Callable[[], list[Value]]) -> Iterator[Trial]:
        """The aimed ones are chosen once, by the `conditions` that have kept the earlier ones from a change."""
        yield from self.trials[:]
        if not self._is_complete and not self.first.failed:
            for trial in filter(None, self._aimed(aims, conditions)):
                self.trials.append(trial)
                yield trial
            self._is_complete = True

    def _aimed(self, aims: Aims, conditions: Callable[[], list[Value]]) -> Iterator[Trial | None]:
        has_open_sizes = self._resizes and any(map(_is_open, self._types))
        if self._resizes:
            yield with_longer_cache(self.trials[0], self._ports, self.side.seed)
        yield from map(self._resized, _OTHER_SIZES if has_open_sizes else ())
        blocking = conditions()
        yield from aims.trials(self.trials[0], self.slots, blocking)
        lengths = aims.lengths(blocking) if has_open_sizes else {}
        self.too_long = [change for length, change in lengths.items() if change and length > _MOST_LENGTH]
        for length in [each for each in lengths if each <= _MOST_LENGTH][:_LENGTHS]:
            yield self._resized((1, length, length, length))
            yield self._resized((length, 4, 4, 4)) if length <= 64 or self._has_only_a_first_axis() else None

    def _has_only_a_first_axis(self) -> bool:
        return all(isinstance(size, int) for kind in self._types for size in (getattr(kind, "shape", None) or ())[1:])

    def run(self, trial: Trial) -> tuple[Trial, Run]:
        """Run the graph. If edge values in all inputs make it fail, they are tried in its floats alone."""
        if trial is self.trials[0]:
            return trial, self.first
        if trial.is_ordinary or trial.resized:
            return trial, self.side.run(trial.values, None if trial.origin == "given" else _LONGEST)
        limit = step_limit(0 if self.first.cut_off else self.first.steps)
        outcome = self.side.run(trial.values, limit)
        is_free = [slot.holds_floats for slot in self.slots]
        if outcome.failed and any(is_free) and not all(is_free):
            choices = zip(is_free, trial.values, self.trials[0].values, strict=True)
            trial = trial._replace(values=[new if free else old for free, new, old in choices])
            outcome = self.side.run(trial.values, limit)
        return trial, outcome

    def refusal(self) -> Exception:
        """The error for a graph that fails on the first trial."""
        error = self.first.error
        if error is not None and self.trials[0].origin == "given":
            return error
        refusal = ArgumentError(
            f"{self.side.graph.name} does not run on inputs made from its types. Pass inputs=, as a tuple or a "
            f"dict by name. {error or f'It had not ended after {_LONGEST:,} ops.'}"
        )
        refusal.__cause__ = error
        return refusal


def checked_batches(batches: Any) -> Iterable[Any]:
    if isinstance(batches, Mapping | np.ndarray | str) or not isinstance(batches, Iterable):
        raise ArgumentError(f"`batches` is a list of inputs, each like `inputs`, not {a_kind(batches)}.")
    return batches


def _shape(value: Any) -> tuple[int, ...] | None:
    return getattr(value, "shape", None)


def _shape_for(slot: Slot, sizes: Sizes) -> tuple[int, ...] | None:
    return sizes.shape(slot.type, slot.role) if isinstance(slot.type, Tensor) and slot.type.shape is not None else None


def _is_open(kind: Type) -> bool:
    """Whether an input can be made up in more than one size."""
    return (
        isinstance(kind, Tensor)
        and generate.can_generate(kind)
        and not all(isinstance(x, int) for x in kind.shape or ())
    )
