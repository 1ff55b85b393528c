import contextlib
import json
import re

from playwright.sync_api import expect

from support.lab import button, is_in_sight, node
from support.models import minilm_inputs, minilm_path

CHAIN = """
@jit.script
def chain(x):
    a = x - 1
    b = np.log(a)
    c = b * 2
    return c + x

debugger = jit.debug(chain, (np.arange(12.0).reshape(3, 4),))
"""
NESTED = """
def inner(x):
    return np.tanh(np.exp(-x))

def nested(x):
    last = inner(inner(x)) + 1
    return last * 2

debugger = jit.debug(jit.script(nested), (np.ones(3),))
"""
RACE = """
def put(x, value):
    x[0] = value

def racing(x):
    one, two = jit.fork(put, x, 1), jit.fork(put, x, 2)
    one.wait(), two.wait()
    return x[0]

debugger = jit.debug(jit.script(racing), (np.zeros(1),))
"""
TWO_DEVICES = """
def both(x):
    near = jit.fork(np.exp, x)
    far = jit.fork(np.negative, x, device="sim:0")
    return jit.wait(near) + jit.wait(far)

debugger = jit.debug(jit.script(both), (np.arange(12.0).reshape(3, 4),))
"""


def choose(view, menu, item):
    button(view, menu).click()
    button(view, item).click()


def enter(view, field, typed):
    line = view.get_by_role("textbox", name=field)
    line.fill(typed)
    line.press("Enter")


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
    choose(view, "Breakpoints", "NaN or inf")
    expect(button(view, "NaN or inf")).to_have_attribute("aria-pressed", "true")
    for position in ("1", "2"):
        button(view, "Continue").click()
        expect(view).to_have_attribute("data-position", position)
    assert notebook.value("debugger.breakpoints") == ["a", "nonfinite"]
    choose(view, "More moves", "Continue back")
    expect(view).to_have_attribute("data-position", "1")
    choose(view, "Breakpoints", "a")
    enter(view, "Add a breakpoint", "add")
    view.press("Escape")
    node(view, "c").dblclick()
    expect(node(view, "c")).to_contain_text("●")
    assert notebook.value("debugger.breakpoints") == ["nonfinite", "add", "c"]
    notebook.execute("debugger.clear_breakpoints()")
    expect(node(view, "c")).not_to_contain_text("●")


def test_over_out_and_running_to_a_node(notebook):
    view = notebook.show(NESTED, "debugger")
    button(view, "Over").click()
    expect(view.get_by_role("status")).to_contain_text("ran tanh")
    view.press("ArrowRight")
    expect(view.locator(".js-right")).to_contain_text("nested › inner")
    view.press("o")
    expect(view).to_have_attribute("data-position", "6")
    view.press("Home")
    node(view, "last").click()
    button(view, "Run to here").click()
    expect(node(view, "last")).to_have_attribute("data-state", "current")
    view.press("C")
    expect(view).to_have_attribute("data-position", "0")


def test_play_goes_through_each_op_to_a_breakpoint(notebook):
    watch = "seen = set()\ndebugger.subscribe(lambda: seen.add(debugger.position))\ndebugger.break_on('c')"
    view = notebook.show(CHAIN, watch, "debugger")
    choose(view, "More moves", "10 ops a second")
    expect(view).to_have_attribute("data-position", "3")
    expect(button(view, "Continue")).to_be_visible()
    assert notebook.value("sorted(seen)") == [0, 1, 2, 3]


def test_a_value_is_inspected_and_edited(notebook):
    view = notebook.show(CHAIN, "debugger")
    button(view, "Step").click()
    button(view, "numbers").click()
    expect(view.locator(".js-numbers")).to_contain_text("10.0")
    button(view, "Edit").click()
    enter(view, "New value", "1 + 1")
    expect(view.get_by_role("alert")).to_contain_text("is not a value")
    enter(view, "New value", "1")
    enter(view, "New value", "[0, 1] = nan")
    expect(view.locator(".js-right")).to_contain_text("min 1 max 1 mean 1 NaN 1")
    button(view, "Continue").click()
    expect(view.get_by_role("status")).to_contain_text("Finished")
    assert notebook.value("str(debugger.result[0].tolist())") == "[0.0, nan, 2.0, 3.0]"


