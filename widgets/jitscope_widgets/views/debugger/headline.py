"""The sentence that says where a run stands."""

from __future__ import annotations

from jitscope.base.words import plural
from jitscope.draw.render import text
from jitscope.stepping.run import Step
from jitscope_widgets.frame.panels import Span, span, strong
from jitscope_widgets.inspector import values
from jitscope_widgets.views.debugger.moment import Moment
from jitscope_widgets.views.debugger.progress import EDITED


def headline(moment: Moment) -> list[Span]:
    """Edits come right after the first words, since a long sentence is cut at its end."""
    lead, *rest = _state(moment)
    names = list(dict.fromkeys(f"%{edit.name}" for edit in moment.debugger.edits if edit.position <= moment.position))
    if not names:
        return [lead, *rest]
    edited = span(f" {EDITED} With {text.clip(', '.join(names), 40)} edited.", "suspended")
    return [lead, *rest, edited] if moment.debugger.done and moment.failure is None else [lead, edited, *rest]


def _state(moment: Moment) -> list[Span]:
    debugger, step, names = moment.debugger, moment.step, moment.names
    lead = strong(f"Step {moment.position:,}.")
    if step is not None and step.error is not None:
        cause = step.error.__cause__
        why = text.clip(f"{type(cause).__name__}: {cause}".partition("\n")[0], 300)
        return [lead, " ", strong(text.op_label(step.node)), f" failed. {why}"]
    futures = moment.futures.values()
    done = sum(future.state == "done" for future in futures)
    verb = "is" if done == 1 or len(futures) == 1 else "are"
    tally = f" {done:,} of {plural(len(futures), 'future')} {verb} done." if futures else ""
    if debugger.done:
        ops = plural(moment.position, "op")
        if moment.failure is not None:
            return [strong("Failed"), f" after {ops}. {text.clip(str(moment.failure).splitlines()[0], 300)}"]
        return [strong("Finished"), f" after {ops}. The result is ", strong(values.brief(debugger.result)), f".{tally}"]
    if step is None:
        where = f" stands before its first op, with the {debugger.executor} executor on {moment.device('main')}."
        return [strong("Ready."), " ", strong(text.clip(debugger.graph.name, 60)), where]
    waited = next((future for future in futures if future.waiters and future.state != "done"), None)
    waiting = f"; {names[waited.waiters[0]]} waits for {names[waited.task]}" if waited else ""
    return [lead, " ", *_deed(moment, step), f"{waiting}.{tally}"]


def _deed(moment: Moment, step: Step) -> list[Span]:
    node, name, is_fork = step.node, moment.names[step.task], step.task in moment.futures
    who: list[Span] = ["Fork ", strong(name.removeprefix("fork "))] if is_fork else [name.capitalize()]
    if node.op == "fork":
        child = next(path for path, future in reversed(moment.futures.items()) if future.node is node)
        return [*who, " forked ", strong(moment.names[child]), f" on {moment.device(child)}"]
    device = moment.device(step.task)
    where = f" on {device}" if is_fork or device != "cpu" else f" in {node.scope}" if node.scope else ""
    turn = f", in turn {step.turns[-1] + 1:,}" if step.turns else ""
    return [*who, " ended " if node.blocks else " ran ", strong(text.op_label(node)), where, turn]
