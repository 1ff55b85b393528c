"""The four rules of docs/internals/architecture.md. import-linter checks the rows."""

import ast
import pkgutil
import re
from pathlib import Path

import grimp
import networkx
import pytest

import jitscope as jit

PACKAGE = Path(jit.__file__).parent
SOURCES = [*PACKAGE.rglob("*.py"), *(PACKAGE.parents[1] / "widgets").rglob("*.py")]
FOREIGN = {"dialects", "importers", "exporters"}


def package_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py") if path.is_relative_to(PACKAGE) else "widgets"


@pytest.fixture(scope="module")
def imports():
    """Late imports and those under TYPE_CHECKING are in it too."""
    return grimp.build_graph("jitscope", "jitscope_widgets", include_external_packages=True, cache_dir=None)


def test_the_only_circle_of_files_is_that_of_the_graphs_own_methods(imports):
    edges = [(each, other) for each in imports.modules for other in imports.find_modules_directly_imported_by(each)]
    graph = networkx.DiGraph(edges)
    for_methods = list(graph.out_edges("jitscope.ir.graph"))
    graph.remove_edges_from(edge for edge in for_methods if edge[1].startswith("jitscope.ir."))
    assert [group for group in networkx.strongly_connected_components(graph) if len(group) > 1] == []


def test_foreign_ops_are_spelled_only_where_they_get_their_meaning():
    spelled = [
        f"{path.name}, line {number}"
        for path in SOURCES
        if package_of(path) not in FOREIGN
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1)
        if re.search(r"""["'](onnx|aten|prim)::""", line)
    ]
    assert spelled == []


def test_no_module_hides_behind_an_exported_name():
    assert {module.name for module in pkgutil.iter_modules(jit.__path__)} & set(jit.__all__) == {"nn"}


@pytest.mark.parametrize(
    ("library", "allowed"),
    [
        *((library, {*FOREIGN, "runtimes", "outside", "doctor"}) for library in ("onnx", "onnxruntime", "torch")),
        ("cupy", {"devices"}),
    ],
)
def test_a_framework_is_imported_only_by_the_packages_that_face_it(imports, library, allowed):
    modules = imports.find_modules_that_directly_import(library) if library in imports.modules else ()
    packages = {module.removeprefix("jitscope.").partition(".")[0] for module in modules}
    for path in SOURCES:  # optional libraries are also imported by name
        for call in ast.walk(ast.parse(text)) if "import_module" in (text := path.read_text("utf-8")) else ():
            if isinstance(call, ast.Call) and f"import_module('{library}')" in ast.unparse(call):
                packages.add(package_of(path))
    assert packages and packages <= allowed


def test_the_bookkeeping_attributes_are_spelled_in_one_module():
    pattern = re.compile(r"""["'](draw|via|overload)["']|\b(draw|via|overload)=""")
    assert [path.name for path in SOURCES if pattern.search(path.read_text("utf-8"))] == ["attributes.py"]
