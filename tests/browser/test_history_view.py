from playwright.sync_api import expect

from support.lab import button, is_in_sight, node, settle
from support.models import minilm_path

PROGRAM = """
graph = jit.parse('''graph f(%x: f32[4]) {
    %a = tanh(%x) %b = tanh(%x) %c = add(%a, %b) %dead = sin(%x) %d = exp(%c) return %d }''')
wrong = jit.rule(lambda x: x + x, lambda x: x * x, name="wrong")
history = jit.optimize(graph, ["peephole", "cse", wrong, "dce"]).history
"""


def test_rewrites_are_stepped_on_a_still_layout(notebook):
    view = notebook.show(PROGRAM, "history")
    expect(view.get_by_role("status")).to_contain_text("3 rewrites")
    passes = view.get_by_role("listbox", name="Passes")
    expect(passes).to_contain_text("cse 1")
    expect(passes).not_to_contain_text("peephole")
    settle(view)
    place = node(view, "d").bounding_box()
    button(view, "Next rewrite").click()
    expect(node(view, "b")).to_have_attribute("data-state", "removed")
    expect(view.get_by_role("region", name="Text diff")).to_contain_text("− %b")
    expect(view.locator(".js-right")).to_contain_text("def common_subexpression")
    view.press("ArrowRight")
    expect(node(view, "b")).to_have_attribute("data-state", "ghost")
    expect(node(view, "c")).to_have_attribute("data-state", "added")
    expect(view.locator(".js-right")).to_contain_text("lambda x: x * x")
    view.get_by_role("slider").fill("3")
    expect(node(view, "dead")).to_have_attribute("data-state", "removed")
    settle(view)
    assert abs(node(view, "d").bounding_box()["x"] - place["x"]) < 1
    node(view, "c").click()
    view.locator(".js-right").get_by_role("button", name="wrong").click()
    expect(view).to_have_attribute("data-position", "2")


def test_the_verdict_shows_on_the_slider(notebook):
    view = notebook.show(PROGRAM, "history")
    button(view, "Check results").click()
    expect(view.get_by_role("status")).to_contain_text("'wrong', changes the results")
    view.press("Home")
    expect(view).to_have_attribute("data-position", "0")
    button(view, "Go to the guilty rewrite").click()
    expect(view).to_have_attribute("data-position", "2")


def test_one_rewrite_shows_its_nodes_and_its_rule(notebook):
    view = notebook.show(PROGRAM, "history.rewrites[1]")
    expect(view.get_by_role("status")).to_have_text("wrong replaced add by multiply.")
    expect(view.locator(".op[data-state=removed]")).to_contain_text("add")
    expect(view.locator(".js-right")).to_contain_text("lambda x: x + x")


def test_a_rewrite_in_minilm_is_opened_to(notebook):
    view = notebook.show(f"view = jit.show(jit.optimize(jit.load({str(minilm_path())!r})).history)\nview")
    view.press("End")
    expect(view).to_have_attribute("data-position", str(notebook.value("len(view.rewrites)")))
    assert is_in_sight(view, notebook.value("next(iter(view.frame.touched)).name"))
    assert view.locator("*").count() < 2000
