"""One server, one browser and one kernel for all tests."""

import contextlib

import pytest

pytest.importorskip("playwright", reason="the browser tests need playwright")

from playwright.sync_api import expect

from support import lab

expect.set_options(timeout=lab.PATIENCE_MS / 3)


@pytest.fixture(scope="package")
def chromium():
    """Playwright runs an event loop while it is open, so it is closed before the other tests go on."""
    try:
        with lab.chromium() as browser:
            yield browser
    except lab.NoChromium as error:
        pytest.skip(str(error))


@pytest.fixture(scope="package")
def server(chromium, tmp_path_factory):
    with contextlib.closing(lab.Server(tmp_path_factory.mktemp("lab"))) as started:
        yield started


@pytest.fixture(scope="package")
def shared_notebook(chromium, server):
    with contextlib.closing(lab.Notebook(chromium, server, server.new_notebook())) as opened:
        opened.execute("import numpy as np\nimport jitscope as jit")
        yield opened


@pytest.fixture
def notebook(shared_notebook):
    yield shared_notebook
    problems = shared_notebook.problems[:]
    shared_notebook.problems.clear()
    assert not problems
