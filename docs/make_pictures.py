"""Makes docs/pictures in JupyterLab: `uv run python docs/make_pictures.py [NAME ...]`.

A guide page's picture is the view that the last example above it gives. The debugger's is for the README.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent / "tests"))

from support import lab, manual  # noqa: E402

FORKS = """
import numpy as np
import jitscope as jit

rng = np.random.default_rng(0)
x = rng.standard_normal((16, 256), dtype=np.float32)
w1, w2 = rng.standard_normal((2, 256, 512), dtype=np.float32) / 16

def tower(x, w):
    h = x @ w
    return np.tanh(h)

@jit.script
def towers(x, w1, w2):
    left = jit.fork(tower, x, w1)
    right = jit.fork(tower, x, w2)
    return jit.wait(left) * jit.wait(right)

jit.debug(towers, (x, w1, w2), executor="static")
"""
STEPS = 6  # one future is done, and the other is running


def examples() -> dict[str, str]:
    """The code that leads to each picture, by the picture's name."""
    found = {"debugger": FORKS}
    for page in sorted(manual.GUIDE.glob("*.md")):
        above, has_picture, _ = page.read_text("utf-8").partition("\n![")
        if has_picture:
            blocks = [*manual.set_up(above), *manual.blocks(above)]
            found[page.stem] = "".join(code for language, code in blocks if language == "python")
    return found


def main(names: list[str]) -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        browser = stack.enter_context(lab.chromium())
        server = stack.enter_context(contextlib.closing(lab.Server(folder)))
        notebook = lab.Notebook(browser, server, server.new_notebook(), width=1280, height=1300)
        for name in names or examples():
            setup, _, shown = examples()[name].rstrip().rpartition("\n")
            notebook.execute(setup)
            view = notebook.show(shown)
            if name == "debugger":
                for position in range(1, STEPS + 1):
                    lab.button(view, "Step").click()
                    expect(view).to_have_attribute("data-position", str(position))
            lab.settle(view)
            view.screenshot(path=DOCS / "pictures" / f"{name}.png")


if __name__ == "__main__":
    main(sys.argv[1:])
