"""Places and explains a fault in a backward, where both sides say which value each gradient belongs to.

If the forward agrees, the framework's own backward ops are seldom wrong. So the suspects are a gradient that one side
cuts off, and the model's own code: the backward of a custom function, a hook, or a checkpoint's recomputation.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.checks import causes
from jitscope.checks.blame.explanations import explain, shapes
from jitscope.checks.blame.site import Alteration, Altered, Site
from jitscope.checks.blame.suspects import FEW, Suspects, common_module
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import ReplayFailed, computing
from jitscope.checks.verdict.steps import Step, deviations, worst
from jitscope.diffing.modules import module_path
from jitscope.ir.graph import Node, Value
from jitscope.runtimes.backward import Cut, OwnCode

_MOST_PARTS = 6  # of one gradient, among which those that a cut takes away are searched for


class Found(NamedTuple):
    cause: causes.Cause
    place: Suspects
    alteration: Alteration | None


def in_backward(inside: Inside, step: Step) -> bool:
    gradients = inside.matching.gradients
    return bool(gradients) and any(value in side.made for value, side in zip(step.pair.values, gradients, strict=True))


def blame_gradient(inside: Inside, step: Step, like: causes.Cause | None) -> Found:
    """For a step that is `in_backward`."""
    with contextlib.suppress(ReplayFailed):
        if (found := _cut(inside, step)) is not None:
            return found
    nodes = [_backward_nodes(inside, step, side) for side in (0, 1)]
    side, guilty = _own_nodes(inside, step)
    if not guilty and (unreached := _unreached_side(inside, step)) is not None:
        shown = [value.node for value in step.pair.values]
        place = Suspects((nodes[0], nodes[1]), (shown[0], shown[1]), ("", ""), is_few=False)
        return Found(causes.Unknown(shape="are all zero", side=unreached), place, None)
    is_addition = bool(guilty) and _follows_other_work(inside, step, side, guilty[-1])
    nodes[side] = guilty or nodes[side]
    shown = [each[-1] if each else value.node for each, value in zip(nodes, step.pair.values, strict=True)]
    modules = list(map(common_module, nodes))
    if is_addition:  # the other side's nodes do the work that comes before it, so no change of those explains it
        nodes[1 - side], modules[1 - side] = [], modules[side] if _share_paths(inside) else ""
        cause: causes.Cause = causes.Unknown(
            shape=shapes.describe(*_both(inside, step)[:: 1 if side else -1]), side=side
        )
        alteration = None
    else:
        cause, alteration = (guilty and _swap(inside, step, side, guilty[-1])) or explain(inside, step, like)
    if alteration and any(node.name not in inside.values[0].side.session.backward.forward_of for node in alteration):
        site = Site(inside, step)  # the forward reads such a node too, and must stay as it is
        alteration = _giving(site, site.result(alteration))
    is_few = bool(guilty) or min(map(len, nodes)) <= FEW
    place = Suspects((nodes[0], nodes[1]), (shown[0], shown[1]), (modules[0], modules[1]), is_few=is_few)
    return Found(cause, place, alteration)


def is_same_fault(inside: Inside, first: Suspects, step: Step) -> bool:
    """Whether a later step stands out through the nodes, or the call of own code, that are blamed already."""
    for side, guilty in enumerate(first.nodes):
        calls = {_own_code(inside, side, node) for node in guilty} - {None}
        if any(node in guilty or _own_code(inside, side, node) in calls for node in step.pieces[side].nodes):
            return True
    return False


def _both(inside: Inside, step: Step) -> list[Any]:
    """What each side gives at a step, on the same operands if it can be replayed."""
    expected = step.pair.entries[0].load() if step.local is None else inside.splice.expected(step)[0]
    return [expected, step.pair.read()]


def _fits(step: Step, one: Any, other: Any) -> bool:
    floor = step.format.floors[1] if step.format.is_narrow else 16 * step.format.floors[1]
    return worst(deviations(one, other)) <= min(floor, (step.local or step.error) / 3)


def _unreached_side(inside: Inside, step: Step) -> int | None:
    """The side whose backward never came to a step's value, so that its gradient is only filled in with zeros."""
    for at, side in enumerate(inside.matching.gradients):
        if side.parts.get(step.pair.values[at]) == []:
            return at
    return None


