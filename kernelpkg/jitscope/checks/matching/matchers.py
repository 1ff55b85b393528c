"""Finds which value of one run is which value of the other.

Names, the diff and modules give hints, and the numbers decide. Two values are partners if each looks more like the
other than like any third. So a product is not taken for the same product with its bias. A hint holds where the numbers
do not speak against it, and bridges a fault that has left no likeness. A wrong pair is dropped later.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.matching.forms import Form, quantization_of
from jitscope.checks.matching.gradients import Gradients, gradient_pairs
from jitscope.checks.matching.pairs import Basis, Pair, Roots
from jitscope.checks.matching.values import Entry, RunValues, is_source
from jitscope.checks.matching.windows import Windows
from jitscope.diffing.modules import module_name, module_results
from jitscope.ir.graph import Value
from jitscope.numerics.sketches import Layout, distances, layouts, sketch
from jitscope.ops.record import Trait, has_trait, record

ALIKE = 0.6  # the distance of two sketches up to which they may be one thing, with an error in it
_SAME = 2e-5
_ABOUT = 1.1  # a hint holds unless another partner is closer by more than this factor
_LEAST_SIZE = 4
_BAND = 1024  # values of one size that are held against each other at a time


class Matching:
    """`pairs` are those at the top level, in the first graph's order. A copy follows the pair that it is made from."""

    def __init__(
        self,
        values: Sequence[RunValues],
        inputs: Mapping[Value, Value],
        hints: Mapping[Value, Value],
        certain: Container[Value] = (),
    ) -> None:
        """The hints for the `certain` values of the first side hold whatever their numbers are."""
        self._values, self._certain = values, certain
        self.roots = [Roots(each) for each in values]
        self._pairs: dict[Value, Pair] = {}
        are_known = all(each.side.session.backward.gradients for each in values)
        self.gradients = [Gradients(each) for each in values] if are_known else []
        self._all = [self._candidates(side) for side in (0, 1)]
        static = values[0].side.shape_nodes
        sizes = {entry.size for value, entry in self._all[0].items() if value.node in static and _is_real(entry)}
        self._all[1] = {new: entry for new, entry in self._all[1].items() if not is_source(new) or entry.size in sizes}
        self._free = [dict(each) for each in self._all]
        self._forms = {
            new: Form(None, quantization)
            for new in self._free[1]
            if (quantization := quantization_of(new, values[1])) and quantization.operands
        }
        for old, new in inputs.items():
            self._add_input(old, new)
        self._hints = {old: new for old, new in hints.items() if old in self._free[0] and new in self._free[1]}
        outputs = [set(each.side.graph.outputs) for each in values]
        self._results = {old: new for old, new in hints.items() if old in outputs[0] and new in outputs[1]}
        self.windows = Windows().hear_inputs((values[0].only(old), values[1].only(new)) for old, new in inputs.items())
        by_shapes = self._find_windows, self._by_layouts
        for matcher in (self._by_names, self._by_sure_hints, self._by_numbers, *by_shapes, self._by_other_hints):
            matcher()
        if self.gradients:
            self._by_forward_partners()
        position = values[0].side.position
        ordered = sorted(self._pairs.values(), key=lambda pair: position.get(pair.old.node, -1))  # type: ignore[arg-type]
        self.branches: list[Pair] = []  # copies that only some of a value's users read
        self.pairs = [each for pair in ordered for each in (pair, *self._copies(pair))]

    def _candidates(self, side: int) -> dict[Value, Entry]:
        """The values at the top level, but not weights. The second graph may hold a small constant for a value."""
        values, found = self._values[side], {}
        for node in values.side.graph.body:
            for value in node.outputs:
                root, entry = self.roots[side][value], values.entry(value)
                is_weight = is_source(root) and not values.side.is_gap(root.node)  # type: ignore[arg-type]
                if entry is None or (record(node).family == "creation" and values.side.is_written(value)):
                    continue
                if self.gradients and value in self.gradients[side].made:
                    continue
                if not is_weight or (side and value is root and value.is_constant):
                    found[value] = entry
        return found

    def _add(self, old: Value, new: Value, basis: Basis, layout: Layout | None = None) -> None:
        entries = self._free[0].pop(old), self._free[1].pop(new)
        form = self._form(entries[0], new)
        if layout is None and entries[0].shape != entries[1].shape and entries[0].size == entries[1].size > 0:
            layout = Layout(entries[0].shape or ())
        self._pairs[old] = Pair(old, new, entries, basis, form._replace(layout=layout))

    def _add_input(self, old: Value, new: Value) -> None:
        entries = self._values[0].entry(old), self._values[1].entry(new)
        if entries[0] is not None and entries[1] is not None and entries[0].shape == entries[1].shape:
            self._pairs[old] = Pair(old, new, (entries[0], entries[1]), Basis.PORT)

    def _form(self, mine: Entry, new: Value) -> Form:
        return self._forms.get(new, Form()) if _is_real(mine) else Form()

    def _sketch(self, new: Value, layout: Layout | None = None) -> np.ndarray:
        entry, form = self._all[1][new], self._forms.get(new, Form())._replace(layout=layout)
        return entry.sketch if form == Form() else sketch(form.read(entry.load()))

    def _kind(self, side: int, value: Value) -> tuple[int, bool] | None:
        """Its size and whether it holds real numbers, if it has enough numbers to be told by them."""
        entry = self._all[side][value]
        if entry.dtype is None or entry.size < _LEAST_SIZE or entry.dtype.kind in "cOUSTmM":
            return None
        return entry.size, _is_real(entry) or (side == 1 and value in self._forms)

    def _distance(self, old: Value, new: Value) -> float:
        if (kind := self._kind(0, old)) is None or kind != self._kind(1, new):
            return math.inf
        return float(distances([self._all[0][old].sketch], [self._sketch(new)])[0, 0])

    # The matchers

    def _by_names(self) -> None:
        """A value of a dump is the other side's value of that name, or the closest result of that module."""
        sessions = [each.side.session for each in self._values]
        if (side := next((x for x in (1, 0) if sessions[x].names_outputs), None)) is None:
            return
        graph = self._values[1 - side].side.graph
        modules, named = module_results(graph), {value.name: value for value in graph.values()}
        for value, entry in list(self._free[side].items()):
            others = [named[value.name]] if value.name in named else modules.get(value.name.partition("[")[0], [])
            writers = (x for each in others for x in self._values[1 - side].side.writers(each))
            later = [each for node in writers for each in node.outputs[:1]]  # a hook that did not copy holds these
            known = self._all[1 - side]
            fitting = [each for each in (*later, *others) if each in known and known[each].size == entry.size]
            options = [(each, value) if side else (value, each) for each in fitting]
            if options and (len(options) == 1 or "[" not in value.name):
                old, new = min(reversed(options), key=lambda pair: self._distance(*pair))
                is_free = old in self._free[0] and new in self._free[1]  # a module may give what its last child gave
                if is_free and ("[" not in value.name or self._distance(old, new) <= ALIKE):
                    self._add(old, new, Basis.NAME, self._best_layout(old, new))

    def _best_layout(self, old: Value, new: Value) -> Layout | None:
        """The layout in which two values that are known to be partners look alike, if it is not the plain one."""
        mine, theirs = self._free[0][old], self._free[1][new]
        if window := self.windows.layout(mine.shape or (), theirs.shape or (), mine.load):
            return window
        if not _is_real(mine) or self._kind(1, new) is None or self._distance(old, new) <= ALIKE:
            return None
        options = list(layouts(mine.shape or (), theirs.shape or ()))
        if not options:
            return None
        found = distances([mine.sketch], [self._sketch(new, each) for each in options])[0]
        return options[found.argmin()] if found.min() <= ALIKE or mine.shape != theirs.shape else None

    def _by_sure_hints(self) -> None:
        for old, new in self._live_hints():
            if old in self._certain and _is_real(self._free[0][old]) == _is_real(self._free[1][new]):
                self._add(old, new, Basis.HINT)
                continue
            kind = self._kind(0, old)
            if kind is None or kind != self._kind(1, new):
                continue
            mine, theirs = self._free[0][old].sketch, self._sketch(new)
            apart = mine - theirs
            if apart @ apart <= _SAME**2 * (mine @ mine):
                self._add(old, new, Basis.HINT)

    def _live_hints(self) -> Iterator[tuple[Value, Value]]:
        return ((old, new) for old, new in self._hints.items() if old in self._free[0] and new in self._free[1])

    def _by_numbers(self) -> None:
        groups: dict[tuple[int, bool], tuple[list[Value], list[Value]]] = collections.defaultdict(lambda: ([], []))
        for side in (0, 1):
            for value in self._all[side]:
                if (kind := self._kind(side, value)) is not None:
                    groups[kind][side].append(value)
        unclaimed = [set(self._unclaimed(side)) for side in (0, 1)]
        for (_, is_real), (olds, news) in groups.items():
            bands = math.ceil(max(len(olds), len(news)) / _BAND)
            for band in range(bands):
                mine, theirs = (x[band * len(x) // bands : (band + 1) * len(x) // bands] for x in (olds, news))
                if not unclaimed[0].isdisjoint(mine) and not unclaimed[1].isdisjoint(theirs):
                    self._pair_nearest(mine, [(new, None) for new in theirs], ALIKE if is_real else 0.0)

    def _unclaimed(self, side: int) -> list[Value]:
        """The free values, without those whose numbers have a partner through another value."""
        paired = {self.roots[side][pair.values[side]] for pair in self._pairs.values()}
        return [value for value in self._free[side] if self.roots[side][value] not in paired]

    def _find_windows(self) -> None:
        """If most values have no partner of their size, one run may have more rows or positions than the other."""
        found = []
        for side in (0, 1):
            static = self._values[side].side.shape_nodes
            free = (self._free[side][x] for x in self._unclaimed(side) if x.node not in static)
            found.append([each for each in free if _is_real(each) and each.size >= _LEAST_SIZE])
        if min(map(len, found)) > len(self._pairs):
            self.windows.hear_values(*found)

    def _by_layouts(self) -> None:
        shapes: dict[tuple[int, ...], list[Value]] = collections.defaultdict(list)
        hinted = {old for old, _ in self._live_hints()}
        for old in self._unclaimed(0):
            is_view_of_hint = old not in hinted and self.roots[0][old] in hinted  # it would take that one's partner
            if (kind := self._kind(0, old)) is not None and kind[1] and not is_view_of_hint:
                shapes[self._free[0][old].shape or ()].append(old)
        news: dict[tuple[int, ...], list[Value]] = collections.defaultdict(list)
        for new in self._unclaimed(1):
            if (kind := self._kind(1, new)) is not None and kind[1] and not is_source(new):
                news[self._free[1][new].shape or ()].append(new)
        for shape, olds in shapes.items():
            options = [(new, x) for given in news for x in layouts(shape, given) for new in news[given]]
            options += [(new, x) for given in news if (x := self.windows.layout(shape, given)) for new in news[given]]
            self._pair_nearest(olds[:_BAND], [each for each in options if each[0] in self._free[1]][: 4 * _BAND], ALIKE)

    def _pair_nearest(self, olds: list[Value], news: Sequence[tuple[Value, Layout | None]], most: float) -> None:
        """Pair those that are each other's closest. A hint is taken first, even if its first value has a closer one."""
        if not olds or not news:
            return
        apart = distances([self._all[0][old].sketch for old in olds], [self._sketch(*each) for each in news])
        static = self._values[0].side.shape_nodes
        is_constant = np.array([is_source(new) for new, _ in news])
        apart[np.ix_(np.array([old.node not in static for old in olds]), is_constant)] = np.inf
        for_old, for_new = apart.min(axis=1), apart.min(axis=0)
        columns = collections.defaultdict(list)
        for j, (new, _) in enumerate(news):
            columns[new].append(j)
        for i, old in enumerate(olds):
            if old in self._free[0] and (places := columns.get(self._hints.get(old))):  # type: ignore[arg-type]
                (new, layout), distance = news[j := min(places, key=apart[i].__getitem__)], apart[i, j]
                least = for_new[j] if _share_module(old, new) else min(for_new[j], for_old[i])
                if new in self._free[1] and distance <= min(most, _ABOUT * least + _SAME):
                    self._add(old, new, Basis.HINT, layout)
        claimed = [{self.roots[side][pair.values[side]] for pair in self._pairs.values()} for side in (0, 1)]
        for i in np.flatnonzero(for_old <= most).tolist():
            if (old := olds[i]) not in self._free[0] or self.roots[0][old] in claimed[0]:
                continue
            for j in np.flatnonzero(apart[i] <= np.minimum(for_old[i], for_new) * 1.001 + 1e-7).tolist():
                new, layout = news[j]
                if new in self._free[1] and self.roots[1][new] not in claimed[1]:
                    ends = self._past_idle_ops(0, old), self._past_idle_ops(1, new)
                    self._add(*ends, Basis.NUMBERS, layout)
                    for side, passed in enumerate(((old, ends[0]), (new, ends[1]))):
                        claimed[side].update(self.roots[side][each] for each in passed)
                    break

    def _past_idle_ops(self, side: int, value: Value) -> Value:
        """The last value of a module that has these numbers still, as after a bias of zeros."""
        while value.node and value.node.scope and len(users := value.users()) == 1:
            user, entry = users[0], self._all[side][value]
            after = self._free[side].get(user.outputs[0]) if user.outputs else None
            if after is None or user.scope != value.node.scope or record(user).family != "elementwise":
                break
            if (after.dtype, after.shape) != (entry.dtype, entry.shape) or (after.sketch != entry.sketch).any():
                break
            self._free[side].pop(value, None)
            value = user.outputs[0]
        return value

    def _by_other_hints(self) -> None:
        """Those of values that have no other partner, or that are views of partners."""
        partners = {self.roots[0][old]: self.roots[1][pair.new] for old, pair in self._pairs.items()}
        claimed = set(partners.values())
        for old, new in self._live_hints():
            roots, mine, theirs = (self.roots[0][old], self.roots[1][new]), self._free[0][old], self._free[1][new]
            if (roots[0] in partners or roots[1] in claimed) and partners.get(roots[0]) is not roots[1]:
                continue
            if _is_real(mine) != (_is_real(theirs) or (new in self._forms and _is_real(mine))) and mine.size > 1:
                continue
            is_view = roots[0] in partners and (old is not roots[0] or new is not roots[1])
            layout = self._best_layout(old, new) if mine.shape is not None and mine.shape != theirs.shape else None
            if is_view and mine.shape == theirs.shape and self._pairs_in_other_layout(roots[0]):
                continue
            self._add(old, new, Basis.HINT, layout)
            partners[roots[0]] = roots[1]
            claimed.add(roots[1])

    def _by_forward_partners(self) -> None:
        """The only matcher for gradients, where both sides say whose each is."""
        for free, side in zip(self._free, self.gradients, strict=True):
            free.update((value, entry) for value in side.made if (entry := side.values.entry(value)))
        forward = [(old, pair.new, pair.form.layout) for old, pair in self._pairs.items()]
        for old, new, layout in gradient_pairs(self.gradients, forward, self._results):
            mine, theirs = self._free[0].get(old), self._free[1].get(new)
            if mine and theirs and (layout or mine.size == theirs.size):
                self._add(old, new, Basis.HINT, layout)

    def _pairs_in_other_layout(self, old: Value) -> bool:
        layout = self._pairs[old].form.layout if old in self._pairs else None
        return layout is not None and bool(layout.order or layout.block)

    def _copies(self, pair: Pair) -> Iterator[Pair]:
        """The casts and quantized forms of a partner, as far as they are all that reads it."""
        while _is_real(pair.entries[0]):
            users = [user for user in pair.new.users() if not record(user).reads_shape]
            made = [
                x.outputs[0] for x in users if has_trait(x, Trait.CAST | Trait.QUANTIZES) and x.inputs[0] is pair.new
            ]
            copies = [
                Pair(
                    pair.old,
                    new,
                    (pair.entries[0], entry),
                    Basis.COPY,
                    self._forms.get(new, Form())._replace(layout=pair.form.layout),
                )
                for new in made
                if (entry := self._free[1].get(new)) and entry.shape == pair.entries[1].shape and _converts(new)
                if _is_real(entry) or new in self._forms
            ]
            if len(users) != 1 or not copies:
                for each in copies:
                    self.branches += [each, *self._copies(each)]
                return
            yield (pair := copies[0])


def _converts(value: Value) -> bool:
    """Whether it is made by a cast or a plain quantizer, and not by an op that computes on quantized numbers."""
    return value.node is not None and record(value.node).family == "elementwise" and len(value.node.inputs) <= 3


def _is_real(entry: Entry) -> bool:
    return entry.dtype is not None and is_float(entry.dtype)


def _share_module(old: Value, new: Value) -> bool:
    return bool(old.node and new.node and old.node.scope and module_name(old.node) == module_name(new.node))
