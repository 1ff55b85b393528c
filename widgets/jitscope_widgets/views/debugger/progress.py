"""How far a stepped run has got in each part of its picture."""

from __future__ import annotations

import bisect
import copy
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.parts import Outline, Part
from jitscope.ir.graph import SOURCE_OPS, Node
from jitscope.stepping.breakpoints import breakpoint_at
from jitscope.stepping.cursor import FutureState
from jitscope.stepping.debugger import Debugger
from jitscope.stepping.run import Step
from jitscope_widgets.views.debugger.moment import shown_futures

GLYPHS = {"pending": "○", "running": "▶", "suspended": "‖", "done": "✓", "failed": "✕"}
"""Of each state of a future."""
BREAKPOINT = "●"
EDITED = "✎"
_NEVER = np.iinfo(np.int64).max


class _Index:
    """When each node ran. It takes in the steps as they come."""

    def __init__(self, outline: Outline) -> None:
        self.outline, self.may_branch = outline, True
        self.runs: dict[Node, list[int]] = defaultdict(list)  # the positions that each node led to
        self.first_run = np.full(len(outline.parts), _NEVER)
        self._count = 0
        self._latest: Step | None = None  # of those taken in; a run that has branched since holds another

    def catch_up(self, steps: Sequence[Step]) -> None:
        if self.may_branch and self._count and (len(steps) < self._count or steps[self._count - 1] is not self._latest):
            self.runs.clear()
            self.first_run[:], self._count = _NEVER, 0
        for position, step in enumerate(steps[self._count :], self._count + 1):
            if not self.runs[step.node]:
                self.first_run[self.outline.of_node[(), step.node].id] = position
            self.runs[step.node].append(position)
            self._count, self._latest = position, step

    def for_previews(self, steps: Sequence[Step]) -> _Index:
        """A copy for previews, whose steps all go on from these in the same way."""
        self.catch_up(steps)
        twin = copy.copy(self)
        twin.may_branch, twin.first_run = False, self.first_run.copy()
        twin.runs = defaultdict(list, {node: list(runs) for node, runs in self.runs.items()})
        return twin


