"""The view of two runs in step: a pane for each graph, both values of a pair, and the lanes of each run.

Both graphs are one outline, with a box for each. static/panes.js gives each box a pane and a camera of its own.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

from jitscope.base.words import plural
from jitscope.draw.layout.scene import Mark
from jitscope.draw.layout.viewpoint import Viewpoint
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import text
from jitscope.ir.graph import Names
from jitscope.stepping.debugger import Debugger
from jitscope.stepping.paired import PairedDebugger
from jitscope.stepping.strides import SIDES, Pair
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, action, muted, strong
from jitscope_widgets.frame.view import EXPORTED_VALUES, Dial, Page
from jitscope_widgets.views.debugger import pairs, toolbar
from jitscope_widgets.views.debugger.lanes import lanes
from jitscope_widgets.views.debugger.moment import Moment
from jitscope_widgets.views.debugger.pairs import ORDINALS
from jitscope_widgets.views.debugger.progress import Progress
from jitscope_widgets.views.debugger.view import DebuggerView

_LANES_IN_SIGHT = 4  # of each run
_KEPT_PAIRS = 300


def view_of_debugger(debugger: Debugger) -> DebuggerView:
    return BesideView(debugger) if isinstance(debugger, PairedDebugger) else DebuggerView(debugger)


class BesideView(DebuggerView):
    """Its slider counts steps, and not ops. What the inspector offers is for the run whose node it shows."""

    debugger: PairedDebugger

    def __init__(self, debugger: PairedDebugger) -> None:
        self._look: dict[str, Any] = {}  # the slice and the element of the pair that show
        self._pair_sections: dict[Pair, list[Data | None]] = {}  # of the latest pairs, for stepping back over them
        super().__init__(debugger)

    def _runs(self) -> Sequence[PairedDebugger]:
        return self.debugger.runs

    def outline(self, tidy: bool) -> Outline:
        self._graphs = [run.graph for run in self._runs()]
        outlines = [self._outline_of(run, tidy) for run in self._runs()]
        self._opening = [box for each in outlines for box in Viewpoint(each).opened]
        names = Names(["", *outlines[0].named])
        for part in outlines[1].parts[1:]:
            part.name = names.claim(f"{part.name} (second)" if part.name in names.taken else part.name)
        self._boxes = [each.root for each in outlines]
        for side, box in enumerate(self._boxes):
            box.name, box.family, box.label = names.claim(f"{ORDINALS[side]} run"), "run", self._title(side)
        joint = Outline(Part("", "scope", self.debugger.graph.name, children=list(self._boxes)))
        self.progresses = []
        for run, own in zip(self._runs(), outlines, strict=True):
            outline = copy.copy(joint)  # both may run one graph, so each finds parts among its own alone
            outline.named, outline.of_node = own.named, own.of_node
            self.progresses.append(Progress(run, outline, own.root))
        return joint

    def _title(self, side: int) -> str:
        run = self._runs()[side]
        device = "" if run.device == "cpu" else f" on {text.device_label(run.device)}"
        return text.printable(
            f"{ORDINALS[side].capitalize()} · {text.clip(run.graph.name, 30)} · {run.executor}{device}"
        )

    def first_viewpoint(self, outline: Outline) -> Viewpoint:
        """Each graph opens as it would alone."""
        viewpoint = Viewpoint(outline)
        viewpoint.opened = {}
        viewpoint.reveal(box.children[0] for box in (*self._boxes, *self._opening) if box.children)
        return viewpoint

    def _keep_both_open(self) -> None:
        self.viewpoint.opened.update(dict.fromkeys(box for box in self._boxes if box.children))

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        if self.debugger.closed:
            return {}
        found: dict[Part, Mark] = {}
        made = self.debugger.pairs
        for run, progress in zip(self._runs(), self.progresses, strict=True):
            own = [part for part in shown if progress.box.holds(part) and part is not progress.box]
            found |= pairs.marks(progress, run, own, made)
        return found

    def state(self) -> Any:
        return super().state(), self._look, self._remark

    # An exported file.

    def twin(self) -> Self:
        """Its debugger has seen as much of the runs as a file can hold."""
        ahead = copy.copy(self.debugger)
        ahead.seek_step(self.debugger.step_number + EXPORTED_VALUES)
        ahead.seek_step(self.debugger.step_number)
        return type(self)(ahead)

    def dials(self) -> list[Dial]:
        number, known = self.debugger.step_number, self.debugger.strides.known
        last, parted = len(known) - 1, [at for at, x in enumerate(known) if x.parts]

        def stop(move: str) -> int | None:
            return next((at for at in range(number + 1, last) if known[at].fails), last) if move == "resume" else None

        moves: dict[str, Callable[..., int | None]] = {
            "move": lambda by: min(max(number + by, 0), last),
            "run": stop,
            "difference": lambda: next((at for at in parted if at > number or number not in parted), None),
        }
        return [
            Dial("steps", "seek", "value", range(last + 1), number, moves, "marks", "", ("Futures", "Chains", "Stack"))
        ]

    def contents(self, parts: Sequence[Part]) -> Mapping[Part, Hashable]:
        made = self.debugger.pairs
        latest = {
            part: pair for at in SIDES for part, pair in pairs.latest_pairs(self.progresses[at], made, at).items()
        }
        return {part: (content, latest.get(part)) for part, content in super().contents(parts).items()}

    def embeds(self) -> list[str]:
        steps = plural(len(self.debugger.strides.known) - 1, "step")
        return [f"summaries of the inputs and the results of two runs, and their errors, in {steps}"]

    # Actions.

    def _moved(self) -> None:
        if self._shown_positions != self._positions():
            self._look, self._remark = {}, self._remark if self._traced else ""
        super()._moved()

    def _set_selected(self, parts: Sequence[Part]) -> None:
        super()._set_selected(parts)
        self._look = {}

    def do_toggle(self, id: int | None = None) -> None:
        opened = dict(self.viewpoint.opened), self._closed_by_user
        super().do_toggle(id)
        if not all(box in self.viewpoint.opened for box in self._boxes if box.children):
            self.viewpoint.opened, self._closed_by_user = opened

    def do_close_all(self) -> None:
        super().do_close_all()
        self._keep_both_open()

    def do_seek(self, value: int) -> None:
        self.debugger.seek_step(value)

    def do_move(self, by: int) -> None:
        is_halfway = by < 0 and self.debugger.is_within_step
        self.do_seek(max(0, self.debugger.step_number + by + is_halfway))

    def do_reach(self, side: int, value: int) -> None:
        """Go to a position of one run."""
        self._runs()[side].seek(value)

    def do_difference(self) -> None:
        """From a difference, go to the next one. From anywhere else, go to the first."""
        debugger = self.debugger
        is_at_one = not debugger.is_within_step and debugger.stride.parts
        if not debugger.seek_difference(debugger.step_number + 1 if is_at_one else 0):
            words = "The runs part at no later step." if is_at_one else "The runs do not part."
            self._traced, self._remark = [], f"{words} {pairs.replacement_note(debugger)}".strip()

    def do_carry_over(self, side: int) -> None:
        self._runs()[side].carry_over(self._inspected_pair())

    def do_contrast(self, **changes: Any) -> None:
        self._look = {**self._look, "near": None, **changes}

    # The page.

    def page(self) -> Page:
        page = super().page()
        page.panes = [self._title(side) for side in SIDES]
        return page

    def _open_page(self) -> Page:
        debugger, moments = self.debugger, [Moment(run, run.side) for run in self._runs()]
        headline, tone = pairs.headline(debugger)
        moving, selected = bool(self._gait), self._selected_op()
        has_lanes = any(self._task_count(run) > 1 for run in self._runs())
        return Page(
            headline,
            tone=tone,
            controls=toolbar.paired_controls(debugger, moving=moving, has_forks=any(self._forks), selected=selected),
            keys=[
                *toolbar.keys(moving=moving),
                panels.key(
                    "x", action("difference"), "go to where the runs first part, and then to the next such step"
                ),
            ],
            legend=[*pairs.legend(), *self._change_legend(), *self.fold_legend()],
            right=self._paired_inspector(moments),
            bottom=[self._lanes(side, moments[side]) for side in SIDES] if has_lanes else [],
        )

    def _lanes(self, side: int, moment: Moment) -> Data:
        count = min(self._task_count(moment.debugger), _LANES_IN_SIGHT)
        section = lanes(moment, count, self._length(self.progresses[side], moment))
        return {**section, "inSight": count, "heading": f"{ORDINALS[side]} run", "seek": action("reach", side=side)}

    def _subject(self) -> Progress:
        """The run of the selected part, or else one that has just failed or is within a step."""
        if self.selected and not self._follows:
            return self._progress_of(self.selected[0])
        positions = self.debugger.stride.positions
        ranks = [(run.error is not None, run.position > positions[run.side]) for run in self._runs()]
        return self.progresses[ranks.index(max(ranks))]

    def _inspected_pair(self) -> Pair | None:
        if not self.selected or self._follows:
            return None if any(run.error for run in self._runs()) else self.debugger.pair
        progress = self._subject()
        return pairs.latest_pairs(progress, self.debugger.pairs, self.progresses.index(progress)).get(self.selected[0])

    def _paired_inspector(self, moments: Sequence[Moment]) -> list[Data | None]:
        pair, subject = self._inspected_pair(), self.progresses.index(self._subject())
        is_following = not self.selected or self._follows
        if is_following and self.debugger.positions == (0, 0) and not (pair and pair.is_difference):
            return self._start(moments[0])
        both = [] if pair is None else list(self._sections_of(pair))
        if pair is None or not is_following:
            return [*both, *self._inspector(moments[subject])]
        for side, moment in enumerate(moments):
            tasks = filter(None, self._details(self.progresses[side], moment).of_tasks())
            both += [{**each, "heading": f"{ORDINALS[side]} · {each['heading']}"} for each in tasks]
        return both

    def _sections_of(self, pair: Pair) -> list[Data | None]:
        if self._look:
            return pairs.sections(self.debugger, pair, self._look)
        kept = self._pair_sections
        kept[pair] = kept.pop(pair, []) or pairs.sections(self.debugger, pair, {})
        if len(kept) > _KEPT_PAIRS:
            del kept[next(iter(kept))]
        return kept[pair]

    def _start(self, moment: Moment) -> list[Data | None]:
        hint = "Press Step, or →, to run both to the next pair of values. Click a node for its value and its partner's."
        note = pairs.replacement_note(self.debugger)
        return [
            panels.title(strong("Two runs in step")),
            panels.line(muted(hint)),
            panels.line(panels.span(note, "suspended")) if note else None,
            self._details(self.progresses[0], moment).inputs(),
        ]
