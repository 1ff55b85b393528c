"""Decodes on both sides with the reference's tokens, and makes a trial out of any step."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitscope.base.dtypes import widened
from jitscope.checks.decoding import names
from jitscope.checks.decoding.decoders import Cache, Call, Carried, GraphDecoder, Role
from jitscope.checks.decoding.graphs import with_branch
from jitscope.checks.decoding.names import Use
from jitscope.checks.decoding.pairing import Decoders, Prompt
from jitscope.checks.decoding.text import Text
from jitscope.checks.matching.paired import PairedSides
from jitscope.checks.matching.side import Side
from jitscope.checks.trials.generate import Trial
from jitscope.errors import ArgumentError
from jitscope.numerics.gates import score_names
from jitscope.numerics.rounding import FLOAT64, Format, coarsest, format_of
from jitscope.numerics.tolerance import Tolerance, error_of


@dataclass
class Turn:
    """One run of both sides. A step is one turn, but a prompt takes several where a side takes one token at a time.

    It can be looked into only until the next turn is taken, since a session of transformers holds one cache's shell.
    """

    index: int
    step: int
    is_last: bool
    text: Text | None
    calls: tuple[Call, Call]

    @property
    def failed(self) -> bool:
        return any(call.run.failed for call in self.calls)

    @functools.cached_property
    def partners(self) -> dict[Role, Role]:
        """The second side's role for each of the first's. Parts of a cache that no name pairs go in order."""
        mine, theirs = (dict.fromkeys([*call.gives, *call.takes]) for call in self.calls)
        keys = [[Carried(key) for key in call.cache.arrays] for call in self.calls]
        rest = [x for x in keys[0] if x not in keys[1]], [x for x in keys[1] if x not in keys[0]]
        in_order = dict(zip(*rest, strict=True)) if len(rest[0]) == len(rest[1]) else {}
        return {role: role for role in mine if role in theirs} | in_order

    @property
    def outputs(self) -> dict[Role, tuple[Any, Any]]:
        """Those that both sides have, by the first side's roles."""
        mine, theirs = (call.outputs() for call in self.calls)
        return {x: (item, theirs[self.partners[x]]) for x, item in mine.items() if self.partners.get(x) in theirs}

    @functools.cached_property
    def errors(self) -> dict[Role, float]:
        return {role: error_of(*pair) for role, pair in self.outputs.items()}

    @functools.cached_property
    def scores(self) -> str | None:
        """The output by which the next token is chosen."""
        results = {role: item for role, item in self.calls[0].outputs().items() if isinstance(role, str)}
        return next(iter(score_names(results)), None) if self.text is not None else None

    def last_scores(self, at: int) -> np.ndarray | None:
        """One side's scores for the next token, with a row for each row of the text."""
        item = self.calls[at].outputs().get(self.partners.get(self.scores) if at else self.scores)  # type: ignore[arg-type]
        if item is None or self.text is None or not np.size(item) or np.size(item[..., 0]) % len(self.text.tokens):
            return None
        return widened(item.reshape(len(self.text.tokens), -1, item.shape[-1])[:, -1])

    @property
    def format(self) -> Format:
        """The coarsest that a side has computed in."""
        found = (x for call in self.calls for x in (*map(format_of, call.run.dtypes), call.side.precision))
        return coarsest(found) or FLOAT64

    @property
    def is_padded(self) -> bool:
        return self.text is not None and not self.text.mask[:, self.text.past :].all()


def lead_of(decoders: Decoders, prompt: Prompt) -> int:
    """How many turns the prompt takes before its last."""
    if prompt.text is None or not any(each.takes_one_token for each in decoders.both):
        return 0
    return prompt.text.length - prompt.text.past - 1


def turns(decoders: Decoders, prompt: Prompt, steps: int) -> Iterator[Turn]:
    """It keeps only the caches, and ends early if a run fails."""
    whole, caches, lead = prompt.text, [Cache(), Cache()], lead_of(decoders, prompt)
    for index in range(lead + steps):
        text = whole.part(whole.past + index, whole.past + index + 1) if whole and lead and index <= lead else whole
        if text is not None and not decoders.are_cached:
            text, caches = text.part(0, text.length), [Cache(), Cache()]
        first = decoders.both[0].call(text, caches[0], prompt.others[0], {})
        second = decoders.both[1].call(text, caches[1], prompt.others[1], first.cache.arrays)
        turn = Turn(index, max(0, index - lead), index == lead + steps - 1, text, (first, second))
        if turn.is_padded and not turn.failed:
            _level_padding(turn)
        yield turn
        if turn.failed:
            return
        caches = [first.cache, second.cache]
        if whole is not None and index >= lead:
            if (scores := turn.last_scores(0)) is None:
                raise ArgumentError(f"{decoders.both[0].title} gives no scores by which to choose the next token.")
            whole = whole.then(scores.argmax(axis=-1))


