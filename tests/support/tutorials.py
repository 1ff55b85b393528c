"""The tutorials, and the cells of their exercises."""

import json
import re
from pathlib import Path

TUTORIALS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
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


def verdict(notebook):
    return "".join(output.get("text", "") for output in tagged(notebook, "check").outputs)
