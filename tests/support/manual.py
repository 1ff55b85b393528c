"""The examples on the manual's pages."""

import re
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "guide"


def blocks(text):
    """The language and the code of each example in some Markdown."""
    return re.findall(r"^```(python|sh)\n(.*?)^```", text, re.S | re.M)


def set_up(text):
    """The blocks of the guide's index that a reader runs before a page: the imports, and MiniLM if the page asks."""
    imports, minilm = blocks((GUIDE / "index.md").read_text("utf-8"))
    return [imports, minilm] if "(index.md#minilm)" in text else [imports]
