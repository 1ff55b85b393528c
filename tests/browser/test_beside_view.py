"""Two runs in step, in JupyterLab and in an exported file."""

from pathlib import Path

from playwright.sync_api import expect

import jitscope as jit
from support.lab import button, node
from support.pairs import PLAIN, WRONG, X

SETUP = f"import sys\nsys.path.append({str(Path(__file__).parents[1])!r})\nfrom support.pairs import *"


def panes(view):
    return [view.locator(f'.js-canvas[data-side="{side}"]') for side in ("before", "after")]


def test_both_runs_are_stepped_and_a_value_is_carried_over(notebook):
    view = notebook.show(SETUP, "debugger = jit.debug(PLAIN, (X,), beside=WRONG)\ndebugger")
    first, second = panes(view)
    button(view, "Step").click()
    expect(view).to_have_attribute("data-position", "2")
    expect(first.locator('[data-state="current"] .label')).to_have_text(["MatMul", "Add"])
    expect(second.locator('[data-state="current"] .label')).to_have_text(["Gemm"])
    view.press("ArrowRight")
    view.press("ArrowRight")
    expect(view.get_by_role("status")).to_contain_text("The runs part here")
    expect(view.get_by_role("img", name="Heat map: second − first")).to_be_visible()
    button(view, "Carry over").click()
    expect(node(second, "g (second)")).to_contain_text("✎")
    button(view, "Continue").click()
    expect(view.get_by_role("status")).to_contain_text("The results are equal")
    assert notebook.value("debugger.positions, len(debugger.other.edits)") == ((6, 4), 1)


def test_a_bar_in_a_lane_moves_its_own_run(notebook):
    view = notebook.show(SETUP, "debugger = jit.debug(forked, (X,), beside=forked)\ndebugger.step()\ndebugger")
    view.locator(".js-lanes").nth(1).locator(".js-bar").first.click()
    expect(view.get_by_role("status")).to_contain_text("Within step 1")
    assert notebook.value("debugger.positions") == (0, 1)


def test_a_diff_opens_both_runs(notebook):
    views = notebook.show(SETUP, "jit.diff(PLAIN, WRONG)")
    button(views.first, "Debug here").click()
    expect(panes(views.nth(1))[1].locator('[data-state="current"] .label')).to_have_text(["Gemm"])


def test_an_exported_file_steps_both_runs(chromium, tmp_path):
    with chromium.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(jit.export(jit.debug(PLAIN, (X,), beside=WRONG), tmp_path / "runs.html").as_uri())
        button(view := page.locator(".jitscope"), "To the difference").click()
        expect(view.get_by_role("status")).to_contain_text("The runs part here")
        button(view, "Step").click()
        first, second = panes(view)
        expect(first.locator(".op")).to_have_count(6)
        expect(node(second, "g (second)")).to_have_attribute("data-state", "heat3")
        node(second, "t (second)").click()
        expect(view.locator(".js-right")).to_contain_text("✓")
