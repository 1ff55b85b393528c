"""The changes between two paired graphs: their kinds, their titles, and their groups."""

from __future__ import annotations

import collections
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from jitscope.diffing.details import Detail, attribute_details, interface_details, node_details
from jitscope.diffing.ordering import broken_orders
from jitscope.diffing.pairing import Pairing
from jitscope.diffing.precomputed import altered_in_fusion, wrong_folds
from jitscope.diffing.provenance import Provenance
from jitscope.diffing.regions import Region, find_regions
from jitscope.diffing.side import Side
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, Value

KINDS = ("modified", "replaced", "fused", "decomposed", "added", "removed")
"""The kinds of change, in the order in which groups are listed."""

FOLDED, POOLED, UNUSED = "folded constants", "pooled constants", "unused constants"
_TITLE_OPS = 4


@dataclass(eq=False, repr=False)
class Change:
    """One region that differs. A change to the graph's own inputs or outputs has no nodes, only `details`."""

    kind: str  # one of KINDS
    before: list[Node]
    after: list[Node]
    title: str  # such as "MatMul, Add → Gemm"; like changes share it
    details: tuple[str, ...] = ()  # what differs, in words
    rules: tuple[str, ...] = ()  # the rules that made it, where the graph has a history
    quiet: bool = False  # only constants were folded, pooled or dropped
    callee: tuple[Graph, Graph] | None = None  # the called graphs that hold the nodes, if not the top ones

    def __repr__(self) -> str:
        return f"<Change {self.kind}: {self.title}>"


@dataclass(eq=False, repr=False)
class Group:
    """Changes of one kind and title."""

    kind: str
    title: str
    quiet: bool
    changes: list[Change] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Group {self.kind}: {self.title} × {len(self.changes)}>"


def find_changes(
    pairs: Pairing, provenance: Provenance, changed_callees: Container[tuple[Graph, Graph]]
) -> list[Change]:
    """The changes between two graphs, from their inputs to their outputs."""
    details: dict[Node, list[Detail]] = {}
    overtaken = broken_orders(pairs)
    for old in pairs.a.position:
        if (new := pairs.nodes.get(old)) is not None:
            found = list(node_details(pairs, old, new))
            if old.op == "call" and (old.attrs["callee"], new.attrs["callee"]) in changed_callees:
                found.append(Detail("callee", f"the callee {old.attrs['callee'].name} differs"))
            if old in overtaken:
                found.append(Detail("order", f"now runs before {overtaken[old].name}"))
            if found:
                details[old] = found
    interface: dict[str, list[str]] = {}
    for topic, text in interface_details(pairs):
        interface.setdefault(topic, []).append(text)
    changes = [Change("modified", [], [], f"graph {topic}", tuple(texts)) for topic, texts in interface.items()]
    regions = find_regions(pairs, provenance, details)
    if regions:
        place = _places(pairs)
        regions.sort(key=lambda region: place[(region.before or region.after)[-1]])
    misfolded = wrong_folds(pairs, details) if regions else {}
    for region in regions:
        change = _describe(pairs, region, details)
        nodes = region.before + region.after
        altered = [detail for node in nodes for detail in misfolded.get(node, ())]
        if change.before and change.after and change.kind != "modified" and not change.quiet:
            altered.extend(altered_in_fusion(pairs, region))
        if altered:
            _note_altered(change, altered)
        change.rules = provenance.rules(_computing(nodes) or nodes)
        changes.append(change)
    return changes


def _note_altered(change: Change, altered: list[Detail]) -> None:
    """A change that has other numbers than those it was made from is loud, and in a group of its own."""
    change.details += tuple(text for _, text in altered)
    if change.quiet:
        change.kind, change.title, change.quiet = "modified", "folded constant", False
    change.title += f": {', '.join(dict.fromkeys(topic for topic, _ in altered))}"


def _places(pairs: Pairing) -> dict[Node, int]:
    """A position in the first graph for the nodes of both. A new node stands behind its latest operand."""
    place = dict(pairs.a.position)
    for node in pairs.b.position:
        if node in pairs.nodes_back:
            place[node] = place[pairs.nodes_back[node]]
        else:
            place[node] = max((place[value.node] for value in node.inputs if value.node), default=0)
    return place


