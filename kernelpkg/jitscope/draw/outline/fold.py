"""Folds a picture: puts boxes around parts, so that a graph of any size opens as a small picture that shows its design.

Four steps run on the contents of each box:

1. Nodes gather by their scope, such as the module that they came from.
2. Where that leaves many siblings, they are cut wherever only one value is live, and each piece gets a box. This finds
   residual blocks in a file that has no scopes.
3. Neighbours that do the same are stacked in one box, with a count.
4. What is still too long is sliced in program order, which is topological.

Take a file with no scopes that repeats `x = relu(x + conv(relu(conv(x))))` twenty times. Within a repetition `x` is
still needed for the sum, so step 2 finds no cut there, and makes a box of each. Step 3 finds those boxes alike, and
stacks them. Nearly all of the hundred nodes then show as one box, which the user can open.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import re
from collections import Counter

from jitscope.base.process import paused_gc
from jitscope.draw.outline.flatten import SMALL_GRAPH
from jitscope.draw.outline.parts import TERMINALS, Kind, Outline, Part, walk
from jitscope.draw.render import text
from jitscope.ir.graph import Names, Value
from jitscope.ir.types import Tensor

_MAX_SIBLINGS = 48
_MAX_TERMINALS = 6
_MAX_REPEATS = 24
_SLICES = 10
_SCOPE_DEPTH = 10
_LONGEST_PERIOD = 32


@paused_gc()
def fold(root: Part) -> Outline:
    """Fold a flattened tree in place, and finish it."""
    folder = _Folder(root)
    for box in reversed([part for part in root.walk() if part.children]):
        first = list(itertools.takewhile(lambda part: part.kind in TERMINALS, box.children))
        rest = box.children[len(first) :]
        inner = [part for part in rest if part.kind not in TERMINALS]
        last = [part for part in rest if part.kind in TERMINALS]
        box.children = [*folder.terminals(first), *folder.contents(inner, box), *folder.terminals(last)]
    folder.name_boxes(root)
    return Outline(root)


def _path(scope: str) -> tuple[str, ...]:
    return tuple(step for step in scope.split("/", _SCOPE_DEPTH * 4) if step) if scope else ()


def _span_label(first: str, last: str) -> str:
    """`layer.0 – 5` for `layer.0` and `layer.5`."""
    stem = first.rstrip("0123456789")
    return f"{first} – {last[len(stem) :]}" if last.startswith(stem) and last[len(stem) :].isdigit() else first


class _Folder:
    def __init__(self, root: Part) -> None:
        self.names = Names(part.name for part in root.walk())
        self.signatures: dict[tuple[Part, bool], int] = {}
        self.unnamed: set[Part] = set()
        self.block_label = functools.cache(_block_label)

    def box(self, kind: Kind, name: str, label: str, children: list[Part], note: str = "") -> Part:
        """One with no name gets it from `name_boxes`."""
        made = Part(name and self.names.claim(name), kind, label, note=note, children=children)
        self.unnamed.update([] if name else [made])
        return made

    def name_boxes(self, root: Part) -> None:
        """Number the blocks in program order, outer ones first. Stacks and slices are named after what they hold."""
        level, numbers, others = [root], itertools.count(1), []
        while level and self.unnamed:
            pending, level = [child for part in reversed(level) for child in reversed(part.children)], []
            while pending:
                if (part := pending.pop()).kind == "block" and part in self.unnamed:
                    part.name = self.names.claim(f"block {next(numbers)}")
                    level.append(part)
                else:
                    others += [part] if part in self.unnamed else []
                    pending += reversed(part.children)
        for part in reversed(others):
            first, last = _ends(part.children)
            part.name = self.names.claim(
                f"{first.name} {part.note}" if part.kind == "repeat" else f"{first.name} … {last.name}"
            )
            if part.kind == "slice" and first.kind == last.kind == "block":
                part.label = _span_label(first.name, last.name)

    def terminals(self, parts: list[Part]) -> list[Part]:
        """Of many inputs or outputs, those that differ only by numbers share a box, as a decoder's caches do."""
        if len(parts) <= _MAX_TERMINALS:
            return parts
        families: dict[str, list[Part]] = {}
        for part in parts:
            families.setdefault(re.sub(r"(?<=.)\d+.*", "*", part.label), []).append(part)
        found = []
        for label, members in families.items():
            is_boxed = 2 < len(members) < len(parts) or (len(members) > 2 and label.endswith("*"))
            found += (
                [self.box("slice", f"{members[0].kind}s {label}", label, self.sliced(members))] if is_boxed else members
            )
        return self.sliced(found)

    def contents(self, parts: list[Part], owner: Part) -> list[Part]:
        _adopt_strays(parts)
        outer = _path(owner.scope)
        paths = {}
        for scope in {part.scope for part in parts}:
            path = _path(scope)
            paths[scope] = (path[len(outer) :] if path[: len(outer)] == outer else path)[:_SCOPE_DEPTH]
        found = self.by_scope(parts, paths, 0)
        if len(found) == 1 and found[0].kind == "scope" and owner.kind != "scope":
            return found[0].children
        return found

    def by_scope(self, parts: list[Part], paths: dict[str, tuple[str, ...]], depth: int) -> list[Part]:
        members: dict[str | Part, list[Part]] = {}
        for part in parts:
            path = paths[part.scope]
            members.setdefault(path[depth] if depth < len(path) else part, []).append(part)
        siblings = []
        for step, group in members.items():
            if isinstance(step, Part) or len(group) == 1:
                siblings.append(group[0])
                continue
            children = self.by_scope(group, paths, depth + 1)
            if len(children) == 1 and children[0].kind in ("scope", "repeat"):
                children[0].label = f"{step}/{children[0].label}"
                siblings.append(children[0])
            else:
                siblings.append(self.box("scope", "/".join(paths[group[0].scope][: depth + 1]), step, children))
        return self.arrange(siblings, crowded=len(siblings) > (_MAX_SIBLINGS if depth else SMALL_GRAPH))

    def arrange(self, siblings: list[Part], crowded: bool) -> list[Part]:
        if crowded:
            siblings = self.by_cuts(_sink_sources(siblings))
        siblings = self.by_repeats(siblings, crowded)
        if any(part.kind == "repeat" for part in siblings):
            siblings = self.gather_loose(siblings)
        return self.sliced(siblings)

    def by_cuts(self, siblings: list[Part]) -> list[Part]:
        """Box each stretch between two places where no value but the latest is live."""
        reach = _reaches(siblings)
        pieces: list[list[Part]] = [[]]
        farthest = 0
        for place, part in enumerate(siblings):
            pieces[-1].append(part)
            if farthest <= place and reach[place] > place:
                pieces.append([])
            farthest = max(farthest, reach[place])
        joined: list[list[Part]] = []
        for before, piece in itertools.pairwise([[], *filter(None, pieces)]):
            if len(piece) == 1 and len(before) > 2 and piece[0].kind == "op" and not piece[0].rows:
                joined[-1] = [*before, *piece]  # the activation that ends a residual block
            else:
                joined.append(piece)
        if max(map(len, joined)) > 0.9 * len(siblings):
            return siblings
        found = []
        for piece in joined:
            found.extend(piece if len(piece) < 3 else [self.block(self.sliced(self.by_repeats(piece, False)))])
        return found

    def block(self, children: list[Part]) -> Part:
        if len(children) == 1:
            return children[0]
        ops = [part for part in walk(children) if part.kind == "op"]
        weighty = [part.label for part in ops if part.family in ("linear", "nn")]
        label = self.block_label(tuple(weighty or [part.label for part in ops]))
        return self.box("block", "", label, children)

    def signature(self, part: Part, sized: bool) -> int:
        """A number that is the same for parts that do the same, and if `sized`, to values of the same known sizes."""
        if not part.children or part.kind == "op":
            return hash((part.label, *(map(_known_sizes, part.node.outputs) if sized else ()))) if part.node else 0
        if (known := self.signatures.get((part, sized))) is None:
            op = part.node.op if part.node is not None else ""
            known = self.signatures[part, sized] = hash((op, *[self.signature(each, sized) for each in part.children]))
        return known

    def by_repeats(self, siblings: list[Part], crowded: bool) -> list[Part]:
        """Stack runs of like boxes. In a crowd, runs of like ops and of like sequences are stacked too."""
        crowded = crowded or len(siblings) > _MAX_SIBLINGS
        if len(siblings) < 3 or not (crowded or any(part.children for part in siblings)):
            return siblings
        marks = [self.signature(part, sized=part.kind != "scope") for part in siblings]
        found, at = [], 0
        while at < len(siblings):
            period, times = _best_repeat(marks, at, _LONGEST_PERIOD if crowded else 1)
            run = siblings[at : at + period * times]
            if crowded:
                worth = times > 1 and (len(run) > 3 or any(part.children for part in run))
            else:
                worth = times > 2 and run[0].kind in ("scope", "block") and _numbered(run)
            if not worth:
                found.append(siblings[at])
                at += 1
                continue
            units = [self.block(run[start : start + period]) for start in range(0, len(run), period)]
            label = _span_label(units[0].label, units[-1].label) if units[0].kind == "scope" else units[0].label
            found.append(self.box("repeat", "", label, self.sliced(units, _MAX_REPEATS), f"× {times:,}"))
            at += len(run)
        return found

    def gather_loose(self, siblings: list[Part]) -> list[Part]:
        """Beside repeated blocks, a run of single ops is a detail too."""
        found: list[Part] = []
        for loose, group in itertools.groupby(siblings, lambda part: part.kind == "op"):
            run = list(group)
            found.extend([self.slice(self.sliced(run))] if loose and len(run) > 3 else run)
        return found

    def sliced(self, siblings: list[Part], limit: int = _MAX_SIBLINGS) -> list[Part]:
        if len(siblings) <= limit:
            return siblings
        length = math.ceil(len(siblings) / min(_SLICES, math.ceil(len(siblings) / _SLICES)))
        pieces = [siblings[start : start + length] for start in range(0, len(siblings), length)]
        return [self.slice(self.sliced(piece, limit)) for piece in pieces]

    def slice(self, children: list[Part]) -> Part:
        if len(children) == 1:
            return children[0]
        first, last = _ends(children)
        if first.kind == "scope" and (span := _span_label(first.label, last.label)) != first.label:
            label = span
        else:
            label = f"{text.clip(first.label, 16)} … {text.clip(last.label, 16)}"
        return self.box("slice", "", label, children)


