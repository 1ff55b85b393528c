"""Each tutorial runs once, as a reader meets it: from top to bottom in JupyterLab, then with its exercise solved."""

import base64
import contextlib
import functools
import importlib.util
import re
from xml.etree import ElementTree

import pytest
from nbconvert import HTMLExporter

pytest.importorskip("playwright", reason="the tutorials run in a browser, which needs playwright")

from playwright.sync_api import expect

from support import lab
from support.lab import Notebook, button, node
from support.tutorials import TUTORIALS, assert_stored_text_is_current, needs, solution_of, tagged, verdict

expect.set_options(timeout=lab.PATIENCE_MS / 3)
WIDGET = "application/vnd.jupyter.widget-view+json"
exporter = functools.cache(HTMLExporter)

BASE_INSTALL = """
def _keep_to_the_base_install():
    import sys

    for name in "torch onnxruntime onnxscript onnxslim dask distributed cupy transformers huggingface_hub".split():
        sys.modules[name] = None

    def refuse_network(event, arguments):
        if event in ("socket.getaddrinfo", "urllib.Request"):
            raise RuntimeError(f"A tutorial reached for the network: {event}{arguments}")

    sys.addaudithook(refuse_network)

_keep_to_the_base_install()
"""
REMEMBER_NAMES = """
_names_before = {}
get_ipython().events.register("pre_run_cell", lambda cell: _names_before.setdefault(cell.raw_cell, dict(globals())))
"""
# A later cell may move a debugger on, but the file holds its picture as it first showed.
KEEP_FIRST_STILLS = """
def _keep_first_stills(message):
    is_renewal = message["msg_type"] == "update_display_data" and "jitscope-still" in str(message["content"])
    return None if is_renewal else message

get_ipython().display_pub.register_hook(_keep_first_stills)
"""
RESTORE_NAMES = """
def _restore(names):
    for name in globals().keys() - names.keys():
        del globals()[name]
    globals().update(names)

_restore(_names_before[{source!r}])
"""


@pytest.fixture(scope="module")
def chromium():
    try:
        with lab.chromium() as browser:
            yield browser
    except lab.NoChromium as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def server(chromium, tmp_path_factory):
    with contextlib.closing(lab.Server(tmp_path_factory.mktemp("lab"))) as started:
        yield started


@pytest.fixture(scope="module")
def tab(chromium, server):
    """One tab for all tutorials but the first. Each gets a new kernel in it."""
    with contextlib.closing(Notebook(chromium, server, server.new_notebook())) as opened:
        yield opened


def clean_outputs(notebook):
    """The outputs of all cells. IPython reports an error in showing an object as an output, and goes on."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.output_type == "error"] == []
    logged = "".join(output.text for output in outputs if output.get("name") == "stderr").splitlines()
    assert [line for line in logged if "torchao/" not in line and "_pytree.py" not in line] == []  # torchao's import
    return outputs


def run_unsolved(tutorial, path):
    """Run all cells, and give the number of views. One that names no needs gets neither extras nor the network."""
    if not needs(path):
        tutorial.execute(BASE_INSTALL)
    tutorial.execute(REMEMBER_NAMES + KEEP_FIRST_STILLS)
    tutorial.run_all()
    notebook = tutorial.content()
    outputs = clean_outputs(notebook)
    assert_stored_text_is_current(path, notebook)
    assert verdict(notebook).startswith("Not yet")
    assert not [output for output in outputs if "False" in output.get("text", "").split()]
    assert not [output for output in outputs if output.get("data", {}).get("text/plain") in ("False", "np.False_")]
    views = sum(WIDGET in output.get("data", {}) for output in outputs)
    assert views >= 2
    assert_views_are_alive(tutorial.page, views)
    assert_html_has_pictures(notebook, views)
    return views


def assert_views_are_alive(page, count):
    expect(page.locator(".jitscope:not(.jitscope .jitscope)")).to_have_count(count)
    stills = page.locator(".jitscope-still")
    expect(stills).to_have_count(count)
    for still in stills.all():
        expect(still).to_be_hidden()
    expect(page.get_by_role("button", name="Dismiss")).to_have_count(0)  # no view shows an error


def assert_html_has_pictures(notebook, count):
    assert "widgets" not in notebook.metadata  # so the pictures owe nothing to a saved state of the widgets
    page, _ = exporter().from_notebook_node(notebook)
    pictures = re.findall(r'<img [^>]*src="data:image/svg\+xml;base64,([^"]+)"', page)
    assert len(pictures) == count
    for picture in pictures:
        assert len(ElementTree.fromstring(base64.b64decode(picture)).findall(".//{*}text")) >= 3


def solve(tutorial):
    """Unfold the solution, and run it in place of the exercise, without the names that the exercise has made."""
    solution = tutorial.page.locator(".jp-MarkdownCell details")
    expect(solution.locator("pre")).to_be_hidden()
    solution.locator("summary").click()
    expect(solution.locator("pre")).to_be_visible()

    notebook = tutorial.content()
    exercise = tagged(notebook, "exercise")
    tutorial.execute(RESTORE_NAMES.format(source=exercise.source))
    tutorial.edit_and_run_on(notebook.cells.index(exercise), solution_of(notebook))
    solved = tutorial.content()
    clean_outputs(solved)
    assert verdict(solved).startswith("Correct")


def step_to_the_end(tour):
    view = tour.page.locator(".jitscope[data-position]")
    seen = {"left": [], "right": []}
    while not tour.value("debugger.done"):
        position = int(view.get_attribute("data-position"))
        button(view, "Step").click()
        expect(view).to_have_attribute("data-position", str(position + 1))
        for name, states in seen.items():
            states.append(node(view, name).get_attribute("data-state"))
    for name, states in seen.items():
        assert [state for state in dict.fromkeys(states) if state != "later"] == ["pending", "running", "done"]
        expect(view.locator(".header", has_text=f"fork {name} · cpu")).to_contain_text("done")
    expect(view.get_by_role("status")).to_contain_text("2 of 2 futures are done")
    assert tour.value("[future.state for future in debugger.futures]") == ["done", "done"]
    assert tour.value("bool(np.allclose(debugger.result, np.tanh(x @ w1) * np.tanh(x @ w2), atol=1e-6))")


def test_the_tour_opens_first_is_stepped_and_solved_and_keeps_its_pictures_with_no_kernel(chromium, server, tab):
    name = "jitscope-tutorials/01-tour.ipynb"
    with contextlib.closing(Notebook(chromium, server)) as tour:
        assert tour.page.evaluate("jupyterapp.shell.currentWidget.context.path") == name
        assert run_unsolved(tour, TUTORIALS[0]) == 4
        tour.command("docmanager:save")
        step_to_the_end(tour)
        solve(tour)
        assert not tour.problems

    tab.switch_to(name, kernel=False)
    pictures = tab.page.locator(".jitscope-still img")
    expect(pictures).to_have_count(4)
    for picture in pictures.all():
        expect(picture).to_be_visible()
        assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 50
    assert tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session") is None


@pytest.mark.parametrize("path", TUTORIALS[1:], ids=lambda path: path.stem)
def test_a_tutorial_runs_unsolved_and_its_solution_passes_its_check(tab, path):
    for package in needs(path):
        if not importlib.util.find_spec(package):
            pytest.skip(f"this tutorial needs {package}")
    tab.switch_to(f"jitscope-tutorials/{path.name}")
    run_unsolved(tab, path)
    solve(tab)
    assert not tab.problems