def _describe(pairs: Pairing, region: Region, details: dict[Node, list[Detail]]) -> Change:
    before, after = region.before, region.after
    found = [detail for node in before for detail in details.get(node, ())]
    texts = tuple(text for _, text in found)
    old, new = _computing(before), _computing(after)
    if found and len(old) == len(new) <= 1:
        topics = ", ".join(dict.fromkeys(topic for topic, _ in found))
        title = f"{_short(old[0])}: {topics}" if old else _constant_title(before[0])
        return Change("modified", before, after, title, texts)
    kind = "added" if not before else "removed" if not after else "replaced"
    if quiet_title := _quiet_title(pairs, region):
        return Change(kind, before, after, quiet_title, quiet=True)
    old, new = _work(pairs.a, old), _work(pairs.b, new)
    if old and new and len(old) != len(new):
        kind = "fused" if len(old) > len(new) else "decomposed"
    if [node.op for node in old] == ["call"] and new:
        kind = "decomposed"
    title = " → ".join(op_list(nodes) for nodes in (old or before, new or after) if nodes)
    if len(old) == len(new) == 1 and old[0].op == new[0].op:
        texts = tuple(text for _, text in attribute_details(pairs, old[0], new[0]))
    texts += tuple(str(node.attrs.get("problem")) for node in before + after if node.op == "invalid")
    if kind == "removed" and old and (twin := _surviving_twin(pairs, old[-1])) is not None:
        title, texts = f"duplicate {title}", (f"its users now read {twin.name}",)
    return Change(kind, before, after, title, texts)


def _quiet_title(pairs: Pairing, region: Region) -> str | None:
    if region.pooled:
        return POOLED
    if region.prepared:
        return FOLDED
    old, new = _computing(region.before), _computing(region.after)
    if not old and not new:
        return FOLDED if any(node.outputs[0].uses for node in region.before + region.after) else UNUSED
    if not new and all(node in pairs.a.shape_arithmetic for node in old):
        stand_ins = _stand_ins(pairs, old[-1])
        if region.after or (stand_ins and all(value.is_constant for value in stand_ins)):
            return FOLDED
        if all(node in pairs.a.static for node in old) and not any(value.uses for value in old[-1].outputs):
            return UNUSED
    return None


def _stand_ins(pairs: Pairing, old: Node) -> list[Value]:
    """What those who read a removed node read in its place."""
    readers = [(pairs.nodes[user], slot) for value in old.outputs for user, slot in value.uses if user in pairs.nodes]
    return [value for reader, slot in readers for value in reader.inputs[slot : slot + 1]]


def _surviving_twin(pairs: Pairing, old: Node) -> Node | None:
    """The node that computes what a removed one did, and took over its users."""
    producers = (value.node for value in _stand_ins(pairs, old) if value.node in pairs.nodes_back)
    return next((node for node in producers if node and pairs.compute_alike(old, node)), None)


def _computing(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.op not in SOURCE_OPS]


def _work(side: Side, nodes: list[Node]) -> list[Node]:
    """The nodes that name a region: not those that only prepare its weights."""
    return [node for node in nodes if node not in side.static] or nodes


def _short(node: Node) -> str:
    return f"call {node.attrs['callee'].name}" if node.op == "call" else node.op.rpartition("::")[2]


def _constant_title(node: Node) -> str:
    users = node.outputs[0].users()
    noun = "capture" if node.op == "capture" else "constant"
    return f"{noun} of {op_list(users)}" if users and users[0].op != "return" else noun


def op_list(nodes: Sequence[Node]) -> str:
    """The ops of some nodes, such as "Div, Erf, Add, 2 Mul"."""
    counts = collections.Counter(map(_short, nodes))
    names = [name if count == 1 else f"{count} {name}" for name, count in counts.items()]
    return ", ".join(names if len(names) <= _TITLE_OPS else [*names[: _TITLE_OPS - 1], "…"])


def group_changes(changes: Iterable[Change]) -> list[Group]:
    """Like changes together: by kind, the largest group first, and the quiet ones last."""
    groups: dict[tuple[str, str], Group] = {}
    for change in changes:
        key = "" if change.quiet else change.kind, change.title
        kind = ("replaced" if change.title == FOLDED else "removed") if change.quiet else change.kind
        groups.setdefault(key, Group(kind, change.title, change.quiet)).changes.append(change)
    return sorted(groups.values(), key=lambda group: (group.quiet, KINDS.index(group.kind), -len(group.changes)))
