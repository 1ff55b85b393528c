"""The changes of a diff in words: the list, the text form, and what the inspector says of one or of all."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from jitscope.base.words import format_bytes, plural
from jitscope.diffing.changes import Change, Group
from jitscope.diffing.details import telling_elements
from jitscope.diffing.diff import Diff
from jitscope.draw.render import text
from jitscope.ir.attributes import options
from jitscope.ir.graph import CONSTANT_OPS, SOURCE_OPS, Node, Value
from jitscope.ops.record import readable_attributes
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong

_LISTED_GROUPS = 200
_LISTED_CHANGES = 15  # of the current group, around the current change
_LISTED_NODES = 20
_HUNKS = 40
_CONTEXT_NODES = 2

_Notes = Mapping[Node, str]  # what follows the lines of some constants


class ChangeList:
    """The changes in the order of their groups, so with the quiet ones last. `tags` follow the titles of some."""

    def __init__(self, diff: Diff, tags: Mapping[Change, Span]) -> None:
        self.diff, self.tags = diff, tags
        self.changes = [change for group in diff.groups for change in group.changes]
        self.numbers = {change: number for number, change in enumerate(self.changes)}
        self.loud = sum(not change.quiet for change in self.changes)
        self._groups = {change: at for at, group in enumerate(diff.groups) for change in group.changes}

    def round_of(self, change: Change | None) -> range:
        """The numbers that next and previous go through: of the changes that the summary counts, or of the others."""
        is_quiet = change.quiet if change is not None else not self.loud
        return range(self.loud, len(self.changes)) if is_quiet else range(self.loud)

    def place(self, change: Change | None) -> str:
        numbers = self.round_of(change)
        noun = "change" if numbers.start < self.loud else "constant change"
        if change is None:
            return plural(len(numbers), noun)
        return f"{noun} {numbers.index(self.numbers[change]) + 1:,} of {len(numbers):,}"

    def _go(self, change: Change) -> Data:
        return action("change", number=self.numbers[change])

    def listing(self, current: Change | None) -> Data:
        return panels.listing("Changes", self._entries(current))

    def _entries(self, current: Change | None) -> Iterator[Data]:
        here = -1 if current is None else self._groups[current]
        first = max(0, here) // _LISTED_GROUPS * _LISTED_GROUPS
        tags = {self._groups[change]: tag for change, tag in self.tags.items()}
        for heading, run in itertools.groupby(enumerate(self.diff.groups), lambda item: _heading(item[1])):
            groups = list(run)
            total = sum(len(group.changes) for _, group in groups)
            yield panels.entry([strong(heading), muted(f" {total:,}")], self._go(groups[0][1].changes[0]))
            for at, group in groups:
                if first <= at < first + _LISTED_GROUPS:
                    many = len(group.changes) > 1
                    words: list[Span] = [muted(group.title) if group.quiet else group.title]
                    words += [muted(f" × {len(group.changes):,}")] if many else []
                    words += [tags[at]] if at in tags and not (many and at == here) else []
                    lead = next((change for change in self.tags if self._groups[change] == at), group.changes[0])
                    yield panels.entry(words, self._go(lead), depth=1, current=at == here and not many)
                    if current is not None and at == here and many:
                        yield from self._members(group, current)

    def _members(self, group: Group, current: Change) -> Iterator[Data]:
        first = (self.numbers[current] - self.numbers[group.changes[0]]) // _LISTED_CHANGES * _LISTED_CHANGES
        if first:
            yield panels.entry([muted(f"{first:,} before…")], self._go(group.changes[first - 1]), depth=2)
        for change in group.changes[first : first + _LISTED_CHANGES]:
            words = [*([self.tags[change], " "] if change in self.tags else []), muted(where(change))]
            yield panels.entry(words, self._go(change), depth=2, current=change is current)
        if (rest := len(group.changes) - first - _LISTED_CHANGES) > 0:
            yield panels.entry([muted(f"{rest:,} more…")], self._go(group.changes[first + _LISTED_CHANGES]), depth=2)

    def hunks(self, current: Change | None) -> Iterator[Data]:
        """The text form: a page of changes around the current one, each between its unchanged neighbours."""
        numbers = self.round_of(current)
        first = numbers.index(self.numbers[current]) // _HUNKS * _HUNKS if current is not None else 0
        if first:
            yield panels.line(panels.span(f"{first:,} before…", on_click=action("change", number=numbers[first - 1])))
        for number in numbers[first : first + _HUNKS]:
            change = self.changes[number]
            title = [strong(change.title), muted(f" {change.kind} · {where(change)} "), self.tags.get(change, "")]
            head = {**panels.entry(title, self._go(change), current=change is current), "type": "hunk"}
            yield _listing(change, "", head, functools.partial(self._hunk_lines, change))
        if later := numbers[first + _HUNKS :]:
            yield panels.line(panels.span(f"{len(later):,} more…", on_click=action("change", number=later[0])))

    def _hunk_lines(self, change: Change, notes: _Notes) -> Iterator[tuple[str, str]]:
        nodes = change.after or change.before
        names = _names(change)

        def context(near: Iterator[Node]) -> list[tuple[str, str]]:
            kept = (node for node in near if self.diff.change_of(node) is None)
            return [
                (f"  {line}", "context") for line in _write(list(dict.fromkeys(kept))[:_CONTEXT_NODES], names, True)
            ]

        yield from context(_producers(nodes))
        yield from _signed(change, True, notes)
        yield from context(_users(nodes))
        yield from ((f"# {detail}", "context") for detail in change.details[:_LISTED_NODES])


def where(change: Change) -> str:
    """The scope of a change, or else the name of its last node."""
    nodes = change.before or change.after
    if not nodes:
        return "the graph"
    scope = nodes[-1].scope
    return text.clip_start(scope.partition("/")[2] if scope.count("/") > 1 else scope or nodes[-1].name, 60)


def introduce(change: Change) -> list[Data | None]:
    rules = f" by {', '.join(change.rules)}" if change.rules else ""
    return [
        panels.title(strong(change.title), " ", muted(change.kind + rules)),
        *(panels.line(detail) for detail in change.details[:_LISTED_NODES]),
    ]


def before_and_after(change: Change) -> Data | None:
    section = _listing(change, "Before and after", {"wrap": True}, functools.partial(_signed, change, False))
    return section if section["lines"] else None


def _listing(change: Change, heading: str, more: Data, lines: Callable[[_Notes], Iterator[tuple[str, str]]]) -> Data:
    """The lines of a change. A changed weight shows an element that differs, but not in an exported file."""
    notes = telling_elements(change.before, change.after)
    if notes and _write(change.before, names := _names(change), False) != _write(change.after, names, False):
        notes = {}
    section = {**panels.code(heading, lines(notes)), **more}
    if notes:
        vague = dict.fromkeys(change.after, " with other numbers")
        section["exported"] = {**panels.code(heading, lines(vague)), **more}
    return section


def _signed(change: Change, typed: bool, notes: _Notes) -> Iterator[tuple[str, str]]:
    for sign, style, nodes in (("−", "removed", change.before), ("+", "added", change.after)):
        lines = _write(nodes, _names(change), typed, notes)
        yield from ((f"{sign} {line}", style) for line in lines[:_LISTED_NODES])
        if len(lines) > _LISTED_NODES:
            yield f"{sign} and {plural(len(lines) - _LISTED_NODES, 'more node')}", style


def _names(change: Change) -> dict[str, str]:
    """Short names for the values in and around a change, no two of them alike."""
    nodes = [*change.before, *change.after]
    nodes += [*_producers(nodes), *_users(nodes)]
    return text.distinct_names(value.name for node in nodes for value in (*node.inputs, *node.outputs))


def _producers(nodes: Sequence[Node]) -> Iterator[Node]:
    return (value.node for node in nodes for value in node.inputs if value.node and not value.is_constant)


def _users(nodes: Sequence[Node]) -> Iterator[Node]:
    return (user for node in nodes for value in node.outputs for user in value.users() if user.op != "return")


def _write(nodes: Sequence[Node], names: Mapping[str, str], typed: bool, notes: _Notes | None = None) -> list[str]:
    """Nodes for a narrow panel: with short names, and with constants written where they are used."""

    def name(value: Value) -> str:
        return f"%{names[value.name]}"

    def write(node: Node) -> str:
        kinds = (text.type_label(value) if typed and not value.is_constant else "" for value in node.outputs)
        declared = (
            f"{name(value)}: {kind}" if kind else name(value) for value, kind in zip(node.outputs, kinds, strict=True)
        )
        results = f"{', '.join(declared)} = " if node.outputs else ""
        if node.op in SOURCE_OPS:
            return results + text.clip(text.literal(node.attrs["value"]), 60) + (notes or {}).get(node, "")
        named = [(key, item) for key, item in options(readable_attributes(node)).items() if key != "callee"]
        operands = [text.literal(value.constant) if value.is_constant else name(value) for value in node.inputs]
        operands += [f"{key}={text.clip(text.literal(item), 40)}" for key, item in named]
        return f"{results}{text.op_label(node)}({', '.join(operands)})"

    written = {value.node for node in nodes for value in node.inputs if value.is_constant}
    return [write(node) for node in nodes if node not in written]


def overview(diff: Diff) -> list[Data | None]:
    old_nodes, new_nodes = diff.node_counts
    old_bytes, new_bytes = diff.parameter_bytes
    totals = [[muted("nodes"), f"{old_nodes:,} → {new_nodes:,}", _difference(new_nodes - old_nodes)]]
    if old_bytes or new_bytes:
        weights = f"{format_bytes(old_bytes)} → {format_bytes(new_bytes)}"
        totals.append([muted("parameters"), weights, _difference(new_bytes - old_bytes, as_bytes=True)])
    merged: dict[str, tuple[int, int]] = {}
    for op, (old, new) in diff.op_counts.items():
        earlier = merged.get(name := "constant" if op in CONSTANT_OPS else op, (0, 0))
        merged[name] = earlier[0] + old, earlier[1] + new
    counts = (
        [op.rpartition("::")[2], muted(f"{old:,} → {new:,}"), _difference(new - old)]
        for op, (old, new) in merged.items()
        if old != new
    )
    return [panels.flowing("Totals", totals), panels.tally("Op counts that changed", counts)]


def _heading(group: Group) -> str:
    return "constants" if group.quiet else group.kind


def _difference(count: int, as_bytes: bool = False) -> Span:
    size = format_bytes(abs(count)) if as_bytes else f"{abs(count):,}"
    return "" if not count else panels.span(f"+{size}", "added") if count > 0 else panels.span(f"−{size}", "removed")
