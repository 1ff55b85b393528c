"""The tutorials as a reader meets them: in JupyterLab, in Notebook 7, and saved, with no kernel."""

import contextlib
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.lab import PATIENCE_MS, Notebook, button, node

TUTORIALS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def copy_of(path, server):
    """Other tests open the copies that `jitscope lab` made, so these are left as they are."""
    name = f"{next(server.numbers)}-{path.name}"
    shutil.copyfile(path, server.root / name)
    return name


@pytest.mark.parametrize("path", TUTORIALS[1:], ids=lambda path: path.stem)
def test_every_view_of_a_tutorial_comes_alive(chromium, server, path):
    if path == TUTORIALS[-1]:
        pytest.importorskip("torch", reason="the last tutorial needs torch")
    with contextlib.closing(Notebook(chromium, server, copy_of(path, server))) as tutorial:
        tutorial.run_all()
        stills = tutorial.page.locator(".jitscope-still")
        assert stills.count() >= 2
        expect(tutorial.page.locator(".jitscope:not(.jitscope .jitscope)")).to_have_count(stills.count())
        for still in stills.all():
            expect(still).to_be_hidden()
        expect(tutorial.page.get_by_role("button", name="Dismiss")).to_have_count(0)  # no view shows an error
        solution = tutorial.page.locator(".jp-MarkdownCell details")
        expect(solution.locator("pre")).to_be_hidden()
        solution.locator("summary").click()
        expect(solution.locator("pre")).to_be_visible()
        assert not tutorial.problems


def test_a_saved_tutorial_shows_its_pictures_with_no_kernel(chromium, server):
    name = copy_of(TUTORIALS[0], server)
    with contextlib.closing(Notebook(chromium, server, name)) as tour:
        tour.run_all()
        tour.command("docmanager:save")
    with contextlib.closing(Notebook(chromium, server, server.new_notebook())) as reader:
        reader.command("docmanager:open", path=name, kernelPreference={"shouldStart": False, "canStart": False})
        pictures = reader.page.locator(".jitscope-still img")
        expect(pictures).to_have_count(4)
        for picture in pictures.all():
            expect(picture).to_be_visible()
            assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 50
        assert reader.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session") is None


def test_the_views_work_in_notebook_7(chromium, server):
    """Once Notebook 7 is installed, the same server serves it too."""
    pytest.importorskip("notebook", reason="Notebook 7 is in the `ci` dependency group")
    with contextlib.closing(chromium.new_page(viewport={"width": 1300, "height": 1000})) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{server.url}/notebooks/{copy_of(TUTORIALS[0], server)}?token={server.token}")
        page.wait_for_selector("body[data-notebook=notebooks] .jp-Notebook-ExecutionIndicator[data-status=idle]")
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
        page.locator(".jp-OutputArea", has_text="Not yet").wait_for(state="attached")
        expect(page.locator(".jitscope")).to_have_count(4)

        graph = page.locator(".jitscope").first
        node(graph, "h").click()
        expect(graph.locator(".js-right")).to_contain_text("h = x @ w")
        debugger = page.locator(".jitscope[data-position]")
        button(debugger, "Step").click()
        expect(node(debugger, "left")).to_have_attribute("data-state", "pending")
        button(debugger, "Continue").click()
        expect(debugger.get_by_role("status")).to_contain_text("2 of 2 futures are done")
