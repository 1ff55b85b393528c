"""The tutorials, and the cells of their exercises."""

import json
import re
import runpy
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[2]
TUTORIALS = sorted((ROOT / "notebooks").glob("*.ipynb"))
NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*\.?(?:e[-+]?\d+)?")
PACKAGES = {"PyTorch": "torch", "onnxruntime": "onnxruntime", "transformers": "transformers"}


def needs(path):
    """The optional packages that a tutorial's first cell asks for."""
    first = "".join(json.loads(path.read_text("utf-8"))["cells"][0]["source"])
    sentence = first.partition("This tutorial needs ")[2].partition(".")[0]
    return [package for name, package in PACKAGES.items() if name in sentence]


def tagged(notebook, tag):
    (cell,) = [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]
    return cell


def solution_of(notebook):
    (code,) = re.findall(r"^```python\n(.*?)^```", tagged(notebook, "solution").source, re.S | re.M)
    return code


def words_of(outputs):
    """The text of some outputs without its numbers and spacing, which vary between machines."""
    text = "".join(output.get("text") or output.data["text/plain"] + "\n" for output in outputs)
    return " ".join(NUMBER.sub(" # ", text).split())


def assert_stored_text_is_current(path, run):
    """The file of a tutorial holds the words that its cells gave in the notebook `run`."""
    script = runpy.run_path(str(ROOT / "docs" / "make_tutorial_outputs.py"))
    saved = nbformat.read(path, as_version=4)
    for at, cell in enumerate(script["before_the_exercise"](run)):
        held, given = words_of(saved.cells[at].get("outputs", ())), words_of(script["stored"](cell))
        assert held == given, (
            f"Cell {at} of {path.name} holds\n  {held}\nand now gives\n  {given}\n"
            f"run: uv run python docs/make_tutorial_outputs.py {path.name[:2]}"
        )


def verdict(notebook):
    return "".join(output.get("text", "") for output in tagged(notebook, "check").outputs)
