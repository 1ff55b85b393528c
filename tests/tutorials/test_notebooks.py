"""The tutorials as files. test_in_jupyterlab.py runs them."""

import re

import nbformat
import pytest

from support.tutorials import TUTORIALS, tagged


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_it_is_small_and_leads_on(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    number = TUTORIALS.index(path) + 1
    assert notebook.cells[0].source.startswith(f"# {number}. ") and path.name.startswith(f"{number:02}-")
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert path.stat().st_size < 20_000
    assert tagged(notebook, "solution").source.startswith("<details>")

    links = re.findall(r"\]\(([^)]+)\)", "".join(c.source for c in notebook.cells if c.cell_type == "markdown"))
    assert set(links) <= {each.name for each in TUTORIALS}  # nothing else is copied with them
    assert links[-1] == TUTORIALS[number % len(TUTORIALS)].name
