"""The views of jitscope. `jitscope.show` is the way to them.

All views share one front end, in static/. A view is a Python class that says what the front end shows (panels.py
has the vocabulary) and answers its actions, so a new view needs JavaScript only for a new kind of section.
"""

from __future__ import annotations

import functools
from typing import Any

from jitscope.debug.debugger import Debugger
from jitscope.debug.diff import Diff
from jitscope.ir.graph import as_graph
from jitscope_widgets.debugger import DebuggerView
from jitscope_widgets.diff import DiffView
from jitscope_widgets.graph import GraphView
from jitscope_widgets.view import View


@functools.singledispatch
def view_of(obj: Any) -> View:
    """A new view of an object."""
    return obj if isinstance(obj, View) else GraphView(as_graph(obj))


view_of.register(Diff, DiffView)
view_of.register(Debugger, DebuggerView)