def test_an_order_is_chosen_saved_and_replayed_on_another_executor(notebook):
    view = notebook.show(RACE, "debugger")
    view.get_by_role("slider").fill("2")
    button(view, "Run two · cpu next").click()
    expect(view.get_by_role("status")).to_contain_text("Fork two ran")
    button(view, "Continue").click()
    expect(view.get_by_role("status")).to_contain_text("The result is 1.0")
    with notebook.page.expect_download() as saved:
        choose(view, "Executor and schedule", "Save this order")
    order = saved.value.path().read_text()
    assert json.loads(order) == notebook.value("list(debugger.schedule)")
    choose(view, "Executor and schedule", "static")
    expect(view.get_by_role("status")).to_contain_text("static executor")
    button(view, "Continue").click()
    expect(view.get_by_role("status")).to_contain_text("The result is 2.0")
    button(view, "Executor and schedule").click()
    enter(view, "Start again by a schedule", order)
    expect(view).to_have_attribute("data-position", "0")
    button(view, "Continue").click()
    expect(view.get_by_role("status")).to_contain_text("The result is 1.0")


def test_the_lanes_of_hundreds_of_tasks_scroll_to_the_one_that_ran(notebook):
    source = "def many(x):\n    return [jit.wait(f) for f in [jit.fork(np.exp, x) for _ in range(300)]]"
    view = notebook.show(source, "debugger = jit.debug(jit.script(many), (np.ones(2),))\ndebugger")
    notebook.execute("debugger.run_to('exp')")
    expect(view.locator(".js-lane")).to_have_count(301)
    button(view, "Run fork #200 · cpu next").click()
    expect(view.get_by_role("status")).to_contain_text("Fork #200 ran exp")
    expect(view.locator(".js-bar-current")).to_be_in_viewport()


def test_a_host_future_and_a_device_future_complete(notebook):
    view = notebook.show(TWO_DEVICES, "debugger")
    far = view.locator(".header", has_text="fork far · sim:0 (simulated)")
    expect(far).to_contain_text("not forked")
    choose(view, "Breakpoints", "A fork's end")
    button(view, "Continue").click()
    expect(node(view, "near")).to_have_attribute("data-state", "done")
    expect(far).to_contain_text("pending")
    button(view, "Continue").click()
    expect(far).to_contain_text("done")
    expect(view.locator(".js-right")).to_contain_text("f64[3,4] · sim:0 (simulated)")
    expect(view.locator(".js-right")).to_contain_text("min −11 max −0 mean −5.5")
    futures = notebook.value("[(future.device, future.state) for future in debugger.futures]")
    assert futures == [("cpu", "done"), ("sim:0", "done")]


def test_two_debuggers_are_independent_and_closing_one_frees_its_recording(notebook):
    other = "other = jit.debug(chain, (np.ones(3),))\nimport weakref\nrecording = weakref.ref(other._recording)\nother"
    second = notebook.show(CHAIN, "debugger", other)
    first = notebook.page.locator(".jitscope").first
    second.press("ArrowRight")
    second.press("b")
    button(first, "Continue").click()
    expect(first).to_have_attribute("data-position", "4")
    expect(second).to_have_attribute("data-position", "1")
    assert notebook.value("(debugger.breakpoints, other.breakpoints)") == ([], ["a"])
    choose(second, "Executor and schedule", "Close the debugger")
    expect(second.get_by_role("status")).to_contain_text("Closed")
    assert notebook.value("recording() is None")
    button(first, "Back").click()
    expect(first).to_have_attribute("data-position", "3")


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
    expect(view.locator(".js-right")).to_contain_text(re.compile(r"Inputs.*shown.*2\., 2\., 2\."))
    button(view, "show").click()
    expect(view.locator(".js-right")).to_contain_text("1., 1., 1.")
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


@contextlib.contextmanager
def held_view(notebook, folder):
    """The kernel answers no action inside the `with`. A file ends that, since a cell would be queued behind them."""
    notebook.execute(f"""
import os, threading, time
def hold():
    with shown._busy:
        held.set()
        while not os.path.exists({str(folder / "release")!r}):
            time.sleep(0.02)
held = threading.Event()
threading.Thread(target=hold, daemon=True).start()
held.wait()""")
    try:
        yield
    finally:
        (folder / "release").touch()


