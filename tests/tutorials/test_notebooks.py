"""The tutorials run from top to bottom, their exercises can be solved, and their pictures outlive the kernel."""

import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter

TUTORIALS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"
each_tutorial = pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)

BASE_INSTALL = """
import sys

for name in "torch onnxruntime onnxscript onnxslim dask distributed cupy transformers huggingface_hub".split():
    sys.modules[name] = None


def refuse_network(event, arguments):
    if event in ("socket.getaddrinfo", "urllib.Request"):
        raise RuntimeError(f"A tutorial reached for the network: {event}{arguments}")


sys.addaudithook(refuse_network)
"""


def tagged(notebook, tag):
    (cell,) = [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]
    return cell


def solution_of(notebook):
    (code,) = re.findall(r"^```python\n(.*?)^```", tagged(notebook, "solution").source, re.S | re.M)
    return code


def verdict(notebook):
    return "".join(output.get("text", "") for output in tagged(notebook, "check").outputs)


def run(notebook, path, folder):
    """Run it in a new kernel. All but the last tutorial get neither the extras nor the network."""
    if path == TUTORIALS[-1]:
        pytest.importorskip("torch", reason="the last tutorial needs torch")
    else:
        notebook.cells.insert(0, nbformat.v4.new_code_cell(BASE_INSTALL))
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    # IPython reports an error in showing an object as an output, and goes on.
    assert [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"] == []
    return outputs


@each_tutorial
def test_it_runs_unsolved_and_keeps_its_pictures_in_html(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    outputs = run(notebook, path, tmp_path)
    assert verdict(notebook).startswith("Not yet")
    assert not [output for output in outputs if "False" in output.get("text", "").split()]
    assert not [output for output in outputs if output.get("data", {}).get("text/plain") in ("False", "np.False_")]

    views = sum(WIDGET in output.get("data", {}) for output in outputs)
    del notebook.metadata["widgets"]  # JupyterLab saves no widget state
    page, _ = HTMLExporter().from_notebook_node(notebook)
    pictures = re.findall(r'<img [^>]*src="data:image/svg\+xml;base64,([^"]+)"', page)
    assert len(pictures) == views >= 2
    for picture in pictures:
        labels = ElementTree.fromstring(base64.b64decode(picture)).findall(".//{*}text")
        assert len(labels) >= 3


@each_tutorial
def test_its_solution_passes_its_check(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    tagged(notebook, "exercise").source = solution_of(notebook)
    run(notebook, path, tmp_path)
    assert verdict(notebook).startswith("Correct")


@each_tutorial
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