def _level_padding(turn: Turn) -> None:
    """What a model gives for padding is left open, so the second side takes the first's numbers there.

    A NaN stays, since no mask keeps it out of later steps.
    """
    assert turn.text is not None
    second, is_padding = turn.calls[1], turn.text.mask == 0
    second.run.outputs, arrays = list(second.run.outputs), dict(second.cache.arrays)
    for role, (old, new) in turn.outputs.items():
        is_cache = isinstance(role, Carried)
        flags, axis = (is_padding, np.ndim(old) - 2) if is_cache else (is_padding[:, turn.text.past :], 1)
        fits = np.ndim(old) > 2 and old.shape == np.shape(new) and (len(old), old.shape[axis]) == flags.shape
        if fits and not (isinstance(role, Carried) and names.is_fixed(role.key)):
            flags = np.expand_dims(flags, [each for each in range(1, old.ndim) if each != axis])
            level = np.where(flags & np.isfinite(widened(new)) if is_cache else flags, old.astype(new.dtype), new)
            second.run.outputs[second.gives.index(own := turn.partners[role])] = level
            if isinstance(own, Carried):
                arrays[own.key] = level
    second.cache = second.cache._replace(arrays=arrays)


def row_alone(decoders: Decoders, prompt: Prompt, turn: Turn) -> tuple[int, Turn] | None:
    """The row of a padded prompt that is furthest off, and its turn with no padding, if the models can take that."""
    text, scores = turn.text, [turn.last_scores(at) for at in (0, 1)]
    graphs = [each for each in decoders.both if isinstance(each, GraphDecoder)]
    if text is None or text.past or any(prompt.others) or any(each.first or each.takes_one_token for each in graphs):
        return None
    if scores[0] is None or scores[1] is None:
        return None
    row = max(range(len(text.tokens)), key=lambda at: (text.mask[at].any(), error_of(scores[0][at], scores[1][at])))  # type: ignore[index]
    found = next(turns(decoders, prompt._replace(text=text.row_alone(row)), 1))
    return None if found.failed else (row, found)


class Trials:
    """Makes a turn into what `judge` takes."""

    def __init__(self, decoders: Decoders, tolerance: Tolerance) -> None:
        self._decoders, self._tolerance = decoders, tolerance
        self._branches: dict[tuple[int, bool], Side] = {}

    def of(self, turn: Turn, roles: Collection[Role], label: str) -> tuple[PairedSides, Trial]:
        """Only the outputs with these `roles` are results."""
        first, second = turn.calls
        pairs = [
            {i: theirs.index(turn.partners[role]) for i, role in enumerate(mine) if turn.partners.get(role) in theirs}
            for mine, theirs in ((first.takes, second.takes), (first.gives, second.gives))
        ]
        outputs = {i: j for i, j in pairs[1].items() if first.gives[i] in roles}
        a, b = (self._side(at, call) for at, call in enumerate(turn.calls))
        trial = Trial(label, first.inputs, origin="given", second=second.inputs)
        return PairedSides(a, b, self._tolerance, (pairs[0], outputs), second.run), trial

    def _side(self, at: int, call: Call) -> Side:
        if Use.HAS_PAST not in call.takes or call.side.session.is_eager or call.run.failed:
            return call.side if call.run.refusal else call.side.on(call.inputs)
        flag = call.takes.index(Use.HAS_PAST)
        key = at, bool(call.inputs[flag].all())
        if key not in self._branches:
            graph = with_branch(call.side.graph, flag, key[1])
            executor = "onnxruntime" if call.side.name == "onnxruntime" else None
            self._branches[key] = call.side if graph is None else self._decoders.open(at, graph, None, executor)
        return self._branches[key]


def largest(errors: dict[Role, float], roles: Collection[Role]) -> float:
    return max((errors.get(role, math.inf) for role in roles), default=0.0)
