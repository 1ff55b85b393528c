"""The Python side of the views of diffs and findings."""

import html
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import jitscope as jit
from jitscope_widgets.views.debugger.pairs import just_ran
from support import shared_views as made
from support.views import act, export, visit_every_part, words


def labels(view):
    return [control["text"] for control in view._header["controls"] if control["type"] == "label"]


def nodes_in(svg):
    return {group.get("data-node") for group in ElementTree.fromstring(svg).iterfind(".//*[@data-node]")}


def test_the_sentence_and_the_counter_count_the_same_changes():
    @jit.script
    def function(x):
        return np.exp(x.T.T) * np.sqrt(np.float64(2) + 2) + np.tanh(x) * np.tanh(x)

    view = jit.show(jit.diff(function, jit.optimize(function)))
    count = int(re.match(r"<DiffView: (\d+) changes", repr(view))[1])
    assert 1 < count < len(view.diff.changes)
    for number in [*range(1, count + 1), 1]:
        act(view, "move", by=1)
        assert labels(view) == [f"change {number} of {count}"]
    act(view, "change", number=count)
    assert labels(view) == [f"constant change 1 of {len(view.diff.changes) - count}"]


def test_what_is_far_from_a_change_is_folded():
    before = made.chain(24)
    after = jit.parse(re.sub(r"(%v12\b[^=\n]*= )\w+", r"\1exp", str(before)))
    view = jit.show(jit.diff(before, after))
    picture = view.still()
    assert picture.count("unchanged · 10 nodes") + picture.count("unchanged · 11 nodes") == 2
    assert all(f'data-node="v{at}"' in picture for at in (11, 12, 13)) and 'data-node="v5"' not in picture
    view.selection = ["v5"]
    assert 'data-node="v5"' in view.still()


def test_a_decomposition_has_a_bracket_too():
    picture = jit.show(jit.diff(jit.parse(made.AFTER), jit.parse(made.BEFORE))).still()
    assert re.search(r'<g class="bracket">.*>decomposed</text>', picture)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "make",
    [
        made.comparison,
        made.wrong_rewrite,
        made.first_nan,
        made.race,
        lambda: jit.compare(made.towers, jit.optimize(made.towers), made.INPUTS),
        lambda: jit.compare(jit.parse(made.AFTER), jit.parse(made.AFTER.replace("axis=0", "axis=1"))),
        lambda: jit.compare(jit.script(lambda x: x + 1), jit.script(lambda x: x @ np.ones(7)), (np.ones(3),)),
        lambda: jit.compare(jit.script(lambda x: (x, -x)), jit.script(lambda x: x), (np.ones(3),)),
        lambda: jit.check_rewrites(jit.optimize(made.messy), (np.ones(3),)),
        lambda: jit.first_nonfinite(made.towers, made.INPUTS),
        lambda: jit.first_nonfinite(jit.script(lambda x: x), (np.full(3, np.nan),)),
        lambda: jit.check_schedules(made.towers, made.INPUTS),
    ],
)
def test_every_finding_has_a_view_a_debugger_and_files(make, tmp_path):
    finding = make()
    view = jit.show(finding)
    assert str(finding) in repr(view) and view._header["tone"] == ("good" if finding.ok else "bad")
    assert "Checked" in words(view._right)
    assert ("Save smallest case" in words(view._right)) == (not finding.ok)
    act(view, "debug")
    runs = getattr(view.debugger, "runs", None)
    ran = [view.debugger.node] if runs is None else [node for run in runs for node in just_ran(run)]
    assert finding.node is None or finding.node.name in [node.name for node in ran]
    act(view, "debug")
    assert view.debugger is None
    visit_every_part(view)

    drawn = nodes_in(jit.show(finding).still())
    assert drawn and nodes_in(jit.export(finding, tmp_path / "finding.svg").read_text("utf-8")) == drawn
    page, recording = export(finding, tmp_path)
    assert f"<title>{html.escape(str(finding))}" in page
    assert nodes_in(recording["pictures"][recording["start"]["picture"]]["svg"]) == drawn
    (start,) = [frame["page"] for frame in recording["frames"] if frame["key"] == recording["start"]["key"]]
    assert recording["pool"][start["_header"]]["tone"] == ("good" if finding.ok else "bad")
    assert "Checked" in words([recording["pool"][at] for at in start["_right"]])


def test_the_error_is_painted_from_the_guilty_change_on():
    view = jit.show(made.comparison())
    parts = view.viewpoint.outline.named
    states = {name: view._marks["states"][str(parts[name].id)].state for name in "grslt"}
    assert states == {"g": "added", "r": "same", "s": "removed", "l": "parted", "t": "parted"}
    assert view.selection[0] == "s" and "changes results" in json.dumps(view._left)


def test_a_check_still_takes_a_progress_callback():
    heard = []
    jit.compare(made.towers, made.towers, made.INPUTS, progress=lambda *report: heard.append(report))
    assert heard[0] == ("Matching the graphs", 0, 1)


def test_an_unknown_verdict_has_its_own_tone_and_paints_no_error():
    a = jit.script(lambda x: np.sqrt(-1 - x * x))
    with np.errstate(all="ignore"):
        finding = jit.compare(a, a, (np.ones(3),), edge_values=False)
    view = jit.show(finding)
    assert finding.verdict == "unknown" and view._header["tone"] == "unknown"
    assert "error of" not in words(view._header["legend"])
    assert [span["text"].strip() for span in view._header["headline"]] == str(finding).split("\n")


@jit.script
def _three_steps(x):
    h = np.tanh(x)
    g = h * 2
    y = np.exp(g)
    return y


def _dump(x):
    return {"h": np.tanh(x), "g": np.tanh(x) * 3, "y": np.exp(np.tanh(x) * 3)}


def _plain(x):
    return _dump(x)["y"]


@pytest.mark.parametrize("pair", ["graph, dump", "graph, function", "function, graph", "two functions", "two dumps"])
def test_a_side_without_a_graph_has_a_view(pair, tmp_path):
    x = np.linspace(-1, 1, 24).reshape(4, 6)
    a, b = {
        "graph, dump": (_three_steps, _dump(x)),
        "graph, function": (_three_steps, _plain),
        "function, graph": (_plain, _three_steps),
        "two functions": (_plain, lambda x: np.exp(x)),
        "two dumps": (_dump(x), _dump(x) | {"g": x, "y": np.exp(x)}),
    }[pair]
    finding = jit.compare(a, b, None if pair == "two dumps" else (x,))
    view = jit.show(finding)
    assert finding.diff is None and str(finding) in repr(view) and view._header["tone"] == "bad"
    assert "Checked" in words(view._right) and ("Debug here" in words(view._right)) == ("graph" in pair)
    if pair == "graph, dump":
        parts = view.viewpoint.outline.named
        states = {name: view._marks["states"].get(str(parts[name].id)) for name in "hgy"}
        assert (states["h"], states["g"].state, states["y"].state) == (None, "failed", "parted")
    visit_every_part(view)
    assert html.escape(finding.headline) in export(finding, tmp_path)[0]
