"""The inspector of a stepped run: a node's values at this position, and what can be done with it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from jitscope.base.words import format_bytes
from jitscope.devices import device_of
from jitscope.draw.outline.parts import Outline, Part
from jitscope.draw.render import text
from jitscope.ir.graph import Node, Value
from jitscope.runtime.static.memory import MemoryPlan
from jitscope.stepping.breakpoints import breakpoint_at
from jitscope.stepping.debugger import Debugger
from jitscope_widgets.frame import menus, panels
from jitscope_widgets.frame.panels import Data, Span, action, muted, strong
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.inspector import values
from jitscope_widgets.inspector.arena import arena_section
from jitscope_widgets.inspector.values import Peek
from jitscope_widgets.views.debugger import tasks
from jitscope_widgets.views.debugger.moment import Moment
from jitscope_widgets.views.debugger.progress import EDITED


def device_around(node: Node | None, default: str) -> str:
    """The device of a fork, or of the innermost fork around another node."""
    while node is not None and not (node.op == "fork" and node.attrs.get("device")):
        node = node.parent
    return default if node is None else node.attrs["device"]


def _before_edit(number: int | None) -> Data:
    return action("peek", before_edit=number)


def shown_values(debugger: Debugger, outputs: Sequence[Value], peek: Peek) -> tuple[Any, ...]:
    """What some values hold now. One may show as it was before an edit."""
    old = {edit.value: edit.old for number, edit in enumerate(debugger.edits) if number == peek.before_edit}
    return tuple(old[value] if value in old else debugger.value(value.name) for value in outputs)


class Details:
    def __init__(self, moment: Moment, outline: Outline, peek: Peek, plan: MemoryPlan | None) -> None:
        self.moment, self.debugger = moment, moment.debugger
        self.outline, self.peek, self.plan = outline, peek, plan

    def of_start(self) -> list[Data | None]:
        hint = muted("Press Step, or →, to run one op. Click a node to see its value, or twice for a breakpoint.")
        return [panels.title(strong(self.debugger.graph.name)), panels.line(hint), self.inputs(), *self.of_tasks()]

    def inputs(self) -> Data | None:
        parts = ((value, self.outline.named.get(f"%{value.name}")) for value in self.debugger.graph.inputs)
        rows = (
            [inspector.link_to(part, value.name) if part else value.name, muted(self._brief(value))]
            for value, part in parts
        )
        return panels.table("Inputs", rows)

    def of_value(self, part: Part, value: Value) -> list[Data | None]:
        commands = self._edit_link([value])
        return [*self._results(part.label, [value], part), *self._commands(commands, [value]), *self.of_tasks()]

    def of_op(self, part: Part, node: Node, failure: int | None) -> list[Data | None]:
        """`failure` is the position at which the node failed, if its latest run did."""
        debugger, label = self.debugger, text.op_label(node)
        failed = failure is not None
        editable = [] if failed or node.op == "fork" else node.outputs

        def switch(on: str, words: str, undo: str) -> Span:
            return panels.span(undo if on in debugger.breakpoints else words, on_click=action("break", on=on))

        commands = [switch(breakpoint_at(node), "Break here", "Clear breakpoint")]
        commands.append(switch(node.op, f"Break on each {label}", f"Clear on each {label}"))
        if node is not debugger.node:
            commands.append(panels.span("Run to here", on_click=action("run_to", node=node.name)))
        if failure == debugger.position and node.inputs:
            editable = [node.inputs[min(self.peek.item, len(node.inputs) - 1)]]
        if failure is None:
            outcome = self._results(label, node.outputs, part)
        else:
            outcome = self._failure(label, part, node, debugger.at(failure))
        return [
            *outcome,
            *self._commands([*commands, *self._edit_link(editable)], editable),
            inspector.source(node.source),
            *self.of_tasks(),
            *self._arena(node),
            None if failed else panels.table("Inputs", self._input_rows(part, node, debugger)),
            *inspector.introduce(part, self.peek),
        ]

    def of_tasks(self) -> list[Data | None]:
        moment, outline = self.moment, self.outline
        return [
            tasks.futures(moment, outline, self._brief),
            tasks.chains(moment, outline),
            tasks.stack(moment, outline),
        ]

    def _brief(self, value: Value) -> str:
        return values.brief(self.debugger.value(value.name)) if self.debugger.has_value(value.name) else "not computed"

    def _results(self, label: str, outputs: Sequence[Value], part: Part) -> list[Data | None]:
        debugger = self.debugger
        if not outputs:
            return [panels.title(strong(label))]
        name = text.clip(", ".join(f"%{text.short_name(value.name)}" for value in outputs), 30)
        head: list[Span] = [strong(label), muted(f" → {name}" if part.node else "")]
        if not all(debugger.has_value(value.name) for value in outputs):
            return [panels.title(*head), panels.line(muted("Not computed at this position."))]
        if part.node is not None and part.node.op == "fork":
            return [panels.title(*head, muted(" · future"))]
        results = shown_values(debugger, outputs, self.peek)
        held = results[0] if len(results) == 1 else results
        device = device_of(held)
        name = device_around(part.node, debugger.device) if device is None else device.name
        facts = muted(f" · {values.kind(held)} · {text.device_label(name)}")
        return [panels.title(*head, facts), *self._edit_notes(outputs), *values.sections(held, self.peek)]

    def _edit_notes(self, outputs: Sequence[Value]) -> Iterator[Data]:
        for number, edit in enumerate(self.debugger.edits):
            if edit.value in outputs and edit.position <= self.moment.position:
                mark = panels.span(f"{EDITED} Edited at step {edit.position:,}.", "suspended")
                if self.peek.before_edit == number:
                    words, switch = " These are the old numbers. ", panels.span("Show new", "", _before_edit(None))
                else:
                    words = f" Before that: {values.in_short(edit.old)} "
                    switch = panels.span("Show old", "", _before_edit(number))
                yield {**panels.line(mark, words, switch), "exported": panels.line(mark)}

    def _failure(self, label: str, part: Part, node: Node, then: Debugger) -> list[Data | None]:
        """The error, and one of the inputs that led to it. `then` stands where the node failed."""
        inputs = then.inputs
        lines = ((line, "removed") for line in str(then.error).partition("\n  ")[0].split("\n"))
        when = "" if then.position == self.moment.position else f" at step {then.position:,}"
        chosen = min(self.peek.item, len(inputs) - 1)
        rows = (
            [*row, muted("shown") if at == chosen else panels.span("show", on_click=action("peek", item=at, along=[]))]
            for at, row in enumerate(self._input_rows(part, node, then))
        )
        return [
            panels.title(strong(label), muted(f" failed{when}")),
            {**panels.code("", lines), "wrap": True},
            panels.table("Inputs", rows),
            *(values.sections(inputs[chosen], self.peek._replace(item=0)) if inputs else []),
        ]

    def _input_rows(self, part: Part, node: Node, debugger: Debugger) -> list[list[Any]]:
        if node is debugger.node:
            briefs = [values.brief(held) for held in debugger.inputs]  # as they were before a write in place
        else:
            briefs = [self._brief(value) for value in node.inputs]
        links = (inspector.value_link(value, part, self.outline) for value in node.inputs)
        return [[link, muted(brief)] for link, brief in zip(links, briefs, strict=True)]

    def _edited(self, outputs: Sequence[Value]) -> Value | None:
        """The value that shows, if it has been computed."""
        value = outputs[min(self.peek.item, len(outputs) - 1)] if outputs else None
        return value if value is not None and self.debugger.has_value(value.name) else None

    def _edit_link(self, outputs: Sequence[Value]) -> list[Span]:
        on_click = action("peek", editing=not self.peek.editing)
        return [panels.span("Edit", "strong" if self.peek.editing else "", on_click)] if self._edited(outputs) else []

    def _commands(self, links: list[Span], outputs: Sequence[Value]) -> list[Data | None]:
        line = panels.line(*[each for link in links for each in (muted(" · "), link)][1:]) if links else None
        if not self.peek.editing or (value := self._edited(outputs)) is None:
            return [line]
        field = menus.field("New value", action("edit", value=value.name), "0, nan, [1, 2] or [0, 3:] = 1")
        return [line, {**field, "takesFocus": True}]

    def _arena(self, node: Node) -> list[Data | None]:
        """The arena of the task that a node runs in, at that node's place in it."""
        fork = node.parent
        while fork is not None and fork.op != "fork":
            fork = fork.parent
        arena = next((each for each in self.plan.arenas if each.fork is fork), None) if self.plan else None
        if arena is None or not arena.blocks:
            return []
        sizes = f"{format_bytes(arena.arena_bytes)}, {format_bytes(arena.unplanned_bytes)} without reuse"
        chart = arena_section(
            arena,
            lambda block: action("go", id=self.outline.of_node[(), block.node].id),
            chosen={node},
            now=next((block.start for block in arena.blocks if block.node is node), None),
            height=64,
        )
        return [{**panels.line(muted(sizes)), "heading": f"Arena of {fork.name}" if fork else "Arena"}, chart]
