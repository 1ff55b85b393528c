"""The base of every view: its state for the front end, its actions, and its errors."""

from __future__ import annotations

import base64
import contextlib
import contextvars
import html
import re
import threading
import traceback
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from jitscope.errors import Error
from jitscope_widgets.frame import bundle, panels
from jitscope_widgets.frame.panels import Data, Span

EXPORTED_VALUES = 1_500
"""The most settings of a view's dials that an exported file holds."""
_HIDE_DEAD_WIDGET = (  # or JupyterLab would say "model not found" above the picture of a notebook that is reopened
    "<style>.jp-OutputArea-child:has(+ .jp-OutputArea-child .jitscope-still):not(:has(.jitscope))"
    " {display: none}</style>"
)
_acting_cell: contextvars.ContextVar[contextvars.Context] = contextvars.ContextVar("acting_cell")
"""During an action, the context of the cell that made the view. marimo refuses a widget that no cell owns."""


@dataclass
class Page:
    """All of a view but its canvas. A panel with no sections is hidden, and a section of None is left out."""

    headline: Sequence[Span]
    tone: str = ""  # "good" or "bad" colours the headline
    controls: Sequence[Data] = ()
    keys: Sequence[Data] = ()
    legend: Sequence[Data] = ()
    top: Sequence[Data | None] = ()
    left: Sequence[Data | None] = ()
    right: Sequence[Data | None] = ()
    bottom: Sequence[Data | None] = ()
    position: int | None = None  # the root's `data-position`
    then: Data | None = None  # an action that the front end sends at once, to go on with long work
    center: Sequence[Data | None] = ()  # shows in place of the canvas
    panes: Sequence[str] = ()  # two titles, for a picture of a diff that shows once as before and once as after


@dataclass
class Dial:
    """A setting that a file with no kernel can turn: `do_<action>(<argument>=value)` sets it to one of `values`.

    With no `argument`, the action switches between two values. Actions that turn no dial, other than selecting,
    folding and searching, are left out of a file.
    """

    noun: str  # for its values, such as "positions"
    action: str
    argument: str
    values: Sequence[Any]
    value: Any
    shortcuts: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # the value that an action sets, if any
    changes: Literal["picture", "marks", "page"] = "picture"  # the costliest thing that depends on it
    turned_by: Literal["", "selection", "name"] = ""  # selecting any part, or one not drawn whose name is a value
    headings: Sequence[str] | None = ()  # of the inspector's sections that depend on it; None: all that it always has
    landmarks: Collection[Any] = ()  # values that a file holds even if it cannot hold all


