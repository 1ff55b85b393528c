"""What a view can put on the page, as plain data. The front end writes all of it as text, never as markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from jitscope.draw.render.text import printable

Data = dict[str, Any]
Span = str | Data
"""Text, or text with a style or an action."""


def action(name: str, **arguments: Any) -> Data:
    """A call of the view's method `do_<name>`."""
    return {"name": name, "arguments": arguments}


def span(text: str, style: str = "", on_click: Data | None = None) -> Data:
    """`style` is "strong", "muted", or a state such as "done" or "removed"."""
    return {"text": printable(text), "style": style, "action": on_click}


def strong(text: str) -> Data:
    return span(text, "strong")


def muted(text: str) -> Data:
    return span(text, "muted")


def spans(items: Iterable[Span]) -> list[Data]:
    return [span(item) if isinstance(item, str) else item for item in items]


# Controls, for the toolbar.


def button(
    name: str,
    on_click: Data,
    *,
    face: str = "",
    hint: str = "",
    primary: bool = False,
    pressed: bool | None = None,
    enabled: bool = True,
) -> Data:
    """`name` is the accessible name, and `face` what shows if that differs."""
    state = {"primary": primary, "pressed": pressed, "enabled": enabled}
    return {"type": "button", "name": name, "face": face or name, "hint": hint, "action": on_click, **state}


def slider(name: str, on_change: str, value: int, maximum: int, flags: Iterable[tuple[int, str, str]] = ()) -> Data:
    """Moving it calls `do_<on_change>(value=...)`. Each of the `flags` is a value, a glyph and its meaning."""
    setting = {"value": value, "maximum": maximum, "flags": [[at, glyph, printable(why)] for at, glyph, why in flags]}
    return {"type": "slider", "name": name, "action": action(on_change), **setting}


def label(text: str) -> Data:
    return {"type": "label", "text": text}


def key(name: str, on_press: Data, help: str) -> Data:
    """A key, named as `KeyboardEvent.key` names it."""
    return {"key": name, "action": on_press, "help": help}


def legend(glyph: str, meaning: str, hue: str = "") -> Data:
    return {"glyph": glyph, "meaning": meaning, "hue": hue}


# Sections, for the panels at the top, the left, the right and the bottom.


def line(*items: Span) -> Data:
    return {"type": "line", "spans": spans(items)}


def title(*items: Span) -> Data:
    return {"type": "line", "spans": spans(items), "large": True}


def table(heading: str, rows: Iterable[Sequence[Any]], limit: int = 40) -> Data | None:
    """A table of spans, or nothing if there are no rows."""
    listed = list(rows)
    cells = [spans(row) for row in listed[:limit]]
    return {"type": "table", "heading": heading, "rows": cells, "more": len(listed) - len(cells)} if cells else None


def tally(heading: str, rows: Iterable[Sequence[Any]]) -> Data | None:
    """A table of names and their figures. Where room is short, a name wraps and its figures stay whole."""
    made = table(heading, rows)
    return made and {**made, "tally": True}


def flowing(heading: str, rows: Iterable[Sequence[Any]], limit: int = 40) -> Data | None:
    """A table without columns. Where room is short, a cell moves whole to the next line."""
    made = table(heading, rows, limit)
    return made and {**made, "flowing": True}


def code(heading: str, lines: Iterable[tuple[str, str]]) -> Data:
    """Lines of code, each with a style: "", "current", "added" or "removed"."""
    return {"type": "code", "heading": heading, "lines": [[printable(text), style] for text, style in lines]}


def entry(items: Iterable[Span], on_click: Data, *, depth: int = 0, current: bool = False) -> Data:
    return {"spans": spans(items), "action": on_click, "depth": depth, "current": current}


def listing(name: str, entries: Iterable[Data]) -> Data:
    """A list to choose from."""
    return {"type": "list", "name": name, "entries": list(entries)}
