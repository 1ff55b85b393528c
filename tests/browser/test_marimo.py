"""marimo has a widget manager of its own, puts each view in a shadow root, and ties each widget to a cell."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from support.lab import PATIENCE_MS, button, node

NOTEBOOK = """
import marimo

app = marimo.App(width="full")

@app.cell
def _():
    import pathlib, time
    import numpy as np
    import jitscope as jit

    plus = jit.trace(lambda x: np.exp(x) + 1, (np.ones(2),))
    minus = jit.trace(lambda x: np.exp(x) - 1, (np.ones(2),))
    plus
    return jit, minus, np, pathlib, plus, time

@app.cell
def _(jit, minus, np, plus):
    jit.compare(plus, minus, (np.ones(2),))
    return

@app.cell
def _(jit, np, plus):
    jit.debug(plus, (np.ones(2),))
    return

@app.cell
def _(jit, pathlib, plus, time):
    def wait_for_the_test(change):
        while not pathlib.Path("go").exists():
            time.sleep(0.05)

    slow = jit.show(plus)
    slow.observe(wait_for_the_test, "selection")
    slow
    return
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("marimo")


@pytest.fixture(scope="module")
def views(chromium, folder):
    pytest.importorskip("marimo", reason="marimo is in the `ci` dependency group")
    (folder / "notebook.py").write_text(NOTEBOOK)
    (folder / ".marimo.toml").write_text('[display]\ntheme = "system"\n[runtime]\nauto_instantiate = true\n')
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "marimo", "edit", "notebook.py", "--headless", "--no-token", "--no-sandbox"]
    command += ["--skip-update-check", "--host=127.0.0.1", f"--port={port}"]
    places = {f"XDG_{kind}_HOME": str(folder) for kind in ("CONFIG", "STATE", "CACHE")}
    with subprocess.Popen(command, cwd=folder, env=os.environ | places, stdin=subprocess.DEVNULL) as process:
        try:
            wait_for_port(port, process)
            with contextlib.closing(chromium.new_page(viewport={"width": 1300, "height": 1000})) as page:
                page.set_default_timeout(PATIENCE_MS)
                page.goto(f"http://127.0.0.1:{port}")
                expect(found := page.locator(".jitscope:not(.js-guest *)")).to_have_count(4, timeout=PATIENCE_MS)
                yield found
        finally:
            (folder / "go").touch()
            process.terminate()  # the server ends its kernel


def wait_for_port(port, process):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise RuntimeError("marimo did not start")


def test_a_graph_as_the_last_value_is_a_view_that_can_be_saved(views):
    node(view := views.nth(0), "exp").click()
    expect(view.locator(".js-right")).to_contain_text("f64[2]")
    with view.page.expect_download() as download:
        button(view, "Save as HTML").click()
    assert download.value.suggested_filename == "graph.html"
    assert "Made by jitscope" in download.value.path().read_text()


def test_a_finding_opens_its_debugger(views):
    button(views.nth(1), "Debug here").click()
    button(debugger := views.page.locator(".js-guest > .jitscope"), "Back").click()
    expect(debugger).to_have_attribute("data-position", "1")


def test_keys_and_menus_work_in_a_shadow_root(views):
    button(view := views.nth(2), "Step").click()
    expect(view).to_have_attribute("data-position", "1")
    view.page.keyboard.press("ArrowLeft")
    expect(view).to_have_attribute("data-position", "0")
    view.get_by_role("button", name="Breakpoints").click()
    view.locator(".js-popup:visible").get_by_text("NaN").click()
    expect(view.get_by_role("button", name="Breakpoints")).to_contain_text("1")


def test_a_long_action_is_waited_for(views, folder):
    node(view := views.nth(3), "exp").click()
    expect(view.locator(".js-legend")).to_have_attribute("data-waiting", "Waiting for the kernel…")
    expect(view.get_by_role("alert")).to_be_hidden()
    (folder / "go").touch()
    expect(view.locator(".js-right")).to_contain_text("f64[2]")
    expect(view.get_by_role("alert")).to_be_hidden()


def test_the_view_follows_the_dark_theme(views):
    brightness = "view => Number(getComputedStyle(view).backgroundColor.match(/\\d+/)[0])"
    assert views.first.evaluate(brightness) > 200
    views.page.emulate_media(color_scheme="dark")
    views.page.wait_for_function(f"view => ({brightness})(view) < 60", arg=views.first.element_handle())
