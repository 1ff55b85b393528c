"""What an exported HTML file holds. tests/browser/test_exports.py works the files."""

import json
import re

import numpy as np
import pytest

import jitscope as jit
from jitscope import cli
from jitscope_widgets.frame import view as base
from jitscope_widgets.offline import recorder
from jitscope_widgets.offline.pool import withhold
from support import shared_views as made
from support.views import export

BIAS = np.array([0.511, 0.123457, 0.234568, 0.345679, 0.456781, -0.511])
WEIGHT = np.array([BIAS * (at + 1) for at in range(6)])
SQUARE = np.array([[0.511, 0.123457], [0.234568, -0.511]])


@jit.script
def layer(x):
    return np.tanh(x @ WEIGHT.T + BIAS)[:2] @ SQUARE + BIAS.T.T[:1].sum() * 1


def pinned():
    """With constants in place of captured arrays, so that the text form writes them out."""
    graph = jit.parse(str(layer.graph).replace("capture[", "constant["))
    assert "0.123457" in str(graph)
    return graph


@pytest.mark.parametrize(
    "make",
    [
        lambda: layer,
        pinned,
        lambda: jit.diff(pinned(), jit.script(lambda x: x + 1)),
        lambda: jit.optimize(pinned()).history,
        lambda: jit.debug(layer, (BIAS,)),
        lambda: jit.debug(pinned(), (np.eye(6)[1],), executor="static"),
        lambda: jit.profile(pinned(), (BIAS,)),
    ],
    ids=["function", "constants", "diff", "history", "debugger", "static", "profile"],
)
def test_a_file_holds_no_weights(make, tmp_path):
    page, recording = export(make(), tmp_path)
    content = json.dumps(recording)
    assert "holds no weights" in page and "f64[6,6]" in content and '"histogram"' in content
    assert not re.search(r'0\.12345|0\.23456|0\.34567|"heat"', page + content)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("constant[value=array(i8[6], [1, 2, 3, 4, 5, 6])]()", "constant[value=array(i8[6], ...)]()"),
        (
            "array(f32[1,2], [0.5, 0.25]) → array(f32[2], [1.0, 2.0])",
            "array(f32[1,2], ...) → array(f32[2], [1.0, 2.0])",
        ),
        ("array(f32[40], [0.5, 0.25, 0.1…", "array(f32[40], ...)"),
        ("coefficients=(0.5, -1e-3, 2.0, 3.0, 4.5)", "coefficients=(…)"),
        ("w = np.array([[1.5, 2], [3, 4], [5, 6]])", "w = np.array([[…]])"),
        ("f32[1,2,3,4,5] perm=(0, 2, 1, 4, 3) 1,234,567 nodes", "f32[1,2,3,4,5] perm=(0, 2, 1, 4, 3) 1,234,567 nodes"),
    ],
)
def test_numbers_in_text_are_withheld_and_shapes_are_not(text, kept):
    assert withhold(text) == kept


def test_a_debugger_stays_where_it_stood(tmp_path):
    debugger = jit.debug(made.towers, made.INPUTS)
    debugger.seek(3)
    debugger.break_on("exp")
    view, moves = jit.show(debugger), []
    view.selection = ["exp"]
    debugger.subscribe(lambda: moves.append(debugger.position))
    futures = [future.state for future in debugger.futures]
    for obj in (debugger, view):
        page, recording = export(obj, tmp_path)
        assert recording["start"]["key"] == [3] and "summaries of the inputs and the results in a run of" in page
    assert (debugger.position, moves, view.selection) == (3, [], ["exp"])
    assert [future.state for future in debugger.futures] == futures
    debugger.resume()
    assert debugger.node.op == "exp"


def test_an_endless_run_is_cut_short(tmp_path, monkeypatch):
    @jit.script
    def endless(x):
        while x > 0:
            x = x + 1
        return x

    for module in (recorder, "jitscope_widgets.views.debugger.view"):
        monkeypatch.setattr(f"{getattr(module, '__name__', module)}.EXPORTED_VALUES", 40)
    page, recording = export(jit.debug(endless, (1,)), tmp_path)
    assert len(recording["frames"]) == 40 < base.EXPORTED_VALUES
    assert "first 40 ops" in page and "1 of 41 positions" in page


def test_a_graph_too_large_to_record_says_what_was_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BOXES", 300)
    page, recording = export(made.chain(5_000), tmp_path)
    assert re.search(r"Left out.*the insides of [\d,]+ of [\d,]+ boxes; [\d,]+ of 5,000 nodes", page)
    assert len(recording["parts"]) < 1_000


def test_the_same_view_gives_the_same_file(tmp_path):
    assert export(made.diff(), tmp_path) == export(made.diff(), tmp_path)


def test_what_cannot_be_exported_is_refused(tmp_path):
    with pytest.raises(jit.Error, match=r"must end in \.html, \.svg"):
        jit.export(made.towers, tmp_path / "view.pdf")
    with pytest.raises(jit.Error, match="there is no folder"):
        jit.export(made.towers, tmp_path / "absent" / "view.html")
    with pytest.raises(jit.Error):
        jit.export(3, tmp_path / "view.html")
    assert not list(tmp_path.iterdir())


def test_the_commands_write_html(tmp_path):
    a, b, out = (str(tmp_path / name) for name in ("a.txt", "b.txt", "out.html"))
    (tmp_path / "a.txt").write_text(made.BEFORE)
    (tmp_path / "b.txt").write_text(made.AFTER)
    for command, status, title in (
        (["show", a], 0, "head takes"),
        (["diff", a, b], 1, "2 changes"),
        (["compare", a, b], 1, "Results differ"),
    ):
        assert cli.main([*command, "-o", out]) == status
        assert f"<title>{title}" in (tmp_path / "out.html").read_text(encoding="utf-8")
