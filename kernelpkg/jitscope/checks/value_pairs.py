"""Finds which value of one graph is which value of the other, and measures how far apart they are in one run.

The diff suggests most pairs. Inside a change it suggests none, as when a whole stretch is quantized or laid out anew,
and there the numbers decide: a value is paired with the one nearby that it is closest to, in any of its `forms`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitscope.analysis.constancy import constant_nodes, shape_nodes
from jitscope.base.dtypes import is_float
from jitscope.checks.forms import Form, Layout, layouts, quantization_of
from jitscope.checks.graph_pair import GraphPair
from jitscope.checks.measure import as_doubles, error_beside_fills, relative_error, with_clamps_undone
from jitscope.checks.recording import RunValues, Sample, is_source
from jitscope.checks.tolerance import Difference, Tolerance, difference, error_of, has_numbers
from jitscope.ir.graph import Node, Value, free_values
from jitscope.ops.record import record

_NEARBY = 64  # how many values are looked at for a partner
_SAMPLE = 1024  # elements of each
_LEAST_SIZE = 4
_SAME_THING = 0.7  # the correlation from which two arrays are taken for the same thing, with an error in it


@dataclass(eq=False)
class ValuePair:
    """Two values that should be equal. With `readers`, `new` stands for `old` only where those nodes read it."""

    old: Value
    new: Value
    samples: list[tuple[Sample, Sample]]  # one for each time that both runs defined them
    tolerance: Tolerance
    form: Form = Form()  # noqa: RUF009
    readers: frozenset[Node] | None = None
    error: float = 0.0  # accumulated: all that has gone wrong up to here
    local: float | None = None  # what the nodes since the pairs before it add, on the same operands

    @property
    def values(self) -> tuple[Value, Value]:
        return self.old, self.new

    def measure(self, old: Any, new: Any) -> float:
        """The error of something that the second graph holds against something that the first does."""
        new = self.form.read(new)
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.shape == new.shape:
            new = with_clamps_undone(old, new)
        return error_of(old, new, error_beside_fills)

    def as_old(self, old: Any, new: Any) -> Any:
        """What the second graph holds, in the layout and the kind of float in which the first holds `old`."""
        new = self.form.read(new)
        if has_numbers(old) and isinstance(new, np.ndarray | np.generic):
            dtype = np.asarray(old).dtype
            if (is_float(dtype) and is_float(new.dtype)) or {dtype.kind, new.dtype.kind} <= set("iu"):
                with np.errstate(all="ignore"):
                    return new.astype(dtype, copy=False)
        return new

    @functools.cached_property
    def _telling(self) -> tuple[Difference, Sample, Sample]:
        """The first time that they differ beyond the tolerance, or else the worst time."""
        found = []
        for old, new in self.samples:
            found.append(
                (difference(self.old.name, old.item, self.as_old(old.item, new.item), self.tolerance), old, new)
            )
            if found[-1][0].count:
                return found[-1]
        return max(found, key=lambda each: each[0].error)

    @property
    def difference(self) -> Difference:
        return self._telling[0]

    @property
    def has_parted(self) -> bool:
        return self.difference.count > 0

    @property
    def _when(self) -> tuple[Sample, Sample]:
        return self.samples[0] if len(self.samples) == 1 else self._telling[1:]

    @property
    def moment(self) -> int:
        """Less than that of any pair that is computed from this one."""
        return sum(sample.moment for sample in self._when)

    @property
    def positions(self) -> tuple[int, int]:
        return self._when[0].position, self._when[1].position


class PairFinder:
    """`pairs` holds those that both runs reached, and `unreached` the diff's others."""

    def __init__(self, pair: GraphPair, values: tuple[RunValues, RunValues], tolerance: Tolerance) -> None:
        self._graphs, self._diff, self._values, self._tolerance = pair, pair.diff, values, tolerance
        self.pairs: list[ValuePair] = []
        self.unreached: list[tuple[Value, Value]] = []
        self._layouts: dict[Value, Layout] = {}  # of the second graph's paired arrays
        self.shape_nodes = shape_nodes(self._diff.before.nodes()) | shape_nodes(self._diff.after.nodes())
        for (old, new), readers in self._suggested().items():
            self._add(old, new, self._form_of(old, new), readers)
        self._add_by_numbers()

    def _add(self, old: Value, new: Value, form: Form, readers: frozenset[Node] | None) -> None:
        mine, theirs = self._values[0].samples(old), self._values[1].samples(new)
        both_constant = is_source(old) and is_source(new)
        if not both_constant:
            mine, theirs = mine * (len(theirs) if is_source(old) else 1), theirs * (len(mine) if is_source(new) else 1)
        if not (samples := list(zip(mine, theirs, strict=False))):
            self.unreached.append((old, new))
            return
        made = ValuePair(old, new, samples, self._tolerance, form, readers)
        known = self._graphs.constant_errors if both_constant else {}
        if (old, new) not in known:
            known[old, new] = max(made.measure(x.item, y.item) for x, y in samples)
        made.error = known[old, new]
        self.pairs.append(made)
        if not is_source(new) and _is_real(self._values[1].only(new)):
            self._layouts[new] = form.layout or Layout(())

    # What the diff suggests

    def _suggested(self) -> dict[tuple[Value, Value], frozenset[Node] | None]:
        diff, ports = self._diff, self._graphs.ports
        a, b = diff.before, diff.after
        found: dict[tuple[Value, Value], frozenset[Node] | None] = {}
        found.update(((a.inputs[i], b.inputs[j]), None) for i, j in ports.inputs.items())
        inputs = {*a.inputs, *b.inputs}
        for old, new in diff.values.items():
            if old not in inputs and new not in inputs and not self._is_inner(old) and not self._is_inner(new):
                found[old, new] = None
        reads = [(a.body.end, a.outputs[i], b.outputs[j]) for i, j in ports.outputs.items()]
        for mine, theirs in diff.nodes.items():
            ends = ((x.end, y.end) for x, y in zip(mine.blocks, theirs.blocks, strict=False))
            for left, right in ((mine, theirs), *ends) if diff.change_of(mine) is None else ():
                if left.keywords == right.keywords:
                    reads += [(left, *operands) for operands in zip(left.inputs, right.inputs, strict=False)]
        for reader, old, new in reads:
            if (readers := found.get((old, new), frozenset())) is not None:
                found[old, new] = readers | {reader}
        return {values: readers for values, readers in found.items() if not self._are_same_constant(*values)}

    def _is_inner(self, value: Value) -> bool:
        """Whether a value never leaves its change, so that its partner need not mean the same."""
        change = value.node and self._diff.change_of(value.node)
        return change is not None and all(self._diff.change_of(user) is change for user in value.users())

    def _are_same_constant(self, old: Value, new: Value) -> bool:
        return is_source(old) and is_source(new) and not any(self._diff.change_of(x.node) for x in (old, new) if x.node)

    def _form_of(self, old: Value, new: Value) -> Form:
        """Even values of one name may differ in layout, or be quantized on one side."""
        mine, theirs = self._values[0].only(old), self._real(new)
        if not _is_real(mine) or theirs is None or is_source(new):
            return Form()
        plain = Form(None, quantization_of(new, self._values[1]))
        if mine.shape == theirs.shape and not relative_error(_sample(mine), _sample(theirs)) > 0.5:
            return plain
        inherited = self._inherited_layout(new, mine.shape)
        is_changed = new.node is not None and self._diff.change_of(new.node) is not None
        if not is_changed and inherited is None and mine.shape == theirs.shape:
            return plain
        layout = best[1] if (best := _closest(theirs, [(old, mine)])) is not None else inherited
        return plain._replace(layout=layout) if layout is not None and not layout.is_plain else plain

    def _inherited_layout(self, new: Value, shape: tuple[int, ...]) -> Layout | None:
        """The layout that the nodes around `new` work in. A fault can leave too little likeness to tell it by."""
        item = self._values[1].only(new)
        behind = [new]
        known = self._blocked.get(new)
        for value in itertools.islice(behind, 0 if known else _NEARBY):
            if (known := self._layouts.get(value)) is not None:
                known = None if known.is_plain or _is_shuffled(self._values[1].only(value), item) else known
                break
            behind += [x for x in (value.node.inputs if value.node else ()) if not is_source(x)]
        return next((each for each in layouts(shape, item.shape) if known and each[1:] == known[1:]), None)

    @functools.cached_property
    def _blocked(self) -> dict[Value, Layout]:
        """The values that lead to a node which only takes channels out of their blocks."""
        found: dict[Value, Layout] = {}
        for node in reversed(list(self._diff.after.body)):
            data = [x for x in node.inputs if x.node is not None and x.node not in self._static]
            read, made = (self._values[1].only(each[0]) if each else None for each in (data, node.outputs))
            if not _is_real(read) or not _is_real(made) or not read.ndim == made.ndim == 4:
                continue
            for layout in (each for each in layouts(made.shape, read.shape) if each.block):
                if np.array_equal(layout.apply(read), made) and not np.array_equal(read, made):
                    found[data[0]] = layout
            if node.outputs[0] in found and not _is_shuffled(read, made):
                found.update(dict.fromkeys(data, found[node.outputs[0]]))
        return found

    def _real(self, new: Value) -> np.ndarray | None:
        """The real numbers that a value of the second graph stands for."""
        item, quantization = self._values[1].only(new), quantization_of(new, self._values[1])
        item = item if quantization is None else quantization.undo(item)
        return item if _is_real(item) else None

    # What the numbers suggest

    def _add_by_numbers(self) -> None:
        partner = {each.new: each.old for each in self.pairs if each.readers is None}
        partner = {each.new: each.old for each in self.pairs} | partner
        origin: dict[Value, Value] = {}  # for each value, the latest value of the first graph that it is made from
        weights: dict[Value, int] = {}  # how many have been applied on the way from there
        for node in self._diff.after.body:
            sources = (partner.get(value) or origin.get(value) for value in free_values(node))
            starts = [each for each in sources if each is not None and each.node not in self.shape_nodes]
            start = max(starts, key=lambda each: self._position.get(each, -1), default=None)
            if start is None or node in self.shape_nodes:
                continue
            applied = max((weights.get(x, 0) for x in node.inputs if x not in partner), default=0)
            for new in node.outputs:
                origin[new], weights[new] = start, applied + self._applies_weight(node, 1)
                if new in partner or (theirs := self._real(new)) is None:
                    continue
                nearby = (
                    (old, self._values[0].only(old)) for old in _downstream(start) if old.node not in self._static
                )
                best = _closest(theirs, [(old, item) for old, item in nearby if _is_real(item)])
                if best is None and weights[new] == 1:
                    best = self._next_in_line(start, new)
                if best is not None:
                    old, layout = best
                    is_copy = any(partner.get(x) is old and len(x.users()) > 1 for x in node.inputs)  # for some readers
                    plain = layout.is_plain and layout.shape == theirs.shape
                    form = Form(None if plain else layout, quantization_of(new, self._values[1]))
                    self._add(old, new, form, frozenset() if is_copy else None)
                    partner[new] = old

    @functools.cached_property
    def _position(self) -> dict[Value, int]:
        return {value: at for at, node in enumerate(self._diff.before.body) for value in node.outputs}

    @functools.cached_property
    def _static(self) -> set[Node]:
        return constant_nodes(self._diff.before.nodes()) | constant_nodes(self._diff.after.nodes())

    def _applies_weight(self, node: Node, side: int) -> bool:
        shapes = (np.shape(self._values[side].only(x)) for x in node.inputs if x.node in self._static)
        return node not in self._static and any(sum(size > 1 for size in shape) > 1 for shape in shapes)

    def _next_in_line(self, start: Value, new: Value) -> tuple[Value, Layout] | None:
        """The partner of a value that a fault has left with no likeness to it, if only one can be meant.

        Both lie one weight after `start`, and have the next weight applied to them.
        """
        if not any(self._applies_weight(user, 1) for user in new.users()):
            return None
        weights, shape, found = {start: 0}, self._values[1].only(new).shape, []
        for old in sorted(_downstream(start), key=lambda value: self._position.get(value, -1)):
            if old.node is not None and old is not start:
                weights[old] = max(weights.get(x, 0) for x in free_values(old.node)) + self._applies_weight(old.node, 0)
            if weights[old] == 1 and any(self._applies_weight(user, 0) for user in old.users()):
                found.append(old)
        if len(found) != 1 or not _is_real(mine := self._values[0].only(found[0])):
            return None
        layout = self._inherited_layout(new, mine.shape) or (Layout(shape) if mine.shape == shape else None)
        return None if layout is None else (found[0], layout)


