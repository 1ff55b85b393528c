import re

from playwright.sync_api import expect

from support.lab import button, is_in_sight, node
from support.models import minilm_path

PAIR = """
a = jit.parse("graph f(%x) { %a = tanh(%x) %b = negative(%a) %c = sum[axis=0](%b) return %c }")
b = jit.parse("graph f(%x) { %a = tanh(%x) %c = sum[axis=1](%a) %d = exp(%c) return %d }")
"""


def test_changes_are_marked_on_one_canvas(notebook):
    view = notebook.show(PAIR, "jit.diff(a, b)")
    expect(view.get_by_role("status")).to_contain_text("3 changes")
    for name, state, glyph in (("b", "removed", "−"), ("c", "modified", "~"), ("d", "added", "+"), ("a", "same", "")):
        expect(node(view, name)).to_have_attribute("data-state", state)
        expect(node(view, name).locator(".glyph")).to_have_text(glyph)


def test_the_list_the_canvas_and_python_share_the_selection(notebook):
    view = notebook.show(PAIR, "view = jit.show(jit.diff(a, b))\nview")
    chosen = view.get_by_role("option", selected=True)
    button(view, "Next change").click()
    expect(view.locator(".js-right")).to_contain_text("axis: 0 → 1")
    assert notebook.value("view.selection") == ["c"]
    view.press("ArrowLeft")
    expect(view.get_by_role("toolbar")).to_contain_text("change 3 of 3")
    expect(node(view, "b")).to_have_class(re.compile("js-selected"))
    node(view, "d").click()
    expect(chosen).to_have_text("exp")
    notebook.execute("view.selection = ['b']")
    expect(chosen).to_have_text("negative")


def test_a_change_in_minilm_is_opened_to(notebook):
    source = f"model = jit.load({str(minilm_path())!r})\nview = jit.show(jit.diff(model, jit.optimize(model)))\nview"
    view = notebook.show(source)
    expect(node(view, "encoder/layer.3")).to_contain_text("removed")
    button(view, "Next change").click()
    expect(view.locator(".js-right")).to_contain_text("Before and after")
    assert is_in_sight(view, notebook.value("view.selection")[0])
    assert view.locator("*").count() < 2000


def test_the_list_is_reached_by_tab_and_worked_by_keys(notebook):
    view = notebook.show(PAIR, "view = jit.show(jit.diff(a, b))\nview")
    options, keyboard = view.get_by_role("listbox").get_by_role("option"), notebook.page.keyboard
    button(view, "Full screen").focus()
    keyboard.press("Tab")
    expect(options.first).to_be_focused()
    for _ in range(options.count()):
        keyboard.press("ArrowDown")
    keyboard.press("Enter")
    expect(options.last).to_have_attribute("aria-selected", "true")
    expect(options.last).to_be_focused()
    assert notebook.value("view.selection") == ["b"]
