"""Findings, progress and "Save as HTML" in JupyterLab."""

import zipfile
from pathlib import Path

from playwright.sync_api import expect

import jitscope as jit
from support.lab import button, is_in_sight, node
from support.models import onnxruntime

SETUP = f"import sys\nsys.path.append({str(Path(__file__).parents[1])!r})\nfrom support import shared_views as made"


def download(view, name):
    with view.page.expect_download() as waiting:
        button(view, name).click()
    return waiting.value


def test_a_comparison_leads_to_a_debugger_and_to_a_case(notebook):
    views = notebook.show(SETUP, "view = jit.show(made.comparison())\nview")
    view = views.first
    expect(view.get_by_role("status")).to_contain_text("Results differ: removing add")
    expect(view.get_by_role("option", selected=True)).to_contain_text("changes results")
    expect(node(view, "l")).to_have_attribute("data-state", "parted")
    with zipfile.ZipFile(download(view, "Save smallest case").path()) as case:
        assert {"before", "after", "inputs"} <= {Path(name).stem for name in case.namelist()}

    button(view, "Debug here").click()
    expect(node(views.nth(1), "s")).to_have_attribute("data-state", "current")
    expect(node(views.nth(1), "l (second)")).to_have_attribute("data-state", "current")
    button(views.nth(1), "Back").click()
    expect(node(views.nth(1), "r")).to_have_attribute("data-state", "current")
    assert notebook.value("view.debugger.other.node.name") == "r"
    button(view, "Debug here").click()
    expect(views).to_have_count(1)


def test_a_wrong_rewrite_shows_in_its_history(notebook):
    view = notebook.show(SETUP, "made.wrong_rewrite()")
    expect(view.get_by_role("status")).to_contain_text("times_zero")
    expect(button(view, "Debug here")).to_be_visible()
    button(view, "Previous rewrite").click()
    expect(view.get_by_role("status")).not_to_contain_text("times_zero")


def test_a_view_is_saved_as_it_stands(notebook, chromium, tmp_path):
    view = notebook.show(SETUP, "jit.diff(*(jit.parse(text) for text in (made.BEFORE, made.AFTER)))")
    button(view, "Side by side").click()
    button(view, "Previous change").click()
    saved = download(view, "Save as HTML")
    saved.save_as(tmp_path / saved.suggested_filename)
    expect(view.get_by_role("toolbar")).to_contain_text("change 2 of 2")
    with chromium.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((tmp_path / "diff.html").as_uri())
        expect(page.get_by_role("toolbar")).to_contain_text("change 2 of 2")
        expect(page.locator("[data-side]")).to_have_count(2)


SLOW = """
import threading, jitscope_widgets.frame.waiting
jitscope_widgets.frame.waiting.PATIENCE = 0
from unittest import mock
with mock.patch("jitscope.checks.trials.suite.judge", lambda *arguments: threading.Event().wait()):
    made.comparison()
"""


def test_a_long_check_shows_progress_until_it_is_interrupted(notebook):
    notebook.show(SETUP, "made.towers")
    notebook.page.evaluate(
        """source => {
            const {model} = jupyterapp.shell.currentWidget.context;
            model.sharedModel.getCell(1).setSource(source);
            jupyterapp.commands.execute("notebook:run-all-cells");
        }""",
        SLOW,
    )
    bar = notebook.page.locator(".jitscope-progress")
    expect(bar).to_contain_text("Trying")
    notebook.command("notebook:interrupt-kernel")
    expect(notebook.page.locator(".jp-OutputArea").last).to_contain_text("KeyboardInterrupt")
    expect(bar).to_have_count(0)


def test_a_click_in_the_plot_selects_the_node(notebook):
    pair = [f"jit.script(lambda x: np.exp(np.sin(np.tanh(x) * {factor}) + x))" for factor in (2, 3)]
    code = f"import numpy as np\nimport jitscope as jit\na = {pair[0]}\nb = {pair[1]}"
    view = notebook.show(code, "view = jit.show(jit.compare(a, b, (np.arange(4.0),)))\nview")
    view.get_by_role("group", name="Error along the graph").get_by_role("button").last.click()
    expect(view.locator("[data-node].js-selected")).to_contain_text("exp")


PRECISION = """import jitscope as jit
from support import onnx_nets
wide, inputs = onnx_nets.mlp(outlier=3)
report = jit.precision(wide, onnx_nets.float16(wide), inputs)"""


