"""The tokens that both sides are fed, and each input that follows from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jitscope.checks.decoding.names import Use
from jitscope.errors import ArgumentError


class Text(NamedTuple):
    """The rows of a batch so far, each array with a column for each token. The caches hold the first `past` columns."""

    tokens: np.ndarray
    mask: np.ndarray
    positions: np.ndarray
    segments: np.ndarray
    past: int = 0

    @classmethod
    def of_prompt(cls, given: Mapping[Use, Any], past: int = 0) -> Text:
        """A mask that is longer than the tokens says how much the given cache holds. Otherwise `past` does."""
        tokens = np.asarray(given[Use.TOKENS])
        if tokens.dtype.kind not in "iu" or tokens.ndim > 2 or not tokens.size:
            raise ArgumentError(
                f"A prompt is one or more integers in each row, and not {tokens.dtype} of shape {list(tokens.shape)}."
            )
        tokens = np.atleast_2d(tokens)
        rows, count = tokens.shape
        mask = np.atleast_2d(given.get(Use.MASK, np.ones((rows, past + count)))).astype(np.int64)
        if mask.ndim != 2 or len(mask) != rows or mask.shape[1] < count:
            raise ArgumentError(
                f"With generate=, a mask has a 1 or a 0 for each token. The tokens' shape is {list(tokens.shape)}, and "
                f"the mask's {list(mask.shape)}."
            )
        if not past and not mask[:, count:].any():  # the rest is room for the tokens to come
            mask = mask[:, :count]
        past = mask.shape[1] - count
        positions, segments = np.maximum(mask.cumsum(axis=1) - 1, 0), np.zeros_like(mask)
        for array, use in ((positions, Use.POSITIONS), (segments, Use.SEGMENTS)):
            if use in given and np.shape(given[use])[-1:] == (count,) and np.ndim(given[use]) <= 2:
                array[:, past:] = given[use]
        return cls(np.pad(tokens, ((0, 0), (past, 0))), mask, positions, segments, past)

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    def part(self, past: int, length: int) -> Text:
        """The first `length` columns, for caches that hold `past` of them."""
        return self._each(lambda array: array[:, :length], past)

    def row_alone(self, row: int) -> Text:
        """One row with no padding, for empty caches."""
        return self._each(lambda array: array[row, self.mask[row] != 0][None], 0)

    def _each(self, convert: Callable[[np.ndarray], np.ndarray], past: int) -> Text:
        return Text(convert(self.tokens), convert(self.mask), convert(self.positions), convert(self.segments), past)

    def then(self, tokens: np.ndarray) -> Text:
        """With one more token in each row, for caches that hold all before it."""
        return Text(
            np.column_stack([self.tokens, tokens]),
            np.column_stack([self.mask, np.ones_like(tokens)]),
            np.column_stack([self.positions, self.positions[:, -1] + 1]),
            np.column_stack([self.segments, self.segments[:, -1]]),
            self.length,
        )

    def input(self, use: Use) -> np.ndarray:
        match use:
            case Use.TOKENS:
                return self.tokens[:, self.past :]
            case Use.MASK:
                return self.mask
            case Use.POSITIONS:
                return self.positions[:, self.past :]
            case Use.SEGMENTS:
                return self.segments[:, self.past :]
            case Use.SLOTS:
                return np.arange(self.past, self.length)
            case Use.HAS_PAST:
                return np.array([self.past > 0])
            case Use.PAST_LENGTH:
                return np.array([self.past])
            case Use.TOTAL_LENGTH:
                return np.array([self.length])
            case Use.LAST_POSITIONS:
                return self.mask.sum(axis=1) - 1
