"""The files of the front end are joined into one scope, which a linter that reads them one by one cannot see."""

import collections
import re

import pytest

from jitscope_widgets.frame import bundle

SOURCES = {path.name: path.read_text("utf-8") for path in sorted(bundle.STATIC.glob("*.js"))}
IMPORTED = {name for source in SOURCES.values() for name in re.findall(r'from "\./([^"]+)"', source)}
ENTRIES = sorted(SOURCES.keys() - IMPORTED | {"widget.js"})
each_entry = pytest.mark.parametrize("entry", ENTRIES)
DECLARATION = re.compile(
    r"^(?:export (?:default )?)?(?:async )?(?:function\b\*?|class\b|const\b|let\b|var\b) *(.*)", re.M
)


def top_level_names(source):
    """What the lines that are not indented declare."""
    for rest in DECLARATION.findall(source):
        name = re.match(r"[\w$]+(?=\(| = | \{| extends |;)", rest)
        assert name, f"Declare one plain name at a time at the top level, so that it can be checked: {rest}"
        yield name[0]


def test_the_entries_are_those_of_the_file_the_server_and_the_widget():
    assert ENTRIES == ["file.js", "served.js", "widget.js"]


@each_entry
def test_the_joined_files_have_no_clashing_names(entry):
    counts = collections.Counter(top_level_names(bundle.script(entry)))
    assert {"element", "Shell", "READABLE_SCALE", "CONTROLS"} <= counts.keys()
    clashes = {
        name: [file for file, source in SOURCES.items() if name in top_level_names(source)]
        for name, count in counts.items()
        if count > 1
    }
    assert not clashes


@each_entry
def test_joining_resolves_every_import(entry):
    """It takes only `import { a, b } from "./file.js";`, and would lose the new name of `a as b`."""
    assert not re.findall(r"^import\b.*", bundle.script(entry), re.M)
    assert not [name for name, source in SOURCES.items() if re.search(r"^import \{[^}]*\bas\b", source, re.M)]