def test_a_ranking_leads_from_site_to_site_and_a_box_is_saved_as_onnx(notebook):
    onnxruntime()
    view = notebook.show(SETUP, PRECISION, "report")
    expect(view.get_by_role("group", name="Error against the sites put back")).to_be_visible()
    button(view, "Next site").click()
    expect(view.get_by_role("toolbar")).to_contain_text("site 2 of")
    expect(view.get_by_role("img", name="Histogram")).to_be_visible()
    repair = view.get_by_role("group", name="Repair")
    button(view, "Put back 2 sites").click()
    expect(repair).to_contain_text("With 2 of")
    repair.get_by_role("textbox", name="Goal").fill("0")
    repair.get_by_role("textbox", name="Goal").press("Enter")
    expect(repair).to_contain_text("the error is 0,")
    assert "float16" not in {str(value.dtype) for value in jit.load(download(view, "Download ONNX").path()).values()}
    button(view, "Copy the list to exclude").click()
    expect(button(view, "Copy the list to exclude")).to_have_text("Copied")

    view = notebook.show("view = jit.show(wide)\nview.selection = ['layer3']\nview")
    saved = jit.load(download(view, "Save as ONNX").path())
    assert [node.op for node in saved.nodes() if node.inputs] == [
        f"onnx::{x}" for x in ("MatMul", "Relu", "MatMul", "Add")
    ]


def test_the_table_by_module_folds_with_the_graph_and_both_values_show(notebook):
    view = notebook.show(SETUP, "made.layers_compared()")
    table = view.get_by_role("table", name="Errors by module")
    expect(table.locator("[aria-current]")).to_contain_text("mlp✕ 0.5")
    expect(button(table, "layers.4.mlp")).to_have_count(0)
    button(table, "Fold layers.4").click()
    expect(button(table, "layers.4.mlp")).to_be_visible()
    expect(node(view, "layers/4/mlp")).to_be_attached()
    view.locator(".header .label", has_text="▾ 4").dispatch_event("click")
    expect(button(table, "layers.4.mlp")).to_have_count(0)

    values = view.get_by_role("group", name="The two values")
    expect(values.get_by_role("img")).to_have_count(4)
    picker = values.get_by_role("spinbutton")
    picker.fill(other := str(1 - int(picker.input_value())))
    picker.press("Enter")
    expect(values).to_contain_text(f"at [{other}, ")
    values.get_by_role("img").first.click(position={"x": 3, "y": 3})
    expect(values).to_contain_text(f"at [{other}, 0, 0]")


SPELT_OUT = """a = jit.script(lambda x: np.square(np.tanh(x)))
b = jit.script(lambda x: np.exp(np.sqrt(np.abs(np.sin(np.cos(np.arctan(np.sinh(np.log1p(np.cosh(np.tanh(x)))))))))))
view = jit.show(finding := jit.compare(a, b, (np.linspace(1, 2, 12),)))
view"""


def test_both_sides_of_the_guilty_place_are_in_sight(notebook):
    view = notebook.show(SPELT_OUT)
    names = notebook.value("[node.name for node in (*finding.before, *finding.after)]")
    assert len(names) == 10 and all(is_in_sight(view, name) for name in names)


def test_a_branch_is_saved_as_onnx_and_a_box_with_no_types_says_why_not(notebook):
    source = "def choose(x, c):\n    return np.exp(x * 2) if c else x"
    select = "view.selection = [next(x.name for x in view.viewpoint.outline.parts if x.kind == 'branch')]\nview"
    view = notebook.show(source, "view = jit.show(jit.load(jit.script(choose), (np.ones(2), np.array(True))))", select)
    assert "onnx::Exp" in [node.op for node in jit.load(download(view, "Save as ONNX").path()).nodes()]
    view = notebook.show("view = jit.show(jit.script(choose))", select)
    expect(view.locator(".js-right")).to_contain_text("cannot be saved")
    expect(button(view, "Save as ONNX")).to_have_count(0)


def test_each_graph_of_a_compilation_keeps_its_verdict(notebook):
    view = notebook.show(SETUP, "made.compilation()")
    first, _, last = view.get_by_role("listbox", name="Graphs and breaks").get_by_role("option").all()
    last.click()
    expect(last).to_have_attribute("aria-selected", "true")
    button(view, "Check results").click()
    expect(last).to_contain_text("✕ Changes the results")
    first.click()
    expect(first).to_have_attribute("aria-selected", "true")
    expect(last).to_contain_text("✕ Changes the results")
