"""Stores pictures and printed text in the tutorials: `uv run python docs/make_tutorial_outputs.py [NUMBER ...]`.

They are for places where a notebook is only read, such as GitHub. Each view is stored as its sentence and its still
picture. Nothing is stored from the exercise on, so that no answer is given away. A cell with the tag `varies`
speaks of the machine that runs it, and keeps only its pictures. The tests of the tutorials fail if the stored words
are out of date. They let numbers vary.
"""

import base64
import html
import itertools
import re
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_output

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
STILL = re.compile(r'jitscope-still.*<p>(.*)</p><img [^>]*base64,([^"]*)"', re.S)
WIDGET = "application/vnd.jupyter.widget-view+json"


def without_unused_styles(svg: str) -> str:
    """Drop the rules for states that no node is in, which are most of a small picture's bytes."""
    used = set(re.findall(r'data-state="([^"]*)"', svg))

    def is_needed(line: str) -> bool:
        states = re.findall(r"\[data-state=([\w-]+)\]", line)
        return not states or "<" in line or not used.isdisjoint(states)

    return "".join(filter(is_needed, svg.splitlines(keepends=True)))


def _stored_forms(output: NotebookNode) -> list[NotebookNode]:
    """What the file keeps of one output."""
    if output.output_type == "stream":
        return [output] if output.name == "stdout" else []
    if WIDGET in output.data:
        return []
    text = output.data["text/plain"]
    if not (still := STILL.search(output.data.get("text/html", ""))):
        return [new_output("display_data", {"text/plain": text})] if text else []
    svg = without_unused_styles(base64.b64decode(still[2]).decode())
    picture = {"image/svg+xml": svg, "text/plain": "Run this cell to see the view."}
    return [new_output("display_data", {"text/plain": html.unescape(still[1])}), new_output("display_data", picture)]


def stored(cell: NotebookNode) -> list[NotebookNode]:
    """The outputs that the file keeps of a cell that has run."""
    outputs = [kept for output in cell.get("outputs", ()) for kept in _stored_forms(output)]
    if "varies" in cell.metadata.get("tags", ()):
        return [output for output in outputs if "image/svg+xml" in output.get("data", {})]
    return outputs


def before_the_exercise(notebook: NotebookNode) -> list[NotebookNode]:
    """The cells whose outputs are stored."""
    return list(itertools.takewhile(lambda cell: "## Exercise" not in cell.source, notebook.cells))


def renew(path: Path) -> None:
    notebook, run = (nbformat.read(path, as_version=4) for _ in range(2))
    run.cells = before_the_exercise(run)

    def keep(cell: NotebookNode, cell_index: int, **_: object) -> None:
        """Take a cell's outputs as soon as it has run, since a later cell may move its view on."""
        notebook.cells[cell_index].outputs = stored(cell)

    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(run, cwd=folder, store_widget_state=False, on_cell_executed=keep)
    nbformat.write(notebook, path)


def main(numbers: list[str]) -> None:
    for path in sorted(NOTEBOOKS.glob("*.ipynb")):
        if not numbers or int(path.name[:2]) in map(int, numbers):
            renew(path)
            print(f"{path.name}: {path.stat().st_size // 1000} kB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
