"""Cuts a line of Python down to its statement."""

from __future__ import annotations

import re

_STRING_OR_MARK = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[#;]""")


def statement_in(line: str) -> str:
    """A line without its comment. Of a line with several statements nothing is kept, as any of them may be meant."""
    if "#" not in line and ";" not in line:
        return line
    marks = [found for found in _STRING_OR_MARK.finditer(line) if found[0] in "#;"]
    if not marks:
        return line
    rest = line[marks[0].end() :].strip()
    if marks[0][0] == ";" and rest and not rest.startswith("#"):
        return ""
    return line[: marks[0].start()].rstrip()
