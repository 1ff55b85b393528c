import contextlib
import re

from playwright.sync_api import expect

from browser.lab import Notebook, button, is_in_sight, node
from models import minilm_inputs, minilm_path

CHAIN = """
@jit.script
def chain(x):
    a = x - 1
    b = np.log(a)
    c = b * 2
    return c + x

debugger = jit.debug(chain, (np.arange(12.0).reshape(3, 4),))
"""


def test_the_first_tutorial(chromium, server):
    """`jitscope lab` opens it, it runs with no network, and stepping its debugger gives the right result."""
    with contextlib.closing(Notebook(chromium, server)) as tour:
        assert tour.page.evaluate("jupyterapp.shell.currentWidget.context.path") == "jitscope-tutorials/01-tour.ipynb"
        tour.run_all()
        expect(tour.page.locator(".jitscope")).to_have_count(4)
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
        assert not tour.problems


def test_python_and_the_view_follow_each_other(notebook):
    view = notebook.show(CHAIN, "debugger")
    button(view, "Step").click()
    expect(node(view, "a")).to_have_attribute("data-state", "current")
    expect(view.locator(".js-right")).to_contain_text("min −1 max 10 mean 4.5")
    expect(view.locator(".js-line-current")).to_contain_text("a = x - 1")
    view.press("ArrowRight")
    expect(view.locator(".js-right")).to_contain_text("NaN 1 inf 1")
    assert notebook.value("debugger.node.name") == "b"
    notebook.execute("debugger.resume()")
    expect(view.get_by_role("status")).to_contain_text("Finished after 4 ops")
    button(view, "Back").click()
    expect(view).to_have_attribute("data-position", "3")
    view.get_by_role("slider").fill("1")
    expect(node(view, "b")).to_have_attribute("data-state", "later")
    assert notebook.value("debugger.position") == 1


def test_breakpoints(notebook):
    view = notebook.show(CHAIN, "debugger")
    node(view, "a").click()
    button(view, "Break here").click()
    button(view, "Break on NaN").click()
    expect(button(view, "Break on NaN")).to_have_attribute("aria-pressed", "true")
    for position in ("1", "2"):
        button(view, "Continue").click()
        expect(view).to_have_attribute("data-position", position)
    assert notebook.value("debugger.breakpoints") == ["a", "nonfinite"]


def test_an_endless_run_can_be_paused(notebook):
    view = notebook.show(
        "def spin(x):\n    while x > 0:\n        x = x + 1\n    return x", "jit.debug(jit.script(spin), (1,))"
    )
    button(view, "Continue").click()
    expect(button(view, "Pause")).to_be_visible()
    expect(view).not_to_have_attribute("data-position", view.get_attribute("data-position"))
    button(view, "Pause").click()
    expect(button(view, "Continue")).to_be_visible()


def test_a_failing_op_is_named(notebook):
    view = notebook.show("jit.debug(jit.script(lambda x: (x + 1) @ x), (np.ones((2, 3)),))")
    button(view, "Continue").click()
    expect(view.get_by_role("status")).to_contain_text("matmul failed. ValueError")
    expect(view.locator("[data-state=failed]")).to_contain_text("matmul")
    button(view, "Back").click()
    expect(view.get_by_role("status")).to_contain_text("ran add")


def test_stepping_minilm_keeps_the_current_node_in_sight(notebook):
    inputs = ", ".join(f"np.array({array.tolist()})" for array in minilm_inputs().values())
    view = notebook.show(f"debugger = jit.debug(jit.load({str(minilm_path())!r}), ({inputs}))\ndebugger")
    name = "/encoder/layer.3/attention/self/Softmax"
    notebook.execute(f"debugger.break_on({name!r})")
    button(view, "Continue").click()
    expect(node(view, name)).to_have_attribute("data-state", "current")
    expect(node(view, "encoder/layer.2")).to_contain_text("done")
    expect(view.locator(".js-right")).to_contain_text(re.compile(r"f32\[1,12,16,16\]"))
    assert is_in_sight(view, name)
