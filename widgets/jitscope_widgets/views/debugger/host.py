"""The base of the views that have a "Debug here" button, which opens a debugger below them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.checks.debugging.beside import debug_beside
from jitscope.checks.trials.generate import can_generate
from jitscope.ir.graph import SOURCE_OPS, Graph, Node
from jitscope.stepping.debugger import Debugger
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, action
from jitscope_widgets.frame.view import View
from jitscope_widgets.views.debugger.beside import view_of_debugger


class DebuggerHost(View):
    """A subclass gives `debugger_here()`, and puts `debug_button()` on its page."""

    debugger: Debugger | None = None  # the one that "Debug here" opened

    def debugger_here(self) -> Debugger:
        raise NotImplementedError

    def debug_controls(self, obstacle: str) -> list[Data]:
        """The button, for a toolbar. A view that has it in its inspector gives none."""
        return [self.debug_button(obstacle)]

    def debug_button(self, obstacle: str = "") -> Data:
        """With an `obstacle`, the button is disabled and says why."""
        is_open, hint = self.guest is not None, obstacle or "Open or close a debugger, below"
        return panels.button("Debug here", action("debug"), pressed=is_open, hint=hint, enabled=is_open or not obstacle)

    def do_debug(self) -> None:
        if self.guest is None:
            self.report("Running up to the node")
            self.debugger = self.debugger_here()
            self.guest = view_of_debugger(self.debugger)
            self._guest = self.guest.model_id
        else:
            self._close_debugger()

    def _close_debugger(self) -> None:
        if self.guest is not None:
            self._guest = ""
            self.guest.close()
            self.guest = self.debugger = None

    def close(self) -> None:
        self._close_debugger()
        super().close()


def debug_change(
    graphs: Sequence[Graph], nodes: Sequence[Sequence[Node]], inputs: Any = None, *, stages: bool = False
) -> Debugger:
    """Two graphs in step, just after the `nodes` of each in which they differ. With none, where the runs part."""
    with np.errstate(all="ignore"):  # the view shows what NumPy would warn of
        debugger = debug_beside(graphs, (inputs, None), stages=stages)
    for run, changed in zip(debugger.runs[::-1], nodes[::-1], strict=True):
        ids = {each.id for node in changed for each in (node.output.users() if node.op in SOURCE_OPS else [node])}
        if last := [node for node in run.graph.nodes() if node.id in ids][-1:]:
            with warnings.catch_warnings(action="ignore"):  # that it never ran, which the picture shows
                run.run_to(last[0])
            if debugger.is_within_step:
                debugger.step()
            return debugger
    debugger.seek_difference()
    return debugger


def lack_of_inputs(graph: Graph) -> str:
    """Why no inputs can be made up for a graph, or "" if they can."""
    for value in graph.inputs:
        if not can_generate(value.type) and value.name not in graph.defaults and value.name not in graph.stars:
            return f"The input {value.name!r} has no type to make up values from. Call jit.debug(a, inputs, beside=b)."
    return ""
