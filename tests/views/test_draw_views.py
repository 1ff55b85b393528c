"""The Python side of the views. tests/browser works them in JupyterLab."""

import json
import subprocess
import sys

import ipywidgets
import numpy as np
import pytest

import jitscope as jit
from jitscope_widgets.inspector import values
from support.models import light_model_path
from support.random_programs import generate
from support.views import act, cells, everything, helper, visit_every_part, words


def nested(x):
    return jit.wait(jit.fork(failing, x)) + 1


def failing(x):
    return jit.wait(jit.fork(np.matmul, x, x))


def test_importing_jitscope_loads_nothing_of_jupyter():
    heavy = ("IPython", "ipywidgets", "jitscope_widgets", "pygraphviz", "graphviz", "networkx")
    code = f"import sys, jitscope; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_show_gives_a_widget_or_says_why_not():
    view = jit.show(jit.script(helper))
    assert isinstance(view, ipywidgets.DOMWidget) and jit.show(view) is view
    with pytest.raises(jit.Error, match=r"jit\.script"):
        jit.show(helper)


def test_selecting_an_unknown_name_changes_nothing():
    view = jit.show(jit.script(helper))
    view.selection = ["tanh"]
    with pytest.raises(jit.Error, match="Did you mean 'tanh'"):
        view.selection = ["tan"]
    assert view.selection == ["tanh"]


def test_every_part_of_a_graph_can_be_inspected():
    visit_every_part(jit.show(jit.script(everything)))


def test_every_part_and_change_of_a_diff_can_be_inspected():
    function = jit.script(everything)
    view = jit.show(jit.diff(function, jit.optimize(function)))
    visit_every_part(view)
    for number, change in enumerate(view.changes):
        act(view, "change", number=number)
        assert change.title in words(view._right)


@pytest.mark.parametrize("executor", ["simple", "static", "parallel"])
@pytest.mark.parametrize(
    ("function", "inputs", "ending"),
    [(everything, (np.ones((4, 6)), 3), "Finished"), (nested, (np.ones((2, 3)),), "failed")],
)
def test_every_position_of_a_run_has_a_page(function, inputs, ending, executor):
    debugger = jit.debug(jit.script(function), inputs, executor=executor, schedule=1)
    view = jit.show(debugger)
    visit_every_part(view)
    while not debugger.done:
        act(view, "move", by=1)
    assert ending in repr(view)
    visit_every_part(view)
    while debugger.position:
        act(view, "move", by=-1)
    assert "Ready" in repr(view)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(8))
def test_generated_programs_are_diffed_and_stepped(seed):
    function, _, inputs = generate(seed)
    graph = jit.script(function).graph
    changes = jit.show(jit.diff(graph, jit.optimize(graph)))
    for _ in changes.changes[:10]:
        act(changes, "move", by=1)
    debugger = jit.debug(graph, inputs)
    view = jit.show(debugger)
    while not debugger.done:
        act(view, "move", by=1)
        assert view._header["position"] == debugger.position


def test_a_closed_view_no_longer_follows_its_debugger():
    debugger = jit.debug(jit.script(helper), (np.ones(3), 2))
    closed, other = jit.show(debugger), jit.show(debugger)
    closed.close()
    debugger.step()
    assert (closed._header["position"], other._header["position"]) == (0, 1)


def test_all_ops_shows_what_tidying_hid():
    view = jit.show(jit.load(light_model_path("resnet50")))
    view.selection = ["n4"]
    assert "ConstantOfShape" not in view.still()
    act(view, "untidy")
    assert ">ConstantOfShape<" in view.still() and view.selection == ["n4"]


def test_a_view_and_a_debugger_are_exported_as_they_stand(tmp_path):
    view = jit.show(jit.load(light_model_path("resnet50")))
    view.selection = ["n24"]
    assert 'data-node="n24"' in jit.export(view, tmp_path / "view.svg").read_text()
    debugger = jit.debug(jit.script(helper), (np.ones(3), 2))
    debugger.step()
    assert 'data-node="tanh" data-state="current"' in jit.export(debugger, tmp_path / "run.svg").read_text()


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (np.full(20, np.nan), '"20  "'),
        (np.array([-1e308, 1e308] * 10), "1e+308"),
        (np.full((3, 3), 2**64 - 1, np.uint64), str(2**64 - 1)),
        (np.eye(5, dtype=bool), "True"),
        (np.full((2, 3, 4), 65504, np.float16), "6.55e+04"),
        (np.full(9, 3 + 4j), "(3+4j)"),
        (np.float32(0.1), "0.1"),
        (np.zeros((0, 3)), "[]"),
        (np.array(["<b>"] * 30), "<b>"),
        ((np.arange(10), None), "i64[10]"),
        (range(3), "range(0, 3)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_value_can_be_inspected(value, shown):
    sections = values.sections(value, values.Peek(along=[7], corner=[99, 99]))
    assert shown in json.dumps(sections, allow_nan=False)


def test_the_heat_map_never_loses_a_nan():
    array = np.zeros((1000, 1000), np.float32)
    array[777, 3], array[1, 999] = np.nan, -np.inf
    shown = cells(values.sections(array, values.Peek())[0]["heat"])
    assert (np.argwhere(np.isnan(shown)).tolist(), np.argwhere(np.isinf(shown)).tolist()) == ([[18, 0]], [[0, 39]])


@pytest.mark.parametrize("device", ["cpu", "sim:0"])
def test_a_cell_of_the_heat_map_has_the_most_extreme_of_its_elements(device):
    array = np.random.default_rng(0).normal(size=(48, 120)).astype(np.float32)
    blocks = array.reshape(24, 2, 40, 3).transpose(0, 2, 1, 3).reshape(24, 40, 6)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(2)[..., None], 2)[..., 0]
    shown = cells(values.sections(jit.to(array, device), values.Peek())[0]["heat"])
    assert np.allclose(shown, extreme / np.abs(array).max(), atol=0.0051)
