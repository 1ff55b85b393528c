"""Make docs/screenshot.png: the debugger on two forks, in JupyterLab. Run `uv run python docs/make_screenshot.py`."""

import contextlib
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent / "tests"))

from support import lab  # noqa: E402

SETUP = """
import numpy as np
import jitscope as jit

rng = np.random.default_rng(0)
x = rng.standard_normal((16, 256), dtype=np.float32)
w1, w2 = rng.standard_normal((2, 256, 512), dtype=np.float32) / 16
"""
CELL = """def tower(x, w):
    h = x @ w
    return np.tanh(h)

@jit.script
def towers(x, w1, w2):
    left = jit.fork(tower, x, w1)
    right = jit.fork(tower, x, w2)
    return jit.wait(left) * jit.wait(right)

jit.debug(towers, (x, w1, w2), executor="static")"""
STEPS = 6  # one future is done, and the other is running


def main() -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        browser = stack.enter_context(lab.chromium())
        server = stack.enter_context(contextlib.closing(lab.Server(folder)))
        notebook = lab.Notebook(browser, server, server.new_notebook(), width=1240, height=1100, scale=1.5)
        notebook.execute(SETUP)
        view = notebook.show(CELL)
        for position in range(1, STEPS + 1):
            lab.button(view, "Step").click()
            expect(view).to_have_attribute("data-position", str(position))
        lab.settle(view)
        notebook.page.locator(".jp-CodeCell").screenshot(path=DOCS / "screenshot.png")


if __name__ == "__main__":
    main()
