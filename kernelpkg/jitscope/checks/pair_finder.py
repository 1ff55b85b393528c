"""Finds which value of one graph is which value of the other.

The diff suggests most pairs. Inside a change it suggests none, as when a whole stretch is quantized or laid out anew,
and there the numbers decide: a value is paired with the one nearby that it is closest to, in any of its `forms`.
"""

from __future__ import annotations

import functools
import itertools

import numpy as np

from jitscope.analysis.constancy import constant_nodes, shape_nodes
from jitscope.checks.counterparts import Counterparts
from jitscope.checks.forms import Form, Layout, layouts, quantization_of
from jitscope.checks.graph_pair import GraphPair
from jitscope.checks.likeness import NEARBY, Likeness, downstream, is_real, is_shuffled, thinned
from jitscope.checks.measure import relative_error
from jitscope.checks.recording import RunValues, is_source
from jitscope.checks.tolerance import Tolerance
from jitscope.checks.value_pairs import ValuePair
from jitscope.ir.graph import Node, Value, free_values


class PairFinder:
    """`pairs` holds those that both runs reached, and `unreached` the diff's others."""

    def __init__(self, pair: GraphPair, values: tuple[RunValues, RunValues], tolerance: Tolerance) -> None:
        self._graphs, self._diff, self._values, self._tolerance = pair, pair.diff, values, tolerance
        self._likeness = Likeness()
        self.pairs: list[ValuePair] = []
        self.unreached: list[tuple[Value, Value]] = []
        self._layouts: dict[Value, Layout] = {}  # of the second graph's paired arrays
        self.shape_nodes = shape_nodes(self._diff.before.nodes()) | shape_nodes(self._diff.after.nodes())
        for (old, new), readers in self._suggested().items():
            self._add(old, new, self._form_of(old, new), readers)
        self._export = Counterparts(self._diff, values[0], self._static) if pair.ports.is_export else None
        suggested = len(self.pairs)
        self._add_by_numbers()
        if self._export is not None:
            wrong = self._export.wrong(self.pairs)
            self.pairs[suggested:] = [each for each in self.pairs[suggested:] if each not in wrong]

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
        if not is_source(new) and is_real(self._values[1].only(new)):
            self._layouts[new] = form.layout or Layout(())

    # What the diff suggests

    def _suggested(self) -> dict[tuple[Value, Value], frozenset[Node] | None]:
        diff, ports = self._diff, self._graphs.ports
        a, b = diff.before, diff.after
        found: dict[tuple[Value, Value], frozenset[Node] | None] = {}
        found.update(((a.inputs[i], b.inputs[j]), None) for i, j in ports.inputs.items())
        inputs = {*a.inputs, *b.inputs}
        for i, j in ports.outputs.items() if ports.is_export else ():
            if not self._graphs.a.writers(a.outputs[i]) and not self._graphs.b.writers(b.outputs[j]):
                found[a.outputs[i], b.outputs[j]] = None
        for old, new in () if ports.is_export else diff.values.items():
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
        if not is_real(mine) or theirs is None or is_source(new):
            return Form()
        plain = Form(None, quantization_of(new, self._values[1]))
        if mine.shape == theirs.shape and not relative_error(thinned(mine), thinned(theirs)) > 0.5:
            return plain
        inherited = self._inherited_layout(new, mine.shape)
        is_changed = new.node is not None and self._diff.change_of(new.node) is not None
        if not is_changed and inherited is None and mine.shape == theirs.shape:
            return plain
        layout = best[1] if (best := self._likeness.closest(theirs, [(old, mine)])) is not None else inherited
        return plain._replace(layout=layout) if layout is not None and not layout.is_plain else plain

    def _inherited_layout(self, new: Value, shape: tuple[int, ...]) -> Layout | None:
        """The layout that the nodes around `new` work in. A fault can leave too little likeness to tell it by."""
        item = self._values[1].only(new)
        behind = [new]
        known = self._blocked.get(new)
        for value in itertools.islice(behind, 0 if known else NEARBY):
            if (known := self._layouts.get(value)) is not None:
                known = None if known.is_plain or is_shuffled(self._values[1].only(value), item) else known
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
            if not is_real(read) or not is_real(made) or not read.ndim == made.ndim == 4:
                continue
            for layout in (each for each in layouts(made.shape, read.shape) if each.block):
                if np.array_equal(layout.apply(read), made) and not np.array_equal(read, made):
                    found[data[0]] = layout
            if node.outputs[0] in found and not is_shuffled(read, made):
                found.update(dict.fromkeys(data, found[node.outputs[0]]))
        return found

    def _real(self, new: Value) -> np.ndarray | None:
        """The real numbers that a value of the second graph stands for."""
        item, quantization = self._values[1].only(new), quantization_of(new, self._values[1])
        item = item if quantization is None else quantization.undo(item)
        return item if is_real(item) else None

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
                nearby = ((old, self._values[0].only(old)) for old in downstream(start) if old.node not in self._static)
                candidates = [(old, item) for old, item in nearby if is_real(item)]
                if self._export is not None:
                    best = self._export.find(new, theirs, candidates, start)
                else:
                    best = (found := self._likeness.closest(theirs, candidates)) and found[:2]
                if best is None and weights[new] == 1:
                    best = self._next_in_line(start, new)
                if best is not None:
                    old, layout = best
                    is_copy = any(partner.get(x) is old and len(x.users()) > 1 for x in node.inputs)  # for some readers
                    plain = layout.is_plain and layout.shape == theirs.shape
                    form = Form(None if plain else layout, quantization_of(new, self._values[1]))
                    self._add(old, new, form, frozenset() if is_copy else None)
                    partner[new] = old
                    if self._export is not None:
                        self._export.note(self.pairs[-1])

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
        for old in sorted(downstream(start), key=lambda value: self._position.get(value, -1)):
            if old.node is not None and old is not start:
                weights[old] = max(weights.get(x, 0) for x in free_values(old.node)) + self._applies_weight(old.node, 0)
            if weights[old] == 1 and any(self._applies_weight(user, 0) for user in old.users()):
                found.append(old)
        if len(found) != 1 or not is_real(mine := self._values[0].only(found[0])):
            return None
        layout = self._inherited_layout(new, mine.shape) or (Layout(shape) if mine.shape == shape else None)
        return None if layout is None else (found[0], layout)
