"""The view of a debugger. It has no position of its own: it moves the debugger, and shows where that stands."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from jitscope.analysis.inference import with_input_types
from jitscope.debug.debugger import Debugger, FutureState
from jitscope.draw import style, text
from jitscope.draw.flatten import flatten, is_large
from jitscope.draw.fold import fold
from jitscope.draw.parts import Outline, Part
from jitscope.draw.scene import Mark
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ir.types import type_of
from jitscope.runtime.memory import MemoryPlan, format_bytes
from jitscope_widgets import inspector, lanes, panels, values
from jitscope_widgets.canvas import CanvasView
from jitscope_widgets.panels import Data, Span, action, muted, strong
from jitscope_widgets.progress import BREAKPOINT, GLYPHS, Progress
from jitscope_widgets.values import Peek
from jitscope_widgets.view import Page

_BURST_SECONDS = 0.4  # Continue runs in bursts, between which it shows its progress and can be paused
_LISTED_FUTURES = 8


class DebuggerView(CanvasView):
    def __init__(self, debugger: Debugger) -> None:
        self.debugger = debugger
        self.running = False
        self._forks = sum(node.op == "fork" for node in debugger.graph.nodes())
        self._follows = True  # whether the inspector shows the op that ran last, and not the selection
        self._shown_position = debugger.position
        self._opened_on_the_way: set[Part] = set()
        self._closed_by_user: set[Part] = set()
        self._plans: dict[bool, MemoryPlan | None] = {}
        super().__init__(is_large(debugger.graph))
        self._unsubscribe = debugger.subscribe(self._moved)
        self._keep_in_sight()
        self.publish()

    def close(self) -> None:
        if hasattr(self, "_unsubscribe"):
            self._unsubscribe()
        super().close()

    def outline(self, tidy: bool) -> Outline:
        root = flatten(self.debugger.graph, tidy=tidy)
        self._label_edges(root)
        outline = fold(root)
        for part in outline.parts:
            if part.node is not None and part.node.op == "fork" and not part.node.attrs.get("device"):
                part.label += f" · {self._device_in(part)}"
        self.progress = Progress(self.debugger, outline)
        return outline

    def _label_edges(self, root: Part) -> None:
        """Label edges with the types that follow from this run's inputs, which say more than the graph's own."""
        graph = self.debugger.graph
        typed = with_input_types(graph, tuple(str(type_of(self._read(value))) for value in graph.inputs))
        labels = {
            (old.name, text.type_label(old)): text.type_label(new)
            for old, new in zip(graph.values(), typed.values(), strict=True)
        }
        for part in root.walk():
            part.links = [link._replace(label=labels.get((link.name, link.label), link.label)) for link in part.links]

    def _device_in(self, part: Part) -> str:
        forks = (box.node for box in part.ancestors() if box.node is not None and box.node.op == "fork")
        return next(filter(None, (fork.attrs.get("device") for fork in forks)), self.debugger.device)

    def marks(self, shown: Sequence[Part]) -> Mapping[Part, Mark]:
        return self.progress.marks(shown)

    # Following the debugger.

    def _moved(self) -> None:
        with self.changing():
            if self._shown_position != self.debugger.position:
                self._shown_position, self._follows, self.peek = self.debugger.position, True, Peek()
                self._keep_in_sight()

    def _keep_in_sight(self) -> None:
        """Open the way to the current op, unless the user closed it. What was opened for earlier ops closes then."""
        if self.debugger.node is None or self.running:
            return
        viewpoint, part = self.viewpoint, self.progress.part(self.debugger.node)
        hidden = [box for box in part.ancestors() if box.children and box.parent and box not in viewpoint.opened]
        if self.debugger.error is None and (part.kind == "quiet" or self._closed_by_user.intersection(hidden)):
            part = viewpoint.shown_as(part)
        elif hidden:
            left = {box for box in self._opened_on_the_way if not box.holds(part)}
            for box in left:
                viewpoint.close(box)
            self._opened_on_the_way = (self._opened_on_the_way - left).union(hidden)
        self.bring_into_sight([part])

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
        self.running = False
        self.debugger.seek(value)

    def do_move(self, by: int) -> None:
        self.do_seek(max(0, self.debugger.position + by))

    def do_resume(self) -> None:
        debugger, deadline = self.debugger, time.monotonic() + _BURST_SECONDS

        def is_late(node: Node, outputs: tuple[Any, ...]) -> bool:
            self.running = time.monotonic() > deadline and not debugger.done
            return self.running

        self.running = False
        debugger.breakpoints.append(is_late)  # last, so it is asked only where no breakpoint of the user's holds
        try:
            debugger.resume()
        finally:
            debugger.breakpoints[:] = [each for each in debugger.breakpoints if each is not is_late]

    def do_pause(self) -> None:
        self.running = False
        self._keep_in_sight()

    def do_break(self, on: str | None = None) -> None:
        """Set or clear a breakpoint, by default at the selected node."""
        on = on or next((part.name for part in self.selected if part.node is not None), None)
        if on is not None:
            (self.debugger.clear_breakpoints if on in self.debugger.breakpoints else self.debugger.break_on)(on)

    # The page.

    def page(self) -> Page:
        debugger = self.debugger
        futures, names = debugger.futures, lanes.task_names(debugger.tasks)
        length = self._length()
        back, step = action("move", by=-1), action("move", by=1)
        go = action("pause" if self.running else "resume")
        devices = {future.task: future.device for future in futures}
        return Page(
            self._headline(futures, names),
            tone="bad" if debugger.error or (debugger.done and self._failure()) else "",
            controls=[
                panels.button("Back", back, face="◀ Back", enabled=debugger.position > 0),
                panels.button("Step", step, face="Step ▶", primary=True, enabled=not debugger.done),
                panels.button("Pause" if self.running else "Continue", go, enabled=not debugger.done),
                panels.slider("Position", "seek", debugger.position, length),
                panels.button(
                    "Break on NaN",
                    action("break", on="nonfinite"),
                    face=f"{BREAKPOINT} NaN",
                    hint="Continue stops at a result with NaN or inf",
                    pressed="nonfinite" in debugger.breakpoints,
                ),
                *self.canvas_controls(),
            ],
            keys=[
                panels.key("ArrowRight", step, "step"),
                panels.key("ArrowLeft", back, "step back"),
                panels.key("c", go, "continue to a breakpoint, an error or the end; or pause"),
                panels.key("Home", action("seek", value=0), "go to the start"),
                panels.key("b", action("break"), "set or clear a breakpoint at the selected node"),
                *self.canvas_keys(),
            ],
            legend=self._legend(),
            right=self._inspector(futures, names),
            bottom=[lanes.lanes(debugger, devices, self._forks, length)] if self._forks else [],
            position=debugger.position,
            then=action("resume") if self.running else None,
        )

    def _length(self) -> int:
        """How many ops the run has. Until it has ended that is a guess, with room to go on."""
        known = len(self.debugger.steps)
        if all(task.ended is not None for task in self.debugger.tasks):
            return known
        return max(known + 1, self.progress.op_count)

    def _failure(self) -> BaseException | None:
        return next(filter(None, (task.error for task in self.debugger.tasks)), None)

    def _legend(self) -> list[Data]:
        states = ["done", *(["pending", "suspended"] if self._forks else []), *(["failed"] if self._failure() else [])]
        return [
            panels.legend("▶", "just ran", style.BLUE),
            *([panels.legend("▷", "an op folded into it just ran", style.BLUE)] if self.tidy else []),
            *(panels.legend(GLYPHS[state], state, style.STATE_HUES.get(state, "")) for state in states),
            *([panels.legend(BREAKPOINT, "breakpoint")] if self.debugger.breakpoints else []),
            panels.legend("", "faded: has not run"),
            *([panels.legend("", "lanes: stepped order, not times")] if self._forks else self.fold_legend()),
        ]

    def _headline(self, futures: list[FutureState], names: Mapping[str, str]) -> list[Span]:
        debugger, node = self.debugger, self.debugger.node
        lead = strong(f"Step {debugger.position:,}.")
        if node is not None and debugger.error is not None:
            cause = debugger.error.__cause__
            why = text.clip(f"{type(cause).__name__}: {cause}".partition("\n")[0], 300)
            return [lead, " ", strong(text.op_label(node)), f" failed. {why}"]
        done = sum(future.state == "done" for future in futures)
        verb = "is" if done == 1 or len(futures) == 1 else "are"
        tally = f" {done:,} of {text.plural(len(futures), 'future')} {verb} done." if futures else ""
        if debugger.done:
            ops = text.plural(debugger.position, "op")
            if (failure := self._failure()) is not None:
                return [strong("Failed"), f" after {ops}. {text.clip(str(failure).splitlines()[0], 300)}"]
            return [
                strong("Finished"),
                f" after {ops}. The result is ",
                strong(values.brief(debugger.result)),
                f".{tally}",
            ]
        if node is None:
            where = f" stands before its first op, on the {debugger.executor} executor ({debugger.device})."
            return [strong("Ready."), " ", strong(text.clip(debugger.graph.name, 60)), where]
        step = debugger.steps[debugger.position - 1]
        own = next((future for future in futures if future.task == step.task), None)
        who: list[Span] = ["Fork ", strong(names[step.task])] if own else ["Main"]
        if node.op == "fork":
            child = next(future for future in reversed(futures) if future.node is node)
            did: list[Span] = [" forked ", strong(names[child.task]), f" on {child.device}"]
        else:
            did = [" ended " if node.blocks else " ran ", strong(text.op_label(node))]
            did.append(f" on {own.device}" if own else f" in {node.scope}" if node.scope else "")
            did.append(f", in turn {step.turns[-1] + 1:,}" if step.turns else "")
        waited = next((future for future in futures if future.waiters and future.state != "done"), None)
        waiting = f"; {names[waited.waiters[0]]} waits for {names[waited.task]}" if waited else ""
        return [lead, " ", *who, *did, f"{waiting}.{tally}"]

    def _inspector(self, futures: list[FutureState], names: Mapping[str, str]) -> list[Data | None]:
        debugger = self.debugger
        part = self.progress.part(debugger.node) if debugger.node is not None else None
        if self.selected and not self._follows:
            part = self.selected[0]
        table = self._futures(futures, names)
        if part is None:
            inputs = ([self._link(value), muted(self._brief(value))] for value in debugger.graph.inputs)
            hint = muted("Press Step, or →, to run one op. Click a node to see its value.")
            return [panels.title(strong(debugger.graph.name)), panels.line(hint), panels.table("Inputs", inputs)]
        if part.value is not None:
            return [*self._results(part.label, [part.value], part), table]
        if (node := part.node) is None or node.op in SOURCE_OPS:
            return [*self.inspect(part), table]
        is_set = part.name in debugger.breakpoints
        switch = panels.span("Clear breakpoint" if is_set else "Break here", on_click=action("break", on=part.name))
        return [
            *self._results(text.op_label(node), node.outputs, part),
            inspector.source(node.source),
            table,
            self._inputs(part, node),
            self._arena(node),
            *inspector.introduce(part, self.peek),
            panels.line(switch),
        ]

    def _read(self, value: Value) -> Any:
        return self.debugger.value(value.name)

    def _brief(self, value: Value) -> str:
        return values.brief(self._read(value)) if self.debugger.has_value(value.name) else "not computed"

    def _link(self, value: Value, user: Part | None = None) -> Span:
        outline = self.viewpoint.outline
        if user is not None:
            return inspector.value_link(value, user, outline)
        part = outline.named.get(f"%{value.name}")
        return value.name if part is None else inspector.link_to(part, value.name)

    def _results(self, label: str, outputs: Sequence[Value], part: Part) -> list[Data | None]:
        debugger = self.debugger
        if part.node is debugger.node and debugger.error is not None:
            lines = ((line, "removed") for line in str(debugger.error).split("\n"))
            return [panels.title(strong(label), muted(" failed")), {**panels.code("", lines), "wrap": True}]
        if not outputs:
            return [panels.title(strong(label))]
        name = text.clip(", ".join(f"%{text.short_name(value.name)}" for value in outputs), 30)
        head: list[Span] = [strong(label), muted(f" → {name}" if part.node else "")]
        if not all(debugger.has_value(value.name) for value in outputs):
            return [panels.title(*head), panels.line(muted("Not computed at this position."))]
        if part.node is not None and part.node.op == "fork":
            return [panels.title(*head, muted(" · future"))]
        held = self._read(outputs[0]) if len(outputs) == 1 else tuple(map(self._read, outputs))
        facts = muted(f" · {values.kind(held)} · {self._device_in(part)}")
        return [panels.title(*head, facts), *values.sections(held, self.peek)]

    def _inputs(self, part: Part, node: Node) -> Data | None:
        if node is self.debugger.node:
            briefs = [values.brief(held) for held in self.debugger.inputs]  # as they were before a write in place
        else:
            briefs = [self._brief(value) for value in node.inputs]
        rows = ([self._link(value, part), muted(brief)] for value, brief in zip(node.inputs, briefs, strict=True))
        return panels.table("Inputs", rows)

    def _futures(self, futures: list[FutureState], names: Mapping[str, str]) -> Data | None:
        def row(future: FutureState) -> list[Span]:
            waiters = ", ".join(names[task] for task in future.waiters)
            remark = f"{waiters} waits" if waiters else ""
            if future.state == "done" and names[future.task] == future.name:
                remark = ", ".join(map(self._brief, future.node.blocks[0].outputs))
            state = panels.span(f"{GLYPHS[future.state]} {future.state}", future.state)
            return [
                inspector.link_to(self.progress.part(future.node), names[future.task]),
                future.device,
                state,
                muted(remark),
            ]

        listed = futures if len(futures) <= _LISTED_FUTURES else sorted(futures, key=lambda each: each.state == "done")
        table = panels.table("Futures", map(row, listed[:_LISTED_FUTURES]))
        return table and {**table, "more": max(0, len(futures) - _LISTED_FUTURES)}

    def _arena(self, node: Node) -> Data | None:
        done = self.debugger.done
        if done not in self._plans:  # a plan that is measured on this very run is whole only at its end
            self._plans[done] = self.debugger.memory_plan
        if (plan := self._plans[done]) is None or not plan.arena_bytes:
            return None
        total = f"{format_bytes(plan.arena_bytes)}, {format_bytes(plan.unplanned_bytes)} without reuse"
        own = [block for arena in plan.arenas for block in arena.blocks if block.node is node]
        place = f"{format_bytes(own[-1].size)} at offset {own[-1].offset:,}" if own else "outside the arena"
        return panels.table("Arena", [[muted("in all"), total], [muted("this result"), place]])
