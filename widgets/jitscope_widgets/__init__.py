"""The views of jitscope. `jitscope.show` is the way to them.

All views share one front end, in static/. A view is a Python class that says what the front end shows (panels.py
has the vocabulary) and answers its actions, so a new view needs JavaScript only for a new kind of section.
"""

from __future__ import annotations

import functools
from typing import Any

from jitscope.analysis.chains import Chains
from jitscope.debug.debugger import Debugger
from jitscope.debug.diff import Diff
from jitscope.debug.findings.finding import Finding
from jitscope.debug.profile import Profile
from jitscope.ir.graph import as_graph
from jitscope.ir.rewriter import Rewrite
from jitscope.passes.history import History
from jitscope.runtime.decompositions import Decompositions
from jitscope.runtime.memory import MemoryPlan
from jitscope_widgets.chains import ChainsView
from jitscope_widgets.debugger import DebuggerView
from jitscope_widgets.diff import DiffView
from jitscope_widgets.finding import view_of_finding
from jitscope_widgets.graph import GraphView
from jitscope_widgets.history import HistoryView, RewriteView
from jitscope_widgets.memory import MemoryView
from jitscope_widgets.profile import ProfileView
from jitscope_widgets.registry import RegistryView
from jitscope_widgets.view import View


@functools.singledispatch
def view_of(obj: Any) -> View:
    """A new view of an object."""
    return obj if isinstance(obj, View) else GraphView(as_graph(obj))


view_of.register(Diff, DiffView)
view_of.register(History, HistoryView)
view_of.register(Rewrite, RewriteView)
view_of.register(Decompositions, RegistryView)
view_of.register(Chains, ChainsView)
view_of.register(MemoryPlan, MemoryView)
view_of.register(Finding, view_of_finding)
view_of.register(Debugger, DebuggerView)
view_of.register(Profile, ProfileView)
