"""What people ask of a viewer, without a browser."""

import io

import numpy as np
import pytest

import jitscope as jit
from jitscope.base.words import format_bytes
from support import programs
from support.views import act, words

WEIGHT = np.arange(60_000.0).reshape(1000, 60)


def fan(x):
    a = np.sin(x)
    b, c = np.cos(a), np.tanh(a)
    return b + c, np.exp(x) @ WEIGHT


def onnx_graph(body, opset=17):
    return jit.parse(f'graph g[format="onnx", opsets={{"onnx": {opset}}}](%x: f32[2,3]) {{ {body} return %y }}')


def test_tracing_and_the_arrows_reach_every_consumer():
    view = jit.show(jit.script(fan))
    view.selection = ["a"]
    act(view, "trace", way=1)
    parts = view.viewpoint.outline.parts
    traced = {parts[at].name for at in view._marks["traced"]}
    assert traced >= {"a", "b", "c", "add"} and not traced & {"%x", "exp", "matmul"}
    assert "descendants" in view._marks["remark"]
    act(view, "follow", way=1), act(view, "sibling", by=1)
    assert view.selection == ["c"]
    act(view, "select")
    assert not view._marks["traced"]


def test_any_element_of_a_weight_can_be_reached_and_all_can_be_saved():
    view = jit.show(jit.script(fan))
    view.selection = [next(node.name for node in view.graph.nodes() if node.op == "capture")]
    act(view, "peek", corner=[999, 59])
    assert "59999.0" in words(view._right)
    name, content = view.answer({"name": "save_array", "arguments": {}})
    assert name.endswith(".npy") and np.array_equal(np.load(io.BytesIO(content)), WEIGHT)


def test_an_edit_is_marked_until_it_is_taken_back():
    debugger = jit.debug(jit.script(programs.sigmoid), (np.ones(2),))
    view = jit.show(debugger)
    debugger.seek(2)
    name = debugger.node.output.name
    act(view, "edit", value=name, typed="7")
    assert "Edited at step 2" in words(view._right)
    debugger.resume()
    assert f"With %{name} edited" in repr(view) and "✎" in words(view._marks) and "Undo edit" in words(view._header)
    act(view, "undo_edit")
    assert "✎" not in words([view._marks, view._header])


def test_a_check_in_a_history_gives_the_evidence():
    wrong = jit.rule(lambda x: x * 2, lambda x: x + 2, name="wrong")
    view = jit.show(jit.optimize(jit.trace(lambda x: x * 2, (np.ones(3),)), [wrong]).history)
    act(view, "check")
    assert all(each in words(view._right) for each in ("First difference", "Debug here", "Save smallest case"))


def test_small_things_read_well():
    view = jit.show(onnx_graph("%y = onnx::Cast[to=7](%x)"))
    assert "to=int64" in view._picture["svg"] and "onnx 17" in words(view._right)
    softmaxes = (onnx_graph("%y = onnx::Softmax[axis=1](%x)", opset) for opset in (11, 13))
    assert "axis: 1 in both" in jit.diff(*softmaxes).text()
    assert format_bytes(999.8 * 1024) == "0.976 MiB"
    with pytest.warns(UserWarning, match="before the first run"):
        assert jit.StaticExecutor(jit.script(fan)).memory_plan is None
    net = jit.net([{"inputs": ["x"], "outputs": ["tmp"]}] * 2 + [{"inputs": ["tmp"], "outputs": ["y"], "async": True}])
    assert "tmp.1<" not in jit.show(net)._picture["svg"]
    assert "only asynchronous ops are left" in jit.chains(net, "groups").why_ends(0)
    registry = jit.show(jit.decompositions())
    registry.selection = ["aten::exp_"]
    assert "function = np.exp" in words(registry._right)


def test_a_profile_keeps_its_timeline_in_a_saved_notebook():
    still = jit.show(jit.profile(jit.script(programs.two_products), (np.eye(4), np.eye(4)))).still()
    assert 'aria-label="Timeline"' in still and "caller" in still and "data-node" in still
