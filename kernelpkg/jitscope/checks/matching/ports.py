"""Which input and output of one graph is which of the other, whatever their names and order."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.analysis.inference import infer_types
from jitscope.base.dtypes import is_float
from jitscope.checks.matching.side import Side
from jitscope.checks.trials.generate import Slot, can_generate, no_type, ordinary
from jitscope.checks.trials.roles import role_of
from jitscope.checks.trials.sizes import Sizes
from jitscope.diffing.diff import Diff
from jitscope.diffing.modules import is_export_pair
from jitscope.diffing.pairing import bucket_pairs, share_names
from jitscope.errors import ArgumentError
from jitscope.ir.builder import clone, stem
from jitscope.ir.graph import Value
from jitscope.ir.types import Tensor, refine, type_of
from jitscope.runtime.arguments import bind_inputs


class Ports:
    """`inputs` and `outputs` map positions in the first graph to positions in the second.

    The ports of two `stages` of one history correspond in order. `outputs` are the names or positions of the first
    graph's outputs that are wanted. Sides that are `unlike` were written apart, so their graphs share few nodes.
    """

    def __init__(self, first: Side, second: Side, diff: Diff | None, *, stages: bool, outputs: Any = None) -> None:
        self.a, self.b = a, b = first.graph, second.graph
        self._sessions = first.session, second.session
        self._numbers = first.session.numbers()  # the first graph's arguments that are baked into it
        self.is_export = is_export_pair(a, b)
        is_eager = any(each.is_eager for each in self._sessions)
        is_copy = all(each.is_eager for each in self._sessions) and a.name == b.name
        self.are_unlike = not stages and (self.is_export or diff is None or (is_eager and not is_copy))
        self.by_name = a.conventions.named_outputs and b.conventions.named_outputs
        if stages:
            self.inputs, self.outputs = _in_order(a.inputs, b.inputs, {}), _in_order(a.outputs, b.outputs, {})
        elif diff is None or (self.are_unlike and not self.is_export):
            self.inputs = _by_names(a.inputs, b.inputs)
            self.outputs = _by_names(a.outputs, b.outputs, only_names=any(x.names_outputs for x in self._sessions))
        else:
            self.inputs = _pair_inputs(diff, self.by_name)
            self.outputs = _in_order(a.outputs, b.outputs, _pair_outputs(diff) if self.by_name else {})
        self.wanted = list(range(len(a.outputs))) if outputs is None else self._chosen(outputs)
        self._vanishing = sorted(first.session.vanishing & second.session.vanishing) if outputs is None else []
        self.wanted = [at for at in self.wanted if a.outputs[at].name not in self._vanishing]
        self.outputs = {i: j for i, j in self.outputs.items() if i in self.wanted}
        self.is_chosen = outputs is not None
        self.types = [value.type for value in a.inputs]  # of the inputs that both graphs should take
        if first.session.is_eager:
            self._open_sizes()

    def _chosen(self, outputs: Any) -> list[int]:
        count = len(self.a.outputs)
        known: dict[Any, int] = {at: at % count for at in range(-count, count)}
        known |= {self.b.outputs[j].name: i for i, j in self.outputs.items()}
        known |= {value.name: at for at, value in enumerate(self.a.outputs)}
        asked = [outputs] if isinstance(outputs, str | int) else outputs
        if not isinstance(asked, Sequence) or not asked:
            raise ArgumentError(f"`outputs` is a list of the names or positions of outputs, not {outputs!r}.")
        for each in asked:
            if not isinstance(each, str | int) or each not in known:
                names = ", ".join(repr(value.name) for value in self.a.outputs[:8])
                raise ArgumentError(f"{self.a.name} has no output {each!r}. It has {count}: {names}.")
        return sorted({known[each] for each in asked})

    def output_label(self, at: int) -> str:
        """What sentences call an output of the first graph. An eager module's export has the better names."""
        is_exported = self.is_export and self.b.meta.get("format") == "onnx"
        is_nameless = self._sessions[0].is_eager and not is_exported and _is_named_by_op(self.a.outputs[at])
        if not self.by_name or is_nameless:
            return f"output {at}" if len(self.a.outputs) > 1 else "result"
        return f"output {(self.b.outputs[self.outputs[at]] if is_exported else self.a.outputs[at]).name}"

    def _open_sizes(self) -> None:
        """An eager module's sizes are open where its export's are, unless they may depend on each other.

        A mask must be as long as past and new tokens together, and a module may take a shorter one without a word.
        """
        shapes = {i: (self.a.inputs[i].shape or (), self.b.inputs[j].shape or ()) for i, j in self.inputs.items()}
        pairs = {i: list(zip(x, y, strict=True)) for i, (x, y) in shapes.items() if len(x) == len(y)}
        inner = {frozenset(size for size, dim in axes[1:] if not isinstance(dim, int)) for axes in pairs.values()}
        are_tied = len(inner - {frozenset()}) > 1
        for i, axes in pairs.items():
            sizes = (
                x if isinstance(dim, int) or (at and are_tied) else f"was {x}{'' if at else ' first'}"
                for at, (x, dim) in enumerate(axes)
            )
            self.types[i] = Tensor(self.a.inputs[i].dtype, tuple(sizes))

    @property
    def are_eager(self) -> list[bool]:
        return [each.is_eager for each in self._sessions]

    @property
    def missing(self) -> list[Value]:
        """The wanted outputs that the second side lacks."""
        return [self.a.outputs[at] for at in self.wanted if at not in self.outputs]

    @property
    def lost(self) -> str | None:
        """Why the second graph cannot stand for the first, if its outputs alone say so."""
        if any(each.names_outputs for each in self._sessions):
            return None
        if self.missing and (self.is_chosen or not (self.are_unlike and self.outputs)):
            return f"The second graph lacks the output {self.missing[0].name!r}."
        if len(self.b.outputs) > len(self.a.outputs) and not (self.by_name or self.are_unlike or self.is_chosen):
            return f"The first graph gives {len(self.a.outputs)} outputs, and the second {len(self.b.outputs)}."
        return None

    def remarks(self) -> list[str]:
        lacking = "dump" if self._sessions[1].names_outputs else "second graph"
        found = [f"The {lacking} lacks the output {x.name!r}, which was not compared." for x in self.missing[:3]]
        if any(each.names_outputs for each in self._sessions):
            return found
        for noun, pairs, left, right in (
            ("inputs", self.inputs, self.a.inputs, self.b.inputs),
            ("outputs", self.outputs, self.a.outputs, self.b.outputs),
        ):
            if (order := [pairs[at] for at in sorted(pairs)]) != sorted(order):
                pairing = ", ".join(f"{left[i].name} as {right[j].name}" for i, j in sorted(pairs.items())[:6])
                found.append(f"The {noun} come in another order, and were taken so: {pairing}.")
            extra = [value.name for at, value in enumerate(right) if at not in pairs.values()]
            extra = [name for name in extra if name not in self._vanishing]
            if extra and not (self.is_chosen and noun == "outputs"):
                more = f" and {len(extra) - 1} more" if len(extra) > 1 else ""
                found.append(f"The second graph has further {noun}: {extra[0]}{more}.")
        found += [f"On both sides {name} is zero but for rounding, and was left out." for name in self._vanishing[:3]]
        return found

    def slots(self, values: Sequence[Any] | None = None) -> tuple[list[Slot], dict[str, int]]:
        """The inputs of the first graph, with all that is known of them, and the sizes that are already settled."""
        graph, known = self.a, {}
        kinds = [value.type for value in graph.inputs]
        for at, value in enumerate(graph.inputs):
            other = self.b.inputs[self.inputs[at]].type if at in self.inputs else value.type
            other = other if values is None else type_of(values[at])
            if value.shape is not None and isinstance(other, Tensor) and len(other.shape or ()) != len(value.shape):
                other = value.type  # it says nothing of these sizes; if it cannot take them, binding says so
            if isinstance(value.type, Tensor) and isinstance(other, Tensor):
                for name, size in zip(value.shape or (), other.shape or (), strict=False):
                    if isinstance(name, str) and isinstance(size, int):
                        known[name] = size
            kinds[at] = refine(other, value.type)
        if values is not None and not all(can_generate(value.type) for value in graph.inputs):
            graph = clone(graph)
            for value, kind in zip(graph.inputs, kinds, strict=True):
                value.type = kind
            infer_types(graph)
        roles = [role_of(value) for value in graph.inputs]
        for i, j in self.inputs.items():
            if self.are_unlike and roles[i].kind == "data":  # one run of a module may not show what a mask is for
                roles[i] = role_of(self.b.inputs[j])
        return [Slot(*each) for each in zip((value.name for value in graph.inputs), kinds, roles, strict=True)], known

    def second_inputs(self, values: Sequence[Any]) -> list[Any]:
        """The inputs of the second graph, given those of the first."""
        b = self.b
        given = {b.inputs[j]: _converted(values[i], b.inputs[j]) for i, j in self.inputs.items()}
        known = {
            name: size
            for value, data in given.items()
            for name, size in zip(value.shape or (), getattr(data, "shape", ()), strict=False)
            if isinstance(name, str)
        }
        sizes, rng = Sizes(known=known), np.random.default_rng(0)
        loose = [value for value in b.inputs if value not in given and self.are_unlike and value.name not in b.defaults]
        scalars = [value for value in loose if value.shape == ()]
        numbers = (
            self._numbers
            if any(x.name in self._numbers for x in scalars) or len(scalars) != len(self._numbers)
            else dict(zip((x.name for x in scalars), self._numbers.values(), strict=True))
        )
        for value in loose:
            if value.name in numbers:
                given[value] = np.asarray(numbers[value.name], value.dtype)
            elif value.uses and self._sessions[1].takes_other_inputs:
                raise ArgumentError(
                    f"{b.name} has an input {value.name!r} that {self.a.name} lacks. Give its value in `inputs_b`."
                )
        if not self._sessions[1].takes_other_inputs:
            return [given.get(value) for value in b.inputs]
        for value in b.inputs:
            if value not in given:
                if value.uses and value.name not in b.defaults and not can_generate(value.type):
                    raise no_type(b, value)
                given[value] = b.defaults.get(value.name, ordinary(value.type, role_of(value), sizes, rng))
        ordered = [given[value] for value in b.inputs]
        return ordered if b.stars or self._sessions[1].is_eager else bind_inputs(b, ordered, {})


