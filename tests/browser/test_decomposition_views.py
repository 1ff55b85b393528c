from playwright.sync_api import expect

from support.lab import button, is_in_sight, node, settle

GRAPH = """jit.parse('''graph g[opsets={"onnx": 17}, notices=("<b>Mind the gap.</b>",)](%x: f32[3,3]) {
    %a = onnx::Softmax[axis=1](%x) %b = onnx::Det(%a) %c = acme::Blend(%b) return %c }''')"""


def test_a_composite_opens_in_place_level_by_level(notebook):
    view = notebook.show(GRAPH)
    node(view, "a").locator(".glyph").click()
    expect(node(view, "a")).to_have_attribute("data-state", "opened")
    expect(view.locator(".js-right")).to_contain_text("Decomposition")
    settle(view)
    node(view, "a/softmax").click()
    button(view, "▸ Open it in place").click()
    expect(view.locator('[data-node^="a/softmax/"]', has_text="exp")).to_be_attached()
    expect(view.locator(".js-right")).to_contain_text("np.exp(")
    view.press("Enter")
    expect(node(view, "a/softmax")).to_have_attribute("data-state", "composite")


def test_delegated_and_opaque_nodes_and_notices_show(notebook):
    view = notebook.show(GRAPH)
    expect(node(view, "b")).to_have_attribute("data-state", "delegated")
    expect(node(view, "c").locator(".glyph")).to_have_text("?")
    expect(view.locator(".js-legend")).to_contain_text("opaque")
    expect(view.locator(".js-notice")).to_have_text("<b>Mind the gap.</b>")


def test_the_registry_is_browsed(notebook):
    view = notebook.show("jit.decompositions()")
    view.get_by_role("option", name="cross_entropy", exact=True).click()
    expect(view.locator(".js-right")).to_contain_text("def cross_entropy")
    assert is_in_sight(view, "cross_entropy")
    node(view, "log_softmax").locator(".glyph").click()
    expect(view.get_by_role("option", selected=True)).to_have_text("log_softmax")
    expect(node(view, "cross_entropy")).to_have_count(0)
    button(view, "Domain").click()
    view.get_by_text("onnx", exact=True).click()
    expect(view.get_by_role("option", selected=True)).to_have_text("Abs")
    view.press("/")
    notebook.page.keyboard.type("onnx::Gemm")
    view.locator(".js-matches").get_by_role("option").first.click()
    expect(view.get_by_role("status")).to_contain_text("onnx::Gemm comes to")
