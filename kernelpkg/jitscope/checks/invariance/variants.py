"""Pairs of runs of one model in which a row should get the same result."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float, widened
from jitscope.base.words import plural
from jitscope.checks.decoding import names
from jitscope.checks.decoding.decoders import Cache, Call, GraphDecoder
from jitscope.checks.decoding.names import Use
from jitscope.checks.decoding.pairing import Decoders, Models
from jitscope.checks.decoding.turns import turns
from jitscope.checks.matching.side import Side
from jitscope.checks.matching.windows import Windows
from jitscope.checks.trials.roles import role_of
from jitscope.errors import ArgumentError, Error

_ROWS = 8  # of a given batch, so many are run alone
_OTHERS = 2  # rows that are made up beside a lone one
_PADS = 3
_STEPS = 16  # the last tokens of a text, which are fed one at a time
_GENERATED = 8  # tokens that a text gets if it has only one
_HIDES = re.compile("pad(ding)?_mask")  # torch's own masks say what to ignore


class NotApplicable(Error):
    """A kind of invariance cannot be tried on a model. The message is the reason."""


class Variant(NamedTuple):
    """Two runs, of which the first is the part of the second that `windows` says."""

    kind: str
    gist: str  # as in "Results depend on …"
    runs: tuple[str, str]  # what each was given
    calls: tuple[Call, Call]
    windows: Windows
    shifts: bool = False  # the row has other positions in the second run, which rotary embeddings do not mind


def _call(side: Side, inputs: Sequence[Any]) -> Call:
    graph = side.graph
    return Call(
        side,
        list(inputs),
        [x.name for x in graph.inputs],
        [str(at) for at in range(len(graph.outputs))],
        side.run(inputs),
    )


def _check_open(side: Side, places: Sequence[int], axis: int, noun: str) -> None:
    for value in (side.graph.inputs[at] for at in places):
        if not side.session.is_eager and value.shape is not None and isinstance(value.shape[axis], int):
            raise NotApplicable(f"{value.name!r} has a fixed {noun} of {value.shape[axis]}")


# The batch


def batch_variants(side: Side, inputs: Sequence[Any]) -> Iterator[Variant]:
    """A row alone, against the given batch, or else first and last among rows that are made up."""
    arrays = [at for at, item in enumerate(inputs) if isinstance(item, np.ndarray) and item.ndim]
    if not arrays:
        raise NotApplicable("no input has an axis for the rows")
    count = len(inputs[next((at for at in arrays if inputs[at].ndim > 1), arrays[0])])
    uses = names.uses([value.name for value in side.graph.inputs])
    shared = (Use.SLOTS, Use.HAS_PAST, Use.PAST_LENGTH, Use.TOTAL_LENGTH)
    batched = [at for at in arrays if len(inputs[at]) == count and uses.get(side.graph.inputs[at].name) not in shared]
    _check_open(side, batched, 0, "batch size")

    def row_of(row: int) -> list[Any]:
        return [item[row : row + 1] if at in batched else item for at, item in enumerate(inputs)]

    if any((inputs[at] != inputs[at][:1]).any() for at in batched):
        whole = _call(side, inputs)
        for row in sorted({*np.linspace(0, count - 1, min(count, _ROWS)).round().astype(int).tolist()}):
            runs = f"row {row} alone", f"the batch of {count}"
            yield Variant("batch", "the batch", runs, (_call(side, row_of(row)), whole), Windows({(1, count): row}))
        return
    alone, rng = _call(side, row_of(0)), np.random.default_rng(side.seed)
    others = {at: _other_rows(alone.inputs[at], side.graph.inputs[at].name, uses, rng) for at in batched}
    for row, place in ((0, "first"), (_OTHERS, "last")):
        together = [
            np.insert(others[at], row, x[0], axis=0) if at in batched else x for at, x in enumerate(alone.inputs)
        ]
        runs = "the row alone", f"the row as the {place} of {_OTHERS + 1}"
        yield Variant("batch", "the batch", runs, (alone, _call(side, together)), Windows({(1, _OTHERS + 1): row}))


def _other_rows(row: np.ndarray, name: str, uses: dict[str, Use], rng: np.random.Generator) -> np.ndarray:
    """Rows that are as valid as the given one, with another mean and another range."""
    rows = np.repeat(row, _OTHERS, axis=0)
    if "mask" in name or uses.get(name, Use.TOKENS) is not Use.TOKENS or not row.size:
        return rows
    if row.dtype.kind in "iu":
        return rng.integers(row.min(), row.max(), rows.shape, endpoint=True).astype(row.dtype)
    if not is_float(row.dtype):
        return rows
    factors = np.linspace(0.5, 1.5, _OTHERS).reshape(-1, *[1] * (row.ndim - 1)) * rng.uniform(0.9, 1.3)
    return (rng.choice(widened(row).reshape(-1), rows.shape) * factors).astype(row.dtype)


# Padding


def _is_mask(side: Side, at: int, flags: np.ndarray) -> bool:
    """Whether an input is one by its use, and hides no position between two that it shows."""
    is_whole = (np.abs(np.diff(flags.astype(int), axis=1)).sum(axis=1) <= 1).all() and flags.any(axis=1).all()
    return bool(is_whole and flags.all(axis=1).any()) and role_of(side.graph.inputs[at]).kind == "mask"


def padding_variants(side: Side, inputs: Sequence[Any], pad_token: int) -> Iterator[Variant]:
    """Text with no padding, against the same with padding on each side. A padded batch gives its shortest row."""
    titles = [value.name for value in side.graph.inputs]
    flags = [at for at, x in enumerate(inputs) if np.ndim(x) == 2 and np.isin(x, (0, 1)).all()]
    masks = [at for at in flags if "mask" in titles[at]] or [at for at in flags if _is_mask(side, at, inputs[at])]
    if not masks:
        raise NotApplicable("no input is a mask with a 1 or a 0 for each position")
    mask, hides = inputs[masks[0]], bool(_HIDES.search(titles[masks[0]]))
    if any(names.past_key(title) is not None and np.size(x) for title, x in zip(titles, inputs, strict=True)):
        raise NotApplicable("the inputs hold a cache")
    prefix = "encoder_" if titles[masks[0]].startswith("encoder_") else ""
    padded = [
        at
        for at, x in enumerate(inputs)
        if np.shape(x)[:2] == mask.shape and titles[at].startswith(prefix) and not titles[at].startswith("decoder_")
    ]
    if len(padded) < 2:
        raise NotApplicable(f"no input has the rows and positions of {titles[masks[0]]!r}")
    _check_open(side, padded, 1, "length")
    is_token, uses = (mask != 0) != hides, names.uses(titles)
    if not is_token.any():
        raise NotApplicable(f"{titles[masks[0]]!r} hides every position")
    fills: dict[int, Any] = {at: pad_token if uses.get(titles[at]) is Use.TOKENS else 0 for at in padded}
    fills[masks[0]], plain = hides, list(inputs)
    if not is_token.all():
        row = min(np.flatnonzero(is_token.any(axis=1)), key=lambda each: is_token[each].sum())
        fills = {at: inputs[at][~is_token][0] for at in padded}
        plain = [x[row : row + 1] if np.shape(x)[:1] == (len(mask),) else x for x in inputs]
        plain = [x[:, is_token[row]] if at in padded else x for at, x in enumerate(plain)]
    first, length = _call(side, plain), plain[masks[0]].shape[1]
    for place, start in (("right", 0), ("left", _PADS)):
        longer = list(plain)
        for at in padded:
            item = plain[at]
            longer[at] = np.full((len(item), length + _PADS, *item.shape[2:]), fills[at], item.dtype)
            longer[at][:, start : start + length] = item
        for at in (each for each, title in enumerate(titles) if uses.get(title) is Use.SLOTS):
            longer[at] = np.arange(length + _PADS, dtype=plain[at].dtype)
        runs = "no padding", f"{_PADS} positions of padding on the {place}"
        windows = Windows({(length, length + _PADS): start})
        yield Variant("padding", f"padding on the {place}", runs, (first, _call(side, longer)), windows, bool(start))


# The cache


def prompt_inputs(models: Models, inputs: Any, stack: contextlib.ExitStack, side: Side) -> list[Any]:
    """A value for each input of a graph. A decoder that is given only a prompt gets an empty cache and positions."""
    try:
        return side.session.bind(inputs)
    except ArgumentError:
        if side.session.is_eager or not GraphDecoder(side).keys:
            raise
    decoders = Decoders(models, (inputs, inputs), stack, side)
    prompt = decoders.prompt((inputs, inputs))
    return decoders.both[0].call(prompt.text, Cache(), prompt.others[0], {}).inputs


def cache_variants(models: Models, inputs: Any, stack: contextlib.ExitStack, side: Side) -> Iterator[Variant]:
    """The start of a text against the whole. Then each later token with a cache, against all up to it at once."""
    try:
        decoders = Decoders(models, (inputs, inputs), stack, side)
        prompt = decoders.prompt((inputs, inputs))
    except ArgumentError as error:
        is_unnamed = "do not show" in str(error)
        raise NotApplicable(
            "no names show a cache that is fed back" if is_unnamed else str(error).rstrip(".")
        ) from None
    stepping, whole = decoders.both
    if not decoders.are_cached or prompt.text is None:
        raise NotApplicable("no names show a cache that is fed back")
    if stepping.takes_one_token or prompt.text.past:
        raise NotApplicable("the inputs hold a cache" if prompt.text.past else "it takes only one token at a time")
    text = prompt.text
    if not text.mask.all():
        if any(prompt.others) or (isinstance(whole, GraphDecoder) and whole.first):
            raise NotApplicable("the text is padded")
        text = text.row_alone(int(text.mask.sum(axis=1).argmax()))
    if text.length < 2:
        *_, last = turns(decoders, prompt._replace(text=text), _GENERATED)
        text = last.text or text
    start, others = max(1, text.length - _STEPS), prompt.others[0]
    call = stepping.call(text.part(0, start), Cache(), others, {})
    calls = call, whole.call(text.part(0, text.length), Cache(), others, {})
    runs = f"the first {plural(start, 'token')}", f"all {text.length}"
    yield Variant("cache", "later tokens, which a cache lacks", runs, calls, Windows({(start, text.length): 0}))
    for length in range(start + 1, text.length + 1):
        if call.run.failed:
            return
        call = stepping.call(text.part(length - 1, length), call.cache, others, {})
        calls = call, whole.call(text.part(0, length), Cache(), others, {})
        runs = f"token {length - 1} with a cache of those before it", f"all {length} tokens at once"
        yield Variant("cache", "the cache", runs, calls, Windows({(1, length): length - 1}))
