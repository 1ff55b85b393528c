"""Bounds that a user sets on the figures of the outputs: is the second model good enough to ship?"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.errors import ArgumentError
from jitscope.numerics.damage import damage
from jitscope.numerics.metrics import Metrics, metrics, pooled
from jitscope.numerics.tolerance import has_numbers, paired_leaves

_SCORES = re.compile("logit|score|prob", re.IGNORECASE)
_STATE = re.compile("present|past|cache|hidden|state|attentions", re.IGNORECASE)


class Breach(NamedTuple):
    """Why an output does not pass. `at` counts the sets of inputs, and is that of the one which shows it best."""

    gate: Literal["damage", "max_error", "min_top1", "max_kl"]
    output: str
    at: int
    text: str  # such as "the output logits has an error of 0.2, and max_error is 0.05"


@dataclass(frozen=True)
class Gates:
    """`max_error` holds for each output on each set of inputs. `min_top1` and `max_kl` hold for each output of scores,
    over the rows of all sets together. No gate passes an output of which a channel or a part is destroyed.

    It is true if any gate is set.

    >>> old, new = {"y": np.array([[1.0, 2.0], [3.0, 0.0]])}, {"y": np.array([[2.0, 1.9], [3.0, 0.0]])}
    >>> Gates(max_error=0.5).passes(old, new), Gates(min_top1=0.9).breaches([(old, new)])[0].text
    (True, 'top-1 of the output y agrees on 1 of 2 rows, and min_top1 is 0.9')
    """

    max_error: float | None = None
    min_top1: float | None = None
    max_kl: float | None = None

    def __post_init__(self) -> None:
        for name, bound in self.bounds.items():
            most = 1 if name == "min_top1" else math.inf
            if isinstance(bound, bool) or not isinstance(bound, int | float | np.number) or not 0 <= bound <= most:
                raise ArgumentError(f"{name} is a number from 0 {'to 1' if most == 1 else 'up'}, not {bound!r}.")

    @property
    def bounds(self) -> dict[str, float]:
        return {name: bound for name, bound in vars(self).items() if bound is not None}

    def __bool__(self) -> bool:
        return bool(self.bounds)

    def __str__(self) -> str:
        return ", ".join(f"{name}={bound:g}" for name, bound in self.bounds.items())

    def passes(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
        """Whether the outputs `new` pass against the reference's, both by name."""
        return not self.breaches([(old, new)])

    def breaches(self, runs: Iterable[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> list[Breach]:
        """What does not pass, the gravest first. `runs` has both sides' outputs for each set of inputs."""
        tally = Tally(self)
        for old, new in runs:
            tally.add(old, new)
        return tally.breaches()


def score_names(outputs: Mapping[str, Any]) -> list[str]:
    """The outputs whose rows are scores to choose by: those named so, or else all that could be and are no cache."""
    able = [name for name, item in outputs.items() if _could_be_scores(item)]
    named = [name for name in able if are_named_scores(name)]
    return named or [name for name in able if not _STATE.search(name)] or able


def are_named_scores(name: str) -> bool:
    return bool(_SCORES.search(name))


def _could_be_scores(item: Any) -> bool:
    if not has_numbers(item) or not np.ndim(item) or np.shape(item)[-1] < 2:
        return False
    return is_float(item.dtype) or (item.dtype.kind in "iu" and item.dtype.itemsize == 1)


class Tally:
    """Takes the outputs of one set of inputs after another, and keeps only their figures.

    `scores` are the outputs that `min_top1` and `max_kl` are about. With `all_are_scores`, that is each that could be.
    """

    def __init__(self, gates: Gates, *, all_are_scores: bool = False) -> None:
        self.gates, self._all_are_scores = gates, all_are_scores
        self.count = 0
        self.scores: list[str] = []
        self._figures: dict[str, dict[int, Metrics]] = {}
        self._damages: list[Breach] = []

    def add(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        pairs = {path: (x, y) for name in old for path, x, y in paired_leaves(name, old[name], new.get(name))}
        firsts = {name: pair[0] for name, pair in pairs.items()}
        scores = [x for x in firsts if _could_be_scores(firsts[x])] if self._all_are_scores else score_names(firsts)
        self.scores = list(dict.fromkeys([*self.scores, *scores]))
        counts_rows = self.gates.min_top1 is not None or self.gates.max_kl is not None
        if counts_rows and not self.scores:
            raise ArgumentError(
                "min_top1 and max_kl need an output of floats whose last axis has two or more elements, and "
                f"{', '.join(map(repr, list(pairs)[:4])) or 'this model'} has none. Use max_error."
            )
        for name, (mine, theirs) in pairs.items():
            found = self._figures.setdefault(name, {})[self.count] = metrics(mine, theirs)
            if self.gates and found.error and not self._damages:
                has_rows = counts_rows and name in scores
                if text := _unusable(mine, theirs, found) or damage(mine, theirs, has_rows=has_rows):
                    self._damages.append(Breach("damage", name, self.count, f"the output {name} {text}"))
        self.count += 1

    @property
    def metrics(self) -> dict[str, Metrics]:
        return {name: pooled(each) for name, each in self._figures.items()}

    def breaches(self) -> list[Breach]:
        gates, found = self.gates, list(self._damages)
        for name, total in self.metrics.items():
            sets = self._figures[name]
            if gates.max_error is not None and not total.error <= gates.max_error:
                text = f"the output {name} has an error of {_beside(total.error, gates.max_error)}"
                found.append(self._breach("max_error", name, max(sets, key=lambda at: sets[at].error), text))
            if name not in self.scores or not total.rows:
                continue
            if gates.min_top1 is not None and not total.top1 >= gates.min_top1:
                text = f"top-1 of the output {name} agrees on {total.agreeing_rows}"
                found.append(self._breach("min_top1", name, min(sets, key=lambda at: sets[at].top1), text))
            if gates.max_kl is not None and not total.kl <= gates.max_kl:
                text = f"the output {name} has a KL of {_beside(total.kl, gates.max_kl)}"
                found.append(self._breach("max_kl", name, max(sets, key=lambda at: sets[at].kl), text))
        return found

    def first_breach(self) -> int:
        """The first set that would not pass by itself, for the gravest of the `breaches`."""
        breach = self.breaches()[0]
        if breach.gate == "damage":
            return breach.at
        bound, figure = self.gates.bounds[breach.gate], breach.gate.partition("_")[2]
        sets = {at: each[figure] for at, each in self._figures[breach.output].items()}
        return next((at for at, x in sets.items() if not (x >= bound if figure == "top1" else x <= bound)), breach.at)

    def _breach(self, gate: Any, name: str, at: int, text: str) -> Breach:
        return Breach(gate, name, at, f"{text}, and {gate} is {self.gates.bounds[gate]:g}")


def _unusable(old: Any, new: Any, found: Metrics) -> str | None:
    """What is wrong with an output of which no figure can be taken."""
    if new is None:
        return "is missing"
    if not has_numbers(old) or not has_numbers(new):
        return "is another"
    if np.shape(old) != np.shape(new):
        return f"has the shape {list(np.shape(new))} in place of {list(np.shape(old))}"
    return "has a NaN or an infinity on one side only" if found.max_abs == math.inf else None


def _beside(figure: float, bound: float) -> str:
    """A figure with enough digits to tell it from its bound."""
    return next((text for digits in range(2, 17) if float(text := f"{figure:.{digits}g}") > bound), f"{figure:g}")
