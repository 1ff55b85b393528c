"""The tutorials as files. test_in_jupyterlab.py runs them."""

import re
from xml.etree import ElementTree

import nbformat
import pytest

from support.tutorials import PACKAGES, TUTORIALS, needs, tagged


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_it_is_small_and_leads_on(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    number = TUTORIALS.index(path) + 1
    assert notebook.cells[0].source.startswith(f"# {number}. ") and path.name.startswith(f"{number:02}-")
    assert not any(cell.get("execution_count") for cell in notebook.cells)
    assert sum(len(cell.source) for cell in notebook.cells) < 10_000 and path.stat().st_size < 150_000
    assert tagged(notebook, "solution").source.startswith("<details>")

    links = re.findall(r"\]\(([^)]+)\)", "".join(c.source for c in notebook.cells if c.cell_type == "markdown"))
    assert set(links) <= {each.name for each in TUTORIALS}  # nothing else is copied with them
    assert links[-1] == TUTORIALS[number % len(TUTORIALS)].name


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_it_shows_pictures_where_it_is_only_read(path):
    notebook = nbformat.read(path, as_version=4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pictures = list(filter(None, (output.get("data", {}).get("image/svg+xml") for output in outputs)))
    assert len(pictures) >= 2, f"run: uv run python docs/make_tutorial_outputs.py {path.name[:2]}"
    assert all(len(ElementTree.fromstring(picture).findall(".//{*}text")) >= 3 for picture in pictures)
    assert not tagged(notebook, "check").outputs


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_its_first_cell_names_the_optional_packages_that_it_imports(path):
    code = "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code")
    assert set(re.findall(r"^(?:import|from) (\w+)", code, re.M)) & set(PACKAGES.values()) <= set(needs(path))