def _is_real(item: Any) -> bool:
    return isinstance(item, np.ndarray) and is_float(item.dtype) and item.dtype.kind != "c" and item.size >= _LEAST_SIZE


def _is_shuffled(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two arrays hold the same numbers in another order, padding of zeros aside."""
    return not np.array_equal(one, other) and np.array_equal(*(np.sort(x[x != 0]) for x in (one, other)))


def _downstream(start: Value) -> Iterator[Value]:
    """A value, and the nearest top-level values that are computed from its elements."""
    found = {start: None}
    pending = [start]
    for value in pending:
        yield value
        for user in value.users():
            for result in user.outputs if user.parent is None and not record(user).reads_shape else ():
                if result not in found and len(found) < _NEARBY:
                    found[result] = None
                    pending.append(result)


def _sample(array: np.ndarray) -> np.ndarray:
    return as_doubles(array.flat[:: array.size // _SAMPLE | 1])


def _closest(theirs: np.ndarray, candidates: list[tuple[Value, np.ndarray]]) -> tuple[Value, Layout] | None:
    """The candidate and the layout with the least error, among those that look like the same thing."""
    arranged: dict[Layout, np.ndarray] = {}
    best, least = None, math.inf
    for old, mine in candidates:
        x = None
        for layout in layouts(mine.shape, theirs.shape):
            x = _sample(mine) if x is None else x
            if layout not in arranged:
                arranged[layout] = _sample(layout.apply(theirs))
            error = error_beside_fills(x, arranged[layout])
            if error < 0.999 * least and _correlation(x, arranged[layout]) >= _SAME_THING:
                best, least = (old, layout), error
    return best


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    """It is 0 for an array of one value, which looks like any other such."""
    finite = np.isfinite(x) & np.isfinite(y)
    with np.errstate(all="ignore"):
        x, y = (
            (each - each.mean() for each in (np.arcsinh(x[finite]), np.arcsinh(y[finite]))) if finite.any() else (x, y)
        )
        return float(np.nan_to_num(x @ y / math.sqrt((x @ x) * (y @ y)) if x.any() and y.any() else 0))