class Progress:
    """The marks of a picture, which cost the same at any position of any run."""

    def __init__(self, debugger: Debugger, outline: Outline, box: Part) -> None:
        """`box` is the part of the outline that holds the debugger's graph."""
        self.debugger, self.outline, self.box = debugger, outline, box
        self._index = _Index(outline)
        self._is_op = np.array([bool(part.node and part.node.op not in SOURCE_OPS) for part in outline.parts])
        inside = outline.inside(box)[::-1]
        self.named_parts = {part.value.name: part for part in inside if part.value is not None}
        """The part that makes each value, or at which it enters, by the value's name."""
        self.named_parts |= {x.name: part for part in inside if part.node and not part.calls for x in part.node.outputs}

    @property
    def op_count(self) -> int:
        return int(self._is_op[self.box.id : self.box.stop].sum())

    def part(self, node: Node) -> Part:
        return self.outline.of_node[(), node]

    def of_preview(self, preview: Debugger) -> Progress:
        """The progress of a preview of the debugger, or of a copy of that preview."""
        twin = copy.copy(self)
        twin.debugger = preview
        if self._index.may_branch:
            twin._index = self._index.for_previews(self.debugger.steps)
        return twin

    def failure(self, node: Node) -> int | None:
        """The position at which a node failed, if that was its latest run."""
        position = self.last_run(node)
        return position if position and self.debugger.steps[position - 1].error is not None else None

    def last_run(self, node: Node) -> int:
        """The latest position, up to the debugger's, that a node led to, or 0."""
        self._index.catch_up(self.debugger.steps)
        runs = self._index.runs.get(node, [])
        count = bisect.bisect_right(runs, self.debugger.position)
        return runs[count - 1] if count else 0

    def marks(self, shown: Sequence[Part]) -> dict[Part, Mark]:
        self._index.catch_up(self.debugger.steps)
        debugger = self.debugger
        futures: dict[Node, list[FutureState]] = defaultdict(list)
        for future in shown_futures(debugger):
            futures[future.node].append(future)
        waits = (task.suspension(debugger.position) for task in debugger.tasks)
        suspended = {wait.node for wait in waits if wait is not None and not debugger.done}
        marks = {}
        for part in shown:
            if part.node is not None and part.node.op == "fork":
                marks[part] = _fork_mark(futures[part.node])
            elif part.children:
                marks[part] = self._box_mark(part)
            elif part.node is not None and part.node.op not in SOURCE_OPS:
                mark = Mark("suspended", GLYPHS["suspended"]) if part.node in suspended else self._op_mark(part)
                breaks = any(
                    word in debugger.breakpoints for word in (part.name, part.node.op, breakpoint_at(part.node))
                )
                marks[part] = mark._replace(glyph=BREAKPOINT) if breaks else mark
            elif part.value is not None and part.kind != "input" and debugger.has_value(part.value.name):
                marks[part] = Mark("reached")
        edited = {self.named_parts.get(edit.name) for edit in debugger.edits if edit.position <= debugger.position}
        if not edited:
            return marks
        for part in shown:
            is_frame = bool(part.children) and part.children[0] in shown
            if not is_frame and any(part.holds(each) for each in edited if each is not None):
                old = marks.get(part, Mark(""))
                badge = f"{EDITED} edited" if part.children else ""
                marks[part] = Mark(old.state if old.state == "current" else "modified", EDITED, badge)
        return marks

    def _current(self) -> Step | None:
        return self.debugger.steps[self.debugger.position - 1] if self.debugger.position else None

    def _op_mark(self, part: Part) -> Mark:
        assert part.node is not None
        current, position = self._current(), self.last_run(part.node)
        step = self.debugger.steps[position - 1] if position else None
        if step is not None and step.error is not None:
            return Mark("failed", GLYPHS["failed"])
        if current is not None and part.holds(self.part(current.node)):
            if current.error is not None:
                return Mark("failed", GLYPHS["failed"])
            return Mark("current", "▶" if current.node is part.node else "▷")
        if step is None or current is None:
            return Mark("later")
        shared = len(set(part.node.loops) & set(current.node.loops))
        return Mark("done", GLYPHS["done"]) if step.turns[:shared] == current.turns[:shared] else Mark("later")

    def _box_mark(self, box: Part) -> Mark:
        current = self._current()
        inside = slice(box.id, box.stop)
        ran, total = (
            int((self._index.first_run[inside] <= self.debugger.position).sum()),
            int(self._is_op[inside].sum()),
        )
        if current is not None and box.holds(self.part(current.node)):
            if current.error is not None:
                return Mark("failed", badge=f"{GLYPHS['failed']} failed")
            if current.node is box.node:
                return Mark("current", badge="▶ just ended")
            # An attached op may be drawn in the loop without running in it.
            if box.node is not None and box.node in current.node.loops:
                return Mark("current", badge=f"▶ turn {current.turns[len(box.node.loops)] + 1:,}")
            return Mark("current", badge=f"▶ {ran:,} of {total:,}")
        if not ran:
            return Mark("later")
        owner = next((part.node for part in (box, *box.ancestors()) if part.node is not None), None)
        ended = owner is not None and owner.op != "fork" and self.last_run(owner) > 0
        if ran == total or ended:
            return Mark("done", badge=f"{GLYPHS['done']} done")
        return Mark("partly", badge=f"{ran:,} of {total:,} ran")


def _fork_mark(futures: list[FutureState]) -> Mark:
    if not futures:
        return Mark("later", badge="not forked")
    counts = Counter(future.state for future in futures)
    state = next(state for state in ("failed", "running", "suspended", "pending", "done") if counts[state])
    words = state if len(futures) == 1 else f"{counts['done']:,} of {len(futures):,}"
    return Mark(state, GLYPHS[state], f"{GLYPHS[state]} {words}")
