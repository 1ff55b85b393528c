"""The debugger's controls and keys. The usual moves are buttons, and the rest is in three menus."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from jitscope.base.words import plural
from jitscope.draw.render import text
from jitscope.runtime.executors import EXECUTORS
from jitscope.stepping.breakpoints import DIFFERENCE
from jitscope.stepping.debugger import Debugger
from jitscope.stepping.paired import PairedDebugger
from jitscope_widgets.frame import menus, panels
from jitscope_widgets.frame.panels import Data, action, muted
from jitscope_widgets.views.debugger.moment import Moment
from jitscope_widgets.views.debugger.progress import BREAKPOINT, EDITED

SPEEDS = (1, 3, 10, 30)
EVENTS = {"nonfinite": "NaN or inf", "fork_start": "A fork's start", "fork_end": "A fork's end"}
EVENTS[DIFFERENCE] = "Where the runs part"
_RECENT_PICKS, _RECENT_RUNS = 500, 8
BACK, STEP = action("move", by=-1), action("move", by=1)
_CLOSE = menus.items("", [menus.item("Close the debugger", action("close"), note="frees its recording")])


def _run(move: str) -> Data:
    return action("run", move=move)


def controls(moment: Moment, *, length: int, moving: bool, has_forks: bool, selected: str | None) -> list[Data]:
    debugger = moment.debugger
    ahead, behind = not debugger.done, debugger.position > 0
    flags = [(edit.position, EDITED, f"%{edit.name} was edited at step {edit.position:,}") for edit in debugger.edits]
    return [
        panels.button("Back", BACK, face="◀ Back", hint="One op back (←)", enabled=behind),
        panels.button("Step", STEP, face="Step ▶", hint="One op on (→)", primary=True, enabled=ahead),
        panels.button("Over", _run("over"), hint="Through all of the next call, branch or loop (n)", enabled=ahead),
        panels.button("Out", _run("out"), hint="To the end of this call, branch, loop or fork (o)", enabled=ahead),
        _continue(moving, ahead),
        _more_moves(ahead, behind, selected),
        panels.slider("Position", "seek", debugger.position, length, flags),
        *([panels.button("Undo edit", action("undo_edit"), face=f"Undo {EDITED}", hint=flags[-1][2])] if flags else []),
        _breakpoints([debugger], has_forks),
        _setup(moment),
    ]


def paired_controls(debugger: PairedDebugger, *, moving: bool, has_forks: bool, selected: str | None) -> list[Data]:
    """Those of two runs in step. The slider's length is the comparison's count of steps, until both have ended."""
    runs, strides, number = debugger.runs, debugger.strides, debugger.step_number
    ahead, behind = not all(run.done for run in runs), any(debugger.positions)
    length = max(strides.expected_count, number + 1) if ahead else number
    flags = [
        (at, "≠", f"The runs part at step {at:,}")
        for at, x in enumerate(strides.known[: number + 1])
        if x.is_difference
    ]
    edited = debugger.last_edited
    undo = f"%{edited.edits[-1].name} was edited in the {('first', 'second')[edited.side]} run" if edited else ""
    may_part = edited is not None or not strides.pairing.agrees
    hint = "To where the runs first part, and then to the next such step (x)" if may_part else "The runs do not part"
    return [
        panels.button("Back", BACK, face="◀ Back", hint="To the pair of values before (←)", enabled=behind),
        panels.button("Step", STEP, face="Step ▶", hint="To the next pair of values (→)", primary=True, enabled=ahead),
        panels.button("To the difference", action("difference"), face="To ≠", hint=hint, enabled=may_part),
        _continue(moving, ahead),
        _more_moves(ahead, behind, selected, "step"),
        panels.slider("Position", "seek", number, length, flags),
        *([panels.button("Undo edit", action("undo_edit"), face=f"Undo {EDITED}", hint=undo)] if undo else []),
        _breakpoints(runs, has_forks),
        _paired_setup(debugger),
    ]


def _continue(moving: bool, ahead: bool) -> Data:
    if moving:
        return panels.button("Pause", action("pause"), pressed=True)
    return panels.button("Continue", _run("resume"), hint="To a breakpoint, an error or the end (c)", enabled=ahead)


def keys(*, moving: bool) -> list[Data]:
    pause = action("pause") if moving else None
    return [
        panels.key("ArrowRight", STEP, "step"),
        panels.key("ArrowLeft", BACK, "step back"),
        panels.key("n", _run("over"), "step over a call, a branch or a loop"),
        panels.key("o", _run("out"), "step out of a call, a branch, a loop or a fork"),
        panels.key("c", pause or _run("resume"), "continue to a breakpoint, an error or the end; or pause"),
        panels.key("C", pause or _run("resume_back"), "continue back to a breakpoint, an error or the start"),
        panels.key("p", pause or action("play"), "play, or pause"),
        panels.key("r", action("run_to"), "run to the selected node"),
        panels.key("Home", action("seek", value=0), "go to the start"),
        panels.key("b", action("break"), "set or clear a breakpoint at the selected node; so does a double click"),
    ]


def _more_moves(ahead: bool, behind: bool, selected: str | None, unit: str = "op") -> Data:
    moves = [
        menus.item("Continue back", _run("resume_back") if behind else None, note="C"),
        menus.item("Run to the selected node", action("run_to") if selected else None, note="r"),
        menus.item("Go to the start", action("seek", value=0) if behind else None, note="Home"),
    ]
    speeds = (
        menus.item(f"{plural(speed, unit)} a second", action("play", speed=speed) if ahead else None)
        for speed in SPEEDS
    )
    return menus.menu("More moves", "", [menus.items("", moves), menus.items("Play", speeds)])


def _breakpoints(runs: Sequence[Debugger], has_forks: bool) -> Data:
    held = [each for run in runs for each in run.breakpoints]
    offered = {"nonfinite": True, "fork_start": has_forks, "fork_end": has_forks, DIFFERENCE: len(runs) > 1}
    events = (
        menus.item(words, action("break", on=event), chosen=event in held, stays=True)
        for event, words in EVENTS.items()
        if offered[event] or event in held
    )
    others = (
        menus.item(
            text.clip_start(each, 34)
            if isinstance(each, str)
            else f"where {getattr(each, '__name__', 'a test')} holds",
            action("unbreak", number=number),
            chosen=True,
            stays=True,
        )
        for number, each in enumerate(held)
        if not (isinstance(each, str) and each in EVENTS)
    )
    sections = [
        menus.items("Stop at", [*events, *others]),
        menus.field("Add a breakpoint", action("add_break"), "an op, or a node's name"),
        menus.items("", [menus.item("Remove all", action("unbreak"))] if held else []),
    ]
    return menus.menu("Breakpoints", f"{BREAKPOINT} {len(held) or ''}".strip(), sections, marked=bool(held))


def _setup(moment: Moment) -> Data:
    debugger = moment.debugger
    sections = [
        _executors("Start again on an executor", debugger, 0),
        {**panels.line(muted(_recent_order(moment))), "heading": "Schedule"},
        menus.field("Start again by a schedule", action("schedule"), "a seed, or a saved order"),
        menus.items("", [menus.item("Save this order", action("save_schedule"))]),
        _CLOSE,
    ]
    return menus.menu("Executor and schedule", debugger.executor, sections)


def _paired_setup(debugger: PairedDebugger) -> Data:
    first, second = debugger.runs
    sections = [
        _executors("Start again, with the first run on", first, 0),
        _executors("With the second run on", second, 1),
        menus.field("Start again by a schedule", action("schedule"), "a seed"),
        _CLOSE,
    ]
    return menus.menu("Executor and schedule", "Setup", sections)


def _executors(heading: str, run: Debugger, side: int) -> Data | None:
    items = (menus.item(x, action("restart", executor=x, side=side), chosen=x == run.executor) for x in EXECUTORS)
    return menus.items(heading, items)


def _recent_order(moment: Moment) -> str:
    """Which tasks ran the latest ops."""
    first = max(0, moment.position - _RECENT_PICKS)
    steps = moment.debugger.steps[first : moment.position]
    runs = [(task, len(list(run))) for task, run in itertools.groupby(step.task for step in steps)]
    words = [moment.names[task] + (f" × {count}" if count > 1 else "") for task, count in runs[-_RECENT_RUNS:]]
    if first or len(runs) > _RECENT_RUNS:
        words.insert(0, "…")
    return " → ".join(words) or "No op has run yet."
