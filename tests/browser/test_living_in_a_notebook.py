"""What only a browser shows: keys, narrow windows, restarts, reopened notebooks, and the view with no notebook."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request

import numpy as np
import pytest
from playwright.sync_api import expect

import jitscope as jit
from jitscope_widgets.server import Server
from support import lab
from support.lab import button, node

SMALL = "jit.script(lambda x: np.tanh(x) + np.sin(x))"


def test_shift_enter_runs_the_cell_after_a_click_in_a_view(notebook):
    notebook.execute("runs = []")
    view = notebook.show(f"runs.append(1)\n{SMALL}")
    node(view, "tanh").click()
    notebook.page.keyboard.press("Shift+Enter")
    expect(notebook.page.locator(".jp-CodeCell")).to_have_count(2)
    assert notebook.value("runs") == [1, 1]


def test_a_narrow_view_puts_its_panels_below_and_they_can_be_resized_and_folded(notebook):
    view = notebook.show(f"jit.chains({SMALL})")
    panel, grip = view.locator(".js-right"), view.get_by_role("separator", name="Resize the inspector")
    before, at = panel.bounding_box()["width"], grip.bounding_box()
    notebook.page.mouse.move(at["x"] + 4, at["y"] + 50), notebook.page.mouse.down()
    notebook.page.mouse.move(at["x"] - 76, at["y"] + 50), notebook.page.mouse.up()
    assert panel.bounding_box()["width"] == pytest.approx(before + 80, abs=2)
    grip.click()
    expect(panel).to_be_hidden()
    grip.click()
    size = notebook.page.viewport_size
    try:
        notebook.page.set_viewport_size({"width": 600, "height": 1000})
        expect(view.locator(".js-stacked")).to_be_visible()
        assert view.locator(".js-canvas").first.bounding_box()["width"] > view.bounding_box()["width"] - 4
    finally:
        notebook.page.set_viewport_size(size)


def test_numbers_are_paged_and_never_cut(notebook):
    notebook.execute("w = -np.random.default_rng(0).random((500, 40)) * 1e-7; w[321, 7] = 1234.5")
    view = notebook.show("v = jit.show(jit.script(lambda x: x @ w)); v.selection = ['w']; v")
    button(view, "numbers").click()
    for name, at in (("First row", "321"), ("First column", "7")):
        view.get_by_label(name).select_text(), notebook.page.keyboard.type(f"{at}\n")
        expect(view.locator(".js-numbers")).to_contain_text("326")
    expect(view.locator(".js-numbers")).to_contain_text("1234.5")
    button(view, "Next rows").click()
    expect(view.get_by_label("First row")).to_have_value("327")
    notebook.page.wait_for_function(
        "x => x.scrollWidth <= x.clientWidth", arg=view.locator(".js-numbers").element_handle()
    )


def test_the_search_goes_past_its_first_page_and_boxes_open_and_close(notebook):
    notebook.execute("def deep(x):\n    for _ in range(70): x = np.sin(x)\n    return x")
    view = notebook.show("v = jit.show(jit.trace(deep, (np.ones(2),))); v")
    view.get_by_label("Search").fill("sin")
    expect(view.locator(".js-matches")).to_contain_text("30 of 70")
    for _ in range(35):
        view.get_by_label("Search").press("Enter")
    expect(view.locator('.js-matches [aria-selected="true"]')).to_contain_text("sin.34")
    button(view, "Open all").click()
    expect(view.locator(".op")).to_have_count(70)
    button(view, "Close all").click()
    expect(view.locator(".op")).to_have_count(0)


def test_after_a_restart_a_view_says_so_and_a_reopened_notebook_shows_only_pictures(chromium, server):
    name = server.new_notebook(f"import numpy as np, jitscope as jit\n{SMALL}")
    with contextlib.closing(lab.Notebook(chromium, server, name)) as notebook:
        notebook.run_all()
        view = notebook.page.locator(".jitscope")
        view.wait_for()
        notebook.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        node(view, "tanh").click()
        expect(view.get_by_role("alert")).to_contain_text("Run the cell again")
        notebook.switch_to(name)
        expect(notebook.page.locator(".jitscope-still img")).to_be_visible()
        error = notebook.page.get_by_text("model not found")
        error.wait_for(state="attached")
        expect(error).to_be_hidden()


def test_an_exported_debugger_has_its_result_at_the_end(chromium, tmp_path):
    path = jit.export(jit.debug(jit.script(lambda x: np.exp(x) + 1), (np.zeros(2),)), tmp_path / "run.html")
    with contextlib.closing(chromium.new_page()) as page:
        page.goto(path.as_uri())
        button(view := page.locator(".jitscope"), "Continue").click()
        node(view, "return 0").click()
        expect(view.locator(".js-right")).to_contain_text("[2., 2.]")


@pytest.mark.skipif(os.name != "posix", reason="it sends SIGINT")
def test_the_command_serves_a_live_view_behind_a_token_until_an_interrupt(chromium, tmp_path, interruptible):
    for name, function in (("a", lambda x: np.exp(x) + 1), ("b", lambda x: np.exp(x) - 1)):
        jit.trace(function, (np.ones(2),)).save(tmp_path / f"{name}.jitscope")
    command = [sys.executable, "-m", "jitscope.cli", "compare", "a.jitscope", "b.jitscope", "--open"]
    environment = {**os.environ, "BROWSER": "true"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(found[0] for line in process.stdout if (found := re.search(r"http://127\.0\.0\.1\S+", line)))
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url.partition("?")[0])
            with contextlib.closing(chromium.new_page()) as page:
                page.goto(url)
                with page.expect_download() as download:
                    button(page, "Save smallest case").click()
                assert download.value.suggested_filename == "case.zip"
                button(page, "Debug here").click()
                button(debugger := page.locator("[data-position]"), "Back").click()
                expect(debugger).to_have_attribute("data-position", "1")
                process.send_signal(signal.SIGINT)
                assert process.wait(30) == 1
                button(debugger, "Back").click()
                expect(debugger.get_by_role("alert")).to_contain_text("has ended")
        finally:
            process.kill()


@pytest.mark.parametrize("width", [800, 1000])
def test_the_search_is_whole_beside_the_file_browser(notebook, width):
    view, size = notebook.show(SMALL), notebook.page.viewport_size
    try:
        notebook.page.set_viewport_size({"width": width, "height": 1000})
        notebook.page.evaluate("jupyterapp.shell.expandLeft()")
        (field := view.get_by_label("Search")).fill("n")
        expect(matches := view.locator(".js-matches")).to_contain_text("tanh")
        outer = view.bounding_box()
        for inner in (field.bounding_box(), matches.bounding_box()):
            assert outer["x"] <= inner["x"] <= outer["x"] + outer["width"] - inner["width"]
    finally:
        notebook.page.evaluate("jupyterapp.shell.collapseLeft()")
        notebook.page.set_viewport_size(size)


def test_the_inspector_starts_at_its_top_for_each_node(notebook):
    view = notebook.show("jit.script(lambda x: jit.nn.softmax(jit.nn.softmax(x)))")
    inspector = view.locator(".js-right")
    node(view, "softmax").click()
    expect(inspector).to_contain_text("Decomposition")
    assert inspector.evaluate("panel => { panel.scrollTop = 60; return panel.scrollTop }") > 0
    node(view, "softmax.1").click()
    expect(inspector).to_have_js_property("scrollTop", 0)


def test_a_download_and_the_colours_reach_a_host_like_vs_code(notebook):
    """VS Code listens on the body for clicks on anchors, and sets its colours on the root element."""
    view, page = notebook.show(SMALL), notebook.page
    page.evaluate("document.body.addEventListener('click', ({target}) => { window.offered ??= target.download })")
    with page.expect_download():
        button(view, "Save as HTML").click()
    assert page.evaluate("window.offered") == "graph.html"
    page.evaluate("document.documentElement.style.setProperty('--vscode-editor-background', 'rgb(1, 2, 3)')")
    try:
        expect(view).to_have_css("background-color", "rgb(1, 2, 3)")
    finally:
        page.evaluate("document.documentElement.style.removeProperty('--vscode-editor-background')")


def test_the_live_viewer_has_the_focus_its_costs_and_a_view_for_each_tab(chromium):
    graph = jit.parse("graph g(%x: f32[2,3]) { %a = softmax(%x) %b = exp(%a) return %b }")
    with Server(jit.show(graph)) as server, contextlib.closing(chromium.new_context()) as context:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            first, second = context.new_page(), context.new_page()
            for page in (first, second):
                page.goto(server.url)
                expect(page.locator(".jitscope")).to_be_focused()
            node(first, "a").dblclick()
            expect(first.locator('[data-node^="a/"]').first).to_be_visible()
            node(second, "b").click()
            expect(second.locator(".js-title")).to_contain_text("exp")
            first.reload()
            expect(first.locator('[data-node^="a/"]').first).to_be_visible()
            button(second, "Costs").click()
            button(costs := second.locator(".js-guest > .jitscope"), "Bytes").first.click()
            expect(costs.locator(".js-ranking")).to_contain_text("Bytes ▾")
        finally:
            server.shutdown()
