"""The examples in the manual and in docstrings run, and the pages that are made from code are current."""

import contextlib
import doctest
import importlib
import importlib.util
import io
import linecache
import os
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import jitscope as jit
from jitscope.cli import _parser, main
from support.manual import GUIDE, blocks, set_up
from support.models import minilm_path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SLOW = ("README", "compilers", "runtimes", "pytorch")
MODEL = """<ir_version: 10, opset_import: ["" : 21]>
model (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {1, -1}> { %s y = Softmax(h) }"""
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}-{page.stem}")


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """A folder with the files that the examples speak of."""
    import onnx.parser

    for name, nodes in [("model", "p = MatMul(x, w) h = Add(p, b)"), ("model.optimized", "h = Gemm(x, w, b)")]:
        onnx.save(onnx.parser.parse_model(MODEL % nodes), tmp_path / f"{name}.onnx")
    monkeypatch.chdir(tmp_path)


def run_examples(page):
    """Comments that follow a `print` at the margin are what it prints, with `...` for any text."""
    scope, text = {"__name__": "example"}, page.read_text("utf-8")
    for at, (kind, code) in enumerate([*set_up(text), *blocks(text)]):
        if kind == "sh":
            for line in re.findall(r"^jitscope (.*)", code, re.M):
                assert main(line.split()) in ((0,) if page.parent.name == "guide" else (0, 1)), line
            continue
        name = f"<{page.name}, example {at}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, name, "exec"), scope)
        for comment in re.findall(r"^print\(.*\n((?:# .*\n)+)", code, re.M):
            shown = " ".join(re.sub(r"(?m)^# ", "", comment).split())
            found = " ".join(printed.getvalue().split())
            assert re.search(".*".join(map(re.escape, shown.split("..."))), found), f"{name} prints: {found}"


def _marked(page):
    is_slow = page.parent.name in ("guide", "internals") or page.stem in SLOW
    return pytest.param(page, id=f"{page.parent.name}-{page.stem}", marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("page", list(map(_marked, PAGES)))
def test_the_examples_of_a_page_run(page, users_folder):
    text = page.read_text("utf-8")
    assert "```py\n" not in text, "an example that would not be run"
    for package in ("torch", "transformers", "onnxruntime", "jax"):
        if re.search(rf"(import|from) {package}|\"{package}\"[,)]", text):
            pytest.importorskip(package)
    if "hf_hub_download" in text or "#minilm" in text:
        minilm_path()
    if page.stem == "extending":  # its examples add to the registries
        script = f"import pathlib, test_docs; test_docs.run_examples(pathlib.Path({str(page)!r}))"
        subprocess.run(
            [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        )
    else:
        with threadpoolctl.threadpool_limits(None):  # puts back what a page sets
            run_examples(page)


def test_the_reference_has_every_public_name_and_flag():
    reference = "".join(page.read_text("utf-8") for page in PAGES if page.parent.name == "reference")
    commands = _parser()._subparsers._group_actions[0].choices
    flags = {flag for command in commands.values() for action in command._actions for flag in action.option_strings[:1]}
    wanted = [*(f"jit.{name}" for name in jit.__all__), *(f"jitscope {name}" for name in commands), *flags - {"-h"}]
    assert [each for each in wanted if each not in reference] == []


def test_the_index_of_the_guide_lists_every_page():
    listed = re.findall(r"^- \[.*\]\((.*)\)", (GUIDE / "index.md").read_text("utf-8"), re.M)
    assert sorted([*listed, "index.md"]) == sorted(page.name for page in GUIDE.glob("*.md"))


def test_only_the_page_of_performance_has_timings():
    timed = re.compile(r"\| [\d.]+ m?s \||takes [\d.]+ m?s\b")
    assert [page.name for page in PAGES[1:] if timed.search(page.read_text("utf-8"))] == ["performance.md"]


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
    if not importlib.util.find_spec("torch"):
        names = [name for name in names if ">>> import torch" not in Path(sources[name]).read_text("utf-8")]
    scope = {"np": np, "jit": jit, "__name__": "example"}
    results = [doctest.testmod(importlib.import_module(name), extraglobs=scope) for name in names]
    assert sum(result.attempted for result in results) > 100 and not any(result.failed for result in results)


def test_every_public_name_has_an_example():
    public = [getattr(jit, name) for name in jit.__all__] + [getattr(jit.nn, name) for name in jit.nn.__all__]
    assert [each.__name__ for each in public if ">>> " not in (each.__doc__ or "")] == []
    assert {name for name in vars(jit) if not name.startswith("_") and callable(getattr(jit, name))} <= set(jit.__all__)


def test_the_page_of_ops_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_ops.py"))["page"]()
    assert (ROOT / "docs" / "reference" / "ops.md").read_text("utf-8") == page, "run: uv run python docs/make_ops.py"
