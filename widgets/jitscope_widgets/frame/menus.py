"""Controls that keep a toolbar short: a menu, what it can hold, and a timer. static/menus.js shows them."""

from __future__ import annotations

from collections.abc import Iterable

from jitscope.draw.render.text import printable
from jitscope_widgets.frame.panels import Data


def menu(name: str, face: str, sections: Iterable[Data | None], *, marked: bool = False) -> Data:
    """A button that opens a panel of sections. A `marked` one is highlighted, since something in it is switched on."""
    return {"type": "menu", "name": name, "face": face, "sections": list(filter(None, sections)), "marked": marked}


def item(name: str, on_click: Data | None, *, note: str = "", chosen: bool | None = None, stays: bool = False) -> Data:
    """A command, or with `chosen` a choice. It is disabled with no action, and closes its menu unless it `stays`."""
    return {"name": printable(name), "action": on_click, "note": note, "chosen": chosen, "stays": stays}


def items(heading: str, listed: Iterable[Data]) -> Data | None:
    made = list(listed)
    return {"type": "items", "heading": heading, "items": made} if made else None


def field(name: str, on_enter: Data, example: str) -> Data:
    """A line to type in. Enter sends the action, with what was typed as its argument `typed`."""
    return {"type": "field", "name": printable(name), "action": on_enter, "example": example}


def timer(on_time: Data | None, seconds: float) -> Data:
    """An unseen control that sends an action once for each new page, at most every `seconds`."""
    return {"type": "timer", "action": on_time, "seconds": seconds}