def wait_for_pages(notebook, view):
    """Wait until the browser has said that it has all pages."""
    while not notebook.value("shown._ahead.get('era') == shown._era and not shown._ahead['more']"):
        view.page.wait_for_timeout(50)


def test_keys_repaint_while_the_kernel_cannot_answer_and_python_catches_up(notebook, tmp_path):
    view = notebook.show(CHAIN, "shown = jit.show(debugger)\nshown")
    wait_for_pages(notebook, view)
    assert notebook.value("(debugger.position, len(debugger.steps))") == (0, 0)
    with held_view(notebook, tmp_path):
        for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
            view.press(key)
        expect(node(view, "b")).to_have_attribute("data-state", "current")
        expect(view.locator(".js-right")).to_contain_text("NaN 1 inf 1")
    node(view, "a").click()
    expect(view.locator(".js-right")).to_contain_text("min −1 max 10")
    assert notebook.value("(debugger.position, len(debugger.steps))") == (2, 3)


TAPS_THEN_A_CELL = """async (view, taps) => {
    const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel, sent = [];
    const note = (_, {msg, direction}) => direction == "send" && sent.push(msg.header.msg_type);
    kernel.anyMessage.connect(note);
    for (let tap = 0; tap < taps; tap++) {
        for (const type of ["keydown", "keyup"]) view.dispatchEvent(new KeyboardEvent(type, {key: "ArrowRight"}));
    }
    const reply = await kernel.requestExecute({code: "", user_expressions: {at: "debugger.position"}}).done;
    kernel.anyMessage.disconnect(note);
    return [Number(reply.content.user_expressions.at.data["text/plain"]), sent.indexOf("execute_request")];
}"""
IS_WRAPPED = "Object.hasOwn(jupyterapp.shell.currentWidget.sessionContext.session.kernel, 'requestExecute')"


def test_a_cell_sees_quick_taps_though_they_are_not_sent_one_by_one(notebook):
    source = "def long(x):\n    for _ in range(900):\n        x = x + 1\n    return x"
    view = notebook.show(source, "debugger = jit.debug(jit.script(long), (0,))\nshown = jit.show(debugger)\nshown")
    view.focus()
    wait_for_pages(notebook, view)
    for taps, position in ((6, 6), (6, 12), (400, 412)):  # the last outrun the pages
        seen, messages = view.evaluate(TAPS_THEN_A_CELL, taps)
        assert seen == position and messages < 6
        expect(view).to_have_attribute("data-position", str(position))
    view.blur()
    assert not notebook.page.evaluate(IS_WRAPPED)


def test_no_key_is_lost_when_keys_outrun_the_pages(notebook):
    source = "def long(x):\n    for _ in range(200):\n        x = x + 1\n    return x"
    view = notebook.show(source, "debugger = jit.debug(jit.script(long), (0,))\ndebugger")
    view.evaluate(
        """view => {
            for (const key of [...Array(150).fill("ArrowRight"), ...Array(30).fill("ArrowLeft"), "b"]) {
                view.dispatchEvent(new KeyboardEvent("keydown", {key}));
            }
        }"""
    )
    expect(button(view, "Breakpoints")).to_contain_text("1")
    expect(view).to_have_attribute("data-position", "120")
    assert notebook.value("(debugger.position, debugger.outputs)") == (120, (119,))


def test_what_is_typed_right_after_edit_goes_to_its_field_and_the_old_numbers_stay(notebook):
    view = notebook.show(CHAIN, "debugger")
    button(view, "Step").click()
    button(view, "Edit").click()
    notebook.page.keyboard.type("nan\n")
    expect(view.locator(".js-right")).to_contain_text("NaN 12")
    expect(view.get_by_role("textbox", name="New value")).to_be_focused()
    expect(view).to_have_attribute("data-position", "1")
    button(view, "Show old").click()
    button(view, "numbers").click()
    expect(view.locator(".js-numbers")).to_contain_text("10.0")
    button(view, "Show new").click()
    expect(view.locator(".js-numbers")).to_contain_text("nan")