def _converted(data: Any, target: Value) -> Any:
    """An input for a graph that takes it in another precision."""
    if not isinstance(data, np.ndarray | np.generic) or target.dtype is None or data.dtype == target.dtype:
        return data
    if (is_float(data.dtype) and is_float(target.dtype)) or {data.dtype.kind, target.dtype.kind} <= set("iu"):
        with np.errstate(all="ignore"):
            return data.astype(target.dtype)
    return data


def _in_order(left: Sequence[Value], right: Sequence[Value], found: dict[int, int]) -> dict[int, int]:
    """Some pairs, and then the rest in order."""
    rest = (j for j in range(len(right)) if j not in found.values())
    return found | dict(zip((i for i in range(len(left)) if i not in found), rest, strict=False))


def _by_names(left: Sequence[Value], right: Sequence[Value], *, only_names: bool = False) -> dict[int, int]:
    """By name, unless an op gave the names. The rest go in order, or by their form if one side has more."""
    mine, theirs = range(len(left)), range(len(right))
    named = [i for i in mine if only_names or not _is_named_by_op(left[i])]
    found = dict(bucket_pairs(named, theirs, lambda i: left[i].name, lambda j: right[j].name))
    if only_names:
        return found
    if len(left) != len(right):
        rest = [i for i in mine if i not in found], [j for j in theirs if j not in found.values()]
        found.update(bucket_pairs(*rest, lambda i: left[i].shape, lambda j: right[j].shape))
    return _in_order(left, right, found)


