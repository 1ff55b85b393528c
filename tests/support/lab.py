"""A private JupyterLab, started by `jitscope lab`, and a Chromium that may talk to nothing else."""

import ast
import contextlib
import itertools
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

PATIENCE_MS = 90_000
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}

KERNEL_IS_IDLE = "jupyterapp.shell.currentWidget.sessionContext.session?.kernel?.status == 'idle'"
EVALUATE = """async code => {
    const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
    const reply = await kernel.requestExecute({code, silent: true, user_expressions: {answer: "repr(_answer)"}}).done;
    return reply.content;
}"""


class NoChromium(Exception):
    pass


@contextlib.contextmanager
def chromium():
    """Chromium from $CHROMIUM, from the PATH, or from `playwright install chromium`."""
    with sync_playwright() as playwright:
        found = (os.environ.get("CHROMIUM"), shutil.which("chromium"), shutil.which("chromium-browser"))
        path = next(filter(None, found), playwright.chromium.executable_path)
        if not Path(path).exists():
            raise NoChromium("Chromium is absent: run `playwright install chromium`, or set $CHROMIUM")
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with contextlib.closing(playwright.chromium.launch(executable_path=path, args=quiet)) as browser:
            yield browser


class Server:
    """`jitscope lab` on loopback. It serves `folder`/root, and keeps all of Jupyter's state in `folder`."""

    def __init__(self, folder, jitscope=(sys.executable, "-m", "jitscope.cli")):
        self.root = folder / "root"
        self.root.mkdir(exist_ok=True)
        self.token = secrets.token_hex(16)
        self.numbers = itertools.count(1)
        places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
        places += ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
        environment = {**os.environ, **{name: str(folder / name) for name in places}, "JUPYTER_TOKEN": self.token}
        environment["PATH"] = str(Path(jitscope[0]).parent)  # the views need no `dot` and no Node
        for plugin, values in SETTINGS.items():
            path = folder / "JUPYTERLAB_SETTINGS_DIR/@jupyterlab" / f"{plugin}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        command = [*jitscope, "lab", "--no-browser", "--ip=127.0.0.1", "--port=0"]
        command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
        command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
        log = folder / "lab.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(command, cwd=self.root, env=environment, stdout=output, stderr=output)
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (port := _port(folder / "JUPYTER_RUNTIME_DIR")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
            time.sleep(0.1)
        self.url = f"http://127.0.0.1:{port}"

    def close(self):
        self.process.terminate()  # the server ends its kernels
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()

    def new_notebook(self, *sources):
        name = f"notebook-{next(self.numbers)}.ipynb"
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), self.root / name)
        return name


def _port(runtime):
    for path in runtime.glob("jpserver-*.json"):
        with contextlib.suppress(ValueError):  # it is still being written
            return json.loads(path.read_text())["port"]
    return None


class Notebook:
    """A notebook in a browser tab. With no `name`, it is whatever the server's own address opens."""

    def __init__(self, browser, server, name=None, width=1300, height=1000, scale=1):
        self.page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
        self.page.set_default_timeout(PATIENCE_MS)
        self.problems = []  # errors in our scripts, and requests that would leave the machine
        self.page.on("pageerror", lambda error: "blob:" in (error.stack or "") and self.problems.append(error.stack))
        local = (server.url, "blob:", "data:")
        self.page.on("request", lambda request: request.url.startswith(local) or self.problems.append(request.url))
        path = f"/lab/workspaces/{Path(name).stem}/tree/{name}" if name else "/"
        self.page.goto(f"{server.url}{path}?token={server.token}")
        self.page.wait_for_function("window.jupyterapp?.shell.currentWidget?.context?.isReady")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")
        self.page.wait_for_function(KERNEL_IS_IDLE)
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def switch_to(self, path, kernel=True):
        """End this notebook and its kernel, unsaved, and open another in the tab, which saves loading JupyterLab."""
        self.page.evaluate(
            """async () => {
                const notebook = jupyterapp.shell.currentWidget;
                await notebook.sessionContext.shutdown();
                notebook.dispose();
            }"""
        )
        self.problems.clear()
        self.command("docmanager:open", path=path, kernelPreference={"shouldStart": kernel, "canStart": kernel})
        self.page.wait_for_function(
            "path => (context => context?.path == path && context.isReady)(jupyterapp.shell.currentWidget?.context)",
            arg=path,
        )
        if kernel:
            self.page.wait_for_function(KERNEL_IS_IDLE)

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def run_all(self):
        self.command("notebook:run-all-cells")
        self._refuse_errors()

    def edit_and_run_on(self, index, source):
        """Give a cell a new source, and run it and all cells below it."""
        self.page.evaluate(
            """([index, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.model.sharedModel.getCell(index).setSource(source);
                notebook.deselectAll();
                notebook.activeCellIndex = index;
            }""",
            [index, source],
        )
        self.command("notebook:run-all-below")
        self._refuse_errors()

    def content(self):
        """The notebook as JupyterLab would save it."""
        return nbformat.reads(self.page.evaluate("jupyterapp.shell.currentWidget.context.model.toString()"), 4)

    def _refuse_errors(self):
        cells = self.page.evaluate("jupyterapp.shell.currentWidget.context.model.toJSON().cells")
        errors = [out for cell in cells for out in cell.get("outputs", ()) if out["output_type"] == "error"]
        assert not errors, "\n".join(errors[0]["traceback"])

    def set_cells(self, *sources):
        self.page.evaluate(
            """sources => {
                const model = jupyterapp.shell.currentWidget.context.model.sharedModel;
                model.deleteCellRange(0, model.cells.length);
                model.insertCells(0, sources.map(source => ({cell_type: "code", source, metadata: {trusted: true}})));
            }""",
            list(sources),
        )

    def show(self, *sources):
        """Replace the cells, run them, and give the last view."""
        self.set_cells(*sources)
        self.run_all()
        view = self.page.locator(".jp-CodeCell").last.locator(".jitscope")
        view.wait_for()
        view.scroll_into_view_if_needed()
        return view

    def execute(self, code, expression="None"):
        """Run code in the kernel, and give the value of an expression, which must be a literal."""
        reply = self.page.evaluate(EVALUATE, f"{code}\n_answer = {expression}")
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return ast.literal_eval(ast.literal_eval(reply["user_expressions"]["answer"]["data"]["text/plain"]))

    def value(self, expression):
        return self.execute("", expression)

    def close(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        self.page.close()


def node(view, name):
    """The drawn node or box of a name."""
    return view.locator(f"[data-node={json.dumps(name, ensure_ascii=False)}]")


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def settle(view):
    """Wait until the picture has stopped gliding."""
    view.evaluate("view => Promise.allSettled(view.getAnimations({subtree: true}).map(each => each.finished))")


def is_in_sight(view, name):
    settle(view)
    inner, outer = node(view, name).bounding_box(), view.locator(".js-canvas").bounding_box()
    sides = (("x", "width"), ("y", "height"))
    return all(outer[at] <= inner[at] + inner[size] / 2 <= outer[at] + outer[size] for at, size in sides)
