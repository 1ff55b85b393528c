"""Names the cause of a difference: the nodes that make the error, and in what way.

`shares` finds the step at which most of the error is made. The nodes of both graphs that lead to that step are the
suspects, and what they are decides the kind: a change to the computation, a quantizer, or the same computation in a
narrower float, which overflows, underflows or only rounds.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from jitscope.base.dtypes import float_info, is_float
from jitscope.checks.align import Alignment, by_old
from jitscope.checks.graph_pair import Result, epsilon
from jitscope.checks.likeness import passes_on
from jitscope.checks.measure import as_doubles, relative_error, with_clamps_undone
from jitscope.checks.recording import is_source
from jitscope.checks.replay import ReplayFailed
from jitscope.checks.shares import largest_share
from jitscope.checks.tolerance import has_numbers
from jitscope.checks.trail import Trail
from jitscope.checks.value_pairs import ValuePair
from jitscope.diffing.changes import Change
from jitscope.ir.extract import upstream
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ops.record import Trait, has_trait, record

FEW = 8
"""A cause that lies among more nodes than this, in both graphs, has not been narrowed down."""
_MOST = 0.4  # of the error; a step with less is the cause only if it stands out from the others
_NOTICEABLE = 1e-5
_AMPLIFIED = 100  # times the largest local error
_JUMP = 30
_ULPS = 8  # that rounding may cost in one step


@dataclass
class Cause:
    """`before` and `after` are the guilty nodes of each graph, and `trail` the pairs from there towards the result."""

    kind: Literal[
        "change", "rewiring", "quantization", "overflow", "underflow", "rounding", "module", "runtime", "unknown"
    ]
    change: Change | None
    before: list[Node]
    after: list[Node]
    trail: list[ValuePair]
    nodes: tuple[Node | None, Node | None] = (None, None)  # the one to look at in each graph, where that is known
    share: float | None = None  # of the error, where that was measured
    is_spread: bool = False  # no one place makes most of the error
    is_vague: bool = False  # the values among its many nodes have no partners
    facts: dict[str, Any] = field(default_factory=dict)  # for the sentence

    @property
    def is_precision(self) -> bool:
        """Whether both graphs compute the same there, and one does so in a narrower float."""
        return self.kind in ("overflow", "underflow", "rounding")


def find_cause(alignment: Alignment, result: Result | None, leaf: str = "") -> Cause:
    """The cause of the difference in the array `leaf` of a result, or with no result, of one graph's failure."""
    comparison = alignment.comparison
    if comparison.after.refusal:
        change = next((each for each in alignment.diff.changes if each.title == "graph inputs"), None)
        return Cause("change" if change else "unknown", change, [], [], [])
    found = largest_share(alignment, result, leaf) if result is not None else None
    if any(runner.runtime is not None and runner.runtime.has_gaps for runner in alignment.runners):
        most = max((min(x.local or 0, x.error) for x in alignment.steps), default=0)  # no share carries across a gap
        for step in (
            each for each in alignment.steps if min(each.local or 0, each.error) > max(most / 100, _NOTICEABLE)
        ):
            return _Suspects(alignment, step).cause()
    for misfit in _misfits(alignment)[:1]:
        if found is None or misfit.old.node in _Suspects(alignment, found[0]).before:
            return _Suspects(alignment, misfit).cause()
    if found is None:
        return _by_trail(alignment, result, None)
    step, share = found
    cause = _Suspects(alignment, step, share).cause()
    if cause.facts.get("is_range_fit"):  # the quantizer only clips what an earlier fault has made too large
        earlier = max(alignment.steps[: alignment.steps.index(step)], key=lambda each: each.local or 0, default=step)
        if (earlier.local or 0) > (step.local or 0) / 2:
            return _Suspects(alignment, earlier).cause()
    moving = sum(bool(each.local) for each in alignment.steps)
    cause.share, cause.is_spread = share, share < _MOST and (share < _MOST / 2 or share * moving < 8)
    largest = max(each.local or 0 for each in alignment.steps)
    if cause.kind == "runtime" and (step.local or 0) <= _NOTICEABLE and largest * _AMPLIFIED < comparison.error:
        cause.facts |= {"largest": largest, "jumps": _jumps(alignment)}
    return cause


def _jumps(alignment: Alignment) -> list[tuple[Node, float, float]]:
    """The few nodes at which the error grows most beyond any before it, in order, with the error before and after."""
    found, most = [], float(np.finfo(np.float32).eps)
    for step in alignment.steps:
        if step.error > _JUMP * most and step.new.node is not None:
            found.append((step.new.node, most, step.error))
        most = max(most, step.error)
    return [each for each in found if each in sorted(found, key=lambda each: each[1] / each[2])[:2]]