def test_the_notebook_keeps_a_picture_of_where_the_debugger_was_left(notebook):
    def wait_until_saved_has(words):
        saved = "jupyterapp.shell.currentWidget.context.model.toString()"
        notebook.page.wait_for_function(f"words => {saved}.includes(words)", arg=f"<p>{words}")

    view = notebook.show(CHAIN, "debugger")
    view.press("ArrowRight"), view.press("ArrowRight")
    wait_until_saved_has("Step 2. Main ran log")
    notebook.execute("debugger.resume()")
    wait_until_saved_has("Finished after 4 ops")
    expect(notebook.page.locator(".jitscope-still")).to_be_hidden()


VARIED = """
def varied(x):
    a = np.log(x - 1)
    count = a.sum(axis=(1, 2))
    b = x.T * 2
    return b.max() + count

debugger = jit.debug(jit.script(varied), (np.arange(24.0).reshape(2, 3, 4),))
"""
PAINTED = """view => {
    const walk = each => each.nodeType == Node.TEXT_NODE ? each.data : [
        each.nodeName, each.toDataURL?.(), each.value, Boolean(each.onclick),
        [...each.attributes].filter(({value}) => value).map(({name, value}) => `${name}=${value}`).sort(),
        [...each.childNodes].map(walk),
    ];
    return [".js-headline", ".js-controls", ".js-picture", ".js-right"].map(part => walk(view.querySelector(part)));
}"""


def test_a_held_key_paints_what_a_new_view_would_and_tells_python_when_it_is_let_go(notebook, tmp_path):
    view = notebook.show(VARIED, "shown = jit.show(debugger)\nshown")
    wait_for_pages(notebook, view)
    view.focus()
    with held_view(notebook, tmp_path):
        painted = {}
        for position in range(1, 7):
            notebook.page.keyboard.down("ArrowRight")
            expect(view).to_have_attribute("data-position", str(position))
            painted[position] = view.evaluate(PAINTED)
        notebook.page.keyboard.up("ArrowRight")
    button(view, "Break here").click()
    expect(button(view, "Clear breakpoint")).to_be_visible()
    assert notebook.value("debugger.position, len(debugger.breakpoints)") == (6, 1)
    for position in (2, 3, 5, 6):
        view = notebook.show(f"debugger.clear_breakpoints()\njit.show(debugger.at({position}))")
        assert view.evaluate(PAINTED) == painted[position], position


def test_a_chosen_order_outlasts_an_edit_and_its_undoing(notebook):
    view = notebook.show(RACE, "debugger")
    view.get_by_role("slider").fill("2")
    button(view, "Run two · cpu next").click()
    expect(view.get_by_role("status")).to_contain_text("Fork two ran")
    view.press("Home")
    node(view, "%x").click()
    button(view, "Edit").click()
    enter(view, "New value", "0")
    expect(view.get_by_role("status")).to_contain_text("edited")
    button(view, "Continue").click()
    expect(view.get_by_role("status")).to_contain_text("The result is 1.0")
    button(view, "Undo edit").click()
    expect(view.get_by_role("status")).not_to_contain_text("edited")
    expect(view.get_by_role("status")).to_contain_text("The result is 1.0")


def test_an_edit_of_a_value_that_a_loop_has_done_with_is_refused(notebook):
    source = "def loop(x):\n    for _ in range(2):\n        t = x * 2\n        x = t + 1\n    return np.sin(x)"
    view = notebook.show(source, "debugger = jit.debug(jit.script(loop), (1.0,))\ndebugger.run_to('sin')\ndebugger")
    node(view, "t").click()
    expect(view.locator(".js-title").first).to_contain_text("%t")
    button(view, "Edit").click()
    enter(view, "New value", "0")
    expect(view.get_by_role("alert")).to_contain_text("nothing reads it from now on")


def test_a_failed_node_shows_its_error_after_the_run_went_on(notebook):
    source = """
def failing(x):
    bad, good = jit.fork(np.matmul, x[:3], x[:2]), jit.fork(np.negative, x)
    return jit.wait(good), jit.wait(bad)

debugger = jit.debug(jit.script(failing), (np.arange(4.0),))
debugger.resume(), debugger.resume()
debugger"""
    view = notebook.show(source)
    node(view, "matmul").dispatch_event("click")
    expect(view.locator(".js-right")).to_contain_text(re.compile(r"failed at step.*ValueError.*\[0\., 1\., 2\.\]"))