class View(anywidget.AnyWidget):
    """A subclass gives its `page()`, and has a method `do_<name>` for each action that the page names.

    The front end keeps no state but the pan and the zoom. After each action the page is built again, and the
    parts of it that changed are sent.
    """

    _esm = bundle.script()
    _css = bundle.styles()

    selection = traitlets.List(traitlets.Unicode(), help="The names of the selected nodes.").tag(sync=True)

    _header = traitlets.Dict().tag(sync=True)
    _top: Any = traitlets.List().tag(sync=True)
    _left: Any = traitlets.List().tag(sync=True)
    _right: Any = traitlets.List().tag(sync=True)
    _bottom: Any = traitlets.List().tag(sync=True)
    _center: Any = traitlets.List().tag(sync=True)
    _error = traitlets.Dict().tag(sync=True)
    _guest = traitlets.Unicode().tag(sync=True)  # the model id of a view that shows below this one

    guest: View | None = None  # that view
    _remake: Callable[[], Any]
    to_html: ClassVar[Callable[..., bytes]]  # the package sets this, since offline/ builds on the subclasses of View

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        view = super().__new__(cls)
        view._remake = lambda: cls(*arguments, **keywords)
        return view

    def __init__(self) -> None:
        self._busy = threading.RLock()  # a kernel may deliver actions on a thread other than that of the cells
        self._depth = 0
        self._download: tuple[str, bytes] | None = None
        self._stills: list[Any] = []  # a handle on each still picture in the notebook
        self._still_markup = ""
        self._cell_hooks: dict[str, Callable[..., None]] = {}
        self._cell = _acting_cell.get(contextvars.copy_context())
        self._cell.copy().run(super().__init__)
        self._id = self.model_id
        self._still_class = f"jitscope-still-{self._id}"
        self.on_msg(self._receive)

    def page(self) -> Page:
        raise NotImplementedError

    def still(self) -> str | None:
        """An SVG that stands for the view where there is no kernel."""
        return None

    def dials(self) -> list[Dial]:
        """What an exported file can change, and how that stands now."""
        return []

    def contents(self, parts: Sequence[Any]) -> Mapping[Any, Hashable]:
        """For parts whose inspector depends on a dial, something that differs wherever that inspector may."""
        return {}

    def embeds(self) -> list[str]:
        """What an exported file holds beyond the graph, each as the object of "It holds"."""
        return []

    def twin(self) -> Self:
        """Another view of the same object, which can be worked with no effect on this one."""
        return self._remake()

    def publish(self) -> None:
        """Send what the view shows now."""
        page = self.page()
        self._header = {
            "headline": panels.spans(page.headline),
            "tone": page.tone,
            "controls": list(page.controls),
            "keys": list(page.keys),
            "legend": list(page.legend),
            "position": page.position,
            "then": page.then,
            "still": self._still_class,
            "model": self._id,
            "panes": list(page.panes),
        }
        self._top, self._left, self._right, self._bottom, self._center = (
            [section for section in sections if section]
            for sections in (page.top, page.left, page.right, page.bottom, page.center)
        )

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Change the view inside a `with`. The outermost one publishes the result, as one message."""
        with self._busy, self.hold_sync():
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    self.publish()

    def perform(self, action: Data) -> None:
        """Carry out an action of the front end. An error shows in the view, since nobody would see it raised."""
        try:
            with self.changing():
                self._error = {}
                getattr(self, f"do_{action['name']}")(**action["arguments"])
        except (Exception, KeyboardInterrupt) as error:
            message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            self._error = {"message": message, "trace": traceback.format_exc()}

    def do_dismiss(self) -> None:
        """Any action takes an error away. This one does nothing else."""

    def do_save(self) -> None:
        kind = type(self).__name__.removesuffix("View")
        self.offer(f"{re.sub('(?<=.)(?=[A-Z])', '-', kind).lower()}.html", View.to_html(self, self.report))

    def offer(self, name: str, content: bytes) -> None:
        """Have the browser download a file when the action has ended."""
        self._download = re.sub(r"[^\w.-]+", "_", name).lstrip("_."), content

    def report(self, what: str, done: int = 0, total: int = 1) -> None:
        """Say how far a long action has got."""
        self.send({"progress": f"{what}… {done / total:.0%}" if total > 1 else f"{what}…"})

    def answer(self, action: Data) -> tuple[str, bytes] | None:
        """Carry out an action, and give the file that it offers, if any."""
        self.perform(action)
        download, self._download = self._download, None
        return download

    def _receive(self, _widget: Any, message: Data, _buffers: Any) -> None:
        context = contextvars.copy_context()
        context.run(_acting_cell.set, self._cell)
        download = context.run(self.answer, message["action"])
        if message["ticket"] is not None:
            self.send({"done": message["ticket"], "download": download and download[0]}, download and [download[1]])

    def _sentence(self) -> str:
        spans = self._header.get("headline", ())
        return "".join(f"\n{span['text']}" if span["style"] == "apart" else span["text"] for span in spans)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._sentence()}>"

    def _ipython_display_(self) -> None:
        """Show the widget, and after it a still picture that the widget hides while it is alive.

        A picture in the widget's own output would be lost in a notebook that is opened with no kernel.
        """
        from IPython.display import display

        data, metadata = self._repr_mimebundle_() or ({}, {})
        display(data, metadata=metadata, raw=True)
        self._stills.append(display(self._still_output(), raw=True, display_id=True))
        if not self._cell_hooks and (shell := get_ipython()) is not None:
            self._cell_hooks = self.cell_hooks()
            for event, hook in self._cell_hooks.items():
                shell.events.register(event, hook)

    def cell_hooks(self) -> dict[str, Callable[..., None]]:
        """What IPython is to call while the view shows in a notebook, by the names of its events."""
        return {}

    def close(self) -> None:
        for event, hook in self.__dict__.pop("_cell_hooks", {}).items():
            if (shell := get_ipython()) is not None:
                shell.events.unregister(event, hook)
        super().close()

    def renew_still(self) -> None:
        """Have the notebook's still pictures show the view as it stands."""
        with self._busy:
            before = self._still_markup
            if self._stills and (output := self._still_output())["text/html"] != before:
                for handle in filter(None, self._stills):
                    handle.update(output, raw=True)

    def _still_output(self) -> dict[str, str]:
        sentence, image = html.escape(self._sentence()), ""
        if (svg := self.still()) is not None:
            source = base64.b64encode(svg.encode()).decode()
            image = f'<img alt="{sentence}" style="max-width: 100%" src="data:image/svg+xml;base64,{source}">'
        content = f"{_HIDE_DEAD_WIDGET}<p>{sentence}</p>{image}"
        self._still_markup = f'<div class="jitscope-still {self._still_class}">{content}</div>'
        return {"text/html": self._still_markup, "text/plain": ""}
