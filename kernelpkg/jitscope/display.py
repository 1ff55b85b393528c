"""The one door to the views. Nothing here loads Jupyter, or what it shows, before that is needed."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from jitscope.base.files import check_target, write_file
from jitscope.base.progress import Progress, silent
from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError
from jitscope.ir.graph import as_graph
from jitscope.passes.history import portable

_P = ParamSpec("_P")
_R = TypeVar("_R")
PICTURES = (".html", ".svg", ".png", ".dot")
_SHOWN_TYPES = (
    ("jitscope.ir.graph", "Graph"),
    ("jitscope.runtime.function", "Function"),
    ("jitscope.passes.history", "History"),
    ("jitscope.outside.compilers.compilation", "Compilation"),
    ("jitscope.ir.rewriter", "Rewrite"),
    ("jitscope.runtime.decompositions", "Decompositions"),
    ("jitscope.analysis.chains", "Chains"),
    ("jitscope.runtime.static.memory", "MemoryPlan"),
    ("jitscope.diffing.diff", "Diff"),
    ("jitscope.checks.finding", "Finding"),
    ("jitscope.runtimes.trace", "Trace"),
    ("jitscope.checks.precision.report", "Precision"),
    ("jitscope.stepping.debugger", "Debugger"),
    ("jitscope.profiling.profile", "Profile"),
    ("jitscope.profiling.costs", "Costs"),
)
"""What shows as a view when it is a cell's last value. `jitscope_widgets.view_of` picks the view."""


def show(obj: Any, overlay: Mapping[str, float] | None = None) -> Any:
    """The view of a graph, a scripted function, a diff or a debugger, as an ipywidgets widget.

    Its `selection` trait holds node names, and works in both directions. `overlay` shades a graph by your own figures,
    which it takes by the names of nodes.

    >>> view = jit.show(jit.parse("graph f(%x) { %y = tanh(%x) return %y }"))
    >>> view.selection = ["y"]
    """
    from jitscope_widgets import view_of

    if overlay is None:
        return view_of(obj)
    from jitscope_widgets.views.overlay import OverlayView

    return OverlayView(as_graph(obj, strict=False), overlay)


def export(obj: Any, path: str | os.PathLike[str]) -> Path:
    """Write a view to an `.html` file, or a picture to an `.svg`, `.png` or `.dot` file, and give its path.

    To an `.onnx` file it writes a graph as a model, with its weights.

    The HTML file is interactive, needs no kernel and no network, and holds no weights. A `.dot` file of a graph or a
    diff holds all of it. In the other formats a large one is folded to its repeated blocks. A view from `jit.show`,
    or a debugger, is written as it stands.

    >>> jit.export(jit.script(lambda x: np.tanh(x) + x), "graph.html").name
    'graph.html'
    """
    from jitscope.checks.finding import Finding
    from jitscope.checks.precision.report import Precision
    from jitscope.draw import convert
    from jitscope.profiling.costs import Costs
    from jitscope.stepping.debugger import Debugger

    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"jit.export takes what to write and then a path, and got {a_kind(path)} second.")
    path = check_target(path, (*PICTURES, ".onnx"))
    if (suffix := path.suffix.lower()) == ".onnx":
        return _export_model(obj, path)
    is_view = hasattr(type(obj), "__jit_picture__")
    if suffix == ".html":
        content = _html(obj, is_view)
    elif is_view:
        content = convert.FORMATS[suffix](*obj.__jit_picture__())
    elif isinstance(obj, Debugger | Finding | Precision | Costs):
        with contextlib.closing(show(obj)) as view:
            content = convert.FORMATS[suffix](*view.__jit_picture__())
    elif suffix == ".dot":
        content = convert.to_graphviz(obj).source.encode()
    else:
        content = convert.FORMATS[suffix](*convert.picture_of(obj))
    try:
        write_file(path, content)
    except OSError as error:
        raise ArgumentError(f"Cannot write {path}: {error.strerror}.") from error
    return path


def _export_model(obj: Any, path: Path) -> Path:
    from jitscope.checks.precision.report import Precision
    from jitscope.exporters.onnx.model import save_onnx

    if isinstance(obj, Precision):
        raise ArgumentError("A report is no model. Export what its .repair(error) gives.")
    try:
        save_onnx(portable(as_graph(obj)), path)
    except OSError as error:
        raise ArgumentError(f"Cannot write {path}: {error.strerror}.") from error
    return path


def _html(obj: Any, is_view: bool) -> bytes:
    from jitscope.stepping.debugger import Debugger
    from jitscope_widgets.offline import to_html

    with _progress() as progress, contextlib.nullcontext(obj) if is_view else contextlib.closing(show(obj)) as view:
        return to_html(view, progress, borrowed=is_view or isinstance(obj, Debugger))


def showing_progress(check: Callable[_P, _R]) -> Callable[_P, _R]:
    """A check that shows a progress bar in a notebook, unless it is given a `progress` of its own."""

    @functools.wraps(check)
    def shown(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        with _progress() as progress:
            keywords["progress"] = keywords.get("progress") or progress
            return check(*arguments, **keywords)

    return shown


def _progress() -> contextlib.AbstractContextManager[Progress]:
    if _kernel_shell() is None:
        return contextlib.nullcontext(silent)
    from jitscope_widgets.frame.waiting import progress_bar

    return progress_bar()


def _kernel_shell() -> Any:
    """IPython's shell if this process is a Jupyter kernel, and else None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if getattr(shell, "kernel", None) is not None else None


def register_formatters() -> None:
    """If this process is the kernel of a Jupyter or marimo notebook, make our objects show as views."""
    if (shell := _kernel_shell()) is not None:
        for module, name in _SHOWN_TYPES:
            shell.display_formatter.ipython_display_formatter.for_type_by_name(module, name, _display)
    elif "marimo" in sys.modules and sys.modules["marimo"].running_in_notebook():
        for module, name in _SHOWN_TYPES:
            getattr(importlib.import_module(module), name)._display_ = show


def _display(obj: Any) -> None:
    show(obj)._ipython_display_()


def serve(obj: Any, announce: Callable[[str], None]) -> None:
    """Open the live view of an object in a browser, and serve it until an interrupt."""
    import webbrowser

    from jitscope_widgets.server import Server

    with Server(show(obj)) as server, contextlib.suppress(KeyboardInterrupt):
        announce(server.url)
        threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()  # a text browser would block
        server.serve_forever()
