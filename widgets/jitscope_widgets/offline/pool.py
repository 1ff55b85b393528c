"""The pieces of pages, each stored once, without the numbers of arrays and without actions that need a kernel."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from jitscope_widgets.frame.panels import Data

_NUMBER = r"[-−]?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|nan|inf)"
_ARRAY = re.compile(r"(array\(\w+\[(?:[^\]]*,[^\]]*|[5-9]|\d\d+)\], )\[.*?(?:\]\)|$)")
_LIST = re.compile(rf"(?<![\w.]){_NUMBER}(?:[\])]*,\s*[\[(]*{_NUMBER}){{4,}}")
_MOST_AXES = 8
_LONG_LIST = 8


def withhold(text: str) -> str:
    """A text without the elements of the arrays and long lists in it. A list that can be a shape stays."""

    def shorten(found: re.Match[str]) -> str:
        return "…" if "." in found[0] or found[0].count(",") >= _MOST_AXES else found[0]

    return _LIST.sub(shorten, _ARRAY.sub(r"\1...)", text)) if "," in text else text


def encode(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))


class Pool:
    """`texts` holds the JSON of each piece. `translate` gives the form of an action in a file, or None."""

    def __init__(self, translate: Callable[[Data], Data | None]) -> None:
        self.translate = translate
        self.texts: dict[str, int] = {}
        self.size = 0
        self._cleaned: dict[str, int] = {}

    def add(self, piece: Any) -> int:
        text = encode(piece)
        if text not in self.texts:
            self.texts[text] = len(self.texts)
            self.size += len(text)
        return self.texts[text]

    def forget(self) -> None:
        """Call it when `translate` no longer gives what it gave."""
        self._cleaned.clear()

    def header(self, header: Data) -> int:
        if (text := encode(header)) not in self._cleaned:
            self._cleaned[text] = self._add_header(header)
        return self._cleaned[text]

    def _add_header(self, header: Data) -> int:
        def usable(items: list[Data]) -> Data:
            cleaned = (self._clean(item) for item in items if item.get("type") != "menu")
            return {"$": self.add([item for item in cleaned if item.get("action", True)])}

        lists = {name: usable(header[name]) for name in ("controls", "keys", "legend")}
        return self.add(
            {**header, "headline": self._clean(header["headline"]), "then": None, "still": "none", "model": "", **lists}
        )

    def panel(self, sections: list[Data]) -> list[int]:
        """A section may name its stand-in as `exported`, or None. A line of commands for a kernel is left out."""
        shared = (section.get("exported", section) for section in sections)
        return [self._once(section) for section in shared if section and not self._is_commands(section)]

    def _is_commands(self, section: Data) -> bool:
        spans = section["spans"] if section["type"] == "line" else ()
        return any(map(self._is_command, spans)) and all(self._is_command(s) or s["style"] == "muted" for s in spans)

    def _is_command(self, span: Data) -> bool:
        return bool(span["action"]) and span["action"]["name"] != "go" and self.translate(span["action"]) is None

    def _once(self, piece: Any) -> int:
        if (text := encode(piece)) not in self._cleaned:
            self._cleaned[text] = self.add(self._clean(piece))
        return self._cleaned[text]

    def _clean(self, data: Any) -> Any:
        """A long text or list stands in the pool, since it will come again: `{"$": number}` refers to it."""
        if isinstance(data, str):
            return withhold(data)
        if isinstance(data, list | tuple):
            if len(data) > _LONG_LIST and isinstance(data[0], dict):
                return {"$": [self._once(item) for item in data]}
            return [self._clean(item) for item in data]
        if not isinstance(data, dict):
            return data
        if data.keys() == {"name", "arguments"}:
            return self.translate(data)
        if data.keys() == {"text", "style", "action"} and self._is_command(data):
            return {"text": "", "style": "", "action": None}
        if data.get("type") == "tensor":
            return {name: data[name] for name in ("type", "histogram", "range")}
        return {name: {"$": self.add(item)} if name == "svg" else self._clean(item) for name, item in data.items()}
