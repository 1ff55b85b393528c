"""The views of jitscope. `jitscope.show` is the way to them.

All views share one front end, in static/. A view is a Python class that says what the front end shows (frame/
has the vocabulary) and answers its actions, so a new view needs JavaScript only for a new kind of section. The views
are in views/, the panels that they share in inspector/, and the export to one HTML file in offline/.
"""

from __future__ import annotations

import functools
from typing import Any

from jitscope.analysis.chains import Chains
from jitscope.checks.finding import Finding
from jitscope.checks.precision.report import Precision
from jitscope.diffing.diff import Diff
from jitscope.ir.graph import as_graph
from jitscope.ir.rewriter import Rewrite
from jitscope.outside.compilers.compilation import Compilation
from jitscope.passes.history import History
from jitscope.profiling.costs import Costs
from jitscope.profiling.profile import Profile
from jitscope.runtime.decompositions import Decompositions
from jitscope.runtime.static.memory import MemoryPlan
from jitscope.stepping.debugger import Debugger
from jitscope_widgets.frame.view import View
from jitscope_widgets.offline import to_html
from jitscope_widgets.views.chains import ChainsView
from jitscope_widgets.views.compilation import view_of_compilation
from jitscope_widgets.views.costs import CostsView
from jitscope_widgets.views.debugger.beside import view_of_debugger
from jitscope_widgets.views.diff import DiffView
from jitscope_widgets.views.finding import view_of_finding
from jitscope_widgets.views.graph import GraphView
from jitscope_widgets.views.history import HistoryView, RewriteView
from jitscope_widgets.views.memory import MemoryView
from jitscope_widgets.views.precision import PrecisionView
from jitscope_widgets.views.profile import ProfileView
from jitscope_widgets.views.registry import RegistryView


@functools.singledispatch
def view_of(obj: Any) -> View:
    """A new view of an object."""
    return obj if isinstance(obj, View) else GraphView(as_graph(obj, strict=False), offers_costs=True)


View.to_html = to_html
view_of.register(Diff, DiffView)
view_of.register(History, HistoryView)
view_of.register(Compilation, view_of_compilation)
view_of.register(Rewrite, RewriteView)
view_of.register(Decompositions, RegistryView)
view_of.register(Chains, ChainsView)
view_of.register(MemoryPlan, MemoryView)
view_of.register(Finding, view_of_finding)
view_of.register(Precision, PrecisionView)
view_of.register(Debugger, view_of_debugger)
view_of.register(Profile, ProfileView)
view_of.register(Costs, CostsView)