def _ends(parts: list[Part]) -> tuple[Part, Part]:
    """The first and the last of some parts, looking through slices."""
    first, last = parts[0], parts[-1]
    while first.kind == "slice":
        first = first.children[0]
    while last.kind == "slice":
        last = last.children[-1]
    return first, last


def _adopt_strays(parts: list[Part]) -> None:
    """Put a node with no scope into the innermost scope that lies both before and after it, or the boxes make a cycle.

    Optimizers add such nodes. Each stray hands on the scopes of its neighbours, so a run of them is adopted whole.
    """
    strays = {part: at for at, part in enumerate(parts) if not part.scope}
    if not strays or len(strays) == len(parts):
        return
    readers = _readers(parts)
    before: list[set[str]] = [set() for _ in parts]
    for at, part in enumerate(parts):
        for reader in (each for each in readers[at] if parts[each] in strays and len(before[each]) < _MAX_SIBLINGS):
            before[reader] |= {part.scope} if part.scope else before[at]
    after: dict[int, set[str]] = {}
    for part, at in reversed(strays.items()):
        near = (after.get(each, ()) if parts[each] in strays else [parts[each].scope] for each in sorted(readers[at]))
        after[at] = set(itertools.islice(itertools.chain.from_iterable(near), _MAX_SIBLINGS))
        shared = (_shared_steps(a, b) for a in sorted(before[at]) for b in sorted(after[at]))
        longest: list[str] = max(shared, key=len, default=[])
        part.scope = "/".join(longest)