def _share_paths(inside: Inside) -> bool:
    """Whether the two models call their parameters, and so their modules, the same."""
    old, new = (
        {x.name for x in each.values.side.graph.outputs if x in each.made} for each in inside.matching.gradients
    )
    return old == new


def _own_code(inside: Inside, side: int, node: Node) -> OwnCode | None:
    return inside.values[side].side.session.backward.own_code.get(node.name)


def _backward_nodes(inside: Inside, step: Step, side: int) -> list[Node]:
    """Those of a step that work on gradients. Sums and views count only if there are no others."""
    known, roots = inside.values[side].side.session.backward, inside.matching.roots[side]
    nodes = [node for node in computing(step.pieces[side].nodes) if node.name in known.forward_of]
    nodes = [node for node in nodes if getattr(_own_code(inside, side, node), "kind", "") != "checkpoint"]
    terms = [node for node in nodes if node.name not in known.sums] or nodes
    return [node for node in terms if not roots.moves_only(node)] or terms


# The model's own code


def _own_nodes(inside: Inside, step: Step) -> tuple[int, list[Node]]:
    """The side and the nodes of the call that is most to be suspected. Code that only one side has comes first."""
    calls = [_suspected_calls(inside, step, side) for side in (0, 1)]
    lines = [[[node.source for node in nodes] for nodes in each] for each in calls]
    for side in (1, 0):
        for nodes, sources in zip(calls[side], lines[side], strict=True):
            if sources not in lines[1 - side]:
                return side, nodes
    return 1, next(iter(calls[1]), [])


def _suspected_calls(inside: Inside, step: Step, side: int) -> list[list[Node]]:
    """In order, without those that give the right gradient still, and those that recompute what the forward had."""
    calls: dict[OwnCode, list[Node]] = {}
    for node in computing(step.pieces[side].nodes):
        if (own := _own_code(inside, side, node)) is not None:
            calls.setdefault(own, []).append(node)
    values, other, found = inside.values[side], _both(inside, step)[1 - side], []
    for own, nodes in calls.items():
        if own.kind == "checkpoint":
            nodes = _recomputed_otherwise(inside, side, nodes)
        elif _fits(step, other, values.only(nodes[-1].outputs[0])):
            continue
        if nodes:
            found.append([node for node in nodes if not inside.matching.roots[side].moves_only(node)] or nodes)
    return found


def _follows_other_work(inside: Inside, step: Step, side: int, node: Node) -> bool:
    """Whether own code works on a gradient that the same step has made, as a hook does."""
    known, nodes = inside.values[side].side.session.backward, computing(step.pieces[side].nodes)
    own = known.own_code[node.name]
    if own.kind == "checkpoint":
        return True
    read = {value.node for each in nodes if known.own_code.get(each.name) == own for value in each.inputs}
    return any(each in read and each.name in known.forward_of and each.name not in known.own_code for each in nodes)


def _recomputed_otherwise(inside: Inside, side: int, nodes: Sequence[Node]) -> list[Node]:
    """The first of some recomputed nodes whose result no forward op of its kind has given."""
    values, made = inside.values[side], inside.matching.gradients[side].made
    for node in nodes:
        if not node.outputs or (entry := values.entry(node.outputs[0])) is None or "empty" in node.op:
            continue
        twins = (
            values.entry(x.outputs[0]) for x in values.side.graph.body if x.op == node.op and x.outputs[0] not in made
        )
        if not any(x and x.shape == entry.shape and np.array_equal(x.sketch, entry.sketch, True) for x in twins):
            return [node]
    return []


