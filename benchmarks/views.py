"""The views in JupyterLab and Chromium, timed in the page from an event to the frame that shows its effect."""

import contextlib
import importlib.util
import json
import logging
import os
import random
import socket
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import graphs
import onnx
from measure import Row, show
from playwright.sync_api import TimeoutError as PageTimeout

from support import lab, models

NETRON_SECONDS = 20
KEY_REPEATS = 30  # a second
_bytecode = tempfile.TemporaryDirectory()

WATCH = """([event, selector]) => {
    window.watched = new Promise(resolve => addEventListener(event, ({timeStamp}) => {
        const painted = () => resolve((performance.now() - timeStamp) / 1000);
        const look = () => document.querySelector(selector) ? setTimeout(painted) : requestAnimationFrame(look);
        requestAnimationFrame(look);
    }, {capture: true, once: true}));
}"""
WATCHED = """patience => Promise.race([
    watched, new Promise((_, reject) => setTimeout(reject, patience, new Error("the view did not answer")))
])"""
HOLD = """positions => {
    const view = document.querySelector(".jitscope");
    window.held = [];
    let presses = 0;
    const watch = ({key, timeStamp}) => {
        const way = key == "ArrowRight" ? 1 : -1, due = positions[presses++];
        const painted = () => held.push((performance.now() - timeStamp) / 1000);
        // While keys keep coming, Chromium may put off timers for seconds. The next frame also proves this one painted.
        const afterPaint = () => {
            const timer = setTimeout(() => (cancelAnimationFrame(frame), painted()));
            const frame = requestAnimationFrame(() => (clearTimeout(timer), painted()));
        };
        const isThere = () => way * (view.dataset.position - due) >= 0;
        const look = () => isThere() ? afterPaint() : requestAnimationFrame(look);
        requestAnimationFrame(look);
    };
    addEventListener("keydown", watch, true);
    addEventListener("keyup", () => removeEventListener("keydown", watch, true), {capture: true, once: true});
}"""
NETRON_DRAWN = """setInterval(() => document.querySelector("body.default .graph-node") && console.log("drawn"), 50)"""
WHEEL = """async (canvas, ctrlKey) => {
    const {x, y, width, height} = canvas.getBoundingClientRect();
    const start = await new Promise(requestAnimationFrame);
    for (let frames = 1; ; frames++) {
        const deltaY = (frames % 60 < 30 ? 1 : -1) * (ctrlKey ? 5 : 30);
        const place = {clientX: x + width / 2, clientY: y + height / 2};
        canvas.dispatchEvent(new WheelEvent("wheel", {deltaY, ctrlKey, cancelable: true, ...place}));
        const elapsed = await new Promise(requestAnimationFrame) - start;
        if (elapsed > 2000) return 1000 * frames / elapsed;
    }
}"""


@contextlib.contextmanager
def _notebook():
    """A notebook that has shown a view before, so that its kernels find bytecode as those of a user do."""
    with (
        mock.patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=_bytecode.name),
        tempfile.TemporaryDirectory() as folder,
        lab.chromium() as browser,
        contextlib.closing(lab.Server(Path(folder))) as server,
        contextlib.closing(lab.Notebook(browser, server, server.new_notebook())) as notebook,
    ):
        notebook.show("import jitscope as jit\njit.parse('graph f(%x) { %y = tanh(%x) return %y }')")
        yield notebook, Path(folder)
        assert not notebook.problems, notebook.problems


def _timed(page, event, act, selector):
    """Seconds from the first `event` that `act()` causes until a frame with `selector` in it has been painted."""
    assert not page.locator(selector).count(), f"{selector} shows already"
    page.evaluate(WATCH, [event, selector])
    act()
    return page.evaluate(WATCHED, lab.PATIENCE_MS)


def _drawn(name):
    return f".jitscope [data-node={json.dumps(name, ensure_ascii=False)}]"


def _at(position):
    return f'.jitscope[data-position="{position}"]'