def _shared_steps(one: str, other: str) -> list[str]:
    pairs = zip(_path(one), _path(other), strict=False)
    return [step for step, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]


def _block_label(ops: tuple[str, ...]) -> str:
    counts = Counter(ops).most_common(2)
    label = ", ".join(f"{count} {name}" if count > 1 else name for name, count in counts)
    return label if len(counts) > 1 else f"{label} block".strip()


def _numbered(run: list[Part]) -> bool:
    """Whether boxes differ only by a number. Query, key and value are alike, and yet their names matter."""
    return len({part.label.rstrip("0123456789") for part in run}) == 1


def _known_sizes(value: Value) -> tuple[int, ...]:
    shape = value.type.shape if isinstance(value.type, Tensor) else None
    return tuple([dim for dim in shape or () if isinstance(dim, int)])


def _readers(siblings: list[Part]) -> list[set[int]]:
    """For each sibling, the places of those that read it."""
    places = {part: place for place, sibling in enumerate(siblings) for part in sibling.walk()}
    readers: list[set[int]] = [set() for _ in siblings]
    for part, place in places.items():
        for link in part.links:
            if (source := places.get(link.source, place)) != place:
                readers[source].add(place)
    return readers


def in_flow_order(siblings: list[Part]) -> list[Part]:
    """Each sibling behind those that it reads, if that can be, so that a box around neighbours makes no cycle.

    A scope stands where its first node does, which may be ahead of what its later nodes read.
    """
    readers = _readers(siblings)
    waits = Counter(place for places in readers for place in places)
    ready, order = [place for place in range(len(siblings)) if not waits[place]], []
    while ready:
        order.append(place := heapq.heappop(ready))
        for reader in readers[place]:
            waits[reader] -= 1
            if not waits[reader]:
                heapq.heappush(ready, reader)
    return [siblings[place] for place in order] if len(order) == len(siblings) else siblings


