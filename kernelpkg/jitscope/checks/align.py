"""Lines up the values inside two graphs on one trial, and measures the error that each stretch of nodes adds.

Accumulated error is no guide to a fault, since it peaks well after it. So the first graph is replayed with each paired
value replaced by the second graph's. Each stretch of its nodes then works on the very operands that the second graph's
had, and what still differs in its result is the *local error* of that stretch:

    first graph     x ── Mul ── h ── Tanh ── y        local error at y: Tanh(h') against y'
    second graph    x ── Mul ── h' ─ Tanh ── y'

The pairs that can be replaced so are the *steps*. With the first k of them replaced, the first graph gives a result
somewhere between its own and the second graph's, and `blame` searches for the step that moves it furthest.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from jitscope.checks.graph_pair import Comparison, GraphPair, epsilon, step_limit
from jitscope.checks.pair_finder import PairFinder
from jitscope.checks.recording import RunValues, is_source
from jitscope.checks.replay import Replay, ReplayFailed
from jitscope.checks.tolerance import has_numbers
from jitscope.checks.value_pairs import ValuePair
from jitscope.ir.extract import upstream
from jitscope.ir.graph import SOURCE_OPS, Node, Value, free_values

_ROUNDS = 4  # of dropping pairs that turn out not to mean the same
_NOTICEABLE = 1e-3


class Alignment:
    """`pairs` are the values that were compared, and `steps` those of them that have a local error, in order."""

    def __init__(self, graphs: GraphPair, comparison: Comparison) -> None:
        self.graphs, self.comparison, self.diff = graphs, comparison, graphs.diff
        self.runners = graphs.a, graphs.b
        self._inputs = comparison.trial.values
        second = [] if comparison.after.refusal else graphs.inputs(comparison.trial)[1]
        first = RunValues(graphs.a, self._inputs, comparison.before.steps + 1)
        limit = None if comparison.after.refusal else comparison.after.steps + 1
        self.values = first, RunValues(graphs.b, second, limit, first.stride if first.is_own else 1)
        self.follows_writes = all(runner.graph.conventions.named_outputs for runner in self.runners)
        tolerance = graphs.tolerance(comparison)
        if (narrowing := comparison.narrowing) is not None:
            tolerance = replace(tolerance, epsilon=epsilon(narrowing.dtype))
        self.tolerance = tolerance
        finder = PairFinder(graphs, self.values, tolerance)
        self.pairs, self.unreached, self.shape_nodes = finder.pairs, finder.unreached, finder.shape_nodes
        self.position = [{node: at for at, node in enumerate(runner.graph.body)} for runner in self.runners]
        self.steps: list[ValuePair] = []
        self._replay = Replay(graphs.a.own, step_limit(comparison.before.steps))
        if not comparison.before.failed and not comparison.after.failed:
            if comparison.difference is None or not comparison.difference.in_form:
                self._drop(each for each in self.pairs if each.error and self._is_shape(each))
            self.steps = sorted(filter(self._can_replace, self.pairs), key=self.order)
            self._measure()

    def _is_shape(self, pair: ValuePair) -> bool:
        """A shape can be spelt anew and mean the same, as [0, 0, 12, 32] does for a Reshape."""
        are_whole = all(getattr(x.item, "dtype", np.dtype(int)).kind in "iu" for x in pair.samples[0])
        is_vector = all(isinstance(x.item, tuple | list) or np.ndim(x.item) == 1 for x in pair.samples[0])
        inner = all(user.op != "return" for user in pair.old.users())
        return are_whole and is_vector and inner and all(value.node in self.shape_nodes for value in pair.values)

    def _can_replace(self, pair: ValuePair) -> bool:
        old, new = (sample.item for sample in pair.samples[0])
        for side, value in enumerate(pair.values):
            at_top = value.node in self.position[side] or value in self.runners[side].graph.inputs
            is_followed = self.follows_writes and pair.readers is None and value.node and not is_source(value)
            if not at_top or (self.runners[side].aliases.is_written(value) and not is_followed):
                return False
        if pair.readers == frozenset() or not has_numbers(old) or not has_numbers(new):
            return False
        if pair.form.layout or pair.form.quantization:
            return np.shape(old) == (pair.form.layout.shape if pair.form.layout else np.shape(new))
        dtypes = np.asarray(old).dtype, np.asarray(new).dtype
        alike = dtypes[0] == dtypes[1] or all(map(epsilon, dtypes)) or {each.kind for each in dtypes} <= set("iu")
        return alike and np.shape(old) == np.shape(new) and bool(pair.old.uses)

    def order(self, pair: ValuePair) -> tuple[float, bool, int]:
        """A step stands where the first graph computes its value, or for a constant, just ahead of its first reader."""
        mine, theirs = self.position
        if is_source(pair.old):
            at: float = min(mine.get(top_level(user), len(mine)) for user in pair.readers or pair.old.users()) - 0.5
        else:
            at = -1 if pair.old.node is None else mine[pair.old.node]
        return at, pair.readers is not None, -1 if pair.new.node is None else theirs[pair.new.node]

    def _drop(self, pairs: Iterable[ValuePair]) -> bool:
        gone = set(pairs)
        self.pairs = [each for each in self.pairs if each not in gone]
        self.steps = [each for each in self.steps if each not in gone]
        return bool(gone)

    # Local errors

    def _measure(self) -> None:
        """Measure, and drop the pairs that turn out to mean different things, until the rest stand."""
        if not any(step.error for step in self.steps):
            for step in self.steps:
                step.local = 0.0
            return
        self._drop_absorbers()
        for _ in range(_ROUNDS):
            self._measure_steps(self.steps)
            if not self._drop(self._compensated()):
                return
        self._measure_steps(self.steps)

    def _measure_steps(self, replaced: Collection[ValuePair]) -> None:
        """Give each step its local error, while only some of them are replaced."""
        steps, active = by_old(self.steps), by_old(replaced)

        def measure(value: Value, computed: Any) -> None:
            for step in steps.get(value, ()):
                earlier = [x for x in active.get(value, ()) if x.readers is None and self.order(x) < self.order(step)]
                if not earlier and (value.node is None or is_source(value)):
                    step.local = step.error
                else:
                    step.local = step.measure(
                        replacement(earlier[-1]) if earlier else computed, step.samples[0][1].item
                    )

        def after(node: Node, known: dict[Value, Any]) -> None:
            for value in node.outputs:
                measure(value, known[value])
            self._overwrite(active, node, known)

        for step in self.steps:
            step.local = None
        for value in steps:
            if value.node is None or is_source(value):
                measure(value, None)
        with contextlib.suppress(ReplayFailed):  # the steps from there on have no local error
            self._replay.run(self._inputs, self.runners[0].graph.body, functools.partial(self._read, active), after)

    def _drop_absorbers(self) -> None:
        """Of two pairs that share a value, drop the earlier if the later is much closer.

        A convolution that has taken over a batch norm's work has two partners in the first graph. A quantized product
        has two in the second, before and after its bias is added.
        """
        rivals: dict[ValuePair, list[ValuePair]] = {}
        for side in (0, 1):
            later: dict[Value, list[ValuePair]] = {}
            for step in reversed(self.steps):
                if step.old.node is not None and not is_source(step.old) and (side or step.readers is None):
                    others = later.setdefault(step.values[side], [])
                    found = [x for x in others if x.values[1 - side] is not step.values[1 - side]]
                    if found and (step.error or (side and found[0].error)):
                        rivals.setdefault(step, []).extend(found[:1] if side else found)
                    others.append(step)
        if rivals:
            self._measure_steps(self._with_paired_readers([step for step in self.steps if step not in rivals]))
            least = {step: min(x.local or 0 for x in others) for step, others in rivals.items()}
            self._drop(step for step in rivals if (step.local or 0) > 1.5 * least[step] + 1e-6)
        self._drop(set(self.steps).difference(self._with_paired_readers(self.steps)))

    def _with_paired_readers(self, steps: list[ValuePair]) -> list[ValuePair]:
        """Without the constants of nodes whose own result has no partner: those may rightly be quite other numbers."""
        paired = {step.old.node for step in steps if step.readers is None}

        def is_read(step: ValuePair) -> bool:
            return any(user.op == "return" or user in paired for user in step.readers or step.old.users())

        return [step for step in steps if not is_source(step.old) or is_read(step)]

    def _compensated(self) -> set[ValuePair]:
        """The steps whose difference is made up for further on, as when a factor has moved across a product.

        They give themselves away where that happens: replacing them makes a later step much worse than it was.
        """
        steps, gone = by_old(self.steps), set()
        for step in self.steps:
            if (step.local or 0) > max(_NOTICEABLE, 3 * step.error):
                pending = [step]
                for each in pending:
                    for earlier in self.behind(each, steps)[1]:
                        if earlier.error > max(2 * step.error, _NOTICEABLE / 10) and earlier not in gone:
                            gone.add(earlier)
                            pending += [] if (earlier.local or 0) > earlier.error / 2 else [earlier]  # it began there
        return gone

    def behind(self, step: ValuePair, steps: dict[Value, list[ValuePair]]) -> tuple[list[Node], list[ValuePair]]:
        """The first graph's nodes that lead to a step, and the steps that they start from."""
        earlier = [x for x in steps[step.old] if x.readers is None and self.order(x) < self.order(step)]
        if earlier or step.old.node is None:
            return [], earlier[-1:]
        nodes = [step.old.node]
        starts: dict[ValuePair, None] = {}
        seen = set(nodes)
        for node in nodes:
            for value in free_values(node):
                if (found := _applying(steps, node, value)) is not None:
                    starts[found] = None
                elif value.node is not None and value.node not in seen:
                    seen.add(value.node)
                    nodes.append(value.node)
                writers = [x for x in self.runners[0].writers(value, node) if x not in seen and self.follows_writes]
                seen.update(writers)
                nodes += writers
        return sorted(nodes, key=self.position[0].__getitem__), list(starts)

    # Replays for the search

    def result_with(self, steps: Collection[ValuePair], output: Value) -> Any:
        """One output of the first graph, with some steps replaced. Raises `ReplayFailed` if it does not run so."""
        active, graph = by_old(steps), self.runners[0].graph
        nodes: Iterable[Node] = graph.body
        if not self.runners[0].aliases.written:
            needed = upstream([output], {step.old for step in steps if step.readers is None})[0]
            nodes = sorted(needed, key=self.position[0].__getitem__)
        read, after = functools.partial(self._read, active), functools.partial(self._overwrite, active)
        return read(graph.body.end, output, self._replay.run(self._inputs, nodes, read, after))

    def _read(self, steps: dict[Value, list[ValuePair]], reader: Node, value: Value, known: dict[Value, Any]) -> Any:
        step = _applying(steps, reader, value)
        return known[value] if step is None or self.runners[0].aliases.is_written(value) else replacement(step)

    def _overwrite(self, steps: dict[Value, list[ValuePair]], node: Node, known: dict[Value, Any]) -> None:
        """A value that is written to later is replaced in its own storage, which its views share."""
        for value in node.outputs:
            if value in steps and self.runners[0].aliases.is_written(value):
                target, item = known[value], replacement(steps[value][-1])
                if isinstance(target, np.ndarray) and target.flags.writeable and target.shape == np.shape(item):
                    target[...] = item

    def computed_for(self, step: ValuePair) -> Any:
        """What the first graph computes at a step from the second graph's operands."""
        earlier = self.steps[: self.steps.index(step)]
        return self.result_with([x for x in earlier if x.old is not step.old or x.readers is None], step.old)

    # What was measured, for users

    @property
    def counts(self) -> tuple[int, int]:
        """How many of the second graph's computed values were compared, and how many it has."""
        computed = {value for node in self.diff.after.nodes() if node.op not in SOURCE_OPS for value in node.outputs}
        return len(computed.intersection(each.new for each in self.pairs)), len(computed)

    def errors(self, *, local: bool = False) -> dict[Node, float]:
        """For each node of either graph whose results were compared, the largest error in them."""
        found: dict[Node, float] = {}
        for side in (0, 1):
            own = {each.values[side] for each in self.pairs if each.readers is None}
            for each in self.pairs:
                value, error = each.values[side], each.local if local else each.error
                if value.node is not None and error is not None and (each.readers is None or value not in own):
                    found[value.node] = max(found.get(value.node, 0.0), error)
        return found


def top_level(node: Node) -> Node:
    """A node, or the `if`, `loop` or `fork` at the top level that it stands in."""
    while node.parent is not None:
        node = node.parent
    return node


def by_old(steps: Iterable[ValuePair]) -> dict[Value, list[ValuePair]]:
    found: dict[Value, list[ValuePair]] = {}
    for step in steps:
        found.setdefault(step.old, []).append(step)
    return found


def replacement(step: ValuePair) -> Any:
    old, new = step.samples[0]
    return step.as_old(old.item, new.item)


def _applying(steps: dict[Value, list[ValuePair]], reader: Node, value: Value) -> ValuePair | None:
    """The last step that replaces a value for one of its readers."""
    return next((x for x in reversed(steps.get(value, ())) if x.readers is None or reader in x.readers), None)