def _latency(work, samples, limit):
    """A row that holds the time which nine in ten samples stay within against a limit in ms."""
    spread = f"median {show(statistics.median(samples))}, worst of {len(samples)} {show(max(samples))}"
    usual = statistics.quantiles(samples, n=10, method="inclusive")[-1]
    return Row(f"{work}, 90th percentile", spread, "", 1000 * usual, limit, " ms")


def _run_cell(notebook, source):
    notebook.set_cells(source, "")
    notebook.page.locator(".jp-CodeCell .cm-content").first.click()
    return _timed(
        notebook.page, "keydown", lambda: notebook.page.keyboard.press("Shift+Enter"), ".jitscope [data-node]"
    )


def _first_picture(notebook, work, path, limit, peer=""):
    """From the file, in a new kernel that must also import jitscope and start Graphviz. It stays on the page."""
    notebook.set_cells("")
    notebook.page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
    notebook.execute("pass")
    source = f"import numpy as np\nimport jitscope as jit\ngraph = jit.load({str(path)!r})\ngraph"
    first, again = (_run_cell(notebook, source) for _ in range(2))
    return Row(
        f"first picture: {work}", f"{show(first)} in a new kernel, {show(again)} again", peer, first, limit, " s"
    )


def _netron(browser, path):
    """How long Netron takes from its page's address to a drawn node, which includes reading the file."""
    if importlib.util.find_spec("netron") is None:
        return "Netron is not installed"
    import netron

    logging.getLogger("netron").setLevel(logging.WARNING)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    url, name = "http://{}:{}/".format(*address), f"Netron {netron.__version__}"
    netron.serve(str(path), address=address)
    try:
        with contextlib.closing(browser.new_context()) as context:
            context.route(lambda asked: not asked.startswith(url), lambda route: route.abort())
            context.add_cookies([{"name": "consent", "value": "1", "url": url}])  # or it waits for a click
            context.add_init_script(NETRON_DRAWN)
            page, start = context.new_page(), time.perf_counter()
            try:  # the page speaks up itself, since a busy one answers no question
                with page.expect_console_message(lambda said: said.text == "drawn", timeout=1000 * NETRON_SECONDS):
                    page.goto(url, wait_until="commit")
            except PageTimeout:
                return f"{name}: no picture in {NETRON_SECONDS} s"
            return f"{name} {show(time.perf_counter() - start)}"
    finally:
        netron.stop(address)


