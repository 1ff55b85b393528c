"""The view of a debugger. It has no position of its own: it moves the debugger, and shows where that stands."""

from __future__ import annotations

import contextlib
import copy
import functools
import gc
import json
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

from jitscope.analysis.inference import with_input_types
from jitscope.base.words import plural
from jitscope.draw.layout.scene import Mark
from jitscope.draw.outline.flatten import flatten, is_large
from jitscope.draw.outline.fold import fold
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import style, text
from jitscope.errors import ArgumentError, Error
from jitscope.ir.graph import SOURCE_OPS, Node
from jitscope.runtime.static.memory import MemoryPlan
from jitscope.stepping.breakpoints import breakpoint_at, words_for
from jitscope.stepping.debugger import Debugger
from jitscope.stepping.preview import preview
from jitscope_widgets.frame import menus, panels
from jitscope_widgets.frame.ahead import ForeseeingView
from jitscope_widgets.frame.panels import Data, action, strong
from jitscope_widgets.frame.view import EXPORTED_VALUES, Dial, Page
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.inspector.values import Peek, type_on_any_device
from jitscope_widgets.views.debugger import toolbar
from jitscope_widgets.views.debugger.details import Details, device_around, shown_values
from jitscope_widgets.views.debugger.headline import headline
from jitscope_widgets.views.debugger.lanes import lanes
from jitscope_widgets.views.debugger.moment import Moment
from jitscope_widgets.views.debugger.progress import BREAKPOINT, EDITED, GLYPHS, Progress
from jitscope_widgets.views.debugger.typed import parse_schedule, parse_value

_BURST_SECONDS = 0.4  # a long move runs in bursts, between which it shows its progress and can be paused
_NEARBY_OPS = 24
_MOVES = {"resume": Debugger.resume, "resume_back": Debugger.resume_back, "over": Debugger.over, "out": Debugger.out}


