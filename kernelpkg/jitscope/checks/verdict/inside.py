"""Looks inside two runs: lines up their values as steps, and finds those that add more error than rounding does."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.base.process import paused_gc
from jitscope.checks.matching.hints import from_same_code, hints_of, paired_inputs
from jitscope.checks.matching.matchers import Matching
from jitscope.checks.matching.pairs import Basis, Pair
from jitscope.checks.matching.sides import Result, Sides
from jitscope.checks.matching.values import Entry, RunValues, is_source
from jitscope.checks.verdict.replay import computing
from jitscope.checks.verdict.splice import Splice
from jitscope.checks.verdict.steps import Step, deviations
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.numerics.error import as_doubles, norm
from jitscope.numerics.rounding import FLOAT32, Deviation
from jitscope.numerics.tolerance import Tolerance, error_of, has_numbers
from jitscope.runtimes.session import Run

_GROWTH = 5  # by this factor the accumulated error may grow in a step that cannot be replayed
_QUANTIZED, _TIMES_USUAL = 0.05, 4  # a quantized step stands out if its error is above both
_HEALED = 100  # a difference that shrinks by this factor, and to the error before it, has no effect
_SLICES = 30  # times that error, which no slice may have then
_SHRUNK = 10  # at least by this factor in one step
_OTHER_INPUT = 0.05
_WORSE = 1.5


class Inside:
    """`steps` are in the first side's order, with the results last. `faults` are those that stand out and matter.

    The first side here is the one that is replayed. If only the second of `sides` has a graph, they are `flipped`.
    """

    @paused_gc()
    def __init__(self, sides: Sides, inputs: Sequence[Any], runs: Sequence[Run], *, each_element: bool) -> None:
        self.sides, self.flipped = sides, not sides.a.has_graph and sides.b.has_graph
        values: list[RunValues] = []
        for side, plain in enumerate(runs):
            values.append(RunValues(sides[side], inputs[side], plain.steps + 1))
            values[-1].share_outputs(plain)
        self.is_faithful = [_are_same_run(plain, each) for plain, each in zip(runs, values, strict=True)]
        results = [] if any(each.run.failed for each in values) else list(sides.results(*(x.run for x in values)))
        self._are_outputs_alike = (
            bool(results)
            and all(np.shape(x.before) == np.shape(x.after) for x in results if has_numbers(x.before))
            and not each_element
        )
        self.values = values[::-1] if self.flipped else values
        hints = self._turned(hints_of(sides, results))
        self.matching = Matching(self.values, self._turned(paired_inputs(sides)), hints, from_same_code(sides, hints))
        self.splice = Splice(self.values, each_element=each_element)
        self.steps: list[Step] = []
        self._own: dict[Step, list[Deviation]] = {}
        self._measure(results)
        self.faults: list[Step] = []

    def find_faults(self) -> None:
        """Call it once the pairs are settled."""
        self._judge_the_rest()
        self.faults = [step for step in self.steps if step.stands_out and not self.is_absorbed(step)]

    def insert(self, step: Step) -> bool:
        """Add a step that was found inside others, and measure those again. It stays unless it makes one worse."""
        old, new = step.pair.values
        affected = [x for x in self.steps if new.node in x.pieces[1].nodes]
        if step.source is None:
            affected += [x for x in self.steps if old.node in x.pieces[0].nodes]
        affected += [x for x in self.steps if old in x.pieces[0].operands and x.source is None]
        affected = sorted(set(affected), key=self.steps.index)
        limits = {x: _WORSE * (x.local or 0) if x.stands_out else 0 for x in affected if not x.is_quantized}
        first = self.steps.index(affected[0])
        self.steps.insert(max(first, self.steps.index(step.source) + 1) if step.source else first, step)
        self.measure_again(sorted([step, *affected], key=self.steps.index))
        if not (stays := not any(x.stands_out and (x.local or 0) > most for x, most in limits.items())):
            self.steps.remove(step)
            self.measure_again(affected)
        self.find_faults()
        return stays

    def measure_again(self, steps: Iterable[Step]) -> None:
        """Those that a change of the pairs bears on."""
        self.splice.use(self.steps)
        for step in steps:
            self.splice.measure(step)
        for name in ("followers", "sound_nodes"):
            vars(self).pop(name, None)

    def _turned(self, pairs: dict[Value, Value]) -> dict[Value, Value]:
        return {new: old for old, new in pairs.items()} if self.flipped else pairs

    # Measuring

    def _measure(self, results: Sequence[Result]) -> None:
        steps: list[Step] = []
        for pair in self.matching.pairs:
            steps.append(Step(pair, source=steps[-1] if pair.basis is Basis.COPY else None))
        last = {step.pair.old: step for step in steps}
        for result in results:
            old, new = (result.new, result.old) if self.flipped else (result.old, result.new)
            if old is not None and new is not None:
                is_final = not any(
                    each.side.writers(value) for each, value in zip(self.values, (old, new), strict=True)
                )
                if is_final and old in last and last[old].pair.new is new and not _is_reordered(last[old].pair):
                    last[old].result = last[old].result or result.name
                else:
                    items = (result.after, result.before) if self.flipped else (result.before, result.after)
                    pair = Pair(old, new, (Entry(items[0]), Entry(items[1])), Basis.PORT)
                    steps.append(Step(pair, result.name, at_end=True))
        self.splice.use(steps)
        for step in steps:
            own = step.compare()
            if self._is_other_spelling(step):
                self.splice.forget(step)
                continue
            self.steps.append(step)
            self.splice.measure(step, own)
            if step.local is None:
                self._own[step] = own

    def _is_other_spelling(self, step: Step) -> bool:
        """A shape can be spelt anew and mean the same, as [0, 0, 12, 32] does. So can an input that is given twice."""
        pair = step.pair
        if not step.error or step.at_end or step.result:
            return False
        if pair.basis is Basis.PORT:
            return step.error > _OTHER_INPUT
        if pair.entries[0].size != pair.entries[1].size and pair.form.layout is None and self._are_outputs_alike:
            return True
        dtype, shape = pair.entries[0].dtype, pair.entries[0].shape
        if dtype is not None and is_float(dtype):
            return False
        is_counted = len(shape or ()) < 2 or bool(self.matching.windows.starts)  # positions show in what reads them
        is_size = is_counted and pair.old.node in self.values[0].side.shape_nodes
        return is_size or pair.basis is Basis.NUMBERS

    def _judge_the_rest(self) -> None:
        """A quantized step is held against the others. One that cannot be replayed is held against those before it."""
        usual = [x.local for x in self.steps if x.is_quantized and x.local is not None and x.pieces[0].nodes]
        middle = float(np.quantile(usual, 0.5, method="lower")) if usual else 0.0
        most, has_inner = 0.0, any(x.result is None and x.pair.basis is not Basis.PORT for x in self.steps)
        for step in self.steps:
            if step.local is None:
                tolerance = Tolerance(epsilon=step.format.eps).relative(np.dtype(float))
                floor = (
                    step.format.cap
                    if step.format.is_narrow and not has_inner
                    else min(tolerance, 4 * step.format.floors[0])
                )
                limit = max(_GROWTH * most, floor, _QUANTIZED * step.is_quantized)
                step.stands_out = step.error > limit or (
                    step.result is not None
                    and any(x.worst_error > max(10 * x.typical_error, 4 * limit) for x in self._own.get(step, ()))
                )
            elif step.is_quantized:
                step.stands_out = step.local > max(_TIMES_USUAL * middle, _QUANTIZED if middle else _QUANTIZED / 5)
            most = max(most, step.error) if math.isfinite(step.error) and _is_real(step) else most

    # What follows from the steps

    @functools.cached_property
    def followers(self) -> dict[Step, list[Step]]:
        found = collections.defaultdict(list)
        for step in self.steps:
            for operand in step.operands:
                found[operand].append(step)
        return found

    @functools.cached_property
    def sound_nodes(self) -> set[Node]:
        """Those of both sides that some step which fits is computed by."""
        fitting = (step for step in self.steps if step.local is not None and not step.is_off)
        return {node for step in fitting for piece in step.pieces for node in piece.nodes}

    def computes(self, step: Step) -> bool:
        """Whether the first side does any arithmetic at a step."""
        roots = self.matching.roots[0]
        return any(node.op not in SOURCE_OPS and not roots.moves_only(node) for node in step.pieces[0].nodes)

    def leading_to(self, step: Step) -> list[Node]:
        """The second side's nodes that compute a step. With no graph, the unmatched ones since its first operand."""
        side, end = self.values[1].side, step.pair.new.node
        if side.has_graph or end is None:
            return computing(step.pieces[1].nodes)
        start = min((side.position.get(x.pair.new.node, -1) for x in step.operands), default=-1)  # type: ignore[arg-type]
        between = itertools.islice(side.position, start + 1, side.position[end] + 1)
        return [node for node in between if node is end or self.splice.by_new.keys().isdisjoint(node.outputs)]

    def is_borne_out(self, step: Step) -> bool | None:
        """Whether a step's values are known to be partners: by their names, or since a step that reads them fits.

        So are the results of a loop that both graphs have. It is None if nothing that reads them could be replayed.
        """
        if step.pair.basis is Basis.HINT and all(x.node and x.node.op == "loop" for x in step.pair.values):
            return True
        if step.pair.basis in (Basis.PORT, Basis.NAME) or step.result is not None:
            return True
        pending, is_doubted = list(self.followers[step]), False
        for each in pending:
            if each.is_off:
                is_doubted = True
            elif each.result is not None or (self.computes(each) and each.local is not None):
                return True
            else:
                pending += self.followers[each]
        return False if is_doubted else None

    def descendants(self, steps: Iterable[Step]) -> set[Step]:
        """Some steps, and all that are computed from them."""
        pending = list(steps)
        found = set(pending)
        for step in pending:
            pending += [each for each in self.followers[step] if each not in found]
            found.update(self.followers[step])
        return found

    @staticmethod
    def ancestors(step: Step) -> set[Step]:
        pending, found = [step], set[Step]()
        for each in pending:
            pending += [operand for operand in each.operands if operand not in found]
            found.update(each.operands)
        return found

    @staticmethod
    def prior(step: Step) -> float:
        """The largest accumulated error of a step's operands."""
        return max((each.error for each in step.operands if math.isfinite(each.error)), default=0.0)

    def is_absorbed(self, step: Step) -> bool:
        """Whether a step's difference is gone before any result, as that of a bias is after a softmax.

        One that is only added to something far larger is not gone. A changed weight is a fault all the same, if
        anything that the caller sees is computed from it.
        """
        if not any(each.result is not None for each in self.steps):
            return False
        size = step.error if step.local is None else step.local
        floor = step.format.floors[0] if step.format.is_narrow else 16 * FLOAT32.eps
        level = min(size / _HEALED, max(3 * self.prior(step), floor))
        level = -1.0 if self._reads_changed_weight(step) else level
        pending, seen = [step], {step}
        for each in pending:
            if each.result is not None:
                return False
            reached = [x for x in self.followers[each] if x not in seen and not _heals(each, x, level)]
            pending += reached
            seen.update(reached)
        return True

    def _reads_changed_weight(self, step: Step) -> bool:
        """Whether the sides read other weights of one size at a step. Of a dump, that is all that can be told."""
        old, new = (
            [x.attrs["value"] for x in piece.nodes if x.op in SOURCE_OPS and _is_weight(x.attrs["value"])]
            for piece in step.pieces
        )
        if step.pair.basis is Basis.NUMBERS:  # its partner may only lack a bias, so the weights must show it
            most = step.format.floors[0]
            alike = ([math.isclose(_size(x), _size(y), rel_tol=most) for y in new if y.size == x.size] for x in old)
            return any(each and not any(each) for each in alike)
        matrices = [x for x in old if x.ndim > 1]
        if step.pair.basis is Basis.NAME:
            return bool(matrices)
        return step.pair.basis is Basis.HINT and any(x.size == y.size for x in matrices for y in new if y.ndim > 1)

    def explains(self, result: Result) -> bool:
        """Whether all of a result's error was seen to be rounding."""
        step = next((each for each in self.steps if each.result == result.name), None)
        if step is None or not all(self.is_faithful):
            return False
        steps = [step, *self.ancestors(step)]
        if any(each.is_quantized and (each.local or 0) > each.format.floors[0] for each in steps):
            return False
        is_coarse = any(each.format.is_narrow for each in steps)
        return all(each.local is not None or is_coarse or each.error <= _GROWTH * self.prior(each) for each in steps)

    @property
    def counts(self) -> tuple[int, int]:
        """How many of the second side's computed values were compared, and how many it has."""
        side, graph = int(not self.flipped), self.sides.b.graph
        computed = {value for node in graph.body if node.op not in SOURCE_OPS for value in node.outputs}
        pairs = [*(step.pair for step in self.steps), *self.matching.branches]
        return len(computed.intersection(pair.values[side] for pair in pairs)), len(computed)