def _opening(notebook, work):
    """Clicks on ten folded boxes, each time on the middle one of those that show."""
    view, samples = notebook.page.locator(".jitscope"), []
    while len(samples) < 10 and (count := view.locator(".folded").count()):
        box = view.locator(".folded").nth(count // 2)
        opened = _drawn(box.get_attribute("data-node")) + ":not(.folded)"
        samples.append(_timed(notebook.page, "click", lambda box=box: box.dispatch_event("click"), opened))
        lab.settle(view)
    return _latency(f"opening a folded box: {work}", samples, 300)


def _finding(notebook, work):
    """Enters the whole names of ten ops. The time runs from the name's arrival in the field, through Enter."""
    view, samples = notebook.page.locator(".jitscope"), []
    names = notebook.value("[node.name for node in graph.nodes() if node.op in ('onnx::Add', 'onnx::MatMul')]")
    field = view.get_by_role("searchbox")
    for name in random.Random(0).sample(names, 10):

        def enter(name=name):
            field.fill(name)
            notebook.page.keyboard.press("Enter")

        samples.append(_timed(notebook.page, "input", enter, _drawn(name) + ".js-selected"))
        assert lab.is_in_sight(view, name)
    field.press("Escape")
    return _latency(f"finding a node and showing it: {work}", samples, 300)


def _moving(notebook):
    view = notebook.page.locator(".jitscope")
    view.focus()
    pan, zoom = (view.locator(".js-canvas").evaluate(WHEEL, zooming) for zooming in (False, True))
    work = f"pan and zoom, with {view.locator('[data-node]').count()} boxes drawn"
    return Row(work, f"pan {pan:.0f}, zoom {zoom:.0f}", "", min(pan, zoom), 30, " frames/s", at_least=True)


def _holding(page, key, positions):
    """Seconds from each repeat of a key that is held down until its position, or a later one, has been painted."""
    page.evaluate(HOLD, positions)
    start = time.perf_counter()
    for repeat in range(len(positions)):
        time.sleep(max(0, start + repeat / KEY_REPEATS - time.perf_counter()))
        page.keyboard.down(key)
    page.keyboard.up(key)
    page.wait_for_function("count => held.length == count", arg=len(positions))
    return page.evaluate("held")


def _debugging(notebook, work, beside="None"):
    """Steps through a run that has not been recorded yet. Another debugger tells the position after each step."""
    page, view = notebook.page, notebook.page.locator(".jitscope")
    inputs = "".join(f"np.array({array.tolist()}), " for array in models.minilm_inputs(128).values())
    start = f"debugger = jit.debug(graph, ({inputs}), beside={beside})"
    notebook.execute(f"import numpy as np\ngraph = jit.load({str(models.minilm_path())!r})\n{start}")
    walk = "positions = [0]\nwhile not debugger.done:\n    debugger.step()\n    positions.append(debugger.position)"
    positions = notebook.execute(f"{walk}\ndebugger.close()\n{start}", "positions")
    _run_cell(notebook, "debugger")
    view.focus()
    steps = [_timed(page, "keydown", lambda: page.keyboard.press("ArrowRight"), _at(to)) for to in positions[1:101]]
    yield _latency(f"key press to repaint for one step: {work}", steps, 25)
    way = positions[100:251]
    for name, key, passed in (("forward", "ArrowRight", way), ("back", "ArrowLeft", way[::-1])):
        page.wait_for_timeout(1000)
        yield _latency(f"the same with the key held down, {name}", _holding(page, key, passed[1:]), 25)
    assert notebook.value("debugger.position") == positions[100]

    notebook.execute("debugger.resume()")
    page.wait_for_selector(_at(positions[-1]))
    slider = view.get_by_role("slider")
    places = random.Random(0).sample(range(len(positions) - 1), 30)
    seeks = [_timed(page, "input", lambda to=to: slider.fill(str(to)), _at(positions[to])) for to in places]
    yield _latency(f"seek anywhere in a recorded run: {work}", seeks, 200)


def _saved(model, folder):
    path = folder / f"{model.graph.name}.onnx"
    onnx.save(model, path)
    return path


def minilm():
    with _notebook() as (notebook, _):
        yield _first_picture(notebook, "MiniLM", models.minilm_path(), 2)
        yield _opening(notebook, "MiniLM")
        yield _finding(notebook, "MiniLM")
        yield _moving(notebook)


def stepping():
    with _notebook() as (notebook, _):
        yield from _debugging(notebook, "MiniLM, 128 tokens")


def two_runs():
    with _notebook() as (notebook, _):
        yield from _debugging(notebook, "MiniLM beside its optimized graph", "jit.optimize(graph)")


def flat():
    makers = {"transformer-like": graphs.attention_stack, "U-Net-like": graphs.unet, "random": graphs.tangle}
    with _notebook() as (notebook, folder):
        for kind, make in makers.items():
            path = _saved(make(8_000), folder)
            peer = _netron(notebook.page.context.browser, path)
            yield _first_picture(notebook, f"8,000 nodes with no scopes, {kind}", path, 3, peer)


def huge():
    with _notebook() as (notebook, folder):
        yield _first_picture(notebook, "100,000 nodes", _saved(graphs.attention_stack(100_000), folder), 8)
        yield _opening(notebook, "100,000 nodes")
        yield _finding(notebook, "100,000 nodes")


def rows():
    for group in (minilm, stepping, two_runs, flat, huge):
        yield from group()
