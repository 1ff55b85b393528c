"""The views of chains and of memory plans."""

import re

from playwright.sync_api import expect

from support.lab import button, is_in_sight, node
from support.models import minilm_path

NET = """
net = jit.net([
    {"inputs": ["x"], "outputs": ["a"]},
    {"inputs": ["a"], "outputs": ["b"]},
    {"inputs": ["b"], "outputs": ["<i>c</i>"]},
    {"inputs": ["b"], "outputs": ["d"]},
    {"inputs": [], "outputs": ["b"]},
])
"""
PLAN = """
@jit.script
def towers(x):
    left = jit.fork(lambda y: np.exp(np.tanh(np.sin(y))), x)
    h = np.cos(x)
    return np.sqrt(np.abs(np.exp(h)) + jit.wait(left))
static = jit.StaticExecutor(towers)
static(np.ones((16, 16)))
"""


def test_chains_show_as_bands_with_reasons_and_strategies(notebook):
    view = notebook.show(NET, "jit.chains(net)")
    expect(view.get_by_role("status")).to_contain_text("4 chains of 5 ops")
    expect(view.locator(".js-canvas .band")).to_have_count(4)
    expect(view.locator(".js-canvas .edge.after")).to_have_count(3)
    expect(view.locator(".js-chart .edge.heavy")).to_have_count(2)
    expect(node(view, "op2")).to_contain_text("b → <i>c</i>")
    node(view, "chain 0").click()
    expect(node(view, "op1")).to_have_class(re.compile("js-selected"))
    expect(view.locator(".js-right")).to_contain_text("2 ops follow it and can run side by side")
    button(view, "caffe2").click()
    expect(view.locator(".js-canvas .band")).to_have_count(5)
    node(view, "op0").click()
    expect(view.locator(".js-right")).to_contain_text("Caffe2 lets such an op stand alone")
    expect(node(view, "chain 0")).to_have_class(re.compile("js-selected"))


def test_a_block_and_its_node_share_the_selection(notebook):
    view = notebook.show(PLAN, "view = jit.show(static.memory_plan)\nview")
    expect(view.get_by_role("status")).to_contain_text("less than")
    expect(view.locator(".js-arena")).to_have_count(2)
    view.get_by_role("button", name=re.compile(r"^h: f64\[16,16\]")).click()
    expect(node(view, "h")).to_have_class(re.compile("js-selected"))
    assert notebook.value("view.selection") == ["h"]
    notebook.execute("view.selection = ['tanh']")
    expect(view.locator(".js-arena").last.locator("[aria-current]")).to_have_attribute("title", re.compile("^tanh"))


def test_a_block_of_minilm_is_opened_to(notebook):
    setup = f"static = jit.StaticExecutor(jit.load({str(minilm_path())!r}))\nstatic(*[np.ones((1, 16), np.int64)] * 3);"
    view = notebook.show(setup, "static.memory_plan")
    name = "/encoder/layer.3/intermediate/dense/MatMul"
    view.get_by_role("button", name=f"{name}: ").click()
    expect(node(view, name)).to_have_class(re.compile("js-selected"))
    assert is_in_sight(view, name)


def test_a_group_over_two_devices_names_both(notebook):
    source = 'graph = jit.script(lambda x: np.exp(jit.to(np.sin(jit.to(np.cos(x), "sim:0")), "cpu")))'
    view = notebook.show(source, 'jit.chains(graph, "groups")')
    view.press("ArrowRight")
    expect(view.locator(".js-right")).to_contain_text("on cpu and sim:0 (simulated)")