def _heals(operand: Step, step: Step, level: float) -> bool:
    """Whether a step undoes the difference of its operand, down to an error of some `level`."""
    if step.error > min(level, operand.error / _SHRUNK) or step.distance > operand.distance / _SHRUNK:
        return False
    return all(x.worst_error <= _SLICES * level for x in deviations(step.pair.entries[0].load(), step.pair.read()))


def _is_weight(item: Any) -> bool:
    return isinstance(item, np.ndarray) and (item.ndim > 1 or (item.size > 1 and is_float(item.dtype)))


def _size(weight: np.ndarray) -> float:
    return norm(as_doubles(weight))


def _is_real(step: Step) -> bool:
    dtype = step.pair.entries[0].dtype
    return dtype is not None and is_float(dtype) and not is_source(step.pair.old)


def _is_reordered(pair: Pair) -> bool:
    return pair.form.layout is not None or pair.form.quantization is not None


def _are_same_run(plain: Run, values: RunValues) -> bool:
    """Whether looking inside has left the outputs as they were, but for the rounding of another kernel."""
    tapped, side = values.run, values.side
    if plain.failed or tapped.failed:
        return plain.failed == tapped.failed
    dtypes = [dtype for dtype in (*plain.dtypes, *tapped.dtypes) if is_float(dtype)]
    tolerance = Tolerance(epsilon=side.precision.eps if side.precision else 0.0)
    most = max(map(tolerance.relative, dtypes), default=0.0)
    noise = {at for at, value in enumerate(side.graph.outputs) if value.name in side.session.vanishing}
    old, new = ([x for at, x in enumerate(run.outputs) if at not in noise] for run in (plain, tapped))
    return all(map(_is_same, old, new)) or error_of(old, new) <= most


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (
        isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and np.array_equal(one, other)
    )
