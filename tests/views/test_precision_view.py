"""The precision view repairs, and lists every site."""

import json

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope_widgets.frame.panels import action
from support import onnx_nets
from support.models import run_onnxruntime
from support.views import act, export, words


@pytest.fixture(scope="module")
def ranked(tmp_path_factory):
    made, inputs = onnx_nets.mlp(depth=3, outlier=1)
    return (
        made,
        inputs,
        jit.precision(made, onnx_nets.int8(made, inputs, tmp_path_factory.mktemp("q"), "dynamic"), inputs),
    )


@pytest.mark.parametrize("choice", [action("goal", typed="3%"), action("put_back", count=2)], ids=["goal", "point"])
def test_the_downloaded_model_has_the_error_that_the_view_gives(ranked, choice):
    made, inputs, report = ranked
    view = jit.show(report)
    act(view, choice["name"], **choice["arguments"])
    name, content = view.answer(action("save_repair"))
    a, b = (run_onnxruntime(each, inputs, True)[0] for each in (made, onnx.load_from_string(content)))
    error = np.linalg.norm(a - b) / np.linalg.norm(a)
    assert name == "mixed.onnx" and error < 0.03 and f"the error is {error:.2g}" in words(view._bottom)
    assert json.loads(view._bottom[1]["names"]) == [site.name for site in view.back]
    assert words(view._left).count("↩") == len(view.back) > 0


def test_a_goal_may_name_a_gate_and_a_bad_one_is_an_error_in_the_view(ranked, tmp_path):
    view = jit.show(ranked[2])
    act(view, "goal", typed="min_top1=1")
    assert "agrees on" in words(view._bottom) and view._bottom[1]["download"]
    for typed, message in [
        ("soon", "A goal is such as"),
        ("-1", "A goal is"),
        ("1.2.3", "A goal is"),
        ("top1 7", "0 to 1"),
    ]:
        view.perform(action("goal", typed=typed))
        assert message in view._error["message"]
    assert '"repair"' not in json.dumps(export(ranked[2], tmp_path)[1]["pool"])


def test_the_list_counts_the_sites_that_it_leaves_out_and_leads_to_them():
    made, inputs = onnx_nets.mlp(width=8, depth=12)
    view = jit.show(report := jit.precision(made, onnx_nets.float16(made), inputs))
    more = view._left[0]["entries"][-1]
    assert more["spans"][0]["text"] == f"{len(report.sites) - 40} more…"
    view.perform(more["action"])
    assert "40 costlier…" in words(view._left) and f"site 41 of {len(report.sites)}" in json.dumps(view._header)