def _swap(inside: Inside, step: Step, side: int, node: Node) -> tuple[causes.Cause, Alteration] | None:
    """One call gives two gradients, each of which should be the other."""
    own, mine = _own_code(inside, side, node), _both(inside, step)
    for other in inside.faults:
        if other is step or all(_own_code(inside, side, x) != own for x in other.pieces[side].nodes):
            continue
        theirs = _both(inside, other)
        if other.local and step.local and _fits(step, theirs[0], mine[1]) and _fits(step, mine[0], theirs[1]):
            sites = Site(inside, step), Site(inside, other)
            names = [site.label(_forward_value(inside, site.step)) for site in sites]
            cause = causes.Operand(
                how="swaps", names=(f"the gradients of {names[0]}", f"of {names[1]}"), side=side, is_confirmed=True
            )
            return cause, {**_giving(sites[0], theirs[0]), **_giving(sites[1], mine[0])}
    return None


def _giving(site: Site, item: Any) -> Alteration:
    return site.finishing(lambda _: item)


def _forward_value(inside: Inside, step: Step) -> Value:
    """That of the first side whose gradient, or a part of it, a step gives."""
    side, old = inside.matching.gradients[0], step.pair.old
    return next((value for value, whole in side.of.items() if old is whole or old in side.parts[whole]), old)


# Gradients that are cut off


def _cut(inside: Inside, step: Step) -> Found | None:
    """One side's nodes give the other's result once they too lose the gradient that a cut of the other takes."""
    both = _both(inside, step)
    for side in (1, 0):  # the one with the cut
        kept, piece = 1 - side, step.pieces[1 - side]
        given = inside.splice.own(1) if kept else inside.splice.given_for(step)
        made = {value for node in piece.nodes for value in node.outputs}
        for cut in inside.values[side].side.session.backward.cuts[::-1]:
            parts = [each for each in _parts_at(inside, side, cut) if each in made][:_MOST_PARTS]
            for lost in _subsets(parts):
                alteration = {part.node: _without(part.node, lost) for part in lost if part.node}
                result = Altered(inside.splice.replays[kept], alteration).compute(piece, given)
                if _fits(step, step.pair.form.read(result) if kept else result, both[side]):
                    cause = causes.CutOff(by=cut.by, source=cut.source, side=side, is_confirmed=True)
                    place = _place_of(inside, cut, side, list(alteration))
                    return Found(cause, place, None if kept else alteration)
    return None


def _parts_at(inside: Inside, side: int, cut: Cut) -> list[Value]:
    """The parts of the other side's gradient for the value that a side cuts off, and for its views."""
    matching, other = inside.matching, 1 - side
    mine, theirs = matching.gradients[side], matching.gradients[other]
    if (value := mine.named.get(cut.value)) is None:
        return []
    root, gradient = matching.roots[side][value], mine.of.get(value)
    pairs = [each.pair.values for each in inside.steps]
    roots = {matching.roots[other][pair[other]] for pair in pairs if matching.roots[side][pair[side]] is root}
    wholes = [pair[other] for pair in pairs if pair[side] is gradient]
    wholes += [whole for each, whole in theirs.of.items() if matching.roots[other][each] in roots]
    return list(dict.fromkeys(part for whole in wholes for part in theirs.parts.get(whole, ())))


def _subsets(parts: Sequence[Value]) -> Iterator[tuple[Value, ...]]:
    for count in range(1, len(parts) + 1):
        yield from itertools.combinations(parts, count)


def _without(node: Node, lost: Sequence[Value]) -> Any:
    """What computes a node with zeros for some of its results."""

    def compute(kernel: Any, *operands: Any) -> Any:
        results = kernel(*operands)
        if len(node.outputs) == 1:
            return np.zeros_like(results)
        return [np.zeros_like(x) if value in lost else x for value, x in zip(node.outputs, results, strict=True)]

    return compute


def _place_of(inside: Inside, cut: Cut, side: int, lost: list[Node]) -> Suspects:
    """The op that reads the value on the side with the cut, and the other's ops that compute what is `lost`."""
    reader, module = inside.values[side].side.graph.node(cut.reader), ".".join(module_path(cut.scope))
    modules = module if _share_paths(inside) else common_module(lost), module
    place = Suspects((lost, [reader]), (lost[-1], reader), modules)
    return place if side else place.swapped()
