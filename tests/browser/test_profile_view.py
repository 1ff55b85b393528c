import json

from playwright.sync_api import expect

from support.lab import button, node

MEETING = """
import threading, time
both = threading.Barrier(2, timeout=60)

def work(size):
    both.wait()
    time.sleep(0.2)
    return np.zeros(size)

net = jit.net([{"outputs": ["a"], "fn": lambda: work(1)}, {"outputs": ["b"], "fn": lambda: work(4096)}])
profile = jit.profile(net, executor="parallel", workers=2)
view = jit.show(profile)
"""


def window(view):
    """The timeline's start and length, after it has been drawn."""
    view.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return [float(each) for each in view.locator(".js-timeline").get_attribute("data-window").split()]


def click_span(notebook, view, span):
    start, length = window(view)
    lane, lanes, middle = notebook.value(
        f"(profile.lanes.index({span}.lane), len(profile.lanes), ({span}.start + {span}.end) / 2)"
    )
    plot = view.get_by_role("img", name="Timeline")
    box = plot.bounding_box()
    plot.click(position={"x": box["width"] * (middle - start) / length, "y": box["height"] * (lane + 0.5) / lanes})


def test_a_bar_selects_its_node_and_memory_is_painted(notebook):
    view = notebook.show(MEETING, "view")
    expect(view.get_by_role("status")).to_contain_text("Overlap: two or more ops were running")
    expect(view.locator(".js-track-names div")).to_have_text(notebook.value("profile.lanes"))
    for number in (0, 1):
        click_span(notebook, view, f"profile.spans[{number}]")
        name = notebook.value(f"profile.spans[{number}].node.name")
        expect(node(view, name)).to_contain_class("js-selected")
        assert notebook.value("view.selection") == [name]
        expect(view.locator(".js-chosen-spans")).not_to_have_attribute("d", "")
    button(view, "Memory").click()
    expect(node(view, "op0")).to_have_attribute("data-state", "heat0")
    expect(node(view, "op1")).to_have_attribute("data-state", "heat4")


def test_arrows_the_critical_path_and_the_trace(notebook):
    source = "profile = jit.profile(jit.script(lambda x: jit.wait(jit.fork(np.exp, x))), (np.ones(9),))\nprofile"
    view = notebook.show(source)
    expect(view.locator(".js-flow")).to_have_count(2)
    expect(view.locator(".js-critical")).not_to_have_attribute("d", "")
    button(view, "Critical path").click()
    expect(button(view, "Critical path")).to_have_attribute("aria-pressed", "true")
    with notebook.page.expect_download() as saved:
        button(view, "Save trace").click()
    assert json.loads(saved.value.path().read_text()) == notebook.value("profile.trace()")


def test_a_hundred_thousand_spans_zoom_and_pan_in_a_small_picture(notebook):
    view = notebook.show(
        "def spin(x):\n    for _ in range(50_000):\n        x = np.tanh(x) + 1\n    return x",
        "profile = jit.profile(jit.script(spin), (np.ones(2),))\nprofile",
    )
    assert notebook.value("len(profile.spans)") > 100_000
    whole = window(view)
    assert view.locator(".js-timeline *").count() < 500
    for _ in range(3):
        button(view, "Zoom into the timeline").click()
    start, length = window(view)
    assert length == whole[1] / 8
    plot = view.get_by_role("img", name="Timeline")
    plot.drag_to(plot, source_position={"x": 300, "y": 10}, target_position={"x": 100, "y": 10})
    assert window(view)[0] > start
    button(view, "Show the whole run").click()
    assert window(view) == whole


def test_a_fork_that_reads_a_filled_buffer_is_called_dependent(notebook):
    source = """
def fill(buffer):
    buffer[...] = 2

def staged(x):
    buffer = np.zeros_like(x)
    jit.wait(jit.fork(fill, buffer))
    return jit.wait(jit.fork(np.sum, buffer))
"""
    view = notebook.show(source, "jit.profile(jit.script(staged), (np.ones(9),))")
    expect(view).to_contain_text("may share memory")
    expect(view).not_to_contain_text("start both forks first")
