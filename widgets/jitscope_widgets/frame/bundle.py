"""The front end as one module and one style sheet, since anywidget loads a module that cannot import its neighbours."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from jitscope.draw.render.style import stylesheet

STATIC = Path(__file__).parent.with_name("static")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)


@functools.cache
def script(entry: str = "widget.js") -> str:
    """A module after all that it imports. They share one scope, so top-level names must differ between files."""
    sources: dict[str, str] = {}
    seen: set[str] = set()  # a section may hold controls, and a menu sections

    def add(name: str) -> None:
        if name not in seen:
            seen.add(name)
            source = (STATIC / name).read_text(encoding="utf-8")
            for imported in _IMPORT.findall(source):
                add(imported)
            sources[name] = _IMPORT.sub("", source)

    add(entry)
    return "\n".join(sources.values())


@functools.cache
def styles() -> str:
    """The picture's rules, the shell's, and then those of every other sheet in static/."""
    sheets = sorted(
        {*STATIC.glob("*.css")} - {STATIC / "file.css"}, key=lambda path: (path.name != "view.css", path.name)
    )
    return "\n".join([stylesheet(themed=True), *(path.read_text(encoding="utf-8") for path in sheets)])


def document(title: str, body: str) -> str:
    """A whole page for a view outside a notebook. Both arguments are markup."""
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{styles()}{(STATIC / "file.css").read_text(encoding="utf-8")}</style>
</head>
<body>
{body}
</body>
</html>
"""