def _sink_sources(siblings: list[Part]) -> list[Part]:
    """Move each op that reads nothing down to its first reader. Files often make all their weights at the top."""
    is_source = [part.kind == "op" and not part.links and not part.children for part in siblings]
    if not any(is_source):
        return siblings
    readers = _readers(siblings)
    places = [min(readers[at]) - 0.5 if is_source[at] and readers[at] else at for at in range(len(siblings))]
    return [siblings[at] for at in sorted(range(len(siblings)), key=places.__getitem__)]


def _reaches(siblings: list[Part]) -> list[int]:
    """For each sibling, the place of the last one that reads it. What is read all over, such as a mask, is left out."""
    reach = []
    for place, users in enumerate(_readers(siblings)):
        last = max(users, default=place)
        everywhere = len(users) > 2 and last - min(users) > len(siblings) / 2
        reach.append(place if everywhere else last)
    return reach


def _best_repeat(marks: list[int], at: int, longest: int) -> tuple[int, int]:
    """The period and the count of the repetition that starts at `at` and covers most."""
    best = (1, 1)
    for period in range(1, min(longest, (len(marks) - at) // 2) + 1):
        if marks[at] != marks[at + period] or (best[1] > 1 and period % best[0] == 0 and period <= math.prod(best) / 2):
            continue
        unit, times = marks[at : at + period], 1
        while marks[at + times * period : at + (times + 1) * period] == unit:
            times += 1
        if times > 1 and period * times > math.prod(best):
            best = (period, times)
    return best
