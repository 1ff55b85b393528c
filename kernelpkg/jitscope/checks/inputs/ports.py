"""Which input and output of one graph is which of the other, whatever their names and order."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.analysis.inference import infer_types
from jitscope.base.dtypes import is_float
from jitscope.checks.inputs.generate import Slot, can_generate, no_type, ordinary
from jitscope.checks.inputs.roles import role_of
from jitscope.checks.inputs.sizes import Sizes
from jitscope.diffing.diff import Diff
from jitscope.diffing.modules import is_export_pair
from jitscope.diffing.pairing import bucket_pairs, share_names
from jitscope.errors import ArgumentError
from jitscope.ir.builder import clone
from jitscope.ir.graph import Graph, Value
from jitscope.ir.types import Tensor, refine, type_of
from jitscope.runtime.arguments import bind_inputs


class Ports:
    """`inputs` and `outputs` map positions in the first graph to positions in the second.

    With no diff, the graphs are stages of one history, whose ports correspond in order. `any_size` says of each
    graph whether it stands for an eager module, which takes other sizes than its types give.
    """

    def __init__(
        self, a: Graph, b: Graph, diff: Diff | None = None, any_size: tuple[bool, bool] = (False, False)
    ) -> None:
        self.a, self.b, self.any_size = a, b, any_size
        self.numbers: dict[str, Any] = {}  # the first graph's arguments that are baked into it
        self.is_export = is_export_pair(a, b)
        self.by_name = a.conventions.named_outputs and b.conventions.named_outputs
        self.inputs = _pair_inputs(diff, self.by_name) if diff else _in_order(a.inputs, b.inputs, {})
        named = _pair_outputs(diff) if diff and self.by_name else {}
        self.outputs = _in_order(a.outputs, b.outputs, named)
        self.types = [value.type for value in a.inputs]  # of the inputs that both graphs should take
        if any_size[0]:
            self._open_sizes()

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
    def lost(self) -> str | None:
        """Why the second graph cannot stand for the first, if its outputs alone say so."""
        missing = [value.name for at, value in enumerate(self.a.outputs) if at not in self.outputs]
        if missing and not (self.is_export and self.outputs):
            return f"The second graph lacks the output {missing[0]!r}."
        if len(self.b.outputs) > len(self.a.outputs) and not self.by_name:
            return f"The first graph gives {len(self.a.outputs)} outputs, and the second {len(self.b.outputs)}."
        return None

    def remarks(self) -> list[str]:
        unpaired = [value.name for at, value in enumerate(self.a.outputs) if at not in self.outputs and self.is_export]
        found = [f"The second graph lacks the output {name!r}, which was not compared." for name in unpaired[:3]]
        for noun, pairs, left, right in (
            ("inputs", self.inputs, self.a.inputs, self.b.inputs),
            ("outputs", self.outputs, self.a.outputs, self.b.outputs),
        ):
            if (order := [pairs[at] for at in sorted(pairs)]) != sorted(order):
                pairing = ", ".join(f"{left[i].name} as {right[j].name}" for i, j in sorted(pairs.items())[:6])
                found.append(f"The {noun} come in another order, and were taken so: {pairing}.")
            if extra := [value.name for at, value in enumerate(right) if at not in pairs.values()]:
                more = f" and {len(extra) - 1} more" if len(extra) > 1 else ""
                found.append(f"The second graph has further {noun}: {extra[0]}{more}.")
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
        for i, j in (
            self.inputs.items() if self.is_export else ()
        ):  # one run of a module may not show what a mask is for
            roles[i] = role_of(self.b.inputs[j]) if roles[i].kind == "data" else roles[i]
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
        loose = [value for value in b.inputs if value not in given and self.is_export and value.name not in b.defaults]
        scalars = [value for value in loose if value.shape == ()]
        numbers = (
            self.numbers
            if any(x.name in self.numbers for x in scalars) or len(scalars) != len(self.numbers)
            else dict(zip((x.name for x in scalars), self.numbers.values(), strict=True))
        )
        for value in loose:
            if value.name in numbers:
                given[value] = np.asarray(numbers[value.name], value.dtype)
            elif value.uses:
                raise ArgumentError(
                    f"The input {value.name!r} of {b.name} is none of {self.a.name}'s, so it has no value."
                )
        for value in b.inputs:
            if value not in given:
                if value.uses and value.name not in b.defaults and not can_generate(value.type):
                    raise no_type(b, value)
                given[value] = b.defaults.get(value.name, ordinary(value.type, role_of(value), sizes, rng))
        ordered = [given[value] for value in b.inputs]
        return ordered if b.stars or self.any_size[1] else bind_inputs(b, ordered, {})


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
