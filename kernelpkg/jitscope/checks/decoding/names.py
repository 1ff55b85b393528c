"""What a decoder's inputs and outputs are for, by the names that transformers, Optimum and onnxruntime give them."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Sequence


class Use(enum.Enum):
    """The inputs that change from step to step, apart from the cache."""

    TOKENS = enum.auto()
    MASK = enum.auto()  # over the past and the new tokens
    POSITIONS = enum.auto()  # of the new tokens in their rows, which padding does not count for
    SLOTS = enum.auto()  # of the new tokens in the cache
    SEGMENTS = enum.auto()
    HAS_PAST = enum.auto()
    PAST_LENGTH = enum.auto()
    TOTAL_LENGTH = enum.auto()
    LAST_POSITIONS = enum.auto()


_NAMES = {
    Use.TOKENS: ("input_ids", "ids", "tokens", "token_ids", "idx", "token"),
    Use.MASK: ("attention_mask", "attn_mask", "mask"),
    Use.POSITIONS: ("position_ids", "positions", "pos_ids"),
    Use.SLOTS: ("cache_position", "input_pos"),
    Use.SEGMENTS: ("token_type_ids",),
    Use.HAS_PAST: ("use_cache_branch",),
    Use.PAST_LENGTH: ("past_sequence_length", "past_seq_len", "past_length", "start_pos"),
    Use.TOTAL_LENGTH: ("total_sequence_length", "total_seq_len"),
    Use.LAST_POSITIONS: ("seqlens_k",),
}
_PAST, _PRESENT = re.compile("past(_key_values?)?(?![a-z])"), re.compile("present(_key_values?)?(?![a-z])")
_SYNONYMS = {"keys": "key", "k": "key", "values": "value", "v": "value", "cross": "encoder"}
_IDLE = {"", "self", "decoder", "layers", "attention", "cache"}


def uses(names: Sequence[str]) -> dict[str, Use]:
    """Beside `decoder_input_ids`, the plain names are the encoder's."""
    prefix = "decoder_" if "decoder_input_ids" in names else ""
    found = {}
    for use, spellings in _NAMES.items():
        own = prefix if use in (Use.TOKENS, Use.MASK, Use.POSITIONS, Use.SEGMENTS) else ""
        if name := next((own + each for each in spellings if own + each in names), None):
            found[name] = use
    return found


def cache_key(words: Iterable[str]) -> str:
    """One spelling for a part of a cache, which all sides share.

    >>> cache_key(["cross_attention_cache", "layers", "3", "keys"]), past_key("past_key_values.3.encoder.key")
    ('3_encoder_key', '3_encoder_key')
    """
    parts = [_SYNONYMS.get(part, part) for word in words for part in re.split(r"[\W_]+", word) if part not in _IDLE]
    return "_".join(sorted(parts, key=lambda part: (not part.isdigit(), part != "encoder")))


def past_key(name: str) -> str | None:
    """The key of an input that is named as part of a cache."""
    found = _PAST.match(name)
    return None if found is None or name in _NAMES[Use.PAST_LENGTH] else cache_key([name[found.end() :]])


def present_key(name: str) -> str | None:
    found = _PRESENT.match(name)
    return None if found is None else cache_key([name[found.end() :]])


def is_fixed(key: str) -> bool:
    """Whether a part of a cache follows from the encoder, so that the first step makes it once and for all."""
    return "encoder" in key.split("_")
