import contextlib

import pytest
from playwright.sync_api import expect

from support.lab import PATIENCE_MS, button, node

CELLS = [
    """
import numpy as np
import jitscope as jit

@jit.script
def tower(x, w):
    h = x @ w
    return np.tanh(h)

@jit.script
def towers(x, w):
    left = jit.fork(tower, x, w)
    right = jit.fork(tower, -x, w)
    return jit.wait(left) * jit.wait(right)

tower
""",
    "jit.diff(tower, towers)",
    "jit.debug(towers, (np.eye(2), np.eye(2)), executor='static')",
    "jit.optimize(towers).history",
    "print('All have run')",
]


def test_the_views_work_in_notebook_7(chromium, server):
    """Once Notebook 7 is installed, the same server serves it too."""
    pytest.importorskip("notebook", reason="Notebook 7 is in the `ci` dependency group")
    with contextlib.closing(chromium.new_page(viewport={"width": 1300, "height": 1000})) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{server.url}/notebooks/{server.new_notebook(*CELLS)}?token={server.token}")
        page.wait_for_selector("body[data-notebook=notebooks] .jp-Notebook-ExecutionIndicator[data-status=idle]")
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
        page.locator(".jp-OutputArea", has_text="All have run").wait_for(state="attached")
        views = page.locator(".jitscope")
        expect(views).to_have_count(4)

        graph, debugger = views.nth(0), views.nth(2)
        node(graph, "h").click()
        expect(graph.locator(".js-right")).to_contain_text("h = x @ w")
        button(debugger, "Step").click()
        expect(node(debugger, "left")).to_have_attribute("data-state", "pending")
        button(debugger, "Continue").click()
        expect(debugger.get_by_role("status")).to_contain_text("2 of 2 futures are done")
