import re

import pytest
from playwright.sync_api import expect

from support.lab import button, is_in_sight, node, settle
from support.models import minilm_path

SMALL = """
weights = np.arange(24, dtype=np.int64).reshape(2, 3, 4) + 2**62

@jit.script
def small(x):
    h = x @ weights
    y = np.tanh(h)
    return y

view = jit.show(small)
"""
LAYERS = """
lines = [f"%h{n + 1} = {'tanh exp cos sin'.split()[n % 4]}(%h{n}) in encoder/layer.{n // 8}" for n in range(48)]
layers = jit.parse("graph layers(%h0: f32[4,8]) {\\n" + "\\n".join(lines) + "\\nreturn %h48 }")
view = jit.show(layers)
"""
SELECTED = re.compile("js-selected")


def test_a_scripted_function_and_its_graph_show_as_last_values(notebook):
    for last in ("small", "small.graph"):
        view = notebook.show(SMALL, last)
        expect(view.get_by_role("status")).to_contain_text("small takes 1 input to 1 output")
        expect(node(view, "h")).to_contain_text("weights i64[2,3,4]")
        assert is_in_sight(view, "%x") and is_in_sight(view, "return 0")


def test_the_selection_goes_both_ways(notebook):
    view = notebook.show(SMALL, "view")
    node(view, "y").click()
    expect(view.locator(".js-line-current")).to_contain_text("y = np.tanh(h)")
    expect(node(view, "h")).to_have_class(re.compile("js-near"))
    assert notebook.value("view.selection") == ["y"]
    notebook.execute("view.selection = ['h']")
    expect(node(view, "h")).to_have_class(SELECTED)
    expect(node(view, "y")).not_to_have_class(SELECTED)
    view.press("ArrowDown")
    expect(node(view, "y")).to_have_class(SELECTED)


def test_a_weight_shows_its_exact_numbers(notebook):
    view = notebook.show(SMALL, "view")
    node(view, "h").click()
    button(view, "%weights").click()
    expect(view.locator(".js-right")).to_contain_text(f"max {2**62 + 23}")
    view.get_by_role("img", name="Heat map").click()
    expect(view.locator(".js-numbers")).to_contain_text(str(2**62 + 1))
    view.get_by_label("Index on axis 0").press("ArrowUp")
    expect(view.locator(".js-numbers")).to_contain_text(str(2**62 + 13))


def test_boxes_open_and_close_and_the_selected_node_stays_still(notebook):
    view = notebook.show(LAYERS, "view")
    expect(view.locator(".folded")).to_have_count(6)
    notebook.execute("view.selection = ['h9']")
    expect(node(view, "h9")).to_have_class(SELECTED)
    settle(view)
    before = node(view, "h9").bounding_box()
    node(view, "encoder/layer.0").dblclick()
    expect(node(view, "h1")).to_be_attached()
    settle(view)
    assert node(view, "h9").bounding_box() == pytest.approx(before, abs=1.5)
    view.get_by_text("▾ layer.1").click()
    expect(node(view, "h9")).not_to_be_attached()
    expect(node(view, "encoder/layer.1")).to_have_class(SELECTED)


def test_search_finds_a_node_inside_closed_boxes(notebook):
    view = notebook.show(LAYERS, "view")
    view.press("/")
    notebook.page.keyboard.type("^h4[67]$")
    expect(view.get_by_role("listbox", name="Matches")).to_contain_text("2 matches")
    expect(view.locator(".js-match")).to_have_attribute("data-node", "encoder/layer.5")
    notebook.page.keyboard.press("Enter")
    expect(node(view, "h46")).to_have_class(SELECTED)
    assert is_in_sight(view, "h46")


def test_pan_zoom_and_fit(notebook):
    view = notebook.show(SMALL, "view")
    mouse, home = notebook.page.mouse, node(view, "y").bounding_box()
    mouse.move(home["x"] + 20, home["y"] + 10)
    assert view.locator(".js-canvas").evaluate("el => el.dispatchEvent(new WheelEvent('wheel', {cancelable: true}))")
    mouse.down()
    mouse.move(home["x"] + 80, home["y"] + 40, steps=3)
    mouse.up()
    assert node(view, "y").bounding_box()["x"] == pytest.approx(home["x"] + 60, abs=1)
    assert notebook.value("view.selection") == []
    view.press("+")
    assert node(view, "y").bounding_box()["width"] == pytest.approx(home["width"] * 1.25, abs=2)
    view.press("f")
    settle(view)
    assert node(view, "y").bounding_box() == pytest.approx(home, abs=1)


def test_keys_are_listed_and_do_not_reach_jupyterlab(notebook):
    view = notebook.show(SMALL, "view")
    for key in ("b", "x", "?"):  # JupyterLab would add a cell and cut one
        view.press(key)
    expect(view.locator(".js-help")).to_contain_text("fit the picture")
    expect(notebook.page.locator(".jp-CodeCell")).to_have_count(2)


def test_full_screen(notebook):
    view = notebook.show(SMALL, "view")
    for is_full in ("true", "false"):
        button(view, "Full screen").click()
        notebook.page.wait_for_function(f"Boolean(document.querySelector('.jitscope:fullscreen')) === {is_full}")
    expect(node(view, "y")).to_be_visible()


def test_names_are_text(notebook):
    name = '</script><img src=x onerror="window.injected=1">\\'
    source = f"""
import json
quoted = json.dumps({name!r})
jit.parse(f"graph {{quoted}}(%x) {{{{ %y = tanh(%x) as {{quoted}} in {{quoted}} return %y }}}}")
"""
    view = notebook.show(source)
    node(view, name).click()
    expect(view.locator(".js-right")).to_contain_text(name)
    expect(view.get_by_role("status")).to_contain_text(name)
    assert notebook.page.evaluate("window.injected") is None


def test_an_error_in_an_action_shows_in_the_view(notebook):
    view = notebook.show(SMALL, "view.do_select = lambda id: 1 / 0\nview")
    node(view, "y").click()
    expect(view.get_by_role("alert")).to_contain_text("ZeroDivisionError: division by zero")
    button(view, "Dismiss").click()
    expect(view.get_by_role("alert")).to_be_hidden()


def test_the_picture_outlives_the_kernel(notebook, chromium, server):
    notebook.show(SMALL, "small")
    expect(notebook.page.locator(".jitscope-still img")).to_be_hidden()
    saved = notebook.page.evaluate("jupyterapp.shell.currentWidget.context.model.toString()")
    (server.root / "saved.ipynb").write_text(saved)
    with chromium.new_page() as page:
        page.goto(f"{server.url}/lab/workspaces/saved?token={server.token}")
        page.wait_for_function("window.jupyterapp?.commands.hasCommand('docmanager:open')")
        page.evaluate(
            """async () => {
                await jupyterapp.restored;
                const kernelPreference = {shouldStart: false, canStart: false};
                await jupyterapp.commands.execute("docmanager:open", {path: "saved.ipynb", kernelPreference});
            }"""
        )
        picture = page.locator(".jitscope-still img")
        expect(picture).to_be_visible()
        assert picture.evaluate("image => image.decode().then(() => image.naturalHeight)") > 100
        expect(page.locator(".jitscope")).to_have_count(0)


def test_the_operands_of_minilms_embedding_sum_read_differently(notebook):
    view = notebook.show(
        f"view = jit.show(jit.load({str(minilm_path())!r}))", "view.selection = ['/embeddings/Add']\nview"
    )
    expect(view.locator(".js-right")).to_contain_text(
        re.compile("%word_embeddings/Gather.*%token_type_embeddings/Gather")
    )
