"""The examples in the manual and in docstrings run, and the pages that are made from code are current."""

import doctest
import importlib
import linecache
import pkgutil
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import jitscope as jit

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODEL = """<ir_version: 10, opset_import: ["" : 21]>
model (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {1, -1}> { %s y = Softmax(h) }"""
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """A folder with the files that the examples speak of."""
    import onnx.parser

    for name, nodes in [("model", "p = MatMul(x, w) h = Add(p, b)"), ("model.optimized", "h = Gemm(x, w, b)")]:
        onnx.save(onnx.parser.parse_model(MODEL % nodes), tmp_path / f"{name}.onnx")
    monkeypatch.chdir(tmp_path)


@each_page
def test_the_examples_of_a_page_run(page, users_folder):
    scope = {"np": np, "jit": jit, "__name__": "example"}
    for at, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M), 1):
        if "import torch" in code:
            pytest.importorskip("torch")
        name = f"<{page.name}, example {at}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        exec(compile(code, name, "exec"), scope)


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\(([^)#:]*)(?:#([^)]*))?\)", re.sub(r"`+[^`]*`+", "", page.read_text("utf-8"))
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_docstring_examples_hold(users_folder):
    sources = {
        info.name: info.module_finder.find_spec(info.name).origin
        for info in pkgutil.walk_packages(jit.__path__, "jitscope.")
    }
    names = [name for name, path in sources.items() if ">>> " in Path(path).read_text("utf-8")]
    scope = {"np": np, "jit": jit, "__name__": "example"}
    results = [doctest.testmod(importlib.import_module(name), extraglobs=scope) for name in names]
    assert sum(result.attempted for result in results) > 100 and not any(result.failed for result in results)


def test_every_public_name_has_an_example():
    public = [getattr(jit, name) for name in jit.__all__] + [getattr(jit.nn, name) for name in jit.nn.__all__]
    assert [each.__name__ for each in public if ">>> " not in (each.__doc__ or "")] == []
    assert {name for name in vars(jit) if not name.startswith("_") and callable(getattr(jit, name))} <= set(jit.__all__)


def test_the_page_of_ops_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_ops.py"))["page"]()
    assert (ROOT / "docs" / "ops.md").read_text("utf-8") == page, "run: uv run python docs/make_ops.py"
