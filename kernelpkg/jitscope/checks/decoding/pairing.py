"""Opens two models for decoding, and works out what each of their inputs and outputs is for."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.base.words import a_kind
from jitscope.checks.decoding import names
from jitscope.checks.decoding.decoders import ENCODED, Carried, Decoder, GraphDecoder, Role, TransformerDecoder
from jitscope.checks.decoding.graphs import unpacked
from jitscope.checks.decoding.names import Use
from jitscope.checks.decoding.text import Text
from jitscope.checks.matching.side import Side, open_side
from jitscope.checks.matching.sides import Sides, both
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.graph import Value, split_inputs
from jitscope.numerics.tolerance import Tolerance
from jitscope.runtimes.arrays import on_host
from jitscope.runtimes.session import Options
from jitscope.runtimes.transformers import CACHES, is_transformer

_SETTINGS = ("use_cache", "return_dict")


class Models(NamedTuple):
    """The arguments of `compare` that say what is run, and how."""

    sources: tuple[Any, Any]
    executor: Any
    device: Any
    seed: int
    state: Mapping[str, str | int] | None


class Prompt(NamedTuple):
    """`text` is None for a model that takes no tokens. Each side has its `others`: the inputs that stay."""

    text: Text | None
    others: list[dict[str, Any]]


class Decoders:
    """The two decoders, whose ports have the same role where they mean the same. `stack` closes their sessions.

    If one has no cache, both are fed the whole text at each step, and `are_cached` is false.
    """

    def __init__(
        self, models: Models, inputs: Sequence[Any], stack: contextlib.ExitStack, opened: Side | None = None
    ) -> None:
        """If both are one model, it may be `opened` already."""
        self._opened = opened
        self.models, self._stack = models, stack
        self.remarks: list[str] = []
        if inputs[0] is None:
            raise ArgumentError("generate= needs the prompt as `inputs`, such as tokenizer(text, return_tensors='pt').")
        self.both = [self._decoder(at, inputs[at]) for at in (0, 1)]
        self._graphs = [each for each in self.both if isinstance(each, GraphDecoder)]
        graphs = self._graphs
        ports = Sides(graphs[0].side, graphs[1].side, Tolerance()).ports if len(graphs) == 2 else None
        self._follow_state(None if ports is None else (ports.inputs, ports.outputs))
        for each in self._graphs:
            self._find_tokens(each)
        if ports is not None:
            _share(self._graphs[0].takes, self._graphs[1].takes, ports.inputs)
            _share(self._graphs[0].gives, self._graphs[1].gives, ports.outputs)
        self.are_cached = all(each.keys for each in self._graphs)
        self._check_state()
        self._fit_transformers()

    def open(self, at: int, source: Any, inputs: Any, default: str | None = None) -> Side:
        """A session on the executor and the device of one side."""
        executor, device = both(self.models.executor, "executor")[at] or default, both(self.models.device, "device")[at]
        if is_transformer(self.models.sources[at]):
            executor, device = executor or "torch", None
        return self._stack.enter_context(open_side(source, executor, Options(inputs, device, self.models.seed)))

    def _decoder(self, at: int, inputs: Any) -> Decoder:
        if is_transformer(source := self.models.sources[at]):
            if both(self.models.executor, "executor")[at] not in (None, "torch"):
                raise ArgumentError(
                    'With generate=, a model of transformers runs in torch. Give executor=("torch", …).'
                )
            return TransformerDecoder(source, lambda function, given: self.open(at, function, given))
        side = self._opened or unpacked(self.open(at, source, inputs))
        if not side.session.takes_other_inputs:
            raise ArgumentError("A dump or a trace holds the values of one run, so it cannot generate.")
        return GraphDecoder(side)

    def _follow_state(self, pairs: tuple[dict[int, int], dict[int, int]] | None) -> None:
        """A name may be that of either side. An input that holds several arrays takes as many outputs in a row."""
        state = self.models.state or {}
        if not isinstance(state, Mapping):
            raise ArgumentError(f"`state` is a dict from input names to output names, not {a_kind(state)}.")
        if state and not self._graphs:
            raise ArgumentError("Models of transformers show their own cache, so they take no `state`.")
        for taken, given in state.items():
            inputs, outputs = self._places(taken, "inputs", pairs), self._places(given, "outputs", pairs)
            for decoder, mine, made in zip(self._graphs, inputs, outputs, strict=True):
                if not mine or not made or made[0] + len(mine) > len(decoder.gives):
                    raise ArgumentError(f"{decoder.title} has nothing that stands for {taken!r}: {given!r} of `state`.")
                for count, at in enumerate(mine):
                    decoder.carry(at, made[0] + count, f"{taken}_{count}" if mine[1:] else str(taken))

    def _places(self, name: Any, kind: str, pairs: Any) -> list[list[int]]:
        ports: list[Sequence[Value]] = [getattr(each.side.graph, kind) for each in self._graphs]
        found = [_named(name, values) for values in ports]
        if not any(found):
            known = list(dict.fromkeys(value.name for values in ports for value in values))
            hint = suggest(str(name), known) or f" The {kind} are {', '.join(map(repr, known[:8]))}."
            raise ArgumentError(f"`state` names the {kind[:-1]} {name!r}, which neither model has.{hint}")
        if pairs is not None:
            partners = pairs[kind == "outputs"]
            found[0] = found[0] or [i for i, j in partners.items() if j in found[1]]
            found[1] = found[1] or [partners[i] for i in found[0] if i in partners]
        return found

    @staticmethod
    def _find_tokens(decoder: GraphDecoder) -> None:
        """If no name shows them, the tokens are the first input of integers that has no other use."""
        for at, value in enumerate(decoder.side.graph.inputs):
            is_free = isinstance(decoder.takes[at], str) and "mask" not in value.name
            if Use.TOKENS not in decoder.takes and is_free and value.dtype is not None and value.dtype.kind in "iu":
                decoder.takes[at] = Use.TOKENS
        if Use.TOKENS not in decoder.takes:
            inputs = zip(decoder.side.graph.inputs, decoder.takes, strict=True)
            decoder.takes = [value.name if isinstance(role, Use) else role for value, role in inputs]

    def _check_state(self) -> None:
        """A model with no cache can take the whole text again, unless an input of it may be a cache by another name."""
        for decoder in (each for each in self._graphs if not each.keys):
            graph = decoder.side.graph
            free = [x for x, role in zip(graph.inputs, decoder.takes, strict=True) if isinstance(role, str)]
            doubtful = [x for x in free if not x.name.startswith("encoder_") and (x.dtype is None or is_float(x.dtype))]
            if Use.TOKENS not in decoder.takes or (doubtful and not decoder.has_encoder):
                inputs, outputs = (", ".join(repr(x.name) for x in each[:8]) for each in (graph.inputs, graph.outputs))
                raise ArgumentError(
                    f"The names of {decoder.title} do not show what is fed back from step to step. Say it with "
                    f"state={{input name: output name}}. Its inputs are {inputs}, and its outputs {outputs}."
                )
            self.remarks.append(f"{decoder.title} has no cache, so both sides took the whole text at each step.")

    def _fit_transformers(self) -> None:
        if len(self._graphs) != 1:
            return
        graph, step = self._graphs[0], next(x.step for x in self.both if isinstance(x, TransformerDecoder))
        outputs = graph.side.graph.outputs
        free = [at for at, role in enumerate(graph.gives) if isinstance(role, str)]
        at = next((each for each in free if "logits" in outputs[each].name), free[0] if free else None)
        if at is None:
            raise ArgumentError(f"{graph.title} gives no logits: all its outputs are fed back.")
        graph.gives[at] = "logits"
        is_last_only = not graph.side.session.is_eager and (outputs[at].shape or ())[1:2] == (1,)
        step.gives_last_only, step.uses_cache = is_last_only and not graph.takes_one_token, self.are_cached

    def prompt(self, inputs: Sequence[Any]) -> Prompt:
        """`inputs` has those of each side, which may be the same object."""
        given = [self._by_role(self.both[0], inputs[0])]
        given.append(given[0] if inputs[1] is inputs[0] else self._by_role(self.both[1], inputs[1]))
        first = [{role.key: x for role, x in each.items() if isinstance(role, Carried)} for each in given]
        for decoder, arrays, own in zip(self.both, first, given, strict=True):
            if isinstance(decoder, GraphDecoder):
                decoder.first = arrays
                decoder.ranks = {role: np.ndim(item) for role, item in own.items()}
        others = [{role: x for role, x in each.items() if isinstance(role, str)} for each in given]
        self._encode(others)
        used = {role: item for role, item in given[0].items() if isinstance(role, Use)}
        if Use.TOKENS not in used:
            reference = self.both[0]
            if isinstance(reference, GraphDecoder) and Use.TOKENS not in reference.takes:
                return Prompt(None, others)
            used[Use.TOKENS] = self._start(others[0])
        return Prompt(Text.of_prompt(used, self._held(first[0])), others)

    def _held(self, cache: Mapping[str, Any]) -> int:
        """How many tokens a given cache of keys and values holds, if its length is open."""
        decoder = self.both[0]
        if isinstance(decoder, GraphDecoder) and {Use.MASK, Use.POSITIONS, Use.SLOTS} & set(decoder.takes):
            for value, role in zip(decoder.side.graph.inputs, decoder.takes, strict=True):
                item: Any = cache.get(role.key) if isinstance(role, Carried) and not names.is_fixed(role.key) else None
                if np.ndim(item) > 2 and (decoder.side.session.is_eager or not isinstance(value.shape[-2], int)):  # type: ignore[index]
                    return int(np.shape(item)[-2])
        return 0

    def _start(self, others: Mapping[str, Any]) -> np.ndarray:
        starts = [x.step.start_token for x in self.both if isinstance(x, TransformerDecoder) and x.has_encoder]
        arrays = [item for item in others.values() if np.ndim(item)]
        if not starts or starts[0] is None or not arrays:
            name = "decoder_input_ids" if self.both[0].has_encoder else "input_ids"
            raise ArgumentError(f"The prompt has no tokens to begin with. Give {name!r} in `inputs`.")
        return np.full((len(arrays[0]), 1), starts[0])

    def _encode(self, others: list[dict[str, Any]]) -> None:
        """If one side is a decoder alone, the other's encoder runs once for both."""
        whole = next((x for x in self.both if isinstance(x, TransformerDecoder) and x.has_encoder), None)
        if whole is not None and any(not each.has_encoder for each in self._graphs):
            own = others[self.both.index(whole)]
            encoded = own[ENCODED] if ENCODED in own else whole.encode(own)
            for each in others:
                each[ENCODED] = encoded
            if "encoder_attention_mask" in own:
                own["attention_mask"] = own["encoder_attention_mask"]
            self.remarks = [*dict.fromkeys([*self.remarks, "Both decoders read the result of the encoder in torch."])]

    def _by_role(self, decoder: Decoder, inputs: Any) -> dict[Role, Any]:
        if isinstance(decoder, GraphDecoder) and decoder.side.session.is_eager:
            return dict(zip(decoder.takes, decoder.side.session.bind(inputs), strict=True))
        args, kwargs = split_inputs(inputs)
        if isinstance(decoder, GraphDecoder):
            order = [value.name for value in decoder.side.graph.inputs]
            roles: dict[str, Role] = dict(zip(order, decoder.takes, strict=True))
            if len(args) > len(order):
                raise ArgumentError(f"{decoder.title} takes {len(order)} inputs, and was given {len(args)}.")
            kwargs = dict(zip(order, args, strict=False)) | kwargs
            if any(isinstance(x, TransformerDecoder) and x.has_encoder for x in self.both) and ENCODED not in kwargs:
                roles = dict(names.uses(["decoder_input_ids", *kwargs]))  # the inputs are those of the whole model
            return {roles.get(name, name): _array(item) for name, item in kwargs.items()}
        kwargs = dict(zip(decoder.step.arguments, args, strict=False)) | kwargs
        kwargs = {name: item for name, item in kwargs.items() if item is not None and name not in _SETTINGS}
        is_decoders = (decoder.has_encoder and ENCODED not in kwargs) or "decoder_input_ids" in kwargs
        known = names.uses([*kwargs, "decoder_input_ids"] if is_decoders else list(kwargs))
        for name in [each for each in kwargs if names.past_key(each) is not None or each in CACHES]:
            if np.size(item := kwargs.pop(name)) and getattr(item, "get_seq_length", lambda: 1)():
                raise ArgumentError(f"generate= begins with an empty cache. Give the whole prompt, without {name!r}.")
        for each, (name, use) in itertools.product(self.both, known.items()):
            if isinstance(each, TransformerDecoder) and name in decoder.step.arguments:
                each.take(name, use)
        return {known.get(name, name): _array(item) for name, item in kwargs.items()}


def _array(item: Any) -> Any:
    return np.asarray(item) if isinstance(item, list) else on_host(item)


def _named(name: Any, values: Sequence[Value]) -> list[int]:
    """The positions of the ports that a name stands for, which may be that of a container."""
    if isinstance(name, int):
        return [name % len(values)] if -len(values) <= name < len(values) else []
    exact = [at for at, value in enumerate(values) if value.name == name]
    prefixes = tuple(f"{name}{mark}" for mark in "_.[")
    return exact or [at for at, value in enumerate(values) if value.name.startswith(prefixes)]


def _share(mine: list[Role], theirs: list[Role], pairs: Mapping[int, int]) -> None:
    """Ports that stand for each other get one role, unless both sides have their own for it."""
    for i, j in pairs.items():
        if mine[i] not in theirs and theirs[j] not in mine:
            if isinstance(mine[i], str) and not isinstance(theirs[j], str):
                mine[i] = theirs[j]
            elif isinstance(theirs[j], str) or (isinstance(mine[i], Carried) and isinstance(theirs[j], Carried)):
                theirs[j] = mine[i]
