"""The one door to the views. Nothing here loads Jupyter before it is needed."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from jitscope.debug.debugger import Debugger
from jitscope.draw import convert
from jitscope.errors import ArgumentError

_SHOWN_TYPES = (
    ("jitscope.ir.graph", "Graph"),
    ("jitscope.runtime.function", "Function"),
    ("jitscope.debug.diff", "Diff"),
    ("jitscope.debug.debugger", "Debugger"),
)
"""What shows as a view when it is a cell's last value. `jitscope_widgets.view_of` picks the view."""


def show(obj: Any) -> Any:
    """The view of a graph, a scripted function, a diff or a debugger, as an ipywidgets widget.

    Its `selection` trait holds node names, and works in both directions.

    >>> view = jit.show(jit.parse("graph f(%x) { %y = tanh(%x) return %y }"))
    >>> view.selection = ["y"]
    """
    from jitscope_widgets import view_of

    return view_of(obj)


def export(obj: Any, path: str | os.PathLike[str]) -> Path:
    """Write a picture to an `.svg`, `.png` or `.dot` file, and give its path.

    A `.dot` file of a graph or a diff holds all of it. In the other formats a large one is folded to its repeated
    blocks. A view from `jit.show`, or a debugger, is written as it stands.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in convert.FORMATS:
        raise ArgumentError(f"Cannot export to {path.name!r}: the name must end in {', '.join(convert.FORMATS)}.")
    if hasattr(type(obj), "__jit_picture__"):
        content = convert.FORMATS[suffix](*obj.__jit_picture__())
    elif isinstance(obj, Debugger):
        view = show(obj)
        content = convert.FORMATS[suffix](*view.__jit_picture__())
        view.close()
    elif suffix == ".dot":
        content = convert.to_graphviz(obj).source.encode()
    else:
        content = convert.FORMATS[suffix](*convert.picture_of(obj))
    try:
        path.write_bytes(content)
    except OSError as error:
        raise ArgumentError(f"Cannot write {path}: {error.strerror}.") from error
    return path


def register_formatters() -> None:
    """If this process is a Jupyter kernel, make our objects show as views."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is None:
        return
    assert shell is not None
    for module, name in _SHOWN_TYPES:
        shell.display_formatter.ipython_display_formatter.for_type_by_name(module, name, _display)


def _display(obj: Any) -> None:
    show(obj)._ipython_display_()