class DebuggerView(ForeseeingView):
    """It has one run. A subclass may have two, each with its `Progress` among the `progresses`."""

    double_click = "break_at"

    def __init__(self, debugger: Debugger) -> None:
        self.debugger = debugger
        self._gait = ""  # "run" or "play" while this view keeps a move going
        self._speed = toolbar.SPEEDS[1]
        self._driving = False  # whether the move that is under way is this view's
        self._forks = [sum(node.op == "fork" for node in run.graph.nodes()) for run in self._runs()]
        self._follows = True  # whether the inspector shows the op that ran last, and not the selection
        self._shown_positions = self._positions()
        self._opened_on_the_way: set[Part] = set()
        self._closed_by_user: set[Part] = set()
        self._plans: dict[tuple[Part, str, bool], MemoryPlan | None] = {}
        super().__init__(any(is_large(run.graph) for run in self._runs()))
        self._unsubscribe = debugger.subscribe(self._moved)
        self._keep_in_sight()
        self.publish()

    def _runs(self) -> Sequence[Debugger]:
        return [self.debugger]

    def _positions(self) -> list[int]:
        return [run.position for run in self._runs()]

    def _progress_of(self, part: Part) -> Progress:
        return next((each for each in self.progresses if each.box.holds(part)), self.progresses[0])

    def _subject(self) -> Progress:
        """The run that the inspector and its commands are about."""
        return self.progresses[0]

    def close(self) -> None:
        """Let go of the debugger too. If nothing else holds it, that frees its recording."""
        if hasattr(self, "_unsubscribe"):
            self._unsubscribe()
            debugger = weakref.ref(self.debugger)
            del self._unsubscribe, self._remake, self.debugger, self.progresses
            if debugger() is None:
                gc.collect()  # a recording is full of cycles
        super().close()

    def outline(self, tidy: bool) -> Outline:
        self._graphs = [self.debugger.graph]
        outline = self._outline_of(self.debugger, tidy)
        self.progresses = [Progress(self.debugger, outline, outline.root)]
        return outline

    def _outline_of(self, run: Debugger, tidy: bool) -> Outline:
        root = flatten(run.graph, tidy=tidy)
        if not run.closed:
            self._label_edges(run, root)
        outline = fold(root)
        for part in outline.parts:
            if part.node is not None and part.node.op == "fork" and not part.node.attrs.get("device"):
                part.label += f" · {text.device_label(device_around(part.node, run.device))}"
        return outline

    @staticmethod
    def _label_edges(run: Debugger, root: Part) -> None:
        """Label edges with the types that follow from a run's inputs, which say more than the graph's own."""
        graph = run.graph
        inputs = (run.value(value.name) for value in graph.inputs)
        typed = with_input_types(graph, tuple(str(type_on_any_device(held)) for held in inputs))
        labels = {
            (old.name, text.type_label(old)): text.type_label(new)
            for old, new in zip(graph.values(), typed.values(), strict=True)
        }
        for part in root.walk():
            part.links = [link._replace(label=labels.get((link.name, link.label), link.label)) for link in part.links]

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return {} if self.debugger.closed else self.progresses[0].marks(shown)

    # Looking ahead.

    def moves(self) -> Sequence[Data]:
        return () if self.debugger.closed or self._gait else (toolbar.STEP, toolbar.BACK)

    def state(self) -> Any:
        if self.debugger.closed:
            return None
        on_the_way = sorted(box.id for box in self._opened_on_the_way)
        return [self._state_of(each) for each in self.progresses], on_the_way, self._follows, self.peek

    def _state_of(self, progress: Progress) -> Any:
        run, moment = progress.debugger, Moment(progress.debugger)
        in_lanes = len(run.steps) if any(self._task_count(each) > 1 for each in self._runs()) else None
        recorded = in_lanes, self._length(progress, moment), moment.failure is None  # a page also tells what lies ahead
        return run.position, run.done, recorded

    @contextlib.contextmanager
    def previewing(self) -> Iterator[Self]:
        with preview(self.debugger) as previewed:
            double = super().double()
            double._plans = dict(self._plans)
            yield double._attached_to(previewed)

    def double(self) -> Self:
        return super().double()._attached_to(copy.copy(self.debugger))

    def _attached_to(self, previewed: Debugger) -> Self:
        """Have a new double follow a preview."""
        self.__dict__.pop("_unsubscribe", None)  # or its end would be that of the real view's subscription
        self.debugger = previewed
        self.progresses = [each.of_preview(run) for each, run in zip(self.progresses, self._runs(), strict=True)]
        previewed.subscribe(self._moved)
        return self

    # An exported file.

    def twin(self) -> DebuggerView:
        """Its debugger has seen as much of the run as a file can hold."""
        ahead = copy.copy(self.debugger)
        ahead.seek(self.debugger.position + EXPORTED_VALUES)
        ahead.seek(self.debugger.position)
        return DebuggerView(ahead)

    def dials(self) -> list[Dial]:
        position, steps = self.debugger.position, self.debugger.steps

        def stop(move: str) -> int | None:
            failures = (at for at in range(position, len(steps)) if steps[at].error)
            return next(failures, len(steps) - 1) + 1 if move == "resume" else None

        moves: dict[str, Callable[..., int | None]] = {"move": lambda by: min(max(position + by, 0), len(steps))}
        positions, headings = range(len(steps) + 1), ("Futures", "Chains", "Stack")
        return [Dial("positions", "seek", "value", positions, position, moves | {"run": stop}, "marks", "", headings)]

    def contents(self, parts: Sequence[Part]) -> Mapping[Part, Hashable]:
        version = functools.cache(Debugger.version)

        def of(part: Part) -> Hashable:
            progress = self._progress_of(part)
            run = progress.debugger
            if part.value is not None:
                return version(run, part.value)
            if (node := part.node) is None or node.op in SOURCE_OPS:
                return None
            last = progress.last_run(node)
            return last, last == run.position, *(version(run, value) for value in (*node.outputs, *node.inputs))

        return {part: of(part) for part in parts}

    def renew_still(self) -> None:
        if not self.debugger.closed:
            super().renew_still()

    def embeds(self) -> list[str]:
        ops = plural(len(self.debugger.steps), "op")
        run = (
            f"a run of {ops}" if all(task.ended is not None for task in self.debugger.tasks) else f"a run's first {ops}"
        )
        return [f"summaries of the inputs and the results in {run}"]

    # Following the debugger.

    def _moved(self) -> None:
        with self.changing():
            self._gait = self._gait if self._driving else ""
            if self._graphs != [run.graph for run in self._runs()]:  # a restart on a device makes a new one
                self._plans, self._opened_on_the_way, self._closed_by_user = {}, set(), set()
                self.refold()
                self.select([])
                self.bring_into_sight([])
            if self._shown_positions != self._positions():
                self._shown_positions, self._follows, self.peek = self._positions(), True, Peek()
                self._keep_in_sight()

    def _keep_in_sight(self) -> None:
        """Open the way to the current op, unless the user closed it. What was opened for earlier ops closes then."""
        if self.debugger.closed or self._gait == "run":
            return
        ran = [(each, each.debugger.node) for each in self.progresses]
        self.bring_into_sight([self._open_way(progress, node) for progress, node in ran if node is not None])

    def _open_way(self, progress: Progress, node: Node) -> Part:
        """Gives the part that is to be in sight."""
        viewpoint, part = self.viewpoint, progress.part(node)
        hidden = [box for box in part.ancestors() if box.children and box.parent and box not in viewpoint.opened]
        if progress.debugger.error is None and (part.kind == "attached" or self._closed_by_user.intersection(hidden)):
            return viewpoint.shown_as(part)
        if hidden:
            left = {box for box in self._opened_on_the_way if progress.box.holds(box) and not box.holds(part)}
            for box in left:
                viewpoint.close(box)
            nearby = self._closed_near(part)
            viewpoint.opened.update(dict.fromkeys(nearby))
            self._opened_on_the_way = (self._opened_on_the_way - left).union(hidden, nearby)
        return part

    def _closed_near(self, part: Part) -> list[Part]:
        """The closed boxes in the largest small box around a part. With them open, the next steps keep the picture."""
        small = [box for box in part.ancestors() if box.parent is not None and box.size <= _NEARBY_OPS]
        inside = self.viewpoint.outline.inside(max(small, key=lambda box: box.count)) if small else ()
        return [
            box
            for box in inside
            if box.children
            and box not in self.viewpoint.opened
            and not any(each.dull or each in self._closed_by_user for each in (box, *box.ancestors()))
        ]

    def _set_selected(self, parts: Sequence[Part]) -> None:
        super()._set_selected(parts)
        self._follows = not parts

    # Actions.

    def do_toggle(self, id: int | None = None) -> None:
        before = set(self.viewpoint.opened)
        super().do_toggle(id)
        after = set(self.viewpoint.opened)
        self._closed_by_user = (self._closed_by_user | before) - after
        for box in after - before:
            self._opened_on_the_way.difference_update((box, *box.ancestors()))

    def do_untidy(self) -> None:
        self._opened_on_the_way, self._closed_by_user = set(), set()
        super().do_untidy()

    def do_seek(self, value: int) -> None:
        self.debugger.seek(value)

    def do_move(self, by: int) -> None:
        self.do_seek(max(0, self.debugger.position + by))

    def _drive(self, gait: str, move: Callable[[float], None]) -> None:
        """Make a move for as long as one action may take. If it is paused by then, the page asks for more of it."""
        self._gait, self._driving = gait, True
        try:
            move(_BURST_SECONDS if gait == "run" else 0)
        finally:
            self._driving = False
            if self.debugger.closed or not any(run.paused for run in self._runs()):
                self.do_pause()

    def do_run(self, move: str) -> None:
        self._drive("run", lambda seconds: _MOVES[move](self.debugger, seconds=seconds))

    def do_run_to(self, node: str | None = None) -> None:
        if (name := node or self._selected_op()) is None:
            raise ArgumentError("Select the node to run to first.")
        run = (self._subject() if node else self._progress_of(self.selected[0])).debugger
        self._drive("run", lambda seconds: run.run_to(name, seconds=seconds))
        if run.done and run.node and name not in words_for(run.node):
            raise Error(f"The run ended without running {name}.")

    def do_play(self, speed: int | None = None) -> None:
        self._speed = speed or self._speed
        self._drive("play", lambda seconds: self.debugger.play(self._speed, seconds=seconds))

    def do_go_on(self) -> None:
        if self._gait:
            run = next((run for run in self._runs() if run.paused), self.debugger)
            self._drive(self._gait, lambda seconds: run.go_on(seconds=seconds))

    def do_pause(self) -> None:
        self._gait = ""
        self._keep_in_sight()

    def _selected_op(self) -> str | None:
        nodes = (part.node for part in self.selected if part.node is not None)
        return next((breakpoint_at(node) for node in nodes if node.op not in SOURCE_OPS), None)

    def do_break(self, on: str | None = None) -> None:
        """Set or clear a breakpoint, by default at the selected node, or else at the one that ran last."""
        run = self._subject().debugger
        if on in toolbar.EVENTS:
            run = next((each for each in self._runs() if on in each.breakpoints), self.debugger)
        elif not on and (on := self._selected_op()):
            run = self._progress_of(self.selected[0]).debugger
        if on := on or (breakpoint_at(run.node) if run.node else None):
            _switch_breakpoint(run, on)

    def do_break_at(self, id: int) -> None:
        part = self.viewpoint.outline.parts[id]
        if part.node is not None and part.node.op not in SOURCE_OPS:
            _switch_breakpoint(self._progress_of(part).debugger, breakpoint_at(part.node))

    def do_add_break(self, typed: str) -> None:
        """An op may be typed as the picture writes it."""
        word, nodes = typed.strip(), (node for run in self._runs() for node in run.graph.nodes())
        with warnings.catch_warnings(action="error"):  # or nobody would see that it never stops
            self.debugger.break_on(next((node.op for node in nodes if text.op_label(node) == word), word))

    def do_unbreak(self, number: int | None = None) -> None:
        held = [(run, each) for run in self._runs() for each in run.breakpoints]
        for run, each in held if number is None else held[number : number + 1]:
            run.clear_breakpoints(each)

    def do_run_next(self, task: str, side: int = 0) -> None:
        self._runs()[side].run_next(task)

    def do_edit(self, value: str, typed: str) -> None:
        at, new = parse_value(typed)
        self._subject().debugger.edit(value, new, at=at)
        self.do_peek(before_edit=None)

    def do_undo_edit(self) -> None:
        self.debugger.undo_edit()
        self.do_peek(before_edit=None)

    def do_restart(self, executor: str, side: int = 0) -> None:
        self._runs()[side].restart(executor)

    def do_schedule(self, typed: str) -> None:
        self.debugger.restart(schedule=parse_schedule(typed))

    def do_save_schedule(self) -> None:
        self.offer(f"{self.debugger.graph.name}.schedule.json", json.dumps(self.debugger.schedule).encode())

    def do_close(self) -> None:
        self.debugger.close()
        gc.collect()

    # The page.

    def page(self) -> Page:
        debugger = self.debugger
        if debugger.closed:
            return Page(
                [strong("Closed."), " This debugger has freed its recording. Call jit.debug for a new one."],
                keys=self.canvas_keys(),
                right=self.inspect(self.selected[0]) if self.selected else [],
            )
        page = self._open_page()
        timer = menus.timer(action("go_on") if self._gait == "play" else None, 1 / self._speed)
        page.controls = [*page.controls, timer, *self.canvas_controls()]
        page.keys = [*page.keys, *self.canvas_keys()]
        page.position, page.then = debugger.position, action("go_on") if self._gait == "run" else None
        return page

    def _open_page(self) -> Page:
        """What the page says of a debugger that is not closed."""
        debugger, moment, moving = self.debugger, Moment(self.debugger), bool(self._gait)
        length, task_count = self._length(self.progresses[0], moment), self._task_count(debugger)
        has_forks, selected = any(self._forks), self._selected_op()
        return Page(
            headline(moment),
            tone="bad" if debugger.error or (debugger.done and moment.failure) else "",
            controls=toolbar.controls(moment, length=length, moving=moving, has_forks=has_forks, selected=selected),
            keys=toolbar.keys(moving=moving),
            legend=self._legend(moment, has_lanes=task_count > 1),
            right=self._inspector(moment),
            bottom=[lanes(moment, task_count, length)] if task_count > 1 else [],
        )

    def _task_count(self, run: Debugger) -> int:
        """How many tasks a run is expected to have."""
        return 1 + self._forks[self._runs().index(run)] + len(run.chains or ())

    @staticmethod
    def _length(progress: Progress, moment: Moment) -> int:
        """How many ops a run has. Until it has ended that is a guess, with room to go on."""
        known = len(progress.debugger.steps)
        if all(task.ended is not None for task in moment.tasks.values()):
            return known
        return max(known + 1, progress.op_count)

    def _legend(self, moment: Moment, has_lanes: bool) -> list[Data]:
        states = ["done", *(["pending", "suspended"] if has_lanes else []), *(["failed"] if moment.failure else [])]
        return [
            panels.legend("▶", "just ran", style.BLUE),
            *([panels.legend("▷", "an op folded into it just ran", style.BLUE)] if self.tidy else []),
            *(panels.legend(GLYPHS[state], state, style.STATE_HUES.get(state, "")) for state in states),
            *self._change_legend(),
            panels.legend("", "faded: has not run"),
            *([panels.legend("", "lanes: stepped order, not times")] if has_lanes else self.fold_legend()),
        ]

    def _change_legend(self) -> list[Data]:
        runs = self._runs()
        return [
            *([panels.legend(BREAKPOINT, "breakpoint")] if any(run.breakpoints for run in runs) else []),
            *([panels.legend(EDITED, "edited", style.AMBER)] if any(run.edits for run in runs) else []),
        ]

    def _inspected_part(self) -> Part | None:
        if self.selected and not self._follows:
            return self.selected[0]
        progress = self._subject()
        return progress.part(progress.debugger.node) if progress.debugger.node else None

    def inspected(self) -> tuple[str, Any]:
        progress, part = self._subject(), self._inspected_part()
        assert part is not None
        if part.node is not None and (failure := progress.failure(part.node)) is not None:
            return "input", progress.debugger.at(failure).inputs
        shown = [part.value] if part.value is not None else part.node.outputs if part.node else []
        held = shown_values(progress.debugger, shown, self.peek)
        return shown[min(self.peek.item, len(shown) - 1)].name, held if held[1:] else held[0]

    def _inspector(self, moment: Moment) -> list[Data | None]:
        """`moment` is that of the subject."""
        progress = self._subject()
        details = self._details(progress, moment)
        if (part := self._inspected_part()) is None:
            return details.of_start()
        if part.value is not None:
            return details.of_value(part, part.value)
        if part.node is None or part.node.op in SOURCE_OPS:
            return [*inspector.describe(part, progress.outline, self.peek), *details.of_tasks()]
        return details.of_op(part, part.node, progress.failure(part.node))

    def _details(self, progress: Progress, moment: Moment) -> Details:
        run = progress.debugger
        key = progress.box, run.executor, run.done  # a plan that is measured on this run is whole only at its end
        if key not in self._plans:
            self._plans[key] = run.memory_plan
        return Details(moment, progress.outline, self.peek, self._plans[key])


def _switch_breakpoint(run: Debugger, word: str) -> None:
    (run.clear_breakpoints if word in run.breakpoints else run.break_on)(word)