def _misfits(alignment: Alignment) -> list[ValuePair]:
    """The results of modules that an export gives in another shape, in order."""
    pairs = alignment.pairs if alignment.graphs.ports.is_export else []
    computed = (x for x in pairs if x.old.node in alignment.position[0] and x.new.node in alignment.position[1])
    found = (
        x for x in computed if np.size(x.samples[0][0].item) != np.size(x.samples[0][1].item) and not x.form.layout
    )
    return sorted(found, key=lambda pair: alignment.position[0][pair.old.node])  # type: ignore[index]


def _by_trail(alignment: Alignment, result: Result | None, start: ValuePair | None) -> Cause:
    change, trail = Trail(alignment, result).follow(start)
    loud = [each for each in alignment.diff.changes if not each.quiet]
    change = change or (loud[0] if len(loud) == 1 else None)
    errors = [outcome.error for outcome in (alignment.comparison.before, alignment.comparison.after)]
    failed = [error.node if error and error.node.op != "return" else None for error in errors]
    if change is None and alignment.graphs.is_foreign and (any(failed) or trail):
        old, new = failed if any(failed) else (value.node for value in trail[0].values)
        return Cause("runtime", None, list(filter(None, [old])), list(filter(None, [new])), trail, (old, new))
    if change is None:
        return Cause("unknown", None, [], [], trail)
    if alignment.graphs.ports.is_export:
        nodes = [_working(each, alignment) for each in (change.before, change.after)]
        old, new = (node or next(reversed(each), None) for node, each in zip(failed, nodes, strict=True))
        facts = {"torch": int(alignment.diff.before.meta.get("format") == "onnx")}
        if not any(failed):  # with no replay to go by, the cause is anywhere since the last values that agree
            agreeing = {each.new for each in alignment.pairs if not each.has_parted}
            behind = _working(upstream([each.new for each in trail[:1]], agreeing)[0], alignment)
            if not trail or len(behind) > FEW:
                return Cause("unknown", None, [], behind, trail)
        return Cause("module", change, nodes[0], nodes[1], trail, (old, new), facts=facts)
    narrows = alignment.comparison.narrowing is not None and _only_narrows(change, alignment)
    kind: Literal["rounding", "change"] = (
        "rounding" if narrows and trail and not trail[-1].difference.in_form else "change"
    )
    vague = min(len(_working(nodes, alignment)) for nodes in (change.before, change.after)) > FEW
    return Cause(kind, change, change.before, change.after, trail, is_vague=vague)


def _working(nodes: list[Node], alignment: Alignment) -> list[Node]:
    """Those that work on data, or else those that compute at all."""
    computing = [node for node in nodes if node.op not in SOURCE_OPS]
    return [node for node in computing if node not in alignment.shape_nodes] or computing


def _only_narrows(change: Change, alignment: Alignment) -> bool:
    """Whether a change does nothing but hold the same numbers in another dtype."""
    sources = [[node for node in nodes if node.op in SOURCE_OPS] for nodes in (change.before, change.after)]
    computing = [node for node in change.before + change.after if node.op not in SOURCE_OPS]
    if computing:
        return all(_keeps_numbers(node, alignment) for node in computing)
    return len(sources[0]) == len(sources[1]) == 1 and is_converted(*(nodes[0].attrs["value"] for nodes in sources))


def _keeps_numbers(node: Node, alignment: Alignment) -> bool:
    """Whether a node is a cast to a float, or to the kind of number that it is given."""
    if not has_trait(node, Trait.CAST):
        return False
    kinds = [_dtype(value, alignment) for value in (node.inputs[0], node.outputs[0])]
    return kinds[1] is not None and (is_float(kinds[1]) or (kinds[0] is not None and kinds[0].kind == kinds[1].kind))


def _dtype(value: Value, alignment: Alignment) -> np.dtype | None:
    samples = alignment.values[0].samples(value) or alignment.values[1].samples(value)
    return getattr(samples[0].item, "dtype", None) if samples else value.dtype


