"""The tutorials, and the cells of their exercises."""

import re
from pathlib import Path

TUTORIALS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def tagged(notebook, tag):
    (cell,) = [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]
    return cell


def solution_of(notebook):
    (code,) = re.findall(r"^```python\n(.*?)^```", tagged(notebook, "solution").source, re.S | re.M)
    return code


def verdict(notebook):
    return "".join(output.get("text", "") for output in tagged(notebook, "check").outputs)
