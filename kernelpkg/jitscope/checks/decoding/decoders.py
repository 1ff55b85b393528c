"""Feeds one model step by step: gives it the inputs of a step, and takes its cache from the outputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jitscope.checks.decoding import names
from jitscope.checks.decoding.names import Use
from jitscope.checks.decoding.text import Text
from jitscope.checks.matching.side import Side
from jitscope.errors import ArgumentError
from jitscope.ir.graph import Value
from jitscope.runtimes.session import Run
from jitscope.runtimes.transformers import DecodingStep

ENCODED = "encoder_hidden_states"
_LENGTH = re.compile("past|seq|len", re.IGNORECASE)


class Carried(NamedTuple):
    """An input or an output that is the part of the cache with this key."""

    key: str


Role = Use | Carried | str
"""What a port is for. The name of any other input or output stands for itself."""


class Cache(NamedTuple):
    """What a side hands from step to step. A model of transformers keeps its `arrays` in a `shell`."""

    arrays: Mapping[str, Any] = {}
    shell: Any = None


@dataclass
class Call:
    """One run of one side. `takes` has a role for each input of its graph, and `gives` one for each output."""

    side: Side
    inputs: list[Any]
    takes: list[Role]
    gives: list[Role]
    run: Run = field(default_factory=Run)
    cache: Cache = field(default_factory=Cache)  # for the next step

    def outputs(self) -> dict[Role, Any]:
        return dict(zip(self.gives, self.run.outputs, strict=False))


class GraphDecoder:
    """A model whose one session serves all steps. `first` has the cache with which it begins, where that was given."""

    def __init__(self, side: Side) -> None:
        self.side, graph = side, side.graph
        self.title = graph.name
        known = names.uses([value.name for value in graph.inputs])
        self.takes: list[Role] = [known.get(value.name, value.name) for value in graph.inputs]
        self.gives: list[Role] = [value.name for value in graph.outputs]
        self.first: dict[str, Any] = {}
        self.ranks: dict[Role, int] = {}  # of the inputs that the user gave
        made = {names.present_key(value.name): at for at, value in enumerate(graph.outputs)}
        for at, value in enumerate(graph.inputs):
            if (key := names.past_key(value.name)) is not None and (key in made or names.is_fixed(key)):
                self.carry(at, made.get(key), key)

    def carry(self, taken: int, given: int | None, key: str) -> None:
        """Feed an output back to an input, both by their positions."""
        self.takes[taken] = Carried(key)
        if given is not None:
            self.gives[given] = Carried(key)

    @property
    def keys(self) -> list[str]:
        return [role.key for role in self.takes if isinstance(role, Carried)]

    @property
    def has_encoder(self) -> bool:
        return any(value.name == "decoder_input_ids" for value in self.side.graph.inputs) and ENCODED not in self.takes

    @property
    def takes_one_token(self) -> bool:
        shape = self.side.graph.inputs[self.takes.index(Use.TOKENS)].shape if Use.TOKENS in self.takes else None
        return not self.side.session.is_eager and shape is not None and shape[-1:] == (1,)

    def call(self, text: Text | None, cache: Cache, others: Mapping[str, Any], beside: Mapping[str, Any]) -> Call:
        """`others` are the inputs that stay. `beside` is the cache that the reference has made at this step."""
        inputs = []
        for value, role in zip(self.side.graph.inputs, self.takes, strict=True):
            if isinstance(role, Use):
                assert text is not None
                item = self._shaped(text.input(role), value, role)
            elif isinstance(role, Carried):
                item = cache.arrays.get(role.key, self.first.get(role.key))
                item = self._empty(value, role, text, beside.get(role.key)) if item is None else item
            else:
                item = self._other(value, role, others)
            is_cast = value.dtype is not None and isinstance(item, np.ndarray)
            inputs.append(item.astype(value.dtype, copy=False) if is_cast else item)
        call = Call(self.side, inputs, self.takes, self.gives)
        refusal = "" if self.side.session.is_eager else self._refusal(inputs)
        call.run = Run(refusal=refusal) if refusal else self.side.run(inputs)
        fed = {role.key: item for role, item in zip(self.takes, inputs, strict=True) if isinstance(role, Carried)}
        if cache.arrays:  # an export that has both branches gives a dummy for what it only reads
            call.gives = [_spent(role) for role in self.gives]
        call.cache = Cache(fed | {role.key: x for role, x in call.outputs().items() if isinstance(role, Carried)})
        return call

    def _shaped(self, item: np.ndarray, value: Value, use: Use) -> np.ndarray:
        """An input in the rank that the model takes. A mask of a fixed length is filled up with zeros."""
        rank = self.ranks.get(use, item.ndim) if value.shape is None else len(value.shape)
        if rank < item.ndim:
            item = item.reshape(-1) if rank or item.size > 1 else item.reshape(())
        elif rank > item.ndim:
            if use is Use.MASK:
                raise ArgumentError(
                    f"generate= makes masks of two axes, and {value.name!r} of {self.title} has {rank}."
                )
            item = item.reshape(item.shape + (1,) * (rank - item.ndim))
        room = (value.shape or (None,))[-1]
        if use is Use.MASK and not self.side.session.is_eager and isinstance(room, int) and room > item.shape[-1]:
            item = np.pad(item, [(0, 0)] * (item.ndim - 1) + [(0, room - item.shape[-1])])
        return item

    def _empty(self, value: Value, role: Carried, text: Text | None, like: Any) -> np.ndarray:
        """A cache that holds nothing yet. A decoder that always reads the encoder's part gets the reference's."""
        if names.is_fixed(role.key) and Use.HAS_PAST not in self.takes and like is not None:
            return like
        shape = list(value.shape or ())
        open_axes = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
        named = [axis for axis in open_axes if axis and _LENGTH.search(str(shape[axis] or ""))]
        if length := named[:1] or [axis for axis in open_axes if axis][-1:]:
            shape[length[0]] = 0
        for axis in (each for each in open_axes if each not in length):
            if np.ndim(like) == len(shape):
                shape[axis] = like.shape[axis]
            elif text is not None and axis == open_axes[0] and " x " not in str(shape[axis]):
                shape[axis] = len(text.tokens)
        if role not in self.gives or value.shape is None or not all(isinstance(size, int) for size in shape):
            raise ArgumentError(
                f"What {value.name!r} of {self.title} holds at first is not known. Give it in `inputs`."
            )
        return np.zeros(shape, value.dtype or np.float32)  # type: ignore[arg-type]

    def _other(self, value: Value, name: str, others: Mapping[str, Any]) -> Any:
        if name in others or name in self.side.graph.defaults:
            return others.get(name, self.side.graph.defaults.get(name))
        if name == "encoder_attention_mask" and ENCODED in others:
            return others.get("attention_mask", np.ones(others[ENCODED].shape[:2], np.int64))
        if name in ("num_logits_to_keep", "logits_to_keep"):
            return np.zeros([1] * len(value.shape or ()), np.int64)
        raise ArgumentError(
            f"The input {value.name!r} of {self.title} has no value. Give it in `inputs`, or if an output is fed back "
            f"to it, say which: state={{{value.name!r}: output name}}."
        )

    def _refusal(self, inputs: list[Any]) -> str:
        for value, item in zip(self.side.graph.inputs, inputs, strict=True):
            sizes = zip(value.shape or (), np.shape(item), strict=False)
            if any(isinstance(wanted, int) and wanted != size for wanted, size in sizes):
                return f"{value.name!r} must be {value.type}, and has the shape {list(np.shape(item))}"
        return ""


def _spent(role: Role) -> Role:
    return f"unused {role.key}" if isinstance(role, Carried) and names.is_fixed(role.key) else role


class TransformerDecoder:
    """A model of transformers. It has one session for the prompt, and one for the steps that take a cache."""

    takes_one_token = False

    def __init__(self, model: Any, open_side: Callable[[Any, Any], Side]) -> None:
        self.step, self._open = DecodingStep(model, names.cache_key), open_side
        self.title, self.has_encoder = self.step.__name__, self.step.has_encoder
        self._sides: dict[tuple[str, ...], Side] = {}
        prefix = "decoder_" if self.has_encoder else ""
        self._uses = {f"{prefix}input_ids": Use.TOKENS}
        known = {f"{prefix}position_ids": Use.POSITIONS, "cache_position": Use.SLOTS}
        if not self.has_encoder:
            known["attention_mask"] = Use.MASK
        self._uses |= {name: use for name, use in known.items() if name in self.step.arguments}

    def take(self, name: str, use: Use) -> None:
        """Feed it an input that it gets only if the user's prompt has it."""
        self._uses.setdefault(name, use)

    def encode(self, others: Mapping[str, Any]) -> Any:
        side = self._open(self.step.encoder(), dict(others))
        return side.run(side.session.bind(dict(others))).outputs[0]

    def call(self, text: Text | None, cache: Cache, others: Mapping[str, Any], beside: Mapping[str, Any]) -> Call:
        assert text is not None
        given = {name: text.input(use) for name, use in self._uses.items()}
        if "cache_params" in self.step.arguments and cache.shell is not None:  # a recurrence masks only new tokens
            given.pop("attention_mask", None)
        roles: dict[str, Role] = dict(self._uses)
        if ENCODED in others or ENCODED in cache.arrays:
            given |= {name: others[name] for name in ("attention_mask", ENCODED) if name in others}
        elif cache.shell is None:
            given |= others
        for key, item in cache.arrays.items():
            name = key if key == ENCODED else f"past_{key}"
            given[name], roles[name] = item, Carried(key)
        self.step.shell = cache.shell
        if (side := self._sides.get(tuple(given))) is None:
            side = self._sides[tuple(given)] = self._open(self.step, given)
        takes = [roles.get(value.name, value.name) for value in side.graph.inputs]
        call = Call(side, side.session.bind(given), takes, [_made(value.name) for value in side.graph.outputs])
        call.run = side.run(call.inputs)
        made = {role.key: item for role, item in call.outputs().items() if isinstance(role, Carried)}
        call.cache = Cache({**cache.arrays, **made}, self.step.made)
        return call


def _made(name: str) -> Role:
    if name == "encoder_last_hidden_state":
        return Carried(ENCODED)
    return Carried(name.removeprefix("present_")) if name.startswith("present_") else name


Decoder = GraphDecoder | TransformerDecoder