def is_converted(old: Any, new: Any) -> bool:
    """Whether two constants are the same numbers, as far as the narrower of their two float dtypes can hold them."""
    if not (has_numbers(old) and has_numbers(new)) or np.shape(old) != np.shape(new):
        return False
    wide, narrow = sorted((np.asarray(old), np.asarray(new)), key=lambda array: epsilon(array.dtype))
    if wide.dtype == narrow.dtype or not epsilon(wide.dtype):
        return False
    info, x = float_info(narrow.dtype), as_doubles(wide)
    with np.errstate(all="ignore"):
        y = as_doubles(with_clamps_undone(wide, narrow))
        close = np.abs(x - y) <= float(info.eps) * np.abs(x) + 2 * float(info.smallest_subnormal)
        return bool((close | (y == as_doubles(wide.astype(narrow.dtype))) | (np.isnan(x) & np.isnan(y))).all())


class _Suspects:
    """The nodes of both graphs between one step and the steps before it."""

    def __init__(self, alignment: Alignment, step: ValuePair, share: float = 0.0) -> None:
        self.alignment, self.step, self.share = alignment, step, share
        steps = alignment.steps if step in alignment.steps else sorted([*alignment.steps, step], key=alignment.order)
        self.before, self.starts = alignment.behind(step, by_old(steps))
        earlier = steps[: steps.index(step)]
        if step not in alignment.steps:  # its operands may come later in the other graph's order
            earlier = alignment.steps
        stops = {each.new for each in earlier if not is_source(each.new) or each.new is not step.new}
        after, self.operands = upstream([step.new], stops)
        self.after = sorted(after, key=alignment.position[1].__getitem__)

    def cause(self) -> Cause:
        alignment, step = self.alignment, self.step
        is_opaque = any(node.blocks or node.op == "wait" for node in self.before + self.after) or self._reads_written()
        is_opaque = is_opaque and not alignment.graphs.ports.is_export
        if is_opaque and (cause := _by_trail(alignment, None, step)).kind != "unknown":
            return cause
        changes = self._changes()
        real = [change for change in changes if not _only_narrows(change, alignment)]
        quantizers = [node for node in self.after[::-1] + self.before[::-1] if has_trait(node, Trait.QUANTIZES)]
        cause = Cause("change", None, self.before, self.after, list(self._onward()), self._last_nodes())
        cause.is_vague = min(len(_working(nodes, alignment)) for nodes in (self.before, self.after)) > FEW
        if step not in alignment.steps:
            return self._in_module(cause)
        if (rewired := self._rewired()) is not None:
            return rewired
        if self._is_range(cause) and (cause.kind == "overflow" or not real):
            cause.change = next(filter(None, map(alignment.diff.change_of, cause.after + cause.before)), None)
        elif (
            quantizers
            and not all(alignment.diff.change_of(node) is None for node in quantizers)
            and self._is_one_sided()
        ):
            cause.kind, cause.change = "quantization", alignment.diff.change_of(quantizers[0])
            self._note_clipping(cause, quantizers[0])
        elif alignment.comparison.narrowing is not None and (not real or (step.local or 0) <= self._rounding()):
            cause.kind, cause.change = "rounding", next(iter(changes), None)
        elif alignment.graphs.ports.is_export:
            return self._in_module(cause)
        elif changes:
            cause.change = change = (real or changes)[0]
            if len(_working(change.after, alignment)) <= max(FEW, len(_working(self.after, alignment))):
                cause.before, cause.after, cause.is_vague = (
                    change.before,
                    change.after,
                    cause.is_vague and len(real) > 1,
                )
                cause.nodes = self._nodes_of(change)
            if len(real) > 1:
                cause.facts["others"] = real[1:]
        else:
            cause.kind = "runtime" if any(runner.runtime for runner in alignment.runners) else "unknown"
        return cause

    def _in_module(self, cause: Cause) -> Cause:
        """Between a torch model and its export, the cause is the suspects' module. A mask's nodes only feed it."""
        alignment, sides, shown = self.alignment, [], []
        for side, nodes in enumerate((self.before, self.after)):
            starts = [each.values[side] for each in self.starts] if not side else self.operands
            reached = {value for value in starts if value.node is not None and value.node not in alignment.shape_nodes}
            working = _working(nodes, alignment)
            for node in nodes:
                reached.update(node.outputs if not reached.isdisjoint(node.inputs) else ())
            fed = [x for x in working if not reached.isdisjoint(x.inputs)] or working
            is_idle = functools.partial(passes_on, values=alignment.values[side])
            sides.append([x for x in fed if not is_idle(x)] or fed)
            shown.append([node for node in sides[-1] if record(node).family != "shape"] or sides[-1])
            if alignment.runners[side].graph.meta.get("format") != "onnx":
                cause.facts = {"torch": side, "nodes": shown[-1], "feeders": [x for x in working if x not in fed]}
        if not sides[0] and (maker := self.step.old.node) is not None:  # the export adds something to its result
            cause.nodes, cause.facts["adds"] = (maker, cause.nodes[1]), True
            sides[0] = shown[0] = [maker]
            cause.facts["nodes"] = cause.facts["nodes"] or [maker]
        weights = (x.output for x in self.before if x.op in SOURCE_OPS and x.output in alignment.diff.values)
        for weight in weights:
            change = alignment.diff.change_of(weight.node)  # type: ignore[arg-type]
            for detail in (x for x in (change.details if change else ()) if x.startswith(f"{weight.name}: ")):
                cause.facts["weight"] = detail
                sides[0] += [user for user in weight.users() if user in self.before and user not in sides[0]]
        cause.kind, (cause.before, cause.after) = "module", sides
        cause.nodes = (shown[0][-1] if shown[0] else cause.nodes[0], shown[1][-1] if shown[1] else cause.nodes[1])
        cause.change = next(filter(None, map(alignment.diff.change_of, filter(None, cause.nodes))), None)
        cause.is_vague = min(map(len, shown)) > FEW
        return cause

    def _reads_written(self) -> bool:
        sides = zip(self.alignment.runners, (self.before, self.after), strict=True)
        return not self.alignment.follows_writes and any(
            runner.aliases.is_written(value) for runner, nodes in sides for node in nodes for value in node.inputs
        )

    def _changes(self) -> list[Change]:
        """The changes among the suspects. Those that alter a number or an attribute come first, and folds last."""
        nodes = (*self.after[::-1], *self.before[::-1])
        changes = dict.fromkeys(filter(None, map(self.alignment.diff.change_of, nodes)))

        def rank(change: Change) -> tuple[bool, bool, bool]:
            only_shapes = self.alignment.shape_nodes.issuperset(change.before + change.after)
            return change.quiet, only_shapes and change.kind != "modified", not change.details

        return sorted(changes, key=rank)

    def _is_one_sided(self) -> bool:
        return not all(any(has_trait(node, Trait.QUANTIZES) for node in nodes) for nodes in (self.before, self.after))

    def _readers(self) -> tuple[Node | None, Node | None]:
        """In each graph, the first node that reads the step's value."""
        step = self.step
        order = self.alignment.position[0]
        readers = sorted(step.readers or step.old.users(), key=lambda node: order.get(node, len(order)))
        old = next((node for node in readers if node.op != "return"), None)
        new = self.alignment.diff.nodes.get(old) if old else None
        return old, new if new in step.new.users() else next((x for x in step.new.users() if x.op != "return"), None)

    def _last_nodes(self) -> tuple[Node | None, Node | None]:
        old, new = (next(reversed(_working(nodes, self.alignment)), None) for nodes in (self.before, self.after))
        readers = self._readers()
        return old or readers[0], new or readers[1]

    def _nodes_of(self, change: Change) -> tuple[Node | None, Node | None]:
        """In each graph, the change's last node among the suspects, or else the suspect that reads its constant."""
        found = []
        for own, suspects, last in zip(
            (change.before, change.after), (self.before, self.after), self._last_nodes(), strict=True
        ):
            inside = _working([node for node in suspects if node in own], self.alignment)[::-1]
            readers = (node for node in suspects if any(value.node in own for value in node.inputs))
            found.append(next(iter((*inside, *readers)), last))
        return found[0], found[1]

    def _onward(self) -> Iterator[ValuePair]:
        """The step, and the next few that are computed from it."""
        yield self.step
        steps, pending = by_old(self.alignment.steps), [self.step.old]
        for value in pending:
            for result in (result for user in value.users() for result in user.outputs if len(pending) < FEW):
                pending.append(result)
                yield from steps.get(result, ())[:1]

    def _rewired(self) -> Cause | None:
        """The cause, if the second graph's suspects read another value than the first's do, be they fused or not."""
        step, steps = self.step, self.alignment.steps
        others = set(step.old.users()) - (step.readers or set()) - self.alignment.shape_nodes
        serves_others = self.share > 0.9 and bool(others)  # so its nodes were fused into those, and not removed
        if step.readers is not None and not self.after and (not self.before or serves_others):
            values, (old, new) = step.values, self._readers()
        else:
            mine = [x for x in self.starts if not is_source(x.old) and x.old.node not in self.alignment.shape_nodes]
            meanings = {x: {each.old for each in steps if each.new is x} for x in self.operands if not is_source(x)}
            lost = [x.old for x in mine if not any(x.old in olds for olds in meanings.values())]
            gained = [x for x, olds in meanings.items() if olds and olds.isdisjoint(each.old for each in self.starts)]
            if (
                len(lost) != 1
                or len(gained) != 1
                or np.shape(self._held(lost[0], 0)) != np.shape(self._held(gained[0], 1))
            ):
                return None
            values = lost[0], gained[0]
            old, new = (
                next((x for x in nodes if value in x.inputs), None)
                for nodes, value in zip((self.before, self.after), values, strict=True)
            )
        if old is None or new is None:
            return None
        change = self.alignment.diff.change_of(new)
        return Cause("rewiring", change, [old], [new], list(self._onward()), (old, new), facts={"values": values})

    def _held(self, value: Value, side: int) -> Any:
        return self.alignment.values[side].only(value)

    def _rounding(self) -> float:
        """The local error that rounding alone can give in the floats of the suspects."""
        values = [*self.step.values, *self.operands, *(x for node in self.before + self.after for x in node.outputs)]
        return _ULPS * max(epsilon(_dtype(value, self.alignment)) for value in values)

    def _is_range(self, cause: Cause) -> bool:
        """Whether numbers leave the range of the narrower float here. If so, the cause says how and at which node."""
        narrowing = self.alignment.comparison.narrowing
        if narrowing is None:
            return False
        side, values, info = narrowing.side, self.alignment.values[narrowing.side], float_info(narrowing.dtype)
        held = self.step.form.read(self.step.samples[0][1].item)
        wide, narrow = (as_doubles(each) for each in ((self._computed(), held) if side else (held, self._computed())))
        cause.facts = {"dtype": narrowing.dtype, "side": side}
        for node in (self.before, self.after)[side]:
            made, read = ([values.only(value) for value in each] for each in (node.outputs, node.inputs))
            if any(getattr(x, "dtype", None) == narrowing.dtype and _has_inf(x) for x in made) and not any(
                map(_has_inf, read)
            ):
                is_last = self.step.values[side] in node.outputs
                reach = np.abs(wide[np.isfinite(wide)]).max(initial=0)
                if not is_last or reach >= 0.99 * float(info.max):
                    cause.kind, cause.facts["reach"] = "overflow", reach if is_last else None
                    self._narrow_to(cause, node, side)
                    return True
        small = (np.abs(wide) < float(info.tiny)) & (wide != 0)
        if small.any() and relative_error(wide, np.where(small, wide, narrow)) < (self.step.local or 0) / 2:
            cause.kind, cause.facts["reach"] = "underflow", np.abs(wide[small]).max()
            return True
        return False

    def _computed(self) -> Any:
        with contextlib.suppress(ReplayFailed):
            if np.shape(found := self.alignment.computed_for(self.step)) == np.shape(self.step.samples[0][0].item):
                return found
        return self.step.samples[0][0].item

    def _narrow_to(self, cause: Cause, node: Node, side: int) -> None:
        if node.op not in SOURCE_OPS:
            cause.nodes = (cause.nodes[0], node) if side else (node, cause.nodes[1])
        cause.before, cause.after = (cause.before, [node]) if side else ([node], cause.after)
        cause.is_vague = False

    def _note_clipping(self, cause: Cause, quantizer: Node) -> None:
        side = int(quantizer in self.after)
        cause.nodes = (cause.nodes[0], quantizer) if side else (quantizer, cause.nodes[1])
        cause.facts = {"side": side}
        exact, held = as_doubles(self._computed()), as_doubles(self.step.form.read(self.step.samples[0][1].item))
        if side and exact.size and np.isfinite(held).all():
            clipped = np.clip(exact, held.min(), held.max())
            if held.min() < held.max() and relative_error(exact, clipped) > 0.7 * (self.step.local or 0) > 0:
                cause.facts["clipped"] = (exact.min(), exact.max()), (held.min(), held.max())
                own = as_doubles(self.step.samples[0][0].item)
                loss = relative_error(own, np.clip(own, held.min(), held.max()))
                cause.facts["is_range_fit"] = loss < (self.step.local or 0) / 10
            elif is_source(self.step.old) and np.abs(exact - held).max() > np.abs(held).max() / 4 > 0:
                cause.facts["is_other_weight"] = len(np.unique(held)) >= 8  # fewer steps could round that far


def _has_inf(item: Any) -> bool:
    return has_numbers(item) and is_float(np.asarray(item).dtype) and bool(np.isinf(as_doubles(item)).any())
