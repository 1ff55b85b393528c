"""The panels about tasks: the stack, the futures and the chains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from jitscope.draw.outline.parts import Outline
from jitscope.draw.render import text
from jitscope.ir.graph import Node, Value
from jitscope.stepping.cursor import FutureState
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, muted
from jitscope_widgets.inspector import nodes as inspector
from jitscope_widgets.views.debugger.moment import Moment
from jitscope_widgets.views.debugger.progress import GLYPHS

_LISTED = 8
_URGENCY = ("failed", "running", "suspended", "pending", "done")


def _link(outline: Outline, node: Node, label: str) -> Span:
    return inspector.link_to(outline.of_node[(), node], label)


def _state(state: str, words: str = "") -> Span:
    return panels.span(f"{GLYPHS[state]} {words or state}", state)


def _run_next(moment: Moment, path: str) -> Span:
    return panels.span("run next", "offer", offer) if (offer := moment.offer(path)) else ""


def _tally(heading: str, states: list[str]) -> str:
    counts = ", ".join(f"{count:,} {state}" for state, count in Counter(states).items())
    return f"{heading} · {counts}" if len(states) > _LISTED else heading


def stack(moment: Moment, outline: Outline) -> Data | None:
    """The calls, loops, branches and forks around the op that ran last, outermost first."""
    crumbs: list[Span] = []
    scopes: list[str] = []
    for frame in moment.debugger.stack:
        scopes += [frame.name] if frame.kind == "call" else []
        words = {"call": frame.name, "fork": f"fork {frame.name}".replace("fork fork", "fork")}.get(
            frame.kind, frame.kind
        )
        words += "" if frame.turn is None else f", turn {frame.turn + 1:,}"
        part = outline.named.get("/".join(scopes) if frame.kind == "call" else frame.name)
        crumbs += [muted(" › "), inspector.link_to(part, words) if part and part.children else words]
    return {**panels.line(moment.debugger.graph.name, *crumbs), "heading": "Stack"} if crumbs else None


def futures(moment: Moment, outline: Outline, brief: Callable[[Value], str]) -> Data | None:
    """Each future with its device, its state, and who waits for it or else what it gave."""

    def row(future: FutureState) -> list[Span]:
        name, waiters = moment.names[future.task], [moment.names[task] for task in future.waiters]
        remark = f"{', '.join(waiters[:3])} wait{'s' if len(waiters) == 1 else ''}" if waiters else ""
        if future.state == "done" and name == future.name and not waiters:
            remark = ", ".join(map(brief, future.node.blocks[0].outputs))
        offer = _run_next(moment, future.task)
        return [
            _link(outline, future.node, name),
            moment.device(future.task),
            _state(future.state),
            muted(remark),
            offer,
        ]

    every = list(moment.futures.values())
    urgent = sorted(every, key=lambda future: (not future.waiters, _URGENCY.index(future.state)))
    listed = every if len(every) <= _LISTED else urgent[:_LISTED]
    table = panels.table(_tally("Futures", [future.state for future in every]), map(row, listed))
    return table and {**table, "more": len(every) - len(listed), "flowing": True}


def chains(moment: Moment, outline: Outline) -> Data | None:
    """The parallel executor's chains that are running or could start."""
    if not (every := moment.debugger.chains):
        return None
    rows: list[list[Span]] = []
    states = []
    for chain in every:
        path = f"main/chain{chain.number}"
        state = moment.state(moment.tasks[path]) if path in moment.tasks else ""
        states.append({"": "blocked", "pending": "ready"}.get(state, state))
        if state not in ("", "done"):
            ops = text.op_label(chain[0]) + (f" +{len(chain) - 1:,}" if len(chain) > 1 else "")
            offer = _run_next(moment, path)
            rows.append([_link(outline, chain[0], moment.names[path]), _state(state, states[-1]), muted(ops), offer])
    counts = ", ".join(f"{count:,} {state}" for state, count in Counter(states).items())
    table = panels.table(f"Chains · {counts}", rows, limit=_LISTED)
    return {**table, "flowing": True} if table else {**panels.line(muted(counts)), "heading": "Chains"}