def _is_named_by_op(value: Value) -> bool:
    return value.node is not None and stem(value.name) == value.node.op.rpartition("::")[2]


def _pair_outputs(diff: Diff) -> dict[int, int]:
    left, right = diff.before.outputs, diff.after.outputs
    mine, theirs = range(len(left)), range(len(right))
    by_name = not is_export_pair(diff.before, diff.after) or share_names(left, right)  # an exporter numbers anew
    found = dict(bucket_pairs(mine, theirs, lambda i: left[i].name, lambda j: right[j].name)) if by_name else {}
    rest = [i for i in mine if i not in found], [j for j in theirs if j not in found.values()]
    return found | dict(bucket_pairs(*rest, lambda i: diff.values.get(left[i]), right.__getitem__))


def _pair_inputs(diff: Diff, imported: bool) -> dict[int, int]:
    """The diff pairs inputs by name and then by position. Where names do not help, their types and uses have a say."""
    left, right = diff.before.inputs, diff.after.inputs
    place = {value: at for at, value in enumerate(right)}
    paired = {i: place[diff.values[old]] for i, old in enumerate(left) if diff.values.get(old) in place}
    found = {i: j for i, j in paired.items() if left[i].name == right[j].name}

    def rest() -> tuple[list[int], list[int]]:
        taken = set(found.values())
        return [i for i in range(len(left)) if i not in found], [j for j in range(len(right)) if j not in taken]

    if imported:
        for (i, j), _ in _shared_uses(diff).most_common():
            if i not in found and j not in found.values():
                found[i] = j
    if any(_form(left[i]) != _form(right[j]) for i, j in paired.items()):
        found.update(bucket_pairs(*rest(), lambda i: _form(left[i]), lambda j: _form(right[j]), unique=True))
    for i, j in paired.items():
        if i not in found and j not in found.values():
            found[i] = j
    return _in_order(left, right, found)


def _form(value: Value) -> Any:
    return str(value.dtype), value.shape and tuple(size if isinstance(size, int) else None for size in value.shape)


def _shared_uses(diff: Diff) -> collections.Counter[tuple[int, int]]:
    """How often two inputs are each the only input that one of two paired nodes reads."""
    left, right = ({value: at for at, value in enumerate(graph.inputs)} for graph in (diff.before, diff.after))
    votes: collections.Counter[tuple[int, int]] = collections.Counter()
    for old, new in diff.nodes.items():
        mine = {left[value] for value in old.inputs if value in left}
        theirs = {right[value] for value in new.inputs if value in right}
        if len(mine) == len(theirs) == 1:
            votes[mine.pop(), theirs.pop()] += 1
    return votes
