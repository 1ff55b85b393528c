"""Turns the pieces of a step into the few nodes to show, and the change of the diff that they stand in."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from jitscope.base.dtypes import is_float
from jitscope.checks.verdict.blocks import Blocks
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import Piece, computing
from jitscope.checks.verdict.steps import Step
from jitscope.diffing.changes import Change
from jitscope.diffing.modules import module_path
from jitscope.ir.graph import SOURCE_OPS, Node, Value, free_values
from jitscope.numerics.rounding import is_converted
from jitscope.ops.record import Alias, Trait, has_trait, record

FEW = 8
"""A cause that lies among more nodes than this, on both sides, has not been narrowed down."""


class Suspects(NamedTuple):
    """Each member has one item for each side, as the `Inside` counts them."""

    nodes: tuple[list[Node], list[Node]]
    shown: tuple[Node | None, Node | None]
    modules: tuple[str, str]
    change: Change | None = None
    feeder: Node | None = None  # the last node that only prepares an operand, such as a mask, and has no partner
    turn: int = 0  # how often the shown nodes had run before, in a loop
    is_few: bool = True
    is_change: bool = False  # the nodes are all those of the `change`, so the diff's words for it fit
    is_inner: bool = False  # they lie within a step that has blocks, so what was measured of the step is not theirs

    def swapped(self) -> Suspects:
        return self._replace(nodes=self.nodes[::-1], shown=self.shown[::-1], modules=self.modules[::-1])


def suspects(inside: Inside, step: Step, chosen: Sequence[Node] = ()) -> Suspects:
    """`chosen` are nodes of the first side that an explanation has singled out."""
    working, feeders = zip(*(working_nodes(inside, piece, side) for side, piece in enumerate(step.pieces)), strict=True)
    if any(_has_arithmetic(inside, nodes, side) for side, nodes in enumerate(working)):
        working = tuple(_without_views(inside, nodes, side) for side, nodes in enumerate(working))
    elif working[1]:  # the second side moves numbers about, which no cast or idle dropout of the first is to blame for
        working = [node for node in working[0] if record(node).family == "shape"], working[1]
    first = list(chosen) or working[0]
    nodes = (first, working[1])
    shown = [next(reversed(each), None) or _neighbour(inside, step, side) for side, each in enumerate(nodes)]
    counts = [len(each) for side, each in enumerate(nodes) if inside.values[side].side.has_graph]
    found = Suspects(nodes, (shown[0], shown[1]), ("", ""), is_few=min(counts, default=0) <= FEW)
    if inside.sides.diff is not None and not inside.sides.ports.are_unlike and not inside.matching.windows.starts:
        found = _in_blocks(inside, step) or _by_change(inside, step, found)
        if chosen and not set(chosen).issuperset(computing(found.nodes[0])):
            found = found._replace(nodes=(first, found.nodes[1]), shown=(first[-1], found.shown[1]))
    else:
        made = (x for x in reversed(feeders[0]) if not inside.matching.roots[0].moves_only(x))
        feeder = next((x for x in made if record(x).family != "creation"), None)
        found = found._replace(
            nodes=(first or list(filter(None, shown[:1])), working[1]), feeder=None if chosen else feeder
        )
        if inside.sides.diff is not None:
            found = found._replace(
                change=next(filter(None, map(inside.sides.diff.change_of, filter(None, shown))), None)
            )
    modules = [
        common_module([*computing(each)] or list(filter(None, [node])))
        for each, node in zip(found.nodes, found.shown, strict=True)
    ]
    if not inside.values[1].side.has_graph and step.pair.new.node is not None:
        modules[1] = common_module([step.pair.new.node])
        if inside.values[1].side.session.names_outputs and not modules[0].startswith(modules[1]):
            modules[1] = modules[1] if not chosen and _module_of(step.pair.old).startswith(modules[1]) else ""
    return found._replace(modules=(modules[0], modules[1]))


def _without_views(inside: Inside, nodes: list[Node], side: int) -> list[Node]:
    """The arithmetic among some nodes. If there is room, those stay too that copy numbers into another order."""
    roots = inside.matching.roots[side]
    arithmetic = [node for node in nodes if not roots.moves_only(node)]
    shuffles = {
        node
        for node in nodes
        if (op := record(node)).family == "shape" and op.alias is Alias.FRESH and not op.reads_shape
        if node.outputs[0] not in roots and node not in inside.sound_nodes
    }
    kept = [node for node in nodes if node in shuffles or node in arithmetic]
    return kept if len(kept) <= FEW else arithmetic


def working_nodes(inside: Inside, piece: Piece, side: int) -> tuple[list[Node], list[Node]]:
    """The nodes of a piece that work on data, and the others, which only prepare masks, sizes and weights for those."""
    static = inside.values[side].side.shape_nodes
    nodes = computing(piece.nodes)
    reached = {value for value in piece.operands if is_data(inside, value, side)}
    for node in nodes:
        if not reached.isdisjoint(free_values(node)):
            reached.update(node.outputs)
    fed = [node for node in nodes if node not in static and not reached.isdisjoint(free_values(node))]
    real = (x for x in nodes if any(value.dtype is None or is_float(value.dtype) for value in x.outputs))
    fed = fed or [node for node in nodes if node not in static] or list(real) or nodes
    return fed, [node for node in nodes if node not in fed]


def is_data(inside: Inside, value: Value, side: int) -> bool:
    """An input of integers or flags is none: indices and masks are prepared for many nodes."""
    values = inside.values[side]
    dtype = getattr(values.entry(value), "dtype", None)
    return value.node not in values.side.shape_nodes and (
        dtype is None or is_float(dtype) or (dtype.itemsize == 1 and dtype.kind != "b")
    )


def _has_arithmetic(inside: Inside, nodes: Sequence[Node], side: int) -> bool:
    return inside.values[side].side.has_graph and not all(map(inside.matching.roots[side].moves_only, nodes))


def _neighbour(inside: Inside, step: Step, side: int) -> Node | None:
    """For a side that does nothing at a step: the node that computed the value, or else the first that reads it."""
    value = step.pair.values[side]
    for node in (inside.matching.roots[side][value].node, value.node):
        if node is not None and node.op not in SOURCE_OPS:
            return node
    return next((user for user in value.users() if user.op != "return"), None)


def common_module(nodes: Sequence[Node]) -> str:
    """The innermost one that holds them all."""
    levels = zip(*(module_path(node.scope) for node in nodes), strict=False)
    return ".".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels))


def _module_of(value: Value) -> str:
    return common_module([value.node] if value.node else [])


def real_changes(inside: Inside, nodes: Sequence[Node]) -> list[Change]:
    """The changes among some nodes. Those of numbers and attributes come first, and folds and conversions last."""
    diff = inside.sides.diff
    if diff is None:
        return []
    static = inside.sides.a.shape_nodes | inside.sides.b.shape_nodes

    def rank(change: Change) -> tuple[bool, ...]:
        only_shapes = static.issuperset(change.before + change.after) and change.kind != "modified"
        return only_narrows(change), change.quiet, only_shapes, not change.details

    return sorted(dict.fromkeys(filter(None, map(diff.change_of, nodes))), key=rank)


def only_narrows(change: Change) -> bool:
    """Whether a change does nothing but hold the same numbers in another dtype."""
    if nodes := computing(change.before + change.after):
        return all(map(_keeps_numbers, nodes))
    sources = [[node.attrs["value"] for node in nodes] for nodes in (change.before, change.after)]
    return len(sources[0]) == len(sources[1]) == 1 and is_converted(sources[0][0], sources[1][0])


def _keeps_numbers(node: Node) -> bool:
    """Whether a node is a cast to a float, or to a dtype that is not known."""
    dtype = node.outputs[0].dtype if node.outputs else None
    return has_trait(node, Trait.CAST) and (dtype is None or is_float(dtype))


def _by_change(inside: Inside, step: Step, found: Suspects) -> Suspects:
    """Between like graphs, the diff tells which of the nodes are guilty."""
    inner = [[each for node in piece.nodes for each in node.subtree()] for piece in step.pieces]
    changes = real_changes(inside, [*inner[1][::-1], *inner[0][::-1]])
    if not changes:
        return found
    change = changes[0]
    static = set() if change.kind == "modified" else inside.sides.a.shape_nodes | inside.sides.b.shape_nodes
    strays = set(computing(change.before + change.after)).difference(*inner, static)
    if step.is_quantized or only_narrows(change) or strays:
        constants = [[x for x in nodes if x.op in SOURCE_OPS and inside.sides.diff.change_of(x)] for nodes in inner]  # type: ignore[union-attr]
        nodes = (computing(inner[1]) + constants[1]) if step.is_quantized else found.nodes[1]
        return found._replace(change=change, nodes=(found.nodes[0] or list(filter(None, found.shown[:1])), nodes))
    shown = []
    for own, suspected, last in zip((change.before, change.after), inner, found.shown, strict=True):
        within = [node for node in computing(suspected) if node in own]
        readers = (node for node in suspected if any(value.node in own for value in node.inputs))
        shown.append(
            next(
                iter((*[x for x in within[::-1] if x in found.nodes[0] + found.nodes[1]], *within[::-1], *readers)),
                last,
            )
        )
    return found._replace(
        nodes=(change.before, change.after),
        shown=(shown[0], shown[1]),
        change=change,
        is_few=min(len(computing(x)) for x in (change.before, change.after)) <= FEW,
        is_change=True,
    )


def _in_blocks(inside: Inside, step: Step) -> Suspects | None:
    """In a step with a loop, a branch or a fork, the pair that was the first to add an error."""
    blocks = Blocks(inside, [step])
    blocks.judge([step], only_first=True)
    if not blocks.faults:
        return None
    old, turn = min(blocks.faults.items(), key=lambda fault: inside.values[0].entries(fault[0])[fault[1]].order)
    new = blocks.pairs[old]
    check, shown = blocks.check(old, new), (old.node, new.node)
    behind = [check.nodes(side) if check else list(filter(None, [shown[side]])) for side in (0, 1)]
    if not (changes := real_changes(inside, [*behind[1][::-1], *behind[0][::-1]])):
        return None
    found = Suspects((changes[0].before, changes[0].after), shown, ("", ""), changes[0], turn=turn, is_inner=True)
    if sum(not each.quiet for each in changes) <= 1:
        return found._replace(is_change=True)
    nodes = computing(behind[0]), computing(behind[1])  # any of the changes may be a sound rewrite
    return found._replace(nodes=nodes, is_few=min(map(len, nodes)) <= FEW)
